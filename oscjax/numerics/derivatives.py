"""Derivatives as the solvers need them, mostly in forward mode."""

from collections.abc import Callable

import jax
import numpy as np

from oscjax.core.arrays import AnyArray, PyTree

# The entries of a short array may have different units, so each has a direction. A longer array, such as a table or a
# layer's weights, has one random direction, whose sensitivity has the scales of all its entries.
MAX_SEPARATE_ENTRIES = 8
_MAX_SEPARATE_ARRAYS = 2  # More long arrays than this are taken for layers of a network, and share that direction.

_MIN_WIDE_COLUMNS = 24  # Fewer cost less than the longer compilation of reverse mode.
_MIN_WIDE_RATIO = 6  # A row in reverse mode costs about as much as a few columns in forward mode.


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


def value_and_jacobian(
    function: Callable[[jax.Array], jax.Array], x: AnyArray, *, reverse: bool = False
) -> tuple[jax.Array, jax.Array]:
    """A function's value and its Jacobian, `[*value.shape, *x.shape]`, from one pass in forward or `reverse` mode."""

    def twice(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = function(x)
        return value, value

    jacobian, value = (jax.jacrev if reverse else jax.jacfwd)(twice, has_aux=True)(x)
    return value, jacobian


def is_wide(rows: int, columns: int) -> bool:
    """Whether a Jacobian of this shape is far cheaper in reverse mode, as one by a network's weights is."""
    return columns >= max(_MIN_WIDE_COLUMNS, _MIN_WIDE_RATIO * rows)


def leaf_directions(leaves: dict[int, AnyArray]) -> dict[int, np.ndarray]:
    """Tangents, along a first axis, that probe how a solution depends on these leaves. Most change only one leaf.

    >>> leaf_directions({3: np.float64(5), 4: np.ones(2)})[4].tolist()
    [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]
    """
    own = {index: _directions_of_size(leaf.size) for index, leaf in leaves.items()}
    long = [index for index, leaf in leaves.items() if leaf.size > MAX_SEPARATE_ENTRIES]
    followers = long[1:] if len(long) > _MAX_SEPARATE_ARRAYS else []
    firsts: dict[int, int] = {}
    total = 0
    for index in leaves:
        firsts[index] = firsts[long[0]] if index in followers else total
        total += 0 if index in followers else len(own[index])

    directions = {}
    for index, leaf in leaves.items():
        rows = np.zeros((total, leaf.size), leaf.dtype)
        rows[firsts[index] : firsts[index] + len(own[index])] = own[index]
        directions[index] = rows.reshape(total, *leaf.shape)
    return directions


def _directions_of_size(size: int) -> np.ndarray:
    if size <= MAX_SEPARATE_ENTRIES:
        return np.eye(size)
    random = np.random.RandomState(0)  # Fixed, so that the same problem is always discretised alike.
    return random.choice([-1, 1], (1, size)) * random.uniform(1, 2, (1, size))  # No entry is left out by chance.
