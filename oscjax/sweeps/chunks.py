"""A traced run, compiled for chunks of runs and carried out piece by piece.

Where someone watches, the run's program is cut at its `resumable` loops. Each loop is compiled on its own and called
for a few stages at a time. Between the calls the host has the state of all the chunk's runs, for progress, histories
and checkpoints. This needs no callbacks, with which JAX would not keep the programs in its compilation cache.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from oscjax.core import hosts, progress
from oscjax.core.arrays import AnyArray, PyTree
from oscjax.equations.analysis import runs
from oscjax.sweeps.sharding import Compiled, Layout, Value, compile_for_chunk, results_for_chunk
from oscjax.sweeps.tracing import MarkedLoop, TracedRun

_BOUNDS = 2  # A marked loop's arguments are its first stage, the stage after its last, and then its state.


class CompiledLoop(NamedTuple):
    """A loop between two segments. `operands` counts the values that it closes over, its bounds and its state."""

    program: Compiled
    marked: MarkedLoop
    operands: int


Piece = Compiled | CompiledLoop


def compile_pieces(run: TracedRun, layout: Layout, settings: Sequence[np.ndarray]) -> Iterator[Piece]:
    """The pieces of `run` in order, for settings of the types of `settings`. Each is compiled when it is asked for."""
    watched = run.loops if progress.is_watched() else {}
    pieces = runs.cut_at_calls(run.program, {name: marked.structure.num_leaves for name, marked in watched.items()})

    values = [Value(jax.ShapeDtypeStruct((layout.size,), column.dtype), per_run=True) for column in settings]
    for function, call in zip(pieces.segments[:-1], pieces.calls, strict=True):
        segment = compile_for_chunk(function, layout, values)
        yield segment
        loop = _compile_loop(call, watched[call.name], layout, segment.results[: call.operands])
        yield loop
        values = loop.program.results + segment.results[call.operands :]
    results = sum(leaf is None for leaf in run.leaves)
    yield compile_for_chunk(pieces.segments[-1], layout, values, per_run=[True] * results)


def _compile_loop(call: runs.Call, marked: MarkedLoop, layout: Layout, operands: Sequence[Value]) -> CompiledLoop:
    """A loop that takes its own results as its next state.

    A part of the state may start out the same in all runs and come to differ, as an optimiser's moments do. So the
    loop is compiled for the state with which it ends.
    """
    closure, bounds, state = _operands_of(marked, operands)
    bounds = [Value(jax.ShapeDtypeStruct((), bound.array.dtype), per_run=False) for bound in bounds]
    if layout.width > 1:
        ends = results_for_chunk(call.function, layout, closure + bounds + state)
        state = [start if start.per_run else end for start, end in zip(state, ends, strict=True)]
    program = compile_for_chunk(call.function, layout, closure + bounds + state, [value.per_run for value in state])
    return CompiledLoop(program, marked, call.operands)


def _operands_of(marked: MarkedLoop, operands: Sequence[Value]) -> tuple[list[Value], list[Value], list[Value]]:
    """The values that a loop closes over, its bounds, and its state."""
    state_at = len(operands) - marked.structure.num_leaves
    bounds_at = state_at - _BOUNDS
    return list(operands[:bounds_at]), list(operands[bounds_at:state_at]), list(operands[state_at:])


def run_chunk(
    pieces: Sequence[Piece], layout: Layout, settings: Sequence[np.ndarray], max_visits: int
) -> list[np.ndarray]:
    """The program's results for the runs with these `settings`, with a first axis of runs.

    A chunk that is not full is padded with repeats of its runs. A loop returns to the host up to `max_visits` times.
    """
    count = len(settings[0])
    values = [Value(np.resize(column, layout.size), per_run=True) for column in settings]
    for piece in pieces:
        if isinstance(piece, CompiledLoop):
            values = _run_loop(piece, values[: piece.operands], count, max_visits) + values[piece.operands :]
        else:
            values = piece(values)
    return [array[:count] for array in hosts.gathered([value.array for value in values], layout.mesh)]


def _run_loop(compiled: CompiledLoop, operands: Sequence[Value], count: int, max_visits: int) -> list[Value]:
    """Steps a loop to its end for a whole chunk, as a loop that the watcher sees. `count` runs are not padding."""
    layout = compiled.program.layout
    loop = compiled.marked.loop
    closure, bounds, start = _operands_of(compiled.marked, operands)
    per_run = [value.per_run for value in compiled.program.results]
    stride = max(math.ceil(loop.stages / max_visits), 1)

    def stages_after(visits: int) -> int:
        return min(visits * stride, loop.stages)

    def settled(values: Sequence[Value]) -> list[AnyArray]:
        """The arrays, once computed. With several hosts they are gathered, since the first one checkpoints for all."""
        arrays = [value.array for value in values]
        return hosts.gathered(arrays, layout.mesh) if hosts.are_several() else jax.block_until_ready(arrays)

    def advance(state: list[AnyArray], visit: int) -> list[AnyArray]:
        first = Value(np.array(stages_after(visit), bounds[0].array.dtype), per_run=False)
        last = Value(np.array(stages_after(visit + 1), bounds[1].array.dtype), per_run=False)
        return settled(compiled.program([*closure, first, last, *map(Value, state, per_run)]))

    def states_of_runs(state: list[AnyArray]) -> Iterator[PyTree]:
        values = list(map(Value, jax.device_get(state), per_run))
        for run in range(count):
            leaves = [value.array[run] if value.per_run else value.array for value in values]
            yield jax.tree.unflatten(compiled.marked.structure, leaves)

    def describe(state: list[AnyArray], visits: int) -> str:
        note = loop.describe(next(states_of_runs(state)), stages_after(visits))
        return f"first run: {note}" if note and count > 1 else note

    def histories(state: list[AnyArray], visits: int) -> list[progress.History]:
        return [history for own in states_of_runs(state) for history in loop.histories(own, stages_after(visits))]

    state = [
        array if value.per_run == needed else np.broadcast_to(array, (layout.size, *array.shape))
        for array, value, needed in zip(settled(start), start, per_run, strict=True)
    ]
    arrangement = f" of {stride} each, for {layout.size} runs on {layout.mesh.size} devices"
    watched = progress.Loop(loop.name, math.ceil(loop.stages / stride), describe, histories, arrangement)
    return list(map(Value, progress.run_loop(watched, advance, state), per_run))
