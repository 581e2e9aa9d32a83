"""Damped sinusoids whose frequencies and decays all sensors share: a `SignalModel` with coefficients for each sensor.

A mode of real samples has a cosine and a sine, and a mode of complex samples one complex exponential.
"""

import dataclasses
import functools
import math
from typing import Any, Self

import numpy as np
from jaxtyping import Complex, Float, Inexact

from oscjax.numerics.periodogram import power
from oscjax.optimize.separable import Rates
from oscjax.signals.model import Mode, SignalModel
from oscjax.signals.multichannel.candidates import Coefficients, widened
from oscjax.signals.multichannel.channels import Channels
from oscjax.signals.penalties import frequency_penalty, mode_penalty, parameter_penalty, trend_penalty
from oscjax.signals.projection import Waveforms
from oscjax.signals.refinement import decay_limits
from oscjax.signals.sensors.recording import Recording

_FOR_SIGN = 2 * math.log(2)  # A signed frequency gives noise twice the chances of a peak.


@dataclasses.dataclass(frozen=True, eq=False)
class SharedModel:
    """The last `strike` samples before the onset are neither quiet nor free ringing, and are set aside."""

    recording: Recording
    form: SignalModel
    strike: int = 0

    def changed(self, **changes: Any) -> Self:
        """With other fields of the `form`."""
        return self.with_form(self.form._replace(**changes))

    def with_form(self, form: SignalModel) -> Self:
        return type(self)(self.recording, form, self.strike)

    def with_rates(self, rates: Rates) -> Self:
        all_rates = self.form.rates
        all_rates[self.form.is_free_rate] = rates
        return self.with_form(self.form.with_rates(all_rates))

    @property
    def channels(self) -> Channels:
        return self.recording.channels

    @property
    def target(self) -> Inexact[np.ndarray, "sensors samples"]:
        return self.channels.values

    @property
    def weights(self) -> Float[np.ndarray, "#sensors samples"]:
        if not self.strike:
            return self.channels.weights
        weights = self.channels.weights.copy()
        weights[:, self.form.onset - self.strike : self.form.onset] = 0
        return weights

    @property
    def rates(self) -> Rates:
        return self.form.rates[self.form.is_free_rate]

    @property
    def limits(self) -> tuple[Rates, Rates]:
        ranges = [self.recording.band, decay_limits(self.recording.axis, self.form.onset)]
        low, high = np.repeat(ranges, len(self.form.modes), axis=0)[self.form.is_free_rate].T
        return low, high

    @property
    def onset_time(self) -> float:
        return float(self.recording.times.x[self.form.onset])

    @functools.cached_property
    def waveforms(self) -> Waveforms:
        frequencies, decays = self.form.rates.reshape(2, -1)
        return Waveforms(frequencies, decays, np.where(decays < 0, 1.0, self.onset_time))

    @property
    def mode_count(self) -> int:
        return len(self.form.modes)

    def waves(self) -> Inexact[np.ndarray, "waves samples"]:
        """The modes' columns, continued before the onset."""
        cosines, sines = self.waveforms.at(self.recording.times.x)
        return cosines + 1j * sines if self.recording.is_complex else np.concatenate([cosines, sines])

    @functools.cached_property
    def basis(self) -> Inexact[np.ndarray, "1 linear samples"]:
        """The trend, the jump if there is an onset, and the `waves`."""
        waves = self.waves()
        rows = [self.recording.axis.polynomials[: self.form.degree + 1]]
        if self.form.onset:
            waves[:, : self.form.onset] = 0
            rows.append(np.arange(waves.shape[1])[None] < self.form.onset)
        return np.concatenate([*rows, waves])[None]

    def amplitudes(self, coefficients: Inexact[np.ndarray, "... linear"]) -> Complex[np.ndarray, "... modes"]:
        """The complex factors on the exponentials, of which real samples are the real part."""
        return self.recording.complex_factors(coefficients[..., self.form.baseline_count :])

    def contribution(self, coefficients: Coefficients, mode: int) -> Inexact[np.ndarray, "sensors samples"]:
        own = slice(self.form.baseline_count + mode, None, len(self.form.modes))
        return coefficients[:, own] @ self.basis[0, own]

    def slopes(self, coefficients: Coefficients) -> tuple[np.ndarray, np.ndarray]:
        """The waves times the time since the onset. A change of rate so keeps each mode's value at the onset."""
        slopes = self.basis[:, self.form.baseline_count :] * (self.recording.times.x - self.onset_time)
        amplitudes = self.amplitudes(coefficients)[:, :, None] * np.eye(len(self.form.modes))
        loadings = np.concatenate([2j * np.pi * amplitudes, -amplitudes], axis=-1)[..., self.form.is_free_rate]
        if self.recording.is_complex:
            return slopes, loadings
        return slopes, np.concatenate([loadings.real, -loadings.imag], axis=1)

    def levels(self, coefficients: Coefficients) -> Float[np.ndarray, "1 samples"]:
        """The envelope of the ringing in all sensors together, so that they keep the same weights."""
        energies = power(self.amplitudes(coefficients)).sum(axis=0)
        waves = self.basis[0, self.form.baseline_count :]
        return np.sqrt(np.tile(energies, 2 // self.channels.parts) @ abs(waves) ** 2)[None]

    @property
    def parameter_count(self) -> int:
        sensors = len(self.target)
        amplitudes = sum(1 if mode.cosine_only else 2 for mode in self.form.modes)
        return self.channels.width * (self.form.baseline_count + self.strike) + sensors * amplitudes + len(self.rates)

    @property
    def term_penalty(self) -> float:
        """For one more coefficient in every sensor."""
        return widened(parameter_penalty(self.channels.size), 1, self.channels.width)

    @functools.cached_property
    def penalty(self) -> float:
        """That of a single signal, raised for the coefficients of the other sensors."""
        size = self.channels.size
        surcharge = self.term_penalty - parameter_penalty(size)
        penalty = trend_penalty(size, self.form.degree) + surcharge * self.form.degree
        if self.form.onset:
            penalty += parameter_penalty(size) + self.term_penalty * (1 + self.strike)
        return penalty + sum(map(self.mode_penalty, self.form.modes))

    def mode_penalty(self, mode: Mode) -> float:
        times = self.recording.times
        if mode.fixed:
            return mode_penalty(times, self.channels.size, mode)
        for_one_sensor = frequency_penalty(times)
        surcharge = widened(for_one_sensor, 2, 2 * len(self.target)) - for_one_sensor
        if self.recording.is_complex:
            mode = mode._replace(frequency=abs(mode.frequency - self.recording.carrier))
            surcharge += _FOR_SIGN
        return mode_penalty(times, self.channels.size, mode) + surcharge
