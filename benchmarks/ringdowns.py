"""Simulated ringdowns with random mixes of what real ones have, integrated from their equations of motion.

    y'' + c y' + q y' |y'| + f sign(y') + restoring(y) = force(t)

The integrator is the classical Runge-Kutta method, for all draws at once. It shares nothing with `fit`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ellipk

STARTS = ("at once", "quiet, then struck", "pulled, then released", "driven, then left", "struck repeatedly")
_STEPS_PER_CYCLE = 120
_MAX_CYCLES = 60


class Recording(NamedTuple):
    """`frequency` and `decay` are the means over the free ringing, weighted by the squared amplitude."""

    t: np.ndarray
    y: np.ndarray
    frequency: float
    decay: float
    effects: str


class _Draws(NamedTuple):
    """Time counts radians of the small swing. `release` is when the free ringing begins."""

    start: np.ndarray
    cycles: np.ndarray
    release: np.ndarray
    amplitude: np.ndarray
    is_pendulum: np.ndarray
    cubic: np.ndarray
    viscous: np.ndarray
    drag: np.ndarray
    friction: np.ndarray
    drive_frequency: np.ndarray
    strikes: np.ndarray


def _drawn(count, random):
    start = random.integers(len(STARTS), size=count)
    cycles = random.uniform(np.where(start >= 3, 30, 10), _MAX_CYCLES)
    end = 2 * np.pi * cycles
    release = np.choose(start, [0 * end, *(random.uniform(0.05, 0.25, (2, count)) * end), 0.45 * end, 0.04 * end])
    repeats = np.where(start == 4, random.integers(2, 5, count), 1)
    ringing = (end - release) / repeats
    strikes = release + ringing * (np.arange(4)[:, None] + random.uniform(0, 0.15, (4, count)))
    strikes[(np.arange(4)[:, None] >= repeats) | ~np.isin(start, (1, 4))] = np.inf

    spring = random.integers(3, size=count)  # Linear, a pendulum, or hardening.
    amplitude = np.where(spring == 1, random.uniform(0.3, np.where(start >= 3, 1.0, 2.2)), 1.0)
    shares = random.random((3, count)) * (random.random((3, count)) < 0.55)
    shares[0] += ~shares.any(axis=0)
    rates = shares / shares.sum(axis=0) * random.uniform(np.where(start == 4, 1.5, 0.7), 3.5) / ringing
    return _Draws(
        start=start,
        cycles=cycles,
        release=release,
        amplitude=amplitude,
        is_pendulum=spring == 1,
        cubic=(spring == 2) * random.uniform(0.05, 0.5, count),
        viscous=2 * rates[0],
        drag=2 * rates[1] * 3 * np.pi / 4 / amplitude,
        friction=0.5 * rates[2] * amplitude * np.pi / 2,
        drive_frequency=random.uniform(0.9, 1.1, count),
        strikes=strikes,
    )


def _integrated(draws):
    """The times, and each draw's position and velocity. A pull or a drive prescribes the motion until the release."""

    def restoring(y):
        return np.where(draws.is_pendulum, np.sin(y), y + draws.cubic * y**3)

    def slope(state):
        y, v = state
        return np.array([v, -restoring(y) - draws.viscous * v - draws.drag * v * abs(v) - draws.friction * np.sign(v)])

    def prescribed(t):
        pull = np.sin(np.pi / 2 * np.clip(2 * t / np.maximum(draws.release, 1) - 0.5, 0, 1)) ** 2
        drive = -np.expm1(-t / 15) * np.cos(draws.drive_frequency * t)
        return draws.amplitude * np.choose(draws.start, [1, 0, -pull, drive, 0])

    step = 2 * np.pi / _STEPS_PER_CYCLE
    times = step * np.arange(_STEPS_PER_CYCLE * _MAX_CYCLES + 1)
    states = np.zeros((len(times), 2, len(draws.start)))
    state = states[0]
    for index, t in enumerate(times):
        state = np.where(t <= draws.release, [prescribed(t), (prescribed(t + 1e-6) - prescribed(t)) / 1e-6], state)
        is_struck = ((draws.strikes <= t) & (t < draws.strikes + step)).any(axis=0)
        state[1] += is_struck * np.where(draws.is_pendulum, 2 * np.sin(draws.amplitude / 2), draws.amplitude)
        states[index] = state
        k1 = slope(state)
        k2 = slope(state + step / 2 * k1)
        k3 = slope(state + step / 2 * k2)
        moved = state + step / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + step * k3))
        sticks = (moved[1] * state[1] <= 0) & (abs(restoring(moved[0])) <= draws.friction)
        state = np.where(sticks, [state[0], 0 * state[1]], moved)
    return times, states[:, 0].T, states[:, 1].T


def _true_means(draws, index, t, y, v):
    """The amplitude at each time is the one that holds the energy. Its frequency is exact, by an elliptic integral."""
    cubic = draws.cubic[index]
    if draws.is_pendulum[index]:
        parameter = np.minimum(v**2 / 4 + np.sin(y / 2) ** 2, 0.999)
        squares = 4 * np.arcsin(np.sqrt(parameter)) ** 2
        frequencies = 1 / (4 * ellipk(parameter))
    else:
        energy = v**2 + y**2 + cubic * y**4 / 2
        squares = 2 * energy / (1 + np.sqrt(1 + 2 * cubic * energy))
        frequencies = np.sqrt(1 + cubic * squares) / (4 * ellipk(cubic * squares / (2 + 2 * cubic * squares)))
    is_free = (t[:-1] >= draws.release[index]) & (np.diff(np.searchsorted(draws.strikes[:, index], t)) == 0)
    weights = squares[:-1] * (is_free & (v[1:] != 0))
    loss = -np.diff(squares)[is_free].sum()
    return np.average(frequencies[:-1], weights=weights), loss / (2 * weights.sum() * (t[1] - t[0]))


def recordings(count, seed=0):
    """Each at its own rate and in its own units, with noise of 0.1% to 5%, and some with rounding, drift or hum."""
    random = np.random.default_rng(seed)
    draws = _drawn(count, random)
    times, positions, velocities = _integrated(draws)
    for index, (y, v) in enumerate(zip(positions, velocities, strict=True)):
        last = int(draws.cycles[index] * _STEPS_PER_CYCLE)
        frequency, decay = _true_means(draws, index, times[:last], y[:last], v[:last])
        rows = slice(0, last, random.integers(3, 18))
        unit = 10 ** random.uniform(-1.3, -0.3)  # Seconds in a radian.
        t = unit * times[rows]
        noise = 10 ** random.uniform(-3, -1.3)
        values = y[rows] / abs(y).max() + random.normal() + noise * random.normal(size=len(t))
        extra = random.choice(["", "rounded times", "quantised", "drift"], p=[0.55, 0.15, 0.15, 0.15])
        if extra == "rounded times":
            t = t.round(3)
        elif extra == "quantised":
            values = np.round(values * 100) / 100
        elif extra == "drift":
            values += random.normal(0, 0.3) * t / t[-1]
        terms = ("is_pendulum", "cubic", "viscous", "drag", "friction")
        effects = [STARTS[draws.start[index]], *(term for term in terms if getattr(draws, term)[index]), extra]
        yield Recording(
            t, values, frequency / unit, decay / unit, f"{', '.join(filter(None, effects))}, noise {noise:.2g}"
        )
