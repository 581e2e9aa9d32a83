"""Searches from other starts, and for higher orders, for as long as the best answer leaves more than noise."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.inverse.budget import Budget
from oscjax.inverse.discovery.first_guess import Curves, curves_through
from oscjax.inverse.discovery.fitting import Fit
from oscjax.inverse.discovery.grid import Signal, grid_of
from oscjax.inverse.discovery.library import Library
from oscjax.inverse.discovery.noise import deviance, redundancy
from oscjax.inverse.discovery.objective import Objective
from oscjax.inverse.discovery.rounds import Standing
from oscjax.inverse.discovery.search import searched
from oscjax.inverse.discovery.verdicts import Misfit, lack_of_fit, misfit_of, stands_clear
from oscjax.inverse.measured_data import MeasuredData

_MAX_SMOOTHED_AWAY = 0.2  # Of an unknown's spread. A spline that leaves more may have taken fast motion for noise.
_ADVICE = (
    "Give terms that suit the system, measure whatever drives it and give that as inputs, or try another order. "
    "Every unknown must be measured, with five or more samples in its fastest cycle."
)


class Outcome(NamedTuple):
    """The end of one search, what its best equation leaves, and why that is no answer, if it is none."""

    standing: Standing
    misfit: Misfit
    failure: str | None


def best_outcome(
    libraries: Sequence[Library], data: MeasuredData, inputs: Sequence[Mapping[str, Signal]], axis: str, budget: Budget
) -> Outcome:
    """The best of the searches that were needed. The `libraries` are of rising order."""
    unknowns = tuple(libraries[0].orders)
    starts = [curves_through(data, unknowns, interpolate) for interpolate in (False, True)]
    if _smooths_too_much(starts[0], data):
        starts.reverse()

    outcomes: list[Outcome] = []
    for library in libraries:
        grid = grid_of(data, library.entries, inputs, axis)
        for curves in starts:
            standing = searched(library, grid, curves, budget)
            if standing is None:
                continue
            outcomes.append(_outcome(standing))
            if budget.is_spent or (not outcomes[-1].failure and outcomes[-1].misfit.is_noise):
                return _likeliest(outcomes)
        if len(unknowns) > 1 and not all(outcome.failure for outcome in outcomes):
            break  # Several unknowns that a system of lower order explains are its whole state.
    if not outcomes:
        raise ConvergenceError(f"No equation could be fitted to the data at all. {_ADVICE}")
    return _likeliest(outcomes)


def misfit_of_fit(objective: Objective, fit: Fit) -> Misfit:
    """With the channels in the order of the state's entries."""
    return misfit_of(objective.grid.observations, objective.grid.observed(fit.x), objective.deviations)


def _smooths_too_much(curves: Curves, data: MeasuredData) -> bool:
    spreads = np.nanstd(data.joined().values, axis=0)
    return any(
        spline.noise > _MAX_SMOOTHED_AWAY * spreads[data.channels.index(name)]
        for name, splines in curves.splines.items()
        for spline in splines
    )


def _outcome(standing: Standing) -> Outcome:
    objective = standing.objective
    misfit = misfit_of_fit(objective, standing.best)
    channels = [objective.library.entries[entry] for entry in np.unique(objective.grid.observations.entry)]
    reason = lack_of_fit(misfit, channels) if standing.is_solved else "the best has no solution that stays near them"
    if reason:
        return Outcome(standing, misfit, f"No equation of these terms explains the data: {reason}. {_ADVICE}")
    if not stands_clear(objective.grid, objective.grid.observed(standing.best.x), len(standing.best.equation.support)):
        return Outcome(standing, misfit, "Nothing in the data stands clear of their noise, so no term was found.")
    return Outcome(standing, misfit, None)


def _likeliest(outcomes: Sequence[Outcome]) -> Outcome:
    """Each search has its own noise, so here the criterion takes the whole deviance in place of χ².

    A higher order can imitate almost any single curve, so it may not replace an answer of lower order and fewer terms.
    """
    answers = [outcome.standing.best for outcome in outcomes if not outcome.failure]
    outcomes = [outcome for outcome in outcomes if not any(_is_plainer(fit, outcome.standing.best) for fit in answers)]
    standings = [outcome.standing for outcome in outcomes]
    repeats = min(redundancy(one.objective.grid.observations, one.objective.residuals(one.best.x)) for one in standings)

    def rank(outcome: Outcome) -> tuple[bool, bool, float]:
        standing = outcome.standing
        grid = standing.objective.grid
        criterion = standing.criterion._replace(dispersion=repeats)
        cost = deviance(grid.observations, grid.observed(standing.best.x))
        return bool(outcome.failure), not standing.is_solved, criterion.score(standing.best.equation.support, cost)

    return min(outcomes, key=rank)


def _is_plainer(fit: Fit, other: Fit) -> bool:
    has_lower_order = len(fit.equation.library.entries) < len(other.equation.library.entries)
    return has_lower_order and len(fit.equation.support) < len(other.equation.support)
