"""Fourier sums of samples at any times, their power, and its peaks."""

import functools
import math

import numpy as np
from jaxtyping import Complex, Float, Int

from oscjax.core.arrays import AnyArray, Scalar, namespace

_UPSAMPLING = 1.25  # The lesser of FINUFFT's two standard factors: a smaller FFT, for at most about nine digits.


def power(sums: Complex[AnyArray, "..."]) -> Float[AnyArray, "..."]:
    """The squared modulus, without the square root that `abs` would take."""
    return sums.real**2 + sums.imag**2


def lattice_sums(
    indices: Int[np.ndarray, " samples"], values: Float[np.ndarray, " samples"], size: int
) -> Complex[np.ndarray, " frequencies"]:
    """Σ values · exp(-2πi k indices / size) for k from 0 to size / 2, by one FFT. Indices may repeat or be missing."""
    return np.fft.rfft(np.bincount(indices % size, values, size))


def nonuniform_sums(
    times: Float[np.ndarray, " samples"],
    values: Float[np.ndarray, " samples"],
    frequencies: Float[np.ndarray, " frequencies"],
    accuracy: float,
) -> Complex[np.ndarray, " frequencies"]:
    """Σ values · exp(-2πi f times) for evenly spaced frequencies f, by a non-uniform FFT (Barnett et al., 2019)."""
    import finufft

    count = len(frequencies)
    spacing = (frequencies[-1] - frequencies[0]) / (count - 1)
    # The transform's frequencies are whole numbers centred on zero, and its times are angles from -π to π.
    centred = values * np.exp(-2j * np.pi * (frequencies[count // 2] * times % 1))
    angles = 2 * np.pi * ((spacing * times + 0.5) % 1 - 0.5)
    return finufft.nufft1d1(angles, centred, count, eps=accuracy, isign=-1, nthreads=1, upsampfac=_UPSAMPLING)


def binned_periodogram(
    times: Float[np.ndarray, " samples"], values: Float[np.ndarray, " samples"], bins: int, size: int
) -> tuple[Float[np.ndarray, " frequencies"], Float[np.ndarray, " frequencies"]]:
    """Angular frequencies and Schuster's periodogram there, for `times` in [0, 1] rounded to multiples of 1 / `bins`.

    `size` is the length of the FFT; the frequencies are 2π bins / size apart.
    """
    periodogram = power(lattice_sums(np.rint(times * bins).astype(int), values, size))
    return 2 * np.pi * bins / size * np.arange(len(periodogram)), periodogram


def highest_peaks(heights: Float[np.ndarray, " frequencies"], count: int) -> Int[np.ndarray, " peaks"]:
    """The indices of at most `count` local maxima, highest first.

    >>> highest_peaks(np.array([0.0, 1.0, 0.0, 3.0, 0.0, 2.0, 0.0]), 2).tolist()
    [3, 5]
    """
    inner = heights[1:-1]
    maxima = np.flatnonzero((inner > heights[:-2]) & (inner >= heights[2:])) + 1
    return maxima[np.argsort(-heights[maxima])[:count]]


def parabolic_peak(left: Scalar, middle: Scalar, right: Scalar) -> tuple[Scalar, Scalar]:
    """The offset, in steps, and the height of the top of the parabola through a local maximum and its neighbours."""
    xp = namespace(middle)
    curvature = xp.maximum(2 * middle - left - right, np.finfo(middle.dtype).tiny)
    offset = (right - left) / (2 * curvature)
    return offset, middle + offset * (right - left) / 4


@functools.lru_cache(maxsize=256)
def fast_size(least: float) -> int:
    """The least even size from `least` up with no prime factor above 5, for which a real FFT is fast.

    SciPy's `next_fast_len` is the same, but importing `scipy.fft` takes several times as long as a whole fit.

    >>> fast_size(1001)
    1024
    """
    target = max(math.ceil(least), 2)
    powers_of_3 = [3**exponent for exponent in range(int(math.log(target, 3)) + 1)]
    powers_of_5 = [5**exponent for exponent in range(int(math.log(target, 5)) + 1)]
    odd_parts = [three * five for three in powers_of_3 for five in powers_of_5 if three * five <= target]
    return min(_least_even_multiple(odd, target) for odd in odd_parts)


def _least_even_multiple(odd: int, target: int) -> int:
    """`odd`, doubled at least once and until it reaches `target`."""
    size = 2 * odd
    while size < target:
        size *= 2
    return size
