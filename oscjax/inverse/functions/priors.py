"""Families of priors on a network's weights. Each weight is Gaussian about zero, and independent of the others."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.inverse.functions.ansatz import Ansatz
from oscjax.inverse.functions.networks import SineNetwork

Hyperparameters: TypeAlias = Float[np.ndarray, " hyperparameters"]

_AFFINE_DEVIATION = 10.0  # Beside the function's size, so that its level and slopes are all but free.
_MIN_DEVIATION = 1e-9  # Likewise. A weight that is held so firmly is zero.

# The ranges of the hyperparameters. Amplitudes are beside the function's size, and lengths beside half its range.
_AMPLITUDES = (1e-6, 1e2)
_LENGTHS = (0.02, 10.0)
_ORDERS = (0.5, 50.0)  # Matérn's ν: from a random walk to what is nearly analytic.
_WEIGHT_SIZES = (1e-2, 30.0)
# The (amplitude, length, order) from which the evidence is climbed. The first is loose enough for a first fit.
_MATERN_STARTS = ((0.5, 0.7, 2.0), (0.3, 1.5, 20.0), (0.03, 0.2, 5.0))


class PriorFamily(NamedTuple):
    """The logarithms of the weights' standard deviations, by some hyperparameters.

    Attributes:
        starts: Likely hyperparameters. The first serves until the data have chosen.
        bounds: The lowest and highest value of each.
    """

    log_deviations: Callable[[Hyperparameters], Float[np.ndarray, " weights"]]
    starts: Float[np.ndarray, "starts hyperparameters"]
    bounds: Float[np.ndarray, "hyperparameters 2"]


def family_for(ansatz: Ansatz) -> PriorFamily:
    """Matérn's spectra for our sines, and weight decay for any other network."""
    if isinstance(ansatz.network, SineNetwork):
        return _matern(ansatz.network.frequencies(len(ansatz.unit)))
    count = len(ansatz.weights)
    return PriorFamily(lambda log_size: np.full(count, log_size[0]), np.zeros((1, 1)), np.log([_WEIGHT_SIZES]))


def _matern(frequencies: Float[np.ndarray, "units inputs"]) -> PriorFamily:
    """By the logarithms of the amplitude, of a correlation length for each input, and of the order.

    See Rasmussen and Williams, Gaussian Processes for Machine Learning, equation 4.15.
    """
    inputs = frequencies.shape[1]
    of_affine = np.full(1 + inputs, np.log(_AFFINE_DEVIATION))

    def log_deviations(hyperparameters: Hyperparameters) -> Float[np.ndarray, " weights"]:
        amplitude, *lengths, order = np.exp(hyperparameters)
        spectrum = (1 + np.sum((frequencies * lengths) ** 2, axis=1) / (2 * order)) ** -(order + inputs / 2)
        variances = amplitude**2 * spectrum / spectrum.sum()
        return np.append(of_affine, np.log(variances + _MIN_DEVIATION**2) / 2)

    starts = [[amplitude, *[length] * inputs, order] for amplitude, length, order in _MATERN_STARTS]
    return PriorFamily(log_deviations, np.log(starts), np.log([_AMPLITUDES, *[_LENGTHS] * inputs, _ORDERS]))


def joint_family(families: list[PriorFamily]) -> PriorFamily:
    """That of several networks' weights in turn."""
    ends = np.cumsum([len(family.bounds) for family in families])[:-1]

    def log_deviations(hyperparameters: Hyperparameters) -> Float[np.ndarray, " weights"]:
        parts = zip(families, np.split(hyperparameters, ends), strict=True)
        return np.concatenate([family.log_deviations(own) for family, own in parts])

    count = max(len(family.starts) for family in families)
    starts = np.hstack([family.starts[np.arange(count) % len(family.starts)] for family in families])
    return PriorFamily(log_deviations, starts, np.vstack([family.bounds for family in families]))
