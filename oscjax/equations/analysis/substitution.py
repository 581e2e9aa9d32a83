"""Running a program with other values put in the place of some of its intermediate results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oscjax.equations.analysis.code import Operation, perform
from oscjax.equations.analysis.programs import Program

_ZERO = np.float64(0)  # This very object stands for a value that is known to vanish.


def slot_values_given(program: Program, arguments: Sequence[Any], given: Mapping[int, Any]) -> dict[int, Any]:
    """As `Program.slot_values`, with some slots `given`, and without the products that have x - x as a factor.

    Inside a bracket an unknown is a Taylor polynomial about the running point, which would seem to read higher terms.
    """
    values = dict(enumerate(arguments)) | program.constants() | dict(given)
    for operation in program.code.operations:
        if given.keys().isdisjoint(operation.writes):
            operands = [values[slot] for slot in operation.reads]
            result: Any = _ZERO if _vanishes(operation, operands) else perform(operation, operands)
            results = result if operation.primitive.multiple_results else [result]
            values.update(zip(operation.writes, results, strict=True))
    return values


def _vanishes(operation: Operation, operands: Sequence[Any]) -> bool:
    if not operation.types or operation.types[0].shape or operation.types[0].dtype != _ZERO.dtype:
        return False
    are_zero = [operand is _ZERO for operand in operands]
    if operation.name == "sub":
        return operands[0] is operands[1]
    if operation.name == "integer_pow":
        return are_zero[0] and operation.options["y"] > 0
    if operation.name in ("add", "add_any"):
        return all(are_zero)
    return any(are_zero) if operation.name == "mul" else operation.name == "div" and are_zero[0]
