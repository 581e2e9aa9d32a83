"""Complex arithmetic on pairs of real arrays, by the formulas of Abramowitz and Stegun, chapters 3.7 and 4.

A part that is known to be zero is None, and takes no work. So i*u has no term 0*u, and stays as sparse as it looks.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp

from oscjax.core.arrays import AnyArray

Part: TypeAlias = AnyArray | float | None
Bilinear: TypeAlias = Callable[[AnyArray, AnyArray], AnyArray]


class Pair(NamedTuple):
    """A complex array."""

    real: Part
    imag: Part

    def dense(self) -> tuple[AnyArray, AnyArray]:
        """The parts, with zeros written out."""
        return _or_zero(self.real), _or_zero(self.imag)


ONE = Pair(1.0, None)


def _or_zero(part: Part) -> AnyArray:
    return 0.0 if part is None else part


def _sum(a: Part, b: Part) -> Part:
    if a is None or b is None:
        return b if a is None else a
    return a + b


def _negated(a: Part) -> Part:
    return None if a is None else -a


def _difference(a: Part, b: Part) -> Part:
    return _sum(a, _negated(b)) if a is None or b is None else a - b


def add(z: Pair, w: Pair) -> Pair:
    return Pair(_sum(z.real, w.real), _sum(z.imag, w.imag))


def subtract(z: Pair, w: Pair) -> Pair:
    return Pair(_difference(z.real, w.real), _difference(z.imag, w.imag))


def conjugate(z: Pair) -> Pair:
    return Pair(z.real, _negated(z.imag))


def multiply(z: Pair, w: Pair, product: Bilinear = jnp.multiply) -> Pair:
    """`product` is that of real arrays, such as a matrix product."""

    def times(a: Part, b: Part) -> Part:
        return None if a is None or b is None else product(a, b)

    real = _difference(times(z.real, w.real), times(z.imag, w.imag))
    imag = _sum(times(z.real, w.imag), times(z.imag, w.real))
    return Pair(real, imag)


def squared_modulus(z: Pair) -> AnyArray:
    return _or_zero(_sum(*(None if part is None else part**2 for part in z)))


def divide(z: Pair, w: Pair) -> Pair:
    if w.imag is None:
        return multiply(z, Pair(_or_zero(w.real), None), jnp.divide)
    return multiply(multiply(z, conjugate(w)), Pair(squared_modulus(w), None), jnp.divide)


def whole_power(z: Pair, exponent: int) -> Pair:
    """By repeated squaring."""
    if exponent < 0:
        return divide(ONE, whole_power(z, -exponent))
    if exponent < 2:
        return z if exponent else ONE
    half = whole_power(z, exponent // 2)
    return functools.reduce(multiply, [half, half, *[z] * (exponent % 2)])


def exp(z: Pair) -> Pair:
    modulus = ONE if z.real is None else Pair(jnp.exp(z.real), None)
    return modulus if z.imag is None else multiply(modulus, Pair(jnp.cos(z.imag), jnp.sin(z.imag)))


def log(z: Pair) -> Pair:
    """The principal value, which is cut along the negative real axis."""
    real, imag = z.dense()
    return Pair(jnp.log(squared_modulus(z)) / 2, jnp.atan2(imag, real))


def power(z: Pair, w: Pair) -> Pair:
    """The principal value."""
    if w.imag is not None:
        return exp(multiply(w, log(z)))
    exponent = _or_zero(w.real)
    modulus = squared_modulus(z) ** (exponent / 2)  # Unlike the logarithm, this is finite at zero.
    return multiply(Pair(modulus, None), exp(Pair(None, exponent * log(z).imag)))


def sinh(z: Pair) -> Pair:
    a, b = z.dense()
    return Pair(jnp.sinh(a) * jnp.cos(b), jnp.cosh(a) * jnp.sin(b))


def cosh(z: Pair) -> Pair:
    a, b = z.dense()
    return Pair(jnp.cosh(a) * jnp.cos(b), jnp.sinh(a) * jnp.sin(b))


def tanh(z: Pair) -> Pair:
    """As sinh over cosh, with both divided by the cosh of the real part, which may overflow."""
    a, b = z.dense()
    slope = jnp.tanh(a)
    return divide(Pair(slope * jnp.cos(b), jnp.sin(b)), Pair(jnp.cos(b), slope * jnp.sin(b)))


def times_i(z: Pair) -> Pair:
    return Pair(_negated(z.imag), z.real)


def over_i(z: Pair) -> Pair:
    return Pair(z.imag, _negated(z.real))
