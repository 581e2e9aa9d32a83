"""Checkpoints for every `resumable` loop, those of runs and of sweeps alike.

A loop is known by its place in the run. The key `loop-0-1-7-0` is the first loop (0) to begin during stage 7 of
`loop-0-1`, which is the second loop (1) of the run itself.
"""

import dataclasses
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import hosts
from oscjax.core.arrays import PyTree
from oscjax.core.keys import is_key
from oscjax.core.progress import Loop
from oscjax.io.archive import load, save
from oscjax.launcher.display import Display
from oscjax.launcher.history import Journal

INTERVAL = 1.0  # The fewest seconds between two writes of a checkpoint or of the history.
_MAX_SHARE_OF_TIME = 0.05  # Slow writes are spaced further apart, so that they take no more of the run than this.
_MIN_SECONDS_WORTH_SAVING = 0.05  # A loop that is over sooner is quicker to repeat than to save.


@dataclasses.dataclass
class _Place:
    """Where a run has got to in one loop.

    Attributes:
        key: The name of its checkpoint.
        done: The stages that are complete.
        begun: The inner loops that have begun in the present stage.
    """

    key: str
    done: int = 0
    begun: int = 0


@dataclasses.dataclass
class _OpenLoop:
    """A loop that is under way. `saved` counts the stages in its checkpoint, and the times are by `time.monotonic`."""

    loop: Loop
    place: _Place
    state: PyTree
    saved: int
    started_at: float
    due_at: float


class Checkpointer:
    """The launcher's `Watcher`. With no folder or journal, as on all hosts but the first, it only keeps in step."""

    def __init__(self, folder: Path | None, display: Display, journal: Journal | None = None) -> None:
        self.folder = folder
        self.display = display
        self.journal = journal
        self.whole_run = _Place("loop")
        self.open_loops: list[_OpenLoop] = []
        self.history_due_at = time.monotonic() + INTERVAL

    def begin(self, loop: Loop, state: PyTree) -> tuple[int, PyTree]:
        outer = self.open_loops[-1].place if self.open_loops else self.whole_run
        key = f"{outer.key}-{outer.done}-{outer.begun}"
        outer.begun += 1

        done, state = _as_on_first_host(*self._restored(key, loop, state))
        now = time.monotonic()
        opened = _OpenLoop(loop, _Place(key, done), state, saved=done, started_at=now, due_at=now + INTERVAL)
        self.open_loops.append(opened)
        self.display.begin(loop.name, loop.stages, done)
        if done:
            self._record(opened)
            self._publish_history(even_if_early=done < loop.stages)
        return done, state

    def completed(self, done: int, state: PyTree) -> None:
        current = self.open_loops[-1]
        current.state = state
        current.place.done = done
        current.place.begun = 0
        if time.monotonic() >= current.due_at:
            self._save(current)
        if time.monotonic() >= self.history_due_at:
            self._record(current)
            self._publish_history()
        self.display.completed(done, lambda: current.loop.describe(state, done))

    def end(self) -> None:
        ended = self.open_loops.pop()
        self.display.end()
        if self._is_worth_saving(ended):
            self._save(ended)
        self._record(ended)

    def _is_worth_saving(self, ended: _OpenLoop) -> bool:
        """A finished inner loop is not, while the checkpoint of the loop around it is recent enough."""
        now = time.monotonic()
        if ended.place.done <= ended.saved or now - ended.started_at < _MIN_SECONDS_WORTH_SAVING:
            return False
        was_cut_short = ended.place.done < ended.loop.stages
        return was_cut_short or not self.open_loops or now >= self.open_loops[-1].due_at

    def _record(self, current: _OpenLoop) -> None:
        if self.journal is not None and current.place.done:
            histories = current.loop.histories(current.state, current.place.done)
            self.journal.record(current.place.key, current.loop.name, histories)

    def _publish_history(self, even_if_early: bool = False) -> None:
        start = time.monotonic()
        if even_if_early or start >= self.history_due_at:
            if self.journal is not None:
                self.journal.publish()
            self.history_due_at = _next_write(start)

    def _save(self, current: _OpenLoop) -> None:
        if self.folder is None or not current.loop.resumes:
            return
        start = time.monotonic()
        place = current.place
        if self.journal is not None:
            self.journal.checkpoint(place.key)
        leaves = [_storable(leaf) for leaf in jax.tree.leaves(current.state)]
        content = {"loop": _identity(current.loop), "done": place.done, "leaves": leaves}
        try:
            save(self.folder / f"{place.key}.oscjax", content)
        except ValueError as error:
            print(f"{current.loop.name} keeps no checkpoint. {error}", file=sys.stderr)
            current.saved = current.loop.stages
            current.due_at = float("inf")
            return
        self._remove_checkpoints_of_finished_stages(place)
        current.saved = place.done
        current.due_at = _next_write(start)

    def _remove_checkpoints_of_finished_stages(self, place: _Place) -> None:
        assert self.folder is not None
        for inner in self.folder.glob(f"{place.key}-*.oscjax"):
            if not inner.name.startswith(f"{place.key}-{place.done}-"):
                inner.unlink()

    def _restored(self, key: str, loop: Loop, state: PyTree) -> tuple[int, PyTree]:
        """The stages done and the state in a loop's checkpoint. Without a sound one, none and `state` itself."""
        if self.folder is None:
            return 0, state
        path = self.folder / f"{key}.oscjax"
        if not path.exists():
            return 0, state
        try:
            return _read_checkpoint(path, loop, state)
        except ValueError as error:
            print(f"{error} That part of the run starts again.", file=sys.stderr)
            return 0, state


