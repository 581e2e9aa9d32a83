"""A collocation step by the simplified Newton method: one Jacobian, frozen in the middle of the step, for all nodes.

The frozen matrix decouples (see `decoupling`), but errors must be carried by the true linearisation. So one last Newton
step has the Jacobian of every node, which is never formed: its linear system is solved by Richardson's iteration, with
the frozen matrix as the preconditioner. The local error and the perturbations are further right-hand sides of it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, TINY, AnyArray, Flag, Integer, Scalar, finite_or_zero
from oscjax.equations.analysis.system import Jet
from oscjax.solvers.ivp import stages
from oscjax.solvers.ivp.controller import StepControl
from oscjax.solvers.ivp.decoupling import frozen_at
from oscjax.solvers.ivp.error_norm import error_scales, largest_alike, relative_error
from oscjax.solvers.ivp.stages import Collocation, Sides, StageEquations, Stages
from oscjax.solvers.ode.collocation import START, Data
from oscjax.solvers.ode.residuals import CONVERGED_ROUNDOFFS, PERTURBATIONS, beyond_rounding, evaluate_at, node_times

_MAX_ITERATIONS = 24
_LABOURED_ITERATIONS = 16  # After a step that took more, the next is no longer.
_DIVERGING_RATE = 2.0  # While unknowns that start at zero are filled in, one after another, the rate stays near 1.
_TARGET_RATE = 0.3  # Steps are kept short enough for each iteration to leave this share of the error.

# In multiples of the error allowed in a step.
_NEWTON_TOL = 0.1  # What the iteration leaves counts as defect, and so must not be what limits the step.
_MAX_LAST_CORRECTION = 10.0  # A larger one shows that the iteration had not converged.

# An iteration that gains less than this, while its relative corrections are that small, has reached rounding error.
_STALLED_RATE = 0.5
_ROUNDING_LEVEL = 1e-12

# An unknown that is nothing but the others' rounding error is solved for only to the least of these.
_NOISE_OF_LARGEST = 1e-14
_NOISE_OF_PERTURBATIONS = 10.0


class _Iterate(NamedTuple):
    """The state of an iteration.

    Attributes:
        values: Those at the nodes.
        jets: What they give at the nodes.
        change: The size of the latest correction: of each entry of the jet, or one for all.
        rate: By what factor the corrections fall.
    """

    values: jax.Array
    jets: jax.Array
    change: AnyArray
    rate: Scalar
    count: Integer
    finished: Flag


def solve_stages(task: StageEquations, control: StepControl) -> Stages:
    """Iterates until the error left is well below that which `control` allows."""
    rule = task.rule
    count = rule.count
    step_size = task.end - task.start
    to_jets = rule.to_jets(step_size)[:START]
    times, shortfalls = node_times(rule, task.start, task.end)
    guessed_jets = jnp.tensordot(to_jets[:count], task.guess, 1)
    frozen = frozen_at(task.system, task.equation, rule, step_size, times[count // 2], guessed_jets[count // 2])
    floors = _least_scales(task, control, abs(guessed_jets).max(axis=0))

    def residuals_at(jets: jax.Array) -> jax.Array:
        evaluate = jax.vmap(functools.partial(evaluate_at, task.equation))
        return evaluate(times[:count], shortfalls[:count], jets).residual

    newton = _simplified_newton(task, control, residuals_at, frozen.solve, to_jets[:count], guessed_jets, floors)
    data = jnp.concatenate([newton.values, task.guess[count:]])
    jets = jnp.tensordot(to_jets, data, 1)
    magnitudes = jnp.tensordot(abs(to_jets), abs(data), 1) + TINY
    evaluated = jax.vmap(functools.partial(evaluate_at, task.equation))(times, shortfalls, jets, magnitudes)
    roundoff = EPS * evaluated.roundoff
    residuals = evaluated.residual[:count]
    defects = stages.interpolation_defects(rule, evaluated.residual)

    truncation = beyond_rounding(defects, roundoff[count:])
    taken_up = stages.errors_taken_up(rule, defects, roundoff[:count], task.signs)
    right_sides = jnp.concatenate([residuals[..., None], truncation[..., None], taken_up], axis=2)
    entering = task.perturbations(rule.values[START, 0] @ data)
    at_start = jnp.pad(entering, ((0, 0), (0, 0), (stages.PERTURBED.start, 0)))
    scales = abs(jets).max(axis=0) + floors
    is_near = relative_error(task.system, newton.change, scales) < jnp.sqrt(control.tol)
    linear = _richardson(
        task,
        _linearized(task, times[:count], jets[:count], right_sides),
        frozen.solve,
        to_jets[:count],
        _given_changes(to_jets[:count], data, at_start),
        scales,
        jnp.where(is_near, jnp.sqrt(control.tol), jnp.inf),
    )

    correction = relative_error(task.system, abs(linear.jets[..., stages.SOLUTION]).max(axis=0), scales)
    is_rounding = (abs(residuals) <= CONVERGED_ROUNDOFFS * roundoff[:count]).all()
    is_small = correction <= _MAX_LAST_CORRECTION * control.tol + _ROUNDING_LEVEL
    responses = jnp.concatenate([linear.values, at_start])
    return Stages(
        collocation=Collocation(data + responses[..., stages.SOLUTION], defects, frozen.solve),
        errors=responses[..., stages.LOCAL_ERROR :],
        converged=is_near & linear.finished & (is_small | is_rounding),
        laboured=newton.count > _LABOURED_ITERATIONS,
        overreach=jnp.maximum(frozen.instability, jnp.minimum(linear.rate / _TARGET_RATE, 1)),
        pulse_arguments=evaluated.pulse_arguments,
        event_value_error=stages.event_value_error(rule, evaluated),
    )


def _least_scales(task: StageEquations, control: StepControl, magnitudes: Jet) -> Jet:
    """What is added to the magnitudes of a jet's entries before corrections are divided by them."""
    perturbations = abs(task.perturbations(task.guess[0])).max(axis=2)
    of_perturbations = _NOISE_OF_PERTURBATIONS * jnp.pad(perturbations, ((1, 0), (0, 0)), constant_values=np.inf)
    noise = jnp.minimum(_NOISE_OF_LARGEST * largest_alike(task.system, magnitudes), of_perturbations)
    return (error_scales(task.system, magnitudes, control.slack) - magnitudes) + noise / control.tol + TINY


