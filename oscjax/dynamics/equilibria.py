"""The equilibria of an autonomous system, and its Jacobian there.

With a guess, an equilibrium is found by the damped Newton method. Without one, nothing tells the units of the unknowns,
so Newton's method sets out from many points at once, whose sizes span many decades.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, TINY, AnyArray, namespace
from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.systems import DynamicalSystem, Linearization
from oscjax.equations.guess import as_guess
from oscjax.numerics.newton import Converged, Correction, damped_newton, gauss_newton_step

Values = Float[np.ndarray, " unknowns"]
ManyValues = Float[np.ndarray, "points unknowns"]

MAX_EQUILIBRIA = 6  # From which orbits and branches are sought.

_SOLVED_ROUNDOFFS = 16.0  # A residual within this many times its rounding error is zero.
CANCELLED = 1e-13  # What a correction leaves of a value, if less than this share, is rounding error around zero.

_START_ENTRIES = 256  # Starts times unknowns, which is half a batch of the compiled equation.
_MIN_STARTS = 8
_START_DECADES = 12  # To either side of 1.
_SCATTERED_STEPS = 60  # From far away, a step on a cubic closes only a third of the distance.

_SAME_PLACE = 1e-6  # Relative. A double root is found to about the root of the rounding error.
_COPY_PROBE = 0.0618  # The share of the way between two equilibria at which the equations are compared too.

# Smoothness is probed at two distances. The nearer is just beyond what rounding leaves uncertain of a value; beside a
# zero, it is less than any quantity in SI units.
_PROBE_SHARE = 1e-12
_PROBE_AT_ZERO = 1e-35
_PROBE_RATIO = 1e3
_SAME_SLOPE = 1e-9  # Relative.


class Equilibrium(NamedTuple):
    """A constant solution.

    Attributes:
        values: Those of the unknowns.
        matrix: The Jacobian of the vector field by the state. Its eigenvalues are the exponents of small motions.
        uncertainty: How far rounding errors in the equations can move each of `values`.
    """

    values: Values
    matrix: Float[np.ndarray, "state state"]
    uncertainty: Values


def equilibrium(model: DynamicalSystem, guess: Any = None) -> Equilibrium:
    """The equilibrium that Newton's method reaches from a user's `guess`, or else the first of `equilibria`.

    Raises:
        ValueError: The equations depend on time, or `guess` cannot be read.
        ConvergenceError: None was found.
    """
    if model.is_driven:
        raise ValueError(f"The equation depends on {model.problem.axes[0]}, so it has no equilibrium.")
    if guess is not None:
        found = equilibrium_near(model, as_guess(guess, model.problem)(np.zeros(1))[0])
        if found is None:
            raise ConvergenceError("No equilibrium was found near guess. Give one that is nearer, or none.")
        return found
    candidates = equilibria(model, most=1)
    if not candidates:
        raise ConvergenceError("No equilibrium was found. If the equation has one, give a guess that is near it.")
    return candidates[0]


def equilibrium_near(model: DynamicalSystem, start: Values) -> Equilibrium | None:
    """The root that the damped Newton method reaches from `start`, or None."""

    def linearize(values: Values, last_size: float) -> Correction[Values] | Converged[Equilibrium] | None:
        at = linearize_at_rest(model, values)
        if not np.isfinite(at.values.residual).all():
            return None
        if is_solved(at):
            return Converged(equilibrium_at(model, values, at))
        jacobian = by_values(model, at)
        correction = _shortest_correction(jacobian, at.values.residual)
        scales = abs(values) + abs(correction) + TINY

        def contraction(trial: Values) -> float:
            at_trial = linearize_at_rest(model, trial)
            if not np.isfinite(at_trial.values.residual).all():
                return np.nan
            simplified = _shortest_correction(jacobian, at_trial.values.residual)
            return 0.0 if is_solved(at_trial) else _length(simplified, scales) / _length(correction, scales)

        return Correction(1.0, lambda damping: corrected(values, damping * correction), contraction)

    return damped_newton(linearize, np.asarray(start, float))


def equilibria(model: DynamicalSystem, most: int) -> list[Equilibrium]:
    """At most this many equilibria: first those without a negative value, and among them the nearest to zero.

    The search may miss some. Of those that repeat one another, as a pendulum's do, one is kept.
    """
    origin = np.zeros(len(model.orders))
    if most == 1 and is_solved(at_origin := linearize_at_rest(model, origin)):
        return [equilibrium_at(model, origin, at_origin)]
    roots = _roots_from(model, _scattered_starts(len(origin)))
    roots = roots[np.lexsort((abs(roots).max(axis=1), (roots < 0).any(axis=1)))]
    found: list[Equilibrium] = []
    while len(roots) and len(found) < most:
        repeats = _repeats_first(model, roots)
        nearest = roots[repeats][abs(roots[repeats]).max(axis=1).argmin()]
        found.append(equilibrium_at(model, nearest, linearize_at_rest(model, nearest)))
        roots = roots[~repeats]
    return found


def equilibrium_at(model: DynamicalSystem, values: Values, at: Linearization) -> Equilibrium:
    """The equilibrium at `values`, where the equations' linearisation is `at`."""
    try:
        matrix = model.state_matrices(at.residuals.by_jet)
    except np.linalg.LinAlgError:
        raise ValueError("At the equilibrium, the equations do not determine their highest derivatives.") from None
    responses = _shortest_correction(by_values(model, at), np.diag(_SOLVED_ROUNDOFFS * EPS * at.values.roundoff))
    return Equilibrium(values, matrix, abs(responses).sum(axis=1))


