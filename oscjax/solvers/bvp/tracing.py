"""Boundary-value problems inside `jit`, `vmap` and `grad`.

The host finds the mesh and the solution through a callback, by the same steps as in a plain call. If derivatives are
being taken, it then refines the mesh for them too (`sensitivities`). The derivatives themselves come from `implicit`.
"""

import contextlib
import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import PyTree
from oscjax.core.callbacks import call_on_host
from oscjax.core.errors import ConvergenceError
from oscjax.core.threads import one_blas_thread
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.instrumented import switches_of
from oscjax.equations.analysis.system import System
from oscjax.equations.analysis.terms import finite_part
from oscjax.equations.guess import Guess
from oscjax.equations.problem import Problem
from oscjax.numerics.derivatives import moving_jvp, moving_leaves
from oscjax.solvers.bvp.driver import best_outcome, local_tolerance
from oscjax.solvers.bvp.evaluation import SplineEvaluation, evaluate
from oscjax.solvers.bvp.implicit import PaddedSpline, as_implicit_function
from oscjax.solvers.bvp.infinite import InfiniteOutcome, infinite_outcome, reach_of
from oscjax.solvers.bvp.initial_guess import guessed_splines
from oscjax.solvers.bvp.problem import BoundaryProblem, boundary_problem
from oscjax.solvers.bvp.refinement import solve_adaptively
from oscjax.solvers.bvp.sensitivities import Differentiation, sensitivity_error_ratios
from oscjax.solvers.bvp.spline import fine_rule
from oscjax.solvers.ode.solution import OdeSolution
from oscjax.solvers.ode.tails import Degrees, with_tails

_DEFAULT_CAPACITY = 64  # Intervals. A derivative factors a dense matrix, whose cost grows as the cube of this.
_INFINITE_CAPACITY = 128  # An algebraic decay takes an interval for each doubling of the distance.
_NUDGE = 1e-3  # The relative change of the numbers that are differentiated by, in the search for a cut that suits them.


@dataclasses.dataclass(frozen=True)
class _Request:
    """The options of `solve`, and the derivatives that are being taken of it."""

    tol: float
    guess: Guess | None
    windows: int | None
    capacity: int
    differentiation: Differentiation = Differentiation()


def solve_traced(
    problem: Problem, form: Form, system: System, tol: float, guess: Guess | None, windows: int | None
) -> OdeSolution:
    """The solution, with room for `windows` intervals.

    It is NaN and not `converged` if none is found, if the conditions do not fix one, or if it or a derivative that is
    being taken needs more room.
    """
    (axis,) = problem.axes
    bvp = boundary_problem(form, system, problem.domain[axis])
    request = _Request(tol, guess, windows, windows or (_INFINITE_CAPACITY if bvp.is_infinite else _DEFAULT_CAPACITY))
    if guess is not None and not bvp.is_infinite:
        with jax.core.eval_context():
            list(guessed_splines(bvp, guess, request.capacity))  # A bad guess raises here, and not inside the callback.
    found = _differentiable(bvp, _find(request, bvp))
    widths = jnp.where(found.is_used, jnp.diff(found.edges), 1)
    solution = OdeSolution(
        inputs=problem.axes,
        names=problem.unknowns,
        orders=system.orders,
        bounds=np.array([bvp.domain]),
        error=found.error,
        converged=found.error <= tol,
        edges=found.edges,
        coefficients=fine_rule(system.orders).coefficients(system.orders, widths, found.data),
    )
    return with_tails(solution, bvp.domain, found.degrees) if bvp.is_infinite else solution


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _find(request: _Request, problem: BoundaryProblem) -> PaddedSpline:
    """What the host finds, as a constant."""
    on_host = functools.partial(_solve_padded, request)
    return call_on_host(on_host, problem, like=_no_solution(problem, request.capacity))


@functools.partial(_find.defjvp, symbolic_zeros=True)
def _find_jvp(request: _Request, primals: PyTree, tangents: PyTree) -> tuple[PaddedSpline, PaddedSpline]:
    """The search has no derivative. But this rule is how it learns that one is being taken, and by what."""
    differentiation = request.differentiation.once_more(moving_leaves(tangents))
    found = _find(dataclasses.replace(request, differentiation=differentiation), *primals)
    return found, jax.tree.map(jnp.zeros_like, found)


@jax.custom_jvp
def _differentiable(problem: BoundaryProblem, found: PaddedSpline) -> PaddedSpline:
    """`found`. The equations of which it is a root are traced only if a derivative is asked for."""
    return found


_differentiable.defjvp(functools.partial(moving_jvp, as_implicit_function), symbolic_zeros=True)


@one_blas_thread()
def _solve_padded(request: _Request, problem: BoundaryProblem) -> PaddedSpline:
    """The search has the limit of a plain call, and not the capacity, which could turn it to another solution."""
    nothing = _no_solution(problem, request.capacity)
    try:
        (at, error, *_), degrees = _outcome(request, problem)
    except ConvergenceError:
        return nothing
    if error == math.inf or len(at.spline.data) > request.capacity:
        return nothing
    if not request.differentiation.leaves:
        return _padded(at, error, degrees, request.capacity)

    error_ratios = functools.partial(
        sensitivity_error_ratios, differentiation=request.differentiation, tolerance=local_tolerance(request.tol)
    )
    adapted = solve_adaptively(at.problem, at.spline, error_ratios, request.capacity)
    if adapted is None or not adapted.is_resolved:
        return nothing
    return _padded(evaluate(at.problem, adapted.root.spline), error, degrees, request.capacity)


def _outcome(request: _Request, problem: BoundaryProblem) -> InfiniteOutcome:
    """On an infinite axis the cut must suit the derivatives too, which may reach far where the solution is zero. So it
    is put at least where a slightly different problem needs it."""
    options = (request.tol, request.guess, request.windows)
    if not problem.is_infinite:
        return InfiniteOutcome(best_outcome(problem, *options), np.zeros((2, len(problem.orders)), int))
    least_reach = 0.0
    if request.differentiation.leaves:
        leaves, structure = jax.tree.flatten(problem)
        for index in request.differentiation.leaves:
            leaves[index] = np.where(leaves[index] == 0, _NUDGE, (1 + _NUDGE) * leaves[index])
        with contextlib.suppress(ConvergenceError):
            nearby = infinite_outcome(jax.tree.unflatten(structure, leaves), *options).outcome
            least_reach = 0.0 if nearby.failure else reach_of(problem, nearby.at.spline)
    return infinite_outcome(problem, *options, least_reach)


def _padded(at: SplineEvaluation, error: float, degrees: Degrees, capacity: int) -> PaddedSpline:
    spare = capacity - len(at.spline.data)
    modes_in_the_middle = at.equation.modes[:, at.node_count // 2]
    return PaddedSpline(
        edges=np.pad(at.spline.edges, (0, spare), mode="edge"),
        data=np.pad(at.spline.data, ((0, spare), (0, 0), (0, 0))),
        modes=np.pad(modes_in_the_middle, ((0, spare), (0, 0))),
        error=error,
        degrees=degrees,
    )


def _no_solution(problem: BoundaryProblem, capacity: int) -> PaddedSpline:
    """NaN, in one interval that spans the domain."""
    low, high = finite_part(problem.domain)
    entries = fine_rule(problem.orders).count + max(problem.orders)
    return PaddedSpline(
        edges=np.append(low, np.full(capacity, high)),
        data=np.full((capacity, entries, len(problem.orders)), np.nan),
        modes=np.zeros((capacity, len(switches_of(problem.system).time_only))),
        error=np.inf,
        degrees=np.zeros((2, len(problem.orders))),
    )
