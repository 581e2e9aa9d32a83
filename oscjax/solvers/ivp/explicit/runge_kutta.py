"""Dormand and Prince's method of order 8, with its global error by Richardson's extrapolation (Henrici, 1962).

A *coarse* solution takes each step whole, and chooses the steps by its embedded estimate. The solution itself takes
each in two halves, which makes its error about 256 times smaller. So their difference shows the error of all steps so
far, with its true signs and its true growth. It needs a fifth as many evaluations as `picard`, but in turn.
"""

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import EPS, TINY, AnyArray, Flag, Scalar, finite_or_zero
from oscjax.core.kernels import fused_max, fused_sum
from oscjax.solvers.ivp.controller import StepControl
from oscjax.solvers.ivp.explicit import dop853, error_norm, rounding
from oscjax.solvers.ivp.explicit.field import POINTS, Entries, Field, State, Times, Values
from oscjax.solvers.ivp.explicit.method import Marching, Method, Trial

# The solution's error is taken for the difference over this. At these long steps the true factor is seldom 255,
# and the errors of the coarse steps may happen to cancel where those of the halves do not.
# Where the solution is not smooth, halving may gain next to nothing. So the error of any one step counts in full.
_LEAST_GAIN = 8.0
_COARSE_TOL = 2.0  # Times the usual tolerance of a step.
_THIRD_ORDER_WEIGHT = 0.01  # Of the square of that estimate, as in Hairer's code.

_COARSE = 0  # The first pass takes the coarse step and the first half side by side, as two points.
_HALF = 1


def _first_companion(field: Field, state: State) -> State:
    """The coarse solution starts a rounding away. Where the equation's slope is not finite, another may leave too."""
    own = [row[:1, :, None] for row in state]
    t = jnp.broadcast_to(field.problem.start, own[0].shape[POINTS:])
    _, slopes = jax.jvp(lambda rows: field.alone().highest(t, {}, rows), (own,), ([jnp.ones_like(row) for row in own],))
    is_regular = jnp.isfinite(fused_sum(slopes, [0, 1, POINTS]))
    return [jnp.where(is_regular, row, np.nan) for row in _shifted(state, rounding.of_initial_values(field, state))]


def _trial(field: Field, marching: Marching, control: StepControl, end: Scalar, is_wanted: Flag) -> Trial:
    h = end - marching.t
    middle = marching.t + h / 2
    both = jnp.stack([jnp.stack(marching.companion), jnp.stack(marching.state)], axis=1 + POINTS)
    first_sizes = jnp.stack([h, middle - marching.t])
    slopes, first_risks = _stages(field, jnp.stack([marching.t, marching.t]), first_sizes, both)
    both = both + first_sizes * field.combined(dop853.WEIGHTS_BY_SLOT[0], slopes)
    halfway = both[:, :, :, _HALF:]
    later_slopes, later_risks = _stages(field, middle[None], (end - middle)[None], halfway)
    fine = halfway + (end - middle) * field.combined(dop853.WEIGHTS_BY_SLOT[0], later_slopes)

    state = _in_state(field, fine[:, :, :, 0])
    coarse = _in_state(field, both[:, :, :, _COARSE])
    sizes = [jnp.maximum(abs(before), abs(after)) for before, after in zip(marching.companion, coarse, strict=True)]
    coarse_slopes = slopes[:, :, :, :, _COARSE]
    highest = jnp.maximum(abs(coarse_slopes[0, 0]), abs(coarse_slopes[-1, 0]))
    jet = [coarse_slopes[0, 0], *marching.companion]
    roundoff = _roundoff(field, jnp.stack([marching.t, end]), jet, [highest, *sizes])
    noise = error_norm.noise_of(field, marching.t, h, [highest, *sizes], roundoff, marching.peaks)
    tolerated = error_norm.tolerated(field, control._replace(tol=_COARSE_TOL * control.tol), sizes, marching.peaks)
    allowed = [part + abs(h) ** row * noise + TINY for row, part in enumerate(tolerated, start=1)]

    value = field.of_unknowns(state)
    before = field.of_unknowns(marching.state)
    magnitudes = jnp.maximum(abs(value), abs(field.of_unknowns(list(halfway))[:, :, 0]))
    companion = _shifted(coarse, rounding.of_step(field, h, state, roundoff, marching.attempts))
    difference = abs(value - field.of_unknowns(companion))
    # Once the two have parted for good, their difference says no more than that.
    parted = jnp.minimum(difference / (jnp.maximum(marching.peaks, magnitudes) + TINY), 1)
    error_ratio = _error_ratio(field, h, coarse_slopes, allowed)
    of_this_step = jnp.minimum(difference, error_ratio * field.of_unknowns(allowed))
    pulse_risk = error_norm.largest_risk([risk[-1] for risk in (*first_risks, *later_risks)])
    return Trial(
        solved=jnp.isfinite(fused_sum(jnp.concatenate([*state, *coarse]), [0, 1])),
        error_ratio=error_ratio,
        overreach=pulse_risk,
        state=state,
        companion=companion,
        roundoff=roundoff,
        magnitudes=magnitudes,
        errors=difference * (1 / _LEAST_GAIN + parted) + of_this_step,
        is_quiet=error_norm.is_quiet(
            h, abs(coarse_slopes[-1, 0] - coarse_slopes[0, 0]), highest, allowed[0], pulse_risk
        ),
        series=jnp.stack([value + before, value - before], axis=POINTS) / 2,
    )


