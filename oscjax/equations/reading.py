"""From a text to its plain form, in which every notation gives the same trees.

There each unknown and each differentiated bracket has its axes and a coordinate for each axis, and named terms are
written out. Any other bare name is an axis, a constant or a parameter.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from oscjax.core.formatting import counted
from oscjax.equations.operators import MAX_ORDER, Operators
from oscjax.equations.places import coordinates, infinite_place, require_no_factor, written_order
from oscjax.equations.syntax import EQUALS, MAX_DEPTH, MAX_LENGTH, parse
from oscjax.equations.trees import (
    Node,
    Statement,
    bare_names,
    fail,
    is_running,
    limited,
    substituted,
    walk,
    without_limit,
)
from oscjax.equations.unknowns import definition_indices
from oscjax.equations.vocabulary import Vocabulary

_BOUNDED = ("bounded", "finite", "regular")

# Named terms and operators may be written out into as much as a text could hold itself.
_MAX_NODES = 2 * MAX_LENGTH
_MAX_TREE_DEPTH = 4 * MAX_DEPTH  # A level of nesting may hold a call, a sum, a product and a power.


class NamedTerm(NamedTuple):
    """A term that an equation defines: the arguments on the left of its `=`, if any, and the right in plain form."""

    formals: tuple[str, ...]
    body: Node


class Reading(NamedTuple):
    """The left and right side of each relation in a text, and the terms that it defines."""

    sides: list[tuple[Node, Node]]
    terms: dict[str, NamedTerm]


def read(text: str, vocabulary: Vocabulary, terms: Mapping[str, NamedTerm]) -> Reading:
    """The plain form of equations, or of conditions, which may use the equations' `terms`."""
    definitions = {}
    if not vocabulary.conditions:
        open_statements = parse(text, dataclasses.replace(vocabulary, is_closed=False))
        indices = definition_indices(text, open_statements, vocabulary)
        definitions = {index: open_statements[index][0] for index in indices}
    formals = {name: term.formals for name, term in terms.items()}
    for left in definitions.values():
        if left.value in formals:
            fail(text, left.at, f"{left.value} is defined twice.")
        formals[str(left.value)] = tuple(bare_names(*left.args))
    vocabulary = dataclasses.replace(
        vocabulary, terms=tuple(formals), defined_functions=tuple(name for name in formals if formals[name])
    )
    statements = (
        parse(text, vocabulary) if formals or vocabulary.conditions or vocabulary.is_closed else open_statements
    )

    bodies = {str(left.value): (formals[str(left.value)], statements[index][1]) for index, left in definitions.items()}
    reader = _Reader(text, vocabulary, statements, bodies, dict(terms))
    relations = [statement for index, statement in enumerate(statements) if index not in definitions]
    sides = [pair for statement in relations for pair in reader.pairs(statement)]
    return Reading(
        sides, {name: reader.term(name, left.at) for name, left in zip(bodies, definitions.values(), strict=True)}
    )


def with_exponentials(node: Node) -> Node:
    """`node` with Euler's number in the place of e."""
    if node.is_bare_name and node.value == "e":
        return Node("name", "exp", (Node("number", 1.0),), at=node.at)
    if _is_power_of_e(node):
        return Node("name", "exp", (with_exponentials(node.args[1]),), at=node.at)
    return node._replace(args=tuple([with_exponentials(argument) for argument in node.args]))


def _is_power_of_e(node: Node) -> bool:
    return node.value == ("^",) and node.args[0].is_bare_name and node.args[0].value == "e"


def _is_eulers_number(nodes: Sequence[Node], vocabulary: Vocabulary) -> bool:
    """Whether the e among `nodes` is. One without a value may be estimated, unless it is only ever the base in e^x."""
    uses = sum(node.is_bare_name and node.value == "e" for node in nodes)
    if not uses or "e" in vocabulary.known:
        return False
    return vocabulary.is_closed or uses == sum(
        _is_power_of_e(node) and bool(bare_names(node.args[1])) for node in nodes
    )


