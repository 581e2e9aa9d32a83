"""Progress on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

_SECONDS_BEFORE_FIRST_LINE = 1.0  # A run that is over sooner prints no progress.
_SECONDS_BETWEEN_LINES = 5.0  # Keeps a log file short.
_REDRAWS_PER_SECOND = 4
_BAR_WIDTH = 24


class _Shown(NamedTuple):
    """A loop that is under way. `task` is its bar, on a terminal."""

    name: str
    stages: int
    task: Any


class Display:
    """Shows the loops that are under way, the innermost last."""

    def __init__(self) -> None:
        self.loops: list[_Shown] = []
        self.on_terminal = sys.stderr.isatty()
        self.due_at = time.monotonic() + (0 if self.on_terminal else _SECONDS_BEFORE_FIRST_LINE)
        self.bars: Any = None

    def begin(self, name: str, stages: int, done: int) -> None:
        """A loop starts, with `done` of its stages taken from a checkpoint."""
        if done:
            print(f"{name}: resuming at {done / stages:.0%}", file=sys.stderr)
        task = None
        if self.on_terminal:
            self.bars = self.bars or _new_bars()
            total = stages if stages > 1 else None  # A single stage gets a bar that only pulses.
            task = self.bars.add_task(name, total=total, completed=done, note="")
        self.loops.append(_Shown(name, stages, task))

    def completed(self, done: int, note: Callable[[], str]) -> None:
        """The innermost loop has completed `done` stages. Its `note` may be slow, so it is made only to be shown."""
        name, stages, task = self.loops[-1]
        is_due = time.monotonic() >= self.due_at
        if self.on_terminal:
            self.bars.update(task, completed=done)
            if is_due or done == stages:
                self.bars.update(task, note=note())
                self.due_at = time.monotonic() + 1 / _REDRAWS_PER_SECOND
        elif is_due and stages > 1:
            print(f"{name}: {done / stages:.0%} {note()}".rstrip(), file=sys.stderr)
            self.due_at = time.monotonic() + _SECONDS_BETWEEN_LINES

    def end(self) -> None:
        """The innermost loop is over."""
        ended = self.loops.pop()
        if not self.on_terminal:
            return
        self.bars.remove_task(ended.task)
        if not self.loops:
            self.bars.stop()
            self.bars = None


def _new_bars() -> Any:
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(_BAR_WIDTH),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console.Console(stderr=True),
        refresh_per_second=_REDRAWS_PER_SECOND,
        redirect_stdout=False,
    )
    bars.start()
    return bars
