"""Finding derivatives that are written as fractions: dy/dx, d²y/dx², ∂²u/∂x∂y, d(k*y')/dx and d/dx."""

import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from oscjax.equations.trees import fail
from oscjax.equations.vocabulary import Vocabulary, spelt_out

SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
WORD = rf"[^\W\d{SUPERSCRIPTS}](?:[^\W{SUPERSCRIPTS}]|[\u0307\u0308])*"  # With Newton's dots.
PRIMES = "['\"″”‴⁗]"

_ORDER = rf"(?: ?(?:\^|\*\*) ?[({{]?[0-9]{{1,2}}(?:(?<=[({{].)[)}}])?|[{SUPERSCRIPTS}]{{1,2}}|[0-9]{{1,2}})"
_NUMERATOR = re.compile(rf"(?P<open>(?<![\w'])\( ?)?(?P<d>[d∂])(?P<order>{_ORDER})? ?(?P<name>{WORD}{PRIMES}*)? ?")
_FRACTION_BAR = re.compile(r" ?(?P<close>\) ?)?/ *(?P<open>\( ?)?(?=[d∂])")
_DIFFERENTIAL = re.compile(rf"[ *]?[d∂] ?(?=(?P<word>{WORD}))")
_OWN_ORDER = re.compile(rf"(?P<order>{_ORDER})?(?:(?<=[{SUPERSCRIPTS}])|(?=[d∂])|(?![\w.]))")
_CLOSING = re.compile(r" ?\)")
_OPERAND = re.compile(r" *[\w(\[{∂∇]")
_LEADING_WORD = re.compile(WORD)
_LONGEST_AXIS = 30  # Characters that are tried as the name of one.


class Fraction(NamedTuple):
    """A derivative along some axes. What it differentiates lies in `operand`, or else follows its `end`."""

    along: tuple[str, ...]
    operand: range | None
    end: int


def fraction_at(text: str, start: int, closing: Mapping[int, int], vocabulary: Vocabulary) -> Fraction | None:
    """The derivative that begins at `start`, if any does. `closing` gives the partner of each opening bracket.

    With a known name above or below the bar, it is a quotient instead.
    """
    numerator = _NUMERATOR.match(text, start)
    if not numerator:
        return None
    operand_start = numerator.start("name") if numerator["name"] else numerator.end()
    operand_end = closing[numerator.end()] + 1 if numerator.end() in closing else numerator.end()
    operand = range(operand_start, operand_end) or None
    bar = _FRACTION_BAR.match(text, operand_end)
    if not bar or (bar["close"] and not numerator["open"]):
        return None
    is_wholly_in_brackets = bool(numerator["open"] and not bar["close"])
    if is_wholly_in_brackets and operand:  # As in (dy/dx)^2, where the brackets are ordinary ones.
        return None
    above = _word_at(text, numerator.start("d"))
    if vocabulary.is_known(_word_at(text, bar.end())) or (above != "d" and vocabulary.is_known(above)):
        return None

    order = _order(numerator["order"])
    along, end = _differentials(text, bar.end(), order, vocabulary)
    for _ in range(bool(bar["open"]) + is_wholly_in_brackets):
        bracket = _CLOSING.match(text, end)
        if not bracket:
            return None
        end = bracket.end()
    if not along:
        _refuse_other_variable(text, numerator, bar.end(), vocabulary)
        return None
    if operand is None and not _OPERAND.match(text, end):
        return None
    if len(along) != order:
        fail(
            text,
            start,
            f"This derivative is of order {order} above the bar and {len(along)} below. "
            f"Write d^2y/d{along[0]}^2 for a second derivative, and (dy/d{along[0]})^2 for the square of a first.",
        )
    return Fraction(along, operand, end)


def _word_at(text: str, start: int) -> str:
    word = _LEADING_WORD.match(text, start)
    return word[0] if word else ""


def _order(written: str | None) -> int:
    return int(re.sub(r"\D", "", unicodedata.normalize("NFKC", written))) if written else 1


def _differentials(text: str, start: int, order: int, vocabulary: Vocabulary) -> tuple[tuple[str, ...], int]:
    """The axes in dx² or ∂x∂y, as far as they make up `order`, and where they end."""
    along: tuple[str, ...] = ()
    end = start
    while len(along) < order and (differential := _DIFFERENTIAL.match(text, end)):
        word = differential["word"][:_LONGEST_AXIS]
        for length in range(len(word), 0, -1):
            axis = vocabulary.own_spelling(word[:length])
            rest = _OWN_ORDER.match(text, differential.end() + length)
            if axis in vocabulary.directions and rest:
                along += (axis,) * _order(rest["order"])
                end = rest.end()
                break
        else:
            break
    is_cut_short = text[end - 1 : end + 1].isalpha() and len(along) >= order and end < len(text)
    return ((), start) if is_cut_short else (along, end)


def _refuse_other_variable(text: str, numerator: re.Match[str], below: int, vocabulary: Vocabulary) -> None:
    """For dy/dx where x is no axis. Longer words, as in drag/density, may be names that are to be estimated."""
    variable = re.sub(r"\d+$", "", _word_at(text, below + 1))
    is_plainly_derivative = numerator["d"] == "∂" or (len(variable) == 1 and len(numerator["name"] or "") == 1)
    if is_plainly_derivative and vocabulary.axes and variable:
        axes = ", ".join(vocabulary.axes)
        fail(text, below, f"This is a derivative along {spelt_out(variable)}, but the problem's axes are {axes}.")
