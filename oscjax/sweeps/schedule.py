"""The order of a sweep's work: group by group and chunk by chunk, as loops that the launcher can watch and resume."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from oscjax.core import hosts, precision
from oscjax.core.arrays import PyTree
from oscjax.core.errors import ConvergenceError
from oscjax.core.formatting import counted
from oscjax.core.progress import Kept, in_runs, resumable
from oscjax.equations.analysis.runs import results_from_bits
from oscjax.sweeps import tracing
from oscjax.sweeps.chunks import run_chunk
from oscjax.sweeps.grid import Point, groups_of
from oscjax.sweeps.placement import compile_to_fit

# How often each loop of a run returns to the host, over all the chunks of a group. Many short chunks then pay little
# for being watched, and a kill still loses only a small part of the work.
_MAX_VISITS = 400

State = TypeVar("State")
Absorb = Callable[[State, Sequence[int], Sequence[Any]], State]


class Options(NamedTuple):
    """How `fold` treats a run.

    Attributes:
        vmapped: The settings to vmap, as far as that is possible and changes no result.
        explain: Is told why, where some of them are not vmapped.
        may_be_plain_python: Whether to find out first if the run uses JAX at all.
    """

    vmapped: Collection[str]
    explain: Callable[[str], None]
    may_be_plain_python: bool = False


@dataclasses.dataclass(frozen=True)
class _Sweep:
    run: Callable[..., PyTree]
    points: Sequence[Point]
    absorb: Absorb[Any]
    options: Options


def fold(
    run: Callable[..., PyTree], points: Sequence[Point], absorb: Absorb[State], state: State, options: Options
) -> State:
    """Runs every point, chunk by chunk, and returns the state that `absorb(state, rows, results)` builds of them.

    A result is `run`'s, with NumPy arrays, or the `ConvergenceError` that it raised. `state` is what checkpoints keep.
    """
    if precision.tracing():
        raise ValueError("sweep cannot be traced. Inside a transform, use jax.vmap.")
    wanted = [name for name in points[0] if name in options.vmapped]
    vmapped = [name for name in wanted if tracing.can_be_traced([point[name] for point in points])]
    return _run_groups(_Sweep(run, points, absorb, options), range(len(points)), vmapped, Kept(state)).value


def _run_groups(sweep: _Sweep, rows: Sequence[int], vmapped: Sequence[str], kept: Kept) -> Kept:
    if not vmapped:
        return _run_in_turn(sweep, rows, kept)
    groups = groups_of(sweep.points, rows, vmapped)
    return resumable("sweep", lambda kept, index: _run_group(sweep, groups[index], vmapped, kept), kept, len(groups))


def _run_group(sweep: _Sweep, rows: Sequence[int], vmapped: Sequence[str], kept: Kept) -> Kept:
    """Runs that differ only in the settings `vmapped`. One of those that cannot be vmapped divides the group."""
    first = sweep.points[rows[0]]
    if sweep.options.may_be_plain_python and not hosts.are_several():
        first_results = tracing.call_without_jax(lambda: sweep.run(**first))
        if first_results:
            return _run_in_turn(sweep, rows, kept, precision.on_host(first_results))

    fixed = {name: value for name, value in first.items() if name not in vmapped}
    columns = {name: [sweep.points[row][name] for row in rows] for name in vmapped}
    trace = tracing.faithful_trace(functools.partial(sweep.run, **fixed), columns)
    if isinstance(trace, tracing.Faithful):
        return _run_vmapped(sweep, rows, trace, list(columns.values()), kept)

    remaining = [name for name in vmapped if name not in trace.settings]
    outcome = "Each value is compiled on its own" if remaining else "The runs go in turn"
    sweep.options.explain(f"{outcome}, since {', '.join(trace.settings)} cannot be vmapped: {trace.reason}")
    return _run_groups(sweep, rows, remaining, kept)


def _run_vmapped(
    sweep: _Sweep, rows: Sequence[int], trace: tracing.Faithful, columns: Sequence[Sequence[Any]], kept: Kept
) -> Kept:
    settings = [tracing.as_traced(column) for column in columns]
    layout, pieces = compile_to_fit(trace.run, settings)
    chunks = math.ceil(len(rows) / layout.size)

    def next_chunk(kept: Kept, chunk: int) -> Kept:
        part = slice(chunk * layout.size, (chunk + 1) * layout.size)
        with in_runs([sweep.points[row] for row in rows[part]], len(sweep.points)):
            arrays = run_chunk(pieces, layout, [column[part] for column in settings], max(_MAX_VISITS // chunks, 1))
        computed = results_from_bits(trace.run.program, arrays)
        for position, values in trace.python_results.items():
            computed[position] = values[part]
        results = [trace.run.output([leaf[index] for leaf in computed]) for index in range(len(rows[part]))]
        return Kept(sweep.absorb(kept.value, rows[part], results))

    return resumable(f"{counted(len(rows), 'run')}, {layout.size} at a time", next_chunk, kept, chunks)


def _run_in_turn(sweep: _Sweep, rows: Sequence[int], kept: Kept, known: Sequence[PyTree] = ()) -> Kept:
    """Plain calls, one after another. `known` has the results of the first ones, if those have been made."""
    if hosts.are_several():
        raise ValueError("These runs cannot be vmapped, so several hosts cannot share them. Sweep on one host.")

    def next_run(kept: Kept, index: int) -> Kept:
        point = sweep.points[rows[index]]
        with in_runs([point], len(sweep.points)):
            result = known[index] if index < len(known) else _called(sweep.run, point)
        return Kept(sweep.absorb(kept.value, [rows[index]], [result]))

    return resumable(f"{counted(len(rows), 'run')} in turn", next_run, kept, len(rows))


def _called(run: Callable[..., PyTree], point: Point) -> PyTree | ConvergenceError:
    try:
        return precision.on_host(run(**point))
    except ConvergenceError as error:
        return error
    except ArithmeticError as error:  # Python's way to diverge: under vmap, the same run gives inf or NaN.
        return ConvergenceError(f"{type(error).__name__}: {error}")
