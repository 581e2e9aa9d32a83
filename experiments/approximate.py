"""Approximate a formula or a table by a network, a polynomial or a Taylor series.

    oscjax approximate --function="x^2 + sin(5*x)" --domain="x=0:pi"
    oscjax approximate --function="exp(x)*cos(3*x)" --domain="x=-1:1" --method=mlp,polynomial,taylor
    oscjax approximate --data=table.csv --target=yield

Prints the mean and the largest error on points that were not trained on, and draws the fit and its error.
"""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Range, setting

_OPTIONS = {
    "mlp": ("widths", "activation", "initialisation", "features", "optimizer", "steps", "learning_rate", "starts"),
    "polynomial": ("degree", "centre"),
    "taylor": ("order", "centre"),
}
_FOR_A_FUNCTION = ("domain", "params", "samples")
_FOR_A_TABLE = ("target", "inputs", "test", *(field.name for field in dataclasses.fields(oscjax.TableSettings)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(oscjax.TableSettings):
    data: Path | None = setting(None, "A table of samples: text, .xlsx, .xls, .npy, .wav or .mat.")  # type: ignore[assignment]
    target: tuple[str, ...] | None = setting(None, "The table's columns to predict, by name or number.")
    inputs: tuple[str, ...] | None = setting(None, "The columns to predict them from. Default: all others.")
    test: float | None = setting(None, "The share of the inputs held out to measure the error. Default: 0.15.")
    function: str | None = setting(None, "A formula, such as x^2 + sin(5*x), with ';' between outputs.")
    domain: dict[str, Range] | None = setting(None, "The range of each of its inputs, such as x=0:pi; y=-1:1.")
    params: dict[str, float] | None = setting(None, "The values of its other names, such as a=2; b=0.5.")
    samples: int | None = setting(None, "How many of its values to learn from.")
    method: tuple[Literal["mlp", "polynomial", "taylor"], ...] = setting(
        ("mlp",), "mlp, polynomial or taylor; or several, with commas, to compare them."
    )
    order: int | None = setting(None, "taylor: the highest order. Default: 10.")
    degree: int | None = setting(None, "polynomial: the total degree. Default: the one that predicts best.")
    centre: dict[str, float] | float | None = setting(None, "Where derivatives are taken. Default: the middle.")
    widths: tuple[int, ...] | None = setting(None, "mlp: the hidden layers' sizes, such as 10,10.")
    activation: Literal["tanh", "logistic", "relu", "silu", "sine"] | None = setting(None, "mlp: the activation.")
    initialisation: Literal["lecun", "glorot", "he", "torch"] | None = setting(None, "mlp: the first weights.")
    features: int | None = setting(None, "mlp: feed in the powers of each input up to this one.")
    optimizer: str | None = setting(None, "mlp: such as lm, bfgs, lbfgs, adam, soap or momentum. Default: by size.")
    steps: int | None = setting(None, "mlp: training steps. Default: until the noise would be fitted.")
    learning_rate: float | None = setting(None, "mlp: the rate of adam, soap or momentum.")
    starts: int | None = setting(None, "mlp: train from this many initialisations, and keep the best.")
    seed: int = setting(0, "For the choice of points and the first weights.")

    def __post_init__(self) -> None:
        if (self.function is None) == (self.data is None):
            raise ValueError("Give either --function with --domain, or --data with --target.")
        if self.function is not None and not self.domain:
            raise ValueError('--function needs --domain, the range of each input, such as --domain="x=0:pi".')
        if not self.method or len(set(self.method)) < len(self.method):
            raise ValueError("--method must name at least one method, and each only once.")
        self._refuse_unused()

    def _refuse_unused(self) -> None:
        """Raises `ValueError` for a flag that the chosen source and methods would ignore."""
        other_source = "--function" if self.data else "--data"
        misplaced = list(self.given(_FOR_A_FUNCTION if self.data else _FOR_A_TABLE))
        if misplaced:
            raise ValueError(f"--{misplaced[0]} belongs with {other_source}.")
        used = {name for method in self.method for name in _OPTIONS[method]}
        for method, names in _OPTIONS.items():
            unused = [name for name in self.given(names) if name not in used]
            if unused:
                raise ValueError(f"--{unused[0]} belongs with --method={method}.")
        if self.samples is not None and self.method == ("taylor",):
            raise ValueError("A Taylor series uses no --samples.")

    def given(self, names: Sequence[str]) -> dict[str, Any]:
        """Those of these settings that have a value."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


class Models(NamedTuple):
    """Each method's result, and how the table was read, if there was one."""

    by_method: dict[str, "oscjax.Approximation"]
    reading: str


def run(settings: Settings) -> Models:
    models: dict[str, oscjax.Approximation]
    if settings.data is None:
        models = {method: _approximate(settings, settings.function, method) for method in settings.method}
        return Models(models, reading="")
    rows = settings.table().observations(settings.target, settings.inputs)
    samples = (_by_name(rows.inputs), _by_name(rows.targets))
    origins = np.array([column.origin for column in rows.inputs], float)
    models = {method: _approximate(settings, samples, method).replace(origins=origins) for method in settings.method}
    return Models(models, rows.describe())


def _approximate(settings: Settings, source: Any, method: str) -> "oscjax.Approximation":
    names = [*_OPTIONS[method], "domain", "params", "test"]
    if method != "taylor":
        names.append("samples")
    return oscjax.approximate(source, method=method, seed=settings.seed, **settings.given(names))


def _by_name(columns: Sequence["oscjax.Column"]) -> dict[str, np.ndarray]:
    """The columns by name, or by number where a name repeats."""
    names = [column.name for column in columns]
    named = {}
    for column in columns:
        is_unique = names.count(column.name) == 1
        named[column.name if is_unique else f"column {column.places[0] + 1}"] = column.values
    return named


def report(settings: Settings, result: Models) -> oscjax.Report:
    models = result.by_method
    best = min(models.values(), key=lambda model: np.mean(model.mean_error))
    compared = models if len(models) > 1 else {}
    tables = {}
    for method, model in models.items():
        if isinstance(model, oscjax.Polynomial):
            tables[f"derivatives_{method}" if compared else "derivatives"] = functools.partial(_derivatives, model)
    lines = [result.reading, *(model.summary() for model in models.values())]
    return oscjax.Report(
        summary="\n".join(line for line in lines if line),
        metrics=_errors(best) | {method: _errors(model) for method, model in compared.items()},
        tables=tables,
        figures={"approximation": functools.partial(oscjax.Approximation.plot, *models.values())},
        models={"result": best} | compared,
        objective="mean_error",
    )


def _errors(model: "oscjax.Approximation") -> dict[str, Any]:
    errors = {"mean_error": np.mean(model.mean_error), "max_error": np.max(model.max_error), "tested": model.tested}
    if len(model.names) == 1:
        return errors
    by_output = {}
    for name, mean, largest in zip(model.names, model.mean_error, model.max_error, strict=True):
        by_output[name] = {"mean_error": mean, "max_error": largest}
    return errors | {"outputs": by_output}


def _derivatives(model: "oscjax.Polynomial") -> dict[str, Any]:
    """A row for each derivative at the centre: its order in each input, and its value for each output."""
    orders = {f"order in {name}": column for name, column in zip(model.inputs, model.exponents.T, strict=True)}
    values = model.derivatives().reshape(len(model.exponents), -1)
    return orders | dict(zip(model.names, values.T, strict=True))
