"""The names that have a meaning before a text is read, and how other words are read by them."""

import dataclasses
import functools
import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import islice

CONSTANTS = {"pi": math.pi, "π": math.pi}
IMAGINARY_UNITS = ("i", "j")  # Where they have no value and are not to be estimated.
IMPULSES = ("delta", "δ", "dirac", "Dirac", "DiracDelta")  # Where they are called, and have no other meaning.
INFINITIES = ("inf", "oo", "Inf", "infinity", "Infinity")  # Without a value, these are the place of a condition.

NORMAL = "n"  # In a PDE's conditions, unless it is an axis: the direction of the outward normal, as in u_n.

_TIME_NAMES = ("t", "time")
MAX_PRODUCT_LENGTH = 12  # A longer word is not tried as names run together. The ways to cut it double with each letter.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξοπρστυφχψω"
}
_GREEK |= {letter.upper(): name.capitalize() for letter, name in _GREEK.items()}
_SPELT_OUT = str.maketrans({**_GREEK, "_": ""})
_WHOLE_WORDS = {*_GREEK.values(), "inf", "eps"}  # mu is never m*u.


def is_named_time(axis: str) -> bool:
    """Whether an axis is called as time usually is."""
    return axis.lower() in _TIME_NAMES


def spelt_out(name: str) -> str:
    """A name as its spellings have it in common.

    >>> spelt_out("ω₀") == spelt_out("omega_0")
    True
    """
    return unicodedata.normalize("NFKC", name).translate(_SPELT_OUT)


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """What is known of a text's names. Each of them keeps its meaning, whatever notation it resembles.

    Attributes:
        axes: The coordinates.
        values: The names that stand for given numbers.
        unknowns: The unknowns, once they have been found.
        terms: The names that the equation defines, once they have been found.
        defined_functions: Those of them that take arguments.
        functions: The functions of the syntax.
        conditions: Whether the text is of conditions, in which an unknown is always taken at a point.
        is_closed: Whether no name is left to be estimated, so that a word without a value must mean something else.
    """

    axes: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    unknowns: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()
    defined_functions: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    conditions: bool = False
    is_closed: bool = False

    @functools.cached_property
    def known(self) -> frozenset[str]:
        return frozenset((*self.axes, *self.values, *self.unknowns, *self.terms))

    @property
    def space_axes(self) -> tuple[str, ...]:
        return tuple(axis for axis in self.axes if not is_named_time(axis))

    @property
    def has_boundary(self) -> bool:
        """Whether the text is of a PDE's conditions, which may say on which part of the boundary they hold."""
        return self.conditions and len(self.axes) > 1

    @property
    def directions(self) -> tuple[str, ...]:
        """What a derivative may go along."""
        return (*self.axes, NORMAL) if self.has_boundary and NORMAL not in self.axes else self.axes

    @functools.cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.known:
            spellings.setdefault(spelt_out(name), []).append(name)
        return spellings

    def own_spelling(self, word: str) -> str:
        """The known name that `word` is, in Greek letters or spelt out; or else `word`."""
        if word in self.known:
            return word
        matches = [name for name in self._by_spelling.get(spelt_out(word), ()) if not (name + word).isascii()]
        return matches[0] if len(matches) == 1 else word

    def is_known(self, word: str) -> bool:
        return self.own_spelling(word) in self.known

    def is_function(self, word: str) -> bool:
        return word in self.functions and word not in self.known

    def subscripted(self, word: str) -> tuple[str, tuple[str, ...]]:
        """A word without its subscript of axes, and those axes. A value or an axis keeps it, as omega_t may."""
        base, _, subscript = word.rpartition("_")
        along = tuple(map(self.own_spelling, subscript))
        directions = self.directions if base.endswith(self.unknowns) else self.axes
        names_axes = bool(base and subscript) and set(along) <= set(directions)
        is_own_name = any(self.own_spelling(name) in (*self.values, *self.axes) for name in (word, base))
        return (base, along) if names_axes and not is_own_name else (word, ())

    def factors(self, word: str, endings: Collection[str], others: Collection[str] = ()) -> list[str] | None:
        """`word` as known names or `others` run together before one of `endings`, if it can be cut so in just one way.

        >>> Vocabulary(axes=("t",), values=("omega",)).factors("ωt", ["t"])
        ['ω', 't']
        """
        if len(word) > MAX_PRODUCT_LENGTH or re.sub(r"_?\d+$", "", word) in _WHOLE_WORDS:
            return None

        def cuts(rest: str) -> Iterator[list[str]]:
            if self.own_spelling(rest) in endings:
                yield [rest]
            for end in range(1, len(rest)):
                if self.is_known(rest[:end]) or rest[:end] in CONSTANTS or rest[:end] in others:
                    yield from ([rest[:end], *later] for later in cuts(rest[end:]))

        ways = list(islice(cuts(word), 2))
        return ways[0] if len(ways) == 1 else None
