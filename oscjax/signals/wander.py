"""Tells slow oscillations from modes that only follow a wandering baseline.

Enough slow modes fit any smooth curve, so their gain in χ² proves nothing. Here they compete with the other account of
the same curve: noise whose k-th cosine coefficient has the variance

    S(k) = noise · (1 + level / (1 + (k / knee)²)^(slope / 2)).

That account costs Σ log S + c² / S for the coefficients c, and a mode costs log(1 + SNR²) for each of its parameters.
"""

import functools

import numpy as np

from oscjax.signals.evidence import Scored

_BINS, _TERMS = 512, 128
_SLOWEST, _FASTEST = 12.0, 40.0  # In cycles: wander has a mode below the first, and none above the second.
_FAINT = 100.0  # Modes with less energy than this many variances are left as they are.
_SPECTRUM_PENALTY = 8.0
_MODE_PENALTY = 6.0  # For the choice of its frequency and decay.


def wandering(best: Scored) -> np.ndarray:
    """For each mode, whether it is better explained as part of a wandering baseline."""
    modes, found = best.shape.modes, np.zeros(len(best.shape.modes), bool)
    if best.exact or not (len(modes) > 1 or best.correlation > 0):
        return found
    slow = [index for index, mode in enumerate(modes) if not mode.fixed and mode.frequency < _FASTEST]
    if not _suspect(best, slow) or (terms := _coefficients(best)).shape[1] < 8:
        return found
    sizes = np.array([3 + mode.damped - 2 * mode.real for mode in modes])
    prices = sizes * np.log1p(best.energies / best.variance) + _MODE_PENALTY

    def cost(group: list[int]) -> float:
        """That of the data if the modes of `group` are noise."""
        squares = (terms[-1] + terms[group].sum(axis=0)) ** 2
        floors = (best.variance, best.variance / best.inflation)
        return min(_as_noise(squares, floor) for floor in floors) - prices[group].sum()

    while slow:
        fewer = min(([other for other in slow if other != index] for index in slow), key=cost)
        if cost(fewer) > cost(slow):
            break
        slow = fewer
    found[slow] = _suspect(best, slow) and cost(slow) < cost([])
    return found


def _suspect(best: Scored, group: list[int]) -> bool:
    modes = best.shape.modes
    return any(modes[i].frequency < _SLOWEST and best.energies[i] > _FAINT * best.variance for i in group)


def _coefficients(best: Scored) -> np.ndarray:
    """For each mode and the residuals, the coefficients of cosines made orthonormal to the trend and each other."""
    record, degree = best.fit.record, best.shape.degree
    x, weights = record.times.x, record.weights
    bins = np.minimum(x * _BINS, _BINS - 1).astype(int)
    mass = np.bincount(bins, weights**2)
    filled = mass > 0
    size = np.sqrt(mass[filled])
    centres = np.bincount(bins, weights**2 * x)[filled] / mass[filled]
    ringing = weights**2 * (np.arange(len(x)) >= best.shape.start)
    rows = [np.bincount(bins, ringing * best.fit.ringing(index))[filled] for index in range(len(best.shape.modes))]
    rows.append(np.bincount(bins, weights * best.fit.residuals)[filled])
    cosines = np.cos(np.pi * np.outer(centres, np.arange(degree + 1, min(_TERMS, len(centres)))))
    basis = np.column_stack([np.polynomial.legendre.legvander(2 * centres - 1, degree), cosines])
    return np.array(rows) / size @ np.linalg.qr(size[:, None] * basis)[0][:, degree + 1 :]


def _as_noise(squares: np.ndarray, floor: float) -> float:
    """-2 log likelihood of coefficients under the best spectrum, white or falling."""
    inverses, constants = _spectra(len(squares))
    return float(np.min(inverses @ squares / floor + constants) + len(squares) * np.log(floor))


@functools.lru_cache(maxsize=8)
def _spectra(count: int) -> tuple[np.ndarray, np.ndarray]:
    """1 / S for a grid of spectra over a floor of 1, and for each Σ log S plus its penalty."""
    level, knee, slope = (axis.reshape(-1, 1) for axis in np.meshgrid(3.0 ** np.arange(32), [1, 3, 8], [1, 2, 4, 6]))
    spectra = np.vstack([np.ones(count), 1 + level / (1 + (np.arange(1, count + 1) / knee) ** 2) ** (slope / 2)])
    return 1 / spectra, np.log(spectra).sum(axis=1) + _SPECTRUM_PENALTY * (np.arange(len(spectra)) > 0)
