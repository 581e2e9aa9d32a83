"""The run folder: who may write there, and what a run leaves in it."""

import contextlib
import dataclasses
import datetime
import itertools
import json
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import oscjax
from oscjax.core.experiment import Report
from oscjax.io.files import atomic, write_csv
from oscjax.launcher import locks
from oscjax.launcher.metrics import as_plain

FLAGS = "flags.txt"
METRICS = "metrics.json"  # It is written last, so a folder that has it is finished.
CHECKPOINTS = "oscjax-checkpoints"
_LOCK = ".oscjax-lock"
_OTHERS = "others"  # Among the checkpoints: the names of the files that were in the folder before the run.
_DOTS_PER_INCH = 120


@dataclasses.dataclass(frozen=True)
class Folder:
    """A folder that this process holds.

    Attributes:
        path: Where it is.
        finished: The content of metrics.json, if the run is over already.
        others: The names of the files that are not this run's, and that it must leave alone.
    """

    path: Path
    finished: dict[str, Any] | None
    others: frozenset[str] = frozenset()

    @property
    def checkpoints(self) -> Path:
        """Where the checkpoints are until the run is over."""
        return self.path / CHECKPOINTS

    def free_path(self, stem: str, suffix: str = "", taken: Collection[str] = ()) -> Path:
        """A place for one of the run's files: under this name, or else with `-1`, `-2` and so on added to its stem."""
        if Path(stem).name != stem:
            raise ValueError(f"The name {stem!r} in the report is not a plain file name.")
        numbered = (f"{stem}-{number}{suffix}" for number in itertools.count(1))
        names = itertools.chain([f"{stem}{suffix}"], numbered)
        return self.path / next(name for name in names if name not in self.others and name not in taken)

    def write(self, report: Report, record: Mapping[str, Any], written: Sequence[str] = ()) -> list[str]:
        """Writes a report's files, the most valuable first, and `record` with their names as metrics.json.

        Returns their names, after those of the files that the run has `written` already. A model that is given as bytes
        is a file that was saved earlier.
        """
        names = list(written)
        for stem, model in report.models.items():
            path = self.free_path(stem, ".oscjax", names)
            if isinstance(model, bytes):
                _write_bytes(path, model)
            else:
                oscjax.save(path, model)
            names.append(path.name)
        for stem, table in report.tables.items():
            path = self.free_path(stem, ".csv", names)
            write_csv(path, table() if callable(table) else table)
            names.append(path.name)
        for stem, draw in report.figures.items():
            path = self.free_path(stem, ".png", names)
            if _write_figure(path, draw):
                names.append(path.name)
        text = json.dumps(as_plain({**record, "files": names}), indent=2, ensure_ascii=False)
        _write_bytes(self.path / METRICS, f"{text}\n".encode("utf-8", "replace"))
        shutil.rmtree(self.checkpoints)
        return [*names, METRICS, FLAGS]


@contextlib.contextmanager
def claim(path: Path | None, name: str, flags: str) -> Iterator[Folder]:
    """Holds `path`, or a new folder under runs/, for the run that the text `flags` describes.

    Raises `ValueError` if another process or another run has it. A run that fails with nothing to keep leaves nothing.
    """
    is_new = path is None or not path.exists()
    path = path or _new_folder(name)
    if path.exists() and not path.is_dir():
        raise ValueError(f"--workdir must be a folder, but {path} is a file.")
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as after_unlocking, locks.held(path / _LOCK):
        if is_new:
            after_unlocking.callback(_remove_if_empty, path)
        folder = _open(path, flags)
        try:
            yield folder
        except BaseException:
            _withdraw(folder)
            raise


def read_record(path: Path) -> dict[str, Any] | None:
    """The content of a run folder's metrics.json, or None if the run is not finished."""
    if not (path / METRICS).exists():
        return None
    try:
        record = json.loads((path / METRICS).read_bytes())
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise ValueError(f"{path / METRICS} is damaged. Delete it and repeat the run.")
    return record


def _new_folder(name: str) -> Path:
    stem = f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    Path("runs").mkdir(exist_ok=True)
    path = Path("runs", stem)
    number = 1
    while True:
        try:
            path.mkdir()
            return path
        except FileExistsError:  # Another run began in the same second.
            number += 1
            path = Path("runs", f"{stem}-{number}")


def _open(path: Path, flags: str) -> Folder:
    """Starts the run in `path`, or finds it there, finished or not."""
    present = {entry.name for entry in path.iterdir()}
    checkpoints = path / CHECKPOINTS
    if FLAGS in present:
        _require_same_run(path, flags)
        if METRICS in present:
            return Folder(path, read_record(path))
        others = _listed_others(checkpoints)
        if others is not None:
            return Folder(path, None, others)
    elif METRICS in present or any(checkpoints.glob("*.oscjax")):
        raise ValueError(f"{path} holds results of a run whose flags are not known. Choose another --workdir.")

    others = frozenset(present - {FLAGS})  # If the list was lost, no file here is known to be ours.
    checkpoints.mkdir(exist_ok=True)
    _write_bytes(checkpoints / _OTHERS, json.dumps(sorted(others)).encode())
    _write_bytes(path / FLAGS, f"{flags}\n".encode("utf-8", "surrogateescape"))
    return Folder(path, None, others)


def _require_same_run(path: Path, flags: str) -> None:
    before = (path / FLAGS).read_text("utf-8", "replace").splitlines()
    now = flags.encode("utf-8", "surrogateescape").decode("utf-8", "replace").splitlines()  # As it would be read back.
    changed = [line for line in now if line not in before] + [line for line in before if line not in now]
    if not changed:
        return
    what = changed[0]
    if what.startswith("#"):  # Such as "# the contents of data.csv: HASH".
        what = what.removeprefix("# ").partition(":")[0]
    raise ValueError(f"{path} holds another run, which differs in {what}. Choose another --workdir.")


def _listed_others(checkpoints: Path) -> frozenset[str] | None:
    """The files that an earlier process found in the folder, or None if its list is missing or damaged."""
    try:
        return frozenset(json.loads((checkpoints / _OTHERS).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def _withdraw(folder: Folder) -> None:
    """Frees the folder for other flags, unless this run has left a checkpoint or a result there."""
    with contextlib.suppress(OSError):
        ours = {entry.name for entry in folder.path.iterdir()} - {FLAGS, CHECKPOINTS} - folder.others
        if not ours and not any(folder.checkpoints.glob("*.oscjax")):
            (folder.path / FLAGS).unlink()
            shutil.rmtree(folder.checkpoints)


def _remove_if_empty(path: Path) -> None:
    if {entry.name for entry in path.iterdir()} <= {_LOCK}:
        shutil.rmtree(path, ignore_errors=True)


def _write_figure(path: Path, draw: Callable[[], Any]) -> bool:
    """Whether the figure could be drawn. Numbers that no axis can hold must not cost the run its other files."""
    try:
        with atomic(path) as file:
            draw().savefig(file, format="png", dpi=_DOTS_PER_INCH)
    except (ArithmeticError, ValueError) as error:
        print(f"{path.name} could not be drawn: {error}", file=sys.stderr)
        return False
    return True


def _write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)
