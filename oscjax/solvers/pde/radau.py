"""The tables of Radau IIA collocation (Hairer and Wanner II, sections IV.5 and IV.8).

With s stages the solution over a step is a polynomial of degree s in time, and its last value is of order 2s - 1. The
method is L-stable. Its unknowns are the *increments* from the step's start to each stage, which keep their digits in a
tiny step.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from oscjax.numerics import chebyshev
from oscjax.numerics.quadrature import radau_nodes


class RadauTables(NamedTuple):
    """For a step of size 1. Each matrix multiplies a row of stages from the right.

    Attributes:
        fractions: The stages' times, from just above 0 to 1.
        differentiation: From increments to time derivatives: the inverse of the Butcher matrix, transposed.
        eigenvalues: One of each conjugate pair of its eigenvalues. Each needs one complex linear solve.
        to_eigenbasis: From real stages to the amplitudes of those eigenvectors.
        from_eigenbasis: The reverse, once the real part is taken.
        to_series: From increments to their Chebyshev coefficients.
        to_algebraic_series: The same for an unknown with no time derivative, whose increment at the start is not zero.
    """

    fractions: Float[np.ndarray, " stages"]
    differentiation: Float[np.ndarray, "stages stages"]
    eigenvalues: Complex[np.ndarray, " pairs"]
    to_eigenbasis: Complex[np.ndarray, "stages pairs"]
    from_eigenbasis: Complex[np.ndarray, "pairs stages"]
    to_series: Float[np.ndarray, "stages stages+1"]
    to_algebraic_series: Float[np.ndarray, "stages stages+1"]


@functools.cache
def radau_tables(stages: int) -> RadauTables:
    """The method with an even number of stages, for which no eigenvalue is real."""
    nodes = radau_nodes(stages)
    to_series = chebyshev.interpolation(np.r_[-1, nodes])[:, 1:]
    to_algebraic_series = np.pad(chebyshev.interpolation(nodes), ((0, 1), (0, 0)))
    differentiation = 2 * chebyshev.vandermonde(nodes, stages + 1, order=1) @ to_series

    eigenvalues, eigenvectors = np.linalg.eig(differentiation)
    is_upper = eigenvalues.imag > 0
    vectors = eigenvectors[:, is_upper]
    real_basis = np.column_stack([vectors.real, -vectors.imag])
    to_real_parts, to_imaginary_parts = np.split(np.linalg.inv(real_basis), 2)
    return RadauTables(
        fractions=(nodes + 1) / 2,
        differentiation=differentiation.T,
        eigenvalues=eigenvalues[is_upper],
        to_eigenbasis=(to_real_parts + 1j * to_imaginary_parts).T,
        from_eigenbasis=vectors.T,
        to_series=to_series.T,
        to_algebraic_series=to_algebraic_series.T,
    )
