"""The division of one axis into elements."""

import dataclasses
import functools
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

Nodes: TypeAlias = tuple[float, ...]  # Points of the reference element [-1, 1]; a tuple, to serve as a cache's key.


@dataclasses.dataclass(frozen=True, eq=False)
class AxisMesh:
    """Elements along one axis.

    Attributes:
        breaks: The ends of the elements, rising, as offsets from the problem's origin.
        is_fixed: Which of them coarsening must keep: the ends of the axis, and those that the data call for.
    """

    breaks: Float[np.ndarray, " breaks"]
    is_fixed: Bool[np.ndarray, " breaks"]

    @functools.cached_property
    def widths(self) -> Float[np.ndarray, " elements"]:
        """The width of each element."""
        return np.diff(self.breaks)

    @property
    def element_count(self) -> int:
        """The number of elements."""
        return len(self.breaks) - 1

    @property
    def length(self) -> float:
        """The length of the axis."""
        return self.breaks[-1] - self.breaks[0]

    def mapped(self, nodes: Nodes) -> Float[np.ndarray, " elements*nodes"]:
        """The offsets of `nodes` in each element in turn."""
        return (self.breaks[:-1, None] + self.widths[:, None] * (np.array(nodes) + 1) / 2).ravel()

    def elements_at(self, offsets: Float[np.ndarray, " points"]) -> Int[np.ndarray, " points"]:
        """The element that holds each offset. A break belongs to the element above it."""
        return np.clip(np.searchsorted(self.breaks, offsets, "right") - 1, 0, self.element_count - 1)

    def split(self, fractions: Float[np.ndarray, " elements"] | float) -> "AxisMesh":
        """With each element cut at its fraction of its width. A fraction of 0 leaves it whole."""
        cut = np.flatnonzero(np.broadcast_to(fractions, self.widths.shape))
        if not len(cut):
            return self
        new_breaks = (self.breaks[:-1] + self.widths * fractions)[cut]
        return AxisMesh(np.insert(self.breaks, cut + 1, new_breaks), np.insert(self.is_fixed, cut + 1, False))

    def without(self, is_removed: Bool[np.ndarray, " breaks"]) -> "AxisMesh":
        """With some breaks left out."""
        if not is_removed.any():
            return self
        return AxisMesh(self.breaks[~is_removed], self.is_fixed[~is_removed])


def fixed_mesh(breaks: ArrayLike) -> AxisMesh:
    """A mesh whose breaks are all fixed. They may come in any order, and more than once."""
    distinct = np.unique(np.asarray(breaks, float))
    return AxisMesh(distinct, np.ones(len(distinct), bool))
