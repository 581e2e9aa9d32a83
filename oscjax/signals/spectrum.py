"""The global search: how much of a residual one more mode would explain, at every frequency and a few decays.

With weights w, envelope e and θ = 2πfx, let Z = Σ w e r exp(-iθ), and S and Q the sums of (w e)² and (w e)² exp(-2iθ),
each less the part that the offset explains. The best amplitude and phase lower the sum of squares of r by the gain

    2 (S |Z|² - Re(Q* Z²)) / (S² - |Q|²),

which for e = 1 is the floating-mean Lomb-Scargle periodogram (Zechmeister and Kürster, 2009). The sums are FFTs on a
lattice, and non-uniform FFTs elsewhere.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int

from oscjax.core.arrays import TINY
from oscjax.numerics.periodogram import fast_size, lattice_sums, nonuniform_sums, parabolic_peak, power
from oscjax.signals.scaling import ScaledSignal
from oscjax.signals.time_axis import TimeAxis

_MAX_E_FOLDINGS = 4  # An envelope is cut off here, where all but 0.03% of its energy is past.
_MIN_SAMPLES = 10  # Under an envelope.
DECAY_RATIO = 4.0  # Between the envelopes tried. That misses at most 11% of any mode's gain.
_DECAYS = 12
_GROWTHS = 3  # Fewer, since fast growth is rare.

_MIN_FREQUENCIES = 9
_MIN_LATTICE_BINS = 5
# An FFT computes every frequency of the lattice. It is used unless that is many times the band, and many in all.
_MAX_LATTICE_OVER_BAND = 8
_CHEAP_LATTICE_STEPS = 4096
_WIDE_GRID = 20_000  # Frequencies from which a transform's accuracy is traded for speed.
_ACCURACY = 1e-7
_ACCURACY_OF_WIDE_GRID = 1e-5
_MANY_SAMPLES = 5000  # So many leave Q negligible, but at the edges of the band.
_RIDGE = 1e-5  # Added to S, relatively. At 0 and at the Nyquist frequency, S² - |Q|² vanishes.
_GRID_LOSS = 0.9  # The grid's points reach at least this share of a peak's height.


class _Resolution(NamedTuple):
    """How finely a signal is searched.

    Attributes:
        oversampling: The grid's points in the width of a peak.
        slowest_decay: That of the first envelope, in e-foldings. The steady periodogram serves for slower ones.
        decaying_reach: In Nyquist frequencies. A short-lived mode has too few samples for a wider search.
    """

    oversampling: int
    slowest_decay: float
    decaying_reach: float


FINE = _Resolution(oversampling=5, slowest_decay=6.0, decaying_reach=20.0)
_COARSE = _Resolution(oversampling=3, slowest_decay=12.0, decaying_reach=1.5)  # For long records.


class Peak(NamedTuple):
    """A mode to try, and the fall in the sum of squares that it promises. Peaks sort by that gain."""

    gain: float
    frequency: float
    decay: float


class _LatticeGrid(NamedTuple):
    """Some bins of an FFT of `size`, for samples at the `indices` of a lattice."""

    frequencies: Float[np.ndarray, " frequencies"]
    indices: Int[np.ndarray, " samples"]
    size: int
    bins: slice

    def sums(self, values: Float[np.ndarray, " samples"], harmonic: int = 1) -> Complex[np.ndarray, " frequencies"]:
        """Σ values · exp(-2πi · harmonic · f x) for each frequency f."""
        return lattice_sums(harmonic * self.indices, values, self.size)[self.bins]


class _ScatteredGrid(NamedTuple):
    """Evenly spaced frequencies, for samples at any times `x`."""

    frequencies: Float[np.ndarray, " frequencies"]
    x: Float[np.ndarray, " samples"]

    def sums(self, values: Float[np.ndarray, " samples"], harmonic: int = 1) -> Complex[np.ndarray, " frequencies"]:
        """Σ values · exp(-2πi · harmonic · f x) for each frequency f."""
        accuracy = _ACCURACY if len(self.frequencies) <= _WIDE_GRID else _ACCURACY_OF_WIDE_GRID
        return nonuniform_sums(harmonic * self.x, values, self.frequencies, accuracy)


def _grid(
    times: TimeAxis, x: Float[np.ndarray, " samples"], decay: float, resolution: _Resolution
) -> _LatticeGrid | _ScatteredGrid:
    """The frequencies to search, for some of the times, `x`, which count from the first of them."""
    low, high = times.band
    duration = max(x[-1], 1 / (high - low + 1))
    spacing = 1 / (resolution.oversampling * duration)
    if high <= times.steps / 2 and times.steps <= _MAX_LATTICE_OVER_BAND * (high - low) + _CHEAP_LATTICE_STEPS:
        size = fast_size(times.steps / spacing)
        spacing = times.steps / size
        bins = slice(math.ceil(low / spacing), math.floor(high * size / times.steps) + 1)
        if bins.stop - bins.start >= _MIN_LATTICE_BINS:
            indices = np.rint(x * times.steps).astype(int)
            return _LatticeGrid(spacing * np.arange(bins.start, bins.stop), indices, size, bins)
    if decay:
        high = min(high, low + resolution.decaying_reach * times.nyquist)
    count = max(math.ceil((high - low) / spacing) + 1, _MIN_FREQUENCIES)
    return _ScatteredGrid(np.linspace(low, high, count), x)


class Periodogram:
    """The gains of modes with one `decay` that begin at the sample `onset`, on a grid of `frequencies`."""

    def __init__(self, signal: ScaledSignal, decay: float = 0.0, onset: int = 0) -> None:
        self.decay = decay
        self._samples = _under_envelope(signal.times.x, decay, onset)
        x = signal.times.x[self._samples] - signal.times.x[self._samples.start]
        weights = signal.weights[self._samples]
        anchor = x[-1] if decay < 0 else 0.0
        self._window = weights * np.exp(-decay * (x - anchor)) if decay else weights
        self._grid = _grid(signal.times, x, decay, _COARSE if signal.is_long else FINE)
        self.frequencies = self._grid.frequencies

        # The gain is power_factor |Z|² - Re(square_factor Z²).
        squares = self._window**2
        self._power_factor = 2 / (squares.sum() + TINY)
        self._square_factor = None
        if len(self.frequencies) <= _WIDE_GRID or len(signal.y) <= _MANY_SAMPLES:
            along_offset = self._grid.sums(self._window * weights) / np.linalg.norm(signal.weights[onset:])
            s = (1 + _RIDGE) * squares.sum() - power(along_offset)
            q = self._grid.sums(squares, harmonic=2) - along_offset**2
            factor = 2 / (s**2 - power(q))
            self._power_factor = factor * s
            self._square_factor = factor * q.conj()

    def gains(self, residuals: Float[np.ndarray, " samples"]) -> Float[np.ndarray, " frequencies"]:
        """The fall in the sum of squares at each frequency, for weighted residuals that hold no offset."""
        z = self._grid.sums(self._window * residuals[self._samples])
        if self._square_factor is None:
            return self._power_factor * power(z)
        return self._power_factor * power(z) - (self._square_factor * z * z).real

    def peaks(self, gains: Float[np.ndarray, " _"], count: int = 1, share: float = 0.8) -> list[Peak]:
        """At most `count` peaks of `gains`, or of its first part, down to a `share` of the highest.

        Each is interpolated by a parabola, but for one at an end of the grid.
        """
        if not len(gains):
            return []
        last = len(gains) - 1
        tall = np.flatnonzero(gains >= min(share * _GRID_LOSS * gains.max(), gains.max()))
        left = gains[np.maximum(tall - 1, 0)]
        right = gains[np.minimum(tall + 1, last)]
        is_maximum = (gains[tall] >= left) & (gains[tall] >= right)
        maxima = tall[is_maximum]
        offsets, heights = parabolic_peak(left[is_maximum], gains[maxima], right[is_maximum])
        is_inner = (maxima > 0) & (maxima < last)
        heights = np.where(is_inner, heights, gains[maxima])
        frequencies = self.frequencies[maxima] + is_inner * offsets * (self.frequencies[1] - self.frequencies[0])
        highest = np.argsort(-heights)[:count]
        return [Peak(heights[i], frequencies[i], self.decay) for i in highest if heights[i] >= share * heights.max()]

    def peaks_below(self, gains: Float[np.ndarray, " frequencies"], frequency: float) -> list[Peak]:
        """The highest peak below a frequency, if the grid reaches below it."""
        return self.peaks(gains[: self.frequencies.searchsorted(frequency)])


class PeriodogramCache:
    """The periodograms of one signal, each made when it is first needed. Only those of the latest onset are kept."""

    def __init__(self, signal: ScaledSignal) -> None:
        self.signal = signal
        self._onset = 0
        self._by_decay: dict[float, Periodogram] = {}

    def at(self, onset: int, decay: float = 0.0) -> Periodogram:
        """The periodogram for one of `decays(onset)`, or the steady one."""
        if onset != self._onset:
            self._onset = onset
            self._by_decay = {}
        if decay not in self._by_decay:
            self._by_decay[decay] = Periodogram(self.signal, decay, onset)
        return self._by_decay[decay]

    def decays(self, onset: int) -> list[float]:
        """The decays, and growths, whose envelopes cover enough samples."""
        x = self.signal.times.x
        slowest = (_COARSE if self.signal.is_long else FINE).slowest_decay / (1 - x[onset])
        decays = [slowest * DECAY_RATIO**step for step in range(_DECAYS)]
        growths = [-decay for decay in decays[:_GROWTHS]]

        def covers_enough(decay: float) -> bool:
            covered = x[_under_envelope(x, decay, onset)]
            return len(covered) >= _MIN_SAMPLES and covered[-1] > covered[0]

        return [decay for decay in decays + growths if covers_enough(decay)]


def _under_envelope(x: Float[np.ndarray, " samples"], decay: float, onset: int) -> slice:
    """The samples from `onset` on where an envelope with this decay matters."""
    if decay > 0:
        return slice(onset, int(x.searchsorted(x[onset] + _MAX_E_FOLDINGS / decay, "right")))
    if decay < 0:
        return slice(max(onset, int(x.searchsorted(1 + _MAX_E_FOLDINGS / decay))), len(x))
    return slice(onset, len(x))
