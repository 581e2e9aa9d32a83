"""The envelope of a signal's main oscillation, by complex demodulation, and the stretches in which it rings freely.

These only propose a ringdown: `evidence` decides whether it is kept.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from oscjax.core.arrays import TINY
from oscjax.numerics.periodogram import power
from oscjax.numerics.residual_statistics import robust_deviation
from oscjax.signals.penalties import frequency_penalty
from oscjax.signals.scaling import ScaledSignal
from oscjax.signals.spectrum import Periodogram

_MIN_CYCLES = 2.5  # In the record. An oscillation that is slower has no envelope to speak of.
_CARRIERS = 3  # A drive and the mains may both stand above the ringing.
CARRIER_BAND = 1.5  # A carrier is the highest peak within this factor in frequency, and its skirts lie within it.
_SKIRT = 1e-3  # Of the peak's power. The window passes what is stronger.

_HOPS = 4  # In a window.
_MIN_WINDOW_CYCLES = 2.0  # Hann's window then has zeros at the baseline and at every harmonic.
_MIN_WINDOW_SAMPLES = 8
_MAX_WINDOW = 1 / 8  # Of the record, where the cycles allow it.
_MIN_WINDOW = 1 / 1000  # Which bounds the work.
_MIN_RANK_SHARE = 0.25  # A window's samples must cover the phases well enough to keep this share of the information.

# How far an envelope may be off: in standard errors, relative to itself, and relative to the highest.
_DEVIATIONS = 3.0
_RELATIVE_ERROR = 0.015
_ERROR_OF_HIGHEST = 0.005
_MIN_POINTS = _HOPS + 1  # In a stretch. The edge of any abrupt change is as long as the window.
_MIN_POINTS_FOR_ROUGHNESS = 40  # Among fewer, the median would be that of a strike or a pull.
MIN_PEAK_SHARE = 0.05  # Of the highest stretch's amplitude.


class Envelope(NamedTuple):
    """The signal near each `x` is about `amplitude` · cos(`phase`), whose cycles are counted from x = 0."""

    x: Float[np.ndarray, " points"]
    amplitude: Float[np.ndarray, " points"]
    phase: Float[np.ndarray, " points"]
    error: Float[np.ndarray, " points"]

    def part(self, points: slice) -> "Envelope":
        return Envelope(*(field[points] for field in self))

    @property
    def fall_energy(self) -> float:
        """The integral of the squared amplitude above its last value, or 0 if noise explains the fall."""
        excess = self.amplitude - self.amplitude[-1] - 2 * self.error
        return float(np.trapezoid(np.maximum(excess, 0) ** 2, self.x))


def free_decays(signal: ScaledSignal, floor: float) -> list[Envelope]:
    """The stretches of free ringing, in order of time, of the oscillation that has most. `floor` is the noise's."""
    found = [_stretches(_demodulated(signal, *carrier, floor)) for carrier in _carriers(signal, floor)]
    return max(found, key=lambda stretches: sum(stretch.fall_energy for stretch in stretches), default=[])


def _carriers(signal: ScaledSignal, floor: float) -> Iterator[tuple[float, float]]:
    """Frequencies that stand out, each with a window short enough to pass its skirts.

    Peaks rank by power times frequency, which keeps a step or a wandering baseline from coming first.
    """
    periodogram = Periodogram(signal)
    frequencies = periodogram.frequencies
    gains = periodogram.gains(signal.weights * (signal.y - np.average(signal.y, weights=signal.weights**2)))
    is_clear = gains > frequency_penalty(signal.times) * floor
    ranks = np.where(
        is_clear & (frequencies > _MIN_CYCLES) & (frequencies <= signal.times.nyquist), gains * frequencies, 0
    )
    shortest = max(_MIN_WINDOW_SAMPLES / (2 * signal.times.nyquist), _MIN_WINDOW)
    count = 0
    while count < _CARRIERS and ranks.any():
        peak = ranks.argmax()
        carrier = float(frequencies[peak])
        near = slice(*frequencies.searchsorted([carrier / CARRIER_BAND, carrier * CARRIER_BAND]))
        ranks[near] = 0
        if gains[peak] * carrier < (gains[near] * frequencies[near]).max():  # The skirt of an earlier peak.
            continue
        skirts = frequencies[near][is_clear[near] & (gains[near] > _SKIRT * gains[peak])]
        half_width = max(abs(skirts - carrier).max(), 0.5 / _MAX_WINDOW)
        count += 1
        yield carrier, max(0.5 / half_width, _MIN_WINDOW_CYCLES / carrier, shortest)


