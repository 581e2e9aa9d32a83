"""The march for a plain call. It returns after each batch of steps, and keeps only those that a delay still reaches."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from oscjax.core.compiling import MAX_COMPILED_VARIANTS, TINY_OPERATIONS, supported
from oscjax.core.errors import ConvergenceError
from oscjax.equations.problem import Problem
from oscjax.solvers.ivp.explicit.host import MAX_NUMBERS
from oscjax.solvers.ivp.hybrid import march, watching
from oscjax.solvers.ivp.hybrid.directions import VALUE, Directions
from oscjax.solvers.ivp.hybrid.march import Goal, March, Progress, Status
from oscjax.solvers.ivp.hybrid.past import Past, empty_past
from oscjax.solvers.ivp.hybrid.sampling import POINTS
from oscjax.solvers.ivp.hybrid.statement import Facts, HybridProblem, facts_of
from oscjax.solvers.ode.solution import OdeSolution, assemble_solution, relative_errors

_DIRECTIONS = 2
_FIRST_CAPACITY = 512
_CAPACITY_GROWTH = 8  # Each capacity is compiled for.
_MIN_STEPS_TO_FORECAST = 20_000
_MAX_STEPS_WITHOUT_END = 200_000  # A few seconds. Nothing tells how near the stopping event is.
_FORECAST_MARGIN = 10  # A march is given up if at its mean pace it would exceed the limit by this factor.
_OPTIMIZATION = {"xla_backend_optimization_level": 1}
_MAX_USEFUL_TOL = 0.1  # A message advises no looser tolerance than this.


class Marched(NamedTuple):
    """A solution's arrays, whether each event ends each step, whether one has stopped it, and why it fails."""

    solution: OdeSolution
    ends: Float[np.ndarray, " steps"]
    happens: Float[np.ndarray, "steps events"]
    stopped: bool
    failure: str | None


class _Compiled(NamedTuple):
    """`run` takes a goal, a count and a packed march in one array, a past, and the problem's leaves."""

    run: Any
    facts: Facts
    unmarched: March
    no_past: Past


class _Run(NamedTuple):
    """All the steps of a march, without directions, and where it ended."""

    steps: Past
    last: March


def solve_on_host(problem: Problem, stated: HybridProblem, tol: float, limit: int | None) -> Marched:
    """The solution in at most `limit` steps. Raises `ConvergenceError` if not even one can be found."""
    ((axis, (start, end)),) = problem.domain.items()
    leaves, structure = jax.tree.flatten(stated)
    compiled = _compiled(structure, tuple(map(np.shape, leaves)))
    max_steps = limit or _default_limit(compiled.facts, end)
    goal = Goal(start, end, tol, 1.0)
    for _ in range(march.MAX_MARCHES):
        run = _run(compiled, leaves, goal, max_steps)
        goal = goal._replace(factor=float(march.next_factor(goal, run.last)))
        if np.isnan(goal.factor):
            break

    _require_valid_start(compiled.facts, run.last, axis)
    steps = run.steps
    unknowns = len(stated.system.orders)
    errors = relative_errors(steps.notes[:, :unknowns], run.last.magnitudes[None], may_vanish=False)
    failure = _failure(axis, end, stated, run, errors, tol, max_steps)
    has_length = np.diff(steps.edges) > 0
    if not has_length.any():
        raise ConvergenceError(failure or f"An event stops the solution at its very start, {axis} = {start:.10g}.")
    edges = np.append(steps.edges[:-1][has_length], steps.edges[-1])
    coefficients = steps.series[has_length, :unknowns].transpose(0, 2, 1)
    residuals = np.stack([edges[:-1], steps.notes[has_length, unknowns]], axis=1)[:, None]
    labels = {"inputs": problem.axes, "names": problem.entry_names, "orders": stated.system.orders}
    error = errors.max() if np.isnan(run.last.touch) else np.inf
    solution = assemble_solution(labels, edges, coefficients, residuals, error, -1.0 if failure else tol)
    return Marched(
        solution, steps.edges[1:], steps.notes[:, unknowns + 1 :], run.last.status == Status.STOPPED, failure
    )


