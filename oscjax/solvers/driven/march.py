"""The compiled loop: adaptive steps that end at each edge of the inputs' pieces, and at each event."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY, AnyArray, Flag, Integer, Scalar
from oscjax.core.kernels import fused_max, fused_sum, in_one_kernel
from oscjax.equations.analysis.explicit_form import is_elementwise
from oscjax.equations.analysis.instrumented import lockable_modes
from oscjax.equations.analysis.system import State, System, highest_pattern, is_permutation
from oscjax.solvers.driven import events, field
from oscjax.solvers.driven.field import Bundle, Modes
from oscjax.solvers.driven.pieces import ORIGIN, POLYNOMIAL
from oscjax.solvers.driven.step import DEGREE, ORDER, Step, change_up_to, error_ratios, euler_step, trial_step

# The usual controller (Hairer, Nørsett and Wanner I, section II.4).
_SAFETY = 0.85
_MIN_FACTOR = 0.2
_MAX_FACTOR = 6.0

_MIN_SIZE = 1e-3  # Of its typical size. Below this, an entry's error is held to an absolute bound.
_SENSITIVITY_TOL = 1e-7  # The derivatives by the first state are controlled too, so that a rest hides no instability.
# Shares of the span. Below the first, the sensitivities no longer count: at the root of sqrt(y) no step would do.
_MIN_STEP_FOR_SENSITIVITIES = 1e-9
_MIN_STEP = 1e-14
_MAX_FORCED = 20  # So many of the shortest steps in a row pass any edge of the equation's domain. More are a blow-up.
_MAX_ATTEMPTS_PER_STEP = 4  # On average, in one batch. It only bounds the time before the host looks again.


class Course(NamedTuple):
    """What a batch of steps needs, beside the equation.

    Attributes:
        edges: Those of the next pieces, and `polynomials` the inputs in each.
        end: The time at which to stop.
        span: The length of the whole march.
        tol: For one step, beside the size of each entry of the state.
        sizes: Their typical sizes.
    """

    edges: Float[AnyArray, " capacity+1"]
    polynomials: Float[AnyArray, "capacity terms inputs"]
    end: Scalar
    span: Scalar
    tol: Scalar
    sizes: State


class Marching(NamedTuple):
    """Where a march has got to.

    Attributes:
        piece: Its index in the `Course`, and `t` the time since that piece began.
        step_size: That to try next. It is zero once the march has arrived or given up.
        modes: Those held; NaN before the first step.
        peaks: For each column of the bundle, its largest entry so far, in units of the typical sizes.
        forced: How many steps in a row were accepted only because they had the least size.
    """

    piece: Integer
    t: Scalar
    step_size: Scalar
    bundle: Bundle
    modes: Modes
    peaks: Float[AnyArray, " 1+directions"]
    forced: Integer


class Batch(NamedTuple):
    """The first `count` rows are steps: their `ends`, and the bundle's polynomial in the fraction of each."""

    count: Integer
    attempts: Integer
    ends: Float[AnyArray, " capacity"]
    polynomials: Float[AnyArray, "capacity 1+degree state 1+directions"]


def march_batch(constants: tuple[str, ...], system: System, course: Course, first: Marching) -> tuple[Marching, Batch]:
    """At most one step for each piece of the `course`, with the sensitivities by the parameters `constants`."""
    capacity = len(course.polynomials)

    def is_running(carry: tuple[Marching, Batch]) -> Flag:
        marching, batch = carry
        has_room = (batch.count < capacity) & (batch.attempts < _MAX_ATTEMPTS_PER_STEP * capacity)
        return (marching.step_size > 0) & has_room

    def run() -> tuple[Marching, Batch]:
        nothing = Batch(np.uint32(0), 0, jnp.zeros(capacity), jnp.zeros((capacity, 1 + DEGREE, *first.bundle.shape)))
        advance = functools.partial(_attempt, constants, system, course)
        return jax.lax.while_loop(is_running, advance, (_with_modes(system, course, first), nothing))

    fits_one_kernel = is_elementwise(system) and not system.implicit and is_permutation(highest_pattern(system))
    with jax.numpy_rank_promotion("allow"):
        return in_one_kernel(run) if fits_one_kernel else run()


def _in_piece(system: System, course: Course, piece: Integer) -> System:
    return system.replace(params=system.params | {ORIGIN: course.edges[piece], POLYNOMIAL: course.polynomials[piece]})


def _with_modes(system: System, course: Course, marching: Marching) -> Marching:
    """At the start, each switch takes its own branch."""
    own = field.instrumented(_in_piece(system, course, 0), marching.t, marching.bundle[:, 0], None).modes
    held, other, surface = marching.modes
    is_start = jnp.isnan(held)
    return marching._replace(modes=Modes(jnp.where(is_start, own, held), jnp.where(is_start, own, other), surface))


