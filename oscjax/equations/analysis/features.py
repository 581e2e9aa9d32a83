"""The values inside a residual that a mesh must take note of: its switches, and whatever could make a narrow pulse.

A *switch* is an operation whose result jumps or has a kink. Its *mode* is a number that says which branch it is on.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import Scalar
from oscjax.equations.analysis.code import Operation, dependence, perform
from oscjax.equations.analysis.pointwise import PointwiseResidual, Values, evaluate, trace_pointwise
from oscjax.equations.analysis.primitives import Trait
from oscjax.equations.analysis.programs import Program


@dataclasses.dataclass(frozen=True, eq=False)
class Feature:
    """A value inside `residual`, as a function of its arguments: the coordinates, and then the terms' values.

    Attributes:
        residual: The equation or condition.
        program: Computes the value, which may be an array of several *entries*.
        reads: The arguments that it depends on.
        name: The operation that it belongs to.
    """

    residual: PointwiseResidual
    program: Program
    reads: frozenset[int]
    name: str

    @property
    def is_data(self) -> bool:
        """Whether it depends on the coordinates alone."""
        return max(self.reads) < self.residual.axes

    def __call__(self, coordinates: Sequence[Values]) -> Float[np.ndarray, "*points entries"]:
        """The value of a feature of the data."""
        shape = np.broadcast_shapes(*(np.shape(coordinates[axis]) for axis in self.reads))
        (value,) = evaluate(self.program, *coordinates, *[0.0] * len(self.residual.terms))
        return np.asarray(value, float).reshape(*shape, -1)


def switch_modes(residual: PointwiseResidual) -> Iterator[Feature]:
    """The mode of each switch, inner ones first."""
    for operation, reads in _varying_operations(residual):
        if _is_switch(operation):
            yield _derived(residual, operation, reads, _mode)


def power_bases(residual: PointwiseResidual) -> Iterator[Feature]:
    """The sign of whatever is raised to a whole power. A pulse is often centred where that changes."""
    for operation, reads in _varying_operations(residual):
        if operation.name in ("square", "integer_pow"):
            yield _derived(residual, operation, reads, lambda operation, base: base > 0)


def pulse_candidates(residual: PointwiseResidual) -> Iterator[Feature]:
    """The results of the operations that can make a narrow pulse of a slowly varying operand."""
    for operation, reads in _varying_operations(residual):
        is_reciprocal = operation.name in ("div", "rsqrt") or operation.options.get("y", 0) < 0
        is_choice = operation.name in ("select_n", "max", "min", "gather")
        if is_reciprocal or is_choice or operation.has(Trait.SATURATING | Trait.PERIODIC):
            yield Feature(residual, residual.watched.sliced(operation.writes), reads, operation.name)


def _varying_operations(residual: PointwiseResidual) -> Iterator[tuple[Operation, frozenset[int]]]:
    """Each operation with a real operand that depends on the arguments, and the arguments that it depends on."""
    code = residual.watched.code
    arguments = range(residual.axes + len(residual.terms))
    sources = dependence(code, arguments)
    varying_reals = set(arguments)
    for operation in code.operations:
        if varying_reals.intersection(operation.reads):
            yield operation, sources[operation.writes[0]]
        results = zip(operation.writes, operation.types, strict=True)
        varying_reals.update(slot for slot, result in results if slot in sources and result.dtype.kind == "f")


def _is_switch(operation: Operation) -> bool:
    """Besides the table's jumps and kinks, whatever makes a whole number of a real one: a truncation or a search."""
    if operation.has(Trait.EQUALITY):
        return False
    return operation.has(Trait.JUMP | Trait.KINK) or all(result.dtype.kind in "biu" for result in operation.types)


def _mode(operation: Operation, *operands: Scalar) -> Scalar:
    if operation.has(Trait.KINK | Trait.COMPARISON) or operation.name == "sign":
        threshold = operands[1] if len(operands) > 1 else 0.0
        return operands[0] > threshold
    if operation.name == "rem":
        return jnp.floor(operands[0] / operands[1])
    result = perform(operation, operands)
    return result[-1] if operation.primitive.multiple_results else result


def _derived(
    residual: PointwiseResidual, operation: Operation, reads: frozenset[int], function: Callable[..., Scalar]
) -> Feature:
    """The feature `function(operation, *operands)`."""
    operands = residual.watched.sliced(operation.reads)

    def value(coordinates: list[Scalar], values: list[Scalar]) -> Any:
        return function(operation, *operands(coordinates, values))

    program = trace_pointwise(value, residual.axes, len(residual.terms)).sliced()
    return Feature(residual, program, reads, operation.name)
