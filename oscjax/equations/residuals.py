"""`residual`: how far any function is from solving a problem."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Parameters, Scalar
from oscjax.core.results import Result
from oscjax.equations.analysis.array_unknowns import with_shapes
from oscjax.equations.analysis.complex_unknowns import with_real_unknowns
from oscjax.equations.analysis.geometry import Region, region_of
from oscjax.equations.analysis.placement import beyond_faces, placed
from oscjax.equations.derivatives import Field, Stub
from oscjax.equations.problem import (
    Params,
    Problem,
    RecordedParams,
    as_vector,
    parameter_value,
    require_known_parameters,
    require_not_hybrid,
)
from oscjax.equations.settling import settled


class Residuals(NamedTuple):
    """What `residual` returns.

    `equation` has the points' shape, and a last axis where there are several equations. `conditions` is
    `[conditions]` for an ODE; with several axes it has the points' shape first, each point moved onto the face. A
    condition on a region's boundary is taken at the points as they are, and is zero where its test fails.
    """

    equation: AnyArray
    conditions: AnyArray


def residual(
    problem: Problem, function: Callable[..., Any], /, *points: AnyArray, params: Parameters | None = None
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
    require_not_hybrid(problem)
    axes = problem.axes
    if len(points) != len(axes):
        raise ValueError(f"residual takes coordinates for {', '.join(axes)}, but was given {len(points)} arrays.")
    overrides = {name: parameter_value(name, value) for name, value in (params or {}).items()}
    problem = with_shapes(settled(problem.replace(params={**problem.params, **overrides}) if overrides else problem))
    problem = placed(problem)
    given = Params(problem.params)
    values = RecordedParams(given, given.__getitem__)
    parts = with_real_unknowns(problem)
    stay_real = () if parts is problem else parts.unknowns
    fields = [_component(function, index, problem, name in stay_real) for index, name in enumerate(problem.unknowns)]

    def equations(*point: Scalar) -> jax.Array:
        return as_vector(problem.equation_at(fields, point, values))

    def conditions(*point: Scalar) -> jax.Array:
        region = region_of(problem) if beyond_faces(problem) else None
        known = fields if region is None else [_in_region(field, region) for field in fields]
        return as_vector(problem.conditions_at(known, point, values))

    def everywhere(*coordinates: jax.Array) -> Residuals:
        of_equations = _mapped(equations, coordinates)
        if of_equations.shape[-1] == 1:
            of_equations = of_equations[..., 0]
        return Residuals(of_equations, _mapped(conditions, coordinates) if len(axes) > 1 else conditions())

    with precision.float64():
        arrays = [jnp.asarray(x) for x in points]
        dtype = jnp.result_type(*arrays, float) if precision.tracing() else float
        arrays = jnp.broadcast_arrays(*(x.astype(dtype) for x in arrays))
        if isinstance(function, Result) and not precision.tracing():
            function(*arrays)  # It refuses points outside its range, which it cannot do while it is traced.
        residuals = precision.on_host(jax.jit(everywhere)(*arrays))
    # The verb that made a result has checked the problem's own names, some of which its guess or trial alone may use.
    require_known_parameters(overrides if isinstance(function, Result) else given, values.read)
    return residuals


def _component(function: Callable[..., Any], index: int, problem: Problem, is_real: bool) -> Field:
    """The part of `function` that stands for unknown number `index`. One that `is_real` may be beside complex ones."""
    sizes = [math.prod(shape) for shape in problem.shapes]
    first = sum(sizes[:index])

    def value(*point: Scalar) -> jax.Array:
        outputs = jnp.ravel(jnp.asarray(function(*point)))
        if outputs.size != sum(sizes):
            raise ValueError(f"The function gives {outputs.size} values for {', '.join(problem.unknowns)}.")
        own = outputs[first : first + sizes[index]].reshape(problem.shapes[index])
        return own.real if is_real else own

    return Field(value, problem.axes, (0,) * len(problem.axes))


def _in_region(field: Field, region: Region) -> Stub:
    """The same function, for conditions that ask about the boundary."""

    def derivative(orders: tuple[int, ...], point: tuple[Scalar, ...]) -> Scalar:
        return dataclasses.replace(field, orders=orders)(*point)

    return Stub(derivative, field.inputs, field.orders, plain=False, region=region)


def _mapped(at_point: Callable[..., jax.Array], coordinates: Sequence[jax.Array]) -> jax.Array:
    """A function of one point at arrays of coordinates, with its values on a last axis."""
    rows = jax.vmap(at_point)(*(x.ravel() for x in coordinates))
    return rows.reshape(*coordinates[0].shape, rows.shape[1])