def _attempt(
    constants: tuple[str, ...], system: System, course: Course, carry: tuple[Marching, Batch]
) -> tuple[Marching, Batch]:
    """Tries one step."""
    marching, batch = carry
    piece, t, _, bundle, modes, *_ = marching
    system = _in_piece(system, course, piece)
    origin = course.edges[piece]
    stop = jnp.minimum(course.edges[piece + 1], course.end)
    room = stop - origin - t
    h = jnp.minimum(marching.step_size, room)

    step = trial_step(system, constants, t, h, bundle, modes)
    peaks = jnp.fmax(marching.peaks, fused_max(abs(step.end) / course.sizes[:, None], [0]))
    factor, is_accurate = _judged(course, bundle, step, peaks, h)
    min_step = _MIN_STEP * (course.span + abs(t))
    is_forced = ~is_accurate & (h <= min_step)
    step = jax.tree.map(lambda *both: jnp.where(is_forced, *both), euler_step(step, h, bundle), step)
    is_dead = is_forced & ((marching.forced >= _MAX_FORCED) | ~_is_finite(step.end[:, 0]))
    accepted = (is_accurate | is_forced) & ~is_dead

    fraction, following, next_modes = _up_to_event(constants, system, marching, h, step, accepted)
    ends_piece = (h == room) & (fraction == 1)
    end = jnp.where(ends_piece, stop, jnp.minimum(origin + (t + fraction * h), stop))
    moved = Marching(
        piece=piece + ends_piece,
        t=jnp.where(ends_piece, 0, t + fraction * h),
        step_size=marching.step_size,
        bundle=following,
        modes=next_modes,
        peaks=peaks,
        forced=is_forced * (marching.forced + 1),
    )
    marching = jax.tree.map(lambda *both: jnp.where(accepted, *both), moved, marching)
    was_cut_short = accepted & (h < marching.step_size)
    next_size = jnp.maximum(h * factor, jnp.where(was_cut_short, marching.step_size, min_step))
    is_over = is_dead | (accepted & ends_piece & (stop == course.end))
    marching = marching._replace(step_size=jnp.where(is_over, 0, next_size))

    # A rejected step is written too, and the next attempt overwrites it.
    powers = jnp.stack([fraction**power for power in range(1, DEGREE + 1)])
    polynomial = jnp.concatenate([bundle[None], step.series * powers[:, None, None]])
    return marching, Batch(
        count=batch.count + accepted,
        attempts=batch.attempts + 1,
        ends=jax.lax.dynamic_update_index_in_dim(batch.ends, end, batch.count, 0),
        polynomials=jax.lax.dynamic_update_index_in_dim(batch.polynomials, polynomial, batch.count, 0),
    )


def _judged(course: Course, bundle: Bundle, step: Step, peaks: jax.Array, h: Scalar) -> tuple[Scalar, Flag]:
    """The factor for the next step's size, and whether this step is accurate."""
    size, columns = bundle.shape
    magnitudes = jnp.maximum(abs(bundle[:, 0]), abs(step.end[:, 0])) + _MIN_SIZE * course.sizes
    is_state = np.arange(columns) == 0
    allowed = jnp.where(is_state, course.tol * magnitudes[:, None], _SENSITIVITY_TOL * course.sizes[:, None] * peaks)
    is_by_first_state = np.arange(columns) >= columns - size
    counts = is_state | (is_by_first_state & (h > _MIN_STEP_FOR_SENSITIVITIES * course.span))
    ratio = fused_max(jnp.where(counts, error_ratios(step, allowed + TINY), 0), [0])
    ratio = jnp.where(_is_finite(step.series[-1, :, 0]), ratio, np.inf)  # The last term has every stage in it.

    factor = _SAFETY / jnp.maximum(ratio ** (1 / ORDER), step.pulse_risk)
    return jnp.clip(factor, _MIN_FACTOR, _MAX_FACTOR), (ratio <= 1) & (step.pulse_risk <= 1)


def _up_to_event(
    constants: tuple[str, ...], system: System, marching: Marching, h: Scalar, step: Step, accepted: Flag
) -> tuple[Scalar, Bundle, Modes]:
    """The fraction of the step that comes before any event, and the bundle and the modes with which to go on."""
    _, t, _, bundle, modes, *_ = marching
    whole = (jnp.ones(()), step.end, modes)
    if not lockable_modes(system).any():
        return whole
    bracket = events.first_event(system, t, h, bundle, step, modes)

    def cut() -> tuple[Scalar, Bundle, Modes]:
        at_event = bundle + change_up_to(step.series, bracket.high)
        return bracket.high, *events.passed(system, constants, t + bracket.high * h, h, at_event, modes, bracket)

    return jax.lax.cond(accepted & bracket.has_event, cut, lambda: whole)


def _is_finite(x: State) -> Flag:
    return jnp.isfinite(fused_sum(jnp.asarray(x), [0]))
