"""The solution of an ODE: a Chebyshev series in each of a row of intervals, which a user knows as windows."""

import functools
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.accuracy import error_scales
from oscjax.core.arrays import AnyArray, Flag, Integer, namespace
from oscjax.core.formatting import counted
from oscjax.core.records import static
from oscjax.core.solutions import MAX_OVERHANG, Solution
from oscjax.numerics import chebyshev
from oscjax.solvers.ode.entries import by_unknown, unknowns_among
from oscjax.solvers.ode.figure import MAX_LEGEND_ENTRIES, Curve, arrays_figure, solution_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_VALUES_IN_NUMPY = 200_000  # NumPy finds this many values in less time than XLA takes to compile.

# A table has a round number of rows that follows the oscillations, and a figure also resolves each window.
_ROW_BLOCK = 1000
_WINDOWS_PER_ROW_BLOCK = 50
_MAX_ROWS = 200_001
_MIN_PLOTTED_PER_WINDOW = 4
_MAX_PLOTTED_PER_WINDOW = 60
_MAP_POINTS = 801  # Along the axis, in the colour map of a long array: about one for each pixel.

# The residuals are kept only for the figure.
_RESIDUALS_PER_WINDOW = 16
_MAX_RESIDUALS = 2048

_MIN_PADDED_WINDOWS = 16
_MAX_PADDED_WINDOWS = 4096  # Beyond this, padding could waste more memory than a compilation is worth.
_FLOAT32_RANGE = 1e30  # Values above this, or below its reciprocal, come near float32's overflow and underflow.

_SIGNIFICANT_RATIO = 10.0  # An unknown is told from zero where it is this many times its own error.
_EVALUATION_ERROR = 4e-16  # The rounding of summing a series, which no solution is free of.

_beyond_float32 = functools.lru_cache(maxsize=1)(precision.beyond_float32)  # It takes as long as a short march.


