"""One run or sweep, from its settings to its folder."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import platform
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

import oscjax
from oscjax.core import hosts
from oscjax.core.experiment import Report
from oscjax.core.progress import watched_by
from oscjax.launcher import devices, events, flags, folder, grids, interrupts
from oscjax.launcher.catalog import Experiment
from oscjax.launcher.checkpoints import Checkpointer
from oscjax.launcher.display import Display
from oscjax.launcher.history import Journal
from oscjax.launcher.metrics import as_plain

_LIBRARIES = ("oscjax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy")  # Whose versions metrics.json records.

Job = Callable[[Journal | None], Report]  # The computing. On all hosts but the first, it has no journal.


@dataclasses.dataclass(frozen=True)
class Request:
    """What a command line asks for: the experiment's `known` flags, the values `given` for them, and the launcher's."""

    experiment: Experiment
    known: Mapping[str, flags.Flag]
    given: Mapping[str, Any]
    sweep: str
    workdir: Path | None
    tensorboard: bool


def run(request: Request) -> str | None:
    """Runs, writes the files and prints the summary. Returns why the run missed its tolerance, if it did."""
    os.environ["MPLBACKEND"] = "agg"
    if request.tensorboard:
        events.require_library()
    grid = grids.parse(request.sweep, request.known)
    values = flags.with_defaults(request.known, request.given, swept=grid)
    job = _job(request, values, grid)
    if hosts.are_several() and jax.process_index() > 0:
        _assist(job)
        return None

    with contextlib.ExitStack() as stack:
        has_work = False
        try:
            description = _flag_file(request, values, grid)
            held = stack.enter_context(folder.claim(request.workdir, request.experiment.name, description))
            has_work = held.finished is None
        finally:
            hosts.from_first_host(int(has_work))  # The other hosts wait to hear this in `_assist`.
        if held.finished is None:
            return _carry_out(request, job, held)
        print(f"This run is finished already: its files are in {held.path}.", file=sys.stderr)
        print(held.finished.get("summary", ""))
        return held.finished.get("failure")


def _job(request: Request, values: Mapping[str, Any], grid: grids.Grid) -> Job:
    """Checks the settings, of every run if there are several, and returns the work."""
    if not grid:
        return functools.partial(_single_run, request.experiment, request.experiment.settings(**values))
    from oscjax.launcher import sweeping

    return sweeping.prepare(request.experiment, request.known, values, grid)


def _single_run(experiment: Experiment, settings: Any, journal: Journal | None) -> Report:
    report = experiment.checked_report(settings, experiment.run(settings))
    if journal is not None:
        journal.record_report(report.history)
    return report


def _assist(job: Job) -> None:
    """The part of every host but the first: it computes its share of a sweep, and writes nothing."""
    has_work = hosts.from_first_host(0)
    if has_work:
        with watched_by(Checkpointer(None, Display())):
            job(None)


def _carry_out(request: Request, job: Job, held: folder.Folder) -> str | None:
    start = time.perf_counter()
    history_path = held.free_path("history", ".csv")
    events_path = held.free_path("tensorboard") if request.tensorboard else None
    try:
        with _journal(held, history_path, events_path) as journal:
            with interrupts.undisguised(), watched_by(Checkpointer(held.checkpoints, Display(), journal)):
                report = job(journal)
            seconds = time.perf_counter() - start
        record = _record(request.experiment, report, seconds)
        written = [path.name for path in (history_path, events_path) if path is not None and path.exists()]
        try:
            names = held.write(report, record, written)
        finally:  # The files come first, since a console may fail. But a full disk must not cost the summary.
            with contextlib.suppress(OSError):
                print(record["summary"], flush=True)
    except KeyboardInterrupt:
        again = f"To resume, repeat the command with --workdir={shlex.quote(str(held.path))}"
        raise KeyboardInterrupt(again if any(held.checkpoints.glob("*.oscjax")) else "") from None
    print(f"Wrote {', '.join(names)} to {held.path}", file=sys.stderr)
    return report.failure


@contextlib.contextmanager
def _journal(held: folder.Folder, history_path: Path, events_path: Path | None) -> Iterator[Journal]:
    """The run's journal. It is published at the end, also if the run fails but leaves checkpoints in its folder."""
    with contextlib.ExitStack() as stack:
        listener = None
        if events_path is not None:
            listener = stack.enter_context(contextlib.closing(events.EventWriter(events_path))).write
        journal = Journal(history_path, held.checkpoints / "history.oscjax", listener)
        try:
            yield journal
        except BaseException:
            if any(held.checkpoints.glob("*.oscjax")):
                journal.publish()
            raise
        journal.publish()


def _record(experiment: Experiment, report: Report, seconds: float) -> dict[str, Any]:
    """The content of metrics.json."""
    metrics = as_plain(report.metrics)
    versions = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    return {
        "experiment": experiment.name,
        "metrics": metrics,
        "summary": report.summary or "\n".join(f"{name}: {value}" for name, value in metrics.items()),
        "failure": report.failure,
        "seconds": seconds,
        "device": devices.described(),
        "versions": {"python": platform.python_version(), **versions},
    }


def _flag_file(request: Request, values: Mapping[str, Any], grid: grids.Grid) -> str:
    """All that decides a run's result: its flags, and in comments the version and the files that it reads."""
    experiment = request.experiment
    lines = [f"--experiment={experiment.source or experiment.name}", *flags.as_lines(request.known, values)]
    if grid:
        lines.append(f"--sweep={grids.as_text(grid)}")
    lines.append(f"# the version of oscjax: {oscjax.__version__}")
    for path in jax.tree.leaves([experiment.source, list(values.values()), list(grid.values())]):
        if isinstance(path, Path) and path.is_file():
            with open(path, "rb") as file:
                lines.append(f"# the contents of {path.name}: {hashlib.file_digest(file, 'sha256').hexdigest()}")
    return "\n".join(lines)
