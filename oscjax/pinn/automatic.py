"""The default for boundary problems and PDEs: one kind of network after another, until the error is met.

One layer of sines reaches a smooth solution, however wavy, in seconds. Where that stalls, a deep tanh network takes
over, which can form shocks and fronts. In a problem that evolves, each is tried on ever more windows of time. The
answer is the network plus its estimated error, which `accuracy` solves for.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from oscjax.core.accuracy import error_scales
from oscjax.core.compiling import bounded_jit
from oscjax.core.errors import Attempt, ConvergenceError
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.scales import layer_widths
from oscjax.equations.analysis.structure import is_linear
from oscjax.equations.faces import MAX_AXES
from oscjax.equations.problem import Problem
from oscjax.pinn import accuracy, plans, rounds, windows
from oscjax.pinn.accuracy import Corrected
from oscjax.pinn.conditions import condition_names, periodic_orders
from oscjax.pinn.construction import PROBES, bare_loss, bounds_of, scales_for
from oscjax.pinn.corners import Corners, corners_of
from oscjax.pinn.histories import Row, as_columns
from oscjax.pinn.initial_data import singularities_of
from oscjax.pinn.losses import Loss, Weights
from oscjax.pinn.points import Points, spread
from oscjax.pinn.references import Reference
from oscjax.pinn.regions import RegionPoints
from oscjax.pinn.rounds import PerUnknown, WindowTask
from oscjax.pinn.solution import PinnSolution
from oscjax.pinn.trials import Trial

_POINTS_PER_WEIGHT = 3.4  # With fewer, the residual between the points is far above that at them.
_PERIOD = 2.0  # Of a periodic axis, as the network sees it.
_FLOAT32_ERROR = 1e-4  # What a user of float32 must expect of any result. One that would be worse asks for float64.


class _Outcome(NamedTuple):
    """What one plan reached with one number of windows.

    Attributes:
        whole: The loss of the whole domain.
        functions: The corrected network of each window that was trained.
        magnitude: Each unknown's largest in them.
        is_complete: Whether they cover the domain.
        rows: The history.
    """

    whole: Loss
    magnitude: PerUnknown
    functions: tuple[Corrected, ...] = ()
    error: float = math.inf
    sensitivity: float = 0.0
    is_complete: bool = False
    rows: tuple[Row, ...] = ()

    @property
    def has_free_mode(self) -> bool:
        return self.sensitivity > accuracy.MAX_SENSITIVITY


def train_until(
    problem: Problem, form: Form, tol: float, random: np.random.Generator, reference: Reference | None
) -> Attempt:
    """The solution, and why it misses `tol`, if it does. The present precision must be float64."""
    rows: list[Row] = []
    best = None
    for plan, whole, count in _attempts(problem, form):
        first_step = int(rows[-1]["step"]) if rows else 0
        task = WindowTask(
            plan,
            whole,
            tol,
            magnitude=np.zeros(len(whole.unknowns)),
            seed=0,
            first_step=first_step,
            reference=reference,
        )
        outcome = _through_windows(task, count, random)
        rows += outcome.rows
        if outcome.is_complete and (best is None or outcome.error < best.error):
            best = outcome
        if outcome.is_complete and outcome.error <= tol:
            break
        if outcome.has_free_mode and (is_linear(form.equation) or outcome.rows[-1]["loss"] < accuracy.SOLVED_LOSS):
            raise ConvergenceError(accuracy.FREE_MODE)
    if best is None:
        raise ConvergenceError("The loss is not finite. Check that the equation is defined all over the domain.")

    solution = _solution(best).replace(converged=np.bool_(best.error <= tol), history=as_columns(rows))
    if best.has_free_mode and solution.converged:
        return Attempt(solution.replace(converged=np.False_), accuracy.FREE_MODE)
    if solution.converged:
        return Attempt(solution, None)
    suits_collocation = best.whole.region is None and len(problem.axes) <= MAX_AXES
    other_method = ", or use the default method" if suits_collocation else ""
    return Attempt(
        solution,
        f"The network's error is {best.error:.1e}, which misses tol = {tol:g}, and its budget has run out after "
        f"{rows[-1]['step']:,} steps. Raise tol, or give a recipe of your own{other_method}.",
    )


def _attempts(problem: Problem, form: Form) -> Iterator[tuple[plans.Plan, Loss, int]]:
    """Each plan with its loss and each of its numbers of windows, in the order in which they are tried."""
    unknowns = range(len(problem.unknowns))
    periodic = periodic_orders(problem, form, spread(bounds_of(problem), PROBES))

    def is_periodic(unknown: int, axis: int) -> bool:
        """Equal values at both ends are not enough, where another condition takes the place of equal slopes."""
        return (unknown, axis) in periodic and periodic[unknown, axis] >= set(range(form.orders[unknown][axis]))

    wraps = [all(is_periodic(unknown, axis) for unknown in unknowns) for axis in range(len(problem.axes))]
    loss = _scaled_loss(problem, form)
    singularities = singularities_of(loss, form, wraps) if loss.region is None else _corners(loss.region)
    loss = loss.replace(trial=loss.trial.replace(singularities=singularities))
    outputs = len(unknowns) * (1 if singularities is None else singularities.function_count)
    periods = [_PERIOD if wrap else None for wrap in wraps]
    for plan in plans.PLANS:
        whole = _with_network(loss, plan.network(outputs, periods))
        for count in plan.window_counts if windows.starts_at_an_end(whole) else (1,):
            yield plan, whole, count


def _corners(region: RegionPoints) -> Corners | None:
    geometry = region.geometry
    moves = region.free_time is None and len(geometry.space) < len(geometry.axes)
    return None if moves or geometry.source is None else corners_of(geometry)


def _scaled_loss(problem: Problem, form: Form) -> Loss:
    """The loss with soft conditions and with any boundary layers stretched, but still without a network."""
    bare = bare_loss(problem, form)
    bounds = np.asarray(bare.bounds)
    half = np.ptp(bounds, axis=1) / 2
    scales = scales_for(bare, form, np.zeros((0, len(problem.unknowns))))
    middle = bounds.mean(axis=1)
    trial = Trial(network=None, middle=middle, half=half, stretch=np.float64(1), offset=scales.offset, size=scales.size)
    loss = bare.replace(
        trial=trial,
        condition_names=condition_names(problem, len(form.conditions.uses)),
        equation_factors=1 / scales.equation,
        condition_factors=1 / scales.conditions,
    )
    if loss.time is not None or loss.region is not None:
        return loss
    widths = layer_widths(form, bounds, scales)
    if np.isfinite(widths).any():
        return loss.replace(trial=trial.replace(layers=widths / half[:, None]), term_sizes=scales.equation_terms)
    return loss


def _with_network(loss: Loss, network: Any) -> Loss:
    """`loss` with a network, and enough points for it."""
    weight_count = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(plans.shapes_of(network, len(loss.axes))))
    batch = loss.batch_at(loss.spread(int(_POINTS_PER_WEIGHT * weight_count)))
    return loss.replace(trial=loss.trial.replace(network=network), batch=batch)


def _through_windows(task: WindowTask, count: int, random: np.random.Generator) -> _Outcome:
    """Cuts `task` into `count` windows, and trains them in turn. It gives up once their error has passed its `tol`.

    Each window's error is also solved for a second time, from other points and from the second solution before it. The
    distance between the two corrections shows how the errors of earlier windows have grown.
    """
    whole = task.loss
    candidates = task.plan.starts(plans.shapes_of(whole.trial.network, len(whole.axes)), random)
    starts = [{"network": {"params": params}, "constants": {}} for params in candidates]
    outcome = _Outcome(whole, task.magnitude)
    previous = Corrected.by_nothing(whole, starts[0])
    twin = previous  # The second solution.
    remainder = np.zeros(len(whole.unknowns))
    errors = np.zeros(len(whole.unknowns))

    for ends in windows.window_ends(whole, count) if windows.starts_at_an_end(whole) else [None]:
        window = dataclasses.replace(
            task,
            loss=whole if ends is None else windows.in_window(whole, ends, previous),
            tol=task.tol / count,
            magnitude=outcome.magnitude,
            seed=int(random.integers(2**31)),
            first_step=int(outcome.rows[-1]["step"]) if outcome.rows else task.first_step,
        )
        done = rounds.train_in_rounds(window, starts)
        outcome = outcome._replace(rows=outcome.rows + done.rows)
        if done.best is None:
            return outcome

        previous = Corrected.by_nothing(window.loss, done.best.weights).replace(direction=done.best.direction)
        remainder = remainder + done.best.remainder
        errors = np.maximum(errors, remainder)
        if ends is not None and count > 1:
            second = dataclasses.replace(window, loss=windows.in_window(whole, ends, twin), seed=window.seed + 1)
            twin = rounds.estimate_of(second, done, done.best.weights).corrected
            errors = np.maximum(errors, np.asarray(_distance(previous, twin, done.batch.points)))

        magnitude = np.maximum(outcome.magnitude, done.best.magnitude)
        outcome = outcome._replace(
            magnitude=magnitude,
            functions=(*outcome.functions, previous),
            error=rounds.SAFETY * float(accuracy.relative(errors, magnitude, whole.trial.size)),
            sensitivity=max(outcome.sensitivity, done.best.sensitivity),
        )
        if outcome.error > task.tol and len(outcome.functions) < count:
            return outcome
    return outcome._replace(is_complete=True)


@bounded_jit
def _distance(first: Corrected, second: Corrected, points: Points) -> jax.Array:
    return abs(jax.vmap(lambda point: first(*point) - second(*point))(points)).max(axis=0)


def _solution(outcome: _Outcome) -> PinnSolution:
    whole = outcome.whole
    corrections = [cast(Weights, function.direction)["network"]["params"] for function in outcome.functions]
    # The correction's terms are far larger than their sum, so float32 may lose more than the correction gains.
    largest = max(math.hypot(*map(np.linalg.norm, jax.tree.leaves(correction))) for correction in corrections)
    rounding = np.finfo(np.float32).eps * largest * (whole.trial.size / error_scales(outcome.magnitude)).max()
    needs_x64 = bool(whole.needs_x64 or rounding > max(_FLOAT32_ERROR, outcome.error))

    losses = [function.loss for function in outcome.functions]
    weights = [function.weights for function in outcome.functions]
    solution = windows.joined(whole, losses, weights, corrections)
    return solution.replace(
        needs_x64=needs_x64, loss=np.float64(outcome.rows[-1]["loss"]), error=np.float64(outcome.error)
    )
