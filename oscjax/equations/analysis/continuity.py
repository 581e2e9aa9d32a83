"""Finding the derivative of a jump, which automatic differentiation counts as zero where it is a delta function.

`d` marks the variable and the value of each function that it differentiates. Such a function may switch, as a table or
`abs` does, as long as it is continuous. Branch and bound with interval arithmetic closes in on the places where it
switches, and there the function is compared on both sides.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import AnyArray, Parameters
from oscjax.core.errors import NonstandardForm
from oscjax.equations.analysis.code import (
    DIFFERENTIATED,
    SLOPE,
    UNCHECKED_JUMP,
    VARIABLE,
    Code,
    Operation,
    dependence,
    sources_of,
)
from oscjax.equations.analysis.intervals import Interval, enclose
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.switches import Kind, kind_of_switch, varying_slots
from oscjax.numerics.sampling import golden_fractions

_PARTS = 8  # Into which a box is cut along one argument in each round.
_MAX_BOXES = 256  # Kept after a round: those across which the function changes most.
_BASE_POINTS = 3  # Generic values of the arguments that a search leaves fixed.
_REACH = 20.0  # A value without a range is searched as sinh(s) for |s| up to this: to 2e8, and finely near zero.
_MARGIN = 1e-6  # Of the domain, left out at each end. A jump at the very end is no part of the equation.
_NEIGHBOURHOOD = 1e-3  # Of the range searched. The function's size this far from a switch says what is rounding error.
_PERSISTENCE = 0.9  # A change is a jump if it keeps this much of its size across a far narrower box.
# Parameters are moved by up to this fraction. A function that is continuous only for their present values is refused,
# since an estimate or a gradient would move them.
_PERTURBATION = 1e-3

Points = Float[np.ndarray, "boxes arguments"]  # As fractions of each argument's range.


class Bracket(NamedTuple):
    """The slots of a function that `d` has differentiated once: its variable, its value and its slope."""

    variable: int
    value: int
    slope: int


class _Function(NamedTuple):
    """What `d` differentiates, as a function of points in the unit cube.

    Attributes:
        program: Its output is the differentiated value.
        params: Plain values of the parameters.
        ranges: For each coordinate and then each term, its range, or None if it may be anything.
        is_traced: Whether some of its numbers are only stand-ins.
    """

    program: Program
    params: Parameters
    ranges: Sequence[tuple[float, float] | None]
    is_traced: bool

    def arguments(self, points: Points) -> list[Float[np.ndarray, " boxes"]]:
        """The program's arguments, which rise with the fractions."""
        return [_placed(fractions, ends) for fractions, ends in zip(points.T, self.ranges, strict=True)]

    def bounds(self, low: Points, high: Points, slots: Sequence[int] | None = None) -> list[Interval]:
        """Bounds on `slots` between these corners."""
        return enclose(self.program, list(map(Interval, self.arguments(low), self.arguments(high))), slots, self.params)

    def __call__(self, points: Points) -> Float[np.ndarray, "boxes values"]:
        (bounds,) = self.bounds(points, points)
        return bounds.low.reshape(len(points), -1)


def require_checkable(program: Program, axes: int) -> None:
    """For a program that differentiates its unknowns: raises `ValueError` if JAX, not `d`, does so across a switch."""
    unchecked = program.code.marks.get(UNCHECKED_JUMP, ())
    if not dependence(program.code, range(axes)).keys().isdisjoint(unchecked):
        raise ValueError(
            "The problem differentiates a function that switches with jax.grad or jax.jvp, which would count the "
            "derivative of a jump as zero. Differentiate it with oscjax.d, which checks that it has no jump."
        )


def require_continuous(
    program: Program, domain: Mapping[str, tuple[float, float]], terms: int, params: Parameters
) -> None:
    """Raises `NonstandardForm` if a relation's program differentiates a function across a jump."""
    for bracket in brackets_of(program.code):
        if place := jump_of(program, bracket, domain, terms, params):
            raise NonstandardForm(
                f"The problem differentiates a function that jumps {place}. The derivative of a jump is a delta "
                "function, which only solve takes, and only in an equation. Make the differentiated quantity "
                "an unknown of its own, as in q' = f; k*y' = q for (k*y')' = f, or smooth the jump with tanh."
            )


