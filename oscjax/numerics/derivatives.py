"""Forward-mode derivatives as the solvers need them."""

from collections.abc import Callable

import jax

from oscjax.core.arrays import AnyArray, PyTree


def moving_leaves(tangents: PyTree) -> tuple[int, ...]:
    """In a `custom_jvp` rule with `symbolic_zeros`: the indices of the leaves that are being differentiated by."""
    is_fixed = [isinstance(leaf, jax.custom_derivatives.SymbolicZero) for leaf in jax.tree.leaves(tangents)]
    return tuple(index for index, fixed in enumerate(is_fixed) if not fixed)


def with_leaves(tree: PyTree, new_leaves: dict[int, AnyArray]) -> PyTree:
    """`tree` with the leaves at some indices replaced."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [new_leaves.get(index, leaf) for index, leaf in enumerate(leaves)])


def moving_jvp(function: Callable[..., PyTree], primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
    """`jax.jvp` by those leaves alone whose tangents are not symbolic zeros.

    A tangent of zero would not do, since it may multiply NaN: y^n has no derivative by n where y is negative.
    """
    leaves = jax.tree.leaves(primals)
    tangent_leaves = jax.tree.leaves(tangents)
    moving = moving_leaves(tangents)

    def of_moving(values: dict[int, jax.Array]) -> PyTree:
        return function(*with_leaves(primals, values))

    moving_primals = {index: leaves[index] for index in moving}
    moving_tangents = {index: tangent_leaves[index] for index in moving}
    return jax.jvp(of_moving, (moving_primals,), (moving_tangents,))


def value_and_jacobian(function: Callable[[jax.Array], jax.Array], x: AnyArray) -> tuple[jax.Array, jax.Array]:
    """A function's value and its Jacobian, `[*value.shape, *x.shape]`, from one forward-mode pass."""

    def twice(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = function(x)
        return value, value

    jacobian, value = jax.jacfwd(twice, has_aux=True)(x)
    return value, jacobian
