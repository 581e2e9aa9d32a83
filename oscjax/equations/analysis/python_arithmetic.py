"""Whether tracing changes the arithmetic that a function does on its own numeric arguments.

Called with Python numbers, a function has integers without bounds, 64-bit floats, and errors for a division by zero.
Traced, the same lines use integers that wrap round and perhaps 32-bit floats. Those lines are the program's operations
on weakly typed scalars alone. Here they are repeated for every value of the arguments, once in each way.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.extend.core as core
import numpy as np

from oscjax.core.arrays import Scalar
from oscjax.equations.analysis.runs import RunProgram

# A hundred float32 roundings. That passes a chain of products or a power, and catches the loss of two digits.
_MAX_RELATIVE_DIFFERENCE = 1e-5

# Python's operators, by the name of the primitive or jitted function that JAX traces for each.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "pow": operator.pow,
    "neg": operator.neg,
    "abs": operator.abs,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": operator.eq,
    "ne": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right_arithmetic": operator.rshift,
}
# JAX expands an integer to a traced integer's power into repeated squaring, which is wrong for a negative exponent and
# wraps round for a large one. Of Python's operators, only that one gives this primitive.
_REPEATED_SQUARING = "shift_right_logical"


class Arithmetic(NamedTuple):
    """What `compare_with_python` finds.

    Attributes:
        changed: The positions of the arguments that enter arithmetic which tracing changes for some of their values.
        results: By its position, each result that is arithmetic on the arguments alone, as Python computes it.
    """

    changed: frozenset[int]
    results: dict[int, list[Scalar]]


class _Number(NamedTuple):
    """One scalar of the program, for every call: as Python holds it, as JAX does, and the arguments that it is from."""

    python: np.ndarray
    traced: np.ndarray
    arguments: frozenset[int]


def compare_with_python(program: RunProgram, columns: Sequence[Sequence[Scalar]]) -> Arithmetic:
    """Compares `program` with plain calls of its function. `columns` has each argument's value in every call."""
    numbers: dict[core.Var, _Number] = {}
    for position, (variable, column) in enumerate(zip(program.jaxpr.invars, columns, strict=True)):
        numbers[variable] = _number(column, variable, frozenset([position]))

    changed: frozenset[int] = frozenset()
    for equation in program.jaxpr.eqns:
        operands = _operands(equation, numbers)
        arguments = frozenset[int]().union(*(operand.arguments for operand in operands))
        if not arguments:
            continue
        if equation.primitive.name == _REPEATED_SQUARING:
            changed |= arguments
        operation = _operation(equation)
        if operation is None:
            continue
        result = _in_both_ways(operation, operands, equation.outvars[0].aval.dtype, arguments)
        if result is None:
            changed |= arguments
        else:
            numbers[equation.outvars[0]] = result

    results = {
        position: numbers[output].python.tolist()
        for position, output in enumerate(program.jaxpr.outvars)
        if isinstance(output, core.Var) and output in numbers
    }
    return Arithmetic(changed, results)


def _number(values: Sequence[Scalar], variable: Any, arguments: frozenset[int]) -> _Number:
    return _Number(np.array(values, object), np.array(values, variable.aval.dtype), arguments)


def _operands(equation: core.JaxprEqn, numbers: Mapping[core.Var, _Number]) -> list[_Number]:
    """The operands of `equation` if all of them are plain numbers, and otherwise none."""
    operands = []
    for operand in equation.invars:
        if isinstance(operand, core.Var) and operand in numbers:
            operands.append(numbers[operand])
        elif isinstance(operand, core.Literal) and np.ndim(operand.val) == 0:
            value = operand.val if isinstance(operand.val, int | float) else np.asarray(operand.val).item()
            operands.append(_number([value], operand, frozenset()))
        else:
            return []
    return operands


def _operation(equation: core.JaxprEqn) -> Callable[..., Any] | None:
    """The Python operator that `equation` stands for, or None if it is a function of JAX's."""
    name = equation.params["name"] if equation.primitive.name == "jit" else equation.primitive.name
    if name == "integer_pow":
        return lambda base: base ** equation.params["y"]
    if name == "convert_element_type" and equation.params["weak_type"]:  # The promotion of mixed operands.
        return lambda value: value
    return _OPERATORS.get(name)


def _in_both_ways(
    operation: Callable[..., Any], operands: Sequence[_Number], dtype: np.dtype, arguments: frozenset[int]
) -> _Number | None:
    """The result of one operation, or None if Python and JAX disagree about it in any call."""
    with np.errstate(all="ignore"):
        try:
            python = np.frompyfunc(operation, len(operands), 1)(*(operand.python for operand in operands))
            traced = operation(*(operand.traced for operand in operands)).astype(dtype)
            agree = _agree(python, traced)
        except (ArithmeticError, ValueError):  # A division by zero, an overflow or a negative shift.
            return None
    return _Number(python, traced, arguments) if agree else None


def _agree(python: np.ndarray, traced: np.ndarray) -> bool:
    if traced.dtype.kind in "biu":
        return python.tolist() == traced.tolist()
    exact = python.astype(complex)  # A negative number's root is complex in Python.
    return bool(np.allclose(traced, exact, rtol=_MAX_RELATIVE_DIFFERENCE, atol=0, equal_nan=True))
