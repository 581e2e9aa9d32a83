"""The uncertainty of a least-squares optimum."""

from typing import Any, NamedTuple

import numpy as np


class Covariance(NamedTuple):
    """`matrix` is `[..., n, n]`. `free` is `[..., n]`: the parameters that can move without changing the fit."""

    matrix: Any
    free: Any


def covariance(jacobian: Any, variance: Any = 1.0, rcond: float = 1e-10) -> Covariance:
    """variance · (JᵀJ)⁻¹ for a NumPy or JAX `jacobian`, `[..., rows, n]` with rows >= n, of weighted residuals.

    The columns are scaled to unit length first, so units do not matter. A direction whose singular value is then below
    `rcond` of the largest is left out of the matrix, and the parameters that take part in it are marked as free.

    >>> covariance(np.array([[1.0, 0.0], [1.0, 0.0], [0.0, 4.0]])).matrix.diagonal().round(4).tolist()
    [0.5, 0.0625]
    """
    xp = jacobian.__array_namespace__()
    norms = xp.linalg.norm(jacobian, axis=-2, keepdims=True)
    norms = xp.where(norms > 0, norms, 1.0)
    _, values, directions = xp.linalg.svd(jacobian / norms, full_matrices=False)
    kept = (values > rcond * values[..., :1])[..., None]
    root = xp.where(kept, directions / xp.where(kept, values[..., None], np.inf), 0.0) / norms
    matrix = xp.matrix_transpose(root) @ root
    spread = xp.broadcast_to(xp.asarray(variance), matrix.shape[:-2])[..., None, None]
    return Covariance(spread * matrix, xp.sum(xp.where(kept, 0.0, directions**2), axis=-2) > 1e-4)
