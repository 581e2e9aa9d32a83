"""Finding and loading experiments."""

import ast
import dataclasses
import importlib.util
import sys
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from oscjax.core.checks import nearest
from oscjax.core.experiment import Report

MAIN_JOB = "oscillator"
_OWN_COMMANDS = {"compare": Path(__file__).with_name("compare.py")}  # Written as experiments, but about run folders.


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A loaded experiment.

    Attributes:
        name: Its file's name without `.py`.
        source: Its file if that is a user's own, and None if it is ours.
        about: Its file's docstring.
        settings: The dataclass whose fields are its flags.
        run: From settings to a result.
        report: From the settings and the result to what is printed and written.
        positional: The setting that takes the arguments which are not flags, as a tuple of paths, if there is one.
    """

    name: str
    source: Path | None
    about: str
    settings: type
    run: Callable[[Any], Any]
    report: Callable[[Any, Any], Report]
    positional: str | None = None

    def checked_report(self, settings: Any, result: Any) -> Report:
        """The report of one run. Raises `ValueError` if the experiment's `report` returns something else."""
        report = self.report(settings, result)
        if not isinstance(report, Report):
            raise ValueError(f"report must return an oscjax.Report, not a {type(report).__name__}.")
        return report


def listing(folder: Path) -> dict[str, str]:
    """Each experiment's name and first line, read without importing it."""
    lines = {}
    for name, path in _files(folder).items():
        docstring = ast.get_docstring(ast.parse(path.read_bytes())) or ""
        lines[name] = docstring.partition("\n")[0]
    return lines


def load(name: str, folder: Path) -> Experiment:
    """One of the experiments in `folder` by its name, or a user's own by a path that ends in `.py`."""
    source = None
    if name.endswith(".py"):
        source = Path(name).resolve()
        if not source.is_file():
            raise ValueError(f"There is no file {name}.")
        sys.path.append(str(source.parent))  # So that it can import its neighbours.
        module = _imported(source.stem, source)
    else:
        files = _files(folder)
        if name not in files:
            raise ValueError(f"There is no experiment {name!r}. {nearest(name, files)}")
        module = _imported(f"oscjax.experiments.{name}", files[name])

    settings = getattr(module, "Settings", None)
    if not (isinstance(settings, type) and dataclasses.is_dataclass(settings) and hasattr(module, "run")):
        raise ValueError(f"{name} must define a dataclass named Settings and a function run(settings).")
    return Experiment(
        name=name if source is None else source.stem,
        source=source,
        about=module.__doc__ or "",
        settings=settings,
        run=module.run,
        report=getattr(module, "report", _report_of_metrics),
        positional=getattr(module, "POSITIONAL", None),
    )


def _files(folder: Path) -> dict[str, Path]:
    found = {path.stem: path for path in folder.glob("*.py") if not path.name.startswith("_")}
    return dict(sorted((found | _OWN_COMMANDS).items()))


def _imported(name: str, path: Path) -> types.ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)  # Dataclasses look their module up. A library of the same name stays.
    spec.loader.exec_module(module)
    return module


def _report_of_metrics(settings: Any, result: Any) -> Report:
    """For an experiment without `report`, whose `run` returns its metrics."""
    if not isinstance(result, Mapping):
        raise ValueError("Without a function report(settings, result), run must return a dict of metrics.")
    return Report(metrics=result)
