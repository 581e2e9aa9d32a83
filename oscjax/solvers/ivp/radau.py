"""One step of Radau IIA collocation (Hairer and Wanner II, sections IV.5 and IV.8), solved by Newton's method.

The local error is estimated by defect correction (Stetter, 1978): it is the linearised equation's response to the
defect, which is the residual between the nodes. That response and the perturbations are further right-hand sides of
Newton's linear system, so they need no factorisation of their own.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, TINY, AnyArray, Flag, Integer, Scalar, finite_or_zero
from oscjax.equations.analysis.instrumented import Instrumented
from oscjax.equations.analysis.jacobians import state_matrices
from oscjax.equations.analysis.system import Jet, System
from oscjax.solvers.ivp.perturbations import Perturbations
from oscjax.solvers.ivp.sliding import column_orders
from oscjax.solvers.ivp.stability import growth_exponent
from oscjax.solvers.ivp.step import DenseOutput, Step, derivative_orders
from oscjax.solvers.ode.collocation import END, START, Data, Rule, radau_rule
from oscjax.solvers.ode.features import pulse_risk
from oscjax.solvers.ode.residuals import (
    CONVERGED_ROUNDOFFS,
    PERTURBATIONS,
    TYPICAL_ROUNDING,
    Equation,
    beyond_rounding,
    linearize_at,
    node_times,
)

# The number of nodes for up to so many unknowns. It falls as they rise, since a step costs the cube of their product.
_NODE_COUNTS = {4: 16, 12: 12, 40: 9}
_MIN_NODES = 6

# A shorter step makes Newton's method converge sooner, so a slow iteration is given up. That does not hold for an
# equation that is nonlinear in its highest derivatives.
_MAX_ITERATIONS = 10
_MAX_IMPLICIT_ITERATIONS = 50
_LABOURED_ITERATIONS = 7  # After a step that took more, the next is no longer.

_RESOLVED_EVENT_ROUNDOFFS = 1e8  # An event value below this many times its rounding error need not be resolved.
_MAX_GROWTH_PER_NODE = 0.5  # A step follows an instability through this many powers of e for each node.
_MIN_ROW_WEIGHT = 1e-6  # Small enough to steer the pivoting, and harmless if a rounding error was misjudged.

# Beside the data, or a correction of them, a last axis holds the local error and the perturbations.
_SOLUTION = 0
_LOCAL_ERROR = 1
_PERTURBED = slice(2, None)


class Collocation(NamedTuple):
    """What only collocation has to say of a step.

    Attributes:
        data: The step's polynomials; see `ode.collocation`.
        defects: The residuals at the check points.
        jacobians: Those of the residuals by the jet, at the nodes.
    """

    data: Data
    defects: Float[AnyArray, "nodes columns"]
    jacobians: Float[AnyArray, "nodes columns rows columns"]


class _Iterate(NamedTuple):
    """The state of Newton's method, with what its last linearisation showed.

    Attributes:
        errors: The local error and then each perturbation, in the form of data.
        pulse_arguments: At the nodes, and then at the check points.
    """

    collocation: Collocation
    converged: Flag
    iterations: Integer
    errors: Float[AnyArray, "data columns 1+perturbations"]
    pulse_arguments: Float[AnyArray, "2*nodes arguments"]
    event_value_error: Scalar


def rule_for(system: System) -> Rule:
    """The collocation rule that a system is marched with."""
    suitable = [nodes for max_unknowns, nodes in _NODE_COUNTS.items() if len(system.orders) <= max_unknowns]
    return radau_rule(max(suitable, default=_MIN_NODES), max(system.orders))


def data_shape(system: System) -> tuple[int, int]:
    """The shape of one step's data."""
    return rule_for(system).count + max(system.orders), len(column_orders(system))


