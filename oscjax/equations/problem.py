"""A differential equation with its conditions, domain and parameters."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.checks import finite_ranges
from oscjax.core.measurements import real_array
from oscjax.core.results import Result
from oscjax.equations import text
from oscjax.equations.derivatives import Field, argument_names
from oscjax.equations.formulas import no_value

MAX_UNKNOWNS = 200


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Problem:
    """An equation, as text or as Python. Both become functions that return residuals, which are zero at a solution.

    Args:
        equation: Text, or `equation(*unknowns, *coordinates, p)` for one point, returning a residual or a list of
            them. Each unknown is a function of the coordinates, and `p` maps parameter names to values.
        conditions: Text, or `conditions(*unknowns, p)`, returning a list of residuals. With several axes it takes the
            coordinates too, like `equation`, and a condition holds for all values of those that it uses.
        domain: `{axis: (low, high)}`, in the order of the coordinates.
        params: `{name: value}`.
        unknowns: Their names, by default those differentiated in the text, or the first arguments of `equation`.

    >>> from oscjax import d
    >>> spring = Problem(
    ...     equation=lambda y, t, p: d(y, "t", "t")(t) + p["k"] * y(t),
    ...     conditions=lambda y, p: [y(0.0) - 1, d(y, "t")(0.0)],
    ...     domain={"t": (0, 10)},
    ...     params={"k": 4.0},
    ... )
    >>> spring.unknowns == Problem("y'' + k*y = 0", "y(0) = 1; y'(0) = 0", {"t": (0, 10)}, {"k": 4}).unknowns
    True
    """

    equation: Callable[..., Any]
    conditions: Callable[..., Any]
    domain: Mapping[str, tuple[float, float]]
    params: Mapping[str, Any]
    unknowns: tuple[str, ...]

    def __init__(
        self,
        equation: str | Sequence[str] | Callable[..., Any],
        conditions: str | Sequence[str] | Callable[..., Any] | None = None,
        domain: Mapping[str, Sequence[float]] | None = None,
        params: Mapping[str, Any] | None = None,
        unknowns: Sequence[str] | None = None,
    ) -> None:
        ranges = finite_ranges("domain", domain)
        axes, values = tuple(ranges), {name: _parameter(name, value) for name, value in (params or {}).items()}
        equation, conditions = _joined(equation), _joined(conditions or "")
        if unknowns is not None:
            names = (unknowns,) if isinstance(unknowns, str) else tuple(unknowns)
        elif isinstance(equation, str):
            names = text.unknowns_of(equation, axes, tuple(values))
        else:
            names = argument_names(equation)[: -len(axes) - 1]
        if not names:
            raise ValueError(f"The equation must be a function of the unknowns, then {', '.join(axes)}, then p.")
        if len(names) > MAX_UNKNOWNS:
            raise ValueError(f"There are {len(names)} unknowns; the limit is {MAX_UNKNOWNS}.")
        everything = [*names, *axes, *values]
        if twice := [name for name in everything if everything.count(name) > 1]:
            raise ValueError(f"{twice[0]} can be only one of an unknown, an axis and a parameter.")
        if isinstance(equation, str):
            equation = text.relations(equation, names, axes, tuple(values), False)
        if isinstance(conditions, str):
            conditions = text.relations(conditions, names, axes, tuple(values), True)
        fields = (equation, conditions, MappingProxyType(ranges), MappingProxyType(values), names)
        for field, value in zip(dataclasses.fields(self), fields, strict=True):
            object.__setattr__(self, field.name, value)

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the coordinates."""
        return tuple(self.domain)

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some arguments changed. `params` replaces all of the parameters."""
        arguments = {name: getattr(self, name) for name in ("equation", "conditions", "domain", "params", "unknowns")}
        for name in ("equation", "conditions"):
            if isinstance(arguments[name], text.Relations):
                arguments[name] = arguments[name].text
        return Problem(**arguments | changes)

    def equation_at(self, fields: Sequence[Field], point: Sequence[Any], params: Mapping[str, Any]) -> list[Any]:
        """The equations' residuals at one point, for one function for each unknown."""
        return _listed(self.equation(*fields, *point, params))

    def conditions_at(self, fields: Sequence[Field], point: Sequence[Any], params: Mapping[str, Any]) -> list[Any]:
        """The conditions' residuals. With several axes, `point` gives the place along each face."""
        return _listed(self.conditions(*fields, *(point if len(self.domain) > 1 else ()), params))


