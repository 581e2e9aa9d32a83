"""The choice between fast diagonalisation and sparse LU."""

from typing import NamedTuple

from oscjax.solvers.pde.budget import Budget
from oscjax.solvers.pde.collocation import CollocationSystem, Jacobian
from oscjax.solvers.pde.fast_diagonalization import fast_diagonalization_inverse
from oscjax.solvers.pde.grid import PerUnknown
from oscjax.solvers.pde.sparse_lu import Inverse, Shifts, sparse_lu_inverse


class Preconditioner(NamedTuple):
    """An inverse of the linearised equations, and whether it is the approximate one of fast diagonalisation."""

    solve: Inverse
    is_separable: bool


def preconditioner_for(
    system: CollocationSystem,
    jacobian: Jacobian,
    shifts: Shifts,
    scales: PerUnknown,
    budget: Budget,
    try_separable: bool,
) -> Preconditioner:
    """An inverse for the mean of `jacobian` over its columns. Raises `SingularJacobian` if there is none.

    Callers stop setting `try_separable` once fast diagonalisation has failed on their problem.
    """
    mean = [[partial.mean(axis=-1, keepdims=True) for partial in partials] for partials in jacobian]
    if try_separable:
        inverse = fast_diagonalization_inverse(system, mean, shifts, budget)
        if inverse is not None:
            return Preconditioner(inverse, is_separable=True)
    return Preconditioner(sparse_lu_inverse(system, mean, shifts, scales, budget), is_separable=False)
