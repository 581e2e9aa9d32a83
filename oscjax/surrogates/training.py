"""Training one window's network on the equation's residual alone, by the Gauss-Newton method.

Members enter the window with their parameters and the states that the earlier networks gave them. The network maps
those to a series (see `trial`). Each *round* is a Gauss-Newton step on the members' residuals at the Gauss points, with
each member's residuals weighted by the inverse of their Jacobian by the series. That weighting measures residuals by
the error that they cause. It also splits the step in two: a Newton step on each member's collocation equations, and one
linear least-squares fit of the network to the corrected series.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY, Integer, Scalar, finite_or_zero
from oscjax.core.compiling import bounded_jit
from oscjax.equations.analysis.system import Jet, State, System, state_indices, vector_field
from oscjax.numerics.derivatives import value_and_jacobian
from oscjax.surrogates import trial
from oscjax.surrogates.evolution import next_generation
from oscjax.surrogates.family import Family
from oscjax.surrogates.gated_layer import GatedLayer
from oscjax.surrogates.members import HELD_OUT, Members, window_inputs

MAX_ROUNDS = 8  # For a network that starts from random units.
_JITTER = 0.01  # Of an input's radius. Training states stray so far, which teaches the network to damp its own errors.
_MIN_RADIUS = 1e-4  # Of a state's magnitude. Where all members agree, the scaling must not magnify their errors.
_CHECKS = np.array([0.25, 0.5, 0.75, 1.0, 1.0, 1.0])  # Where errors are weighed. Those at the end are handed on.
_TRACE_POWERS = 4  # The traces of several powers do not all vanish by cancellation, as one of them may.

Series = Float[jax.Array, "series members"]
States = Float[jax.Array, "state members"]


class WindowErrors(NamedTuple):
    """How well a window's network does on the held-out members. Errors are RMS, relative to the state's magnitudes.

    Attributes:
        network: The error in the state that comes from the network's missing the collocation solution.
        truncation: The part of the state that comes from the series' last terms.
        rate: How fast a typical member's state turns or decays.
        losses: The square of `network` at the start and after each round, and zero for rounds that were not run.
    """

    network: Scalar
    truncation: Scalar
    rate: Scalar
    losses: Float[jax.Array, " MAX_ROUNDS+1"]


class _Collocation(NamedTuple):
    """The collocation equations of all members in one window.

    Attributes:
        family: The equations.
        members: With their states jittered.
        times: The Gauss points.
        to_jets: From the trial solution's coefficients to the jets at those points.
        to_checks: From the same to the states at `_CHECKS`.
    """

    family: Family
    members: Members
    times: Float[jax.Array, " nodes"]
    to_jets: Float[jax.Array, "nodes rows unknowns coefficients"]
    to_checks: Float[jax.Array, "checks state coefficients"]

    def newton_step(self, series: Series) -> Series:
        """`series` after one step of Newton's method for each member."""
        corrections = jax.vmap(self._correction, in_axes=1, out_axes=1)
        return series + corrections(self.members.params, self.members.states, series)

    def magnitudes(self, series: Series) -> Float[jax.Array, " state"]:
        """The state's largest magnitudes so far, this window included."""
        states = self.to_checks @ jnp.concatenate([self.members.states, series])
        return jnp.maximum(self.members.magnitudes, abs(states).max(axis=(0, 2)))

    def error_weights(self, series: Series) -> Float[jax.Array, "errors series"]:
        """From a change in the series to the relative changes in the state at `_CHECKS`."""
        magnitudes = self.magnitudes(series)
        by_series = self.to_checks[..., len(self.members.states) :]
        relative = by_series / jnp.where(magnitudes > 0, magnitudes, 1)[None, :, None]
        return relative.reshape(-1, len(series))

    def held_out_loss(self, change: Series, series: Series) -> Scalar:
        """The mean squared relative effect on the held-out members' states of a `change` in their `series`."""
        return jnp.mean((self.error_weights(series) @ change[:, -HELD_OUT:]) ** 2)

    def _correction(
        self, params: Float[jax.Array, " params"], state: State, series: Float[jax.Array, " series"]
    ) -> Float[jax.Array, " series"]:
        system = self.family.member(params)

        def linearize(t: Scalar, jet: Jet) -> tuple[jax.Array, jax.Array]:
            return value_and_jacobian(lambda jet: jnp.stack(system(t, jet)), jet)

        jets = self.to_jets @ jnp.concatenate([state, series])
        residuals, by_jet = jax.vmap(linearize)(self.times, jets)
        # The axes are node, equation, row of the jet, unknown, and coefficient of the series.
        jacobian = jnp.einsum("neru,nruc->nec", by_jet, self.to_jets[..., len(state) :])
        return -jnp.linalg.solve(jacobian.reshape(len(series), -1), residuals.ravel())


class _Round(NamedTuple):
    """The network, the series that it gives, those series after a Newton step, and `WindowErrors.losses` so far."""

    layer: GatedLayer
    series: Series
    corrected: Series
    losses: Float[jax.Array, " MAX_ROUNDS+1"]


