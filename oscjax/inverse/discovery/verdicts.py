"""Whether an equation explains the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.inverse.discovery.grid import Grid, Observations
from oscjax.inverse.discovery.noise import deviance
from oscjax.inverse.discovery.objective import MIN_DEVIATION
from oscjax.optimize.autoregression import serial_fit

_MAX_SYSTEMATIC = 0.02  # Of a channel's variance: a seventh of its size. Measured systems keep well below it.
# Times the logarithm of the number of values. Some sinusoid always fits a little of any noise, and a frequency is
# known so sharply that its price is three times Schwarz's (Djurić, 1996). Any coefficient may act as a frequency.
_PRICE_OF_FREQUENCY = 3


class Misfit(NamedTuple):
    """For each channel, as shares of its variance: all that a fit leaves, and the part of it that is not white."""

    unexplained: Float[np.ndarray, " channels"]
    systematic: Float[np.ndarray, " channels"]

    @property
    def error(self) -> float:
        """The root-mean-square residual, beside the spread of the data."""
        return float(np.sqrt(self.unexplained.mean()))

    @property
    def is_noise(self) -> bool:
        return not self.systematic.any()


def misfit_of(
    observations: Observations, fitted: Float[np.ndarray, " values"], deviations: Float[np.ndarray, " values"]
) -> Misfit:
    """The systematic part is that which an autoregression predicts, where Schwarz's criterion prefers one to none."""
    residuals = fitted - observations.value
    tiny = np.array([np.finfo(float).tiny])
    unexplained = []
    systematic = []
    for own in observations.channels():
        share = np.mean(residuals[own] ** 2) / (np.var(observations.value[own]) or np.inf)
        predictability = serial_fit((residuals / deviations)[None, own], tiny).predictability
        unexplained.append(share)
        systematic.append(share * (1 - 1 / predictability) if share > MIN_DEVIATION**2 else 0.0)
    return Misfit(np.array(unexplained), np.array(systematic))


def lack_of_fit(misfit: Misfit, channels: Sequence[str]) -> str | None:
    """What an equation fails to explain, if it fails."""
    worst = int(np.argmax(misfit.systematic))
    if misfit.systematic[worst] <= _MAX_SYSTEMATIC:
        return None
    share = f"{misfit.systematic[worst]:.0%} of the variance of {channels[worst]}"
    return f"the best leaves {share} in a pattern, and not as noise"


def stands_clear(grid: Grid, fitted: Float[np.ndarray, " values"], term_count: int) -> bool:
    """Whether an equation of so many terms is likelier than that each recording is noise about constant values."""
    observations = grid.observations
    recording = grid.recording[observations.node]
    _, series = np.unique(observations.entry * len(grid.first_nodes) + recording, return_inverse=True)
    weights = observations.sigma**-2.0
    levels = np.bincount(series, weights * observations.value) / np.bincount(series, weights)
    gain = deviance(observations, levels[series]) - deviance(observations, fitted)
    price = _PRICE_OF_FREQUENCY * np.log(len(fitted)) * term_count
    return bool(term_count and gain > price)