def brackets_of(code: Code) -> list[Bracket]:
    """Each first derivative that `d` has taken of a function. A higher one is several, the innermost first."""
    return list(map(Bracket, *(code.marks.get(name, ()) for name in (VARIABLE, DIFFERENTIATED, SLOPE))))


def jump_of(
    program: Program, bracket: Bracket, domain: Mapping[str, tuple[float, float]], terms: int, params: Parameters
) -> str | None:
    """Where a bracket jumps along its variable, in words, if it does.

    The coordinates that its switches read are searched together, and each such term by itself.
    """
    differentiated = program.sliced([bracket.value])
    varying = varying_slots(differentiated.code, len(domain) + terms)
    moving = dependence(differentiated.code, [bracket.variable])
    switches = [
        operation
        for operation in differentiated.code.operations
        if sources_of(operation, varying) and sources_of(operation, moving) and kind_of_switch(operation)
    ]
    if not switches:
        return None
    if any(program.code.shapes[slot] for slot in range(len(domain) + terms)):
        raise ValueError(
            "With array unknowns, d cannot check that a function which switches has no jump. Write its derivative "
            "out, or make that function an unknown."
        )
    read = sorted(frozenset[int]().union(*(sources_of(operation, varying) for operation in switches)))
    coordinates = [argument for argument in read if argument < len(domain)]
    searches = [coordinates] if coordinates else []
    searches += [[argument] for argument in read if argument >= len(domain)]
    with jax.core.eval_context(), np.errstate(all="ignore"):
        function = _plain_function(differentiated, domain, terms, params)
        for free in searches:
            jumps = _find_jumps(function, switches, free)
            if len(jumps):
                return _place_text(function, list(domain), free, jumps[:1])
    return None


def _place_text(function: _Function, axes: Sequence[str], free: Sequence[int], jump: Points) -> str:
    if free[0] >= len(axes):
        return "where an unknown crosses some level"
    if function.is_traced:
        return "at a place that traced values decide"
    arguments = function.arguments(jump)
    return "at " + ", ".join(f"{axes[axis]} = {arguments[axis][0]:.6g}" for axis in free)


def with_stand_ins(program: Program, params: Parameters) -> tuple[Program, dict[str, AnyArray]]:
    """A program and its parameters, with generic numbers in the place of those that are traced."""
    fractions = golden_fractions(len(params) + len(program.tables))
    plain = {name: _plain(value, fraction) for (name, value), fraction in zip(params.items(), fractions, strict=False)}
    return program.replace(tables=tuple(map(_plain, program.tables, fractions[len(params) :]))), plain


def _placed(fractions: Float[np.ndarray, " boxes"], ends: tuple[float, float] | None) -> Float[np.ndarray, " boxes"]:
    if ends is None:
        return np.sinh(_REACH * (2 * fractions - 1))
    return ends[0] + (ends[1] - ends[0]) * fractions


def _plain_function(
    program: Program, domain: Mapping[str, tuple[float, float]], terms: int, params: Parameters
) -> _Function:
    """Traced values get stand-ins. These may put a switch anywhere, so the coordinates then have no range.

    Nor has an infinite axis.
    """
    is_traced = any(isinstance(value, jax.core.Tracer) for value in (*program.tables, *params.values()))
    program, plain = with_stand_ins(program, params)
    factors = 1 + _PERTURBATION * golden_fractions(len(params))
    moved = {name: value * factor for (name, value), factor in zip(plain.items(), factors, strict=True)}
    coordinates = [None if is_traced or np.isinf(ends).any() else ends for ends in domain.values()]
    return _Function(program, moved, [*coordinates, *[None] * terms], is_traced)


def _plain(value: AnyArray, fraction: float) -> AnyArray:
    """`value`, or for a traced one generic values in rising order, as the knots of a table must be."""
    if not isinstance(value, jax.core.Tracer):
        return value
    return (fraction * np.arange(1, value.size + 1)).reshape(value.shape).astype(value.dtype)


