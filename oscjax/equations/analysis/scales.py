"""A problem's characteristic scales, read off before it is solved: its unknowns' sizes, its terms', and its rates."""

import itertools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Parameters, Scalar, finite_or_zero, namespace
from oscjax.core.compiling import jit_for_host
from oscjax.equations.analysis.forms import Form, Relation
from oscjax.equations.analysis.jacobians import linearize_terms
from oscjax.equations.analysis.programs import Program

Points = Float[np.ndarray, "points axes"]
PerAxis = Float[np.ndarray, " axes"]
PerUnknown = Float[AnyArray, " unknowns"]

_NEGLIGIBLE_SIZE = 1e-12  # Of an unknown's offset: a spread below this is rounding error.
_MIN_LAYER_RATIO = 50.0  # A mode that decays over less than an axis's length divided by this makes a boundary layer.


class Scales(NamedTuple):
    """Typical values.

    Attributes:
        offset: Each unknown is about `offset` ± `size`.
        equation: The size of each equation's terms together, and `equation_terms` of each by itself.
        conditions: The size of each condition's terms.
        radians: How far an ODE's fastest free motion turns, or decays, over half of the domain.
    """

    offset: PerUnknown
    size: PerUnknown
    equation: Float[AnyArray, " equations"]
    conditions: Float[AnyArray, " conditions"]
    equation_terms: Float[AnyArray, "equations terms"] | None = None
    radians: Scalar = 0.0


def scales_of(
    form: Form,
    points: Points,
    half_lengths: PerAxis,
    measured: Float[AnyArray, "rows unknowns"],
    condition_points: Points | None = None,
) -> Scales:
    """Scales from the values that the conditions and the `measured` data name, and from the forcing at `points`.

    The conditions are taken at `condition_points`, if those are given. The parameters may be traced.
    """
    on_conditions = points if condition_points is None else condition_points
    with np.errstate(all="ignore"):
        offset, spread = _named_values(form, on_conditions, measured)
        size = spread
        for relation, where in ((form.equation, points), (form.conditions, on_conditions)):
            forced = _forced_sizes(form, relation, where, half_lengths, offset)
            size = namespace(size, forced).maximum(size, forced)
        xp = namespace(size)
        substitute = xp.where(offset != 0, abs(offset), xp.where(size.max() > 0, size.max(), 1.0))
        size = xp.where(size > _NEGLIGIBLE_SIZE * abs(offset), size, substitute)

        def term_sizes(relation: Relation, where: Points, size: PerUnknown) -> Float[AnyArray, "residuals terms"]:
            values = _term_values(relation, offset, size / 2, half_lengths)
            _, jacobians = linearized(relation, where, values, form.params)
            return _typical(jacobians) * _term_values(relation, 0 * offset, size, half_lengths)[None]

        equation = term_sizes(form.equation, points, size)
        if (is_multiplier := _multipliers(form)).any():
            size = xp.where(is_multiplier & (spread == 0), size * _balancing_factors(form, equation), size)
            equation = term_sizes(form.equation, points, size)
        conditions = term_sizes(form.conditions, on_conditions, size)
        radians = _fastest_rate(form, equation) if len(half_lengths) == 1 else 0.0
    return Scales(offset, size, _total_or_one(equation), _total_or_one(conditions), equation, radians)


def layer_widths(form: Form, bounds: Float[np.ndarray, "axes 2"], scales: Scales) -> Float[np.ndarray, "axes 2"]:
    """For a steady problem, the width of the boundary layer that each face may have; infinity where there is none.

    With coefficients frozen at the middle of a face, the equation has modes exp(λx) along the axis. One that decays
    into the domain, and faster than it turns, makes a layer of width 1/|λ|.
    """
    widths = np.full(bounds.shape, np.inf)
    half_lengths = np.ptp(bounds, axis=1) / 2
    for axis, end in np.ndindex(bounds.shape):
        point = bounds.mean(axis=1)
        point[axis] = bounds[axis, end]
        outward = 1 if end else -1
        for deviation in (-scales.size, scales.size):  # Where the equation is nonlinear, the side depends on a sign.
            values = _term_values(form.equation, scales.offset + deviation, 0 * deviation, half_lengths)
            _, jacobians = linearized(form.equation, point[None], values, form.params)
            for rate in _characteristic_roots(form, finite_or_zero(jacobians[0]), axis):
                is_thin = abs(rate) * 2 * half_lengths[axis] > _MIN_LAYER_RATIO
                if is_thin and outward * rate.real > abs(rate.imag) / 2:
                    widths[axis, end] = min(widths[axis, end], 1 / abs(rate))
    return widths


def _characteristic_roots(form: Form, jacobian: Float[np.ndarray, "equations terms"], axis: int) -> list[complex]:
    """The roots of each equation's characteristic polynomial along `axis`, for each unknown by itself."""
    roots: list[complex] = []
    for row, unknown in itertools.product(jacobian, range(len(form.orders))):
        coefficients = np.zeros(form.orders[unknown][axis] + 1)
        for term, coefficient in zip(form.equation.terms, row, strict=True):
            if term.unknown == unknown and sum(term.orders) == term.orders[axis]:
                coefficients[term.orders[axis]] = coefficient
        roots += np.roots(coefficients[::-1]).astype(complex).tolist()
    return roots


