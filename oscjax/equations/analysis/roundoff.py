"""A running error bound (Higham, Accuracy and Stability of Numerical Algorithms, section 3.3).

To first order, a result's error is each operand's error times the slope, plus the operation's own rounding. All bounds
here are in units of EPS. Constants and the axis count as exact.
"""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from oscjax.core.arrays import AnyArray
from oscjax.equations.analysis.code import Code, Operation, perform
from oscjax.equations.analysis.primitives import Trait
from oscjax.equations.analysis.slopes import perform_with_finite_slope
from oscjax.equations.analysis.switches import on_branch_of_kink

_SUMS = ("add", "add_any", "sub", "neg")


def roundoff_bounds(
    code: Code,
    values: Mapping[int, AnyArray],
    given: Mapping[int, AnyArray],
    varying: Mapping[int, frozenset[int]],
    kink_modes: Mapping[tuple[int, ...], AnyArray],
) -> dict[int, AnyArray]:
    """The bound for each varying slot.

    Args:
        code: The operations.
        values: The value of each slot.
        given: The bounds of the arguments that are not exact.
        varying: As in the ODE's `Classification`.
        kink_modes: The mode of each kink that is held, by the slots that it writes.
    """
    bounds = dict(given)
    for operation in code.operations:
        if not any(slot in varying for slot in operation.writes):
            continue
        if operation.writes in kink_modes:
            first = bounds.get(operation.reads[0], 0.0)
            second = bounds.get(operation.reads[-1], 0.0)
            bounds[operation.writes[0]] = on_branch_of_kink(operation, kink_modes[operation.writes], first, second)
            continue

        operands = [values[slot] for slot in operation.reads]
        inherited = [
            _propagated(operation, operands, position, bounds[slot], varying)
            for position, slot in enumerate(operation.reads)
            if slot in bounds and position not in _helper_positions(operation)
        ]
        for index, slot in enumerate(operation.writes):
            if slot in varying:
                bounds[slot] = _total(operation, values[slot], [errors[index] for errors in inherited])
    return bounds


def _helper_positions(operation: Operation) -> range:
    """The operands of a linear solve, such as its LU factors, that are neither the matrix nor the right-hand side.

    JAX differentiates the solution implicitly, and fails if asked to vary one of these alone.
    """
    if operation.name != "custom_linear_solve":
        return range(0)
    counts = operation.options["const_lengths"]
    return range(counts.matvec, sum(counts))


def _total(operation: Operation, result: AnyArray, inherited: Sequence[AnyArray]) -> jax.Array:
    parts = list(inherited) if operation.has(Trait.EXACT) else [abs(result), *inherited]
    if not parts:
        return jnp.zeros_like(abs(result))
    return functools.reduce(jax.lax.add, parts)


def _propagated(
    operation: Operation,
    operands: Sequence[AnyArray],
    position: int,
    bound: AnyArray,
    varying: Mapping[int, frozenset[int]],
) -> list[AnyArray]:
    """The error in each result that is due to the operand at `position`, whose own error is within `bound`."""
    if operation.name in _SUMS:
        return [jnp.broadcast_to(bound, operation.types[0].shape)]
    if operation.has(Trait.BILINEAR):
        factors = [bound if other == position else abs(operand) for other, operand in enumerate(operands)]
        return [perform(operation, factors)]

    def results(operand: AnyArray) -> list[AnyArray]:
        changed = [*operands[:position], operand, *operands[position + 1 :]]
        return jax.tree.leaves(perform_with_finite_slope(operation, changed, varying))

    _, changes = jax.jvp(results, (operands[position],), (bound.astype(operands[position].dtype),))
    return [abs(change) if slot in varying else None for slot, change in zip(operation.writes, changes, strict=True)]
