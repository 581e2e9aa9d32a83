"""What a step is measured against, whatever the method. As in `ivp.error_norm`, the norm is purely relative."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import EPS, Flag, Scalar
from oscjax.core.kernels import fused_max
from oscjax.solvers.ivp.controller import StepControl
from oscjax.solvers.ivp.explicit.field import Entries, Field, State
from oscjax.solvers.ode.features import pulse_risks
from oscjax.solvers.ode.residuals import NOISE_ROUNDOFFS

# The rounding error of the highest derivatives, in units of EPS.
OWN_ROUNDOFFS = 4.0  # Times their own size, for what a method does with them.
SENSITIVITY_ROUNDOFFS = 64.0  # Times `term_sizes`. Nothing tighter is known of the variational equations.

_QUIET_CHANGE = 0.05  # Of the highest derivatives. An implicit step, at fifty times the cost, would be so much longer.
_QUIET_PULSE_RISK = 0.1
_QUIET_ERRORS = 100.0  # A change that moves the state by fewer times the error allowed is no change.


def tolerated(field: Field, control: StepControl, magnitudes: State, peaks: Entries) -> State:
    """The error allowed in each row of the state, given its `magnitudes` in a step and the unknowns' `peaks`."""
    slack = slack_of(control, peaks, len(magnitudes[0]))
    rows = enumerate(magnitudes, start=1)
    return [control.tol * field.with_slack(magnitude * field.is_in_state(row), slack) for row, magnitude in rows]


def noise_of(field: Field, t: Scalar, h: Scalar, magnitudes: State, roundoff: Entries, peaks: Entries) -> Entries:
    """The rounding error of the highest derivatives, from the `magnitudes` of a jet and the equation's `roundoff`."""
    highest, *state = magnitudes
    roundoffs = SENSITIVITY_ROUNDOFFS + NOISE_ROUNDOFFS * abs(t / h)
    of_sensitivities = roundoffs * EPS * (highest + term_sizes(h, state))
    return with_sensitivities(field, roundoff + OWN_ROUNDOFFS * EPS * highest[:1], of_sensitivities, peaks)


def term_sizes(h: Scalar, state: State) -> Entries:
    """How large a term of the equation could be, if a step of size h is to follow it."""
    sizes = abs(state[-1] / h)
    for row in reversed(state[:-1]):
        sizes = (sizes + abs(row)) / abs(h)
    return sizes


def with_sensitivities(field: Field, noise: Entries, noise_if_alone: Entries, peaks: Entries) -> Entries:
    """The solution's `noise`, and then that of its sensitivities, in which one unknown's spills into the others."""
    if len(noise_if_alone) == 1:
        return noise
    return jnp.concatenate([noise, field.with_slack(noise_if_alone[1:], _relative_sizes(peaks))])


def slack_of(control: StepControl, peaks: Entries, directions: int) -> Entries | Scalar:
    """As in `sensitivities`, a small unknown's sensitivities get less slack."""
    if directions == 1:
        return control.slack
    is_solution = np.arange(directions).reshape(-1, *[1] * (peaks.ndim - 1)) == 0
    return control.slack * jnp.where(is_solution, 1, _relative_sizes(peaks))


def is_quiet(h: Scalar, changes: Entries, highest: Entries, allowed: Entries, pulse_risk: Scalar) -> Flag:
    """Whether highest derivatives of these sizes hardly change, given the error `allowed` in their integrals.

    The calm before a pulse does not count, since any method must take short steps there.
    """
    negligible = _QUIET_CHANGE * highest[:1] + _QUIET_ERRORS * allowed[:1] / abs(h)
    return (fused_max(changes[:1] / negligible, [0, 1]) <= 1) & (pulse_risk < _QUIET_PULSE_RISK)


def pulse_risk(argument: jax.Array, kept_axes: int) -> jax.Array:
    """The largest of `pulse_risks` along a first axis of rising times. So many of the next axes are kept."""
    return fused_max(pulse_risks(argument), [0, *range(1 + kept_axes, argument.ndim)])


def largest_risk(risks: Sequence[Scalar]) -> Scalar:
    """The largest of several risks, or 0 for an equation that can make no pulse."""
    return functools.reduce(jnp.maximum, risks) if risks else 0.0


def _relative_sizes(peaks: Entries) -> Entries:
    """Each unknown's size beside the largest, which may be a matter of its units. It is 1 for one still at rest."""
    return jnp.where(peaks[:1] > 0, peaks[:1] / fused_max(peaks[:1], [0, 1]), 1)
