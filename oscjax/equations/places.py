"""Where an unknown is taken: its arguments in the order written, or by name, as a coordinate for each axis."""

import math
from collections.abc import Iterable, Sequence

from oscjax.equations.trees import Node, bare_names, fail
from oscjax.equations.vocabulary import INFINITIES, Vocabulary


def written_order(points: Iterable[Sequence[Node]], axes: tuple[str, ...]) -> tuple[str, ...] | None:
    """The order in which a text lists coordinates, as the axes among them show. None if it is in doubt."""
    slots = {
        (slot, str(place.value))
        for point in points
        if len(point) == len(axes) and not any(map(_is_named, point))
        for slot, place in enumerate(point)
        if _is_axis(place, axes)
    }
    if all(axes[slot] == axis for slot, axis in slots):
        return axes
    by_slot = dict(slots)
    others = [axis for axis in axes if axis not in by_slot.values()]
    if len(by_slot) < len(slots) or len(by_slot) + len(others) != len(axes) or len(others) > 1:
        return None
    return tuple(by_slot.get(slot) or others[0] for slot in range(len(axes)))


def coordinates(text: str, node: Node, axes: tuple[str, ...], order: tuple[str, ...] | None) -> tuple[Node, ...]:
    """The point of `node` in the order of `axes`. An axis that a point by names leaves out keeps running."""
    point = node.point
    if any(map(_is_named, point)):
        given = [place.args if _is_named(place) else (place, place) for place in point]
        by_axis = {str(axis.value): place for axis, place in given if _is_axis(axis, axes)}
        if len(by_axis) < len(point):
            fail(text, node.at, f"Name each coordinate once, or none of them, as in {_subject(node)}({axes[0]}=0).")
        return tuple(by_axis.get(axis, Node("name", axis, at=node.at)) for axis in axes)
    if len(point) != len(axes):
        example = f"{_subject(node)}({', '.join(['0', *axes[1:]])})"
        advice = "" if point or len(axes) == 1 else " Or end the condition with a place, such as 'on boundary'."
        message = f"Give {_subject(node)} one coordinate for each of {', '.join(axes)}, as in {example}.{advice}"
        fail(text, node.at, message)
    if order is None and sum(not _is_axis(place, axes) for place in point) <= 1:  # Then this point shows its own.
        order = written_order([point], axes)
    if order is None:
        advice = f"Name them, as in {_subject(node)}({axes[0]}=0)."
        fail(
            text, node.at, f"The order of these coordinates is in doubt, and none can move with another axis. {advice}"
        )
    return tuple(point[order.index(axis)] for axis in axes)


def infinite_place(place: Node, vocabulary: Vocabulary) -> Node | None:
    """A coordinate such as inf or -∞ as a number. None for any other."""
    is_negated = place.value == ("-",) and len(place.args) == 1
    name = place.args[0] if is_negated else place
    if not name.is_bare_name or name.value not in INFINITIES or name.value in vocabulary.known:
        return None
    return Node("number", -math.inf if is_negated else math.inf, at=place.at)


def may_be_factor(point: Sequence[Node], axes: tuple[str, ...]) -> bool:
    """Whether in an equation this point is as likely a factor: a sum without the axis, as in N(r - m)."""
    if len(point) != 1 or len(axes) != 1:
        return False
    (place,) = point
    is_sum = isinstance(place.value, tuple) and place.value[0] in ("+", "-") and len(place.args) > 1
    return is_sum and axes[0] not in bare_names(place)


def require_no_factor(text: str, node: Node, axes: tuple[str, ...]) -> None:
    """Raises `ValueError` if the point of a node in an equation `may_be_factor`."""
    if may_be_factor(node.point, axes):
        advice = f"Write *(...) for a product, or ({axes[0]}=...) for the value at a fixed place."
        fail(text, node.at, f"The bracket after {_subject(node)} can be read in two ways. {advice}")


def _is_named(place: Node) -> bool:
    return place.value == ("=",)


def _is_axis(place: Node, axes: tuple[str, ...]) -> bool:
    return place.is_bare_name and place.value in axes


def _subject(node: Node) -> str:
    return "(...)'" if node.kind == "derivative" else str(node.value)