def _demodulated(signal: ScaledSignal, carrier: float, window: float, floor: float) -> Envelope:
    """An offset and a sinusoid, fitted under a Hann window at each of its hops. The algebra is that of `spectrum`."""
    x = signal.times.x
    hops = max(int(_HOPS / window), _HOPS)
    window = _HOPS / hops
    centres = (np.arange(hops - _HOPS + 1) + _HOPS / 2) / hops
    edges = x.searchsorted(np.arange(hops + 1) / hops)
    turn = np.exp(2j * np.pi / window * x)
    centre_turn = np.exp(-2j * np.pi / window * centres)

    def windowed(values: Complex[np.ndarray, " samples"]) -> Complex[np.ndarray, " points"]:
        """Hann's window is a sum of three exponentials, and each one's sums are differences of a running sum."""
        total = np.zeros(len(centres), complex)
        for factor, centre_factor in ((2, 1), (turn, centre_turn), (turn.conj(), centre_turn.conj())):
            running = np.concatenate([[0], np.cumsum(values * factor)])[edges]
            total += centre_factor * (running[_HOPS:] - running[:-_HOPS]) / 4
        return total

    weights = signal.weights**2
    wave = np.exp(-2j * np.pi * carrier * x)
    total = windowed(weights).real + TINY
    along_offset = windowed(weights * wave)
    z = windowed(weights * signal.y * wave) - along_offset * windowed(weights * signal.y) / total
    s = total - power(along_offset) / total
    q = windowed(weights * wave**2) - along_offset**2 / total
    determinant = s**2 - power(q)
    is_known = (determinant > _MIN_RANK_SHARE * total**2) & (edges[_HOPS:] - edges[:-_HOPS] >= _MIN_WINDOW_SAMPLES / 2)
    if is_known.sum() < _MIN_POINTS:
        return Envelope(*np.zeros((4, 0)))

    phasor = (2 * (s * z - q * z.conj()) / determinant)[is_known]
    centres = centres[is_known]
    lead = np.unwrap(np.angle(phasor))
    detuning = np.minimum(abs(np.gradient(lead, centres)) * window / (2 * np.pi), 1 - 1e-6)  # In bins of the window.
    noise = np.sqrt(1.5 * floor * s / determinant)[is_known]  # 1.5 is twice the window's mean square over its mean.
    is_clear = abs(phasor) > 2 * _DEVIATIONS * noise
    amplitude = abs(phasor) / np.where(is_clear, np.sinc(detuning) / (1 - detuning**2), 1)
    noise = np.maximum(noise, _roughness(amplitude))
    error = _DEVIATIONS * noise + _RELATIVE_ERROR * amplitude + _ERROR_OF_HIGHEST * amplitude.max()
    return Envelope(centres, amplitude, lead + 2 * np.pi * carrier * centres, error)


def _roughness(amplitude: Float[np.ndarray, " points"]) -> float:
    """The error that coloured noise or a neighbouring mode gives, by fourth differences of half windows."""
    if len(amplitude) < _MIN_POINTS_FOR_ROUGHNESS:
        return 0.0
    return robust_deviation(np.diff(amplitude[:: _HOPS // 2], 4)) / math.sqrt(math.comb(8, 4))


def _stretches(envelope: Envelope) -> list[Envelope]:
    """The stretches that fall, or the strongest if none does.

    Any damping that grows with the amplitude makes it fall along a convex curve. So the envelope is followed backward
    for as long as it can be convex: up to a strike, a release, or the end of a drive.
    """
    found = []
    end = len(envelope.x)
    while end >= _MIN_POINTS:
        earlier = envelope.part(slice(end))
        broken, knee = _last_break(earlier)
        first = knee + 1 if broken >= 0 else 0  # The window at the knee may still reach across the event.
        last = end - 1 if end < len(envelope.x) else end
        found.append(_above_noise(envelope.part(slice(first, last))))
        rises = np.diff(envelope.amplitude[: broken + 1], prepend=np.inf) > 0
        end = int(np.flatnonzero(~rises).max(initial=-1)) + 1  # The foot of the rise, if it is one.

    found = [stretch for stretch in reversed(found) if len(stretch.x) >= _MIN_POINTS]
    highest = max((stretch.amplitude.max() for stretch in found), default=0)
    found = [stretch for stretch in found if stretch.amplitude.max() > MIN_PEAK_SHARE * highest]
    falling = [stretch for stretch in found if stretch.fall_energy]
    return falling or sorted(found, key=lambda stretch: stretch.amplitude @ stretch.amplitude)[-1:]


def _last_break(envelope: Envelope) -> tuple[int, int]:
    """The last point that lies too low for a convex fall to the end, or -1, and the knee where that fall begins.

    A convex curve lies above the backward extension of each of its chords. Those of 1, 2, 4, … points are tried.
    The knee is the peak of an abrupt rise, or else the steepest point, since a drive may end without a sign.
    """
    x, amplitude, _, error = envelope
    low = amplitude - error
    high = amplitude + error
    lags = [1 << exponent for exponent in range((len(x) - 1).bit_length())]
    slopes = np.zeros(len(x))  # The least rate of fall that the points after each one prove.
    for lag in lags:
        slopes[:-lag] = np.maximum(slopes[:-lag], (low[:-lag] - high[lag:]) / (x[lag:] - x[:-lag]))
    broken = -1
    for lag in lags:
        is_too_low = high[:-lag] < low[lag:] + slopes[lag:] * (x[lag:] - x[:-lag])
        broken = max(broken, int(np.flatnonzero(is_too_low).max(initial=-1)))
    peak = broken + 1 + int(amplitude[broken + 1 :].argmax())
    is_abrupt = amplitude[max(peak - _MIN_POINTS, 0)] < amplitude[peak] / 2
    return broken, peak if is_abrupt else broken + 1 + int(slopes[broken + 1 :].argmax())


def _above_noise(stretch: Envelope) -> Envelope:
    """Up to where the phase is lost in the noise."""
    (lost,) = np.nonzero(stretch.amplitude < stretch.error)
    return stretch.part(slice(lost[0])) if len(lost) else stretch
