"""A first picture of the solution from the data alone, on a grid that resolves it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oscjax.inverse.model import Model
from oscjax.inverse.recordings import Measurements, Recording
from oscjax.inverse.smoothing import LEAST_SAMPLES, Smooth, highest_frequency, smooth

MAX_NODES = 400_000
_RADIANS = 0.45  # The longest step of the grid, at the data's typical frequency.
_LEAST_NODES = 40
_KEPT = 400  # So many samples are nodes, however fine they are beside that step.


class Grid(NamedTuple):
    """Nodes of all recordings in turn.

    Attributes:
        t: `[m]`.
        recording: `[m]`, the index of each node's recording.
        values: `[m, channels]`, the mean of the samples nearest to each node, moved there along the smooth curve.
        weights: `[m, channels]`, one over the noise of that mean; 0 where there are no samples.
        envelope: `[m, n]`, each entry's size beside its typical one. It is 1 unless the noise is relative.
    """

    t: np.ndarray
    recording: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    envelope: np.ndarray

    @property
    def firsts(self) -> np.ndarray:
        """The index of each recording's first node."""
        return np.flatnonzero(np.diff(self.recording, prepend=-1))

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many values there are."""
        return int(np.count_nonzero(self.weights))

    @property
    def spread(self) -> float:
        """The sum of squares that a constant for each channel would leave."""
        means = np.average(self.values, 0, self.weights**2 + 1e-300)
        return float(np.sum((self.weights * (self.values - means)) ** 2))

    def part(self, rows: slice | np.ndarray) -> "Grid":
        """Some of the nodes."""
        return Grid(*(array[rows] for array in self))


class Sketch(NamedTuple):
    """What the smooth curves say.

    Attributes:
        x: `[m, n]`, the state on `grid`, and `f` its derivative; NaN for an unknown that was not measured.
        omega: The typical angular frequency, or rate of change.
        peaks: Frequencies that stand out, and `limit` the highest that the sampling can show.
        floor: The mean squared weighted residual that noise alone would leave.
    """

    grid: Grid
    x: np.ndarray
    f: np.ndarray
    omega: float
    peaks: np.ndarray
    limit: float
    floor: float


class _Curve(NamedTuple):
    """A channel's smooth curve, which is of logarithms (times `sign`) for relative noise."""

    smooth: Smooth
    sign: float

    def __call__(self, t: np.ndarray, order: int = 0) -> np.ndarray:
        if not self.sign:
            return self.smooth(t, order)
        if not order:
            return self.sign * np.exp(self.smooth(t))
        binomials = np.polynomial.polynomial.polypow([1, 1], order - 1)  # Leibniz's rule for y' = y (log y)'.
        return np.sum([c * self(t, k) * self.smooth(t, order - k) for k, c in enumerate(binomials)], axis=0)


def sketch_of(model: Model, data: Measurements) -> Sketch:
    """Smooths each channel of each recording."""
    curves = [_curves(recording, data.relative) for recording in data.recordings]
    smooths = [curve.smooth for own in curves for curve in own.values()]
    span = max(recording.t[-1] - recording.t[0] for recording in data.recordings)
    omega = max(_frequency(smooths), 3 / span)
    grids, states, floors = [], [], []
    for index, (recording, own) in enumerate(zip(data.recordings, curves, strict=True)):
        t = _nodes(recording.t, model.origin, _RADIANS / omega)
        values, weights, floor = _gathered(data, recording, own, t)
        by_entry = {model.channels[channel]: curve for channel, curve in own.items()}
        x, f = (np.stack([_entry(by_entry, u, k + up, t, omega) for u, k in model.entries], axis=1) for up in (0, 1))
        envelope = abs(x[:, [model.entries.index((u, 0)) for u, _ in model.entries]]) if data.relative else 0 * x
        grids.append(Grid(t, np.full(len(t), index), values, weights, np.where(envelope > 0, envelope, np.nan)))
        states.append(np.stack([x, f]))
        floors.append(floor)
    grid = Grid(*map(np.concatenate, zip(*grids, strict=True)))
    envelope = np.nan_to_num(grid.envelope / np.fmax.reduce(grid.envelope), nan=1.0)
    x, f = np.concatenate(states, axis=1)
    peaks = np.concatenate([[omega], *(curve.peaks for curve in smooths)])
    limit = max(highest_frequency(recording.t) for recording in data.recordings)
    return Sketch(grid._replace(envelope=envelope), x, f, omega, peaks, limit, sum(floors) / (grid.weights > 0).sum())


