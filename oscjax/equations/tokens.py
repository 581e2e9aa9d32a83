"""From text to tokens. Here typeset signs become plain ones, and words become the names that they stand for."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

from oscjax.equations.leibniz import PRIMES, SUPERSCRIPTS, WORD, fraction_at
from oscjax.equations.trees import fail
from oscjax.equations.vocabulary import CONSTANTS, Vocabulary, is_named_time

BRACKETS = {"(": ")", "[": "]", "{": "}"}

_TYPESET = str.maketrans(
    dict.fromkeys("−–", "-") | dict.fromkeys("′’‘´", "'") | dict.fromkeys("·×⋅∗∙", "*") | {"÷": "/", "\xa0": " "}
)
_SYNONYMS = {"**": "^", "==": "=", ":=": "=", "≤": "<=", "≥": ">=", "and": "&", "or": "||"}
_DOTS = {"\u0307": 1, "\u0308": 2}
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
        |(?P<superscript>⁻?[{SUPERSCRIPTS}]+)
        |(?P<laplace>∇(?:²|\^2|\*\*2)|∆(?![²^]))
        |(?P<biharmonic>∇(?:⁴|\^4|\*\*4)|[∆Δ](?:²|\^2)(?=\ ?[\w(]))
        |(?P<div>∇\ ?[*.])
        |(?P<grad>∇)
        |(?P<sqrt>√)
        |∂_?\{{?(?P<partial>[^\W\d_]+)(?:(?<=\w)\}})?
        |(?P<word>{WORD}(?:(?<=_)\{{\w+\}})?)
        |(?P<primes>{PRIMES}+)
        |(?P<sign>\*\*|<=|>=|==|:=|[-+*/^=<>≤≥()\[\]{{}},;&|])""",
    re.VERBOSE,
)
_CALL = re.compile(r"[ \t]*\(")
_PRIME = re.compile(PRIMES)
_POWER_OF_E = re.compile(r" ?(?:\^|\*\*) ?[^\d\s]")


class Token(NamedTuple):
    """A piece of text from `at` to `end`.

    An "operator" acts on what follows it, and `text` is its function. A "fraction" is the same for dy/dx, which leaves
    no doubt of where its operand ends. Both may differentiate `along` axes, as may a "name" and a "subscript".
    """

    kind: Literal[
        "number", "superscript", "name", "primes", "subscript", "operator", "fraction", "sign", "boundary", "end"
    ]
    text: str
    at: int
    end: int
    along: tuple[str, ...] = ()

    @property
    def quoted(self) -> str:
        return repr(self.text) if self.text else "the end"


def tokens_of(written: str, vocabulary: Vocabulary) -> list[Token]:
    """The tokens of a text, closed by one of the kind "end"."""
    text = written.translate(_TYPESET)
    closing = _closing_brackets(text)
    denominators: dict[int, int] = {}  # From where each begins to where it ends. Its fraction's token stands for it.
    tokens: list[Token] = []
    position = 0
    while True:
        while position in denominators:
            position = denominators[position]
        if text[position : position + 1].isspace():
            position += 1
        elif position == len(text):
            return [*tokens, Token("end", "", position, position)]
        elif text[position] == "∞":
            tokens.append(Token("name", "inf", position, position + 1))
            position += 1
        elif fraction := fraction_at(text, position, closing, vocabulary):
            if fraction.operand:
                denominators[fraction.operand.stop] = fraction.end
            end = fraction.operand.start if fraction.operand else fraction.end
            tokens.append(Token("fraction" if fraction.operand else "operator", "diff", position, end, fraction.along))
            position = end
        elif match := _TOKEN.match(text, position):
            tokens += _matched_tokens(written, match, vocabulary)
            position = match.end()
        else:
            fail(written, position, _no_meaning(text, position))


def _closing_brackets(text: str) -> dict[int, int]:
    closing = {}
    opened = []
    for bracket in re.finditer(r"[(\[]|([)\]])", text):
        if not bracket[1]:
            opened.append(bracket.start())
        elif opened:
            closing[opened.pop()] = bracket.start()
    return closing


def _no_meaning(text: str, position: int) -> str:
    character = text[position]
    if character == ":" and re.search(r"\bwhen\b", text):
        return """Events go into an argument of their own, as in events="when y = 0: y' = -y'"."""
    if character == "\\":
        return "LaTeX is not read. Write the formula plainly, as in d^2y/dt^2 + omega^2*y = 0."
    return f"{character!r} has no meaning in a formula."


