"""From the sketch of an ODE's unknown functions to the optimum with their networks.

The networks first copy the polynomials. Penalised collocation then turns the sketch into a solution, under a loose
prior. From there, shooting and the choice of the prior by its evidence take turns until the prior settles.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from oscjax.core.progress import shown
from oscjax.inverse import verdicts
from oscjax.inverse.budget import Budget
from oscjax.inverse.continuation import continue_to_solution
from oscjax.inverse.functions import evidence
from oscjax.inverse.functions.ansatz import Ansatz, Arguments
from oscjax.inverse.functions.calls import FunctionSlot, visits_along
from oscjax.inverse.functions.networks import SineNetwork
from oscjax.inverse.functions.priors import Hyperparameters, PriorFamily, family_for, joint_family
from oscjax.inverse.functions.result import LearntFunction
from oscjax.inverse.functions.sketch import Modelling, Sketch
from oscjax.inverse.measured_data import MeasuredData
from oscjax.inverse.ode_model import OdeModel, Prior
from oscjax.inverse.optimum import ShootingOptimum, local_optima
from oscjax.inverse.penalised_collocation import Trajectory
from oscjax.inverse.search import MultistartResult
from oscjax.inverse.symmetry import inseparable
from oscjax.optimize.levenberg import least_squares

MAX_WEIGHTS = 600  # In all. Each step of the fit factorises a dense matrix of them.

_COPY_ERROR = 1e-2  # Of a function's size: how closely its network is asked to copy the polynomial at each point.
_COPY_STEPS = 30
_COPY_TOLERANCE = 1e-2
_FIRST_PENALTY = 1.0  # Radians.

_SEPARATION_POINTS = 1024  # More than the weights.
_MIN_OWN_EFFECT = 1e-5  # The share of a constant's effect on the equation that the networks cannot imitate.

_MAX_ROUNDS = 6  # Of shooting.
_MIN_EVIDENCE_GAIN = 1.0  # In twice its logarithm. A prior that gains less is as likely as the present one.
_MIN_NOISE = 1e-5  # Of the signal. Exact data would otherwise let the weights chase the solver's error.
_JUMP_STIFFENING = 30.0  # On the jumps between segments, which are constraints.


class Trained(NamedTuple):
    """The `search` and the `optimum` as for constants alone, and the untrained `ansatzes` whose weights θ holds."""

    search: MultistartResult
    optimum: ShootingOptimum
    ansatzes: dict[str, Ansatz]


def trained(
    sketch: Sketch,
    modelled: Modelling,
    slots: Mapping[str, FunctionSlot],
    data: MeasuredData,
    seed: int,
    budget: Budget,
) -> Trained:
    """The optimum under the likeliest prior."""
    ansatzes = _copies(sketch, slots, seed)
    count = sum(len(ansatz.weights) for ansatz in ansatzes.values())
    if count > MAX_WEIGHTS:
        raise ValueError(f"The functions' networks have {count:,} weights in all; the limit is {MAX_WEIGHTS}.")
    search = _with_networks(sketch.search, modelled(ansatzes), ansatzes)
    _require_own_effects(search.model, search.best)

    family = joint_family([family_for(ansatzes[name]) for name in search.model.layout.names if name in ansatzes])
    hyperparameters = family.starts[0]
    on_grid = _under_prior(search.model, family, hyperparameters, noise=1.0)
    best = continue_to_solution(
        on_grid, sketch.estimate, search.state_sizes, search.best, budget, first_penalty=_FIRST_PENALTY
    )
    is_hopeless = verdicts.lack_of_fit(search, best) is not None
    model = _under_prior(search.model, family, hyperparameters, _first_noise(best, data))
    search = search._replace(model=model, best=best._replace(stalled=False))

    with shown("identify: smoothness", _MAX_ROUNDS) as show:
        for done in range(1, _MAX_ROUNDS + 1):
            (optimum,) = local_optima(search, data, is_hopeless, budget)
            if is_hopeless or optimum.is_patchwork or budget.is_spent or done == _MAX_ROUNDS:
                break
            starts = np.vstack([hyperparameters, family.starts[1:]]) if done == 1 else hyperparameters[None]
            model, hyperparameters, gain = _likelier_prior(optimum, family, hyperparameters, starts)
            show(done, f"{model.prior.effective_count:.1f} effective weights")
            if done > 1 and gain < _MIN_EVIDENCE_GAIN and optimum.converged:
                break
            search = search._replace(model=model, best=optimum.trajectory)
    return Trained(search._replace(was_cut_short=search.was_cut_short or budget.is_spent), optimum, ansatzes)


def learnt_functions(ansatzes: Mapping[str, Ansatz], optimum: ShootingOptimum, dof: float) -> dict[str, LearntFunction]:
    """With their weights at the `optimum`, over the arguments that they have at its samples."""
    shooter = optimum.problem.shooter
    model = shooter.model
    segments = optimum.problem.segments
    columns = np.arange(len(model.columns))
    pairs = zip(segments, optimum.iterate.shots, strict=True)
    table = np.vstack([shooter.integrator.sampled(shot.stretch, own.samples.t, columns).values for own, shot in pairs])
    t = np.concatenate([segment.samples.t for segment in segments])
    recording = np.concatenate([np.full(len(segment.samples.t), segment.recording) for segment in segments])
    visits = visits_along(model, optimum.theta, recording, t, table)

    places = model.layout.split(np.arange(len(model.names)))
    functions = {}
    for name, ansatz in ansatzes.items():
        own = places[name]
        x, inputs = visits[name]
        covariance = optimum.theta_covariance[np.ix_(own, own)]
        functions[name] = LearntFunction.of(name, inputs, ansatz.with_weights(optimum.theta[own]), covariance, dof, x)
    return functions


def _copies(sketch: Sketch, slots: Mapping[str, FunctionSlot], seed: int) -> dict[str, Ansatz]:
    """Each function's network, fitted to its polynomial along the sketch."""
    model, best = sketch.search.model, sketch.search.best
    grid = best.grid
    rates = model.linearize(grid.t, best.x, best.theta, model.drives.means(grid.recording, grid.t, grid.t)).rates
    visits = visits_along(model, best.theta, grid.recording, grid.t, np.hstack([best.x, rates]))

    ansatzes = {}
    for index, (name, slot) in enumerate(slots.items()):
        x, inputs = visits[name]
        for argument, values in zip(inputs, x.T, strict=True):
            if not np.ptp(values) > 0:
                raise ValueError(f"The argument {argument} of {name} does not vary in these data. Leave it out.")
        polynomial = sketch.polynomials[name]
        values = polynomial.values(x)
        sizes = np.sqrt(np.mean(values**2, axis=0))
        network = SineNetwork.for_inputs(slot.inputs) if slot.module is None else slot.module
        ansatz = Ansatz.over(network, x, np.where(sizes > 0, sizes, 1.0), polynomial.anchor is not None, seed + index)
        ansatzes[name] = _fitted_to(ansatz, x, values) if len(ansatz.weights) <= MAX_WEIGHTS else ansatz
    return ansatzes


