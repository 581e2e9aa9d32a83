"""Checkpoints for every `resumable` loop, those of runs and of sweeps alike.

A loop is known by its place in the run: the how-manieth it is, within which stage of the loop around it.
"""

import dataclasses
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from oscjax.io.archive import load, save
from oscjax.launcher.devices import as_on_first_host
from oscjax.launcher.display import Display

INTERVAL = 1.0  # Seconds between checkpoints, unless writing them would then take over a twentieth of the time.
_BRIEF = 0.05  # A loop that is over in fewer seconds is quicker to repeat than to save.


@dataclasses.dataclass
class _Loop:
    key: str
    identity: str
    done: int
    state: Any
    saved: int
    since: float
    due: float
    children: int = 0


class Checkpointer:
    """The launcher's `Watcher`. Without a folder, as on all hosts but the first, it only keeps in step."""

    def __init__(self, folder: Path | None, display: Display) -> None:
        self.folder, self.display = folder, display
        self.loops = [_Loop("loop", "", 0, None, 0, 0, 0)]

    def begin(self, name: str, stages: int, state: Any) -> tuple[int, Any]:
        outer, now = self.loops[-1], time.monotonic()
        key, identity = f"{outer.key}-{outer.done}-{outer.children}", f"{name}, {stages} stages"
        outer.children += 1
        done, state = self._restored(key, identity, state)
        done = as_on_first_host(done)
        self.loops.append(_Loop(key, identity, done, state, done, now, now + INTERVAL))
        self.display.begin(name, stages, done)
        return done, state

    def completed(self, done: int, state: Any, note: str) -> None:
        loop = self.loops[-1]
        loop.done, loop.state, loop.children = done, state, 0
        if time.monotonic() >= loop.due:
            self._save(loop)
        self.display.completed(done, note)

    def end(self) -> None:
        loop = self.loops.pop()
        self.display.end()
        if loop.done > loop.saved and time.monotonic() - loop.since > _BRIEF:
            self._save(loop)

    def _save(self, loop: _Loop) -> None:
        if self.folder is None:
            return
        start = time.monotonic()
        leaves = [_stored(leaf) for leaf in jax.tree.leaves(loop.state)]
        save(self.folder / f"{loop.key}.oscjax", {"loop": loop.identity, "done": loop.done, "leaves": leaves})
        for inner in self.folder.glob(f"{loop.key}-*.oscjax"):
            if not inner.name.startswith(f"{loop.key}-{loop.done}-"):
                inner.unlink()
        loop.saved, loop.due = loop.done, start + max(INTERVAL, 20 * (time.monotonic() - start))

    def _restored(self, key: str, identity: str, state: Any) -> tuple[int, Any]:
        if self.folder is None or not (path := self.folder / f"{key}.oscjax").exists():
            return 0, state
        fresh, structure = jax.tree.flatten(state)
        try:
            kept = load(path)
            if kept["loop"] != identity:
                raise ValueError(f"{path} was made for {kept['loop']}, not {identity}.")
            leaves = [_like(*pair) for pair in zip(kept["leaves"], fresh, strict=True)]
            return kept["done"], jax.tree.unflatten(structure, leaves)
        except ValueError as error:
            print(f"{error} That part of the run starts again.", file=sys.stderr)
            return 0, state


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _stored(leaf: Any) -> Any:
    """Keys and bfloat16 have no form in a saved file."""
    if _is_key(leaf):
        return jax.random.key_data(leaf)
    return leaf.astype(jnp.float32) if getattr(leaf, "dtype", None) == jnp.bfloat16 else leaf


def _like(stored: Any, fresh: Any) -> Any:
    if _is_key(fresh):
        return jax.random.wrap_key_data(stored, impl=jax.random.key_impl(fresh))
    if isinstance(fresh, jax.Array):
        return jnp.asarray(stored, jnp.bfloat16 if fresh.dtype == jnp.bfloat16 else None)
    return stored
