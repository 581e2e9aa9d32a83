"""The polynomials with which a trial solution meets its conditions exactly. See `trials`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.polynomial import polynomial

from oscjax.equations.analysis.forms import Form, Term
from oscjax.equations.analysis.scales import linearized
from oscjax.equations.analysis.structure import condition_terms, face_axis
from oscjax.pinn.trials import Trial

_RANK_TOLERANCE = 1e-9  # Conditions that are this near to dependent would need huge polynomials.


def with_conditions_built_in(trial: Trial, form: Form, points: Float[np.ndarray, "points axes"]) -> Trial | None:
    """`trial` with its rows, polynomials and roots, or None if the conditions are dependent or not all on faces.

    They are taken to be linear with constant coefficients. The caller checks that the result meets them.
    """
    terms = form.conditions.terms
    faces = [face_axis(own) for own in condition_terms(form)]
    coefficients = linearized(form.conditions, points, np.zeros(len(terms)), form.params)[1][0]
    if None in faces or not np.isfinite(coefficients).all():
        return None

    fields: dict[str, Any] = {"rows": (), "polynomials": (), "roots": ()}
    for axis, (middle, half) in enumerate(zip(trial.middle, trial.half, strict=True)):
        rows = tuple(row for row, face in enumerate(faces) if face == axis)
        cancelling = _cancelling_polynomial(coefficients[list(rows)], terms, len(form.orders), axis, middle, half)
        if cancelling is None:
            return None
        fields["rows"] += (rows,)
        fields["polynomials"] += (cancelling,)
        fields["roots"] += ((np.array(_vanishing_roots(form, rows, axis)) - middle) / half,)
    return trial.replace(**fields)


def _cancelling_polynomial(
    coefficients: Float[np.ndarray, "rows terms"],
    terms: Sequence[Term],
    unknowns: int,
    axis: int,
    middle: float,
    half: float,
) -> Float[np.ndarray, "powers unknowns rows"] | None:
    """For each condition, the lowest polynomials that change its residual by -1 and the others' by nothing."""
    rows = len(coefficients)
    powers = np.eye(1 + rows + max(term.orders[axis] for term in terms))
    effects = np.zeros((len(terms), len(powers), unknowns))  # Of each power, added to each unknown, on each term.
    for index, term in enumerate(terms):
        if (place := term.point[axis]) is not None:
            derivatives = polynomial.polyder(powers, term.orders[axis], 1 / half)
            effects[index, :, term.unknown] = polynomial.polyval((place - middle) / half, derivatives)
    matrix = coefficients @ effects.reshape(len(terms), -1)

    chosen = _first_independent_columns(matrix)
    if len(chosen) < rows:
        return None
    degree = max(chosen, default=0) // unknowns
    cancelling = np.zeros((degree + 1, unknowns, rows))
    cancelling[np.divmod(np.array(chosen, int), unknowns)] = -np.linalg.inv(matrix[:, chosen])
    return cancelling[::-1]


def _vanishing_roots(form: Form, rows: Sequence[int], axis: int) -> list[float]:
    """The roots of an F that vanishes just as the conditions `rows` ask of every unknown, if there is such an F."""
    by_row = [condition_terms(form)[row] for row in rows]
    has_one_axis = len(form.orders[0]) == 1  # Then correcting the network itself costs nothing.
    if has_one_axis or any(len(terms) > 1 for terms in by_row):
        return []
    given = {(term.unknown, term.point[axis], term.orders[axis]) for (term,) in by_row}
    roots = sorted(term.point[axis] or 0.0 for (term,) in by_row if term.unknown == 0)
    vanishing = {
        (unknown, root, order)
        for unknown in range(len(form.orders))
        for root in roots
        for order in range(roots.count(root))
    }
    return roots if given == vanishing else []


def _first_independent_columns(matrix: Float[np.ndarray, "rows columns"]) -> list[int]:
    """The earliest columns that span the rest."""
    scaled = matrix / np.maximum(abs(matrix).max(axis=1, keepdims=True), np.finfo(float).tiny)
    chosen: list[int] = []
    for column in range(scaled.shape[1]):
        if len(chosen) == len(scaled):
            break
        if np.linalg.matrix_rank(scaled[:, [*chosen, column]], _RANK_TOLERANCE) > len(chosen):
            chosen.append(column)
    return chosen
