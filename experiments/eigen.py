"""Find natural frequencies, energy levels or buckling loads, and their mode shapes.

    oscjax eigen --equation="y'' + lambda*y = 0" --conditions="y(0) = 0; y(pi) = 0" --domain="x=0:pi"

The eigenvalue is the one name without a value. Without a domain, it finds the exponents about an equilibrium.
Prints the values with their estimated error, and writes values.csv, shapes.csv and a figure of the shapes.
"""

import dataclasses
from typing import Any

import numpy as np

import oscjax
from oscjax import OpenRange, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    equation: str = setting(help="""One equation for each unknown, separated by ';': "EI*y'''' = m*w^2*y".""")
    conditions: str = setting("", """Boundary conditions, separated by ';': "y(0) = 0; y'(1) = 0".""")
    domain: dict[str, OpenRange] = setting({}, 'The range of each axis: "x=0:1; y=0:2", or "x=-inf:inf".')
    params: dict[str, float | complex] = setting({}, 'The values of named parameters: "k=4; n=1.5+0.1i".')
    count: int | None = setting(None, "How many values. Default: 6, or all if there are fewer.")
    near: float | complex | None = setting(None, "Asks for the values nearest to this one: 40, or 0.2+0.1i.")
    eigenvalue: str | None = setting(None, "The eigenvalue's name, if --params gives it a value too.")
    tol: float = setting(1e-8, "The largest relative error of any value.")
    guess: dict[str, float] | str | None = setting(None, 'Picks the equilibrium near these values: "x=8; y=0".')


def run(settings: Settings) -> oscjax.Attempt:
    return oscjax.attempt(
        oscjax.eigen,
        settings.equation,
        settings.conditions or None,
        settings.domain or None,
        settings.params,
        count=settings.count,
        near=settings.near,
        eigenvalue=settings.eigenvalue,
        tol=settings.tol,
        guess=settings.guess,
    )


def report(settings: Settings, result: oscjax.Attempt) -> oscjax.Report:
    modes, failure = result
    numbers = np.arange(1, len(modes.values) + 1)
    is_complex = np.iscomplexobj(modes.values)
    parts = {"real": modes.values.real, "imag": modes.values.imag} if is_complex else {"value": modes.values}
    metrics: dict[str, Any] = {"error": modes.error, "converged": modes.converged}
    for name, column in parts.items():  # By number, so that each is a column of a sweep.
        metrics[name] = dict(zip(map(str, numbers), column, strict=True))
    return oscjax.Report(
        summary=modes.summary(),
        metrics=metrics,
        tables={"values": {"mode": numbers, **parts, "error": modes.errors}, "shapes": modes.table},
        figures={"shapes": modes.plot},
        models={"result": modes},
        objective="error",
        failure=failure,
    )
