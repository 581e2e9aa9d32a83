"""A first model of a ringdown, from its envelope. Integrated over time, `laws` are linear in their coefficients."""

import itertools

import numpy as np
from jaxtyping import Float, Int

from oscjax.signals.options import FitOptions
from oscjax.signals.ringdowns import laws
from oscjax.signals.ringdowns.envelope import Envelope
from oscjax.signals.ringdowns.fields import Oscillators
from oscjax.signals.ringdowns.fitting import RingdownModel, motion
from oscjax.signals.scaling import ScaledSignal

_MAX_STRETCHES = 64  # Those with most energy. The work grows with the square of their number.
_MAX_MISFIT = 0.25  # Of a stretch's root mean square. More is not this oscillator's free ringing.
_MAIN_SHARE = 0.25  # Of the largest fall's energy. The last stretch with so much is surest to be free of any drive.
_PHASE_TOLERANCE = 0.05  # In radians, beyond the envelope's own error. The first backbone within it is taken.


def first_model(signal: ScaledSignal, stretches: list[Envelope], options: FitOptions) -> RingdownModel | None:
    """One mode through those of the `stretches` that share a law, or None if even the main one follows none."""
    if not stretches:
        return None
    energies = np.array([stretch.fall_energy for stretch in stretches])
    main = stretches[np.flatnonzero(energies >= _MAIN_SHARE * energies.max())[-1]]
    stretches = [stretches[index] for index in np.sort(np.argsort(energies)[-_MAX_STRETCHES:])]
    x = signal.times.x
    while True:
        rows = np.array([x.searchsorted(stretch.x[[0, -1]]) for stretch in stretches])
        values, misfits = _regression(stretches, x[rows[:, 0]], len(signal.polynomials))
        if misfits.max() < _MAX_MISFIT:
            break
        if len(stretches) == 1:
            return None
        others = [index for index, stretch in enumerate(stretches) if stretch is not main]
        del stretches[max(others, key=lambda index: misfits[index])]
    return whole_model(signal, rows, values, options)


def whole_model(
    signal: ScaledSignal, rows: Int[np.ndarray, "stretches 2"], values: Oscillators, options: FitOptions
) -> RingdownModel:
    """The modes of `values`, about the mean of each stretch. The terms that are not 0 are free."""
    means = np.array([signal.y[start:stop].mean() for start, stop in rows])
    baseline = np.zeros_like(values.baseline)
    baseline[0] = means[0]
    values = values.replace(baseline=baseline, level=means - means[0])
    is_free = values.shaped(values.flat() != 0)
    is_free.baseline[: 1 + (options.trend or 0)] = True
    is_free.phase[:] = True
    return RingdownModel(rows, values, is_free)


def _regression(
    stretches: list[Envelope], origins: Float[np.ndarray, " stretches"], baseline_terms: int
) -> tuple[Oscillators, Float[np.ndarray, " stretches"]]:
    """The law that the stretches share, and each one's misfit, beyond its error and relative to its size."""
    x, amplitude, phase, error = map(np.concatenate, zip(*stretches, strict=True))
    stretch = np.repeat(np.arange(len(stretches)), [len(each.x) for each in stretches])
    tau = x - origins[stretch]
    intercepts = np.eye(len(stretches))[stretch].T

    falls = np.hstack([_integrals_of_powers(each) for each in stretches])
    first, damping = _amplitude_law(intercepts, falls, amplitude)
    path = laws.trajectory(first[stretch], damping, tau, laws.FREQUENCY_TERMS - 1)
    for powers in laws.BACKBONES if damping.any() else laws.BACKBONES[:1]:
        columns = np.vstack([intercepts, 2 * np.pi * np.vstack([tau, path.integrals])[[0, *powers]]])
        coefficients = np.linalg.lstsq((columns * amplitude).T, phase * amplitude)[0]
        if np.all(abs(coefficients @ columns - phase) < _PHASE_TOLERANCE + error / amplitude):
            break

    values = Oscillators.zeros(modes=1, stretches=len(stretches), baseline_terms=baseline_terms)
    values.amplitude[0] = first
    values.phase[0] = coefficients[: len(stretches)]
    values.damping[0] = damping
    values.frequency[0, [0, *powers]] = coefficients[len(stretches) :]
    modelled = motion(values, 0, stretch, tau)
    distances = abs(modelled.path.amplitude * np.exp(1j * (modelled.phase - phase)) - amplitude)
    misfits = np.bincount(stretch, np.maximum(distances - error, 0) ** 2) / np.bincount(stretch, amplitude**2)
    return values, np.sqrt(misfits)


def _integrals_of_powers(stretch: Envelope) -> Float[np.ndarray, "3 points"]:
    """Of 1, a and a² from the first point, by the trapezoidal rule."""
    powers = stretch.amplitude ** np.arange(len(laws.DAMPING_TERMS))[:, None]
    steps = (powers[:, 1:] + powers[:, :-1]) / 2 * np.diff(stretch.x)
    return np.cumulative_sum(steps, axis=1, include_initial=True)


def _amplitude_law(
    intercepts: Float[np.ndarray, "stretches points"], falls: Float[np.ndarray, "3 points"], amplitude: np.ndarray
) -> tuple[Float[np.ndarray, " stretches"], Float[np.ndarray, " 3"]]:
    """The first amplitudes and the damping, by non-negative least squares: the best subset with positive values."""
    best_cost = np.inf
    best = (intercepts @ amplitude / intercepts.sum(axis=1), np.zeros(len(falls)))
    for subset in itertools.product([False, True], repeat=len(falls)):
        columns = np.vstack([intercepts, -falls[list(subset)]])
        coefficients = np.linalg.lstsq(columns.T, amplitude)[0]
        cost = np.sum((coefficients @ columns - amplitude) ** 2)
        if cost < best_cost and (coefficients > 0).all():
            damping = np.zeros(len(falls))
            damping[list(subset)] = coefficients[len(intercepts) :]
            best_cost = cost
            best = (coefficients[: len(intercepts)], damping)
    return best
