"""The linear least-squares fit of a model at given frequencies and decays: the inner step of variable projection.

One pass over the samples gives the triangular factor R of the weighted columns

    [ P_0 … P_degree, jump, cosines, sines | x cosines, x sines, further P_j | y ].

R alone then gives the linear coefficients, the cost, the Jacobian, and what one more parameter would gain. A vector
"in the basis of R" is one of the columns' span, multiplied by Qᵀ: it has the same inner products, and few entries.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import TINY
from oscjax.numerics.linalg import triangular_factor
from oscjax.signals.model import SignalModel
from oscjax.signals.scaling import ScaledSignal

_BLOCK_SAMPLES = 2048  # Few enough for a block of columns to stay in a CPU's cache.
_MAX_EXPONENT = 100.0  # An envelope is clipped here, where it is far from overflow and from slow subnormal numbers.
_MIN_PIVOT = 1e-11  # Relative to its column. Below it, the model's terms cannot be told apart.

_MIN_SAMPLES_FOR_CHOLESKY = 4 * _BLOCK_SAMPLES  # From here on, the normal equations save more than their checks cost.
_MIN_CHOLESKY_PIVOT = 1e-3  # For unit columns. They square the condition number, so this still leaves ten digits.
_CHOLESKY_RIDGE = 1e-13  # Added to the auxiliary columns, which may vanish or depend on the others.
_MIN_GRAM_EIGENVALUE = 1e-14  # Above rounding, so that the factorisation cannot break down.


@dataclasses.dataclass(frozen=True, eq=False)
class Projection:
    """A model with its best linear coefficients.

    Attributes:
        factor: R. `further_degrees` is the number of further polynomials in it.
        coefficients: The baseline's, the cosines' and the sines'.
        reduced_residuals: The residuals in the basis of R, without the first entries, which are zero.
        cost: Their sum of squares, or infinity if the model's terms cannot be told apart.
        converged: Whether the frequencies and decays are at an optimum.
    """

    signal: ScaledSignal
    model: SignalModel
    further_degrees: int
    factor: Float[np.ndarray, "columns columns"]
    coefficients: Float[np.ndarray, " linear"]
    reduced_residuals: Float[np.ndarray, " _"]
    cost: float
    converged: bool = True

    @property
    def cosines(self) -> Float[np.ndarray, " modes"]:
        return self.coefficients[self.model.baseline_count :][: len(self.model.modes)]

    @property
    def sines(self) -> Float[np.ndarray, " modes"]:
        return self.coefficients[self.model.baseline_count :][len(self.model.modes) :]

    @functools.cached_property
    def waveforms(self) -> "Waveforms":
        return _waveforms(self.signal, self.model)

    @functools.cached_property
    def rate_jacobian(self) -> Float[np.ndarray, "columns rates"]:
        """The model's derivatives by each frequency and then each decay, in the basis of R."""
        return self._by_rates(self.factor)

    @property
    def reduced_jacobian(self) -> Float[np.ndarray, "_ rates"]:
        """The part of `rate_jacobian` that the linear coefficients cannot follow (Kaufman, 1975)."""
        return self.rate_jacobian[self.model.linear_count :]

    @property
    def is_fitted(self) -> Bool[np.ndarray, " linear+rates"]:
        """Which of the linear coefficients and the rates are fitted."""
        return np.concatenate([np.ones(self.model.linear_count, bool), self.model.is_free_rate])

    @property
    def jacobian(self) -> Float[np.ndarray, "columns fitted"]:
        """The model's derivatives by those, in the basis of R."""
        return np.hstack([self.factor[:, : self.model.linear_count], self.rate_jacobian])[:, self.is_fitted]

    @property
    def further_polynomials(self) -> Float[np.ndarray, "_ further_degrees"]:
        """The next terms of the trend, in the basis of `reduced_residuals`."""
        return self.factor[self.model.linear_count :, -1 - self.further_degrees : -1]

    @functools.cached_property
    def residuals(self) -> Float[np.ndarray, " samples"]:
        """The weighted data less the model."""
        blocks = _column_blocks(self.signal, self.model, self.waveforms, 0)
        return np.concatenate([block[-1] - self.coefficients @ block[: len(self.coefficients)] for block in blocks])

    @property
    def mode_vectors(self) -> Float[np.ndarray, "columns modes"]:
        """Each mode in the basis of R."""
        first = self.model.baseline_count
        terms = self.factor[:, first : self.model.linear_count] * self.coefficients[first:]
        return terms[:, : len(self.model.modes)] + terms[:, len(self.model.modes) :]

    def jacobian_at(self, samples: slice) -> Float[np.ndarray, "samples fitted"]:
        """The model's weighted derivatives by the fitted parameters, at a stretch of samples."""
        columns = np.hstack(list(_column_blocks(self.signal, self.model, self.waveforms, 0, samples))).T
        return np.hstack([columns[:, : self.model.linear_count], self._by_rates(columns)])[:, self.is_fitted]

    def baseline(self) -> Float[np.ndarray, " samples"]:
        """The unweighted trend, with the jump, at every sample."""
        terms = self.model.degree + 1
        values = self.coefficients[:terms] @ self.signal.polynomials[:terms]
        if self.model.onset:
            values[: self.model.onset] += self.coefficients[terms]
        return values

    def ringing(self, modes: int | slice = slice(None)) -> Float[np.ndarray, " samples"]:
        """The unweighted sum of some modes at every sample, before the onset too."""
        amplitudes = np.zeros((2, len(self.model.modes)))
        amplitudes[0, modes] = self.cosines[modes]
        amplitudes[1, modes] = self.sines[modes]
        x = self.signal.times.x
        pieces = np.split(x, range(_BLOCK_SAMPLES, len(x), _BLOCK_SAMPLES))
        return np.concatenate([np.tensordot(amplitudes, self.waveforms.at(piece)) for piece in pieces])

    def beyond_baseline(self, mode: int) -> Float[np.ndarray, " samples"]:
        """One mode at every sample, weighted, and less the part that the trend could take over."""
        values = self.signal.weights * self.ringing(mode)
        values[: self.model.onset] = 0
        trend = self.signal.weights * self.signal.polynomials[: self.model.degree + 1]
        return values - np.linalg.solve(trend @ trend.T, trend @ values) @ trend

    def _by_rates(self, columns: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows rates"]:
        """The model's derivatives by the rates, as combinations of the columns."""
        count = len(self.model.modes)
        first = self.model.baseline_count
        cos, sin, x_cos, x_sin = (columns[:, first + kind * count : first + (kind + 1) * count] for kind in range(4))
        a = self.cosines
        b = self.sines
        by_frequency = 2 * np.pi * (b * x_cos - a * x_sin)
        by_decay = self.waveforms.anchors * (a * cos + b * sin) - (a * x_cos + b * x_sin)
        return np.concatenate([by_frequency, by_decay], axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class Waveforms:
    """The modes' rates as arrays, and the x at which each envelope is 1."""

    frequencies: Float[np.ndarray, " modes"]
    decays: Float[np.ndarray, " modes"]
    anchors: Float[np.ndarray, " modes"]

    def at(self, x: Float[np.ndarray, " samples"], out: np.ndarray | None = None) -> np.ndarray:
        """`[2, modes, samples]`: the cosines and the sines under their envelopes.

        Both come from the tangent of the half angle, since NumPy vectorises `tan` in float64, but not `cos` or `sin`.
        """
        if out is None:
            out = np.empty((2, len(self.anchors), len(x)))
        turns = self.frequencies[:, None] * x
        tangent = np.tan(np.pi * (turns - np.rint(turns)))
        factor = 1 / (1 + tangent * tangent)
        if self.decays.any():
            exponent = self.decays[:, None] * (self.anchors[:, None] - x)
            factor *= np.exp(np.clip(exponent, -_MAX_EXPONENT, _MAX_EXPONENT))
        np.multiply(1 - tangent * tangent, factor, out=out[0])
        np.multiply(2 * tangent, factor, out=out[1])
        return out


def _waveforms(signal: ScaledSignal, model: SignalModel) -> Waveforms:
    frequencies, decays = model.rates.reshape(2, -1)
    return Waveforms(frequencies, decays, np.where(decays < 0, 1.0, signal.times.x[model.onset]))


def project(signal: ScaledSignal, model: SignalModel, further_degrees: int = 0) -> Projection:
    """The best linear coefficients for the rates of `model`."""
    factor = _factor(signal, model, further_degrees)
    linear = model.linear_count
    square = factor[:linear, :linear]
    has_full_rank = np.isfinite(factor).all() and (abs(square.diagonal()) > _MIN_PIVOT * abs(square).max(axis=0)).all()
    if has_full_rank:
        coefficients = np.linalg.solve(square, factor[:linear, -1])
        residuals = factor[linear:, -1]
    else:
        coefficients = np.zeros(linear)
        residuals = np.full(len(factor) - linear, np.inf)
    return Projection(signal, model, further_degrees, factor, coefficients, residuals, float(residuals @ residuals))


def _column_blocks(
    signal: ScaledSignal, model: SignalModel, waveforms: Waveforms, further_degrees: int, stretch: slice = slice(None)
) -> Iterator[Float[np.ndarray, "columns samples"]]:
    """The weighted columns, as rows, for a few samples at a time."""
    count = len(model.modes)
    terms = model.degree + 1
    waves_at = slice(model.baseline_count, model.linear_count)
    x_waves_at = slice(waves_at.stop, waves_at.stop + 2 * count)
    start, stop, _ = stretch.indices(len(signal.y))
    for first in range(start, stop, _BLOCK_SAMPLES):
        samples = slice(first, min(first + _BLOCK_SAMPLES, stop))
        x = signal.times.x[samples]
        quiet_count = max(model.onset - first, 0)
        block = np.empty((x_waves_at.stop + further_degrees + 1, len(x)))
        block[:terms] = signal.polynomials[:terms, samples]
        if model.onset:
            block[terms] = np.arange(len(x)) < quiet_count
        waves = waveforms.at(x, out=block[waves_at].reshape(2, count, len(x)))
        waves[:, :, :quiet_count] = 0
        for index, mode in enumerate(model.modes):
            if mode.cosine_only:
                waves[1, index] = 0
        np.multiply(block[waves_at], x, out=block[x_waves_at])
        block[x_waves_at.stop : -1] = signal.polynomials[terms : terms + further_degrees, samples]
        block[-1] = signal.y[samples]
        block *= signal.weights[samples]
        yield block


def _factor(signal: ScaledSignal, model: SignalModel, further_degrees: int) -> Float[np.ndarray, "columns columns"]:
    """R, from the normal equations where they are faster and lose nothing, and else by QR."""
    count = len(model.modes)
    width = model.linear_count + 2 * count + further_degrees + 1
    constraints = np.zeros((width, width))  # Rows that hold each missing sine at 0, and that keep R square.
    for index, mode in enumerate(model.modes):
        constraints[index, model.baseline_count + count + index] = mode.cosine_only
    waveforms = _waveforms(signal, model)

    def row_blocks() -> Iterator[np.ndarray]:
        blocks = (block.T for block in _column_blocks(signal, model, waveforms, further_degrees))
        return itertools.chain([np.concatenate([constraints, next(blocks)])], blocks)

    if len(signal.y) > _MIN_SAMPLES_FOR_CHOLESKY:
        gram = sum((block.T @ block for block in row_blocks()), np.zeros((width, width)))
        factor = _cholesky_if_accurate(gram, model.linear_count)
        if factor is not None:
            return factor
    return triangular_factor(row_blocks())


def _cholesky_if_accurate(gram: Float[np.ndarray, "columns columns"], linear: int) -> np.ndarray | None:
    """The upper Cholesky factor, or None if the `linear` columns or the residuals would lose too many digits."""
    norms = np.sqrt(gram.diagonal()) + TINY
    scaled = gram / norms / norms[:, None]
    auxiliary = range(linear, len(gram) - 1)
    scaled[auxiliary, auxiliary] += _CHOLESKY_RIDGE
    if not np.isfinite(scaled).all() or np.linalg.eigvalsh(scaled)[0] <= _MIN_GRAM_EIGENVALUE:
        return None
    factor = np.linalg.cholesky(scaled).T
    relative_residual = np.linalg.norm(factor[linear:, -1])
    if min(factor.diagonal()[:linear].min(), relative_residual) <= _MIN_CHOLESKY_PIVOT:
        return None
    return factor * norms
