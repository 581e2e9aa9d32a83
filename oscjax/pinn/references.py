"""The option `reference`: a known solution, which is only watched. It never starts, steers or stops a training."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.accuracy import error_scales
from oscjax.core.arrays import AnyArray, Scalar
from oscjax.core.measurements import values_at
from oscjax.core.records import Record
from oscjax.equations.analysis.geometry import region_of, surveyed
from oscjax.equations.problem import Problem
from oscjax.equations.text import formula
from oscjax.pinn.operators import Function
from oscjax.pinn.points import Bounds, Points, measurements, spread

_POINTS = 2048  # At which a function is compared.


class Reference(Record):
    """Values of the true solution. NaN marks one that is not known."""

    points: Points
    values: Float[AnyArray, "points unknowns"]

    def error(self, function: Function, bounds: Bounds) -> Scalar:
        """The largest error of `function` within `bounds`, measured as a solution's `error` is."""
        points, values = (jnp.asarray(array, float) for array in precision.unshared((self.points, self.values)))
        is_inside = ((points >= bounds[None, :, 0]) & (points <= bounds[None, :, 1])).all(axis=1)
        errors = abs(jax.vmap(lambda point: function(*point))(points) - values)
        errors = jnp.where(is_inside[:, None] & ~jnp.isnan(values), errors, 0)
        return (errors.max(axis=0) / error_scales(abs(jnp.nan_to_num(values)).max(axis=0))).max()


def reference_of(given: Any, problem: Problem) -> Reference | None:
    """From a formula, a function or a solution, or from samples as the option `data` takes them."""
    if given is None:
        return None
    if isinstance(given, tuple | list):
        points, values = measurements(problem, given, "reference")
    else:
        points = spread(np.array(list(problem.domain.values())), _POINTS)
        if problem.region is not None:
            with jax.core.eval_context():
                points = surveyed(region_of(problem)).inside[:_POINTS]
        values = reference_values(given, problem, points)
    return Reference(points=points, values=values)


def reference_values(
    given: str | Callable[..., Any], problem: Problem, points: Points
) -> Float[AnyArray, "points unknowns"]:
    """A reference that is a formula or a function, at `points`."""
    if isinstance(given, str):
        params = {name: value for name, value in problem.params.items() if not np.ndim(value)}
        with precision.float64():
            values = precision.on_host(formula(given, (*problem.axes, *params))(*points.T, *params.values()))
    elif not callable(given):
        raise ValueError(f"reference is a formula, a function, a solution or samples, not {given!r:.40}.")
    elif precision.tracing():
        values = jnp.asarray(given(*points.T))
        values = values if len(values) == len(points) else values.T
    else:
        with precision.float64():
            values = values_at(given, points, "reference")
    if np.size(values) != len(points) * len(problem.unknowns):
        raise ValueError(f"reference must give one value for each of {', '.join(problem.unknowns)}.")
    return values.reshape(len(points), -1)
