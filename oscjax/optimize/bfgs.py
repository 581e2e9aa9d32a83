"""BFGS with its whole inverse Hessian, as Lagaris et al. used it. Optax has only the limited-memory form."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

MAX_WEIGHTS = 5000


class _Memory(NamedTuple):
    inverse: Any
    place: Any
    slope: Any


def bfgs() -> optax.GradientTransformation:
    """Steps along -H g, with a line search.

    After a step s that changed the gradient by y, H becomes (I - ρ s yᵀ) H (I - ρ y sᵀ) + ρ s sᵀ, with ρ = 1 / yᵀs.
    """

    def init(params: Any) -> _Memory:
        place = ravel_pytree(params)[0]
        return _Memory(jnp.eye(place.size, dtype=place.dtype), place, jnp.zeros_like(place))

    def update(gradient: Any, memory: Any, params: Any = None) -> tuple[Any, _Memory]:
        (slope, unravel), place = ravel_pytree(gradient), ravel_pytree(params)[0]
        s, y = place - memory.place, slope - memory.slope
        curved = s @ y > 1e-12 * jnp.linalg.norm(s) * jnp.linalg.norm(y)  # Otherwise H would not stay positive.
        rho, moved = jnp.where(curved, 1 / (s @ y), 0), memory.inverse @ y
        half = jnp.outer(rho * s, (1 + rho * y @ moved) / 2 * s - moved)
        inverse = memory.inverse + half + half.T
        sound = slope @ inverse @ slope > 0  # Rounding can spoil H, which then starts afresh.
        inverse = jnp.where(sound, inverse, jnp.eye(place.size, dtype=place.dtype))
        return unravel(-inverse @ slope), _Memory(inverse, place, slope)

    search = optax.scale_by_zoom_linesearch(max_linesearch_steps=20, initial_guess_strategy="one")
    return optax.chain(optax.GradientTransformation(init, update), search)
