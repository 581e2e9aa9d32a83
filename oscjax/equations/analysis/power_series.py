"""Taylor-mode differentiation: a JAX function is run on truncated power series in place of numbers, in NumPy.

Products, quotients and linear operations act on the coefficients directly. Any other operation y = g(u) follows from
its own JAX derivative rule: with D the operator that multiplies each term by its degree, Dy = g'(u) Du, where g' is
needed to one order less than y. So whatever JAX differentiates has a series, with no table of functions to keep.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.equations.analysis.code import Operation, perform
from oscjax.equations.analysis.primitives import Trait, names_with
from oscjax.equations.analysis.programs import Program, trace

MOST_PRODUCTS = 3_000_000
_MOST_OPERATIONS = 200_000


@dataclasses.dataclass(frozen=True)
class Series:
    """`[terms, ...]` coefficients. The first is the value at the centre."""

    terms: np.ndarray


def expand(function: Callable[..., Any], centre: np.ndarray, steps: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """`[terms, ...]`: the coefficients of `function(*(centre + steps * u))` on the powers `exponents` of u.

    >>> expand(jnp.exp, np.zeros(1), np.ones(1), np.arange(4)[:, None]).round(3).tolist()
    [1.0, 1.0, 0.5, 0.167]
    """
    algebra = _Algebra(exponents)
    degrees = algebra.degrees
    inputs = [
        Series(at * (degrees == 0) + step * ((degrees == 1) & (powers == 1)))
        for at, step, powers in zip(centre, steps, exponents.T, strict=True)
    ]
    with np.errstate(all="ignore"):
        (value,) = algebra.run(trace(function, *centre).sliced(), inputs, int(degrees.max()))
    return algebra.terms(value)


class _Algebra:
    """Arithmetic on series with these exponents, which are sorted by total degree."""

    def __init__(self, exponents: np.ndarray) -> None:
        self.degrees = exponents.sum(axis=1)
        self.order, self.budget = int(self.degrees.max()), _MOST_OPERATIONS
        partners = np.searchsorted(self.degrees, self.order - self.degrees, "right")
        if partners.sum() > MOST_PRODUCTS:
            raise ValueError(f"A product of two such series has more than {MOST_PRODUCTS:,} terms. Lower order.")
        left = np.repeat(np.arange(len(exponents)), partners)
        right = np.concatenate([np.arange(count) for count in partners])
        keys = exponents.astype(np.uint64) @ np.random.default_rng(0).integers(
            1 << 63, size=exponents.shape[1], dtype=np.uint64
        )
        by_key = keys.argsort()  # A key is linear in the exponents, so a product's key is the sum of its factors'.
        target = by_key[np.searchsorted(keys[by_key], keys[left] + keys[right])]
        grouped = target.argsort(kind="stable")
        self.left, self.right = left[grouped], right[grouped]
        self.starts = np.searchsorted(target[grouped], np.arange(len(exponents) + 1))
        self.rules: dict[Any, tuple[Operation, Program]] = {}

    def terms(self, value: Any) -> np.ndarray:
        """The coefficients of a series or of a constant."""
        if isinstance(value, Series):
            return value.terms
        return np.multiply.outer(self.degrees == 0, np.asarray(value, float))

    def run(self, program: Program, operands: Sequence[Any], order: int) -> list[Any]:
        """The outputs of `program`, right up to `order`."""
        return program(*operands, run=functools.partial(self.apply, order))

    def apply(self, order: int, operation: Operation, operands: list[Any]) -> Any:
        """One operation on series and constants."""
        name, varying = operation.primitive.name, [isinstance(operand, Series) for operand in operands]
        if not any(varying):
            return jax.tree.map(np.asarray, perform(operation, operands))
        self.budget -= 1
        if operation.has(Trait.CONTROL_FLOW) or self.budget < 0:
            raise ValueError(f"Taylor mode cannot follow the function's {name} this far. Use method='polynomial'.")
        if name in ("add", "add_any", "sub", "neg", "mul", "div", "square", "integer_pow", "pow"):
            arrays = [self.spread(operand, operation.types[0].shape) for operand in operands]
            if (terms := self.arithmetic(order, operation, arrays, varying)) is not None:
                return Series(terms)
        if name == "dot_general" and all(varying):
            left, right = map(self.terms, operands)
            return Series(self.product(left, right, jax.vmap(lambda *pair: perform(operation, pair))))
        centres = [operand.terms[0] if isinstance(operand, Series) else operand for operand in operands]
        values = jax.tree.map(np.asarray, perform(operation, centres))
        self.require_smooth(name, operands)
        if (
            operation.has(Trait.STAIRCASE)
            or name in ("sign", "stop_gradient")
            or any(result.dtype.kind != "f" for result in operation.types)
        ):
            return values
        tails = self.tails(order, operation, operands, centres)
        found = [Series(tail + self.terms(value)) for tail, value in zip(tails, jax.tree.leaves(values), strict=True)]
        return found if operation.primitive.multiple_results else found[0]

    def tails(self, order: int, operation: Operation, operands: list[Any], centres: list[Any]) -> list[np.ndarray]:
        """The results of an operation, less their values at the centre."""
        places = [place for place, operand in enumerate(operands) if isinstance(operand, Series)]

        def derivative(point: list[Any], tangents: list[Any]) -> list[Any]:
            def on(*varied: Any) -> list[Any]:
                changed = dict(zip(places, varied, strict=True))
                return jax.tree.leaves(perform(operation, [changed.get(*fixed) for fixed in enumerate(point)]))

            return jax.jvp(on, [point[place] for place in places], tangents)[1]

        def by_degree(terms: Any, factors: np.ndarray) -> np.ndarray:
            return np.where(self.degrees > 0, np.asarray(terms).T * factors, 0).T

        tangents = [by_degree(operands[place].terms, self.degrees) for place in places]
        if operation.has(Trait.PIECEWISE_LINEAR | Trait.BILINEAR):
            slopes = jax.vmap(functools.partial(derivative, centres))(tangents)
        elif order == 0:
            slopes = [self.terms(np.zeros(result.shape)) for result in operation.types]
        else:
            key = (
                operation.primitive,
                str(operation.options),
                id(operation.options.get("call_jaxpr")),
                tuple(places),
                tuple(map(np.shape, centres)),
            )
            if key not in self.rules:  # The operation is kept too, so that no other can take the id in the key.
                self.rules[key] = operation, trace(derivative, centres, [centres[place] for place in places]).sliced()
            found = self.run(self.rules[key][1], [*operands, *map(Series, tangents)], order - 1)
            slopes = [self.terms(slope) for slope in found]
        return [by_degree(slope, 1 / np.maximum(self.degrees, 1)) for slope in slopes]

    def spread(self, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        """The coefficients of `value`, broadcast to `shape`."""
        terms = self.terms(value)
        aligned = terms.reshape(len(terms), *[1] * (len(shape) + 1 - terms.ndim), *terms.shape[1:])
        return np.broadcast_to(aligned, (len(terms), *shape))

    def arithmetic(self, order: int, operation: Operation, arrays: list[np.ndarray], varying: list[bool]) -> Any:
        """The coefficients of the result, or None for a power that is left to its derivative rule."""
        a, b = arrays[0], arrays[-1]
        match operation.primitive.name:
            case "add" | "add_any":
                return a + b
            case "sub":
                return a - b
            case "neg":
                return -a
            case "mul" | "square":
                return self.product(a, b) if all(varying) else a * b[:1] if varying[0] else a[:1] * b
            case "div":
                while len(a) == order + 1 > 1 and not a[0].any() and not b[0].any():  # 0/0 costs the last term.
                    a, b = (np.concatenate([terms[1:], np.nan * terms[:1]]) for terms in (a, b))
                return self.quotient(a, b) if varying[1] else a / b[:1]
            case "integer_pow":
                return self.power(a, operation.options["y"])
        if varying[1]:
            program = trace(lambda base, power: jnp.exp(power * jnp.log(base)), a[0], b[0]).sliced()
            return self.run(program, [Series(a), Series(b)], order)[0].terms
        whole = np.ptp(b[0]) == 0 and b[0].max() % 1 == 0 and abs(b[0].max()) <= 1e6
        return self.power(a, int(b[0].max())) if whole else None

    def product(self, a: np.ndarray, b: np.ndarray, times: Callable[..., Any] = np.multiply) -> np.ndarray:
        return np.add.reduceat(np.asarray(times(a[self.left], b[self.right])), self.starts[:-1])

    def quotient(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Solves b q = a, one degree at a time."""
        q = np.zeros(a.shape)
        for degree in range(self.order + 1):
            first, last = np.searchsorted(self.degrees, [degree, degree + 1])
            pairs = slice(self.starts[first], self.starts[last])
            known = np.add.reduceat(b[self.left[pairs]] * q[self.right[pairs]], self.starts[first:last] - pairs.start)
            q[first:last] = (a[first:last] - known) / b[:1]
        return q

    def power(self, a: np.ndarray, exponent: int) -> np.ndarray:
        total = one = self.terms(np.ones(a.shape[1:]))
        for bit in f"{abs(exponent):b}":
            total = self.product(total, total)
            total = self.product(total, a) if bit == "1" else total
        return self.quotient(one, total) if exponent < 0 else total

    def require_smooth(self, name: str, operands: list[Any]) -> None:
        """Refuses an operation that switches from one formula to another exactly at the centre."""
        if name in names_with(Trait.COMPARISON) or name in ("eq", "ne", "max", "min", "rem"):
            shape = np.broadcast_shapes(*(self.terms(operand).shape[1:] for operand in operands))
            a, b = (self.spread(operand, shape) for operand in operands)
            gap = self.quotient(a, b) if name == "rem" else a - b
        elif name in ("abs", "sign", "floor", "ceil", "round"):
            gap = operands[0].terms
        else:
            return
        distance = (gap[0] + 0.5 * (name == "round")) % 1 if name in ("rem", "floor", "ceil", "round") else gap[0]
        if np.any((distance == 0) & gap[1:].any(axis=0)):
            raise ValueError("The function has a corner or a jump at the centre, so no Taylor series. Move centre.")
