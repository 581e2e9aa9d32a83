"""What is read off a problem before training: its scales, and the polynomials that make its conditions hard."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.equations.analysis.forms import Form, Relation
from oscjax.equations.analysis.programs import Program


class Scales(NamedTuple):
    """Typical values.

    Each unknown is about `offset` ± `size`. `equation` and `conditions` are the size of each residual's terms.
    `radians` is how far an ODE's fastest free motion turns, or decays, over half of the domain.
    """

    offset: np.ndarray
    size: np.ndarray
    equation: np.ndarray
    conditions: np.ndarray
    radians: float = 0.0


def scales_of(form: Form, points: np.ndarray, half: np.ndarray, measured: np.ndarray) -> Scales:
    """Scales from the values that the conditions and the data `[n, unknowns]` name, and from the forcing."""
    count = len(form.orders)
    seen = [list(column[np.isfinite(column)]) for column in measured.T]
    misses, slopes = _linearised(form.conditions, points, np.zeros(len(form.conditions.terms)), form.params)
    with np.errstate(all="ignore"):
        for row, uses in enumerate(form.conditions.uses):
            term = form.conditions.terms[uses[0]]
            if len(uses) == 1 and not any(term.orders):
                seen[term.unknown] += list(-misses[:, row] / slopes[:, row, uses[0]])
        ends = np.array([(min(v), max(v)) if (v := [x for x in all_ if np.isfinite(x)]) else (0, 0) for all_ in seen])
        offset, size = ends.mean(axis=1), np.ptp(ends, axis=1) / 2.0

        # What a constant leaves over, divided by how strongly an unknown acts on it, is how far that unknown moves.
        for relation in (form.equation, form.conditions):
            misses, slopes = _linearised(relation, points, _values(relation, offset, 0 * size, half), form.params)
            owners = np.equal.outer([term.unknown for term in relation.terms], np.arange(count))
            grip = (_typical(slopes) * _values(relation, np.zeros(count), np.ones(count), half)) @ owners
            for row, uses in enumerate(relation.uses):
                lead = max((relation.terms[use] for use in uses), key=lambda term: sum(term.orders)).unknown
                move = _typical(misses)[row] / grip[row, lead]
                size[lead] = max(size[lead], move if np.isfinite(move) else 0)
    size = np.where(size > 1e-12 * abs(offset), size, np.where(offset != 0, abs(offset), size.max() or 1.0))

    def parts(relation: Relation) -> np.ndarray:
        slopes = _linearised(relation, points, _values(relation, offset, size / 2, half), form.params)[1]
        return _typical(slopes) * _values(relation, 0 * offset, size, half)

    equation, conditions = parts(form.equation), parts(form.conditions)
    totals = [np.where(part.any(axis=1), part.sum(axis=1), 1.0) for part in (equation, conditions)]
    return Scales(offset, size, totals[0], totals[1], _radians(form, equation) if len(half) == 1 else 0.0)


def _radians(form: Form, parts: np.ndarray) -> float:
    """The rate at which each equation's highest derivative balances a lower one, given each term's size at rate 1."""
    orders = np.array([term.orders[0] for term in form.equation.terms])
    rates = [0.0]
    for row in parts @ np.equal.outer(orders, np.arange(orders.max() + 1)):
        *lower, top = np.trim_zeros(row, "b") if row.any() else [1.0]
        rates += [(part / top) ** (1 / (len(lower) - order)) for order, part in enumerate(lower)]
    return max(rates)


def hard_fields(form: Form, points: np.ndarray, middle: np.ndarray, half: np.ndarray) -> dict[str, Any] | None:
    """A `Trial`'s rows, polynomials and roots, or None if some condition is not on one axis's faces.

    The conditions are taken to be linear with constant coefficients. The caller checks that the result meets them.
    """
    terms, unknowns = form.conditions.terms, len(form.orders)
    fixed = [
        {axis for use in uses for axis, x in enumerate(terms[use].point) if x is not None}
        for uses in form.conditions.uses
    ]
    slopes = _linearised(form.conditions, points, np.zeros(len(terms)), form.params)[1][0]
    if any(len(axes) != 1 for axes in fixed) or not np.isfinite(slopes).all():
        return None
    all_rows, polynomials, roots = [], [], []
    for axis in range(len(half)):
        rows = [row for row, axes in enumerate(fixed) if axes == {axis}]
        powers = np.eye(1 + len(rows) + max((term.orders[axis] for term in terms), default=0))
        effect = np.zeros((len(terms), len(powers), unknowns))  # Of each power, added to each unknown, on each term.
        for index, term in enumerate(terms):
            if (x := term.point[axis]) is not None:
                derivatives = np.polynomial.polynomial.polyder(powers, term.orders[axis], 1 / half[axis])
                effect[index, :, term.unknown] = np.polynomial.polynomial.polyval(
                    (x - middle[axis]) / half[axis], derivatives
                )
        matrix = slopes[rows] @ effect.reshape(len(terms), len(powers) * unknowns)
        chosen = _first_independent(matrix)
        if len(chosen) < len(rows):
            return None
        coefficients = np.zeros((max(chosen, default=0) // unknowns + 1, unknowns, len(rows)))
        coefficients[np.divmod(np.array(chosen, int), unknowns)] = -np.linalg.inv(matrix[:, chosen])
        all_rows.append(tuple(rows))
        polynomials.append(coefficients[::-1])
        roots.append((np.array(_roots(form, rows, axis)) - middle[axis]) / half[axis])
    return {"rows": tuple(all_rows), "polynomials": tuple(polynomials), "roots": tuple(roots)}


def _roots(form: Form, rows: Sequence[int], axis: int) -> list[float]:
    """The roots of an F that vanishes just as the conditions `rows` ask of every unknown, if there is such an F."""
    uses = [form.conditions.uses[row] for row in rows]
    if len(form.orders[0]) == 1 or any(len(use) > 1 for use in uses):  # On one axis, correcting N costs nothing.
        return []
    terms = [form.conditions.terms[use] for (use,) in uses]
    given = {(term.unknown, term.point[axis], term.orders[axis]) for term in terms}
    places: list[Any] = sorted(term.point[axis] or 0.0 for term in terms if term.unknown == 0)
    wanted = {(u, x, order) for u in range(len(form.orders)) for x in places for order in range(places.count(x))}
    return places if given == wanted else []


def _first_independent(matrix: np.ndarray) -> list[int]:
    """The earliest columns that span the rest."""
    rows = matrix / np.maximum(abs(matrix).max(axis=1, keepdims=True), 1e-300)
    chosen: list[int] = []
    for column in range(rows.shape[1]):
        if len(chosen) < len(rows) and np.linalg.matrix_rank(rows[:, [*chosen, column]], 1e-9) > len(chosen):
            chosen.append(column)
    return chosen


def _values(relation: Relation, offset: np.ndarray, size: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Each term's value for unknowns that are `size` from `offset`, and change by as much over `half`."""
    return np.array(
        [
            size[unknown] / np.prod(half**orders) + (0 if any(orders) else offset[unknown])
            for unknown, orders, _ in relation.terms
        ]
    )


def _typical(values: np.ndarray) -> np.ndarray:
    """The mean magnitude over the first axis, which a singular coefficient does not sway as it would the largest."""
    return np.where(np.isfinite(values), abs(values), 0).mean(axis=0)


def _linearised(
    relation: Relation, points: np.ndarray, values: np.ndarray, params: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The residuals `[points, rows]` where the terms have `values`, and their slopes `[points, rows, terms]`."""
    if not relation.uses:
        return np.zeros((len(points), 0)), np.zeros((len(points), 0, 0))
    slopes, misses = _slopes(relation.program, points, values, params)
    return np.asarray(misses), np.asarray(slopes)


@jax.jit
def _slopes(program: Program, points: jax.Array, values: jax.Array, params: Mapping[str, Any]) -> Sequence[jax.Array]:
    def residuals(values: jax.Array, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        rows = jnp.stack(program(list(point), list(values), params))
        return rows, rows

    return jax.vmap(jax.jacfwd(residuals, has_aux=True), (None, 0))(values, points)
