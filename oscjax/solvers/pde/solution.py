"""What `solve` returns for several axes."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Complex, Float, Int
from numpy.polynomial.chebyshev import chebvander
from numpy.typing import ArrayLike

from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.formatting import counted
from oscjax.core.heat_maps import draw
from oscjax.core.records import static
from oscjax.core.solutions import MAX_OVERHANG, Solution
from oscjax.numerics import chebyshev

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Places: TypeAlias = Float[AnyArray, " points"]
Indices: TypeAlias = Int[AnyArray, " points"]

_MAX_LISTED_CORNERS = 4  # That a summary spells out.
_MAX_NUMBERS_IN_NUMPY = 100_000_000  # It sums so many coefficients in about the time that JAX takes to compile.
_NUMBERS_PER_CHUNK = 1_000_000  # Few enough to stay in the cache.
_TIP_WIDTH = 1e-13  # Of the axis: rounding leaves the tip of a cell narrower than this.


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

    def evaluate(self, points: Float[AnyArray, "points axes"]) -> Any:
        xp = namespace(points)
        offsets = points - xp.asarray(self.origin)[None]
        slab_ends = xp.asarray(self.slabs)
        slab_count = len(slab_ends) - 1
        along_slabs = offsets[:, self._slab_axis]
        slab = _element_at(lambda index: slab_ends[index], slab_count, slab_count, along_slabs)
        in_slab = _in_reference(slab_ends[slab], slab_ends[slab + 1], along_slabs)

        element_counts = xp.isfinite(xp.asarray(self.breaks)).sum(axis=2) - 1
        cell_counts = element_counts.prod(axis=1)
        reference_point = [in_slab]
        cell = xp.zeros_like(slab)
        for direction, axis in enumerate(axis for axis in range(len(self.inputs)) if axis != self._slab_axis):
            count = element_counts[slab, direction]
            element, in_element = self._located(slab, in_slab, direction, count, offsets[:, axis])
            cell = cell * count + element
            reference_point.append(in_element)

        values = xp.asarray(self.coefficients)[(xp.cumsum(cell_counts) - cell_counts)[slab] + cell]
        for coordinate in reference_point:
            values = _summed(values, coordinate)
        return values if len(self.names) > 1 else values[:, 0]

    def _located(
        self, slab: Indices, in_slab: Places, direction: int, count: Indices, x: Places
    ) -> tuple[Indices, Places]:
        """Which of a slab's `count` elements along `direction` holds `x`, and where in it, from -1 to 1."""
        breaks = namespace(x).asarray(self.breaks)
        element = _element_at(lambda index: breaks[slab, direction, index], count, breaks.shape[2] - 1, x)
        return element, _in_reference(breaks[slab, direction, element], breaks[slab, direction, element + 1], x)

    def _numbers_per_point(self) -> int:
        """How many the value at one point is summed from."""
        return math.prod(self.coefficients.shape[1:])

    def _in_chunks(self, points: np.ndarray) -> np.ndarray:
        numbers = len(points) * self._numbers_per_point()
        if numbers > _MAX_NUMBERS_IN_NUMPY and jax.default_backend() != "cpu":  # On a CPU, NumPy is as fast.
            return super()._in_chunks(points)
        chunks = np.array_split(points, 1 + numbers // _NUMBERS_PER_CHUNK)
        return np.concatenate(list(map(self.evaluate, chunks)))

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
        return with_corners(super().summary(), self.inputs, self.corners)

    def plot(self) -> "Figure":
        return draw(self, np.asarray(self.residual), self.time, np.asarray(self.corners))


class MovingMeshSolution(PdeSolution):
    """A wave along one axis of space, on cells whose sides follow its kinks. A cell may start or end in a point.

    Attributes:
        displacements: How far each break has moved from its place in `breaks`, as a Chebyshev series over its slab.
    """

    displacements: Float[AnyArray, "slabs most modes"]

    def _located(
        self, slab: Indices, in_slab: Places, direction: int, count: Indices, x: Places
    ) -> tuple[Indices, Places]:
        xp = namespace(x)
        starts = xp.asarray(self.breaks)[:, direction]
        displacements = xp.asarray(self.displacements)
        basis = _basis(in_slab, displacements.shape[2])

        def break_at(index: Indices) -> Places:
            return starts[slab, index] + (displacements[slab, index] * basis).sum(axis=1)

        # A cell's tip has a value but no derivatives, so a point on it goes to the cell beside.
        length = starts[slab, count]
        margin = (_TIP_WIDTH + 4 * xp.finfo(x.dtype).eps) * length
        element = _element_at(break_at, count, starts.shape[1] - 1, xp.minimum(x + margin, length - margin))
        return element, _in_reference(break_at(element), break_at(element + 1), x)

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

    def evaluate(self, points: Float[AnyArray, "points axes"]) -> Any:
        xp = namespace(points)
        offsets = points - xp.asarray(self.origin)[None]
        time = offsets[:, self._slab_axis]
        slab_ends = xp.asarray(self.slabs)
        slab = _element_at(lambda index: slab_ends[index], len(self.amplitudes), len(self.amplitudes), time)
        exponentials = xp.exp((time - slab_ends[slab])[:, None] * xp.asarray(self.rates)[None])
        motions = (xp.asarray(self.amplitudes)[slab] * exponentials).real

        shapes = xp.asarray(self.shapes)
        element_count = xp.full_like(slab, len(shapes))
        element, in_element = self._located(slab, time, 0, element_count, offsets[:, 1 - self._slab_axis])
        basis = _basis(in_element, shapes.shape[1])
        # One mode at a time, lest all of an element's coefficients be copied for each point.
        shapes_here = sum(basis[:, mode, None, None] * shapes[element, mode] for mode in range(shapes.shape[1]))
        free = (shapes_here * motions[:, None]).sum(axis=-1)
        return super().evaluate(points) + (free if len(self.names) > 1 else free[:, 0])

    def _numbers_per_point(self) -> int:
        return super()._numbers_per_point() + math.prod(self.shapes.shape[1:])

    def described(self) -> str:
        return f"{counted(len(self.rates), 'normal mode')}, and {super().described()}"


def with_corners(summary: str, axes: tuple[str, ...], corners: Float[AnyArray, "corners axes 2"]) -> str:
    """A summary that ends with the error, followed by the regions in which that is not claimed."""
    regions = [
        ", ".join(f"{axis} from {low:.6g} to {high:.6g}" for axis, (low, high) in zip(axes, region, strict=True))
        for region in np.asarray(corners, float)
    ]
    if not regions:
        return summary
    which = "corners" if len(regions) > 1 else "a corner"
    lines = [f"{summary}, except near {which} where the conditions disagree:", *regions[:_MAX_LISTED_CORNERS]]
    if len(regions) > _MAX_LISTED_CORNERS:
        lines.append(f"and {len(regions) - _MAX_LISTED_CORNERS} more, listed in corners")
    return "\n    ".join(lines)


def _element_at(ends: Callable[[Indices], Places], count: Indices | int, max_count: int, x: Places) -> Indices:
    """Which of `count` elements holds each `x`, by a binary search of `ends(index)`."""
    xp = namespace(x)
    element = xp.zeros(x.shape, int)
    for bit in reversed(range((max_count - 1).bit_length())):
        trial = xp.minimum(element + 2**bit, count - 1)
        element = xp.where(ends(trial) <= x, trial, element)
    return element


def _in_reference(low: Places, high: Places, x: Places) -> Places:
    """Where `x` lies in its element, from -1 to 1."""
    xp = namespace(x)
    width = xp.where(high > low, high - low, xp.inf)  # Float32 may close a tiny element.
    reach = 1 + 2 * MAX_OVERHANG  # Even a rounded end of the box may be many tiny elements away.
    return xp.clip(2 * (x - low) / width - 1, -reach, reach)


def _basis(x: Places, count: int) -> Float[AnyArray, "points count"]:
    return chebyshev.basis(x, count) if isinstance(x, jax.Array) else chebvander(x, count - 1)


def _summed(coefficients: Float[AnyArray, "points modes ..."], x: Places) -> Float[AnyArray, "points ..."]:
    """Each point's own series."""
    points, modes, *others = coefficients.shape
    row = _basis(x, modes)[:, None]
    matrix = coefficients.reshape(points, modes, math.prod(others))
    product = jnp.matmul(row, matrix, precision="highest") if isinstance(x, jax.Array) else row @ matrix
    return product.reshape(points, *others)
