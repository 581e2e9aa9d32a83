"""Conditions on whole faces of a box, restated from `u = 0 on x = 1` as `u(1,y) = 0`. Every method takes those."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from oscjax.equations.formulas import Builder
from oscjax.equations.printing import printed
from oscjax.equations.problem import Problem
from oscjax.equations.syntax import EQUALS
from oscjax.equations.text import Relations, SubstitutedConditions
from oscjax.equations.trees import Node, bare_names, substituted, walk, without_limit
from oscjax.equations.vocabulary import CONSTANTS, NORMAL, is_named_time

Face = tuple[str, int]  # An axis, and 0 for its low end or 1 for its high end.

MAX_AXES = 3  # Of a box that collocation takes: a cell's coefficients grow as the degree to the power of the axes.
_SAME_PLACE = 1e-12  # Of an axis's length: a place and an end may be computed in different ways.


def with_conditions_on_faces(problem: Problem) -> Problem:
    """`problem` with each condition placed on a face. It stays as it is unless that can be done for all of them."""
    conditions = problem.conditions
    is_small_box = problem.region is None and len(problem.axes) <= MAX_AXES and not problem.is_infinite
    if not (is_small_box and isinstance(conditions, Relations) and conditions.on_boundary):
        return problem
    restated = []
    for left, limited_right in conditions.trees:
        right, test = without_limit(limited_right)
        faces = None if test is None else _faces_where(test, problem)
        if test is not None and not faces:
            return problem
        for face in sorted(faces, key=lambda face: (problem.axes.index(face[0]), face[1])) if faces else [None]:
            place = {} if face is None else {face[0]: Node("number", float(problem.domain[face[0]][face[1]]))}
            placed_left, placed_right = (_along_axes(substituted(side, place), problem) for side in (left, right))
            restated.append((placed_left, placed_right))
    if any(NORMAL in node.along and NORMAL not in problem.axes for sides in restated for node in walk(*sides)):
        return problem
    text = printed(restated, conditions.vocabulary)
    return problem.replace(conditions=SubstitutedConditions.of(text, conditions.parameters))


def _faces_where(test: Node, problem: Problem) -> frozenset[Face] | None:
    """The faces on which a test holds, or None unless its form shows that it holds on all or none of each."""
    space = [axis for axis in problem.axes if not is_named_time(axis)]
    every = frozenset((axis, end) for axis in space for end in (0, 1))
    if test.kind == "boundary":
        return every
    assert isinstance(test.value, tuple)
    if test.value[0] in ("|", "&"):
        parts = [_faces_where(part, problem) for part in test.args]
        known = [part for part in parts if part is not None]
        join = operator.or_ if test.value[0] == "|" else operator.and_
        return functools.reduce(join, known) if len(known) == len(parts) else None
    if len(test.args) != 2:
        return None

    subject, bound = test.args
    is_modulus = subject.value == "abs" and len(subject.args) == 1
    axis = subject.args[0] if is_modulus else subject
    value = _value(bound, problem)
    if not axis.is_bare_name or axis.value not in space or value is None:
        return None
    name = str(axis.value)
    ends = [abs(end) if is_modulus else end for end in problem.domain[name]]
    named = frozenset((name, end) for end in (0, 1) if _is_at(ends[end], value, problem.domain[name]))
    if test.value == (EQUALS,):
        return named or None
    leaves_out_ends = (test.value == ("<",) and value >= max(ends)) or (
        test.value == (">",) and not is_modulus and value <= min(ends)
    )
    return every - named if leaves_out_ends and named else None


def _value(node: Node, problem: Problem) -> float | None:
    """That of a formula of numbers and concrete parameters."""
    known = {name: value for name, value in problem.params.items() if _is_number(value)}
    if not set(bare_names(node)) <= {*known, *CONSTANTS} - set(problem.axes):
        return None
    value = Builder("", lambda _, name: float(known[name.value]) if name.value in known else None).expression(node)
    return value if isinstance(value, float) else None


def _is_number(value: Any) -> bool:
    return not isinstance(value, jax.core.Tracer) and np.ndim(value) == 0 and np.isrealobj(value)


def _is_at(place: float, value: float, ends: tuple[float, float]) -> bool:
    return math.isclose(place, value, rel_tol=_SAME_PLACE, abs_tol=_SAME_PLACE * (ends[1] - ends[0]))


def _along_axes(node: Node, problem: Problem) -> Node:
    """With each normal derivative on a face as one along that face's axis."""
    node = node._replace(args=tuple(_along_axes(part, problem) for part in node.args))
    if NORMAL not in node.along or NORMAL in problem.axes:
        return node
    faces = list(_faces_of(node.point, problem))
    if len(faces) != 1:
        return node
    ((axis, end),) = faces
    along = sorted((axis if each == NORMAL else each for each in node.along), key=problem.axes.index)
    plain = node._replace(along=tuple(along))
    points_backwards = end == 0 and node.along.count(NORMAL) % 2
    return Node("chain", ("-",), (plain,), at=node.at) if points_backwards else plain


def _faces_of(point: tuple[Node, ...], problem: Problem) -> Iterator[Face]:
    for (axis, ends), place in zip(problem.domain.items(), point, strict=True):
        value = _value(place, problem)
        if value is not None and not is_named_time(axis):
            yield from ((axis, end) for end in (0, 1) if _is_at(ends[end], value, ends))
