"""A traced function's complex operations, written out in real ones.

The analyses of switches, pulses, linearity and sparsity know real operations alone. After this they serve a complex
equation too.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core as core
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util

from oscjax.core.arrays import AnyArray
from oscjax.core.complex_values import joined
from oscjax.equations.analysis import lowering
from oscjax.equations.analysis.code import WHOLE_RESIDUAL
from oscjax.equations.analysis.primitives import Trait, facts_of
from oscjax.numerics import complex_pairs as pairs
from oscjax.numerics.complex_pairs import Pair

_CALLED_FUNCTION = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}  # Its option.


class _Modulus(NamedTuple):
    """The modulus of a complex value, by its square. An even power then takes no root, and is smooth at zero."""

    square: AnyArray


def in_real_arithmetic(closed: core.ClosedJaxpr) -> core.ClosedJaxpr:
    """A function with real arguments and results, without its complex operations.

    One that marks a `WHOLE_RESIDUAL` is analysed in complex arithmetic, and stays as it is.
    """
    if not _has_complex(closed.jaxpr) or any(step.params.get("name") == WHOLE_RESIDUAL for step in closed.eqns):
        return closed
    return jax.make_jaxpr(lambda *args: [_as_array(result) for result in _call(closed, args)])(*closed.in_avals)


def _is_complex(atom: Any) -> bool:
    return hasattr(atom.aval, "dtype") and jnp.issubdtype(atom.aval.dtype, jnp.complexfloating)


def _has_complex(jaxpr: core.Jaxpr) -> bool:
    return any(map(_step_has_complex, jaxpr.eqns))


def _step_has_complex(step: core.JaxprEqn) -> bool:
    if any(map(_is_complex, (*step.invars, *step.outvars))):
        return True
    called = step.params.get(_CALLED_FUNCTION.get(step.primitive.name, ""))
    return called is not None and _has_complex(called.jaxpr)


def _call(closed: core.ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
    """Runs a function on values that are real arrays, pairs or moduli."""
    jaxpr = closed.jaxpr
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    values.update(zip(jaxpr.constvars, map(_taken_apart, closed.consts), strict=True))

    def value_of(atom: Any) -> Any:
        return values[atom] if isinstance(atom, core.Var) else _taken_apart(atom.val)

    for step in jaxpr.eqns:
        transforms = source_info_util.current_name_stack() + step.source_info.name_stack  # `flattening` reads these.
        with source_info_util.user_context(step.source_info.traceback, name_stack=transforms):
            results = _step(step, [value_of(atom) for atom in step.invars])
        for variable, result in zip(step.outvars, results, strict=True):
            values[variable] = _in_shape(result, variable.aval)
    return [value_of(atom) for atom in jaxpr.outvars]


def _step(step: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    name = step.primitive.name
    if not (_step_has_complex(step) or any(isinstance(operand, _Modulus) for operand in operands)):
        return _natively(step, operands)
    if name in _CALLED_FUNCTION:
        return _call(step.params[_CALLED_FUNCTION[name]], operands)
    if name in ("cond", "scan") and (unrolled := lowering.lowered(step)) is not None:
        return _call(unrolled, operands)
    if isinstance(operands[0], _Modulus) and (exponent := _constant_exponent(step)) is not None:
        return [operands[0].square ** (int(exponent) // 2 if exponent % 2 == 0 else exponent / 2)]

    operands = [_as_array(operand) if isinstance(operand, _Modulus) else operand for operand in operands]
    if not _step_has_complex(step):
        return _natively(step, operands)
    if name in _RULES:
        return [_RULES[name](*map(_as_pair, operands))]
    if name in _RULES_WITH_OPTIONS:
        return [_RULES_WITH_OPTIONS[name](step, *operands)]
    if facts_of(name).traits & Trait.LINEAR and step.params.get("update_jaxpr") is None:
        return _part_by_part(functools.partial(_natively, step), step, operands)
    return _natively(step, operands)


def _natively(step: core.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The step as it is. That is also what becomes of a rare complex one, such as an FFT, that has no rule here."""
    results = lowering.as_it_is(step, *map(_as_array, operands))
    return [_taken_apart(result) for result in (results if step.primitive.multiple_results else [results])]


def _part_by_part(linear: Callable[[list[Any]], list[Any]], step: core.JaxprEqn, operands: Sequence[Any]) -> list[Pair]:
    """A step that is `linear` in its complex operands, with real coefficients. Other operands are indices or tests."""

    def on_part(index: int) -> Sequence[Any]:
        if all(operand[index] is None for operand in operands if isinstance(operand, Pair)):
            return [None] * len(step.outvars)
        filled = map(_with_zeros, operands, (atom.aval for atom in step.invars))
        return linear([operand[index] if isinstance(operand, Pair) else operand for operand in filled])

    return [Pair(real, imag) for real, imag in zip(on_part(0), on_part(1), strict=True)]


