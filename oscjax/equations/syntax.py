"""From text to syntax trees, by recursive descent. Text is parsed, never executed, and nothing here needs JAX.

statements := statement ((";" | "," | "and" | new line) statement)*
statement  := sum ("=" sum)* ("on" test)?
sum        := product (("+" | "-") product)*
product    := signed (("*" | "/")? signed)*
signed     := ("+" | "-") signed | atom (("^" | "**") signed | superscript)?
atom       := number | name primes? arguments? | "|" sum "|" | operator atom arguments?
              | "(" test ")" ((primes | subscript)+ arguments?)?
arguments  := "(" (name "=")? test ("," (name "=")? test)* ")"
test       := both (("or" | "|") both)*
both       := comparison (("and" | "&") comparison)*
comparison := sum (("<" | "<=" | ">" | ">=") sum)*

In the test after "on", a comparison may also be an equation or the word "boundary".
An operator is a sign such as d/dx or ∇². Where a product without its `*` could be read in two ways, it is refused.
"""

import math
import re
from typing import NoReturn

from oscjax.equations.tokens import BRACKETS, Token, tokens_of
from oscjax.equations.trees import Node, Statement, chain, fail, limited
from oscjax.equations.vocabulary import CONSTANTS, IMPULSES, Vocabulary

__all__ = ["EQUALS", "MAX_DEPTH", "MAX_LENGTH", "MISPLACED_COMPARISON", "Node", "fail", "parse", "parse_test"]

MAX_LENGTH = 50_000  # Characters. Longer text is more likely a wrong file than an equation.
MAX_DEPTH = 60  # Levels of nesting. Each takes about a dozen frames of the 1,000 that Python's stack has.
MISPLACED_COMPARISON = "A comparison can only be the first argument of where(a > b, x, y)."

EQUALS = "=="  # The operator of an equation in a test. That of a coordinate by name, as in u(x=0), is "=".

_PRIMES = {"'": 1, '"': 2, "″": 2, "”": 2, "‴": 3, "⁗": 4}
_INEQUALITIES = ("<", "<=", ">", ">=")
_LOOSEST_FIRST = (("|", "||"), ("&",), _INEQUALITIES, ("+", "-"))  # The operators of a test, down to those of a sum.
_TEST = 0
_COMPARISON = _LOOSEST_FIRST.index(_INEQUALITIES)
_SUM = len(_LOOSEST_FIRST) - 1
_MAX_QUOTED = 40  # Characters of each part of a reading that a message shows.
_NO_NAMES = Vocabulary()
_MINUS_ONE_AND_BRACKET = re.compile(r"(?:⁻¹|\^(?:-1|[({]-1[)}])) ?\(")


def parse(text: str, vocabulary: Vocabulary = _NO_NAMES) -> list[Statement]:
    """The statements of `text`, each as the sides that its `=` signs separate."""
    return _Parser(text, vocabulary).statements()


def parse_test(text: str, vocabulary: Vocabulary) -> Node:
    """A text that is one test, such as x > 0 and y > 0."""
    parser = _Parser(text, vocabulary)
    test = parser.joined(_TEST)
    if parser.next.kind != "end":
        parser.fail_at_next("<, >, 'and' or 'or'")
    return test


