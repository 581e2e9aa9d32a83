"""The eigenvalues of largest magnitude of a linear map, by the block Arnoldi method (Saad, Numerical Methods for Large
Eigenvalue Problems, section 6.5).

A Krylov space holds only as many copies of a repeated eigenvalue as it has starting vectors. So whenever some
eigenvalue is found that often, the search starts again with twice as many.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Inexact
from scipy import linalg

from oscjax.dynamics.eigenvalues.pencil import Vectors
from oscjax.solvers.pde import Breakdown, Budget

_CONVERGED = 1e-12  # A Ritz pair's residual, relative to its value.
_SAME_VALUE = 1e-5  # Relatively closer values may hide one another for many steps.
_COLUMNS_PER_VALUE = 4  # A basis with fewer never has them all, so it is not examined.
_GROWTH_BETWEEN_CHECKS = 1.25
_MAX_STEPS = 60  # Beyond those columns. Only a cluster, such as the edge of a continuum, needs more.
_MAX_BASIS_ENTRIES = 150_000_000  # 1.2 GB.

_WORK_PER_PROJECTION_ENTRY = 1e-9
WORK_PER_EIGENPROBLEM_CUBED = 2e-9


class RitzPairs(NamedTuple):
    """Approximate eigenpairs, with the norm of each one's residual."""

    values: Inexact[np.ndarray, " count"]
    vectors: Vectors
    residuals: Float[np.ndarray, " count"]


def all_pairs(operator: Callable[[Vectors], Vectors], size: int, budget: Budget) -> RitzPairs:
    """By the QR algorithm on the map's whole matrix, for a small one."""
    budget.spend(WORK_PER_EIGENPROBLEM_CUBED * size**3)
    values, vectors = np.linalg.eig(operator(np.eye(size)))
    return RitzPairs(values, vectors, np.zeros(size))


def dominant_pairs(
    operator: Callable[[Vectors], Vectors], size: int, count: int, width: int, budget: Budget
) -> RitzPairs:
    """The `count` largest, with a first block of `width` random vectors. They may not all have converged."""
    while True:
        pairs = _block_arnoldi(operator, size, count, width, budget)
        values = pairs.values[pairs.residuals <= _SAME_VALUE * np.abs(pairs.values)]
        copies = (np.abs(values[:, None] - values) <= _SAME_VALUE * np.abs(values)).sum(axis=0)
        if copies.max(initial=0) < width or width >= count:
            return pairs
        width *= 2


def _block_arnoldi(
    operator: Callable[[Vectors], Vectors], size: int, count: int, width: int, budget: Budget
) -> RitzPairs:
    next_check = _COLUMNS_PER_VALUE * count
    most_columns = min(next_check + _MAX_STEPS * width, size - width, _MAX_BASIS_ENTRIES // size) // width * width
    if most_columns < next_check:
        raise Breakdown("so many modes would need too much memory")
    start = operator(np.random.default_rng(0).normal(size=(size, width)))  # This leaves out the map's null space.
    basis = np.empty((size, most_columns + width), start.dtype, order="F")
    hessenberg = np.zeros((most_columns + width, most_columns), start.dtype)
    basis[:, :width] = _orthonormal(start)[0]

    for columns in range(width, most_columns + 1, width):
        budget.spend(_WORK_PER_PROJECTION_ENTRY * size * columns * width)
        last = slice(columns - width, columns)
        image = operator(np.ascontiguousarray(basis[:, last]))
        basis[:, columns : columns + width], hessenberg[: columns + width, last] = extended(basis[:, :columns], image)
        if columns >= next_check or columns == most_columns:
            next_check = int(_GROWTH_BETWEEN_CHECKS * columns)
            budget.spend(WORK_PER_EIGENPROBLEM_CUBED * columns**3)
            values, mixtures = np.linalg.eig(hessenberg[:columns, :columns])
            largest = np.argsort(-np.abs(values), kind="stable")[:count]
            residuals = np.linalg.norm(hessenberg[columns : columns + width, last] @ mixtures[last, largest], axis=0)
            if np.all(residuals <= _CONVERGED * np.abs(values[largest])):
                break
    return RitzPairs(values[largest], combined(basis[:, :columns], mixtures[:, largest]), residuals)


def combined(basis: Vectors, mixtures: np.ndarray) -> Vectors:
    """`basis @ mixtures`, without a complex copy of a real basis."""
    if not mixtures.imag.any():
        return basis @ mixtures.real
    return basis @ mixtures.real + 1j * (basis @ mixtures.imag)


def extended(basis: Vectors, image: Vectors) -> tuple[Vectors, Inexact[np.ndarray, "columns+width width"]]:
    """The next block of an orthonormal basis, and the coordinates of `image` in the longer basis.

    This is block Gram-Schmidt done twice, which stays orthogonal even where `image` adds fewer new directions.
    """
    first = (image.conj().T @ basis).conj().T
    block, first_triangle = _orthonormal(image - basis @ first)
    second = (block.conj().T @ basis).conj().T
    block, second_triangle = _orthonormal(block - basis @ second)
    return block, np.concatenate([first + second @ first_triangle, second_triangle @ first_triangle])


def _orthonormal(block: Vectors) -> tuple[Vectors, Inexact[np.ndarray, "width width"]]:
    return linalg.qr(block, mode="economic", check_finite=False)
