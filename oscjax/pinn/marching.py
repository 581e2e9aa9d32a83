"""The default for an initial-value ODE: one small sine network in each of a row of windows that adapt.

Each network starts from the state in which the last one ended, and all its weights are trained by Gauss-Newton. A
window is kept when its residual is small between the training points too. The error is then solved for in that
window, from the error with which the window began, so that it counts the growth of earlier errors.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from oscjax.core.accuracy import error_scales
from oscjax.core.arrays import EPS, TINY, AnyArray, Integer, Scalar, finite_or_zero
from oscjax.core.compiling import jit_for_host
from oscjax.core.errors import Attempt, ConvergenceError
from oscjax.core.progress import Kept, resumable
from oscjax.core.records import Record
from oscjax.equations.analysis.forms import Form, Term
from oscjax.equations.analysis.structure import conditions_needed
from oscjax.equations.analysis.system import state_from
from oscjax.equations.problem import Problem
from oscjax.networks.mlp import MLP
from oscjax.numerics import chebyshev
from oscjax.numerics.derivatives import value_and_jacobian
from oscjax.optimize.gauss_newton import GaussNewtonState, gauss_newton
from oscjax.pinn import accuracy, windows
from oscjax.pinn.conditions import state_terms
from oscjax.pinn.construction import bare_loss
from oscjax.pinn.histories import Row, as_columns
from oscjax.pinn.landmarks import landmarks_of, thinned
from oscjax.pinn.losses import Handover, Loss, PinnBatch, Weights
from oscjax.pinn.operators import DifferentialOperator
from oscjax.pinn.plans import sine_pairs
from oscjax.pinn.points import Points
from oscjax.pinn.references import Reference
from oscjax.pinn.trials import StartedTrial, Trial, taylor_polynomial

Jet = Float[np.ndarray, "derivatives unknowns"]  # Each unknown's derivatives, from the zeroth up.
PerUnknown = Float[np.ndarray, " unknowns"]

MAX_WINDOWS = 20_000  # Tried in one pass. That takes a few minutes.
_UNITS = 24
_HIGHEST_FREQUENCY = 10.0  # Of the units at first, in radians over half a window: about three periods in all.
_JITTER = 0.2  # Of their spacing: how far the seed moves the frequencies.
_POINTS = 80  # A few more than the network of one unknown has weights.
_SINES = 48  # Of the second network, which must follow a residual that turns faster than the units do.
_MAX_STEPS = 12  # In one window. Shortening it gains more than further steps do.
_GROWTH = 1.2  # Of the length, after a window that had steps to spare.
_SHRINK = 0.6  # After one that was rejected.
_FIRST_DAMPING = 1e-24
_RMS_SHARE = 0.2  # Of the target: a root mean square this small leaves the largest residual below the target.
_PEAK_SHARE = 1e-3  # An unknown that has died away is still followed to this share of its peak.
_LOOSEST_TARGET = 1e-6  # For a window's scaled residual. A looser one saves almost nothing.
_TIGHTEST_TARGET = 1e-12  # The damped least-squares problems reach little further.
_NEARLY_SOLVED = 1e-3  # A rejected window whose residual is below this has at least shown the solution's sizes.
_MIN_ROUNDINGS = 16  # Of the time: a shorter window has no distinct points.
_PACE_WINDOWS = 500  # A march gives up early if, at the pace of this many last windows,
_HOPELESS = 10  # it would need this many times its budget.
_MAX_PASSES = 4  # Over the domain, each with a tighter target.
_SAFETY = 2.0  # On the estimated error, and on how much a further pass tightens the target.
_STAGES = 20  # Of a pass, for progress and checkpoints.
_INSET = 1e-9  # Of a window: keeps the checks off its ends, where the equation may be singular.

_TRAINING_FRACTIONS = (1 + chebyshev.roots(_POINTS)) / 2
_CHECK_FRACTIONS = np.append(np.clip((1 + chebyshev.extrema(_POINTS - 1)) / 2, _INSET, 1 - _INSET), 1.0)


class _MarchFront(Record):
    """How far a march has got in one direction.

    Attributes:
        state: The networks' own derivatives at `time`.
        corrected_state: The same with their estimated error taken off.
        length: Of the next window to try.
        sizes: Each derivative's largest magnitude in the last window that was tried.
        peaks: Each unknown's largest magnitude so far.
        errors: Each unknown's largest error so far.
        unexplained: The sum of what the windows' error estimates left out.
        accepted: The trial solution and the weights of each window.
        rows: The history, with a row for each window.
        failure: Why the march cannot go on, if so.
    """

    time: float
    state: Jet
    corrected_state: Jet
    length: float
    sizes: Jet
    peaks: PerUnknown
    errors: PerUnknown
    unexplained: PerUnknown
    accepted: tuple[tuple[StartedTrial, Weights], ...] = ()
    rows: tuple[Row, ...] = ()
    tries: int = 0
    steps: int = 0
    failure: str | None = None


@dataclasses.dataclass(frozen=True)
class _March:
    """What stays the same in one pass: the loss of the whole domain, each window's first weights, and the target."""

    whole: Loss
    weights: Weights
    target: float
    landmarks: Points
    reference: Reference | None

    @property
    def orders(self) -> np.ndarray:
        return np.array(self.whole.orders)[:, 0]


