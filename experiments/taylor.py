"""Taylor series, polynomial regression and a network on the cosine (J. Chen, "Function Approximation").

    oscjax taylor
    oscjax taylor --parts=series,regression

The regression's coefficients match the published tables to 1e-3. The two networks take a minute each on two cores;
the other parts take seconds.
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import setting

REACH = 10.0
ROOT = "sqrt(exp(x/10)*cos(x) + 4)"
_COSINE_AT_0 = (0, -1, 0, 1, 0, -0.9999, 0, 0.9994, 0, -0.9972, 0, 0.9885, 0, -0.9579, 0, 0.867, 0, -0.6536, 0, 0.3027)
PUBLISHED = {  # For a formula and a centre, the coefficients of orders 1, 2, ... from a regression of degree 20.
    ("cos(x)", 0.0): _COSINE_AT_0,
    ("cos(x)", 1.0): (-0.8415, -0.5403, 0.8415, 0.5403, -0.8414),
    (ROOT, 0.0): (0.0277, -0.220, -0.0842),
}
PUBLISHED_MSE = 5e-5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    parts: tuple[Literal["series", "regression", "networks"], ...] = setting(
        ("series", "regression", "networks"), "Which of series, regression and networks to run."
    )
    orders: tuple[int, ...] = setting((2, 4, 8, 12, 20, 30), "The orders of the Taylor polynomials that are drawn.")
    centre: float = setting(0.0, "The point about which they are taken.")
    points: int = setting(100_000, "Samples for the regression.")
    samples: int = setting(5000, "Samples for the networks.")
    widths: tuple[int, ...] = setting((160, 80, 40, 20, 10), "The hidden layers of both networks.")
    features: int = setting(10, "The powers of x that the second network sees.")
    steps: int = setting(5000, "Steps of full-batch gradient descent with momentum.")
    learning_rate: float = setting(0.01, "Its first rate, which falls by 0.5% every 500 steps.")
    seed: int = setting(0, "For the networks' samples and first weights.")

    def __post_init__(self) -> None:
        if not self.parts or not self.orders:
            raise ValueError("--parts and --orders each need at least one value.")
        if not (30 <= self.points <= 10**7 and 30 <= self.samples <= 10**7):
            raise ValueError("--points and --samples must be from 30 to 10,000,000.")


class Study(NamedTuple):
    series: list["oscjax.Approximation"]
    coefficients: dict[str, np.ndarray]
    networks: dict[str, Any]


def run(settings: Settings) -> Study:
    series = [
        oscjax.approximate("cos(x)", {"x": (-REACH, REACH)}, method="taylor", order=order, centre=settings.centre)
        for order in settings.orders
        if "series" in settings.parts
    ]
    coefficients = _coefficients(settings.points) if "regression" in settings.parts else {}
    return Study(series, coefficients, _networks(settings) if "networks" in settings.parts else {})


def _coefficients(points: int) -> dict[str, np.ndarray]:
    """The published tables beside our regression and the true derivatives.

    The points are evenly spaced. That is the limit of uniform draws, which would add a scatter of their own.
    """
    x, rows = np.linspace(-REACH, REACH, points), []
    for (text, centre), published in PUBLISHED.items():
        function = oscjax.formula(text, ["x"])
        fitted: Any = oscjax.approximate((x, function(x)), method="polynomial", degree=20, centre=centre)
        series: Any = oscjax.approximate(text, {"x": (-REACH, REACH)}, method="taylor", order=20, centre=centre)
        values = zip(published, fitted.derivatives()[1:], series.derivatives()[1:], strict=False)
        rows += [(text, centre, order, *three) for order, three in enumerate(values, 1)]
    names = ("function", "centre", "order", "published", "regression", "true")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def _networks(settings: Settings) -> dict[str, Any]:
    x = np.random.default_rng(settings.seed).uniform(-REACH, REACH, settings.samples)
    fresh = np.linspace(x.min(), x.max(), 2000)
    learnt = functools.partial(
        oscjax.approximate,
        (x, np.cos(x)),
        test=(fresh, np.cos(fresh)),
        widths=settings.widths,
        activation="relu",
        initialisation="he",
        optimizer="momentum",
        steps=settings.steps,
        learning_rate=settings.learning_rate,
        seed=settings.seed,
    )
    return {"raw": learnt(features=1), "powers": learnt(features=settings.features)}


def report(settings: Settings, result: Study) -> oscjax.Report:
    lines, metrics, figures = [], {}, {}
    if result.series:
        errors = {order: model.max_error for order, model in zip(settings.orders, result.series, strict=True)}
        metrics["series_max_error"] = {f"order_{order}": error for order, error in errors.items()}
        listed = ", ".join(f"{error:.2g} at order {order}" for order, error in errors.items())
        lines.append(f"Taylor polynomials of cos x, largest error on [-10, 10]: {listed}.")
        figures["series"] = functools.partial(oscjax.Approximation.plot, *result.series)
    if table := result.coefficients:
        gaps = np.abs(table["regression"] - table["published"])
        metrics["table_gap"] = {"cosine": gaps[table["function"] != ROOT].max(), "root": gaps[-3:].max()}
        lines.append(f"{'function':>26} centre order  published regression       true")
        for text, centre, order, *values in zip(*table.values(), strict=True):
            if values[0]:
                lines.append(f"{text:>26} {centre:6g} {order:5} " + " ".join(f"{value:10.4f}" for value in values))
        lines.append(f"Largest gap from the published coefficients, odd orders included: {gaps.max():.1e}.")
    for name, model in result.networks.items():
        metrics[name] = {"train_mse": model.losses[0, -1], "test_mean_error": model.mean_error}
        lines.append(f"Network on {_seen(model)}: training MSE {model.losses[0, -1]:.2g} (published: below 5e-05).")
    if result.networks:
        figures["networks"] = functools.partial(_draw_networks, settings.steps, result.networks)
    return oscjax.Report(
        summary="\n".join(lines),
        metrics=metrics,
        tables={"coefficients": table} if table else {},
        figures=figures,
        models=result.networks,
    )


def _seen(model: Any) -> str:
    return "x" if model.features == 1 else f"{model.features} powers of x"


def _draw_networks(steps: int, networks: dict[str, Any]) -> Any:
    page, (fits, losses) = oscjax.figure(1, 2)
    x = np.linspace(-REACH, REACH, 1000)
    fits.plot(x, np.cos(x), color="0.8", linewidth=4, label="cos x")
    for model in networks.values():
        fits.plot(x, model(x, extrapolate=True), linewidth=1, label=_seen(model))
        losses.semilogy(np.linspace(1, steps, model.losses.shape[1]), model.losses[0], label=_seen(model))
    losses.axhline(PUBLISHED_MSE, color="0.5", linestyle=":", label="published")
    fits.set(xlabel="x", ylabel="y")
    losses.set(xlabel="step", ylabel="training MSE")
    losses.legend(fontsize="small")
    return page