def radau_step(
    system: System,
    equation: Equation,
    start: Scalar,
    end: Scalar,
    jet: Jet,
    perturbations: Callable[[jax.Array], Perturbations],
    signs: Float[jax.Array, "data columns perturbations"],
) -> tuple[Step, Collocation]:
    """A trial step.

    Args:
        system: The problem, for its structure.
        equation: Its residuals, with any switches held.
        start: Where the step begins.
        end: Where it ends.
        jet: The solution at `start`. Its highest derivatives are only the first guess at those in the step.
        perturbations: From the highest derivatives that the step finds at `start` to the perturbations there.
        signs: Random signs, with which the perturbations take up this step's errors.
    """
    rule = rule_for(system)
    step_size = end - start
    guess = jnp.concatenate([jnp.broadcast_to(jet[:1], (rule.count, jet.shape[1])), jet[1:]])
    max_iterations = _MAX_IMPLICIT_ITERATIONS if system.implicit else _MAX_ITERATIONS
    last = _newton(equation, rule, start, end, guess, perturbations, signs[: rule.count], max_iterations)

    data = last.collocation.data
    solved = last.converged & jnp.isfinite(abs(data).sum() + abs(last.errors[..., 0]).sum())
    with_errors = jnp.concatenate([data[..., None], last.errors], axis=2)
    with_errors = jnp.where(solved, with_errors, _euler_step(rule, guess, perturbations(jet[0])))
    jets = jnp.tensordot(rule.to_jets(step_size), with_errors, 1)
    largest = abs(jets).max(axis=0)
    at_end = jets[END] * (derivative_orders(column_orders(system)) >= 0)[..., None]

    step = Step(
        start=start,
        end=end,
        order=rule.count,
        solved=solved,
        laboured=last.iterations > _LABOURED_ITERATIONS,
        end_jet=at_end[..., _SOLUTION],
        end_perturbations=at_end[..., _PERTURBED],
        magnitudes=largest[..., _SOLUTION],
        local_errors=largest[..., _LOCAL_ERROR],
        perturbation_sizes=largest[..., _PERTURBED].max(axis=2),
        overreach=_overreach(system, rule, last, step_size),
        event_value_error=last.event_value_error,
    )
    return step, last.collocation._replace(data=with_errors[..., _SOLUTION])


def dense_output(system: System, step: Step, data: Data) -> DenseOutput:
    """The collocation polynomials, to be sampled at the start, the nodes and the check points."""
    rule = rule_for(system)
    series = jnp.einsum("rtd,rd,dc->trc", rule.series, rule.scales(step.size), data)
    fractions = np.sort(rule.points)[:-2]  # Without the end, or the last node, which is as good as the end.
    return DenseOutput(step.start, step.size, series, fractions)


def _newton(
    equation: Equation,
    rule: Rule,
    start: Scalar,
    end: Scalar,
    guess: Data,
    perturbations: Callable[[jax.Array], Perturbations],
    signs: Float[jax.Array, "nodes columns perturbations"],
    max_iterations: int,
) -> _Iterate:
    """Newton's method for the nodal values, with a new Jacobian in each iteration."""
    count = rule.count
    columns = guess.shape[1]
    to_jets = rule.to_jets(end - start)[:START]
    times, shortfalls = node_times(rule, start, end)

    def iterate(previous: _Iterate) -> _Iterate:
        data = previous.collocation.data
        summands = to_jets[..., None] * data[None, None]
        jets = summands.sum(axis=2)
        magnitudes = abs(summands).sum(axis=2) + TINY
        evaluated, jacobians = jax.vmap(functools.partial(linearize_at, equation))(times, shortfalls, jets, magnitudes)
        roundoff = EPS * evaluated.roundoff
        residuals = evaluated.residual[:count]
        linearized = Collocation(data, interpolation_defects(rule, evaluated.residual), jacobians[:count])
        by_data = jacobian_by_data(linearized.jacobians, to_jets[:count])

        entering = perturbations(rule.values[START, 0] @ data)
        carried = by_data[:, :, count:].reshape(count, columns, -1) @ entering.reshape(-1, PERTURBATIONS)
        taken_up = _errors_taken_up(rule, linearized, roundoff[:count], signs)
        truncation = beyond_rounding(linearized.defects, roundoff[count:])
        right_sides = jnp.concatenate([residuals[..., None], truncation[..., None], carried + taken_up], axis=2)
        at_nodes = -solve_weighted(by_data[:, :, :count], right_sides, roundoff[:count])
        at_start = jnp.pad(entering, ((0, 0), (0, 0), (_PERTURBED.start, 0)))
        responses = jnp.concatenate([at_nodes, at_start])

        excess = jnp.max(abs(residuals) - CONVERGED_ROUNDOFFS * roundoff[:count])
        return _Iterate(
            collocation=linearized._replace(data=data + responses[..., _SOLUTION]),
            converged=excess <= 0,
            iterations=jnp.where(jnp.isfinite(excess), previous.iterations + 1, max_iterations),
            errors=responses[..., _LOCAL_ERROR:],
            pulse_arguments=evaluated.pulse_arguments,
            event_value_error=_event_value_error(rule, evaluated),
        )

    def unfinished(iterate: _Iterate) -> Flag:
        return ~iterate.converged & (iterate.iterations < max_iterations)

    return jax.lax.while_loop(unfinished, iterate, _first_iterate(equation, rule, start, guess))


def _first_iterate(equation: Equation, rule: Rule, start: Scalar, guess: Data) -> _Iterate:
    """The guess, with zeros in the shapes of what an iteration finds."""
    count = rule.count
    jet = guess[count - 1 :]
    rows, columns = jet.shape
    (arguments,) = jax.eval_shape(equation, start, jet).pulse_arguments.shape
    return _Iterate(
        collocation=Collocation(guess, np.zeros((count, columns)), np.zeros((count, columns, rows, columns))),
        converged=np.False_,
        iterations=np.int32(0),
        errors=np.zeros((*guess.shape, 1 + PERTURBATIONS)),
        pulse_arguments=np.zeros((2 * count, arguments)),
        event_value_error=np.zeros(()),
    )


