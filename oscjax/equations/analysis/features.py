"""The values inside a residual that could vary too sharply for a mesh to notice.

A sum or a product hides nothing while at most one of its operands is more than a polynomial of low degree. So a narrow
pulse or a steep front first appears as the result of some other operation, or as the *mode* of a switch, the number
that says which branch it is on. There it has its full height, however little it adds to the residual.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import Scalar
from oscjax.equations.analysis.code import Code, Operation, dependence, is_sorted_search, perform, upstream
from oscjax.equations.analysis.intervals import Interval, enclose
from oscjax.equations.analysis.pointwise import PointwiseResidual, Values, evaluate, trace_pointwise
from oscjax.equations.analysis.primitives import Trait, facts_of
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.switches import Kind, kind_of_switch

_MAX_TAME_DEGREE = 8  # A polynomial of this degree cannot vary much between a cell's nodes.
_SUMS = ("add", "add_any", "sub")
_LOOKUPS = ("gather", "dynamic_slice")


@dataclasses.dataclass(frozen=True, eq=False)
class Feature:
    """A value inside `residual`, as a function of its arguments: the coordinates, and then the terms' values.

    Attributes:
        residual: The equation or condition.
        program: Computes the value, which may be an array of several *entries*.
        reads: The arguments that it depends on, rising. Its methods take a value for each of these alone.
        switch: For the mode of a switch, its kind.
        is_stepwise: Whether it is a table's entry that changes only at knots, or at switches along single axes.
    """

    residual: PointwiseResidual
    program: Program
    reads: tuple[int, ...]
    switch: Kind | None = None
    is_stepwise: bool = False

    @property
    def is_data(self) -> bool:
        """Whether it depends on the coordinates alone."""
        return self.reads[-1] < self.residual.axes

    @property
    def may_jump(self) -> bool:
        """Whether it is the mode of a switch at which the residual may be discontinuous."""
        return self.switch not in (None, Kind.KINK)

    @property
    def unknowns(self) -> set[int]:
        """Those that it depends on."""
        first_term = self.residual.axes
        return {self.residual.terms[index - first_term].unknown for index in self.reads if index >= first_term}

    def __call__(self, arguments: Sequence[Values]) -> Float[np.ndarray, "*points entries"]:
        (value,) = evaluate(self.program, *self._among_all(arguments, 0.0))
        return _with_entries(value, arguments)

    def enclosure(self, lattice: Sequence[np.ndarray], box_ranges: Callable[[np.ndarray], Interval]) -> Interval:
        """Bounds on the value over each box of a lattice, with a last axis of entries.

        For two kinds of inner value, the range at a box's vertices stands in for bounds. Special functions and linear
        algebra have no interval rule, but are smooth. A table's entries are slow to bound, and are features themselves.

        Args:
            lattice: The arguments at its points.
            box_ranges: From values at those points to their range at each box's vertices.
        """
        results = evaluate(self._sampled_part, *self._among_all(lattice, 0.0))
        known = dict(zip(self._sampled_part.code.outputs, map(box_ranges, results), strict=True))
        boxes = list(map(box_ranges, lattice))
        (bounds,) = enclose(self.program, self._among_all(boxes, Interval(0.0, 0.0)), known=known)
        lows = [box.low for box in boxes]
        return Interval(_with_entries(bounds.low, lows), _with_entries(bounds.high, lows))

    @functools.cached_property
    def _sampled_part(self) -> Program:
        """The part of the program that computes those inner values."""
        code = self.program.code
        varying = dependence(code, self.reads)
        continuous = dependence(
            code, self.reads, lambda operation: () if is_sorted_search(operation) else operation.writes
        )
        read_by_continuous = {slot for own in code.operations if continuous.keys() & own.writes for slot in own.reads}
        slots: list[int] = []
        for operation in code.operations:
            is_table_entry = any(slot in read_by_continuous and slot not in continuous for slot in operation.writes)
            if varying.keys() & operation.writes and (is_table_entry or _lacks_interval_rule(operation)):
                slots += operation.writes
        return self.program.sliced(slots)

    def _among_all(self, arguments: Sequence[Any], unused: Any) -> list[Any]:
        given = dict(zip(self.reads, arguments, strict=True))
        return [given.get(index, unused) for index in range(self.residual.axes + len(self.residual.terms))]


def _lacks_interval_rule(operation: Operation) -> bool:
    """Whether no more is known of a real operation than that it is smooth, or it is a special function's loop."""
    if operation.name == "custom_jvp_call" or any(result.dtype.kind == "c" for result in operation.types):
        return False
    is_loop = operation.has(Trait.CONTROL_FLOW) and not is_sorted_search(operation)
    return is_loop or not facts_of(operation.name).traits


