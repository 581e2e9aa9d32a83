"""A diagram as a `ResponseCurve`, with its verdict and its notes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oscjax.core.formatting import counted
from oscjax.dynamics.orbits.bifurcations import Located
from oscjax.dynamics.orbits.branches import Branch, Diagram, Ending, birth_period
from oscjax.dynamics.orbits.curve import Bifurcation, ResponseCurve
from oscjax.dynamics.orbits.cycle_points import CyclePoint
from oscjax.dynamics.orbits.points import BranchPoint, Row, same_parameter
from oscjax.dynamics.orbits.problem import CycleProblem, Period
from oscjax.dynamics.orbits.restarts import packed
from oscjax.equations.problem import Problem
from oscjax.equations.text import Relations

FOLLOWABLE = ("hopf", "branch", "period_doubling")

_GAP_SHARE = 1e-7  # Of the range. Branches that are closer than this join up.


class _Entry(NamedTuple):
    """A point of the curve. `point` is None for the bifurcation of another branch."""

    branch: int
    row: Row
    point: BranchPoint | None
    is_regular: bool


def response_curve(
    stated: Problem, problem: CycleProblem, diagram: Diagram, period: Period | None, has_guess: bool
) -> tuple[ResponseCurve, str | None]:
    """The result, and why it is no answer, if so."""
    name = problem.model.varied
    assert name is not None
    entries = [entry for number, branch in enumerate(diagram.branches) for entry in _entries(number, branch, diagram)]
    numbers, rows, points, is_regular = zip(*entries, strict=True)
    columns = Row._make(map(np.array, zip(*rows, strict=True)))
    bifurcations = tuple(
        _bifurcation(located, number) for number, branch in enumerate(diagram.branches) for located in branch.found
    )

    errors = [(entry.row.error, entry.row.parameter) for entry in entries if entry.point is not None]
    errors += [(each.error / max(map(abs, diagram.bounds)), each.parameter) for each in bifurcations]
    error, worst = max(errors)
    failure = _gap(diagram, name)
    if failure is None and error > problem.tol:
        failure = (
            f"The error reaches {error:.1e} at {name} = {worst:.8g}, above the tolerance {problem.tol:g}: there the "
            "solution is singular, or so sensitive that rounding errors grow to that size. Narrow the range or raise "
            "tol; throw=False returns the curve as it is."
        )
    curve = ResponseCurve(
        inputs=(name,),
        bounds=np.array([diagram.bounds]),
        names=problem.model.problem.unknowns,
        parameter=columns.parameter,
        period=columns.period,
        minimum=columns.minimum,
        maximum=columns.maximum,
        stable=columns.stable,
        branch=np.array(numbers),
        labels=tuple(map(_label, diagram.branches)),
        bifurcations=bifurcations,
        error=np.float64(error),
        converged=np.bool_(failure is None),
        notes=tuple(_notes(problem, diagram, name, has_guess)),
        is_own=np.array([point is not None for point in points]),
        is_regular=np.array(is_regular),
        most=_most_solutions(np.array(columns.parameter), np.array(numbers)),
        equation=stated.equation.text if isinstance(stated.equation, Relations) else stated.equation,
        unknowns=stated.unknowns,
        axis=stated.axes[0],
        params={key: np.asarray(value)[()] for key, value in stated.params.items() if key != name},
        forcing=period,
        tol=problem.tol,
        cycles=packed(points),
    )
    return curve, failure


def _entries(number: int, branch: Branch, diagram: Diagram) -> Iterator[_Entry]:
    points = branch.points
    if branch.birth is not None:
        yield _Entry(number, _foreign_row(branch.birth, points[0]), None, False)
    special = [located.place.point for located in branch.found]
    for point in points:
        is_end = point is points[0] or point is points[-1]
        bound = next((bound for bound in diagram.bounds if is_end and same_parameter(point, bound)), point.parameter)
        yield _Entry(number, point.row._replace(parameter=bound), point, all(point is not other for other in special))
    if branch.death is not None:
        yield _Entry(number, _foreign_row(branch.death, points[-1]), None, False)


def _foreign_row(located: Located, neighbour: BranchPoint) -> Row:
    return located.row._replace(period=birth_period(located), stable=neighbour.row.stable)


def _bifurcation(located: Located, branch: int) -> Bifurcation:
    row = located.row
    return Bifurcation(
        kind=located.kind,
        parameter=np.float64(row.parameter),
        error=np.float64(row.error),
        branch=np.int64(branch),
        period=np.float64(birth_period(located) if located.kind == "hopf" else row.period),
        minimum=row.minimum,
        maximum=row.maximum,
    )


def _label(branch: Branch) -> str:
    point = branch.arcs[0].origin
    if not isinstance(point, CyclePoint):
        return "equilibrium"
    multiple = point.problem.multiple
    return f"period {multiple}" if multiple > 1 or point.problem.is_driven else "cycle"


def _most_solutions(parameter: np.ndarray, branch: np.ndarray) -> int:
    is_chord = np.diff(branch) == 0
    lows = np.sort(np.minimum(parameter[:-1], parameter[1:])[is_chord])
    highs = np.sort(np.maximum(parameter[:-1], parameter[1:])[is_chord])
    return int((np.searchsorted(lows, lows, side="right") - np.searchsorted(highs, lows, side="right")).max(initial=1))


def _gap(diagram: Diagram, name: str) -> str | None:
    """Names a branch that was lost on its way, unless others of its kind go on through the whole range."""
    low, high = diagram.bounds
    slack = _GAP_SHARE * (high - low)
    for number, branch in enumerate(diagram.branches):
        if branch.ending in (Ending.STALLED, Ending.TOO_LONG):
            reached = low
            for start, end in sorted(other.span for other in diagram.branches if _label(other) == _label(branch)):
                reached = max(reached, end) if start <= reached + slack else reached
            if reached < high - slack:
                return f"{_ending_note(number, branch, name)} Narrow the range; throw=False returns the curve as it is."
    return None


def _ending_note(number: int, branch: Branch, name: str) -> str:
    return f"At {name} = {branch.points[-1].parameter:.8g}, branch {number} {branch.ending.value}."


def nonsmooth_note(diagram: Diagram, name: str) -> str:
    """On the equilibria that were passed over, of which there must be some."""
    first, last = diagram.nonsmooth[0], diagram.nonsmooth[-1]
    where = f"At {name} = {first:.8g}" if first == last else f"For {name} from {first:.8g} to {last:.8g}"
    return (
        f"{where}, an equilibrium lies on a jump, a kink or an infinite slope of the equation. No eigenvalues tell "
        "its stability, so no branch starts from it."
    )


def _notes(problem: CycleProblem, diagram: Diagram, name: str, has_guess: bool) -> Iterator[str]:
    for number, branch in enumerate(diagram.branches):
        if isinstance(branch.ending.value, str) and branch.death is None:
            yield _ending_note(number, branch, name)
    for reason in dict.fromkeys(reason for _, reason in diagram.left):
        values = ", ".join(f"{located.row.parameter:.8g}" for located, own in diagram.left if own == reason)
        yield f"The new branch at {name} = {values} was not followed: {reason}."
    if diagram.nonsmooth:
        yield nonsmooth_note(diagram, name)

    kinds = [located.kind for branch in diagram.branches for located in branch.found]
    unasked = [
        counted(kinds.count(kind), f"{kind} point")
        for kind in FOLLOWABLE
        if kind in kinds and kind not in diagram.follow
    ]
    if unasked:
        yield f'New branches were not sought at {" and ".join(unasked)}: follow="all" does that.'
    if "torus" in kinds:
        yield "The motions with two frequencies that begin at a torus bifurcation are not followed."
    start = "the solution near guess" if has_guess else "a solution found at an end of the range"
    others = ", subharmonics" if problem.is_driven else ""
    yield f"Not looked for: detached branches, which do not join {start}{others}, and chaos."
