"""A function of one run, compiled for a chunk of runs that is spread over devices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.custom_batching
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from oscjax.core import hosts
from oscjax.core.arrays import AnyArray
from oscjax.equations.analysis.runs import FlatFunction

_PER_RUN = PartitionSpec("runs")
_SHARED = PartitionSpec()

Holed = list[AnyArray | None]  # A list of values, with None in the places of those that another list holds.


class Value(NamedTuple):
    """An array of a chunk, or only its shape and type. If it is `per_run`, its first axis counts the runs.

    A value that is the same in all runs stays without that axis. This saves memory, and it lets a branch on a step
    counter stay a branch: on a value of each run, `vmap` would compute both sides.
    """

    array: Any
    per_run: bool


class Layout(NamedTuple):
    """The devices of a chunk, and how many runs each takes at once."""

    mesh: Mesh
    width: int

    @staticmethod
    def of(devices: Sequence[jax.Device], width: int) -> "Layout":
        """The layout with `width` runs on each of `devices`."""
        return Layout(Mesh(np.array(devices), ("runs",)), width)

    @property
    def size(self) -> int:
        """The runs in a chunk."""
        return self.width * self.mesh.size

    def sharding(self, per_run: bool) -> NamedSharding:
        """Where a value lies."""
        return NamedSharding(self.mesh, _PER_RUN if per_run else _SHARED)


class Compiled(NamedTuple):
    """A compiled function of a chunk, and the shapes and types of its results."""

    executable: Any
    layout: Layout
    results: list[Value]

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        arrays = [hosts.placed(value.array, self.layout.sharding(value.per_run)) for value in values]
        return _joined(*self.executable(*_parted(arrays, [value.per_run for value in values])))

    def bytes_on_device(self) -> int:
        """The memory that a call takes on each device, by XLA's own account; 0 on a backend that gives none."""
        memory = self.executable.memory_analysis()
        if memory is None:
            return 0
        return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes


def compile_for_chunk(
    function: FlatFunction, layout: Layout, values: Sequence[Value], per_run: Sequence[bool] | None = None
) -> Compiled:
    """Compiles `function` for arguments like `values`.

    `per_run` says which results get an axis of runs. By default, those do that depend on an argument which has one.
    """
    traced = _traced(function, layout, values, per_run)
    return Compiled(traced.lower().compile(), layout, _joined(*traced.out_info))


def results_for_chunk(function: FlatFunction, layout: Layout, values: Sequence[Value]) -> list[Value]:
    """The shapes and types of the results of `function` for arguments like `values`, without compiling it."""
    return _joined(*_traced(function, layout, values, None).out_info)


def _traced(function: FlatFunction, layout: Layout, values: Sequence[Value], per_run: Sequence[bool] | None) -> Any:
    def one_run(own: Holed, shared: Holed) -> tuple[Holed, Holed]:
        results = function([value.array for value in _joined(own, shared)])
        if per_run is not None:
            return _parted(results, per_run)
        if layout.width == 1:
            return _parted(results, [True] * len(results))
        return _parted(results, _are_batched(results))

    def one_device(own: Holed, shared: Holed) -> tuple[Holed, Holed]:
        if layout.width > 1:
            return jax.vmap(one_run, in_axes=(0, None), out_axes=(0, None), axis_size=layout.width)(own, shared)
        own, shared = one_run(jax.tree.map(lambda array: array[0], own), shared)  # One run is faster without `vmap`.
        return jax.tree.map(lambda array: array[None], own), shared

    specs = (_PER_RUN, _SHARED)
    chunk = jax.shard_map(one_device, mesh=layout.mesh, in_specs=specs, out_specs=specs, check_vma=False)
    shapes = [
        jax.ShapeDtypeStruct(value.array.shape, value.array.dtype, sharding=layout.sharding(value.per_run))
        for value in values
    ]
    jitted = jax.jit(chunk, out_shardings=(layout.sharding(per_run=True), layout.sharding(per_run=False)))
    return jitted.trace(*_parted(shapes, [value.per_run for value in values]))


def _are_batched(arrays: list[AnyArray]) -> list[bool]:
    """Which of `arrays` carry the axis of the enclosing `vmap`. JAX tells that to a custom batching rule."""
    batched = [False] * len(arrays)
    probe = jax.custom_batching.custom_vmap(lambda arrays: [])

    @probe.def_vmap
    def rule(axis_size: int, in_batched: list[list[bool]], arrays: list[AnyArray]) -> tuple[list[Any], list[Any]]:
        batched[:] = in_batched[0]
        return [], []

    probe(arrays)
    return batched


def _parted(arrays: Sequence[AnyArray], per_run: Sequence[bool]) -> tuple[Holed, Holed]:
    """The arrays that are per run and those that are shared, as two lists for `vmap` and `shard_map` to tell apart."""
    own = [array if flag else None for array, flag in zip(arrays, per_run, strict=True)]
    shared = [None if flag else array for array, flag in zip(arrays, per_run, strict=True)]
    return own, shared


def _joined(own: Holed, shared: Holed) -> list[Value]:
    """The inverse of `_parted`."""
    pairs = zip(own, shared, strict=True)
    return [Value(common, False) if varying is None else Value(varying, True) for varying, common in pairs]
