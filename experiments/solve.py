"""Solve an ordinary or partial differential equation to a tolerance.

    oscjax solve --equation="y'' + k*y = 0" --conditions="y(0) = 1; y'(0) = 0" --domain="t=0:10" --params="k=4"
    oscjax solve --equation="y'' = -9.81" --conditions="y(0) = 1; y'(0) = 0" --domain="t=0:3" \\
        --events="when y = 0: y' = -0.8*y'"

Prints the estimated error, and writes solution.csv and a figure of the solution and its residual. With events
it writes events.csv too.
"""

import dataclasses
from typing import Any, Literal

import numpy as np

import oscjax
from oscjax import OpenRange, setting

_OWN_FLAGS = {
    "spectral": ("guess",),
    "pinn": ("widths", "activation", "trial", "optimizer", "steps", "learning_rate", "points", "seed"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    equation: str = setting(help="""One equation for each unknown, separated by ';': "x' = v; v' = -k*x".""")
    conditions: str = setting("", """Initial or boundary conditions, separated by ';': "y(0) = 1; y'(0) = 0".""")
    domain: dict[str, OpenRange] = setting(help='The range of each axis: "t=0:10", "x=0:inf", or "x=0:1; t=0:2".')
    params: dict[str, float | complex] = setting({}, 'The values of named parameters: "k=4; n=1.5+0.1i".')
    region: str = setting("", 'The part of the domain in which a PDE holds: "x^2 + y^2 < 1".')
    events: str = setting("", """What resets the state or stops the solve: "when v = 30: v = c; when t > 9: stop".""")
    history: str = setting("", 'For delays such as y(t - 1), the unknowns before the domain: "y = 1; z = cos(t)".')
    tol: float | None = setting(None, "The largest error, relative to each unknown's size. Default: 1e-8; pinn: 1e-4.")
    method: Literal["spectral", "pinn"] | None = setting(
        None, "Collocation, or a network: see also oscjax pinn. Default: collocation wherever it applies."
    )
    guess: str | None = setting(None, "Picks one of several solutions: a formula for each unknown, separated by ';'.")
    windows: int | None = setting(None, "The most windows that an ODE may take; for pinn, how many there are.")
    widths: tuple[int, ...] | None = setting(None, "For pinn: the hidden layers, such as 16,16.")
    activation: str | None = setting(None, "For pinn: the activation, such as tanh, sine or logistic.")
    trial: str | None = setting(None, 'For pinn: hard or soft conditions, or a formula in the network: "1 + t*N".')
    optimizer: tuple[str, ...] | None = setting(
        None, "For pinn: adam, soap, gauss_newton and so on, or several in turn."
    )
    steps: tuple[int, ...] | None = setting(None, "For pinn: the steps of all optimisers, or of each: 2000,500.")
    learning_rate: float | None = setting(None, "For pinn: the highest rate of adam or soap.")
    points: int | None = setting(None, "For pinn: the number of training points.")
    seed: int | None = setting(None, "For pinn: the seed of the starting weights.")

    def __post_init__(self) -> None:
        for method in _OWN_FLAGS.keys() - {self.expected_method}:
            if unused := self.given(method):
                raise ValueError(f"--{next(iter(unused))} applies only to --method={method}.")

    @property
    def expected_method(self) -> str:
        """The one whose flags may be given."""
        return self.method or ("pinn" if self.region else "spectral")

    def given(self, method: str) -> dict[str, Any]:
        """The flags of one method that have a value."""
        return {name: value for name in _OWN_FLAGS[method] if (value := getattr(self, name)) is not None}


def run(settings: Settings) -> oscjax.Attempt:
    parts = (settings.equation, settings.conditions, settings.domain, settings.params)
    problem = oscjax.Problem(
        *parts, events=settings.events or None, history=settings.history or None, region=settings.region or None
    )
    options = settings.given(settings.expected_method)
    return oscjax.attempt(
        oscjax.solve, problem, tol=settings.tol, method=settings.method, windows=settings.windows, **options
    )


def report(settings: Settings, result: oscjax.Attempt) -> oscjax.Report:
    solution, failure = result
    metrics: dict[str, Any] = {"error": solution.error, "converged": solution.converged}
    if len(solution.inputs) == 1:  # What a sweep over parameters is usually after.
        real = getattr(solution, "parts", solution)
        metrics["final"] = dict(zip(real.names, np.ravel(real(real.bounds[0, 1])), strict=True))
    tables = {"solution": solution.table}
    if hasattr(solution, "event_times"):
        metrics["events"] = len(solution.event_times)
        metrics["end"] = solution.bounds[0, 1]
        tables["events"] = solution.event_table
    if not failure and not solution.converged:  # A recipe raises nothing without --tol.
        failure = f"The network has not found the solution: its estimated error is {solution.error:.1e}."
    return oscjax.Report(
        summary=solution.summary(),
        metrics=metrics,
        tables=tables,
        figures={"solution": solution.plot},
        models={"result": solution},
        objective="error",
        failure=failure,
    )