def _simplified_newton(
    task: StageEquations,
    control: StepControl,
    residuals_at: Callable[[jax.Array], jax.Array],
    solve: Callable[[Sides], Sides],
    to_jets: Float[jax.Array, "nodes rows data"],
    guessed_jets: Float[jax.Array, "nodes rows columns"],
    floors: Jet,
) -> _Iterate:
    """The error left is estimated from the rate of convergence (Hairer and Wanner II, section IV.8)."""
    count = task.rule.count
    from_nodes = to_jets[:, :, :count]
    from_start = jnp.tensordot(to_jets[:, :, count:], task.guess[count:], 1)

    def iterate(previous: _Iterate) -> _Iterate:
        values = previous.values - solve(residuals_at(previous.jets)[..., None])[..., 0]
        jets = from_start + jnp.tensordot(from_nodes, values, 1)
        change = abs(jets - previous.jets).max(axis=0)
        scales = abs(jets).max(axis=0) + floors
        size = relative_error(task.system, change, scales)
        rate = jnp.where(previous.count > 0, size / relative_error(task.system, previous.change, scales), 1)

        has_converged = size * jnp.minimum(rate, 1) <= _NEWTON_TOL * control.tol
        has_stalled = (size < _ROUNDING_LEVEL) & (rate > _STALLED_RATE)
        has_diverged = ~(rate < _DIVERGING_RATE)
        return _Iterate(values, jets, change, rate, previous.count + 1, has_converged | has_stalled | has_diverged)

    first = _Iterate(task.guess[:count], guessed_jets, jnp.zeros_like(floors), 1.0, np.int32(0), np.False_)
    return jax.lax.while_loop(_unfinished, iterate, first)


def _unfinished(iterate: _Iterate) -> Flag:
    return ~iterate.finished & (iterate.count < _MAX_ITERATIONS)


def _linearized(
    task: StageEquations, times: jax.Array, jets: Float[jax.Array, "nodes rows columns"], constants: Sides
) -> Callable[[Float[jax.Array, "nodes rows columns sides"]], Sides]:
    """From changes of the jets at the nodes to the changes of the residuals there, plus `constants`."""

    def at_node(t: Scalar, jet: Jet, change: Jet) -> jax.Array:
        return jax.jvp(lambda jet: task.equation(t, jet).residual, (jet,), (change,))[1]

    everywhere = jax.vmap(jax.vmap(at_node, (None, None, 2), 1))
    return lambda changes: constants + finite_or_zero(everywhere(times, jets, changes))


def _given_changes(
    to_jets: Float[jax.Array, "nodes rows data"], data: Data, at_start: Float[jax.Array, "rows-1 columns sides"]
) -> Float[jax.Array, "nodes rows columns sides"]:
    """The changes of the jets that the nodal values do not make: those at the start, and the first perturbation's bias.

    See `stages.errors_taken_up` for that.
    """
    count, rows, _ = to_jets.shape
    is_biased = (np.arange(rows) == 0)[:, None] & (np.arange(2 + PERTURBATIONS) == stages.PERTURBED.start)[None]
    bias = jnp.where(is_biased[None, :, None], EPS * data[:count, None, :, None], 0)
    return jnp.tensordot(to_jets[:, :, count:], at_start, 1) + bias


def _richardson(
    task: StageEquations,
    residuals_of: Callable[[jax.Array], Sides],
    solve: Callable[[Sides], Sides],
    to_jets: Float[jax.Array, "nodes rows data"],
    given: Float[jax.Array, "nodes rows columns sides"],
    scales: Jet,
    tol: Scalar,
) -> _Iterate:
    """Solves the linearised equations to a relative `tol`. The result's rate is the mean of all its iterations.

    The perturbations at the step's end decide when to stop: they are what is carried on, and they stir every mode.
    """
    from_nodes = to_jets[:, :, : task.rule.count]

    def norm(jets: jax.Array) -> Scalar:
        return relative_error(task.system, abs(jets[-1, :, :, stages.PERTURBED]).max(axis=2), scales)

    def iterate(previous: _Iterate) -> _Iterate:
        values = previous.values - solve(residuals_of(previous.jets))
        jets = given + jnp.tensordot(from_nodes, values, 1)
        change = norm(jets - previous.jets) / (norm(jets) + TINY)
        return _Iterate(values, jets, change, previous.rate, previous.count + 1, ~(change > tol))

    no_values = jnp.zeros_like(given[:, 0])
    last = jax.lax.while_loop(_unfinished, iterate, _Iterate(no_values, given, 1.0, 0.0, np.int32(0), jnp.isinf(tol)))
    return last._replace(rate=jnp.where(last.count > 1, last.change ** (1 / (last.count - 1.0)), 0))
