"""Training one network in rounds, by Gauss-Newton on points that follow the residual, until its error is met."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import Integer, Scalar
from oscjax.core.compiling import JACOBIANS, jit_for_host, jit_with_options
from oscjax.core.progress import Kept, resumable
from oscjax.core.records import Record
from oscjax.optimize.gauss_newton import GaussNewtonState, gauss_newton
from oscjax.pinn import accuracy
from oscjax.pinn.accuracy import Corrected, Estimate
from oscjax.pinn.histories import Row, as_columns
from oscjax.pinn.losses import Loss, PinnBatch, Weights
from oscjax.pinn.plans import Plan
from oscjax.pinn.references import Reference
from oscjax.pinn.sampling import ResidualSampler

PerUnknown = Float[np.ndarray, " unknowns"]

SAFETY = 2.0  # On the estimated error.
_STEPS_PER_DRAW = 3  # More would fit the points and let the residual grow between them.
_ESTIMATE_BATCHES = 3  # The error is solved for on this many sets of points.
_DAMPING_SHARE = 1e-5  # Of `tol`: the damping of the correction. With less, it would be needlessly large.
_FIRST_OPENING = 0.1  # The share of a window's time on which a network starts, if its time opens.


@dataclasses.dataclass(frozen=True)
class WindowTask:
    """What is asked of one network.

    Attributes:
        tol: The error to reach, relative to the larger of the unknowns' magnitudes here and `magnitude`.
        seed: With a draw's number it gives the points, so that a resumed training repeats them.
        first_step: Where the history's count of steps stands.
    """

    plan: Plan
    loss: Loss
    tol: float
    magnitude: PerUnknown
    seed: int
    first_step: int
    reference: Reference | None


class BestRound(Record):
    """The network with the lowest error so far. The other fields are those of its `Estimate`."""

    weights: Weights
    direction: Weights | None
    magnitude: PerUnknown
    remainder: PerUnknown
    sensitivity: float


class RoundsDone(Record):
    """A training after some rounds, with the relative error after each, and its history."""

    weights: Weights
    damping: Scalar
    batch: PinnBatch
    draws: int = 0
    best: BestRound | None = None
    errors: tuple[float, ...] = ()
    rows: tuple[Row, ...] = ()


def train_in_rounds(task: WindowTask, starts: Sequence[Weights]) -> RoundsDone:
    """From the best of `starts`, until the error is met or stops falling."""

    def advance(kept: Kept, index: int) -> Kept:
        done = kept.value or _best_start(task, starts)
        return kept if _is_over(task, done.errors) else Kept(precision.on_host(_after_round(task, done)))

    def describe(kept: Kept, rounds: int) -> str:
        return f"step {kept.value.rows[-1]['step']}, error {min(kept.value.errors):.1e}"

    def history(kept: Kept, rounds: int) -> dict[str, np.ndarray]:
        return as_columns(kept.value.rows)

    name = f"pinn ({task.plan.name})"
    return resumable(name, advance, Kept(None), task.plan.max_rounds, describe, history=history).value


def estimate_of(task: WindowTask, done: RoundsDone, weights: Weights) -> Estimate:
    """The error of `weights`, solved for on fresh points."""
    seeds = [_seed(task.seed, done.draws, 1 + index) for index in range(1 + _ESTIMATE_BATCHES)]
    held_out, *parts = (_draw(task.loss, weights, done.batch, seed) for seed in seeds)
    return _solve_for_error(task.loss, weights, parts, held_out, _DAMPING_SHARE * task.tol)


def _is_over(task: WindowTask, errors: Sequence[float]) -> bool:
    earlier = errors[: -task.plan.patience]
    recent = errors[-task.plan.patience :]
    has_stalled = bool(earlier) and not min(recent) < min(earlier) / task.plan.progress
    return has_stalled or min(errors, default=math.inf) <= task.tol


def _best_start(task: WindowTask, starts: Sequence[Weights]) -> RoundsDone:
    """The start whose loss is lowest after a few steps."""
    damping = np.float64(task.plan.damping)
    if len(starts) == 1:
        return RoundsDone(weights=starts[0], damping=damping, batch=task.loss.batch)
    batch = _draw(task.loss, starts[0], task.loss.batch, _seed(task.seed))
    tried = [_steps(task.loss, weights, damping, batch) for weights in starts]
    weights, state = min(tried, key=lambda each: np.nan_to_num(each[1].cost, nan=np.inf))
    return RoundsDone(weights=weights, damping=state.damping, batch=batch)


def _after_round(task: WindowTask, done: RoundsDone) -> RoundsDone:
    opening_draws = 0 if task.loss.handover is None else task.plan.opening_draws
    for draw in range(done.draws, max(done.draws, opening_draws) + task.plan.draws_per_round):
        loss = _opened(task.loss, draw / opening_draws) if draw < opening_draws else task.loss
        batch = _draw(loss, done.weights, done.batch, _seed(task.seed, draw, 0))
        weights, state = _steps(loss, done.weights, done.damping, batch)
        done = done.replace(weights=weights, damping=state.damping, batch=batch, draws=draw + 1)

    estimate = estimate_of(task, done, done.weights)
    magnitude = np.maximum(estimate.magnitude, task.magnitude)
    error = SAFETY * float(accuracy.relative(estimate.remainder, magnitude, task.loss.trial.size))
    error = error if math.isfinite(error) else math.inf
    if error < min(done.errors, default=math.inf):
        best = BestRound(
            weights=done.weights,
            direction=estimate.corrected.direction,
            magnitude=estimate.magnitude,
            remainder=estimate.remainder,
            sensitivity=float(estimate.sensitivity),
        )
        done = done.replace(best=best)

    measures = _history_row(task.loss, estimate.corrected, done.batch, task.reference)
    row = {"step": task.first_step + _STEPS_PER_DRAW * done.draws, "estimated_error": error}
    row |= {name: float(value) for name, value in measures.items()}
    return done.replace(errors=(*done.errors, error), rows=(*done.rows, row))


def _opened(loss: Loss, progress: float) -> Loss:
    """The loss on the first part of its window's time."""
    assert loss.handover is not None
    share = _FIRST_OPENING + (1 - _FIRST_OPENING) * progress
    bounds = np.array(loss.bounds)
    bounds[loss.time] = loss.handover.time + share * (bounds[loss.time] - loss.handover.time)
    return loss.replace(bounds=bounds)


