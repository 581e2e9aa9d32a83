"""Equations or conditions as a program of the coordinates, the values of their terms and the parameters."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import Parameters, Scalar
from oscjax.equations.analysis.geometry import Region
from oscjax.equations.analysis.programs import Program, trace
from oscjax.equations.analysis.terms import (
    Observation,
    Orders,
    Term,
    Use,
    explaining_trace_errors,
    region_for_conditions,
    stubs,
)
from oscjax.equations.problem import ONLY_REAL, Params, Problem


class Relation(NamedTuple):
    """Equations or conditions.

    `program(coordinates, values, params)` takes lists of scalars, one for each axis and one for each of `terms`, and
    the dict of parameters. It returns the list of scalar residuals. `uses[i]` are the terms that residual i reads.
    Where some unknown is an array, its terms are arrays too, and each residual is the flat form of a whole array.
    """

    terms: tuple[Term, ...]
    program: Program
    uses: tuple[tuple[int, ...], ...]

    @property
    def size(self) -> int:
        """The number of scalar residuals."""
        code = self.program.code
        return sum(math.prod(code.shapes[slot]) for slot in code.outputs)


class Signature(NamedTuple):
    """All that the tracing of a problem's function depends on, besides the function.

    Attributes:
        axes: The names of the coordinates.
        shapes: The shape of each unknown.
        keeps_arrays: Whether an array of residuals stays whole, rather than becoming one output for each entry.
        is_conditions: Whether the function gives the conditions.
        uses: Its calls of the unknowns, in order.
        parameter_shapes: The name and shape of each parameter.
        x64: Whether it is traced in float64.
        region: That of conditions which may ask about its boundary.
    """

    axes: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    keeps_arrays: bool
    is_conditions: bool
    uses: tuple[Use, ...]
    parameter_shapes: tuple[tuple[str, tuple[int, ...]], ...]
    x64: bool
    region: Region | None = None


def signature_of(problem: Problem, observation: Observation, params: Parameters) -> Signature:
    """That of a problem's equations, in the present precision."""
    return Signature(
        axes=problem.axes,
        shapes=problem.shapes,
        keeps_arrays=problem.has_arrays,
        is_conditions=False,
        uses=observation.uses,
        parameter_shapes=tuple((name, np.shape(value)) for name, value in params.items()),
        x64=precision.x64(),
    )


def relation_of(function: Callable[..., Any], signature: Signature) -> Relation:
    """Traces a problem's function, with an argument in the place of each term."""
    axes = len(signature.axes)
    used = {term for use in signature.uses for term in (use.term, *use.higher)}
    terms = tuple(sorted(used, key=lambda term: (term.unknown, term.orders, str(term.point))))

    def residuals(running: list[Scalar], values: list[Scalar], params: dict[str, Any]) -> list[jax.Array]:
        term_values = dict(zip(terms, values, strict=True))
        pending = iter(signature.uses)

        def supply(unknown: int, orders: Orders, point: tuple[Scalar, ...]) -> Scalar:
            return _taylor_polynomial(next(pending), term_values, running, point)

        fields = stubs(supply, len(signature.shapes), signature.axes, plain=False, region=signature.region)
        coordinates = () if signature.is_conditions and axes == 1 else running
        arrays = _real_arrays(function(*fields, *coordinates, Params(params)))
        if signature.keeps_arrays:
            return [array.ravel() for array in arrays]
        return [entry for array in arrays for entry in (array.ravel() if array.ndim else [array])]

    real = np.float64 if signature.x64 else np.float32
    scalar = jax.ShapeDtypeStruct((), real)
    params = {name: jax.ShapeDtypeStruct(shape, real) for name, shape in signature.parameter_shapes}
    values = [jax.ShapeDtypeStruct(signature.shapes[term.unknown], real) for term in terms]
    with explaining_trace_errors():
        program = trace(residuals, [scalar] * axes, values, params, watched=True)

    arguments_read = program.dependencies(axes + len(terms))
    uses = tuple(tuple(argument - axes for argument in sorted(read) if argument >= axes) for read in arguments_read)
    return Relation(terms, program, uses)


def terms_read(problem: Problem, observation: Observation, *, conditions: bool) -> list[list[Term]]:
    """Those that each residual of the equations, or of the `conditions`, reads. It may be an array, and complex."""
    function = problem.conditions if conditions else problem.equation
    params = {name: problem.params.get(name, 0) for name in observation.parameters}
    region = region_for_conditions(problem) if conditions else None
    signature = signature_of(problem, observation, params)
    signature = signature._replace(is_conditions=conditions, keeps_arrays=True, region=region)
    sizes = relation_of(lambda *args: jax.tree.map(jnp.abs, function(*args)), signature)
    return [[sizes.terms[index] for index in read] for read in sizes.uses]


def _taylor_polynomial(
    use: Use, values: Mapping[Term, Scalar], running: Sequence[Scalar], point: Sequence[Scalar]
) -> Scalar:
    """What a call of an unknown returns: its term's value, as a function of `point` with the right derivatives."""
    centre = [here if fixed is None else fixed for here, fixed in zip(running, use.term.point, strict=True)]
    total = values[use.term]
    for higher in use.higher:
        monomial = values[higher]
        for axis, order in enumerate(higher.orders):
            power = order - use.term.orders[axis]
            if power > 0:
                monomial *= (point[axis] - centre[axis]) ** power / math.factorial(power)
        total += monomial
    return total


def _real_arrays(residuals: Any) -> list[jax.Array]:
    """The parts of a value or a list of residuals."""
    arrays = [jnp.asarray(leaf) for leaf in jax.tree.leaves(residuals)]
    if any(map(jnp.iscomplexobj, arrays)):
        raise ValueError(f"The problem has a complex residual. {ONLY_REAL}")
    return [array.astype(float) for array in arrays]
