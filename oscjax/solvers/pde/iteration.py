"""Drives a grid's rows to zero with an approximate inverse, and chooses that inverse."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oscjax.solvers.pde.budget import Budget
from oscjax.solvers.pde.direct import Inverse, direct_inverse
from oscjax.solvers.pde.grid import Grid, Slopes
from oscjax.solvers.pde.separable import separable_inverse

HISTORY = 30_000_000  # Numbers kept from earlier iterations.


class Settled(NamedTuple):
    """The best iterate, the size of the correction that it still needed, and how many were computed."""

    value: np.ndarray
    miss: float
    steps: int


@dataclasses.dataclass
class Inverses:
    """Offers fast diagonalisation until told that it does not work for this problem, and then sparse LU."""

    budget: Budget
    separable: bool = True

    def of(self, grid: Grid, slopes: Slopes, shifts: np.ndarray, sizes: np.ndarray) -> Inverse:
        """An inverse for `slopes` averaged over the stages."""
        mean = [[slope.mean(axis=-1, keepdims=True) for slope in block] for block in slopes]
        inverse = separable_inverse(grid, mean, shifts, self.budget) if self.separable else None
        self.separable = inverse is not None
        return inverse or direct_inverse(grid, mean, shifts, sizes, self.budget)


def settle(
    correction: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    scales: Callable[[np.ndarray], np.ndarray],
    goal: float,
    enough: float,
    most: int,
) -> Settled:
    """Iterates x - correction(x) with Anderson's acceleration, which for linear equations is GMRES.

    Corrections are measured against `scales` of the first iterate. It stops at `goal`; below `enough`, as soon as
    rounding halts progress; and after `most` steps.
    """
    depth = min(most, max(4, HISTORY // (2 * start.size)))
    moves, changes, gram = np.empty((depth, start.size)), np.empty((depth, start.size)), np.zeros((depth, depth))
    x, best, misses = start, Settled(start, np.inf, 0), list[float]()
    for step in range(most):
        move = correction(x)
        image = x - move
        if step == 0:
            units, last = scales(image), (image, move)
        misses.append(float(np.abs(move / units).max()))
        if not misses[-1] < 1e6 * best.miss:
            break
        if misses[-1] < best.miss:
            best = Settled(image, misses[-1], 0)
        stalled = step > 2 and best.miss > 0.5 * min(misses[:-3])
        if best.miss <= (goal if step else 0) or (stalled and best.miss <= enough):
            break
        if step > 20 and best.miss > 0.5 * min(misses[:-20]):
            break
        x = image
        if step:
            slot, used = (step - 1) % depth, min(step, depth)
            change = ((move - last[1]) / units).ravel()
            norm = np.linalg.norm(change) or 1.0
            moves[slot], changes[slot] = (image - last[0]).ravel() / norm, change / norm
            gram[slot, :used] = gram[:used, slot] = changes[:used] @ changes[slot]
            mix = np.linalg.lstsq(gram[:used, :used], changes[:used] @ (move / units).ravel(), rcond=1e-14)[0]
            x = image - (mix @ moves[:used]).reshape(x.shape)
        last = image, move
    return best._replace(steps=len(misses))
