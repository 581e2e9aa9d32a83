"""What to tell the user when the tolerance is not met."""

from typing import NamedTuple

import numpy as np

from oscjax.equations.analysis.switches import Kind
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.budget import Breakdown
from oscjax.solvers.pde.data_mesh import DataMeshes, narrow_text
from oscjax.solvers.pde.error_estimate import PassResult
from oscjax.solvers.pde.state_jumps import state_switches, switch_text

_NARROW = 0.01  # Of an axis: a wider feature is not worth a mention.
_CURVED_SWITCH = (
    "The data switch along a curve, which a mesh along the axes cannot follow: smooth the switch, or choose "
    "coordinates in which it lies along an axis."
)
_GUESS_IF_ROUGH = "That happens where the solution has a jump or a kink, as a wave has if its data do."
_GUESS_IF_STOPPED = "It may blow up or form a shock, or the domain may be too long."


class Difficulties(NamedTuple):
    """Sentences on what the problem is known to have, or empty ones.

    Attributes:
        of_data: Features of the data, which can exhaust the work or the memory.
        of_state: Switches on the unknowns, which can also make an iteration fail.
    """

    of_data: str
    of_state: str

    @property
    def text(self) -> str:
        """All of them."""
        return _joined(self.of_data, self.of_state)


def known_difficulties(problem: BoxProblem, meshes: DataMeshes) -> Difficulties:
    """From the look at the problem that came before solving."""
    narrowest = meshes.narrowest
    narrow = ""
    if narrowest and narrowest.width < _NARROW * problem.lengths[narrowest.axis]:
        narrow = narrow_text(problem, narrowest)
    of_data = _joined(narrow, _CURVED_SWITCH if meshes.has_curved_switch else "")

    of_state = ""
    modes = [mode for mode in state_switches(meshes.watched) if mode.switch is not Kind.SEARCH]  # Tables seldom jump.
    if modes:
        of_state = (
            f"With several axes, a jump at {switch_text(problem, modes[0])} cannot be solved: replace it by a steep "
            "smooth step, such as (1 + tanh((u - a)/w))/2 for u > a."
        )
    return Difficulties(of_data, of_state)


def breakdown_message(problem: BoxProblem, result: PassResult, tol: float, difficulties: Difficulties) -> str:
    """For a pass that broke down, where no rougher one did better."""
    assert result.breakdown is not None
    reason = str(result.breakdown)
    is_final = result.breakdown.is_final
    causes = difficulties.of_state if is_final else difficulties.text or _GUESS_IF_STOPPED
    if problem.time_axis is not None:
        end = _time_text(problem, result.slabs[-1].span.stop if result.slabs else 0.0)
        opening = f"At tol = {tol:g}, the solution cannot be continued past {end}: {reason}."
    elif is_final:
        opening = f"{reason[0].upper()}{reason[1:]}."
    else:
        opening = f"tol = {tol:g} is out of reach: {reason}."
    return _joined(opening, _shorter_domain_advice(problem, result, tol), causes)


def rough_message(breakdown: Breakdown, rough: PassResult, tol: float, difficulties: Difficulties) -> str:
    """For a pass that broke down, where a rougher one covered the domain."""
    return _joined(
        f"tol = {tol:g} is out of reach: {breakdown}.",
        difficulties.text or _GUESS_IF_ROUGH,
        f"A rougher pass over the whole domain has an error of {rough.error:.1e}: raise tol.",
    )


def missed_message(
    problem: BoxProblem, best: PassResult, last: PassResult, tol: float, difficulties: Difficulties
) -> str:
    """For passes that covered the domain, with too large an error."""
    reason = f"to do better, {last.breakdown}" if last.breakdown else "a finer mesh does not lower it"
    opening = f"The error is {best.error:.1e}, above tol = {tol:g}, and {reason}."
    return _joined(opening, _shorter_domain_advice(problem, best, tol), "Raise tol.", difficulties.text)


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
