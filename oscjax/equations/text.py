"""Equations, conditions and formulas as text, turned into the functions that a Python user would write."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from oscjax.core.arrays import AnyArray
from oscjax.equations.derivatives import Stub, d
from oscjax.equations.formulas import CONSTANTS, FUNCTIONS, Builder, Expression, scope_of, value_of
from oscjax.equations.syntax import Node, fail, parse, walk

MAX_ORDER = 12  # Of a derivative. The work of differentiating a function this often may double with each order.
_MAX_CACHED_TEXTS = 256  # The same text then gives the same `Relations`, by which its analysis is cached.


@dataclasses.dataclass(frozen=True, eq=False)
class Relations:
    """Statements as a function of the unknowns, the coordinates and the parameters, which gives left minus right.

    Attributes:
        text: As it was written.
        unknowns: The names of the function's first arguments.
        axes: The names of the coordinates that follow them. An ODE's conditions take none.
        parameters: The names that it reads from its last argument.
        sides: The left and right side of each statement.
        movable: Whether a parameter decides where some unknown is taken.
    """

    text: str
    unknowns: tuple[str, ...]
    axes: tuple[str, ...]
    parameters: tuple[str, ...]
    sides: tuple[tuple[Expression, Expression], ...]
    movable: bool

    def __call__(self, *args: Any) -> list[Any]:
        count = len(self.unknowns)
        fields = dict(zip(self.unknowns, args[:count], strict=True))
        coordinates = dict(zip(self.axes, args[count:-1], strict=True))
        params = {name: args[-1][name] for name in self.parameters}

        are_plain = all(isinstance(field, Stub) and field.plain for field in fields.values())
        scope = scope_of(coordinates | params, needs_jax=not are_plain)
        scope = scope._replace(values={**scope.values, **fields})
        return [value_of(left, scope) - value_of(right, scope) for left, right in self.sides]

    def __repr__(self) -> str:
        return repr(self.text)


class SubstitutedConditions(str):
    """The text of conditions into which numbers have been put. `from_params` names their sources, which count as read.

    So all of an identified model's parameters can go to `solve`, even one that only its original conditions used.
    """

    from_params: tuple[str, ...] = ()

    @classmethod
    def of(cls, text: str, from_params: Iterable[str]) -> "SubstitutedConditions":
        conditions = cls(text)
        conditions.from_params = tuple(from_params)
        return conditions


class _Derivative(NamedTuple):
    """A name without its subscript, and the axes along which its subscript and primes differentiate it."""

    name: str
    along: tuple[str, ...]


@functools.lru_cache(maxsize=_MAX_CACHED_TEXTS)
def unknowns_of(equation: str, axes: tuple[str, ...], params: tuple[str, ...]) -> tuple[str, ...]:
    """The names that `equation` differentiates, in order of first appearance."""
    found = []
    for node in _name_nodes(itertools.chain.from_iterable(parse(equation))):
        name, along = _derivative(equation, node, axes, params)
        if not along:
            continue
        if name in axes:
            fail(equation, node.at, f"{name} is an axis of the domain, so it cannot also be an unknown.")
        if name in params:
            fail(equation, node.at, f"{name} is a parameter, so it cannot also be an unknown.")
        found.append(name)
    if not found:
        example = f"y' or y_{axes[0]}" if len(axes) == 1 else f"u_{axes[0]}"
        raise ValueError(f"The equation has no derivative along {', '.join(axes)}. Write derivatives as {example}.")
    return tuple(dict.fromkeys(found))


@functools.lru_cache(maxsize=_MAX_CACHED_TEXTS)
def relations(
    text: str,
    unknowns: tuple[str, ...],
    axes: tuple[str, ...],
    params: tuple[str, ...],
    conditions: bool,
    also_read: tuple[str, ...] = (),
) -> Relations:
    """Reads equations, or `conditions`, whose unknowns must say where they are taken.

    The parameters `also_read` count as read, although the text may not name them.
    """
    names = _Names(text, unknowns, axes, params, conditions)
    builder = Builder(text, names.resolve)
    statements = parse(text)
    sides: list[tuple[Expression, Expression]] = []
    for statement in statements:
        expressions = [builder.expression(side) for side in statement]
        if len(expressions) > 1:
            sides += itertools.pairwise(expressions)
        elif conditions:
            fail(text, statement[0].at, "A condition needs an '=', as in y(0) = 1.")
        else:
            sides.append((expressions[0], 0.0))

    nodes = list(_name_nodes(itertools.chain.from_iterable(statements)))
    places = [argument for node in nodes if names.is_unknown(node) for argument in node.args]
    named = [str(node.value) for node in nodes if names.is_parameter(node)]
    return Relations(
        text=text,
        unknowns=unknowns,
        axes=() if conditions and len(axes) == 1 else axes,
        parameters=tuple(dict.fromkeys([*named, *also_read])),
        sides=tuple(sides),
        movable=any(map(names.is_parameter, _name_nodes(places))),
    )


@dataclasses.dataclass(frozen=True)
class _Names:
    """What the names in the text of equations or `conditions` stand for."""

    text: str
    unknowns: tuple[str, ...]
    axes: tuple[str, ...]
    params: tuple[str, ...]
    conditions: bool

    def is_unknown(self, node: Node) -> bool:
        """An unknown may be named like a function. A plain call of that name in an equation is the function."""
        name, along = _derivative(self.text, node, self.axes, self.params)
        is_function = name in FUNCTIONS and bool(node.args) and not along and not self.conditions
        return name in self.unknowns and not is_function

    def is_parameter(self, node: Node) -> bool:
        """Any bare name that is nothing else is one, whether or not it has a value."""
        is_constant = node.value in CONSTANTS and node.value not in self.params
        return not (node.args or is_constant or node.value in self.axes or self.is_unknown(node))

    def resolve(self, builder: Builder, node: Node) -> Expression | None:
        """As `Builder` asks."""
        name, along = _derivative(self.text, node, self.axes, self.params)
        if self.is_unknown(node):
            point = [builder.expression(place) for place in self._point(node, name)]
            return lambda scope: d(scope.values[name], *along)(*[value_of(place, scope) for place in point])
        if along:
            unknowns = ", ".join(self.unknowns)
            fail(self.text, node.at, f"{name} is not an unknown of the equation, whose unknowns are {unknowns}.")
        is_axis = name in self.axes and not node.args
        if is_axis and self.conditions and len(self.axes) == 1:
            fail(self.text, node.at, f"A condition holds at given points, so it cannot depend on {name}.")
        if is_axis or self.is_parameter(node):
            return lambda scope: scope.values[name]
        return None

    def _point(self, node: Node, name: str) -> Sequence[Node]:
        """Where an unknown is taken. In an equation that may go unsaid."""
        if not node.args and not self.conditions:
            return [Node("name", axis) for axis in self.axes]
        if len(node.args) != len(self.axes):
            example = f"{name}({', '.join(['0', *self.axes[1:]])})"
            fail(self.text, node.at, f"Give {name} one coordinate for each of {', '.join(self.axes)}, as in {example}.")
        return node.args


def formula(text: str, inputs: Sequence[str], params: Mapping[str, float] | None = None) -> Callable[..., Any]:
    """A JAX function of `inputs`, by position, from text. Formulas separated by `;` give a last axis of outputs.

    >>> float(formula("a*x^2 + y", ["x", "y"], {"a": 2})(3.0, 1.0))
    19.0
    """
    values = dict(params or {})
    names = tuple(inputs)

    def resolve(builder: Builder, node: Node) -> Expression | None:
        name = str(node.value)
        if node.args or node.primes:
            return None
        if name in names:
            return lambda scope: scope.values[name]
        return float(values[name]) if name in values else None

    statements = parse(text)
    if not statements or any(len(sides) > 1 for sides in statements):
        raise ValueError(f"Expected a formula such as x^2 + sin(x), with no '=', but found {text!r}.")
    builder = Builder(text, resolve)
    expressions = [builder.expression(sides[0]) for sides in statements]

    def function(*args: AnyArray) -> jax.Array:
        arrays = jnp.broadcast_arrays(*(jnp.asarray(arg, jnp.result_type(arg, float)) for arg in args))
        scope = scope_of(dict(zip(names, arrays, strict=True)))
        outputs = [jnp.broadcast_to(value_of(expression, scope), arrays[0].shape) for expression in expressions]
        return outputs[0] if len(outputs) == 1 else jnp.stack(outputs, axis=-1)

    function.inputs = names  # type: ignore[attr-defined]
    return function


def names_in(*texts: str) -> set[str]:
    """Every name in these formulas."""
    sides = [side for text in texts for statement in parse(text) for side in statement]
    return {str(node.value) for node in _name_nodes(sides)}


def _name_nodes(roots: Iterable[Node]) -> Iterator[Node]:
    """The nodes that are names, in reading order."""
    for root in roots:
        yield from (node for node in walk(root) if node.kind == "name")


def _derivative(text: str, node: Node, axes: tuple[str, ...], params: Collection[str]) -> _Derivative:
    """Reads a name's subscript and primes. A parameter or an axis keeps its subscript, as omega_t may."""
    name = str(node.value)
    base, _, subscript = name.rpartition("_")
    along: tuple[str, ...] = ()
    names_axes = bool(base and subscript) and set(subscript) <= set(axes)
    if names_axes and {name, base}.isdisjoint([*params, *axes]):
        name = base
        along = tuple(subscript)
    if node.primes and len(axes) > 1:
        fail(text, node.at, f"With several axes a prime is ambiguous: write {name}_{axes[0]} or {name}_{axes[1]}.")
    along += (axes[0],) * node.primes
    if len(along) > MAX_ORDER:
        fail(text, node.at, f"The limit for the order of a derivative is {MAX_ORDER}.")
    return _Derivative(name, along)
