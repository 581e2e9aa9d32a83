"""What `solve` returns for several axes."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.heat_maps import draw
from oscjax.core.records import static
from oscjax.core.solutions import Solution
from oscjax.numerics import chebyshev

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LISTED = 4  # Corners that a summary spells out.


class PdeSolution(Solution):
    """A Chebyshev series in each cell. The box is cut into slabs along one axis, and each slab has its own mesh.

    Attributes:
        time: The name of the time axis, along which the slabs lie; None for a steady problem, cut along its first axis.
        origin: `[axes]`, from which `slabs` and `breaks` count.
        slabs: `[slabs + 1]`, their ends.
        breaks: `[slabs, axes - 1, most + 1]`, the ends of the elements along the other axes, padded with infinity.
        coefficients: `[cells, *modes, unknowns]`. Cells and modes both run along the slabs' axis first.
        corners: `[corners, axes, 2]`, the low and high ends of each region in which `error` is not claimed.
        residual: The equations' residuals on the plane that `plot` shows.
    """

    time: str | None = static()
    origin: Any
    slabs: Any
    breaks: Any
    coefficients: Any
    corners: Any
    residual: Any

    def evaluate(self, points: jax.Array) -> jax.Array:
        first = self.inputs.index(self.time) if self.time else 0
        slabs, breaks, coefficients = map(jnp.asarray, (self.slabs, self.breaks, self.coefficients))
        counts = jnp.isfinite(breaks).sum(axis=2) - 1
        starts = jnp.cumsum(counts.prod(axis=1)) - counts.prod(axis=1)

        def one(offsets: jax.Array) -> jax.Array:
            slab, inside = _located(lambda index: slabs[index], len(slabs), len(slabs) - 1, offsets[first])
            cell, places = jnp.zeros((), int), [inside]
            for axis, x in enumerate(x for index, x in enumerate(offsets) if index != first):
                ends = lambda index, axis=axis: breaks[slab, axis, index]  # noqa: E731
                element, inside = _located(ends, breaks.shape[2], counts[slab, axis], x)
                cell, places = cell * counts[slab, axis] + element, [*places, inside]
            value = coefficients[starts[slab] + cell]
            for x in places:
                value = jnp.tensordot(chebyshev.basis(x, len(value)), value, 1, precision="highest")
            return value if len(self.names) > 1 else value[0]

        return jax.vmap(one)(points - jnp.asarray(self.origin)[None])

    def at(self, point: jax.Array) -> jax.Array:
        return self.evaluate(point[None])[0]

    def in_corner(self, *points: Any) -> Any:
        """Whether each point lies in one of the `corners`, where the tolerance is not claimed."""
        stacked = np.stack(np.broadcast_arrays(*points), axis=-1)[..., None, :]
        boxes = np.asarray(self.corners)
        return ((stacked >= boxes[..., 0]) & (stacked <= boxes[..., 1])).all(axis=-1).any(axis=-1)

    def described(self) -> str:
        cells, *modes, _ = np.shape(self.coefficients)
        windows = f" in {len(self.slabs) - 1} windows of {self.time}" if self.time else ""
        return f"polynomials of degree up to {max(modes) - 1} on {cells} cell{'s' * (cells > 1)}{windows}"

    def summary(self) -> str:
        boxes = [
            ", ".join(
                f"{axis} from {low:.6g} to {high:.6g}" for axis, (low, high) in zip(self.inputs, box, strict=True)
            )
            for box in np.asarray(self.corners, float)
        ]
        if len(boxes) > _LISTED:
            boxes[_LISTED:] = [f"and {len(boxes) - _LISTED} more, listed in corners"]
        note = f", except near {'corners' if len(boxes) > 1 else 'a corner'} where the conditions disagree:"
        return "\n    ".join([super().summary() + note * bool(boxes), *boxes])

    def plot(self) -> "Figure":
        return draw(self, np.asarray(self.residual), self.time, np.asarray(self.corners))


def _located(ends: Any, most: int, count: Any, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Which of `count` elements holds `x`, by bisection of `ends(index)`, and where in it, from -1 to 1."""
    element = jnp.zeros((), int)
    for power in reversed(range((most - 2).bit_length())):
        trial = jnp.minimum(element + 2**power, count - 1)
        element = jnp.where(ends(trial) <= x, trial, element)
    low, high = ends(element), ends(element + 1)
    return element, 2 * (x - low) / jnp.where(high > low, high - low, jnp.inf) - 1  # Float32 may close a tiny one.
