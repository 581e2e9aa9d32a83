"""One window of the march through an initial-value ODE: a small sine network that starts from a given state.

All its weights are trained by Gauss-Newton at Chebyshev points, and its residual is checked between them. Each residual
is divided by the one that a relative error of 1 would cause, so one target serves every window and every unknown.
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
from oscjax.core.arrays import AnyArray, Integer, Scalar, finite_or_zero
from oscjax.core.compiling import jit_for_host
from oscjax.equations.analysis.forms import Form, Term
from oscjax.equations.problem import Problem
from oscjax.networks.mlp import MLP
from oscjax.numerics import chebyshev
from oscjax.numerics.derivatives import value_and_jacobian
from oscjax.optimize.gauss_newton import GaussNewtonState, gauss_newton
from oscjax.pinn import accuracy
from oscjax.pinn.conditions import state_terms
from oscjax.pinn.construction import bare_loss
from oscjax.pinn.growth import ode_growth_exponent
from oscjax.pinn.landmarks import jumps_of, landmarks_of, thinned
from oscjax.pinn.losses import Handover, Loss, PinnBatch, Weights
from oscjax.pinn.operators import DifferentialOperator
from oscjax.pinn.plans import sine_pairs
from oscjax.pinn.points import Points
from oscjax.pinn.references import Reference
from oscjax.pinn.trials import StartedTrial, Trial, taylor_polynomial

Jet = Float[np.ndarray, "derivatives unknowns"]  # Each unknown's derivatives, from the zeroth up.
PerUnknown = Float[np.ndarray, " unknowns"]

_UNITS = 24
_HIGHEST_FREQUENCY = 10.0  # Of the units at first, in radians over half a window: about three periods in all.
_JITTER = 0.2  # Of their spacing: how far the seed moves the frequencies.
_POINTS = 80  # A few more than the network of one unknown has weights.
_SINES = 48  # Of the second network, which must follow a residual that turns faster than the units do.
_MAX_STEPS = 12  # In one window. Shortening it gains more than further steps do.
_FIRST_DAMPING = 1e-24  # The first step is a linear fit, so it needs almost none.
_RMS_SHARE = 0.2  # Of the target: a root mean square this small leaves the largest residual below the target.
_PEAK_SHARE = 1e-3  # An unknown that has died away is still followed to this share of its peak.
# A solution that leaves its rest in the tail of a pulse passes through every magnitude. Below this one it is followed
# in absolute terms, since the squares of its residuals, and their weights, would leave the range of float64.
_MIN_MAGNITUDE = 1e-100
_GROWTH_STRIDE = 10  # Eigenvalues are taken at one check point in this many.
_INSET = 1e-9  # Of a window: keeps the checks off its ends, where the equation may be singular.

_TRAINING_FRACTIONS = (1 + chebyshev.roots(_POINTS)) / 2
_CHECK_FRACTIONS = np.append(np.clip((1 + chebyshev.extrema(_POINTS - 1)) / 2, _INSET, 1 - _INSET), 1.0)


@dataclasses.dataclass(frozen=True)
class MarchPlan:
    """What stays the same in one pass over the domain.

    Attributes:
        whole: The loss of the whole domain.
        weights: Those with which each window starts.
        target: The largest scaled residual of a window that is kept.
        jumps: The times at which the equation's data may jump.
    """

    whole: Loss
    weights: Weights
    target: float
    landmarks: Points
    jumps: Float[np.ndarray, " jumps"]
    reference: Reference | None

    @property
    def orders(self) -> np.ndarray:
        """Each unknown's order."""
        return np.array(self.whole.orders)[:, 0]


class _Samples(NamedTuple):
    """A window's function at some points: its derivatives, its residuals, and their Jacobians by the terms."""

    jets: Float[AnyArray, "points derivatives unknowns"]
    residuals: Float[AnyArray, "points equations"]
    coefficients: Float[AnyArray, "points equations terms"]