def _read_checkpoint(path: Path, loop: Loop, first_state: PyTree) -> tuple[int, PyTree]:
    """The stages done and the state after them. Raises `ValueError` if the file is damaged, or is another loop's."""
    fresh, structure = jax.tree.flatten(first_state)
    content = load(path)
    is_checkpoint = isinstance(content, dict) and content.keys() == {"loop", "done", "leaves"}
    if not is_checkpoint or content["loop"] != _identity(loop) or len(content["leaves"]) != len(fresh):
        raise ValueError(f"{path} was not made for this loop of {_identity(loop)}.")
    leaves = list(map(_restored_leaf, content["leaves"], fresh))
    return content["done"], jax.tree.unflatten(structure, leaves)


def _identity(loop: Loop) -> str:
    return f"{loop.name}, {loop.stages} stages{loop.arrangement}"


def _next_write(start: float) -> float:
    """When to repeat a write that began at `start` and has just ended."""
    return start + max(INTERVAL, (time.monotonic() - start) / _MAX_SHARE_OF_TIME)


def _as_on_first_host(done: int, state: PyTree) -> tuple[int, PyTree]:
    """Only the first host reads checkpoints, so the others take from it the stages done and the state's arrays."""
    done = int(hosts.from_first_host(np.int32(done)))
    if not done or not hosts.are_several():
        return done, state

    def shared(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray | jax.Array):
            return leaf
        return _restored_leaf(hosts.from_first_host(_storable(leaf)), leaf)

    return done, jax.tree.map(shared, state)


def _storable(leaf: Any) -> Any:
    """Keys and bfloat16 have no form in a saved file."""
    if is_key(leaf):
        return jax.random.key_data(leaf)
    if getattr(leaf, "dtype", None) == jnp.bfloat16:
        return leaf.astype(np.float32)
    return leaf


def _restored_leaf(stored: Any, fresh: Any) -> Any:
    """The inverse of `_storable`, for the leaf that was `fresh` when the loop began."""
    if is_key(fresh):
        return jax.random.wrap_key_data(stored, impl=jax.random.key_impl(fresh))
    if not isinstance(fresh, np.ndarray | jax.Array):
        return stored
    if fresh.dtype == jnp.bfloat16:
        stored = stored.astype(jnp.bfloat16)
    return jnp.asarray(stored) if isinstance(fresh, jax.Array) else stored