class _Samples(NamedTuple):
    """A window's function at some points: its derivatives, its residuals, and their Jacobians' magnitudes."""

    jets: Float[AnyArray, "points derivatives unknowns"]
    residuals: Float[AnyArray, "points equations"]
    coefficients: Float[AnyArray, "points equations terms"]


def march(
    problem: Problem, form: Form, tol: float, random: np.random.Generator, reference: Reference | None
) -> Attempt:
    """The solution, and why it misses `tol`, if it does. The present precision must be float64."""
    orders = tuple(order for (order,) in form.orders)
    state = _initial_jet(form, orders)
    network = MLP((_UNITS,), len(orders), "sine")
    trial = StartedTrial(network=network, orders=orders, start=0.0, length=1.0, state=state, size=np.ones(len(orders)))
    whole = bare_loss(problem, form, trial, np.zeros((_POINTS, 1))).replace(landmarks=None)
    target = float(np.clip(tol, _TIGHTEST_TARGET, _LOOSEST_TARGET))
    plan = _March(whole, _first_weights(random, len(orders)), target, landmarks_of(form, whole.bounds), reference)

    rows: list[Row] = []
    for _ in range(_MAX_PASSES):
        fronts = []
        for end in whole.bounds[0]:
            if end != windows.initial_time(whole):
                fronts.append(_leg(plan, state, float(end), int(rows[-1]["step"]) if rows else 0))
                rows += fronts[-1].rows
        peaks = np.max([front.peaks for front in fronts], axis=0)
        error = _SAFETY * accuracy.relative(np.max([front.errors for front in fronts], axis=0), peaks)
        failure = next((front.failure for front in fronts if front.failure), None)
        if failure or error <= tol or plan.target == _TIGHTEST_TARGET:
            break
        plan = dataclasses.replace(plan, target=max(plan.target * tol / error / _SAFETY**2, _TIGHTEST_TARGET))

    accepted = [window for front in fronts for window in front.accepted]
    if not accepted:
        raise ConvergenceError(failure or "")
    losses = [_window_loss(whole, trial) for trial, _ in accepted]
    reached = np.array([[min(loss.bounds.min() for loss in losses), max(loss.bounds.max() for loss in losses)]])
    solution = windows.joined(whole.replace(bounds=reached), losses, [weights for _, weights in accepted]).replace(
        loss=np.float64(max(row["loss"] for front in fronts for row in front.rows)),
        error=np.float64(error),
        converged=np.bool_(error <= tol and not failure),
        history=as_columns(rows),
    )
    if not solution.converged and not failure:
        failure = (
            f"The network's error is {error:.1e}, which misses tol = {tol:g}: the errors of early windows grow along "
            "the solution. Shorten the domain, or raise tol."
        )
    return Attempt(solution, failure)


def _initial_jet(form: Form, orders: tuple[int, ...]) -> Jet:
    is_complete = len(form.conditions.terms) == conditions_needed(form)
    state = _state_from(form.conditions.program, form.params, None) if is_complete else np.full(1, np.nan)
    if not np.isfinite(state).all():
        raise ConvergenceError("The conditions do not fix one initial value for each derivative below the highest.")
    jet = np.zeros((max(orders), len(orders)))
    for unknown, values in enumerate(np.split(state, np.cumsum(orders)[:-1])):
        jet[: len(values), unknown] = values
    return jet


