"""A user's function as data: its operations are static, and every number in it is an array.

Under `jit`, two functions that differ only in their numbers (an initial value, a table of forces) then share one
compilation, and a function whose closure has changed is never mistaken for its old self.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend.core as core
import jax.numpy as jnp
import numpy as np

from oscjax.core.records import Record, static
from oscjax.equations.analysis.code import Code, Operation, backward_slice, dependence, is_affine, perform

Interpreter = Callable[[Operation, list[Any]], Any]  # From an operation and its operands to its result.


class Program(Record):
    """Call it like the traced function. It returns the flat list of that function's outputs."""

    code: Code = static()
    numbers: Any
    tables: tuple[Any, ...]

    def __call__(self, *args: Any, run: Interpreter | None = None) -> list[Any]:
        """`run(operation, operands)` takes the place of `perform`, to watch or change some operations."""
        code = self.code
        slots = dict(enumerate(jax.tree.leaves(args))) | self.constants()
        for operation in code.operations:
            values = (run or perform)(operation, [slots[slot] for slot in operation.reads])
            slots.update(
                zip(operation.writes, values if operation.primitive.multiple_results else [values], strict=True)
            )
        return [slots[slot] for slot in code.outputs]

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


def trace(function: Callable[..., Any], *args: Any, watched: bool = False) -> Program:
    """`function` for arguments shaped like `args`, with calls of jitted functions inlined.

    If `watched`, no switch stays hidden: the branches of `lax.cond` are inlined too, and the insides of a function with
    its own derivative, such as `jax.nn.relu`, are listed before the call, with results that nothing uses.
    """
    closed = jax.make_jaxpr(lambda *args: function(*args))(*args)  # A new function, so that JAX traces it again.
    kind = jnp.result_type(float)
    operations: list[Operation] = []
    numbers: dict[int, Any] = {}
    tables: dict[int, Any] = {}
    fixed: dict[int, Any] = {}
    lines = [str(closed.in_avals)]
    slots = iter(range(len(closed.in_avals), 1 << 62))

    def hold(value: Any, dtype: Any, lift: bool = True) -> int:
        slot = next(slots)
        if isinstance(value, jax.core.Tracer) or np.ndim(value):
            tables[slot] = value if isinstance(value, jax.Array) else np.array(value, dtype)
            lines.append(f"{slot} table {np.shape(value)} {dtype}")
        elif lift and dtype == kind:
            numbers[slot] = value
        else:
            fixed[slot] = np.asarray(value, dtype)
            lines.append(f"{slot} is {fixed[slot].item()!r} {dtype}")
        return slot

    def inline(closed: Any, arguments: Sequence[int]) -> list[int]:
        jaxpr = closed.jaxpr
        where = dict(zip(jaxpr.invars, arguments, strict=True))
        where |= {var: hold(value, var.aval.dtype) for var, value in zip(jaxpr.constvars, closed.consts, strict=True)}

        def read(var: Any, lift: bool = True) -> int:
            return where[var] if isinstance(var, core.Var) else hold(var.val, var.aval.dtype, lift)

        for equation in jaxpr.eqns:
            name = equation.primitive.name
            reads = tuple(read(var, (name, index) != ("pow", 1)) for index, var in enumerate(equation.invars))
            if watched and name == "custom_jvp_call":
                inline(equation.params["call_jaxpr"], reads)
            if name == "jit":
                writes = tuple(inline(equation.params["jaxpr"], reads))
            elif watched and name == "cond":
                writes = tuple(inline(_selected(equation), reads))
            else:
                writes = tuple(next(slots) for _ in equation.outvars)
                types = tuple(var.aval for var in equation.outvars)
                operations.append(Operation(equation.primitive, equation.params, reads, writes, types))
                lines.append(f"{writes} = {name} {reads} {_described(name, equation.params)}")
            where.update(zip(equation.outvars, writes, strict=True))
        return [read(var) for var in jaxpr.outvars]

    outputs = tuple(inline(closed, range(len(closed.in_avals))))
    code = Code("\n".join([*lines, str(outputs)]), tuple(operations), tuple(numbers), tuple(tables), fixed, outputs)
    return Program(code=code, numbers=np.array(list(numbers.values()), kind), tables=tuple(tables.values()))


def _selected(cond: Any) -> Any:
    """A `cond` as `vmap` would have it: every branch is worked out, and one is selected."""

    def select(index: Any, *operands: Any) -> list[Any]:
        results = [core.jaxpr_as_fun(branch)(*operands) for branch in cond.params["branches"]]
        return [jax.lax.select_n(index, *choices) for choices in zip(*results, strict=True)]

    return jax.make_jaxpr(select)(*(var.aval for var in cond.invars))


def _described(name: str, options: dict[str, Any]) -> str:
    """An operation's options as text. Those that hold code or arrays which print incompletely are told apart by id."""
    opaque = "callback" in name or any(map(_hides_values, options.values()))
    return f"{ {key: str(value) for key, value in options.items()} } {id(options) if opaque else ''}"


def _hides_values(option: Any) -> bool:
    if isinstance(option, tuple | list):
        return any(map(_hides_values, option))
    if not hasattr(option, "eqns"):
        return False
    return bool(getattr(option, "consts", ())) or any(
        "callback" in equation.primitive.name
        or any(isinstance(var, core.Literal) and np.ndim(var.val) for var in equation.invars)
        or _hides_values(list(equation.params.values()))
        for equation in option.eqns
    )
