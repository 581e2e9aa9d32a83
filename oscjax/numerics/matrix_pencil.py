"""The exponents of a sum of exponentials from evenly spaced samples: the matrix pencil (Hua and Sarkar, 1990).

The columns of the samples' Hankel matrix span the same space as the exponentials, and a shift by one row maps that
space to itself. The eigenvalues of the shift are the exponentials' ratios from sample to sample. Channels that share
their exponents put their Hankel matrices side by side.

The space is found by a randomised singular value decomposition (Halko, Martinsson and Tropp, 2011). A product with a
Hankel matrix is a convolution, so it takes FFTs, and the matrix is never formed.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Inexact

from oscjax.core.arrays import EPS, TINY
from oscjax.numerics.linalg import triangular_factor
from oscjax.numerics.periodogram import fast_size, power

_MAX_VALUES = 1 << 14  # Samples times channels. This bounds the work, at about a millisecond for each exponent.
_MAX_CHANNELS = 4  # Principal components. A mode that none of them holds is weak in all the channels.
_ROWS_PER_SAMPLE = 0.4  # The variance of the exponents is least between a third and two thirds (Hua and Sarkar).
_OVERSAMPLING = 8  # Random vectors beyond the rank, so that the last singular vectors are found too.
_SAMPLES_PER_CYCLE = 4  # What averaging leaves of the highest frequency. It then keeps 90% of its amplitude.
_NOISE_MARGIN = 6.0  # Noise's largest squared singular value is near log(rows) times the mean. This is added to it.
_ROUNDINGS = 1e3  # A singular value below so many rounding errors of the largest is one itself.


class Pencil(NamedTuple):
    """The leading left singular vectors of a Hankel matrix, from which the exponents of any lower order follow.

    Attributes:
        order: The number of singular values that stand above white noise. A real sinusoid counts twice.
        stride: The number of samples that were averaged into one.
    """

    vectors: Inexact[np.ndarray, "rows rank"]
    singular_values: Float[np.ndarray, " rank"]
    order: int
    stride: int

    def exponents(self, order: int | None = None) -> Complex[np.ndarray, " order"]:
        """Each s of the terms exp(s k), where k counts samples: s = -decay + 2πi frequency, with the step as unit.

        Those of real samples are real, or come in conjugate pairs, or lie at the Nyquist frequency.
        """
        space = self.vectors[:, : self.order if order is None else order]
        shift = np.linalg.lstsq(space[:-1], space[1:])[0]
        ratios = np.linalg.eigvals(shift).astype(complex)
        return np.log(np.where(ratios == 0, TINY, ratios)) / self.stride


def matrix_pencil(samples: Inexact[np.ndarray, "*channels samples"], max_order: int, highest: float = 0.5) -> Pencil:
    """The pencil of finite samples, for at most `max_order` exponentials. An offset counts as one.

    The work is bounded. A long record is first shortened by averaging neighbours, which leaves a sum of exponentials
    one, as far as the `highest` frequency of interest allows (in cycles for each sample). Then only its start is used.

    >>> k = np.arange(100)
    >>> pencil = matrix_pencil(np.exp((-0.01 + 0.5j) * k) + 0.1 * np.exp(-0.2j * k), max_order=10)
    >>> pencil.order, np.sort(pencil.exponents().imag).round(9).tolist()
    (2, [-0.2, 0.5])
    """
    channels = _principal_components(samples.reshape(-1, samples.shape[-1]) / (abs(samples).max() + TINY))
    channels, stride = _shortened(channels, highest)
    rows = max(round(_ROWS_PER_SAMPLE * channels.shape[-1]), 2)
    rank = min(max_order, rows - 1)
    vectors, singular_values = _hankel_svd(channels, rows, min(rank + _OVERSAMPLING, rows))
    order = _order_above_noise(singular_values, _squared_hankel_norm(channels, rows), rows)
    return Pencil(vectors[:, :rank], singular_values[:rank], min(order, rank), stride)


def _principal_components(channels: Inexact[np.ndarray, "channels samples"]) -> Inexact[np.ndarray, "_ samples"]:
    if len(channels) <= _MAX_CHANNELS:
        return channels
    _, directions = np.linalg.eigh(channels @ channels.conj().T)
    return directions[:, -_MAX_CHANNELS:].conj().T @ channels


def _shortened(channels: Inexact[np.ndarray, "channels samples"], highest: float) -> tuple[np.ndarray, int]:
    """At most `_MAX_VALUES` values, and the number of samples in each."""
    max_length = _MAX_VALUES // len(channels)
    needed = math.ceil(channels.shape[-1] / max_length)
    allowed = math.floor(1 / (_SAMPLES_PER_CYCLE * highest))
    stride = max(min(needed, allowed), 1)
    length = min(channels.shape[-1] // stride, max_length)
    return channels[:, : length * stride].reshape(len(channels), length, stride).mean(axis=-1), stride


def _hankel_svd(
    channels: Inexact[np.ndarray, "channels samples"], rows: int, rank: int
) -> tuple[Inexact[np.ndarray, "rows rank"], Float[np.ndarray, " rank"]]:
    """The leading left singular vectors and values of H[i, (c, j)] = channels[c, i + j]."""
    length = channels.shape[-1]
    columns = length - rows + 1
    size = fast_size(length)
    forward, backward = (np.fft.fft, np.fft.ifft) if np.iscomplexobj(channels) else (np.fft.rfft, np.fft.irfft)
    spectra = forward(channels, size)

    def times_gram(vectors: np.ndarray) -> np.ndarray:
        """H Hᴴ times each row of `vectors`."""
        return times_hankel(times_adjoint(vectors))

    def times_adjoint(vectors: np.ndarray) -> np.ndarray:
        correlations = backward(spectra * forward(vectors, size).conj()[:, None], size)
        return correlations[..., :columns].conj()

    def times_hankel(vectors: np.ndarray) -> np.ndarray:
        products = spectra * forward(vectors.conj(), size).conj()
        return backward(products.sum(axis=1), size)[:, :rows]

    start = np.random.default_rng(0).standard_normal((rank, len(channels), columns))  # Fixed, so that fits repeat.
    basis = np.linalg.qr(times_hankel(start).T).Q
    basis = np.linalg.qr(times_gram(basis.T).T).Q  # One step of subspace iteration lifts weak modes out of the noise.
    projected = triangular_factor([times_adjoint(basis.T).reshape(rank, -1).T])
    rotation, singular_values, _ = np.linalg.svd(projected.conj().T, full_matrices=False)
    return basis @ rotation, singular_values


def _squared_hankel_norm(channels: Inexact[np.ndarray, "channels samples"], rows: int) -> float:
    """Frobenius's: each sample counts as often as its antidiagonal is long."""
    length = channels.shape[-1]
    from_start = np.arange(1, length + 1)
    repeats = np.minimum(np.minimum(from_start, from_start[::-1]), rows)
    return float(power(channels).sum(axis=0) @ repeats)


def _order_above_noise(singular_values: Float[np.ndarray, " rank"], squared_norm: float, rows: int) -> int:
    """The place of the last singular value that stands out from the mean of all those after it."""
    squares = singular_values**2
    found_after = np.cumsum(squares[::-1])[::-1] - squares
    not_found = squared_norm - squares.sum()
    if not_found < _ROUNDINGS * EPS * squared_norm:  # The difference is lost in rounding, so take its upper bound.
        not_found = squares[-1] * (rows - len(squares))
    count_after = rows - 1 - np.arange(len(squares))
    mean_after = (found_after + not_found) / np.maximum(count_after, 1)
    is_above_noise = (squares > (math.log(rows) + _NOISE_MARGIN) * mean_after) & (count_after > rows // 4)
    is_above_rounding = singular_values > _ROUNDINGS * EPS * singular_values[0]
    return int(np.max(np.flatnonzero(is_above_noise & is_above_rounding), initial=-1)) + 1