_state_from = jit_for_host(state_from, effort=0)


def _first_weights(random: np.random.Generator, unknowns: int) -> Weights:
    """Sines whose frequencies are spread evenly."""
    pairs = _UNITS // 2
    fractions = (np.arange(pairs) + 0.5 + random.uniform(-_JITTER, _JITTER, pairs)) / pairs
    return {
        "network": {"params": sine_pairs(_HIGHEST_FREQUENCY * fractions[:, None], unknowns, random)},
        "constants": {},
    }


def _leg(plan: _March, state: Jet, end: float, steps_so_far: int) -> _MarchFront:
    """The march from the initial values to one end of the domain."""
    start = windows.initial_time(plan.whole)
    zeros = np.zeros(state.shape[1])
    first = _MarchFront(
        time=start,
        state=state,
        corrected_state=state,
        length=end - start,
        sizes=abs(np.vstack([state, zeros])),
        peaks=abs(state[0]),
        errors=zeros,
        unexplained=zeros,
        steps=steps_so_far,
    )

    def advance(kept: Kept, stage: int) -> Kept:
        front = kept.value
        while not front.failure and (front.time - start) / (end - start) < (stage + 1) / _STAGES:
            front = _try_window(plan, front, end)
        return Kept(front)

    def describe(kept: Kept, done: int) -> str:
        return f"{plan.whole.axes[0]} = {kept.value.time:.4g}, {len(kept.value.accepted)} windows"

    return resumable(
        "pinn", advance, Kept(first), _STAGES, describe, history=lambda kept, _: as_columns(kept.value.rows)
    ).value


class _Window(NamedTuple):
    """A trained window.

    Attributes:
        training: The batch that it was trained on.
        check: Points between those, weighted by the sizes that the network has reached.
        jets: Its derivatives there, and last at its end.
        allowed: The errors that those sizes allow; see `_allowed_errors`.
        residual: The largest scaled residual at the check points and at the landmarks.
    """

    loss: Loss
    weights: Weights
    steps: int
    cost: float
    training: PinnBatch
    check: PinnBatch
    jets: Float[np.ndarray, "points derivatives unknowns"]
    allowed: PerUnknown
    residual: float


def _try_window(plan: _March, front: _MarchFront, end: float) -> _MarchFront:
    """Trains one window, and returns the front after it, or the same front with a shorter window to try."""
    if failure := _why_stopped(plan.whole, front, end):
        return front.replace(failure=failure)
    is_last = abs(end - front.time) <= _GROWTH * abs(front.length)  # Rather than leave a sliver.
    window_end = end if is_last else front.time + front.length
    length = window_end - front.time
    window = _trained(plan, front, length)
    front = front.replace(tries=front.tries + 1, steps=front.steps + window.steps)
    if window.residual <= plan.target:
        growth = _GROWTH if window.steps < _MAX_STEPS else 1
        return _after_window(plan, front, window).replace(time=window_end, length=growth * length)

    sizes = abs(window.jets).max(axis=0)
    shows_sizes = window.residual < _NEARLY_SOLVED and np.isfinite(sizes).all()
    return front.replace(length=_SHRINK * length, sizes=sizes if shows_sizes else front.sizes)


