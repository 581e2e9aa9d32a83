"""The eigenvalues of largest magnitude of F z = θ G z, where G is roughly the identity, by the generalised Davidson
method (Morgan and Scott, 1986), in blocks and with thick restarts.

G is a matrix with a preconditioner applied. Arnoldi's method would have to invert it, by a dozen iterations for each of
its own steps. Here each step only adds the residuals to the basis. The block is as wide as the number of values wanted,
so it misses no copy of a repeated one.
"""

from collections.abc import Callable

import numpy as np

from oscjax.dynamics.eigenvalues.krylov import WORK_PER_EIGENPROBLEM_CUBED, RitzPairs, combined, extended
from oscjax.dynamics.eigenvalues.pencil import Vectors
from oscjax.solvers.pde import Budget

_CONVERGED = 1e-11  # A Ritz pair's residual, relative to its value.
_SPARE = 2  # Further vectors in each block. Without them the last value converges slowly if the next is close.
_KEPT_BLOCKS = 3  # At a restart...
_MAX_BLOCKS = 7  # ...which comes when the basis has so many.
_MAX_STEPS = 120  # With a preconditioner that needs more, LU is the better way.
_WORK_PER_BASIS_ENTRY = 2e-9


def preconditioned_pairs(
    operator: Callable[[Vectors], Vectors],
    near_identity: Callable[[Vectors], Vectors],
    size: int,
    count: int,
    budget: Budget,
) -> RitzPairs | None:
    """The `count` largest of a real pencil, or None if they do not converge."""
    width = count + _SPARE
    basis, f_basis, g_basis = np.zeros((3, size, 0))
    directions = operator(np.random.default_rng(0).normal(size=(size, width)))
    for _ in range(_MAX_STEPS):
        block, _ = extended(basis, directions)
        block = np.ascontiguousarray(block)
        basis = np.hstack([basis, block])
        f_basis = np.hstack([f_basis, operator(block)])
        g_basis = np.hstack([g_basis, near_identity(block)])
        columns = basis.shape[1]
        budget.spend(_WORK_PER_BASIS_ENTRY * basis.size * width + WORK_PER_EIGENPROBLEM_CUBED * columns**3)

        # Testing against G times the basis keeps the small pencil regular.
        values, mixtures = np.linalg.eig(np.linalg.solve(g_basis.T @ g_basis, g_basis.T @ f_basis))
        order = np.argsort(-np.abs(values), kind="stable")
        values = values[order]
        mixtures = mixtures[:, order]
        residuals = combined(f_basis, mixtures[:, :width]) - combined(g_basis, mixtures[:, :width] * values[:width])
        norms = np.linalg.norm(residuals, axis=0)
        is_open = norms > _CONVERGED * np.abs(values[:width])
        if not is_open[:count].any():
            return RitzPairs(values[:count], combined(basis, mixtures[:, :count]), norms[:count])

        directions = _real_span(values[:width], residuals / norms)[:, is_open]
        if columns + width > _MAX_BLOCKS * width:
            kept, _ = np.linalg.qr(_real_span(values, mixtures)[:, : _KEPT_BLOCKS * width])
            basis, f_basis, g_basis = (own @ kept for own in (basis, f_basis, g_basis))
    return None


def _real_span(values: np.ndarray, vectors: Vectors) -> Vectors:
    """Real vectors with the same span: for a conjugate pair, the real and the imaginary part."""
    return np.where(values.imag < 0, vectors.imag, vectors.real)