class Window(NamedTuple):
    """A trained window.

    Attributes:
        training: The batch that it was trained on.
        check: Points between those, weighted by the sizes that the network has reached.
        jets: Its derivatives there, and last at its end.
        allowed: The errors that those sizes allow; see `_allowed_errors`.
        residual: The largest scaled residual at the check points and at the landmarks.
        growth: The logarithm of the factor by which the fastest mode of the linearised equation grows over it.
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
    growth: float

    @property
    def sizes(self) -> Jet:
        """Each derivative's largest magnitude."""
        return abs(self.jets).max(axis=0)

    @property
    def had_spare_steps(self) -> bool:
        """Whether the training met its target before its last step."""
        return self.steps < _MAX_STEPS


def first_plan(
    problem: Problem, form: Form, state: Jet, target: float, random: np.random.Generator, reference: Reference | None
) -> MarchPlan:
    """The plan of the first pass, which starts from the initial `state`."""
    orders = tuple(order for (order,) in form.orders)
    network = MLP((_UNITS,), len(orders), "sine")
    trial = StartedTrial(network=network, orders=orders, start=0.0, length=1.0, state=state, size=np.ones(len(orders)))
    whole = bare_loss(problem, form).replace(trial=trial, landmarks=None)
    whole = whole.replace(batch=whole.batch_at(np.zeros((_POINTS, 1))))
    return MarchPlan(
        whole=whole,
        weights=_first_weights(random, len(orders)),
        target=target,
        landmarks=landmarks_of(form, whole.bounds),
        jumps=jumps_of(form, whole.bounds, axis=0),
        reference=reference,
    )


def _first_weights(random: np.random.Generator, unknowns: int) -> Weights:
    """Sines whose frequencies are spread evenly."""
    pairs = _UNITS // 2
    fractions = (np.arange(pairs) + 0.5 + random.uniform(-_JITTER, _JITTER, pairs)) / pairs
    return {
        "network": {"params": sine_pairs(_HIGHEST_FREQUENCY * fractions[:, None], unknowns, random)},
        "constants": {},
    }


def train_window(plan: MarchPlan, start: float, length: float, state: Jet, sizes: Jet, peaks: PerUnknown) -> Window:
    """Trains a network that has `state` at `start`, and checks its residual.

    `sizes` is a guess at each derivative's magnitude in the window, and `peaks` are the unknowns' largest so far.
    """
    allowed = _allowed_errors(plan, sizes, peaks, length)
    changes = sizes * abs(length) ** np.arange(len(sizes))[:, None]  # What each derivative adds over the window.
    size = np.maximum(changes[1:].max(axis=0), allowed)
    loss = window_loss(plan.whole, plan.whole.trial.replace(start=start, length=length, state=state, size=size))

    def weighted(weights: Weights, points: np.ndarray, allowed: PerUnknown) -> tuple[PinnBatch, _Samples]:
        samples = _sample(loss, weights, points)
        return _equilibrated(loss, points, samples, allowed), samples

    training, _ = weighted(plan.weights, start + length * _TRAINING_FRACTIONS[:, None], allowed)
    weights, steps, cost = _train(loss.replace(batch=training), plan.weights, (_RMS_SHARE * plan.target) ** 2)

    check_points = start + length * _CHECK_FRACTIONS[:, None]
    samples = _sample(loss, weights, check_points)
    allowed = _allowed_errors(plan, abs(samples.jets).max(axis=0), peaks, length)
    check = _equilibrated(loss, check_points, samples, allowed)
    check = check.replace(points=check.points[:-1], point_weights=check.point_weights[:-1])  # Without the very end.
    residual = (abs(samples.residuals[:-1]) * np.sqrt(check.point_weights)).max()

    low, high = loss.bounds[0]
    landmarks = plan.landmarks[(plan.landmarks[:, 0] > low) & (plan.landmarks[:, 0] < high)]
    if len(landmarks):
        batch, at_landmarks = weighted(weights, thinned(landmarks, _POINTS), allowed)
        residual = np.maximum(residual, (abs(at_landmarks.residuals) * np.sqrt(batch.point_weights)).max())
    return Window(
        loss=loss,
        weights=weights,
        steps=int(steps),
        cost=float(cost),
        training=training,
        check=check,
        jets=samples.jets,
        allowed=allowed,
        residual=float(residual),
        growth=ode_growth_exponent(loss, samples.coefficients[::_GROWTH_STRIDE], length),
    )


