"""Where a PDE and its conditions hold: on a box and its faces, as every method needs, or beyond that."""

from oscjax.equations.analysis.terms import observe
from oscjax.equations.faces import with_conditions_on_faces
from oscjax.equations.problem import Problem
from oscjax.equations.text import Relations
from oscjax.equations.trees import bare_names, without_limit
from oscjax.equations.vocabulary import is_named_time


def placed(problem: Problem) -> Problem:
    """`problem` with its conditions restated on the faces of its box, if that leaves nothing `beyond_faces`."""
    restated = with_conditions_on_faces(problem)
    return problem if restated is problem or beyond_faces(restated) else restated


def beyond_faces(problem: Problem) -> str | None:
    """In words, what takes the problem beyond a box with conditions on its faces. None if nothing does."""
    if len(problem.axes) == 1:
        return None
    if problem.region is not None:
        return "a region"
    conditions = observe(problem, conditions=True)
    fixed_axes = [
        [axis for axis, place in zip(problem.axes, point, strict=True) if place is not None]
        for point in conditions.points
    ]
    if conditions.takes_normal or getattr(problem.conditions, "on_boundary", False) or not all(fixed_axes):
        return "a condition on the boundary that is not given for whole faces"
    if any(sum(not is_named_time(axis) for axis in axes) > 1 for axes in fixed_axes):
        return "a condition at a point"
    return None


def placing_parameters(problem: Problem) -> list[str]:
    """The parameters that say on which part of the boundary a condition holds, as a does in "u = 0 on x < a"."""
    conditions = problem.conditions
    if not (isinstance(conditions, Relations) and conditions.on_boundary):
        return []
    tests = [without_limit(right)[1] for _, right in conditions.trees]
    read = {name for test in tests if test is not None for name in bare_names(test)}
    return [name for name in problem.params if name in read]
