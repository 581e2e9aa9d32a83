"""The tests of `start` and `rest`, run from the host, where a failure can say in words what is wrong."""

import numpy as np
from jaxtyping import Float

from oscjax.core.compiling import jit_for_host
from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.coupling import Coupling
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.structure import may_have_singular_point, uses_whole_state
from oscjax.equations.analysis.system import (
    Jet,
    State,
    System,
    as_jet,
    highest_pattern,
    is_permutation,
    state_from,
    state_indices,
    state_layout,
)
from oscjax.equations.problem import Problem
from oscjax.solvers.ivp import rest
from oscjax.solvers.ivp import start as start_tests
from oscjax.solvers.ivp.history import History, unpacked

_NOT_UNIQUE = "The conditions do not fix one solution"

_state_from = jit_for_host(state_from, effort=0)
_search_branches = jit_for_host(start_tests.search_branches)
_linearized_matrices = jit_for_host(start_tests.linearized_matrices, effort=0)
_slopes_at = jit_for_host(start_tests.slopes_at, effort=0)
_slopes_beside_rest = jit_for_host(rest.slopes_beside_rest, effort=0)
_matrices_beside_rest = jit_for_host(rest.matrices_beside_rest, effort=0)


def unique_first_jet(problem: Problem, form: Form, system: System, start: float, guess: Jet | None) -> Jet:
    """The state at the start, with highest derivatives from which Newton's method can set out.

    Raises `ConvergenceError` unless there is one such state and one branch, near the jet `guess` if that is given.
    """
    place = _place(problem, start)
    state = _unique_state(form, place, None if guess is None else guess[state_indices(system.orders)])
    if not system.implicit:
        return as_jet(system.orders, state, np.zeros(len(system.orders)))

    guessed_highest = None if guess is None else guess[0]
    guesses = start_tests.branch_guesses(system, guessed_highest)
    branches = start_tests.compare_roots(*_search_branches(system, start, state, guesses))
    if branches.differs.any():
        unknown = branches.differs.argmax()
        name = _derivative_name(problem, unknown, system.orders[unknown])
        raise ConvergenceError(
            f"{_NOT_UNIQUE}: at {place} the equation allows {name} = {branches.first[unknown]:.6g} and "
            f"{name} = {branches.rival[unknown]:.6g}. Pass a guess that starts on the branch you want."
        )
    return as_jet(system.orders, state, start_tests.first_highest(branches, guessed_highest))


def require_no_free_mode(problem: Problem, system: System, start: float, end: float, jet: Jet) -> None:
    """Raises `ConvergenceError` if a singular start leaves a mode free on the way to `end`."""
    if not may_have_singular_point(system.program.code, system.highest):
        return
    times = start_tests.places_beside(start, end)
    if system.has_arrays and start_tests.are_alike(*(_slopes_at(system, t, jet) for t in times)):
        return
    exponent = start_tests.free_exponent(system, times - start, _linearized_matrices(system, times, jet))
    if exponent:
        raise ConvergenceError(
            f"{_NOT_UNIQUE}: the equation is singular at {_place(problem, start)}, and a mode that grows as the power "
            f"{exponent:.3g} of the distance from there can be added. Give a condition at another point."
        )


def jump_at_start(problem: Problem, system: System, jet: Jet, steps: History) -> str | None:
    """Says so if the solution leaves the state of its first `jet` at once."""
    jumps = start_tests.jumps_at_start(system, steps, np.ptp(problem.domain[problem.axes[0]]))
    if not jumps.any():
        return None
    rows, columns = state_indices(system.orders)
    row = rows[jumps][-1]
    unknown = columns[jumps][-1]
    name = _derivative_name(problem, unknown, system.orders[unknown] - row)
    return (
        f"The conditions cannot be met: the equation is singular at {_place(problem, steps.start[0])}, and no solution "
        f"has {name} = {jet[row, unknown]:.6g} there. Change that value, or start beside that point."
    )


def higher_index(problem: Problem, system: System) -> str | None:
    """Says so if the equations cannot be solved for their highest derivatives, whatever their coefficients are.

    Then no matching gives each equation a highest derivative of its own (Pantelides, 1988). Collocation solves many
    such systems all the same, so this only explains a failure.
    """
    pattern = highest_pattern(system)
    if is_permutation(pattern):
        return None
    (unmatched,) = np.nonzero(Coupling.of(pattern).matched_columns() < 0)
    if not len(unmatched):
        return None
    return (
        f"The equations have a differential-algebraic index above 1: equation {unmatched[0] + 1} is a constraint that "
        "determines no highest derivative, and meeting it amplifies rounding errors. Differentiate it until it holds "
        "one, and give initial values that meet it and its derivatives."
    )


def can_leave_rest(system: System, rows: Float[np.ndarray, "steps width"]) -> bool:
    """Whether an unknown rests in the first of a march's packed steps, although it could also move."""
    if not len(rows) or not rest.may_rest_at_root(system):
        return False
    first = rest.first_step(unpacked(system, rows))
    if not rest.resting_unknowns(system, first).any():
        return False
    if system.has_arrays and start_tests.are_alike(*_slopes_beside_rest(system, first)):
        return False
    return bool(rest.grows_without_bound(_matrices_beside_rest(system, first)))


def _unique_state(form: Form, place: str, guess: State | None) -> State:
    no_state = (
        f"{_NOT_UNIQUE}, or cannot be met: they must give one finite value at {place} to each unknown and to each of "
        "its derivatives below the highest."
    )
    if not uses_whole_state(form):
        raise ConvergenceError(no_state)
    guesses = start_tests.state_guesses(form, guess)
    found = [_state_from(form.conditions.program, form.params, each, state_layout(form)) for each in guesses]
    states = start_tests.compare_roots(np.array(found), None)
    if not states.exists:
        raise ConvergenceError(no_state)
    if states.differs.any():
        raise ConvergenceError(
            f"{_NOT_UNIQUE}: at {place} they allow the values ({_listed(states.first)}) and "
            f"({_listed(states.rival)}). Pass a guess that starts at those you want."
        )
    return states.first


def _place(problem: Problem, t: float) -> str:
    return f"{problem.axes[0]} = {t:.12g}"


def _derivative_name(problem: Problem, unknown: int, order: int) -> str:
    return problem.entry_names[unknown] + "'" * order


def _listed(state: State) -> str:
    return ", ".join(f"{value:.6g}" for value in state)
