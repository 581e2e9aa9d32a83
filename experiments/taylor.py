"""Taylor series, polynomial regression and a network on the cosine (J. Chen, "Function Approximation").

    oscjax taylor
    oscjax taylor --parts=series,regression
    oscjax taylor --samples=500 --widths=40,20 --sweep="seed=0,1,2,3; learning_rate=0.003,0.01"

The regression's coefficients match the published tables to 1e-3. The two networks take about a minute together;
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
GRID = np.linspace(-REACH, REACH, 1001)
_MOST_NUMBERS = 10**8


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
    learning_rate: float = setting(0.01, "Its first rate, which falls by 0.5% every 500 steps.", vmap=True)
    seed: int = setting(0, "For the networks' samples and first weights.", vmap=True)

    def __post_init__(self) -> None:
        if not self.parts or not self.orders:
            raise ValueError("--parts and --orders each need at least one value.")
        if not (30 <= self.points <= 10**7 and 30 <= self.samples <= 10**7):
            raise ValueError("--points and --samples must be from 30 to 10,000,000.")
        if not 2 <= self.features <= 30 or (isinstance(self.learning_rate, float) and self.learning_rate <= 0):
            raise ValueError("--features must be from 2 to 30, and --learning_rate positive.")
        if self.samples * sum(self.widths) > _MOST_NUMBERS:
            raise ValueError(f"The layers would hold over {_MOST_NUMBERS:,} numbers. Lower --samples or --widths.")


class Trained(NamedTuple):
    losses: Any  # [steps]
    fit: Any  # The values on GRID.


class Study(NamedTuple):
    series: list["oscjax.Approximation"]
    coefficients: dict[str, np.ndarray]
    networks: dict[int, Trained]  # By the number of powers of x that each sees.


def run(settings: Settings) -> Study:
    import jax

    with jax.core.eval_context():  # These parts use no vmapped setting, so a sweep works them out while it traces.
        series = [
            oscjax.approximate("cos(x)", {"x": (-REACH, REACH)}, method="taylor", order=order, centre=settings.centre)
            for order in settings.orders
            if "series" in settings.parts
        ]
        coefficients = _coefficients(settings.points) if "regression" in settings.parts else {}
    features = (1, settings.features) if "networks" in settings.parts else ()
    return Study(series, coefficients, {count: _trained(settings, count) for count in features})


def _coefficients(points: int) -> dict[str, np.ndarray]:
    """For each published coefficient, that of our regression and the true derivative.

    The points are evenly spaced. That is the limit of uniform draws, which would add a scatter of their own.
    """
    x, regression, true = np.linspace(-REACH, REACH, points), [], []
    for (text, centre), published in PUBLISHED.items():
        y = oscjax.formula(text, ["x"])(x)
        fitted: Any = oscjax.approximate((x, y), method="polynomial", degree=20, centre=centre)
        series: Any = oscjax.approximate(text, {"x": (-REACH, REACH)}, method="taylor", order=20, centre=centre)
        regression.append(fitted.derivatives()[1 : len(published) + 1])
        true.append(series.derivatives()[1 : len(published) + 1])
    return {"regression": np.concatenate(regression), "true": np.concatenate(true)}


def _trained(settings: Settings, features: int) -> Trained:
    """The published ReLU network on the first `features` powers of x, each standardised."""
    import jax
    import jax.numpy as jnp

    def powers(x: Any) -> jax.Array:
        return jnp.stack([(x / REACH) ** power for power in range(1, features + 1)], axis=1).astype(np.float32)

    draw, start = jax.random.split(jax.random.key(settings.seed))
    x = jax.random.uniform(draw, (settings.samples,), np.float32, -REACH, REACH)
    mean, spread = powers(x).mean(axis=0, keepdims=True), powers(x).std(axis=0, keepdims=True)
    network: Any = oscjax.MLP(settings.widths, activation="relu", initialisation="he")
    done = oscjax.train(
        lambda weights, batch: ((network.apply(weights, batch[0])[:, 0] - batch[1]) ** 2).mean(),
        jax.jit(network.init)(start, mean),
        ((powers(x) - mean) / spread, jnp.cos(x)),
        epochs=settings.steps,
        optimizer=oscjax.momentum(settings.learning_rate),
        name=f"the network on {_seen(features)}",
    )
    return Trained(done.train_loss, network.apply(done.params, (powers(GRID) - mean) / spread)[:, 0])


def report(settings: Settings, result: Study) -> oscjax.Report:
    lines, figures = [], {}
    metrics: dict[str, Any] = {}
    if result.series:
        errors = {order: model.max_error for order, model in zip(settings.orders, result.series, strict=True)}
        metrics["series_max_error"] = {f"order_{order}": error for order, error in errors.items()}
        listed = ", ".join(f"{error:.2g} at order {order}" for order, error in errors.items())
        lines.append(f"Taylor polynomials of cos x, largest error on [-10, 10]: {listed}.")
        figures["series"] = functools.partial(oscjax.Approximation.plot, *result.series)
    if table := _beside_published(result.coefficients):
        gaps, root = np.abs(table["regression"] - table["published"]), table["function"] == ROOT
        metrics["table_gap"] = {"cosine": gaps[~root].max(), "root": gaps[root].max()}
        lines.append(f"{'function':>26} centre order  published regression       true")
        for text, centre, order, *values in zip(*table.values(), strict=True):
            if values[0]:
                lines.append(f"{text:>26} {centre:6g} {order:5} " + " ".join(f"{value:10.4f}" for value in values))
        lines.append(f"Largest gap from the published coefficients, odd orders included: {gaps.max():.1e}.")
    for features, (losses, fit) in result.networks.items():
        loss, error = float(losses[-1]), np.abs(np.asarray(fit) - np.cos(GRID)).mean()
        metrics["raw" if features == 1 else "powers"] = {"train_mse": loss, "test_mean_error": error}
        lines.append(f"Network on {_seen(features)}: training MSE {loss:.2g}, mean error {error:.2g} on a fresh grid.")
    if result.networks:
        lines.append(f"Published training MSE: below {PUBLISHED_MSE:g}.")
        figures["networks"] = functools.partial(_draw_networks, result.networks)
    return oscjax.Report(
        summary="\n".join(lines),
        metrics=metrics,
        tables={"coefficients": table} if table else {},
        figures=figures,
        objective="powers.train_mse" if result.networks else None,
    )


def _beside_published(ours: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    rows = [(*case, order, value) for case, values in PUBLISHED.items() for order, value in enumerate(values, 1)]
    columns = zip(("function", "centre", "order", "published"), map(np.array, zip(*rows, strict=True)), strict=True)
    return dict(columns) | ours if ours else {}


def _seen(features: int) -> str:
    return "x" if features == 1 else f"{features} powers of x"


def _draw_networks(networks: dict[int, Trained]) -> Any:
    page, (fits, losses) = oscjax.figure(1, 2)
    fits.plot(GRID, np.cos(GRID), color="0.8", linewidth=4)
    for features, one in networks.items():
        fits.plot(GRID, one.fit, linewidth=1)
        losses.semilogy(one.losses, label=_seen(features))
    losses.axhline(PUBLISHED_MSE, color="0.5", linestyle=":", label="published")
    fits.set(xlabel="x", ylabel="cos x and the networks")
    losses.set(xlabel="step", ylabel="training MSE")
    losses.legend(fontsize="small")
    return page
