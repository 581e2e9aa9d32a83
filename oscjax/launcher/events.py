"""Curves as TensorBoard events, written by tensorboardX."""

import importlib.util
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oscjax.launcher.history import STEP, Curve, Settings

_MAX_NAME_LENGTH = 120  # Of a run's folder, well within what file systems allow.
_MAX_OPEN_WRITERS = 64  # Each has a thread and several open files. A run that is reopened gets another event file.


def require_library() -> None:
    """Raises `ValueError` unless events can be written."""
    if importlib.util.find_spec("tensorboardX") is None:
        raise ValueError('--tensorboard needs tensorboardX: pip install ".[tensorboard]" in the checkout.')


class EventWriter:
    """Writes the new rows of curves. Each run of a sweep has a folder of its own, so that TensorBoard overlays them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()  # tensorboardX would take a relative name such as `s3:x` for an address.
        self.run_folders: dict[Settings, Path] = {}
        self.writers: dict[Settings, Any] = {}
        self.writers_opened = 0
        self.last_steps: dict[tuple[Settings, str], float] = {}
        # A resumed run writes all its rows again: the events of a killed one may reach beyond its checkpoint.
        shutil.rmtree(self.folder, ignore_errors=True)

    def write(self, curves: Sequence[Curve]) -> None:
        """Adds each curve's rows that come after the last one written, with tags such as `training/loss`."""
        for curve in curves:
            steps = curve.columns[STEP]
            is_new = steps > self.last_steps.get((curve.settings, curve.training), -float("inf"))
            if not is_new.any():
                continue
            writer = self._writer(curve.settings)
            for name, column in curve.columns.items():
                if name == STEP:
                    continue
                for step, value in zip(steps[is_new].tolist(), column[is_new].tolist(), strict=True):
                    writer.add_scalar(f"{curve.training}/{name}", value, int(step))
            writer.flush()
            self.last_steps[curve.settings, curve.training] = steps.max()

    def close(self) -> None:
        """Finishes the files."""
        while self.writers:
            self.writers.popitem()[1].close()

    def _writer(self, settings: Settings) -> Any:
        from tensorboardX import SummaryWriter

        if settings not in self.writers:
            if len(self.writers) == _MAX_OPEN_WRITERS:
                self.close()
            folder = self.run_folders.setdefault(settings, self._run_folder(settings))
            self.writers_opened += 1
            self.writers[settings] = SummaryWriter(str(folder), filename_suffix=f".{self.writers_opened}", flush_secs=1)
        return self.writers[settings]

    def _run_folder(self, settings: Settings) -> Path:
        if not settings:
            return self.folder
        text = ",".join(f"{name}={value}" for name, value in settings)
        name = re.sub(r"[^\w=,.+-]", "_", text, flags=re.ASCII)[:_MAX_NAME_LENGTH]
        return self.folder / f"{len(self.run_folders) + 1}-{name}"
