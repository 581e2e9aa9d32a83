"""Three ReLU networks learn the damped oscillator by the published recipe (K. Harrison, 2023).

    oscjax universal_approximation

Prints each network's test MSE beside the published one: about 1e-2, 2e-3 and 1e-3.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

import oscjax
from oscjax import setting

DEPTHS = {"nn_simple": 1, "nn_medium": 3, "nn_final": 4}
PUBLISHED = {"nn_simple": 1.4e-2, "nn_medium": 2.3e-3, "nn_final": 1.33e-3}  # The first two are read off plots.
RANGES = {"t": (0, 50), "omega": (0, 1), "gamma": (0.01, 0.1), "phi": (0, 1), "amplitude": (0, 1)}
TIME_STEP = 0.1  # The study draws its times from a grid.
MAX_SAMPLES = 10**8  # All are held in memory.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    samples: int = setting(1_000_000, "Training samples.")
    test_samples: int = setting(10_000, "Test samples.")
    width: int = setting(64, "Units in each hidden layer.")
    epochs: int = setting(30, "Passes over the training samples.")
    batch_size: int = setting(64, "Samples in each step.")
    learning_rate: float = setting(1e-4, "Adam's rate.", vmap=True)
    seed: int = setting(0, "For the samples, the weights and the shuffling.", vmap=True)

    def __post_init__(self) -> None:
        if not (1 <= self.samples <= MAX_SAMPLES and 1 <= self.test_samples <= MAX_SAMPLES // 100):
            raise ValueError(f"--samples must be from 1 to {MAX_SAMPLES:,}, and --test_samples up to 1% of that.")
        if isinstance(self.learning_rate, float) and self.learning_rate <= 0:
            raise ValueError("--learning_rate must be positive.")


class Trained(NamedTuple):
    model: Any
    training: Any


def draw(key: Any, count: int) -> tuple[Any, Any]:
    """The study's unscaled inputs, `[count, 5]`, and its targets, `[count, 1]`."""
    import jax.numpy as jnp

    drawn = oscjax.oscillators.sample(key, count, time_step=TIME_STEP, dtype=jnp.float32)
    return jnp.stack([getattr(drawn, name) for name in RANGES], axis=1), drawn.y[:, None]


def trained(settings: Settings, name: str) -> Trained:
    """One of the three networks. They all see the same samples."""
    import jax
    import optax

    weights_key, data_key, test_key, order_key = jax.random.split(oscjax.as_key(settings.seed), 4)
    network = oscjax.MLP((settings.width,) * DEPTHS[name], activation="relu", initialisation="torch")
    model = oscjax.Model.of(network, RANGES, seed=weights_key)
    model = model.replace(centre=np.zeros(len(RANGES)), unit=np.ones(len(RANGES)))  # The study scales no input.
    drawn = jax.jit(draw, static_argnums=1)

    def loss(weights: Any, batch: tuple[Any, Any]) -> jax.Array:
        inputs, targets = batch
        return ((network.apply(weights, inputs) - targets) ** 2).mean()

    training = oscjax.train(
        loss,
        model.weights,
        drawn(data_key, settings.samples),
        epochs=settings.epochs,
        optimizer=optax.adam(settings.learning_rate),
        batch_size=settings.batch_size,
        test=drawn(test_key, settings.test_samples),
        seed=order_key,
        name=name,
    )
    return Trained(model.replace(weights=training.params), training)


def run(settings: Settings) -> dict[str, Trained]:
    return {name: trained(settings, name) for name in DEPTHS}


def report(settings: Settings, result: dict[str, Trained]) -> oscjax.Report:
    final = {name: float(result[name].training.test_loss[-1]) for name in DEPTHS}
    losses = {}
    for name in DEPTHS:
        losses[f"{name}_train"] = result[name].training.train_loss
        losses[f"{name}_test"] = result[name].training.test_loss
    rows = [f"{name:<10}{DEPTHS[name]:>7}{final[name]:>11.2e}{PUBLISHED[name]:>11.2e}" for name in DEPTHS]
    return oscjax.Report(
        summary="\n".join(["network    layers   test MSE  published", *rows]),
        metrics={f"{name}_mse": value for name, value in final.items()} | {"published": PUBLISHED},
        tables={"losses": {"epoch": np.arange(1, settings.epochs + 1)} | losses},
        figures={
            "losses": functools.partial(_draw_losses, losses),
            "oscillators": functools.partial(_draw_motion, result),
        },
        models={name: result[name].model for name in DEPTHS},
        objective="nn_final_mse",
    )


def _draw_losses(losses: dict[str, Any]) -> Any:
    page, panels = oscjax.figure(1, 3, size=(4, 3.2), sharey=True)
    for panel, name in zip(panels, DEPTHS, strict=True):
        for part in ("train", "test"):
            values = np.asarray(losses[f"{name}_{part}"])
            panel.semilogy(np.arange(1, len(values) + 1), values, ".-", linewidth=1, label=part)
        panel.axhline(PUBLISHED[name], color="0.5", linestyle=":", label="published, final")
        panel.set(title=name, xlabel="epoch")
    panels[0].set_ylabel("MSE")
    panels[0].legend(frameon=False)
    return page


def _draw_motion(result: dict[str, Trained]) -> Any:
    page, panels = oscjax.figure(2, 2, size=(5.6, 2.8), sharex=True)
    t = np.linspace(*RANGES["t"], 501)
    for panel, (_, *shape) in zip(panels, np.asarray(draw(oscjax.as_key(3), 4)[0], float), strict=True):
        panel.plot(t, oscjax.oscillators.underdamped(t, *shape), color="0.82", linewidth=5, label="closed form")
        for name in DEPTHS:
            panel.plot(t, result[name].model(t, *shape), linewidth=1.1, label=name)
        panel.set_title("Ω={:.2f}  γ={:.3f}  φ={:.2f}  A={:.2f}".format(*shape), size=10)
        panel.set(xlabel="t", ylabel="y")
    page.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return page
