"""The parts of a table's bounding box that hold no samples, where an approximation has no known error."""

import numpy as np
from jaxtyping import Bool, Float

from oscjax.approximation.warps import Warps, warped
from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.records import Record

_NUMBERS_AT_ONCE = 1 << 20  # On the host, points are tested in blocks of 8 MB.


class Holes(Record):
    """A union of ellipsoids along the axes of the warped inputs.

    Attributes:
        warps: Those that spread the samples out, or None.
        centres: Each ellipsoid's centre.
        inverse_radii: The inverses of its semi-axes. Zero makes it hold for every value of that input.
    """

    warps: Warps | None
    centres: Float[AnyArray, "holes inputs"]
    inverse_radii: Float[AnyArray, "holes inputs"]

    def contain(self, points: Float[AnyArray, "points inputs"]) -> Bool[AnyArray, " points"]:
        """Which points lie in a hole, in NumPy or JAX."""
        if namespace(points) is not np:
            return self._contain(points)
        blocks = np.array_split(points, 1 + len(points) * self.centres.size // _NUMBERS_AT_ONCE)
        return np.concatenate([self._contain(block) for block in blocks])

    def _contain(self, points: Float[AnyArray, "points inputs"]) -> Bool[AnyArray, " points"]:
        offsets = warped(points, self.warps)[:, None] - self.centres[None]
        return (((offsets * self.inverse_radii[None]) ** 2).sum(axis=2) < 1).any(axis=1)
