"""Interval arithmetic (Moore, Interval Analysis, 1966): bounds on what a program computes over boxes of its arguments.

This is the natural interval extension, which bounds each operation over the bounds of its operands. It is tight where
each argument occurs once, as in exp(-((x - a)/w)^2). Elsewhere it is too wide, by an amount that shrinks in proportion
to the box. Bounds are not rounded outwards, so they hold only to rounding error. An operation without a rule is
unbounded, unless its operands are single points.

Many boxes are bounded at once. Inside this file, the bounds of a slot keep its dtype, and have its shape followed by
one axis of boxes, whose length may be 1.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core as core
import numpy as np

from oscjax.core.arrays import AnyArray, PyTree, namespace
from oscjax.core.precision import padded_size
from oscjax.equations.analysis.code import MAX_CACHED_ANALYSES, Operation, backward_slice, is_sorted_search, perform
from oscjax.equations.analysis.primitives import Trait, facts_of
from oscjax.equations.analysis.programs import Program, trace


class Interval(NamedTuple):
    """Lower and upper bounds, as arrays of one shape. For a test, `low != high` says that it may go either way."""

    low: AnyArray
    high: AnyArray


def enclose(
    program: Program,
    boxes: Sequence[Interval],
    slots: Sequence[int] | None = None,
    params: PyTree = None,
    known: Mapping[int, Interval] | None = None,
) -> list[Interval]:
    """Bounds on the values of `slots`, by default the program's outputs, over each of many boxes.

    NumPy boxes give NumPy bounds, and compile nothing while the program's operations are elementwise. JAX boxes trace.
    Call it in the precision in which the program was traced.

    Args:
        program: The program.
        boxes: The range of each of its leading scalar arguments. All of these arrays broadcast together.
        slots: The slots to bound.
        params: The program's remaining arguments, which have exact values.
        known: Bounds to take for all results of some operations, shaped as those returned are.

    Returns:
        For each slot, bounds with the boxes' shape followed by the slot's own.

    >>> bump = trace(lambda x: 1 / (1 + (x - 3) ** 2), 0.0)
    >>> (bounds,) = enclose(bump, [Interval(np.array([0.0, 2.0]), np.array([2.0, 4.0]))])
    >>> print(bounds.low, bounds.high)
    [0.1 0.5] [0.5 1. ]
    """
    ends = [end for box in boxes for end in box]
    exact = jax.tree.leaves(params)
    held = [value for value in (program.numbers, *program.tables, *exact) if isinstance(value, jax.core.Tracer)]
    xp = namespace(*ends, *held)
    shape = np.broadcast_shapes(*map(np.shape, ends))
    real = jax.dtypes.canonicalize_dtype(float)

    def flattened(end: AnyArray) -> AnyArray:
        return xp.broadcast_to(xp.asarray(end, real), shape).ravel()

    def restored(bound: AnyArray) -> AnyArray:
        slot_shape = bound.shape[:-1]
        bound = xp.broadcast_to(bound, (*slot_shape, math.prod(shape)))
        return xp.moveaxis(bound, -1, 0).reshape(shape + slot_shape)

    def boxes_last(bound: AnyArray) -> AnyArray:
        return xp.moveaxis(bound.reshape(-1, *bound.shape[len(shape) :]), 0, -1)

    given = {slot: Interval(*map(boxes_last, bounds)) for slot, bounds in (known or {}).items()}
    arguments = [Interval(flattened(box.low), flattened(box.high)) for box in boxes]
    arguments += [_point(xp, xp.asarray(value, real)) for value in exact]
    with np.errstate(all="ignore"):
        bounds = _run(xp, program.sliced(slots), arguments, given)
    return [Interval(restored(low), restored(high)) for low, high in bounds]


def _run(xp: Any, program: Program, arguments: Sequence[Interval], known: Mapping[int, Interval]) -> list[Interval]:
    code = program.code
    if known:  # What only they need is left out.
        others = tuple(operation for operation in code.operations if not known.keys() & operation.writes)
        code = backward_slice(dataclasses.replace(code, operations=others), code.outputs)
    bounds = {**dict(enumerate(arguments)), **known}
    bounds |= {slot: _point(xp, value) for slot, value in program.constants().items()}
    for operation in code.operations:
        results = _bound(xp, operation, [bounds[slot] for slot in operation.reads])
        bounds.update(zip(operation.writes, [_without_nan(xp, result) for result in results], strict=True))
    return [bounds[slot] for slot in code.outputs]


def _point(xp: Any, value: AnyArray) -> Interval:
    column = xp.asarray(value)[..., None]
    return Interval(column, column)


def _without_nan(xp: Any, x: Interval) -> Interval:
    """A bound that is not a number, as from inf - inf, says nothing."""
    if x.low.dtype.kind != "f":
        return x
    return Interval(xp.where(xp.isnan(x.low), -np.inf, x.low), xp.where(xp.isnan(x.high), np.inf, x.high))


def _bound(xp: Any, operation: Operation, operands: list[Interval]) -> list[Interval]:
    """Bounds on each result of one operation."""
    kinds = {operand.low.dtype.kind for operand in operands} | {result.dtype.kind for result in operation.types}
    if "c" in kinds or (operation.name in ("and", "or", "not") and kinds != {"b"}):
        return _without_rule(xp, operation, operands)
    if operation.name in ("custom_jvp_call", "custom_vjp_call"):
        return _run(xp, _body(operation.options["call_jaxpr"]), operands, {})
    if operation.name in _RULES:
        return [_RULES[operation.name](xp, operation, *operands)]
    if operation.has(Trait.COMPARISON):
        return [_inequality(xp, operation, *operands)]
    if operation.has(Trait.EVEN):
        return _monotone(xp, operation, [_magnitude(xp, operands[0])])
    if operation.name in ("gather", "dynamic_slice"):
        return [_lookup(xp, operation, *operands)]
    if is_sorted_search(operation):
        return _valid_if(xp, _are_points(xp, operands[:1]), _monotone(xp, operation, operands))
    if operation.name in ("scatter", "dynamic_update_slice"):
        indices = [operand for operand in operands if operand.low.dtype.kind in "iu"]
        return _valid_if(xp, _are_points(xp, indices), _monotone(xp, operation, operands))
    if operation.has(Trait.INCREASING | Trait.DECREASING):
        return _monotone(xp, operation, operands)
    return _without_rule(xp, operation, operands)


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def _body(function: core.ClosedJaxpr) -> Program:
    return trace(core.jaxpr_as_fun(function), *function.in_avals)


# ---- Evaluating an operation at the ends of the boxes


def _values(xp: Any, operation: Operation, operands: Sequence[AnyArray]) -> list[AnyArray]:
    """The operation's results, for operands with a last axis of boxes."""
    function = facts_of(operation.name).numpy
    if xp is np and function is not None:
        return [np.asarray(function(*operands), operation.types[0].dtype)]

    count = max((operand.shape[-1] for operand in operands), default=1)
    size = padded_size(count) if xp is np and count > 1 else count  # JAX compiles again for each new size.
    columns = np.arange(size) % count
    axes = [None if operand.shape[-1] == 1 else operand.ndim - 1 for operand in operands]
    inputs = [operand[..., 0 if operand.shape[-1] == 1 else columns] for operand in operands]
    results = jax.vmap(lambda *inputs: perform(operation, inputs), tuple(axes), -1, axis_size=size)(*inputs)
    return [xp.asarray(result)[..., :count] for result in jax.tree.leaves(results)]


