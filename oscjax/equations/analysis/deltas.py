"""The delta functions in a traced equation: the equation without them, and the argument and weight of each.

A residual is r + Σ w_k δ(g_k). Where g_k has a simple zero at x = a, that term is w_k δ(x - a) / |g_k'(a)|.

`arguments`, `weights` and `places` take a program and then the arguments that it is called with. Each gives a list with
an entry for each of `deltas_in`, in the shape of that delta's argument. They trace, so derivatives pass through them.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import AnyArray, PyTree, Scalar
from oscjax.equations.analysis.code import (
    MAX_CACHED_ANALYSES,
    Code,
    Operation,
    backward_slice,
    dependence,
    is_affine,
    perform,
)
from oscjax.equations.analysis.programs import Program
from oscjax.equations.dirac import DELTA


class Place(NamedTuple):
    """Where a delta's argument is zero along the axis with the number `axis`, and the argument's `slope` along it."""

    axis: int
    coordinate: AnyArray
    slope: AnyArray


def deltas_in(code: Code) -> tuple[Operation, ...]:
    """The delta functions, in the order of the code."""
    return tuple(operation for operation in code.operations if operation.primitive is DELTA)


def is_linear_in_deltas(code: Code) -> bool:
    """Whether each delta is only multiplied by a weight, and not by another delta nor put into a function."""
    slots = frozenset(operation.writes[0] for operation in deltas_in(code))
    return is_affine(with_zero_deltas(code), slots)


def without_deltas(program: Program) -> Program:
    """The equation that holds away from the deltas. It takes the same arguments."""
    if not deltas_in(program.code):
        return program
    return program.replace(code=with_zero_deltas(program.code))


def arguments(program: Program, *args: PyTree) -> list[jax.Array]:
    """Each g_k."""
    slots = [operation.reads[0] for operation in deltas_in(program.code)]
    return program.replace(code=with_zero_deltas(program.code)).sliced(slots)(*args)


def with_strengths(program: Program, strengths: Sequence[AnyArray], *args: PyTree) -> list[jax.Array]:
    """The residuals, with these numbers in the place of the deltas."""
    by_slot = {operation.writes: value for operation, value in zip(deltas_in(program.code), strengths, strict=True)}

    def run(operation: Operation, operands: list[Any]) -> Any:
        return by_slot[operation.writes] if operation.primitive is DELTA else perform(operation, operands)

    return program(*args, run=run)


def weights(program: Program, *args: PyTree) -> list[list[jax.Array]]:
    """For each residual, each w_k. The axes of a delta's argument come after any of the residual."""
    zeros = [jnp.zeros(operation.types[0].shape, operation.types[0].dtype) for operation in deltas_in(program.code)]
    return jax.jacfwd(lambda strengths: with_strengths(program, strengths, *args))(zeros)


def places(program: Program, coordinates: Sequence[Scalar], values: Sequence[AnyArray], params: PyTree) -> list[Place]:
    """Each a, for arguments that are linear in one axis. Any `coordinates` and `values` will do.

    Raises `ValueError` for any other argument.
    """
    axes = axis_of_each(program.code, len(coordinates), len(values))
    origin = [jnp.zeros_like(coordinate, float) for coordinate in coordinates]
    ones = [jnp.ones_like(zero) for zero in origin]
    offsets, slopes = jax.jvp(lambda point: arguments(program, point, list(values), params), (origin,), (ones,))
    return [Place(axis, -offset / slope, slope) for axis, offset, slope in zip(axes, offsets, slopes, strict=True)]


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def with_zero_deltas(code: Code) -> Code:
    zeros = {delta.writes[0]: np.zeros(delta.types[0].shape, delta.types[0].dtype) for delta in deltas_in(code)}
    return dataclasses.replace(
        code,
        text=f"{code.text}\nwith zero deltas",
        operations=tuple(operation for operation in code.operations if operation.primitive is not DELTA),
        fixed=code.fixed | zeros,
    )


def axis_of_each(code: Code, axes: int, terms: int) -> list[int]:
    sources = dependence(code, range(axes + terms))
    found = []
    for operation in deltas_in(code):
        read = sources.get(operation.reads[0], frozenset())
        if len(read) != 1 or min(read) >= axes or not is_affine(backward_slice(code, operation.reads), read):
            raise ValueError("Here the argument of a delta function must be linear in one axis, as in delta(x - a).")
        found.append(min(read))
    return found