def is_smooth_at(model: DynamicalSystem, rest: Equilibrium) -> bool:
    """Whether the equations have a derivative at an equilibrium, so that its `matrix` governs the small motions.

    They have none on a jump, a kink or an infinite slope, as sign(y'), abs(y) and sqrt(y) have at zero. There the
    residuals or their slopes, to one side or the other, do not tend to those at the equilibrium. A side on which the
    equations have no real value does not count.
    """
    jet = rest_jets(model.orders, rest.values)
    distances = _PROBE_SHARE * abs(jet) + rest_jets(model.orders, rest.uncertainty) + _PROBE_AT_ZERO
    direction = distances * np.random.default_rng(0).uniform(1, 2, jet.shape)  # Generic, so it crosses any switch.
    multiples = np.array([0, 1, -1, _PROBE_RATIO, -_PROBE_RATIO])
    at = model.linearize(0.0, jet + multiples[:, None, None] * direction)
    has_value = np.isfinite(at.values.residual[1:3]).all(axis=1)

    def is_continuous(quantity: np.ndarray, noise: np.ndarray) -> bool:
        near, far = np.split(abs(quantity[1:] - quantity[0]), 2)
        persists = (near > noise) & (near > far / 2)
        return not persists[has_value].any()

    residual_noise = 2 * _SOLVED_ROUNDOFFS * EPS * at.values.roundoff[0]
    slopes = at.residuals.by_jet
    return is_continuous(at.values.residual, residual_noise) and is_continuous(slopes, _SAME_SLOPE * abs(slopes[0]))


def rest_jets(
    orders: tuple[int, ...], values: Float[AnyArray, "*points unknowns"]
) -> Float[AnyArray, "*points rows unknowns"]:
    """The jets of constants, in NumPy or JAX."""
    is_value = np.arange(max(orders) + 1)[:, None] == np.array(orders)[None]
    return namespace(values).where(is_value[(None,) * (values.ndim - 1)], values[..., None, :], 0.0)


def linearize_at_rest(model: DynamicalSystem, values: Float[np.ndarray, "*points unknowns"]) -> Linearization:
    """The equations where the unknowns are constant."""
    return model.linearize(0.0, rest_jets(model.orders, values))


