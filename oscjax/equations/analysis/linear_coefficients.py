"""The coefficients of a linear equation, and how one parameter, the eigenvalue, enters them.

A relation's program takes the coordinates, then the terms, and then the parameters in the order of their names.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Inexact

from oscjax.core.arrays import AnyArray, Parameters, Scalar
from oscjax.equations.analysis.code import MAX_CACHED_ANALYSES, WHOLE_RESIDUAL, Code, Operation, dependence, sources_of
from oscjax.equations.analysis.pointwise import Values, evaluate
from oscjax.equations.analysis.primitives import Trait
from oscjax.equations.analysis.programs import Program, trace
from oscjax.equations.analysis.switches import Kind, kind_of_switch

Powers: TypeAlias = frozenset[int] | None  # The exponents in a polynomial, or None for any other function.

MAX_DEGREE = 6  # The work of nested forward differentiation doubles with each degree.
_CONSTANT: Powers = frozenset([0])
_NOT_ANALYTIC = ("real", "imag", "conj", "complex")


def real_parts(residuals: Any) -> list[Scalar]:
    """The real part of each residual, which is all that a `Form` may hold. `whole_residuals` recovers the rest."""
    entries = [entry for leaf in jax.tree.leaves(residuals) for entry in (leaf.ravel() if np.ndim(leaf) else [leaf])]
    return [checkpoint_name(entry, WHOLE_RESIDUAL).real for entry in entries]


def whole_residuals(program: Program) -> Program:
    """The part of a relation's program that computes its residuals, as they were before any `real_parts`."""
    return program.sliced(program.code.marks.get(WHOLE_RESIDUAL))


def is_complex(program: Program) -> bool:
    """Whether any operation has a complex result."""
    return any(result.dtype.kind == "c" for operation in program.code.operations for result in operation.types)


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def powers_of(code: Code, slots: frozenset[int]) -> Powers:
    """The degrees of the monomials in `slots` that the outputs may have, if they are plainly polynomials in them."""
    powers: dict[int, Powers] = dict.fromkeys(slots, frozenset([1]))
    for operation in code.operations:
        if any(slot in powers for slot in operation.reads):
            operands = [powers.get(slot, _CONSTANT) for slot in operation.reads]
            powers.update(dict.fromkeys(operation.writes, _powers_of_result(operation, operands)))
    return union_of(powers.get(slot, _CONSTANT) for slot in code.outputs)


def union_of(summands: Iterable[Powers]) -> Powers:
    """The powers of a sum."""
    total = frozenset[int]()
    for powers in summands:
        if powers is None:
            return None
        total |= powers
    return total


def _powers_of_result(operation: Operation, operands: Sequence[Powers]) -> Powers:
    if any(result.dtype.kind not in "fc" for result in operation.types):
        return None
    if operation.has(Trait.LINEAR):
        return union_of(operands)
    if operation.has(Trait.BILINEAR):
        return functools.reduce(_product, operands)
    if operation.name == "div" and operands[1] == _CONSTANT:
        return operands[0]
    exponent = 2 if operation.name == "square" else operation.options.get("y", -1)
    if 0 <= exponent <= MAX_DEGREE:
        return functools.reduce(_product, [operands[0]] * exponent, _CONSTANT)
    return None


def _product(first: Powers, second: Powers) -> Powers:
    if first is None or second is None or max(first) + max(second) > MAX_DEGREE:
        return None
    return frozenset(map(sum, itertools.product(first, second)))


def is_analytic(code: Code, slot: int) -> bool:
    """Whether no switch, and nothing that takes a complex number apart, depends on `slot`."""
    dependent = dependence(code, [slot])
    operations = [operation for operation in code.operations if sources_of(operation, dependent)]
    return not any(kind_of_switch(operation) or operation.name in _NOT_ANALYTIC for operation in operations)


def slots_that_move_jumps(code: Code, axes: int, slots: Iterable[int]) -> frozenset[int]:
    """Those of `slots` that help to decide at which coordinates the outputs jump."""
    of_axes = dependence(code, range(axes))
    of_slots = dependence(code, slots)
    jumps = [
        operation
        for operation in code.operations
        if sources_of(operation, of_axes) and kind_of_switch(operation) not in (None, Kind.KINK)
    ]
    return frozenset[int]().union(*(sources_of(operation, of_slots) for operation in jumps))


def taylor_coefficients(
    program: Program, name: str, degree: int, point: list[Scalar], terms: list[Scalar], params: Parameters
) -> list[list[Scalar]]:
    """For each power up to `degree`, the residuals' Taylor coefficients in the parameter `name`, about its value."""

    def derivatives(order: int, value: Scalar) -> list[list[Scalar]]:
        if order == 0:
            return [program(point, terms, {**params, name: value})]
        lower, slopes = jax.jvp(functools.partial(derivatives, order - 1), (value,), (jnp.ones_like(value),))
        return [lower[0], *slopes]

    rows = enumerate(derivatives(degree, jnp.asarray(params[name])))
    return [[entry / math.factorial(order) for entry in row] if order > 1 else row for order, row in rows]


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def taylor_program(
    program: Program, name: str, degree: int, axes: int, terms: int, shapes: tuple[tuple[str, tuple[int, ...]], ...]
) -> Program:
    """The `taylor_coefficients` of a relation's `whole_residuals`, for parameters of these names and `shapes`."""
    scalar = jax.ShapeDtypeStruct((), np.float64)
    params = {key: jax.ShapeDtypeStruct(shape, np.float64) for key, shape in shapes}
    function = functools.partial(taylor_coefficients, whole_residuals(program), name, degree)
    return trace(function, [scalar] * axes, [scalar] * terms, params).sliced()


def on_unit_terms(
    program: Program, coordinates: Sequence[Values], terms: int, params: Parameters
) -> Inexact[np.ndarray, "outputs *points terms+1"]:
    """A program's outputs where one term is 1 and the others are 0, for each term in turn; and last where all are 0.

    The coordinates have a last axis of length 1. Along an axis that no output depends on, the result has length 1.
    """
    bound = _with_last_arguments(program, len(coordinates) + terms, [params[name] for name in sorted(params)])
    units = np.eye(terms, terms + 1).reshape(terms, *[1] * (np.ndim(coordinates[0]) - 1), terms + 1)
    *outputs, _ = np.broadcast_arrays(*evaluate(bound, *coordinates, *units), units[0])
    return np.stack(outputs)


def _with_last_arguments(program: Program, first_slot: int, values: Sequence[AnyArray]) -> Program:
    """`program` with the arguments from `first_slot` on held as tables."""
    code = program.code
    slots = range(first_slot, first_slot + len(values))
    held = dataclasses.replace(code, text=f"{code.text}\nholds {slots}", tables=(*code.tables, *slots))
    return program.replace(code=held, tables=(*program.tables, *(np.asarray(value, float)[()] for value in values)))
