"""The least-squares fit of a ringdown whose stretches and terms are given, in the coordinates of a `ScaledSignal`."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int

from oscjax.numerics.linalg import triangular_factor
from oscjax.signals.refinement import Effort, descend_within
from oscjax.signals.ringdowns import laws
from oscjax.signals.ringdowns.fields import Oscillators
from oscjax.signals.scaling import ScaledSignal, with_rows

FOR_SELECTION = Effort(tolerance=0.1, max_steps=12)
_BLOCK_SAMPLES = 4096  # Few enough for a block of columns to stay in a CPU's cache.
_MIN_AMPLITUDE = 1e-12
_DIFFERENCE_STEP = 1e-7  # Relative. About the root of the rounding error, as suits a forward difference.


class RingdownModel(NamedTuple):
    """The parameters, and which of them are fitted. A term that is not in the model is 0 and not free.

    Attributes:
        stretches: For each, its first sample and the one after its last.
        values: The baseline's coefficients are those of the signal's Legendre polynomials.
    """

    stretches: Int[np.ndarray, "stretches 2"]
    values: Oscillators
    is_free: Oscillators

    @property
    def mode_count(self) -> int:
        return len(self.values.damping)

    @property
    def degree(self) -> int:
        return int(self.is_free.baseline.sum()) - 1


class Motion(NamedTuple):
    """One mode at some times. `shift` is the part of the phase that depends on the amplitude."""

    path: laws.Trajectory
    phase: Float[np.ndarray, " samples"]
    shift: Float[np.ndarray, " samples"]


def motion(
    values: Oscillators, mode: int, stretch: Int[np.ndarray, " samples"] | int, tau: np.ndarray, powers: int = 0
) -> Motion:
    """A mode at the times `tau` from the start of each sample's `stretch`, with the integrals of at least `powers`."""
    frequency = values.frequency[mode]
    powers = max(powers, int(np.flatnonzero(frequency).max(initial=0)))
    path = laws.trajectory(values.amplitude[mode, stretch], values.damping[mode], tau, powers)
    shift = 2 * np.pi * laws.shift_in_cycles(frequency, path)
    return Motion(path, values.phase[mode, stretch] + 2 * np.pi * frequency[0] * tau + shift, shift)


def mode_curves(values: Oscillators, stretch: Int[np.ndarray, " samples"] | int, tau: np.ndarray) -> np.ndarray:
    """`[modes, samples]`: each mode with its harmonics."""
    motions = (motion(values, mode, stretch, tau) for mode in range(len(values.damping)))
    pairs = zip(values.harmonics, motions, strict=True)
    return np.array([laws.waveform(harmonics, each.path.amplitude, each.phase) for harmonics, each in pairs])


@dataclasses.dataclass(frozen=True, eq=False)
class RingingSamples:
    """The `rows` of a signal that lie in the stretches, as a signal `part`; each one's stretch and time in it."""

    rows: Int[np.ndarray, " samples"]
    part: ScaledSignal
    stretch: Int[np.ndarray, " samples"]
    tau: Float[np.ndarray, " samples"]

    def blocks(self, samples: slice = slice(None)) -> Iterator[slice]:
        start, stop, _ = samples.indices(len(self.rows))
        return (slice(first, min(first + _BLOCK_SAMPLES, stop)) for first in range(start, stop, _BLOCK_SAMPLES))


def ringing_samples(signal: ScaledSignal, stretches: Int[np.ndarray, "stretches 2"]) -> RingingSamples:
    rows = np.concatenate([np.arange(start, stop) for start, stop in stretches])
    stretch = np.repeat(np.arange(len(stretches)), stretches[:, 1] - stretches[:, 0])
    x = signal.times.x
    return RingingSamples(rows, with_rows(signal, rows), stretch, x[rows] - x[stretches[:, 0]][stretch])


