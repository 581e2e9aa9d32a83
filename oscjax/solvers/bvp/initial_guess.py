"""The splines from which Newton's method sets out."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oscjax.core.arrays import TINY
from oscjax.equations.guess import Guess
from oscjax.numerics.newton import gauss_newton_step
from oscjax.solvers.bvp.evaluation import evaluate
from oscjax.solvers.bvp.free_boundaries import with_free_boundaries
from oscjax.solvers.bvp.problem import BoundaryProblem
from oscjax.solvers.bvp.refinement import solution_error_ratios, solve_adaptively
from oscjax.solvers.bvp.spline import ENDS, DataColumns, Spline, coarse_rule, data_fractions, spline_from_jets
from oscjax.solvers.ode.guess import jets_of


class _Arch(NamedTuple):
    """A starting shape for every unknown: a constant plus an arch of a cosine."""

    level: float
    height: float


# The intervals of a first mesh. Fewer are faster, and more keep Newton's method near a guess with detail.
_INTERVALS_FOR_ZERO = 4
_INTERVALS_FOR_ARCH = 16
_INTERVALS_FOR_GUESS = (8, 64)

# The last resorts, for equations that are singular at zero or whose solutions lie far from it.
_ARCHES = (_Arch(1, 0), _Arch(1, 0.5), _Arch(-1, -0.5), _Arch(0, 1), _Arch(100, 0))
_ARCH_PHASES = (-1.0, 1.5)  # At the ends of the domain. They are lopsided, so that no symmetry traps the iteration.

_CONDITION_FIT_STEPS = 4  # Linear conditions need one, and others need only be approached.
_CONDITION_FIT_RCOND = 1e-10  # A polynomial that the conditions feel less than this is left out.


@dataclasses.dataclass(frozen=True)
class _HomotopySettings:
    """Steps are ratios of the homotopy parameter, so a power of the ratio multiplies the step in its logarithm."""

    starts: tuple[float, ...] = (1e1, 1e3, 1e5, 1e7, 1e9, 1e11, 1e13)  # The first that can be solved is followed.
    first_ratio: float = 3.0
    max_ratio: float = 10.0  # A longer step may leave the branch.
    min_ratio: float = 1.01  # Where steps must be shorter, the branch ends in a fold.
    growth: float = 1.3  # The power after a success.
    shrinkage: float = 0.4  # The power after a failure.
    max_steps: int = 100
    tolerance: float = 1e-5  # Each solution only starts the next.
    max_intervals: int = 500  # Bounds the time lost on a path that leads nowhere.


_HOMOTOPY = _HomotopySettings()


def starting_splines(problem: BoundaryProblem, guess: Guess | None, max_intervals: int) -> Iterator[Spline]:
    """Splines from which to try Newton's method, the most natural first. Each is made only when it is asked for."""
    if guess is not None:
        for guessed in guessed_splines(problem, guess, max_intervals):
            yield from _and_with_free_boundaries(problem, guessed, max_intervals)
        return

    intervals = min(_INTERVALS_FOR_ZERO, max_intervals)
    if problem.is_linear:
        yield _zero_spline(problem, intervals)
        return

    straight = straight_spline(problem, intervals)
    yield from _and_with_free_boundaries(problem, straight, max_intervals)
    continued = _continue_in_homotopy(problem, straight, min(max_intervals, _HOMOTOPY.max_intervals))
    if continued is not None:
        yield continued
    for arch in _ARCHES:
        arched = _interpolate(problem, _as_guess(problem, arch), min(_INTERVALS_FOR_ARCH, max_intervals))
        yield _fit_conditions(problem, arched)


def straight_spline(problem: BoundaryProblem, intervals: int = _INTERVALS_FOR_ZERO) -> Spline:
    """The polynomials of least degree that meet the conditions."""
    return _fit_conditions(problem, _zero_spline(problem, intervals))


def _zero_spline(problem: BoundaryProblem, intervals: int) -> Spline:
    return _interpolate(problem, _as_guess(problem, _Arch(0, 0)), intervals)


def _and_with_free_boundaries(problem: BoundaryProblem, spline: Spline, max_intervals: int) -> Iterator[Spline]:
    yield spline
    placed = with_free_boundaries(problem, spline)
    if placed is not None and len(placed.data) <= max_intervals:
        yield placed


