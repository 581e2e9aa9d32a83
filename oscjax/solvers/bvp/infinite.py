"""Boundary-value problems on an infinite axis, by moving a cut outwards until nothing depends on it.

The conditions at infinity are imposed at the cut (Ascher, Mattheij and Russell, section 11.4.2). Each solution is
continued by its `tails`, and starts Newton's method for a cut four times as far. The change between the two is the
error of truncation. The mesh grows geometrically, so an algebraic decay, which needs a very distant cut, is cheap too.
The last cut lies beyond the equation's own lengths, since far short of them a solution has hardly begun to change.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.errors import ConvergenceError
from oscjax.core.threads import one_blas_thread
from oscjax.equations.analysis.dominant_balance import extreme_states, natural_length
from oscjax.equations.analysis.forms import Form, Relation, Term
from oscjax.equations.analysis.infinity import anchors_of, cut_at, last_feature, settling_distance
from oscjax.equations.analysis.system import System
from oscjax.equations.guess import Guess
from oscjax.equations.problem import Problem
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.bvp.condensation import CondensedJacobian
from oscjax.solvers.bvp.driver import (
    BvpOutcome,
    as_solution,
    best_outcome,
    default_interval_limit,
    local_tolerance,
    outcomes_from,
)
from oscjax.solvers.bvp.evaluation import evaluate
from oscjax.solvers.bvp.initial_guess import straight_spline
from oscjax.solvers.bvp.local_errors import linear_response
from oscjax.solvers.bvp.local_modes import local_exponents
from oscjax.solvers.bvp.newton import solve_on_mesh
from oscjax.solvers.bvp.problem import BoundaryProblem, boundary_problem
from oscjax.solvers.bvp.refinement import solution_error_ratios, solve_adaptively
from oscjax.solvers.bvp.spline import Spline, coarse_rule, data_fractions, spline_from_jets
from oscjax.solvers.ode import tails
from oscjax.solvers.ode.guess import jets_of
from oscjax.solvers.ode.solution import OdeSolution, relative_errors

# The first cut.
_FIRST_REACH = 4.0  # In units of the axis, or of its finite end's distance from zero.
_BEYOND_FEATURES = 2.0  # It lies this many times as far out as the last condition, switch or pulse.
_MAX_FIRST_EXPONENT = 8.0  # In one interval of the first mesh. With more, Newton's method would start far off.
_SHRINKAGE = 4.0
_MAX_RESCALINGS = 40  # From units of 1 to 1e-24, or to 1e12.
_SETTLED_GUESS = 0.05  # A guess has settled where doubling the distance changes it by less than this of its range.
_GUESS_SAMPLES = 64
_OTHER_FIRST_REACHES = (4.0, 0.25)  # Relative to the first, if that has no solution.

# Moving it.
_GROWTHS = (4.0, 1.5)  # The second is for when Newton's method fails after the first.
_MAX_MOVES = 40  # To 1e24 times the first reach, which leaves the mesh 16 digits for a layer at the other end.
_IDLE_MOVES = 2  # If so many bring no gain...
_MAX_IDLE_EXPONENT = 1e3  # ...with this many e-foldings or radians of the slowest mode before the cut, none will.
_BEYOND_LENGTHS = 64.0  # The changes peak near the longest length, and three more moves show whether they fall.
_HALF_SETTLED = 0.5  # The length of a source or a coefficient is where it has come half of the way to its limit.
_MAX_INTERVALS = 1000  # By default. A solution that needs more never stops oscillating.
_TRUNCATION_SHARE = 0.5  # Of the tolerance.
_MAX_RATE = 0.9  # Changes that fall more slowly are the noise of the mesh.
_NOISE = 1e-12  # An unknown below its own error, and below this share of the largest, is zero.
_RATE_SAFETY = 2.0  # On the sum of all further changes, were they to fall as the last two did.

_MIN_GROWTH = 1e-4  # An unknown grows as a power whose difference at the cut is over this share of its magnitude.
_MAX_INWARD_GAIN = 1e3  # A mode that is this much larger inside than at the cut decays, and so is not fixed there.

_UNSETTLED = (
    "The solution does not settle towards infinity. With the axis cut off at a distance of {reach:.3g}, {symptom}. "
    "It must tend to a constant or grow as a polynomial: check the conditions at infinity, or take a finite domain."
)
_DECAYING_MODE = (
    "The conditions do not fix one solution: a free mode of the equation dies away towards infinity, so the conditions "
    "there do not feel it. Replace one of them with a condition at a finite place."
)


class InfiniteOutcome(NamedTuple):
    """The outcome between the last cuts, whose error includes that of truncation, and the degrees of its tails."""

    outcome: BvpOutcome
    degrees: Int[np.ndarray, "2 unknowns"]


@dataclasses.dataclass(frozen=True)
class _Truncation:
    """A spline that solves the infinite `problem` between cuts at the distance `reach` from its anchor."""

    problem: BoundaryProblem
    reach: float
    spline: Spline

    @functools.cached_property
    def coefficients(self) -> Float[np.ndarray, "intervals terms unknowns"]:
        return self.spline.rule.coefficients(self.problem.orders, self.spline.widths, self.spline.data)

    @functools.cached_property
    def degrees(self) -> Int[np.ndarray, "2 unknowns"]:
        """Of the tails. An unknown's is at most the order of any derivative of it that has a condition there."""
        problem = self.problem
        differences = abs(tails.outer_differences(self.spline.edges, self.coefficients, problem.domain))
        is_significant = differences > _MIN_GROWTH * abs(self.coefficients).max(axis=(0, 1))
        powers = np.arange(tails.MAX_DEGREE + 1)[:, None]
        for place, (row, unknown) in zip(problem.term_places, problem.term_jet_indices, strict=True):
            if math.isinf(place):
                is_significant[int(place > 0), problem.orders[unknown] - row + 1 :, unknown] = False
        return np.where(is_significant, powers, 0).max(axis=1)

    @functools.cached_property
    def power_series(self) -> tails.Tails:
        return tails.tails_of(self.spline.edges, self.coefficients, self.problem.domain, self.degrees)

    def __call__(self, places: Float[np.ndarray, " places"]) -> Float[np.ndarray, "places unknowns"]:
        return tails.values_with_tails(self.spline.edges, self.coefficients, self.power_series, places)


