"""What `eigen` returns."""

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Inexact

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Flag, Scalar, namespace
from oscjax.core.complex_values import real_columns
from oscjax.core.formatting import complex_text, counted
from oscjax.core.records import static
from oscjax.core.results import Result, in_order
from oscjax.dynamics.eigenvalues import figures
from oscjax.numerics import chebyshev

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHUNK_ENTRIES = 2_000_000  # Coefficients that are gathered at once on the host.
_MAX_LISTED = 20  # Values that a summary spells out.
_MAX_DIGITS = 12
_TABLE_POINTS = (1001, 101, 21)  # Along each axis of `table`, for one, two and three axes.
_VISIBLE = 1e-3  # Towards infinity, tables and figures end where all shapes stay below this.
_EXTENT_POINTS = (4001, 161, 41)  # Along each axis, in the search for that place.


class Eigenmodes(Result):
    """Eigenvalues and their modes. A call gives the shapes, `[*points, modes]` or `[*points, unknowns, modes]`.

    About an equilibrium a call takes the time, and gives each mode's motion: its shape times exp(value t).

    Attributes:
        names: The unknowns.
        eigenvalue: The eigenvalue's name.
        values: The eigenvalues: real if they all are, and otherwise complex.
        errors: An estimate of each one's absolute error.
        error: The largest relative error. A value that vanishes is measured against the next one.
        shape_error: An estimate of the shapes' error, relative to their peaks.
        converged: Whether `error` meets the tolerance, and there are as many values as were asked for.
        breaks: For each axis, the ends of its elements, as offsets from `origin`. An equilibrium has no axes.
        origin: See `breaks`.
        is_open: The ends of `bounds` that stand for infinity. The shapes have decayed there.
        coefficients: A Chebyshev series in each cell. A traced call has none.
        equilibrium: The unknowns' values at rest, if the modes are about an equilibrium.
    """

    names: tuple[str, ...] = static()
    eigenvalue: str = static()
    values: Inexact[AnyArray, " modes"]
    errors: Float[AnyArray, " modes"]
    error: Scalar
    shape_error: Scalar = None
    converged: Flag
    breaks: tuple[Float[AnyArray, " breaks"], ...] = ()
    origin: Float[AnyArray, " axes"] = None
    is_open: Bool[AnyArray, "axes 2"] = None
    coefficients: Inexact[AnyArray, "*elements_and_terms unknowns modes"] = None
    equilibrium: Float[AnyArray, " unknowns"] = None

    @property
    def shapes(self) -> Inexact[AnyArray, "unknowns modes"]:
        """About an equilibrium: each unknown's amplitude in each mode, of which the largest is 1."""
        self._require_shapes()
        if self.equilibrium is None:
            raise ValueError(f"These shapes are functions: call the result with values of {', '.join(self.inputs)}.")
        return self.coefficients

    def output_names(self) -> tuple[str, ...]:
        return tuple(f"{name}_{mode}" for name in self.names for mode in range(1, len(self.values) + 1))

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The shapes. Towards an infinite end, they keep the value to which they have decayed."""
        self._require_shapes()
        coordinates = in_order(self.inputs, args, named)
        if self.is_open is not None:
            xp = jnp if precision.tracing() else np
            limits = xp.where(self.is_open, self.bounds, xp.array([[-np.inf, np.inf]]))
            coordinates = [xp.clip(xp.asarray(own), *ends) for own, ends in zip(coordinates, limits, strict=True)]
        return super().__call__(*coordinates, extrapolate=extrapolate)

    def evaluate(self, points: Float[AnyArray, "points inputs"]) -> Inexact[AnyArray, "points ... modes"]:
        xp = namespace(points)
        coefficients = xp.asarray(self.coefficients)
        if self.equilibrium is not None:
            values = coefficients[None] * xp.exp(points[:, :, None] * xp.asarray(self.values)[None, None])
        else:
            offsets = points - xp.asarray(self.origin)[None]
            located = [_located(xp.asarray(own), offsets[:, axis]) for axis, own in enumerate(self.breaks)]
            elements, places = zip(*located, strict=True)
            values = series_values(coefficients[elements], places)
        return values if len(self.names) > 1 else values[:, 0]

    def at(self, point: jax.Array) -> jax.Array:
        return self.evaluate(point[None])[0]

    def _in_chunks(self, points: Float[np.ndarray, "points inputs"]) -> Inexact[np.ndarray, "points ... modes"]:
        entries = len(points) * math.prod(np.shape(self.coefficients)[len(self.breaks) :])
        chunks = np.array_split(points, 1 + entries // _CHUNK_ENTRIES)
        return np.concatenate([self.evaluate(chunk) for chunk in chunks])

    def _require_shapes(self) -> None:
        if self.coefficients is None:
            raise ValueError("Inside jit, vmap or grad, eigen gives the values alone. For shapes, call it outside.")

    def summary(self) -> str:
        values = np.asarray(self.values)
        errors = np.asarray(self.errors, float)
        lines = [f"{counted(len(values), 'value')} of {self.eigenvalue} {self._setting()}"]
        width = len(str(min(len(values), _MAX_LISTED)))
        for number, (value, error) in enumerate(zip(values[:_MAX_LISTED], errors, strict=False), start=1):
            lines.append(f"  {number:>{width}}  {complex_text(value, _digits(value, error))}")
        if len(values) > _MAX_LISTED:
            lines.append(f"  and {len(values) - _MAX_LISTED} more, up to {complex_text(values[-1])}")
        missed = "" if self.converged else " (not converged)"
        of_shapes = "" if self.shape_error is None else f"; of the shapes {float(self.shape_error):.0e}"
        return "\n".join([*lines, f"  estimated error {float(self.error):.1e}{missed}{of_shapes}"])

    def _setting(self) -> str:
        if self.equilibrium is not None:
            pairs = zip(self.names[:_MAX_LISTED], np.asarray(self.equilibrium, float), strict=False)
            rest = ", ".join(f"{name} = {value + 0.0:.10g}" for name, value in pairs)
            return f"in exp({self.eigenvalue}*{self.inputs[0]}) about the equilibrium {rest}"
        if self.bounds is None:
            return f"for {', '.join(self.names)}"
        ranges = zip(self.inputs, np.where(self.is_open, [[-np.inf, np.inf]], self.bounds), strict=True)
        return "for " + ", ".join(f"{axis} from {low:.12g} to {high:.12g}" for axis, (low, high) in ranges)

    def extent(self) -> Float[np.ndarray, "axes 2"]:
        """The domain, without the parts towards infinity in which every shape is too small to see."""
        extent = np.array(self.bounds, float)
        if not np.any(self.is_open):
            return extent
        count = _EXTENT_POINTS[len(extent) - 1]
        origin = np.asarray(self.origin, float)
        lines = [  # Evenly spaced within each element.
            start + np.interp(np.linspace(0, len(breaks) - 1, count), np.arange(len(breaks)), breaks)
            for start, breaks in zip(origin, self.breaks, strict=True)
        ]
        is_visible = np.abs(self(*np.ix_(*lines))).reshape(*map(len, lines), -1).max(axis=-1) > _VISIBLE
        for axis, line in enumerate(lines):
            places = line[np.moveaxis(is_visible, axis, 0).reshape(count, -1).any(axis=1)]
            extent[axis] = np.where(self.is_open[axis], places[[0, -1]], extent[axis])
        return extent

    def table(self) -> dict[str, np.ndarray]:
        """The shapes as real columns: on a lattice with a column for each axis, or with a row for each unknown."""
        self._require_shapes()
        if self.equilibrium is not None:
            columns = {"unknown": np.array(self.names), "equilibrium": np.asarray(self.equilibrium)}
            shapes = {f"mode_{number}": own for number, own in enumerate(np.transpose(self.shapes), start=1)}
        else:
            lines = [np.linspace(low, high, _TABLE_POINTS[len(self.inputs) - 1]) for low, high in self.extent()]
            columns = dict(zip(self.inputs, map(np.ravel, np.meshgrid(*lines, indexing="ij")), strict=True))
            values = self(*columns.values())
            shapes = dict(zip(self.output_names(), values.reshape(len(values), -1).T, strict=True))
        return columns | real_columns(shapes)

    def plot(self) -> "Figure":
        self._require_shapes()
        values = np.asarray(self.values)
        if self.equilibrium is not None:
            return figures.equilibrium_figure(self.names, self.eigenvalue, values, np.asarray(self.shapes))
        axes = {axis: (low, high) for axis, (low, high) in zip(self.inputs, self.extent().tolist(), strict=True)}
        return figures.shapes_figure(self, axes, self.names, self.eigenvalue, values)


def series_values(
    cells: Inexact[AnyArray, "points terms ..."], places: tuple[AnyArray, ...] | list[AnyArray]
) -> AnyArray:
    """For each point the sum of its own series, at its `places` between -1 and 1; in NumPy or JAX."""
    for place in places:
        cells = chebyshev.series(cells.swapaxes(0, 1), place.reshape(-1, *[1] * (cells.ndim - 2)))
    return cells


def _located(breaks: Float[AnyArray, " breaks"], offsets: Float[AnyArray, " points"]) -> tuple[AnyArray, AnyArray]:
    """The element that holds each offset, and where in it, from -1 to 1."""
    xp = namespace(breaks, offsets)
    elements = xp.clip(xp.searchsorted(breaks, offsets, side="right") - 1, 0, len(breaks) - 2)
    widths = breaks[elements + 1] - breaks[elements]
    widths = xp.where(widths > 0, widths, np.inf)  # In float32, the ends of a narrow element may coincide.
    return elements, 2 * (offsets - breaks[elements]) / widths - 1


def _digits(value: complex, error: float) -> int:
    """How many significant digits of `value` its error leaves."""
    if not (abs(value) > error > 0):
        return _MAX_DIGITS if error == 0 else 1
    return int(np.clip(math.log10(abs(value) / error) + 1, 1, _MAX_DIGITS))
