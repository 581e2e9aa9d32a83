"""Training one window's network on the equation's residual alone.

N members of the family enter the window, each with its parameters and the state that the earlier networks gave it.
The network maps those to a series (see `flows`). Each round is a Gauss-Newton step on the members' residuals at the
Gauss points, with each member's residuals weighted by the inverse of their Jacobian in the series. That weighting turns
the step into one linear least-squares problem for all outputs, and measures residuals by the error that they cause.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.equations.analysis.system import state_indices, vector_field
from oscjax.surrogates import flows
from oscjax.surrogates.family import Family
from oscjax.surrogates.layers import GatedLayer, refitted

MAX_ROUNDS = 8
HELD_OUT = 256  # The last members, which are never trained on.
_JITTER = 0.01  # Training states stray this far from the members', which teaches the network to damp its own errors.
_CHECKS = np.array([0.25, 0.5, 0.75, 1.0, 1.0, 1.0])  # Where errors are weighed; those at the end are handed on.


class Members(NamedTuple):
    """Parameters `[P, N]`, states `[S, N]`, and the largest magnitude of each part of the state so far, `[S]`."""

    draws: jax.Array
    states: jax.Array
    sizes: jax.Array


class Verdict(NamedTuple):
    """RMS errors of the state on held-out members, relative to its size: from the network, and from the series' end.

    `rate` is how fast a typical member's state turns or decays. `losses` is the square of `misfit` at the start and
    after each round, `[MAX_ROUNDS + 1]`, and zero for rounds that were not run.
    """

    misfit: Any
    tail: Any
    rate: Any
    losses: Any


def inputs_of(felt: tuple[int, ...], draws: jax.Array, states: jax.Array) -> jax.Array:
    """What a window's network sees."""
    return jnp.concatenate([states, draws[np.array(felt, int)]])


def spanning(layer: GatedLayer, inputs: jax.Array, least: Any) -> GatedLayer:
    """`layer` with its inputs scaled to the range of these, or to a radius of `least`."""
    low, high = inputs.min(axis=1), inputs.max(axis=1)
    radius = jnp.maximum(0.55 * (high - low), least)
    return layer.replace(centre=(low + high) / 2, radius=jnp.where(radius > 0, radius, 1))


@jax.jit
def train_window(
    family: Family, layer: GatedLayer, members: Members, t: Any, h: Any, key: jax.Array, rounds: Any
) -> tuple[GatedLayer, Members, Verdict]:
    """The network from `t` to `t + h`, bred from the units of `layer`, and the members as it leaves them."""
    orders, size, trained = family.system.orders, len(members.states), members.states.shape[1] - HELD_OUT
    maps = flows.grids(orders, h, np.r_[flows.NODES, _CHECKS])
    at_nodes, at_checks = maps[: flows.TERMS], maps[flows.TERMS :, *state_indices(orders)]

    least = jnp.pad(1e-4 * members.sizes, (0, len(family.felt)))
    layer = spanning(layer, inputs_of(family.felt, *members[:2]), least)
    reach = jnp.where(members.sizes > 0, _JITTER * layer.radius[:size], 0)[:, None]
    noise = jax.random.uniform(key, members.states.shape, minval=-1) * (np.arange(trained + HELD_OUT) < trained)[None]
    clearance = abs(members.states) / (abs(members.states) + 2 * reach + 1e-300)
    states = members.states + reach * noise * jnp.where(_one_sided(members.states), clearance, 1)
    inputs = inputs_of(family.felt, members.draws, states)

    def correction(draw: jax.Array, state: jax.Array, series: jax.Array) -> jax.Array:
        system = family.member(draw)

        def residual(t: jax.Array, grid: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (jnp.stack(system(t, grid)),) * 2

        grids = at_nodes @ jnp.concatenate([state, series])
        slopes, residuals = jax.vmap(jax.jacfwd(residual, 1, has_aux=True))(t + h * flows.NODES, grids)
        jacobian = jnp.einsum("qemu,qmuc->qec", slopes, at_nodes[..., size:]).reshape(len(series), -1)
        return -jnp.linalg.solve(jacobian, residuals.ravel())

    def corrected(series: jax.Array) -> jax.Array:
        return series + jax.vmap(correction, 1, 1)(members.draws, states, series)

    def sizes_with(series: jax.Array) -> jax.Array:
        return jnp.maximum(members.sizes, abs(at_checks @ jnp.concatenate([states, series])).max(axis=(0, 2)))

    def stakes_with(series: jax.Array) -> jax.Array:
        sizes = sizes_with(series)
        return (at_checks[..., size:] / jnp.where(sizes > 0, sizes, 1)[None, :, None]).reshape(-1, len(series))

    def loss(errors: jax.Array, series: jax.Array) -> jax.Array:
        return jnp.mean((stakes_with(series) @ errors[:, trained:]) ** 2)

    def one_round(index: jax.Array, state: tuple[GatedLayer, jax.Array, jax.Array, jax.Array]) -> tuple[Any, ...]:
        layer, series, _, losses = state
        better = corrected(series)
        losses = losses.at[index].set(loss(better - series, better))

        def fitted() -> tuple[GatedLayer, jax.Array]:
            chance = jax.random.fold_in(key, index)
            new = refitted(layer, chance, inputs[:, :trained], better[:, :trained], stakes_with(better))
            return new, new(inputs)

        return *jax.lax.cond(index < rounds, fitted, lambda: (layer, series)), better, losses

    first, rate = jax.vmap(lambda draw, state: _first_look(family.member(draw), t + h / 2, state), 1, (1, 0))(
        members.draws, states
    )
    start = (layer, first, first, jnp.zeros(MAX_ROUNDS + 1))
    layer, series, better, losses = jax.lax.fori_loop(0, rounds + 1, one_round, start)
    last = (np.arange(len(series)) % flows.TERMS == flows.TERMS - 1)[:, None]
    verdict = Verdict(jnp.sqrt(losses[rounds]), jnp.sqrt(loss(better * last, better)), jnp.nanmean(rate), losses)
    series = layer(inputs_of(family.felt, *members[:2]))
    leaving = at_checks[-1] @ jnp.concatenate([members.states, series])
    return layer, Members(members.draws, leaving, sizes_with(better)), verdict


def _one_sided(states: jax.Array) -> jax.Array:
    """Which parts of the state keep one sign, as under a root or a logarithm, and must not stray across zero."""
    return ((states >= 0).all(axis=1) | (states <= 0).all(axis=1))[:, None]


def _first_look(system: Any, t: jax.Array, state: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Constant series that meet the equation at one point, and about the spectral radius of its Jacobian there."""
    jacobian, slope = jax.jacfwd(lambda state: (vector_field(system, t, state),) * 2, has_aux=True)(state)
    tops = np.cumsum(system.orders) - 1
    highest = jnp.where(np.array(system.orders) > 0, jnp.nan_to_num(slope[tops], posinf=0, neginf=0), 0)
    powers = [jacobian]
    for _ in range(3):
        powers.append((powers[-1][:, :, None] * jacobian[None]).sum(axis=1))
    rate = jnp.stack([abs(jnp.trace(power)) ** (1 / k) for k, power in enumerate(powers, start=1)]).max()
    return jnp.outer(highest, np.eye(flows.TERMS)[0]).ravel(), rate