def _stages(field: Field, t: Times, h: Times, rows: jax.Array) -> tuple[jax.Array, list[Times]]:
    """The slopes of `rows` of the state in each of `dop853.SLOTS`, for steps side by side, and their pulse risks."""

    def stage(slopes: jax.Array, inputs: tuple[AnyArray, ...]) -> tuple[jax.Array, list[jax.Array]]:
        slot, node, weights = inputs
        state: list[Values] = list(rows + h * field.combined(weights, slopes))
        highest = field.highest(t + node * h, {}, state)
        arguments = field.alone().pulse_arguments(t + node * h, [row[:1] for row in (highest, *state)])
        slope = jnp.stack([highest, *state[:-1]])
        return jax.lax.dynamic_update_index_in_dim(slopes, slope, slot, 0), arguments

    tableau = (dop853.SLOTS, dop853.NODES, dop853.MATRIX_BY_SLOT)
    slopes, arguments = jax.lax.scan(stage, jnp.zeros((dop853.SLOTS.max() + 1, *rows.shape)), tableau)
    rising = np.argsort(dop853.NODES).astype(np.int32)
    return slopes, [error_norm.pulse_risk(argument[rising], h.ndim) for argument in arguments]


def _error_ratio(field: Field, h: Scalar, slopes: jax.Array, allowed: State) -> Scalar:
    """The two embedded estimates, combined so as to vary as the eighth power of h."""
    scales = jnp.stack([field.is_in_state(row) * abs(h) / part for row, part in enumerate(allowed, start=1)])
    fifth, third = (
        fused_max(abs(field.combined(row, slopes)) * scales, [0, 1, 2]) for row in dop853.WEIGHTS_BY_SLOT[1:]
    )
    return fifth / jnp.sqrt(1 + _THIRD_ORDER_WEIGHT * (third / (fifth + TINY)) ** 2)


def _roundoff(field: Field, t: Times, jet: State, sizes: State) -> Entries:
    """The equation's largest rounding error at times t. The `jet` is a step's first, since its last may be wild."""
    at_each = [jnp.stack([row[:1]] * len(t), axis=POINTS) for row in jet]
    bounds = field.alone().roundoff(t, {}, at_each, [row[:1] for row in sizes])
    return EPS * fused_max(finite_or_zero(bounds), [POINTS])


def _in_state(field: Field, rows: jax.Array) -> State:
    return [row * field.is_in_state(index) for index, row in enumerate(rows, start=1)]


def _shifted(coarse: State, errors: State) -> State:
    """Rounding errors do not shrink with the step. To count in full, they are added to the coarse solution enlarged."""
    return [
        jnp.concatenate([row[:1] + _LEAST_GAIN * error, row[1:]]) for row, error in zip(coarse, errors, strict=True)
    ]


METHOD = Method(dop853.ORDER, has_dense_output=False, first_companion=_first_companion, trial=_trial)
