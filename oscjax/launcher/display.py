"""Progress on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import time
from typing import Any

_QUIET = 1.0  # Seconds before the first plain line,
_PAUSE = 5.0  # and between later ones.


class Display:
    """Shows the loops that are under way, the innermost last."""

    def __init__(self) -> None:
        self.loops: list[tuple[str, int, Any]] = []
        self.due = time.monotonic() + _QUIET
        self.terminal = sys.stderr.isatty()
        self.bars: Any = None

    def begin(self, name: str, stages: int, done: int) -> None:
        """A loop starts, with `done` of its stages taken from a checkpoint."""
        if done:
            print(f"{name}: resuming at {done / stages:.0%}", file=sys.stderr)
        task = None
        if self.terminal:
            self.bars = self.bars or _new_bars()
            task = self.bars.add_task(name, total=stages if stages > 1 else None, completed=done, note="")
        self.loops.append((name, stages, task))

    def completed(self, done: int, note: str) -> None:
        """The innermost loop has completed `done` stages."""
        name, stages, task = self.loops[-1]
        if task is not None:
            self.bars.update(task, completed=done, note=note)
        elif stages > 1 and time.monotonic() >= self.due:
            print(f"{name}: {done / stages:.0%} {note}".rstrip(), file=sys.stderr)
            self.due = time.monotonic() + _PAUSE

    def end(self) -> None:
        """The innermost loop is over."""
        if (task := self.loops.pop()[2]) is not None:
            self.bars.remove_task(task)
            if not self.bars.tasks:
                self.bars.stop()
                self.bars = None


def _new_bars() -> Any:
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(24),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console.Console(stderr=True),
        refresh_per_second=4,
        redirect_stdout=False,
    )
    bars.start()
    return bars
