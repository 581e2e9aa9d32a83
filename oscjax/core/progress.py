"""Long loops that someone may watch, checkpoint and resume.

The numerics only mark such a loop with `resumable`. The launcher installs the `Watcher` that prints and writes. A sweep
installs a `Marker`, by which it finds the loops in a traced run and steps them for many runs at once.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import jax

from oscjax.core.arrays import AnyArray, Integer, PyTree
from oscjax.core.precision import current_trace, tracing
from oscjax.core.records import saveable

State = TypeVar("State")
Value = TypeVar("Value")
History = Mapping[str, AnyArray]  # Columns of equal length, one of which is named "step".


@saveable
@dataclasses.dataclass(frozen=True)
class Kept:
    """A part of a loop's state whose structure changes. It is one leaf, and may hold whatever `save` can write."""

    value: Any


class Loop(NamedTuple):
    """What a watcher knows of a loop. Both functions take the state and the number of stages done.

    `histories` returns one history for each of the `current_runs`, or none if the loop records nothing. A checkpoint is
    used only for a loop of the same name, number of stages and `arrangement` of its state, and only if it `resumes`.
    """

    name: str
    stages: int
    describe: Callable[[PyTree, int], str]
    histories: Callable[[PyTree, int], Sequence[History]]
    arrangement: str = ""
    resumes: bool = True


class Runs(NamedTuple):
    """The swept settings of each run that is under way, and the number of runs in the whole sweep."""

    settings: Sequence[Mapping[str, Any]]
    total: int


class Watcher(Protocol):
    """Is told of each loop's start and of every stage that it completes. Loops may nest."""

    def begin(self, loop: Loop, state: PyTree) -> tuple[int, PyTree]:
        """How many stages an earlier process completed, and the state after them."""

    def completed(self, done: int, state: PyTree) -> None:
        """The innermost loop has reached `state`."""

    def end(self) -> None:
        """The innermost loop is over, whether it finished or raised."""


# Stands in for a traced loop. It is given the loop, its `advance` and its first state, and returns the last state.
Marker = Callable[[Loop, Callable[[PyTree, Integer], PyTree], PyTree], PyTree]

_SINGLE_RUN = Runs(settings=({},), total=1)
_watcher: contextvars.ContextVar[Watcher | None] = contextvars.ContextVar("watcher", default=None)
_runs: contextvars.ContextVar[Runs] = contextvars.ContextVar("runs", default=_SINGLE_RUN)
_marker: contextvars.ContextVar[tuple[object, Marker] | None] = contextvars.ContextVar("marker", default=None)


def resumable(
    name: str,
    advance: Callable[[State, Integer], State],
    state: State,
    stages: int,
    describe: Callable[[State, int], str] = lambda state, done: "",
    *,
    history: Callable[[State, int], History] | None = None,
    traceable: bool = False,
) -> State:
    """Runs `state = advance(state, stage)` for each stage; under the launcher, with progress and checkpoints.

    Args:
        name: What the progress bar and the history call this loop.
        advance: One stage. It depends on nothing that changes but its arguments.
        state: A pytree of arrays whose structure stays the same.
        stages: How many stages there are.
        describe: A note for the progress bar, from the state and the number of stages done. It is called only when the
            note is shown.
        history: All the rows so far, from the state and the number of stages done. Like `describe`, it is only given
            concrete arrays, even where the loop is traced, so it must close over no traced value.
        traceable: Whether `advance` accepts a traced `stage`. Under a transform, the loop is then compiled as one
            `fori_loop`; otherwise it is unrolled. A vmapped sweep watches such a loop, unless the run calls it
            inside a `jit`, `vmap` or `scan` of its own.

    >>> resumable("sum", lambda total, stage: total + stage, 0, 4)
    6
    """

    def histories(state: State, done: int) -> list[History]:
        return [] if history is None else [history(state, done)]

    loop = Loop(name, stages, describe, histories)
    if traceable and tracing():
        return _traced(loop, advance, state)
    return run_loop(loop, advance, state)


def run_loop(loop: Loop, advance: Callable[[State, int], State], state: State) -> State:
    """Runs the stages one by one in Python, and tells the watcher of each unless they are being traced."""
    watcher = _watcher.get()
    if watcher is None or tracing():
        for stage in range(loop.stages):
            state = advance(state, stage)
        return state

    first, state = watcher.begin(loop, state)
    try:
        for stage in range(first, loop.stages):
            state = advance(state, stage)
            watcher.completed(stage + 1, state)
    finally:
        watcher.end()
    return state


@contextlib.contextmanager
def shown(name: str, stages: int) -> Iterator[Callable[[int, str], None]]:
    """Progress without checkpoints, for a loop that may end early. Call its value with the stages done and a note."""
    watcher = _watcher.get()
    if watcher is None:
        yield lambda done, note: None
        return
    watcher.begin(Loop(name, stages, lambda note, done: note, lambda note, done: [], resumes=False), "")
    try:
        yield watcher.completed
    finally:
        watcher.end()


def _traced(loop: Loop, advance: Callable[[State, Integer], State], state: State) -> State:
    marked = _marker.get()
    if marked is not None:
        trace, marker = marked
        if trace is current_trace():
            return marker(loop, advance, state)
    return jax.lax.fori_loop(0, loop.stages, lambda stage, state: advance(state, stage), state)


def watched_by(watcher: Watcher | None) -> contextlib.AbstractContextManager[None]:
    """Reports the loops inside this block to `watcher`, or to no one."""
    return _set_within_block(_watcher, watcher)


def is_watched() -> bool:
    """Whether anyone is told of the loops that run at this point."""
    return _watcher.get() is not None


def marked_by(marker: Marker) -> contextlib.AbstractContextManager[None]:
    """Hands `marker` the traceable loops of the present trace. Those inside a further transform are left alone."""
    return _set_within_block(_marker, (current_trace(), marker))


def in_runs(settings: Sequence[Mapping[str, Any]], total: int) -> contextlib.AbstractContextManager[None]:
    """Says that the loops inside this block belong to the runs with these `settings`, in a sweep of `total` runs.

    Where the sweep is itself part of a run of another sweep, the settings of both are kept.
    """
    outer = _runs.get()
    merged = [{**outer.settings[0], **own} for own in settings]
    return _set_within_block(_runs, Runs(merged, outer.total * total))


def current_runs() -> Runs:
    """The runs that are under way. Outside a sweep, that is one run with no swept settings."""
    return _runs.get()


@contextlib.contextmanager
def _set_within_block(variable: contextvars.ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
