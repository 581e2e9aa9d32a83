"""A function of one point as a function of many, with the points along the last axis of every intermediate array.

`jax.vmap` gives the same values, but moves the points to the first axis at the first matrix product or sum with a bias.
A small network then works on rows of a few dozen units, and takes about twice as long on a CPU as on rows of points.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.equations.analysis.code import Operation, perform
from oscjax.equations.analysis.primitives import facts_of
from oscjax.equations.analysis.programs import trace


@dataclasses.dataclass(frozen=True)
class _AtPoints:
    """A value that differs from point to point. Its array has one more axis, the last, than the program expects."""

    array: jax.Array


def with_points_last(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """`function` of scalars, which returns one array, for a vector of points in each argument.

    >>> with_points_last(lambda x, t: jnp.stack([x, x * t]))(jnp.arange(3.0), jnp.full(3, 2.0)).tolist()
    [[0.0, 1.0, 2.0], [0.0, 2.0, 4.0]]
    """

    def vectorized(*coordinates: Float[jax.Array, " points"]) -> Float[jax.Array, "... points"]:
        program = trace(function, *(jax.ShapeDtypeStruct((), each.dtype) for each in coordinates))
        (output,) = program(*map(_AtPoints, coordinates), run=_perform_at_points)
        return _spread(output, None, len(coordinates[0]))

    return vectorized


def _perform_at_points(operation: Operation, operands: list[Any]) -> Any:
    varies = [isinstance(operand, _AtPoints) for operand in operands]
    if not any(varies):
        return perform(operation, operands)
    if operation.name == "dot_general" and varies == [True, False] and operands[0].array.ndim == 2:
        (row_axes, matrix_axes), (batch_axes, _) = operation.options["dimension_numbers"]
        if row_axes and not batch_axes:  # A row times a matrix is the matrix's transpose times a column.
            options = operation.options | {"dimension_numbers": ((matrix_axes, row_axes), ((), ()))}
            return _AtPoints(perform(operation._replace(options=options), [operands[1], operands[0].array]))
    if facts_of(operation.name).numpy is not None:  # It acts on each entry.
        count = operands[varies.index(True)].array.shape[-1]
        return _AtPoints(perform(operation, [_spread(each, operation.types[0].shape, count) for each in operands]))

    arrays = [operand.array if isinstance(operand, _AtPoints) else operand for operand in operands]
    in_axes = [-1 if flag else None for flag in varies]
    results = jax.vmap(lambda *arrays: perform(operation, arrays), in_axes, out_axes=-1)(*arrays)
    return jax.tree.map(_AtPoints, results)


def _spread(value: Any, shape: tuple[int, ...] | None, count: int) -> jax.Array:
    """`value` as an array of `shape`, by default its own, at each of `count` points."""
    array = value.array if isinstance(value, _AtPoints) else jnp.expand_dims(value, -1)
    return jnp.broadcast_to(array, (*(array.shape[:-1] if shape is None else shape), count))
