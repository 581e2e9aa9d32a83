"""The members that the networks are trained on, and the network that gives any member its initial state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import Integer
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.system import initial_state
from oscjax.numerics.sampling import low_discrepancy
from oscjax.surrogates import trial
from oscjax.surrogates.evolution import new_layer, next_generation
from oscjax.surrogates.family import Family
from oscjax.surrogates.gated_layer import GatedLayer

HELD_OUT = 256  # The last members, which are never trained on. They are enough for an RMS error.
_MEMBERS_PER_UNIT = 16  # Four for each candidate of the forward selection, which would otherwise fit them by chance.
_INITIAL_GENERATIONS = 8  # As many as a window's network gets when it starts from random units.


class Members(NamedTuple):
    """Members at one time.

    Attributes:
        params: Their ranged parameters.
        states: The states that the networks so far have given them.
        magnitudes: The largest magnitude of each entry of the state, over all members and all times so far.
    """

    params: Float[jax.Array, "params members"]
    states: Float[jax.Array, "state members"]
    magnitudes: Float[jax.Array, " state"]


class Outset(NamedTuple):
    """What training starts from.

    Attributes:
        initial_net: The trained network from the ranged parameters to the initial state.
        untrained_layer: Random units for the first window.
        members: Those to train on and then those held out, at the initial time.
    """

    initial_net: GatedLayer
    untrained_layer: GatedLayer
    members: Members


def outset_of(family: Family, form: Form, width: int, key: jax.Array) -> Outset:
    """Draws the members for networks of `width` units, and learns their initial states."""
    system = family.system
    layer_inputs = sum(system.orders) + len(family.used_params)
    layer_outputs = len(system.orders) * trial.TERMS

    @jax.jit
    def prepare(key: jax.Array) -> Outset:
        params = _draw_params(family, _MEMBERS_PER_UNIT * width, key)
        states = jax.vmap(lambda own: initial_state(form, family.member(own).params), in_axes=1, out_axes=1)(params)
        members = Members(params, states, abs(states).max(axis=1))
        initial_net = _learn_initial_states(members, width // 2, key)
        return Outset(initial_net, new_layer(key, layer_inputs, width, layer_outputs), members)

    return prepare(key)


def window_inputs(
    used_params: tuple[int, ...], params: Float[jax.Array, "params members"], states: Float[jax.Array, "state members"]
) -> Float[jax.Array, "inputs members"]:
    """What a window's network sees: the state, and then the parameters that the equations use."""
    return jnp.concatenate([states, params[np.array(used_params, int)]])


def _draw_params(family: Family, trained: int, key: jax.Array) -> Float[jax.Array, "params members"]:
    """Randomly shifted low-discrepancy points.

    Those to train on get Chebyshev's density, since a least-squares fit is weakest at the ends of a range.
    """
    shift = jax.random.uniform(key, (1, len(family.names)))
    uniform = (low_discrepancy(trained + HELD_OUT, len(family.names)) + shift) % 1
    towards_ends = jnp.sin(np.pi / 2 * uniform[:trained]) ** 2
    return family.params_at(jnp.vstack([towards_ends, uniform[trained:]])).T


def _learn_initial_states(members: Members, width: int, key: jax.Array) -> GatedLayer:
    """A network in place of the conditions, so that a saved surrogate needs no code."""
    error_weights = jnp.diag(1 / jnp.where(members.magnitudes > 0, members.magnitudes, 1))

    def evolve(generation: Integer, layer: GatedLayer) -> GatedLayer:
        generation_key = jax.random.fold_in(key, generation)
        return next_generation(layer, generation_key, members.params, members.states, error_weights)

    layer = new_layer(key, len(members.params), width, len(members.states)).scaled_to(members.params)
    return jax.lax.fori_loop(0, _INITIAL_GENERATIONS, evolve, layer)
