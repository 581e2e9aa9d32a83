"""Training a family's networks window by window, from the initial time to one end of the domain.

Each network starts from the units of the one before it, and is trained on the states that its predecessors produce.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Integer, namespace
from oscjax.core.errors import ConvergenceError
from oscjax.core.progress import Kept, resumable
from oscjax.core.records import Record
from oscjax.surrogates import controller
from oscjax.surrogates.family import Family
from oscjax.surrogates.gated_layer import GatedLayer
from oscjax.surrogates.jumps import jump_times
from oscjax.surrogates.members import Members, Outset
from oscjax.surrogates.training import MAX_ROUNDS, train_window

MAX_WINDOWS = 2000  # A query passes through every window before its own.
_LATER_ROUNDS = 4  # For a network that inherits its units.
_FIRST_SHARE = 0.25  # Of the march: the length that is tried first. The controller shrinks faster than it grows.
_MAX_STRETCH = 1 / 0.95  # A window may be so much longer than wanted, if that saves one before the next stop.
_PROGRESS_STAGES = 50  # Chances to report progress and to checkpoint.

_STEADY_WINDOWS = 30  # When the length has not halved or doubled over so many windows, their number is foreseen.
_FORECAST_MARGIN = 5  # The march gives up early only if the forecast passes `MAX_WINDOWS` by this factor.

_TIME_RESOLUTION = 1e-9  # Of the time marched. Shorter windows mean that the march has stalled.
_ROUNDING_ULPS = 4  # The rounding error of a sum of window lengths.
_MIN_TIME_SCALE = 1e-6  # Of the march. It stands in for the time's magnitude near zero, where floats are dense.


class TrainedWindows(Record):
    """One window, or several stacked along a first axis.

    Attributes:
        starts: Where it begins.
        lengths: Its length, which is negative backwards in time.
        layers: Its network.
        losses: As in `WindowErrors`.
    """

    starts: Float[AnyArray, "*windows"]
    lengths: Float[AnyArray, "*windows"]
    layers: GatedLayer
    losses: Float[AnyArray, "*windows rounds"]


def concatenated(marches: list[TrainedWindows]) -> TrainedWindows:
    """The stacked windows of several marches, one after another."""
    return jax.tree.map(lambda *leaves: namespace(*leaves).concatenate(leaves), *marches)


def even_march(family: Family, outset: Outset, start: float, end: float, count: int, key: jax.Array) -> TrainedWindows:
    """`count` windows of one length. This can be traced."""
    length = (end - start) / count
    Carry = tuple[GatedLayer, Members]

    def step(carry: Carry, index: Integer) -> tuple[Carry, TrainedWindows]:
        t = start + index * length
        window_key = jax.random.fold_in(key, index)
        layer, members, errors = train_window(family, *carry, t, length, window_key, _rounds(index))
        return (layer, members), TrainedWindows(starts=t, lengths=length, layers=layer, losses=errors.losses)

    def step_on_host(state: tuple[Carry, Kept], index: int) -> tuple[Carry, Kept]:
        carry, done = state
        carry, window = step(carry, index)
        return carry, _appended(done, window)

    first = (outset.untrained_layer, outset.members)
    if precision.tracing():
        _, windows = jax.lax.scan(step, first, jnp.arange(count))
        return windows
    _, done = resumable("surrogate", step_on_host, (first, Kept([])), count)
    return _stacked(done)


class _Course(NamedTuple):
    """What is fixed in an adaptive march. `stops` are the jumps and the end, in the order in which they are reached."""

    family: Family
    start: float
    end: float
    stops: list[float]
    tol: float
    key: jax.Array

    @property
    def span(self) -> float:
        """The signed length of the march."""
        return self.end - self.start

    def is_before(self, t: float, mark: float) -> bool:
        """Whether the march at `t` has yet to reach `mark`, by more than rounding."""
        rounding = _ROUNDING_ULPS * math.ulp(max(abs(self.start), abs(self.end)))
        return (mark - t) * math.copysign(1, self.span) > _TIME_RESOLUTION * abs(self.span) + rounding

    def min_length(self, t: float) -> float:
        """The shortest window from `t` that is worth a try."""
        rounding = _ROUNDING_ULPS * math.ulp(max(abs(t), _MIN_TIME_SCALE * abs(self.span)))
        return _TIME_RESOLUTION * abs(t - self.start) + rounding


class _MarchState(NamedTuple):
    """The last network, the members at time `t`, the length to try next, and the list of accepted windows."""

    layer: GatedLayer
    members: Members
    t: float
    next_length: float
    done: Kept


def adaptive_march(
    family: Family, outset: Outset, start: float, end: float, tol: float, key: jax.Array
) -> TrainedWindows:
    """Windows as long as `tol` allows. Raises `ConvergenceError` where the members cannot be followed."""
    jumps = jump_times(family, min(start, end), max(start, end))
    course = _Course(family, start, end, sorted([*jumps, end], reverse=end < start), tol, key)

    def advance(state: _MarchState, stage: int) -> _MarchState:
        mark = start + course.span * (stage + 1) / _PROGRESS_STAGES
        while course.is_before(state.t, mark):
            _require_few_windows(course, state)
            state = _next_window(course, state)
        return state

    first = _MarchState(outset.untrained_layer, outset.members, start, _FIRST_SHARE * course.span, Kept([]))
    name = f"surrogate of {len(outset.untrained_layer.weights)} units"
    return _stacked(resumable(name, advance, first, _PROGRESS_STAGES).done)


def _next_window(course: _Course, state: _MarchState) -> _MarchState:
    """Trains ever shorter windows from `state.t` until the controller accepts one."""
    index = len(state.done.value)
    key = jax.random.fold_in(course.key, index)
    remaining = next(stop for stop in course.stops if course.is_before(state.t, stop)) - state.t
    wanted = state.next_length
    while abs(wanted) > course.min_length(state.t):
        length = remaining / math.ceil(remaining / (_MAX_STRETCH * wanted))
        layer, members, errors = train_window(
            course.family, state.layer, state.members, state.t, length, key, _rounds(index)
        )
        assessment = controller.assess(errors, length, course.span, course.tol)
        if controller.is_accepted(assessment):
            was_cut_short = length / wanted <= 0.5  # By a stop. Such a window says nothing of the wanted length.
            next_length = wanted if was_cut_short else wanted * controller.growth_factor(assessment)
            window = TrainedWindows(starts=state.t, lengths=length, layers=layer, losses=errors.losses)
            return _MarchState(layer, members, state.t + length, next_length, _appended(state.done, window))
        wanted = length * controller.shrink_factor(assessment)
    raise ConvergenceError(
        f"Some members of the family cannot be followed past {state.t:.6g}: they blow up there, or the equation "
        "is not defined. Shorten the domain or narrow the ranges."
    )


def _require_few_windows(course: _Course, state: _MarchState) -> None:
    """Gives up at `MAX_WINDOWS`, or earlier if a steady length shows that far more would be needed."""
    windows = state.done.value
    is_steady = len(windows) >= _STEADY_WINDOWS and 0.5 < state.next_length / windows[-_STEADY_WINDOWS].lengths < 2
    forecast = (course.end - state.t) / state.next_length
    if len(windows) == MAX_WINDOWS or (is_steady and forecast > _FORECAST_MARGIN * MAX_WINDOWS):
        within_reach = state.t + (MAX_WINDOWS - len(windows)) * state.next_length / 2
        raise ConvergenceError(f"The family needs over {MAX_WINDOWS} windows. End the domain near {within_reach:.4g}.")


def _rounds(index: Integer) -> Integer:
    """The rounds of training for the window of this index."""
    return namespace(index).where(index == 0, MAX_ROUNDS, _LATER_ROUNDS)


def _appended(done: Kept, window: TrainedWindows) -> Kept:
    return Kept([*done.value, precision.on_host(window)])


def _stacked(done: Kept) -> TrainedWindows:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *done.value)
