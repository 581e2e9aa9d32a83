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
    data: Path | None = setting(None, "A table of samples: CSV, TSV or other text, .xlsx or .npy.")  # type: ignore[assignment]
    target: tuple[str, ...] | None = setting(None, "The table's columns to predict, by name or number.")
    inputs: tuple[str, ...] | None = setting(None, "The columns to predict them from. Default: all others.")
    test: float | None = setting(None, "The share of the rows on which to measure the error. Default: 0.15.")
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
    optimizer: Literal["lm", "lbfgs", "adam", "soap", "momentum"] | None = setting(None, "mlp: by default, by size.")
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
        for name in self.given(_FOR_A_FUNCTION if self.data else _FOR_A_TABLE):
            raise ValueError(f"--{name} belongs with {'--function' if self.data else '--data'}.")
        for method, names in _OPTIONS.items():
            for name in self.given(names):
                if not any(name in _OPTIONS[chosen] for chosen in self.method):
                    raise ValueError(f"--{name} belongs with --method={method}.")
        if self.samples is not None and self.method == ("taylor",):
            raise ValueError("A Taylor series uses no --samples.")

    def given(self, names: Sequence[str]) -> dict[str, Any]:
        """Those of these settings that have a value."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


class Models(NamedTuple):
    by_method: dict[str, "oscjax.Approximation"]
    reading: str


def run(settings: Settings) -> Models:
    source: Any = settings.function
    origins, reading = None, ""
    if settings.data:
        rows = settings.table().observations(settings.target, settings.inputs)
        source, reading = (_named(rows.inputs), _named(rows.targets)), rows.describe()
        origins = np.array([column.origin for column in rows.inputs], float)
    models: dict[str, oscjax.Approximation] = {}
    for method in settings.method:
        options = settings.given((*_OPTIONS[method], "domain", "params", "test", *["samples"] * (method != "taylor")))
        model = oscjax.approximate(source, method=method, seed=settings.seed, **options)
        models[method] = model.replace(origins=origins)
    return Models(models, reading)


def _named(columns: Sequence["oscjax.Column"]) -> dict[str, np.ndarray]:
    """The columns by name, or by number where a name repeats."""
    names = [column.name for column in columns]
    return {
        column.name if names.count(column.name) == 1 else f"column {column.places[0] + 1}": column.values
        for column in columns
    }


def report(settings: Settings, result: Models) -> oscjax.Report:
    models, alone = result.by_method, len(result.by_method) == 1
    best = min(models.values(), key=lambda model: np.mean(model.mean_error))
    polynomials = {name: model for name, model in models.items() if isinstance(model, oscjax.Polynomial)}
    return oscjax.Report(
        summary="\n".join(filter(None, [result.reading, *(model.summary() for model in models.values())])),
        metrics=_errors(best) | ({} if alone else {name: _errors(model) for name, model in models.items()}),
        tables={
            "derivatives" if alone else f"derivatives_{name}": functools.partial(_derivatives, model)
            for name, model in polynomials.items()
        },
        figures={"approximation": functools.partial(oscjax.Approximation.plot, *models.values())},
        models={"result": best} | ({} if alone else models),
        objective="mean_error",
    )


def _errors(model: "oscjax.Approximation") -> dict[str, Any]:
    errors = {"mean_error": np.mean(model.mean_error), "max_error": np.max(model.max_error), "tested": model.tested}
    if len(model.names) == 1:
        return errors
    pairs = zip(model.names, model.mean_error, model.max_error, strict=True)
    return errors | {"outputs": {name: {"mean_error": mean, "max_error": most} for name, mean, most in pairs}}


def _derivatives(model: "oscjax.Polynomial") -> dict[str, Any]:
    orders = {f"order in {name}": column for name, column in zip(model.inputs, model.exponents.T, strict=True)}
    return orders | dict(zip(model.names, model.derivatives().reshape(len(model.exponents), -1).T, strict=True))
