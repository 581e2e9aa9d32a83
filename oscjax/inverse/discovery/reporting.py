"""The end of a search as a `Discovered`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.interpolate import CubicSpline

from oscjax.core import precision
from oscjax.core.arrays import finite_or_zero
from oscjax.inverse.discovery.attempts import Outcome, misfit_of_fit
from oscjax.inverse.discovery.criterion import is_rival
from oscjax.inverse.discovery.fitting import Fit
from oscjax.inverse.discovery.grid import States
from oscjax.inverse.discovery.library import Support, constant_names, equation_text, left_sides
from oscjax.inverse.discovery.objective import Objective
from oscjax.inverse.discovery.result import CandidateEquation, Discovered
from oscjax.inverse.discovery.rounds import Standing
from oscjax.inverse.discovery.steps import chebyshev_series, local_errors
from oscjax.inverse.discovery.uncertainty import Uncertainty, uncertainty_of
from oscjax.inverse.flow import sampled
from oscjax.inverse.inputs import InputSignals
from oscjax.inverse.measured_data import MeasuredData
from oscjax.inverse.ode_model import state_entries
from oscjax.numerics import chebyshev
from oscjax.solvers import OdeSolution

_VARIANCE_TERMS = 7  # The square of a cubic has so many.
_APPROXIMATE = (
    "The residuals are not white noise, and {share:.1%} of the data's size is left in a pattern. So the equation is an "
    "approximation, or the noise is correlated. The choice of terms and the standard errors allow for that."
)


def result_of(outcome: Outcome, data: MeasuredData, signals: Sequence[InputSignals]) -> Discovered:
    """The best equation with its solutions, its errors and its rivals."""
    standing = outcome.standing
    objective = standing.objective
    library = objective.library
    grid = objective.grid
    fits = sorted((fit for fit in standing.fits if np.isfinite(fit.cost)), key=standing.score)
    ranking = tuple(_candidate(standing, fit) for fit in fits)
    best = fits[0]

    count = len(best.equation.support)
    uncertainty = uncertainty_of(objective, best)
    covariance = uncertainty.covariance if uncertainty else np.full((count, count), np.inf)
    variances = uncertainty.variances if uncertainty else np.full(best.x.shape, np.inf)
    errors = np.sqrt(covariance.diagonal())
    signs = np.where(best.equation.coefficients < 0, -1, 1)
    correlation = np.nan_to_num(covariance / np.outer(errors * signs, errors * signs))
    np.fill_diagonal(correlation, 1.0)

    solutions = _solutions(objective, best)
    samples = data.joined()
    fitted = _at_samples(objective, solutions, data)
    misfit = misfit_of_fit(objective, best)
    notes = []
    if not (misfit.is_noise or outcome.failure):
        notes.append(_APPROXIMATE.format(share=np.sqrt(misfit.systematic.max())))
    used = {name for terms in _terms(best).values() for name in re.findall(r"\w+", " ".join(terms))}
    holds = {name: hold for name, hold in signals[0].holds.items() if name in used}
    freedom = data.value_count - count - best.x[grid.first_nodes].size
    spreads = np.nanvar(samples.values, axis=0)
    return Discovered(
        inputs=(grid.axis,),
        bounds=solutions[0].bounds,
        origins=None,
        needs_x64=solutions[0].needs_x64,
        equation=ranking[0].equation,
        names=tuple(ranking[0].params),
        params=ranking[0].params,
        stderr=dict(zip(ranking[0].params, errors, strict=True)),
        correlation=correlation,
        initial=_by_entry(library.entries, best.x[grid.first_nodes]),
        initial_stderr=_by_entry(library.entries, np.sqrt(variances[grid.first_nodes])),
        solutions=solutions,
        channels=data.channels,
        t=samples.t,
        recording=np.repeat(np.arange(len(solutions)), [len(recording.t) for recording in data.recordings]),
        values=samples.values,
        fitted=fitted,
        relative=False,
        cost=np.nansum(((fitted - samples.values) / samples.sigma) ** 2),
        r_squared=1 - np.nanmean((fitted - samples.values) ** 2, axis=0) / np.where(spreads > 0, spreads, np.inf),
        notes=tuple(notes),
        input_names=tuple(holds),
        holds=tuple(holds.values()),
        dof=np.float64(np.inf if data.has_error_bars else freedom),
        variances=uncertainty and _solution_variances(objective, uncertainty, solutions),
        converged=np.bool_(not outcome.failure),
        terms=_terms(best),
        alternatives=() if outcome.failure else tuple(_alternatives(fits, ranking)),
        ranking=ranking,
    )


def _candidate(standing: Standing, fit: Fit) -> CandidateEquation:
    library, support, coefficients = fit.equation
    names = constant_names(len(support), [*library.orders, *standing.objective.grid.known])
    return CandidateEquation(
        equation=equation_text(library, support, coefficients.tolist(), names),
        params=dict(zip(names, abs(coefficients), strict=True)),
        size=len(support),
        error=np.float64(misfit_of_fit(standing.objective, fit).error),
        score=np.float64(standing.score(fit) - standing.score(standing.best)),
    )


def _alternatives(fits: Sequence[Fit], ranking: Sequence[CandidateEquation]) -> Iterator[CandidateEquation]:
    """Of the `fits` in order of score, those that rival the first."""
    supports: list[Support] = [fit.equation.support for fit in fits]
    for place, candidate in enumerate(ranking[1:], 1):
        adds_terms = any(set(supports[place]) > set(better) for better in supports[:place])
        if is_rival(float(candidate.score), adds_terms):
            yield candidate


def _terms(fit: Fit) -> dict[str, dict[str, Any]]:
    library, support, coefficients = fit.equation
    sides = left_sides(library)
    terms: dict[str, dict[str, Any]] = {side: {} for side in sides}
    for equation, index, coefficient in zip(*library.located(support), coefficients, strict=True):
        terms[sides[equation]][library.terms[index].text] = coefficient
    return terms


def _by_entry(entries: Sequence[str], table: States) -> dict[str, Any]:
    """By each entry's name: a number for one recording, or an array for several."""
    return dict(zip(entries, table.T if len(table) > 1 else table[0], strict=True))