def solve_infinite(
    problem: Problem, form: Form, system: System, tol: float, guess: Guess | None, limit: int | None
) -> tuple[OdeSolution, str | None]:
    """As `solve_boundary`, for an infinite domain."""
    (domain,) = problem.domain.values()
    outcome, degrees = infinite_outcome(boundary_problem(form, system, domain), tol, guess, limit)
    return tails.with_tails(as_solution(problem, outcome, tol), domain, degrees), outcome.failure


@one_blas_thread()
def infinite_outcome(
    problem: BoundaryProblem, tol: float, guess: Guess | None, limit: int | None, least_reach: float = 0.0
) -> InfiniteOutcome:
    """As `best_outcome`, for an infinite domain. The last cut is at least at the distance `least_reach`."""
    max_intervals = limit or min(default_interval_limit(problem.orders), _MAX_INTERVALS)
    first = _first_truncation(problem, tol, guess, max_intervals)
    least_reach = max(least_reach, _longest_length(first))
    last = first
    changes = [math.inf]
    symptom = None
    while not (_truncation_error(changes) <= _TRUNCATION_SHARE * tol and last.reach >= least_reach):
        wider = _widened(last, tol, max_intervals) if _has_hope(last, changes, least_reach) else None
        if wider is None:
            symptom = f"it still changes by {changes[-1]:.1e}" if len(changes) > 1 else "it can be followed no farther"
            break
        changes.append(_change(last, wider, first.reach))
        last = wider

    outcomes = list(outcomes_from(_cut_off(problem, last.reach), last.spline, tol, max_intervals))
    if not outcomes:
        raise ConvergenceError(_UNSETTLED.format(reach=last.reach, symptom="Newton's method fails"))
    at, error, failure, errors = min(outcomes, key=lambda outcome: outcome.error)
    last = _Truncation(problem, last.reach, at.spline)
    if not symptom and errors is not None and _has_decaying_mode(problem, last):
        error, failure = math.inf, _DECAYING_MODE
    if errors is not None:
        error = max(error, _relative(errors, last, first.reach))
    error += _truncation_error(changes)
    if symptom and not (failure and errors is None):
        failure = _UNSETTLED.format(reach=last.reach, symptom=symptom)
    elif error > tol and not failure:
        failure = f"The error is about {error:.1e}, above the tolerance {tol:g}. Raise tol."
    return InfiniteOutcome(BvpOutcome(at, error, failure, errors), last.degrees)