def _constant_exponent(step: core.JaxprEqn) -> float | None:
    """Of a real power."""
    if step.primitive.name == "pow" and isinstance(step.invars[1], core.Literal) and not _step_has_complex(step):
        return float(step.invars[1].val)
    return {"square": 2, "integer_pow": step.params.get("y")}.get(step.primitive.name)


# ---- Between the kinds of value


def _taken_apart(value: Any) -> Any:
    """A complex array as a pair. Any other stays as it is."""
    if not jnp.iscomplexobj(value):
        return value
    if isinstance(value, jax.core.Tracer):
        return Pair(value.real, value.imag)
    array = np.asarray(value)
    return Pair(*(part.copy()[()] if part.any() else None for part in (array.real, array.imag)))


def _as_pair(value: Any) -> Pair:
    return value if isinstance(value, Pair) else Pair(value, None)


def _as_array(value: Any) -> Any:
    if isinstance(value, _Modulus):
        return jnp.sqrt(value.square)
    return joined(*value.dense()) if isinstance(value, Pair) else value


def _in_shape(value: Any, aval: Any) -> Any:
    """A result in the shape that JAX gave it. An operand whose part was zero has not been broadcast into it."""
    if isinstance(value, Pair | _Modulus):
        return jax.tree.map(lambda part: _in_shape(part, aval), value)
    return value if np.shape(value) == aval.shape else jnp.broadcast_to(value, aval.shape)


def _with_zeros(value: Any, aval: Any) -> Any:
    if not isinstance(value, Pair):
        return value
    return Pair(*(_in_shape(jnp.asarray(part, float), aval) for part in value.dense()))


# ---- The rules


def _converted(step: core.JaxprEqn, value: Any) -> Any:
    if not _is_complex(step.outvars[0]):
        return jnp.asarray(value.dense()[0], step.params["new_dtype"])
    return value if isinstance(value, Pair) else Pair(jnp.asarray(value, float), None)


def _matrix_product(step: core.JaxprEqn, left: Any, right: Any) -> Pair:
    def product(a: AnyArray, b: AnyArray) -> jax.Array:
        return jax.lax.dot_general(jnp.asarray(a, float), jnp.asarray(b, float), step.params["dimension_numbers"])

    return pairs.multiply(_as_pair(left), _as_pair(right), product)


def _scattered_sum(step: core.JaxprEqn, *operands: Any) -> Pair:
    def scatter(arrays: list[Any]) -> list[jax.Array]:
        array, indices, updates = arrays
        return [
            jax.lax.scatter_add(array, indices, updates, step.params["dimension_numbers"], mode=step.params["mode"])
        ]

    return _part_by_part(scatter, step, operands)[0]


def _are_equal(z: Pair, w: Pair) -> jax.Array:
    (a, b), (c, d) = z.dense(), w.dense()
    return jnp.equal(a, c) & jnp.equal(b, d)


_RULES: dict[str, Callable[..., Any]] = {
    "complex": lambda real, imag: Pair(real.real, imag.real),
    "real": lambda z: z.dense()[0],
    "imag": lambda z: z.dense()[1],
    "abs": lambda z: _Modulus(pairs.squared_modulus(z)),
    "conj": pairs.conjugate,
    "add": pairs.add,
    "add_any": pairs.add,
    "sub": pairs.subtract,
    "mul": pairs.multiply,
    "div": pairs.divide,
    "square": lambda z: pairs.whole_power(z, 2),
    "pow": pairs.power,
    "sqrt": lambda z: pairs.power(z, Pair(0.5, None)),
    "rsqrt": lambda z: pairs.power(z, Pair(-0.5, None)),
    "exp": pairs.exp,
    "log": pairs.log,
    "sinh": pairs.sinh,
    "cosh": pairs.cosh,
    "tanh": pairs.tanh,
    "sin": lambda z: pairs.over_i(pairs.sinh(pairs.times_i(z))),
    "cos": lambda z: pairs.cosh(pairs.times_i(z)),
    "tan": lambda z: pairs.over_i(pairs.tanh(pairs.times_i(z))),
    "eq": _are_equal,
    "ne": lambda z, w: ~_are_equal(z, w),
}
_RULES_WITH_OPTIONS: dict[str, Callable[..., Any]] = {
    "convert_element_type": _converted,
    "integer_pow": lambda step, z: pairs.whole_power(z, step.params["y"]),
    "dot_general": _matrix_product,
    "scatter-add": _scattered_sum,
}
