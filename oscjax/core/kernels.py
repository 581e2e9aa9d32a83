"""A whole loop as one native function on a CPU.

XLA runs each operation of a loop as a task of its own, which costs more than the arithmetic on a few dozen numbers.
It compiles only the very smallest loops whole, and marks those with an attribute. Here a larger loop is given the same
mark, which unlike a compiler option also holds inside a caller's `jit`.

Such a kernel cannot call a library. So it may hold no matrix product, factorisation, sort or scatter, and no reduction
but those of this file, since XLA hands its own to a library from some size on.
"""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from oscjax.core.arrays import PyTree

_FLOAT64 = np.finfo(np.float64)


def in_one_kernel(function: Callable[[], PyTree]) -> PyTree:
    """`function()`, under a trace that is compiled for a CPU and is not differentiated."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    is_traced = [isinstance(value, jax.core.Tracer) for value in traced.consts]
    tracers = {index: value for index, value in enumerate(traced.consts) if is_traced[index] and value.size}
    constants = [
        np.zeros(value.shape, value.dtype) if is_traced[index] and not value.size else value
        for index, value in enumerate(traced.consts)
    ]

    # XLA aborts on a kernel with an argument that it has no use for. So none is empty, each is returned too, and
    # barriers hide which are constant and which results are wanted.
    def kernel(arguments: dict[int, jax.Array]) -> tuple[list[jax.Array], dict[int, jax.Array]]:
        given = [arguments.get(index, value) for index, value in enumerate(constants)]
        return jax.lax.optimization_barrier((jax.core.eval_jaxpr(traced.jaxpr, given), arguments))

    returned = jax.jit(kernel)(jax.lax.optimization_barrier(tracers))
    marked = set_xla_metadata(returned, xla_cpu_small_call="true", inlineable="false")
    results, _ = jax.lax.optimization_barrier(marked)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def fused_sum(values: jax.Array, axes: Sequence[int]) -> jax.Array:
    """The sum of float64 `values` along `axes`. Rounding it to float64 changes nothing, but hides what it is."""

    def add(a: jax.Array, b: jax.Array) -> jax.Array:
        return jax.lax.reduce_precision(jax.lax.add(a, b), _FLOAT64.nexp, _FLOAT64.nmant)

    return jax.lax.reduce(values, np.float64(0), add, axes)


def fused_max(values: jax.Array, axes: Sequence[int]) -> jax.Array:
    """The largest of float64 `values` along `axes`, or 0 if that is larger. It passes over NaN."""

    def larger(a: jax.Array, b: jax.Array) -> jax.Array:
        return jax.lax.select(jax.lax.gt(b, a), b, a)

    return jax.lax.reduce(values, np.float64(0), larger, axes)
