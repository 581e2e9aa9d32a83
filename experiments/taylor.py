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
PUBLISHED_DEGREE = 20
PUBLISHED_MSE = 5e-5
GRID = np.linspace(-REACH, REACH, 1001)
_MAX_NUMBERS = 10**8  # In the activations of the full batch: 400 MB, and as much again for their gradients.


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
        if self.samples * sum(self.widths) > _MAX_NUMBERS:
            raise ValueError(f"The layers would hold over {_MAX_NUMBERS:,} numbers. Lower --samples or --widths.")


class Trained(NamedTuple):
    """A network's training MSE at each step, and its values on `GRID`."""

    losses: Any
    fit: Any


class Coefficient(NamedTuple):
    """A published coefficient of the regression, beside ours and the true derivative."""

    function: str
    centre: float
    order: int
    published: float
    regression: float
    true: float


def run(settings: Settings) -> dict[int, Trained]:
    """The networks, by the number of powers of x that each sees.

    The other parts are worked out in `report`, since a sweep traces this function and `approximate` cannot be traced.
    """
    if "networks" not in settings.parts:
        return {}
    return {features: _train_network(settings, features) for features in (1, settings.features)}


def _train_network(settings: Settings, features: int) -> Trained:
    """The published ReLU network on the first `features` powers of x, each standardised."""
    import jax
    import jax.numpy as jnp

    def powers(x: Any) -> jax.Array:
        return jnp.stack([(x / REACH) ** power for power in range(1, features + 1)], axis=1).astype(np.float32)

    samples_key, weights_key = jax.random.split(jax.random.key(settings.seed))
    x = jax.random.uniform(samples_key, (settings.samples,), np.float32, -REACH, REACH)
    mean = powers(x).mean(axis=0, keepdims=True)
    spread = powers(x).std(axis=0, keepdims=True)
    network: Any = oscjax.MLP(settings.widths, activation="relu", initialisation="he")

    def loss(weights: Any, batch: tuple[jax.Array, jax.Array]) -> jax.Array:
        inputs, targets = batch
        return jnp.mean((network.apply(weights, inputs)[:, 0] - targets) ** 2)

    training = oscjax.train(
        loss,
        jax.jit(network.init)(weights_key, mean),
        ((powers(x) - mean) / spread, jnp.cos(x)),
        epochs=settings.steps,
        optimizer=oscjax.momentum(settings.learning_rate),
        name=f"the network on {_inputs_in_words(features)}",
    )
    fit = network.apply(training.params, (powers(GRID) - mean) / spread)[:, 0]
    return Trained(training.train_loss, fit)


@functools.cache  # The runs of a sweep share it.
def _taylor_polynomial(text: str, order: int, centre: float) -> Any:
    return oscjax.approximate(text, {"x": (-REACH, REACH)}, method="taylor", order=order, centre=centre)


@functools.cache
def _coefficients(points: int) -> tuple[Coefficient, ...]:
    """The points are evenly spaced. That is the limit of uniform draws, which would add a scatter of their own."""
    x = np.linspace(-REACH, REACH, points)
    rows = []
    for (text, centre), published in PUBLISHED.items():
        y = oscjax.formula(text, ["x"])(x)
        fitted: Any = oscjax.approximate((x, y), method="polynomial", degree=PUBLISHED_DEGREE, centre=centre)
        regression = fitted.derivatives()
        true = _taylor_polynomial(text, PUBLISHED_DEGREE, centre).derivatives()
        for order, value in enumerate(published, start=1):
            rows.append(Coefficient(text, centre, order, value, regression[order], true[order]))
    return tuple(rows)


def report(settings: Settings, result: dict[int, Trained]) -> oscjax.Report:
    parts = []
    if "series" in settings.parts:
        parts.append(_series_report(settings))
    if "regression" in settings.parts:
        parts.append(_regression_report(_coefficients(settings.points)))
    if result:
        parts.append(_networks_report(result))
    return oscjax.Report(
        summary="\n".join(part.summary for part in parts),
        metrics={name: value for part in parts for name, value in part.metrics.items()},
        tables={name: table for part in parts for name, table in part.tables.items()},
        figures={name: draw for part in parts for name, draw in part.figures.items()},
        objective="powers.train_mse" if result else None,
    )


def _series_report(settings: Settings) -> oscjax.Report:
    series = {order: _taylor_polynomial("cos(x)", order, settings.centre) for order in settings.orders}
    listed = ", ".join(f"{model.max_error:.2g} at order {order}" for order, model in series.items())
    return oscjax.Report(
        summary=f"Taylor polynomials of cos x, largest error on [{-REACH:g}, {REACH:g}]: {listed}.",
        metrics={"series_max_error": {f"order_{order}": model.max_error for order, model in series.items()}},
        figures={"series": functools.partial(oscjax.Approximation.plot, *series.values())},
    )


def _regression_report(rows: tuple[Coefficient, ...]) -> oscjax.Report:
    table = {name: np.array([getattr(row, name) for row in rows]) for name in Coefficient._fields}
    gaps = np.abs(table["regression"] - table["published"])
    is_root = table["function"] == ROOT
    lines = [f"{'function':>26} centre order  published regression       true"]
    for row in rows:
        if row.published != 0:
            values = f"{row.published:10.4f} {row.regression:10.4f} {row.true:10.4f}"
            lines.append(f"{row.function:>26} {row.centre:6g} {row.order:5} {values}")
    lines.append(f"Largest gap from the published coefficients, odd orders included: {gaps.max():.1e}.")
    return oscjax.Report(
        summary="\n".join(lines),
        metrics={"table_gap": {"cosine": gaps[~is_root].max(), "root": gaps[is_root].max()}},
        tables={"coefficients": table},
    )


def _networks_report(networks: dict[int, Trained]) -> oscjax.Report:
    lines = []
    metrics = {}
    for features, network in networks.items():
        loss = float(network.losses[-1])
        error = np.abs(np.asarray(network.fit) - np.cos(GRID)).mean()
        metrics["raw" if features == 1 else "powers"] = {"train_mse": loss, "test_mean_error": error}
        lines.append(
            f"Network on {_inputs_in_words(features)}: training MSE {loss:.2g}, mean error {error:.2g} on a fresh grid."
        )
    lines.append(f"Published training MSE: below {PUBLISHED_MSE:g}.")
    figures = {"networks": functools.partial(_draw_networks, networks)}
    return oscjax.Report(summary="\n".join(lines), metrics=metrics, figures=figures)


def _inputs_in_words(features: int) -> str:
    return "x" if features == 1 else f"{features} powers of x"


def _draw_networks(networks: dict[int, Trained]) -> Any:
    page, (fits, losses) = oscjax.figure(1, 2)
    fits.plot(GRID, np.cos(GRID), color="0.8", linewidth=4)
    for features, one in networks.items():
        fits.plot(GRID, one.fit, linewidth=1)
        losses.semilogy(one.losses, label=_inputs_in_words(features))
    losses.axhline(PUBLISHED_MSE, color="0.5", linestyle=":", label="published")
    fits.set(xlabel="x", ylabel="cos x and the networks")
    losses.set(xlabel="step", ylabel="training MSE")
    losses.legend(fontsize="small")
    return page
