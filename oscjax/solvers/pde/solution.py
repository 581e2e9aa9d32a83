"""What `solve` returns for several axes."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Complex, Float
from numpy.typing import ArrayLike

from oscjax.core.arrays import AnyArray, Integer, Scalar, namespace
from oscjax.core.formatting import counted
from oscjax.core.heat_maps import draw
from oscjax.core.records import static
from oscjax.core.solutions import MAX_OVERHANG, Solution
from oscjax.numerics import chebyshev

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_LISTED_CORNERS = 4  # That a summary spells out.


class PdeSolution(Solution):
    """A Chebyshev series in each cell. The box is cut into slabs along one axis, and each slab has its own mesh.

    Attributes:
        time: The name of the time axis, along which the slabs lie; None for a steady problem, cut along its first axis.
        origin: From where `slabs` and `breaks` count.
        slabs: Their ends.
        breaks: For each slab, the ends of the elements along the other axes, padded with infinity.
        coefficients: Cells and modes both run along the slabs' axis first.
        corners: The low and high ends of each region in which `error` is not claimed.
        residual: The equations' residuals on the plane that `plot` shows.
    """

    time: str | None = static()
    origin: Float[AnyArray, " axes"]
    slabs: Float[AnyArray, " slabs+1"]
    breaks: Float[AnyArray, "slabs axes-1 most"]
    coefficients: Float[AnyArray, "cells *modes unknowns"]
    corners: Float[AnyArray, "corners axes 2"]
    residual: Float[AnyArray, "across up equations"]

    @property
    def _slab_axis(self) -> int:
        return self.inputs.index(self.time) if self.time else 0

    def end_widths(self) -> Float[AnyArray, "axes 2"]:
        """Along the other axes than the slabs', the least of any slab."""
        xp = namespace(self.slabs, self.breaks)
        slab_widths = xp.diff(self.slabs)
        last = xp.isfinite(self.breaks).sum(axis=2, keepdims=True) - 1
        last_widths = xp.take_along_axis(self.breaks, last, 2) - xp.take_along_axis(self.breaks, last - 1, 2)
        first_widths = self.breaks[..., 1:2] - self.breaks[..., :1]
        others = xp.concatenate([first_widths, last_widths], axis=2).min(axis=0)
        return xp.insert(others, self._slab_axis, xp.stack([slab_widths[0], slab_widths[-1]]), axis=0)

    def evaluate(self, points: jax.Array) -> jax.Array:
        slab_axis = self._slab_axis
        other_axes = [axis for axis in range(len(self.inputs)) if axis != slab_axis]
        slab_ends = jnp.asarray(self.slabs)
        breaks = jnp.asarray(self.breaks)
        coefficients = jnp.asarray(self.coefficients)
        element_counts = jnp.isfinite(breaks).sum(axis=2) - 1
        cell_counts = element_counts.prod(axis=1)
        first_cells = jnp.cumsum(cell_counts) - cell_counts

        def at_offsets(offsets: jax.Array) -> jax.Array:
            slab_count = len(slab_ends) - 1
            slab, in_slab = _located(lambda index: slab_ends[index], slab_count, slab_count, offsets[slab_axis])
            reference_point = [in_slab]
            cell = jnp.zeros((), int)
            for direction, axis in enumerate(other_axes):
                count = element_counts[slab, direction]
                ends = functools.partial(self._break_at, slab, in_slab, direction)
                element, in_element = _located(ends, count, breaks.shape[2] - 1, offsets[axis])
                cell = cell * count + element
                reference_point.append(in_element)

            value = coefficients[first_cells[slab] + cell]
            for coordinate in reference_point:
                value = jnp.tensordot(chebyshev.basis(coordinate, len(value)), value, 1, precision="highest")
            return value if len(self.names) > 1 else value[0]

        return jax.vmap(at_offsets)(points - jnp.asarray(self.origin)[None])

    def _break_at(self, slab: Integer, in_slab: Scalar, direction: int, index: Integer) -> Scalar:
        """In one gather, since under `vmap` a whole row of `breaks` would be copied for each point."""
        return jnp.asarray(self.breaks)[slab, direction, index]

    def at(self, point: jax.Array) -> jax.Array:
        return self.evaluate(point[None])[0]

    def in_corner(self, *points: ArrayLike) -> Bool[np.ndarray, "..."]:
        """Whether each point lies in one of the `corners`, where the tolerance is not claimed."""
        stacked = np.stack(np.broadcast_arrays(*points), axis=-1)[..., None, :]
        regions = np.asarray(self.corners)
        is_within = (stacked >= regions[..., 0]) & (stacked <= regions[..., 1])
        return np.any(is_within.all(axis=-1), axis=-1)

    def described(self) -> str:
        cells, *modes, _ = np.shape(self.coefficients)
        windows = f" in {counted(len(self.slabs) - 1, 'window')} of {self.time}" if self.time else ""
        return f"polynomials of degree up to {max(modes) - 1} on {counted(cells, 'cell')}{windows}"

    def summary(self) -> str:
        regions = [self._region_text(region) for region in np.asarray(self.corners, float)]
        if not regions:
            return super().summary()
        which = "corners" if len(regions) > 1 else "a corner"
        lines = [f"{super().summary()}, except near {which} where the conditions disagree:"]
        lines += regions[:_MAX_LISTED_CORNERS]
        if len(regions) > _MAX_LISTED_CORNERS:
            lines.append(f"and {len(regions) - _MAX_LISTED_CORNERS} more, listed in corners")
        return "\n    ".join(lines)

    def plot(self) -> "Figure":
        return draw(self, np.asarray(self.residual), self.time, np.asarray(self.corners))

    def _region_text(self, region: Float[np.ndarray, "axes 2"]) -> str:
        ranges = zip(self.inputs, region, strict=True)
        return ", ".join(f"{axis} from {low:.6g} to {high:.6g}" for axis, (low, high) in ranges)


