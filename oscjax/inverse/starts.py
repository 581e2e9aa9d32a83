"""Where the search starts: the user's guess, the minima of gradient matching, and then random natural values."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from oscjax.equations.analysis.dimensions import Drive, NaturalScales
from oscjax.inverse.gradient_matching import GradientMatching, Match
from oscjax.inverse.ode_model import ConstantMask, OdeModel, StateSizes, Theta
from oscjax.inverse.penalised_collocation import Trajectory
from oscjax.inverse.state_estimate import StateEstimate

# Each count trades time for the chance of finding the best minimum. A draw costs one evaluation, a descent dozens.
_DRAWS = 200
_DESCENTS = 8
_DRAWS_PER_FREQUENCY = 24
_DESCENTS_PER_FREQUENCY = 2
_MAX_MATCHES = 6
_SAME_COST = 1e-3  # Matches whose costs differ by a smaller fraction are one minimum.
_MAX_DRIVE_RATIO = 6  # A drive is sought up to this multiple of the fastest frequency that the data show.

_DECADES_RANGE = (0.2, 1.0)  # Of the standard deviation of a draw's log10, so that some draws are near and some far.
_SIGNED_START_CHANCE = 0.4  # Constants are usually written to be positive, so most random starts keep them so.
_NEGATIVE_CHANCE = 0.25  # For each constant of a draw that may have signs.
_KEPT_GUESS_CHANCE = 0.5  # The other random starts ignore the guess, in case it is wrong.
_CROSSOVER_CHANCE = 0.5  # For each constant, that a cross takes it from the draw and not from the best match.
_HIDDEN_DECADES = (-0.7, 0.3)  # A hidden unknown starts at a level from a fifth of its natural size to twice that.


@dataclasses.dataclass(frozen=True)
class StartSetting:
    """What starting points are made from.

    Attributes:
        model: The equation.
        estimate: The state as the data alone give it.
        scales: The natural scales of the constants.
        sizes: How much each entry of the state varies.
        matching: The gradient-matching problem, or None where hidden entries make it useless.
        linear: The constants that it can find by linear regression.
    """

    model: OdeModel
    estimate: StateEstimate
    scales: NaturalScales
    sizes: StateSizes
    matching: GradientMatching | None
    linear: ConstantMask


def starting_trajectories(setting: StartSetting, rng: np.random.Generator) -> Iterator[Trajectory]:
    """An endless supply, the likeliest first."""
    for theta in _starting_constants(setting, rng):
        yield _trajectory_with(setting, theta, rng)


def _starting_constants(setting: StartSetting, rng: np.random.Generator) -> Iterator[Theta]:
    guess = setting.model.theta_of(setting.model.guess)
    is_guessed = np.isfinite(setting.model.guess)
    if is_guessed.any():
        yield _completed_guess(setting, rng)
    if setting.matching is not None:
        yield from _matched_constants(setting, setting.matching, rng)
    while True:
        (theta,) = _draws(setting, rng, 1, signed=rng.random() < _SIGNED_START_CHANCE)
        keeps_guess = rng.random() < _KEPT_GUESS_CHANCE
        yield np.where(is_guessed & keeps_guess, guess, theta)


def _trajectory_with(setting: StartSetting, theta: Theta, rng: np.random.Generator) -> Trajectory:
    """The estimated state. A hidden unknown rests at its given initial value, or else at a random level."""
    model = setting.model
    x = setting.estimate.x
    is_value = np.array([entry.order == 0 for entry in model.entries])
    levels = setting.sizes * is_value * 10 ** rng.uniform(*_HIDDEN_DECADES, len(is_value))
    levels[list(model.given)] = model.given_state(theta).values
    return Trajectory(setting.estimate.grid, np.where(np.isnan(x), levels, x), theta)


def _completed_guess(setting: StartSetting, rng: np.random.Generator) -> Theta:
    """The user's guess, with the other constants from gradient matching, or else at their natural sizes."""
    model = setting.model
    guess = model.theta_of(model.guess)
    is_guessed = np.isfinite(model.guess)
    if setting.matching is None:
        return np.where(is_guessed, guess, model.clipped(model.theta_of(setting.scales.constants)))
    thetas = np.where(is_guessed, guess, _draws(setting, rng, _DRAWS))
    thetas, costs = setting.matching.gauss_newton_steps(thetas, setting.linear & ~is_guessed)
    return thetas[costs.argmin()]


