"""The start of an initial-value problem: its state, its branch, and whether one solution leaves it."""

import functools
from typing import Any

import jax
import numpy as np

from oscjax.core.arrays import EPS
from oscjax.core.compiling import jit_for_host
from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.instrumented import evaluate_instrumented
from oscjax.equations.analysis.jacobians import state_matrices
from oscjax.equations.analysis.structure import is_linear, may_have_singular_point
from oscjax.equations.analysis.system import System, as_jet, highest_derivatives, state_from, state_indices
from oscjax.equations.problem import Problem

_initial_state = jit_for_host(state_from, effort=0)


@jit_for_host
def _roots(system: System, t: Any, state: Any, starts: Any) -> tuple[Any, Any]:
    """The highest derivatives that Newton's method finds from each of `starts`, and how far rounding may move them."""

    def found(start: Any) -> tuple[Any, Any]:
        grid = as_jet(system.orders, state, highest_derivatives(system, t, state, start))
        slopes = abs(jax.jacfwd(lambda grid: evaluate_instrumented(system, t, grid).residual)(grid)[:, 0])
        return grid[0], (EPS * evaluate_instrumented(system, t, grid, abs(grid)).roundoff[:, None] / slopes).min(axis=0)

    return jax.vmap(found)(starts)


@functools.partial(jit_for_host, effort=0)
def _slopes(system: System, times: Any, grid: Any) -> Any:
    return jax.vmap(lambda t: jax.jacfwd(lambda grid: evaluate_instrumented(system, t, grid).residual)(grid))(times)


def first_grid(problem: Problem, form: Form, system: System, start: float, near: np.ndarray | None) -> np.ndarray:
    """The state at the start, with the highest derivatives from which Newton's method sets out.

    `near` is the grid of a guess. Raises `ConvergenceError` unless there is one such state and one branch.
    """
    (axis,), orders = problem.axes, system.orders
    state = _first_state(form, f"{axis} = {start:.12g}", None if near is None else near[state_indices(orders)])
    if not system.implicit:
        return as_jet(orders, state, np.zeros(len(orders)))
    sizes = np.repeat([0, 1, 1e-3, 1e3, 1e-8, 1e8], 4)[:, None]
    signs = np.vstack([np.ones((1, len(orders))), np.random.RandomState(0).uniform(-1, 1, (1, len(orders)))])
    starts = sizes * np.tile(np.vstack([signs, -signs]), (6, 1))
    roots, blur = _roots(system, start, state, starts if near is None else 0 * starts + near[0])
    found = np.isfinite(roots).all(axis=1)
    roots, blur = roots[found], np.nan_to_num(blur[found], posinf=0)
    apart = abs(roots - roots[:1]) > 1e-6 * abs(roots[:1]).max(initial=0) + 100 * (blur + blur[:1]) + 1e-30
    if apart.any():
        other, which = np.argwhere(apart)[0]
        name = problem.unknowns[which] + "'" * orders[which]
        raise ConvergenceError(
            f"The conditions do not fix one solution: at {axis} = {start:.12g} the equation allows {name} = "
            f"{roots[0, which]:.6g} and {name} = {roots[other, which]:.6g}. "
            "Pass a guess that starts on the branch you want."
        )
    return as_jet(orders, state, roots[0] if len(roots) else starts[4] if near is None else near[0])


def _first_state(form: Form, place: str, guess: np.ndarray | None) -> np.ndarray:
    size, guesses = sum(order for (order,) in form.orders), [guess]
    if guess is None and not is_linear(form.conditions):
        guesses = [np.full(size, value) for value in (1.0, -1.0)]
    complete = len(form.conditions.terms) == size
    states = [_initial_state(form.conditions.program, form.params, guess) for guess in guesses if complete]
    if not (states := [state for state in states if np.isfinite(state).all()]):
        raise ConvergenceError(
            f"The conditions do not fix one solution, or cannot be met: they must give one finite value at {place} "
            "to each unknown and to each of its derivatives below the highest."
        )
    if len(states) > 1 and abs(states[0] - states[1]).max() > 1e-6 * abs(states[0]).max():
        first, second = (", ".join(f"{value:.6g}" for value in state) for state in states)
        raise ConvergenceError(
            f"The conditions do not fix one solution: at {place} they allow the values ({first}) and ({second}). "
            "Pass a guess that starts at those you want."
        )
    return states[0]


def free_power(system: System, start: float, end: float, grid: np.ndarray) -> float | None:
    """At a regular singular start, a power r such that (t - start)^r can be added without changing the state there.

    Frobenius's exponents are the eigenvalues of the linearised system in the variables (t - start)^k y^(k).
    """
    if not may_have_singular_point(system.program.code, system.highest):
        return None
    times = start + np.sign(end - start) * max(1e-14 * abs(end - start), 1e3 * EPS * abs(start)) * np.array([1, 64])
    rows, columns = state_indices(system.orders)
    state, steps = (rows - 1) * len(system.orders) + columns, (times - start)[:, None, None]
    try:
        rates = state_matrices(system, _slopes(system, times, grid))[:, state[:, None], state]
        near, far = rates * steps ** (1 + rows[None] - rows[:, None]) - np.diag(rows - 1)
        if abs(near).max() > 1.1 * abs(far).max():  # An irregular singular point, about which these say nothing.
            return None
        power = min(np.linalg.eigvals(matrix).real.max() for matrix in (near, far))
    except np.linalg.LinAlgError:
        return None
    return power + max(system.orders) - 1 if power > 0.01 else None
