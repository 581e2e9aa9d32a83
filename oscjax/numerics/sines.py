"""The sine and cosine in float64 from arithmetic alone, which a CPU does for many numbers at once.

XLA calls the C library for each number in turn, which takes about five times as long. The argument is reduced by
Cody and Waite's method, and the rest is Taylor's series. The error is at most two units in the last place.
"""

import math
from fractions import Fraction
from typing import TypeAlias

import jax
import numpy as np
from jax import lax

_Pair: TypeAlias = tuple[jax.Array, jax.Array]

_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529")
_PART_BITS = 26  # Two parts of pi/2 have so few bits that their products with a count of quadrants are exact.
_FIRST_PART = Fraction(round(_HALF_PI * 2 ** (_PART_BITS - 1)), 2 ** (_PART_BITS - 1))
_SECOND_PART = Fraction(round((_HALF_PI - _FIRST_PART) * 2 ** (2 * _PART_BITS - 1)), 2 ** (2 * _PART_BITS - 1))
_PARTS = tuple(map(float, (_FIRST_PART, _SECOND_PART, _HALF_PI - _FIRST_PART - _SECOND_PART)))

MAX_ARGUMENT = 2.0**_PART_BITS  # Beyond this, the results are NaN.
_TERMS = 9  # Of each series. The next is below 1e-17 up to pi/4.


@jax.custom_jvp
def sine_and_cosine(x: jax.Array) -> _Pair:
    """Both, since they share their work. Under `jit`, one that is not used costs next to nothing."""
    quadrants = lax.floor(x * float(1 / _HALF_PI) + 0.5)
    reduced = lax.select(abs(x) < MAX_ARGUMENT, x, lax.full_like(x, np.nan))
    for part in _PARTS:
        reduced = reduced - quadrants * part
    square = reduced * reduced
    sine = reduced + reduced * _series_after_one(square, 1)
    cosine = 1 + _series_after_one(square, 0)

    half_turns = lax.floor(quadrants * 0.5)
    is_odd = quadrants != 2 * half_turns
    sign = 1 - 2 * (half_turns - 2 * lax.floor(half_turns * 0.5))
    return sign * lax.select(is_odd, cosine, sine), sign * lax.select(is_odd, -sine, cosine)


@sine_and_cosine.defjvp
def _derivatives(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[_Pair, _Pair]:
    sine, cosine = sine_and_cosine(*primals)
    return (sine, cosine), (cosine * tangents[0], -sine * tangents[0])


def _series_after_one(square: jax.Array, first_power: int) -> jax.Array:
    """The sum of (-x^2)^k / (2k + `first_power`)! from k = 1, by Horner's rule."""
    total = (-1) ** (_TERMS - 1) / math.factorial(2 * _TERMS - 2 + first_power) * square
    for k in range(_TERMS - 2, 0, -1):
        total = (total + (-1) ** k / math.factorial(2 * k + first_power)) * square
    return total