def _matched_constants(setting: StartSetting, matching: GradientMatching, rng: np.random.Generator) -> list[Theta]:
    """The different minima of gradient matching, best first."""
    draws = _draws(setting, rng, 1 if setting.linear.all() else _DRAWS)
    matches = matching.minima(draws, setting.linear, _DESCENTS)
    for drive in setting.scales.drives:
        best = min(matches, key=lambda match: match.cost)
        matches += _matches_by_frequency(setting, matching, drive, best.theta, rng)

    matches.sort(key=lambda match: match.cost)
    costs = np.array([match.cost for match in matches])
    is_new = np.diff(costs, prepend=-np.inf) > _SAME_COST * costs
    return [matches[index].theta for index in np.flatnonzero(is_new)[:_MAX_MATCHES]]


def _matches_by_frequency(
    setting: StartSetting, matching: GradientMatching, drive: Drive, best: Theta, rng: np.random.Generator
) -> list[Match]:
    """Minima at each likely frequency of a drive, from `best` and from crosses of it with random draws."""
    model = setting.model
    max_omega = min(setting.estimate.max_omega, _MAX_DRIVE_RATIO * setting.estimate.peaks.max())
    matches = []
    for omega in matching.drive_frequencies(best, drive, max_omega, held=setting.scales.is_instant):
        draws = _draws(setting, rng, _DRAWS_PER_FREQUENCY)
        crosses = np.where(rng.random(draws.shape) < _CROSSOVER_CHANCE, draws, best)
        candidates = model.constants_of(np.vstack([best, crosses]))
        tuned = np.concatenate([drive.tuned(constants, omega[None]) for constants in candidates])
        matches += matching.minima(model.clipped(model.theta_of(tuned)), setting.linear, _DESCENTS_PER_FREQUENCY)
    return matches


def _draws(setting: StartSetting, rng: np.random.Generator, count: int, signed: bool = True) -> Theta:
    """`count` rows of log-normal constants about their natural sizes, within the bounds; some negative if `signed`.

    An instant is drawn from the record's times, and a drive's frequency from the peaks of the periodogram.
    """
    estimate = setting.estimate
    scales = setting.scales
    t = estimate.grid.t
    shape = (count, len(scales.constants))

    # A function of time alone may change as fast as the data, or only once over the whole record.
    slowdowns = max(np.ptp(t) * estimate.omega, 1) ** rng.random((count, 1))
    scatter = 10 ** (rng.normal(size=shape) * rng.uniform(*_DECADES_RANGE, (count, 1)))
    signs = np.where(signed & (rng.random(shape) < _NEGATIVE_CHANCE), -1, 1)
    constants = scales.constants * slowdowns**scales.slowdown_powers * scatter * signs
    constants = np.where(scales.is_instant, rng.uniform(t.min(), t.max(), shape), constants)
    for drive in scales.drives:
        constants = np.concatenate([drive.tuned(row, rng.choice(estimate.peaks, 1)) for row in constants])
    return setting.model.theta_of(_within_bounds(setting.model, constants, rng))


def _within_bounds(model: OdeModel, constants: Theta, rng: np.random.Generator) -> Theta:
    """A constant outside its bounds takes the other sign. If that fails too, it is drawn uniformly between them."""

    def is_outside(constants: Theta) -> np.ndarray:
        return (constants < model.low) | (constants > model.high)

    constants = np.where(is_outside(constants), -constants, constants)
    low = np.where(np.isinf(model.low), model.clipped(constants), model.low)
    high = np.where(np.isinf(model.high), model.clipped(constants), model.high)
    return np.where(is_outside(constants), low + (high - low) * rng.random(constants.shape), constants)
