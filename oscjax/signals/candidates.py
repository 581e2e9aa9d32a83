"""How well the data support a fitted model: a penalised likelihood in units of χ², where lower is better.

    score = n log(cost) + n / (n - parameters - 1) · Σ penalties

The factor corrects for small samples, as in the AICc of Hurvich and Tsai (1989). Where neighbouring residuals are
correlated, the cost is that of the innovations of AR(1) noise, so that a drift is not taken for modes.
"""

import dataclasses
import functools
import math

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray
from oscjax.signals.model import SignalModel
from oscjax.signals.penalties import CORRELATION_PENALTY, is_structured, model_penalty
from oscjax.signals.projection import Projection
from oscjax.signals.refinement import decay_limits
from oscjax.signals.spectrum import PeriodogramCache

FEW_SAMPLES = 20  # In a record no longer than this, even a true mode may last only a few samples.
_GUARD = 1e-15  # Keeps logarithms and quotients finite at a correlation of ±1.
_MIN_SPARE_SAMPLES = 0.1  # Keeps the small-sample factor finite, and large, for a model that interpolates.
_MAX_PERFECT_VARIANCE = 1e-20  # Of the scaled values: residuals of 1e-10 are those of the arithmetic.
_OVERLAP_CYCLES = 2.5  # Modes overlap within so many Fourier bins, and their linewidths.
# The modes' energies over that of their sum. True modes that are close do cancel in part, and leave white residuals.
_MAX_CANCELLATION = 3000.0
_MAX_CANCELLATION_IF_CORRELATED = 10.0


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted model and its scores. With `assume_white`, all of them take the noise to be white."""

    projection: Projection
    assume_white: bool = False

    @property
    def model(self) -> SignalModel:
        return self.projection.model

    @property
    def cost(self) -> float:
        return self.projection.cost

    @property
    def count(self) -> float:
        """The number of samples."""
        return self.projection.signal.count

    @property
    def rounding_cost(self) -> float:
        """The cost that the rounding of y alone explains."""
        return self.count * self.projection.signal.rounding**2

    @functools.cached_property
    def variance(self) -> float:
        """The noise's variance, as the residuals give it."""
        return (self.cost + self.rounding_cost) / max(self.count - self.model.parameter_count, 1)

    @functools.cached_property
    def white_score(self) -> float:
        """The score if the noise is white."""
        if not math.isfinite(self.cost):
            return math.inf
        penalty = model_penalty(self.projection.signal.times, self.count, self.model)
        small_sample_factor = self.count / max(self.count - self.model.parameter_count - 1, _MIN_SPARE_SAMPLES)
        return self.count * math.log(self.cost + self.rounding_cost) + small_sample_factor * penalty

    @functools.cached_property
    def correlation(self) -> float:
        """The residuals' lag-one correlation if it is clear, else 0. By Burg's method, which the ends do not bias."""
        if self.assume_white or self.is_exact or not math.isfinite(self.cost):
            return 0.0
        r = self.projection.residuals
        estimate = float(r[1:] @ r[:-1] / (r @ r - (r[0] ** 2 + r[-1] ** 2) / 2))
        return estimate if self._gain_of_correlation(estimate) > CORRELATION_PENALTY else 0.0

    def _gain_of_correlation(self, correlation: float) -> float:
        return -self.count * math.log1p(_GUARD - correlation**2)

    @functools.cached_property
    def score(self) -> float:
        """The score with AR(1) noise where the correlation is clear, and else with white noise."""
        if not self.correlation:
            return self.white_score
        return self.white_score - self._gain_of_correlation(self.correlation) + CORRELATION_PENALTY

    def noise_spectrum(self, frequency: AnyArray) -> AnyArray:
        """The spectrum of AR(1) noise with the residuals' correlation, over its mean."""
        rho = self.correlation
        if not rho:
            return 1.0
        angle = np.pi * np.minimum(frequency / self.projection.signal.times.nyquist, 1)
        return (1 - rho**2 + _GUARD) / ((1 - rho) ** 2 + 4 * rho * np.sin(angle / 2) ** 2 + _GUARD**2)

    @property
    def max_noise_spectrum(self) -> float:
        """The highest value of `noise_spectrum`."""
        return (1 + abs(self.correlation)) / (1 - abs(self.correlation) + _GUARD)

    @functools.cached_property
    def energies(self) -> Float[np.ndarray, " modes"]:
        """Each mode's weighted sum of squares."""
        return (self.projection.mode_vectors**2).sum(axis=0)

    @functools.cached_property
    def is_exact(self) -> bool:
        """Whether the rounding of y and of t explains the residuals."""
        waveforms = self.projection.waveforms
        speeds = 2 * np.pi * waveforms.frequencies + abs(waveforms.decays)
        jitter_cost = self.projection.signal.times.rounding**2 * (self.energies @ speeds**2)
        return bool(self.cost <= self.rounding_cost + jitter_cost)

    @property
    def is_perfect(self) -> bool:
        """Whether the residuals are down to the rounding of the arithmetic itself."""
        return self.is_exact and self.cost < _MAX_PERFECT_VARIANCE * self.count

    @property
    def overlaps(self) -> int:
        """How many modes overlap the strongest. None do if they leave nothing but the arithmetic's rounding errors."""
        if len(self.model.modes) < 2 or not math.isfinite(self.cost) or self.is_perfect:
            return 0
        frequencies, decays = self.model.rates.reshape(2, -1)
        main = self.energies.argmax()
        is_near = abs(frequencies - frequencies[main]) < _OVERLAP_CYCLES + (abs(decays) + abs(decays[main])) / np.pi
        return int(is_near.sum()) - 1

    @property
    def is_degenerate(self) -> bool:
        """Whether modes imitate something else: one lasts a sample or two, or large ones nearly cancel."""
        signal = self.projection.signal
        if len(signal.y) > FEW_SAMPLES:
            low, high = decay_limits(signal, self.model.onset)
            if any(not low / 2 <= mode.decay <= high / 2 for mode in self.model.modes):
                return True
        if len(self.model.modes) < 2:
            return False
        energy_of_sum = np.sum(self.projection.mode_vectors.sum(axis=1) ** 2)
        limit = _MAX_CANCELLATION_IF_CORRELATED if self.correlation else _MAX_CANCELLATION
        return bool(self.energies.sum() > limit * energy_of_sum)


def has_structured_residuals(best: Candidate, spectra: PeriodogramCache) -> bool:
    """Whether the residuals are clearly not white."""
    if best.is_exact or not math.isfinite(best.cost):
        return False
    periodogram = spectra.at(best.model.onset)
    gains = periodogram.gains(best.projection.residuals) / best.variance
    frequency = periodogram.frequencies[gains.argmax()]
    return bool(is_structured(best.projection.signal.times, best.count, best.correlation, gains.max(), frequency))