def _default_limit(facts: Facts, end: float) -> int:
    """The most steps that memory allows, or on an infinite domain, that are worth waiting for."""
    numbers_per_step = len(facts.kept) * len(POINTS) + len(facts.kept) + facts.events + 3
    in_memory = MAX_NUMBERS // numbers_per_step
    return in_memory if np.isfinite(end) else min(in_memory, _MAX_STEPS_WITHOUT_END)


@functools.lru_cache(maxsize=MAX_COMPILED_VARIANTS)
def _compiled(structure: Any, shapes: tuple[tuple[int, ...], ...]) -> _Compiled:
    """As in `compiling.bounded_jit`, each structure has a function of its own, so that old ones can be forgotten."""
    system = jax.tree.unflatten(structure, [np.zeros(shape) for shape in shapes]).system
    facts = facts_of(system)
    unmarched = march.unmarched(system, _DIRECTIONS)
    size = sum(map(np.size, jax.tree.leaves(unmarched)))

    def hybrid_march(given: jax.Array, past: Past, *leaves: jax.Array) -> tuple[jax.Array, Past]:
        directions = Directions(jax.tree.unflatten(structure, leaves), ())
        *numbers, count, resumes = given[:-size]
        goal = Goal(*numbers)
        fresh, unpacked = ravel_pytree(march.first_march(directions, goal))
        first = Progress(unpacked(jnp.where(resumes > 0, given[-size:], fresh)), count.astype(np.int32), past)
        last = march.marched(directions, goal, first, on_cpu=True)
        return ravel_pytree((last.count.astype(float), last.march))[0], last.past

    run = jax.jit(hybrid_march, compiler_options=supported(TINY_OPERATIONS | _OPTIMIZATION))
    return _Compiled(run, facts, unmarched, jax.device_put(empty_past(system, facts, _DIRECTIONS, _FIRST_CAPACITY, np)))


def _run(compiled: _Compiled, leaves: list[Any], goal: Goal, max_steps: int) -> _Run:
    """Marches batch by batch."""
    last, past, count = compiled.unmarched, compiled.no_past, 0
    batches: list[Past] = []
    total = 0
    while True:
        given = np.concatenate([goal, (count, len(batches)), *map(np.ravel, jax.tree.leaves(last))])
        packed, past = jax.tree.map(np.asarray, compiled.run(given, past, *leaves))
        first, count = count, int(packed[0])
        last = _unpacked(compiled.unmarched, packed[1:])
        count = min(count, first + max_steps - total) if total + count - first > max_steps else count
        batches.append(
            Past(
                past.edges[first + 1 : count + 1, VALUE],
                past.kinks[:0],
                past.series[first:count, VALUE],
                past.notes[first:count],
            )
        )
        total += count - first

        covered = (last.t[VALUE] - goal.start) / (goal.end - goal.start)
        is_hopeless = total > _MIN_STEPS_TO_FORECAST and total > _FORECAST_MARGIN * max_steps * covered > 0
        if count < int(packed[0]):
            last = last._replace(status=Status.UNDER_WAY)
        if last.status != Status.UNDER_WAY or total >= max_steps or is_hopeless:
            steps = Past(*map(np.concatenate, zip(*batches, strict=True)))
            return _Run(steps._replace(edges=np.append(goal.start, steps.edges)), last)
        last, past, count = _with_room(last, past, count)


def _unpacked(shapes: March, packed: Float[np.ndarray, " numbers"]) -> March:
    leaves, structure = jax.tree.flatten(shapes)
    ends = itertools.accumulate(map(np.size, leaves))
    parts = [packed[end - leaf.size : end].reshape(leaf.shape) for leaf, end in zip(leaves, ends, strict=True)]
    return jax.tree.unflatten(structure, parts)


