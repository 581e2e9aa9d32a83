"""Constants that make the equation match the derivatives of the smooth curves."""

import dataclasses

import numpy as np

from oscjax.inverse.dimensions import Dimensions, Wave
from oscjax.inverse.model import Model, Slopes
from oscjax.inverse.smoothing import strongest
from oscjax.optimize.levenberg import least_squares

POINTS = 500
_BATCH = 1 << 18  # Entries of the constants' slopes that are held at once.
_MOST_FREQUENCIES = 6000


@dataclasses.dataclass(frozen=True)
class Matching:
    """The wish that f(t, x, θ) = `f`, with `weights` `[points, n]`."""

    model: Model
    t: np.ndarray
    x: np.ndarray
    f: np.ndarray
    weights: np.ndarray

    def linearised(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For `[k, p]` constants, the residuals `[k, rows]` and their Jacobians `[k, rows, p]`."""
        (k, p), used = thetas.shape, self.weights.any(axis=0)
        slopes = self.model.slopes(np.tile(self.t, k), np.tile(self.x, (k, 1)), np.repeat(thetas, len(self.t), axis=0))
        weights = self.weights[:, used].ravel()
        misses = (slopes.f[:, used].reshape(k, -1) - self.f[:, used].ravel()) * weights
        jacobians = slopes.by_constants[:, used].reshape(k, len(weights), p) * weights[:, None]
        return misses, np.where(np.isfinite(jacobians), jacobians, 0)

    def stepped(self, thetas: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row of `thetas` after a Gauss-Newton step in the `free` constants, and the cost that it promises."""
        moved, costs = thetas.copy(), np.empty(len(thetas))
        stride = _BATCH // (self.f.size * max(len(free), 1)) + 1
        for rows in (slice(first, first + stride) for first in range(0, len(thetas), stride)):
            misses, jacobians = self.linearised(thetas[rows])
            columns = np.ascontiguousarray(jacobians[..., free].mT)
            norms = np.linalg.norm(columns, axis=2, keepdims=True)
            columns = np.nan_to_num(columns / norms)
            gram = columns @ columns.mT + 1e-12 * np.eye(free.sum())
            moves = np.linalg.solve(gram, columns @ misses[..., None])
            moved[rows, free] -= np.where(norms > 0, moves / norms, 0)[..., 0]
            costs[rows] = np.sum((misses - (moves.mT @ columns)[:, 0]) ** 2, axis=1)
        return self.model.clipped(moved), np.where(
            np.isfinite(moved).all(axis=1), np.nan_to_num(costs, nan=np.inf), np.inf
        )

    def settled(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost and the constants at the nearest minimum."""

        def linearize(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (misses,), (jacobian,) = self.linearised(self.model.clipped(theta)[None])
            return misses, jacobian * ~self.model.pinned(theta, misses @ jacobian)

        found = least_squares(lambda x: linearize(x)[0], theta, linearize=linearize, host=True, steps=30, tol=1e-5)
        return float(np.nan_to_num(found.cost, nan=np.inf)), self.model.clipped(found.params)

    def minima(self, thetas: np.ndarray, linear: np.ndarray, count: int) -> list[tuple[float, np.ndarray]]:
        """The minima near the best `count` of `thetas`, once their `linear` constants are fitted."""
        moved, costs = self.stepped(thetas, linear)
        return [self.settled(theta) for theta in moved[np.argsort(costs)[:count]]]

    def frequencies(self, theta: np.ndarray, wave: Wave, limit: float, moments: np.ndarray) -> np.ndarray:
        """The drive's best frequencies up to `limit`, where every other constant may take a step from `theta`."""
        span = np.ptp(self.t)
        omega = np.arange(1, min(limit * span, _MOST_FREQUENCIES) + 3) / span
        thetas = self.model.values(wave.tuned(self.model.values(theta), omega))
        costs = self.stepped(thetas, (np.arange(len(theta)) != wave.constant) & ~moments)[1]
        costs[(thetas != self.model.clipped(thetas)).any(axis=1)] = np.inf
        return omega[strongest(np.pad(-costs, 1, constant_values=-np.inf), 4) - 1]


def divisors(model: Model, t: np.ndarray, x: np.ndarray, dimensions: Dimensions) -> np.ndarray:
    """Which constants without bounds f depends on through their reciprocal alone, and linearly."""
    theta = generic(dimensions, t)
    base, bounded = model.slopes(t, x, theta), np.isfinite(model.low) | np.isfinite(model.high)
    reciprocal = [
        _agree(base, model.slopes(t, x, theta * (1 + 0.5 * unit)), unit, 1.5**2)
        for unit in np.eye(len(theta), dtype=bool)
    ]
    return ~bounded & np.array(reciprocal, bool)


def linear_constants(model: Model, t: np.ndarray, x: np.ndarray, dimensions: Dimensions) -> np.ndarray:
    """A set of constants in which f is linear, all together."""
    theta = model.values(generic(dimensions, t))
    base, linear = model.slopes(t, x, theta), np.zeros(len(theta), bool)
    moved = [model.slopes(t, x, theta * (1 + 0.5 * unit)) for unit in np.eye(len(theta))]
    alone = [sum(_agree(base, other, unit, 1) for other in moved) for unit in np.eye(len(theta), dtype=bool)]
    for index in np.argsort(alone, kind="stable")[::-1]:  # Of m, c and k in (c y' + k y) / m, c and k come first.
        linear[index] = True
        linear[index] = base.by_constants[..., index].any() and _agree(base, moved[index], linear, 1)
    return linear


def generic(dimensions: Dimensions, t: np.ndarray) -> np.ndarray:
    """Constants of about their natural sizes, with no relation between them."""
    factors = np.random.default_rng(0).uniform(0.6, 1.4, len(dimensions.constants))
    return np.where(dimensions.moments, np.median(t), dimensions.constants * factors)


def _agree(first: Slopes, second: Slopes, columns: np.ndarray, factor: float) -> bool:
    """Whether these `columns` of the slopes by the constants are not all zero, and `factor` times larger in `first`."""
    a, b = (np.nan_to_num(slopes.by_constants[..., columns]) for slopes in (first, second))
    return bool(a.any() and (abs(a - factor * b) <= 1e-9 * abs(a).max(axis=0)).all())
