"""A network with one hidden layer of gated sine units, x_a · x_b · sin(w·x + b), and a linear output.

D is the number of inputs, H that of units and N that of samples. Samples lie along the last axis. Inputs are scaled to
±1 and get a last entry of 1, which carries the bias and lets a unit leave out a gate.

Gradient steps on the hidden layer crawl long before 1e-4. The units are bred instead: a pool of the present units,
mutations of them and new ones is thinned by forward selection, which also solves for the output layer.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from oscjax.core.records import Record
from oscjax.networks.mlp import sine

_POOL = 4  # Candidates for each unit.
_RIDGE = 1e-11  # Well above the rounding of a Gram matrix. It also keeps the output weights small enough for float32.


class GatedLayer(Record):
    """`centre` and `radius` are `[D]`, `weights` `[H, D + 1]`, `gates` `[H, 2]` and `output` `[outputs, H]`."""

    centre: Any
    radius: Any
    weights: Any
    gates: Any
    output: Any

    def hidden(self, inputs: jax.Array) -> jax.Array:
        """`[H, N]` from `[D, N]`."""
        x = jnp.clip((inputs - self.centre[:, None]) / self.radius[:, None], -2, 2)
        x = jnp.concatenate([x, jnp.ones((1, x.shape[1]), x.dtype)])
        first, second = (x.at[gate].get(mode="clip") for gate in self.gates.T)
        return first * second * sine(jnp.matmul(self.weights, x, precision="highest"))

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return jnp.matmul(self.output, self.hidden(inputs), precision="highest")


def new_layer(key: jax.Array, inputs: int, width: int, outputs: int) -> GatedLayer:
    """Random units and zero output. The first `inputs + 1` units are the inputs and a constant, and stay so."""
    weights, gates = _new_units(jax.random.uniform(key, (width, 2 * inputs + 4)), inputs)
    linear = np.arange(inputs + 1, dtype=np.int32)
    return GatedLayer(
        centre=jnp.zeros(inputs),
        radius=jnp.ones(inputs),
        weights=weights.at[: inputs + 1].set(np.pi / 2 * (linear == inputs)[None]),
        gates=gates.at[: inputs + 1].set(np.stack([linear, np.full_like(linear, inputs)], axis=1)),
        output=jnp.zeros((outputs, width)),
    )


def refitted(layer: GatedLayer, key: jax.Array, inputs: jax.Array, outputs: jax.Array, stakes: jax.Array) -> GatedLayer:
    """The next generation, by least squares on `outputs`. Units are chosen to lower `stakes @ (errors of outputs)`."""
    pool = _pool(layer, key)
    hidden = pool.hidden(inputs)
    gram = hidden @ hidden.T / inputs.shape[1] + _RIDGE * jnp.eye(len(hidden))
    moments = hidden @ outputs.T / inputs.shape[1]
    picks, factor = _forward_selection(gram, moments @ stakes.T, len(layer.weights), kept=len(inputs) + 1)
    output = solve_triangular(factor, solve_triangular(factor, moments[picks], trans="T"))
    return layer.replace(weights=pool.weights[picks], gates=pool.gates[picks], output=output.T)


def _new_units(chance: jax.Array, inputs: int) -> tuple[jax.Array, jax.Array]:
    """Units from `[count, 2 * inputs + 4]` uniform numbers. Each looks at a few inputs, on a scale of its own."""
    size, used, (scale, phase, *gates) = chance[:, :inputs], chance[:, inputs:-4], chance[:, -4:].T
    slopes = (4 * size - 2) * (used < min(0.5, 1.8 / max(inputs, 1))) * jnp.exp(2.2 * scale - 1.5)[:, None]
    choices = jnp.minimum((1.5 * inputs * jnp.stack(gates, axis=1)).astype(jnp.int32), inputs)
    return jnp.column_stack([slopes, 2 * np.pi * phase]), choices


def _pool(layer: GatedLayer, key: jax.Array) -> GatedLayer:
    width, inputs = len(layer.weights), len(layer.centre)
    chance = jax.random.uniform(key, ((_POOL - 1) * width, 3 * inputs + 9))
    weights, gates = _new_units(chance[:, : 2 * inputs + 4], inputs)
    stretch, (parent, fresh, shift, *swaps) = chance[:, 2 * inputs + 4 : -5], chance[:, -5:].T
    parent = (parent * width).astype(jnp.int32)
    slopes = layer.weights[parent, :-1] * (0.6 + 0.8 * stretch) + 0.5 * weights[:, :-1] * (shift < 0.4)[:, None]
    fresh = (fresh < 0.25)[:, None]
    weights = jnp.where(fresh, weights, jnp.column_stack([slopes, weights[:, -1]]))
    gates = jnp.where(fresh | (jnp.stack(swaps, axis=1) < 0.25), gates, layer.gates[parent])
    return layer.replace(weights=jnp.vstack([layer.weights, weights]), gates=jnp.vstack([layer.gates, gates]))


def _forward_selection(gram: jax.Array, moments: jax.Array, count: int, kept: int) -> tuple[jax.Array, jax.Array]:
    """The first `kept` candidates, then each time the one that explains most; and their Cholesky factor."""

    def pick(index: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        picks, rows, moments, room = state
        sound = (
            room > _RIDGE / 2
        )  # The ridge leaves each candidate more room than this, unless rounding has taken over.
        gains = jnp.where(sound, jnp.sum(moments**2, axis=1) / room, jnp.where(room > -jnp.inf, -1, -2))
        best = jnp.where(index < kept, index, jnp.argmax(gains)).astype(jnp.int32)
        norm = jnp.where(sound[best], jnp.sqrt(room[best]), 1e20)  # A unit that only fills its place gets no weight.
        row = ((gram[best] - rows[:, best] @ rows) / norm).at[best].set(norm)
        moments -= jnp.outer(row, moments[best] / norm)
        return picks.at[index].set(best), rows.at[index].set(row), moments, (room - row**2).at[best].set(-jnp.inf)

    start = (jnp.zeros(count, jnp.int32), jnp.zeros((count, len(gram))), moments, jnp.diagonal(gram))
    picks, rows, _, _ = jax.lax.fori_loop(0, count, pick, start)
    return picks, rows[:, picks]
