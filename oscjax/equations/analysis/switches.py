"""The switches of an ODE: finding them, holding each on one branch, and their event functions.

A *switch* is an operation whose result jumps or has a kink: a comparison, `sign`, `floor`, `abs`, a search in a table.
Its *mode* is a number that says which branch it is on, and its *event function* is smooth, and zero where the mode
changes. Holding the modes makes the equation smooth even past a jump, so that a step can overshoot an event and then
locate it. This is discontinuity locking (Park and Barton, 1996).
"""

import enum
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import AnyArray
from oscjax.equations.analysis.code import (
    MAX_CACHED_ANALYSES,
    Code,
    Operation,
    dependence,
    is_sorted_search,
    perform,
    sources_of,
    upstream,
)
from oscjax.equations.analysis.primitives import Trait

_AXIS = frozenset([0])  # The slot of an ODE's axis. Its terms follow.
_STEP_STARTS = {"floor": 0.0, "ceil": 1.0, "round": 0.5}  # How far below its result each step of a staircase begins.


class Kind(enum.Enum):
    """How a switch's mode is defined."""

    KINK = enum.auto()  # abs, max or min. The mode is whether the first operand is above the second, or above zero.
    COMPARISON = enum.auto()  # An inequality or `sign`. For this and the kinds below, the mode is the result.
    STAIRCASE = enum.auto()
    TRUNCATION = enum.auto()  # A conversion to a whole number.
    SEARCH = enum.auto()  # Any other way from real to whole numbers. Only one in a sorted table has an event function.
    REMAINDER = enum.auto()  # The mode is the truncated quotient.


class Switch(NamedTuple):
    """One operation that switches. It has a mode for each entry of its results, from `first_mode` on."""

    operation: Operation
    kind: Kind
    first_mode: int

    @property
    def size(self) -> int:
        """The number of its modes."""
        return sum(math.prod(result.shape) for result in self.operation.types)


class Switches(NamedTuple):
    """What kind of event each mode has.

    Attributes:
        time_only: Whether it depends on the axis alone.
        is_jump: Whether the equation jumps where the event function is zero.
        event_group: Modes with the same number depend on the same values, and so may be one condition written twice.
    """

    time_only: Bool[np.ndarray, " switches"]
    is_jump: Bool[np.ndarray, " switches"]
    event_group: Int[np.ndarray, " switches"]


class Classification(NamedTuple):
    """What follows from an ODE's code alone.

    Attributes:
        varying: For each slot that varies while the modes are held, the arguments with which it does.
        switches: The switches in order, by the slots that they write.
        locked: The slots written by those switches that can be held past their event. The rest are only watched.
        summary: The same facts for each mode.
    """

    varying: dict[int, frozenset[int]]
    switches: dict[tuple[int, ...], Switch]
    locked: frozenset[tuple[int, ...]]
    summary: Switches


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def classify(code: Code, terms: int) -> Classification:
    """Finds the switches of code whose first arguments are the axis and this many terms."""
    arguments = range(1 + terms)
    varying = varying_slots(code, len(arguments))
    switches = {switch.operation.writes: switch for switch in _find_switches(code, varying)}
    summary = _summarize(list(switches.values()), varying, dependence(code, arguments))

    may_slide = bool((summary.is_jump & ~summary.time_only).any())
    guards = _guards(code)
    locked = frozenset(
        writes
        for writes, switch in switches.items()
        # Kinks go unwatched during a slide, so that they could be held on the wrong branch.
        if switch.kind is not Kind.KINK or not (may_slide or guards.intersection(writes))
    )
    return Classification(varying, switches, locked, summary)


def varying_slots(code: Code, arguments: int) -> dict[int, frozenset[int]]:
    """For each slot that varies while the modes are held, those of the first `arguments` with which it does."""
    return dependence(code, range(arguments), _continuous_results)


def kind_of_switch(operation: Operation) -> Kind | None:
    """The kind of switch that an operation is if an operand varies, or None."""
    if operation.has(Trait.EQUALITY):
        return None
    if operation.has(Trait.KINK):
        return Kind.KINK
    if operation.has(Trait.STAIRCASE):
        return Kind.STAIRCASE
    if operation.name == "rem":
        return Kind.REMAINDER
    if operation.has(Trait.JUMP):
        return Kind.COMPARISON
    if operation.types and all(result.dtype.kind in "biu" for result in operation.types):
        return Kind.TRUNCATION if operation.name == "convert_element_type" else Kind.SEARCH
    return None


def _continuous_results(operation: Operation) -> list[int]:
    """The results that vary with the operands even while the modes are held."""
    if kind_of_switch(operation) not in (None, Kind.KINK, Kind.REMAINDER):
        return []
    return [slot for slot, result in zip(operation.writes, operation.types, strict=True) if result.dtype.kind in "fc"]


def _find_switches(code: Code, varying: dict[int, frozenset[int]]) -> Iterator[Switch]:
    first_mode = 0
    for operation in code.operations:
        kind = kind_of_switch(operation) if sources_of(operation, varying) else None
        if kind is not None:
            switch = Switch(operation, kind, first_mode)
            first_mode += switch.size
            yield switch


