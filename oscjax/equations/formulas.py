"""From syntax trees to functions. Constant parts are worked out once, with NumPy; JAX is imported for the rest.

Functions of the syntax are defined in terms of `xp`, which is NumPy or `jax.numpy`.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oscjax.core.checks import nearest
from oscjax.core.formatting import counted
from oscjax.equations.reading import with_exponentials
from oscjax.equations.syntax import EQUALS, MISPLACED_COMPARISON, parse
from oscjax.equations.trees import Node, Statement, fail
from oscjax.equations.vocabulary import CONSTANTS, IMPULSES, INFINITIES, Vocabulary

_ONLY_OF_REALS = ("erf", "heaviside", "atan2", "min", "max", "mod", "floor", "ceil", "cbrt")

# A whole exponent up to this is done by multiplication, which is smooth at zero and real for a negative base.
_MAX_WHOLE_EXPONENT = 1000
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow}
_INEQUALITIES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LOGIC = {"&": operator.and_, "|": operator.or_}
_NAMED_AS_IN_NUMPY = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "arcsinh", "arccosh", "arctanh"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "cbrt", "abs", "sign", "floor", "ceil"),
    *("conj", "real", "imag"),
)


class Scope(NamedTuple):
    """The value of each name, and the module that computes with them."""

    values: Mapping[str, Any]
    xp: ModuleType


Expression: TypeAlias = float | Callable[[Scope], Any]  # A part of a formula. A constant part is its number.
Comparison: TypeAlias = Callable[[str, Expression, Expression, Scope], Any]  # From a sign and its two sides.


class Builtin(NamedTuple):
    """A function of the syntax: how many arguments it takes, and its `definition(xp, *arguments)`."""

    arity: int
    definition: Callable[..., Any]


def _as_in_numpy(name: str) -> Builtin:
    return Builtin(1, lambda xp, x: getattr(xp, name)(x))


def _erf(xp: ModuleType, x: Any) -> Any:
    if xp is np:
        return np.vectorize(math.erf)(x)
    import jax

    return jax.lax.erf(x * 1.0)  # It takes no integers.


def _delta(x: Any) -> Any:
    from oscjax.equations.dirac import delta

    return delta(x)


FUNCTIONS: dict[str, Builtin] = {
    **{name: _as_in_numpy(name) for name in _NAMED_AS_IN_NUMPY},
    "ln": _as_in_numpy("log"),
    "sec": Builtin(1, lambda xp, x: 1 / xp.cos(x)),
    "csc": Builtin(1, lambda xp, x: 1 / xp.sin(x)),
    "cot": Builtin(1, lambda xp, x: 1 / xp.tan(x)),
    "sech": Builtin(1, lambda xp, x: 1 / xp.cosh(x)),
    "erf": Builtin(1, _erf),
    "heaviside": Builtin(1, lambda xp, x: xp.where(x >= 0, 1.0, 0.0)),
    "atan2": Builtin(2, lambda xp, y, x: xp.atan2(y, x)),
    "min": Builtin(2, lambda xp, a, b: xp.minimum(a, b)),
    "max": Builtin(2, lambda xp, a, b: xp.maximum(a, b)),
    "mod": Builtin(2, lambda xp, a, b: a - b * xp.floor(a / b)),
    "where": Builtin(3, lambda xp, test, a, b: xp.where(test, a, b)),
}


def value_of(expression: Expression, scope: Scope) -> Any:
    """An expression's value, given those of its names."""
    return expression(scope) if callable(expression) else expression


def given_number(value: complex) -> Expression:
    """The expression for a number. Only a real one is worked out beforehand."""
    return (lambda scope: complex(value)) if np.iscomplexobj(value) else float(value.real)


