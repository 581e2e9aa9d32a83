"""Many partial derivatives of a JAX function in one pass: Taylor mode (Griewank and Walther, 2008, chapter 13).

Nested `jax.jvp` doubles the work with each order. Here every intermediate value carries just the derivatives that are
wanted, so a network's matrix product is done once for each of them. The values are those of `jax.grad`, and the pass
is itself JAX: it can be compiled, batched and differentiated.

`jax.experimental.jet` follows one direction only, and refuses primitives that it has no rule for.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.equations.analysis.code import Operation, perform
from oscjax.equations.analysis.primitives import Trait, facts_of
from oscjax.equations.analysis.programs import trace
from oscjax.equations.analysis.vectorizing import with_points_last

Orders = tuple[int, ...]  # A multi-index: how often to differentiate along each axis.

_OTHER_ELEMENTWISE = ("integer_pow", "round", "convert_element_type")  # Those that the table has no NumPy form for.


@dataclasses.dataclass(frozen=True)
class _Expansion:
    """An intermediate value, and those of its derivatives that are not plainly zero."""

    value: Any
    derivatives: dict[Orders, Any]

    def get(self, orders: Orders) -> Any:
        """A derivative, which may be the zeroth, or None for zero."""
        return self.derivatives.get(orders) if any(orders) else self.value


def partial_derivatives(
    function: Callable[..., jax.Array], point: Float[jax.Array, " axes *points"], wanted: Iterable[Orders]
) -> dict[Orders, jax.Array]:
    """The derivatives `wanted` of `function(*point)`, which returns one array.

    If `point` has a second axis, of many points, the derivatives have that as their last. That is faster than `vmap`.

    >>> found = partial_derivatives(lambda x, t: x**3 * t, jnp.array([2.0, 5.0]), [(2, 0), (1, 1)])
    >>> float(found[2, 0]), float(found[1, 1])
    (60.0, 12.0)
    """
    wanted = list(wanted)
    indices = sorted({lower for orders in wanted for lower in _up_to(orders) if any(lower)})
    coordinates = list(point)
    if point.ndim > 1:
        function = with_points_last(function)
    if not indices:
        return dict.fromkeys(wanted, function(*coordinates))

    inputs = []
    for axis, coordinate in enumerate(coordinates):
        unit = tuple(int(other == axis) for other in range(len(coordinates)))
        inputs.append(_Expansion(coordinate, {unit: jnp.ones_like(coordinate)} if unit in indices else {}))
    (output,) = trace(function, *coordinates)(*inputs, run=functools.partial(_propagate, indices))
    output = output if isinstance(output, _Expansion) else _Expansion(output, {})
    found = {orders: output.get(orders) for orders in wanted}
    return {orders: jnp.zeros_like(output.value) if value is None else value for orders, value in found.items()}


def _up_to(orders: Orders) -> Iterator[Orders]:
    """All multi-indices that are nowhere above `orders`."""
    return itertools.product(*(range(order + 1) for order in orders))


def _splits(orders: Orders) -> Iterator[tuple[int, Orders, Orders]]:
    """The terms of Leibniz's rule: a binomial coefficient, and the orders of the left and of the right factor."""
    for left in _up_to(orders):
        right = tuple(total - part for total, part in zip(orders, left, strict=True))
        yield math.prod(map(math.comb, orders, left)), left, right


def _total(parts: list[Any]) -> Any:
    return functools.reduce(jnp.add, parts) if parts else None


def _propagate(indices: list[Orders], operation: Operation, operands: list[Any]) -> Any:
    """One operation on expansions and constants."""
    values = [operand.value if isinstance(operand, _Expansion) else operand for operand in operands]
    varying = {
        position: operand
        for position, operand in enumerate(operands)
        if isinstance(operand, _Expansion) and operand.derivatives
    }
    is_real = [jnp.issubdtype(result.dtype, jnp.inexact) for result in operation.types]
    if not varying or not any(is_real) or operation.has(Trait.STAIRCASE):
        return perform(operation, values)

    def of_varying(*changed: Any) -> list[Any]:
        replaced = dict(zip(varying, changed, strict=True))
        return jax.tree.leaves(perform(operation, [replaced.get(*entry) for entry in enumerate(values)]))

    if list(varying) == [1] and _multiplies_columns(operation, values[1]):
        return _matrix_rule(operation, values[0], varying[1])
    expansions = list(varying.values())
    results = of_varying(*(expansion.value for expansion in expansions))
    is_scaling = operation.has(Trait.BILINEAR) and len(varying) == 1
    is_scaling |= operation.name == "div" and list(varying) == [0]
    if is_scaling or operation.has(Trait.LINEAR):
        derivatives = {orders: _linear_rule(of_varying, expansions, orders) for orders in indices}
    elif operation.has(Trait.BILINEAR):
        derivatives = {orders: _product_rule(of_varying, expansions[0], expansions[1], orders) for orders in indices}
    elif len(varying) == 1 and _is_elementwise(operation, expansions[0].value):
        derivatives = _chain_rule(lambda x: of_varying(x)[0], expansions[0], indices)
    else:
        derivatives = {orders: _nested_rule(of_varying, expansions, orders) for orders in indices}

    outputs = [
        _Expansion(result, {orders: found[index] for orders, found in derivatives.items() if found}) if real else result
        for index, (result, real) in enumerate(zip(results, is_real, strict=True))
    ]
    return outputs if operation.primitive.multiple_results else outputs[0]


