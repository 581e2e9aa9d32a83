"""The global search: from each start, the path's memory is lengthened until it is a solution of the equation."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.inverse.dimensions import Dimensions, dimensions_of
from oscjax.inverse.matching import divisors
from oscjax.inverse.model import Model
from oscjax.inverse.paths import Path, refined, relaxed
from oscjax.inverse.recordings import Measurements
from oscjax.inverse.sketch import MAX_NODES, Sketch, sketch_of
from oscjax.inverse.starts import Starts
from oscjax.inverse.symmetry import conventional, require_separable

STARTS = 60
_CONTENDERS = 3
_WINDOW = 1200  # Nodes on which the starts compete. The winner is then carried over a longer record.
_LONGEST_MEMORY = 3e4  # Radians. Beyond it the normal equations lose their precision.


class Found(NamedTuple):
    """The best `path`, and its close `rivals`.

    `sizes` are typical of its entries and `scales` of its constants. Noise alone would leave `floor` at each node.
    """

    model: Model
    path: Path
    sizes: np.ndarray
    scales: np.ndarray
    dimensions: Dimensions
    floor: float
    rivals: tuple[Path, ...]


def search(model: Model, data: Measurements, seed: int, starts: int) -> Found:
    """Tries at most `starts` starting points; fewer once several agree, or one leaves nothing but noise."""
    sketch, rng = sketch_of(model, data), np.random.default_rng(seed)
    dimensions = dimensions_of(model, np.sqrt(_mean(sketch.x**2)), sketch.omega)
    require_separable(model, sketch.grid.t, dimensions)
    sizes = _sizes(sketch.x, dimensions.state)
    windows = _windows(sketch, sizes)
    probe = Starts(model, _within(sketch, windows[0]), dimensions, sizes, rng).matching
    model = dataclasses.replace(model, inverted=divisors(model, probe.t, probe.x, dimensions))
    supply = Starts(model, _within(sketch, windows[0]), dimensions, sizes, rng)
    tried: list[Path] = []
    for start in itertools.islice(supply, starts):
        ceiling = min((path.cost for path in tried), default=np.inf)
        tried.append(_annealed(supply, start, 1.1 * ceiling))
        if _enough(supply, tried):
            break
    tried.sort(key=lambda path: path.cost)
    if not np.isfinite(tried[0].cost):
        raise ConvergenceError(
            "The equation is not finite along the data for any constants that were tried. Check that it is defined "
            "for the measured values, or give a guess."
        )
    scales = _scales(model, dimensions, sketch)
    paths = _contenders(supply, tried, scales)
    for window in windows[1:]:
        supply = Starts(model, _within(sketch, window), dimensions, sizes, rng)
        paths = [_annealed(supply, _extended(supply, path), np.inf) for path in paths]
    best, *rivals = paths
    return Found(model, best, _sizes(best.x, sizes), scales, dimensions, sketch.floor, tuple(rivals))


def _contenders(supply: Starts, tried: list[Path], scales: np.ndarray) -> list[Path]:
    """The first path, and those with other constants that came close to it."""
    best, paths = tried[0], list[Path]()
    margin = best.cost * (1 + 10 / best.grid.count) + 1e-3 * supply.sketch.floor * best.grid.count
    for path in tried[: len(tried) if best.cost < best.grid.spread / 2 else 1]:
        if path.cost <= margin and len(paths) < _CONTENDERS:
            path = conventional(supply.model, path, supply.dimensions)
            if all((abs(path.theta - other.theta) > 0.03 * abs(other.theta) + 1e-4 * scales).any() for other in paths):
                paths.append(path)
    return paths


def _annealed(supply: Starts, path: Path, ceiling: float) -> Path:
    """The path at its longest memory. The cost only rises on the way, so one that passes `ceiling` is left there.

    Where the grid cannot follow a switch or a sudden turn, the defects stay and swamp the misfits. The path before that
    is then kept for the true solver to finish, at a cost that ranks it behind any that explains the data outright.
    """
    model, omega, sizes = supply.model, supply.sketch.omega, supply.sizes
    radians = omega * np.diff(path.grid.t)[np.diff(path.grid.recording) == 0].sum()
    nothing, most = np.zeros(len(path.theta), bool), min(4 * len(path.x) + 500, MAX_NODES)
    memories = np.geomspace(1, longest := min(30 * radians, _LONGEST_MEMORY), int(np.log(longest) / np.log(5)) + 2)
    path = relaxed(model, path, sizes, omega, 0.5, ~nothing, steps=4)
    for memory in memories:
        before, path = path, relaxed(model, path, sizes, omega, memory, nothing, 80 if supply.hidden.any() else 30)
        sizes = np.where(supply.hidden, _sizes(path.x, supply.sizes), sizes)
        for _ in range(4 if memory > 3 and path.cost < 3 * ceiling else 0):
            finer = refined(model, path, sizes, 1e-3)
            if not len(path.x) < len(finer.x) <= most:
                break
            path = relaxed(model, finer, sizes, omega, memory, nothing)
        if memory > 3 and not path.cost < 10 * (np.sum(path.misfits**2) + supply.sketch.floor * path.grid.count):
            return before._replace(cost=2 * before.cost + path.grid.spread / 20, stalled=True)
        if not path.cost < ceiling:
            break
    return path


def _enough(supply: Starts, tried: list[Path]) -> bool:
    best = min(tried, key=lambda path: path.cost)
    if not np.isfinite(best.cost):
        return False
    if best.stalled and best.cost < best.grid.spread / 10 and not supply.hidden.any():
        return sum(path.stalled for path in tried) >= 4
    seen = best.grid.weights > 0
    agreed = [path for path in tried if path.cost <= 1.01 * best.cost + 1e-3 * supply.sketch.floor * seen.sum()]
    explained = best.cost < 0.1 * best.grid.spread
    series = best.misfits.T[seen.T]
    white = series[1:] @ series[:-1] < 2.5 / np.sqrt(len(series)) * series @ series
    noise = best.cost < (1.5 if white else 0.3) * supply.sketch.floor * seen.sum()
    if supply.hidden.any() and len(tried) < 20 and all((path.theta < 0).any() for path in agreed):
        return False  # An unmeasured unknown often has a twin of the other sign, with other constants.
    if explained and noise:
        return len(agreed) >= (5 if supply.hidden.any() else 1 if supply.linear.all() else 2)
    return len(agreed) >= (4 if explained else 12) * (1 + bool(supply.hidden.any()))


def _windows(sketch: Sketch, sizes: np.ndarray) -> list[slice]:
    """Ever longer stretches of the grid, from the one where the state moves most to the whole."""
    count = len(sketch.x)
    if count <= 1.5 * _WINDOW:
        return [slice(0, count)]
    motion = np.cumsum(np.nan_to_num(sketch.f / sizes / sketch.grid.envelope) ** 2 @ np.ones(len(sizes)))
    middle = int(np.argmax(motion[_WINDOW:] - motion[:-_WINDOW])) + _WINDOW // 2
    lengths = np.geomspace(_WINDOW, count, int(np.log(count / _WINDOW) / np.log(5)) + 2).round().astype(int)
    return [slice(first := np.clip(middle - n // 2, 0, count - n), first + n) for n in lengths]


def _within(sketch: Sketch, window: slice) -> Sketch:
    return sketch._replace(grid=sketch.grid.part(window), x=sketch.x[window], f=sketch.f[window])


def _extended(supply: Starts, path: Path) -> Path:
    """A start on a longer window: the sketch, with `path`'s constants and the mean of its hidden entries."""
    sketch = supply.sketch
    return Path(sketch.grid, np.where(np.isnan(sketch.x), path.x.mean(axis=0), sketch.x), path.theta)


def _mean(x: np.ndarray) -> np.ndarray:
    return np.nansum(x, axis=0) / np.isfinite(x).sum(axis=0)


def _sizes(x: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """How much each column varies, where that can be told."""
    spread = np.sqrt(_mean((x - _mean(x)) ** 2) + 1e-8 * _mean(x**2))
    return np.where((spread > 1e-9 * otherwise) & np.isfinite(spread), spread, otherwise)


def _scales(model: Model, dimensions: Dimensions, sketch: Sketch) -> np.ndarray:
    return np.where(dimensions.moments, 1 / sketch.omega, model.values(dimensions.constants))
