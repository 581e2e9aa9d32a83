"""The plain recipe, to be read and copied: a Flax MLP learns damped oscillators from the residual of their equation.

    oscjax plain_pinn
    oscjax plain_pinn --sweep="seed=0..3; learning_rate=3e-3,1e-2"

It samples oscillators, takes y'' + 2γy' + ω₀²y by jax.grad under vmap, and steps by Adam under jit. Nothing is scaled
or weighted for it, so it suits only a few periods. The closed form serves to score the result.
"""

import dataclasses
from typing import Any

import oscjax
from oscjax import setting

RANGES: dict[str, Any] = {"t": (0.0, 6.0), "omega0": (1.0, 2.0), "gamma": (0.1, 0.5)}
STAGES = 20  # Returns to the host, for progress and checkpoints.
TEST_DRAWS = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    widths: tuple[int, ...] = setting((32, 32, 32), "The hidden layers.")
    steps: int = setting(10_000, f"Adam steps, a multiple of {STAGES}.")
    batch_size: int = setting(128, "Fresh oscillators in each step.")
    learning_rate: float = setting(1e-2, "Adam's first rate, which falls along a cosine.", vmap=True)
    seed: int = setting(0, "For the weights and the draws.", vmap=True)

    def __post_init__(self) -> None:
        if self.steps < STAGES or self.steps % STAGES or self.batch_size < 1:
            raise ValueError(f"--steps must be a positive multiple of {STAGES}, and --batch_size at least 1.")


def run(settings: Settings) -> dict[str, Any]:
    import jax  # Here, so that --help is quick.
    import jax.numpy as jnp
    import optax

    network = oscjax.MLP(settings.widths, activation="tanh", initialisation="torch")
    weights_key, draws_key, test_key = jax.random.split(oscjax.as_key(settings.seed), 3)
    low, high = jnp.array(list(RANGES.values())).T

    def position(weights: Any, t: jax.Array, omega0: jax.Array, gamma: jax.Array) -> jax.Array:
        """A trial solution with y(0) = 1 and y'(0) = 0, whatever the weights."""
        inputs = 2 * (jnp.stack([t, omega0, gamma]) - low) / (high - low) - 1
        return 1 + jnp.tanh(t) ** 2 * jnp.asarray(network.apply(weights, inputs))[0]

    velocity = jax.grad(position, argnums=1)
    acceleration = jax.grad(velocity, argnums=1)

    def residual(weights: Any, t: jax.Array, omega0: jax.Array, gamma: jax.Array) -> jax.Array:
        arguments = (weights, t, omega0, gamma)
        return acceleration(*arguments) + 2 * gamma * velocity(*arguments) + omega0**2 * position(*arguments)

    def loss(weights: Any, key: jax.Array) -> jax.Array:
        drawn = oscjax.oscillators.sample(key, settings.batch_size, **RANGES)
        return jnp.mean(jax.vmap(residual, (None, 0, 0, 0))(weights, drawn.t, drawn.omega0, drawn.gamma) ** 2)

    adam = optax.adam(lambda count: settings.learning_rate * optax.cosine_decay_schedule(1.0, settings.steps)(count))

    def step(state: tuple[Any, Any], key: jax.Array) -> tuple[tuple[Any, Any], jax.Array]:
        weights, moments = state
        value, gradient = jax.value_and_grad(loss)(weights, key)
        updates, moments = adam.update(gradient, moments)
        return (optax.apply_updates(weights, updates), moments), value

    @jax.jit
    def stage(state: tuple[Any, Any], index: Any) -> tuple[Any, Any]:
        keys = jax.random.split(jax.random.fold_in(draws_key, index), settings.steps // STAGES)
        return jax.lax.scan(step, state, keys)[0]

    weights = network.init(weights_key, jnp.zeros(len(RANGES)))
    weights, _ = oscjax.resumable("adam", stage, (weights, adam.init(weights)), STAGES, traceable=True)

    test = oscjax.oscillators.sample(test_key, TEST_DRAWS, **RANGES)
    learnt = jax.jit(jax.vmap(position, (None, 0, 0, 0)))(weights, test.t, test.omega0, test.gamma)
    errors = learnt - oscjax.oscillators.position(test.t, test.omega0, test.gamma)
    return {"mse": jnp.mean(errors**2), "largest_error": abs(errors).max()}


def report(settings: Settings, metrics: dict[str, Any]) -> oscjax.Report:
    return oscjax.Report(metrics=metrics, objective="mse")