def _find_jumps(function: _Function, switches: Sequence[Operation], free: Sequence[int]) -> Points:
    """Points at which the function jumps, as the arguments `free` run over their ranges."""
    low, high = _whole_range(function, free)
    eps = np.finfo(jax.dtypes.canonicalize_dtype(float)).eps
    finest = eps**0.75  # Leaves the corners of a box thousands of roundings apart in float64.
    rounds = round(-np.log(finest) / np.log(_PARTS))
    for argument in list(free) * rounds:
        low, high = _cut(low, high, argument)
        kept = np.flatnonzero(_may_switch(function, switches, low, high))
        if not len(kept):
            return low[kept]
        if len(kept) > _MAX_BOXES:
            changes = np.nan_to_num(abs(function(high[kept]) - function(low[kept]))).max(axis=1)
            kept = kept[np.argsort(-changes, kind="stable")[:_MAX_BOXES]]
        low = low[kept]
        high = high[kept]

    def values_across(widening: float) -> tuple[np.ndarray, np.ndarray]:
        margin = widening * (high - low)
        return function(low - margin), function(high + margin)

    # Across a box thousands of times wider, a continuous function changes far more, and a jump about as much.
    narrow = abs(np.subtract(*values_across(0)))
    wide = abs(np.subtract(*values_across(eps**-0.25)))
    sizes = np.fmax(*np.abs(values_across(_NEIGHBOURHOOD / finest)))
    is_jump = (narrow > _PERSISTENCE * wide) & (narrow > np.sqrt(eps) * sizes)
    return high[is_jump.any(axis=1)]


def _whole_range(function: _Function, free: Sequence[int]) -> tuple[Points, Points]:
    """The first boxes. An argument that is not free has a generic value, of about 1 if it has no range."""
    fractions = golden_fractions(_BASE_POINTS * len(function.ranges)).reshape(_BASE_POINTS, -1)
    has_range = np.array([ends is not None for ends in function.ranges])
    low = np.where(has_range, fractions, (1 + fractions / _REACH) / 2)
    high = low.copy()
    low[:, free] = _MARGIN
    high[:, free] = 1 - _MARGIN * golden_fractions(1)  # Uneven, so that no cut falls exactly on the middle.
    return low, high


def _cut(low: Points, high: Points, argument: int) -> tuple[Points, Points]:
    edges = np.linspace(low[:, argument], high[:, argument], _PARTS + 1, axis=1)
    low = np.repeat(low, _PARTS, axis=0)
    high = np.repeat(high, _PARTS, axis=0)
    low[:, argument] = edges[:, :-1].ravel()
    high[:, argument] = edges[:, 1:].ravel()
    return low, high


def _may_switch(
    function: _Function, switches: Sequence[Operation], low: Points, high: Points
) -> Bool[np.ndarray, " boxes"]:
    slots = sorted({slot for switch in switches for slot in _telling_slots(switch)})
    bounds = dict(zip(slots, function.bounds(low, high, slots), strict=True))
    may_switch = np.zeros(len(low), bool)
    for switch in switches:
        told = [bounds[slot] for slot in _telling_slots(switch)]
        entries = [Interval(*(end.reshape(len(low), -1) for end in bound)) for bound in told]
        may_switch |= _mode_is_uncertain(switch, entries).any(axis=1)
    return may_switch


def _telling_slots(switch: Operation) -> tuple[int, ...]:
    """The slots from which a switch's mode follows."""
    return switch.reads if kind_of_switch(switch) in (Kind.KINK, Kind.REMAINDER) else switch.writes


def _mode_is_uncertain(switch: Operation, bounds: Sequence[Interval]) -> Bool[np.ndarray, "boxes entries"]:
    kind = kind_of_switch(switch)
    if kind is Kind.KINK:
        first = bounds[0]
        second = bounds[1] if len(bounds) > 1 else Interval(0.0, 0.0)
        return (first.low <= second.high) & (second.low <= first.high)
    if kind is Kind.REMAINDER:
        quotients = [np.trunc(dividend / divisor) for dividend in bounds[0] for divisor in bounds[1]]
        return np.ptp(quotients, axis=0) != 0
    return np.hstack([bound.low != bound.high for bound in bounds])