@jax.jit
def _values_and_jacobian(ansatz: Ansatz, x: Arguments) -> tuple[jax.Array, jax.Array]:
    return ansatz.values(x), ansatz.jacobian(x)


def _fitted_to(ansatz: Ansatz, x: Arguments, values: np.ndarray) -> Ansatz:
    """By Levenberg-Marquardt, under the first of its priors."""
    family = family_for(ansatz)
    ridge = _COPY_ERROR * np.exp(-family.log_deviations(family.starts[0]))

    def linearize(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fitted, jacobian = map(np.asarray, _values_and_jacobian(ansatz.with_weights(weights), x))
        residuals = np.append((fitted - values) / ansatz.scale, ridge * weights)
        return residuals, np.vstack([(jacobian / ansatz.scale[:, None]).reshape(-1, len(weights)), np.diag(ridge)])

    options: dict[str, Any] = {"steps": _COPY_STEPS, "tol": _COPY_TOLERANCE, "scale": False}
    found = least_squares(lambda w: linearize(w)[0], ansatz.weights, linearize=linearize, host=True, **options)
    return ansatz.with_weights(found.params)


def _with_networks(search: MultistartResult, model: OdeModel, ansatzes: Mapping[str, Ansatz]) -> MultistartResult:
    """The sketch's `search` for the `model` with networks. Their weights have the scale 1, and no other role."""

    def widened(old: np.ndarray, **of_weights: np.ndarray) -> np.ndarray:
        return model.layout.joined(search.model.layout.split(old) | of_weights)

    def filled(old: np.ndarray, value: float) -> np.ndarray:
        return widened(old, **dict.fromkeys(ansatzes, np.asarray(value, float))).astype(old.dtype)

    scales = search.scales
    theta = widened(search.best.theta, **{name: ansatz.weights for name, ansatz in ansatzes.items()})
    return search._replace(
        model=dataclasses.replace(model, inverted=filled(search.model.inverted, False)),
        best=Trajectory(search.best.grid, search.best.x, theta),
        rivals=(),
        theta_scales=filled(search.theta_scales, 1),
        scales=scales._replace(
            constants=filled(scales.constants, 1),
            slowdown_powers=filled(scales.slowdown_powers, 0),
            drives=(),
            is_instant=filled(scales.is_instant, False),
        ),
    )


def _require_own_effects(model: OdeModel, trajectory: Trajectory) -> None:
    """Refuses a constant whose term a network can imitate, as f(y) can k*sin(y). A polynomial could not."""
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.choice(entry, _SEPARATION_POINTS) for entry in trajectory.x.T])
    field = model.linearize(rng.choice(trajectory.grid.t, _SEPARATION_POINTS), x, trajectory.theta)
    rows = np.nan_to_num(field.by_theta / abs(field.rates).max(axis=0)[:, None]).reshape(-1, len(model.names))
    of_weights = rows[:, model.is_weight]
    left = rows - of_weights @ np.linalg.lstsq(of_weights, rows)[0]
    is_imitated = np.linalg.norm(left, axis=0) < _MIN_OWN_EFFECT * np.linalg.norm(rows, axis=0)
    if (is_imitated & ~model.is_weight).any():
        raise ValueError(inseparable(model, is_imitated))


