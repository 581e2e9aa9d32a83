"""A collocation step by Newton's method, with the Jacobian at every node and a new factorisation in each iteration.

An iteration costs the cube of the number of nodes times unknowns. In return it converges wherever the linearisation
changes within the step, as it does at a singular point, in an implicit equation or beside a root.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, TINY, AnyArray, Flag, Integer, Scalar
from oscjax.equations.analysis.jacobians import state_matrices
from oscjax.solvers.ivp import stages
from oscjax.solvers.ivp.controller import StepControl, cannot_be_shortened
from oscjax.solvers.ivp.stability import growth_exponent
from oscjax.solvers.ivp.stages import Collocation, Sides, StageEquations, Stages, contract
from oscjax.solvers.ode.collocation import START, Data
from oscjax.solvers.ode.residuals import CONVERGED_ROUNDOFFS, PERTURBATIONS, beyond_rounding, linearize_at, node_times

# A shorter step makes Newton's method converge sooner, so a slow iteration is given up. That does not hold for an
# equation that is nonlinear in its highest derivatives.
_MAX_ITERATIONS = 10
_MAX_IMPLICIT_ITERATIONS = 50
_LABOURED_ITERATIONS = 7  # After a step that took more, the next is no longer.

# Beside a pole, as in y' = 1/y, each iteration only multiplies the solution by a factor, until it nears the root. In a
# step that cannot be shortened, iterations that do so by at least this much are not counted. Overflow ends them.
_MIN_ESCAPING_GROWTH = 1.1

_MIN_ROW_WEIGHT = 1e-6  # Small enough to steer the pivoting, and harmless if a rounding error was misjudged.


class _Iterate(NamedTuple):
    """The state of Newton's method, with what its last linearisation showed. See `Stages` for the fields.

    Attributes:
        jacobians: Those of the residuals by the jet, at the nodes.
        roundoff: The residuals' rounding errors there.
    """

    data: Data
    defects: Float[AnyArray, "nodes columns"]
    jacobians: Float[AnyArray, "nodes columns rows columns"]
    roundoff: Float[AnyArray, "nodes columns"]
    converged: Flag
    iterations: Integer
    errors: Float[AnyArray, "data columns 1+perturbations"]
    pulse_arguments: Float[AnyArray, "2*nodes arguments"]
    event_value_error: Scalar


def solve_stages(task: StageEquations, control: StepControl) -> Stages:
    """Iterates until the residuals at the nodes are down to rounding."""
    max_iterations = _MAX_IMPLICIT_ITERATIONS if task.system.implicit else _MAX_ITERATIONS
    is_last_resort = cannot_be_shortened(control, task.start, task.end)
    count = task.rule.count
    to_jets = task.rule.to_jets(task.end - task.start)[:START]
    times = node_times(task.rule, task.start, task.end)

    def unfinished(iterate: _Iterate) -> Flag:
        return ~iterate.converged & (iterate.iterations < max_iterations)

    def iterate(previous: _Iterate) -> _Iterate:
        following = _iterate(task, to_jets, times, max_iterations, previous)
        has_grown = abs(following.data[:count]).max() > _MIN_ESCAPING_GROWTH * abs(previous.data[:count]).max()
        is_escaping = is_last_resort & has_grown & (following.iterations < max_iterations)
        return following._replace(iterations=jnp.where(is_escaping, previous.iterations, following.iterations))

    last = jax.lax.while_loop(unfinished, iterate, _first_iterate(task))

    def solve(right_sides: Sides) -> Sides:
        matrix = _jacobian_by_data(last.jacobians, to_jets[:count])[:, :, :count]
        return _solve_weighted(matrix, right_sides, last.roundoff + TINY)

    return Stages(
        collocation=Collocation(last.data, last.defects, solve),
        errors=last.errors,
        converged=last.converged,
        laboured=last.iterations > _LABOURED_ITERATIONS,
        overreach=_instability(task, last.jacobians),
        pulse_arguments=last.pulse_arguments,
        event_value_error=last.event_value_error,
    )


def _iterate(
    task: StageEquations,
    to_jets: Float[jax.Array, "2*nodes rows data"],
    times: tuple[jax.Array, jax.Array],
    max_iterations: int,
    previous: _Iterate,
) -> _Iterate:
    rule = task.rule
    count = rule.count
    data = previous.data
    summands = to_jets[..., None] * data[None, None]
    jets = summands.sum(axis=2)
    magnitudes = abs(summands).sum(axis=2) + TINY
    evaluated, jacobians = jax.vmap(functools.partial(linearize_at, task.equation))(*times, jets, magnitudes)
    roundoff = EPS * evaluated.roundoff
    residuals = evaluated.residual[:count]
    defects = stages.interpolation_defects(rule, evaluated.residual)
    by_data = _jacobian_by_data(jacobians[:count], to_jets[:count])

    entering = task.perturbations(rule.values[START, 0] @ data)
    carried = by_data[:, :, count:].reshape(count, data.shape[1], -1) @ entering.reshape(-1, PERTURBATIONS)
    bias = EPS * contract(jacobians[:count, :, 0], data[:count, None], axis=2)
    taken_up = stages.errors_taken_up(rule, defects, roundoff[:count], task.signs, bias)
    truncation = beyond_rounding(defects, roundoff[count:])
    right_sides = jnp.concatenate([residuals[..., None], truncation[..., None], carried + taken_up], axis=2)
    at_nodes = -_solve_weighted(by_data[:, :, :count], right_sides, roundoff[:count])
    at_start = jnp.pad(entering, ((0, 0), (0, 0), (stages.PERTURBED.start, 0)))
    responses = jnp.concatenate([at_nodes, at_start])

    excess = jnp.max(abs(residuals) - CONVERGED_ROUNDOFFS * roundoff[:count])
    return _Iterate(
        data=data + responses[..., stages.SOLUTION],
        defects=defects,
        jacobians=jacobians[:count],
        roundoff=roundoff[:count],
        converged=excess <= 0,
        iterations=jnp.where(jnp.isfinite(excess), previous.iterations + 1, max_iterations),
        errors=responses[..., stages.LOCAL_ERROR :],
        pulse_arguments=evaluated.pulse_arguments,
        event_value_error=stages.event_value_error(rule, evaluated),
    )


def _first_iterate(task: StageEquations) -> _Iterate:
    """The guess, with zeros in the shapes of what an iteration finds."""
    count = task.rule.count
    jet = task.guess[count - 1 :]
    rows, columns = jet.shape
    (arguments,) = jax.eval_shape(task.equation, task.start, jet).pulse_arguments.shape
    return _Iterate(
        data=task.guess,
        defects=np.zeros((count, columns)),
        jacobians=np.zeros((count, columns, rows, columns)),
        roundoff=np.zeros((count, columns)),
        converged=np.False_,
        iterations=np.int32(0),
        errors=np.zeros((*task.guess.shape, 1 + PERTURBATIONS)),
        pulse_arguments=np.zeros((2 * count, arguments)),
        event_value_error=np.zeros(()),
    )


def _jacobian_by_data(
    by_jet: Float[jax.Array, "nodes columns rows columns"], to_jets: Float[jax.Array, "nodes rows data"]
) -> Float[jax.Array, "nodes columns data columns"]:
    """The Jacobian of the residuals at the nodes by the step's data, from the chain rule."""
    return contract(by_jet[:, :, :, None], to_jets[:, None, :, :, None], axis=2)