def _curves(recording: Recording, relative: bool) -> dict[int, _Curve]:
    curves = {}
    for channel, (y, sigma) in enumerate(zip(recording.values.T, recording.sigma.T, strict=True)):
        seen = ~np.isnan(y)
        if len(np.unique(recording.t[seen])) >= LEAST_SAMPLES:
            curve = smooth(recording.t[seen], np.log(abs(y[seen])) if relative else y[seen], sigma[seen])
            curves[channel] = _Curve(curve, np.sign(y[seen][0]) * relative)
    return curves


def _frequency(smooths: Sequence[Smooth]) -> float:
    """The typical frequency of the fastest curve that stands clear of its noise, or else of the clearest."""
    found = []
    for curve in smooths:
        t = curve.start + curve.span * np.linspace(0, 1, len(curve.spline.c))
        if (size := curve(t).std()) > 0:
            found.append((size / max(curve.noise, size / 2), np.sqrt(np.mean((curve(t, 1) / size) ** 2))))
    return max(found, default=(0, 0.0))[1]


def _nodes(t: np.ndarray, origin: float | None, step: float) -> np.ndarray:
    """Sample times, thinned where they are much finer than `step`, with the gaps between them divided."""
    if origin is not None and origin > t[0]:
        raise ValueError(
            f"The conditions are at {origin:.12g}, after the first sample, {t[0]:.12g}. Give earlier ones."
        )
    t = np.unique(t if origin is None else np.append(t, origin))
    step = min(step, (t[-1] - t[0]) / _LEAST_NODES)
    if (t[-1] - t[0]) / step > MAX_NODES:
        raise ValueError(
            f"A recording spans more than the limit of about {MAX_NODES * _RADIANS / 2 / np.pi:,.0f} cycles. "
            "Use a part of it, or split it at its gaps into several recordings."
        )
    kept = np.diff(np.floor((t - t[0]) / (0.7 * step)), prepend=-1) > 0
    kept[:: len(t) // _KEPT + 1] |= len(t) <= _KEPT or kept.sum() < _KEPT
    kept[-1] = True
    t = t[kept]
    ends = np.concatenate([[0], np.cumsum(np.ceil(np.diff(t) / (1.2 * step)))])
    return np.interp(np.arange(ends[-1] + 1), ends, t)


def _gathered(
    data: Measurements, recording: Recording, curves: dict[int, _Curve], t: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The values and weights at the nodes `t`, and the sum of squares that noise would leave there."""
    nearest = np.searchsorted((t[1:] + t[:-1]) / 2, recording.t)
    values, weights, floor = np.zeros((len(t), len(data.channels))), np.zeros((len(t), len(data.channels))), 0.0
    for channel, (y, sigma) in enumerate(zip(recording.values.T, recording.sigma.T, strict=True)):
        if not (seen := ~np.isnan(y)).any():
            continue
        curve, node, y, sigma = curves.get(channel), nearest[seen], y[seen], sigma[seen]
        size = 1.0 if data.relative else y.std() or abs(y).max() or 1.0
        found = curve.smooth.noise if curve else 0.0
        noise = max(found, 0.02 * size)  # A scatter that is judged too low must not silence the other channels.
        share = (np.median(sigma) / sigma / noise / (y if data.relative else 1)) ** 2
        total = np.bincount(node, share, len(t))
        moved = y + curve(t[node]) - curve(recording.t[seen]) if curve else y
        values[:, channel] = np.bincount(node, share * moved, len(t)) / np.where(total > 0, total, 1)
        weights[:, channel] = np.sqrt(total)
        floor += np.count_nonzero(total) * (max(found, 2e-3 * size) / noise) ** 2
    return values, weights, floor


def _entry(curves: dict[tuple[int, int], _Curve], unknown: int, order: int, t: np.ndarray, omega: float) -> np.ndarray:
    """A derivative of an unknown from the nearest measured one. A lower one is guessed as for a sinusoid."""
    measured = [k for u, k in curves if u == unknown]
    if not measured:
        return np.full(len(t), np.nan)
    source = max((k for k in measured if k <= order), default=min(measured))
    if source <= order:
        return curves[unknown, source](t, order - source)
    turns = (source - order + 1) // 2
    higher = curves[unknown, source](t, order + 2 * turns - source)
    return (higher - higher.mean()) / (-(omega**2)) ** turns
