"""The global search: how much of a residual one more mode would explain, at every frequency and a few decays.

With weights w, envelope e and θ = 2πfx, let Z = Σ w e r exp(-iθ), and S and Q the sums of (w e)² and (w e)² exp(-2iθ),
each less the part that the offset explains. The best amplitude and phase lower the sum of squares of r by

    2 (S |Z|² - Re(Q* Z²)) / (S² - |Q|²),

which for e = 1 is the floating-mean Lomb-Scargle periodogram. The sums are FFTs on a lattice, and NUFFTs elsewhere.
"""

import math
from typing import NamedTuple

import numpy as np

from oscjax.signals.recording import LONG, Recording

_FEWEST_SAMPLES = 10  # Under an envelope.
_WIDE = 20_000  # Frequencies.
_FOLDINGS = 4  # An envelope is cut off after this many e-foldings.


class Peak(NamedTuple):
    """A mode to try, and the fall in the sum of squares that it promises."""

    gain: float
    frequency: float
    decay: float


class Periodogram:
    """The gains of modes with one `decay` that begin at the sample `start`, on a grid of `frequencies`."""

    def __init__(self, record: Recording, decay: float = 0.0, start: int = 0) -> None:
        times, self.decay = record.times, decay
        self._rows = rows = _stretch(times.x, decay, start)
        x, weights = times.x[rows] - times.x[rows.start], record.weights[rows]
        self._weights = weights * np.exp(-decay * (x - x[-1] * (decay < 0))) if decay else weights
        low, high = times.band
        step = 1 / ((5 if len(times.x) < LONG else 3) * max(x[-1], 1 / (high - low + 1)))
        self._size = 0
        if high <= times.steps / 2 and times.steps <= 8 * (high - low) + 4096:
            self._size = _fast_size(times.steps / step)
            step = times.steps / self._size
            self._bins = slice(math.ceil(low / step), math.floor(high / step * (1 + 1e-12)) + 1)
        if self._size and self._bins.stop - self._bins.start > 4:
            self._x = np.rint(x * times.steps).astype(int)
            self.frequencies = step * np.arange(self._bins.start, self._bins.stop)
        else:
            if decay:  # A short-lived mode has too few samples for so wide a search.
                high = min(high, low + times.nyquist * (20 if len(times.x) < LONG else 1.5))
            self._size, self._x = 0, x
            self.frequencies = np.linspace(low, high, max(math.ceil((high - low) / step), 8) + 1)
        square, total = self._weights**2, record.weights[start:] @ record.weights[start:]
        self._s, self._q = 2 / (square.sum() + 1e-300), None
        if len(self.frequencies) > _WIDE and len(times.x) > 5000:  # So many samples leave Q small, but at the edges.
            return
        mean = self._sums(self._weights * weights) / math.sqrt(total)
        s, q = (1 + 1e-5) * square.sum() - _norm(mean), self._sums(square, 2) - mean**2
        factor = 2 / (s**2 - _norm(q))
        self._s, self._q = s * factor, q.conj() * factor

    def gains(self, residuals: np.ndarray) -> np.ndarray:
        """The fall in the sum of squares at each frequency, for weighted residuals that hold no offset."""
        z = self._sums(self._weights * residuals[self._rows])
        return self._s * _norm(z) - (0 if self._q is None else (self._q * z * z).real)

    def peaks(self, gains: np.ndarray, most: int, share: float = 0.8) -> list[Peak]:
        """The highest peaks of `gains`, or of its first part, down to a `share` of the best. Each is interpolated."""
        if not len(gains):
            return []
        tall = np.flatnonzero(gains >= min(share * 0.9 * gains.max(), gains.max()))
        left, middle, right = gains[np.maximum(tall - 1, 0)], gains[tall], gains[np.minimum(tall + 1, len(gains) - 1)]
        inner = (tall > 0) & (tall < len(gains) - 1)
        shift = inner * (right - left) / np.maximum(2 * (2 * middle - left - right), 1e-300)
        tops = np.flatnonzero((middle >= left) & (middle >= right))
        heights = middle[tops] + shift[tops] * (right - left)[tops] / 4
        places = self.frequencies[tall[tops]] + shift[tops] * (self.frequencies[1] - self.frequencies[0])
        order = np.argsort(-heights)[:most]
        return [Peak(heights[i], places[i], self.decay) for i in order if heights[i] >= share * heights.max()]

    def _sums(self, values: np.ndarray, multiple: int = 1) -> np.ndarray:
        """Σ values · exp(-2πi · multiple · f x) for each frequency f."""
        if self._size:
            return np.fft.rfft(np.bincount(self._x * multiple % self._size, values, self._size))[self._bins]
        import finufft

        count, x = len(self.frequencies), multiple * self._x
        step = (self.frequencies[-1] - self.frequencies[0]) / (count - 1)
        shifted = values * np.exp(-2j * np.pi * (self.frequencies[count // 2] * x % 1))
        angles = 2 * np.pi * ((step * x + 0.5) % 1 - 0.5)
        return finufft.nufft1d1(
            angles, shifted, count, eps=1e-7 if count <= _WIDE else 1e-5, isign=-1, nthreads=1, upsampfac=1.25
        )


class Spectra:
    """The periodograms of one recording, each made when it is first needed."""

    def __init__(self, record: Recording) -> None:
        self.record, self._start = record, 0
        self._made: dict[float, Periodogram] = {}

    def at(self, decay: float, start: int) -> Periodogram:
        """The periodogram for one of `decays(start)`, or for 0."""
        if start != self._start:
            self._start, self._made = start, {}
        if decay not in self._made:
            self._made[decay] = Periodogram(self.record, decay, start)
        return self._made[decay]

    def decays(self, start: int) -> list[float]:
        """Decays and growths a factor of 4 apart, which miss at most 11% of any mode's gain."""
        x = self.record.times.x
        least = 6 if len(x) < LONG else 12
        rates = [
            sign * least * 4.0**power / (1 - x[start]) for sign, most in ((1, 12), (-1, 3)) for power in range(most)
        ]
        stretches = [_stretch(x, rate, start) for rate in rates]
        return [
            rate
            for rate, rows in zip(rates, stretches, strict=True)
            if rows.stop - rows.start >= _FEWEST_SAMPLES and x[rows.stop - 1] > x[rows.start]
        ]


def _stretch(x: np.ndarray, decay: float, start: int) -> slice:
    """The samples from `start` on where an envelope with this decay matters."""
    if decay > 0:
        return slice(start, int(x.searchsorted(x[start] + _FOLDINGS / decay, "right")))
    return slice(max(start, int(x.searchsorted(1 + _FOLDINGS / decay))) if decay else start, len(x))


def _fast_size(least: float) -> int:
    """An even size from `least` up with only small prime factors."""
    return min(odd << max(math.ceil(math.log2(least / odd)), 1) for odd in (1, 3, 5, 9, 15, 25))


def _norm(z: np.ndarray) -> np.ndarray:
    return z.real**2 + z.imag**2
