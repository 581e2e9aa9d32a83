"""A step's local error, as a multiple of the error allowed.

The norm is the maximum over the state, and it is purely relative: each derivative of each unknown is measured against
its own magnitude in the step. So no absolute tolerance is needed, and units do not matter.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, TINY, Scalar
from oscjax.equations.analysis.system import Jet, System, error_controlled, pooled
from oscjax.solvers.ivp.controller import StepControl
from oscjax.solvers.ivp.sliding import HELD_FRACTION, column_orders, max_slides, sliding_switches
from oscjax.solvers.ivp.state import Switching
from oscjax.solvers.ivp.step import Step, derivative_orders

# A solution may be far smoother than the functions that decide its next event, so these have tolerances of their own.
_EVENT_VALUE_TOL = 1e-4  # Enough to show every change of sign. The event itself is located on the true function.
_SLIDING_WEIGHT_TOL = 1e-7  # A slide ends smoothly, so an error in the time of its end costs only its square.
_SLIDING_WEIGHT_ROUNDOFFS = 1e4  # A weight comes from a derivative, which amplifies the rounding of t.

# The march sets an unknown to zero once it is below TINY. The jolt that this gives the others need not be resolved.
_UNRESOLVED_UNDERFLOW = 1e3 * TINY

# An entry of an array counts as no smaller than this times the largest. So a wave is not followed into its far tail,
# while a species that is scarce but drives the others still keeps most of its digits.
_SHARE_OF_ARRAY = 1e-3


def error_ratio(system: System, control: StepControl, step: Step, switching: Switching | None) -> Scalar:
    """The step's error over the error allowed. Up to 1 meets the tolerance."""
    scales = error_scales(system, step.magnitudes, control.slack)
    if len(system.orders) > 1:
        scales += _UNRESOLVED_UNDERFLOW / control.tol
    if switching is None:
        return relative_error(system, step.local_errors, scales) / control.tol

    scales += HELD_FRACTION * switching.peaks * sliding_switches(switching.modes).any()
    state_ratio = relative_error(system, step.local_errors, scales) / control.tol
    weight_error = jnp.max(step.local_errors[0, len(system.orders) :], initial=0)
    weight_ratio = weight_error / (_SLIDING_WEIGHT_TOL + _SLIDING_WEIGHT_ROUNDOFFS * EPS * abs(step.end / step.size))
    return jnp.maximum(jnp.maximum(state_ratio, weight_ratio), step.event_value_error / _EVENT_VALUE_TOL)


def error_scales(system: System, magnitudes: Jet, slack: Scalar) -> Jet:
    """What the errors of a jet with these largest `magnitudes` are divided by. `slack` is that of `StepControl`."""
    scales = magnitudes + TINY
    if system.has_arrays:
        scales += _SHARE_OF_ARRAY * pooled(system, magnitudes)
    if len(system.orders) > 1:
        scales += slack * largest_alike(system, magnitudes)
    return scales


def relative_error(system: System, errors: Jet, scales: Jet) -> Scalar:
    """The largest of `errors` over `scales`, among the entries of a jet whose errors are controlled."""
    return jnp.max(jnp.where(_controlled(system), errors / scales, 0))


def largest_alike(system: System, magnitudes: Jet) -> Float[jax.Array, "rows columns"]:
    """For each entry of a jet, the largest magnitude of the same derivative of any unknown."""
    derivatives = derivative_orders(column_orders(system))
    is_of_order = derivatives[None] == np.arange(len(derivatives))[:, None, None]
    largest = jnp.where(is_of_order & _controlled(system)[None], magnitudes[None], 0).max(axis=(1, 2), keepdims=True)
    return jnp.where(is_of_order, largest, 0).sum(axis=0)


def _controlled(system: System) -> Bool[np.ndarray, "rows columns"]:
    return np.pad(error_controlled(system.orders), ((0, 0), (0, max_slides(system))))