def _trained(plan: _March, front: _MarchFront, length: float) -> _Window:
    allowed = _allowed_errors(plan, front.sizes, front.peaks, length)
    changes = front.sizes * abs(length) ** np.arange(len(front.sizes))[:, None]
    size = np.maximum(changes[1:].max(axis=0), allowed)
    loss = _window_loss(
        plan.whole, plan.whole.trial.replace(start=front.time, length=length, state=front.state, size=size)
    )

    def weighted(weights: Weights, points: np.ndarray, allowed: PerUnknown) -> tuple[PinnBatch, _Samples]:
        samples = _sample(loss, weights, points)
        return _equilibrated(loss, points, samples, allowed), samples

    training, _ = weighted(plan.weights, front.time + length * _TRAINING_FRACTIONS[:, None], allowed)
    weights, steps, cost = _train(loss.replace(batch=training), plan.weights, (_RMS_SHARE * plan.target) ** 2)

    check_points = front.time + length * _CHECK_FRACTIONS[:, None]
    samples = _sample(loss, weights, check_points)
    allowed = _allowed_errors(plan, abs(samples.jets).max(axis=0), front.peaks, length)
    check = _equilibrated(loss, check_points, samples, allowed)
    check = check.replace(points=check.points[:-1], point_weights=check.point_weights[:-1])  # Without the very end.
    residual = (abs(samples.residuals[:-1]) * np.sqrt(check.point_weights)).max()

    low, high = loss.bounds[0]
    landmarks = plan.landmarks[(plan.landmarks[:, 0] > low) & (plan.landmarks[:, 0] < high)]
    if len(landmarks):
        batch, at_landmarks = weighted(weights, thinned(landmarks, _POINTS), allowed)
        residual = np.maximum(residual, (abs(at_landmarks.residuals) * np.sqrt(batch.point_weights)).max())
    return _Window(loss, weights, int(steps), float(cost), training, check, samples.jets, allowed, float(residual))


def _after_window(plan: _March, front: _MarchFront, window: _Window) -> _MarchFront:
    """The front with the state, the error and the history of a window that is kept."""
    loss = window.loss
    with_handover = loss.replace(handover=_handover(loss, front, window.allowed))
    correction, remainder, corrected_state = _estimate(with_handover, window.weights, window.check, window.training)
    row = {"step": front.steps, "loss": window.cost, "equation": window.cost}
    if plan.reference is not None:
        row["error"] = float(_reference_error(plan.reference, loss, window.weights))

    sizes = abs(window.jets).max(axis=0)
    unexplained = front.unexplained + remainder + EPS * sizes[0]
    is_state = np.arange(len(front.state))[:, None] < np.maximum(plan.orders, 1)[None]
    return front.replace(
        state=window.jets[-1, :-1] * is_state,
        corrected_state=corrected_state * is_state,
        sizes=sizes,
        peaks=np.maximum(front.peaks, sizes[0]),
        errors=np.maximum(front.errors, correction + unexplained),
        unexplained=unexplained,
        accepted=(*front.accepted, (loss.trial, window.weights)),
        rows=(*front.rows, row),
    )


def _why_stopped(whole: Loss, front: _MarchFront, end: float) -> str | None:
    """Why the march cannot reach `end`: its windows have shrunk to rounding, or its budget will not last."""
    (axis,) = whole.axes
    if abs(front.length) < max(_MIN_ROUNDINGS * EPS * abs(front.time), EPS**2 * np.ptp(whole.bounds)):
        return (
            f"The solution cannot be continued past {axis} = {front.time:.10g}: there it becomes infinite, or the "
            "equation has no real solution. End the domain before that point."
        )
    is_hopeless = False
    if len(front.accepted) > _PACE_WINDOWS:
        pace = abs(front.time - front.accepted[-_PACE_WINDOWS][0].start) / _PACE_WINDOWS
        is_hopeless = abs(end - front.time) > _HOPELESS * MAX_WINDOWS * pace
    if is_hopeless or front.tries >= MAX_WINDOWS:
        return (
            f"The solution needs more than the budget of {MAX_WINDOWS:,} windows: {len(front.accepted):,} reach only "
            f"{axis} = {front.time:.10g}. It may stick at a jump there. Shorten the domain, or use the default method."
        )
    return None


def _window_loss(whole: Loss, trial: StartedTrial | Trial) -> Loss:
    assert isinstance(trial, StartedTrial)
    return whole.replace(trial=trial, bounds=np.sort([[trial.start, trial.start + trial.length]]))


def _allowed_errors(plan: _March, sizes: Jet, peaks: PerUnknown, length: float) -> PerUnknown:
    """For each unknown, the error over one window that is as large as some part of its state.

    An error of δ that builds up over the window is one of δ / length^k in the derivative k.
    """
    powers = np.arange(len(sizes))[:, None]
    magnitudes = error_scales(np.maximum(sizes[0], _PEAK_SHARE * peaks)) + TINY
    # A derivative that is zero matters as far as its error would move the unknown over the whole domain.
    by_order = np.maximum(sizes, magnitudes / np.ptp(plan.whole.bounds) ** powers) * abs(length) ** powers
    return np.where(powers < np.maximum(plan.orders, 1), by_order, np.inf).min(axis=0)


