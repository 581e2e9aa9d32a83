"""The error that each interval makes by itself, estimated from the defect between its nodes.

The *defect* is the ODE's residual at the check points. The linearised equations' response to it, within the interval,
is the local error: a step of defect correction (Stetter, 1978). Unlike the defect, it is in the units of the solution.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, TINY
from oscjax.equations.analysis.system import error_controlled, state_indices
from oscjax.solvers.bvp.condensation import CondensedJacobian
from oscjax.solvers.bvp.evaluation import BvpResiduals, SplineEvaluation
from oscjax.solvers.bvp.spline import SAMPLES, SplineData
from oscjax.solvers.ode.collocation import END, START
from oscjax.solvers.ode.residuals import CONVERGED_ROUNDOFFS, beyond_rounding

Jets: TypeAlias = Float[np.ndarray, "intervals points rows unknowns"]
JetErrors: TypeAlias = Float[np.ndarray, "intervals rows unknowns"]
AtCheckPoints: TypeAlias = Float[np.ndarray, "intervals nodes unknowns"]
AtSamples: TypeAlias = Float[np.ndarray, "intervals samples unknowns"]

_UNDEFINED_DEFECT = 1e100  # Stands for NaN, so that the interval is split. Its response must not overflow.
_MAX_LOCAL_GROWTH = 1e3  # A mode that grows more than this within an interval is taken to be held by its far end.
_LINEAR_SOLVE_ROUNDOFFS = 1e3  # What a single linear solve, with no refinement, may add to the rounding of a residual.
_MAX_CONSTANT_VARIATION = 1e-8  # Relative. Stiff intervals magnify rounding, but noise above this is worth refining.
_PROBE_GROWTH = 1.3  # The probe's force is exp(this times x), on a domain of length 1. Any unremarkable number does.


class LinearResponse(NamedTuple):
    """A solution of the linearised problem J data + force = 0, with its force and that force's own rounding error."""

    data: SplineData
    force: AtSamples
    force_roundoff: AtSamples


def solution_errors(jacobian: CondensedJacobian, at: SplineEvaluation) -> JetErrors:
    """The local errors of the spline of `at`, which need not have converged fully."""
    nodes = at.node_count
    residuals = at.equation.residual
    left_by_newton = at.spline.rule.to_check_points @ residuals[:, :nodes]
    defect = np.nan_to_num(residuals[:, nodes:] - left_by_newton, nan=_UNDEFINED_DEFECT)
    return _response_to_defect(jacobian, defect, EPS * at.equation.roundoff[:, nodes:])


def probe_response(jacobian: CondensedJacobian) -> LinearResponse:
    """The linearised problem's response to a smooth force without symmetry, under homogeneous conditions.

    A simple solution, such as zero, fits any mesh. This response does not, and it brings out a mode that is free.
    """
    at = jacobian.at
    spline = at.spline
    offsets = (spline.edges[:-1] - spline.edges[0])[:, None] + spline.widths[:, None] * spline.rule.points[SAMPLES]
    fractions = offsets / np.ptp(spline.edges)
    shifts = np.sqrt(np.arange(len(at.problem.orders))) % 1  # So that alike unknowns are not forced alike.
    profile = np.exp(_PROBE_GROWTH * fractions[..., None] - shifts)
    by_highest = at.jacobians[:, :, :, 0]  # Puts the force into each equation's own units.
    force = (by_highest @ profile[..., None])[..., 0]
    return linear_response(jacobian, force)


def linear_response(
    jacobian: CondensedJacobian,
    force: AtSamples,
    *,
    continuity: Float[np.ndarray, "intervals-1 state"] | float = 0.0,
    conditions: Float[np.ndarray, " state"] | float = 0.0,
    force_roundoff: AtSamples | float = 0.0,
) -> LinearResponse:
    """The spline that cancels `force` in the linearised ODE, and these residuals of continuity and the conditions."""
    at = jacobian.at
    residuals = BvpResiduals(
        nodes=force[:, : at.node_count],
        continuity=np.broadcast_to(continuity, at.residuals.continuity.shape),
        conditions=np.broadcast_to(conditions, at.residuals.conditions.shape),
    )
    return LinearResponse(jacobian.correction(residuals), force, np.broadcast_to(force_roundoff, force.shape))


