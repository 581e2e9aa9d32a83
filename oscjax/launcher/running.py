"""One run or sweep, from its settings to its folder."""

import contextlib
import functools
import hashlib
import os
import platform
import shlex
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

import oscjax
from oscjax.core.experiment import Report
from oscjax.core.progress import watched_by
from oscjax.launcher import devices, flags, folder, grids, interrupts
from oscjax.launcher.catalog import Experiment
from oscjax.launcher.checkpoints import Checkpointer
from oscjax.launcher.display import Display

_LIBRARIES = ("oscjax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy")


def run(
    experiment: Experiment, known: Mapping[str, flags.Flag], given: Mapping[str, Any], sweep: str, workdir: Path | None
) -> str | None:
    """Runs, prints the summary and writes the files. Returns why the run missed its tolerance, if it did."""
    os.environ["MPLBACKEND"] = "agg"
    grid = grids.parse(sweep, known)
    values = flags.with_defaults(known, given, swept=grid)
    if grid:
        from oscjax.launcher import sweeping

        job: Callable[[], Report] = sweeping.prepare(experiment, known, values, grid)
    else:
        job = functools.partial(_alone, experiment, experiment.settings(**values))
    if jax.distributed.is_initialized() and jax.process_index() > 0:
        if devices.as_on_first_host(0):
            with watched_by(Checkpointer(None, Display())):
                job()
        return None
    with contextlib.ExitStack() as stack:
        held = None
        try:
            held = stack.enter_context(
                folder.claim(workdir, experiment.name, _flag_file(experiment, known, values, grid))
            )
        finally:
            devices.as_on_first_host(held is not None and not held.finished)  # Whether the other hosts start.
        if held.finished:
            print(f"This run is finished already: its files are in {held.path}.", file=sys.stderr)
            print(held.finished.get("summary", ""))
            return held.finished.get("failure")
        return _carry_out(experiment, job, held)


def _alone(experiment: Experiment, settings: Any) -> Report:
    return experiment.report(settings, experiment.run(settings))


def _carry_out(experiment: Experiment, job: Callable[[], Report], held: folder.Folder) -> str | None:
    start = time.perf_counter()
    try:
        with interrupts.undisguised(), watched_by(Checkpointer(held.checkpoints, Display())):
            report = job()
        if not isinstance(report, Report):
            raise ValueError(f"report must return an oscjax.Report, not a {type(report).__name__}.")
        metrics = folder.as_plain(report.metrics)
        summary = report.summary or "\n".join(f"{name}: {value}" for name, value in metrics.items())
        versions = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
        record = {
            "experiment": experiment.name,
            "metrics": metrics,
            "summary": summary,
            "failure": report.failure,
            "seconds": time.perf_counter() - start,
            "device": devices.described(),
            "versions": {"python": platform.python_version(), **versions},
        }
        with contextlib.suppress(BrokenPipeError):  # A reader that has left is no reason to lose the files.
            print(summary, flush=True)
        names = held.write(report, record)
    except KeyboardInterrupt:
        again = f"To resume, repeat the command with --workdir={shlex.quote(str(held.path))}"
        raise KeyboardInterrupt(again if any(held.checkpoints.glob("*.oscjax")) else "") from None
    print(f"Wrote {', '.join(names)} to {held.path}", file=sys.stderr)
    return report.failure


def _flag_file(
    experiment: Experiment, known: Mapping[str, flags.Flag], values: Mapping[str, Any], grid: grids.Grid
) -> str:
    """All that decides a run's result: its flags, and in comments the version and the files that it reads."""
    lines = [f"--experiment={experiment.source or experiment.name}", *flags.as_lines(known, values)]
    if grid:
        lines.append(f"--sweep={grids.as_text(grid)}")
    lines.append(f"# the version of oscjax: {oscjax.__version__}")
    for path in jax.tree.leaves([experiment.source, list(values.values()), list(grid.values())]):
        if isinstance(path, Path) and path.is_file():
            with open(path, "rb") as file:
                lines.append(f"# the contents of {path.name}: {hashlib.file_digest(file, 'sha256').hexdigest()}")
    return "\n".join(lines)