class Params(dict[str, Any]):
    """Parameters by name, with a clear error for one that is missing."""

    def __missing__(self, name: str) -> Any:
        raise ValueError(f"{no_value(name)} Give it one in params.")


class Residuals(NamedTuple):
    """What `residual` returns.

    `equation` has the points' shape, and a last axis where there are several equations. `conditions` is
    `[conditions]` for an ODE; with several axes it has the points' shape first, each point moved onto the face.
    """

    equation: Any
    conditions: Any


def residual(
    problem: Problem, function: Callable[..., Any], /, *points: Any, params: Mapping[str, Any] | None = None
) -> Residuals:
    """How far any function is from solving `problem`.

    Args:
        problem: The problem.
        function: Of one point's coordinates, returning a value, or one for each unknown. A solution will do.
        *points: Arrays of coordinates that broadcast, one for each axis.
        params: Values to use in place of some of the problem's.

    >>> decay = Problem("y' = -y", "y(0) = 1", {"t": (0, 1)})
    >>> residual(decay, lambda t: 1 - t, [0.0, 0.5]).equation.tolist()
    [0.0, -0.5]
    """
    axes, count = problem.axes, len(problem.unknowns)
    if len(points) != len(axes):
        raise ValueError(f"residual takes coordinates for {', '.join(axes)}, but was given {len(points)} arrays.")
    values = Params({**problem.params, **(params or {})})

    def component(index: int) -> Field:
        def value(*point: Any) -> jax.Array:
            outputs = jnp.ravel(jnp.asarray(function(*point)))
            if outputs.size != count:
                raise ValueError(f"The function gives {outputs.size} values for {', '.join(problem.unknowns)}.")
            return outputs[index]

        return Field(value, axes, (0,) * len(axes))

    def stacked(relations: Callable[..., list[Any]], point: Sequence[Any]) -> jax.Array:
        return as_vector(relations([component(index) for index in range(count)], point, values))

    def everywhere(*points: jax.Array) -> Residuals:
        def on_points(relations: Callable[..., list[Any]]) -> jax.Array:
            rows = jax.vmap(lambda *point: stacked(relations, point))(*(x.ravel() for x in points))
            return rows.reshape(*points[0].shape, rows.shape[1])

        equation = on_points(problem.equation_at)
        conditions = on_points(problem.conditions_at) if len(axes) > 1 else stacked(problem.conditions_at, ())
        return Residuals(equation[..., 0] if equation.shape[-1] == 1 else equation, conditions)

    with precision.float64():
        arrays = [jnp.asarray(x) for x in points]
        kind = jnp.result_type(*arrays, float) if precision.tracing() else float
        arrays = jnp.broadcast_arrays(*(x.astype(kind) for x in arrays))
        if isinstance(function, Result) and not precision.tracing():
            function(*arrays)  # Refuses points that it has not learnt.
        return precision.on_host(jax.jit(everywhere)(*arrays))


def as_vector(residuals: Sequence[Any]) -> jax.Array:
    """A list of residuals as one flat array."""
    return jnp.concatenate([jnp.ravel(jnp.asarray(entry)) for entry in residuals]) if residuals else jnp.zeros(0)


def _parameter(name: str, value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        return value.astype(jnp.result_type(value, float))
    if isinstance(value, numbers.Real):
        if not math.isfinite(value):
            raise ValueError(f"The parameter {name} is {value}.")
        return float(value)
    if isinstance(value, str) or value is None or not np.isfinite(array := real_array(value, name)).all():
        raise ValueError(f"The parameter {name} must hold finite numbers, not {value!r}.")
    return array.copy() if array.ndim else float(array)


def _joined(relations: Any) -> Any:
    if isinstance(relations, str) or callable(relations):
        return relations
    if isinstance(relations, list | tuple) and all(isinstance(line, str) for line in relations):
        return "; ".join(relations)
    raise ValueError(f"Equations and conditions are text or functions, not {relations!r}.")


def _listed(residuals: Any) -> list[Any]:
    if residuals is None:
        raise ValueError("A function of the problem returned None in place of its residuals.")
    return list(residuals) if isinstance(residuals, list | tuple) else [residuals]
