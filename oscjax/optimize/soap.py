"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., 2024)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

_LARGEST = 1024  # A longer side of a weight matrix is not rotated.


class _Block(NamedTuple):
    """For one matrix G: running means of GGᵀ and GᵀG, their eigenvectors, and Adam's moments in that basis."""

    squares: tuple[Any, Any]
    bases: tuple[Any, Any]
    mean: jax.Array
    power: jax.Array


class _State(NamedTuple):
    steps: jax.Array
    blocks: list[_Block]


def soap(
    learning_rate: optax.ScalarOrSchedule, b1: Any = 0.95, b2: Any = 0.99, refresh: int = 20
) -> optax.GradientTransformation:
    """An Optax optimiser that takes small networks to far lower losses than Adam, at about the same cost for a step.

    A Flax layer's kernel and bias are treated as one matrix. The bases follow by one step of orthogonal iteration
    every `refresh` steps, and at each of the first few.

    >>> from oscjax import train
    >>> done = train(lambda w, _: jnp.sum((w - 1) ** 2), jnp.zeros((2, 2)), epochs=300, optimizer=soap(0.02))
    >>> bool(done.train_loss[-1] < 1e-3)
    True
    """

    def init(params: Any) -> _State:
        def block(matrix: jax.Array) -> _Block:
            left, right = (jnp.eye(side, dtype=matrix.dtype) if 1 < side <= _LARGEST else None for side in matrix.shape)
            zeros = jnp.zeros_like(matrix)
            return _Block(jax.tree.map(jnp.zeros_like, (left, right)), (left, right), zeros, zeros)

        return _State(jnp.zeros((), jnp.int32), [block(matrix) for matrix in _matrices(params)])

    def update(grads: Any, state: _State, params: Any = None) -> tuple[Any, _State]:
        count, matrices = state.steps + 1, _matrices(grads)
        blocks = [
            block._replace(
                squares=tuple(  # type: ignore[arg-type]
                    None if square is None else square + (1 - b2) * (half @ half.T - square)
                    for square, half in zip(block.squares, (grad, grad.T), strict=True)
                )
            )
            for block, grad in zip(state.blocks, matrices, strict=True)
        ]
        due = (count % refresh == 0) | (count < 8)
        blocks = jax.lax.cond(due, lambda blocks: list(map(_refreshed, blocks)), lambda blocks: blocks, blocks)
        rate = learning_rate(state.steps) if callable(learning_rate) else learning_rate
        size = -rate * jnp.sqrt(1 - b2**count) / (1 - b1**count)
        steps = []
        for index, (block, grad) in enumerate(zip(blocks, matrices, strict=True)):
            turned = _into(block.bases, grad)
            mean = block.mean + (1 - b1) * (turned - block.mean)
            power = block.power + (1 - b2) * (turned**2 - block.power)
            blocks[index] = block._replace(mean=mean, power=power)
            steps.append(_out_of(block.bases, size.astype(grad.dtype) * mean * jax.lax.rsqrt(power + 1e-30)))
        return _like(grads, steps), _State(count, blocks)

    return optax.GradientTransformation(init, update)


def _into(bases: tuple[Any, Any], matrix: jax.Array) -> jax.Array:
    left, right = bases
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right


def _out_of(bases: tuple[Any, Any], matrix: jax.Array) -> jax.Array:
    return _into(jax.tree.map(jnp.transpose, bases), matrix)


def _refreshed(block: _Block) -> _Block:
    """The block in its next bases, with their vectors in falling order of eigenvalue."""
    bases, power = [], block.power
    for axis, (square, basis) in enumerate(zip(block.squares, block.bases, strict=True)):
        if basis is not None:
            image = square @ basis
            order = jnp.argsort(-jnp.sum(basis * image, axis=0))
            power, basis = jnp.take(power, order, axis), jnp.linalg.qr(image[:, order])[0]
        bases.append(basis)
    new = (bases[0], bases[1])
    return _Block(block.squares, new, _into(new, _out_of(block.bases, block.mean)), power)


def _is_layer(node: Any) -> bool:
    return isinstance(node, dict) and node.keys() == {"kernel", "bias"} and jnp.ndim(node["bias"]) == 1


def _matrices(tree: Any) -> list[jax.Array]:
    def matrix(array: jax.Array) -> jax.Array:
        return array.reshape(-1, array.shape[-1] if array.ndim else 1)

    return [
        jnp.vstack([matrix(node["kernel"]), node["bias"]]) if _is_layer(node) else matrix(node)
        for node in jax.tree.leaves(tree, _is_layer)
    ]


def _like(tree: Any, matrices: list[jax.Array]) -> Any:
    nodes, structure = jax.tree.flatten(tree, _is_layer)
    return jax.tree.unflatten(
        structure,
        [
            {"kernel": matrix[:-1].reshape(node["kernel"].shape), "bias": matrix[-1]}
            if _is_layer(node)
            else matrix.reshape(node.shape)
            for node, matrix in zip(nodes, matrices, strict=True)
        ],
    )
