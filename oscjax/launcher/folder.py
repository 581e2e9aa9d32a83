"""The run folder: who may write there, and what a run leaves in it."""

import contextlib
import dataclasses
import datetime
import itertools
import json
import math
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

import oscjax
from oscjax.core.experiment import Report
from oscjax.io.files import atomic, write_csv

FLAGS, METRICS, CHECKPOINTS, _LOCK, _OTHERS = (
    "flags.txt",
    "metrics.json",
    "oscjax-checkpoints",
    ".oscjax-lock",
    "others",
)


@dataclasses.dataclass(frozen=True)
class Folder:
    """A folder that this process holds. `finished` is the content of metrics.json, if the run is over already."""

    path: Path
    finished: dict[str, Any] | None

    @property
    def checkpoints(self) -> Path:
        """Where the checkpoints are until the run is over."""
        return self.path / CHECKPOINTS

    def write(self, report: Report, record: Mapping[str, Any]) -> list[str]:
        """Writes a report's files, the most valuable first and metrics.json last, and returns their names."""
        others = set(json.loads((self.checkpoints / _OTHERS).read_bytes()))
        names: list[str] = []

        def free(stem: str, suffix: str) -> Path:
            """A name that no file had before this run."""
            if Path(stem).name != stem:
                raise ValueError(f"The name {stem!r} in the report is not a plain file name.")
            tries = (f"{stem}{f'-{number}' if number else ''}{suffix}" for number in itertools.count())
            names.append(next(name for name in tries if name not in others and name not in names))
            return self.path / names[-1]

        for stem, model in report.models.items():
            oscjax.save(free(stem, ".oscjax"), model)
        for stem, table in report.tables.items():
            write_csv(free(stem, ".csv"), table() if callable(table) else table)
        for stem, draw in report.figures.items():
            path = free(stem, ".png")
            try:
                with atomic(path) as file:
                    draw().savefig(file, format="png", dpi=120)
            except (ArithmeticError, ValueError) as error:  # Numbers that no axis can hold must not cost the run.
                print(f"{names.pop()} could not be drawn: {error}", file=sys.stderr)
        _write_text(self.path / METRICS, json.dumps(as_plain(record), indent=2, ensure_ascii=False))
        shutil.rmtree(self.checkpoints)
        return [*names, METRICS, FLAGS]


@contextlib.contextmanager
def claim(path: Path | None, name: str, flags: str) -> Iterator[Folder]:
    """Holds `path`, or a new folder under runs/, for the run that the text `flags` describes.

    Raises `ValueError` if another process or another run has it. A run that fails with nothing to keep leaves nothing.
    """
    created = path is None or not path.exists()
    path = path or _new_folder(name)
    if path.exists() and not path.is_dir():
        raise ValueError(f"--workdir must be a folder, but {path} is a file.")
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / _LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ValueError(f"Another process is running in {path}. Wait for it, or choose another --workdir.") from None
    try:
        folder = _open(path, flags)
        try:
            yield folder
        except BaseException:
            _withdraw(folder)
            raise
    finally:
        lock.release()
        if created and {entry.name for entry in path.iterdir()} <= {_LOCK}:
            shutil.rmtree(path, ignore_errors=True)


def as_plain(value: Any) -> Any:
    """`value` as JSON can hold it: arrays as lists, and null for a number that is not finite."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): as_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _new_folder(name: str) -> Path:
    stem = f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    path, tries = Path("runs", stem), itertools.count(2)
    Path("runs").mkdir(exist_ok=True)
    while True:
        try:
            path.mkdir()
            return path
        except FileExistsError:
            path = Path("runs", f"{stem}-{next(tries)}")


def _open(path: Path, flags: str) -> Folder:
    present = {entry.name for entry in path.iterdir()}
    if FLAGS in present:
        before, now = (path / FLAGS).read_text("utf-8", "replace").splitlines(), flags.splitlines()
        if changed := [line for line in now if line not in before] or [line for line in before if line not in now]:
            what = changed[0].removeprefix("# ").partition(":")[0] if changed[0].startswith("#") else changed[0]
            raise ValueError(f"{path} holds another run, which differs in {what}. Choose another --workdir.")
        if METRICS in present:
            return Folder(path, json.loads((path / METRICS).read_bytes()))
    elif METRICS in present or any((path / CHECKPOINTS).glob("*.oscjax")):
        raise ValueError(f"{path} holds results of a run whose flags are not known. Choose another --workdir.")
    folder = Folder(path, None)
    if not (FLAGS in present and (folder.checkpoints / _OTHERS).exists()):
        folder.checkpoints.mkdir(exist_ok=True)
        _write_text(folder.checkpoints / _OTHERS, json.dumps(sorted(present - {FLAGS})))
        _write_text(path / FLAGS, flags)
    return folder


def _withdraw(folder: Folder) -> None:
    """Frees the folder for other flags, unless this run has left a checkpoint or a result there."""
    with contextlib.suppress(OSError):
        ours = {entry.name for entry in folder.path.iterdir()} - {FLAGS, CHECKPOINTS}
        ours -= set(json.loads((folder.checkpoints / _OTHERS).read_bytes()))
        if not ours and not any(folder.checkpoints.glob("*.oscjax")):
            (folder.path / FLAGS).unlink()
            shutil.rmtree(folder.checkpoints)


def _write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(f"{text}\n".encode("utf-8", "replace"))