class OdeSolution(Solution):
    """What `solve` returns for an ordinary differential equation.

    Attributes:
        orders: The order of each unknown's highest derivative in the equations.
        edges: The ends of the windows, rising. The last is repeated for windows that only pad the arrays.
        coefficients: Each window's Chebyshev series, for its range mapped to -1 to 1.
        residuals: Places between the collocation points, each with the largest residual there. None if traced.
    """

    orders: tuple[int, ...] = static()
    edges: Float[AnyArray, " windows+1"]
    coefficients: Float[AnyArray, "windows terms unknowns"]
    residuals: Float[AnyArray, "places 2"] | None = None

    @property
    def windows(self) -> Integer:
        """The number of windows in use."""
        return (self.edges < self.edges[..., -1:]).sum(axis=-1)

    def end_widths(self) -> Float[AnyArray, "1 2"]:
        xp = namespace(self.edges)
        lengths = xp.diff(self.edges)
        return xp.stack([lengths[0], lengths[self.windows - 1]])[None]

    def evaluate(self, points: Float[AnyArray, "points 1"]) -> Float[AnyArray, "points ..."]:
        values = piecewise_values(self.edges, self.coefficients, points[:, 0])
        return values[:, 0] if len(self.names) == 1 else values

    def at(self, point: jax.Array) -> jax.Array:
        return self.evaluate(jnp.asarray(point)[None])[0]

    def _in_chunks(self, points: np.ndarray) -> np.ndarray:
        if len(points) * len(self.names) <= _MAX_VALUES_IN_NUMPY:
            return self.evaluate(points)
        return super()._in_chunks(points)

    def derivative(self) -> "OdeSolution":
        """The first derivative, as a solution of its own. Its `error` is still that of the values."""
        xp = namespace(self.coefficients, self.edges)
        lengths = xp.diff(self.edges)[..., None, None]
        differentiation = np.polynomial.chebyshev.chebder(np.eye(self.coefficients.shape[-2]))
        differentiated = xp.einsum("kt,...tu->...ku", differentiation, self.coefficients)
        coefficients = differentiated * 2 / xp.where(lengths > 0, lengths, 1)
        return self.replace(names=tuple(f"{name}'" for name in self.names), coefficients=coefficients)

    def first_unknowns(self, count: int) -> "OdeSolution":
        """The solution without the later unknowns."""
        coefficients = self.coefficients[..., :count]
        return self.replace(names=self.names[:count], orders=self.orders[:count], coefficients=coefficients)

    def by_name(self, t: AnyArray) -> dict[str, AnyArray]:
        """Each unknown's values, with the axes of `t` followed by those of the unknown if it is an array."""
        return by_unknown(self.names, self(t))

    def summary(self) -> str:
        names = tuple(f"{name}{list(shape) if shape else ''}" for name, shape, _ in unknowns_among(self.names))
        return Solution.summary(self.replace(names=names))

    def described(self) -> str:
        degree = self.coefficients.shape[-2] - 1
        return f"{counted(int(self.windows), 'window')} of Chebyshev series of degree {degree}"

    def grid(self) -> tuple[np.ndarray, ...]:
        """Evenly spaced points: 1,001, or about twenty for each window."""
        low, high = self.bounds[0]
        blocks = max(1, int(self.windows) // _WINDOWS_PER_ROW_BLOCK)
        return (np.linspace(low, high, min(_ROW_BLOCK * blocks + 1, _MAX_ROWS)),)

    def plot(self) -> "Figure":
        """The solution, its residual and, for an oscillator or a system, its phase portrait. Long arrays are maps."""
        if any(math.prod(unknown.shape) > MAX_LEGEND_ENTRIES for unknown in unknowns_among(self.names)):
            low, high = self.grid()[0][[0, -1]]
            t = np.linspace(low, high, _MAP_POINTS)
            return arrays_figure(Curve(self.inputs[0], t), self.by_name(t), float(self.error), self.residuals)
        t = self._plotted_points()
        unknowns = self._curves(t)
        portrait = None
        if self.orders == (2,) or len(unknowns) > 1:
            partner = self.derivative()._curves(t)[0] if self.orders[0] >= 2 else unknowns[1]
            portrait = (unknowns[0], partner)
        return solution_figure(Curve(self.inputs[0], t), unknowns, float(self.error), self.residuals, portrait)

    def _plotted_points(self) -> Float[np.ndarray, " points"]:
        """The even points, and some in every window, so that a brief feature is drawn too."""
        count = int(self.windows)
        per_window = np.clip(_MAX_ROWS // max(count, 1), _MIN_PLOTTED_PER_WINDOW, _MAX_PLOTTED_PER_WINDOW)
        fractions = np.linspace(0, 1, per_window, endpoint=False)
        within_windows = self.edges[:count, None] + np.diff(self.edges)[:count, None] * fractions
        return np.union1d(self.grid()[0], within_windows)

    def _curves(self, t: Float[np.ndarray, " points"]) -> list[Curve]:
        values = self(t).reshape(len(t), -1)
        return [Curve(name, column) for name, column in zip(self.names, values.T, strict=True)]


def piecewise_values(
    edges: Float[AnyArray, " windows+1"],
    coefficients: Float[AnyArray, "windows terms unknowns"],
    t: Float[AnyArray, " points"],
) -> Float[AnyArray, "points unknowns"]:
    """The values of the series that an `OdeSolution` holds, in JAX if `t` is."""
    xp = namespace(t)
    edges = xp.asarray(edges)
    in_use = xp.maximum((edges < edges[-1]).sum(), 1)
    window = xp.clip(xp.searchsorted(edges, t, side="right"), 1, in_use) - 1

    low = edges[window]
    high = edges[window + 1]
    x = 2 * (t - low) / xp.where(high > low, high - low, 1) - 1
    x = xp.clip(x, -1 - 2 * MAX_OVERHANG, 1 + 2 * MAX_OVERHANG)  # Even a rounded end may be many windows away.
    coefficients = xp.asarray(coefficients)[window]
    if xp is np:  # NumPy is quickest on long, contiguous rows.
        return chebyshev.series(np.ascontiguousarray(coefficients.transpose(1, 2, 0)), x).T
    values = chebyshev.series(coefficients.transpose(1, 0, 2), x[:, None])
    return values * jnp.where(jnp.isnan(coefficients[:, 0]), jnp.nan, 1)  # No value means no derivative either.


def relative_errors(
    errors: Float[AnyArray, "intervals unknowns"], sizes: Float[AnyArray, "intervals unknowns"], may_vanish: Flag = True
) -> Float[AnyArray, " intervals"]:
    """Each interval's error in the sense of `core.accuracy`. It is infinite where it is not known.

    Args:
        errors: Each unknown's largest absolute error in each interval.
        sizes: Its largest magnitude there.
        may_vanish: Whether an unknown that never rises clear of its own error is taken for zero. That is right only
            if the errors are as small as the method can make them.
    """
    xp = namespace(errors)
    magnitudes = sizes.max(axis=0)
    is_significant = (sizes > _SIGNIFICANT_RATIO * errors).any(axis=0)
    scales = error_scales(magnitudes, ~is_significant & may_vanish)
    relative = (errors / scales[None]).max(axis=1)
    is_unknown = xp.isnan(relative) | xp.isnan(magnitudes).any()
    return xp.where(is_unknown, xp.inf, relative + _EVALUATION_ERROR)


def assemble_solution(
    labels: dict[str, Any],
    edges: Float[np.ndarray, " intervals+1"],
    coefficients: Float[np.ndarray, "intervals terms unknowns"],
    residuals: Float[np.ndarray, "intervals points 2"],
    error: float,
    tol: float,
) -> OdeSolution:
    """A solution from arrays on the host, padded so that a few more windows do not recompile the caller's code.

    `labels` holds its `inputs`, `names` and `orders`.
    """
    count = len(coefficients)
    size = precision.padded_size(count, _MIN_PADDED_WINDOWS) if count < _MAX_PADDED_WINDOWS else count
    padded_coefficients = np.zeros((size, *coefficients.shape[1:]))
    padded_coefficients[:count] = coefficients

    padded_edges = np.full(size + 1, edges[-1])
    padded_edges[:count] = edges[:count]

    low, high = float(edges[0]), float(edges[-1])
    magnitudes = abs(coefficients).max(axis=(0, 1)).tolist()
    is_out_of_range = any(value > _FLOAT32_RANGE or 0 < value < 1 / _FLOAT32_RANGE for value in magnitudes)
    return OdeSolution(
        **labels,
        bounds=np.array([[low, high]]),
        needs_x64=is_out_of_range or _beyond_float32(low, high),
        error=np.float64(error),
        converged=np.bool_(error <= tol),
        edges=padded_edges,
        coefficients=padded_coefficients,
        residuals=_worst_of_groups(residuals.reshape(-1, 2), min(_RESIDUALS_PER_WINDOW * size, _MAX_RESIDUALS)),
    )


def _worst_of_groups(residuals: Float[np.ndarray, "_ 2"], count: int) -> Float[np.ndarray, "count 2"]:
    """Exactly `count` rows: the worst of each group of neighbours, with the last row repeated to fill the groups."""
    if len(residuals) <= count:
        return residuals.take(np.arange(count), axis=0, mode="clip")
    group_size = math.ceil(len(residuals) / count)
    rows = np.minimum(np.arange(count * group_size), len(residuals) - 1)
    groups = residuals[rows].reshape(count, group_size, 2)
    return groups[np.arange(count), groups[..., 1].argmax(axis=1)]
