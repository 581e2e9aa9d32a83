"""A user's function as data: its operations are static, and every number in it is an array.

Under `jit`, two functions that differ only in their numbers (an initial value, a table of forces) then share one
compilation, and a function whose closure has changed is never mistaken for its old self.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, PyTree
from oscjax.core.records import Record, static
from oscjax.equations.analysis.code import Code, Operation, backward_slice, dependence, is_affine, perform
from oscjax.equations.analysis.flattening import flatten
from oscjax.equations.analysis.real_arithmetic import in_real_arithmetic

Interpreter: TypeAlias = Callable[[Operation, list[Any]], Any]  # From an operation and its operands to its result.


class Program(Record):
    """Call it like the traced function. It returns the flat list of that function's outputs.

    Attributes:
        code: The operations.
        numbers: The real scalars that the function holds, for the slots `code.numbers`.
        tables: The arrays that it holds, for the slots `code.tables`.
    """

    code: Code = static()
    numbers: Float[AnyArray, " numbers"]
    tables: tuple[AnyArray, ...]

    def __call__(self, *args: PyTree, run: Interpreter | None = None) -> list[Any]:
        """`run(operation, operands)` takes the place of `perform`, to watch or change some operations."""
        values = self.slot_values(*args, run=run)
        return [values[slot] for slot in self.code.outputs]

    def slot_values(self, *args: PyTree, run: Interpreter | None = None) -> dict[int, Any]:
        """The value of every slot in such a call."""
        run = run or perform
        values = dict(enumerate(jax.tree.leaves(args))) | self.constants()
        for operation in self.code.operations:
            result = run(operation, [values[slot] for slot in operation.reads])
            results = result if operation.primitive.multiple_results else [result]
            values.update(zip(operation.writes, results, strict=True))
        return values

    def constants(self) -> dict[int, Any]:
        """The value of each slot that is neither an argument nor a result."""
        numbers = {slot: self.numbers[index] for index, slot in enumerate(self.code.numbers)}
        tables = dict(zip(self.code.tables, self.tables, strict=True))
        return self.code.fixed | tables | numbers

    def dependencies(self, arguments: int) -> list[frozenset[int]]:
        """For each output, which of the first `arguments` flat arguments it is computed from."""
        sources = dependence(self.code, range(arguments))
        return [sources.get(slot, frozenset()) for slot in self.code.outputs]

    def is_linear(self, arguments: frozenset[int]) -> bool:
        """Whether every output is plainly a linear function of these flat arguments, plus a part without them."""
        return is_affine(self.code, arguments)

    def sliced(self, outputs: Sequence[int] | None = None) -> "Program":
        """The part of the program that computes the slots `outputs`, by default its own."""
        return self.replace(code=backward_slice(self.code, self.code.outputs if outputs is None else outputs))


def trace(function: Callable[..., Any], *args: PyTree, watched: bool = False) -> Program:
    """`function` for arguments shaped like `args`, with calls of jitted functions inlined.

    If `watched`, no switch stays hidden inside another operation, or in complex arithmetic: see `flattening`.
    """
    closed = jax.make_jaxpr(lambda *args: function(*args))(*args)  # A new function, so that JAX traces it again.
    code, numbers, tables = flatten(in_real_arithmetic(closed) if watched else closed, watched)
    return Program(code=code, numbers=numbers, tables=tables)
