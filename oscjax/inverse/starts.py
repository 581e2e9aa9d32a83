"""Where the search starts: the user's guess, the best matches of derivatives, and then random natural values."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from oscjax.inverse.dimensions import Dimensions
from oscjax.inverse.matching import POINTS, Matching, linear_constants
from oscjax.inverse.model import Model
from oscjax.inverse.paths import Path
from oscjax.inverse.sketch import Sketch

_DRAWS = 200  # Random values of the nonlinear constants, of which the best few are taken to a minimum.


@dataclasses.dataclass(frozen=True)
class Starts:
    """An endless supply of starting paths for a sketch, whose state's entries vary by about `sizes`."""

    model: Model
    sketch: Sketch
    dimensions: Dimensions
    sizes: np.ndarray
    rng: np.random.Generator

    @functools.cached_property
    def hidden(self) -> np.ndarray:
        """Which entries of the state the data say nothing of."""
        return np.isnan(self.sketch.x).all(axis=0)

    @functools.cached_property
    def linear(self) -> np.ndarray:
        """Which constants linear regression can find."""
        return linear_constants(self.model, self.matching.t, self.matching.x, self.dimensions)

    @functools.cached_property
    def matching(self) -> Matching:
        """At nodes that have samples. Hidden entries are given random values."""
        grid, x, f = self.sketch[:3]
        rows = np.flatnonzero(grid.weights.any(axis=1) & ~np.isnan(x[:, ~self.hidden]).any(axis=1))
        rows = np.sort(self.rng.permutation(rows if len(rows) else len(x))[:POINTS])
        highest = [k + 1 == self.model.system.orders[unknown] for unknown, k in self.model.entries]
        weights = highest / (self.sketch.omega * self.sizes * grid.envelope[rows]) * ~np.isnan(f[rows])
        filled = np.where(np.isnan(x[rows]), self.sizes * self.rng.uniform(0.5, 1, x[rows].shape), x[rows])
        return Matching(self.model, grid.t[rows], filled, np.nan_to_num(f[rows]), weights)

    def __iter__(self) -> Iterator[Path]:
        guessed, visible = np.isfinite(self.model.guess), not self.hidden.any() and len(self.model.names) > 0
        if guessed.any():
            natural = self.model.clipped(self.model.values(self.dimensions.constants))
            theta = np.where(guessed, self.model.values(self.model.guess), self.draws(_DRAWS) if visible else natural)
            if visible:
                theta, costs = self.matching.stepped(theta, self.linear & ~guessed)
                theta = theta[costs.argmin()]
            yield self.path(theta)
        if visible:
            yield from map(self.path, self.matches())
        while True:
            theta = self.draws(1, signed=self.rng.random() < 0.4)[0]
            yield self.path(np.where(guessed & (self.rng.random() < 0.5), self.model.values(self.model.guess), theta))

    def path(self, theta: np.ndarray) -> Path:
        """The sketch with these constants, and a random level for each unknown that was not measured."""
        lowest = np.array([k == 0 for _, k in self.model.entries])
        level = self.sizes * lowest * 10 ** self.rng.uniform(-0.7, 0.3, len(lowest))
        level[list(self.model.given)] = self.model.initial(theta)[0]
        return Path(self.sketch.grid, np.where(np.isnan(self.sketch.x), level, self.sketch.x), theta)

    def draws(self, count: int, signed: bool = True) -> np.ndarray:
        """`[count, p]` random constants of about their natural sizes, within the bounds; some negative if `signed`."""
        model, sketch, dimensions, rng = self.model, self.sketch, self.dimensions, self.rng
        shape, t = (count, len(model.names)), sketch.grid.t
        slower = max(np.ptp(t) * sketch.omega, 1) ** rng.random((count, 1))
        spread = 10 ** (rng.normal(size=shape) * rng.uniform(0.2, 1, (count, 1)))
        values = dimensions.constants * slower**dimensions.slowness * spread
        values *= np.where(signed & (rng.random(shape) < 0.25), -1, 1)
        values = np.where(dimensions.moments, rng.uniform(t.min(), t.max(), shape), values)
        for wave in dimensions.waves:
            values = np.concatenate([wave.tuned(row, rng.choice(sketch.peaks, 1)) for row in values])
        values = np.where((values < model.low) | (values > model.high), -values, values)
        low, high = (np.where(np.isinf(end), model.clipped(values), end) for end in (model.low, model.high))
        outside = (values < model.low) | (values > model.high)
        return model.values(np.where(outside, low + (high - low) * rng.random(shape), values))

    def matches(self) -> list[np.ndarray]:
        """The different minima of the mismatch of derivatives, best first."""
        model, matching, linear = self.model, self.matching, self.linear
        found = matching.minima(self.draws(1 if linear.all() else _DRAWS), linear, 8)
        limit = min(self.sketch.limit, 6 * self.sketch.peaks.max())
        for wave in self.dimensions.waves:
            best = min(found, key=lambda entry: entry[0])[1]
            for omega in matching.frequencies(best, wave, limit, self.dimensions.moments):
                draws = self.draws(24)
                near = np.where(self.rng.random(draws.shape) < 0.5, draws, best)
                tuned = np.concatenate([wave.tuned(row, omega[None]) for row in model.values(np.vstack([best, near]))])
                found += matching.minima(model.clipped(model.values(tuned)), linear, 2)
        found.sort(key=lambda entry: entry[0])
        costs = np.array([cost for cost, _ in found])
        distinct = np.diff(costs, prepend=-np.inf) > 1e-3 * costs
        return [theta for (_, theta), new in zip(found, distinct, strict=True) if new][:6]
