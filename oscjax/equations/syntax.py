"""From text to syntax trees, by recursive descent. Text is parsed, never executed, and nothing here needs JAX.

statements := statement ((";" | "," | new line) statement)*
statement  := sum ("=" sum)*
sum        := product (("+" | "-") product)*
product    := signed (("*" | "/") signed)*
signed     := ("+" | "-") signed | power
power      := atom (("^" | "**") signed | "²" | "³")?
atom       := number | "(" test ")" | name "'"* ("(" test ("," test)* ")")?
test       := both (("or" | "|") both)*
both       := comparison (("and" | "&") comparison)*
comparison := sum (("<" | "<=" | ">" | ">=") sum)*
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, NoReturn

MAX_LENGTH = 50_000  # Characters. Longer text is more likely a wrong file than an equation.
MAX_DEPTH = 60  # Levels of nesting. Each takes about a dozen frames of the 1,000 that Python's stack has.
MISPLACED_COMPARISON = "A comparison can only be the first argument of where(a > b, x, y)."

_SHOWN_BEFORE = 50  # Characters shown on each side of a mistake, so that the line fits a terminal.
_SHOWN_AFTER = 30
_TYPESET = str.maketrans({"−": "-", "–": "-", "′": "'", "’": "'", "‘": "'", "´": "'", "·": "*", "×": "*", "⋅": "*"})
_PRIMES = {"'": 1, '"': 2, "″": 2, "”": 2, "‴": 3}
_SUPERSCRIPTS = {"²": 2.0, "³": 3.0}
_SYNONYMS = {"**": "^", "==": "=", "and": "&", "or": "|"}
_INEQUALITIES = ("<", "<=", ">", ">=")
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
        |(?P<superscript>[²³])
        |(?P<name>[^\W\d²³][^\W²³]*)
        |(?P<primes>['"″”‴]+)
        |(?P<sign>\*\*|<=|>=|==|[-+*/^=<>(),;&|])
        |(?P<end>\Z)
        |(?P<other>.)
    )""",
    re.VERBOSE | re.DOTALL,
)


class Node(NamedTuple):
    """One part of a formula.

    Attributes:
        kind: A number, a name, or a chain of `args` joined from the left by operators.
        value: The number, the name, or the operators. A chain with one argument and the operator "-" negates it.
        args: What a name is called with, or the operands of a chain.
        primes: How many follow a name.
        at: The character at which it starts.
    """

    kind: Literal["number", "name", "chain"]
    value: float | str | tuple[str, ...]
    args: tuple["Node", ...] = ()
    primes: int = 0
    at: int = 0


class _Token(NamedTuple):
    kind: str  # The name of a group in _TOKEN.
    text: str
    at: int
    starts_line: bool

    @property
    def quoted(self) -> str:
        return repr(self.text) if self.text else "the end"


def fail(text: str, at: int, message: str) -> NoReturn:
    """Raises `ValueError` with `message` and a mark under character `at` of `text`."""
    line_start = text.rfind("\n", 0, at) + 1
    first = max(line_start, at - _SHOWN_BEFORE)
    line = text[first : at + _SHOWN_AFTER].split("\n")[0].replace("\t", " ")
    indent = " " * (at - first)
    raise ValueError(f"{message}\n  {line}\n  {indent}^")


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
        word = match[kind]
        at = match.start(kind)
        if kind == "other":
            fail(text, at, f"{word!r} has no meaning in a formula.")
        if word in _SYNONYMS:
            kind = "sign"
            word = _SYNONYMS[word]
        yield _Token(kind, word, at, starts_line="\n" in match[0])


