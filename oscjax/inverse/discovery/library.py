"""The candidate terms, and the text of an equation that is made of some of them."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core.checks import nearest
from oscjax.equations.formulas import FUNCTIONS, Builder, Expression, Scope, parse_formulas, value_of
from oscjax.equations.operators import JUMPS
from oscjax.equations.trees import Node, fail, walk
from oscjax.equations.vocabulary import CONSTANTS

Support: TypeAlias = tuple[int, ...]  # The candidates that an equation has, as rising indices into a `Library`.
Variables: TypeAlias = Mapping[str, Float[np.ndarray, "..."]]  # By name: the state, the inputs and the time.

MAX_CANDIDATES = 600  # Terms times equations: cubics in six unknowns. The work grows with the square of this.
_DEGREE = 3
_OSCILLATOR_TERMS = ("sin({0})", "{0}'*abs({0}')", "sign({0}')")  # A pendulum, quadratic drag and dry friction.
_OSCILLATOR_DEGREE = 2  # The prior takes each of those to be as simple as a product of two.
_SWITCHES = ("sign", "heaviside")
_SWITCH_ROUNDING = 1e-4  # Of the argument's largest size. It keeps a switch differentiable where the motion sticks.
_LETTERS = "abcdfghkmnpqrs"  # For constants. None is easily taken for a number or for the imaginary unit.


class Term(NamedTuple):
    """One candidate term.

    Attributes:
        text: As it can stand after a constant and `*`.
        degree: How intricate it is, from 1. Simpler terms are likelier a priori.
        is_switched: Whether it jumps. Its variables must then have a first axis for the two ends of a step.
        variables: The entries of the state, the inputs and the time that it reads.
    """

    text: str
    expression: Expression
    degree: int
    is_switched: bool
    variables: frozenset[str]

    def __call__(self, variables: Variables) -> Float[np.ndarray, "..."]:
        return value_of(self.expression, Scope(variables, np))


@dataclasses.dataclass(frozen=True)
class Library:
    """Each of the `terms` is a candidate for the highest derivative of each unknown.

    Candidate number `i * len(terms) + j` is term j in equation i.
    """

    orders: Mapping[str, int]
    terms: tuple[Term, ...]

    @functools.cached_property
    def entries(self) -> tuple[str, ...]:
        """The names of the state's entries, such as y and y'."""
        return state_names(self.orders)

    @functools.cached_property
    def unknown_entries(self) -> list[int]:
        """For each unknown, the entry that holds its value."""
        return [self.entries.index(name) for name in self.orders]

    @functools.cached_property
    def driven_entries(self) -> np.ndarray:
        """For each equation, the entry whose rate it gives. The rate of any other entry is the next entry."""
        return np.cumsum(list(self.orders.values())) - 1

    @property
    def size(self) -> int:
        """The number of candidates."""
        return len(self.orders) * len(self.terms)

    @functools.cached_property
    def degrees(self) -> np.ndarray:
        """That of each candidate's term."""
        return np.tile([term.degree for term in self.terms], len(self.orders))

    def located(self, support: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The equation and the term of each candidate."""
        return np.divmod(np.array(support, int), len(self.terms))


def state_names(orders: Mapping[str, int]) -> tuple[str, ...]:
    """Each unknown, and its derivatives below the highest."""
    return tuple(name + "'" * primes for name, order in orders.items() for primes in range(order))


def candidate_count(orders: Mapping[str, int], inputs: Sequence[str], texts: Sequence[str] | None) -> int:
    """The `size` that `library_of` would give."""
    monomials = math.comb(sum(orders.values()) + len(inputs) + _DEGREE, _DEGREE)
    of_oscillators = len(_OSCILLATOR_TERMS) * list(orders.values()).count(2)
    return len(orders) * (monomials + of_oscillators if texts is None else len(texts))


def library_of(orders: Mapping[str, int], inputs: Sequence[str], axis: str, texts: Sequence[str] | None) -> Library:
    """The library of the user's `texts`, or else the default one."""
    factors = (*state_names(orders), *inputs)
    count = candidate_count(orders, inputs, texts)
    if count > MAX_CANDIDATES:
        raise ValueError(
            f"The equations have {count:,} candidate terms in all; the limit is {MAX_CANDIDATES}. "
            "Give a shorter list as terms."
        )
    names = (*factors, axis)
    if texts is not None:
        return Library(orders, tuple(_term(text, names, degree=1) for text in texts))

    terms = [_term(text, names, max(degree, 1)) for text, degree in _monomials(factors)]
    for name, order in orders.items():
        if order == 2:
            terms += [_term(form.format(name), names, _OSCILLATOR_DEGREE) for form in _OSCILLATOR_TERMS]
    return Library(orders, tuple(terms))


def _monomials(factors: Sequence[str]) -> Iterator[tuple[str, int]]:
    """The text and the degree of each, by rising degree."""
    for degree in range(_DEGREE + 1):
        for chosen in itertools.combinations_with_replacement(factors, degree):
            powers = collections.Counter(chosen).items()
            yield "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers) or "1", degree


def _term(text: str, names: Sequence[str], degree: int) -> Term:
    statements = parse_formulas(text, [name for name in names if not name.endswith("'")])
    if len(statements) != 1 or len(statements[0]) != 1:
        raise ValueError(f"A term is one formula without '=', not {text!r}. To rank whole equations, give equations.")
    ((root,),) = statements

    def resolve(builder: Builder, node: Node) -> Expression | None:
        name = str(node.value) + "'" * node.primes
        if name in names and not node.args:
            return lambda scope: scope.values[name]
        if name in _SWITCHES and len(node.args) == 1:
            return _averaged_switch(name, builder.expression(node.args[0]))
        if name in JUMPS:
            fail(text, node.at, f"A term may jump only by {' or '.join(_SWITCHES)}.")
        if node.kind == "name" and name not in (*FUNCTIONS, *CONSTANTS):
            advice = "For a constant inside a term, give its value, or give whole equations."
            fail(text, node.at, f"A term cannot use {name}. {nearest(name, names)} {advice}")
        return None

    expression = Builder(text, resolve).expression(root)
    is_sum = isinstance(root.value, tuple) and root.value[0] in "+-"
    is_switched = any(node.value in _SWITCHES for node in walk(root))
    variables = frozenset(str(node.value) + "'" * node.primes for node in walk(root)).intersection(names)
    return Term(f"({text.strip()})" if is_sum else text.strip(), expression, degree, is_switched, variables)


def _averaged_switch(name: str, argument: Expression) -> Callable[[Scope], Any]:
    """The mean of a switch over a step along which its argument is linear. Unlike the switch, it is continuous."""

    def mean(scope: Scope) -> Any:
        ends = value_of(argument, scope)
        if np.ndim(ends) == 0:
            return FUNCTIONS[name].definition(np, ends)
        rounding = _SWITCH_ROUNDING * abs(ends).max() + np.finfo(float).tiny
        sign = ends.sum(axis=0, keepdims=True) / np.hypot(ends, rounding).sum(axis=0, keepdims=True)
        return np.broadcast_to(sign if name == "sign" else (1 + sign) / 2, ends.shape)

    return mean


def constant_names(count: int, taken: Sequence[str]) -> tuple[str, ...]:
    """Letters while there are enough, and otherwise c1, c2 and so on."""
    letters = [letter for letter in _LETTERS if letter not in taken]
    if count <= len(letters):
        return tuple(letters[:count])
    numbered = (f"c{number}" for number in itertools.count(1))
    return tuple(itertools.islice((name for name in numbered if name not in taken), count))


def equation_text(library: Library, support: Support, signs: Sequence[float], constants: Sequence[str]) -> str:
    """The equations, in which each term has its sign and the text of its constant."""
    sides = [""] * len(library.orders)
    for equation, index, sign, constant in zip(*library.located(support), signs, constants, strict=True):
        text = library.terms[index].text
        product = constant if text == "1" else f"{constant}*{text}"
        operators = (" - ", " + ") if sides[equation] else ("-", "")
        sides[equation] += operators[int(sign >= 0)] + product
    return "; ".join(f"{left} = {side or 0}" for left, side in zip(left_sides(library), sides, strict=True))


def left_sides(library: Library) -> list[str]:
    """The highest derivative of each unknown, such as y''."""
    return [name + "'" * order for name, order in library.orders.items()]
