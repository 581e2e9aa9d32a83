"""Step-size control: where a step ends, whether it is accepted, and how long the next one is."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import EPS, Flag, Integer, Scalar, namespace
from oscjax.solvers.ivp.step import Step

# The tolerance of one step is a fraction of the whole, since errors add up, within the range where its estimate holds.
_LOCAL_TOL_DIVISOR = 10
_MIN_LOCAL_TOL = 1e-15
_MAX_LOCAL_TOL = 1e-6

SLACK = 1e-6  # See `StepControl`.

_MIN_STEP_OF_SPAN = 1e-40  # A singularity such as 1/sqrt(t) contributes less than rounding over so short a step.
_MIN_STEP_ROUNDOFFS = 8  # A step spans at least this many roundings of t.
_MIN_STEP_MARGIN = 1.3  # Rounding and stretching can lengthen the shortest step by up to this factor.
_MAX_STRETCH = 1.1  # A step is lengthened by up to this factor to reach the end, rather than leave a sliver.

_SAFETY = 0.88  # Aims below the tolerance, so that few steps are rejected.
_MAX_GROWTH = 4.0  # These two keep the next step size in the range where the error's power law can be trusted.
_MIN_FACTOR = 0.15
_SHRINK_ON_FAILURE = 0.3  # A step that could not be solved has no error to go by.
_MAX_PATIENT_REJECTIONS = 2
_SHRINK_WHEN_LOST = 0.05  # At worst, two steps of the largest growth make up for it.
_MIN_TREND = 0.3  # A steeper fall of the step size comes from one sudden feature, and is no trend.
_MIN_OVERREACH = 0.1  # Guards a division. It allows more growth than _MAX_GROWTH does.

MAX_STALLS = 60.0  # A march stops when its `stall_count` reaches this.
_STALL_DECAY = 0.9  # Each accurate step forgets a little of the count, so only stalls close together add up.


class StepControl(NamedTuple):
    """What one march is asked for.

    Attributes:
        end: Where to stop.
        tol: The relative error allowed in each step.
        slack: An unknown counts as no smaller than this times the largest. That spares resolving every power of t
            with which a chain of unknowns leaves rest.
        min_step: No step is shorter.
    """

    end: Scalar
    tol: Scalar
    slack: Scalar
    min_step: Scalar


class Verdict(NamedTuple):
    """The controller's decision on a trial step.

    Attributes:
        accurate: Whether it met the tolerance and did not overreach.
        shortest: Whether it had the smallest size allowed.
        accepted: Whether the march moves on. The shortest step is accepted even if it is not accurate, and the error
            estimate then says what that cost.
        next_size: The step size to try next.
        limit: The length at which this step would just have met the tolerance. NaN if that is far off, or unknown.
    """

    accurate: Flag
    shortest: Flag
    accepted: Flag
    next_size: Scalar
    limit: Scalar = np.nan

    @property
    def forced(self) -> Flag:
        """Whether the step failed the test although it cannot be shortened."""
        return self.shortest & ~self.accurate


def step_control(end: Scalar, span: Scalar, tol: Scalar, careful: bool) -> StepControl:
    """The control for an overall tolerance on a domain of length `span`.

    A `careful` march, for when an ordinary one has missed the tolerance, goes down to rounding error in every unknown.
    """
    max_local_tol = _MIN_LOCAL_TOL if careful else _MAX_LOCAL_TOL
    return StepControl(
        end=end,
        tol=namespace(tol).clip(tol / _LOCAL_TOL_DIVISOR, _MIN_LOCAL_TOL, max_local_tol),
        slack=0.0 if careful else SLACK,
        min_step=_MIN_STEP_OF_SPAN * span,
    )


def step_end(control: StepControl, t: Scalar, step_size: Scalar) -> Scalar:
    """Where a step of about this size from t ends."""
    remaining = control.end - t
    length = jnp.maximum(abs(step_size), _min_step(control, t))
    return jnp.where(abs(remaining) <= _MAX_STRETCH * length, control.end, t + jnp.sign(remaining) * length)


def is_shortest(control: StepControl, step: Step) -> Flag:
    """Whether a step has the smallest size allowed."""
    return cannot_be_shortened(control, step.start, step.end)


def cannot_be_shortened(control: StepControl, start: Scalar, end: Scalar) -> Flag:
    """The same for a step that is yet to be taken."""
    return abs(end - start) <= _MIN_STEP_MARGIN * _min_step(control, start)


def judge(control: StepControl, step: Step, error_ratio: Scalar, last_limit: Scalar = np.nan) -> Verdict:
    """The elementary controller (Hairer, Nørsett and Wanner I, section II.4), held back where the step was laboured.

    `error_ratio` is the step's error over the error allowed. If the longest step allowed has fallen since `last_limit`,
    that of the step before, it is expected to fall as much again. This is Gustafsson's predictive control (Hairer and
    Wanner II, section IV.8), without which every other step is rejected on the way to a sharp turn.
    """
    allowed_by_error = error_ratio ** (-1 / step.order)
    allowed_by_reach = 1 / jnp.maximum(step.overreach, _MIN_OVERREACH)
    allowed = jnp.minimum(allowed_by_error, allowed_by_reach)
    max_growth = jnp.where(step.laboured, 1.0, _MAX_GROWTH)
    accurate = step.solved & (allowed >= 1)
    limit = jnp.where(accurate & (allowed_by_error < _MAX_GROWTH), allowed_by_error * abs(step.size), jnp.nan)
    trend = jnp.where(limit < last_limit, jnp.maximum(limit / last_limit, _MIN_TREND), 1)
    expected = jnp.minimum(allowed, trend * allowed_by_error)
    factor = jnp.where(step.solved, jnp.clip(_SAFETY * expected, _MIN_FACTOR, max_growth), _SHRINK_ON_FAILURE)

    shortest = is_shortest(control, step)
    accepted = (accurate | shortest) & jnp.isfinite(abs(step.end_jet).sum())
    return Verdict(accurate, shortest, accepted, step.size * factor, limit)


def hastened(step: Step, verdict: Verdict, rejections: Integer) -> Verdict:
    """`verdict`, with a far shorter next step if this one is rejected after several other `rejections` in a row.

    The error of a step that spans a whole transient does not fall with its size, so it tells little of the size needed.
    """
    is_lost = ~verdict.accepted & (rejections >= _MAX_PATIENT_REJECTIONS)
    return verdict._replace(next_size=jnp.where(is_lost, _SHRINK_WHEN_LOST * step.size, verdict.next_size))


def next_stall_count(stall_count: Scalar, verdict: Verdict) -> Scalar:
    """Counts the recent steps that were forced."""
    return jnp.where(verdict.forced, stall_count + 1, jnp.where(verdict.accurate, _STALL_DECAY, 1) * stall_count)


def _min_step(control: StepControl, t: Scalar) -> Scalar:
    return jnp.maximum(control.min_step, _MIN_STEP_ROUNDOFFS * EPS * abs(t))
