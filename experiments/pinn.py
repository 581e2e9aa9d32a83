"""Train a physics-informed network on a standard case or on your own equation, with a flag for every part.

    oscjax pinn --case=burgers
    oscjax pinn --case=helmholtz --network=pirate --optimizer=soap --batch_size=256 --sweep="seed=0..7"
    oscjax pinn --equation="y' = -k*y" --conditions="y(0) = 1" --domain="t=0:3" --params="k=2" --reference="exp(-k*t)"

With no flag from --network on, it chooses for itself and trains until --tol. With any, it trains as it is told, and a
sweep over seeds, rates and parameters is vmapped. It writes history.csv as it goes.
"""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Range, setting


class Case(NamedTuple):
    """A standard problem. `exact` is only watched: it scores the result, and takes no part in the training."""

    equation: str
    conditions: str
    domain: dict[str, tuple[float, float]]
    params: dict[str, float]
    exact: str | None = None
    region: str | None = None


SQUARE = {"x": (0.0, 1.0), "y": (0.0, 1.0)}
STRIP = {"x": (-1.0, 1.0), "t": (0.0, 1.0)}
CASES = {
    "oscillator": Case(
        "y'' + 2*gamma*y' + w^2*y = 0",
        "y(0) = 1; y'(0) = 0",
        {"t": (0, 1)},
        {"gamma": 2, "w": 20},
        "exp(-gamma*t)*(cos(sqrt(w^2 - gamma^2)*t) + gamma*sin(sqrt(w^2 - gamma^2)*t)/sqrt(w^2 - gamma^2))",
    ),
    "predator_prey": Case("r' = 2*r - 0.04*r*p; p' = 0.02*r*p - 1.06*p", "r(0) = 100; p(0) = 15", {"t": (0, 10)}, {}),
    "van_der_pol": Case("y'' - mu*(1 - y^2)*y' + y = 0", "y(0) = 2; y'(0) = 0", {"t": (0, 50)}, {"mu": 10}),
    "pendulum": Case("theta'' + sin(theta) = 0", "theta(0) = a; theta'(0) = 0", {"t": (0, 100)}, {"a": 2.5}),
    "lorenz": Case(
        "x' = 10*(y - x); y' = x*(rho - z) - y; z' = x*y - 8*z/3",
        "x(0) = -8; y(0) = 7; z(0) = 27",
        {"t": (0, 5)},
        {"rho": 28},
    ),
    "boundary_layer": Case(
        "eps*y'' + y' = 0", "y(0) = 0; y(1) = 1", {"x": (0, 1)}, {"eps": 1e-4}, "expm1(-x/eps)/expm1(-1/eps)"
    ),
    "lagaris8": Case(
        "u_xx + u_yy + u*u_y = sin(pi*x)*(2 - pi^2*y^2 + 2*y^3*sin(pi*x))",
        "u(0,y) = 0; u(1,y) = 0; u(x,0) = 0; u_y(x,1) = 2*sin(pi*x)",
        SQUARE,
        {},
        "y^2*sin(pi*x)",
    ),
    "burgers": Case(
        "u_t + u*u_x = nu*u_xx", "u(x,0) = -sin(pi*x); u(-1,t) = 0; u(1,t) = 0", STRIP, {"nu": 0.01 / math.pi}
    ),
    "allen_cahn": Case("u_t = D*u_xx + 5*u - 5*u^3", "u(x,0) = x^2*cos(pi*x); u(-1,t) = u(1,t)", STRIP, {"D": 1e-4}),
    "advection": Case(
        "u_t + c*u_x = 0",
        "u(x,0) = sin(x); u(0,t) = u(2*pi,t)",
        {"x": (0, 2 * math.pi), "t": (0, 1)},
        {"c": 40},
        "sin(x - c*t)",
    ),
    "wave": Case(
        "u_tt = c^2*u_xx",
        "u(x,0) = sin(pi*x) + sin(4*pi*x)/2; u_t(x,0) = 0; u(0,t) = 0; u(1,t) = 0",
        {"x": (0, 1), "t": (0, 1)},
        {"c": 2},
        "sin(pi*x)*cos(c*pi*t) + sin(4*pi*x)*cos(4*c*pi*t)/2",
    ),
    "helmholtz": Case(
        "u_xx + u_yy + u = (1 - 17*pi^2)*sin(pi*x)*sin(4*pi*y)",
        "u(-1,y) = 0; u(1,y) = 0; u(x,-1) = 0; u(x,1) = 0",
        {"x": (-1, 1), "y": (-1, 1)},
        {},
        "sin(pi*x)*sin(4*pi*y)",
    ),
    "disc": Case(
        "laplace(u) + exp(u) = 0",
        "u = 0 on boundary",
        {"x": (-1, 1), "y": (-1, 1)},
        {},
        "log(8*(3 - sqrt(8))/(1 + (3 - sqrt(8))*(x^2 + y^2))^2)",
        "x^2 + y^2 < 1",
    ),
    "cylinder": Case(
        "laplace(u) = 0",
        "u_n = 0 on x^2 + y^2 = 1; u = x*(1 + 1/(x^2 + y^2)) on abs(x) = 3 or abs(y) = 2",
        {"x": (-3, 3), "y": (-2, 2)},
        {},
        "x*(1 + 1/(x^2 + y^2))",
        "x^2 + y^2 > 1",
    ),
}
WIDTHS = (32, 32, 32)  # Of a network that is named without them.
LAYERS_IN_BLOCK = 3  # Of a PirateNet.
PERIOD = 2.0  # Of an axis, as the network sees it.
_PASSED_ON = (
    *("tol", "seed", "trial", "optimizer", "steps", "learning_rate", "points", "sampler", "batch_size", "weighting"),
    *("condition_weight", "windows", "float32"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    case: str | None = setting(None, f"A standard problem: {', '.join(CASES)}.")
    equation: str | None = setting(None, "Or your own: one equation for each unknown, separated by ';'.")
    conditions: str | None = setting(None, "Its initial and boundary conditions, or others for a case.")
    domain: dict[str, Range] = setting({}, 'The range of each axis: "x=0:1; t=0:2".')
    region: str | None = setting(None, 'The part of the domain in which a PDE holds: "x^2 + y^2 < 1".')
    params: dict[str, float] = setting({}, 'The values of named parameters: "k=4; c=0.1".', vmap=True)
    reference: str | None = setting(None, "The true solution, to watch: a formula, or 'spectral' for collocation's.")
    tol: float | None = setting(None, "The largest error, relative to each unknown's size. Without a recipe, 1e-4.")
    seed: int = setting(0, "For the starting weights and the points.", vmap=True)
    network: Literal["mlp", "fourier", "modified", "pirate"] | None = setting(None, "The kind of network.")
    widths: tuple[int, ...] | None = setting(None, "Its hidden layers, such as 32,32. A pirate has three to a block.")
    activation: Literal["tanh", "sine", "silu", "logistic", "relu"] | None = setting(None, "Its activation.")
    fourier_scale: float | None = setting(None, "For fourier and pirate: the spread of the frequencies. Default: 2.")
    periodic: tuple[str, ...] = setting((), "Axes that the network sees through their cosine and sine.")
    trial: str | None = setting(None, 'hard or soft conditions, or a formula in the network: "1 + t*N".')
    optimizer: tuple[str, ...] | None = setting(
        None, "gauss_newton, adam, soap, momentum, lbfgs, bfgs or ssbroyden, or several in turn: soap,ssbroyden."
    )
    steps: tuple[int, ...] | None = setting(None, "The steps of all optimisers, or of each: 2000,500.")
    learning_rate: float | None = setting(None, "The highest rate of adam, soap or momentum.", vmap=True)
    points: int | None = setting(None, "The number of training points.")
    sampler: Literal["uniform", "residual"] | None = setting(None, "Redraws the points. By default they stay.")
    batch_size: int | None = setting(None, "Fresh points at each step.")
    weighting: Literal["grad_norm", "ntk"] | None = setting(None, "Balances the loss's terms.")
    condition_weight: float | None = setting(None, "A factor on the soft conditions' terms.", vmap=True)
    causal: float | None = setting(None, "Causal weights of this strictness, such as 10.", vmap=True)
    windows: int | None = setting(None, "Equal windows of time, each with a network of its own.")
    float32: bool = setting(False, "Train in float32, with adam, soap or momentum.")

    def __post_init__(self) -> None:
        if (self.case is None) == (self.equation is None):
            raise ValueError(f"Give either --equation or --case, which is one of {', '.join(CASES)}.")
        if self.case is not None and self.case not in CASES:
            raise ValueError(f"There is no case {self.case!r}. The cases are {', '.join(CASES)}.")
        if self.fourier_scale is not None and self.network not in ("fourier", "pirate"):
            raise ValueError("--fourier_scale applies only to --network=fourier and --network=pirate.")


def case_of(settings: Settings) -> Case:
    """The case with what the flags change in it. Other conditions, or another shape, make its closed form wrong."""
    case = CASES[settings.case] if settings.case else Case(settings.equation or "", "", {}, {})
    is_changed = settings.conditions is not None or settings.domain or settings.region
    return Case(
        case.equation,
        case.conditions if settings.conditions is None else settings.conditions,
        {**case.domain, **settings.domain},
        {**case.params, **settings.params},
        settings.reference or (None if is_changed else case.exact),
        settings.region or case.region,
    )


def network_of(settings: Settings, problem: Any) -> dict[str, Any]:
    """The options of `solve` that describe the network."""
    if settings.network is None and not settings.periodic:
        return {"widths": settings.widths, "activation": settings.activation}
    widths = settings.widths or WIDTHS
    shape: dict[str, Any] = {"outputs": len(problem.unknowns), "activation": settings.activation or "tanh"}
    spread: dict[str, Any] = {} if settings.fourier_scale is None else {"scale": settings.fourier_scale}
    network: Any = oscjax.MLP(widths, initialisation="torch", **shape)
    if settings.network == "fourier":
        network = oscjax.FourierFeatures(network, **spread)
    elif settings.network == "modified":
        network = oscjax.ModifiedMLP(widths, **shape)
    elif settings.network == "pirate":
        if len(set(widths)) > 1 or len(widths) % LAYERS_IN_BLOCK:
            raise ValueError("--network=pirate needs layers of one width in threes, such as --widths=32,32,32.")
        network = oscjax.PirateNet(widths[0], len(widths) // LAYERS_IN_BLOCK, **shape, **spread)
    if unknown_axes := set(settings.periodic) - set(problem.axes):
        raise ValueError(
            f"--periodic names {', '.join(sorted(unknown_axes))}, but the axes are {', '.join(problem.axes)}."
        )
    if settings.periodic:
        network = oscjax.PeriodicInputs(
            network, [PERIOD if axis in settings.periodic else None for axis in problem.axes]
        )
    return {"network": network}


def run(settings: Settings) -> oscjax.Attempt:
    case = case_of(settings)
    problem = oscjax.Problem(case.equation, case.conditions, case.domain, case.params, region=case.region)
    reference = oscjax.solve(problem, method="spectral", throw=False) if case.exact == "spectral" else case.exact
    options = {name: value for name in _PASSED_ON if (value := getattr(settings, name)) is not None}
    if settings.causal is not None:
        options["causal"] = oscjax.pinn.CausalWeights(epsilon=settings.causal)
    return oscjax.attempt(
        oscjax.solve, problem, method="pinn", reference=reference, **network_of(settings, problem), **options
    )


def report(settings: Settings, result: oscjax.Attempt) -> oscjax.Report:
    solution, failure = result
    history = solution.history
    metrics: dict[str, Any] = {"error": solution.error, "loss": solution.loss, "steps": history["step"][-1]}
    summary = solution.summary()
    if solution.deviation is not None:
        metrics["largest_deviation"] = np.nanmax(np.abs(solution.deviation))
        summary += f"\n  largest deviation from the reference {metrics['largest_deviation']:.1e}"
    if not failure and not solution.converged:
        failure = f"The network has not found the solution: its estimated error is {solution.error:.1e}."
    return oscjax.Report(
        summary=summary,
        metrics=metrics | {"converged": solution.converged},
        tables={"solution": solution.table},
        figures={"solution": solution.plot},
        models={"result": solution},
        history=history,
        objective="error",
        failure=failure,
    )