class _Parser:
    """Reads one text, with a method for each rule of the grammar. It looks one token ahead."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = _tokens(text)
        self.next = next(self.tokens)
        self.last = self.next
        self.depth = 0
        self.has_equals = False  # Whether the present statement has passed an `=`.

    def take(self) -> _Token:
        """Moves on by one token, and returns the one passed. The end repeats."""
        self.last = self.next
        self.next = next(self.tokens, self.next)
        return self.last

    def sees(self, *signs: str) -> bool:
        return self.next.kind == "sign" and self.next.text in signs

    def fail_at_next(self, wanted: str) -> NoReturn:
        token = self.next
        if token.kind in ("name", "number") or token.text == "(":
            fail(self.text, token.at, f"An operator is missing: for a product, write {self.last.text}*{token.text}.")
        if token.kind == "primes":
            fail(self.text, token.at, "A prime goes straight after the name of an unknown, as in y'(0).")
        if self.sees(*_INEQUALITIES):
            fail(self.text, token.at, MISPLACED_COMPARISON)
        fail(self.text, token.at, f"Expected {wanted}, but found {token.quoted}.")

    def statements(self) -> list[tuple[Node, ...]]:
        found = []
        while self.next.kind != "end":
            if self.sees(";"):
                self.take()
            else:
                found.append(self.statement())
        return found

    def statement(self) -> tuple[Node, ...]:
        """A comma or a new line ends a statement only once it has an `=`."""
        self.has_equals = False
        sides = [self.sum()]
        while self.sees("="):
            self.take()
            self.has_equals = True
            sides.append(self.sum())
        if self.has_equals and self.sees(","):
            self.take()
        elif not (self.sees(";") or self.next.kind == "end" or (self.has_equals and self.next.starts_line)):
            self.fail_at_next("an operator or ';'")
        return tuple(sides)

    def sign_opens_statement(self) -> bool:
        """A line that begins with + or - continues a complete statement, unless it has an `=` of its own."""
        if not (self.has_equals and self.next.starts_line and self.sees("+", "-")):
            return False
        self.tokens, ahead = itertools.tee(self.tokens)
        open_brackets = 0
        for token in ahead:
            if token.text == "=":
                return True
            if open_brackets <= 0 and (token.starts_line or token.text in (";", ",")):
                return False
            if token.text == "(":
                open_brackets += 1
            elif token.text == ")":
                open_brackets -= 1
        return False

    def chain(self, operand: Callable[[], Node], *signs: str) -> Node:
        operands = [operand()]
        operators = []
        while self.sees(*signs) and not self.sign_opens_statement():
            operators.append(self.take().text)
            operands.append(operand())
        if not operators:
            return operands[0]
        return Node("chain", tuple(operators), tuple(operands), at=operands[0].at)

    def test(self) -> Node:
        return self.chain(self.both, "|")

    def both(self) -> Node:
        return self.chain(self.comparison, "&")

    def comparison(self) -> Node:
        return self.chain(self.sum, *_INEQUALITIES)

    def sum(self) -> Node:
        return self.chain(self.product, "+", "-")

    def product(self) -> Node:
        return self.chain(self.signed, "*", "/")

    def signed(self) -> Node:
        """Every way of nesting passes through here, so this is where the depth is counted."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            fail(self.text, self.next.at, f"The formula nests deeper than the limit of {MAX_DEPTH} levels.")
        if self.sees("-"):
            at = self.take().at
            node = Node("chain", ("-",), (self.signed(),), at=at)
        elif self.sees("+"):
            self.take()
            node = self.signed()
        else:
            node = self.power(self.atom())
        self.depth -= 1
        return node

    def power(self, base: Node) -> Node:
        if self.next.kind == "superscript":
            exponent = Node("number", _SUPERSCRIPTS[self.take().text])
        elif self.sees("^"):
            self.take()
            exponent = self.signed()
        else:
            return base
        return Node("chain", ("^",), (base, exponent), at=base.at)

    def atom(self) -> Node:
        token = self.take()
        if token.kind == "number":
            if math.isinf(float(token.text)):
                fail(self.text, token.at, "This number is too large for float64.")
            return Node("number", float(token.text), at=token.at)
        if token.kind == "name":
            primes = self.primes()
            return Node("name", token.text, self.arguments(), primes, token.at)
        if token.text != "(":
            fail(self.text, token.at, f"Expected a number, a name or '(', but found {token.quoted}.")
        node = self.test()
        self.close_bracket()
        return node

    def primes(self) -> int:
        if self.next.kind != "primes":
            return 0
        return sum(_PRIMES[mark] for mark in self.take().text)

    def arguments(self) -> tuple[Node, ...]:
        """What a name is called with. A bracket on a new line starts a statement instead."""
        if not self.sees("(") or self.next.starts_line:
            return ()
        self.take()
        arguments = [self.test()]
        while self.sees(","):
            self.take()
            arguments.append(self.test())
        self.close_bracket()
        return tuple(arguments)

    def close_bracket(self) -> None:
        if not self.sees(")"):
            self.fail_at_next("')'")
        self.take()
