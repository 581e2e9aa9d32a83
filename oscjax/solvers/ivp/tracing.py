"""Initial-value problems inside `jit`, `vmap` and `grad`, with room for a fixed number of steps.

A trace cannot raise. Where the host would refuse a problem, the solution is NaN and not `converged`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Flag, PyTree, Scalar
from oscjax.core.compiling import bounded_jit
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.structure import may_have_singular_point
from oscjax.equations.analysis.system import Jet, State, System, as_jet, state_indices
from oscjax.equations.guess import Guess
from oscjax.equations.problem import Problem
from oscjax.numerics.derivatives import moving_leaves
from oscjax.solvers.ivp import history, rest
from oscjax.solvers.ivp import start as start_tests
from oscjax.solvers.ivp.controller import StepControl, step_control
from oscjax.solvers.ivp.history import History
from oscjax.solvers.ivp.march import march
from oscjax.solvers.ivp.replay import Polynomials, differentiable
from oscjax.solvers.ivp.sensitivities import Levels, Sensitivities
from oscjax.solvers.ivp.state import starting_state
from oscjax.solvers.ivp.statement import InitialValueProblem, given_state, state_function
from oscjax.solvers.ode.guess import jet_at
from oscjax.solvers.ode.solution import OdeSolution, relative_errors

WINDOWS = 512  # The default room: some 400 periods of an oscillation. Memory and the time of a gradient grow with it.

_TOL_MARGIN = 50  # A traced march gets no second, careful try, so it aims this far below the tolerance.


class _Leg(NamedTuple):
    """A march in one direction. Its polynomials end with one for the stretch that it did not reach."""

    polynomials: Polynomials
    errors: Float[jax.Array, "steps unknowns"]
    magnitudes: Float[jax.Array, "steps unknowns"]
    arrived: Flag
    jumps_at_start: Flag
    can_leave_rest: Flag


class Marched(NamedTuple):
    """The arrays of a solution."""

    edges: Float[jax.Array, " steps+1"]
    coefficients: Float[jax.Array, "steps terms unknowns"]
    error: Scalar


class Plan(NamedTuple):
    """What fixes the shapes of a traced march: the direction of each leg, and the room for steps in it."""

    signs: tuple[int, ...]
    capacity: int


class Goal(NamedTuple):
    """Where each leg is to end, and within what tolerance."""

    ends: Float[AnyArray, " legs"]
    tol: Scalar


def goal_of(start: float, domain: tuple[float, float], tol: float, windows: int) -> tuple[Plan, Goal]:
    """The marches from `start` that cover a domain."""
    ends = [end for end in domain if end != start]
    return Plan(tuple(1 if end > start else -1 for end in ends), windows), Goal(np.array(ends), tol)


def marched_implicitly(plan: Plan, problem: InitialValueProblem, goal: Goal) -> Marched:
    """The solution of an equation with one branch."""
    span = abs(goal.ends - problem.start).sum()
    return _march_to_ends(problem, goal.ends, span, goal.tol, None, plan.capacity)


def solve_traced(
    problem: Problem, form: Form, system: System, start: float, tol: float, guess: Guess | None, windows: int | None
) -> OdeSolution:
    """What `driver.solve_initial` does, as a `trajectory`."""
    (axis,) = problem.axes
    domain = problem.domain[axis]
    with jax.ensure_compile_time_eval():
        guessed_jet = jet_at(guess, system.orders, start, domain) if guess else None
    guessed_state = None if guessed_jet is None else guessed_jet[state_indices(system.orders)]
    highest = None if guessed_jet is None else guessed_jet[0]
    stated = InitialValueProblem(system, start, state_function(form, guessed_state))
    return _solution(stated, domain, problem.entry_names, axis, tol, windows or WINDOWS, highest)


def trajectory(
    system: System,
    start: Scalar,
    state: State,
    domain: tuple[Scalar, Scalar],
    *,
    names: tuple[str, ...],
    axis: str = "t",
    tol: Scalar = 1e-8,
    windows: int = WINDOWS,
    highest: Float[AnyArray, " unknowns"] | None = None,
) -> OdeSolution:
    """The solution through `state` at `start`, as a pure JAX function that needs float64.

    It differentiates in both modes, to any order, with respect to the system's numbers, `start` and `state`, and its
    steps are then chosen for those derivatives too. Where it needs more than `windows` in either direction, or cannot
    go on, it is NaN beyond that point and not `converged`. It is NaN throughout unless one solution leaves the start.
    An implicit equation with several branches follows that on which Newton's method lands from `highest`.
    """
    stated = InitialValueProblem(system, start, given_state(jnp.asarray(state, float)))
    return _solution(stated, domain, names, axis, tol, windows, highest)


def _solution(
    problem: InitialValueProblem,
    domain: tuple[Scalar, Scalar],
    names: tuple[str, ...],
    axis: str,
    tol: Scalar,
    windows: int,
    highest: Float[AnyArray, " unknowns"] | None,
) -> OdeSolution:
    low, high = domain
    ends = jnp.array([end for end in domain if not _is_known_equal(end, problem.start)], float)
    marched = _march_to_ends(problem, ends, high - low, tol, highest, windows)
    return as_solution(marched, problem, names, axis, tol)


def as_solution(
    marched: Marched, problem: InitialValueProblem, names: tuple[str, ...], axis: str, tol: Scalar
) -> OdeSolution:
    """The arrays of a traced march, with their labels."""
    return OdeSolution(
        inputs=(axis,),
        names=names,
        orders=problem.system.orders,
        bounds=jax.lax.stop_gradient(jnp.stack([marched.edges[0], marched.edges[-1]])[None]),
        error=marched.error,
        converged=marched.error <= tol,
        edges=marched.edges,
        coefficients=marched.coefficients,
    )


def _is_known_equal(a: Scalar, b: Scalar) -> bool:
    """Whether two numbers are equal, as far as can be told without the values of tracers."""
    return a is b or (isinstance(a, float) and isinstance(b, float) and a == b)


@functools.partial(bounded_jit, static_argnames="capacity")
def _march_to_ends(
    problem: InitialValueProblem,
    ends: Float[jax.Array, " ends"],
    span: Scalar,
    tol: Scalar,
    highest: Float[AnyArray, " unknowns"] | None,
    capacity: int,
) -> Marched:
    ends, span, tol, highest = jax.lax.stop_gradient((ends, span, tol, highest))
    fixed = jax.lax.stop_gradient(problem)
    jet, has_one_branch = _first_jet(fixed, highest)
    has_free_mode = _has_free_mode(fixed, jet, ends[-1])

    leg_to = functools.partial(_leg, problem, jet, span, tol, capacity)
    if len(ends) == 1:
        legs = leg_to(ends[0])
    else:  # One compiled march serves both directions.
        legs = jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:]), jax.lax.map(leg_to, ends))

    edges, coefficients, _ = history.piecewise(problem.system, *legs.polynomials)
    is_unique = has_one_branch & ~has_free_mode & ~legs.can_leave_rest.any()
    is_well_posed = is_unique & ~legs.jumps_at_start.any() & (edges[0] < edges[-1])
    error = relative_errors(legs.errors, legs.magnitudes).max()
    return Marched(
        edges=edges,
        coefficients=coefficients * jnp.where(is_well_posed, 1, jnp.nan),
        error=jnp.where(is_well_posed & legs.arrived.all(), error, jnp.inf),
    )


def _first_jet(problem: InitialValueProblem, guess: Float[AnyArray, " unknowns"] | None) -> tuple[Jet, Flag]:
    """The jet to set out from, and whether the equation has only one branch there, near `guess` if that is given."""
    system = problem.system
    state = problem.state()
    if not system.implicit:
        return as_jet(system.orders, state, jnp.zeros(len(system.orders))), True
    guesses = jnp.asarray(start_tests.branch_guesses(system, guess))
    branches = start_tests.compare_roots(*start_tests.search_branches(system, problem.first_edge().t, state, guesses))
    return as_jet(system.orders, state, start_tests.first_highest(branches, guess)), ~branches.differs.any()


def _has_free_mode(problem: InitialValueProblem, jet: Jet, end: Scalar) -> Flag:
    system = problem.system
    if not may_have_singular_point(system.program.code, system.highest):
        return jnp.bool(False)
    times = start_tests.places_beside(problem.start, end)
    return (
        start_tests.free_exponent(system, times - problem.start, start_tests.linearized_matrices(system, times, jet))
        > 0
    )


def _leg(problem: InitialValueProblem, jet: Jet, span: Scalar, tol: Scalar, capacity: int, end: Scalar) -> _Leg:
    control = step_control(end, span, tol / _TOL_MARGIN, careful=False)._replace(slack=0.0)
    steps, last_t = jax.lax.stop_gradient(_choose_steps((), capacity, problem, jet, span, control))
    arrived = last_t == end

    reached = differentiable(problem.system, problem.first_edge(), steps)
    # This follows real data, so that it has derivatives, which evaluating it turns into NaN.
    unreached = Polynomials(last_t, end, reached.data[0] + jnp.where(arrived, 0, jnp.nan))
    polynomials = jax.tree.map(lambda many, one: jnp.concatenate([many, one[None]]), reached, unreached)
    jumps = start_tests.jumps_at_start(problem.system, steps, span).any()
    return _Leg(polynomials, steps.errors, steps.magnitudes, arrived, jumps, _can_leave_rest(problem.system, steps))


def _can_leave_rest(system: System, steps: History) -> Flag:
    if not rest.may_rest_at_root(system):
        return jnp.bool(False)
    return rest.grows_without_bound(rest.matrices_beside_rest(jax.lax.stop_gradient(system), rest.first_step(steps)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _choose_steps(
    levels: Levels, capacity: int, problem: InitialValueProblem, jet: Jet, span: Scalar, control: StepControl
) -> tuple[History, Scalar]:
    """The steps that resolve the solution and its derivatives of `levels`, padded with zeros, and where they end."""
    problem = jax.lax.stop_gradient(problem)
    sensitivities = Sensitivities(problem, levels) if levels else None
    first = starting_state(problem.system, problem.start, span, jet)
    last, count, rows = march(problem.system, first, control, capacity, sensitivities)
    return history.unpacked(problem.system, jnp.where(jnp.arange(capacity)[:, None] < count, rows, 0)), last.t


@functools.partial(_choose_steps.defjvp, symbolic_zeros=True)
def _choose_steps_jvp(levels: Levels, capacity: int, primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
    """The choice of steps has no derivative. But this rule is how it learns that one is being taken, and by what."""
    moving = moving_leaves(tangents[0])
    chosen = _choose_steps((*levels, moving) if moving else levels, capacity, *primals)
    return chosen, jax.tree.map(jnp.zeros_like, chosen)