def relative_response_errors(jacobian: CondensedJacobian, response: LinearResponse) -> Float[np.ndarray, " intervals"]:
    """The local errors of a solution of the linearised problem, as `relative_to` its own jets."""
    at = jacobian.at
    nodes = at.node_count
    jets = at.jets_of(response.data[..., None])[..., 0]
    terms = at.jacobians[:, nodes:] * jets[:, nodes:START, None]
    defect = terms.sum(axis=(3, 4)) + response.force[:, nodes:]
    roundoff = _LINEAR_SOLVE_ROUNDOFFS * EPS * abs(terms).sum(axis=(3, 4)) + response.force_roundoff[:, nodes:]
    return relative_to(jacobian, response.data, jets, _response_to_defect(jacobian, defect, roundoff))


def relative_to(
    jacobian: CondensedJacobian, data: SplineData, jets: Jets, errors: JetErrors
) -> Float[np.ndarray, " intervals"]:
    """Each interval's largest error in a controlled entry of a spline's jets, over that entry's largest magnitude."""
    magnitudes = abs(jets).max(axis=(0, 1)) + TINY
    is_controlled = error_controlled(jacobian.at.problem.orders) & ~_is_noise(jacobian, data, jets)
    return (errors / magnitudes)[:, is_controlled].max(axis=1)


def _is_noise(jacobian: CondensedJacobian, data: SplineData, jets: Jets) -> Bool[np.ndarray, "rows unknowns"]:
    """The derivatives of a constant, such as an equilibrium, that are only the response to rounding errors.

    They are no scale for their own errors, and no mesh would resolve them.
    """
    orders = np.array(jacobian.at.problem.orders)
    values = jets[:, :, orders, np.arange(len(orders))]
    is_constant = np.ptp(values, axis=(0, 1)) < _MAX_CONSTANT_VARIATION * abs(values).max(axis=(0, 1))
    is_derivative = np.arange(jets.shape[2])[:, None] < orders
    is_suspect = is_derivative & is_constant
    if not is_suspect.any():
        return is_suspect
    noise = jacobian.at.jets_of(jacobian.corrections(jacobian.product_roundoff(data).with_random_signs()))
    return is_suspect & (abs(jets).max(axis=(0, 1)) <= CONVERGED_ROUNDOFFS * abs(noise).max(axis=(0, 1, 4)))


def _response_to_defect(jacobian: CondensedJacobian, defect: AtCheckPoints, roundoff: AtCheckPoints) -> JetErrors:
    """The largest response of each interval's jets to the part of its defect that is above rounding error.

    The defect is applied at the nodes, each of which is next to its check point: only its size and shape matter.
    """
    at = jacobian.at
    significant = beyond_rounding(defect, roundoff)
    responses = at.jets_of(jacobian.local_corrections(significant[..., None]))

    rows, unknowns = state_indices(at.problem.orders)
    fundamental_at_end = at.jets_of(jacobian.fundamental, slice(END, None))[:, 0]
    growth = abs(fundamental_at_end[:, rows, unknowns, np.arange(len(rows))]).max(axis=1)
    steep = growth > _MAX_LOCAL_GROWTH
    if steep.any():
        modes = at.jets_of(jacobian.fundamental)[steep]
        responses[steep] = _without_modes(responses[steep], modes, at.problem.orders)
    return abs(responses[..., 0]).max(axis=1)


def _without_modes(
    responses: Float[np.ndarray, "intervals points rows unknowns 1"],
    modes: Float[np.ndarray, "intervals points rows unknowns state"],
    orders: tuple[int, ...],
) -> Float[np.ndarray, "intervals points rows unknowns 1"]:
    """The least responses, in least squares, if each interval's starting state is left free.

    From a fixed start, a mode that grows fast would swell the response, though the interval's far end holds it down.
    """
    rows, unknowns = state_indices(orders)
    weights = 1 / (abs(modes).max(axis=(1, 4), keepdims=True) + TINY)

    def weighted_states(jets: np.ndarray) -> np.ndarray:
        """For each interval, a matrix with a row for each entry of the state at each point."""
        return (jets * weights)[:, :, rows, unknowns].reshape(len(jets), -1, jets.shape[-1])

    basis = weighted_states(modes)
    column_scales = abs(basis).max(axis=1, keepdims=True) + TINY
    amplitudes = np.linalg.pinv(basis / column_scales) @ weighted_states(responses) / column_scales.swapaxes(1, 2)
    return responses - modes @ amplitudes[:, None, None]
