"""What all approximations share: their errors, summary and figure."""

from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from oscjax.approximation.samples import Task
from oscjax.core import precision
from oscjax.core.measurements import is_table
from oscjax.core.records import static
from oscjax.core.results import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS_KEPT = 500
_OUTPUTS_LISTED = 8


class Approximation(Result):
    """A function learnt by `approximate`. With several outputs, they are the last axis of what a call returns.

    Attributes:
        names: The outputs' names.
        scalar: Whether the one output has no axis of its own.
        matrix: Whether the samples' inputs came as a matrix, so that a call takes even one input as a last axis.
        domain: `[inputs, 2]`, the box that the samples filled.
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
    domain: Any
    mean_error: Any = None
    max_error: Any = None
    tested: Any = None
    refitted: bool = static(default=False)
    samples: Any = None
    checks: Any = None

    def columns(self, points: jax.Array) -> jax.Array:
        """`[n, outputs]` at `[n, inputs]` points."""
        raise NotImplementedError

    def described(self) -> str:
        """The method in a few words."""
        raise NotImplementedError

    def evaluate(self, points: jax.Array) -> jax.Array:
        values = self.columns(points)
        return values[:, 0] if self.scalar else values

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The values. The inputs may also come as one argument: named columns, or an array with them as last axis."""
        if len(args) == 1 and not named:
            (rows,) = args
            if is_table(rows):
                args, named = (), {str(key): rows[key] for key in rows.keys() if str(key) in self.inputs}  # noqa: SIM118
            elif (self.matrix or len(self.inputs) > 1) and np.shape(rows := _as_array(rows))[-1:] == (
                len(self.inputs),
            ):
                args = tuple(rows[..., place] for place in range(len(self.inputs)))
        return super().__call__(*args, extrapolate=extrapolate, **named)

    def output_names(self) -> tuple[str, ...]:
        return self.names

    def at_rows(self, x: np.ndarray) -> np.ndarray:
        """`[n, outputs]` at `[n, inputs]` points, in or out of bounds."""
        return self(*x.T, extrapolate=True).reshape(len(x), -1)

    def checked(self, task: Task, earlier: "Approximation | None" = None) -> Self:
        """A copy that holds its errors on `task.test`, or those that it had `earlier`, before it learnt that too."""
        errors = (earlier or self).at_rows(task.test.x) - task.test.y
        sizes, shape = np.abs(errors), () if self.scalar else (-1,)
        kept = np.union1d(np.arange(min(len(errors), _POINTS_KEPT - 20)), sizes.argmax(axis=0)[:20])
        shown = task.train[:_POINTS_KEPT]
        return self.replace(
            mean_error=sizes.mean(axis=0).reshape(shape)[()],
            max_error=sizes.max(axis=0).reshape(shape)[()],
            tested=len(errors),
            refitted=earlier is not None,
            samples=np.hstack([shown.x, shown.y]),
            checks=np.hstack([task.test.x, errors])[kept],
        )

    def summary(self) -> str:
        spans = [
            f"{name} from {low:.6g} to {high:.6g}" for name, (low, high) in zip(self.inputs, self.domain, strict=True)
        ]
        refitted = ", before a last fit to all" * self.refitted
        lines = [
            f"{self.described()}, for {', '.join(spans) if len(spans) <= 4 else f'{len(spans)} inputs'}",
            f"Error on {int(self.tested):,} points that it did not train on{refitted}:",
        ]
        ranges = np.ptp(self.samples[:, len(self.inputs) :], axis=0)
        for name, mean, most, span in zip(
            self.names, np.ravel(self.mean_error), np.ravel(self.max_error), ranges, strict=True
        ):
            share = f" ({100 * most / span:.2g}% of its range)" if span else ""
            lines.append(f"  {name}: mean {mean:.3g}, largest {most:.3g}{share}")
        hidden = len(self.names) - _OUTPUTS_LISTED
        return "\n".join(lines[: 2 + _OUTPUTS_LISTED] + [f"  and {hidden} more outputs"] * (hidden > 0))

    def plot(self, *others: "Approximation") -> "Figure":
        """The fit and its error for each output, together with `others` of the same function."""
        from oscjax.approximation.figures import draw

        return draw((self, *others))


def _as_array(values: Any) -> Any:
    return jax.numpy.asarray(values) if precision.tracing() else np.asanyarray(values)


def shared_fields(task: Task, magnitude: float = 0.0) -> dict[str, Any]:
    """The fields of `Approximation` that `task` settles. `magnitude` bounds terms that cancel in an output."""
    sizes = np.abs(task.train.y).max(axis=0)
    too_fine = magnitude > 1000 * sizes.max() > 0 or precision.beyond_float32(0 * sizes, sizes)
    return {
        "inputs": task.inputs,
        "names": task.names,
        "scalar": task.scalar,
        "matrix": task.matrix,
        "domain": task.domain,
        "needs_x64": bool(too_fine or precision.beyond_float32(*task.domain.T)),
    }