def _matched_tokens(written: str, match: re.Match[str], vocabulary: Vocabulary) -> list[Token]:
    group = str(match.lastgroup)
    word = match[group]
    at, end = match.span()
    if word in _SYNONYMS:
        return [Token("sign", _SYNONYMS[word], at, end)]
    if word == "on" and vocabulary.has_boundary and not vocabulary.is_known(word):
        return [Token("sign", word, at, end)]
    if word == "boundary" and vocabulary.has_boundary and not vocabulary.is_known(word):
        return [Token("boundary", word, at, end)]
    if group == "word":
        return list(_word_tokens(written, match.string, at, end, vocabulary))
    if group == "partial":
        return [Token("operator", "diff", at, end, _axes_in(written, word, at, vocabulary))]
    if group == "biharmonic":
        return [Token("operator", "laplace", at, end)] * 2
    if group in ("laplace", "div", "grad", "sqrt"):
        return [Token("operator", group, at, end)]
    if group == "superscript":
        return [Token("superscript", unicodedata.normalize("NFKC", word).replace("−", "-"), at, end)]
    return [Token("number" if group == "number" else "primes" if group == "primes" else "sign", word, at, end)]


def _axes_in(written: str, subscript: str, at: int, vocabulary: Vocabulary) -> tuple[str, ...]:
    """The axes that a subscript lists."""
    pieces = vocabulary.factors(subscript, vocabulary.directions) or [subscript]
    axes = tuple(map(vocabulary.own_spelling, pieces))
    if not set(axes) <= set(vocabulary.directions):
        fail(written, at, f"A derivative goes along axes, and {subscript} is not among {list(vocabulary.axes)}.")
    return axes


def _word_tokens(written: str, text: str, at: int, end: int, vocabulary: Vocabulary) -> Iterator[Token]:
    """A word is one name, unless it is not known and has another reading."""
    word = re.sub("[{}]", "", text[at:end])
    letter, *marks = list(unicodedata.normalize("NFD", word))
    if vocabulary.is_known(word) and not vocabulary.subscripted(word)[1]:
        yield Token("name", vocabulary.own_spelling(word), at, end)
    elif word.startswith("_") and text[at - 1 : at] in BRACKETS.values():
        yield Token("subscript", word, at, end, _axes_in(written, word[1:], at, vocabulary))
    elif marks and set(marks) <= _DOTS.keys() and vocabulary.axes:
        times = [axis for axis in vocabulary.axes if is_named_time(axis) or len(vocabulary.axes) == 1]
        if not times:
            fail(written, at, "A dot is a derivative in time, but no axis is named t.")
        yield Token("name", vocabulary.own_spelling(letter), at, end, (times[0],) * sum(map(_DOTS.__getitem__, marks)))
    elif re.fullmatch(f"Δ(?:{WORD})?", word) and len(vocabulary.axes) > 1 and word[1:] not in vocabulary.axes:
        yield Token("operator", "laplace", at, at + 1)
        if word[1:]:
            yield Token("name", vocabulary.own_spelling(word[1:]), at + 1, end)
    else:
        base, along = vocabulary.subscripted(word)
        *leading, last = _factors(base, bool(along or _PRIME.match(text, end)), text, end, vocabulary)
        for piece in leading:
            yield Token("name", vocabulary.own_spelling(piece), at, at + len(piece))
            at += len(piece)
        yield Token("name", vocabulary.own_spelling(last), at, end, along)


def _factors(word: str, is_differentiated: bool, text: str, end: int, vocabulary: Vocabulary) -> list[str]:
    """The names that run together in a word, as in uu_x, xsin(x), 2πx and iωt. It ends at `end` of `text`.

    A bare word such as kx may be a constant that is to be estimated, so it is cut only where there are none.
    """
    if vocabulary.is_known(word) or word in vocabulary.functions:
        return [word]
    names = [*vocabulary.known, *CONSTANTS]
    pieces = None
    if is_differentiated:
        pieces = vocabulary.factors(word, vocabulary.unknowns, ["i"])
    elif _CALL.match(text, end):
        pieces = vocabulary.factors(word, [*names, *vocabulary.functions], ["i"])
    elif vocabulary.is_closed:
        endings = [*names, "e"] if _POWER_OF_E.match(text, end) else names
        pieces = vocabulary.factors(word, endings, [*vocabulary.functions, "i"])
    if pieces is None and "_" not in word and not re.search(r"π\d", word):
        pieces = re.findall("π|[^π]+", word)
    return pieces if pieces and _SYNONYMS.keys().isdisjoint(pieces) else [word]