def window_error(window: Window, corrected_state: Jet) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The window's error, what that estimate leaves out, and the corrected state at its end.

    The corrected function starts from `corrected_state`, so the error includes the growth of all earlier ones.
    """
    loss = window.loss.replace(handover=_handover(window.loss, corrected_state, window.allowed))
    return _estimate(loss, window.weights, window.check, window.training)


def window_loss(whole: Loss, trial: StartedTrial | Trial) -> Loss:
    """The loss of the window that `trial` spans."""
    assert isinstance(trial, StartedTrial)
    return whole.replace(trial=trial, bounds=np.sort([[trial.start, trial.start + trial.length]]))


def _allowed_errors(plan: MarchPlan, sizes: Jet, peaks: PerUnknown, length: float) -> PerUnknown:
    """For each unknown, the error over one window that is as large as some part of its state.

    An error of δ that builds up over the window is one of δ / length^k in the derivative k.
    """
    powers = np.arange(len(sizes))[:, None]
    magnitudes = np.maximum(error_scales(np.maximum(sizes[0], _PEAK_SHARE * peaks)), _MIN_MAGNITUDE)
    # A derivative that is zero matters as far as its error would move the unknown over the whole domain.
    by_order = np.maximum(sizes, magnitudes / np.ptp(plan.whole.bounds) ** powers) * abs(length) ** powers
    return np.where(powers < np.maximum(plan.orders, 1), by_order, np.inf).min(axis=0)


def _equilibrated(loss: Loss, points: np.ndarray, samples: _Samples, allowed: PerUnknown) -> PinnBatch:
    """The batch in which each residual is divided by the one that errors of the size `allowed` would cause there."""
    length = float(np.ptp(loss.bounds))
    term_errors = np.array([allowed[term.unknown] / length ** term.orders[0] for term in loss.equation.terms])
    scales = abs(finite_or_zero(samples.coefficients)) @ term_errors
    return PinnBatch(points=points, face_points=points[:1], point_weights=np.where(scales > 0, scales, 1) ** -2.0)


def _handover(loss: Loss, corrected_state: Jet, allowed: PerUnknown) -> Handover:
    """The condition that the corrected function starts from the corrected state."""
    assert isinstance(loss.trial, StartedTrial)
    start = loss.trial.start
    terms = state_terms(loss.orders, 0)
    factors = np.array([np.ptp(loss.bounds) ** term.orders[0] / allowed[term.unknown] for term in terms])
    previous = Partial(taylor_polynomial, start, corrected_state)
    return Handover(state=DifferentialOperator.of_terms(terms), previous=previous, time=start, factors=factors)


def _jet_at(loss: Loss, function: Any, point: jax.Array, rows: int) -> Float[jax.Array, "derivatives unknowns"]:
    terms = [Term(unknown, (order,), (None,)) for order in range(rows) for unknown in range(len(loss.unknowns))]
    return DifferentialOperator.of_terms(terms)(function, point, {}).reshape(rows, -1)


@jit_for_host
def _sample(loss: Loss, weights: Weights, points: jax.Array) -> _Samples:
    function = loss.function(weights)
    params = loss.arguments(weights)

    def at_point(point: jax.Array) -> _Samples:
        jet = _jet_at(loss, function, point, 1 + max(loss.orders)[0])
        values = jnp.stack([jet[term.orders[0], term.unknown] for term in loss.equation.terms])
        residuals, jacobian = value_and_jacobian(lambda x: loss.equation.of_values(list(x), point, params), values)
        return _Samples(jet, residuals, jacobian)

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
    assert isinstance(loss.trial, StartedTrial)
    batches = jax.tree.map(lambda leaf: leaf[None], check)
    estimate = accuracy.estimate(loss, weights, batches, held_out, sines=_SINES, tangents=False)
    end = jnp.reshape(loss.trial.start + loss.trial.length, 1)
    return estimate.correction, estimate.remainder, _jet_at(loss, estimate.corrected, end, len(loss.trial.state))