def _solutions(objective: Objective, fit: Fit) -> tuple[OdeSolution, ...]:
    """The trajectory in each recording. Its error is the sum of what its steps leave unsolved."""
    library = objective.library
    grid = objective.grid
    series = chebyshev_series(grid, fit.steps)[..., library.unknown_entries]
    errors = (local_errors(fit.equation, grid, fit.x) + abs(fit.steps.defects)) / np.fmax(
        abs(fit.x).max(axis=0), objective.sizes
    )
    solutions = []
    for nodes in grid.nodes_by_recording():
        steps = slice(nodes.start, nodes.stop - 1)
        edges = grid.t[nodes]
        solutions.append(
            OdeSolution(
                inputs=(grid.axis,),
                bounds=edges[None, [0, -1]],
                needs_x64=precision.beyond_float32(edges[0], edges[-1]),
                names=tuple(library.orders),
                error=errors[steps].sum(axis=0).max(),
                converged=np.bool_(objective.memory == np.inf),
                orders=tuple(library.orders.values()),
                edges=edges,
                coefficients=series[steps],
            )
        )
    return tuple(solutions)


def _solution_variances(
    objective: Objective, uncertainty: Uncertainty, solutions: Sequence[OdeSolution]
) -> tuple[OdeSolution, ...]:
    """For each of the `solutions`, the variance of each unknown, in the form of another solution."""
    points = chebyshev.roots(_VARIANCE_TERMS)
    variances = []
    for solution, nodes in zip(solutions, objective.grid.nodes_by_recording(), strict=True):
        edges = objective.grid.t[nodes]
        t = edges[:-1, None] + np.diff(edges)[:, None] * (points + 1) / 2
        motions = finite_or_zero(uncertainty.motions[:, nodes][..., objective.library.unknown_entries])
        squares = sum(CubicSpline(edges, motion)(t) ** 2 for motion in motions)
        variances.append(solution.replace(coefficients=chebyshev.interpolation(points) @ squares))
    return tuple(variances)


def _at_samples(
    objective: Objective, solutions: Sequence[OdeSolution], data: MeasuredData
) -> Float[np.ndarray, "samples channels"]:
    library = objective.library
    entries = state_entries(tuple(library.orders.values()))
    quantities = [entries[library.entries.index(name)] for name in data.channels]
    pairs = zip(solutions, data.recordings, strict=True)
    return np.concatenate([sampled(solution, quantities, recording.t) for solution, recording in pairs])
