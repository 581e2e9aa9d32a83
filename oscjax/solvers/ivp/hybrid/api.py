"""`solve` for a problem with events, delays or impulses."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Flag, namespace
from oscjax.equations.analysis.hybrid_form import hybrid_form
from oscjax.equations.events import TextEvent, statements_among
from oscjax.equations.problem import Problem
from oscjax.solvers.ivp import tracing
from oscjax.solvers.ivp.hybrid import host, traced
from oscjax.solvers.ivp.hybrid.march import Goal
from oscjax.solvers.ivp.hybrid.solution import EventSolution
from oscjax.solvers.ivp.hybrid.statement import HybridProblem, problem_of
from oscjax.solvers.ode.solution import OdeSolution


def solve_hybrid(problem: Problem, tol: float, windows: int | None) -> tuple[OdeSolution, str | None]:
    """The solution, and why it fails, if that can be told. It needs float64."""
    stated = problem_of(hybrid_form(problem))
    if precision.tracing():
        return _traced(problem, stated, tol, windows or tracing.WINDOWS), None
    solution, ends, happens, stopped, failure = host.solve_on_host(problem, stated, tol, windows)
    steps, indices = np.nonzero(happens)
    return _with_events(problem, solution, ends[steps], indices, np.bool_(stopped)), failure


def _traced(problem: Problem, stated: HybridProblem, tol: float, capacity: int) -> OdeSolution:
    ((start, end),) = problem.domain.values()
    (edges, coefficients), verdict = traced.marched(capacity, stated, Goal(start, end, tol, 1.0))
    solution = OdeSolution(
        inputs=problem.axes,
        names=problem.entry_names,
        orders=stated.system.orders,
        bounds=jax.lax.stop_gradient(jnp.stack([edges[0], edges[-1]])[None]),
        error=verdict.error,
        converged=verdict.error <= tol,
        edges=edges,
        coefficients=coefficients,
    )
    if not problem.events:
        return solution
    steps, indices = jnp.nonzero(verdict.happens, size=capacity, fill_value=-1)
    return _with_events(problem, solution, jnp.where(steps < 0, np.nan, edges[steps + 1]), indices, verdict.stopped)


def _with_events(
    problem: Problem, solution: OdeSolution, times: AnyArray, indices: AnyArray, stopped: Flag
) -> OdeSolution:
    if not problem.events:
        return solution
    events = statements_among(problem.events)
    return EventSolution(
        **{field.name: getattr(solution, field.name) for field in dataclasses.fields(solution)},
        event_times=times,
        event_indices=namespace(indices).asarray(indices, np.int32),
        stopped=stopped,
        events=tuple(event.understood if isinstance(event, TextEvent) else "" for event in events),
    )
