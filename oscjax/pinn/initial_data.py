"""Finding where a diffusion's initial values are singular. See `singularities`."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import Scalar
from oscjax.core.compiling import jit_for_host
from oscjax.equations.analysis.forms import Form, Term
from oscjax.equations.analysis.structure import condition_terms, face_axis, fixed_coordinates
from oscjax.pinn import windows
from oscjax.pinn.landmarks import switches_of
from oscjax.pinn.losses import Loss
from oscjax.pinn.operators import Function
from oscjax.pinn.points import Points, spread
from oscjax.pinn.singularities import Singularities

_PROBES = 16  # Points along a corner at which the initial values are held against the boundary conditions.
_AGREES = 1e-9  # A scaled residual below this is rounding error.
_MAX_PLACES = 6  # Each adds two outputs, and a step costs the cube of the weights. More are mostly a table's knots.


def singularities_of(loss: Loss, form: Form, is_periodic: Sequence[bool]) -> Singularities | None:
    """Those of a loss with soft conditions, or None if it has none or is no diffusion. `is_periodic` is by axis."""
    initial_rows = _initial_rows(loss, form)
    diffusing = list(_diffusing(loss)) if initial_rows else []
    if not diffusing:
        return None
    assert loss.time is not None
    start = windows.initial_time(loss)
    probes = np.array(spread(loss.bounds, _PROBES))
    probes[:, loss.time] = start
    residuals = _conditions_on_initial_values(loss, initial_rows, probes)
    is_broken = ~(abs(residuals).max(axis=0) < _AGREES)
    suspects = {term for terms, flag in zip(condition_terms(form), is_broken, strict=True) if flag for term in terms}
    # Of u(0) = u(1) = 0, the first half may hold and the second not. Then both ends disagree with the initial values.
    broken = [terms for terms in condition_terms(form) if not suspects.isdisjoint(terms)]

    candidates = []
    for unknown, axis in diffusing:
        places = set(switches_of(form, initial_rows[unknown], loss.bounds, axis).tolist())
        for terms in broken:
            if face_axis(terms) == axis and any(term.unknown == unknown for term in terms):
                places |= fixed_coordinates(terms, axis)
        if is_periodic[axis]:
            low, high = loss.bounds[axis].tolist()
            places = {low if place == high else place for place in places}
        candidates += [(unknown, axis, place) for place in sorted(places)]
    if not 0 < len(candidates) <= _MAX_PLACES:
        return None

    diffusivities = _diffusivities(loss, initial_rows, candidates)
    found = {
        (axis, place, diffusivity)
        for (_, axis, place), diffusivity in zip(candidates, diffusivities, strict=True)
        if 0 < diffusivity < np.inf
    }
    if not found:
        return None
    axes, coordinates, diffusivities = zip(*sorted(found), strict=True)
    return Singularities(
        time=loss.time,
        start=np.float64(start),
        axes=axes,
        is_periodic=tuple(is_periodic[axis] for axis in axes),
        places=np.array(coordinates),
        halves=np.ptp(loss.bounds, axis=1)[list(axes)] / 2,
        diffusivities=np.array(diffusivities),
    )


def _initial_rows(loss: Loss, form: Form) -> tuple[int, ...]:
    """For each unknown, the condition that gives its initial value; empty unless every unknown has one."""
    if not windows.starts_at_an_end(loss):
        return ()
    rows = {
        terms[0].unknown: row
        for row, terms in enumerate(condition_terms(form))
        if face_axis(terms) == loss.time and len(terms) == 1 and not any(terms[0].orders)
    }
    return tuple(rows[unknown] for unknown in sorted(rows)) if len(rows) == len(loss.unknowns) else ()


def _diffusing(loss: Loss) -> Iterator[tuple[int, int]]:
    """The unknowns of first order in time, each with every axis along which it is of second order."""
    assert loss.time is not None
    for unknown, orders in enumerate(loss.orders):
        if orders[loss.time] == 1:
            yield from ((unknown, axis) for axis, order in enumerate(orders) if order == 2)


def _diffusivities(
    loss: Loss, initial_rows: tuple[int, ...], candidates: Sequence[tuple[int, int, float]]
) -> Sequence[float]:
    """At each (unknown, axis, place), D of u_t = D u_xx + ... in the linearised equation, with t as it evolves."""
    assert loss.time is not None
    start = windows.initial_time(loss)
    direction = 1 if start == loss.bounds[loss.time, 0] else -1
    points = np.tile(loss.bounds.mean(axis=1), (len(candidates), 1))
    points[:, loss.time] = start
    for point, (_, axis, place) in zip(points, candidates, strict=True):
        point[axis] = place

    def column(jacobian: np.ndarray, unknown: int, axis: int, order: int) -> np.ndarray:
        orders = tuple(order if other == axis else 0 for other in range(len(loss.axes)))
        term = Term(unknown, orders, (None,) * len(loss.axes))
        return jacobian[:, [each == term for each in loss.equation.terms]].sum(axis=1)

    found = []
    for jacobian, (unknown, axis, _) in zip(_linearized_at_start(loss, initial_rows, points), candidates, strict=True):
        by_rate = column(jacobian, unknown, loss.time, 1)
        by_curvature = column(jacobian, unknown, axis, 2)
        own_equation = abs(by_rate).argmax()
        found.append(float(-direction * by_curvature[own_equation] / by_rate[own_equation]))
    return found


def _initial_values(loss: Loss, initial_rows: tuple[int, ...]) -> Function:
    """The initial values as a function that stays the same in time. Their conditions are taken to be linear."""
    conditions = loss.conditions.only(initial_rows)
    params = loss.arguments({"constants": {}})

    def function(*point: Scalar) -> jax.Array:
        def residuals(value: float) -> jax.Array:
            return conditions.of_values([jnp.asarray(value, float)] * len(conditions.terms), jnp.stack(point), params)

        at_zero, slopes = jax.jvp(residuals, (0.0,), (1.0,))
        return -at_zero / slopes

    return function


def _condition_residuals(loss: Loss, initial_rows: tuple[int, ...], points: Points) -> Float[jax.Array, "points rows"]:
    function = _initial_values(loss, initial_rows)
    params = loss.arguments({"constants": {}})
    return jax.vmap(lambda point: loss.condition_factors * loss.conditions(function, point, params))(points)


def _equation_jacobians(
    loss: Loss, initial_rows: tuple[int, ...], points: Points
) -> Float[jax.Array, "points equations terms"]:
    function = _initial_values(loss, initial_rows)
    params = loss.arguments({"constants": {}})
    return jax.vmap(lambda point: loss.equation.jacobian(function, point, params))(points)


_conditions_on_initial_values = jit_for_host(_condition_residuals, static=(1,))
_linearized_at_start = jit_for_host(_equation_jacobians, static=(1,))
