"""Arithmetic on truncated power series in several variables, in NumPy (Knuth, TAOCP volume 2, section 4.7).

A series is the array of its coefficients, with a first axis of terms in order of total degree. Further axes hold
series side by side.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float, Int

MAX_PRODUCTS = 3_000_000  # Pairs of terms in the product of two series, all of which are held at once.

Coefficients: TypeAlias = Float[np.ndarray, "terms ..."]


@dataclasses.dataclass(frozen=True)
class SeriesAlgebra:
    """The multiplication table of a set of terms.

    Attributes:
        degrees: Each term's total degree.
        left: The first factor of every pair of terms whose product is kept. The pairs are sorted by that product.
        right: The second factor.
        starts: Where the pairs of each term begin, and where the last ones end.

    >>> algebra = SeriesAlgebra.of(np.arange(4)[:, None])
    >>> algebra.power(np.array([1.0, -1.0, 0.0, 0.0]), -2).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """

    degrees: Int[np.ndarray, " terms"]
    left: Int[np.ndarray, " pairs"]
    right: Int[np.ndarray, " pairs"]
    starts: Int[np.ndarray, " terms+1"]

    @classmethod
    def of(cls, exponents: Int[np.ndarray, "terms variables"]) -> "SeriesAlgebra":
        """For all the exponents up to some total degree, in order of that degree."""
        degrees = exponents.sum(axis=1)
        partners = np.searchsorted(degrees, degrees.max() - degrees, "right")
        if partners.sum() > MAX_PRODUCTS:
            raise ValueError(f"A product of two such series has more than {MAX_PRODUCTS:,} terms. Lower order.")
        left = np.repeat(np.arange(len(exponents)), partners)
        right = np.concatenate([np.arange(count) for count in partners])
        products = _product_terms(exponents, left, right)
        order = products.argsort(kind="stable")
        return cls(degrees, left[order], right[order], np.searchsorted(products[order], np.arange(len(degrees) + 1)))

    @property
    def order(self) -> int:
        """The highest degree."""
        return int(self.degrees[-1])

    def constant(self, value: Any) -> Coefficients:
        """The series of a constant number or array."""
        return np.multiply.outer(self.degrees == 0, np.asarray(value, float))

    def product(self, a: Coefficients, b: Coefficients, times: Callable[..., Any] = np.multiply) -> Coefficients:
        """The Cauchy product. `times` is any bilinear function that maps over a first axis."""
        return np.add.reduceat(np.asarray(times(a[self.left], b[self.right])), self.starts[:-1])

    def quotient(self, a: Coefficients, b: Coefficients) -> Coefficients:
        """Solves b q = a, one degree at a time."""
        q = np.zeros(a.shape)
        for degree in range(self.order + 1):
            first, last = np.searchsorted(self.degrees, [degree, degree + 1])
            pairs = slice(self.starts[first], self.starts[last])
            products = b[self.left[pairs]] * q[self.right[pairs]]
            from_lower_degrees = np.add.reduceat(products, self.starts[first:last] - pairs.start)
            q[first:last] = (a[first:last] - from_lower_degrees) / b[:1]
        return q

    def power(self, a: Coefficients, exponent: int) -> Coefficients:
        """A whole power, by repeated squaring. Unlike a power by logarithms, it holds where `a` starts with zero."""
        one = self.constant(np.ones(a.shape[1:]))
        total = one
        for bit in f"{abs(exponent):b}":
            total = self.product(total, total)
            if bit == "1":
                total = self.product(total, a)
        return self.quotient(one, total) if exponent < 0 else total

    def times_degree(self, a: Coefficients) -> Coefficients:
        """Euler's operator D, which multiplies each term by its degree. It obeys the chain rule."""
        return self._scale_terms(a, self.degrees)

    def over_degree(self, a: Coefficients) -> Coefficients:
        """Undoes `times_degree`, and leaves a constant term of zero."""
        return self._scale_terms(a, 1 / np.maximum(self.degrees, 1))

    def _scale_terms(self, a: Coefficients, factors: np.ndarray) -> Coefficients:
        """Each term times its factor. The constant term becomes zero, even if it was not finite."""
        return np.where(self.degrees > 0, np.asarray(a).T * factors, 0).T


def _product_terms(
    exponents: Int[np.ndarray, "terms variables"], left: Int[np.ndarray, " pairs"], right: Int[np.ndarray, " pairs"]
) -> Int[np.ndarray, " pairs"]:
    """The term that is the product of each pair, found by a hash that is linear in the exponents modulo 2⁶⁴."""
    multipliers = np.random.default_rng(0).integers(1 << 63, size=exponents.shape[1], dtype=np.uint64)
    hashes = exponents.astype(np.uint64) @ multipliers
    by_hash = hashes.argsort()
    return by_hash[np.searchsorted(hashes[by_hash], hashes[left] + hashes[right])]
