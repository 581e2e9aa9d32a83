"""What to tell the user when the tolerance is not met."""

import numpy as np

from oscjax.equations.analysis.switches import Kind
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.data_mesh import DataMeshes, narrow_text
from oscjax.solvers.pde.error_estimate import PassResult
from oscjax.solvers.pde.passes import Outcome
from oscjax.solvers.pde.state_jumps import state_switches, switch_text

_NARROW = 0.01  # Of an axis: a wider feature is not worth a mention.
_MAX_NAMED_CORNERS = 2
_MAX_USEFUL_TOL = 0.1  # An error is not estimated well beyond this, so no such tolerance is proposed.
_CURVED_SWITCH = (
    "The data switch along a curve, which a mesh along the axes cannot follow: smooth the switch, or choose "
    "coordinates in which it lies along an axis."
)
_GUESS_IF_WAVE = (
    "A wave carries any kink along unsmoothed: one in the data, or one that starts at a face, where the initial state "
    "or a source does not fit the conditions."
)
_GUESS_IF_ROUGH = "That happens where the solution has a jump or a kink."
_GUESS_IF_STOPPED = "It may blow up or form a shock, or the domain may be too long."


def failure_message(problem: BoxProblem, meshes: DataMeshes, outcome: Outcome, tol: float) -> str:
    """Why `outcome` misses `tol`, and what to change."""
    best, last, sure_tol = outcome
    if best.breakdown:
        return _breakdown_message(problem, meshes, best, tol)

    advice = _tolerance_advice(sure_tol)
    causes = _known_causes(problem, meshes, last)
    if last.breakdown:
        guess = _GUESS_IF_WAVE if last.carries_waves else _GUESS_IF_ROUGH
        return _joined(f"tol = {tol:g} is out of reach: {last.breakdown}.", causes or guess, advice)
    opening = f"The error is {best.error:.1e}, above tol = {tol:g}, and a finer mesh does not lower it."
    return _joined(opening, _shorter_domain_advice(problem, best, tol), causes, advice)


def _breakdown_message(problem: BoxProblem, meshes: DataMeshes, result: PassResult, tol: float) -> str:
    """For a pass that broke down, where no rougher one covered the domain."""
    assert result.breakdown is not None
    reason = str(result.breakdown)
    is_final = result.breakdown.is_final
    if not is_final and _carried_corners(problem, result):  # A shorter domain would not help.
        return f"tol = {tol:g} is out of reach: {reason}. {_known_causes(problem, meshes, result)}"
    if is_final:
        causes = _joined(_carried_corners(problem, result), _state_jump(problem, meshes))
    else:
        guess = "The domain may be too long." if problem.is_linear and result.carries_waves else _GUESS_IF_STOPPED
        causes = _known_causes(problem, meshes, result) or guess
    if problem.time_axis is not None:
        end = _time_text(problem, result.slabs[-1].span.stop if result.slabs else 0.0)
        opening = f"At tol = {tol:g}, the solution cannot be continued past {end}: {reason}."
    elif is_final:
        opening = f"{reason[0].upper()}{reason[1:]}."
    else:
        opening = f"tol = {tol:g} is out of reach: {reason}."
    return _joined(opening, _shorter_domain_advice(problem, result, tol), causes)


def _tolerance_advice(sure_tol: float | None) -> str:
    if sure_tol is None:
        return "Raise tol."
    if sure_tol > _MAX_USEFUL_TOL:
        return f"Not even tol = {_MAX_USEFUL_TOL:g} has been met."
    return f"Raise tol to {sure_tol:g}, which a rougher solution has met."


def _known_causes(problem: BoxProblem, meshes: DataMeshes, result: PassResult) -> str:
    """Sentences on what the problem is known to have that exhausts the work or the memory."""
    narrowest = meshes.narrowest
    narrow = ""
    if narrowest and narrowest.width < _NARROW * problem.lengths[narrowest.axis]:
        narrow = narrow_text(problem, narrowest)
    curved = _CURVED_SWITCH if meshes.has_curved_switch else ""
    return _joined(narrow, curved, _carried_corners(problem, result), _state_jump(problem, meshes))


def _carried_corners(problem: BoxProblem, result: PassResult) -> str:
    """Diffusion confines the harm of a corner, but a wave spreads it."""
    if not result.carries_waves or not len(result.corners):
        return ""
    places = [
        problem.point_text({axis: coordinate for axis, coordinate in enumerate(corner) if not np.isnan(coordinate)})
        for corner in result.corners[:_MAX_NAMED_CORNERS]
    ]
    others = ", among others" if len(result.corners) > _MAX_NAMED_CORNERS else ""
    return (
        f"The conditions disagree or jump, in value or in slope, at {' and at '.join(places)}{others}. A wave carries "
        "that jump or kink along unsmoothed: make the data fit there."
    )


def _state_jump(problem: BoxProblem, meshes: DataMeshes) -> str:
    """A switch on the unknowns can also make an iteration fail."""
    modes = [mode for mode in state_switches(meshes.watched) if mode.switch is not Kind.SEARCH]  # Tables seldom jump.
    if not modes:
        return ""
    return (
        f"With several axes, a jump at {switch_text(problem, modes[0])} cannot be solved: replace it by a steep "
        "smooth step, such as (1 + tanh((u - a)/w))/2 for u > a."
    )


def _shorter_domain_advice(problem: BoxProblem, result: PassResult, tol: float) -> str:
    """Up to which time the tolerance is met, if it is at first and not to the end."""
    if problem.time_axis is None or not result.slabs:
        return ""
    first_miss = int(np.argmax(result.slab_errors > tol))
    if first_miss == 0:
        return ""
    until = _time_text(problem, result.slabs[first_miss].span.start)
    return f"The tolerance holds only up to {until}: end the domain there."


def _time_text(problem: BoxProblem, offset: float) -> str:
    return problem.place_text(problem.time, problem.origin[problem.time] + offset, digits=6)


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