@bounded_jit
def train_window(
    family: Family, layer: GatedLayer, members: Members, start: Scalar, length: Scalar, key: jax.Array, rounds: Integer
) -> tuple[GatedLayer, Members, WindowErrors]:
    """The window's network, evolved from the units of `layer`; the members as they leave it; and its errors."""
    true_inputs = window_inputs(family.used_params, members.params, members.states)
    min_radius = jnp.pad(_MIN_RADIUS * members.magnitudes, (0, len(family.used_params)))
    layer = layer.scaled_to(true_inputs, min_radius)
    jittered = _jittered(members, layer.radius[: len(members.states)], key)
    collocation = _collocation(family, jittered, start, length)

    first_series, rates = _first_guesses(family, jittered, start + length / 2)
    last = _gauss_newton(collocation, layer, first_series, key, rounds)

    is_last_term = np.arange(len(first_series)) % trial.TERMS == trial.TERMS - 1
    last_terms = last.corrected * is_last_term[:, None]
    errors = WindowErrors(
        network=jnp.sqrt(last.losses[rounds]),
        truncation=jnp.sqrt(collocation.held_out_loss(last_terms, last.corrected)),
        rate=jnp.nanmean(rates),
        losses=last.losses,
    )
    final_states = collocation.to_checks[-1] @ jnp.concatenate([members.states, last.layer(true_inputs)])
    return last.layer, Members(members.params, final_states, collocation.magnitudes(last.corrected)), errors


def _collocation(family: Family, members: Members, start: Scalar, length: Scalar) -> _Collocation:
    orders = family.system.orders
    matrices = trial.jet_matrices(orders, length, np.concatenate([trial.NODES, _CHECKS]))
    rows, columns = state_indices(orders)
    to_checks = matrices[trial.TERMS :, rows, columns]
    return _Collocation(family, members, start + length * trial.NODES, matrices[: trial.TERMS], to_checks)


def _gauss_newton(
    collocation: _Collocation, layer: GatedLayer, first_series: Series, key: jax.Array, rounds: Integer
) -> _Round:
    """`rounds` rounds, and a last Newton step that only measures the error. It shares their compiled loop."""
    members = collocation.members
    inputs = window_inputs(collocation.family.used_params, members.params, members.states)

    def one_round(index: Integer, before: _Round) -> _Round:
        corrected = collocation.newton_step(before.series)
        losses = before.losses.at[index].set(collocation.held_out_loss(corrected - before.series, corrected))

        def refit() -> tuple[GatedLayer, Series]:
            round_key = jax.random.fold_in(key, index)
            weights = collocation.error_weights(corrected)
            layer = next_generation(before.layer, round_key, inputs[:, :-HELD_OUT], corrected[:, :-HELD_OUT], weights)
            return layer, layer(inputs)

        layer, series = jax.lax.cond(index < rounds, refit, lambda: (before.layer, before.series))
        return _Round(layer, series, corrected, losses)

    first = _Round(layer, first_series, first_series, jnp.zeros(MAX_ROUNDS + 1))
    return jax.lax.fori_loop(0, rounds + 1, one_round, first)


def _jittered(members: Members, radius: Float[jax.Array, " state"], key: jax.Array) -> Members:
    """`members` with noise on the states of those that are trained on.

    An entry of the state that keeps one sign may lie under a root or a logarithm, so its noise never crosses zero.
    """
    states = members.states
    amplitudes = jnp.where(members.magnitudes > 0, _JITTER * radius, 0)[:, None]
    noise = jax.random.uniform(key, states.shape, minval=-1).at[:, -HELD_OUT:].set(0)
    keeps_sign = (states >= 0).all(axis=1) | (states <= 0).all(axis=1)
    taper = abs(states) / (abs(states) + 2 * amplitudes + TINY)
    return members._replace(states=states + amplitudes * noise * jnp.where(keeps_sign[:, None], taper, 1))


def _first_guesses(family: Family, members: Members, t: Scalar) -> tuple[Series, Float[jax.Array, " members"]]:
    """For each member, the constant series that meets the equations at its state and time `t`, and its rate there."""

    def guess(params: Float[jax.Array, " params"], state: State) -> tuple[jax.Array, Scalar]:
        system = family.member(params)
        derivative, jacobian = value_and_jacobian(lambda state: vector_field(system, t, state), state)
        return _constant_series(system, derivative), _spectral_radius(jacobian)

    return jax.vmap(guess, in_axes=1, out_axes=(1, 0))(members.params, members.states)


def _constant_series(system: System, derivative: State) -> Float[jax.Array, " series"]:
    """The series that holds each unknown's highest derivative at its value in the state's `derivative`."""
    orders = np.array(system.orders)
    highest = jnp.where(orders > 0, finite_or_zero(derivative[np.cumsum(orders) - 1]), 0)
    return jnp.pad(highest[:, None], ((0, 0), (0, trial.TERMS - 1))).ravel()


def _spectral_radius(matrix: Float[jax.Array, "state state"]) -> Scalar:
    """A rough value, max |trace Aᵏ|^(1/k) over a few k. Unlike a norm, it does not depend on the state's units."""
    powers = [matrix]
    for _ in range(_TRACE_POWERS - 1):
        powers.append((powers[-1][:, :, None] * matrix[None]).sum(axis=1))  # Unlike a tiny matmul, this fuses.
    return jnp.stack([abs(jnp.trace(power)) ** (1 / k) for k, power in enumerate(powers, start=1)]).max()