def reach_of(problem: BoundaryProblem, spline: Spline) -> float:
    """The distance of a spline's cuts from the anchor of the infinite `problem`."""
    return float(abs(spline.edges - _anchor(problem)).max())


def _anchor(problem: BoundaryProblem) -> float:
    return float(anchors_of(np.array([problem.domain]))[0])


def _cut_off(problem: BoundaryProblem, reach: float) -> BoundaryProblem:
    ((low, high),) = cut_at(np.array([problem.domain]), reach).tolist()
    places = tuple(min(max(place, low), high) for place in problem.term_places)
    return dataclasses.replace(problem, domain=(low, high), term_places=places)


# ---- The first cut


def _first_truncation(problem: BoundaryProblem, tol: float, guess: Guess | None, max_intervals: int) -> _Truncation:
    """Raises `ConvergenceError` if none of a few cuts has a solution."""
    errors = []
    for reach in _first_reaches(problem, guess):
        try:
            outcome = best_outcome(_cut_off(problem, reach), tol, guess, max_intervals)
        except ConvergenceError as error:
            errors.append(error)
        else:
            return _Truncation(problem, reach, outcome.at.spline)
    raise errors[0]


def _first_reaches(problem: BoundaryProblem, guess: Guess | None) -> Iterator[float]:
    system = problem.system
    anchor = _anchor(problem)
    conditions = [abs(place - anchor) for place in problem.term_places if math.isfinite(place)]
    features = last_feature(system.program, len(system.jet_indices), system.params, np.array([problem.domain]), 0)
    least = _BEYOND_FEATURES * max([features, *conditions])
    reach = _natural_reach(problem, max(_FIRST_REACH * (abs(anchor) or 1.0), least), least)
    if guess is not None:
        reach = _reach_for_guess(problem, guess, reach)
    yield reach
    if not problem.is_linear:
        yield from (factor * reach for factor in _OTHER_FIRST_REACHES if factor * reach >= least)


def _natural_reach(problem: BoundaryProblem, reach: float, least: float) -> float:
    """`reach`, or less if the equation's own length scale is far shorter, as it may be in SI units."""
    for _ in range(_MAX_RESCALINGS):
        shorter = reach / _SHRINKAGE
        exponent = _typical_exponent(problem, reach)
        if not (exponent > _MAX_FIRST_EXPONENT and shorter >= least and _typical_exponent(problem, shorter) < exponent):
            break
        reach = shorter
    return reach


def _typical_exponent(problem: BoundaryProblem, reach: float) -> float:
    """That of the fastest local mode, about the straight line between the conditions."""
    finite = _cut_off(problem, reach)
    exponents = local_exponents(evaluate(finite, straight_spline(finite)))
    return 0.0 if exponents is None else float(np.median(abs(exponents).max(axis=2)))


