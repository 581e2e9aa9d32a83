"""Taylor-mode differentiation: a JAX function is run on truncated power series in place of numbers, in NumPy (Griewank
and Walther, Evaluating Derivatives, chapter 13).

Products, quotients and linear operations act on the coefficients directly. Any other operation y = g(u) follows from
its own JAX derivative rule: with D the operator that multiplies each term by its degree, Dy = g'(u) Du, where g' is
needed to one order less than y. So whatever JAX differentiates has a series, with no table of functions to keep.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from oscjax.equations.analysis.code import Operation, perform
from oscjax.equations.analysis.primitives import Trait
from oscjax.equations.analysis.programs import Program, trace
from oscjax.numerics.truncated_series import Coefficients, SeriesAlgebra

_MAX_OPERATIONS = 200_000  # A derivative rule that calls several others makes the work grow exponentially with order.
_MAX_WHOLE_EXPONENT = 1e6  # Larger ones overflow or underflow for any base but 1, and are left to the derivative rule.
_ARITHMETIC = ("add", "add_any", "sub", "neg", "mul", "div", "square", "integer_pow", "pow")
_STAIR_OFFSETS = {"floor": 0.0, "ceil": 0.0, "round": 0.5}  # Each jumps where its operand plus this is whole.


@dataclasses.dataclass(frozen=True)
class PowerSeries:
    """A value that depends on the inputs. Its first coefficient is the value at the centre."""

    coefficients: Coefficients


Value: TypeAlias = Any  # A `PowerSeries`, or an array that is constant near the centre.


def expand(
    function: Callable[..., Any],
    centre: Float[np.ndarray, " inputs"],
    steps: Float[np.ndarray, " inputs"],
    exponents: Int[np.ndarray, "terms inputs"],
) -> Coefficients:
    """The coefficients of `function(*(centre + steps * u))` on the powers `exponents` of u, in order of degree.

    >>> expand(jnp.exp, np.zeros(1), np.ones(1), np.arange(4)[:, None]).round(3).tolist()
    [1.0, 1.0, 0.5, 0.167]
    """
    algebra = SeriesAlgebra.of(exponents)
    inputs = []
    for value, step, powers in zip(centre, steps, exponents.T, strict=True):
        is_own_linear_term = (algebra.degrees == 1) & (powers == 1)
        inputs.append(PowerSeries(algebra.constant(value) + step * is_own_linear_term))
    interpreter = _Interpreter(algebra)
    with np.errstate(all="ignore"):
        (result,) = interpreter.run(trace(function, *centre).sliced(), inputs, algebra.order)
    return _coefficients(algebra, result)


@dataclasses.dataclass(frozen=True)
class _Interpreter:
    """Runs programs on series, for one expansion. Each `order` is the degree up to which a result must be right.

    Attributes:
        algebra: The series' arithmetic.
        rules: The derivative rules that have been traced so far.
        counter: Counts the operations on series.
    """

    algebra: SeriesAlgebra
    rules: dict[Hashable, tuple[Operation, Program]] = dataclasses.field(default_factory=dict)
    counter: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def run(self, program: Program, operands: Sequence[Value], order: int) -> list[Value]:
        """The outputs of `program`."""
        return program(*operands, run=functools.partial(self._apply, order))

    def _apply(self, order: int, operation: Operation, operands: list[Value]) -> Value | list[Value]:
        if not any(map(_is_series, operands)):
            return _on_constants(operation, operands)
        if operation.has(Trait.CONTROL_FLOW) or next(self.counter) >= _MAX_OPERATIONS:
            raise ValueError(
                f"Taylor mode cannot follow the function's {operation.name} this far. Use method='polynomial'."
            )
        if operation.name in _ARITHMETIC:
            coefficients = self._arithmetic(order, operation, operands)
            if coefficients is not None:
                return PowerSeries(coefficients)
        if operation.name == "dot_general" and all(map(_is_series, operands)):
            left, right = (operand.coefficients for operand in operands)
            times = jax.vmap(lambda *pair: perform(operation, pair))
            return PowerSeries(self.algebra.product(left, right, times))
        return self._by_chain_rule(order, operation, operands)

    def _arithmetic(self, order: int, operation: Operation, operands: list[Value]) -> Coefficients | None:
        """The result's coefficients, or None for a power that is left to its derivative rule."""
        first = operands[0]
        last = operands[-1]  # The same, if there is only one.
        a = _broadcast(self.algebra, first, operation.types[0].shape)
        b = _broadcast(self.algebra, last, operation.types[0].shape)
        match operation.name:
            case "add" | "add_any":
                return a + b
            case "sub":
                return a - b
            case "neg":
                return -a
            case "mul" if not _is_series(first):
                return a[:1] * b
            case "mul" if not _is_series(last):
                return a * b[:1]
            case "mul" | "square":
                return self.algebra.product(a, b)
            case "div":
                if len(a) == order + 1:  # There is one input, and every term is known.
                    a, b = _without_common_zeros(a, b)
                return self.algebra.quotient(a, b) if _is_series(last) else a / b[:1]
            case "integer_pow":
                return self.algebra.power(a, operation.options["y"])
            case "pow" if _is_series(last):
                program = trace(lambda base, exponent: jnp.exp(exponent * jnp.log(base)), a[0], b[0]).sliced()
                (result,) = self.run(program, [PowerSeries(a), PowerSeries(b)], order)
                return result.coefficients
        exponent = b[0].max()
        is_whole = np.ptp(b[0]) == 0 and exponent % 1 == 0 and abs(exponent) <= _MAX_WHOLE_EXPONENT
        return self.algebra.power(a, int(exponent)) if is_whole else None

    def _by_chain_rule(self, order: int, operation: Operation, operands: list[Value]) -> Value | list[Value]:
        """The results y from their values at the centre, and Dy = g'(u) Du."""
        centres = [operand.coefficients[0] if _is_series(operand) else operand for operand in operands]
        values = _on_constants(operation, centres)
        _require_smooth(self.algebra, operation, operands)
        if _is_locally_constant(operation):
            return values
        derivatives = self._euler_derivatives(order, operation, operands, centres)
        results = [
            PowerSeries(self.algebra.constant(value) + self.algebra.over_degree(derivative))
            for value, derivative in zip(jax.tree.leaves(values), derivatives, strict=True)
        ]
        return results if operation.primitive.multiple_results else results[0]

    def _euler_derivatives(
        self, order: int, operation: Operation, operands: list[Value], centres: list[np.ndarray]
    ) -> list[Coefficients]:
        """Dy for each of the operation's results."""
        varying = tuple(position for position, operand in enumerate(operands) if _is_series(operand))
        tangents = [self.algebra.times_degree(operands[position].coefficients) for position in varying]
        if operation.has(Trait.PIECEWISE_LINEAR | Trait.BILINEAR):  # g' is constant near the centre.
            return jax.vmap(functools.partial(_jvp, operation, varying, centres))(tangents)
        if order == 0:
            return [self.algebra.constant(np.zeros(result.shape)) for result in operation.types]
        rule = self._derivative_rule(operation, varying, centres)
        derivatives = self.run(rule, [*operands, *map(PowerSeries, tangents)], order - 1)
        return [_coefficients(self.algebra, derivative) for derivative in derivatives]

    def _derivative_rule(self, operation: Operation, varying: tuple[int, ...], centres: list[np.ndarray]) -> Program:
        """The program from the operands and the tangents of those `varying` to the results' tangents."""
        called_function = id(operation.options.get("call_jaxpr"))
        key = (operation.primitive, str(operation.options), called_function, varying, tuple(map(np.shape, centres)))
        if key not in self.rules:
            tangents = [centres[position] for position in varying]
            rule = trace(functools.partial(_jvp, operation, varying), centres, tangents).sliced()
            self.rules[key] = (operation, rule)  # Keeping the operation stops any other from taking the id in the key.
        _, rule = self.rules[key]
        return rule


