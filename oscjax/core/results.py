"""The base of everything that a verb returns."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, finite_or_zero
from oscjax.core.checks import nearest
from oscjax.core.measurements import real_array
from oscjax.core.records import Record, static

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Points that are evaluated at once.
_CPU_CHUNK = 4096  # Few enough for a layer's activations to stay in the cache.
_ACCELERATOR_CHUNK = 1 << 17  # Enough to keep it busy.

# How far a point may lie beyond a bound and still count as inside.
_SLACK_OF_RANGE = 2e-7  # The end of a grid that was computed in float32 is off by about two of its rounding errors.
_SLACK_IN_ROUNDINGS = 2  # Of the bounds themselves, in the points' precision. This matters far from zero.


class Result(Record):
    """A learnt function: call it by position or by input name, with inputs that broadcast.

    A subclass adds its fields and defines `at` (or `evaluate`), `summary` and `plot`.

    Attributes:
        inputs: The names of the inputs, in calling order.
        bounds: The range learnt for each input; None for a formula that extrapolates freely.
        origins: For an input that was a clock time, the Unix second from which it counts, else NaN.
        needs_x64: Whether float32 would give nonsense, as with a Unix-time origin; see `precision.beyond_float32`.
    """

    inputs: tuple[str, ...] = static()
    bounds: Float[AnyArray, "inputs 2"] = None
    origins: Float[AnyArray, " inputs"] = None
    needs_x64: bool = static(default=False)

    def at(self, point: Float[jax.Array, " inputs"]) -> Float[jax.Array, "..."]:
        """The value at one point."""
        raise NotImplementedError

    def evaluate(self, points: Float[jax.Array, "points inputs"]) -> Float[jax.Array, "points ..."]:
        """The values at many points."""
        return jax.vmap(self.at)(points)

    def output_names(self) -> tuple[str, ...]:
        """A name for each number that `at` returns."""
        return ("y",)

    def summary(self) -> str:
        """A few lines for a person to read."""
        return f"{type(self).__name__} of {', '.join(self.inputs)}"

    def plot(self) -> "Figure":
        """A Matplotlib figure of the result."""
        raise NotImplementedError

    def __repr__(self) -> str:
        try:
            return self.summary()
        except (TypeError, ValueError, IndexError):  # Transforms put tracers, batches or axes in place of the arrays.
            return super().__repr__()

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The values, in the inputs' broadcast shape: NumPy float64 outside a trace.

        Outside `bounds` this raises `ValueError`, or gives NaN under a trace, unless `extrapolate` is set.
        """
        result = precision.unshared(self)
        points = stacked_points(precision.unshared(in_order(self.inputs, args, named)))
        rows = points.reshape(-1, len(self.inputs))
        is_bounded = self.bounds is not None and not extrapolate
        values = result._traced_values(rows, is_bounded) if precision.tracing() else result._values(rows, is_bounded)
        shaped = values.reshape(points.shape[:-1] + values.shape[1:])
        return shaped[()] if isinstance(shaped, np.ndarray) else shaped  # A number, where the shape is ().

    def _values(self, points: Float[np.ndarray, "points inputs"], is_bounded: bool) -> Float[np.ndarray, "points ..."]:
        if is_bounded:
            self._require_inside(points)
        with precision.float64():
            return self._in_chunks(points)

    def _traced_values(
        self, points: Float[jax.Array, "points inputs"], is_bounded: bool
    ) -> Float[jax.Array, "points ..."]:
        if self.needs_x64:
            precision.require_x64(f"This {type(self).__name__}, whose numbers are too fine for float32,")
        values = _evaluate(self, points)
        if not is_bounded:
            return values
        is_outside = are_outside(points, jnp.asarray(self.bounds, points.dtype))
        return nan_where(is_outside.any(axis=1), values)

    def _require_inside(self, points: Float[np.ndarray, "points inputs"]) -> None:
        bounds = np.asarray(self.bounds, float)
        is_outside = are_outside(points, bounds)
        if is_outside.any():
            row, column = np.unravel_index(is_outside.argmax(), is_outside.shape)
            raise ValueError(
                f"{self.inputs[column]} = {points[row, column]:.10g} is outside the range that was learnt, "
                f"{bounds[column, 0]:.10g} to {bounds[column, 1]:.10g}. "
                "Widen that range, or pass extrapolate=True to get values with no known error."
            )

    def _in_chunks(self, points: Float[np.ndarray, "points inputs"]) -> Float[np.ndarray, "points ..."]:
        """`evaluate`, compiled for a few sizes of chunk. A subclass that is faster in NumPy overrides this."""
        count, inputs = points.shape
        max_size = _CPU_CHUNK if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK
        size = min(precision.padded_size(count), max_size)
        chunks = max(math.ceil(count / size), 1)  # Even no points need one, which tells the shape of a value.
        padded = np.pad(points, ((0, chunks * size - count), (0, 0)))

        on_device = jax.device_put(self) if chunks > 1 else self  # The weights are copied only once.
        parts = [_evaluate(on_device, chunk) for chunk in padded.reshape(chunks, size, inputs)]
        return np.concatenate([np.asarray(part, float) for part in parts])[:count]


@jax.jit
def _evaluate(result: Result, points: Float[jax.Array, "points inputs"]) -> Float[jax.Array, "points ..."]:
    return result.evaluate(points)


def are_outside(
    points: Float[AnyArray, "points inputs"], bounds: Float[AnyArray, "inputs 2"]
) -> Bool[AnyArray, "points inputs"]:
    """Which coordinates are out of bounds by more than rounding."""
    low = bounds[None, :, 0]
    high = bounds[None, :, 1]
    rounding = np.finfo(points.dtype).eps.item() * (abs(low) + abs(high))
    slack = finite_or_zero(_SLACK_OF_RANGE * (high - low) + _SLACK_IN_ROUNDINGS * rounding)  # None if a range is open.
    return (points < low - slack) | (points > high + slack)


def stacked_points(columns: Sequence[Any]) -> Float[AnyArray, "... inputs"]:
    """A call's values, broadcast and stacked along a last axis: in JAX under a trace, and else in NumPy float64."""
    if precision.tracing():
        return jnp.stack(jnp.broadcast_arrays(*(jnp.asarray(column, float) for column in columns)), axis=-1)
    return np.stack(np.broadcast_arrays(*map(real_array, columns)), axis=-1)


def nan_where(is_unknown: Bool[jax.Array, "*points"], values: Float[jax.Array, "..."]) -> Float[jax.Array, "..."]:
    """`values`, whose first axes are the points, with NaN at some. Unlike with `where`, derivatives are NaN too."""
    factors = jnp.where(is_unknown, jnp.nan, 1).astype(values.dtype)
    value_axes = range(factors.ndim, values.ndim)
    return values * jnp.expand_dims(factors, tuple(value_axes))


def in_order(inputs: tuple[str, ...], args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """A call's values, by position and by name, in the order of `inputs`."""
    given = dict(zip(inputs, args, strict=False))
    for name, value in named.items():
        if name not in inputs:
            raise ValueError(f"There is no input {name!r}. {nearest(name, inputs)}")
        if name in given:
            raise ValueError(f"The input {name!r} is given twice.")
        given[name] = value
    if len(args) > len(inputs) or len(given) < len(inputs):
        raise ValueError(f"The inputs are {', '.join(inputs)}, but {len(args) + len(named)} values were given.")
    return [given[name] for name in inputs]
