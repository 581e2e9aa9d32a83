"""Other frequencies for a mode that explain nearly as much: aliases, fringes, or peaks that other modes had hidden."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from oscjax.signals.candidates import Candidate
from oscjax.signals.model import Mode, SignalModel
from oscjax.signals.spectrum import Peak, Periodogram, PeriodogramCache

# On times with no aliases, a mode is beyond doubt if it is this strong, or if there are this many samples.
_CLEAR_CHI_SQUARED = 200.0
_CLEAR_ENERGY_OVER_COST = 3.0
_MANY_SAMPLES = 5000

_PEAKS = 5
_MIN_PEAK_SHARE = 0.5  # Of the highest.
_FRINGES = 3  # The nearest ones are tried, out of all that are nearly as high as the highest.
_MIN_FRINGE_SHARE = 0.9
_MAX_FRINGES = 1000
_OWN_PEAK_WIDTH = 0.5  # In cycles: half a Fourier bin.
# A rival is refined if its gain is near the mode's own, by share or in χ². Other modes will adjust, which adds more.
_MIN_RIVAL_SHARE = 0.9
_MAX_RIVAL_SHORTFALL = 12.0
_ADJUSTMENT_SHARE = 0.2
_DECAY_SCALE = 3.0  # E-foldings. Envelopes differ by the difference of slower decays, and by the ratio of faster ones.


def _min_distance(decay: float) -> float:
    """From a mode to a peak that is not its own: over half a Fourier bin, and the half width that a decay adds."""
    return 0.6 + abs(decay) / 8


def with_rival_frequency(current: Candidate, index: int, spectra: PeriodogramCache) -> Iterator[SignalModel]:
    """Models with one mode at a peak of the periodogram of that mode and the residuals together."""
    if not _may_have_rival(current, index):
        return
    model = current.model
    mode = model.modes[index]
    periodogram = spectra.at(model.onset, _nearest_decay(mode, spectra, model.onset))
    gains = periodogram.gains(current.projection.residuals + current.projection.beyond_baseline(index))
    distances = abs(periodogram.frequencies - mode.frequency)
    own_gain = max(gains[distances < _OWN_PEAK_WIDTH].max(initial=0), gains[distances.argmin()])
    needed = min(_MIN_RIVAL_SHARE * own_gain, own_gain - _MAX_RIVAL_SHORTFALL * current.variance)
    if len(model.modes) > 1:
        needed -= _ADJUSTMENT_SHARE * own_gain
    for peak in _distinct_peaks(current, mode, periodogram, gains):
        if abs(peak.frequency - mode.frequency) > _min_distance(periodogram.decay) and peak.gain > needed:
            yield model.replacing_mode(index, mode._replace(frequency=peak.frequency))


def _may_have_rival(current: Candidate, index: int) -> bool:
    signal = current.projection.signal
    if not current.model.modes[index].has_free_frequency:
        return False
    energy = current.energies[index]
    is_clear = energy > _CLEAR_CHI_SQUARED * current.variance and energy > _CLEAR_ENERGY_OVER_COST * current.cost
    if signal.times.alias_free and (is_clear or len(signal.y) > _MANY_SAMPLES):
        return False
    return index == 0 or signal.times.in_bursts or not signal.is_long  # On a long record, each search takes a second.


def _nearest_decay(mode: Mode, spectra: PeriodogramCache, onset: int) -> float:
    """The decay of the periodogram that suits `mode` best."""
    if not mode.damped:
        return 0.0
    own = np.arcsinh(mode.decay / _DECAY_SCALE)
    return min([0.0, *spectra.decays(onset)], key=lambda decay: abs(np.arcsinh(decay / _DECAY_SCALE) - own))


def _distinct_peaks(
    current: Candidate, mode: Mode, periodogram: Periodogram, gains: Float[np.ndarray, " frequencies"]
) -> list[Peak]:
    times = current.projection.signal.times
    peaks = periodogram.peaks(gains, _PEAKS, _MIN_PEAK_SHARE) + periodogram.peaks_below(gains, times.nyquist)
    if times.in_bursts:  # The grid is too coarse to rank the fringes beside this one.
        fringes = periodogram.peaks(gains, _MAX_FRINGES, _MIN_FRINGE_SHARE)
        peaks += sorted(fringes, key=lambda peak: abs(peak.frequency - mode.frequency))[:_FRINGES]
    return list(dict.fromkeys(peaks))
