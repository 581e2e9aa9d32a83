"""Quasi-Newton methods that keep the whole inverse Hessian H. Optax has only the limited-memory form.

Both step along -H g with a line search. After a step s that changed the gradient by y, they update H by a member of the
self-scaled Broyden family (Al-Baali, 1998; for PINNs, Urbán, Stefanou and Pons, 2025):

    H ← (H - Hy (Hy)ᵀ / yᵀHy + φ v vᵀ) / τ + s sᵀ / yᵀs,   with   v = √(yᵀHy) (s / yᵀs - Hy / yᵀHy).

BFGS has τ = φ = 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from oscjax.core.arrays import PyTree, Scalar

Vector = Float[jax.Array, " weights"]

MAX_WEIGHTS = 5000  # H then takes 200 MB, and a step reads it several times.
_MIN_COSINE = 1e-12  # Between s and y. Without positive curvature along the step, H would not stay positive definite.
_MAX_LINE_SEARCH_STEPS = 20


class _Memory(NamedTuple):
    inverse_hessian: Float[jax.Array, "weights weights"]
    position: Vector
    gradient: Vector
    decrease: Scalar  # gᵀHg, at `position`.


# From b = sᵀH⁻¹s / yᵀs, h = yᵀHy / yᵀs and the number of weights, to τ and φ.
_Scaling = Callable[[Scalar, Scalar, int], tuple[Scalar, Scalar]]


def bfgs() -> optax.GradientTransformation:
    """BFGS (Nocedal and Wright, Numerical Optimization, 2006, section 6.1)."""
    return _broyden_family(lambda b, h, size: (1.0, 1.0))


def self_scaled_broyden() -> optax.GradientTransformation:
    """The self-scaled Broyden method, which takes a PINN's loss far lower than BFGS does in as many steps."""
    return _broyden_family(_al_baali_scaling)


def _al_baali_scaling(b: Scalar, h: Scalar, size: int) -> tuple[Scalar, Scalar]:
    """The letters are the papers'. θ is the family's parameter in the update of H⁻¹, and σ its effect on det H⁻¹."""
    a = jnp.maximum(b * h - 1, jnp.finfo(b.dtype).eps)  # Not negative, by Cauchy and Schwarz.
    rho = jnp.minimum(1, h * (1 - jnp.sqrt(a / (1 + a))))
    theta = jnp.maximum((rho - 1) / a, jnp.minimum(1 / rho, (1 - b) / b))
    sigma = 1 + a * theta
    volume_factor = sigma ** (-1 / max(size - 1, 1))
    plain_tau = jnp.minimum(1, 1 / b)
    tau = jnp.where(
        theta > 0,
        plain_tau * jnp.minimum(volume_factor, 1 / theta),
        jnp.minimum(plain_tau * volume_factor, sigma),
    )
    return tau, (1 - theta) / sigma


def _broyden_family(scaling: _Scaling) -> optax.GradientTransformation:
    def init(params: PyTree) -> _Memory:
        position = ravel_pytree(params)[0]
        identity = jnp.eye(position.size, dtype=position.dtype)
        return _Memory(identity, position, jnp.zeros_like(position), jnp.ones((), position.dtype))

    def update(grads: PyTree, memory: Any, params: PyTree = None) -> tuple[PyTree, _Memory]:
        gradient, unravel = ravel_pytree(grads)
        position = ravel_pytree(params)[0]
        inverse_hessian = _updated(memory, position, gradient, scaling)
        direction = -inverse_hessian @ gradient

        descends = direction @ gradient < 0  # Rounding can spoil H, which then starts afresh.
        inverse_hessian = jnp.where(descends, inverse_hessian, jnp.eye(position.size, dtype=position.dtype))
        direction = jnp.where(descends, direction, -gradient)
        return unravel(direction), _Memory(inverse_hessian, position, gradient, -direction @ gradient)

    search = optax.scale_by_zoom_linesearch(_MAX_LINE_SEARCH_STEPS, initial_guess_strategy="one")
    return optax.chain(optax.GradientTransformation(init, update), search)


def _updated(memory: _Memory, position: Vector, gradient: Vector, scaling: _Scaling) -> jax.Array:
    """H after the step from the remembered position to this one."""
    s = position - memory.position
    y = gradient - memory.gradient
    h_y = memory.inverse_hessian @ y
    curvature = y @ s
    y_h_y = y @ h_y
    s_b_s = (s @ memory.gradient) ** 2 / memory.decrease  # sᵀH⁻¹s, since s is a multiple of Hg.
    tau, phi = scaling(s_b_s / curvature, y_h_y / curvature, s.size)

    v = s / curvature - h_y / y_h_y
    kept = memory.inverse_hessian - jnp.outer(h_y, h_y) / y_h_y + phi * y_h_y * jnp.outer(v, v)
    updated = kept / tau + jnp.outer(s, s) / curvature
    is_curved = curvature > _MIN_COSINE * jnp.linalg.norm(s) * jnp.linalg.norm(y)
    return jnp.where(is_curved, updated, memory.inverse_hessian)