def _is_series(value: Value) -> bool:
    return isinstance(value, PowerSeries)


def _coefficients(algebra: SeriesAlgebra, value: Value) -> Coefficients:
    return value.coefficients if _is_series(value) else algebra.constant(value)


def _broadcast(algebra: SeriesAlgebra, value: Value, shape: tuple[int, ...]) -> Coefficients:
    """The coefficients of `value` broadcast to `shape`."""
    terms_last = np.moveaxis(_coefficients(algebra, value), 0, -1)
    return np.moveaxis(np.broadcast_to(terms_last, (*shape, len(algebra.degrees))), -1, 0)


def _on_constants(operation: Operation, operands: Sequence[Any]) -> Any:
    return jax.tree.map(np.asarray, perform(operation, operands))


def _jvp(operation: Operation, varying: tuple[int, ...], operands: list[Any], tangents: list[Any]) -> list[Any]:
    """The tangents of an operation's results, from those of its operands at the positions `varying`."""

    def of_varying(*values: Any) -> list[Any]:
        replaced = dict(zip(varying, values, strict=True))
        arguments = [replaced.get(position, operand) for position, operand in enumerate(operands)]
        return jax.tree.leaves(perform(operation, arguments))

    _, result_tangents = jax.jvp(of_varying, [operands[position] for position in varying], tangents)
    return result_tangents


def _without_common_zeros(a: Coefficients, b: Coefficients) -> tuple[Coefficients, Coefficients]:
    """Cancels the power of the one input that a numerator and a denominator share. The last terms become unknown."""
    while len(a) > 1 and not a[0].any() and not b[0].any():
        unknown = np.full_like(a[:1], np.nan)
        a = np.concatenate([a[1:], unknown])
        b = np.concatenate([b[1:], unknown])
    return a, b


def _is_locally_constant(operation: Operation) -> bool:
    gives_reals = all(result.dtype.kind == "f" for result in operation.types)
    return not gives_reals or operation.has(Trait.STAIRCASE) or operation.name in ("sign", "stop_gradient")


def _require_smooth(algebra: SeriesAlgebra, operation: Operation, operands: list[Value]) -> None:
    """Refuses an operation that switches from one formula to another exactly at the centre."""
    name = operation.name
    if operation.has(Trait.COMPARISON) or name in ("eq", "ne", "max", "min"):
        a, b = (_broadcast(algebra, operand, operation.types[0].shape) for operand in operands)
        argument = a - b
        at_switch = argument[0] == 0
    elif name == "rem":
        argument = algebra.quotient(*(_broadcast(algebra, operand, operation.types[0].shape) for operand in operands))
        at_switch = argument[0] % 1 == 0
    elif name in _STAIR_OFFSETS:
        argument = operands[0].coefficients
        at_switch = (argument[0] + _STAIR_OFFSETS[name]) % 1 == 0
    elif name in ("abs", "sign"):
        argument = operands[0].coefficients
        at_switch = argument[0] == 0
    else:
        return
    varies = argument[1:].any(axis=0)
    if np.any(at_switch & varies):
        raise ValueError("The function has a corner or a jump at the centre, so no Taylor series. Move centre.")
