"""Equations, conditions and formulas as text, turned into the functions that a Python user would write."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from oscjax.core.arrays import AnyArray
from oscjax.equations.boundary_tests import boundary_test, with_slack
from oscjax.equations.derivatives import Field, Stub, d
from oscjax.equations.foreign import rewritten
from oscjax.equations.formulas import (
    FUNCTIONS,
    Builder,
    Expression,
    Scope,
    given_number,
    parse_formulas,
    scope_of,
    value_of,
)
from oscjax.equations.operators import JUMPS, KINKS
from oscjax.equations.printing import printed
from oscjax.equations.reading import NamedTerm, read
from oscjax.equations.syntax import parse
from oscjax.equations.trees import Node, bare_names, fail, walk, without_limit
from oscjax.equations.unknowns import find_unknowns
from oscjax.equations.vocabulary import CONSTANTS, Vocabulary

_MAX_CACHED_TEXTS = 256  # The same text then gives the same `Relations`, by which its analysis is cached.


@dataclasses.dataclass(frozen=True, eq=False)
class Relations:
    """Statements as a function of the unknowns, the coordinates and the parameters, which gives left minus right.

    Attributes:
        text: As it was written.
        understood: As it was understood, which is also how it prints: in the plain notation, with terms written out.
        unknowns: The names of the function's first arguments.
        axes: The names of the coordinates that follow them. An ODE's conditions take none.
        parameters: The names that it reads from its last argument.
        sides: The left and right side of each statement.
        movable: Whether a parameter decides where some unknown is taken, or where a differentiated bracket switches.
        terms: The terms that it defines, by name.
        limits: For each statement, the test of where on the boundary it holds, or None.
        on_boundary: Whether any has such a test, or a normal derivative.
        trees: The sides in their plain form, with the `vocabulary` that prints them.
        functions: The names of functions that it reads from its last argument too.
    """

    text: str
    understood: str
    unknowns: tuple[str, ...]
    axes: tuple[str, ...]
    parameters: tuple[str, ...]
    sides: tuple[tuple[Expression, Expression], ...]
    movable: bool
    terms: Mapping[str, NamedTerm]
    limits: tuple[Expression | None, ...]
    on_boundary: bool
    trees: Sequence[tuple[Node, Node]]
    vocabulary: Vocabulary
    functions: tuple[str, ...] = ()

    def __call__(self, *args: Any) -> list[Any]:
        count = len(self.unknowns)
        fields = dict(zip(self.unknowns, args[:count], strict=True))
        coordinates = dict(zip(self.axes, args[count:-1], strict=True))
        params = {name: args[-1][name] for name in self.parameters}

        are_plain = all(isinstance(field, Stub) and field.plain for field in fields.values())
        scope = scope_of(coordinates | params, needs_jax=not are_plain)
        functions = {name: args[-1][name] for name in self.functions}
        scope = scope._replace(values={**scope.values, **fields, **functions})
        residuals = [value_of(left, scope) - value_of(right, scope) for left, right in self.sides]
        if not self.on_boundary or are_plain:  # Plain values only show which terms are read.
            return residuals
        scope = with_slack(scope, args[0].region)
        return [
            residual if limit is None else jnp.where(value_of(limit, scope), residual, 0)
            for residual, limit in zip(residuals, self.limits, strict=True)
        ]

    def __repr__(self) -> str:
        return repr(self.text)

    def __str__(self) -> str:
        return self.understood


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


@functools.lru_cache(maxsize=_MAX_CACHED_TEXTS)
def unknowns_of(
    equation: str, axes: tuple[str, ...], params: tuple[str, ...], functions: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """The names that `equation` differentiates, in order of first appearance."""
    vocabulary = Vocabulary(axes, params, functions=(*FUNCTIONS, *functions))
    with _showing_our_form(equation, vocabulary):
        return find_unknowns(equation, parse(equation, vocabulary), vocabulary)


@functools.lru_cache(maxsize=_MAX_CACHED_TEXTS)
def relations(
    text: str,
    unknowns: tuple[str, ...],
    axes: tuple[str, ...],
    params: tuple[str, ...],
    conditions: bool,
    also_read: tuple[str, ...] = (),
    equation: Relations | None = None,
    *,
    is_closed: bool = False,
    functions: tuple[str, ...] = (),
) -> Relations:
    """Reads equations, or `conditions`, whose unknowns must say where they are taken.

    The parameters `also_read` count as read, although the text may not name them. Conditions may use the terms that
    their `equation` defines. In text that `is_closed`, no name is left to be estimated. It may call the
    `functions`, which come with the parameters.
    """
    vocabulary = Vocabulary(
        axes, params, unknowns, functions=(*FUNCTIONS, *functions), conditions=conditions, is_closed=is_closed
    )
    own_axes = () if conditions and len(axes) == 1 else axes
    with _showing_our_form(text, vocabulary):
        reading = read(text, vocabulary, equation.terms if equation else {})
        builder = Builder(text, _Names(vocabulary, own_axes).resolve)
        parts = [(left, *without_limit(right)) for left, right in reading.sides]
        sides = tuple((builder.expression(left), builder.expression(right)) for left, right, _ in parts)
        limits = tuple(test and boundary_test(builder, test) for _, _, test in parts)

    def parameters_in(*roots: Node) -> list[str]:
        return [name for name in bare_names(*roots) if _is_parameter(name, vocabulary)]

    roots = list(itertools.chain.from_iterable(reading.sides))
    located = [node for node in walk(*roots) if node.kind in ("unknown", "derivative")]
    places = [place for node in located for place in node.point]
    switching = [node for node in located if any(part.value in JUMPS + KINKS for part in walk(node))]
    in_terms = [name for name in parameters_in(*(term.body for term in reading.terms.values())) if name in params]
    return Relations(
        text=text,
        understood=printed(reading.sides, vocabulary),
        unknowns=unknowns,
        axes=own_axes,
        parameters=tuple(dict.fromkeys([*parameters_in(*roots), *in_terms, *also_read])),
        sides=sides,
        movable=bool(parameters_in(*places, *switching)),
        terms=reading.terms,
        limits=limits,
        on_boundary=any(limits) or any(not set(node.along) <= set(axes) for node in located),
        trees=reading.sides,
        vocabulary=vocabulary,
        functions=functions,
    )


def _is_parameter(name: str, vocabulary: Vocabulary) -> bool:
    """Any bare name of a plain form that is nothing else is one, whether or not it has a value."""
    return name in vocabulary.values or name not in (*vocabulary.axes, *CONSTANTS)


@contextlib.contextmanager
def _showing_our_form(text: str, vocabulary: Vocabulary) -> Iterator[None]:
    """Where text in another language is refused, the message shows it in ours."""
    try:
        yield
    except ValueError as error:
        language, ours = rewritten(text, vocabulary.axes, vocabulary.functions) or ("", text)
        if ours.strip() == text.strip():
            raise
        try:
            unknowns = vocabulary.unknowns or find_unknowns(ours, parse(ours, vocabulary), vocabulary)
            vocabulary = dataclasses.replace(vocabulary, unknowns=unknowns)
            ours = printed(read(ours, vocabulary, {}).sides, vocabulary)
        except ValueError:
            if not re.search("==|~", text):  # Without either language's sign of equality, the likeness was by chance.
                raise error from None
        raise ValueError(f"{error}\nThis looks like {language}. In oscjax, write: {ours}") from None


@dataclasses.dataclass(frozen=True)
class _Names:
    """What the names in a plain form stand for, where the axes `running` have values."""

    vocabulary: Vocabulary
    running: tuple[str, ...]

    def resolve(self, builder: Builder, node: Node) -> Expression | None:
        """As `Builder` asks."""
        name = str(node.value)
        if node.kind in ("unknown", "derivative"):
            field_in = self._bracket(builder.text, node) if node.kind == "derivative" else lambda s: s.values[name]
            point = [builder.expression(place) for place in node.point]
            return lambda scope: d(field_in(scope), *node.along)(*[value_of(place, scope) for place in point])
        if node.args and name in self.vocabulary.functions and name not in FUNCTIONS:
            arguments = [builder.expression(argument) for argument in node.args]
            return lambda scope: scope.values[name](*[value_of(argument, scope) for argument in arguments])
        if node.args:
            return None
        if name in self.vocabulary.axes and name not in self.running:
            fail(builder.text, node.at, f"A condition holds at given points, so it cannot depend on {name}.")
        if name in self.running or _is_parameter(name, self.vocabulary):
            return lambda scope: scope.values[name]
        return None

    def _bracket(self, text: str, derivative: Node) -> Callable[[Scope], Field]:
        """A differentiated bracket as a function of the coordinates, in which `d` looks for jumps."""
        axes = self.vocabulary.axes
        inside = Builder(text, _Names(self.vocabulary, axes).resolve).expression(derivative.args[0])

        def field_in(scope: Scope) -> Field:
            def value(*point: AnyArray) -> jax.Array:
                moved = Scope({**scope.values, **dict(zip(axes, point, strict=True))}, jnp)
                return jnp.asarray(value_of(inside, moved))

            return Field(value, axes, (0,) * len(axes))

        return field_in


def formula(text: str, inputs: Sequence[str], params: Mapping[str, complex] | None = None) -> Callable[..., Any]:
    """A JAX function of `inputs`, by position, from text. Formulas separated by `;` give a last axis of outputs.

    >>> float(formula("a*x^2 + y", ["x", "y"], {"a": 2})(3.0, 1.0))
    19.0
    """
    values = dict(params or {})
    names = tuple(inputs)

    def resolve(builder: Builder, node: Node) -> Expression | None:
        name = str(node.value)
        if not node.is_bare_name:
            return None
        if name in names:
            return lambda scope: scope.values[name]
        return given_number(values[name]) if name in values else None

    statements = parse_formulas(text, (*names, *values))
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
    return {str(node.value) for node in walk(*sides) if node.kind == "name"}
