"""From syntax trees to functions. Constant parts are worked out once, with NumPy; JAX is imported for the rest."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oscjax.core.checks import nearest
from oscjax.equations.syntax import Node, fail, parse

Scope = Mapping[str, Any]
Term = float | Callable[[Scope], Any]

CONSTANTS = {"pi": math.pi, "π": math.pi}
_PLAIN = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "arcsinh", "arccosh", "arctanh"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "cbrt", "abs", "sign", "floor", "ceil"),
)


def _erf(xp: Any, x: Any) -> Any:
    import jax

    return np.vectorize(math.erf)(x) if xp is np else jax.lax.erf(x * 1.0)


# Each function's number of arguments, and its definition in terms of `xp`, which is NumPy or jax.numpy.
FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, functools.partial(lambda name, xp, x: getattr(xp, name)(x), name)) for name in _PLAIN},
    "ln": (1, lambda xp, x: xp.log(x)),
    "sec": (1, lambda xp, x: 1 / xp.cos(x)),
    "csc": (1, lambda xp, x: 1 / xp.sin(x)),
    "cot": (1, lambda xp, x: 1 / xp.tan(x)),
    "sech": (1, lambda xp, x: 1 / xp.cosh(x)),
    "erf": (1, _erf),
    "heaviside": (1, lambda xp, x: xp.where(x >= 0, 1.0, 0.0)),
    "atan2": (2, lambda xp, y, x: xp.atan2(y, x)),
    "min": (2, lambda xp, a, b: xp.minimum(a, b)),
    "max": (2, lambda xp, a, b: xp.maximum(a, b)),
    "mod": (2, lambda xp, a, b: a - b * xp.floor(a / b)),
    "where": (3, lambda xp, test, a, b: xp.where(test, a, b)),
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow}
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def value_of(term: Term, scope: Scope) -> Any:
    """A term's value, given those of its names."""
    return term(scope) if callable(term) else term


@dataclasses.dataclass(frozen=True)
class Builder:
    """Turns nodes of `text` into terms. `resolve` gives the term for a name, or None for a constant or a function."""

    text: str
    resolve: Callable[["Builder", Node], Term | None]

    def term(self, node: Node) -> Term:
        """A number where `node` is constant, and otherwise a function of a scope."""
        if isinstance(node.value, float):
            return node.value
        if isinstance(node.value, str):
            found = self.resolve(self, node)
            return self._builtin(node, node.value) if found is None else found
        operators = node.value
        assert isinstance(operators, tuple)
        if operators[0] not in _ARITHMETIC:
            fail(self.text, node.at, "A comparison can only be the first argument of where(a > b, x, y).")
        parts = [self.term(part) for part in node.args]
        if len(parts) == 1:
            return self._apply(node, lambda xp, x: -x, parts)
        power = parts[1]
        if operators == ("^",) and isinstance(power, float) and power.is_integer() and abs(power) <= 1000:
            return self._apply(node, lambda xp, x: x ** int(power), parts[:1])  # Smooth at 0 and for x < 0.

        def chain(xp: Any, total: Any, *rest: Any) -> Any:
            for sign, value in zip(operators, rest, strict=True):
                total = _ARITHMETIC[sign](total, value)
            return total

        return self._apply(node, chain, parts)

    def _test(self, node: Node) -> Term:
        signs = node.value
        if not isinstance(signs, tuple) or signs[0] in _ARITHMETIC:
            fail(self.text, node.at, "Expected a comparison, as in where(t > 1, x, y).")
        if signs[0] in "&|":
            join = operator.and_ if signs[0] == "&" else operator.or_
            tests = [self._test(part) for part in node.args]
            return lambda scope: functools.reduce(join, [value_of(test, scope) for test in tests])
        parts = [self.term(part) for part in node.args]

        def compare(scope: Scope) -> Any:
            values = [value_of(part, scope) for part in parts]
            return functools.reduce(operator.and_, map(operator.call, map(_COMPARISONS.get, signs), values, values[1:]))  # type: ignore[arg-type]

        return compare

    def _builtin(self, node: Node, name: str) -> Term:
        if node.primes:
            fail(self.text, node.at, f"{name} is not an unknown, so it takes no prime.")
        if not node.args:
            if name not in CONSTANTS:
                fail(self.text, node.at, no_value(name))
            return CONSTANTS[name]
        if name not in FUNCTIONS:
            close = nearest(name, FUNCTIONS)
            fail(self.text, node.at, f"{name} is not a function. For a product, write {name}*(...). {close}")
        count, function = FUNCTIONS[name]
        if len(node.args) != count:
            fail(self.text, node.at, f"{name} takes {count} argument{'s' * (count > 1)}, not {len(node.args)}.")
        first = self._test(node.args[0]) if name == "where" else self.term(node.args[0])
        return self._apply(node, function, [first, *map(self.term, node.args[1:])])

    def _apply(self, node: Node, function: Callable[..., Any], parts: list[Term]) -> Term:
        if any(map(callable, parts)):
            return lambda scope: function(scope["xp module"], *[value_of(part, scope) for part in parts])
        with np.errstate(all="ignore"):
            value = float(function(np, *map(np.float64, parts)))  # type: ignore[arg-type]
        if not math.isfinite(value):
            fail(self.text, node.at, f"This part works out to {value}.")
        return value


def scope_of(values: Mapping[str, Any], *numbers: Any) -> Scope:
    """A scope with `values`. It computes with NumPy if they and `numbers` allow, which needs no compilation."""
    plain = all(isinstance(value, float | int | np.generic | np.ndarray) for value in (*values.values(), *numbers))
    if plain:
        return {**{name: np.float64(value) for name, value in values.items()}, "xp module": np}
    import jax.numpy as jnp

    return {**values, "xp module": jnp}


def no_value(name: str) -> str:
    """The message for a name that nothing defines."""
    if name == "e":
        return "e has no value. For the exponential, write exp(x)."
    if name in FUNCTIONS:
        return f"{name} has no value. For the function, write {name}(...)."
    return f"{name} has no value."


def constant(text: str) -> float:
    """The value of a formula without names.

    >>> constant("-2^2 + 3*pi/pi")
    -1.0
    """
    statements = parse(text)
    if len(statements) != 1 or len(statements[0]) != 1:
        raise ValueError(f"Expected a number, but found {text!r}.")
    return float(value_of(Builder(text, lambda builder, node: None).term(statements[0][0]), scope_of({})))
