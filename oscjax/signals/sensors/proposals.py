"""Where the next mode of several sensors may lie: peaks of their summed periodograms, and the matrix pencil."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Inexact

from oscjax.numerics.matrix_pencil import matrix_pencil
from oscjax.numerics.periodogram import power
from oscjax.optimize.channel_noise import real_rows
from oscjax.signals.model import Mode
from oscjax.signals.sensors.model import SharedModel
from oscjax.signals.spectrum import Peak, PeriodogramCache

Residuals = Inexact[np.ndarray, "sensors samples"]

_RIVAL_PEAKS = 4
_RIVAL_SHARE = 0.7  # Of the highest peak. A lower one cannot overtake it when both are refined.
_SPARE_EXPONENTS = 6  # Beyond those of the modes that are known, for the baseline and for modes that were missed.
_PENCIL_REACH = 2.0  # Times the highest frequency that is known.
_BASELINE_EXPONENT = 1.0  # A term that changes less over the record belongs to the trend.


class Proposal(NamedTuple):
    """A mode, and the fall in χ² that it promises beyond its penalty."""

    net_gain: float
    mode: Mode


def best_proposal(model: SharedModel, residuals: Residuals, spectra: PeriodogramCache) -> Proposal:
    """For weighted residuals of unit variance."""
    recording = model.recording
    decays = [0.0, *spectra.decays(model.form.onset)] if recording.options.may_decay else [0.0]
    rows = _searched_rows(model, residuals)
    peaks = [peak for decay in decays for peak in _peaks(model, rows, spectra, decay, 1)]
    best = max(peaks, key=lambda peak: peak.gain - model.mode_penalty(_mode_at(model, peak)))
    candidates = _with_signs(model, residuals, [best])
    if recording.carrier:  # A periodogram takes a steady mode there for an offset.
        candidates += _with_signs(model, residuals, [Peak(0.0, 0.0, 0.0)])
    gain, mode = max(candidates)
    return Proposal(gain - model.mode_penalty(mode), mode)


def rivals(model: SharedModel, residuals: Residuals, spectra: PeriodogramCache, decay: float) -> list[Mode]:
    """The modes of about this `decay` that would explain the residuals nearly equally well."""
    nearest = min([0.0, *spectra.decays(model.form.onset)], key=lambda other: abs(other - decay))
    peaks = _peaks(model, _searched_rows(model, residuals), spectra, nearest, _RIVAL_PEAKS)
    signed = _with_signs(model, residuals, peaks)
    highest = max(gain for gain, _ in signed)
    return [mode for gain, mode in signed if gain >= _RIVAL_SHARE * highest]


def _searched_rows(model: SharedModel, residuals: Residuals) -> np.ndarray:
    """Real series whose periodograms peak at each mode's distance from the carrier."""
    recording = model.recording
    if recording.carrier:
        residuals = residuals * np.exp(-2j * np.pi * recording.carrier * recording.times.x)
    weights = recording.axis.weights.copy()
    weights[: model.form.onset] = 0
    rows = real_rows(residuals) * np.sqrt(recording.channels.parts)
    return rows - np.outer(rows @ weights / (weights @ weights), weights)


def _peaks(model: SharedModel, rows: np.ndarray, spectra: PeriodogramCache, decay: float, count: int) -> list[Peak]:
    """The highest, and the highest below the usual Nyquist frequency, of which that may be an alias."""
    periodogram = spectra.at(model.form.onset, decay)
    gains = sum(map(periodogram.gains, rows[1:]), periodogram.gains(rows[0]))
    peaks = periodogram.peaks(gains, count, _RIVAL_SHARE)
    times = model.recording.times
    return peaks if times.alias_free else peaks + periodogram.peaks_below(gains, times.nyquist)


def _mode_at(model: SharedModel, peak: Peak, sign: int = 1) -> Mode:
    frequency = model.recording.carrier + sign * peak.frequency
    return Mode(float(frequency), peak.decay, damped=model.recording.options.may_decay)


def _with_signs(model: SharedModel, residuals: Residuals, peaks: list[Peak]) -> list[tuple[float, Mode]]:
    """The gain and the mode of each peak; for complex samples, on both sides of the carrier."""
    if not model.recording.is_complex:
        return [(peak.gain, _mode_at(model, peak)) for peak in peaks]
    modes = tuple(_mode_at(model, peak, sign) for peak in peaks for sign in (1, -1))
    waves = model.changed(modes=modes).basis[0, model.form.baseline_count :] * model.recording.axis.weights
    gains = 2 * power(residuals @ waves.conj().T).sum(axis=0) / power(waves).sum(axis=1)
    return list(zip(gains.tolist(), modes, strict=True))


def pencil_modes(model: SharedModel, residuals: Residuals) -> list[tuple[Mode, ...]]:
    """Whole sets of modes to put in the place of those of `model`. The samples must be even and complete.

    `residuals` are those of its baseline alone. One set has the order that the singular values suggest, and one as many
    modes as `model`. A pencil resolves close modes, between which adding one at a time may go astray.
    """
    recording = model.recording
    steps = recording.times.steps
    per_mode = 1 if recording.is_complex else 2
    known = per_mode * len(model.form.modes) + 1
    highest = _PENCIL_REACH * abs(model.form.rates).max() / steps
    pencil = matrix_pencil(residuals[:, model.form.onset :], known + _SPARE_EXPONENTS, highest)
    low, high = recording.band
    sets = []
    for order in {pencil.order, known}:
        exponents = steps * pencil.exponents(order)
        exponents = exponents[abs(exponents) > _BASELINE_EXPONENT]
        frequencies = exponents.imag / (2 * np.pi)
        if recording.is_complex:
            frequencies = low + (frequencies - low) % steps
        may_decay = recording.options.may_decay
        pairs = zip(frequencies.tolist(), (-exponents.real * may_decay).tolist(), strict=True)
        sets.append(tuple(Mode(frequency, decay, may_decay) for frequency, decay in pairs if low <= frequency <= high))
    return sets
