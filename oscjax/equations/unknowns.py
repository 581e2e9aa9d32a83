"""Which names of an equation's text are its unknowns, and which of its statements only name a term."""

import collections
from collections.abc import Iterator, Sequence

from oscjax.equations.trees import Node, Statement, bare_names, fail, walk
from oscjax.equations.vocabulary import CONSTANTS, IMPULSES, MAX_PRODUCT_LENGTH, Vocabulary

OPERATORS = ("diff", "laplace", "laplacian", "div", "grad")


def find_unknowns(text: str, statements: Sequence[Statement], vocabulary: Vocabulary) -> tuple[str, ...]:
    """The names that are differentiated, in order of first appearance.

    If they are too few, as in (m*v)' = F, the names without a value in differentiated brackets may make up the number.
    """
    sides = [side for statement in statements for side in statement]
    differentiated = list(_differentiated_names(sides, vocabulary))
    for node in differentiated:
        if node.value in vocabulary.axes:
            fail(text, node.at, f"{node.value} is an axis of the domain, so it cannot also be an unknown.")
        if node.value in vocabulary.values:
            fail(text, node.at, f"{node.value} is a parameter, so it cannot also be an unknown.")
    _require_no_doublet(text, differentiated, statements)
    names = _without_products(text, differentiated, statements, vocabulary)

    taken = {*names, *vocabulary.known, *CONSTANTS}
    equations = [statement for statement in statements if not _may_define(statement, taken, vocabulary)]
    taken |= {str(statement[0].value) for statement in statements if _may_define(statement, taken, vocabulary)}
    brackets = [node.args[0] for node in walk(*sides) if _is_operator(node)]
    named = [node for node in _outermost_walk(brackets) if node.kind == "name" and not _is_operator(node)]
    inner = list(dict.fromkeys(str(node.value) for node in named if node.value not in (*vocabulary.functions, "e")))
    inner = [name for name in inner if name not in taken]
    missing = _equation_count(equations or statements) - len(names)
    if inner and missing > 0:
        if len(inner) > missing:
            raise ValueError(
                f"Any of {', '.join(inner)} could be an unknown. Give the others values, or name unknowns."
            )
        names += inner
    if not names:
        axes = vocabulary.axes
        example = f"y', y_{axes[0]} or dy/d{axes[0]}" if len(axes) == 1 else f"u_{axes[0]} or du/d{axes[0]}"
        raise ValueError(f"The equation has no derivative along {', '.join(axes)}. Write derivatives as {example}.")
    return _with_velocity_together(names, statements, vocabulary)


def _with_velocity_together(
    names: list[str], statements: Sequence[Statement], vocabulary: Vocabulary
) -> tuple[str, ...]:
    """In an incompressible flow p_x is met before v_x, but the unknowns are u, v and p.

    The velocity is known by its divergence: a statement with one derivative along each axis of space, and no other.
    """
    each_axis = sorted((axis,) for axis in vocabulary.space_axes)
    for statement in statements:
        velocity = {str(node.value) for node in _differentiated_names(statement, vocabulary)}.intersection(names)
        derivatives = sorted(node.along for node in walk(*statement) if node.along or _is_operator(node))
        if derivatives == each_axis and len(velocity) == len(each_axis) > 1:
            first = min(map(names.index, velocity))
            return (*names[:first], *sorted(names[first:], key=lambda name: name not in velocity))
    return tuple(names)


def definition_indices(text: str, statements: Sequence[Statement], vocabulary: Vocabulary) -> list[int]:
    """The statements such as rate = k*c^2 and f(y) = y^3, as far as they are more than the unknowns need.

    F = m*y'' alone is an equation, whose F may be estimated.
    """
    excess = _equation_count(statements) - len(vocabulary.unknowns)
    if excess <= 0:
        return []
    taken = {*vocabulary.known, *CONSTANTS}
    indices = [index for index, statement in enumerate(statements) if _may_define(statement, taken, vocabulary)]
    if len(indices) > excess:
        indices = [index for index in indices if not any(_differentiated_names(statements[index], vocabulary))]
    for left, *right in statements if len(indices) < excess else ():
        if left.is_bare_name and left.value in vocabulary.values and not any(_differentiated_names(right, vocabulary)):
            fail(text, left.at, f"{left.value} has a value in params, so the text cannot define it too.")
    return indices if len(indices) <= excess else []


