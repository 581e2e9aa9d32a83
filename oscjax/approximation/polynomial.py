"""Polynomials of a total degree in any number of inputs, in the Chebyshev basis or in powers about a centre."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from numpy.polynomial import chebyshev, polynomial

from oscjax.approximation.base import Approximation
from oscjax.approximation.samples import to_unit
from oscjax.core.arrays import AnyArray
from oscjax.core.checks import whole_number
from oscjax.core.records import static
from oscjax.numerics.chebyshev import basis as chebyshev_basis

MAX_DEGREE = 100  # The factorials in `derivatives` overflow soon after.
MAX_TERMS = 6000  # The least-squares fit factorises a square matrix of this size.


class Polynomial(Approximation):
    """A sum of products of one basis polynomial in each input, with the domain mapped to [-1, 1].

    Attributes:
        degree: The highest total degree.
        taylor: Whether the basis is powers of the distance from `centre`, and not Chebyshev polynomials.
        centre: Where `derivatives` are taken by default.
        exponents: Each term's degree in each input.
        coefficients: Each term's coefficient in each output.
    """

    degree: int = static()
    taylor: bool = static()
    centre: Float[AnyArray, " inputs"]
    exponents: Int[AnyArray, "terms inputs"]
    coefficients: Float[AnyArray, "terms outputs"]

    def columns(self, points: Float[jax.Array, "points inputs"]) -> Float[jax.Array, "points outputs"]:
        unit = to_unit(points, jnp.asarray(self.domain, points.dtype))
        if self.taylor:
            bases = _powers(unit - self._unit_centre().astype(points.dtype), self.degree + 1)
        else:
            bases = chebyshev_basis(unit, self.degree + 1)
        terms = tensor_products(bases, self.exponents)
        return jnp.matmul(terms, self.coefficients.astype(points.dtype), precision="highest")

    def derivatives(self, centre: Any = None) -> Float[np.ndarray, "terms ..."]:
        """The polynomial's derivatives at `centre`, one for each row of `exponents`: with one input, orders 0, 1, ...

        They are its coefficients on the features (x - centre)ⁿ/n!.
        """
        point = self.centre if centre is None else as_point(centre, self.inputs, self.domain)
        arguments = to_unit(point[None], self.domain)
        if self.taylor:
            arguments = arguments - self._unit_centre()
        half_ranges = np.ptp(self.domain, axis=1) / 2
        to_derivatives = np.ones((len(self.exponents), len(self.exponents)))
        for argument, half_range, orders in zip(arguments[0], half_ranges, self.exponents.T, strict=True):
            to_derivatives *= self._basis_derivatives(argument, half_range or 1)[np.ix_(orders, orders)]
        derivatives = to_derivatives @ self.coefficients
        return derivatives[:, 0] if self.scalar else derivatives

    def described(self) -> str:
        if not self.taylor:
            return f"Polynomial of degree {self.degree} (least squares)"
        point = ", ".join(f"{name} = {value:.6g}" for name, value in zip(self.inputs, self.centre, strict=True))
        return f"Taylor polynomial of order {self.degree} (about {point})"

    def _unit_centre(self) -> Float[AnyArray, "1 inputs"]:
        return to_unit(self.centre[None], self.domain)

    def _basis_derivatives(self, argument: float, half_range: float) -> Float[np.ndarray, "orders degrees"]:
        """Each derivative of each basis polynomial of one input, by that input in the user's units."""
        evaluate = polynomial.polyval if self.taylor else chebyshev.chebval
        differentiate = polynomial.polyder if self.taylor else chebyshev.chebder
        series: np.ndarray = np.eye(self.degree + 1)
        rows = []
        for _ in range(self.degree + 1):
            rows.append(evaluate(argument, series))
            series = differentiate(series, scl=1 / half_range)
        return np.array(rows)


def as_point(
    centre: Any, inputs: tuple[str, ...], domain: Float[np.ndarray, "inputs 2"]
) -> Float[np.ndarray, " inputs"]:
    """A point from a number, a sequence or a mapping by name. What is not given is the middle of the domain."""
    if centre is None:
        centre = {}
    if isinstance(centre, Mapping):
        unknown = sorted(set(centre) - set(inputs))
        if unknown:
            raise ValueError(f"centre names {', '.join(unknown)}, but the inputs are {', '.join(inputs)}.")
        centre = [centre.get(name, ends.mean()) for name, ends in zip(inputs, domain, strict=True)]
    if np.shape(centre) not in ((), (len(inputs),)) or not np.isfinite(centre).all():
        raise ValueError(f"centre must be one finite number for each of {', '.join(inputs)}, but is {centre}.")
    return np.full(len(inputs), centre, float)


def term_count(inputs: int, degree: int) -> int:
    """How many terms a polynomial of this total degree has."""
    return math.comb(degree + inputs, inputs)


def exponents_up_to(inputs: int, degree: int, option: str) -> Int[np.ndarray, "terms inputs"]:
    """All exponents up to a total degree, lowest first. Messages call the degree `option`.

    >>> exponents_up_to(2, 2, "degree").tolist()
    [[0, 0], [1, 0], [0, 1], [2, 0], [1, 1], [0, 2]]
    """
    degree = whole_number(option, degree, 0, MAX_DEGREE)
    terms = term_count(inputs, degree)
    if terms > MAX_TERMS:
        raise ValueError(f"{option} {degree} in {inputs} inputs has {terms:,} terms, past the limit of {MAX_TERMS:,}.")
    exponents = np.zeros((1, 0), int)
    for _ in range(inputs):  # Each pass puts one more input in front, with every power that the others leave room for.
        room = degree - exponents.sum(axis=1)
        blocks = [np.insert(exponents[room >= power], 0, power, axis=1) for power in range(degree, -1, -1)]
        exponents = np.vstack(blocks)
    return exponents[np.argsort(exponents.sum(axis=1), kind="stable")]


def tensor_products(
    bases: Float[AnyArray, "points inputs degrees"], exponents: Int[AnyArray, "terms inputs"]
) -> Float[AnyArray, "points terms"]:
    """Each term's value, from the values of each input's basis polynomials, in NumPy or JAX."""
    return math.prod(bases[:, axis, exponents[:, axis]] for axis in range(bases.shape[1]))


def _powers(x: Float[jax.Array, "points inputs"], count: int) -> Float[jax.Array, "points inputs count"]:
    powers = [jnp.ones_like(x), x]
    for order in range(2, count):  # Doubling keeps the chain of operations short.
        powers.append(powers[order // 2] * powers[order - order // 2])
    return jnp.stack(powers[:count], axis=-1)
