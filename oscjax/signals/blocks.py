"""Signals that share even times, as the first pass takes them: in order of time, and scaled, a block at a time."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.signals.inputs import RawBatch
from oscjax.signals.parameters import time_origin
from oscjax.signals.time_axis import TimeAxis


class SharedTimes(NamedTuple):
    """The times of a batch: its `columns` inside the window, in order of time, and their `indices` on a lattice."""

    axis: TimeAxis
    columns: Int[np.ndarray, " samples"]
    indices: Int[np.ndarray, " samples"]

    @property
    def t0(self) -> float:
        return time_origin(self.axis.first, float(self.axis.t[-1]))

    @property
    def x_from_t0(self) -> Float[np.ndarray, " samples"]:
        return self.axis.x - (self.t0 - self.axis.first) / self.axis.span


class ScaledBlock(NamedTuple):
    """Some signals, each raw_y = low + scale · y with y from 0 to 1.

    Attributes:
        weights: 0 for a missing sample. Their mean square is 1 over the others.
        samples: The number of complete samples.
        sigma: The error bar of y where the weight is 1, or None if the residuals are to set it.
    """

    raw_y: Float[np.ndarray, "signals samples"]
    y: Float[np.ndarray, "signals samples"]
    weights: Float[np.ndarray, "#signals samples"]
    low: Float[np.ndarray, " signals"]
    scale: Float[np.ndarray, " signals"]
    samples: Int[np.ndarray, " signals"]
    sigma: Float[np.ndarray, " signals"] | None

    def weights_of(self, row: int) -> Float[np.ndarray, " samples"]:
        return self.weights[row % len(self.weights)]


def scaled_block(
    batch: RawBatch, rows: Int[np.ndarray, " signals"], columns: Int[np.ndarray, " samples"]
) -> ScaledBlock:
    """Some rows of a batch."""
    y = batch.y[rows].take(columns, axis=1)
    if batch.sigma is None:
        weights = np.ones((1, len(columns)))
    else:
        sigma_rows = batch.sigma[rows] if len(batch.sigma) > 1 else batch.sigma
        weights = 1 / sigma_rows.take(columns, axis=1)
    low = y.min(axis=1)
    scale = y.max(axis=1) - low
    if not (np.isfinite(scale).all() and np.isfinite(weights).all()):
        is_complete = np.isfinite(y + weights)
        weights = np.where(is_complete, weights, 0)
        low = y.min(axis=1, where=is_complete, initial=np.inf)
        y = np.where(is_complete, y, low[:, None])
        scale = y.max(axis=1) - low

    samples = np.count_nonzero(weights, axis=1)
    sigma = None
    if batch.sigma is not None:
        largest = weights.max(axis=1)  # Divided by it, the squares cannot overflow.
        rms = largest * np.sqrt(np.sum((weights / largest[:, None]) ** 2, axis=1) / samples)
        weights = weights / rms[:, None]
        sigma = 1 / rms / scale
    scaled = (y - low[:, None]) / scale[:, None]
    samples_of_each = np.full(len(y), samples)  # Shared weights gave one count for all.
    return ScaledBlock(y, scaled, weights, low, scale, samples_of_each, sigma)
