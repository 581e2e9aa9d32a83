"""Unknowns that are arrays: reading their shapes from the conditions, and taking them apart into scalars."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import AnyArray, Scalar
from oscjax.equations.analysis.relations import terms_read
from oscjax.equations.analysis.terms import Orders, observe
from oscjax.equations.derivatives import Stub, d
from oscjax.equations.problem import MAX_UNKNOWNS, Problem, require_not_hybrid
from oscjax.equations.text import Relations


def with_shapes(problem: Problem) -> Problem:
    """`problem`, with each unknown in the shape that a condition on it alone gives it, as `x(0.0) - x0` does.

    Shapes that were given stay as they are.
    """
    is_text = isinstance(problem.equation, Relations) and isinstance(problem.conditions, Relations)
    if is_text or problem.has_arrays or len(problem.axes) > 1:
        return problem
    observation = observe(problem, conditions=True)
    terms = {term for use in observation.uses for term in (use.term, *use.higher)}
    if sum(map(math.prod, observation.shapes)) <= len(terms):  # Scalar unknowns could meet that many conditions.
        return problem

    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(problem.unknowns, ())
    for read, shape in zip(terms_read(problem, observation, conditions=True), observation.shapes, strict=True):
        if len(read) == 1 and math.prod(shape) > 1:
            shapes[problem.unknowns[read[0].unknown]] = shape
    return problem.replace(unknowns=shapes)


def with_scalar_unknowns(problem: Problem) -> Problem:
    """The same problem with an unknown for each entry of an array, for the methods that know only scalars."""
    if not problem.has_arrays:
        return problem
    require_not_hybrid(problem)
    names = problem.entry_names
    if len(names) > MAX_UNKNOWNS:
        raise ValueError(
            f"The array unknowns have {len(names):,} entries. Only initial-value problems of an ODE, solved by the "
            f"spectral method, may have more than {MAX_UNKNOWNS}."
        )
    count = len(names)

    def of_scalars(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: function(*_joined_fields(problem, args[:count]), *args[count:])

    equation, conditions = of_scalars(problem.equation), of_scalars(problem.conditions)
    return Problem(equation, conditions, problem.domain, problem.params, names, region=problem.region)


def _joined_fields(problem: Problem, scalars: Sequence[Any]) -> list[Stub]:
    """A function for each array unknown, from one for each entry."""

    def joined(entries: Sequence[Any], shape: tuple[int, ...]) -> Stub:
        def derivative(orders: Orders, point: tuple[Scalar, ...]) -> AnyArray:
            axes = [axis for axis, order in zip(problem.axes, orders, strict=True) for _ in range(order)]
            return jnp.array([d(entry, *axes)(*point) for entry in entries]).reshape(shape)

        return Stub(derivative, problem.axes, (0,) * len(problem.axes))

    firsts = np.cumsum([0, *map(math.prod, problem.shapes)])
    return [
        joined(scalars[low:high], shape) for low, high, shape in zip(firsts, firsts[1:], problem.shapes, strict=False)
    ]
