"""Simple statistics of a fit's residuals, whose mean is taken to be zero."""

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Scalar

_DEVIATION_PER_MEDIAN = 1.4826  # A normal variable's standard deviation over its median absolute value.


def lag_one_correlation(residuals: Float[AnyArray, " samples"]) -> Scalar:
    """The correlation of each residual with the next, or 0 if all are 0. It runs in NumPy and in JAX.

    >>> float(lag_one_correlation(np.array([1.0, -1.0, 1.0, -1.0])))
    -0.75
    """
    return residuals[1:] @ residuals[:-1] / (residuals @ residuals + np.finfo(residuals.dtype).tiny)


def robust_deviation(residuals: Float[np.ndarray, " samples"]) -> float:
    """The standard deviation of normal noise, from the median absolute residual, which outliers hardly move.

    >>> robust_deviation(np.array([1.0, -1.0, 1000.0]))
    1.4826
    """
    return _DEVIATION_PER_MEDIAN * float(np.median(abs(residuals)))
