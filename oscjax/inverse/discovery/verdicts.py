"""Whether an equation explains the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.inverse.discovery.criterion import WINDOW
from oscjax.inverse.discovery.grid import Grid, Observations
from oscjax.inverse.discovery.noise import autoregression_of, deviance
from oscjax.inverse.discovery.objective import MIN_DEVIATION

# A pattern in the residuals may be correlated noise, or a small fault such as every measured system shows. It is taken
# for those up to a multiple of the white noise beside it, within limits that are shares of the channel's size.
_PATTERN_OVER_WHITE_NOISE = 3.0  # As for an autoregression with a correlation of 0.95.
_PATTERN_LIMITS = (0.05, 0.14)
_NORMAL_KURTOSIS = 3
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
    """What the `fitted` values leave. Below the least deviation that a fit resolves, nothing is systematic."""
    residuals = fitted - observations.value
    unexplained = []
    systematic = []
    for own in observations.channels():
        share = np.mean(residuals[own] ** 2) / (np.var(observations.value[own]) or np.inf)
        unexplained.append(share)
        systematic.append(
            share * _predictable_share(residuals[own] / deviations[own]) if share > MIN_DEVIATION**2 else 0.0
        )
    return Misfit(np.array(unexplained), np.array(systematic))


def _predictable_share(standardised: Float[np.ndarray, " values"]) -> float:
    """That of the variance which an autoregression predicts, where the evidence for one is strong.

    Residuals that are large in only a part of the record, as their kurtosis shows, count as that part alone.
    """
    serial = autoregression_of(standardised)
    kurtosis = np.mean(standardised**4) / np.mean(standardised**2) ** 2
    idle_count = len(standardised) * max(1 - _NORMAL_KURTOSIS / kurtosis, 0)
    evidence = serial.gain - idle_count * np.log(serial.predictability)
    return 1 - 1 / serial.predictability if evidence > WINDOW else 0.0


def lack_of_fit(misfit: Misfit, channels: Sequence[str]) -> str | None:
    """What an equation fails to explain, if it fails."""
    white_noise = np.sqrt(misfit.unexplained - misfit.systematic)
    allowed = np.clip(_PATTERN_OVER_WHITE_NOISE * white_noise, *_PATTERN_LIMITS)
    patterns = np.sqrt(misfit.systematic)
    worst = int(np.argmax(patterns / allowed))
    if patterns[worst] <= allowed[worst]:
        return None
    share = f"{patterns[worst]:.0%} of the standard deviation of {channels[worst]}"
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
