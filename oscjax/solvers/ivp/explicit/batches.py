"""The explicit march under `vmap`.

JAX would batch a loop by selecting between its old and its new state, results and all, in every turn, and would batch
a branch by running both sides. Here the batch is made by hand: the members march together in `Field`'s layout, and only
those that fail go on to the implicit march.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import Flag, PyTree, Scalar
from oscjax.solvers.ivp.explicit.field import Field
from oscjax.solvers.ivp.sensitivities import Levels
from oscjax.solvers.ivp.statement import InitialValueProblem

# A CPU marches so many members at a time, which stay in its cache and seldom wait long for the slowest.
_KERNEL_BLOCK = 32  # LLVM unrolls a shorter loop into scalar instructions. So a smaller batch is padded,
_MIN_KERNEL_BATCH = 8  # unless it has fewer members than this, which then go one by one.
_LIBRARY_BLOCK = 64  # Outside a kernel each operation has an overhead, for more members to share.


class Job(NamedTuple):
    """What to do with each problem and its `extra` arguments.

    Attributes:
        levels: The derivatives to follow.
        run: From a `Field`, `extra` and a factor for `march.step_control` to a result, whether that has failed, and
            the factor that similar problems should get. The arrays have any members first.
        rescue: From one problem and its `extra` to the result in place of one that has failed.
    """

    levels: Levels
    run: Callable[[Field, PyTree, Scalar], tuple[PyTree, Flag, Scalar]]
    rescue: Callable[[InitialValueProblem, PyTree], PyTree] | None = None


def carried_out(job: Job, problem: InitialValueProblem, extra: PyTree) -> PyTree:
    """The result of `job` for one problem, or under `vmap` for each. It has no derivative."""
    leaf_shapes = tuple(map(jnp.shape, jax.tree.leaves(problem)))
    # The functions below may close over no tracer, so they get the field without its problem.
    field = Field(cast(InitialValueProblem, None), jax.default_backend() == "cpu", job.levels, leaf_shapes)

    @jax.custom_batching.custom_vmap
    def of_one(arguments: PyTree) -> PyTree:
        result, has_failed, _ = job.run(field._replace(problem=arguments[0]), arguments[1], 1.0)
        return _rescued(job, arguments, result, has_failed)

    @of_one.def_vmap
    def batch(size: int, are_batched: list[PyTree], arguments: PyTree) -> tuple[PyTree, PyTree]:
        return _all_batched(_of_many(job, field, size, are_batched[0], arguments))

    return of_one((problem, extra))


def written(
    field: Field,
    table: Float[jax.Array, "*members rows width"],
    first_row: Int[jax.Array, "*members"],
    rows: Float[jax.Array, "few width *members"],
) -> Float[jax.Array, "*members rows width"]:
    """`table`, with each member's `rows` from its own `first_row` on."""
    write = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)
    if field.members is None:
        return write(table, rows, first_row)
    if not field.fits_one_kernel:
        return jax.vmap(write, (0, -1, 0))(table, rows, first_row)

    def write_member(member: jax.Array, table: jax.Array) -> jax.Array:  # A kernel can hold no scatter.
        own_rows = jax.lax.dynamic_index_in_dim(rows, member, 2, keepdims=False, allow_negative_indices=False)
        own_first = jax.lax.dynamic_index_in_dim(first_row, member, keepdims=False, allow_negative_indices=False)
        corner = (member.astype(np.int32), own_first, np.int32(0))
        return jax.lax.dynamic_update_slice(table, own_rows[None], corner, allow_negative_indices=False)

    return jax.lax.fori_loop(0, field.members, write_member, table)


def _all_batched(result: PyTree) -> tuple[PyTree, PyTree]:
    return result, jax.tree.map(lambda _: True, result)


def _rescued(job: Job, arguments: PyTree, result: PyTree, has_failed: Flag) -> PyTree:
    rescue = job.rescue
    if rescue is None:
        return result
    return jax.lax.cond(has_failed, lambda: rescue(*arguments), lambda: result)


def _of_many(job: Job, field: Field, size: int, are_batched: PyTree, arguments: PyTree) -> PyTree:
    """The results for `size` members, along the first axis of the leaves that `are_batched`."""

    @jax.custom_batching.custom_vmap
    def of_many(arguments: PyTree) -> PyTree:
        return _marched_together(job, field, size, are_batched, arguments)

    @of_many.def_vmap
    def batch(outer_size: int, have_outer_axis: list[PyTree], arguments: PyTree) -> tuple[PyTree, PyTree]:
        """A batch of batches is one long batch."""

        def merged(leaf: jax.Array, has_outer: bool, has_inner: bool) -> jax.Array:
            if not (has_outer or has_inner):
                return leaf
            leaf = jnp.expand_dims(leaf, [axis for axis, has in enumerate((has_outer, has_inner)) if not has])
            return jnp.broadcast_to(leaf, (outer_size, size, *leaf.shape[2:])).reshape(
                outer_size * size, *leaf.shape[2:]
            )

        have_either = jax.tree.map(lambda outer, inner: outer or inner, have_outer_axis[0], are_batched)
        flat = jax.tree.map(merged, arguments, have_outer_axis[0], are_batched)
        results = _of_many(job, field, outer_size * size, have_either, flat)
        return _all_batched(jax.tree.map(lambda leaf: leaf.reshape(outer_size, size, *leaf.shape[1:]), results))

    return of_many(arguments)


def _block_size(field: Field, size: int) -> int:
    if field.fits_one_kernel:
        return _KERNEL_BLOCK if size >= _MIN_KERNEL_BATCH else 1
    return max(1, min(size, _LIBRARY_BLOCK) if field.on_cpu else size)


def _marched_together(job: Job, field: Field, size: int, are_batched: PyTree, arguments: PyTree) -> PyTree:
    field = field._replace(problem=arguments[0])
    block = _block_size(field, size)
    problem_axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, are_batched[0])

    def chosen(members: jax.Array) -> PyTree:
        return jax.tree.map(lambda leaf, is_batched: leaf[members] if is_batched else leaf, arguments, are_batched)

    def of_block(factor: Scalar, members: Int[jax.Array, " block"]) -> tuple[Scalar, tuple[PyTree, Flag]]:
        """Each block learns from the last how tight its steps must be, so that few are marched twice."""
        problem, extra = chosen(members)
        extra = jax.tree.map(
            lambda leaf, is_batched: leaf if is_batched else jnp.broadcast_to(leaf, (block, *jnp.shape(leaf))),
            extra,
            are_batched[1],
        )
        together = field._replace(problem=problem, members=block, member_axes=problem_axes)
        results, have_failed, factors = job.run(together, extra, factor)
        return jnp.where(have_failed, 1, factors).min(), (results, have_failed)

    padded = np.minimum(np.arange(math.ceil(size / block) * block, dtype=np.int32), size - 1)
    _, by_block = jax.lax.scan(of_block, jnp.ones(()), jnp.asarray(padded.reshape(-1, block)))
    results, have_failed = jax.tree.map(lambda leaf: leaf.reshape(len(padded), *leaf.shape[2:])[:size], by_block)

    def rescued(member: tuple[jax.Array, PyTree, Flag]) -> PyTree:
        index, result, has_failed = member
        return _rescued(job, chosen(index), result, has_failed)

    def all_rescued() -> PyTree:  # An accelerator does better to solve every member than to go one by one.
        return jax.lax.map(rescued, (padded[:size], results, have_failed), batch_size=None if field.on_cpu else size)

    return results if job.rescue is None else jax.lax.cond(have_failed.any(), all_rescued, lambda: results)