def _value(xp: Any, operation: Operation, *operands: AnyArray) -> AnyArray:
    return _values(xp, operation, operands)[0]


def _monotone(xp: Any, operation: Operation, operands: Sequence[Interval]) -> list[Interval]:
    """A monotone function has its extremes at the ends of the part of the box on which it is defined."""
    domain = facts_of(operation.name).domain
    if np.isfinite(domain).any():
        operands = [Interval(xp.clip(x.low, *domain), xp.clip(x.high, *domain)) for x in operands]
    at_low = _values(xp, operation, [x.low for x in operands])
    at_high = _values(xp, operation, [x.high for x in operands])
    if operation.has(Trait.DECREASING):
        return list(map(Interval, at_high, at_low))
    return list(map(Interval, at_low, at_high))


def _without_rule(xp: Any, operation: Operation, operands: Sequence[Interval]) -> list[Interval]:
    """The exact results in boxes where all operands are points, and no bounds in the others."""
    values = _values(xp, operation, [x.low for x in operands])
    return _valid_if(xp, _are_points(xp, operands), [Interval(value, value) for value in values])


def _are_points(xp: Any, operands: Sequence[Interval]) -> AnyArray:
    """For each box, whether every entry of every operand has a single value."""
    each = [(x.low == x.high).all(axis=tuple(range(x.low.ndim - 1))) for x in operands]
    return functools.reduce(xp.logical_and, each, np.ones(1, bool))


def _valid_if(xp: Any, valid: AnyArray, results: Sequence[Interval]) -> list[Interval]:
    """`results` where they are `valid`, and no bounds elsewhere."""
    return [_chosen(xp, valid, result, _unbounded(result.low.dtype)) for result in results]