def scope_of(values: Mapping[str, Any], *, needs_jax: bool = False) -> Scope:
    """A scope with `values`. If they allow, it computes with NumPy, which needs no compilation."""
    are_plain = all(isinstance(value, float | int | complex | np.generic | np.ndarray) for value in values.values())
    if are_plain and not needs_jax:
        return Scope({name: _in_numpy(value) for name, value in values.items()}, np)
    import jax.numpy as jnp

    return Scope(values, jnp)


def _in_numpy(value: Any) -> Any:
    return np.complex128(value) if np.iscomplexobj(value) else np.float64(value)


@dataclasses.dataclass(frozen=True)
class Builder:
    """Turns nodes of `text` into expressions.

    `resolve` gives the expression for a name, or None for one that is left to `CONSTANTS` and `FUNCTIONS`.
    """

    text: str
    resolve: Callable[["Builder", Node], Expression | None]

    def expression(self, node: Node) -> Expression:
        """A number where `node` is constant, and otherwise a function of a scope."""
        if isinstance(node.value, str):
            resolved = self.resolve(self, node)
            return self._builtin(node, node.value) if resolved is None else resolved
        if isinstance(node.value, tuple):
            return self._arithmetic(node, node.value)
        return node.value

    def _arithmetic(self, node: Node, operators: tuple[str, ...]) -> Expression:
        if operators[0] not in _ARITHMETIC:
            fail(self.text, node.at, MISPLACED_COMPARISON)
        operands = [self.expression(argument) for argument in node.args]
        if len(operands) == 1:
            return self._applied(node, lambda xp, x: -x, operands)
        exponent = _whole_exponent(operands[1]) if operators == ("^",) else None
        if exponent is not None:
            return self._applied(node, lambda xp, x: x**exponent, operands[:1])

        def from_the_left(xp: ModuleType, total: Any, *rest: Any) -> Any:
            for sign, value in zip(operators, rest, strict=True):
                total = _ARITHMETIC[sign](total, value)
            return total

        return self._applied(node, from_the_left, operands)

    def test(self, node: Node, example: str = "where(t > 1, x, y)", compare: Comparison | None = None) -> Expression:
        """The function of a scope that says whether `node` holds. `compare` takes the place of plain inequalities."""
        signs = node.value
        if node.kind == "boundary" and compare:
            return lambda scope: np.True_
        if not isinstance(signs, tuple) or signs[0] in _ARITHMETIC or not (compare or EQUALS not in signs):
            fail(self.text, node.at, f"Expected a comparison, as in {example}.")
        if signs[0] in _LOGIC:
            tests = [self.test(argument, example, compare) for argument in node.args]
            return lambda scope: functools.reduce(_LOGIC[signs[0]], [value_of(test, scope) for test in tests])
        operands = [self._real(argument, "A comparison") for argument in node.args]
        holds = compare or _holds_plainly

        def all_hold(scope: Scope) -> Any:
            pairs = zip(signs, itertools.pairwise(operands), strict=True)
            return functools.reduce(operator.and_, [holds(sign, left, right, scope) for sign, (left, right) in pairs])

        return all_hold

    def _builtin(self, node: Node, name: str) -> Expression:
        if node.kind == "boundary":
            fail(self.text, node.at, "The boundary is a place, and has no value.")
        if node.kind == "derivative":
            fail(self.text, node.at, "Only an equation or a condition can hold a derivative.")
        if node.primes:
            fail(self.text, node.at, f"{name} is not an unknown, so it takes no prime.")
        if not node.args:
            if name not in CONSTANTS:
                fail(self.text, node.at, no_value(name))
            return CONSTANTS[name]
        if name in IMPULSES:
            return self._delta(node, name)
        if name not in FUNCTIONS:
            hint = nearest(name, FUNCTIONS)
            fail(self.text, node.at, f"{name} is not a function. For a product, write {name}*(...). {hint}")
        function = FUNCTIONS[name]
        if len(node.args) != function.arity:
            fail(self.text, node.at, f"{name} takes {counted(function.arity, 'argument')}, not {len(node.args)}.")
        if name in _ONLY_OF_REALS:
            return self._applied(node, function.definition, [self._real(argument, name) for argument in node.args])
        first = self.test(node.args[0]) if name == "where" else self.expression(node.args[0])
        return self._applied(node, function.definition, [first, *map(self.expression, node.args[1:])])

    def _delta(self, node: Node, name: str) -> Expression:
        if len(node.args) != 1:
            fail(self.text, node.at, f"{name} takes 1 argument. At a point of two axes, write {name}(x)*{name}(y).")
        argument = self._real(node.args[0], name)
        if not callable(argument):
            fail(self.text, node.at, f"The argument of a delta function must vary. For a product, write {name}*(...).")
        return lambda scope: _delta(argument(scope))

    def _real(self, node: Node, user: str) -> Expression:
        """An expression that must not be complex. JAX would order complex numbers as a dictionary does."""
        expression = self.expression(node)

        def checked(scope: Scope) -> Any:
            value = value_of(expression, scope)
            if np.iscomplexobj(value):
                fail(self.text, node.at, f"{user} takes real values, but this is complex. Use real(...) or abs(...).")
            return value

        return checked if callable(expression) else expression

    def _applied(self, node: Node, function: Callable[..., Any], operands: Sequence[Expression]) -> Expression:
        """`function(xp, *operands)`, worked out now if the operands are constant."""
        numbers = [np.float64(operand) for operand in operands if not callable(operand)]
        if len(numbers) < len(operands):
            return lambda scope: function(scope.xp, *[value_of(operand, scope) for operand in operands])
        with np.errstate(all="ignore"):
            value = float(function(np, *numbers))
        if not math.isfinite(value):
            fail(self.text, node.at, f"This part works out to {value}.")
        return value


