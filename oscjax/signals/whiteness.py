"""Quick tests of whether residuals are white noise of one variance.

The sandwich estimator takes fifty times as long as a compiled fit, so it is used only for residuals that fail one. Each
statistic is χ² in white normal noise, and together they fail about one such signal in 1,000. A correlation too weak to
fail them still matters in a short record, and has a correction in closed form.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

_MAX_FIRST_LAG = 12.0  # Most coloured noise shows here, so this test has the lowest limit.
_MAX_SECOND_LAG = 15.0  # For noise in a band around half the Nyquist frequency, which the first lag misses.
_MAX_VARIANCE_TREND = 16.0  # For each covariate, so higher than the first lag's.
_MAX_NON_NORMALITY = 40.0  # High, since this statistic has a long tail in short records. Stand-ins give hundreds.
_MIN_SCHWARZ_SAMPLES = 100  # For fewer, log n would let chance correlations in too often.
_CONSTANT = 1e-12  # The relative variance that rounding gives a constant covariate.


class ResidualTests(NamedTuple):
    """The outcome for each signal.

    Attributes:
        correlation: That of each residual with the next.
        max_square: The largest squared residual.
        fails_whiteness: Whether they are correlated (Box and Pierce, 1970), or their variance varies (Breusch and
            Pagan, 1979).
        fails_normality: Whether they are skewed or heavy-tailed (Jarque and Bera, 1980), as many stand-ins make them.
    """

    correlation: Float[np.ndarray, "*batch"]
    max_square: Float[np.ndarray, "*batch"]
    fails_whiteness: Bool[np.ndarray, "*batch"]
    fails_normality: Bool[np.ndarray, "*batch"]


def residual_tests(
    residuals: Float[np.ndarray, "*batch samples"],
    count: Int[np.ndarray, "*batch"] | int,
    covariates: list[Float[np.ndarray, "*#batch samples"]],
) -> ResidualTests:
    """The variance is tested against each of the `covariates`. They and the residuals are 0 where a sample is missing.

    `count` is the number of the other samples.
    """
    squares = residuals**2
    ones = np.ones(residuals.shape[-1], residuals.dtype)  # A product with these is faster than a sum along short rows.
    cost = np.vecdot(squares, ones).astype(float)
    first_lag = np.vecdot(residuals[..., 1:], residuals[..., :-1]) / cost
    second_lag = np.vecdot(residuals[..., 2:], residuals[..., :-2]) / cost
    fails_whiteness = (first_lag**2 > _MAX_FIRST_LAG / count) | (second_lag**2 > _MAX_SECOND_LAG / count)
    fails_whiteness |= _variance_varies(squares, cost, count, covariates)

    squared_skewness = count * (np.vecdot(squares, residuals) / cost) ** 2 / cost
    excess_kurtosis = count * np.vecdot(squares, squares) / cost**2 - 3
    non_normality = count * (squared_skewness / 6 + excess_kurtosis**2 / 24)
    return ResidualTests(first_lag, squares.max(axis=-1), fails_whiteness, non_normality > _MAX_NON_NORMALITY)


def _variance_varies(
    squares: Float[np.ndarray, "*batch samples"],
    cost: Float[np.ndarray, "*batch"],
    count: Int[np.ndarray, "*batch"] | int,
    covariates: list[Float[np.ndarray, "*#batch samples"]],
) -> Bool[np.ndarray, "*batch"]:
    """Breusch and Pagan's test: whether weighting by the squared residuals shifts the mean of any covariate."""
    ones = np.ones(squares.shape[-1], squares.dtype)
    sums = np.empty((3, len(covariates), *squares.shape[:-1]))
    totals, totals_of_squares, weighted_totals = sums
    for index, covariate in enumerate(covariates):
        totals[index] = np.vecdot(covariate, ones)
        totals_of_squares[index] = np.vecdot(covariate, covariate)
        weighted_totals[index] = np.vecdot(covariate, squares)
    means = totals / count
    variances = totals_of_squares / count - means**2
    shifts = weighted_totals / cost - means
    return (shifts**2 > 2 * _MAX_VARIANCE_TREND / count * variances + _CONSTANT * means**2).any(axis=0)


def weak_correlation_levels(
    correlation: Float[np.ndarray, "*batch"],
    count: Int[np.ndarray, "*batch"] | int,
    cosines: Float[np.ndarray, "*batch parameters"],
) -> Float[np.ndarray, "*batch parameters"]:
    """The noise's variance along each parameter, over that of white noise, for a small lag-one `correlation`.

    `cosines` holds the correlation of each parameter's Jacobian column with itself one sample on: cos(ω Δt) for a mode,
    and 1 for the baseline. The spectrum is Bloomfield's (1973) of first order, exp(2ρ cos(ω Δt)), if Schwarz's
    criterion prefers that to white noise.
    """
    unbiased = correlation + cosines.sum(axis=-1) / count  # The fit has taken this much out of the residuals.
    is_clear = count * unbiased**2 > np.log(np.maximum(count, _MIN_SCHWARZ_SAMPLES))
    return np.exp(2 * np.where(is_clear, unbiased, 0.0)[..., None] * cosines)
