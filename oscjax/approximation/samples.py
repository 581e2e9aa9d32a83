"""Samples of a function, and the affine maps that bring their numbers to a size of one."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray


@dataclasses.dataclass(frozen=True)
class Samples:
    """Inputs and outputs, with a row for each sample."""

    x: Float[np.ndarray, "samples inputs"]
    y: Float[np.ndarray, "samples outputs"]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | np.ndarray) -> "Samples":
        return Samples(self.x[rows], self.y[rows])

    @property
    def inputs(self) -> int:
        """The number of inputs."""
        return self.x.shape[1]

    @property
    def outputs(self) -> int:
        """The number of outputs."""
        return self.y.shape[1]


class Moments(NamedTuple):
    """The mean and the standard deviation of each column. A constant column has a `spread` of 1."""

    mean: Float[np.ndarray, " columns"]
    spread: Float[np.ndarray, " columns"]

    def standardised(self, values: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
        """`values` in standard deviations from the mean."""
        return (values - self.mean) / self.spread


def moments_of(values: Float[np.ndarray, "rows columns"]) -> Moments:
    """The columns' moments, with no overflow on the way."""
    magnitudes = np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    scaled = values / magnitudes
    spread = magnitudes * scaled.std(axis=0)
    return Moments(magnitudes * scaled.mean(axis=0), np.where(spread > 0, spread, 1.0))


def to_unit(x: Float[AnyArray, "points inputs"], box: Float[AnyArray, "inputs 2"]) -> Float[AnyArray, "points inputs"]:
    """Points with `box` mapped to [-1, 1], in NumPy or JAX. A constant input maps to 0."""
    half_low = box[None, :, 0] / 2  # Halving first avoids overflow.
    half_high = box[None, :, 1] / 2
    is_constant = half_low == half_high
    return (x - (half_low + half_high)) / (half_high - half_low + is_constant)


def from_unit(
    unit: Float[np.ndarray, "points inputs"], box: Float[np.ndarray, "inputs 2"]
) -> Float[np.ndarray, "points inputs"]:
    """Undoes `to_unit`."""
    return (box / 2).sum(axis=1) + unit * np.ptp(box / 2, axis=1)