def jacobian_by_data(
    by_jet: Float[jax.Array, "nodes columns rows columns"], to_jets: Float[jax.Array, "nodes rows data"]
) -> Float[jax.Array, "nodes columns data columns"]:
    """The Jacobian of the residuals at the nodes by the step's data, from the chain rule."""
    return _contract(by_jet[:, :, :, None], to_jets[:, None, :, :, None], axis=2)


def interpolation_defects(rule: Rule, samples: Float[jax.Array, "2*nodes n"]) -> Float[jax.Array, "nodes n"]:
    """From samples at the nodes and check points: how far the latter lie from the polynomial through the former."""
    interpolated = _contract(rule.to_check_points[:, :, None], samples[None, : rule.count], axis=1)
    return samples[rule.count :] - interpolated


def solve_weighted(
    matrix: Float[jax.Array, "nodes columns nodes columns"],
    right_sides: Float[jax.Array, "nodes columns sides"],
    roundoff: Float[jax.Array, "nodes columns"],
) -> Float[jax.Array, "nodes columns sides"]:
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


def _errors_taken_up(
    rule: Rule,
    linearized: Collocation,
    roundoff: Float[jax.Array, "nodes columns"],
    signs: Float[jax.Array, "nodes columns perturbations"],
) -> Float[jax.Array, "nodes columns perturbations"]:
    """The residuals at the nodes with which this step's errors drive each perturbation.

    Most of the defect is orthogonal to the step's polynomials and leaves no error at the end, so only its projection
    counts. Rounding counts as a bias in the highest derivatives for the first perturbation, and as noise for the rest.
    """
    lasting_defects = _contract(rule.projection[:, :, None], linearized.defects[None], axis=1)[..., None]
    bias = EPS * _contract(linearized.jacobians[:, :, 0], linearized.data[: rule.count, None], axis=2)[..., None]
    coherent = lasting_defects + bias
    random = lasting_defects * signs[:1] + TYPICAL_ROUNDING * roundoff[:, :, None] * signs
    is_first = np.arange(PERTURBATIONS)[None, None] == 0
    return jnp.where(is_first, coherent, random)


def _event_value_error(rule: Rule, evaluated: Instrumented) -> Scalar:
    """The largest error of a polynomial through an event function's values at the nodes, relative to their size."""
    errors = abs(interpolation_defects(rule, evaluated.event_values))
    sizes = abs(evaluated.event_values) + _RESOLVED_EVENT_ROUNDOFFS * EPS * evaluated.event_roundoff
    return jnp.max(finite_or_zero(errors / sizes.max(axis=0, keepdims=True)), initial=0)


def _euler_step(
    rule: Rule, guess: Data, perturbations: Perturbations
) -> Float[jax.Array, "data columns 2+perturbations"]:
    """Euler's step, which keeps the highest derivatives constant, and counts all of their effect as error.

    The controller accepts it only at the smallest step size, where it crosses a point at which Newton's method fails.
    """
    is_nodal = np.arange(len(guess)) < rule.count
    solution_and_error = jnp.stack([guess, guess * is_nodal[:, None]], axis=2)
    unchanged_perturbations = jnp.pad(perturbations, ((rule.count, 0), (0, 0), (0, 0)))
    return jnp.concatenate([solution_and_error, unchanged_perturbations], axis=2)


def _overreach(system: System, rule: Rule, last: _Iterate, step_size: Scalar) -> Scalar:
    """The step size over the largest that follows every instability and can miss no pulse."""
    count = rule.count
    unknowns = len(system.orders)
    spacing = count // 3
    three_nodes = slice(count - 1 - 2 * spacing, None, spacing)  # Spread over the step, up to its last node.
    matrices = state_matrices(system, last.collocation.jacobians[three_nodes, :unknowns, :, :unknowns])
    instability = growth_exponent(step_size * matrices) / (_MAX_GROWTH_PER_NODE * count)
    if not last.pulse_arguments.size:
        return instability

    check_then_node = jnp.stack([last.pulse_arguments[count:], last.pulse_arguments[:count]], axis=1)
    return jnp.maximum(instability, pulse_risk(check_then_node.reshape(2 * count, -1)).max())


def _contract(a: jax.Array | np.ndarray, b: jax.Array, axis: int) -> jax.Array:
    """The sum of a * b along an axis. XLA fuses this with its neighbours, as it does not a matrix product."""
    return jnp.sum(a * b, axis=axis)