def guessed_splines(problem: BoundaryProblem, guess: Guess, max_intervals: int) -> Iterator[Spline]:
    """The user's guess, on a coarse mesh and then on a finer one."""
    for intervals in _INTERVALS_FOR_GUESS:
        yield _interpolate(problem, guess, min(intervals, max_intervals))


def _interpolate(problem: BoundaryProblem, guess: Guess, intervals: int) -> Spline:
    """The spline through `guess` on an even mesh, with a further edge at the place of each condition."""
    rule = coarse_rule(problem.orders)
    edges = np.union1d(np.linspace(*problem.domain, intervals + 1), problem.term_places)
    return spline_from_jets(rule, edges, jets_of(guess, problem.orders, edges, data_fractions(rule)))


def _as_guess(problem: BoundaryProblem, arch: _Arch) -> Guess:
    def values(places: np.ndarray) -> np.ndarray:
        phases = np.interp(places, problem.domain, _ARCH_PHASES)
        return np.outer(arch.level + arch.height * np.cos(phases), np.ones(len(problem.orders)))

    return values


def _fit_conditions(problem: BoundaryProblem, spline: Spline) -> Spline:
    """`spline` plus the least polynomials, of degrees below the unknowns' orders, that best meet the conditions."""
    basis = _monomials(problem.orders, spline)
    for _ in range(_CONDITION_FIT_STEPS):
        at = evaluate(problem, spline)
        terms_by_weights = at.jets_of(basis, ENDS)[at.terms]
        jacobian = at.condition_jacobian @ terms_by_weights
        residuals = at.residuals.conditions
        if not (np.isfinite(jacobian).all() and np.isfinite(residuals).all()):
            break
        # A row that cancels to rounding error, as that of a periodic condition can, must not be scaled up.
        before_cancellation = abs(at.condition_jacobian) @ abs(terms_by_weights).max(axis=1)
        row_scales = abs(jacobian).max(axis=1) + before_cancellation + TINY
        weights = gauss_newton_step(jacobian, residuals, row_scales, _CONDITION_FIT_RCOND)
        spline = spline.plus(basis @ weights)
    return spline


def _monomials(orders: tuple[int, ...], spline: Spline) -> DataColumns:
    """A column for each unknown and each power of x below its order, with the domain mapped to -1 <= x <= 1."""
    edges = spline.edges
    stretch = 2 / np.ptp(edges)
    x_at_starts = stretch * (edges[:-1] - edges[0]) - 1
    columns = []
    for unknown, order in enumerate(orders):
        for power in range(order):
            data = np.zeros(spline.data.shape)
            for derivative in range(power + 1):
                entry = spline.rule.count + order - derivative - 1
                factor = math.perm(power, derivative) * stretch**derivative
                data[:, entry, unknown] = factor * x_at_starts ** (power - derivative)
            columns.append(data)
    return np.stack(columns, axis=-1)


def _continue_in_homotopy(problem: BoundaryProblem, straight: Spline, max_intervals: int) -> Spline | None:
    """Natural-parameter continuation, from a homotopy parameter at which the solution is almost `straight`, to 1."""
    error_ratios = functools.partial(solution_error_ratios, tolerance=_HOMOTOPY.tolerance)

    def solve_at(homotopy: float, start: Spline) -> Spline | None:
        adapted = solve_adaptively(dataclasses.replace(problem, homotopy=homotopy), start, error_ratios, max_intervals)
        return adapted.root.spline if adapted is not None and adapted.is_resolved else None

    for homotopy in _HOMOTOPY.starts:
        spline = solve_at(homotopy, straight)
        if spline is not None:
            break
    if spline is None:
        return None

    ratio = _HOMOTOPY.first_ratio
    for _ in range(_HOMOTOPY.max_steps):
        target = max(homotopy / ratio, 1.0)
        at_target = solve_at(target, spline)
        if at_target is None:
            ratio = ratio**_HOMOTOPY.shrinkage
            if ratio < _HOMOTOPY.min_ratio:
                return None
        elif target == 1:
            return at_target
        else:
            homotopy = target
            spline = at_target
            ratio = min(ratio**_HOMOTOPY.growth, _HOMOTOPY.max_ratio)
    return None
