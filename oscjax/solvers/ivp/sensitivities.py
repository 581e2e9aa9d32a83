"""Error control for the derivatives of a solution by its problem's numbers.

Steps that suit the solution need not suit its sensitivities. At rest or at an equilibrium one step spans any domain,
and yet the linearised equation may oscillate. So a march that is being differentiated also carries forward
sensitivities, and includes their local error in its test. This is the staggered direct method with full error control
(Caracotsios and Stewart, 1985; Hindmarsh and others, SUNDIALS, 2005).

These sensitivities only choose the steps. The derivatives that the caller gets come from `replay`, in either mode, so
here the directions are not known, and every number that is differentiated by has its own. Nested derivatives nest the
directions: each level adds a first axis, which holds the value and then its derivative in each direction.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, TINY, AnyArray, PyTree, Scalar, finite_or_zero
from oscjax.equations.analysis.system import Jet, System, pooled
from oscjax.numerics.derivatives import leaf_directions, with_leaves
from oscjax.solvers.ivp import radau
from oscjax.solvers.ivp.controller import SLACK
from oscjax.solvers.ivp.error_norm import error_scales, largest_alike, relative_error
from oscjax.solvers.ivp.history import EULER_STEP, History
from oscjax.solvers.ivp.replay import Edge, replay_step
from oscjax.solvers.ivp.sliding import equation_in_modes
from oscjax.solvers.ivp.stages import Sides, interpolation_defects
from oscjax.solvers.ivp.statement import InitialValueProblem
from oscjax.solvers.ode.collocation import START
from oscjax.solvers.ode.residuals import JITTER, beyond_rounding, node_times

# For each level of differentiation, innermost first: the indices of the problem's leaves that it differentiates by.
Levels: TypeAlias = tuple[tuple[int, ...], ...]


class _Linearized(NamedTuple):
    """One step's quantities whose derivatives are needed. The `points` are the nodes and the check points.

    Attributes:
        jittered_residuals: The residuals again, from arguments that differ in their last bits.
        roundoff: The bound on the residuals' rounding error, in units of EPS.
    """

    end: Edge
    jets: Float[jax.Array, "... points rows columns"]
    residuals: Float[jax.Array, "... points columns"]
    jittered_residuals: Float[jax.Array, "... points columns"]
    roundoff: Float[jax.Array, "... points columns"]


class Sensitivities(NamedTuple):
    """The derivatives of `problem` that a march must resolve. It carries them as an `Edge` with the levels' axes."""

    problem: InitialValueProblem
    levels: Levels

    def at_start(self) -> Edge:
        """Those of the initial values."""
        return differentiated(lambda problem, _: problem.first_edge(), self.levels)(self.problem, None)

    def through_step(self, edge: Edge, step: History, solve: Callable[[Sides], Sides]) -> tuple[Edge, Scalar]:
        """Takes them from `edge` to the end of a trial step, and gives their largest relative local error in it.

        `solve` is that of the step's `Collocation`. A sensitivity that is not finite is left out
        of the error, since no step would resolve it.
        """
        linearized = differentiated(functools.partial(_linearized, step), self.levels)(self.problem, edge)
        in_one_axis = jax.tree.map(lambda field: field.reshape(-1, *field.shape[len(self.levels) :]), linearized)
        error = _relative_error(self.problem.system, step, solve, in_one_axis)
        is_root = step.event != EULER_STEP
        end = jax.tree.map(lambda after, before: jnp.where(is_root, after, before), linearized.end, edge)
        return end, jnp.where(is_root, error, 0)


def differentiated(
    function: Callable[[InitialValueProblem, PyTree], PyTree],
    levels: Levels,
    shapes: Sequence[tuple[int, ...]] | None = None,
) -> Callable[[InitialValueProblem, PyTree], PyTree]:
    """`function`, for a second argument and a result that have the axes of `levels`.

    If the problem is a batch, `shapes` are those of one member's leaves, and all members move in the same directions.
    """
    if not levels:
        return function
    inner = differentiated(function, levels[:-1], shapes)

    def with_derivatives(problem: InitialValueProblem, stacked: PyTree) -> PyTree:
        leaves = jax.tree.leaves(problem)
        moving = {index: jnp.asarray(leaves[index]) for index in levels[-1]}
        argument = jax.tree.map(lambda field: field[0], stacked)
        argument_tangents = jax.tree.map(lambda field: field[1:], stacked)

        def of_moving(moving: dict[int, jax.Array], argument: PyTree) -> PyTree:
            return inner(with_leaves(problem, moving), argument)

        def along(direction: dict[int, AnyArray], tangent: PyTree) -> tuple[PyTree, PyTree]:
            for_all = {index: jnp.broadcast_to(direction[index], leaf.shape) for index, leaf in moving.items()}
            return jax.jvp(of_moving, (moving, argument), (for_all, tangent))

        of_one = moving if shapes is None else {index: np.zeros(shapes[index]) for index in moving}
        value, derivatives = jax.vmap(along, out_axes=(None, 0))(leaf_directions(of_one), argument_tangents)
        return jax.tree.map(lambda one, many: jnp.concatenate([one[None], many]), value, derivatives)

    return with_derivatives