def _seed(*numbers: int) -> np.uint32:
    return np.random.SeedSequence(numbers).generate_state(1)[0]


@jit_for_host
def _draw(loss: Loss, weights: Weights, batch: PinnBatch, seed: Integer) -> PinnBatch:
    key = jax.random.key(seed)
    sampler = ResidualSampler()
    points = sampler(key, loss, weights, batch.points)
    return sampler.on_conditions(jax.random.fold_in(key, 1), loss, weights, batch).replace(points=points)


@functools.partial(jit_with_options, options=JACOBIANS)
def _steps(loss: Loss, weights: Weights, damping: Scalar, batch: PinnBatch) -> tuple[Weights, GaussNewtonState]:
    loss = loss.replace(batch=batch)
    optimizer = gauss_newton(damping)

    def step(_: Integer, carry: tuple[Weights, Any]) -> tuple[Weights, Any]:
        weights, state = carry
        change, state = optimizer.update(None, state, weights, residuals=loss.residuals, linearize=loss.linearize)
        return jax.tree.map(jnp.add, weights, change), state

    return jax.lax.fori_loop(0, _STEPS_PER_DRAW, step, (weights, optimizer.init(weights)))


@jit_for_host
def _solve_for_error(
    loss: Loss, weights: Weights, parts: list[PinnBatch], held_out: PinnBatch, damping: Scalar
) -> Estimate:
    batches = jax.tree.map(lambda *leaves: jnp.stack(leaves), *parts)
    return accuracy.estimate(loss, weights, batches, held_out, sines=0, damping=damping)


@jit_for_host
def _history_row(loss: Loss, corrected: Corrected, batch: PinnBatch, reference: Reference | None) -> dict[str, Scalar]:
    terms = loss.terms(corrected.weights, batch)
    row = {"loss": sum(terms.values()), **terms}
    return row if reference is None else row | {"error": reference.error(corrected, loss.bounds)}
