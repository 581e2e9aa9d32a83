"""How the size of the noise varies with the signal and with time, from a fit's residuals.

The logarithm of the variance is linear in a few functions of both (Harvey, "Estimating regression models with
multiplicative heteroscedasticity", 1976), and Schwarz's criterion chooses how many.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Flag, Scalar, namespace
from oscjax.numerics.residual_statistics import lag_one_correlation
from oscjax.numerics.sampling import golden_fractions
from oscjax.optimize.autoregression import student_widening

_MODEL_SIZES = np.array([1, 2, 3, 4, 6])  # The nested models, by how many of the first `_covariates` each has.
_MAX_SAMPLES = 8192  # So many fix the variance to a few percent. A longer record is sampled.
_SCORING_STEPS = 4  # Fisher's scoring starts close, from a regression on logarithms, and two digits are enough.
_MIN_LEVEL = 1e-3  # Of the signal's largest magnitude. Noise that is in proportion to it has a floor somewhere.
_MIN_DEVIATION = 1e-4  # Of the residuals' standard deviation. Larger weights would swamp the weighted fit in float32.
_MIN_RESIDUAL_SHARE = 0.05  # A sample that the fit follows more closely than this says little about the noise.
_MAX_SCORE = 30.0  # A squared residual counts as at most so many variances in one step, so that it cannot overshoot.
_MEAN_LOG_CHI_SQUARED = -1.27  # With one degree of freedom.
_RIDGE = 1e-6  # For covariates that coincide, as time and the logarithm of an exponential decay do.


class Deviations(NamedTuple):
    """The noise's standard deviation at each sample, the same widened for its uncertainty, and whether it `varies`.

    Both are 1 if it does not.
    """

    deviations: Float[AnyArray, " samples"]
    wide_deviations: Float[AnyArray, " samples"]
    varies: Flag


def relative_deviations(
    standardised: Float[AnyArray, " samples"],
    deviations: Float[AnyArray, " samples"],
    leverages: Float[AnyArray, " samples"],
    signal: Float[AnyArray, " samples"],
    times: Float[AnyArray, " samples"],
) -> Deviations:
    """A better variance function, from the residuals of a fit whose rows were divided by earlier `deviations`.

    Args:
        standardised: Those residuals. Times `deviations`, their variance is about 1.
        deviations: The earlier estimate, or ones.
        leverages: The diagonal of that fit's hat matrix.
        signal: The fitted values.
        times: The samples' times.
    """
    xp = namespace(standardised, signal)
    count = len(standardised)
    rows = np.arange(count) if count <= _MAX_SAMPLES else (golden_fractions(_MAX_SAMPLES) * count).astype(int)
    level, clock = _unit_ranges(xp.asarray(signal), xp.asarray(times))
    covariates = _covariates(level[rows], clock[rows])
    squares = (standardised * deviations)[rows] ** 2 / xp.maximum(1 - leverages[rows], _MIN_RESIDUAL_SHARE)
    squares = squares + _MIN_DEVIATION**2

    inverses = _inverse_grams(covariates)
    coefficients = _gamma_regression(covariates, inverses, squares)
    log_variances = coefficients @ covariates.T
    deviances = xp.sum(log_variances + squares / xp.exp(log_variances), axis=1)
    redundancy = xp.maximum(_redundancy(standardised) * len(rows) / count, 1)
    model = xp.argmin(deviances / redundancy + np.log(len(rows)) * _MODEL_SIZES)
    varies = model > 0
    ones = xp.ones_like(standardised)
    if xp is np and not varies:
        return Deviations(ones, ones, varies)

    everywhere = _covariates(level, clock)
    log_variance = xp.maximum(everywhere @ coefficients[model], 2 * np.log(_MIN_DEVIATION))
    found = xp.where(varies, xp.exp(log_variance / 2), ones)
    uncertainty = 2 * redundancy * xp.sum(everywhere @ inverses[model] * everywhere, axis=1)
    return Deviations(found, xp.where(varies, found * xp.sqrt(student_widening(uncertainty)), ones), varies)


def _unit_ranges(
    signal: Float[AnyArray, " samples"], times: Float[AnyArray, " samples"]
) -> tuple[Float[AnyArray, " samples"], Float[AnyArray, " samples"]]:
    """The signal's magnitude as a share of its largest, and the times from -1 to 1."""
    xp = namespace(signal, times)
    tiny = np.finfo(signal.dtype).tiny
    clock = 2 * (times - times.min()) / (xp.ptp(times) + tiny) - 1
    return xp.abs(signal) / (xp.abs(signal).max() + tiny), clock


def _covariates(level: Float[AnyArray, " rows"], clock: Float[AnyArray, " rows"]) -> Float[AnyArray, "rows covariates"]:
    """The terms of the log variance, in the order in which the nested models take them.

    They give a constant, a power of the signal, an exponential envelope in time, a floor under that power, and with the
    last two, a floor under that envelope.
    """
    xp = namespace(level, clock)
    return xp.stack([xp.ones_like(level), xp.log(level + _MIN_LEVEL), clock, level, clock**2, clock**2 * clock], axis=1)


def _inverse_grams(covariates: Float[AnyArray, "rows covariates"]) -> Float[AnyArray, "models covariates covariates"]:
    """(ZᵀZ)⁻¹ for each nested model, with zeros for the covariates that it lacks."""
    xp = namespace(covariates)
    gram = covariates.T @ covariates
    identity = xp.eye(len(gram), dtype=gram.dtype)
    ridged = gram + _RIDGE * (xp.diagonal(gram) + 1) * identity
    has_covariate = np.arange(len(gram)) < _MODEL_SIZES[:, None]
    has_pair = has_covariate[:, :, None] & has_covariate[:, None, :]
    return xp.linalg.inv(xp.where(has_pair, ridged, identity)) * has_pair


def _gamma_regression(
    covariates: Float[AnyArray, "rows covariates"],
    inverses: Float[AnyArray, "models covariates covariates"],
    squares: Float[AnyArray, " rows"],
) -> Float[AnyArray, "models covariates"]:
    """Each model's maximum-likelihood coefficients, by Fisher's scoring."""
    xp = namespace(covariates, squares)
    coefficients = inverses @ ((xp.log(squares) - _MEAN_LOG_CHI_SQUARED) @ covariates)
    for _ in range(_SCORING_STEPS):
        ratios = xp.minimum(squares / xp.exp(coefficients @ covariates.T), _MAX_SCORE)
        # A shift of the constant brings the ratios' mean to 1 exactly, which keeps the other steps short.
        means = ratios.mean(axis=1, keepdims=True)
        scores = (ratios / means - 1) @ covariates
        coefficients = coefficients + (inverses @ scores[..., None])[..., 0]
        coefficients = coefficients + xp.log(means) * (np.arange(covariates.shape[1]) == 0)
    return coefficients


def _redundancy(residuals: Float[AnyArray, " samples"]) -> Scalar:
    """How many squared residuals say as much as one independent one, if their correlation falls geometrically."""
    xp = namespace(residuals)
    correlation = lag_one_correlation(residuals)
    return (1 + correlation**2) / xp.maximum(1 - correlation**2, 1 / len(residuals))
