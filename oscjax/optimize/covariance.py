"""The covariance of a least-squares optimum: classical, and for noise that is correlated or of varying size.

The second is the sandwich (JᵀJ)⁻¹ Jᵀ Σ J (JᵀJ)⁻¹ for the noise's covariance Σ. With `whitening` and `noise_gain`, it is
variance · `root` `gain.matrix` `root`ᵀ.

All of it runs in NumPy or in JAX, as its arguments are. Only NumPy can return early where the noise proves white.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, AnyArray, Flag, Scalar, namespace
from oscjax.optimize.autoregression import MIN_SAMPLES, cosine_taper, noise_spectrum, projected_correlation
from oscjax.optimize.variance_function import relative_deviations

_MIN_NULL_SHARE = 1e-4  # A parameter is free if this much of its unit vector, squared, lies in the null space.
_REWEIGHTINGS = 2  # The first variance function sees the fit's own error where the noise is least; the second does not.


class Covariance(NamedTuple):
    """The covariance `matrix`, and the `free` parameters, which can move without changing the fit."""

    matrix: Float[AnyArray, "*batch parameters parameters"]
    free: Bool[AnyArray, "*batch parameters"]


class Whitening(NamedTuple):
    """A Jacobian J in orthonormal form: `basis` = J `root`, and (JᵀJ)⁻¹ = `root` `root`ᵀ.

    Both have a column of zeros for each direction in J's null space, and `free` marks the parameters in those.
    """

    basis: Float[AnyArray, "*batch rows parameters"]
    root: Float[AnyArray, "*batch parameters parameters"]
    free: Bool[AnyArray, "*batch parameters"]


class NoiseGain(NamedTuple):
    """How the noise differs from white noise of the residuals' variance, as the parameters feel it.

    Attributes:
        matrix: Qᵀ Σ Q over that variance, for the noise's covariance Σ and an orthonormal basis Q. It is QᵀQ
            unless one of the two flags is set.
        correlated: Whether the residuals are clearly correlated in time.
        heteroscedastic: Whether their size clearly varies, with the signal or with time.
    """

    matrix: Float[AnyArray, "parameters parameters"]
    correlated: Flag
    heteroscedastic: Flag


def whitening(jacobian: Float[AnyArray, "*batch rows parameters"], rcond: float = 1e-10) -> Whitening:
    """By the singular value decomposition, with the columns scaled to unit length so that units do not matter.

    A direction whose singular value is below `rcond` of the largest counts as null.
    """
    xp = namespace(jacobian)
    norms = xp.linalg.norm(jacobian, axis=-2, keepdims=True)
    norms = xp.where(norms > 0, norms, 1.0)
    left, singular_values, right = xp.linalg.svd(jacobian / norms, full_matrices=False)
    kept = singular_values > rcond * singular_values[..., :1]
    reciprocals = 1 / xp.where(kept, singular_values, np.inf)
    root = xp.matrix_transpose(right * reciprocals[..., None] / norms)
    null_share = xp.sum(xp.where(kept[..., None], 0.0, right**2), axis=-2)
    return Whitening(left * kept[..., None, :], root, null_share > _MIN_NULL_SHARE)


def covariance(
    jacobian: Float[AnyArray, "*batch rows parameters"], variance: Scalar = 1.0, rcond: float = 1e-10
) -> Covariance:
    """The classical variance · (JᵀJ)⁻¹, for white noise. The Jacobian is of weighted residuals, and not wide.

    Null directions (see `whitening`) are left out of the matrix.

    >>> covariance(np.array([[1.0, 0.0], [1.0, 0.0], [0.0, 4.0]])).matrix.diagonal().round(4).tolist()
    [0.5, 0.0625]
    """
    xp = namespace(jacobian)
    _, root, free = whitening(jacobian, rcond)
    return Covariance(xp.asarray(variance)[..., None, None] * (root @ xp.matrix_transpose(root)), free)


def inverse_root(gram: Float[np.ndarray, "parameters parameters"]) -> Float[np.ndarray, "parameters parameters"]:
    """A `root` as that of `whitening`, from JᵀJ alone, for a Jacobian that is too large to form.

    A parameter that has no effect at all gets a row of zeros. Any other null direction gets a huge column.
    """
    norms = np.sqrt(abs(gram.diagonal()))
    reciprocals = 1 / np.where(norms > 0, norms, np.inf)
    eigenvalues, axes = np.linalg.eigh(gram * np.outer(reciprocals, reciprocals) + np.diag(norms == 0))
    return reciprocals[:, None] * axes / np.sqrt(np.maximum(eigenvalues, EPS))


def noise_gain(
    basis: Float[AnyArray, "samples parameters"],
    residuals: Float[AnyArray, " samples"],
    signal: Float[AnyArray, " samples"],
    times: Float[AnyArray, " samples"],
) -> NoiseGain:
    """The middle of the sandwich, for noise that is a variance function times a stationary autoregression.

    Each of the two is used only if Schwarz's criterion prefers it to white noise, and is then widened for its own
    uncertainty, as Student's t is wider than the normal distribution. So ± 1.96 standard errors cover about 95%.
    The work is O(samples log samples) for each parameter, and all shapes are static.

    Args:
        basis: Orthonormal columns that span the Jacobian's, or columns of zeros.
        residuals: In order of time. Lags count samples, so on uneven times a lag's correlation is an average.
        signal: The fitted values, offset included, with which the noise may grow.
        times: The samples' times, in any unit.
    """
    xp = namespace(basis, residuals, signal)
    count = len(residuals)
    white = basis.T @ basis
    if count < MIN_SAMPLES:
        return NoiseGain(white, xp.asarray(False), xp.asarray(False))
    # In units of the classical standard deviation, so that nothing below depends on the data's own.
    degrees_of_freedom = count - xp.trace(white)
    residuals = residuals / xp.maximum(xp.abs(residuals).max(), np.finfo(residuals.dtype).tiny)
    variance = xp.sum(residuals**2) / xp.maximum(degrees_of_freedom, 1)
    testable = (degrees_of_freedom >= MIN_SAMPLES) & (variance > 0)
    residuals = residuals / xp.sqrt(xp.where(testable, variance, 1.0))
    if xp is np and not testable:
        return NoiseGain(white, np.False_, np.False_)

    weighted = _weighted_fit(basis, residuals, signal, times)
    signs = _noise_signs(weighted, signal)
    window = signs * cosine_taper(count).astype(residuals.dtype)
    spectrum = noise_spectrum(window[:, None] * weighted.basis, window * weighted.residuals)
    correlated = testable & spectrum.correlated
    heteroscedastic = testable & weighted.heteroscedastic
    if xp is np and not (correlated or heteroscedastic):
        return NoiseGain(white, correlated, heteroscedastic)
    coloured = projected_correlation(spectrum, basis * (signs * weighted.wide_deviations)[:, None])
    return NoiseGain(xp.where(correlated | heteroscedastic, coloured, white), correlated, heteroscedastic)


class _WeightedFit(NamedTuple):
    """The linearised fit, repeated with each row divided by its noise's estimated standard deviation."""

    basis: Float[AnyArray, "samples parameters"]
    residuals: Float[AnyArray, " samples"]
    wide_deviations: Float[AnyArray, " samples"]
    heteroscedastic: Flag


