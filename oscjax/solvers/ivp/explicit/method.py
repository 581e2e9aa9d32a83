"""What the explicit march carries, and what it asks of a method."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Float

from oscjax.core.arrays import Flag, PyTree, Scalar
from oscjax.solvers.ivp.controller import StepControl
from oscjax.solvers.ivp.explicit.field import Entries, Field, State


class Marching(NamedTuple):
    """Where a march has got to. All of it is real numbers, with the members last.

    Attributes:
        t: The start of the next step.
        step_size: The size to try. It is zero once the march has given up.
        state: The solution at t.
        companion: What the method carries beside it, to tell its error.
        roundoff: The equation's rounding error in the last attempt.
        peaks: Each unknown's largest magnitude so far.
        errors: The estimate of its largest error so far.
        stiff_steps: How many attempts were held back since the last step that was not quiet.
        limit: As in the `Verdict` on the last step accepted.
        attempts: The number of steps tried.
    """

    t: Scalar
    step_size: Scalar
    state: State
    companion: State
    roundoff: Entries
    peaks: Entries
    errors: Entries
    stiff_steps: Scalar
    limit: Scalar
    attempts: Scalar


class Trial(NamedTuple):
    """A step that has been taken but not yet judged.

    Attributes:
        solved: Whether the method succeeded, with finite results.
        error_ratio: The local error over that allowed.
        overreach: The step size over the largest that the method can take, and at which no pulse can pass unseen.
        state: The solution at its end.
        companion: As for `Marching`, at its end.
        roundoff: A bound on the rounding error of the equation, without its sensitivities.
        magnitudes: Each unknown's largest magnitude in the step.
        errors: The estimate of its largest error there, from all steps so far.
        is_quiet: Whether the highest derivatives hardly change in it.
        series: The Chebyshev coefficients of the unknowns in it.
        details: What only this method has to say.
    """

    solved: Flag
    error_ratio: Scalar
    overreach: Scalar
    state: State
    companion: State
    roundoff: Entries
    magnitudes: Entries
    errors: Entries
    is_quiet: Flag
    series: Float[jax.Array, "directions unknowns terms *members"]
    details: PyTree = None


class Method(NamedTuple):
    """A one-step method with an estimate of its global error.

    Attributes:
        order: The local error is taken to vary as the step size to this power.
        has_dense_output: Whether a trial's `series` holds inside the step. If not, it holds only at the ends.
        first_companion: From the initial values. It is not finite if the method cannot vouch for that start.
        trial: Takes a step to a given end. It need not wait for those members which are flagged as not wanted.
    """

    order: int
    has_dense_output: bool
    first_companion: Callable[[Field, State], State]
    trial: Callable[[Field, Marching, StepControl, Scalar, Flag], Trial]
