"""Performing an operation so that its derivative stays finite, since one NaN would spoil a whole Jacobian."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from oscjax.core.arrays import AnyArray
from oscjax.equations.analysis.code import Operation, perform
from oscjax.equations.analysis.primitives import Trait

_NEAR_ZERO = 1e-40  # Where a root's slope is taken, when its argument is zero: steep, but with a finite square.
_MAX_DIVISOR = 1e200  # Past this a quotient is as good as zero, and the divisor's own slope may have overflowed.


def perform_with_finite_slope(
    operation: Operation, operands: Sequence[AnyArray], varying: Mapping[int, frozenset[int]]
) -> Any:
    """Like `perform`. `varying` is that of the ODE's `Classification`."""
    is_quotient = operation.name == "div" or (operation.name == "integer_pow" and operation.options["y"] < 0)
    if is_quotient and operation.reads[-1] in varying:
        divisor = operands[-1]  # One that overflows, as in 1/cosh(t), gives zero.
        divisor = jnp.where(abs(divisor) < _MAX_DIVISOR, divisor, jax.lax.stop_gradient(divisor))
        return perform(operation, [*operands[:-1], divisor])
    if operation.has(Trait.ROOT) and _depends_on_unknowns(operation.reads[0], varying):
        return _root(operation, operands)
    return perform(operation, operands)


def _depends_on_unknowns(slot: int, varying: Mapping[int, frozenset[int]]) -> bool:
    return any(argument > 0 for argument in varying.get(slot, ()))


def _root(operation: Operation, operands: Sequence[AnyArray]) -> jax.Array:
    """A root with its exact value at zero, and there the slope of a point nearby."""
    base, *exponent = operands
    nearby = perform(operation, [jnp.where(base == 0, base + _NEAR_ZERO, base), *exponent])
    if operation.name == "pow":  # The slope of x^0.99 is infinite too, but only 2.5 at _NEAR_ZERO. It takes sqrt's.
        is_gentle = (base == 0) & (exponent[0] > 1 / 2) & (exponent[0] < 1)
        nearby = jnp.where(is_gentle, jnp.sqrt(jnp.where(is_gentle, base, 1) + _NEAR_ZERO), nearby)
    at_zero = perform(operation, jax.lax.stop_gradient([jnp.zeros_like(base), *exponent]))
    return jnp.where(base == 0, nearby - jax.lax.stop_gradient(nearby) + at_zero, nearby)
