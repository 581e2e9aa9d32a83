"""A fit that sets outliers aside: an M-estimate by iteratively reweighted least squares (Holland and Welsch, 1977).

A residual of z standard deviations has the weight 1 / (1 + (z / 4)^8): nearly 1 for normal noise, and soon 0 beyond it.
"""

import dataclasses
import math

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY
from oscjax.numerics.residual_statistics import robust_deviation
from oscjax.signals.options import FitOptions
from oscjax.signals.projection import Projection
from oscjax.signals.refinement import refine
from oscjax.signals.restarts import Selection, select_model
from oscjax.signals.scaling import ScaledSignal

_HALF_WEIGHT_DEVIATION = 4.0
_WEIGHT_EXPONENT = 8
_MAX_DEVIATION = 1e30  # So that its power cannot overflow.
_BULK_QUANTILE = 0.75  # Before any fit, this quantile of the values' sizes stands for a standard deviation.
_FIRST_EXPONENT = 0.25  # Softens the first weights to 1 / (1 + z²), since the signal's own peaks are still large.
_MAX_SELECTIONS = 4  # Each is a whole search.
_MAX_REWEIGHTINGS = 30  # Between two selections. Each is one refinement.
_SETTLED_WEIGHT_CHANGE = 1e-6  # In the mean square.
_SETTLED_COST_RATIO = 0.99  # A new selection that gains less has found the same model.

_MIN_SIGMA_IN_ROUNDINGS = 3.0  # So that no rounding error is an outlier.
_MIN_SIGMA = 1e-10  # Of the scaled values: likewise for the arithmetic's own.


def select_robustly(signal: ScaledSignal, options: FitOptions) -> Selection:
    """The model of a reweighted signal. It is chosen anew, for new weights, until its form settles."""
    sizes = abs(signal.y * signal.weights)
    sizes = sizes / max(float(np.quantile(sizes, _BULK_QUANTILE)), signal.rounding)
    first_deviations = np.minimum(sizes, _HALF_WEIGHT_DEVIATION * sizes**_FIRST_EXPONENT)
    selection = select_model(_reweighted(signal, first_deviations), options)
    for _ in range(_MAX_SELECTIONS):
        settled = _with_settled_weights(signal, selection.best.projection)
        selection = select_model(settled.signal, options)
        has_same_size = selection.best.model.parameter_count == settled.model.parameter_count
        if has_same_size and selection.best.cost > _SETTLED_COST_RATIO * settled.cost:
            break
    return selection


def _with_settled_weights(signal: ScaledSignal, projection: Projection) -> Projection:
    if not math.isfinite(projection.cost):
        return projection
    for _ in range(_MAX_REWEIGHTINGS):
        weights_before = projection.signal.weights
        projection = refine(_reweighted(signal, deviations(signal, projection)), projection.model).projection
        if np.mean((projection.signal.weights - weights_before) ** 2) < _SETTLED_WEIGHT_CHANGE:
            break
    return projection


def _reweighted(signal: ScaledSignal, deviations: Float[np.ndarray, " samples"]) -> ScaledSignal:
    shares = trust(deviations)
    return dataclasses.replace(signal, weights=signal.weights * np.sqrt(shares), count=float(shares.sum()))


def trust(deviations: Float[np.ndarray, "*samples"]) -> Float[np.ndarray, "*samples"]:
    """The weight of a squared residual of so many standard deviations."""
    return 1 / (1 + np.minimum(deviations / _HALF_WEIGHT_DEVIATION, _MAX_DEVIATION) ** _WEIGHT_EXPONENT)


def deviations(signal: ScaledSignal, projection: Projection) -> Float[np.ndarray, " samples"]:
    """The size of each residual under the weights of `signal`, in standard deviations as their median gives them."""
    sizes = abs(projection.residuals) * signal.weights / np.maximum(projection.signal.weights, TINY)
    spare = max(len(sizes) - 2 * projection.model.parameter_count, 1)  # A fit shrinks the median more than the mean.
    sigma = math.sqrt(len(sizes) / spare) * robust_deviation(sizes)
    return sizes / max(sigma, _MIN_SIGMA_IN_ROUNDINGS * signal.rounding, _MIN_SIGMA)
