"""A region as it is stated, in text or in Python. Both become a test of one point."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from oscjax.core.arrays import Parameters, Scalar
from oscjax.equations.derivatives import argument_names
from oscjax.equations.formulas import FUNCTIONS, Builder, Expression, scope_of, value_of
from oscjax.equations.reading import with_exponentials
from oscjax.equations.syntax import parse_test
from oscjax.equations.trees import Node, bare_names
from oscjax.equations.vocabulary import Vocabulary, is_named_time

RegionSource: TypeAlias = str | Callable[..., Any]
RegionTest: TypeAlias = Callable[[Sequence[Scalar], Parameters], Any]  # From a point's coordinates and the parameters.

_EXAMPLE = "x^2 + y^2 < 1"
_MAX_CACHED_TEXTS = 64


def require_region(source: Any, axes: tuple[str, ...], params: tuple[str, ...]) -> None:
    """Raises `ValueError` unless `source` can be read as a region of these axes."""
    if len(axes) == 1:
        raise ValueError("A region belongs to a partial differential equation. With one axis, give its ends in domain.")
    if not isinstance(source, str) and not callable(source):
        raise ValueError(
            f"A region is a test such as {_EXAMPLE!r}, or a function that returns one, not {source!r:.40}."
        )
    region_test(source, axes, params)


def region_test(source: RegionSource, axes: tuple[str, ...], params: tuple[str, ...]) -> RegionTest:
    """Whether a point is inside. `params` are the names that have values."""
    return _of_text(source, axes, params) if isinstance(source, str) else _of_function(source, axes)


@functools.lru_cache(maxsize=_MAX_CACHED_TEXTS)
def _of_text(text: str, axes: tuple[str, ...], params: tuple[str, ...]) -> RegionTest:
    vocabulary = Vocabulary(values=(*axes, *params), functions=tuple(FUNCTIONS), is_closed=True)
    tree = parse_test(text, vocabulary)
    tree = tree if "e" in vocabulary.known else with_exponentials(tree)
    used = [name for name in bare_names(tree) if name in params]

    def resolve(builder: Builder, node: Node) -> Expression | None:
        is_known = node.is_bare_name and node.value in vocabulary.known
        return (lambda scope: scope.values[str(node.value)]) if is_known else None

    expression = Builder(text, resolve).test(tree, _EXAMPLE)

    def test(point: Sequence[Scalar], values: Parameters) -> Any:
        names = dict(zip(axes, point, strict=True)) | {name: values[name] for name in used}
        return value_of(expression, scope_of(names))

    return test


def _of_function(function: Callable[..., Any], axes: tuple[str, ...]) -> RegionTest:
    """Arguments that are named like axes, and p, are matched by name. Others are the axes, or those of space, and p."""
    names = argument_names(function) or axes
    space = tuple(axis for axis in axes if not is_named_time(axis))
    if not set(names) <= {*axes, "p"}:
        takes_params = names[-1] == "p" or len(names) == len(axes) + 1
        coordinates = {len(space): space, len(axes): axes}.get(len(names) - takes_params)
        if coordinates is None:
            raise ValueError(f"The region must be a function of {', '.join(space)}, not of {', '.join(names)}.")
        names = (*coordinates, "p") if takes_params else coordinates

    def test(point: Sequence[Scalar], values: Parameters) -> Any:
        by_name = {"p": values, **dict(zip(axes, point, strict=True))}
        return function(*(by_name[name] for name in names))

    return test
