"""From a jaxpr, which nests, to straight-line `Code` with its numbers taken out.

Calls of jitted functions are always inlined. In a *watched* program nothing that could switch or make a pulse stays
hidden: `checkpoint` and `custom_vjp` are inlined too, and the rules of `lowering` open up loops, branches and
reductions. The insides of a `custom_jvp`, such as `jax.nn.relu`, are listed before the call.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.extend.core as core
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray
from oscjax.equations.analysis import lowering
from oscjax.equations.analysis.closures import require_unrounded
from oscjax.equations.analysis.code import OWN_DERIVATIVE, UNCHECKED_JUMP, Code, Operation
from oscjax.equations.analysis.primitives import Trait


def flatten(
    closed: core.ClosedJaxpr, watched: bool
) -> tuple[Code, Float[np.ndarray, " numbers"], tuple[AnyArray, ...]]:
    """The code of a traced function, and the values of its numbers and its tables."""
    listing = _Listing(closed.in_avals, watched)
    outputs = tuple(listing.inline(closed, range(len(closed.in_avals))))
    code = Code(
        text="\n".join([*listing.lines, str(outputs)]),
        operations=tuple(listing.operations),
        numbers=tuple(listing.numbers),
        tables=tuple(listing.tables),
        fixed=listing.fixed,
        outputs=outputs,
        shapes=listing.shapes,
        marks=listing.marks,
    )
    return code, np.array(list(listing.numbers.values()), listing.real), tuple(listing.tables.values())


class _Listing:
    """Collects the parts of a `Code`. It lives only as long as one call of `flatten`."""

    def __init__(self, argument_types: Sequence[Any], watched: bool) -> None:
        self.watched = watched
        self.real = jax.dtypes.canonicalize_dtype(float)
        self.free_slots = itertools.count(len(argument_types))
        self.lines = [str(argument_types)]
        self.operations: list[Operation] = []
        self.numbers: dict[int, float] = {}
        self.tables: dict[int, AnyArray] = {}
        self.fixed: dict[int, np.ndarray] = {}
        self.shapes = {slot: argument.shape for slot, argument in enumerate(argument_types)}
        self.marks: dict[str, tuple[int, ...]] = {}

    def inline(self, closed: core.ClosedJaxpr, arguments: Sequence[int]) -> list[int]:
        """Lists a function's operations on the slots `arguments`, and returns the slots of its results."""
        jaxpr = closed.jaxpr
        slots: dict[Any, int] = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
            slots[variable] = self.constant(value, variable.aval)

        def slot_of(atom: Any, is_exponent: bool = False) -> int:
            return slots[atom] if isinstance(atom, core.Var) else self.constant(atom.val, atom.aval, is_exponent)

        for equation in jaxpr.eqns:
            is_power = equation.primitive.name == "pow"
            reads = tuple(slot_of(atom, is_power and index == 1) for index, atom in enumerate(equation.invars))
            first = len(self.operations)
            slots.update(zip(equation.outvars, self.step(equation, reads), strict=True))
            if self.watched:
                self.mark_unchecked_jumps(equation, first)
        return [slot_of(atom) for atom in jaxpr.outvars]

    def step(self, equation: core.JaxprEqn, reads: tuple[int, ...]) -> Sequence[int]:
        """Lists one step of a jaxpr, or what it consists of, and returns the slots of its results."""
        name = equation.primitive.name
        if name == "name":
            self.mark(equation.params["name"], reads)  # A name is no operation.
            return reads
        replacement = lowering.lowered(equation) if self.watched else None
        if replacement is not None:
            return self.inline(replacement, reads)
        if name == "jit":
            return self.inline(equation.params["jaxpr"], reads)
        if not self.watched:
            return self.append(equation, reads)
        # The solvers differentiate forwards, which a custom_vjp forbids.
        if name in ("custom_vjp_call", "closed_call"):
            return self.inline(equation.params["call_jaxpr"], reads)
        if name == "remat2":
            return self.inline(core.ClosedJaxpr(equation.params["jaxpr"], ()), reads)
        return self.append_with_insides(equation, reads)

    def mark(self, name: str, slots: Sequence[int]) -> None:
        self.marks[name] = (*self.marks.get(name, ()), *slots)

    def jumps_since(self, first: int) -> list[int]:
        """The results of the jumps among the operations from number `first` on."""
        return [operation.writes[0] for operation in self.operations[first:] if operation.has(Trait.JUMP)]

    def mark_unchecked_jumps(self, equation: core.JaxprEqn, first: int) -> None:
        """JAX records which transforms and scopes a step was traced in. The step's operations start at `first`."""
        context = str(equation.source_info.name_stack)
        if "jvp(" in context and OWN_DERIVATIVE not in context:
            self.mark(UNCHECKED_JUMP, self.jumps_since(first))

    def append_with_insides(self, equation: core.JaxprEqn, reads: tuple[int, ...]) -> Sequence[int]:
        """Lists what a step hides, and then the step. A user's `custom_jvp` that jumps takes its value from there."""
        insides = lowering.hidden_part(equation)
        if insides is None:
            return self.append(equation, reads)
        first = len(self.operations)
        results = self.inline(insides, reads)
        jumps = self.jumps_since(first)
        if equation.primitive.name != "custom_jvp_call" or not jumps or lowering.is_part_of_jax(insides):
            return self.append(equation, reads)
        return self.inline(lowering.with_own_derivative(equation), [*results, *reads])

    def append(self, equation: core.JaxprEqn, reads: tuple[int, ...]) -> tuple[int, ...]:
        """Lists one step as it is."""
        name = equation.primitive.name
        writes = tuple(next(self.free_slots) for _ in equation.outvars)
        types = tuple(variable.aval for variable in equation.outvars)
        self.shapes.update((slot, getattr(result, "shape", ())) for slot, result in zip(writes, types, strict=True))
        self.operations.append(Operation(equation.primitive, equation.params, reads, writes, types))
        self.lines.append(f"{writes} = {name} {reads} {_described(name, equation.params)}")
        return writes

    def constant(self, value: Any, aval: Any, is_exponent: bool = False) -> int:
        """A new slot for a value. An exponent stays part of the code, since the analysis goes by it."""
        slot = next(self.free_slots)
        self.shapes[slot] = aval.shape
        if isinstance(value, jax.core.Tracer) or np.ndim(value):
            if self.watched and precision.x64():
                require_unrounded(value)
            self.tables[slot] = value if isinstance(value, jax.Array) else np.array(value, aval.dtype)
            self.lines.append(f"{slot} table {np.shape(value)} {aval.dtype}")
        elif aval.dtype == self.real and not is_exponent:
            self.numbers[slot] = value
        else:
            self.fixed[slot] = np.asarray(value, aval.dtype)
            self.lines.append(f"{slot} is {self.fixed[slot].item()!r} {aval.dtype}")
        return slot


def _described(name: str, options: Mapping[str, Any]) -> str:
    """An operation's options as text. Those that hold code or arrays which print incompletely are told apart by id."""
    printed = {key: str(value) for key, value in options.items()}
    if "callback" in name or _hides_values(list(options.values())):
        return f"{printed} {id(options)}"
    return str(printed)


def _hides_values(option: Any) -> bool:
    """Whether an option holds a jaxpr whose printed form leaves out an array or a Python function."""
    if isinstance(option, tuple | list):
        return any(map(_hides_values, option))
    if not hasattr(option, "eqns"):
        return False
    return bool(getattr(option, "consts", ())) or any(map(_step_hides_values, option.eqns))


def _step_hides_values(equation: core.JaxprEqn) -> bool:
    has_array = any(isinstance(atom, core.Literal) and np.ndim(atom.val) for atom in equation.invars)
    return has_array or "callback" in equation.primitive.name or _hides_values(list(equation.params.values()))
