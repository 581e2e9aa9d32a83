"""What an experiment's file is written with.

Such a file defines `Settings`, a frozen dataclass whose fields become flags; `run(settings)`, which computes and
writes nothing; and `report(settings, result)`, which returns a `Report`.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Range(NamedTuple):
    """A setting written `low:high` on the command line."""

    low: float
    high: float


class OpenRange(Range):
    """The same, of which an end may be `inf` or `-inf`."""


def setting(default: Any = dataclasses.MISSING, help: str = "", *, vmap: bool = False) -> Any:
    """A field of `Settings`. Without a default, its flag is required.

    The field's type decides how the flag is read: `bool`, `int`, `float`, `str`, `Path` (a file to read), `Range`,
    `OpenRange`, a `Literal`, a `tuple[int, ...]` or other tuple (`8,8`), a `dict[str, float]`, `dict[str, Range]` or
    `dict[str, float | Range]` (`k=4; c=0.1:0.5`), or any of these `| None`. Numbers may be formulas, such as `2*pi`.

    Args:
        default: The value where the flag is not given.
        help: What `--help` says of it.
        vmap: Whether `run` accepts a traced value, so that a sweep can run many values at once.
    """
    metadata = {"help": help, "vmap": vmap}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What the launcher prints and writes for one run.

    A sweep asks every run for its report, so leave slow work to the functions in `tables` and `figures`.

    Attributes:
        summary: The text for standard output. By default, the metrics.
        metrics: Numbers and other plain data for `metrics.json`. The numbers are a sweep's columns.
        tables: For each `NAME.csv`, named columns, or a function that returns them.
        figures: For each `NAME.png`, a function that returns a Matplotlib figure.
        models: For each `NAME.oscjax`, a result to save. A command's one model is named "result".
        history: Columns with a row for each recorded step of a training, or a function that returns them. One is named
            "step". They go to `history.csv`, in place of what the run's loops reported as they went.
        objective: The metric whose lowest value marks the best run of a sweep.
        failure: Why the run missed its tolerance, if it did. The files are still written, and the exit status is 1.
    """

    summary: str = ""
    metrics: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    tables: Mapping[str, Mapping[str, Any] | Callable[[], Mapping[str, Any]]] = dataclasses.field(default_factory=dict)
    figures: Mapping[str, Callable[[], Any]] = dataclasses.field(default_factory=dict)
    models: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    history: Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None = None
    objective: str | None = None
    failure: str | None = None
