"""One step of Radau IIA collocation (Hairer and Wanner II, sections IV.5 and IV.8).

Its equations are solved by `full_newton` if there is one unknown, or if the linearisation may change abruptly and the
number of unknowns allows. Otherwise they are solved by `simplified_newton`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, Scalar
from oscjax.equations.analysis.code import MAX_CACHED_ANALYSES
from oscjax.equations.analysis.structure import has_root_of_unknowns
from oscjax.equations.analysis.system import Jet, System, is_normal_form
from oscjax.solvers.ivp import full_newton, simplified_newton
from oscjax.solvers.ivp.controller import StepControl
from oscjax.solvers.ivp.perturbations import Perturbations
from oscjax.solvers.ivp.sliding import column_orders, max_slides
from oscjax.solvers.ivp.stages import LOCAL_ERROR, PERTURBED, SOLUTION, Collocation, StageEquations, Stages
from oscjax.solvers.ivp.step import DenseOutput, Step, derivative_orders
from oscjax.solvers.ode.collocation import END, Data, Rule, radau_rule
from oscjax.solvers.ode.features import pulse_risk
from oscjax.solvers.ode.residuals import Equation

# The number of nodes of a full Newton method for up to so many unknowns. A step costs the cube of their product.
_NODE_COUNTS = {4: 16, 12: 12, 40: 9}
_DECOUPLED_NODES = 12  # An even number. More would allow longer steps than a frozen Jacobian does.


def is_decoupled(system: System) -> bool:
    """Whether the system's steps are solved by the simplified Newton method."""
    return _is_decoupled(jax.tree.structure(system))


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def _is_decoupled(structure: Any) -> bool:
    """This is asked many times in each solve, and no number in the system has a part in the answer."""
    system = jax.tree.unflatten(structure, [None] * structure.num_leaves)
    unknowns = len(system.orders)
    return unknowns > max(_NODE_COUNTS) or (unknowns > 1 and _is_regular(system))


def _is_regular(system: System) -> bool:
    """Whether each equation gives one highest derivative, with a linearisation that is smooth between events."""
    has_root = has_root_of_unknowns(system.program.code, len(system.jet_indices))
    return is_normal_form(system) and not has_root and not max_slides(system)


def rule_for(system: System) -> Rule:
    """The collocation rule that a system is marched with."""
    if is_decoupled(system):
        return radau_rule(_DECOUPLED_NODES, max(system.orders), reduced=True)
    suitable = [nodes for max_unknowns, nodes in _NODE_COUNTS.items() if len(system.orders) <= max_unknowns]
    return radau_rule(max(suitable), max(system.orders))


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
    control: StepControl,
) -> tuple[Step, Collocation]:
    """A trial step from `jet`, whose highest derivatives are only the first guess at those in the step.

    `control` says how accurate it is meant to be. See `StageEquations` for the other arguments.
    """
    rule = rule_for(system)
    guess = jnp.concatenate([jnp.broadcast_to(jet[:1], (rule.count, jet.shape[1])), jet[1:]])
    task = StageEquations(system, equation, rule, start, end, guess, perturbations, signs[: rule.count])
    method = simplified_newton if is_decoupled(system) else full_newton
    found = method.solve_stages(task, control)

    data = found.collocation.data
    solved = found.converged & jnp.isfinite(abs(data).sum() + abs(found.errors[..., 0]).sum())
    with_errors = jnp.concatenate([data[..., None], found.errors], axis=2)
    with_errors = jnp.where(solved, with_errors, _euler_step(rule, guess, perturbations(jet[0])))
    jets = jnp.tensordot(rule.to_jets(end - start), with_errors, 1)
    largest = jnp.where(_can_be_asked_for(rule, start, end)[:, None, None, None], abs(jets), 0).max(axis=0)
    at_end = jets[END] * (derivative_orders(column_orders(system)) >= 0)[..., None]

    step = Step(
        start=start,
        end=end,
        order=rule.count,
        solved=solved,
        laboured=found.laboured,
        end_jet=at_end[..., SOLUTION],
        end_perturbations=at_end[..., PERTURBED],
        magnitudes=largest[..., SOLUTION],
        local_errors=largest[..., LOCAL_ERROR] + _reduction_errors(rule, end - start, with_errors[..., SOLUTION]),
        perturbation_sizes=largest[..., PERTURBED].max(axis=2),
        overreach=_overreach(rule, found),
        event_value_error=found.event_value_error,
    )
    return step, found.collocation._replace(data=with_errors[..., SOLUTION])


def dense_output(system: System, step: Step, data: Data) -> DenseOutput:
    """The collocation polynomials, to be sampled at the start, the nodes and the check points."""
    rule = rule_for(system)
    series = jnp.einsum("rtd,rd,dc->trc", rule.series, rule.scales(step.size), data)
    fractions = np.sort(rule.points)[:-2]  # Without the end, or the last node, which is as good as the end.
    return DenseOutput(step.start, step.size, series, fractions)


def _can_be_asked_for(rule: Rule, start: Scalar, end: Scalar) -> Bool[jax.Array, " points"]:
    """Which of a step's points count. In the very shortest steps, some lie between its start and the next float."""
    return (rule.points == 0) | (abs(end - start) * rule.points >= EPS / 2 * abs(start))


def _reduction_errors(rule: Rule, step_size: Scalar, data: Data) -> Jet | float:
    """The errors that no defect shows: a reduced rule integrates each row of the jet only through its nodal values."""
    order = len(data) - rule.count
    exact = radau_rule(rule.count, order)
    if rule is exact or order < 2:
        return 0.0
    gaps = (exact.values - rule.values)[:, :, : rule.count] * rule.scales(step_size)[None, :, : rule.count]
    return abs(jnp.tensordot(gaps, data[: rule.count], 1)).max(axis=0)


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


def _overreach(rule: Rule, found: Stages) -> Scalar:
    """The step size over the largest that follows every instability and can miss no pulse."""
    if not found.pulse_arguments.size:
        return found.overreach
    count = rule.count
    check_then_node = jnp.stack([found.pulse_arguments[count:], found.pulse_arguments[:count]], axis=1)
    return jnp.maximum(found.overreach, pulse_risk(check_then_node.reshape(2 * count, -1)).max())
