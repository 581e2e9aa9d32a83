"""What the coefficients alone tell of the spectrum.

An equation a u^(m) + ... + c u + μ b u = 0 of even order m has the local wavenumber k with μ = ±|a/b| k^m - c/b. So
modes live where the *potential* -c/b is on the near side of μ, as in Schrödinger's equation, and decay elsewhere.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.dynamics.eigenvalues.statement import EigenProblem
from oscjax.equations.analysis.pointwise import Values

_MAX_DIPS = 100  # The lowest of a sampled potential's local minima that are looked at more closely...
_ZOOMS = 4  # ...so many times...
_ZOOM_POINTS = 33  # ...each 16 times closer.


class Potential(NamedTuple):
    """Of one unknown in one equation, at some points, for waves along one axis.

    Attributes:
        sign: 1 if the eigenvalue rises with the wavenumber, and -1 if it falls.
        height: The potential, times `sign`.
        mass: |b/a|.
        order: m.
    """

    sign: float
    height: Float[np.ndarray, "*points"]
    mass: Float[np.ndarray, "*points"]
    order: int


def potentials(problem: EigenProblem, coordinates: Sequence[Values], axis: int) -> Iterator[Potential]:
    """Those that the problem has. The `coordinates` have a last axis of length 1, which the results lack."""
    if problem.degree != 1:
        return
    equation = problem.form.equation
    without_eigenvalue, with_eigenvalue = problem.coefficients(equation, coordinates)
    for unknown, orders in enumerate(problem.form.orders):
        order = orders[axis]
        value = pure_derivative(problem, unknown, axis, 0)
        highest = pure_derivative(problem, unknown, axis, order)
        if not order or order % 2 or value is None or highest is None:
            continue
        for row in range(len(equation.uses)):
            weight = with_eigenvalue[row, ..., value]
            stiffness = (without_eigenvalue[row, ..., highest] / weight).real * -((-1) ** (order // 2))
            signs = np.sign(stiffness[np.isfinite(stiffness)])
            if signs.any() and signs.min() * signs.max() >= 0:
                sign = float(np.sign(signs.sum()))
                height = -sign * (without_eigenvalue[row, ..., value] / weight).real
                yield Potential(sign, height, 1 / np.abs(stiffness), order)


def allowed_places(
    problem: EigenProblem,
    point: Float[np.ndarray, " axes"],
    axis: int,
    places: Float[np.ndarray, " places"],
    values: np.ndarray,
) -> Float[np.ndarray, " allowed"]:
    """Where on a line a mode among `values` could live: some of `places`, and any narrow wells between them."""
    allowed = [np.zeros(0)]
    for index, potential in enumerate(potentials(problem, along_line(point, axis, places), axis)):
        level = np.max(potential.sign * values.real)
        heights = np.broadcast_to(potential.height, places.shape)
        allowed.append(places[heights < level])
        is_dip = (heights[1:-1] < heights[:-2]) & (heights[1:-1] <= heights[2:]) & (heights[1:-1] >= level)
        dips = np.flatnonzero(is_dip)[np.argsort(heights[1:-1][is_dip])[:_MAX_DIPS]]
        low, high = places[dips], places[dips + 2]
        for _ in range(_ZOOMS if len(dips) else 0):
            closer = np.linspace(low, high, _ZOOM_POINTS)
            found = list(potentials(problem, along_line(point, axis, closer.ravel()), axis))[index : index + 1]
            closer_heights = found[0].height.reshape(closer.shape) if found else np.full(closer.shape, np.inf)
            allowed.append(closer[closer_heights < level])
            lowest = np.clip(closer_heights.argmin(axis=0), 1, _ZOOM_POINTS - 2)
            low, high = np.take_along_axis(closer, np.stack([lowest - 1, lowest + 1]), axis=0)
    return np.concatenate(allowed)


def drift(problem: EigenProblem, places: Float[np.ndarray, " places"]) -> Float[np.ndarray, " places"]:
    """b/(2a) for one equation a y'' + b y' + ... along one axis, and zero for any other problem.

    By Liouville's transformation, y times the exponential of its integral solves an equation without y'.
    """
    slope = pure_derivative(problem, 0, 0, 1)
    if problem.form.orders != ((2,),) or slope is None:
        return np.zeros(len(places))
    coefficients = problem.coefficients(problem.form.equation, [places[:, None]])[0, 0]
    ratios = coefficients[:, slope] / coefficients[:, pure_derivative(problem, 0, 0, 2)]
    return np.broadcast_to(ratios.real / 2, places.shape)


def liouville_factors(problem: EigenProblem, places: Float[np.ndarray, " places"]) -> Float[np.ndarray, " places"]:
    """The exponential of the integral of the `drift` at rising places, with a peak of 1."""
    rates = drift(problem, places)
    exponents = np.cumsum(np.r_[0, np.diff(places) * (rates[1:] + rates[:-1]) / 2])
    return np.exp(exponents - exponents.max())


def pure_derivative(problem: EigenProblem, unknown: int, axis: int, order: int) -> int | None:
    """Which of the equations' terms is this derivative along one axis alone, if any is."""
    for index, term in enumerate(problem.form.equation.terms):
        if term.unknown == unknown and term.orders[axis] == sum(term.orders) == order:
            return index
    return None


def along_line(point: Float[np.ndarray, " axes"], axis: int, places: Float[np.ndarray, " places"]) -> list[Values]:
    """The coordinates of `places` on the line through `point` along `axis`, as `potentials` takes them."""
    return [places[:, None] if other == axis else np.full((1, 1), fixed) for other, fixed in enumerate(point)]