def _solve_weighted(
    matrix: Float[jax.Array, "nodes columns nodes columns"],
    right_sides: Sides,
    roundoff: Float[jax.Array, "nodes columns"],
) -> Sides:
    """Gaussian elimination on the augmented matrix, which spares compiling a permutation of the right sides.

    Each equation is weighted by its rounding error, so that a large unknown's does not spill into a small one.
    """
    size = roundoff.size
    row_scales = abs(matrix).max(axis=(2, 3))
    if roundoff.shape[1] > 1:
        noise = (roundoff / row_scales).max(axis=0, keepdims=True)
        row_scales *= jnp.fmax(noise / noise.max(), _MIN_ROW_WEIGHT)
    augmented = jnp.concatenate([matrix.reshape(size, size), right_sides.reshape(size, -1)], axis=1)
    factors, _, _ = jax.lax.linalg.lu(augmented / row_scales.reshape(size, 1))
    solutions = jax.lax.linalg.triangular_solve(factors[:, :size], factors[:, size:], left_side=True)
    return solutions.reshape(right_sides.shape)


def _instability(task: StageEquations, jacobians: Float[jax.Array, "nodes columns rows columns"]) -> Scalar:
    """The step size over the largest that follows every instability."""
    count = task.rule.count
    unknowns = len(task.system.orders)
    spacing = count // 3
    three_nodes = slice(count - 1 - 2 * spacing, None, spacing)  # Spread over the step, up to its last node.
    matrices = state_matrices(task.system, jacobians[three_nodes, :unknowns, :, :unknowns])
    return growth_exponent((task.end - task.start) * matrices) / (stages.MAX_GROWTH_PER_NODE * count)