class _Reader:
    """Gives the names in one text their meanings. It reads each definition once, when it is first used."""

    def __init__(
        self,
        text: str,
        vocabulary: Vocabulary,
        statements: Sequence[Statement],
        definitions: Mapping[str, tuple[tuple[str, ...], Node]],
        terms: dict[str, NamedTerm],
    ) -> None:
        nodes = list(walk(*itertools.chain.from_iterable(statements)))
        located = [node for node in nodes if node.kind == "derivative" or node.value in vocabulary.unknowns]
        self.text = text
        self.vocabulary = vocabulary
        self.axes = vocabulary.axes
        self.operators = Operators(text, vocabulary)
        self.order = written_order((node.point for node in located), vocabulary.axes)
        self.has_eulers_number = _is_eulers_number(nodes, vocabulary)
        self.definitions = definitions
        self.terms = terms
        self.being_read: list[str] = []  # The definitions, innermost last.
        self.nodes_written = 0
        self.depth = 0

    def pairs(self, statement: Statement) -> list[tuple[Node, Node]]:
        """The sides that a statement equates: each with the next, or across faces each with their common value."""
        last, test = without_limit(statement[-1])
        if test is not None:
            return self.pairs_on_boundary((*statement[:-1], last), self.plain(test, needs_point=False))
        sides = [self.side(side) for side in statement]
        if len(sides) == 1:
            if self.vocabulary.conditions:
                says_bounded = not set(bare_names(*statement)).isdisjoint(_BOUNDED)
                advice = " That a solution is bounded at a singular end goes without saying: leave it out."
                fail(self.text, statement[0].at, "A condition needs an '=', as in y(0) = 1." + advice * says_bounded)
            return [(sides[0], Node("number", 0.0))]
        faces = [self.fixed_axes(side) for side in sides]
        values = [side for side, fixed in zip(sides, faces, strict=True) if fixed is None]
        if self.vocabulary.conditions and len(values) == 1 and len(set(faces) - {None}) > 1:
            return [(side, values[0]) for side in sides if side is not values[0]]
        return list(itertools.pairwise(sides))

    def pairs_on_boundary(self, statement: Statement, test: Node) -> list[tuple[Node, Node]]:
        """The same where `test` holds. The boundary leaves out time, so a test such as t = 0 gives a place instead."""
        sides = [self.side(side, needs_point=False) for side in statement]
        for part in walk(test):
            if part.kind == "unknown":
                fail(self.text, part.at, "What follows 'on' picks out a place, so it cannot hold an unknown.")
        if test.value == (EQUALS,) and test.args[0].is_bare_name and test.args[0].value in self.axes:
            axis = str(test.args[0].value)
            if axis not in self.vocabulary.space_axes:
                return list(itertools.pairwise(substituted(side, {axis: test.args[1]}) for side in sides))
        values = [side for side in sides if self.fixed_axes(side) is None]
        pairs = [(side, values[0]) for side in sides if side is not values[0]] if len(values) == 1 else None
        return [(left, limited(right, test)) for left, right in pairs or itertools.pairwise(sides)]

    def side(self, written: Node, needs_point: bool | None = None) -> Node:
        node = self.plain(written, needs_point)
        for part in walk(node):
            if part.kind == "name" and part.value == "grad" and part.args:
                fail(self.text, part.at, "A gradient can only stand in a divergence, as in div(k*grad(u)).")
        return node

    def fixed_axes(self, side: Node) -> frozenset[str] | None:
        """The axes along which a side takes its unknowns at fixed places. None if it has no unknown."""
        points = [node.point for node in walk(side) if node.kind in ("unknown", "derivative")]
        if not any(node.kind == "unknown" for node in walk(side)):
            return None
        places = (pair for point in points for pair in zip(point, self.axes, strict=True))
        return frozenset(axis for place, axis in places if not is_running([place], [axis]))

    def plain(self, node: Node, needs_point: bool | None = None) -> Node:
        """In conditions an unknown `needs_point`, unless it is in a bracket that has one."""
        if needs_point is None:
            needs_point = self.vocabulary.conditions
        self.depth += 1
        if self.depth > _MAX_TREE_DEPTH:
            self.fail_for_size(node.at)
        if node.kind == "derivative":
            plain = self.bracket(node, needs_point)
        elif node.kind == "name":
            plain = self.name(node, needs_point)
        elif self.has_eulers_number and _is_power_of_e(node):
            plain = Node("name", "exp", (self.plain(node.args[1], needs_point),), at=node.at)
        elif node.value == ("=",):
            fail(self.text, node.at, "Only an unknown takes a coordinate by name, as in u(x=0).")
        else:
            plain = node._replace(args=tuple(map(self.plain, node.args, itertools.repeat(needs_point))))
        self.depth -= 1
        return plain

    def name(self, node: Node, needs_point: bool) -> Node:
        name = str(node.value)
        vocabulary = self.vocabulary
        along = self.along(node)
        # An unknown may be named like a function. A plain call of that name in an equation is the function.
        is_function = name in vocabulary.functions and bool(node.args) and not along and not vocabulary.conditions
        if self.being_read and name in self.definitions[self.being_read[-1]][0] and not along:
            return self.formal(node)
        if name in vocabulary.unknowns and not is_function:
            point = self.point(node) if needs_point or node.args else self.operators.running_point(node.at)
            return Node("unknown", name, point, at=node.at, along=tuple(sorted(along, key=vocabulary.directions.index)))
        if name in vocabulary.terms and not is_function:
            return self.written_out(self.use(node, along, needs_point))
        if vocabulary.conditions and node.args and name not in vocabulary.functions:
            for unknown in (unknown for unknown in vocabulary.unknowns if unknown.endswith(name)):
                advice = f"If that is a product, write {unknown.removesuffix(name)}*{name} in the equation."
                fail(self.text, node.at, f"{name} is not an unknown, but {unknown} is. {advice}")
        if along:
            unknowns = ", ".join(vocabulary.unknowns)
            fail(self.text, node.at, f"{name} is not an unknown of the equation, whose unknowns are {unknowns}.")
        if node.args and name in ("diff", "laplace", "laplacian", "div"):
            return self.written_out(self.operator(node, needs_point))
        if self.has_eulers_number and node.is_bare_name and name == "e":
            return with_exponentials(node)
        return node._replace(args=tuple(map(self.plain, node.args, itertools.repeat(needs_point))))

    def formal(self, node: Node) -> Node:
        if node.args:
            fail(self.text, node.at, f"{node.value} is not a function. For a product, write {node.value}*(...).")
        return node

    def along(self, node: Node) -> tuple[str, ...]:
        """The axes of a node's subscript and primes."""
        if node.primes and len(self.axes) > 1:
            name = "(...)" if node.kind == "derivative" else node.value
            choices = f"{name}_{self.axes[0]} or {name}_{self.axes[1]}"
            fail(self.text, node.at, f"With several axes a prime is ambiguous: write {choices}.")
        if len(node.along) + node.primes > MAX_ORDER:
            fail(self.text, node.at, f"The limit for the order of a derivative is {MAX_ORDER}.")
        return node.along + self.axes[:1] * node.primes

    def point(self, node: Node) -> tuple[Node, ...]:
        if not self.vocabulary.conditions:
            require_no_factor(self.text, node, self.axes)
        places = coordinates(self.text, node, self.axes, self.order)
        return tuple(infinite_place(place, self.vocabulary) or self.plain(place) for place in places)

    def bracket(self, node: Node, needs_point: bool) -> Node:
        operand = self.plain(node.args[0], needs_point and not node.point)
        derivative = self.operators.derivative(operand, self.along(node), node.at)
        if node.point:
            return self.written_out(self.operators.moved(derivative, self.point(node)))
        return self.placed(derivative, needs_point)

    def placed(self, node: Node, needs_point: bool) -> Node:
        """Refuses a condition's (k*u(0,t))_x, whose bracket no longer varies with x."""
        for part in walk(node) if needs_point else ():
            is_unplaced = part.kind == "derivative" and is_running(part.point, self.axes)
            if is_unplaced and any(inner.kind == "unknown" for inner in walk(part)):
                fail(self.text, part.at, "Give the point after the derivative of a bracket, as in (k*y')'(0).")
        return node

    def operator(self, node: Node, needs_point: bool) -> Node:
        operand = self.plain(node.args[0], needs_point)
        if node.value == "diff":
            return self.placed(self.operators.derivative(operand, self.axes_of_diff(node), node.at), needs_point)
        if len(node.args) != 1:
            fail(self.text, node.at, f"{node.value} takes 1 argument, and acts along all axes but time.")
        apply = self.operators.divergence if node.value == "div" else self.operators.laplacian
        for _ in self.axes:  # Each takes a copy, which must be within the limits before it is made.
            self.written_out(operand)
        return self.placed(apply(operand, node.at), needs_point)

    def axes_of_diff(self, node: Node) -> list[str]:
        """From diff(u, x, 2, y) and the like. With one axis, its name may be left out."""
        arguments = list(node.args[1:])
        if len(self.axes) == 1 and not (arguments and arguments[0].kind == "name"):
            arguments.insert(0, Node("name", self.axes[0]))
        along: list[str] = []
        for before, argument in itertools.pairwise([node, *arguments]):
            if argument.is_bare_name and argument.value in self.vocabulary.directions:
                along.append(str(argument.value))
            elif (
                before.is_bare_name and isinstance(argument.value, float) and argument.value in range(1, MAX_ORDER + 1)
            ):
                along += along[-1:] * (int(argument.value) - 1)
            else:
                along = []
                break
        if not along:
            advice = f"as in diff(u, {self.axes[0]}, 2). The axes are {', '.join(self.axes)}"
            fail(self.text, node.at, f"diff takes axes, each with an order up to {MAX_ORDER} or none, {advice}.")
        return along

    def term(self, name: str, at: int) -> NamedTerm:
        if name in self.being_read:
            advice = "If it is an unknown, name it in unknowns."
            fail(self.text, at, f"{name} is defined by way of itself, so it cannot be written out. {advice}")
        if name not in self.terms:
            formals, body = self.definitions[name]
            self.being_read.append(name)
            self.terms[name] = NamedTerm(formals, self.plain(body, needs_point=False))
            self.being_read.pop()
        return self.terms[name]

    def use(self, node: Node, along: tuple[str, ...], needs_point: bool) -> Node:
        """A named term, written out at its point or with its arguments."""
        name = str(node.value)
        formals, body = self.term(name, node.at)
        if self.vocabulary.conditions:
            body = _marked_at(body, node.at)
        if formals and not (set(formals) <= set(self.axes) and not node.args):
            return self.call(node, formals, self.operators.derivative(body, along, node.at))
        body = self.operators.derivative(body, along, node.at)
        varies = not set(bare_names(body)).isdisjoint(self.axes)
        has_unknown = any(part.kind == "unknown" for part in walk(body))
        if not node.args and not (needs_point and has_unknown):
            return body
        point = self.point(node)
        if not is_running(point, self.axes) and not (varies and self.vocabulary.conditions):
            advice = f"Write {name}*(...) for a product, or define {name}({', '.join(self.axes)}) = ... for a function."
            fail(self.text, node.at, f"This can be read in two ways. {advice}")
        return self.operators.moved(body, point)

    def call(self, node: Node, formals: tuple[str, ...], body: Node) -> Node:
        if len(node.args) != len(formals):
            fail(self.text, node.at, f"{node.value} takes {counted(len(formals), 'argument')}, not {len(node.args)}.")
        others = set(formals) - set(self.axes)
        for part in walk(body):
            is_differentiated = part.kind == "derivative" and not others.isdisjoint(bare_names(part.args[0]))
            if is_differentiated or (part.kind == "unknown" and part.value in others):
                fail(self.text, node.at, f"The definition of {node.value} cannot differentiate its own arguments.")
        return substituted(body, dict(zip(formals, map(self.plain, node.args), strict=True)))

    def written_out(self, node: Node) -> Node:
        """`node`, if it keeps the text within its limits. Terms that use one another may double it again and again."""
        level = [node]
        for _ in range(_MAX_TREE_DEPTH - self.depth):
            self.nodes_written += len(level)
            if self.nodes_written > _MAX_NODES:
                break
            level = [argument for part in level for argument in part.args][: _MAX_NODES + 1]
            if not level:
                return node
        self.fail_for_size(node.at)

    def fail_for_size(self, at: int) -> NoReturn:
        limits = f"{_MAX_NODES:,} parts or {_MAX_TREE_DEPTH} levels"
        fail(self.text, at, f"With its terms and operators written out, the text is past the limit of {limits}.")


def _marked_at(node: Node, at: int) -> Node:
    """`node` from another text, with its mistakes marked at `at` in this one."""
    return node._replace(at=at, args=tuple([_marked_at(argument, at) for argument in node.args]))