def _equilibrated(loss: Loss, points: np.ndarray, samples: _Samples, allowed: PerUnknown) -> PinnBatch:
    """The batch in which each residual is divided by the one that errors of the size `allowed` would cause there."""
    length = float(np.ptp(loss.bounds))
    term_errors = np.array([allowed[term.unknown] / length ** term.orders[0] for term in loss.equation.terms])
    scales = finite_or_zero(samples.coefficients) @ term_errors
    return PinnBatch(points=points, face_points=points[:1], point_weights=np.where(scales > 0, scales, 1) ** -2.0)


def _handover(loss: Loss, front: _MarchFront, allowed: PerUnknown) -> Handover:
    """The condition that the corrected function starts from the corrected state."""
    terms = state_terms(loss.orders, 0)
    factors = np.array([np.ptp(loss.bounds) ** term.orders[0] / allowed[term.unknown] for term in terms])
    previous = Partial(taylor_polynomial, front.time, front.corrected_state)
    return Handover(state=DifferentialOperator.of_terms(terms), previous=previous, time=front.time, factors=factors)


def _jet_at(loss: Loss, function: Any, point: jax.Array, rows: int) -> Float[jax.Array, "derivatives unknowns"]:
    terms = [Term(unknown, (order,), (None,)) for order in range(rows) for unknown in range(len(loss.unknowns))]
    return DifferentialOperator.of_terms(terms)(function, point, {}).reshape(rows, -1)


@jit_for_host
def _sample(loss: Loss, weights: Weights, points: jax.Array) -> _Samples:
    function, params = loss.function(weights), loss.arguments(weights)

    def at_point(point: jax.Array) -> _Samples:
        jet = _jet_at(loss, function, point, 1 + max(loss.orders)[0])
        values = jnp.stack([jet[term.orders[0], term.unknown] for term in loss.equation.terms])
        residuals, jacobian = value_and_jacobian(lambda x: loss.equation.of_values(list(x), point, params), values)
        return _Samples(jet, residuals, abs(jacobian))

    return jax.vmap(at_point)(points)


@functools.partial(jit_for_host, effort=2)
def _train(loss: Loss, weights: Weights, enough: Scalar) -> tuple[Weights, Integer, Scalar]:
    """Gauss-Newton steps until the loss is below `enough`. Returns the weights, the steps and the loss."""
    optimizer = gauss_newton(_FIRST_DAMPING)

    def step(carry: tuple[Weights, GaussNewtonState, Integer]) -> tuple[Weights, GaussNewtonState, Integer]:
        weights, state, count = carry
        change, state = optimizer.update(None, state, weights, residuals=loss.residuals, linearize=loss.linearize)
        return jax.tree.map(jnp.add, weights, change), state, count + 1

    def unfinished(carry: tuple[Weights, GaussNewtonState, Integer]) -> Any:
        _, state, count = carry
        return (state.cost > enough) & (count < _MAX_STEPS)

    weights, state, count = jax.lax.while_loop(unfinished, step, (weights, optimizer.init(weights), 0))
    return weights, count, state.cost


@jit_for_host
def _estimate(
    loss: Loss, weights: Weights, check: PinnBatch, held_out: PinnBatch
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The window's error, what that estimate leaves out, and the corrected state at the window's end."""
    assert isinstance(loss.trial, StartedTrial)
    batches = jax.tree.map(lambda leaf: leaf[None], check)
    estimate = accuracy.estimate(loss, weights, batches, held_out, sines=_SINES, tangents=False)
    end = jnp.reshape(loss.trial.start + loss.trial.length, 1)
    return estimate.correction, estimate.remainder, _jet_at(loss, estimate.corrected, end, len(loss.trial.state))


@jit_for_host
def _reference_error(reference: Reference, loss: Loss, weights: Weights) -> Scalar:
    return reference.error(loss.function(weights), loss.bounds)
