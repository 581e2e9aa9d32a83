"""Reading a problem again for a verb that estimates nothing, in which a name without a value means something else."""

import itertools
import re
from collections.abc import Collection

from oscjax.equations import text
from oscjax.equations.events import Names, as_written, events_of, statements_among
from oscjax.equations.formulas import FUNCTIONS
from oscjax.equations.histories import past_of
from oscjax.equations.problem import Problem
from oscjax.equations.reading import read
from oscjax.equations.trees import Node, bare_names, walk
from oscjax.equations.vocabulary import MAX_PRODUCT_LENGTH, Vocabulary

_IMAGINARY_LITERAL = re.compile(r"[0-9.]j")  # As in Python. Without one, a bare j has merely been given no value.


def settled(problem: Problem, estimated: Collection[str] = ()) -> Problem:
    """`problem` with Euler's number for a bare e, with products for words such as kx that have no value, and with the
    imaginary unit as the value of i, and of the j in 2j. A verb may name some that are `estimated` all the same.

    >>> print(settled(Problem("y' = -kty", "y(0) = e", {"t": (0, 1)}, {"k": 2})).equation)
    y' = -k*t*y
    """
    stated = {"equation": problem.equation, "conditions": problem.conditions}
    texts = {role: relations for role, relations in stated.items() if isinstance(relations, text.Relations)}
    parts = [*texts.values(), *problem.events, problem.history]
    if all(name in problem.params for part in parts for name in getattr(part, "parameters", ())):
        return problem

    names = (problem.unknowns, problem.axes, tuple(problem.params))
    closed: dict[str, text.Relations] = {}
    for role, relations in texts.items():
        is_conditions = role == "conditions"
        closed[role] = text.relations(relations.text, *names, is_conditions, (), closed.get("equation"), is_closed=True)
    meanings = Names(*names, closed.get("equation"), is_closed=True)
    events = events_of(as_written(problem.events), meanings)
    history = past_of(problem.history, meanings, problem.shapes)
    closed_parts = [*closed.values(), *events, history]
    before, after = ([getattr(part, "understood", "") for part in each] for each in (parts, closed_parts))
    if before != after:
        problem = problem.replace(
            **{role: relations.understood for role, relations in closed.items()},
            events=[getattr(event, "understood", event) for event in statements_among(events)],
            history=history and (history.understood or history),
        )

    free = {name for part in closed_parts for name in getattr(part, "parameters", ())} - problem.params.keys()
    written = [getattr(part, "text", "") for part in parts] + [str(history and history.given)]
    has_literal = any(map(_IMAGINARY_LITERAL.search, written))
    units = free.difference(estimated) & ({"i", "j"} if has_literal else {"i"})
    return problem.replace(params={**problem.params, **dict.fromkeys(units, 1j)}) if units else problem


def hidden_factors(problem: Problem) -> list[str]:
    """The names without a value in words such as λy, for an equation in which every term has an unknown as a factor.

    Once they have values, `settled` cuts those words.

    >>> hidden_factors(Problem("y'' + ky^2*y + λxy = 0", "", {"x": (0, 1)}))
    ['λ']
    """
    if not isinstance(problem.equation, text.Relations):
        return []
    vocabulary = Vocabulary(problem.axes, tuple(problem.params), problem.unknowns, functions=tuple(FUNCTIONS))
    sides = read(problem.equation.text, vocabulary, {}).sides
    words = [word for pair in sides for side in pair for word in _names_without_unknown(side)]
    found = []
    for word in (word for word in words if not vocabulary.is_known(word)):
        parts = [word[start:end] for start, end in itertools.combinations(range(min(len(word), MAX_PRODUCT_LENGTH)), 2)]
        found += [part for part in sorted(parts, key=len) if vocabulary.factors(word, problem.unknowns, [part])][:1]
    return [name for name in dict.fromkeys(found) if not vocabulary.is_known(name)]


def _names_without_unknown(node: Node) -> list[str]:
    """The bare names in those terms of a sum that hold no unknown."""
    if isinstance(node.value, tuple) and node.value[0] in ("+", "-"):
        return [name for term in node.args for name in _names_without_unknown(term)]
    return [] if any(part.kind == "unknown" for part in walk(node)) else bare_names(node)


def understood_equation(problem: Problem) -> str:
    """The equations as their text was understood, or "" for a Python function."""
    return problem.equation.understood if isinstance(problem.equation, text.Relations) else ""
