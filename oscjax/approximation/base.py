"""What all approximations share: the ways to call them, their errors and their summary."""

from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.approximation.figures import draw
from oscjax.approximation.holes import Holes
from oscjax.approximation.task import Task
from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Integer
from oscjax.core.measurements import is_table, named_columns
from oscjax.core.records import static
from oscjax.core.results import Result, in_order, nan_where, stacked_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KEPT_POINTS = 500  # Of the samples and of the errors: enough for a figure, and small in a file.
_KEPT_WORST_POINTS = 20  # Among those errors: the worst of each of the first outputs.
_LISTED_INPUTS = 4  # In a summary.
_LISTED_OUTPUTS = 8
_MAX_FLOAT32_CANCELLATION = 1000  # Terms that are larger than their sum by more would leave it under four digits.


class Approximation(Result):
    """A function learnt by `approximate`. With several outputs, they are the last axis of what a call returns.

    A subclass adds its fields and defines `columns` and `described`.

    Attributes:
        names: The outputs' names.
        scalar: Whether the one output has no axis of its own.
        matrix: Whether the samples' inputs came as a matrix, so that a call takes even one input as a last axis.
        domain: The box that the samples filled.
        holes: The parts of that box in which a table had no samples, or None. They count as outside the range.
        notes: What was left out of a table.
        mean_error: The mean absolute error on points that were not trained on, shaped like one point's output.
        max_error: The largest absolute error on those points.
        tested: How many such points there were.
        refitted: Whether they were held out only for that measurement, and then learnt too.
        samples: Up to 500 rows of inputs and true outputs, for the figure.
        checks: Up to 500 rows of inputs and signed errors at the test points, the worst among them.
    """

    names: tuple[str, ...] = static()
    scalar: bool = static()
    matrix: bool = static(default=False)
    domain: Float[AnyArray, "inputs 2"]
    holes: Holes | None = None
    notes: tuple[str, ...] = static(default=())
    mean_error: Float[AnyArray, "*outputs"] = None
    max_error: Float[AnyArray, "*outputs"] = None
    tested: Integer = None
    refitted: bool = static(default=False)
    samples: Float[AnyArray, "rows inputs+outputs"] = None
    checks: Float[AnyArray, "rows inputs+outputs"] = None

    def columns(self, points: Float[jax.Array, "points inputs"]) -> Float[jax.Array, "points outputs"]:
        """The outputs, with an axis even for a single one."""
        raise NotImplementedError

    def described(self) -> str:
        """The method in a few words, with any details in brackets."""
        raise NotImplementedError

    def evaluate(self, points: Float[jax.Array, "points inputs"]) -> jax.Array:
        values = self.columns(points)
        return values[:, 0] if self.scalar else values

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The values. The inputs may also come as one argument: named columns, or an array with them as last axis."""
        if len(args) == 1 and not named:
            args, named = self._unpacked(args[0])
        values = super().__call__(*args, extrapolate=extrapolate, **named)
        if self.holes is None or extrapolate:
            return values
        return self._outside_holes(values, in_order(self.inputs, args, named))

    def _outside_holes(self, values: AnyArray, columns: list[Any]) -> AnyArray:
        """`values`, unless a point lies in a hole. That raises `ValueError`, or gives NaN there under a trace."""
        holes, domain = precision.unshared((self.holes, self.domain))
        points = stacked_points(columns)
        rows = points.reshape(-1, len(columns))
        in_hole = holes.contain(rows.clip(domain[None, :, 0], domain[None, :, 1]))  # A hole goes on past a face.
        if precision.tracing():
            return nan_where(in_hole.reshape(points.shape[:-1]), values)
        if in_hole.any():
            point = zip(self.inputs, rows[in_hole.argmax()], strict=True)
            place = ", ".join(f"{name} = {value:.10g}" for name, value in point)
            raise ValueError(
                f"{place} is outside the range that was learnt: it lies in a hole between the samples. "
                "Add samples there, or pass extrapolate=True to get values with no known error."
            )
        return values

    def _unpacked(self, argument: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A call's only argument as inputs by position and by name."""
        if is_table(argument):
            return (), {name: column for name, column in named_columns(argument).items() if name in self.inputs}
        if self.matrix or len(self.inputs) > 1:
            rows = jnp.asarray(argument) if precision.tracing() else np.asanyarray(argument)
            if rows.shape[-1:] == (len(self.inputs),):
                return tuple(rows[..., index] for index in range(len(self.inputs))), {}
        return (argument,), {}

    def output_names(self) -> tuple[str, ...]:
        return self.names

    def at_rows(self, x: Float[np.ndarray, "points inputs"]) -> Float[np.ndarray, "points outputs"]:
        """The outputs at these points, in or out of bounds."""
        return self(*x.T, extrapolate=True).reshape(len(x), -1)

    def in_holes(self, x: Float[np.ndarray, "points inputs"]) -> Bool[np.ndarray, " points"]:
        """Which of these points of the domain lie in a hole between the samples."""
        return np.zeros(len(x), bool) if self.holes is None else self.holes.contain(x)

    def checked(self, task: Task, earlier: "Approximation | None" = None) -> Self:
        """A copy that holds its errors on `task.test`, or those that it had `earlier`, before it learnt that too."""
        errors = (earlier or self).at_rows(task.test.x) - task.test.y
        sizes = np.abs(errors)
        first_rows = np.arange(min(len(errors), _KEPT_POINTS - _KEPT_WORST_POINTS))
        worst_rows = sizes.argmax(axis=0)[:_KEPT_WORST_POINTS]
        by_output = sizes[:, 0] if self.scalar else sizes
        shown = task.train[:_KEPT_POINTS]
        return self.replace(
            mean_error=by_output.mean(axis=0),
            max_error=by_output.max(axis=0),
            tested=len(errors),
            refitted=earlier is not None,
            samples=np.hstack([shown.x, shown.y]),
            checks=np.hstack([task.test.x, errors])[np.union1d(first_rows, worst_rows)],
        )

    def summary(self) -> str:
        refitted = ", before a last fit to all" if self.refitted else ""
        lines = [
            f"{self.described()}, for {self._domain_in_words()}",
            f"Error on {int(self.tested):,} points that it did not train on{refitted}:",
            *self._error_lines(),
            *self.notes,
        ]
        if self.holes is not None:
            lines.append("The samples leave holes in that range, where it gives no values.")
        return "\n".join(lines)

    def _domain_in_words(self) -> str:
        if len(self.inputs) > _LISTED_INPUTS:
            return f"{len(self.inputs)} inputs"
        ranges = zip(self.inputs, self.domain, strict=True)
        return ", ".join(f"{name} from {low:.6g} to {high:.6g}" for name, (low, high) in ranges)

    def _error_lines(self) -> list[str]:
        spans = np.ptp(self.samples[:, len(self.inputs) :], axis=0)
        means = np.ravel(self.mean_error)
        maxima = np.ravel(self.max_error)
        lines = []
        for output, name in enumerate(self.names[:_LISTED_OUTPUTS]):
            share = f" ({100 * maxima[output] / spans[output]:.2g}% of its range)" if spans[output] else ""
            lines.append(f"  {name}: mean {means[output]:.3g}, largest {maxima[output]:.3g}{share}")
        if len(self.names) > _LISTED_OUTPUTS:
            lines.append(f"  and {len(self.names) - _LISTED_OUTPUTS} more outputs")
        return lines

    def plot(self, *others: "Approximation") -> "Figure":
        """The fit and its error for each output, together with `others` of the same function."""
        return draw((self, *others))


def shared_fields(task: Task, term_magnitude: float = 0.0) -> dict[str, Any]:
    """The fields of `Approximation` that `task` settles. `term_magnitude` bounds terms that cancel in an output."""
    magnitudes = np.abs(task.train.y).max(axis=0)
    cancels = magnitudes.any() and term_magnitude > _MAX_FLOAT32_CANCELLATION * magnitudes.max()
    outputs_need_x64 = precision.beyond_float32(np.zeros_like(magnitudes), magnitudes)
    inputs_need_x64 = precision.beyond_float32(task.domain[:, 0], task.domain[:, 1])
    return {
        "inputs": task.inputs,
        "names": task.names,
        "scalar": task.scalar,
        "matrix": task.matrix,
        "domain": task.domain,
        "holes": task.holes,
        "notes": task.notes,
        "needs_x64": bool(cancels or outputs_need_x64 or inputs_need_x64),
    }
