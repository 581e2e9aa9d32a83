"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., 2024)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Float

from oscjax.core.arrays import Integer, PyTree, Scalar

Matrix = Float[jax.Array, "rows columns"]
Sides = tuple[Any, Any]  # A square matrix for the rows and one for the columns; None for a side that is not rotated.

_MAX_SIDE = 1024  # A longer side of a weight matrix is not rotated, since its basis would cost its cube.
_EARLY_STEPS = 8  # The bases are refreshed at each step before this one, while they are still far from right.
_NO_GRADIENT = 1e-30  # Added to the second moment, so that a gradient of exactly zero gives no step.


class _Block(NamedTuple):
    """For one weight matrix with gradient G: running means of GGᵀ and GᵀG, their eigenvectors, and Adam's moments."""

    covariances: Sides
    bases: Sides
    first_moment: Matrix
    second_moment: Matrix


class _State(NamedTuple):
    steps: Integer
    blocks: list[_Block]


def soap(
    learning_rate: optax.ScalarOrSchedule, b1: Scalar = 0.95, b2: Scalar = 0.99, refresh: int = 20
) -> optax.GradientTransformation:
    """An Optax optimiser that takes small networks to far lower losses than Adam, at about the same cost for a step.

    A Flax layer's kernel and bias are treated as one matrix. The bases follow by one step of orthogonal iteration
    every `refresh` steps, and at each of the first few.

    >>> from oscjax import train
    >>> done = train(lambda w, _: jnp.sum((w - 1) ** 2), jnp.zeros((2, 2)), epochs=300, optimizer=soap(0.02))
    >>> bool(done.train_loss[-1] < 1e-3)
    True
    """

    def init(params: PyTree) -> _State:
        return _State(jnp.zeros((), jnp.int32), [_first_block(matrix) for matrix in _matrices(params)])

    def update(grads: PyTree, state: _State, params: PyTree = None) -> tuple[PyTree, _State]:
        count = state.steps + 1
        gradients = _matrices(grads)
        blocks = [_with_covariances(*pair, b2) for pair in zip(state.blocks, gradients, strict=True)]

        def refreshed(blocks: list[_Block]) -> list[_Block]:
            return [_in_next_bases(block, 1 - b1**state.steps, 1 - b2**state.steps) for block in blocks]

        is_due = (count % refresh == 0) | (count < _EARLY_STEPS)
        blocks = jax.lax.cond(is_due, refreshed, lambda blocks: blocks, blocks)
        blocks = [_with_moments(*pair, b1, b2) for pair in zip(blocks, gradients, strict=True)]

        rate = learning_rate(state.steps) if callable(learning_rate) else learning_rate
        step_size = -rate * jnp.sqrt(1 - b2**count) / (1 - b1**count)
        return _shaped_like(grads, [_adam_step(block, step_size) for block in blocks]), _State(count, blocks)

    return optax.GradientTransformation(init, update)


def _first_block(matrix: Matrix) -> _Block:
    left, right = (jnp.eye(side, dtype=matrix.dtype) if 1 < side <= _MAX_SIDE else None for side in matrix.shape)
    zeros = jnp.zeros_like(matrix)
    return _Block(jax.tree.map(jnp.zeros_like, (left, right)), (left, right), zeros, zeros)


def _with_covariances(block: _Block, gradient: Matrix, decay: Scalar) -> _Block:
    def averaged(covariance: Any, factor: Matrix) -> Any:
        return None if covariance is None else covariance + (1 - decay) * (factor @ factor.T - covariance)

    left, right = block.covariances
    return block._replace(covariances=(averaged(left, gradient), averaged(right, gradient.T)))


def _with_moments(block: _Block, gradient: Matrix, b1: Scalar, b2: Scalar) -> _Block:
    rotated = _into(block.bases, gradient)
    return block._replace(
        first_moment=block.first_moment + (1 - b1) * (rotated - block.first_moment),
        second_moment=block.second_moment + (1 - b2) * (rotated**2 - block.second_moment),
    )


def _adam_step(block: _Block, step_size: Scalar) -> Matrix:
    direction = block.first_moment * jax.lax.rsqrt(block.second_moment + _NO_GRADIENT)
    return _out_of(block.bases, step_size.astype(direction.dtype) * direction)


def _into(bases: Sides, matrix: Matrix) -> Matrix:
    left, right = bases
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right


def _out_of(bases: Sides, matrix: Matrix) -> Matrix:
    return _into(jax.tree.map(jnp.transpose, bases), matrix)


def _in_next_bases(block: _Block, first_weight: Scalar, second_weight: Scalar) -> _Block:
    """The block after one step of orthogonal iteration, with its vectors in falling order of eigenvalue.

    `first_weight` and `second_weight` are the sums of the weights in Adam's two running means so far.
    """
    bases = []
    second_moment = block.second_moment
    for axis, (covariance, basis) in enumerate(zip(block.covariances, block.bases, strict=True)):
        if basis is not None:
            image = covariance @ basis
            order = jnp.argsort(-jnp.sum(basis * image, axis=0))
            second_moment = jnp.take(second_moment, order, axis)
            basis = jnp.linalg.qr(image[:, order])[0]
        bases.append(basis)
    left, right = bases
    first_moment = _into((left, right), _out_of(block.bases, block.first_moment))

    # The first moment turns with the bases, but the second is only reordered. So the first can land where the second
    # is zero, and their ratio would be unbounded. A mean square is never below the square of the mean.
    least = first_moment**2 * jnp.where(first_weight > 0, second_weight / first_weight**2, 0).astype(first_moment.dtype)
    return _Block(block.covariances, (left, right), first_moment, jnp.maximum(second_moment, least))


def _is_layer(node: PyTree) -> bool:
    return isinstance(node, dict) and node.keys() == {"kernel", "bias"} and jnp.ndim(node["bias"]) == 1


def _matrices(tree: PyTree) -> list[Matrix]:
    """Each array as a matrix, and each layer's bias as one more row of its kernel."""

    def matrix(array: jax.Array) -> Matrix:
        return array.reshape(-1, array.shape[-1] if array.ndim else 1)

    return [
        jnp.vstack([matrix(node["kernel"]), node["bias"]]) if _is_layer(node) else matrix(node)
        for node in jax.tree.leaves(tree, _is_layer)
    ]


def _shaped_like(tree: PyTree, matrices: list[Matrix]) -> PyTree:
    """The inverse of `_matrices`."""

    def restored(node: PyTree, matrix: Matrix) -> PyTree:
        if _is_layer(node):
            return {"kernel": matrix[:-1].reshape(node["kernel"].shape), "bias": matrix[-1]}
        return matrix.reshape(node.shape)

    nodes, structure = jax.tree.flatten(tree, _is_layer)
    return jax.tree.unflatten(structure, list(map(restored, nodes, matrices)))