def _reach_for_guess(problem: BoundaryProblem, guess: Guess, reach: float) -> float:
    """The least multiple of `reach` by which the guess has settled; `reach` itself if it never does."""
    bounds = np.array([problem.domain])
    for distance in reach * 2.0 ** np.arange(_MAX_RESCALINGS):
        ((low, high),) = cut_at(bounds, 2 * distance)
        places = np.linspace(low, high, _GUESS_SAMPLES + 1)
        values = guess(places)
        offsets = places - _anchor(problem)
        outer_parts = [values[side * offsets >= distance] for side in (-1, 1)]
        outer_change = np.max([np.ptp(part, axis=0) for part in outer_parts if len(part)], axis=0)
        if np.any(outer_change < _SETTLED_GUESS * np.ptp(values, axis=0)):
            return float(distance)
    return reach


# ---- Moving the cut


def _longest_length(first: _Truncation) -> float:
    """Among those at which the equation's terms balance, and those over which its sources and coefficients settle."""
    problem = first.problem
    program, params = problem.system.program, problem.system.params
    bounds = np.array([problem.domain])
    terms = [Term(unknown, (problem.orders[unknown] - row,), (None,)) for row, unknown in problem.system.jet_indices]
    reads = program.dependencies(1 + len(terms))
    uses = tuple(tuple(sorted(argument - 1 for argument in own if argument)) for own in reads)
    states = extreme_states(first(_samples(first.spline).ravel()))
    balance = natural_length(Relation(tuple(terms), program, uses), params, bounds, 0, states)
    settling = [
        settling_distance(program, values.tolist(), params, bounds, 0, _HALF_SETTLED)
        for values in (np.zeros(len(terms)), golden_fractions(len(terms)))
    ]
    return max(filter(math.isfinite, [balance, *settling]))


def _has_hope(last: _Truncation, changes: list[float], least_reach: float) -> bool:
    """Changes may stay large while the cut is short of the equation's longest length scale, but not far beyond that."""
    if len(changes) > _MAX_MOVES:
        return False
    if last.reach < _BEYOND_LENGTHS * least_reach:
        return True
    if len(changes) <= _IDLE_MOVES + 1 or changes[-1] < _MAX_RATE * changes[-1 - _IDLE_MOVES]:
        return True
    exponents = local_exponents(evaluate(_cut_off(last.problem, last.reach), last.spline))
    return exponents is None or abs(exponents).min(axis=(1, 2)).sum() < _MAX_IDLE_EXPONENT


def _widened(last: _Truncation, tol: float, max_intervals: int) -> _Truncation | None:
    """The solution for a more distant cut, or None if it cannot be found."""
    error_ratios = functools.partial(solution_error_ratios, tolerance=local_tolerance(tol))
    for growth in _GROWTHS:
        reach = growth * last.reach
        adapted = solve_adaptively(_cut_off(last.problem, reach), _stretched(last, reach), error_ratios, max_intervals)
        if adapted is not None:
            return _Truncation(last.problem, reach, adapted.root.spline) if adapted.is_resolved else None
    return None


def _stretched(last: _Truncation, reach: float) -> Spline:
    """A start for the cut at `reach`: the inner half as it is, and the outer half stretched about the tails.

    So an unknown that falls to zero keeps its sign, as a root of it may need, and the old cut's layer is forgotten.
    """
    problem = last.problem
    anchor = _anchor(problem)
    bounds = np.array([problem.domain])
    half = last.reach / 2
    distances = np.append(half * 2.0 ** np.arange(math.ceil(math.log2(reach / half))), reach)
    outer_edges = [cut_at(bounds, distance)[0] for distance in distances]
    edges = np.union1d(last.spline.edges[abs(last.spline.edges - anchor) <= half], outer_edges)
    edges = np.union1d(edges, [place for place in problem.term_places if math.isfinite(place)])

    def guess(places: np.ndarray) -> np.ndarray:
        offsets = places - anchor
        sources = anchor + np.sign(offsets) * np.interp(abs(offsets), [0, half, reach], [0, half, last.reach])
        return last(sources) + _on_tails(last, places, offsets) - _on_tails(last, sources, offsets)

    rule = coarse_rule(problem.orders)
    return spline_from_jets(rule, edges, jets_of(guess, problem.orders, edges, data_fractions(rule)))


