"""An ODE's functions, traced with each call of an unknown as an operation, which shows how far back it looks."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from oscjax.core.arrays import PyTree, Scalar
from oscjax.equations.analysis.code import Operation, dependence
from oscjax.equations.analysis.programs import Program, trace
from oscjax.equations.analysis.terms import Orders, explaining_trace_errors, stubs
from oscjax.equations.problem import Params, Problem, RecordedParams
from oscjax.equations.text import Relations

_ONE_POINT = "An unknown takes one point at a time, not an array."
_COPIES = ("convert_element_type", "copy", "broadcast_in_dim", "reshape", "squeeze", "slice", "unstack")

CALL = Primitive("unknown")  # It is never run: `hybrid` puts a value in its place.


class Call(NamedTuple):
    """Derivative `order` of unknown number `unknown`. Calls with an equal `lag` look back equally far; None is now."""

    unknown: int
    order: int
    lag: Hashable


def traced_calls(problem: Problem, function: Callable[..., PyTree], params: dict[str, Any]) -> Program:
    """`function(*unknowns, t, p)` as a program of t and `params`."""

    def of_axis(t: Scalar, params: dict[str, Any]) -> list[jax.Array]:
        arrays = [jnp.asarray(leaf) for leaf in jax.tree.leaves(function(*_fields(problem), t, Params(params)))]
        if any(map(jnp.iscomplexobj, arrays)):
            raise ValueError(
                "An event or a history is complex where it must be real. An event can compare only real values, such "
                "as abs(z), and give a complex value only to an unknown that its equation makes complex."
            )
        return [array.astype(float) for array in arrays]

    with explaining_trace_errors():
        return trace(of_axis, jax.ShapeDtypeStruct((), np.float64), shapes_of(params), watched=True)


def shapes_of(params: dict[str, Any]) -> dict[str, jax.ShapeDtypeStruct]:
    """Stand-ins for the parameters in a trace."""
    return {name: jax.ShapeDtypeStruct(np.shape(value), np.float64) for name, value in params.items()}


def calls_in(program: Program, problem: Problem) -> dict[tuple[int, ...], Call]:
    """Each call, by the slots that it writes. Raises `ValueError` for one that is not at t less a constant."""
    code = program.code
    operations = [operation for operation in code.operations if operation.primitive is CALL]
    of_unknowns = dependence(code, [operation.writes[0] for operation in operations])
    places = _Places(program)
    (axis,) = problem.axes
    calls = {}
    for operation in operations:
        (slot,) = operation.reads
        if slot in of_unknowns or places.slope(slot) != 1:
            name = problem.unknowns[operation.options["unknown"]]
            raise ValueError(
                f"Beside events, a history or an impulse, {name} can be taken only at {axis} or a constant time "
                f"before, as in {name}({axis} - tau). A delay that varies is not supported, nor a fixed place."
            )
        lag = places.expression(slot)
        calls[operation.writes] = Call(operation.options["unknown"], operation.options["order"], lag)
    return calls


def parameters_read(problem: Problem) -> tuple[str, ...]:
    """Those that any part of a problem with events or a history uses, with a value or without."""
    params = RecordedParams(problem.params, lambda name: problem.params.get(name, 1.0))

    def run(t: Scalar) -> None:
        fields = _fields(problem)
        for function in _python_functions(problem):
            function(*fields, t, params)
        if not isinstance(problem.conditions, Relations):
            problem.conditions(*fields, params)
        if problem.history and not problem.history.understood:
            problem.history(t, params)

    parts = [problem.equation, problem.conditions, *problem.events, problem.history]
    in_text = [name for part in parts for name in getattr(part, "parameters", ())]
    if not is_text(problem):
        with explaining_trace_errors():
            jax.eval_shape(run, 0.0)
    return tuple(dict.fromkeys([*in_text, *params.read]))


def has_complex_equation(problem: Problem) -> bool:
    """Whether any residual of an ODE is complex while its unknowns are real."""
    params = RecordedParams(problem.params, lambda name: problem.params.get(name, 1.0))
    with explaining_trace_errors():
        residuals = jax.eval_shape(lambda t: problem.equation(*_fields(problem), t, params), 0.0)
    return any(residual.dtype.kind == "c" for residual in jax.tree.leaves(residuals))


def is_text(problem: Problem) -> bool:
    """Whether no part of a problem is a Python function or array, which might have changed since it was analysed."""
    has_text_history = problem.history is None or bool(problem.history.understood)
    return has_text_history and isinstance(problem.conditions, Relations) and not any(_python_functions(problem))


def _python_functions(problem: Problem) -> Iterator[Callable[..., Any]]:
    if not isinstance(problem.equation, Relations):
        yield problem.equation
    for event in problem.events:
        if not getattr(event, "text", ""):
            yield from (part for part in (event.when, event.then, event.only_if) if callable(part))


def _fields(problem: Problem) -> list[Any]:
    def supply(unknown: int, orders: Orders, point: tuple[Scalar, ...]) -> jax.Array:
        if np.ndim(point[0]):
            raise ValueError(_ONE_POINT)
        return CALL.bind(jnp.asarray(point[0], float), unknown=unknown, order=orders[0], shape=problem.shapes[unknown])

    return stubs(supply, len(problem.unknowns), problem.axes, plain=False)


class _Places:
    """How the slots of a program follow from its axis, which is slot 0."""

    def __init__(self, program: Program) -> None:
        self.writer = {slot: operation for operation in program.code.operations for slot in operation.writes}
        self.of_axis = dependence(program.code, [0])
        self.numbers = dict(zip(program.code.numbers, program.numbers.tolist(), strict=True))
        self.slope = functools.cache(self._slope)
        self.expression = functools.cache(self._expression)
        self.tables = dict(zip(program.code.tables, program.tables, strict=True))
        self.fixed = program.code.fixed

    def _slope(self, slot: int) -> float:
        """By the axis, if that is only added and subtracted. Otherwise NaN."""
        if slot not in self.of_axis or slot == 0:
            return float(slot == 0)
        operation = self.writer[slot]
        signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,), **dict.fromkeys(_COPIES, (1,))}.get(operation.name)
        if signs is None:
            return np.nan
        return sum(sign * self.slope(read) for sign, read in zip(signs, operation.reads, strict=True))

    def _expression(self, slot: int) -> Hashable:
        """Equal for slots that are worked out alike, even in two programs. It is None for the axis itself."""
        if slot in self.numbers or slot in self.fixed:
            return ("number", self.numbers[slot] if slot in self.numbers else self.fixed[slot].item())
        if slot in self.tables:
            return ("table", id(self.tables[slot]))
        if slot not in self.writer:
            return ("argument", slot) if slot else None
        operation: Operation = self.writer[slot]
        if operation.name in ("convert_element_type", "copy") and operation.types[0].dtype == np.float64:
            return self.expression(operation.reads[0])
        reads = tuple(map(self.expression, operation.reads))
        return (operation.name, str(operation.options), operation.writes.index(slot), reads)


def _derivative(tangent: jax.Array, t: jax.Array, *, order: int, **others: Any) -> jax.Array:
    return CALL.bind(t, order=order + 1, **others) * tangent


def _batched(args: tuple[jax.Array], _: Any, **options: Any) -> tuple[jax.Array, int]:
    return jnp.stack([CALL.bind(t, **options) for t in args[0]]), 0


def _refuse_to_compile(*_: Any, **options: Any) -> NoReturn:
    raise ValueError("An unknown is called inside a loop or a custom derivative. Call it outside, and pass its value.")


CALL.def_abstract_eval(lambda t, *, shape, **_: jax.core.ShapedArray(shape, t.dtype))
ad.defjvp(CALL, _derivative)
batching.primitive_batchers[CALL] = _batched
mlir.register_lowering(CALL, _refuse_to_compile)