@dataclasses.dataclass(frozen=True, eq=False)
class RingdownFit:
    """A model on its samples of the whole `signal`. `converged` says whether its values are at an optimum."""

    signal: ScaledSignal
    samples: RingingSamples
    model: RingdownModel
    converged: bool = False

    @functools.cached_property
    def curves(self) -> Float[np.ndarray, "modes samples"]:
        """Each mode, unweighted."""
        samples = self.samples
        blocks = [mode_curves(self.model.values, samples.stretch[rows], samples.tau[rows]) for rows in samples.blocks()]
        return np.hstack(blocks)

    @functools.cached_property
    def residuals(self) -> Float[np.ndarray, " samples"]:
        """The weighted data less the model."""
        part = self.samples.part
        values = self.model.values
        baseline = values.baseline @ part.polynomials + values.level[self.samples.stretch]
        return part.weights * (part.y - baseline - self.curves.sum(axis=0))

    @property
    def energies(self) -> Float[np.ndarray, " modes"]:
        """Each mode's weighted sum of squares."""
        return self.curves**2 @ self.samples.part.weights**2

    @property
    def off_baseline(self) -> Float[np.ndarray, " all"]:
        """The whole signal less the baseline, unweighted."""
        return self.signal.y - self.model.values.baseline @ self.signal.polynomials

    def jacobian(self, wanted: Oscillators, samples: slice = slice(None)) -> Float[np.ndarray, "wanted samples"]:
        """The model's weighted derivatives by the `wanted` parameters, as rows, in the order of `Oscillators.flat`."""
        return np.hstack(
            [_jacobian(self.model.values, wanted, self.samples, rows) for rows in self.samples.blocks(samples)]
        )

    @functools.cached_property
    def factor(self) -> Float[np.ndarray, "_ free+1"]:
        """R of the QR factorisation of the Jacobian of the free parameters, with the residuals as a last column."""
        is_free = self.model.is_free
        blocks = (np.vstack([self.jacobian(is_free, rows), self.residuals[rows]]).T for rows in self.samples.blocks())
        return triangular_factor(blocks)