def by_values(model: DynamicalSystem, at: Linearization) -> Float[np.ndarray, "*points unknowns unknowns"]:
    """The Jacobian of the residuals by the unknowns themselves."""
    return at.residuals.by_jet[..., model.orders, np.arange(len(model.orders))]


def is_solved(at: Linearization) -> Bool[np.ndarray, "*points"]:
    """Where the equations hold to rounding error."""
    return (abs(at.values.residual) <= _SOLVED_ROUNDOFFS * EPS * at.values.roundoff).all(axis=-1)


def corrected(values: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    """The sum, with exact zeros where the two cancel. A root at zero would otherwise be approached for ever."""
    total = values + corrections
    return np.where(abs(total) <= CANCELLED * abs(values), 0.0, total)


def _length(vector: Values, scales: Values) -> float:
    return abs(vector / scales).max()


def _shortest_correction(jacobian: Float[np.ndarray, "unknowns unknowns"], residuals: np.ndarray) -> np.ndarray:
    """Newton's correction for one or several columns of residuals; in least squares if the Jacobian is singular."""
    try:
        return -np.linalg.solve(jacobian, residuals)
    except np.linalg.LinAlgError:
        row_scales = abs(jacobian).max(axis=1) + TINY
        return np.apply_along_axis(lambda column: gauss_newton_step(jacobian, column, row_scales), 0, residuals)


def _scattered_starts(unknowns: int) -> ManyValues:
    """Zero, then points near 1, points with entries of one size, and points with entries of unrelated sizes.

    Every other start is positive, as concentrations and populations are. The seed is fixed, so there is one answer.
    """
    count = max(_MIN_STARTS, _START_ENTRIES // unknowns)
    random = np.random.RandomState(0)
    near_one = random.uniform(-1, 1, (count, unknowns))
    alike = near_one + random.uniform(-_START_DECADES, _START_DECADES, (count, 1))
    unrelated = random.uniform(-_START_DECADES, _START_DECADES, (count, unknowns))
    decades = np.choose(np.arange(count)[:, None] % 3, [near_one, alike, unrelated])
    starts = 10.0**decades
    starts[1::2] *= random.choice([-1, 1], starts[1::2].shape)
    starts[0] = 0
    return starts


def _roots_from(model: DynamicalSystem, starts: ManyValues) -> ManyValues:
    """The roots that undamped Newton steps reach from all starts at once. Most starts may fail."""
    points = starts
    roots = []
    for _ in range(_SCATTERED_STEPS):
        at = linearize_at_rest(model, points)
        jacobians = by_values(model, at)
        residuals = at.values.residual
        is_root = is_solved(at)
        is_regular = np.isfinite(np.linalg.slogdet(jacobians)[1])
        # Far out, a function such as exp(-x) underflows together with its slope, which is no root.
        roots.append(points[is_root & (is_regular | (points == 0).all(axis=1))])

        goes_on = ~is_root & is_regular & np.isfinite(residuals).all(axis=1)
        if not goes_on.any():
            break
        corrections = -np.linalg.solve(jacobians[goes_on], residuals[goes_on, :, None])[..., 0]
        points = corrected(points[goes_on], corrections)
    return np.concatenate(roots)


def _repeats_first(model: DynamicalSystem, roots: ManyValues) -> Bool[np.ndarray, " points"]:
    """Which roots are the first again, or are that root moved by a period of the equations."""
    first = roots[0]
    distances = abs(roots - first)
    is_near = distances <= _SAME_PLACE * abs(first) + EPS * abs(first).max()
    if is_near.all():
        return is_near.all(axis=1)
    offsets = _COPY_PROBE * np.where(is_near, 0, np.minimum(distances, 1))
    beside = linearize_at_rest(model, np.stack([roots + offsets, first + offsets])).values
    noise = _SOLVED_ROUNDOFFS * EPS * beside.roundoff.sum(axis=0)
    allowed = _SAME_PLACE * abs(beside.residual[1]) + noise
    is_copy = (abs(beside.residual[0] - beside.residual[1]) <= allowed).all(axis=1)
    return is_near.all(axis=1) | is_copy
