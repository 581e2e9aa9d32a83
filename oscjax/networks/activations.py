"""Activation functions by name, with a sine that is fast on a CPU."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_TAYLOR_TERMS = 20  # Over half a turn, the next is far below float64's rounding.
_TERMS = {32: 7, 64: 12}  # By the bits of a float: the terms of the economised cosine that reach its rounding.


def _economised(parity: int, terms: int) -> list[float]:
    """Coefficients in u², highest first, of cos 2πu (`parity` 0) or of sin(2πu)/u (`parity` 1), for |u| <= 1/2.

    They are the Taylor series, cut off after `terms` terms in the Chebyshev basis (Lanczos's economisation).
    """
    powers = 2 * np.arange(_TAYLOR_TERMS) + parity
    taylor = [(-1) ** n * (2 * math.pi) ** power / math.factorial(power) for n, power in enumerate(powers.tolist())]
    chebyshev = np.polynomial.Polynomial(taylor).convert(domain=[0, 0.25], kind=np.polynomial.Chebyshev)
    return chebyshev.truncate(terms).convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


_COEFFICIENTS = {
    (parity, bits): _economised(parity, terms - parity) for parity in (0, 1) for bits, terms in _TERMS.items()
}


def _sinusoid(x: jax.Array, parity: int) -> jax.Array:
    """cos x or sin x, by Horner's rule in the fraction of a turn."""
    if x.dtype not in (jnp.float32, jnp.float64):
        return jnp.sin(x) if parity else jnp.cos(x)
    turns = x * (0.5 / math.pi)
    turns -= jax.lax.round(turns, jax.lax.RoundingMethod.TO_NEAREST_EVEN)
    square = turns * turns
    highest, *lower = _COEFFICIENTS[parity, 8 * x.dtype.itemsize]
    total: Any = highest
    for coefficient in lower:
        total = total * square + coefficient
    return total * turns if parity else total


@jax.custom_jvp
def sine(x: jax.Array) -> jax.Array:
    """sin x as a polynomial, since XLA's own is not vectorised on CPUs. Its error is a few roundings of 1 + |x|."""
    return _sinusoid(x, 1)


@jax.custom_jvp
def cosine(x: jax.Array) -> jax.Array:
    """cos x, as `sine` gives sin x."""
    return _sinusoid(x, 0)


sine.defjvps(lambda tangent, _, x: tangent * cosine(x))
cosine.defjvps(lambda tangent, _, x: -tangent * sine(x))

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "logistic": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "sine": sine,
}
