"""The traced program of a whole run of a sweep: the constants in it, and the pieces between its long loops."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core as core
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import AnyArray, Scalar
from oscjax.core.keys import is_key

RunProgram = core.ClosedJaxpr
FlatFunction = Callable[[Sequence[AnyArray]], list[AnyArray]]


class Call(NamedTuple):
    """One call of a jitted function. Its operands are the values that it closes over, and then its arguments."""

    name: str
    operands: int
    function: FlatFunction


class Pieces(NamedTuple):
    """A program cut into `segments`, with one of `calls` between each segment and the next.

    A segment returns the next call's operands, followed by the values that are needed later. The next segment takes the
    call's results, followed by those values. The last one returns the program's results. A random key leaves and enters
    a piece as its raw bits, so all of these are ordinary arrays.
    """

    segments: list[FlatFunction]
    calls: list[Call]


def trace_run(function: Callable[..., Sequence[AnyArray]], example: Sequence[Scalar]) -> RunProgram:
    """Traces `function` afresh, with arguments of the types of `example`."""
    return jax.make_jaxpr(lambda *arguments: function(*arguments))(*example)


def is_empty(program: RunProgram) -> bool:
    """Whether the traced function asked nothing of JAX."""
    return not program.jaxpr.eqns


def same_constants(first: RunProgram, second: RunProgram) -> bool:
    """Whether two traces of one function hold the same numbers, as they do if the function is pure."""
    return list(map(_bytes_of, _constants(first))) == list(map(_bytes_of, _constants(second)))


def _constants(node: Any) -> Iterator[AnyArray]:
    """The literals and constant arrays in a program, or in whatever programs an operation's option holds."""
    if isinstance(node, tuple | list):
        for item in node:
            yield from _constants(item)
    if not isinstance(node, core.ClosedJaxpr | core.Jaxpr):
        return
    yield from getattr(node, "consts", ())
    for equation in node.eqns:
        yield from (operand.val for operand in equation.invars if isinstance(operand, core.Literal))
        yield from _constants(list(equation.params.values()))


def _bytes_of(constant: AnyArray) -> bytes:
    return np.asarray(_as_bits(constant)).tobytes()


def cut_at_calls(program: RunProgram, carried: Mapping[str, int]) -> Pieces:
    """Cuts `program` at its own calls of the jitted functions named in `carried`.

    `carried` says how many of a call's last operands its results replace when it is repeated. A call whose results are
    of other types than those cannot be repeated, and stays inside its segment.
    """
    jaxpr = program.jaxpr
    constants = dict(zip(jaxpr.constvars, program.consts, strict=True))
    cuts = [index for index, equation in enumerate(jaxpr.eqns) if _is_repeatable_call(equation, carried)]

    pieces = Pieces([], [])
    inputs = list(jaxpr.invars)
    start = 0
    for cut in cuts:
        call = jaxpr.eqns[cut]
        equations = jaxpr.eqns[start:cut]
        known = inputs + [variable for equation in equations for variable in equation.outvars]
        needed = _variables_read(jaxpr.eqns[cut + 1 :], jaxpr.outvars)
        live = [variable for variable in known if variable in needed]
        pieces.segments.append(functools.partial(_run_segment, equations, constants, inputs, [*call.invars, *live]))
        pieces.calls.append(Call(call.params["name"], len(call.invars), functools.partial(_run_call, call)))
        inputs = [*call.outvars, *live]
        start = cut + 1
    pieces.segments.append(functools.partial(_run_segment, jaxpr.eqns[start:], constants, inputs, jaxpr.outvars))
    return pieces


def results_from_bits(program: RunProgram, arrays: Sequence[AnyArray]) -> list[AnyArray]:
    """What the last segment returned, with each random key made a key again."""
    return [_from_bits(array, result) for array, result in zip(arrays, program.jaxpr.outvars, strict=True)]


def _is_repeatable_call(equation: core.JaxprEqn, carried: Mapping[str, int]) -> bool:
    if equation.primitive.name != "jit" or equation.params["name"] not in carried:
        return False
    count = carried[equation.params["name"]]
    replaced = equation.invars[len(equation.invars) - count :]
    return list(map(_dtype_of, replaced)) == list(map(_dtype_of, equation.outvars))


def _dtype_of(operand: Any) -> Any:
    return operand.aval.dtype


def _variables_read(equations: Sequence[core.JaxprEqn], results: Sequence[Any]) -> set[core.Var]:
    operands = [operand for equation in equations for operand in equation.invars]
    return {operand for operand in (*operands, *results) if isinstance(operand, core.Var)}


def _run_segment(
    equations: Sequence[core.JaxprEqn],
    constants: Mapping[core.Var, AnyArray],
    inputs: Sequence[core.Var],
    outputs: Sequence[Any],
    arrays: Sequence[AnyArray],
) -> list[AnyArray]:
    values = dict(constants)
    values.update(zip(inputs, map(_from_bits, arrays, inputs), strict=True))

    def read(operand: Any) -> AnyArray:
        return operand.val if isinstance(operand, core.Literal) else values[operand]

    for equation in equations:
        results = _bind(equation, [read(operand) for operand in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [jnp.asarray(_as_bits(read(output))) for output in outputs]


def _run_call(call: core.JaxprEqn, arrays: Sequence[AnyArray]) -> list[AnyArray]:
    operands = list(map(_from_bits, arrays, call.invars))
    return [_as_bits(result) for result in _bind(call, operands)]


def _bind(equation: core.JaxprEqn, operands: Sequence[AnyArray]) -> Sequence[AnyArray]:
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def _as_bits(value: AnyArray) -> AnyArray:
    return jax.random.key_data(value) if is_key(value) else value


def _from_bits(array: AnyArray, variable: Any) -> AnyArray:
    dtype = _dtype_of(variable)
    return jax.random.wrap_key_data(array, dtype=dtype) if jnp.issubdtype(dtype, jax.dtypes.prng_key) else array
