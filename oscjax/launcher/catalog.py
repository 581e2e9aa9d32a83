"""Finding and loading experiments."""

import ast
import dataclasses
import importlib.util
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from oscjax.core.checks import nearest
from oscjax.core.experiment import Report

MAIN_JOB = "oscillator"


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A loaded experiment. `source` is the file if it is a user's own, and None if it is ours."""

    name: str
    source: Path | None
    about: str
    settings: type
    run: Callable[[Any], Any]
    report: Callable[[Any, Any], Report]


def listing(folder: Path) -> dict[str, str]:
    """Each experiment's name and first line, read without importing it."""
    files = sorted(path for path in folder.glob("*.py") if not path.name.startswith("_"))
    return {path.stem: (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0] for path in files}


def load(name: str, folder: Path) -> Experiment:
    """One of the experiments in `folder` by its name, or a user's own by a path that ends in `.py`."""
    own = name.endswith(".py")
    path = Path(name).resolve() if own else folder / f"{name}.py"
    if own and not path.is_file():
        raise ValueError(f"There is no file {name}.")
    if not own and not (name.isidentifier() and not name.startswith("_") and path.is_file()):
        raise ValueError(f"There is no experiment {name!r}. {nearest(name, listing(folder))}")
    if own:
        sys.path.append(str(path.parent))  # So that it can import its neighbours.
    spec = importlib.util.spec_from_file_location(path.stem if own else f"oscjax.experiments.{name}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    settings = getattr(module, "Settings", None)
    if not (isinstance(settings, type) and dataclasses.is_dataclass(settings) and hasattr(module, "run")):
        raise ValueError(f"{name} must define a dataclass named Settings and a function run(settings).")
    report = getattr(module, "report", _plain_report)
    return Experiment(path.stem, path if own else None, module.__doc__ or "", settings, module.run, report)


def _plain_report(settings: Any, result: Any) -> Report:
    """For an experiment without `report`, whose `run` returns its metrics."""
    if not isinstance(result, Mapping):
        raise ValueError("Without a function report(settings, result), run must return a dict of metrics.")
    return Report(metrics=result)
