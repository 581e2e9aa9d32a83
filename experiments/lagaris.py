"""The eight problems of Lagaris, Likas and Fotiadis (1998), with the paper's network, points and trial solutions.

    python launch.py lagaris
    python launch.py lagaris --problems=2,7

Prints each problem's largest deviation from its closed form beside the paper's, and compares Adam and BFGS on
problem 2 with the Euler, improved Euler and Runge-Kutta methods.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax


class Case(NamedTuple):
    """A published problem. `exact` serves only to score the result; `published` is the paper's largest deviation."""

    equation: str
    conditions: str
    domain: dict[str, tuple[float, float]]
    trial: str
    exact: str
    published: float | None = None


def dirichlet(equation: str, edge: Callable[[str, str], str], published: float) -> Case:
    """A problem on the unit square whose sides take the values of the formula `edge(x, y)`. A blends them."""
    sides = "; ".join(f"u({x},{y}) = {edge(x, y)}" for x, y in ("0y", "1y", "x0", "x1"))

    def across(y: str) -> str:
        return f"((1 - x)*{edge('0', y)} + x*{edge('1', y)})"

    blend = f"{across('y')} + (1 - y)*({edge('x', '0')} - {across('0')}) + y*({edge('x', '1')} - {across('1')})"
    return Case(equation, sides, SQUARE, f"{blend} + x*(1 - x)*y*(1 - y)*N", edge("x", "y"), published)


def mixed(equation: str, published: float) -> Case:
    """Problems 7 and 8, which share their conditions and their solution."""
    sides = "u(0,y) = 0; u(1,y) = 0; u(x,0) = 0; u_y(x,1) = 2*sin(pi*x)"
    trial = "2*y*sin(pi*x) + x*(1 - x)*y*(N - N(x,1) - N_y(x,1))"
    return Case(equation, sides, SQUARE, trial, "y^2*sin(pi*x)", published)


SQUARE = {"x": (0.0, 1.0), "y": (0.0, 1.0)}
SECOND_ORDER, DAMPED_SINE = "y'' + y'/5 + y = -exp(-x/5)*cos(x)/5", "exp(-x/5)*sin(x)"
CASES = {
    "1": Case(
        "y' + (x + (1 + 3*x^2)/(1 + x + x^3))*y = x^3 + 2*x + x^2*(1 + 3*x^2)/(1 + x + x^3)",
        "y(0) = 1",
        {"x": (0, 1)},
        "1 + x*N",
        "exp(-x^2/2)/(1 + x + x^3) + x^2",
    ),
    "2": Case("y' + y/5 = exp(-x/5)*cos(x)", "y(0) = 0", {"x": (0, 2)}, "x*N", DAMPED_SINE),
    "3_initial": Case(SECOND_ORDER, "y(0) = 0; y'(0) = 1", {"x": (0, 2)}, "x + x^2*N", DAMPED_SINE),
    "3_boundary": Case(
        SECOND_ORDER,
        "y(0) = 0; y(1) = sin(1)*exp(-1/5)",
        {"x": (0, 1)},
        "x*sin(1)*exp(-1/5) + x*(1 - x)*N",
        DAMPED_SINE,
    ),
    "4": Case(
        "u' = cos(x) + u^2 + v - (1 + x^2 + sin(x)^2); v' = 2*x - (1 + x^2)*sin(x) + u*v",
        "u(0) = 0; v(0) = 1",
        {"x": (0, 3)},
        "x*N1; 1 + x*N2",
        "sin(x); 1 + x^2",
    ),
    "5": dirichlet("u_xx + u_yy = exp(-x)*(x - 2 + y^3 + 6*y)", lambda x, y: f"exp(-{x})*({x} + {y}^3)", 5e-7),
    "6": dirichlet(
        "u_xx + u_yy = exp(-(3*x + y)/5)*((88 - 108*x)/5*cos(9*x^2 + y) - (3/5 + 324*x^2)*sin(9*x^2 + y))",
        lambda x, y: f"exp(-(3*{x} + {y})/5)*sin(9*{x}^2 + {y})",
        1.5e-3,
    ),
    "7": mixed("u_xx + u_yy = (2 - pi^2*y^2)*sin(pi*x)", 6e-6),
    "8": mixed("u_xx + u_yy + u*u_y = sin(pi*x)*(2 - pi^2*y^2 + 2*y^3*sin(pi*x))", 1.5e-5),
}
TUTORIAL = CASES["2"]._replace(domain={"x": (0, 5)})
POINTS, UNITS = 10, 10
STEPS = {"bfgs": 5000, "lbfgs": 20000, "lm": 2000, "adam": 20000}


def network(unknowns: int) -> Any:
    """The paper's network, one hidden layer of sigmoid units, once for each unknown."""
    import flax.linen as nn  # Here, so that --help is quick.
    import jax.numpy as jnp

    class Separate(nn.Module):
        @nn.compact
        def __call__(self, x: Any) -> Any:
            return jnp.concatenate([oscjax.MLP((UNITS,), 1, "logistic", "torch")(x) for _ in range(unknowns)])

    return Separate()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    problems: tuple[int, ...] = oscjax.setting((1, 2, 3, 4, 5, 6, 7, 8), "Which of the paper's problems to solve.")
    optimizer: Literal["bfgs", "lbfgs", "lm", "adam"] = oscjax.setting("bfgs", "The paper uses BFGS.")
    steps: int | None = oscjax.setting(
        None, "Steps of each training; by default 5,000 for bfgs, 2,000 for lm, else 20,000."
    )
    seed: int = oscjax.setting(0, "For the starting weights.")