def _linearized(step: History, problem: InitialValueProblem, edge: Edge) -> _Linearized:
    rule = radau.rule_for(problem.system)
    end, solved = replay_step(problem.system, edge._replace(t=_with_value(step.start, edge.t)), step)
    to_jets = rule.to_jets(solved.end - solved.start)[:START]
    jets = jnp.tensordot(to_jets, solved.data, 1)
    magnitudes = jax.lax.stop_gradient(jnp.tensordot(abs(to_jets), abs(solved.data), 1))
    times, _ = node_times(rule, solved.start, solved.end)

    equation = jax.vmap(equation_in_modes(problem.system, step.modes))
    evaluated = equation(times, jets, magnitudes)
    signs = np.random.RandomState(0).choice([-1, 1], jets.shape)  # Fixed, so that one problem has one mesh.
    jittered = equation(times * (1 - JITTER), jets * (1 + JITTER * signs))
    return _Linearized(end, jets, evaluated.residual, jittered.residual, evaluated.roundoff)


def _with_value(value: Scalar, carrier: Scalar) -> Scalar:
    """`value`, with the derivatives of `carrier`."""
    return value + (carrier - jax.lax.stop_gradient(carrier))


def _relative_error(system: System, step: History, solve: Callable[[Sides], Sides], linearized: _Linearized) -> Scalar:
    """As for the solution itself, the error is the response to the defect. `linearized` has that solution first."""
    rule = radau.rule_for(system)
    to_jets = rule.to_jets(step.end - step.start)
    solution: _Linearized = jax.tree.map(lambda field: field[0], linearized)
    sensitivities: _Linearized = jax.tree.map(lambda field: field[1:], linearized)

    def truncation(sensitivity: _Linearized) -> Float[jax.Array, "nodes columns"]:
        defects = interpolation_defects(rule, sensitivity.residuals)
        return beyond_rounding(defects, _rounding_error(sensitivity, rule.count))

    at_nodes = solve(jax.vmap(truncation, out_axes=2)(sensitivities))
    errors = abs(jnp.einsum("prn,ncs->sprc", to_jets[:, :, : rule.count], at_nodes)).max(axis=1)

    def of_one(errors: Jet, jets: jax.Array) -> Scalar:
        scales = _scales(system, abs(jets).max(axis=0), abs(solution.jets).max(axis=0))
        return relative_error(system, errors, scales)

    return jnp.max(jnp.nan_to_num(jax.vmap(of_one)(errors, sensitivities.jets), nan=0.0), initial=0)


def _rounding_error(sensitivity: _Linearized, nodes: int) -> Float[jax.Array, "1 columns"]:
    """The rounding error in the residuals of one sensitivity, which no shorter step would reduce.

    Without it, a sensitivity that vanishes by cancellation would be pursued for ever. It has three parts:

    - The derivative of the running error bound sees terms that cancel, as in the derivative of p*(exp(y) - 1) by p.
    - Jittering the arguments sees derivatives that cancel, as in that of p*y/p, and the rounding of t.
    - The residuals at the nodes would be zero but for the rounding of the linear solve.
    """

    def largest(errors: jax.Array) -> jax.Array:
        return finite_or_zero(errors).max(axis=0, keepdims=True)

    of_terms = EPS * abs(sensitivity.roundoff)
    of_derivatives = abs(sensitivity.jittered_residuals - sensitivity.residuals)
    of_solve = abs(sensitivity.residuals[:nodes])
    return largest(of_terms) + largest(of_derivatives) + largest(of_solve)


def _scales(system: System, magnitudes: Jet, solution_magnitudes: Jet) -> Jet:
    """What the errors of one sensitivity are divided by.

    A sensitivity often spreads from rest along a chain of unknowns, so it gets the slack of `StepControl`. The slack is
    less for an unknown whose solution is smaller than the others', since that may be a matter of its units.
    """
    if len(system.orders) == 1:
        return magnitudes + TINY
    solution_magnitudes = pooled(system, solution_magnitudes)
    relative_size = solution_magnitudes / largest_alike(system, solution_magnitudes)
    slack = SLACK * jnp.where(solution_magnitudes > 0, jnp.minimum(relative_size, 1), 1)
    return error_scales(system, magnitudes, slack)
