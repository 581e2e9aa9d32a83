"""The tree of a formula, and how a mistake is marked in its text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, NoReturn, TypeAlias

_SHOWN_BEFORE = 50  # Characters shown on each side of a mistake, so that the line fits a terminal.
_SHOWN_AFTER = 30


class Node(NamedTuple):
    """One part of a formula.

    Attributes:
        kind: A number; a name; a chain of `args` joined from the left by operators; the derivative of the bracket
            `args[0]`; the test "boundary"; or, once the names have their meanings, an unknown.
        value: The number, the name, or the operators. A chain with one argument and the operator "-" negates it.
        args: What a name is called with, or the operands of a chain. The `point` is among them.
        primes: How many follow a name or a bracket.
        at: The character at which it starts.
        along: The axes along which it is differentiated, apart from its primes.
    """

    kind: Literal["number", "name", "chain", "derivative", "boundary", "unknown"]
    value: float | str | tuple[str, ...]
    args: tuple["Node", ...] = ()
    primes: int = 0
    at: int = 0
    along: tuple[str, ...] = ()

    @property
    def point(self) -> tuple["Node", ...]:
        """Where an unknown or the derivative of a bracket is taken."""
        return self.args[1:] if self.kind == "derivative" else self.args

    @property
    def is_bare_name(self) -> bool:
        return self.kind == "name" and not (self.args or self.primes or self.along)


Statement: TypeAlias = tuple[Node, ...]  # The sides that its `=` signs separate.


def fail(text: str, at: int, message: str) -> NoReturn:
    """Raises `ValueError` with `message` and a mark under character `at` of `text`."""
    line_start = text.rfind("\n", 0, at) + 1
    first = max(line_start, at - _SHOWN_BEFORE)
    line = text[first : at + _SHOWN_AFTER].split("\n")[0].replace("\t", " ")
    indent = " " * (at - first)
    raise ValueError(f"{message}\n  {line}\n  {indent}^")


def chain(operators: Sequence[str], operands: Sequence[Node]) -> Node:
    """The operands joined by the operators, or the only operand."""
    return Node("chain", tuple(operators), tuple(operands), at=operands[0].at) if operators else operands[0]


def limited(side: Node, test: Node) -> Node:
    """The last side of a condition that holds on the part of the boundary where `test` does."""
    return chain(["on"], [side, test])


def without_limit(side: Node) -> tuple[Node, Node | None]:
    """The reverse of `limited`. The test is None for any other side."""
    return (side.args[0], side.args[1]) if side.value == ("on",) else (side, None)


def walk(*roots: Node) -> Iterator[Node]:
    """These nodes and all below them, in reading order."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.args)


def bare_names(*roots: Node) -> list[str]:
    """The names that are neither called nor differentiated, once each and in reading order."""
    return list(dict.fromkeys(str(node.value) for node in walk(*roots) if node.is_bare_name))


def is_running(point: Sequence[Node], axes: Sequence[str]) -> bool:
    """Whether each coordinate is just its axis."""
    return [place.value if place.is_bare_name else None for place in point] == list(axes)


def substituted(node: Node, replacements: Mapping[str, Node]) -> Node:
    """`node` with some bare names replaced. A differentiated bracket keeps its own, and only its point moves."""
    if node.is_bare_name:
        return replacements.get(str(node.value), node)
    kept = node.args[:1] if node.kind == "derivative" else ()
    return node._replace(args=(*kept, *[substituted(part, replacements) for part in node.args[len(kept) :]]))
