"""A `Motion` that all sensors share, in the form that the fits of `multichannel` take."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Complex, Float, Inexact

from oscjax.core.arrays import TINY
from oscjax.numerics.periodogram import power
from oscjax.optimize.separable import Rates
from oscjax.signals.multichannel.candidates import Coefficients, widened
from oscjax.signals.multichannel.channels import Channels
from oscjax.signals.penalties import frequency_penalty, parameter_penalty
from oscjax.signals.sensors.motion import Motion, Path, Term, stretch_at
from oscjax.signals.sensors.recording import Recording

_STEP = 1e-7  # Of forward differences, for rates of about unit size. The phase is linear in the only large one.


@dataclasses.dataclass(frozen=True, eq=False)
class FreeRinging:
    """A motion at the samples of its stretches. Models that differ only in their terms share one.

    Attributes:
        recording: Those samples alone.
        starts: The x at which each stretch begins.
        matrix: That of the `Motion`, of which `is_free` marks the entries that are fitted.
    """

    recording: Recording
    starts: Float[np.ndarray, " stretches"]
    matrix: Float[np.ndarray, "modes columns"]
    is_free: Bool[np.ndarray, "modes columns"]

    @property
    def motion(self) -> Motion:
        return Motion.from_matrix(self.matrix)

    @functools.cached_property
    def is_in_stretch(self) -> Bool[np.ndarray, "stretches samples"]:
        return stretch_at(self.starts, self.recording.times.x) == np.arange(len(self.starts))[:, None]

    @property
    def stops(self) -> Float[np.ndarray, " stretches"]:
        """The x of each stretch's last sample."""
        return np.max(self.recording.times.x * self.is_in_stretch, axis=1)

    @functools.cached_property
    def path(self) -> Path:
        return self.motion.path(self.starts, self.recording.times.x)

    @functools.cached_property
    def slopes(self) -> list[tuple[int, Path]]:
        """For each free entry, its mode, and the derivatives of that mode's log a and φ."""
        slopes = []
        for mode, column in np.argwhere(self.is_free).tolist():
            row = self.matrix[mode].copy()
            row[column] += _STEP
            moved = Motion.from_matrix(row).path(self.starts, self.recording.times.x)
            amplitude = self.path.amplitude[mode]
            growth = np.where(amplitude > 0, moved.amplitude / (amplitude + TINY) - 1, 0)
            slopes.append((mode, Path(growth / _STEP, (moved.phase - self.path.phase[mode]) / _STEP)))
        return slopes


@dataclasses.dataclass(frozen=True, eq=False)
class RingdownModel:
    """A trend of some `degree`, a level for each stretch after the first if it `has_levels`, and the `terms`."""

    ringing: FreeRinging
    terms: tuple[Term, ...]
    degree: int
    has_levels: bool

    def changed(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def with_rates(self, rates: Rates) -> Self:
        matrix = self.ringing.matrix.copy()
        matrix[self.ringing.is_free] = rates
        return self.changed(ringing=dataclasses.replace(self.ringing, matrix=matrix))

    @property
    def recording(self) -> Recording:
        return self.ringing.recording

    @property
    def channels(self) -> Channels:
        return self.recording.channels

    @property
    def target(self) -> Inexact[np.ndarray, "sensors samples"]:
        return self.channels.values

    @property
    def weights(self) -> Float[np.ndarray, "#sensors samples"]:
        return self.channels.weights

    @property
    def mode_count(self) -> int:
        return len(self.ringing.matrix)

    @property
    def rates(self) -> Rates:
        return self.ringing.matrix[self.ringing.is_free]

    @property
    def limits(self) -> tuple[Rates, Rates]:
        """Only the amplitudes have one."""
        lowest = np.full(self.ringing.matrix.shape, -np.inf)
        Motion.from_matrix(lowest).amplitude[:] = 0
        return lowest[self.ringing.is_free], np.full(len(self.rates), np.inf)

    @property
    def baseline_count(self) -> int:
        return self.degree + (len(self.ringing.starts) if self.has_levels else 1)

    @functools.cached_property
    def _waves(self) -> Complex[np.ndarray, "terms samples"]:
        return self.ringing.path.waves(self.terms)

    @functools.cached_property
    def basis(self) -> Inexact[np.ndarray, "1 linear samples"]:
        """The baseline, and then the terms; for real samples, their real parts and then their imaginary ones."""
        rows = [self.recording.axis.polynomials[: self.degree + 1]]
        if self.has_levels:
            rows.append(self.ringing.is_in_stretch[1:])
        rows += [self._waves] if self.recording.is_complex else [self._waves.real, self._waves.imag]
        return np.concatenate(rows)[None]

    def factors(self, coefficients: Inexact[np.ndarray, "... linear"]) -> Complex[np.ndarray, "... terms"]:
        """Those on the terms."""
        return self.recording.complex_factors(coefficients[..., self.baseline_count :])

    def _sum(
        self, factors: Complex[np.ndarray, "sensors terms"], shares: Sequence[complex]
    ) -> Complex[np.ndarray, "sensors samples"]:
        return (factors * shares) @ self._waves

    def _as_sampled(self, values: np.ndarray) -> np.ndarray:
        return values if self.recording.is_complex else values.real

    def contribution(self, coefficients: Coefficients, mode: int) -> Inexact[np.ndarray, "sensors samples"]:
        return self._as_sampled(self._sum(self.factors(coefficients), [term.mode == mode for term in self.terms]))

    def slopes(self, coefficients: Coefficients) -> tuple[np.ndarray, np.ndarray]:
        """Each sensor has a column of its own for each rate, by the chain rule through log a and φ."""
        factors = self.factors(coefficients)
        by_growth, by_phase = [], []
        for mode in range(self.mode_count):
            by_growth.append(self._sum(factors, [term.power * (term.mode == mode) for term in self.terms]))
            by_phase.append(self._sum(factors, [1j * term.order * (term.mode == mode) for term in self.terms]))
        columns = [
            self._as_sampled(by_growth[mode]) * slope.amplitude + self._as_sampled(by_phase[mode]) * slope.phase
            for mode, slope in self.ringing.slopes
        ]
        return np.stack(columns, axis=1), np.tile(np.eye(len(columns)), (len(factors), 1, 1))

    def levels(self, coefficients: Coefficients) -> Float[np.ndarray, "1 samples"]:
        """The envelope of the ringing in all sensors together, so that they keep the same weights."""
        return np.sqrt(power(self.factors(coefficients)).sum(axis=0) @ power(self._waves))[None]

    @property
    def parameter_count(self) -> int:
        each = sum(2 if term.order else 1 for term in self.terms)
        return self.channels.width * self.baseline_count + len(self.target) * each + len(self.rates)

    @property
    def term_penalty(self) -> float:
        """For one more term in every sensor."""
        return widened(parameter_penalty(self.channels.size), 1, 2 * len(self.target))

    @property
    def penalty(self) -> float:
        for_one = parameter_penalty(self.channels.size)
        for_baseline = widened(for_one, 1, self.channels.width) * (self.baseline_count - 1)
        for_modes = widened(frequency_penalty(self.recording.times), 2, 2 * len(self.target)) * self.mode_count
        for_laws = for_one * (len(self.rates) - self.mode_count)
        return for_baseline + for_modes + for_laws + self.term_penalty * (len(self.terms) - self.mode_count)
