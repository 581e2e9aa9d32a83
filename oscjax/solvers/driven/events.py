"""The first event in a step, and the passage through it.

An event is where a switch would leave the branch on which it is held, or where a slide ends. Its time moves with the
constants, so the sensitivities jump there by the saltation term: the jump of the rates, times the advance of the event
(Aizerman and Gantmakher, 1958; Hiskens and Pai, 2000).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from oscjax.core.arrays import Flag, Integer, Scalar, finite_or_zero
from oscjax.core.kernels import fused_max
from oscjax.equations.analysis.instrumented import lockable_modes, switches_of
from oscjax.equations.analysis.system import State, System
from oscjax.solvers.driven import field
from oscjax.solvers.driven.field import Bundle, Modes
from oscjax.solvers.driven.step import Step, change_up_to

_LOOKS = 8  # In each step, so that a switch which changes and changes back is seldom missed.
_BISECTIONS = 48  # They narrow the interval between two looks to a few roundings.
_ON_SURFACE = 1e-9  # Of the step. An event at its very start lies on the switch if it is no longer ago than this.


class Bracket(NamedTuple):
    """Fractions of a step: no event lies before `low`, and the first lies before `high`, if that is at most 1."""

    low: Scalar
    high: Scalar
    bisections: Integer

    @property
    def has_event(self) -> Flag:
        """Whether there is one."""
        return self.high <= 1


def first_event(system: System, t: Scalar, h: Scalar, bundle: Bundle, step: Step, modes: Modes) -> Bracket:
    """Looks along the dense output until it has passed an event, and then bisects."""

    def is_unfinished(bracket: Bracket) -> Flag:
        return (bracket.low < 1) & (bracket.bisections < _BISECTIONS)

    def narrowed(bracket: Bracket) -> Bracket:
        s = jnp.where(bracket.has_event, (bracket.low + bracket.high) / 2, bracket.low + 1 / _LOOKS)
        x = bundle[:, 0] + change_up_to(step.series[:, :, 0], s)
        changing, _ = _changes(system, t + s * h, x, modes)
        is_past = _any(changing) | _slide_has_ended(system, t + s * h, x, modes)
        low = jnp.where(is_past, bracket.low, s)
        return Bracket(low, jnp.where(is_past, s, bracket.high), bracket.bisections + bracket.has_event)

    return jax.lax.while_loop(is_unfinished, narrowed, Bracket(jnp.zeros(()), jnp.full((), 2.0), np.int32(0)))


def passed(
    system: System, constants: tuple[str, ...], t: Scalar, h: Scalar, bundle: Bundle, modes: Modes, bracket: Bracket
) -> tuple[Bundle, Modes]:
    """The bundle and the modes after the event that `bracket` holds, from those just before it, at the time t."""
    x = bundle[:, 0]
    changing, wanted = _changes(system, t, x, modes)
    count = len(changing)
    first = (count - fused_max(changing * np.arange(count, 0.0, -1), [0])).astype(np.int32) % count
    crossing = Modes(modes.held, jnp.where(changing, wanted, modes.held), first)
    following = Modes(crossing.other, jnp.where(changing, wanted, modes.other), modes.surface)
    if field.may_slide(system):
        following = _with_slides(system, t, x, modes, crossing, following, _any(changing))

    def event_value(system: System, x: State) -> jax.Array:
        return jnp.asarray(field.instrumented(system, t, x, modes.held).event_values[first])

    before = field.rates(system, t, x, modes)
    after = field.rates(system, t, x, following)
    event = field.along_bundle(event_value, system, constants, bundle)
    speed = field.event_rate(system, t, x, crossing, before)
    # Where an input jumps, a switch changes at a time that nothing moves.
    is_crossing = _any(changing) & (speed != 0) & ((bracket.low > 0) | (abs(event[0]) <= _ON_SURFACE * h * abs(speed)))
    is_moved = is_crossing & (np.arange(len(event)) > 0)
    saltation = finite_or_zero((after - before)[:, None] * event / speed)  # A branch may end just before its switch.
    return bundle + jnp.where(is_moved, saltation, 0), following


def _with_slides(
    system: System, t: Scalar, x: State, modes: Modes, crossing: Modes, following: Modes, is_crossing: Flag
) -> Modes:
    """The modes `following`, unless the `crossing` begins a slide, or the event is the end of one."""
    watched = jax.tree.map(lambda *both: jnp.where(is_crossing, *both), crossing, modes)
    on_held, on_other = field.approach_rates(system, t, x, watched)
    is_jump = jnp.asarray(switches_of(system).is_jump)[crossing.surface]
    begins = is_crossing & ~modes.is_sliding & is_jump & (on_held * on_other < 0)
    following = jax.tree.map(lambda *both: jnp.where(begins, *both), crossing, following)

    leaving = jnp.where(abs(on_held) <= abs(on_other), modes.held, modes.other)  # The side that has just turned away.
    return jax.tree.map(lambda *both: jnp.where(is_crossing, *both), following, Modes(leaving, leaving, modes.surface))


def _changes(system: System, t: Scalar, x: State, modes: Modes) -> tuple[Bool[jax.Array, " switches"], field.Branches]:
    """The switches that would leave their branch, but for those along which the solution slides; and for which."""
    wanted = jnp.asarray(field.instrumented(system, t, x, modes.held).modes)
    return (wanted != modes.held) & (modes.other == modes.held) & lockable_modes(system), wanted


def _slide_has_ended(system: System, t: Scalar, x: State, modes: Modes) -> Flag:
    if not field.may_slide(system):
        return False
    on_held, on_other = field.approach_rates(system, t, x, modes)
    return modes.is_sliding & (on_held * on_other > 0)


def _any(flags: Bool[jax.Array, " switches"]) -> Flag:
    """A reduction that fits in a kernel."""
    return fused_max(flags.astype(float), [0]) > 0
