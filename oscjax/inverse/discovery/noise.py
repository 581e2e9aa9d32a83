"""The noise against which equations are judged: its size at each measured value, and its correlation in time."""

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from oscjax.core.arrays import TINY
from oscjax.inverse.discovery.grid import Observations
from oscjax.optimize.autoregression import SerialFit, serial_fit

# The constant part of the noise over its proportional part at a typical value. These are tried.
_CONSTANT_SHARES = 10.0 ** np.arange(-6, 0.6, 0.25)
_MIN_CONSTANT_SHARE = 0.01  # With less, a few values near zero would decide everything.
_MIN_FREEDOM = 0.01  # Of a residual. The leverages are approximate, and may add up to more than 1.
# In each channel. At the usual prices, a term must then remove about a third of a pattern's variance to be chosen.
_PATTERN_FREEDOM = 30


def noise_deviations(
    observations: Observations,
    fitted: Float[np.ndarray, " values"],
    residuals: Float[np.ndarray, " values"],
    leverages: Float[np.ndarray, " values"] | float = 0.0,
) -> Float[np.ndarray, " values"]:
    """The noise's standard deviation at each value, from a fit's residuals. Error bars are only ever widened."""
    freedoms = np.broadcast_to(np.maximum(1 - leverages, _MIN_FREEDOM), residuals.shape)
    deviations = np.empty_like(residuals)
    for own in observations.channels():
        if observations.has_error_bars:
            bars = observations.sigma[own]
            deviations[own] = bars * max(_root_mean_square(residuals[own] / bars), 1)
        else:
            deviations[own] = _two_component_deviations(fitted[own], residuals[own], freedoms[own])
    return deviations


def _two_component_deviations(
    fitted: Float[np.ndarray, " values"],
    residuals: Float[np.ndarray, " values"],
    freedoms: Float[np.ndarray, " values"],
) -> Float[np.ndarray, " values"]:
    """From the posterior mean of the variance a² + b² fitted² (Rocke and Lorenzato, 1995).

    A fit passes through the few large values of a fast transient, so they cannot show how much noise they have. Hence
    each residual counts by its degrees of freedom, as in the restricted likelihood, and the shapes of the variance are
    averaged: where the other values leave b in doubt, the large ones are not trusted.
    """
    count = len(residuals)
    level = _root_mean_square(fitted)
    variance = np.mean(residuals**2)
    if not (level and variance):
        return np.full(count, np.sqrt(variance))
    shapes = _CONSTANT_SHARES[:, None] ** 2 + (fitted / level) ** 2
    scales = np.mean(residuals**2 / shapes, axis=1)
    deviances = freedoms.sum() * np.log(scales / variance) + np.log(shapes) @ freedoms
    # A priori, b = 0 is as likely as all the other shapes together.
    log_weights = np.append(-deviances / 2 - np.log(len(shapes)), 0.0)
    *weights, weight_of_constant = softmax(log_weights)
    variances = scales[:, None] * np.maximum(shapes, _MIN_CONSTANT_SHARE**2 + (fitted / level) ** 2)
    return np.sqrt(weight_of_constant * variance + np.dot(weights, variances))


def deviance(observations: Observations, fitted: Float[np.ndarray, " values"]) -> float:
    """Minus twice the log-likelihood of these fitted values, but for a constant, with their likeliest noise."""
    residuals = fitted - observations.value
    deviations = np.maximum(noise_deviations(observations, fitted, residuals), TINY)
    return float(np.sum((residuals / deviations) ** 2 + 2 * np.log(deviations)))


def redundancy(observations: Observations, standardised: Float[np.ndarray, " values"]) -> float:
    """How many residuals say as much as one independent one: the peak of their spectrum, which is 1 if it is white.

    Of several channels it is the mean, by their shares of χ².
    """
    series = [standardised[own] for own in observations.channels()]
    peaks = [min(autoregression_of(one).highest_density, len(one)) for one in series]
    return max(float(np.average(peaks, weights=[one @ one + TINY for one in series])), 1.0)


def pattern_dispersion(observations: Observations, standardised: Float[np.ndarray, " values"]) -> float:
    """The dispersion of χ² if the part of these residuals that is not white is a fault of the equation.

    Unlike noise, such a fault does not average away, and with enough samples every term would seem to mend some of it.
    So it counts as a fixed number of values, as in the coarsened posterior of Miller and Dunson (2019).
    """
    series = [standardised[own] for own in observations.channels()]
    patterned = sum(one @ one * (1 - 1 / autoregression_of(one).predictability) for one in series)
    patterned_count = float(patterned / (np.mean(standardised**2) + TINY))
    return 1 + patterned_count / (_PATTERN_FREEDOM * len(series))


def autoregression_of(series: Float[np.ndarray, " values"]) -> SerialFit:
    """The one that best predicts a channel's residuals, however small they are."""
    return serial_fit(series[None], np.array([TINY]))


def _root_mean_square(values: Float[np.ndarray, " values"]) -> float:
    return float(np.sqrt(np.mean(values**2)))
