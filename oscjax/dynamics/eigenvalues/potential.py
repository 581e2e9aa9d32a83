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


def pure_derivative(problem: EigenProblem, unknown: int, axis: int, order: int) -> int | None:
    """Which of the equations' terms is this derivative along one axis alone, if any is."""
    for index, term in enumerate(problem.form.equation.terms):
        if term.unknown == unknown and term.orders[axis] == sum(term.orders) == order:
            return index
    return None


def along_line(point: Sequence[float], axis: int, places: Float[np.ndarray, " places"]) -> list[Values]:
    """The coordinates of `places` on the line through `point` along `axis`, as `potentials` takes them."""
    return [places[:, None] if other == axis else np.full((1, 1), fixed) for other, fixed in enumerate(point)]
