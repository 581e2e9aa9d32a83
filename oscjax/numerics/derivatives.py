"""Forward-mode derivatives as the solvers need them."""

from collections.abc import Callable
from typing import Any

import jax

from oscjax.core.arrays import AnyArray


def moving_jvp(function: Any, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """`jax.jvp` for those leaves alone whose tangents are not symbolic zeros: y^n has no derivative by n for y < 0."""
    leaves, tree = jax.tree.flatten(primals)
    moving = {
        i: x for i, x in enumerate(jax.tree.leaves(tangents)) if not isinstance(x, jax.custom_derivatives.SymbolicZero)
    }

    def of_moving(values: dict[int, Any]) -> Any:
        return function(*jax.tree.unflatten(tree, [values.get(index, leaf) for index, leaf in enumerate(leaves)]))

    return jax.jvp(of_moving, ({index: leaves[index] for index in moving},), (moving,))


def value_and_jacobian(function: Callable[[jax.Array], jax.Array], x: AnyArray) -> tuple[jax.Array, jax.Array]:
    """A function's value and its Jacobian, `[*value.shape, *x.shape]`, from one forward-mode pass."""

    def twice(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = function(x)
        return value, value

    jacobian, value = jax.jacfwd(twice, has_aux=True)(x)
    return value, jacobian
