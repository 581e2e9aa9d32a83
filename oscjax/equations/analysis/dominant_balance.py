"""An equation's own length along an infinite axis, such as sqrt(D T) for diffusion, by dominant balance.

Let a solution vary over the distance l along that axis, and along each other as slowly as it can. Each term then has
a size. At short l the highest derivatives along the axis dominate; the equation's length is the last l at which they
yield to lower ones (Newton's polygon). For a system, the dominant terms are those of the largest product in the
determinant, which is an assignment problem (Pryce, 2001, "A simple structural analysis method for DAEs").
"""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from oscjax.core.arrays import Parameters, finite_or_zero
from oscjax.equations.analysis.deltas import with_zero_deltas
from oscjax.equations.analysis.forms import Form, Relation
from oscjax.equations.analysis.infinity import PROBES, Bounds, lines_to_infinity
from oscjax.equations.analysis.pointwise import PointwiseResidual, residuals_of
from oscjax.equations.analysis.structure import face_axis
from oscjax.equations.analysis.terms import finite_part
from oscjax.numerics.sampling import golden_fractions

States: TypeAlias = Float[np.ndarray, "states unknowns"]
Rates: TypeAlias = Float[np.ndarray, "choices axes"]  # The factor that a derivative along each axis brings.

_STRIDE = 30  # Among the `PROBES`. The distances are then a factor of 1.4 apart.
_DISTANCES = PROBES[::_STRIDE]
_TIE_BREAK = 1.001  # On each distance, so that rounding does not decide between x*u_x and u.
_ABSENT = -1e4  # The logarithm of the size of a term that is not there: below that of any float.
_NEGLIGIBLE = 1e-3  # Of an unknown's magnitude. About a smaller value, u^3 would show a length that is only noise.


def natural_length(
    equation: Relation, params: Parameters, bounds: Bounds, axis: int, states: States, rates: Rates | None = None
) -> float:
    """The longest for the equations linearised about any of some uniform `states`, and for any of a PDE's
    `cross_rates`. It is 0 if they have none, as Laplace's equation in a half plane."""
    program = equation.program
    residuals = residuals_of(equation._replace(program=program.replace(code=with_zero_deltas(program.code))), params)
    rates = np.zeros((1, len(bounds))) if rates is None else rates
    lengths = [0.0]
    for line, state, own_rates in itertools.product(lines_to_infinity(bounds, axis), states, rates):
        coordinates = [own[::_STRIDE] if other == axis else own for other, own in enumerate(line)]
        orders = _dominant_orders(residuals, coordinates, state, own_rates, axis)
        lengths += _DISTANCES[orders > orders[-1]].tolist()
    return max(lengths)


def cross_rates(form: Form, bounds: Bounds, time_axis: int | None) -> Rates:
    """How slowly a PDE's solution may vary along its finite axes.

    In time that is over the duration. Across a width w it is over w; or not at all, between insulated walls; or at
    the rate sqrt(h/w) beside a wall that leaks a little, as u_y + h u = 0.
    """
    varying = 1 / np.ptp(bounds, axis=1)
    uniform = np.where(np.arange(len(bounds)) == time_axis, varying, 0.0)
    choices = [varying, uniform]
    inside = [low + (high - low) * golden_fractions(1)[0] for low, high in map(finite_part, bounds.tolist())]
    for condition in residuals_of(form.conditions, form.params):
        orders = [sum(term.orders) for term in condition.terms]
        axis = face_axis(condition.terms)
        if sorted(orders) == [0, 1] and axis not in (None, time_axis):
            coefficients = condition.partials(inside, [0.0, 0.0])
            leak = finite_or_zero(abs(np.divide(coefficients[orders.index(0)], coefficients[orders.index(1)])))
            choices.append(np.where(np.arange(len(bounds)) == axis, np.sqrt(leak * varying), uniform))
    return np.unique(choices, axis=0)


def extreme_states(values: Float[np.ndarray, "samples unknowns"]) -> States:
    """The least and the greatest `values` of a rough solution, with zero for any that may be only its error."""
    extremes = np.stack([values.min(axis=0), values.max(axis=0)])
    return np.where(abs(extremes) > _NEGLIGIBLE * abs(extremes).max(axis=0), extremes, 0.0)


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
