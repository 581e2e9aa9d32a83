"""What a march carries from one step to the next."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Integer, PyTree, Scalar, namespace
from oscjax.equations.analysis.system import Jet, System
from oscjax.solvers.ivp.perturbations import Perturbations, initial_perturbations
from oscjax.solvers.ivp.sliding import Modes, max_slides, modes_shape
from oscjax.solvers.ode.residuals import PERTURBATIONS


class Switching(NamedTuple):
    """The state of an equation's switches.

    Attributes:
        modes: Those that the next step holds. They are NaN until the march reads them from the equation.
        previous_modes: For each switch, its mode before an event at the present time.
        event_time_sensitivity: How much later that event comes under each perturbation. It is zero if there was none.
        target: Where the next step must end, after one that overshot an event. Otherwise NaN.
        peaks: The largest magnitudes of the jet so far.
    """

    modes: Modes
    previous_modes: Float[AnyArray, " switches"]
    event_time_sensitivity: Float[AnyArray, " perturbations"]
    target: Scalar
    peaks: Jet


class StepperState(NamedTuple):
    """Where a march has got to.

    Attributes:
        t: The start of the next step.
        step_size: The size to try.
        jet: The solution at t.
        perturbations: Samples of its error there.
        stall_count: Rises with each attempt that gets nowhere, at the shortest step or at one switch.
        attempts: The number of steps tried.
        switching: None for an equation without switches.
        sensitivities: The derivatives of t and the state, if the march is being differentiated; see `sensitivities`.
        limit: That of the last accepted step's `Verdict`.
        rejections: How many steps the controller has rejected since then.
    """

    t: Scalar
    step_size: Scalar
    jet: Jet
    perturbations: Perturbations
    stall_count: Scalar
    attempts: Integer
    switching: Switching | None
    sensitivities: PyTree = None
    limit: Scalar = np.float64(np.nan)
    rejections: Integer = np.int32(0)


def starting_state(system: System, t: Scalar, step_size: Scalar, jet: Jet) -> StepperState:
    """The state at the initial values, in NumPy if `jet` is."""
    xp = namespace(jet)
    jet = with_weight_columns(system, jet)
    return StepperState(
        t=xp.float64(t),
        step_size=xp.float64(step_size),
        jet=jet,
        perturbations=initial_perturbations(jet),
        stall_count=np.float64(0),
        attempts=np.int32(0),
        switching=_unread_switches(system, jet),
    )


def with_weight_columns(system: System, jet: Jet) -> Jet:
    """A jet of the unknowns, with a column of zeros for the weight of each possible slide."""
    slides = max_slides(system)
    return namespace(jet).pad(jet, ((0, 0), (0, slides))) if slides else jet


def _unread_switches(system: System, jet: Jet) -> Switching | None:
    unread = np.full(modes_shape(system), np.nan)
    if not unread.size:
        return None
    return Switching(
        modes=unread,
        previous_modes=unread[0],
        event_time_sensitivity=np.zeros(PERTURBATIONS),
        target=np.float64(np.nan),
        peaks=abs(jet),
    )