def _with_entries(value: Values, arguments: Sequence[Values]) -> Float[np.ndarray, "*points entries"]:
    shape = np.broadcast_shapes(*map(np.shape, arguments))
    return np.asarray(value, float).reshape(*shape, -1)


class _Analysis(NamedTuple):
    """For each slot of a residual that depends on its arguments: which those are, and its degree in them.

    The degree is that of a polynomial, or infinity. It is taken between the switches that depend on one axis alone,
    since a mesh has breaks at those, and between the knots of tables. A value that changes only there has degree zero.
    """

    axes: int
    sources: dict[int, frozenset[int]]
    degrees: dict[int, float]

    def is_data(self, slot: int) -> bool:
        return slot in self.sources and max(self.sources[slot]) < self.axes

    def degree(self, slot: int) -> float:
        return self.degrees.get(slot, 0.0)


def features_of(residual: PointwiseResidual) -> list[Feature]:
    """The modes of the switches, and the results that could be sharper than their operands; inner ones first."""
    code = residual.watched.code
    arguments = range(residual.axes + len(residual.terms))
    analysis = _Analysis(residual.axes, dependence(code, arguments), dict.fromkeys(arguments, 1.0))
    varying_reals = set(arguments)
    inner = _inner_slots(code, analysis.sources)
    features: list[Feature] = []
    for operation in code.operations:
        if not any(slot in analysis.sources for slot in operation.reads):
            continue
        switch = kind_of_switch(operation) if varying_reals.intersection(operation.reads) else None
        degree = _degree(operation, switch, analysis)
        analysis.degrees.update(dict.fromkeys(operation.writes, degree))
        results = zip(operation.writes, operation.types, strict=True)
        varying_reals.update(slot for slot, result in results if degree and result.dtype.kind == "f")
        # A sum of the residual's own terms cancels at a solution, so its rounding would pass for peaks.
        is_balance = operation.name in _SUMS and operation.writes[0] not in inner
        if not is_balance or analysis.is_data(operation.writes[0]):
            features += _features_at(residual, operation, switch, analysis)
    return features


def _inner_slots(code: Code, sources: Mapping[int, frozenset[int]]) -> Collection[int]:
    """The slots that go into anything but sums and constant multiples on their way to the residual."""

    def only_scales_or_adds(operation: Operation) -> bool:
        varies = [slot in sources for slot in operation.reads]
        if operation.name == "mul":
            return not all(varies)
        return not varies[1] if operation.name == "div" else operation.name in (*_SUMS, "neg")

    others = (operation for operation in code.operations if not only_scales_or_adds(operation))
    return upstream(code, [slot for operation in others for slot in operation.reads])


def _features_at(
    residual: PointwiseResidual, operation: Operation, switch: Kind | None, analysis: _Analysis
) -> Iterator[Feature]:
    first_result = operation.writes[0]
    reads = tuple(sorted(analysis.sources[first_result]))
    if switch is not None:
        yield Feature(residual, _mode_program(residual, operation, switch), reads, switch)
        if _result_is_mode(switch):
            return
    if operation.name == "div" and analysis.is_data(operation.reads[1]) and not analysis.is_data(first_result):
        divisor = operation.reads[1]  # As in u_r/r: the coefficient is its reciprocal.
        if analysis.degree(divisor):
            yield Feature(residual, _reciprocal_program(residual, divisor), tuple(sorted(analysis.sources[divisor])))
    elif _may_sharpen(operation, analysis):
        for slot, result in zip(operation.writes, operation.types, strict=True):
            if result.dtype.kind in "fb":
                yield Feature(residual, residual.watched.sliced([slot]), reads, is_stepwise=not analysis.degree(slot))


