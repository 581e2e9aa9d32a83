"""A PDE's own length along an infinite axis, such as sqrt(D T) for diffusion or c T for a wave, by dominant balance.

Let a solution vary over the distance l along that axis, and along each other over its whole length. Each term then has
a size. At short l the highest derivatives along the axis dominate; the equation's length is the last l at which they
yield to lower ones (Newton's polygon). For a system, the dominant terms are those of the largest product in the
determinant, which is an assignment problem (Pryce, 2001, "A simple structural analysis method for DAEs").
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from oscjax.equations.analysis.deltas import with_zero_deltas
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.infinity import PROBES, Bounds, lines_to_infinity
from oscjax.equations.analysis.pointwise import PointwiseResidual, residuals_of

_STRIDE = 30  # Among the `PROBES`. The distances are then a factor of 1.4 apart.
_DISTANCES = PROBES[::_STRIDE]
_TIE_BREAK = 1.001  # On each distance, so that rounding does not decide between x*u_x and u.
_ABSENT = -1e4  # The logarithm of the size of a term that is not there: below that of any float.


def natural_length(
    form: Form, bounds: Bounds, axis: int, time_axis: int | None, state: Float[np.ndarray, " unknowns"]
) -> float:
    """That of the equations linearised about a uniform `state`. 0 if they have none, as Laplace's in a half plane."""
    program = form.equation.program
    regular = form.equation._replace(program=program.replace(code=with_zero_deltas(program.code)))
    equations = residuals_of(regular, form.params)
    varying = 1 / np.ptp(bounds, axis=1)
    uniform_in_space = np.where(np.arange(len(bounds)) == time_axis, varying, 0.0)  # As between insulated walls.
    lengths = [0.0]
    for line in lines_to_infinity(bounds, axis):
        coordinates = [own[::_STRIDE] if other == axis else own for other, own in enumerate(line)]
        for rates in (varying, uniform_in_space):
            orders = _dominant_orders(equations, coordinates, state, rates, axis)
            lengths += _DISTANCES[orders > orders[-1]].tolist()
    return max(lengths)


def _dominant_orders(
    equations: Sequence[PointwiseResidual],
    coordinates: Sequence[np.ndarray],
    state: Float[np.ndarray, " unknowns"],
    rates: Float[np.ndarray, " axes"],
    axis: int,
) -> Int[np.ndarray, " distances"]:
    """The total order along `axis` of the dominant terms, if a derivative along any other is a factor of its rate."""
    shape = (len(_DISTANCES), len(equations), len(equations))
    log_sizes = np.full(shape, _ABSENT)
    orders = np.zeros(shape, int)
    for row, equation in enumerate(equations):
        values = [0.0 if any(term.orders) else state[term.unknown] for term in equation.terms]
        coefficients = equation.partials(coordinates, values)
        for term, coefficient in zip(equation.terms, coefficients, strict=True):
            across = np.prod(np.delete(rates ** np.array(term.orders), axis))
            log_size = np.log(abs(coefficient) * across) - term.orders[axis] * np.log(_TIE_BREAK * _DISTANCES)
            is_larger = log_size > log_sizes[:, row, term.unknown]
            log_sizes[is_larger, row, term.unknown] = log_size[is_larger]
            orders[is_larger, row, term.unknown] = term.orders[axis]
    dominant = (linear_sum_assignment(sizes, maximize=True) for sizes in log_sizes)
    return np.array([own[entries].sum() for own, entries in zip(orders, dominant, strict=True)])
