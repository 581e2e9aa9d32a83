"""Error control for a solution's derivatives by the numbers of its problem.

A mesh that suits the solution need not suit its sensitivities: zero fits any mesh, while its derivative by a boundary
value may have a layer, and that by a force's amplitude may oscillate. So when a solve is being differentiated, the
sensitivity equations are solved on each mesh as well, and their local errors refine it. They all have the Jacobian of
Newton's method, as in the staggered direct method for initial-value problems (Caracotsios and Stewart, 1985).

These sensitivities only choose the mesh. The derivatives that the caller gets come from `implicit`, in either mode, so
the caller's directions are not known here, and every number that is differentiated by has its own.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, PyTree, finite_or_zero
from oscjax.core.compiling import jit_for_host
from oscjax.equations.analysis.instrumented import evaluate_instrumented
from oscjax.equations.analysis.system import state_indices
from oscjax.numerics.derivatives import leaf_directions, with_leaves
from oscjax.solvers.bvp.condensation import CondensedJacobian
from oscjax.solvers.bvp.evaluation import BvpResiduals, SplineEvaluation, in_batches
from oscjax.solvers.bvp.local_errors import AtSamples, Jets, LinearResponse, linear_response, relative_response_errors
from oscjax.solvers.bvp.problem import BoundaryProblem
from oscjax.solvers.bvp.refinement import PerInterval
from oscjax.solvers.bvp.spline import SAMPLES
from oscjax.solvers.ode.collocation import END, START
from oscjax.solvers.ode.residuals import JITTER

Direction: TypeAlias = Mapping[int, np.ndarray]  # A tangent of some of a problem's leaves, by their indices.

_FORCE_NOISE_SAFETY = 16  # The noise at the nodes reaches the check points, magnified by interpolation.


class Differentiation(NamedTuple):
    """The derivatives that are being taken: by these of a problem's leaves, up to this order."""

    leaves: tuple[int, ...] = ()
    order: int = 0

    def once_more(self, leaves: Sequence[int]) -> "Differentiation":
        """These derivatives, differentiated by `leaves`."""
        return Differentiation(tuple(sorted({*self.leaves, *leaves})), self.order + 1)


class _NoisyJets(NamedTuple):
    """Jets, or stacked jets, and a copy that differs from them as much as rounding may have made them wrong."""

    jets: Float[np.ndarray, "intervals points rows unknowns ..."]
    jittered: Float[np.ndarray, "intervals points rows unknowns ..."]


def sensitivity_error_ratios(
    jacobian: CondensedJacobian, differentiation: Differentiation, tolerance: float
) -> PerInterval:
    """Each interval's largest relative local error in any sensitivity, over `tolerance`.

    A sensitivity that is not finite is left out, since no mesh would resolve it.
    """
    responses = itertools.chain(_sensitivities(jacobian, differentiation), [_response_to_moving_switches(jacobian)])
    errors = (relative_response_errors(jacobian, response) for response in responses)
    return functools.reduce(np.fmax, errors) / tolerance


def _sensitivities(jacobian: CondensedJacobian, differentiation: Differentiation) -> Iterator[LinearResponse]:
    """The solution's derivative for each choice of directions, lower orders first, with the edges held fixed.

    Each solves the linearised problem. Its force is that derivative of the residuals, without its own part in it.
    """
    at = jacobian.at
    leaves = jax.tree.leaves(at.problem)
    directions = _one_by_one(leaf_directions({index: leaves[index] for index in differentiation.leaves}))
    known: dict[tuple[int, ...], _NoisyJets] = {(): _solution_with_noise(jacobian)}
    zero = _NoisyJets(np.zeros_like(at.jets), np.zeros_like(at.jets))
    for order in range(1, differentiation.order + 1):
        for choice in itertools.combinations_with_replacement(range(len(directions)), order):
            lower_derivatives = [known[subset] for subset in _subsets(choice)[:-1]]
            stacked = jax.tree.map(lambda *jets: np.stack(jets, axis=-1), *lower_derivatives, zero)
            response = _sensitivity(jacobian, tuple(directions[index] for index in choice), stacked)
            yield response
            if order < differentiation.order:
                known[choice] = _response_with_noise(jacobian, response)


def _with_noise(jacobian: CondensedJacobian, jets: Jets, roundoff: BvpResiduals) -> _NoisyJets:
    """For the jets of a spline whose equations have this `roundoff`. The noise is their response, and its rounding."""
    response = jacobian.at.jets_of(jacobian.corrections(roundoff.with_random_signs()))[..., 0]
    signs = np.random.RandomState(0).choice([-1, 1], jets.shape)  # Fixed, so that one problem always has one mesh.
    rounding = JITTER * signs * abs(jets).max(axis=1, keepdims=True)
    return _NoisyJets(jets, jets + response + rounding)


def _solution_with_noise(jacobian: CondensedJacobian) -> _NoisyJets:
    """The Jacobian is that of Newton's last iterate, whose error is also the correction that was still to be made."""
    at = jacobian.at
    noisy = _with_noise(jacobian, at.jets, at.roundoff)
    last_correction = at.jets_of(jacobian.corrections(at.residuals.as_column()))[..., 0]
    return noisy._replace(jittered=noisy.jittered + last_correction)


