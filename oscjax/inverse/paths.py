"""Fitting a path that only nearly obeys the equation.

The state at every node is free. The residuals are the misfits to the data and each step's Hermite-Simpson defect,
weighted so that the path remembers its past for `memory` radians. A short memory matches derivatives, which has few
false minima; a long one asks for a true solution. Nothing is integrated, so nothing blows up on the way.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, solveh_banded

from oscjax.inverse.model import Model
from oscjax.inverse.sketch import Grid
from oscjax.optimize.levenberg import least_squares

_STRICTER = 10.0  # The extra weight on defects that no data can excuse: an unmeasured unknown's, or y' - dy/dt.


class Path(NamedTuple):
    """The state `x`, `[m, n]`, on a grid. `cost` is its sum of squares, of which `misfits`, `[m, channels]`, are part.

    A path that `stalled` obeys the equation only loosely, and its cost serves only to rank it.
    """

    grid: Grid
    x: np.ndarray
    theta: np.ndarray
    cost: float = np.inf
    misfits: np.ndarray = np.zeros(0)
    stalled: bool = False


class Banded:
    """A Jacobian whose rows each read their own node, the next one and the constants: `[m, rows, 2n + p]`."""

    def __init__(self, blocks: np.ndarray, n: int) -> None:
        self.blocks, self.n = blocks, n
        gram = np.ascontiguousarray(blocks.mT) @ blocks
        own = gram[:, :n].copy()
        own[1:, :, :n] += gram[:-1, n : 2 * n, n : 2 * n]
        own[1:, :, 2 * n :] += gram[:-1, n : 2 * n, 2 * n :]
        self.band = np.zeros((2 * n, len(blocks) * n))
        for entry in range(n):
            self.band[: 2 * n - entry, entry::n] = own[:, entry, entry : 2 * n].T
        self.border = own[:, :, 2 * n :].reshape(len(blocks) * n, blocks.shape[2] - 2 * n)
        self.corner = gram[:, 2 * n :, 2 * n :].sum(axis=0)
        self.norms = np.sqrt(np.concatenate([self.band[0], self.corner.diagonal()]))

    def __matmul__(self, step: np.ndarray) -> np.ndarray:
        size, n = len(self.border), self.n
        x = step[:size].reshape(-1, n)
        read = np.hstack([x, np.roll(x, -1, axis=0), np.broadcast_to(step[size:], (len(x), len(self.corner)))])
        return np.einsum("mrc,mc->mr", self.blocks, read).ravel()

    def damped_step(self, r: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        """The s that minimises |r + J s|² + Σ penalty s². The constants are solved for through a Schur complement."""
        size, n = len(self.border), self.n
        parts = np.einsum("mrc,mr->mc", self.blocks, r.reshape(len(self.blocks), -1))
        gradient = parts[:, :n] + np.roll(parts[:, n : 2 * n], 1, axis=0)
        band = self.band.copy()
        band[0] += penalty[:size]
        try:
            moves = solveh_banded(
                band, np.column_stack([gradient.ravel(), self.border]), lower=True, check_finite=False
            )
            schur = self.corner + np.diag(penalty[size:]) - self.border.T @ moves[:, 1:]
            units = np.sqrt(self.corner.diagonal() + penalty[size:])
            right = self.border.T @ moves[:, 0] - parts[:, 2 * n :].sum(axis=0)
            theta = np.linalg.solve(schur / np.outer(units, units), right / units) / units
        except LinAlgError:
            return np.full(len(penalty), np.nan)
        return np.concatenate([-moves[:, 0] - moves[:, 1:] @ theta, theta])


class Steps:
    """The Hermite-Simpson rule along a path: each step's `defects`, `[m - 1, n]`, and the state at its `middle`."""

    def __init__(self, model: Model, grid: Grid, x: np.ndarray, theta: np.ndarray) -> None:
        self.joined = np.diff(grid.recording) == 0
        self.h = h = (np.diff(grid.t) * self.joined)[:, None]
        self.ends = model.slopes(grid.t, x, theta)
        f = self.ends.f
        self.middle = (x[:-1] + x[1:]) / 2 + h / 8 * (f[:-1] - f[1:])
        self.between = model.slopes(grid.t[:-1] + h[:, 0] / 2, self.middle, theta)
        self.defects = (x[1:] - x[:-1] - h / 6 * (f[:-1] + 4 * self.between.f + f[1:])) * self.joined[:, None]

    def jacobian(self) -> np.ndarray:
        """`[m - 1, n, 2n + p]`: of the defects, by the state at each end and by the constants."""
        (_, a, b), h, identity = self.ends, self.h[..., None], np.eye(self.middle.shape[1])
        middle = np.concatenate(
            [identity / 2 + h / 8 * a[:-1], identity / 2 - h / 8 * a[1:], h / 8 * (b[:-1] - b[1:])], 2
        )
        direct = np.concatenate([a[:-1], a[1:], b[:-1] + b[1:] + 4 * self.between.by_constants], axis=2)
        ends = np.hstack([-identity, identity, np.zeros(b.shape[1:])])
        return ends - h / 6 * (direct + 4 * np.ascontiguousarray(self.between.by_state) @ middle)