def _unbounded(dtype: np.dtype) -> Interval:
    if dtype.kind == "b":
        return Interval(np.False_, np.True_)
    if dtype.kind in "iu":  # Half of the range, so that adding to an index does not overflow.
        return Interval(dtype.type(np.iinfo(dtype).min // 2), dtype.type(np.iinfo(dtype).max // 2))
    return Interval(dtype.type(-np.inf), dtype.type(np.inf))


def _chosen(xp: Any, test: AnyArray, yes: Interval, no: Interval) -> Interval:
    return Interval(xp.where(test, yes.low, no.low), xp.where(test, yes.high, no.high))


def _hull(xp: Any, values: Sequence[AnyArray]) -> Interval:
    return Interval(functools.reduce(xp.minimum, values), functools.reduce(xp.maximum, values))


# ---- Arithmetic


def _magnitude(xp: Any, x: Interval) -> Interval:
    return Interval(xp.maximum(xp.maximum(x.low, -x.high), 0), xp.maximum(abs(x.low), abs(x.high)))


def _product(xp: Any, x: Interval, y: Interval) -> Interval:
    """An infinite bound is never reached, so zero times it is zero."""
    return _hull(xp, [xp.where((a == 0) | (b == 0), 0, a * b) for a in x for b in y])


def _reciprocal(xp: Any, x: Interval) -> Interval:
    reaches_below = (x.low < 0) & (x.high >= 0)
    reaches_above = (x.low <= 0) & (x.high >= 0)
    reaches_above &= (x.high > 0) | (x.low == 0)
    return Interval(xp.where(reaches_below, -np.inf, 1 / x.high), xp.where(reaches_above, np.inf, 1 / x.low))


def _subtract(xp: Any, operation: Operation, x: Interval, y: Interval) -> Interval:
    return Interval(x.low - y.high, x.high - y.low)


def _multiply(xp: Any, operation: Operation, x: Interval, y: Interval) -> Interval:
    if operation.reads[0] == operation.reads[1]:
        magnitude = _magnitude(xp, x)  # A square is not negative.
        return _product(xp, magnitude, magnitude)
    return _product(xp, x, y)


def _divide(xp: Any, operation: Operation, x: Interval, y: Interval) -> Interval:
    if x.low.dtype.kind != "f":
        return _without_rule(xp, operation, [x, y])[0]
    return _product(xp, x, _reciprocal(xp, y))


def _matrix_product(xp: Any, operation: Operation, x: Interval, y: Interval) -> Interval:
    """In midpoint-radius form (Rump, 1999), which takes three ordinary products."""
    if x.low.dtype.kind != "f" or y.low.dtype.kind != "f":
        return _without_rule(xp, operation, [x, y])[0]
    x_middle = (x.low + x.high) / 2
    y_middle = (y.low + y.high) / 2
    x_radius = x.high - x_middle
    y_radius = y.high - y_middle
    middle = _value(xp, operation, x_middle, y_middle)
    radius = _value(xp, operation, abs(x_middle), y_radius) + _value(xp, operation, x_radius, abs(y_middle) + y_radius)
    return Interval(middle - radius, middle + radius)


def _integer_power(xp: Any, operation: Operation, x: Interval) -> Interval:
    exponent = operation.options["y"]
    base = x if exponent % 2 else _magnitude(xp, x)
    power = Interval(base.low ** abs(exponent), base.high ** abs(exponent))
    return _reciprocal(xp, power) if exponent < 0 else power


def _power(xp: Any, operation: Operation, x: Interval, y: Interval) -> Interval:
    """For x >= 0, x^y is monotone in each operand. For x < 0 it is real only at whole y, where it is ±|x|^y."""
    of_magnitude = _hull(xp, [a ** b.astype(a.dtype) for a in _magnitude(xp, x) for b in y])
    may_be_odd = (y.low != y.high) | (y.low % 2 == 1)
    is_odd = (y.low == y.high) & may_be_odd
    low = xp.where((x.low < 0) & may_be_odd, -of_magnitude.high, of_magnitude.low)
    return Interval(low, xp.where((x.high < 0) & is_odd, -of_magnitude.low, of_magnitude.high))


def _remainder(xp: Any, operation: Operation, x: Interval, y: Interval) -> Interval:
    """It rises with x between the multiples of y. It has x's sign, and is smaller than y."""
    at_ends = Interval(xp.fmod(x.low, y.low), xp.fmod(x.high, y.low))
    on_one_branch = (y.low == y.high) & (xp.trunc(x.low / y.low) == xp.trunc(x.high / y.low))
    limit = _magnitude(xp, y).high
    anywhere = Interval(xp.where(x.low < 0, -limit, 0), xp.where(x.high > 0, limit, 0))
    return _chosen(xp, on_one_branch, at_ends, anywhere)


# ---- Trigonometry


def _contains(xp: Any, x: Interval, place: float, period: float) -> AnyArray:
    """Whether `x` holds `place` plus some multiple of `period`."""
    return xp.ceil((x.low - place) / period) <= xp.floor((x.high - place) / period)


def _sinusoid(xp: Any, operation: Operation, x: Interval) -> Interval:
    crest = np.pi / 2 if operation.name == "sin" else 0.0
    at_ends = _hull(xp, [_value(xp, operation, end) for end in x])
    low = xp.where(_contains(xp, x, crest + np.pi, 2 * np.pi), -1.0, at_ends.low)
    high = xp.where(_contains(xp, x, crest, 2 * np.pi), 1.0, at_ends.high)
    return Interval(low, high)


def _tangent(xp: Any, operation: Operation, x: Interval) -> Interval:
    return _valid_if(xp, ~_contains(xp, x, np.pi / 2, np.pi), _monotone(xp, operation, [x]))[0]


def _angle(xp: Any, operation: Operation, y: Interval, x: Interval) -> Interval:
    """Away from the cut along x <= 0, the extreme angles of a rectangle are those of its corners."""
    at_corners = _hull(xp, [_value(xp, operation, b, a) for b in y for a in x])
    meets_cut = (x.low <= 0) & (y.low <= 0) & (y.high >= 0)
    return _chosen(xp, meets_cut, Interval(-np.pi, np.pi), at_corners)


# ---- Tests, choices and tables


def _inequality(xp: Any, operation: Operation, x: Interval, y: Interval) -> Interval:
    return _hull(xp, [_value(xp, operation, x.low, y.high), _value(xp, operation, x.high, y.low)])


def _equality(xp: Any, operation: Operation, x: Interval, y: Interval) -> Interval:
    possibly = (x.low <= y.high) & (y.low <= x.high)
    surely = possibly & (x.low == x.high) & (y.low == y.high)
    if operation.reads[0] == operation.reads[1]:  # The test for NaN.
        surely = possibly
    return Interval(surely, possibly) if operation.name == "eq" else Interval(~possibly, ~surely)


def _convert(xp: Any, operation: Operation, x: Interval) -> Interval:
    dtype = operation.types[0].dtype
    if dtype.kind == "b":
        x = x if x.low.dtype.kind == "b" else _magnitude(xp, x)
    elif dtype.kind in "iu" and x.low.dtype.kind == "f":
        limits = [float(limit) for limit in _unbounded(dtype)]
        x = Interval(xp.clip(x.low, *limits), xp.clip(x.high, *limits))
    return Interval(x.low.astype(dtype), x.high.astype(dtype))


def _select(xp: Any, operation: Operation, which: Interval, *cases: Interval) -> Interval:
    """The hull of the cases that may be chosen."""
    first = which.low.astype(np.int32)
    last = which.high.astype(np.int32)
    result = cases[0]
    for index, case in enumerate(cases[1:], start=1):
        widened = _chosen(xp, last >= index, _hull(xp, [*result, *case]), result)
        result = _chosen(xp, first >= index, case, widened)
    return result


def _lookup(xp: Any, operation: Operation, table: Interval, *indices: Interval) -> Interval:
    """Where an index is uncertain, the hull of the entries that it may reach. With several axes, that of them all."""
    at_first = _monotone(xp, operation, [table, *(Interval(index.low, index.low) for index in indices)])[0]
    certain = _are_points(xp, indices)
    if xp is np and certain.all():
        return at_first

    reachable = np.True_
    if operation.name == "dynamic_slice" and operation.options["slice_sizes"] == (1,):
        places = np.arange(len(table.low))[:, None]
        first, last = (xp.clip(end, 0, len(places) - 1) for end in indices[0])
        reachable = (first <= places) & (places <= last)
    nothing = Interval(*reversed(_unbounded(table.low.dtype)))
    entries = _chosen(xp, reachable, table, nothing)
    axes = tuple(range(table.low.ndim - 1))
    return _chosen(xp, certain, at_first, Interval(entries.low.min(axis=axes), entries.high.max(axis=axes)))


_RULES: dict[str, Callable[..., Interval]] = {
    "sub": _subtract,
    "mul": _multiply,
    "div": _divide,
    "dot_general": _matrix_product,
    "integer_pow": _integer_power,
    "pow": _power,
    "rem": _remainder,
    "sin": _sinusoid,
    "cos": _sinusoid,
    "tan": _tangent,
    "atan2": _angle,
    "eq": _equality,
    "ne": _equality,
    "convert_element_type": _convert,
    "select_n": _select,
}
