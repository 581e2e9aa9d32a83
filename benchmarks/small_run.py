"""The small training run that benchmarks/sweeps.py repeats: two tanh layers of 16 learn a damped cosine."""

import dataclasses

import jax.numpy as jnp
import optax

import oscjax


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int = oscjax.setting(0, vmap=True)
    learning_rate: float = oscjax.setting(1e-2, vmap=True)
    steps: int = 2000


def run(settings):
    x = jnp.linspace(-1, 1, 64, dtype=jnp.float32)[:, None]
    network = oscjax.MLP((16, 16))
    training = oscjax.train(
        lambda weights, _: jnp.mean((network.apply(weights, x) - jnp.exp(-x) * jnp.cos(6 * x)) ** 2),
        network.init(oscjax.as_key(settings.seed), x),
        epochs=settings.steps,
        optimizer=optax.adam(settings.learning_rate),
    )
    return {"loss": training.train_loss[-1]}
