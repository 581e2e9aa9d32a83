"""By how much a test holds: a continuous function that is positive where the test is true, and negative elsewhere.

The margin of a < b is b - a. That of "and" is the least of its operands', and that of "or" the greatest, as in
constructive solid geometry (Ricci, 1973). Its zero set is the edge of the set, and its gradient is normal to that.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.equations.analysis.code import Operation, perform
from oscjax.equations.analysis.primitives import Trait
from oscjax.equations.analysis.programs import trace

_LOGIC: dict[str, Callable[..., jax.Array]] = {"and": jnp.minimum, "or": jnp.maximum, "not": jnp.negative}
_REDUCTIONS: dict[str, Callable[..., jax.Array]] = {"reduce_and": jnp.min, "reduce_or": jnp.max}
_NOT_A_TEST = (
    "A region must return one test of the point, made of <, >, <=, >=, &, | and ~, as in (x**2 + y**2 < 1) & (y > 0)."
)


@dataclasses.dataclass(frozen=True)
class _Truth:
    """An array of booleans, and their margins. None stands for those of a test that has none, such as an equality."""

    value: Any
    margin: jax.Array | None


def margins(
    test: Callable[[jax.Array], Any], point: Float[jax.Array, " axes"]
) -> tuple[Float[jax.Array, ""], Float[jax.Array, " comparisons"]]:
    """The margin of `test` at a point, and that of each comparison in it.

    >>> whole, each = margins(lambda point: (point[0] > 0) & (point[1] < 1), jnp.array([2.0, 0.5]))
    >>> float(whole), each.tolist()
    (0.5, [2.0, 0.5])
    """
    comparisons = [jnp.zeros(0, point.dtype)]

    def run(operation: Operation, operands: list[Any]) -> Any:
        values = [operand.value if isinstance(operand, _Truth) else operand for operand in operands]
        result = perform(operation, values)
        if operation.primitive.multiple_results or result.dtype != bool:
            return result
        if operation.has(Trait.COMPARISON):
            left, right = (jnp.asarray(value, point.dtype) for value in values)
            margin = right - left if operation.name in ("lt", "le") else left - right
            comparisons.append(margin.ravel())
            return _Truth(result, margin)
        return _Truth(result, _combined(operation, [_margin_of(operand, point.dtype) for operand in operands]))

    outputs = trace(test, point)(point, run=run)
    margin = outputs[0].margin if len(outputs) == 1 and isinstance(outputs[0], _Truth) else None
    if margin is None or margin.size > 1:
        raise ValueError(_NOT_A_TEST)
    return margin.reshape(()), jnp.concatenate(comparisons)


def _margin_of(operand: Any, dtype: Any) -> jax.Array | None:
    """A constant test holds, or fails, by any margin."""
    if isinstance(operand, _Truth):
        return operand.margin
    return jnp.where(operand, jnp.inf, -jnp.inf).astype(dtype) if jnp.result_type(operand).kind == "b" else None


def _combined(operation: Operation, operands: list[Any]) -> jax.Array | None:
    if any(operand is None for operand in operands):
        return None
    if operation.name in _LOGIC:
        return _LOGIC[operation.name](*operands)
    if operation.name in _REDUCTIONS:
        return _REDUCTIONS[operation.name](operands[0], axis=operation.options["axes"])
    if operation.name == "select_n":
        choice, if_false, if_true = operands
        return jnp.where(choice > 0, if_true, if_false)
    if operation.name == "convert_element_type":
        return operands[0]
    only_moves_values = operation.has(Trait.LINEAR) and operation.has(Trait.EXACT)
    return perform(operation, operands) if only_moves_values else None
