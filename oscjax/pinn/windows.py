"""Windows of time: one network for each, which takes over the state of the one before (Wight and Zhao, 2021)."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, PyTree, namespace
from oscjax.core.compiling import jit_for_host
from oscjax.equations.analysis.structure import face_axis, fixed_coordinates
from oscjax.pinn.conditions import state_terms
from oscjax.pinn.losses import Handover, Loss
from oscjax.pinn.operators import DifferentialOperator
from oscjax.pinn.solution import PinnSolution, shown_points
from oscjax.pinn.trials import Trial


def initial_time(loss: Loss) -> float:
    """Where the initial conditions are."""
    assert loss.time is not None
    (start,) = fixed_coordinates(loss.conditions.terms, loss.time)
    return start


def starts_at_an_end(loss: Loss) -> bool:
    """Whether the problem evolves from one end of an axis, so that it can be cut into windows."""
    is_still = loss.region is None or loss.region.free_time is not None
    return is_still and loss.time is not None and initial_time(loss) in loss.bounds[loss.time]


def window_ends(loss: Loss, count: int) -> list[tuple[float, float]]:
    """The start and the end of `count` equal windows, in the order in which they are trained."""
    if not starts_at_an_end(loss):
        raise ValueError(
            "Windows of time need a problem whose initial conditions are at one end of an axis, in a region that does "
            "not move."
        )
    low, high = loss.bounds[loss.time]
    edges = np.linspace(low, high, count + 1) if initial_time(loss) == low else np.linspace(high, low, count + 1)
    return list(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))


def in_window(loss: Loss, ends: tuple[float, float], previous: Any) -> Loss:
    """The loss of one window. All windows have one structure, so that they share a compilation.

    Args:
        loss: That of the whole domain, with soft conditions.
        ends: The window's start and end.
        previous: The solution in the window before, as a function that is a pytree. The first window ignores it.
    """
    time = loss.time
    trial = loss.trial
    assert time is not None and isinstance(trial, Trial)
    bounds = np.array(loss.bounds)
    bounds[time] = sorted(ends)
    shrink = np.ptp(bounds, axis=1) / np.ptp(loss.bounds, axis=1)

    def squeezed(points: Any) -> Any:
        moved = bounds[None, :, 0] + (points - loss.bounds[None, :, 0]) * shrink[None]
        return namespace(points).where(np.arange(len(bounds))[None] == time, moved, points)

    is_first = ends[0] == initial_time(loss)
    faces = [face_axis([loss.conditions.terms[index] for index in uses]) for uses in loss.conditions.uses]
    applies = np.array([is_first or face != time for face in faces])
    terms = state_terms(loss.orders, time)
    durations = np.array([np.ptp(bounds[time]) / 2]) ** np.array([term.orders[time] for term in terms])
    factors = (not is_first) * durations / trial.size[np.array([term.unknown for term in terms])]
    return loss.replace(
        bounds=bounds,
        trial=trial.replace(middle=squeezed(trial.middle[None])[0], half=trial.half * shrink),
        batch=loss.batch.replace(
            points=squeezed(loss.batch.points),
            face_points=squeezed(loss.batch.face_points),
            patch_points=tuple(map(squeezed, loss.batch.patch_points)),
        ),
        condition_factors=loss.condition_factors * applies,
        handover=Handover(
            state=DifferentialOperator.of_terms(terms), previous=previous, time=np.float64(ends[0]), factors=factors
        ),
    )


def joined(
    whole: Loss, losses: Sequence[Loss], weights: Sequence[PyTree], corrections: Sequence[PyTree] | None = None
) -> PinnSolution:
    """One solution from the windows' losses and weights, in any order. Its error and history are left to the caller.

    A problem that does not evolve has one window, along its first axis.
    """
    time = whole.time or 0
    order = sorted(range(len(losses)), key=lambda index: losses[index].bounds[time, 0])
    edges = [losses[order[0]].bounds[time, 0], *(losses[index].bounds[time, 1] for index in order)]
    padding = 0 if precision.tracing() else precision.padded_size(len(order), 1) - len(order)
    order += order[-1:] * padding  # So that a few more windows compile nothing.

    def stacked(trees: Sequence[PyTree]) -> PyTree:
        if len(losses) == 1:
            return precision.on_host(trees[0])
        return jax.tree.map(
            lambda *leaves: namespace(*leaves).stack(leaves), *precision.on_host([trees[index] for index in order])
        )

    solution = PinnSolution(
        inputs=whole.axes,
        names=whole.unknowns,
        time=None if whole.time is None else whole.axes[time],
        bounds=whole.domain,
        region=None if whole.region is None else whole.region.geometry.source,
        needs_x64=whole.needs_x64,
        edges=None if len(losses) == 1 else np.array(edges + edges[-1:] * padding),
        form=stacked([loss.trial for loss in losses]),
        weights=stacked([loss.frozen | each["network"] for loss, each in zip(losses, weights, strict=True)]),
        correction=None if corrections is None else stacked(corrections),
        params=precision.on_host(whole.params),
        learnt=(),
        loss=np.float64(np.nan),
        residual=None,
        error=np.float64(np.nan),
        converged=np.False_,
    )
    return with_residual(solution, whole)


def with_residual(solution: PinnSolution, whole: Loss) -> PinnSolution:
    """`solution` with the residual that its figure shows."""
    shown = np.stack(shown_points(whole.domain, whole.time), axis=-1)
    with precision.float64():
        params = whole.arguments({"constants": {}})
        residual_of = _residual if precision.tracing() else _residual_once
        residual = residual_of(whole.equation, solution, params, shown.reshape(-1, len(whole.axes)))
        return solution.replace(residual=precision.on_host(residual).reshape(*shown.shape[:-1], -1))


def _residual(equation: DifferentialOperator, solution: PinnSolution, params: PyTree, points: AnyArray) -> jax.Array:
    def function(*point: jax.Array) -> jax.Array:
        return jnp.atleast_1d(solution.at(jnp.stack(point)))

    return jax.vmap(lambda point: equation(function, point, params))(points)


_residual_once = jit_for_host(_residual, effort=0)  # It is run on few points, so compiling is nearly all of its time.
