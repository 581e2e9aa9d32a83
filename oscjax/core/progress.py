"""Long loops that someone may watch, checkpoint and resume.

The numerics only mark such a loop with `resumable`. The launcher installs the watcher that prints and writes.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import jax

from oscjax.core.arrays import AnyArray, Integer
from oscjax.core.precision import tracing
from oscjax.core.records import saveable

State = TypeVar("State")
History = Mapping[str, AnyArray]  # Columns of equal length, one of which is named "step".


@saveable
@dataclasses.dataclass(frozen=True)
class Kept:
    """A part of a loop's state whose structure changes. It is one leaf, and may hold whatever `save` can write."""

    value: Any


class Watcher(Protocol):
    """Is told of each loop's start and of every stage that it completes. Loops may nest."""

    def begin(self, name: str, stages: int, state: Any) -> tuple[int, Any]:
        """How many stages an earlier process completed, and the state after them."""

    def completed(self, done: int, state: Any, note: str) -> None:
        """The innermost loop has reached `state`."""

    def end(self) -> None:
        """The innermost loop is over, whether it finished or raised."""


_watcher: contextvars.ContextVar[Watcher | None] = contextvars.ContextVar("watcher", default=None)


@contextlib.contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    """Reports the loops inside this block to `watcher`, or to no one."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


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
        describe: A note for the progress bar, from the state and the number of stages done.
        history: All the rows so far, from the state and the number of stages done. Like `describe`, it is only given
            concrete arrays, even where the loop is traced, so it must close over no traced value.
        traceable: Whether `advance` accepts a traced `stage`. Under a transform, the loop is then compiled as one
            `fori_loop`; otherwise it is unrolled.

    >>> resumable("sum", lambda total, stage: total + stage, 0, 4)
    6
    """
    if traceable and tracing():
        return jax.lax.fori_loop(0, stages, lambda stage, state: advance(state, stage), state)
    watcher = _watcher.get()
    if watcher is None or tracing():
        for stage in range(stages):
            state = advance(state, stage)
        return state
    first, state = watcher.begin(name, stages, state)
    try:
        for stage in range(first, stages):
            state = advance(state, stage)
            watcher.completed(stage + 1, state, describe(state, stage + 1))
    finally:
        watcher.end()
    return state