def relaxed(
    model: Model, path: Path, sizes: np.ndarray, omega: float, memory: float, held: np.ndarray, steps: int = 30
) -> Path:
    """The best path near `path`, whose entries vary by about `sizes`. The `held` constants stay as they are."""
    grid, (m, n), picks = path.grid, path.x.shape, model.picks
    radians = np.maximum(np.diff(grid.t) * omega, 1e-3)[:, None]
    spreads = np.concatenate([sizes * grid.envelope, omega * sizes * grid.envelope], axis=1)[:, picks]
    information = np.sum((grid.weights * spreads) ** 2) / len(picks) / radians[np.diff(grid.recording) == 0].sum()
    measured = {unknown for unknown, _ in model.channels}
    excused = [unknown in measured and k + 1 == model.system.orders[unknown] for unknown, k in model.entries]
    stiffness = memory * np.sqrt(information) * np.where(excused, 1, _STRICTER) / sizes
    on_defects = stiffness / grid.envelope[1:] / np.sqrt(radians) * (np.diff(grid.recording) == 0)[:, None]
    firsts, given = grid.firsts[grid.t[grid.firsts] == model.origin], list(model.given)
    on_given = _STRICTER * stiffness[given] / grid.envelope[firsts][:, given]
    fixed, last = slice(n + len(picks), None), dict[str, Any]()

    def residuals(z: np.ndarray) -> np.ndarray:
        x, theta = z[: m * n].reshape(m, n), model.clipped(z[m * n :])
        rule, (initial, slopes) = Steps(model, grid, x, theta), model.initial(theta)
        rows = np.zeros((m, n + len(picks) + len(given)))
        rows[:-1, :n] = on_defects * rule.defects
        rows[:, n : fixed.start] = grid.weights * (np.hstack([x, rule.ends.f])[:, picks] - grid.values)
        rows[firsts, fixed] = on_given * (x[firsts][:, given] - initial)
        last.update(z=z, rule=rule, rows=rows, slopes=slopes)
        return rows.ravel()

    def linearize(z: np.ndarray) -> tuple[np.ndarray, Banded]:
        if last.get("z") is not z:
            residuals(z)
        rule, rows = last["rule"], last["rows"]
        blocks = np.zeros((*rows.shape, 2 * n + len(held)))
        blocks[:-1, :n] = on_defects[..., None] * rule.jacobian()
        for row, (pick, weights) in enumerate(zip(picks, grid.weights.T, strict=True), start=n):
            if pick < n:
                blocks[:, row, pick] = weights
            else:
                blocks[:, row, :n] = weights[:, None] * rule.ends.by_state[:, pick - n]
                blocks[:, row, 2 * n :] = weights[:, None] * rule.ends.by_constants[:, pick - n]
        conditions = np.hstack([np.eye(n, 2 * n)[given], -last["slopes"]])
        blocks[firsts, fixed] = on_given[..., None] * conditions
        blocks[~np.isfinite(blocks)] = 0  # As for the slope of sqrt at zero.
        gradient = np.einsum("mrc,mr->c", blocks[..., 2 * n :], rows)
        blocks[..., 2 * n :] *= ~(held | model.pinned(z[m * n :], gradient))
        return rows.ravel(), Banded(blocks, n)

    damping = 1e-2 * (np.median(radians) / (_STRICTER * memory)) ** 2  # Beside what the data add to each column.
    start = np.concatenate([path.x.ravel(), path.theta])
    found = least_squares(residuals, start, linearize=linearize, host=True, steps=steps, tol=1e-4, damping=damping)
    with np.errstate(all="ignore"):
        if last["z"] is not found.params:
            residuals(found.params)
    x, theta = found.params[: m * n].reshape(m, n), model.clipped(found.params[m * n :])
    return Path(grid, x, theta, float(np.nan_to_num(found.cost, nan=np.inf)), last["rows"][:, n : fixed.start])


def refined(model: Model, path: Path, sizes: np.ndarray, tol: float) -> Path:
    """The same path, with each step halved whose halves would miss by more than `tol` of `sizes`."""
    grid, m = path.grid, len(path.x)
    with np.errstate(all="ignore"):
        rule = Steps(model, grid, path.x, path.theta)
        places = np.arange(1, m)
        halved = grid.part(np.arange(2 * m - 1) // 2)._replace(
            t=np.insert(grid.t, places, grid.t[:-1] + rule.h[:, 0] / 2)
        )
        halved.weights[1::2] = 0
        x = np.insert(path.x, places, rule.middle, axis=0)
        halves = Steps(model, halved, x, path.theta).defects
        misses = np.maximum(abs(halves[::2] - halves[1::2]) / 2, abs(halves[::2] + halves[1::2] - rule.defects))
    split = rule.joined & (misses / (sizes * grid.envelope[1:]) > tol).any(axis=1)
    kept = np.insert(np.ones(m, bool), places, split)
    return path._replace(grid=halved.part(kept), x=x[kept])
