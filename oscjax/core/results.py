"""The base of everything that a verb returns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.checks import nearest
from oscjax.core.measurements import real_array
from oscjax.core.records import Record, static

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHUNK = 4096  # Points evaluated at once: few enough for a layer's activations to stay in a CPU's cache.
ACCELERATOR_CHUNK = 1 << 17


class Result(Record):
    """A learnt function: call it by position or by input name, with inputs that broadcast.

    A subclass adds its fields and defines `at` (or `evaluate`), `summary` and `plot`.

    Attributes:
        inputs: The names of the inputs, in calling order.
        bounds: `[inputs, 2]`, the range learnt for each input; None for a formula that extrapolates freely.
        origins: `[inputs]`: for an input that was a clock time, the Unix second from which it counts, else NaN.
        needs_x64: Whether float32 would give nonsense, as with a Unix-time origin; see `precision.beyond_float32`.
    """

    inputs: tuple[str, ...] = static()
    bounds: Any = None
    origins: Any = None
    needs_x64: bool = static(default=False)

    def at(self, point: jax.Array) -> jax.Array:
        """The value at one point, `[inputs]`."""
        raise NotImplementedError

    def evaluate(self, points: jax.Array) -> jax.Array:
        """The values at `[n, inputs]` points, with `n` as the first axis."""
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
        self, columns = precision.unshared((self, in_order(self.inputs, args, named)))
        checked = self.bounds is not None and not extrapolate
        if precision.tracing():
            return self._traced(columns, checked)
        points = np.stack(np.broadcast_arrays(*(real_array(column) for column in columns)), axis=-1)
        flat = points.reshape(-1, len(columns))
        if checked:
            self._require_inside(flat)
        with precision.float64():
            values = self._in_chunks(flat)
        return values.reshape(points.shape[:-1] + values.shape[1:])[()]

    def _traced(self, columns: Sequence[Any], checked: bool) -> jax.Array:
        if self.needs_x64:
            precision.require_x64(f"This {type(self).__name__}, whose numbers are too fine for float32,")
        points = jnp.stack(jnp.broadcast_arrays(*(jnp.asarray(column, float) for column in columns)), axis=-1)
        flat = points.reshape(-1, len(columns))
        values = _evaluate(self, flat)
        if checked:  # A factor, since `where` would leave the derivatives outside finite.
            outside = _outside(flat, jnp.asarray(self.bounds, flat.dtype)).any(axis=1)
            values *= jnp.where(outside, jnp.nan, 1).astype(values.dtype).reshape(-1, *[1] * (values.ndim - 1))
        return values.reshape(points.shape[:-1] + values.shape[1:])

    def _require_inside(self, points: np.ndarray) -> None:
        bounds = np.asarray(self.bounds, float)
        outside = _outside(points, bounds)
        if outside.any():
            row, column = divmod(int(outside.argmax()), len(self.inputs))
            raise ValueError(
                f"{self.inputs[column]} = {points[row, column]:.10g} is outside the range that was learnt, "
                f"{bounds[column, 0]:.10g} to {bounds[column, 1]:.10g}. "
                "Widen that range, or pass extrapolate=True to get values with no known error."
            )

    def _in_chunks(self, points: np.ndarray) -> np.ndarray:
        most = CHUNK if jax.default_backend() == "cpu" else ACCELERATOR_CHUNK
        size = min(precision.padded_size(len(points)), most)
        model = jax.device_put(self) if len(points) > size else self
        padded = np.pad(points, ((0, -len(points) % size if len(points) else size), (0, 0)))
        parts = [_evaluate(model, chunk) for chunk in padded.reshape(-1, size, points.shape[1])]
        return np.concatenate([np.asarray(part, float) for part in parts])[: len(points)]


@jax.jit
def _evaluate(result: Result, points: jax.Array) -> jax.Array:
    return result.evaluate(points)


def _outside(points: Any, bounds: Any) -> Any:
    """`[n, inputs]`: which coordinates are out of bounds by more than rounding, that of a float32 grid included."""
    low, high = bounds[None, :, 0], bounds[None, :, 1]
    slack = 2e-7 * (high - low) + 2 * np.finfo(points.dtype).eps.item() * (abs(low) + abs(high))
    return (points < low - slack) | (points > high + slack)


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