def _weighted_fit(
    basis: Float[AnyArray, "samples parameters"],
    residuals: Float[AnyArray, " samples"],
    signal: Float[AnyArray, " samples"],
    times: Float[AnyArray, " samples"],
) -> _WeightedFit:
    """Iterated generalised least squares (Carroll and Ruppert, Transformation and Weighting in Regression, 1988).

    Where the noise is small, an unweighted fit's residuals are mostly its own error, which is smooth and would pass
    for correlation. The weighted fit removes that.
    """
    xp = namespace(basis, residuals, signal)
    fit = _WeightedFit(basis, residuals, xp.ones_like(residuals), xp.asarray(False))
    deviations = xp.ones_like(residuals)
    for _ in range(_REWEIGHTINGS):
        leverages = xp.sum(fit.basis**2, axis=1)
        found = relative_deviations(fit.residuals, deviations, leverages, signal, times)
        if xp is np and not found.varies:
            return _WeightedFit(basis, residuals, np.ones_like(residuals), np.False_)
        deviations = found.deviations
        weighted_basis = whitening(basis / deviations[:, None]).basis
        standardised = residuals / deviations
        standardised = standardised - weighted_basis @ (standardised @ weighted_basis)
        fit = _WeightedFit(weighted_basis, standardised, found.wide_deviations, found.varies)
    return fit


def _noise_signs(fit: _WeightedFit, signal: Float[AnyArray, " samples"]) -> Float[AnyArray, " samples"]:
    """The signal's signs if the noise shares them, as that of a wandering gain does, and otherwise ones.

    Of the two, the one is taken that leaves neighbouring residuals more alike.
    """
    xp = namespace(fit.residuals, signal)
    signs = xp.where(signal < 0, -1, 1).astype(fit.residuals.dtype)
    products = fit.residuals[1:] * fit.residuals[:-1]
    is_signed = fit.heteroscedastic & (xp.abs(products @ (signs[1:] * signs[:-1])) > xp.abs(products.sum()))
    return xp.where(is_signed, signs, 1.0)