def _linear_rule(function: Callable[..., list[Any]], operands: list[_Expansion], orders: Orders) -> list[Any]:
    """A linear operation acts on each derivative as it does on a tangent."""
    moving = [position for position, operand in enumerate(operands) if orders in operand.derivatives]
    if not moving:
        return []

    def of_moving(*changed: Any) -> list[Any]:
        replaced = dict(zip(moving, changed, strict=True))
        return function(*(replaced.get(position, operand.value) for position, operand in enumerate(operands)))

    primals = [operands[position].value for position in moving]
    tangents = [operands[position].derivatives[orders] for position in moving]
    return jax.jvp(of_moving, primals, tangents)[1]


def _multiplies_columns(operation: Operation, right: jax.Array) -> bool:
    """Whether this is a matrix product that treats each column of the matrix `right` alike."""
    if operation.name != "dot_general" or right.ndim != 2:
        return False
    (_, summed_axes), (_, batch_axes) = operation.options["dimension_numbers"]
    return tuple(summed_axes) == (0,) and not batch_axes


def _matrix_rule(operation: Operation, matrix: jax.Array, columns: _Expansion) -> _Expansion:
    """One product takes the value and all its derivatives side by side, which is faster than one for each."""
    parts = [columns.value, *columns.derivatives.values()]
    product = perform(operation, [matrix, jnp.concatenate(parts, axis=1)])
    value, *derivatives = jnp.split(product, len(parts), axis=-1)
    return _Expansion(value, dict(zip(columns.derivatives, derivatives, strict=True)))


def _product_rule(multiply: Callable[..., list[Any]], left: _Expansion, right: _Expansion, orders: Orders) -> list[Any]:
    """Leibniz's rule."""
    parts = []
    for coefficient, left_orders, right_orders in _splits(orders):
        first = left.get(left_orders)
        second = right.get(right_orders)
        if first is not None and second is not None:
            (product,) = multiply(first, second)
            parts.append(product if coefficient == 1 else coefficient * product)
    return [_total(parts)] if parts else []


def _chain_rule(function: Callable[[Any], Any], operand: _Expansion, indices: list[Orders]) -> dict[Orders, list[Any]]:
    """Faà di Bruno's formula for an elementwise function f of u, as Leibniz's rule applied to ∂f(u) = f'(u) ∂u."""

    def differentiated(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]

    @functools.cache
    def derivative(order_of_f: int, orders: Orders) -> Any:
        """The derivative `orders` of the composition of u with a derivative of f."""
        if not any(orders):
            outer = function
            for _ in range(order_of_f):
                outer = differentiated(outer)
            return outer(operand.value)
        axis = next(axis for axis, order in enumerate(orders) if order)
        parts = []
        for coefficient, left, right in _splits(_shifted(orders, axis, -1)):
            inner = operand.get(_shifted(right, axis, 1))
            if inner is not None and (outer := derivative(order_of_f + 1, left)) is not None:
                parts.append(outer * inner if coefficient == 1 else coefficient * outer * inner)
        return _total(parts)

    found = {orders: derivative(0, orders) for orders in indices}
    return {orders: [] if value is None else [value] for orders, value in found.items()}


def _shifted(orders: Orders, axis: int, change: int) -> Orders:
    return (*orders[:axis], orders[axis] + change, *orders[axis + 1 :])


def _nested_rule(function: Callable[..., list[Any]], operands: list[_Expansion], orders: Orders) -> list[Any]:
    """Any other operation is applied to its operands' Taylor polynomials, and differentiated by nested `jax.jvp`."""

    def on_polynomials(offsets: tuple[Any, ...]) -> list[Any]:
        polynomials = []
        for operand in operands:
            total = operand.value
            for lower in filter(operand.derivatives.__contains__, _up_to(orders)):
                powers = [x**order / math.factorial(order) for x, order in zip(offsets, lower, strict=True) if order]
                total = total + operand.derivatives[lower] * jnp.asarray(math.prod(powers), total.dtype)
            polynomials.append(total)
        results = function(*polynomials)
        return [x if jnp.issubdtype(x.dtype, jnp.inexact) else jnp.zeros(x.shape) for x in results]

    def along(function: Callable[..., Any], axis: int) -> Callable[..., Any]:
        direction = tuple(jnp.asarray(float(other == axis)) for other in range(len(orders)))
        return lambda offsets: jax.jvp(function, (offsets,), (direction,))[1]

    derivative: Callable[..., Any] = on_polynomials
    for axis, order in enumerate(orders):
        for _ in range(order):
            derivative = along(derivative, axis)
    return derivative((jnp.asarray(0.0),) * len(orders))


def _is_elementwise(operation: Operation, operand: Any) -> bool:
    """Whether each entry of the one result depends on the same entry of `operand` alone."""
    if len(operation.types) != 1 or operation.types[0].shape != operand.shape:
        return False
    if operation.name == "custom_jvp_call":
        return all(map(_acts_on_entries, operation.options["call_jaxpr"].jaxpr.eqns))
    return _is_elementwise_primitive(operation.name)


def _acts_on_entries(equation: Any) -> bool:
    name = equation.primitive.name
    if name == "jit":
        return all(map(_acts_on_entries, equation.params["jaxpr"].jaxpr.eqns))
    fills_an_array = name == "broadcast_in_dim" and not equation.invars[0].aval.shape
    return fills_an_array or _is_elementwise_primitive(name)


def _is_elementwise_primitive(name: str) -> bool:
    return facts_of(name).numpy is not None or name in _OTHER_ELEMENTWISE
