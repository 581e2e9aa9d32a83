"""The smooth vector field that holds between two events, and its variational equations.

The switches are held on their branches, as in `ivp`. Along a jump that both sides push the solution back to, the field
is Filippov's convex combination of the two, with the weight that keeps the event function constant.

A *bundle* is the state in its first column, and in the others its derivatives by the constants and by the first state.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Flag, Integer, Scalar
from oscjax.equations.analysis.explicit_form import is_elementwise
from oscjax.equations.analysis.instrumented import Instrumented, evaluate_instrumented, holding, switches_of
from oscjax.equations.analysis.system import Jet, State, System, as_jet, highest_derivatives, state_indices
from oscjax.numerics.derivatives import is_wide, value_and_jacobian

Bundle: TypeAlias = Float[AnyArray, "state 1+directions"]
Branches: TypeAlias = Float[AnyArray, " switches"]


class Modes(NamedTuple):
    """The switches' branches. In a slide along the switch `surface`, the `other` side's differ from those `held`."""

    held: Branches
    other: Branches
    surface: Integer

    @property
    def is_sliding(self) -> Flag:
        """Whether the solution slides."""
        return self.held[self.surface] != self.other[self.surface]


def may_slide(system: System) -> bool:
    """Whether the equation jumps at a place that depends on the state."""
    switches = switches_of(system)
    return bool((switches.is_jump & ~switches.time_only).any())


def instrumented(system: System, t: Scalar, x: State, branches: Branches | None) -> Instrumented:
    """The switches and pulses at one point. Without `branches`, each switch takes its own."""
    return evaluate_instrumented(system, t, _jet(system, t, x, branches), None, branches)


def one_sided_rates(system: System, t: Scalar, x: State, branches: Branches) -> jax.Array:
    """The state's rate on these `branches`."""
    rows, columns = state_indices(system.orders)
    return jnp.asarray(_jet(system, t, x, branches)[rows - 1, columns])


def event_rate(system: System, t: Scalar, x: State, modes: Modes, rates: State) -> jax.Array:
    """How fast the event function of the `modes`' surface changes, if the state has these `rates`."""

    def event_value(t: Scalar, x: State) -> jax.Array:
        return jnp.asarray(instrumented(system, t, x, modes.held).event_values[modes.surface])

    return jax.jvp(event_value, (t, x), (jnp.ones_like(t), rates))[1]


def approach_rates(system: System, t: Scalar, x: State, modes: Modes) -> tuple[jax.Array, jax.Array]:
    """The `event_rate` on the side that is held, and on the other. A slide lasts while their signs differ."""
    on_held = event_rate(system, t, x, modes, one_sided_rates(system, t, x, modes.held))
    on_other = event_rate(system, t, x, modes, one_sided_rates(system, t, x, modes.other))
    return on_held, on_other


def rates(system: System, t: Scalar, x: State, modes: Modes) -> jax.Array:
    """The state's rate."""
    held = one_sided_rates(system, t, x, modes.held)
    if not may_slide(system):
        return held
    other = one_sided_rates(system, t, x, modes.other)
    on_held = event_rate(system, t, x, modes, held)
    on_other = event_rate(system, t, x, modes, other)
    is_mixed = modes.is_sliding & (on_held != on_other)
    weight = jnp.where(is_mixed, on_held, 0) / jnp.where(is_mixed, on_held - on_other, 1)
    return held + weight * (other - held)


def along_bundle(
    function: Callable[[System, State], jax.Array], system: System, constants: tuple[str, ...], bundle: Bundle
) -> Float[jax.Array, "... 1+directions"]:
    """A `function` of the equation and its state, followed along a last axis by its derivatives, as in a bundle."""
    theta, unravel = ravel_pytree([jnp.asarray(system.params[name], float) for name in constants])

    def of_numbers(x: State, theta: jax.Array) -> jax.Array:
        return function(system.replace(params=system.params | dict(zip(constants, unravel(theta), strict=True))), x)

    size = len(bundle)
    if is_wide(size, len(theta)) and not is_elementwise(system):  # Those run in a kernel, which can hold no product.
        numbers = jnp.append(bundle[:, 0], theta)
        value, jacobian = value_and_jacobian(lambda z: of_numbers(z[:size], z[size:]), numbers, reverse=True)
        by_state, by_theta = jnp.split(jacobian, [size], axis=-1)
        direct = jnp.concatenate([by_theta, jnp.zeros_like(by_state)], axis=-1)
        return jnp.concatenate([value[..., None], by_state @ bundle[:, 1:] + direct], axis=-1)

    def derivative(of_state: State, of_theta: AnyArray) -> tuple[jax.Array, jax.Array]:
        return jax.jvp(of_numbers, (bundle[:, 0], theta), (of_state, of_theta))

    seeds = np.eye(len(theta), bundle.shape[1] - 1, dtype=theta.dtype)
    value, derivatives = jax.vmap(derivative, in_axes=1, out_axes=(None, -1))(bundle[:, 1:], seeds)
    return jnp.concatenate([value[..., None], derivatives], axis=-1)


def _jet(system: System, t: Scalar, x: State, branches: Branches | None) -> Jet:
    return as_jet(system.orders, x, highest_derivatives(system, t, x, run=holding(system, branches)))
