"""Equations, conditions and formulas as text, turned into the functions that a Python user would write."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax.numpy as jnp

from oscjax.equations.derivatives import Stub, d
from oscjax.equations.formulas import CONSTANTS, FUNCTIONS, Builder, Scope, Term, scope_of, value_of
from oscjax.equations.syntax import Node, fail, parse, walk

MAX_ORDER = 12


@dataclasses.dataclass(frozen=True, eq=False)
class Relations:
    """Statements as a function of the unknowns, the coordinates in `axes` and the parameters, giving left - right.

    `movable` says whether a parameter decides where some unknown is taken.
    """

    text: str
    unknowns: tuple[str, ...]
    axes: tuple[str, ...]
    parameters: tuple[str, ...]
    sides: tuple[tuple[Term, Term], ...]
    movable: bool

    def __call__(self, *args: Any) -> list[Any]:
        count = len(self.unknowns)
        fields, params = dict(zip(self.unknowns, args, strict=False)), args[-1]
        values = dict(zip(self.axes, args[count:-1], strict=True)) | {name: params[name] for name in self.parameters}
        plain = [0.0 if isinstance(field, Stub) and field.plain else field for field in fields.values()]
        scope = {**scope_of(values, *plain), **fields}
        return [value_of(left, scope) - value_of(right, scope) for left, right in self.sides]

    def __repr__(self) -> str:
        return repr(self.text)


@functools.lru_cache(maxsize=256)
def unknowns_of(equation: str, axes: tuple[str, ...], params: tuple[str, ...]) -> tuple[str, ...]:
    """The names that `equation` differentiates, in order of first appearance."""
    found: dict[str, None] = {}
    for node in (node for sides in parse(equation) for side in sides for node in walk(side)):
        if isinstance(node.value, str):
            name, along = _derivative(equation, node, axes, params)
            if along and name in (*axes, *params):
                what = "an axis of the domain" if name in axes else "a parameter"
                fail(equation, node.at, f"{name} is {what}, so it cannot also be an unknown.")
            if along:
                found[name] = None
    if not found:
        how = f"y' or y_{axes[0]}" if len(axes) == 1 else f"u_{axes[0]}"
        raise ValueError(f"The equation has no derivative along {', '.join(axes)}. Write derivatives as {how}.")
    return tuple(found)


@functools.lru_cache(maxsize=256)
def relations(
    text: str, unknowns: tuple[str, ...], axes: tuple[str, ...], params: tuple[str, ...], conditions: bool
) -> Relations:
    """Reads equations, or `conditions`, whose unknowns must say where they are taken."""
    used: dict[str, None] = {}
    placing: set[Any] = set()

    def resolve(builder: Builder, node: Node) -> Term | None:
        name, along = _derivative(text, node, axes, params)
        if name in unknowns and not (node.args and not along and not conditions and name in FUNCTIONS):
            if (conditions or node.args) and len(node.args) != len(axes):
                example = f"{name}({', '.join(['0', *axes[1:]])})"
                fail(text, node.at, f"Give {name} one coordinate for each of {', '.join(axes)}, as in {example}.")
            placing.update(inner.value for part in node.args for inner in walk(part))
            point = [builder.term(part) for part in node.args or [Node("name", axis) for axis in axes]]
            return lambda scope: d(scope[name], *along)(*[value_of(part, scope) for part in point])
        if along:
            fail(text, node.at, f"{name} is not an unknown of the equation, whose unknowns are {', '.join(unknowns)}.")
        if node.args or (name in CONSTANTS and name not in (*axes, *params)):
            return None
        if name in axes and conditions and len(axes) == 1:
            fail(text, node.at, f"A condition holds at given points, so it cannot depend on {name}.")
        if name not in axes:
            used[name] = None
        return lambda scope: scope[name]

    builder, sides = Builder(text, resolve), []
    for statement in parse(text):
        terms = [builder.term(side) for side in statement]
        if conditions and len(terms) == 1:
            fail(text, statement[0].at, "A condition needs an '=', as in y(0) = 1.")
        sides += list(itertools.pairwise(terms)) or [(terms[0], 0.0)]
    coordinates = () if conditions and len(axes) == 1 else axes
    return Relations(text, unknowns, coordinates, tuple(used), tuple(sides), not placing.isdisjoint(used))


def formula(text: str, inputs: Sequence[str], params: Mapping[str, float] | None = None) -> Callable[..., Any]:
    """A JAX function of `inputs`, by position, from text. Formulas separated by `;` give a last axis of outputs.

    >>> float(formula("a*x^2 + y", ["x", "y"], {"a": 2})(3.0, 1.0))
    19.0
    """
    values, names = dict(params or {}), tuple(inputs)

    def resolve(builder: Builder, node: Node) -> Term | None:
        name = str(node.value)
        if node.args or node.primes or name not in (*names, *values):
            return None
        return (lambda scope: scope[name]) if name in names else float(values[name])

    statements = parse(text)
    if not statements or any(len(sides) > 1 for sides in statements):
        raise ValueError(f"Expected a formula such as x^2 + sin(x), with no '=', but found {text!r}.")
    terms = [Builder(text, resolve).term(sides[0]) for sides in statements]

    def function(*args: Any) -> Any:
        arrays = jnp.broadcast_arrays(*(jnp.asarray(arg, jnp.result_type(arg, float)) for arg in args))
        scope: Scope = scope_of(dict(zip(names, arrays, strict=True)))
        outputs = [jnp.broadcast_to(value_of(term, scope), arrays[0].shape) for term in terms]
        return outputs[0] if len(outputs) == 1 else jnp.stack(outputs, axis=-1)

    function.inputs = names  # type: ignore[attr-defined]
    return function


def _derivative(text: str, node: Node, axes: tuple[str, ...], params: Collection[str]) -> tuple[str, tuple[str, ...]]:
    """A name without its subscript, and the axes along which its subscript and primes differentiate it."""
    name = str(node.value)
    base, _, subscript = name.rpartition("_")
    along: tuple[str, ...] = ()
    if base and subscript and set(subscript) <= set(axes) and not {name, base} & {*params, *axes}:
        name, along = base, tuple(subscript)
    if node.primes and len(axes) > 1:
        fail(text, node.at, f"With several axes a prime is ambiguous: write {name}_{axes[0]} or {name}_{axes[1]}.")
    if len(along) + node.primes > MAX_ORDER:
        fail(text, node.at, f"The limit for the order of a derivative is {MAX_ORDER}.")
    return name, along + axes[:1] * node.primes
