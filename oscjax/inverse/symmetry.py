"""Structural identifiability: changes of the constants that leave the equation as it is.

A continuous symmetry, such as scaling m, c and k together, is refused. A discrete one, such as the sign of w in w², is
settled by convention.
"""

from collections.abc import Callable, Iterator

import numpy as np

from oscjax.equations.analysis.dimensions import NaturalScales
from oscjax.inverse.linearity import generic_constants
from oscjax.inverse.ode_model import ConstantMask, OdeModel, Theta, Times
from oscjax.inverse.penalised_collocation import Trajectory
from oscjax.optimize.covariance import covariance

_POINTS = 256  # At which f is compared: over twice the most constants.
_STATE_RANGE = (-1.0, 1.5)  # Of its natural size: both signs, and not symmetric.
_RCOND = 1e-12  # The Jacobian is exact, so only rounding blurs its null space.
_ROUNDING = 1e-9  # Values of f that agree this closely are equal.
_FREQUENCY_PRIORITY = 3  # A drive's frequency is made positive even if that makes two other constants negative.


def require_separable(model: OdeModel, t: Times, scales: NaturalScales) -> None:
    """Raises `ValueError` if the Jacobian of f and of the conditions by the constants has a null space everywhere."""
    tied, _ = undetermined_constants(model, t, scales)
    if tied.any():
        raise ValueError(inseparable(model, tied))


def inseparable(model: OdeModel, tied: ConstantMask) -> str:
    """The message for constants or functions that can change together."""
    advice = "write the equation with fewer constants. If one was measured, give it as an input"
    if model.functions:
        advice = "leave out what an unknown function can hold"
    return (
        f"No data can separate {model.listed(tied)}: they can change together and leave the equation as it is. "
        f"Give one of them a value in params, or {advice}."
    )


def undetermined_constants(model: OdeModel, t: Times, scales: NaturalScales) -> tuple[ConstantMask, ConstantMask]:
    """Those that are tied in that null space, and those by which f has no derivative at all."""
    count = len(model.names)
    none = np.zeros(count, bool)
    if count < 2:
        return none, none
    rng = np.random.default_rng(0)
    theta = generic_constants(scales, t)
    x = scales.state * rng.uniform(*_STATE_RANGE, (_POINTS, len(scales.state)))
    of_field = model.linearize(rng.choice(t, _POINTS), x, theta).by_theta.reshape(-1, count)
    rows = np.vstack([of_field, model.given_state(theta).by_theta]) * theta
    rows = rows[np.isfinite(rows).all(axis=1) & rows.any(axis=1)]
    if len(rows) <= 2 * count:  # f is undefined at too many of the points to tell.
        return none, none

    rows /= abs(rows).max(axis=1, keepdims=True)
    has_derivative = rows.any(axis=0)  # The place of a switch has none, though the data may well show it.
    return covariance(rows, rcond=_RCOND).free & has_derivative, ~has_derivative


def with_conventional_signs(model: OdeModel, trajectory: Trajectory, scales: NaturalScales) -> Trajectory:
    """Of the constants that give the same equation, those that are positive, with phases from -π to π.

    A guess sets another sign, or the middle of that range.
    """
    constants = model.constants_of(trajectory.theta)
    is_equivalent = _equivalence(model, trajectory)
    is_phase = _phases(constants, is_equivalent)
    guess = np.nan_to_num(model.guess)
    priorities = np.ones(len(constants), int)
    priorities[[drive.constant for drive in scales.drives]] = _FREQUENCY_PRIORITY
    priorities[is_phase] = 0

    def wrapped(constants: Theta) -> Theta:
        turned = np.where(is_phase, guess + np.angle(np.exp(1j * (constants - guess))), constants)
        return np.where(turned == model.clipped(turned), turned, constants)

    def wrong_signs(constants: Theta) -> ConstantMask:
        return ((constants < 0) != (guess < 0)) & ~is_phase

    def demerit(constants: Theta) -> float:
        is_within_bounds = (constants == model.clipped(constants)).all()
        return priorities @ wrong_signs(constants) if is_within_bounds else np.inf

    constants = wrapped(constants)
    for index in np.argsort(-priorities, kind="stable"):
        if not wrong_signs(constants)[index]:
            continue
        for candidate in map(wrapped, _sign_changes(constants, index, is_phase)):
            if demerit(candidate) < demerit(constants) and is_equivalent(candidate):
                constants = candidate
                break
    return trajectory._replace(theta=model.theta_of(constants))


def _equivalence(model: OdeModel, trajectory: Trajectory) -> Callable[[Theta], bool]:
    """The test of whether other constants give the same f along the trajectory, and the same initial values."""
    nodes = np.linspace(0, len(trajectory.x) - 1, _POINTS).astype(int)

    def effect(theta: Theta) -> np.ndarray:
        """f at the nodes, and a last row of the initial values that are given."""
        rates = model.linearize(trajectory.grid.t[nodes], trajectory.x[nodes], theta).rates
        return np.vstack([rates, np.resize(model.given_state(theta).values, rates.shape[1])])

    expected = effect(trajectory.theta)
    tolerance = _ROUNDING * abs(expected).max(axis=0)
    return lambda constants: bool((abs(effect(model.theta_of(constants)) - expected) <= tolerance).all())


def _phases(constants: Theta, is_equivalent: Callable[[Theta], bool]) -> ConstantMask:
    """The constants to which 2π can be added with no effect, but not just any number."""
    is_phase = [
        is_equivalent(constants + 2 * np.pi * unit) and not is_equivalent(constants + 2 * unit)
        for unit in np.eye(len(constants))
    ]
    return np.array(is_phase, bool)


def _sign_changes(constants: Theta, index: int, is_phase: ConstantMask) -> Iterator[Theta]:
    """`constants` with one sign changed, alone and with each change of another constant that might make up for it."""
    indices = np.arange(len(constants))
    flipped = np.where(indices == index, -constants, constants)
    yield flipped
    for other in np.delete(indices, index):
        value = constants[other]
        replacements = (-value, value + np.pi, np.pi - value) if is_phase[other] else (-value,)
        for replacement in replacements:
            yield np.where(indices == other, replacement, flipped)