class Outcome(NamedTuple):
    """Solutions by case; for the tutorial, points and deviations by method."""

    solutions: dict[str, Any]
    tutorial: dict[str, tuple[np.ndarray, np.ndarray]]


def run(settings: Settings) -> Outcome:
    if not settings.problems or not set(settings.problems) <= set(range(1, 9)):
        raise ValueError(f"--problems takes numbers from 1 to 8, not {settings.problems}.")
    names = [name for name in CASES if int(name[0]) in settings.problems]
    solutions = {name: train(CASES[name], settings.optimizer, settings) for name in names}
    tutorial = {}
    if "2" in names:
        for optimizer in ("adam", "bfgs"):
            (x,), deviation = deviations(TUTORIAL, train(TUTORIAL, optimizer, settings))
            tutorial[optimizer] = x, deviation[:, 0]
        for method in oscjax.baselines.METHODS:
            x, y = oscjax.baselines.integrate(oscjax.Problem(*TUTORIAL[:3]), method, POINTS - 1)
            tutorial[method] = x, y - np.asarray(oscjax.formula(TUTORIAL.exact, "x")(x))
    return Outcome(solutions, tutorial)


def train(case: Case, optimizer: str, settings: Settings) -> Any:
    problem = oscjax.Problem(*case[:3])
    return oscjax.solve(
        problem,
        method="pinn",
        network=network(len(problem.unknowns)),
        trial=case.trial,
        points=np.stack([x.ravel() for x in grid(case, POINTS)], axis=1),
        scale=False,
        optimizer=optimizer,
        steps=STEPS[optimizer] if settings.steps is None else settings.steps,
        seed=settings.seed,
    )


def grid(case: Case, count: int) -> tuple[np.ndarray, ...]:
    return np.meshgrid(*(np.linspace(*ends, count) for ends in case.domain.values()), indexing="ij")


def deviations(case: Case, solution: Any) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """A fine grid, and the solution less the closed form on it, with a last axis of unknowns."""
    points = grid(case, 201 if len(case.domain) == 1 else 61)
    exact = np.asarray(oscjax.formula(case.exact, list(case.domain))(*points))
    return points, (solution(*points) - exact).reshape(*points[0].shape, -1)


def report(settings: Settings, outcome: Outcome) -> oscjax.Report:
    found = {name: deviations(CASES[name], solution) for name, solution in outcome.solutions.items()}
    largest = {name: float(abs(deviation).max()) for name, (_, deviation) in found.items()}
    tutorial = {method: float(abs(deviation).max()) for method, (_, deviation) in outcome.tutorial.items()}
    lines = ["Problem      Largest deviation   In the paper"]
    for name, value in largest.items():
        published = CASES[name].published
        lines.append(f"{name:<13}{value:<20.1e}{f'{published:.1e}' if published else 'plotted only'}")
    if tutorial:
        lines += ["", f"Problem 2 on [0, 5], {POINTS} points", *(f"{m:<16}{x:.1e}" for m, x in tutorial.items())]
    published_column = [CASES[name].published or np.nan for name in largest]
    figures = {"deviations": lambda: draw_deviations(found)}
    return oscjax.Report(
        summary="\n".join(lines),
        metrics={f"problem_{name}": x for name, x in largest.items()}
        | {f"tutorial_{m}": x for m, x in tutorial.items()},
        tables={"deviations": {"problem": [*largest], "deviation": [*largest.values()], "paper": published_column}},
        figures=figures | ({"methods": lambda: draw_methods(outcome.tutorial)} if tutorial else {}),
    )


def draw_deviations(found: dict[str, tuple[tuple[np.ndarray, ...], np.ndarray]]) -> Any:
    columns = min(len(found), 3)
    page, panels = oscjax.figure(-(-len(found) // columns), columns, size=(4.2, 3))
    for panel, (name, (points, deviation)) in zip(panels, found.items(), strict=False):
        if len(points) == 1:
            panel.plot(points[0], deviation)
            panel.ticklabel_format(axis="y", scilimits=(0, 0))
        else:
            most = abs(deviation).max()
            page.colorbar(panel.pcolormesh(*points, deviation[..., 0], cmap="RdBu_r", vmin=-most, vmax=most))
        panel.set(xlabel="x", ylabel="deviation" if len(points) == 1 else "y")
        panel.set_title(f"Problem {name.replace('_', ', ')}", loc="right")
    for panel in panels[len(found) :]:
        panel.remove()
    return page


def draw_methods(tutorial: dict[str, tuple[np.ndarray, np.ndarray]]) -> Any:
    page, (panel,) = oscjax.figure(size=(7, 4))
    for method, (x, deviation) in tutorial.items():
        panel.semilogy(x[1:], abs(deviation[1:]), "o-" if len(x) == POINTS else "-", label=method.replace("_", " "))
    panel.set(title=f"Problem 2 from {POINTS} points", xlabel="x", ylabel="|deviation|")
    page.legend(loc="outside right center")
    return page
