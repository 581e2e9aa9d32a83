"""The eigenvalues of a long product of matrices, each to its own relative accuracy.

The product itself holds only its dominant eigenvalues: the others drown in its rounding errors. So the dominant
invariant subspace is carried through the factors, which makes each of them block triangular, and the trailing blocks
form a smaller product with the other eigenvalues. This builds a periodic Schur form (Bojanczyk, Golub and Van Dooren,
1992) block by block. For its use on Floquet multipliers see Lust (2001).
"""

import numpy as np
import scipy.linalg
from jaxtyping import Complex, Float

from oscjax.core.arrays import TINY

Factors = Float[np.ndarray, "factors n n"]

_DOMINANT_SHARE = 1e-3  # An eigenvalue of at least this share of the largest loses three digits at most.


def log_eigenvalues(factors: Factors, negligible: float = -np.inf) -> Complex[np.ndarray, " n"]:
    """The logarithms of the eigenvalues of `factors[-1] @ ... @ factors[0]`, which may themselves overflow.

    They are in order of falling real part. Those whose real part is below `negligible` may be wrong.

    >>> log_eigenvalues(np.tile([[2.0, 1.0], [1.0, 1.0]], (1000, 1, 1))).real.round(6).tolist()
    [962.42365, -962.42365]
    """
    if not factors.shape[1]:
        return np.zeros(0, complex)
    product, log_scale = _scaled_product(factors)
    eigenvalues = np.linalg.eigvals(product).astype(complex)
    eigenvalues = eigenvalues[np.argsort(-abs(eigenvalues), kind="stable")]
    moduli = abs(eigenvalues) + TINY
    logs = np.log(moduli) + log_scale + 1j * np.angle(eigenvalues)

    accurate = np.count_nonzero(moduli >= _DOMINANT_SHARE * moduli[0])
    if accurate == len(moduli) or logs[0].real + np.log(_DOMINANT_SHARE) < negligible:
        return logs
    dominant = 1 + np.argmax(moduli[:accurate] / moduli[1 : accurate + 1])  # The split is at the widest gap.
    cut = max(np.sqrt(moduli[dominant - 1] * moduli[dominant]), _DOMINANT_SHARE * moduli[dominant - 1])
    _, basis, dominant = scipy.linalg.schur(product, sort=lambda real, imaginary: np.hypot(real, imaginary) > cut)
    if not 0 < dominant < len(moduli):  # Rounding errors are all that is left of the product.
        return logs
    return np.append(logs[:dominant], log_eigenvalues(_trailing_blocks(factors, basis, dominant), negligible))


def _scaled_product(factors: Factors) -> tuple[Float[np.ndarray, "n n"], float]:
    """The product with a largest entry of 1, and the logarithm of the scale that was taken out. It goes by pairs."""
    log_scale = 0.0
    while True:
        scales = abs(factors).max(axis=(1, 2), keepdims=True) + TINY
        log_scale += np.log(scales).sum()
        factors = factors / scales
        if len(factors) == 1:
            return factors[0], log_scale
        paired = len(factors) // 2 * 2
        factors = np.concatenate([factors[1:paired:2] @ factors[:paired:2], factors[paired:]])


def _trailing_blocks(factors: Factors, basis: Float[np.ndarray, "n n"], dominant: int) -> Factors:
    """Each factor's action on what is orthogonal to the subspace that the first columns of `basis` begin."""
    bases = [basis]
    for factor in factors[:-1]:
        bases.append(np.linalg.qr(factor @ bases[-1][:, :dominant], mode="complete").Q)
    complements = np.array(bases)[:, :, dominant:]
    return np.roll(complements, -1, axis=0).swapaxes(1, 2) @ factors @ complements