class _Parser:
    """Reads one text, with a method for each rule of the grammar."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"The text has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
        self.text = text
        self.vocabulary = vocabulary
        self.tokens = tokens_of(text, vocabulary)
        self.index = 0
        self.depth = 0
        self.has_equals = False  # Whether the present statement has passed an `=`.
        self.is_after_on = False  # Whether it has come to the test that says where on the boundary it holds.
        self.bar_follows_operand = False  # Whether a `|` after an operand ends |x| or means "or", and so opens nothing.
        self.possible_start: Token | None = None  # A factor of the present side that could open a statement instead.

    @property
    def next(self) -> Token:
        return self.tokens[self.index]

    @property
    def last(self) -> Token:
        return self.tokens[max(self.index - 1, 0)]

    def take(self) -> Token:
        """Moves on by one token, and returns the one passed. The end repeats."""
        token = self.next
        self.index = min(self.index + 1, len(self.tokens) - 1)
        return token

    def sees(self, *signs: str) -> bool:
        return self.next.kind == "sign" and self.next.text in signs

    def starts_line(self, index: int) -> bool:
        return "\n" in self.text[self.tokens[index - 1].end : self.tokens[index].at]

    def follows_space(self) -> bool:
        return self.text[self.next.at - 1 : self.next.at].isspace()

    def sees_factor(self) -> bool:
        """Whether a factor follows without a `*`. A number never does, and nor does anything on a new line."""
        opens = self.sees(*BRACKETS) or (self.sees("|") and not self.bar_follows_operand)
        return (opens or self.next.kind in ("name", "operator", "fraction")) and not self.starts_line(self.index)

    def written(self, first: int) -> str:
        """The text from token number `first` up to the next one, for a message."""
        text = self.text[self.tokens[first].at : self.next.at].strip()
        return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."

    def fail_at_next(self, wanted: str) -> NoReturn:
        token = self.next
        if token.kind in ("name", "number") or token.text == "(":
            fail(self.text, token.at, f"An operator is missing: for a product, write {self.last.text}*{token.text}.")
        if token.kind == "primes":
            fail(self.text, token.at, "A prime goes straight after an unknown or a bracket, as in y'(0) and (x*y)'.")
        if self.sees(*_INEQUALITIES):
            fail(self.text, token.at, MISPLACED_COMPARISON)
        fail(self.text, token.at, f"Expected {wanted}, but found {token.quoted}.")

    def fail_between(self, first: int, one: str, other: str) -> NoReturn:
        fail(self.text, self.tokens[first].at, f"This can be read in two ways. Write {one} or {other}.")

    def statements(self) -> list[Statement]:
        found = []
        while self.next.kind != "end":
            if self.sees(";"):
                self.take()
            else:
                found.append(self.statement())
        return found

    def statement(self) -> Statement:
        """A comma, "and" or a new line ends a statement only once it has an `=`."""
        self.has_equals = False
        sides = [self.joined(_SUM)]
        while self.sees("="):
            if self.has_equals and (factor := self.possible_start):
                advice = f"Write *{factor.text} for a product, or ; {factor.text} for another statement."
                fail(self.text, factor.at, f"This can be read in two ways. {advice}")
            self.take()
            self.has_equals = True
            self.possible_start = None
            sides.append(self.joined(_SUM))
        if self.has_equals and self.sees("on"):
            self.take()
            self.is_after_on = True
            sides[-1] = limited(sides[-1], self.joined(_TEST))
            self.is_after_on = False
        if self.has_equals and self.sees(",", "&"):
            self.take()
        elif not (self.sees(";") or self.next.kind == "end" or (self.has_equals and self.starts_line(self.index))):
            self.fail_at_next("an operator or ';'")
        return tuple(sides)

    def sign_opens_statement(self) -> bool:
        """A line that begins with + or - continues a complete statement, unless it has an `=` of its own."""
        if not (self.has_equals and self.sees("+", "-") and self.starts_line(self.index)):
            return False
        open_brackets = 0
        for index in range(self.index + 1, len(self.tokens)):
            sign = self.tokens[index].text
            if open_brackets <= 0 and (sign in ("=", ";", ",") or self.starts_line(index)):
                return sign == "="
            open_brackets += (sign in BRACKETS) - (sign in BRACKETS.values())
        return False

    def joined(self, level: int) -> Node:
        """Operands joined by the operators `_LOOSEST_FIRST[level]`."""
        operators: list[str] = []
        operands = []
        while True:
            operands.append(self.product() if level == _SUM else self.joined(level + 1))
            is_equation = self.is_after_on and level == _COMPARISON and self.sees("=")
            if is_equation:
                self.take()
                operators.append(EQUALS)
            elif self.sees(*_LOOSEST_FIRST[level]) and not (self.sign_opens_statement() or self.and_opens_statement()):
                operators.append(self.take().text.replace("||", "|"))
            else:
                return chain(operators, operands)

    def and_opens_statement(self) -> bool:
        """After "on", an "and" continues the test unless an unknown comes before the statement's end."""
        if not (self.is_after_on and self.sees("&")) or self.depth:
            return False
        for index in range(self.index + 1, len(self.tokens)):
            token = self.tokens[index]
            if token.text in (";", ",", "&", "||") or (index > self.index + 1 and self.starts_line(index)):
                break
            if token.text in self.vocabulary.unknowns:
                return True
        return False

    def product(self) -> Node:
        first = divisor = self.index
        operators: list[str] = []
        operands = [self.signed()]
        while self.sees("*", "/") or self.sees_factor():
            if self.sees("*", "/"):
                operators.append(self.take().text)
                divisor = self.index
            elif operators[-1:] == ["/"] and not (
                self.next.kind == "operator" and self.next.along
            ):  # 1/r d/dr is clear.
                quotient, below = self.written(first), self.written(divisor)
                factor = self.next_factor()
                self.fail_between(first, f"({quotient})*{factor}", f"{quotient.removesuffix(below)}({below}*{factor})")
            else:
                operators.append("*")
                if not self.depth and (self.follows_space() or self.next.text in self.vocabulary.unknowns):
                    self.possible_start = self.next
            operands.append(self.signed())
        return chain(operators, operands)

    def next_factor(self) -> str:
        """Passes a factor, and returns its text."""
        first = self.index
        self.signed()
        return self.written(first)

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            fail(self.text, self.next.at, f"The formula nests deeper than the limit of {MAX_DEPTH} levels.")

    def signed(self) -> Node:
        """Every way of nesting passes through here or through `operated`, so they count the depth."""
        self.descend()
        if self.sees("-"):
            at = self.take().at
            node = Node("chain", ("-",), (self.signed(),), at=at)
        elif self.sees("+"):
            self.take()
            node = self.signed()
        else:
            first = self.index
            node = self.power(self.atom(), first)
        self.depth -= 1
        return node

    def power(self, base: Node, first: int) -> Node:
        """`base`, which began at token number `first`, with its exponent if it has one."""
        if self.next.kind == "superscript":
            return chain("^", [base, self.number(self.take())])
        if not self.sees("^"):
            return base
        written_base = self.written(first)
        self.take()
        start = self.index
        is_signed = self.sees("-", "+")
        exponent = self.signed()
        if self.sees_factor() and self.last.text not in BRACKETS.values():
            is_polynomial = exponent.kind == "number" and base.kind != "number" and base.value != "e"  # As in x^2y.
            stands_apart = self.follows_space() and (not is_signed or self.vocabulary.is_function(self.next.text))
            if not (is_polynomial or stands_apart):
                above = self.written(start)
                factor = self.next_factor()
                self.fail_between(first, f"{written_base}^({above})*{factor}", f"{written_base}^({above}*{factor})")
        return chain("^", [base, exponent])

    def number(self, token: Token) -> Node:
        if math.isinf(float(token.text)):
            fail(self.text, token.at, "This number is too large for float64.")
        return Node("number", float(token.text), at=token.at)

    def atom(self) -> Node:
        token = self.take()
        if token.kind == "number":
            return self.number(token)
        if token.kind == "boundary":
            if not self.is_after_on:
                fail(self.text, token.at, "The word boundary follows 'on', as in u = 0 on boundary.")
            return Node("boundary", token.text, at=token.at)
        if token.kind == "name":
            return self.function(token) if self.vocabulary.is_function(token.text) else self.named(token)
        if token.kind in ("operator", "fraction"):
            return self.operated(token)
        if token.text == "|":
            return Node("name", "abs", (self.enclosed(_SUM, "|", bar_follows_operand=True),), at=token.at)
        if token.text not in BRACKETS:
            fail(self.text, token.at, f"Expected a number, a name or '(', but found {token.quoted}.")
        return self.differentiated(self.enclosed(_TEST, BRACKETS[token.text]), token.at)

    def enclosed(self, level: int, closing: str, bar_follows_operand: bool = False) -> Node:
        outside = self.bar_follows_operand
        self.bar_follows_operand = outside or bar_follows_operand
        node = self.joined(level)
        self.bar_follows_operand = outside
        self.close(closing)
        return node

    def close(self, bracket: str) -> None:
        if bracket == "|" and self.sees("="):
            fail(self.text, self.next.at, "For the value at a place, write u(x=0) or du/dx(x=0), without a bar.")
        if not self.sees(bracket):
            self.fail_at_next(repr(bracket))
        self.take()

    def differentiated(self, bracket: Node, at: int) -> Node:
        """A bracket with any primes and subscript after it, and then the point at which it is taken."""
        primes = self.primes()
        along = self.take().along if self.next.kind == "subscript" else ()
        is_called = self.vocabulary.conditions and self.sees("(") and self.lacks_point(bracket)
        if not (primes or along or is_called):
            return bracket
        return Node("derivative", "diff", (bracket, *self.point()), primes, at, along)

    def lacks_point(self, node: Node) -> bool:
        """Whether some unknown in `node` is taken at no point, as a condition's must be. So (k*y')(0) is no product."""
        if node.kind == "name" and node.value in self.vocabulary.unknowns:
            return not node.args
        if node.kind == "derivative" and (node.point or not node.args[0].args):
            return not node.point
        return any(map(self.lacks_point, node.args))

    def primes(self) -> int:
        if self.next.kind != "primes":
            return 0
        return sum(_PRIMES[mark] for mark in self.take().text)

    def named(self, token: Token) -> Node:
        """A name with its primes and its arguments. After one that is a number, a bracket is a factor."""
        name = token.text
        primes = self.primes()
        vocabulary = self.vocabulary
        if self.sees("[") and self.next.at == self.last.end:
            fail(self.text, self.next.at, f"Square brackets only group. Write {name}(...) or {name}*[...].")
        is_number = name in (*vocabulary.values, *vocabulary.axes, *CONSTANTS) and name not in vocabulary.functions
        if is_number and name not in (*vocabulary.unknowns, *vocabulary.terms) and not primes:
            self.require_no_call(token)
            arguments: tuple[Node, ...] = ()
        elif name in (*vocabulary.unknowns, *vocabulary.terms) and name not in vocabulary.functions:
            arguments = self.point()
        else:
            arguments = self.arguments(is_where=name == "where")
        node = Node("name", name, arguments, primes, token.at, token.along)
        if name in ("diff", "laplace") and arguments and (point := self.point()):
            return Node("derivative", "diff", (node, *point), at=token.at)
        return node

    def require_no_call(self, token: Token) -> None:
        """Refuses k(t), k(1) and delta(t - 1), which may be meant as functions although the name is a number's."""
        inside = self.bracketed_tokens()
        looks_like_argument = len(inside) == 1 and not inside[0].along
        is_impulse = token.text in IMPULSES and any(other.text in self.vocabulary.axes for other in inside)
        if (looks_like_argument and token.text not in CONSTANTS) or is_impulse:
            advice = f"Write {token.text}*(...) for a product, or {token.text} alone for its value."
            fail(self.text, token.at, f"{token.text} is not a function, but a number. {advice}")

    def function(self, token: Token) -> Node:
        """Besides sin(x), this reads sin^2(x), and sin x where the argument's end is plain."""
        first = self.index - 1
        if _MINUS_ONE_AND_BRACKET.match(self.text, token.end):
            self.fail_between(first, f"1/{token.text}(...)", "the inverse function by its name, as in asin(...)")
        exponent = self.exponent_of_function()
        if self.next.kind not in ("name", "number") or self.starts_line(self.index):
            call = self.named(token)
        else:
            start = self.index
            factors = [self.number(self.take())] if self.next.kind == "number" else []
            while self.sees_factor() and self.next.kind == "name" and not self.vocabulary.is_function(self.next.text):
                if factors and self.follows_space():
                    break
                factors.append(self.named(self.take()))
            goes_on = self.sees_factor() and not self.vocabulary.is_function(self.next.text)
            if not factors or goes_on or self.sees("/", "^") or self.next.kind == "superscript":
                name = token.text
                self.fail_between(first, f"{name}({self.written(start)})...", f"{name}({self.written(start)}...)")
            call = Node("name", token.text, (chain("*" * (len(factors) - 1), factors),), at=token.at)
        return chain("^", [call, exponent]) if exponent else call

    def exponent_of_function(self) -> Node | None:
        length = 2 if self.sees("^") else 1
        ahead = self.tokens[self.index + length - 1 : self.index + length + 1]
        is_number = len(ahead) == 2 and ahead[0].kind == ("number" if self.sees("^") else "superscript")
        if not (is_number and ahead[0].text.isdigit() and (ahead[1].text == "(" or ahead[1].kind == "name")):
            return None
        if self.starts_line(self.index + length):
            return None
        self.index += length
        return self.number(ahead[0])

    def operated(self, operator: Token) -> Node:
        """An operator such as d/dx on the atom after it. What follows that must not seem to be part of its operand."""
        first = self.index - 1
        self.descend()
        start = self.index
        is_bracketed = self.sees(*BRACKETS)
        operand = self.atom()
        self.depth -= 1
        point = self.point() if operator.along and is_bracketed else ()
        if operator.kind == "operator" and not (operator.text == "sqrt" and is_bracketed):
            has_exponent = self.sees("^") or self.next.kind == "superscript"
            if has_exponent or self.sees_factor() or (self.sees("*", "/") and operator.along and not is_bracketed):
                sign = self.text[operator.at : operator.end]
                self.fail_between(first, f"({self.written(first)})...", f"{sign}({self.written(start)}...)")
        if operator.along:
            return Node("derivative", "diff", (operand, *point), at=operator.at, along=operator.along)
        return Node("name", operator.text, (operand,), at=operator.at)

    def bracketed_tokens(self) -> list[Token]:
        """Those within the round bracket that comes next, if one does on this line."""
        if not self.sees("(") or self.starts_line(self.index):
            return []
        open_brackets = 0
        for index in range(self.index, len(self.tokens)):
            open_brackets += (self.tokens[index].text == "(") - (self.tokens[index].text == ")")
            if not open_brackets:
                break
        return self.tokens[self.index + 1 : index]

    def point(self) -> tuple[Node, ...]:
        """Where an unknown or a derivative is taken. In an equation, y(1 - y) names no place, and is a product."""
        inside = {token.text for token in self.bracketed_tokens()}
        is_factor = not inside.isdisjoint(self.vocabulary.unknowns) and inside.isdisjoint([*self.vocabulary.axes, ","])
        is_called = self.last.text in self.vocabulary.defined_functions
        return () if is_factor and not (self.vocabulary.conditions or is_called) else self.arguments()

    def arguments(self, is_where: bool = False) -> tuple[Node, ...]:
        """What a name is called with. A bracket on a new line starts a statement instead."""
        if not self.sees("(") or self.starts_line(self.index):
            return ()
        outside = self.bar_follows_operand
        self.bar_follows_operand = is_where
        arguments: list[Node] = []
        while not arguments or self.sees(","):
            self.take()
            argument = self.joined(_TEST)
            if self.sees("=") and argument.is_bare_name and argument.value in self.vocabulary.axes:
                self.take()
                argument = chain("=", [argument, self.joined(_SUM)])
            arguments.append(argument)
            self.bar_follows_operand = False
        self.bar_follows_operand = outside
        self.close(")")
        return tuple(arguments)