def _on_tails(last: _Truncation, places: np.ndarray, sides: np.ndarray) -> Float[np.ndarray, "places unknowns"]:
    """The polynomials of the low tail where `sides` is negative, and elsewhere those of the high one."""
    cuts = last.spline.edges[[0, -1]]
    low, high = (tails.power_series(tail, places - cut) for tail, cut in zip(last.power_series, cuts, strict=True))
    return np.where(sides[:, None] < 0, low, high)


def _change(last: _Truncation, wider: _Truncation, core: float) -> float:
    """How far a solution with its tails is from the next, as a relative error."""
    places = _samples(wider.spline)
    differences = abs(last(places.ravel()) - wider(places.ravel())).reshape(*places.shape, -1)
    return _relative(differences.max(axis=1), wider, core)


def _samples(spline: Spline) -> Float[np.ndarray, "intervals points"]:
    return spline.edges[:-1, None] + spline.widths[:, None] * spline.rule.points


def _relative(errors: Float[np.ndarray, "intervals unknowns"], solution: _Truncation, core: float) -> float:
    """The largest of `errors` in the sense of `core.accuracy`.

    An unknown that grows without bound has no largest magnitude. Its error is measured against its magnitude up to
    the same distance, or up to the distance `core` if that is more.
    """
    places = _samples(solution.spline)
    sizes = abs(solution(places.ravel())).reshape(*places.shape, -1).max(axis=1)
    distances = abs(places - _anchor(solution.problem)).min(axis=1)
    is_within = distances[None] <= np.maximum(distances, core)[:, None]
    local_sizes = np.stack([sizes[within].max(axis=0) for within in is_within])
    grows = solution.degrees.any(axis=0) & local_sizes.all(axis=0)
    magnified = np.where(grows, errors * sizes.max(axis=0) / local_sizes, errors)
    is_noise = (sizes <= errors).all(axis=0) & (sizes.max(axis=0) <= _NOISE * sizes.max())
    return float(relative_errors(magnified, np.where(is_noise, 0, sizes), may_vanish=False).max())


def _truncation_error(changes: list[float]) -> float:
    """The last change, or more if the changes fall so slowly that all those to come would add up to more."""
    if len(changes) < 2 or math.isinf(changes[-1]):
        return math.inf
    rate = min(changes[-1] / changes[-2], _MAX_RATE)
    return changes[-1] * max(1.0, _RATE_SAFETY * rate / (1 - rate))


def _has_decaying_mode(problem: BoundaryProblem, last: _Truncation) -> bool:
    """Whether a condition at infinity holds down a mode that would meet it anyway, as exp(-x) meets y(inf) = 0."""
    root = solve_on_mesh(_cut_off(problem, last.reach), last.spline)
    if root is None:
        return False
    is_far = np.isinf(problem.term_places)
    reads = root.jacobian.at.condition_jacobian != 0
    far_conditions = np.flatnonzero(~reads[:, ~is_far].any(axis=1)).tolist()
    return any(_gains_inwards(root.jacobian, row, reads[row]) for row in far_conditions)


def _gains_inwards(jacobian: CondensedJacobian, condition: int, terms: Bool[np.ndarray, " terms"]) -> bool:
    """Whether the response to a change of one condition makes each of its `terms` far larger elsewhere."""
    at = jacobian.at
    change = np.eye(len(at.residuals.conditions))[condition]
    response = linear_response(jacobian, np.zeros_like(at.equation.residual), conditions=change)
    jets = abs(at.jets_of(response.data[..., None])[..., 0])
    largest = jets.max(axis=(0, 1))[at.terms.rows, at.terms.unknowns]
    return bool(np.all((largest > _MAX_INWARD_GAIN * jets[at.terms])[terms]))