def _holds_plainly(sign: str, left: Expression, right: Expression, scope: Scope) -> Any:
    return _INEQUALITIES[sign](value_of(left, scope), value_of(right, scope))


def _whole_exponent(exponent: Expression) -> int | None:
    if isinstance(exponent, float) and exponent.is_integer() and abs(exponent) <= _MAX_WHOLE_EXPONENT:
        return int(exponent)
    return None


def no_value(name: str) -> str:
    """The message for a name that nothing defines."""
    if name == "e":
        return "e has no value. For Euler's number, write exp(1)."
    if name in ("i", "j"):
        return f"{name} has no value. In an equation, the imaginary unit is i or 1j."
    if name in INFINITIES:
        return f"{name} has no value. Infinity can only be a place, as in y(inf) = 0, and a coefficient cannot be inf."
    if name in FUNCTIONS:
        return f"{name} has no value. For the function, write {name}(...)."
    return f"{name} has no value."


def parse_formulas(text: str, names: Iterable[str]) -> list[Statement]:
    """Parses a text in which only `names` have values, so that e is Euler's number and ax may be a product."""
    vocabulary = Vocabulary(values=tuple(names), functions=tuple(FUNCTIONS), is_closed=True)
    statements = parse(text, vocabulary)
    return statements if "e" in vocabulary.known else [tuple(map(with_exponentials, sides)) for sides in statements]


def constant(text: str, values: Mapping[str, complex] | None = None) -> Any:
    """The value of a formula without other names than those of `values`. It is a float, unless one of them is complex.

    >>> constant("-2^2 + 3*pi/pi"), constant("(1 + 2i)/2", {"i": 1j})
    (-1.0, (0.5+1j))
    """
    known = {name: given_number(value) for name, value in (values or {}).items()}
    statements = parse_formulas(text, known)
    if len(statements) != 1 or len(statements[0]) != 1:
        raise ValueError(f"Expected a number, but found {text!r}.")
    expression = Builder(text, lambda builder, node: known.get(str(node.value))).expression(statements[0][0])
    return np.asarray(value_of(expression, scope_of({}))).item()
