"""Plain forms as text, with every product and bracket that decides their meaning. Reading it gives them back."""

from collections.abc import Sequence

from oscjax.equations.places import may_be_factor
from oscjax.equations.trees import Node, is_running, without_limit
from oscjax.equations.vocabulary import Vocabulary

_BINDING = {"on": -1, "|": 0, "&": 1, "==": 2, "<": 2, "<=": 2, ">": 2, ">=": 2, "+": 3, "-": 3, "*": 4, "/": 4, "^": 6}
_PRODUCT = 4
_NEGATION = 5
_ATOM = 7
_WORDS = {"|": "or", "&": "and", "==": "="}


def printed(sides: Sequence[tuple[Node, Node]], vocabulary: Vocabulary) -> str:
    """The relations with these left and right sides."""

    def relation(left: Node, right: Node) -> str:
        shows_point = vocabulary.conditions and without_limit(right)[1] is None
        return f"{_text(left, vocabulary, shows_point)} = {_text(right, vocabulary, shows_point)}"

    return "; ".join(relation(left, right) for left, right in sides)


def _binding(node: Node) -> int:
    if isinstance(node.value, tuple):
        return _NEGATION if len(node.args) == 1 else _BINDING[node.value[0]]
    return _NEGATION if isinstance(node.value, float) and node.value < 0 else _ATOM


def _text(node: Node, vocabulary: Vocabulary, shows_point: bool) -> str:
    """The running point goes unsaid, unless the text `shows_point`."""
    if isinstance(node.value, float):
        return repr(node.value).removesuffix(".0")
    if node.kind in ("unknown", "derivative"):
        return _located(node, vocabulary, shows_point)
    parts = [_text(argument, vocabulary, shows_point) for argument in node.args]
    if isinstance(node.value, str):
        return f"{node.value}({', '.join(parts)})" if parts else node.value

    binding = _binding(node)
    for index, argument in enumerate(node.args):
        continues_from_the_left = index == 0 and _binding(argument) == binding and binding in (_BINDING["+"], _PRODUCT)
        if _binding(argument) <= binding and not continues_from_the_left:
            parts[index] = f"({parts[index]})"
    if len(parts) == 1:
        return f"-{parts[0]}"
    signs = [sign if binding >= _PRODUCT else f" {_WORDS.get(sign, sign)} " for sign in node.value]
    return parts[0] + "".join(sign + part for sign, part in zip(signs, parts[1:], strict=True))


def _located(node: Node, vocabulary: Vocabulary, shows_point: bool) -> str:
    """An unknown or a differentiated bracket: with primes for one axis, a subscript where one can be read, or diff."""
    inside = str(node.value) if node.kind == "unknown" else _text(node.args[0], vocabulary, shows_point=False)
    subject = inside if node.kind == "unknown" else f"({inside})"
    subscripted = f"{subject}_{''.join(node.along)}"
    if len(vocabulary.axes) == 1 or not node.along:
        text = subject + "'" * len(node.along)
    elif vocabulary.subscripted(subscripted)[1] == node.along:
        text = subscripted
    else:
        text = f"diff({inside}, {', '.join(node.along)})"
    if is_running(node.point, vocabulary.axes) and not shows_point:
        return text
    label = f"{vocabulary.axes[0]}=" if may_be_factor(node.point, vocabulary.axes) and not shows_point else ""
    return f"{text}({label}{', '.join(_text(place, vocabulary, shows_point) for place in node.point)})"
