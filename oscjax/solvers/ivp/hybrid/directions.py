"""Numbers that carry their derivatives, along a first axis of *directions*.

Direction 0 is the value. Direction 1 is a perturbation, which takes up each step's errors and follows the linearised
problem through resets and delays, and so samples the global error; see `ivp.perturbations`. Under differentiation one
more follows for each number that is differentiated by, and each further level of derivatives nests them all again.

The ends of the steps carry derivatives too, since they move with the events and the delays. So these are the exact
derivatives of the discrete solution (Bock, 1981), which include the saltation matrix of each event.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import AnyArray, PyTree
from oscjax.numerics.derivatives import with_leaves
from oscjax.solvers.ivp.sensitivities import Levels

VALUE = 0
PERTURBATION = 1


class Directions(NamedTuple):
    """The derivatives by some leaves of `problem`. `levels` lists those for each level, innermost first."""

    problem: PyTree
    levels: Levels

    @property
    def shape(self) -> tuple[int, ...]:
        """The axes that the directions have before they are flattened, outermost level first."""
        leaves = jax.tree.leaves(self.problem)
        counts = [1 + sum(np.size(leaves[index]) for index in level) for level in self.levels or [()]]
        return (*reversed(counts[1:]), counts[0] + 1)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def only(self, direction: int, axes: int = 0) -> np.ndarray:
        """1 for this direction and 0 for the others, to broadcast against so many further `axes`."""
        return np.eye(self.size)[direction].reshape(-1, *[1] * axes)

    def of(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """`function(problem, *arguments)`, for arguments and a result that have directions."""
        if not self.levels:
            parts = [jax.tree.map(lambda each, at=at: each[at], arguments) for at in (VALUE, PERTURBATION)]
            results = jax.jvp(lambda *values: function(self.problem, *values), *parts)
            return jax.tree.map(lambda *pair: jnp.stack(pair), *results)

        def nested(problem: PyTree, arguments: PyTree) -> PyTree:
            return function(problem, *arguments)

        for depth, level in enumerate(self.levels):
            nested = _with_level(nested, level, unforced=int(depth == 0))
        results = nested(self.problem, jax.tree.map(lambda each: each.reshape(self.shape + each.shape[1:]), arguments))
        return jax.tree.map(lambda each: each.reshape(self.size, *each.shape[len(self.shape) :]), results)

    def sensitivities(self, array: jax.Array) -> jax.Array:
        """`array` without the perturbation, and with an axis for each level."""
        by_level = array.reshape(self.shape + array.shape[1:])
        innermost = len(self.shape) - 1
        kept = jnp.delete(by_level, PERTURBATION, axis=innermost)
        return kept if self.levels else kept[VALUE]

    @property
    def is_perturbed(self) -> np.ndarray:
        """Which directions are the perturbation or derivatives of it."""
        return np.arange(self.size) % self.shape[-1] == PERTURBATION


def _with_level(function: Callable[..., PyTree], level: tuple[int, ...], unforced: int) -> Callable[..., PyTree]:
    """One more first axis: the value, `unforced` directions that move no leaf, and one for each entry of `level`."""

    def with_derivatives(problem: PyTree, stacked: PyTree) -> PyTree:
        leaves = jax.tree.leaves(problem)
        moving = {index: jnp.asarray(leaves[index]) for index in level}
        values = jax.tree.map(lambda each: each[0], stacked)

        def along(moved: dict[int, AnyArray], tangents: PyTree) -> tuple[PyTree, PyTree]:
            return jax.jvp(
                lambda moving, values: function(with_leaves(problem, moving), values),
                (moving, values),
                (moved, tangents),
            )

        sizes = [leaf.size for leaf in moving.values()]
        identity = np.eye(unforced + sum(sizes), sum(sizes), -unforced)
        parts = np.split(identity, np.cumsum(sizes)[:-1], axis=1)
        basis = {index: part.reshape(-1, *moving[index].shape) for index, part in zip(level, parts, strict=True)}
        value, derivatives = jax.vmap(along, out_axes=(None, 0))(basis, jax.tree.map(lambda each: each[1:], stacked))
        return jax.tree.map(lambda one, many: jnp.concatenate([one[None], many]), value, derivatives)

    return with_derivatives