class MovingMeshSolution(PdeSolution):
    """A wave along one axis of space, on cells whose sides follow its kinks. A cell may start or end in a point.

    Attributes:
        displacements: How far each break has moved from its place in `breaks`, as a Chebyshev series over its slab.
    """

    displacements: Float[AnyArray, "slabs most modes"]

    def _break_at(self, slab: Integer, in_slab: Scalar, direction: int, index: Integer) -> Scalar:
        series = jnp.asarray(self.displacements)[slab, index]
        moved = jnp.dot(series, chebyshev.basis(in_slab, len(series)), precision="highest")
        return super()._break_at(slab, in_slab, direction, index) + moved

    def end_widths(self) -> Float[AnyArray, "axes 2"]:
        """Zero: no series holds beyond the box, since a kink may meet any face."""
        return np.zeros((len(self.inputs), 2))

    def described(self) -> str:
        return f"{super().described()}, which follow the characteristics"


class ModalSolution(PdeSolution):
    """A linear wave along one axis of space: polynomials, plus the free vibrations of its normal modes.

    In a slab, each mode adds its shape times the real part of amplitude * exp(rate * time since the slab's start).

    Attributes:
        rates: The modes' complex frequencies.
        amplitudes: For each slab.
        shapes: Chebyshev coefficients on the mesh that all slabs share.
    """

    rates: Complex[AnyArray, " vibrations"]
    amplitudes: Complex[AnyArray, "slabs vibrations"]
    shapes: Float[AnyArray, "elements modes unknowns vibrations"]

    def evaluate(self, points: jax.Array) -> jax.Array:
        slab_ends = jnp.asarray(self.slabs)
        breaks = jnp.asarray(self.breaks)[0, 0]
        shapes = jnp.asarray(self.shapes)
        slab_count = len(self.amplitudes)

        def free_vibrations(offsets: jax.Array) -> jax.Array:
            time = offsets[self._slab_axis]
            slab, _ = _located(lambda index: slab_ends[index], slab_count, slab_count, time)
            exponentials = jnp.exp(jnp.asarray(self.rates) * (time - slab_ends[slab]))
            motions = (jnp.asarray(self.amplitudes)[slab] * exponentials).real
            element, x = _located(lambda index: breaks[index], len(shapes), len(shapes), offsets[1 - self._slab_axis])

            # One row at a time, lest all of an element's coefficients be copied for each point.
            basis = chebyshev.basis(x, shapes.shape[1])
            shapes_here = sum(polynomial * shapes[element, mode] for mode, polynomial in enumerate(basis))
            value = jnp.sum(shapes_here * motions[None], axis=-1)
            return value if len(self.names) > 1 else value[0]

        return super().evaluate(points) + jax.vmap(free_vibrations)(points - jnp.asarray(self.origin)[None])

    def described(self) -> str:
        return f"{counted(len(self.rates), 'normal mode')}, and {super().described()}"


def _located(ends: Callable[[Integer], Scalar], count: Integer | int, max_count: int, x: Scalar) -> tuple[Integer, Scalar]:
    """Which of `count` elements holds `x`, by a binary search of `ends(index)`; and where in it, from -1 to 1."""
    element = jnp.zeros((), int)
    for bit in reversed(range((max_count - 1).bit_length())):
        trial = jnp.minimum(element + 2**bit, count - 1)
        element = jnp.where(ends(trial) <= x, trial, element)
    low = ends(element)
    high = ends(element + 1)
    width = jnp.where(high > low, high - low, jnp.inf)  # Float32 may close a tiny element.
    reach = 1 + 2 * MAX_OVERHANG  # Even a rounded end of the box may be many tiny elements away.
    return element, jnp.clip(2 * (x - low) / width - 1, -reach, reach)