def _response_with_noise(jacobian: CondensedJacobian, response: LinearResponse) -> _NoisyJets:
    at = jacobian.at
    roundoff = jacobian.product_roundoff(response.data)
    roundoff = roundoff._replace(nodes=roundoff.nodes + response.force_roundoff[:, : at.node_count])
    return _with_noise(jacobian, at.jets_of(response.data[..., None])[..., 0], roundoff)


def _one_by_one(stacked: Mapping[int, np.ndarray]) -> list[Direction]:
    return [dict(zip(stacked, tangents, strict=True)) for tangents in zip(*stacked.values(), strict=True)]


def _subsets(choice: tuple[int, ...]) -> list[tuple[int, ...]]:
    """From the empty one to the whole, with those that hold the first item in the second half.

    >>> _subsets((4, 7))
    [(), (7,), (4,), (4, 7)]
    """
    memberships = itertools.product((False, True), repeat=len(choice))
    return [tuple(itertools.compress(choice, membership)) for membership in memberships]


def _sensitivity(jacobian: CondensedJacobian, directions: tuple[Direction, ...], stacked: _NoisyJets) -> LinearResponse:
    """`stacked` has a last axis for the jets' derivatives by each of the `_subsets` of `directions`."""
    at = jacobian.at
    force, force_roundoff = _force(at, directions, stacked)
    conditions = _differentiate_conditions(at.problem, directions, stacked.jets[at.terms])
    return linear_response(jacobian, force, conditions=conditions, force_roundoff=force_roundoff)


def _force(at: SplineEvaluation, directions: tuple[Direction, ...], stacked: _NoisyJets) -> tuple[AtSamples, AtSamples]:
    """The force of one sensitivity, and its rounding error, which no finer mesh would reduce.

    Without that, a force that vanishes by cancellation would be pursued for ever. The derivative of the equation's
    running error bound sees terms that cancel, as in that of p*(exp(y) - 1) by p. Evaluating again with jittered
    arguments sees their noise, and derivatives that cancel, as in that of p*y/p.
    """
    differentiate = functools.partial(_differentiate_equation, at.problem, directions)
    system = at.problem.system
    places = at.spline.edges[:-1, None] + at.spline.widths[:, None] * at.spline.rule.points[SAMPLES]
    held = (at.jet_sizes[:, SAMPLES], at.equation.modes)
    force, bound_derivative = in_batches(differentiate, system, places, stacked.jets[:, SAMPLES], *held)
    jittered_force, _ = in_batches(differentiate, system, places * (1 - JITTER), stacked.jittered[:, SAMPLES], *held)
    noise = finite_or_zero(EPS * abs(bound_derivative)) + finite_or_zero(abs(jittered_force - force))
    roundoff = np.broadcast_to(_FORCE_NOISE_SAFETY * noise.max(axis=1, keepdims=True), force.shape)
    vanishes = (abs(force) <= roundoff).all(axis=(0, 1))
    return np.where(vanishes, 0, force), roundoff


def _response_to_moving_switches(jacobian: CondensedJacobian) -> LinearResponse:
    """Moving a switch adds an impulse to a sensitivity: the distance times the jump in the state's derivative.

    Only the shape of the response matters for the mesh, so here every switch moves by one.
    """
    at = jacobian.at
    rows, unknowns = state_indices(at.problem.orders)
    derivative_jumps = (at.jets[:-1, END] - at.jets[1:, START])[:, rows - 1, unknowns]
    impulses = np.where(at.is_switch_edge[:, None], derivative_jumps, 0)
    return linear_response(jacobian, np.zeros_like(at.equation.residual), continuity=impulses)


def _mixed_derivative(
    function: Callable[[BoundaryProblem, jax.Array], PyTree],
    problem: BoundaryProblem,
    directions: tuple[Direction, ...],
    stacked: Float[jax.Array, "... subsets"],
) -> PyTree:
    """The derivative of `function` once in each direction. `stacked` has its argument's, by each subset of them."""
    if not directions:
        return function(problem, stacked[..., 0])
    first, *others = directions
    leaves = jax.tree.leaves(problem)

    def in_other_directions(moving: dict[int, jax.Array], stacked: jax.Array) -> PyTree:
        return _mixed_derivative(function, with_leaves(problem, moving), tuple(others), stacked)

    without_first, with_first = jnp.split(stacked, 2, axis=-1)
    moving = {index: leaves[index] for index in first}
    _, derivative = jax.jvp(in_other_directions, (moving, without_first), (first, with_first))
    return derivative


@jit_for_host
def _differentiate_equation(
    problem: BoundaryProblem, directions: tuple[Direction, ...], *batch: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """At a batch of points, the mixed derivative of the residuals and that of the bound on their rounding errors."""

    def at_point(place: jax.Array, stacked: jax.Array, jet_sizes: jax.Array, modes: jax.Array) -> PyTree:
        def residual_and_bound(problem: BoundaryProblem, jet: jax.Array) -> tuple[jax.Array, jax.Array]:
            equation = evaluate_instrumented(problem.system, place, jet, jet_sizes, modes)
            return equation.residual, equation.roundoff

        return _mixed_derivative(residual_and_bound, problem, directions, stacked)

    return jax.vmap(at_point)(*batch)


@functools.partial(jit_for_host, effort=0)
def _differentiate_conditions(
    problem: BoundaryProblem, directions: tuple[Direction, ...], stacked: Float[jax.Array, "terms subsets"]
) -> Float[jax.Array, " state"]:
    return _mixed_derivative(BoundaryProblem.condition_residuals, problem, directions, stacked)