def _summarize(
    switches: Sequence[Switch], varying: dict[int, frozenset[int]], sources: dict[int, frozenset[int]]
) -> Switches:
    time_only = []
    is_jump = []
    event_group = []
    groups: dict[tuple[frozenset[int], int], int] = {}
    for switch in switches:
        time_only += [sources_of(switch.operation, varying) == _AXIS] * switch.size
        is_jump += [switch.kind not in (Kind.KINK, Kind.SEARCH)] * switch.size
        read = sources_of(switch.operation, sources)
        event_group += [groups.setdefault((read, entry), len(groups)) for entry in range(switch.size)]
    return Switches(np.array(time_only, bool), np.array(is_jump, bool), np.array(event_group, np.int32))


def _guards(code: Code) -> frozenset[int]:
    """The slots that may be there to keep a function real and finite, as abs is in sqrt(abs(x))."""
    restricted: list[int] = []
    for operation in code.operations:
        is_polynomial = operation.name == "integer_pow" and operation.options["y"] > 0
        if operation.name == "div":
            restricted.append(operation.reads[1])
        elif not (operation.has(Trait.ENTIRE) or is_polynomial):
            restricted += operation.reads
    return upstream(code, restricted)


# ---- One switch at one point. Its modes are real arrays, one for each of its results.


def live_modes(switch: Switch, operands: Sequence[AnyArray]) -> list[jax.Array]:
    """The modes that a switch takes when it is not held."""
    if switch.kind is Kind.KINK:
        return [jnp.asarray(_difference(operands) > 0, float)]
    results = perform(switch.operation, jax.lax.stop_gradient(operands))
    if switch.kind is Kind.REMAINDER:
        dividend, divisor = jax.lax.stop_gradient(operands)
        results = jnp.round((dividend - results) / divisor)
    return [jnp.asarray(result, float) for result in jax.tree.leaves(results)]


def held_modes(switch: Switch, modes: Float[AnyArray, " switches"]) -> list[AnyArray]:
    """This switch's part of the modes of them all."""
    parts = []
    start = switch.first_mode
    for result in switch.operation.types:
        stop = start + math.prod(result.shape)
        parts.append(modes[start:stop].reshape(result.shape))
        start = stop
    return parts


def result_on_branch(switch: Switch, operands: Sequence[AnyArray], modes: Sequence[AnyArray]) -> AnyArray:
    """The operation's result on the branch `modes`, continued smoothly past its events."""
    operation = switch.operation
    if switch.kind is Kind.KINK:
        first = operands[0]
        second = -first if operation.name == "abs" else operands[1]
        return on_branch_of_kink(operation, modes[0], first, second)
    if switch.kind is Kind.REMAINDER:
        return operands[0] - modes[0] * operands[1]
    results = [mode.astype(result.dtype) for mode, result in zip(modes, operation.types, strict=True)]
    return results if operation.primitive.multiple_results else results[0]


def on_branch_of_kink(kink: Operation, mode: AnyArray, first: AnyArray, second: AnyArray) -> jax.Array:
    """`first` where a kink in this mode takes its first operand, and `second` elsewhere."""
    if kink.name == "min":
        return jnp.where(mode > 0, second, first)
    return jnp.where(mode > 0, first, second)


def event_value(switch: Switch, operands: Sequence[AnyArray], modes: Sequence[AnyArray]) -> AnyArray:
    """The event function of a switch that is in `modes`. For one step of a staircase or a table, it is a parabola."""
    mode = modes[-1]
    if switch.kind is Kind.SEARCH:
        return _depth_in_cell(operands[0], operands[1], mode) if _searches_table(switch, operands) else 1.0
    if switch.kind is Kind.STAIRCASE:
        start = _STEP_STARTS[switch.operation.name]
        return (operands[0] - mode + start) * (mode - operands[0] + (1 - start))
    if switch.kind in (Kind.REMAINDER, Kind.TRUNCATION):
        quotient = abs(operands[0] / _step_width(switch, operands))
        return (quotient - abs(mode)) * (abs(mode) + 1 - quotient)
    return _difference(operands)


def event_roundoff(switch: Switch, operands: Sequence[AnyArray], operand_roundoff: Sequence[AnyArray]) -> AnyArray:
    """The roundoff of the event function, from that of the operands."""
    if switch.kind is Kind.SEARCH:
        return operand_roundoff[1] if _searches_table(switch, operands) else 0.0
    if switch.kind is Kind.REMAINDER:
        return sum(operand_roundoff) / abs(operands[1])
    return sum(operand_roundoff)


def _searches_table(switch: Switch, operands: Sequence[AnyArray]) -> bool:
    """Whether a search is for values in one sorted list of knots. Its last result counts the knots below each."""
    operation = switch.operation
    return is_sorted_search(operation) and operands[0].ndim == 1 and operands[1].shape == operation.types[-1].shape


def _depth_in_cell(knots: Float[AnyArray, " knots"], x: AnyArray, knots_below: AnyArray) -> jax.Array:
    """Positive between the two knots around a cell, and like the distance to the nearer one when close to it."""
    index = knots_below.astype(int)
    left = jnp.take(knots, index - 1, mode="clip")
    right = jnp.take(knots, index, mode="clip")
    is_inner = right > left
    parabola = (x - left) * (right - x) / jnp.where(is_inner, right - left, 1)
    return jnp.where(is_inner, parabola, jnp.where(index == 0, right - x, x - left))


def _step_width(switch: Switch, operands: Sequence[AnyArray]) -> AnyArray:
    return operands[1] if switch.kind is Kind.REMAINDER else 1.0


def _difference(operands: Sequence[AnyArray]) -> AnyArray:
    return operands[0] - operands[1] if len(operands) > 1 else operands[0]