def _under_prior(model: OdeModel, family: PriorFamily, hyperparameters: Hyperparameters, noise: float) -> OdeModel:
    """For residuals whose `noise` has this standard deviation."""
    stiffness = np.zeros(len(model.names))
    stiffness[model.is_weight] = noise * np.exp(-family.log_deviations(hyperparameters))
    return dataclasses.replace(model, prior=Prior(stiffness, noise, effective_count=0.0))


def _first_noise(trajectory: Trajectory, data: MeasuredData) -> float:
    """The size of a residual if the same share of the data's variance is left as on the grid."""
    share = trajectory.data_cost / trajectory.grid.total_squares
    return float(np.sqrt(max(share, _MIN_NOISE**2) * data.total_squares.sum() / data.value_count))


def _likelier_prior(
    optimum: ShootingOptimum, family: PriorFamily, present: Hyperparameters, starts: np.ndarray
) -> tuple[OdeModel, Hyperparameters, float]:
    """The model under the likeliest prior about the `optimum`, its hyperparameters, and their gain in evidence."""
    problem, iterate = optimum.problem, optimum.iterate
    model = problem.shooter.model
    noise = _effective_noise(optimum)
    of_jumps = _JUMP_STIFFENING * problem.jump_rows(iterate, np.zeros_like(problem.jump_sizes))
    rows = problem.within_bounds(iterate, np.vstack([of_jumps, problem.data_rows(iterate)]))
    is_weight = np.pad(model.is_weight, (0, len(iterate.variables) - len(model.names)))
    regression = evidence.regression_on_weights(rows / noise, iterate.variables, is_weight)

    chosen = evidence.likeliest(regression, family, starts)
    before, after = (evidence.posterior(regression, family.log_deviations(own)) for own in (present, chosen))
    model = _under_prior(model, family, chosen, noise)
    prior = model.prior._replace(effective_count=after.effective_count)
    return dataclasses.replace(model, prior=prior), chosen, before.criterion - after.criterion


def _effective_noise(optimum: ShootingOptimum) -> float:
    """The size of the white noise that would disturb the weights as much as the residuals' own kind does.

    Correlated noise would otherwise pass for fine detail in the functions.
    """
    data = optimum.problem.shooter.data
    model = optimum.problem.shooter.model
    white = optimum.errors
    modelled = optimum.with_modelled_noise().errors
    of_prior = white.prior_matrix.diagonal()
    ratios = (modelled.matrix.diagonal() - of_prior) / (white.matrix.diagonal() - of_prior)
    inflation = np.fmax(np.nanmedian(ratios[: len(model.names)][model.is_weight]), 1.0)
    least_variance = _MIN_NOISE**2 * data.total_squares.sum() / data.value_count
    return float(np.sqrt(max(inflation * optimum.variance, least_variance)))