def _with_room(last: March, past: Past, count: int) -> tuple[March, Past, int]:
    """A past that begins with the steps which a delay still reaches, and is at least half empty."""
    earliest = last.t[VALUE] - last.lags[VALUE].max(initial=0)
    dropped = max(int(np.searchsorted(past.edges[:count, VALUE], earliest)) - 2, 0) if last.lags.size else count
    dropped = min([dropped, *map(int, last.sources)])
    capacity = len(past.series) * (_CAPACITY_GROWTH if 2 * (count - dropped) > len(past.series) else 1)

    def moved(table: np.ndarray) -> np.ndarray:
        room = np.zeros((capacity + len(table) - len(past.series), *table.shape[1:]))
        room[: len(table) - dropped] = table[dropped:]
        return room

    return last._replace(sources=last.sources - dropped), Past(*map(moved, past)), count - dropped


def _require_valid_start(facts: Facts, last: March, axis: str) -> None:
    lags = last.lags[VALUE]
    if not march.are_valid(facts, lags):
        raise ValueError(
            f"The delays are {', '.join(f'{lag:.6g}' for lag in lags)}. None can be negative, as in y({axis} + 1), "
            "and that of a highest derivative must be positive."
        )
    if last.status == Status.NO_START:
        raise ConvergenceError("The conditions and the history do not give one finite set of initial values.")


def _failure(
    axis: str, end: float, stated: HybridProblem, run: _Run, errors: np.ndarray, tol: float, max_steps: int
) -> str | None:
    last = run.last
    reached = run.steps.edges[-1]
    if last.status == Status.ACCUMULATED:
        return _accumulation(axis, stated, last)
    if last.status == Status.DEAD_END:
        return (
            f"The solution cannot be continued past {axis} = {reached:.10g}: there it becomes infinite, or the "
            "equation has no real solution. End the domain before that point, or stop there with an event."
        )
    if last.status == Status.ENDLESS or (last.status == Status.UNDER_WAY and np.isinf(end)):
        return (
            f"No event has stopped the solution by {axis} = {reached:.3g}, after {len(errors):,} windows. Check the "
            "event's level, give the domain an end, or raise the limit with windows."
        )
    if last.status == Status.UNDER_WAY:
        return (
            f"The solution needs more than the limit of {max_steps:,} windows: {len(errors):,} reach only "
            f"{axis} = {reached:.10g}. Shorten the domain, or raise the limit with windows."
        )
    missed = run.steps.edges[:-1][errors > tol]
    if not np.isnan(last.touch) and not (
        len(missed) and missed[0] < run.steps.edges[run.steps.edges < last.touch][-1:]
    ):
        return (
            f"At {axis} = {last.touch:.10g} the solution grazes an event to within its own error, so it cannot be told "
            "whether that event happens. Move the event's level a little; throw=False returns one of the two solutions."
        )
    if not len(missed):
        return None
    looser_tol = f", or set tol above {errors.max():.1e}" if errors.max() < _MAX_USEFUL_TOL else ""
    return (
        f"The tolerance holds only up to {axis} = {missed[0]:.6g}: rounding errors, grown along the solution, reach "
        f"{min(errors.max(), 1):.1e} of its size. Shorten the domain{looser_tol}; throw=False returns it as it is."
    )


def _accumulation(axis: str, stated: HybridProblem, last: March) -> str:
    is_trigger = watching.kinds_of(stated.system).is_trigger
    if (watching.is_accumulating(last.watch) & is_trigger).any():
        return (
            f"The events accumulate at {axis} = {last.place:.6g}: infinitely many come before that time, and the "
            "problem does not say what follows. End the domain before it, or add an event that stops the solve."
        )
    return (
        f"The equation's switches chatter at {axis} = {last.place:.6g}: both sides of a jump push the solution back "
        "to it, and with events, delays or impulses it is not followed along the jump. Smooth that jump with tanh."
    )