def _named_values(
    form: Form, points: Points, measured: Float[AnyArray, "rows unknowns"]
) -> tuple[PerUnknown, PerUnknown]:
    """The middle and the half-width of the values that Dirichlet conditions and data give each unknown."""
    conditions = form.conditions
    residuals, jacobians = linearized(conditions, points, np.zeros(len(conditions.terms)), form.params)
    xp = namespace(residuals, measured)
    named = [[column] for column in measured.T]
    for row, (first, *others) in enumerate(conditions.uses):
        term = conditions.terms[first]
        if not others and not any(term.orders):
            named[term.unknown].append(-residuals[:, row] / jacobians[:, row, first])

    def ends(parts: list[AnyArray]) -> AnyArray:
        values = xp.concatenate(parts)
        is_known = xp.isfinite(values)
        lowest = xp.min(values, where=is_known, initial=np.inf)
        highest = xp.max(values, where=is_known, initial=-np.inf)
        return finite_or_zero(xp.stack([lowest, highest]))

    low, high = xp.stack([ends(parts) for parts in named], axis=1)
    return (low + high) / 2, (high - low) / 2


def _forced_sizes(
    form: Form, relation: Relation, points: Points, half_lengths: PerAxis, offset: PerUnknown
) -> PerUnknown:
    """How far each unknown must move: the residual that constants leave, over how strongly that unknown acts on it."""
    count = len(form.orders)
    residuals, jacobians = linearized(
        relation, points, _term_values(relation, offset, 0 * offset, half_lengths), form.params
    )
    xp = namespace(residuals)
    unit_values = _term_values(relation, np.zeros(count), np.ones(count), half_lengths)
    term_owner = np.equal.outer([term.unknown for term in relation.terms], np.arange(count))
    influence = (_typical(jacobians) * unit_values[None]) @ term_owner.astype(float)

    # Each residual moves the unknown of which it has the highest derivative.
    leading = [max((relation.terms[use] for use in uses), key=lambda term: sum(term.orders)) for uses in relation.uses]
    is_moved = np.equal.outer([term.unknown for term in leading], np.arange(count))
    movements = finite_or_zero(_typical(residuals)[:, None] / influence)
    return xp.max(xp.where(is_moved, movements, 0), axis=0, initial=0)


def _multipliers(form: Form) -> np.ndarray:
    """In a PDE, which unknowns have the highest derivative of no equation, as a flow's pressure has not."""
    terms = form.equation.terms
    leading = set()
    for uses in form.equation.uses:
        highest = max(sum(terms[use].orders) for use in uses)
        leading |= {terms[use].unknown for use in uses if sum(terms[use].orders) == highest}
    return np.array([len(orders) > 1 and unknown not in leading for unknown, orders in enumerate(form.orders)])


def _balancing_factors(form: Form, term_sizes: Float[AnyArray, "equations terms"]) -> PerUnknown:
    """By how much each unknown must grow until its terms are as large as the largest other, in some equation."""
    xp = namespace(term_sizes)
    is_own = np.equal.outer([term.unknown for term in form.equation.terms], np.arange(len(form.orders)))
    own = xp.where(is_own[None], term_sizes[:, :, None], 0).max(axis=1)
    others = xp.where(is_own[None], 0, term_sizes[:, :, None]).max(axis=1)
    factors = xp.where((own > 0) & (others > 0), others / own, np.inf).min(axis=0)
    return xp.where(xp.isfinite(factors), factors, 1)


def _fastest_rate(form: Form, term_sizes: Float[AnyArray, "equations terms"]) -> Scalar:
    """The largest rate at which an equation's highest derivative balances a lower one, from their sizes at rate 1."""
    xp = namespace(term_sizes)
    orders = np.array([term.orders[0] for term in form.equation.terms])
    rates = [xp.zeros(())]
    for sizes, uses in zip(term_sizes, form.equation.uses, strict=True):
        highest = orders[list(uses)].max()
        by_order = [xp.sum(sizes * (orders == order)) for order in range(highest + 1)]
        rates += [(by_order[order] / by_order[highest]) ** (1 / (highest - order)) for order in range(highest)]
    return finite_or_zero(xp.stack(rates)).max()


def _term_values(
    relation: Relation, offset: PerUnknown, size: PerUnknown, half_lengths: PerAxis
) -> Float[AnyArray, " terms"]:
    """Each term's value for unknowns that are `size` from `offset`, and change by as much over `half_lengths`."""
    unknowns = np.array([term.unknown for term in relation.terms], int)
    orders = np.array([term.orders for term in relation.terms]).reshape(len(unknowns), len(half_lengths))
    return size[unknowns] / np.prod(half_lengths**orders, axis=1) + offset[unknowns] * ~orders.any(axis=1)


def _typical(values: Float[AnyArray, "points ..."]) -> Float[AnyArray, "..."]:
    """The mean magnitude over the points, which a singular coefficient does not sway as it would the largest."""
    return abs(finite_or_zero(values)).mean(axis=0)


def _total_or_one(term_sizes: Float[AnyArray, "residuals terms"]) -> Float[AnyArray, " residuals"]:
    totals = term_sizes.sum(axis=1)
    return namespace(totals).where(totals > 0, totals, 1.0)


def linearized(
    relation: Relation, points: Points, values: Float[AnyArray, " terms"], params: Parameters
) -> tuple[Float[AnyArray, "points residuals"], Float[AnyArray, "points residuals terms"]]:
    """A relation's residuals at `points` where its terms have the same `values` everywhere, and their Jacobians."""
    if not relation.uses:
        return np.zeros((len(points), 0)), np.zeros((len(points), 0, 0))
    linearize = _at_points if precision.tracing() else _at_points_compiled
    return linearize(relation.program, dict(params), points, values)


def _at_points(program: Program, params: Parameters, points: Points, values: AnyArray) -> tuple[jax.Array, jax.Array]:
    return jax.vmap(lambda point: linearize_terms(program, params, point, values))(points)


_at_points_compiled = jit_for_host(_at_points, effort=0)
