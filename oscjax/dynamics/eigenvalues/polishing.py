"""Newton's method for one eigenpair, as nonlinear inverse iteration (Ruhe, Algorithms for the Nonlinear Eigenvalue
Problem, 1973).

It finishes the estimates of `contour`. It also wins back the digits that the QR algorithm loses on a matrix that is far
from normal, since the errors of LU are small in each entry, and not just in norm.
"""

import math

import numpy as np

from oscjax.core.arrays import EPS
from oscjax.dynamics.eigenvalues.inverses import SingularMatrix, lu_inverse
from oscjax.dynamics.eigenvalues.pencil import Pencil, coefficient
from oscjax.dynamics.eigenvalues.selection import Spectrum, relative_scales
from oscjax.solvers.pde import Budget

_MAX_STEPS = 6
_NEGLIGIBLE = 1e-12  # A step of this relative size is rounding error, or leaves an error of its square.
_ROUNDINGS = 16  # The least error that is claimed.
_OWN_NEIGHBOURHOOD = 0.25  # Of the distance to the next value. One that moves farther may have become that one.


def polished(pencil: Pencil, spectrum: Spectrum, scale: float, budget: Budget) -> Spectrum:
    """Each pair after Newton's method, with its last step as its error. `scale` is the size of a typical value."""
    values = spectrum.values.astype(complex)
    vectors = spectrum.vectors.astype(complex)
    errors = np.zeros(len(values))
    for index, estimate in enumerate(spectrum.values):
        size = max(abs(estimate), scale)
        values[index], vectors[:, index], step = _newton(pencil, estimate, vectors[:, index], size, budget)
        errors[index] = step + _ROUNDINGS * EPS * size
    return Spectrum(values, vectors, errors)


def with_polished_values(pencil: Pencil, spectrum: Spectrum, budget: Budget) -> Spectrum:
    """The same vectors, which for a repeated value Newton's method could make parallel, with better values."""
    better = polished(pencil, spectrum, relative_scales(spectrum.values).min(), budget)
    distances = np.abs(spectrum.values[:, None] - spectrum.values) + np.diag(np.full(len(spectrum.values), np.inf))
    is_own = np.abs(better.values - spectrum.values) < _OWN_NEIGHBOURHOOD * distances.min(axis=1)
    values = np.where(is_own, better.values, spectrum.values)
    return Spectrum(values, spectrum.vectors, np.where(is_own, better.errors, spectrum.errors))


def _newton(
    pencil: Pencil, value: complex, vector: np.ndarray, size: float, budget: Budget
) -> tuple[complex, np.ndarray, float]:
    step = complex(math.inf)
    for _ in range(_MAX_STEPS):
        series = pencil.expansion(value)
        if not all(np.isfinite(own).all() for own in series):
            return value, vector, math.inf
        try:
            solve = lu_inverse(pencil, coefficient(series, 0), budget)
        except SingularMatrix:
            return value, vector, 0.0
        image = solve(pencil.product(coefficient(series, 1), vector[:, None]))[:, 0]
        step = complex(np.vdot(vector, vector) / np.vdot(vector, image))
        value -= step
        vector = image * step
        if not abs(step) > _NEGLIGIBLE * size:
            break
    return value, vector, abs(step)
