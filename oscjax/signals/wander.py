"""Tells slow oscillations from modes that only follow a wandering baseline.

Enough slow modes fit any smooth curve, so their gain in χ² proves nothing. Here they compete with the other account of
the same curve: noise whose k-th cosine coefficient has the variance

    S(k) = floor · (1 + level / (1 + (k / knee)²)^(slope / 2)).

That account costs Σ log S + c² / S for the coefficients c, which is the likelihood of Whittle (1953). A mode costs
log(1 + SNR²) for each of its parameters, which is Laplace's approximation to its Occam factor.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.signals.candidates import Candidate

_TIME_BINS = 512  # The samples are averaged in these, so that the cost does not grow with their number.
_MAX_COSINES = 128  # They reach 64 cycles, well past the fastest wander.
_MIN_COSINES = 8  # Fewer cannot show the shape of a spectrum.
# In cycles: wander has a mode below the first, and none above the second.
_MAX_SLOWEST_FREQUENCY = 12.0
_MAX_FREQUENCY = 40.0
_MIN_CHI_SQUARED = 100.0  # Fainter modes are left as they are.
_SPECTRUM_PENALTY = 8.0  # In χ², for the choice of a level, a knee and a slope.
_MODE_PENALTY = 6.0  # For the choice of a frequency and a decay.
_LEVELS = 3.0 ** np.arange(32)  # Up to about 1 / EPS.
_KNEES = (1, 3, 8)
_SLOPES = (1, 2, 4, 6)  # Flicker noise, a random walk, and its first two integrals.


class _NoiseSpectra(NamedTuple):
    """1 / S over a floor of 1, and for each spectrum Σ log S plus its penalty."""

    inverses: Float[np.ndarray, "spectra cosines"]
    constants: Float[np.ndarray, " spectra"]


def follows_baseline(best: Candidate) -> Bool[np.ndarray, " modes"]:
    """For each mode, whether it is better explained as part of a wandering baseline. Found by backward elimination."""
    modes = best.model.modes
    found = np.zeros(len(modes), bool)
    slow = [index for index, mode in enumerate(modes) if not mode.fixed and mode.frequency < _MAX_FREQUENCY]
    is_lone_mode_in_white_noise = len(modes) <= 1 and best.correlation <= 0
    if best.is_exact or is_lone_mode_in_white_noise or not _may_be_wander(best, slow):
        return found
    coefficients = _cosine_coefficients(best)
    if coefficients.shape[1] < _MIN_COSINES:
        return found
    parameter_counts = np.array([mode.parameter_count for mode in modes])
    mode_costs = parameter_counts * np.log1p(best.energies / best.variance) + _MODE_PENALTY
    floors = (best.variance, best.variance / best.max_noise_spectrum)

    def cost_as_noise(group: list[int]) -> float:
        """That of the data if the modes of `group` are noise, up to a constant."""
        squares = (coefficients[-1] + coefficients[group].sum(axis=0)) ** 2
        return min(_whittle_cost(squares, floor) for floor in floors) - mode_costs[group].sum()

    while slow:
        smaller_groups = [[other for other in slow if other != index] for index in slow]
        smaller = min(smaller_groups, key=cost_as_noise)
        if cost_as_noise(smaller) > cost_as_noise(slow):
            break
        slow = smaller
    found[slow] = _may_be_wander(best, slow) and cost_as_noise(slow) < cost_as_noise([])
    return found


def _may_be_wander(best: Candidate, group: list[int]) -> bool:
    """Whether these modes include a strong and very slow one."""
    is_strong = best.energies > _MIN_CHI_SQUARED * best.variance
    return any(best.model.modes[index].frequency < _MAX_SLOWEST_FREQUENCY and is_strong[index] for index in group)


def _cosine_coefficients(best: Candidate) -> Float[np.ndarray, "modes+1 cosines"]:
    """For each mode and the residuals, the coefficients of cosines made orthonormal to the trend and each other."""
    projection = best.projection
    degree = best.model.degree
    x = projection.signal.times.x
    weights = projection.signal.weights
    bins = np.minimum(x * _TIME_BINS, _TIME_BINS - 1).astype(int)
    is_filled = np.bincount(bins, weights**2) > 0

    def binned(values: np.ndarray) -> np.ndarray:
        return np.bincount(bins, values)[is_filled]

    bin_weights = np.sqrt(binned(weights**2))
    centres = binned(weights**2 * x) / bin_weights**2
    ringing_weights = weights**2 * (np.arange(len(x)) >= best.model.onset)
    curves = [binned(ringing_weights * projection.ringing(index)) for index in range(len(best.model.modes))]
    curves.append(binned(weights * projection.residuals))

    cosines = np.cos(np.pi * np.outer(centres, np.arange(degree + 1, min(_MAX_COSINES, len(centres)))))
    basis = np.column_stack([np.polynomial.legendre.legvander(2 * centres - 1, degree), cosines])
    orthonormal = np.linalg.qr(bin_weights[:, None] * basis)[0]
    return np.array(curves) / bin_weights @ orthonormal[:, degree + 1 :]


def _whittle_cost(squares: Float[np.ndarray, " cosines"], floor: float) -> float:
    """-2 log likelihood of squared coefficients under the best spectrum, white or falling."""
    spectra = _noise_spectra(len(squares))
    return float(np.min(spectra.inverses @ squares / floor + spectra.constants) + len(squares) * np.log(floor))


@functools.lru_cache(maxsize=8)
def _noise_spectra(count: int) -> _NoiseSpectra:
    """The white spectrum, and a grid of falling ones."""
    level, knee, slope = (axis.reshape(-1, 1) for axis in np.meshgrid(_LEVELS, _KNEES, _SLOPES))
    falling = 1 + level / (1 + (np.arange(1, count + 1) / knee) ** 2) ** (slope / 2)
    spectra = np.vstack([np.ones(count), falling])
    constants = np.log(spectra).sum(axis=1)
    constants[1:] += _SPECTRUM_PENALTY
    return _NoiseSpectra(1 / spectra, constants)
