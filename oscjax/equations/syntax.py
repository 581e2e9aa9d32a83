"""From text to syntax trees. Text is parsed, never executed, and nothing here needs JAX.

statements := statement ((";" | "," | new line) statement)*
statement  := sum ("=" sum)*
sum        := product (("+" | "-") product)*
product    := signed (("*" | "/") signed)*
signed     := ("+" | "-") signed | atom (("^" | "**") signed)?
atom       := number | "(" sum ")" | name "'"* ("(" test ("," test)* ")")?
test       := both (("or" | "|") both)*
both       := comparison (("and" | "&") comparison)*
comparison := sum (("<" | "<=" | ">" | ">=") sum)*
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn

MAX_LENGTH = 50_000
MAX_DEPTH = 60

_TYPESET = str.maketrans({"−": "-", "–": "-", "′": "'", "’": "'", "‘": "'", "´": "'", "·": "*", "×": "*", "⋅": "*"})
_PRIMES = {"'": 1, '"': 2, "″": 2, "”": 2, "‴": 3}
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<power>[²³])|(?P<name>[^\W\d²³][^\W²³]*)|(?P<primes>['"″”‴]+)
    |(?P<sign>\*\*|<=|>=|==|[-+*/^=<>(),;&|])|(?P<end>\Z)|(?P<other>.))""",
    re.VERBOSE | re.DOTALL,
)


class Node(NamedTuple):
    """One part of a formula, which starts at character `at`.

    `kind` is "number" (`value` is the number), "name" (`value` is the name, `args` what it is called with), or "chain":
    `args` joined from the left by the operators in `value`. A chain with one argument and the operator "-" negates it.
    """

    kind: str
    value: float | str | tuple[str, ...]
    args: tuple["Node", ...] = ()
    primes: int = 0
    at: int = 0


class _Token(NamedTuple):
    kind: str
    text: str
    at: int
    new_line: bool


def fail(text: str, at: int, message: str) -> NoReturn:
    """Raises `ValueError` with `message` and a mark under character `at` of `text`."""
    first = max(text.rfind("\n", 0, at) + 1, at - 50)
    line = text[first : at + 30].split("\n")[0].replace("\t", " ")
    raise ValueError(f"{message}\n  {line}\n  {' ' * (at - first)}^")


def parse(text: str) -> list[tuple[Node, ...]]:
    """The statements of `text`, each as the sides that its `=` signs separate."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"The text has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    return _Parser(text).statements()


def walk(node: Node) -> Iterator[Node]:
    """`node` and all below it, in reading order."""
    yield node
    for argument in node.args:
        yield from walk(argument)


def _tokens(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text.translate(_TYPESET)):
        kind = str(match.lastgroup)
        word, at = match[kind], match.start(kind)
        if kind == "other":
            fail(text, at, f"{word!r} has no meaning in a formula.")
        kind = "sign" if word in ("and", "or") else kind
        yield _Token(kind, {"**": "^", "==": "=", "and": "&", "or": "|"}.get(word, word), at, "\n" in match[0])


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.stream, self.depth = text, _tokens(text), 0
        self.next = self.last = next(self.stream)

    def take(self) -> _Token:
        self.last, self.next = self.next, next(self.stream, self.next)
        return self.last

    def sees(self, *signs: str) -> bool:
        return self.next.kind == "sign" and self.next.text in signs

    def unexpected(self, wanted: str) -> NoReturn:
        token, last = self.next, self.last
        if token.kind in ("name", "number") or token.text == "(":
            fail(self.text, token.at, f"An operator is missing: for a product, write {last.text}*{token.text}.")
        if token.kind == "primes":
            fail(self.text, token.at, "A prime goes straight after the name of an unknown, as in y'(0).")
        if self.sees("<", "<=", ">", ">="):
            fail(self.text, token.at, "A comparison can only be the first argument of where(a > b, x, y).")
        fail(self.text, token.at, f"Expected {wanted}, but found {repr(token.text) if token.text else 'the end'}.")

    def statements(self) -> list[tuple[Node, ...]]:
        found = []
        while self.next.kind != "end":
            if self.sees(";"):
                self.take()
                continue
            sides = [self.sum()]
            while self.sees("="):
                self.take()
                sides.append(self.sum())
            found.append(tuple(sides))
            if self.sees(",") and len(sides) > 1:
                self.take()
            elif not (self.sees(";") or self.next.kind == "end" or (self.next.new_line and len(sides) > 1)):
                self.unexpected("an operator or ';'")
        return found

    def chain(self, operand: Callable[[], Node], *signs: str) -> Node:
        parts, operators = [operand()], []
        while self.sees(*signs):
            operators.append(self.take().text)
            parts.append(operand())
        return Node("chain", tuple(operators), tuple(parts), at=parts[0].at) if operators else parts[0]

    def test(self) -> Node:
        return self.chain(lambda: self.chain(lambda: self.chain(self.sum, "<", "<=", ">", ">="), "&"), "|")

    def sum(self) -> Node:
        return self.chain(lambda: self.chain(self.signed, "*", "/"), "+", "-")

    def signed(self) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            fail(self.text, self.next.at, f"The formula nests deeper than the limit of {MAX_DEPTH} levels.")
        if self.sees("+", "-"):
            sign, node = self.take(), self.signed()
            node = Node("chain", ("-",), (node,), at=sign.at) if sign.text == "-" else node
        else:
            node = self.atom()
            if self.next.kind == "power":
                node = Node("chain", ("^",), (node, Node("number", 2.0 + (self.take().text == "³"))), at=node.at)
            elif self.sees("^"):
                self.take()
                node = Node("chain", ("^",), (node, self.signed()), at=node.at)
        self.depth -= 1
        return node

    def atom(self) -> Node:
        token = self.take()
        if token.kind == "number":
            if math.isinf(float(token.text)):
                fail(self.text, token.at, "This number is too large for float64.")
            return Node("number", float(token.text), at=token.at)
        if token.kind == "name":
            primes = sum(_PRIMES[mark] for mark in self.take().text) if self.next.kind == "primes" else 0
            arguments: list[Node] = []
            if self.sees("(") and not self.next.new_line:
                while not arguments or self.sees(","):
                    self.take()
                    arguments.append(self.test())
                self.close()
            return Node("name", token.text, tuple(arguments), primes, token.at)
        if token.text == "(":
            node = self.test()
            self.close()
            return node
        found = repr(token.text) if token.text else "the end"
        fail(self.text, token.at, f"Expected a number, a name or '(', but found {found}.")

    def close(self) -> None:
        if not self.sees(")"):
            self.unexpected("')'")
        self.take()