def refined(signal: ScaledSignal, model: RingdownModel, effort: Effort = FOR_SELECTION) -> RingdownFit:
    """The nearest optimum from `model`, by Levenberg-Marquardt. Amplitudes and damping stay positive."""
    samples = ringing_samples(signal, model.stretches)
    start = model.values.flat()
    is_free = model.is_free.flat()
    least = model.values.shaped(np.full(len(start), -np.inf))
    least.amplitude[:] = _MIN_AMPLITUDE
    least.damping[:] = 0
    low = least.flat()[is_free]

    @functools.lru_cache(maxsize=4)
    def fit_at(point: bytes) -> RingdownFit:
        vector = start.copy()
        vector[is_free] = np.maximum(np.frombuffer(point), low)
        return RingdownFit(signal, samples, model._replace(values=model.values.shaped(vector)))

    def linearize(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        factor = fit_at(point.tobytes()).factor
        return factor[:, -1], -factor[:, :-1]

    point, converged = descend_within(
        lambda point: fit_at(point.tobytes()).residuals,
        linearize,
        start[is_free],
        (low, np.full(len(low), np.inf)),
        effort._replace(tolerance=effort.tolerance / len(samples.rows)),
    )
    return dataclasses.replace(fit_at(point.tobytes()), converged=converged)


def _jacobian(values: Oscillators, wanted: Oscillators, samples: RingingSamples, rows: slice) -> np.ndarray:
    stretch = samples.stretch[rows]
    is_wanted = wanted.flat()
    place = wanted.shaped(np.cumsum(is_wanted) - 1)
    jacobian = np.zeros((is_wanted.sum(), len(stretch)))
    jacobian[place.baseline[wanted.baseline]] = samples.part.polynomials[wanted.baseline, rows]
    jacobian[place.level[wanted.level]] = np.flatnonzero(wanted.level)[:, None] == stretch
    for mode in range(len(values.damping)):
        for index, derivative in _mode_derivatives(values, wanted, place, mode, stretch, samples.tau[rows]):
            jacobian[index] = derivative
    return jacobian * samples.part.weights[rows]


def _mode_derivatives(
    values: Oscillators,
    wanted: Oscillators,
    place: Oscillators,
    mode: int,
    stretch: Int[np.ndarray, " samples"],
    tau: Float[np.ndarray, " samples"],
) -> Iterator[tuple[Any, Float[np.ndarray, " samples"]]]:
    """The derivatives by one mode's parameters, each with its index in the Jacobian, whose rows `place` gives."""
    frequency_terms = np.flatnonzero(wanted.frequency[mode]).tolist()
    here = motion(values, mode, stretch, tau, max(frequency_terms, default=0))
    amplitude = here.path.amplitude
    turn = np.exp(0.5j * here.phase)
    by_amplitude, by_phase = _waveform_slopes(values.harmonics[mode], amplitude, turn)

    def change(moved: Oscillators) -> np.ndarray:
        """The closed form of the amplitude has branches, so its derivatives are forward differences."""
        there = motion(moved, mode, stretch, tau)
        return by_amplitude * (there.path.amplitude - amplitude) + by_phase * (there.shift - here.shift)

    # A sample depends on the first amplitude and phase of its own stretch alone.
    each_sample = np.arange(len(tau))
    steps = _DIFFERENCE_STEP * values.amplitude
    by_first_amplitude = change(values.replace(amplitude=values.amplitude + steps)) / steps[mode, stretch]
    yield (place.amplitude[mode, stretch], each_sample), by_first_amplitude
    yield (place.phase[mode, stretch], each_sample), by_phase

    for term in np.flatnonzero(wanted.damping[mode]).tolist():
        step = _damping_step(values, mode, term)
        damping = values.damping.copy()
        damping[mode, term] += step
        yield place.damping[mode, term], change(values.replace(damping=damping)) / step
    for term in frequency_terms:
        integral = here.path.integrals[term - 1] if term else tau
        yield place.frequency[mode, term], 2 * np.pi * by_phase * integral
    for order in np.flatnonzero(wanted.harmonics[mode].any(axis=(1, 2))).tolist():
        wave = harmonic_wave(turn, order)
        for power, is_sine in np.argwhere(wanted.harmonics[mode, order]).tolist():
            part = wave.imag if is_sine else wave.real
            yield place.harmonics[mode, order, power, is_sine], amplitude ** (power + 1) * part


def harmonic_wave(turn: Complex[np.ndarray, " samples"], order: int) -> Complex[np.ndarray, " samples"]:
    """exp(ikφ) for k = `laws.HARMONIC_ORDERS`[order], from `turn` = exp(iφ/2). A whole power is quicker than `exp`."""
    return turn ** round(2 * laws.HARMONIC_ORDERS[order])


def _damping_step(values: Oscillators, mode: int, term: int) -> float:
    """A small share of the term that would give the present fall, or one e-folding in the record, on its own."""
    largest = values.amplitude[mode].max()
    return _DIFFERENCE_STEP * (laws.polynomial(values.damping[mode], largest) + largest) / largest**term


def _waveform_slopes(
    harmonics: Float[np.ndarray, "orders powers 2"], a: np.ndarray, turn: Complex[np.ndarray, " samples"]
) -> tuple[np.ndarray, np.ndarray]:
    """The derivatives of `laws.waveform` by the amplitude and by the phase φ, for `turn` = exp(iφ/2)."""
    fundamental = turn * turn
    by_amplitude = fundamental.real
    by_phase = -fundamental.imag
    for order in np.flatnonzero(harmonics.any(axis=(1, 2))).tolist():
        coefficients = harmonics[order] @ np.array([1, -1j])
        wave = harmonic_wave(turn, order)
        by_amplitude += (laws.polynomial(coefficients * np.arange(1, len(coefficients) + 1), a) * wave).real
        by_phase -= laws.HARMONIC_ORDERS[order] * (laws.polynomial(coefficients, a) * wave).imag
    return by_amplitude, a * by_phase
