"""Universal approximation as a curve: test error against a network's width and depth, over seeds.

    oscjax capacity
    oscjax capacity --widths=8,32,128,512 --depths=1,4 --seeds=32 --platform=gpu

Each network learns the damped oscillator from samples. The error falls as it widens, and much faster with depth.
"""

import dataclasses
import functools
from typing import Any, Literal

import numpy as np

import oscjax
from oscjax import setting

RANGES = {"t": (0, 10), "omega": (0, 1), "gamma": (0.01, 0.1), "phi": (0, 1), "amplitude": (0, 1)}
EPOCH = 100  # Steps on each fresh draw.
BATCH = 64
REACH = np.array([2, 2, 0.5, 0.5, 0.5])  # How far each input is stretched: most for those that turn the phase.
TEST_DRAWS = 4096
MAX_DEPTH = 100
QUANTILES = (0.1, 0.5, 0.9)  # Over the seeds: the band's lower edge, the line, and its upper edge.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    widths: tuple[int, ...] = setting((2, 4, 8, 16, 32, 64), "The units in each hidden layer.")
    depths: tuple[int, ...] = setting((1, 2, 3), "The numbers of hidden layers.")
    seeds: int = setting(8, "Runs for each width and depth.")
    activation: Literal["relu", "tanh", "logistic", "silu", "sine"] = setting("tanh", "The activation.")
    steps: int = setting(5000, f"Adam's steps in each run, a multiple of {EPOCH}.")
    learning_rate: float = setting(1e-2, "Its first rate, which falls to zero along a cosine.")
    seed: int = setting(0, "The first of the seeds.")

    def __post_init__(self) -> None:
        if not (self.widths and self.depths and min(*self.widths, *self.depths, self.seeds, self.learning_rate) > 0):
            raise ValueError("--widths, --depths, --seeds and --learning_rate must be positive.")
        if self.steps < EPOCH or self.steps % EPOCH or max(self.depths) > MAX_DEPTH:
            raise ValueError(f"--steps must be a positive multiple of {EPOCH}, and --depths at most {MAX_DEPTH}.")


def one_run(settings: Settings, depth: int, width: int, seed: Any) -> dict[str, Any]:
    """A pure function of its seed, which `sweep` vmaps."""
    import jax
    import jax.numpy as jnp
    import optax

    weights_key, draws_key, test_key = jax.random.split(oscjax.as_key(seed), 3)
    network = oscjax.MLP((width,) * depth, activation=settings.activation)
    model = oscjax.Model.of(network, RANGES, reach=REACH, seed=weights_key)

    def draw(key: jax.Array, count: int = EPOCH * BATCH) -> tuple[jax.Array, jax.Array]:
        drawn = oscjax.oscillators.sample(key, count, t=RANGES["t"], dtype=jnp.float32)
        return model.scaled(jnp.stack([getattr(drawn, name) for name in RANGES], axis=1)), drawn.y[:, None]

    def loss(weights: Any, batch: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jnp.mean((model.network.apply(weights, batch[0]) - batch[1]) ** 2)

    adam = optax.adam(optax.cosine_decay_schedule(settings.learning_rate, settings.steps))
    epochs = settings.steps // EPOCH
    training = oscjax.train(loss, model.weights, draw, epochs=epochs, optimizer=adam, batch_size=BATCH, seed=draws_key)
    return {"test_mse": loss(training.params, draw(test_key, TEST_DRAWS))}


def run(settings: Settings) -> dict[str, np.ndarray]:
    grid = {
        "depth": sorted(set(settings.depths)),
        "width": sorted(set(settings.widths)),
        "seed": range(settings.seed, settings.seed + settings.seeds),
    }
    return oscjax.sweep(functools.partial(one_run, settings), grid, static=("depth", "width"))


def report(settings: Settings, runs: dict[str, np.ndarray]) -> oscjax.Report:
    depths = np.unique(runs["depth"])
    widths = np.unique(runs["width"])
    errors = np.where(runs["diverged"], np.inf, runs["test_mse"]).reshape(len(depths), len(widths), -1)
    quantiles = np.quantile(errors, QUANTILES, axis=2, method="nearest")
    medians = quantiles[1]
    lines = [f"Median test MSE over {settings.seeds} seeds", "width  " + "".join(f"{width:>9}" for width in widths)]
    for depth, row in zip(depths, medians, strict=True):
        lines.append(f"depth {depth}" + "".join(f"{error:9.1e}" for error in row))
    return oscjax.Report(
        summary="\n".join(lines),
        metrics={"best_median_mse": medians.min(), "runs": errors.size, "diverged": runs["diverged"].sum()},
        tables={"sweep": runs},
        figures={"capacity": functools.partial(_draw, depths, widths, quantiles)},
        objective="best_median_mse",
        failure="Every run diverged. Lower --learning_rate." if runs["diverged"].all() else None,
    )


def _draw(depths: np.ndarray, widths: np.ndarray, quantiles: np.ndarray) -> Any:
    page, (panel,) = oscjax.figure(size=(6.4, 4.2))
    for depth, (low, median, high) in zip(depths, quantiles.swapaxes(0, 1), strict=True):
        label = "1 hidden layer" if depth == 1 else f"{depth} hidden layers"
        (line,) = panel.loglog(widths, median, "o-", markersize=4, label=label)
        panel.fill_between(widths, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    panel.set_xticks(widths, map(str, widths))
    panel.set_xticks([], minor=True)
    panel.set(xlabel="width", ylabel="test MSE", title="Median over seeds, with a band from 10% to 90%")
    panel.legend(frameon=False)
    return page
