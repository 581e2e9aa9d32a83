"""The noise against which equations are judged: its size at each measured value, and its correlation in time."""

import numpy as np
from jaxtyping import Float

from oscjax.inverse.discovery.grid import Observations
from oscjax.optimize.autoregression import serial_fit

# The constant part of the noise over its proportional part at a typical value. These are tried.
_CONSTANT_SHARES = 10.0 ** np.arange(-6, 0.6, 0.25)
_MIN_CONSTANT_SHARE = 0.01  # With less, a few values near zero would decide everything.
# In each channel. At the usual prices, a term must then remove about a third of a pattern's variance to be chosen.
_PATTERN_FREEDOM = 30


def noise_deviations(
    observations: Observations,
    fitted: Float[np.ndarray, " values"],
    residuals: Float[np.ndarray, " values"],
) -> Float[np.ndarray, " values"]:
    """The noise's standard deviation at each value, from a fit's residuals. Error bars are only ever widened."""
    deviations = np.empty_like(residuals)
    for own in observations.channels():
        if observations.has_error_bars:
            bars = observations.sigma[own]
            deviations[own] = bars * max(_root_mean_square(residuals[own] / bars), 1)
        else:
            deviations[own] = _two_component_deviations(fitted[own], residuals[own])
    return deviations


def _two_component_deviations(
    fitted: Float[np.ndarray, " values"], residuals: Float[np.ndarray, " values"]
) -> Float[np.ndarray, " values"]:
    """The likeliest variance a² + b² fitted² (Rocke and Lorenzato, 1995), where Schwarz's criterion may set b = 0."""
    count = len(residuals)
    level = _root_mean_square(fitted)
    variance = np.mean(residuals**2)
    if not (level and variance):
        return np.full(count, np.sqrt(variance))
    shapes = _CONSTANT_SHARES[:, None] ** 2 + (fitted / level) ** 2
    scales = np.mean(residuals**2 / shapes, axis=1)
    deviances = count * np.log(scales) + np.log(shapes).sum(axis=1)
    best = np.argmin(deviances)
    if deviances[best] + np.log(count) > count * np.log(variance):
        return np.full(count, np.sqrt(variance))
    return np.sqrt(scales[best]) * np.hypot(max(_CONSTANT_SHARES[best], _MIN_CONSTANT_SHARE), fitted / level)


def deviance(observations: Observations, fitted: Float[np.ndarray, " values"]) -> float:
    """Minus twice the log-likelihood of these fitted values, but for a constant, with their likeliest noise."""
    residuals = fitted - observations.value
    deviations = np.maximum(noise_deviations(observations, fitted, residuals), np.finfo(float).tiny)
    return float(np.sum((residuals / deviations) ** 2 + 2 * np.log(deviations)))


def redundancy(observations: Observations, standardised: Float[np.ndarray, " values"]) -> float:
    """How many residuals say as much as one independent one: the peak of their spectrum, which is 1 if it is white.

    Of several channels it is the mean, by their shares of χ².
    """
    tiny = np.finfo(float).tiny
    series = [standardised[own] for own in observations.channels()]
    peaks = [min(serial_fit(one[None], np.array([tiny])).highest_density, len(one)) for one in series]
    return max(float(np.average(peaks, weights=[one @ one + tiny for one in series])), 1.0)


def pattern_dispersion(observations: Observations, standardised: Float[np.ndarray, " values"]) -> float:
    """The dispersion of χ² if the part of these residuals that is not white is a fault of the equation.

    Unlike noise, such a fault does not average away, and with enough samples every term would seem to mend some of it.
    So it counts as a fixed number of values, as in the coarsened posterior of Miller and Dunson (2019).
    """
    tiny = np.array([np.finfo(float).tiny])
    series = [standardised[own] for own in observations.channels()]
    patterned = sum(one @ one * (1 - 1 / serial_fit(one[None], tiny).predictability) for one in series)
    return 1 + float(patterned / (np.mean(standardised**2) + tiny[0])) / (_PATTERN_FREEDOM * len(series))


def _root_mean_square(values: Float[np.ndarray, " values"]) -> float:
    return float(np.sqrt(np.mean(values**2)))