def _result_is_mode(switch: Kind) -> bool:
    return switch not in (Kind.KINK, Kind.REMAINDER)


def _degree(operation: Operation, switch: Kind | None, analysis: _Analysis) -> float:
    of_operands = list(map(analysis.degree, operation.reads))
    if not any(of_operands):
        return 0.0
    if is_sorted_search(operation):
        return 0.0
    if switch is not None:
        first_result = operation.writes[0]
        is_along_one_axis = analysis.is_data(first_result) and len(analysis.sources[first_result]) == 1
        return 0.0 if is_along_one_axis and _result_is_mode(switch) else math.inf
    if operation.has(Trait.BILINEAR):
        return sum(of_operands)
    if _is_linear(operation, analysis):
        return max(of_operands)
    exponent = 2 if operation.name == "square" else operation.options.get("y", 0)
    return exponent * of_operands[0] if exponent > 0 else math.inf


def _is_linear(operation: Operation, analysis: _Analysis) -> bool:
    divides_by_constant = operation.name == "div" and not analysis.degree(operation.reads[1])
    return operation.has(Trait.LINEAR) or divides_by_constant


def _may_sharpen(operation: Operation, analysis: _Analysis) -> bool:
    """Whether the result could have a narrow feature that no operand has."""
    first_result = operation.writes[0]
    if operation.name in _LOOKUPS:
        return any(slot in analysis.sources for slot in operation.reads[1:])
    if analysis.degree(first_result) <= _MAX_TAME_DEGREE or operation.has(Trait.EQUALITY):
        return False
    if analysis.is_data(first_result) and _is_separable(operation, analysis.sources):
        return False
    if operation.name in ("reduce_sum", "dot_general"):  # Two entries of one operand may nearly cancel.
        return True
    if operation.has(Trait.BILINEAR) or _is_linear(operation, analysis):
        return sum(analysis.degree(slot) > _MAX_TAME_DEGREE for slot in operation.reads) != 1
    return True


def _is_separable(operation: Operation, sources: Mapping[int, frozenset[int]]) -> bool:
    """Whether it is a sum or a product of functions of different arguments, which shows whatever they have."""
    if operation.name not in ("add", "sub", "mul", "and", "or") or not all(slot in sources for slot in operation.reads):
        return False
    first, second = (sources[slot] for slot in operation.reads)
    return first.isdisjoint(second)


def _mode_program(residual: PointwiseResidual, operation: Operation, kind: Kind) -> Program:
    operands = residual.watched.sliced(operation.reads)

    def mode(coordinates: list[Scalar], values: list[Scalar]) -> Scalar:
        first, *others = operands(coordinates, values)
        if kind in (Kind.KINK, Kind.COMPARISON):  # One rule for all, so that x < a and x > a change at the same float.
            return first > (others[0] if others else 0.0)
        if kind is Kind.REMAINDER:
            return jnp.floor(first / others[0])
        result = perform(operation, [first, *others])
        return result[-1] if operation.primitive.multiple_results else result

    return trace_pointwise(mode, residual.axes, len(residual.terms)).sliced()


def _reciprocal_program(residual: PointwiseResidual, slot: int) -> Program:
    divisor = residual.watched.sliced([slot])

    def reciprocal(coordinates: list[Scalar], values: list[Scalar]) -> Scalar:
        return 1 / divisor(coordinates, values)[0]

    return trace_pointwise(reciprocal, residual.axes, len(residual.terms)).sliced()