def _require_no_doublet(text: str, differentiated: Sequence[Node], statements: Sequence[Statement]) -> None:
    """Refuses delta'(x - a), unless there is an equation for a delta that is an unknown."""
    has_too_many = len({node.value for node in differentiated}) > _equation_count(statements)
    for node in differentiated:
        if has_too_many and node.value in IMPULSES and node.args:
            advice = "For a point moment, write the second derivative of a step, as in (heaviside(x - a))''."
            fail(text, node.at, f"A delta function cannot be differentiated. {advice}")


def _equation_count(statements: Sequence[Statement]) -> int:
    return sum(max(len(statement) - 1, 1) for statement in statements)


def _may_define(statement: Statement, taken: set[str], vocabulary: Vocabulary) -> bool:
    left = statement[0]
    is_call_of_function = bool(left.args) and left.value in (*vocabulary.functions, *OPERATORS)
    if len(statement) != 2 or left.kind != "name" or left.primes or left.along or is_call_of_function:
        return False
    return left.value not in taken and len(bare_names(*left.args)) == sum(1 for _ in walk(*left.args))


def _is_operator(node: Node) -> bool:
    return node.kind == "derivative" or (node.kind == "name" and node.value in OPERATORS and bool(node.args))


def _outermost_walk(brackets: Sequence[Node]) -> Iterator[Node]:
    """The nodes of these brackets, which may lie in one another, once each."""
    seen: set[int] = set()
    for bracket in brackets:
        if id(bracket) not in seen:
            for node in walk(bracket):
                seen.add(id(node))
                yield node


def _differentiated_names(roots: Sequence[Node], vocabulary: Vocabulary) -> Iterator[Node]:
    for node in walk(*roots):
        if node.kind == "name" and (node.primes or node.along):
            yield node
        elif _is_operator(node):
            operand = node.args[0]
            is_call = bool(operand.args) and not set(bare_names(*operand.args)) <= set(vocabulary.axes)
            is_function = bool(operand.args) and operand.value in (*vocabulary.functions, *OPERATORS)
            if operand.kind == "name" and not (is_call or is_function):
                yield operand


def _without_products(
    text: str, differentiated: Sequence[Node], statements: Sequence[Statement], vocabulary: Vocabulary
) -> list[str]:
    """The differentiated names, with y for xy' and uu_x where those cannot be unknowns.

    They cannot if there would be too few equations, or if y or ky is there too and has no other meaning.
    """
    names = list(dict.fromkeys(str(node.value) for node in differentiated))
    are_too_many = len(names) > _equation_count(statements)
    defined = {statement[0].value for statement in statements if len(statements) > len(names)}
    bare = bare_names(*(side for statement in statements for side in statement))
    loose = {name for name in bare if name not in defined} - {*names, *vocabulary.known, *CONSTANTS}
    rivals = set(names) if are_too_many else set()
    endings = collections.Counter(
        word[start:] for word in (*loose, *rivals) for start in _ends_of_factors(word, vocabulary)
    )
    found = {}
    for name in names:
        own = [name[start:] for start in _ends_of_factors(name, vocabulary)] if are_too_many else []
        shared = [
            name[start:] for start in range(1, MAX_PRODUCT_LENGTH) if endings[name[start:]] > (name[start:] in own)
        ]
        pieces = vocabulary.factors(name, shared, {*rivals, "i"} if are_too_many else ())
        found[name] = pieces[-1] if pieces else name
    unknowns = list(dict.fromkeys(found.values()))
    for node in differentiated if len(unknowns) > _equation_count(statements) else ():
        name = found[str(node.value)]
        for start in range(1, len(name)):
            if name[start:] in unknowns:
                advice = f"If {name} is a product, write {name[:start]}*{name[start:]}."
                fail(text, node.at, f"There must be one equation for each unknown. {advice}")
    return unknowns


def _ends_of_factors(word: str, vocabulary: Vocabulary) -> list[int]:
    """The places in `word` before which there are only known names, its beginning included."""
    ends = [0]
    for end in range(1, min(len(word), MAX_PRODUCT_LENGTH)):
        if any(vocabulary.is_known(word[start:end]) for start in ends):
            ends.append(end)
    return ends
