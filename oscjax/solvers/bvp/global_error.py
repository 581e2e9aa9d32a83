"""The error of a finished solution, and whether the conditions fix it at all.

Both rest on the response to rounding errors of random sign, which is statistical condition estimation (Kenney and Laub,
1994).
"""

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS
from oscjax.solvers.bvp.condensation import CondensedJacobian
from oscjax.solvers.bvp.evaluation import BvpResiduals, SplineEvaluation
from oscjax.solvers.bvp.local_errors import probe_response, solution_errors
from oscjax.solvers.bvp.spline import Spline

_ROUNDOFF_SAFETY = 1.5  # A few random perturbations fall short of the worst one.
_LOCAL_ERROR_SAFETY = 2.0  # The defect is sampled, so its peak is missed.
_MAX_ROUNDOFF_RESPONSE = 1e-4  # If rounding changes a response by more than this share, float64 cannot fix its mode.


def absolute_errors(
    jacobian: CondensedJacobian, at: SplineEvaluation, coarse: Spline
) -> Float[np.ndarray, "intervals unknowns"]:
    """The error of the spline of `at`: the sum of the effects of rounding, of the degree and of the local defects.

    `coarse` is the solution with fewer nodes, prolonged to the same rule.
    """
    orders = at.problem.orders
    from_rounding = at.magnitudes_of(jacobian.corrections(_rounding_perturbations(at)))
    degree_change = at.spline.data - coarse.data
    next_correction = jacobian.correction(at.residuals)
    from_truncation = at.magnitudes_of(np.stack([degree_change, next_correction], axis=-1))
    from_defects = solution_errors(jacobian, at)[:, orders, np.arange(len(orders))]
    return _ROUNDOFF_SAFETY * from_rounding + from_truncation + _LOCAL_ERROR_SAFETY * from_defects


def has_free_mode(jacobian: CondensedJacobian) -> bool:
    """Whether the linearised problem is singular, as far as float64 can tell."""
    if jacobian.is_singular:
        return True
    at = jacobian.at
    response = probe_response(jacobian).data
    changes = jacobian.corrections(jacobian.product_roundoff(response).with_random_signs())
    is_stable = at.magnitudes_of(changes).max() <= _MAX_ROUNDOFF_RESPONSE * at.magnitudes_of(response).max()
    return not is_stable


def _rounding_perturbations(at: SplineEvaluation) -> BvpResiduals:
    """Columns of rounding errors. The first is that of a rounded coefficient, which has one sign throughout."""
    nodes = at.node_count
    perturbations = at.roundoff.with_random_signs()
    highest_terms = at.jacobians[:, :nodes, :, 0] @ at.spline.data[:, :nodes, :, None]
    at_nodes = np.concatenate([EPS * highest_terms, perturbations.nodes[..., 1:]], axis=-1)
    return perturbations._replace(nodes=at_nodes)
