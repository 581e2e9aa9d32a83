"""Polynomials of a total degree in any number of inputs, and their least-squares fit in the Chebyshev basis."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev, polynomial

from oscjax.approximation.base import Approximation, shared_fields
from oscjax.approximation.linear import triangle
from oscjax.approximation.samples import Samples, Task, standard, to_unit
from oscjax.core.checks import whole_number
from oscjax.core.records import static
from oscjax.numerics.chebyshev import basis

MOST_DEGREE = 100
MOST_TERMS = 6000
_SEARCHED_DEGREE, _SEARCHED_TERMS, _SEARCHED_ROWS = 60, 500, 4096


class Polynomial(Approximation):
    """A sum of products of one basis polynomial in each input, with the domain mapped to [-1, 1].

    Attributes:
        degree: The highest total degree.
        taylor: Whether the basis is powers of the distance from `centre`, and not Chebyshev polynomials.
        centre: `[inputs]`, where `derivatives` are taken by default.
        exponents: `[terms, inputs]`, each term's degree in each input.
        coefficients: `[terms, outputs]`.
    """

    degree: int = static()
    taylor: bool = static()
    centre: Any
    exponents: Any
    coefficients: Any

    def columns(self, points: jax.Array) -> jax.Array:
        points = to_unit(points, jnp.asarray(self.domain, points.dtype))
        if self.taylor:
            offsets = points - to_unit(self.centre[None], self.domain).astype(points.dtype)
            powers = [jnp.ones_like(offsets), offsets]
            for order in range(2, self.degree + 1):
                powers.append(powers[order // 2] * powers[order - order // 2])
            table = jnp.stack(powers, axis=-1)
        else:
            table = basis(points, self.degree + 1)
        return jnp.matmul(_products(table, self.exponents), self.coefficients.astype(points.dtype), precision="highest")

    def derivatives(self, centre: Any = None) -> np.ndarray:
        """The polynomial's derivatives at `centre`, one for each row of `exponents`: with one input, orders 0, 1, ...

        They are its coefficients on the features (x - centre)ⁿ/n!.
        """
        point = self.centre if centre is None else as_point(centre, self.inputs, self.domain)
        unit = to_unit(point[None], self.domain)[0] - self.taylor * to_unit(self.centre[None], self.domain)[0]
        value, derive = (
            (polynomial.polyval, polynomial.polyder) if self.taylor else (chebyshev.chebval, chebyshev.chebder)
        )
        factors: Any = 1.0
        for at, half, orders in zip(unit, np.ptp(self.domain, axis=1) / 2, self.exponents.T, strict=True):
            columns: np.ndarray = np.eye(self.degree + 1)
            rows = []
            for _ in range(self.degree + 1):
                rows.append(value(at, columns))
                columns = derive(columns, scl=1 / (half or 1))
            factors = factors * np.array(rows)[np.ix_(orders, orders)]
        found = factors @ self.coefficients
        return found[:, 0] if self.scalar else found

    def described(self) -> str:
        if not self.taylor:
            return f"Polynomial of degree {self.degree} (least squares)"
        point = ", ".join(f"{name} = {value:.6g}" for name, value in zip(self.inputs, self.centre, strict=True))
        return f"Taylor polynomial of order {self.degree} (about {point})"


def as_point(centre: Any, inputs: tuple[str, ...], domain: np.ndarray) -> np.ndarray:
    """`[inputs]` from a number, a sequence or a mapping by name. What is not given is the middle of the domain."""
    if centre is None or isinstance(centre, Mapping):
        if unknown := set(centre or ()) - set(inputs):
            raise ValueError(f"centre names {', '.join(sorted(unknown))}, but the inputs are {', '.join(inputs)}.")
        centre = [(centre or {}).get(name, span.mean()) for name, span in zip(inputs, domain, strict=True)]
    if np.shape(centre) not in ((), (len(inputs),)) or not np.isfinite(centre).all():
        raise ValueError(f"centre must be one finite number for each of {', '.join(inputs)}, but is {centre}.")
    return np.zeros(len(inputs)) + centre


def exponents_of(inputs: int, degree: Any, what: str) -> np.ndarray:
    """`[terms, inputs]`: all exponents up to a total degree, lowest first. `what` names that setting in an error."""
    degree = whole_number(what, degree, 0, MOST_DEGREE)
    if (terms := math.comb(degree + inputs, inputs)) > MOST_TERMS:
        raise ValueError(f"{what} {degree} in {inputs} inputs has {terms:,} terms, past the limit of {MOST_TERMS:,}.")
    rows = np.zeros((1, 0), int)
    for _ in range(inputs):
        room = degree - rows.sum(axis=1)
        rows = np.vstack([np.insert(rows[room >= power], 0, power, axis=1) for power in range(degree, -1, -1)])
    return rows[np.argsort(rows.sum(axis=1), kind="stable")]


def regress(task: Task, degree: int | None = None, centre: Any = None) -> Polynomial:
    """The least-squares polynomial; by default, of the degree that best predicts each sample from the others."""
    point = as_point(centre, task.inputs, task.domain)
    degree = _best_degree(task) if degree is None else degree
    exponents = _terms(task, degree)
    distinct = len(np.unique(task.train.x[: 100 * len(exponents)], axis=0))
    if len(exponents) > distinct:
        raise ValueError(
            f"Degree {degree} has {len(exponents):,} terms, but there are only {distinct:,} distinct points to train "
            "on. Lower degree."
        )

    def fitted(rows: Samples) -> Polynomial:
        upper = triangle(functools.partial(_features, task.domain, exponents), rows)
        coefficients = np.linalg.lstsq(upper[:, : len(exponents)], upper[:, len(exponents) :], rcond=1e-13)[0]
        fields = shared_fields(task, np.abs(coefficients).sum(axis=0).max())
        return Polynomial(
            **fields, degree=int(degree), taylor=False, centre=point, exponents=exponents, coefficients=coefficients
        )

    model = fitted(task.train)
    return fitted(task.everything()).checked(task, earlier=model) if task.held_out else model.checked(task)


def _terms(task: Task, degree: int) -> np.ndarray:
    """The exponents up to `degree`, without those that an input with few values cannot tell from lower ones."""
    exponents = exponents_of(len(task.inputs), degree, "degree")
    levels = np.array([len(np.unique(column)) for column in task.train.x.T])
    return exponents[(exponents < levels).all(axis=1)] if len(task.inputs) > 1 else exponents


def _products(table: Any, exponents: Any) -> Any:
    """`[n, terms]` from `[n, inputs, degree + 1]` basis values."""
    return math.prod(table[:, axis, exponents[:, axis]] for axis in range(table.shape[1]))


def _features(domain: np.ndarray, exponents: np.ndarray, x: np.ndarray) -> np.ndarray:
    return _products(chebyshev.chebvander(to_unit(x, domain), exponents.max()), exponents)


def _best_degree(task: Task) -> int:
    """The lowest degree whose leave-one-out error is about the least. One QR factorisation gives that for all."""
    rows, inputs = task.train[:_SEARCHED_ROWS], len(task.inputs)
    room = min(_SEARCHED_TERMS, max(len(np.unique(rows.x, axis=0)) - 1, 1))
    highest = max(degree for degree in range(_SEARCHED_DEGREE + 1) if math.comb(degree + inputs, inputs) <= room)
    exponents = _terms(task, highest)
    q = np.linalg.qr(_features(task.domain, exponents, rows.x))[0]
    mean, spread = standard(rows.y)
    residuals, leverage, scores = (rows.y - mean) / spread, np.zeros(len(rows)), []
    for degree in range(highest + 1):
        added = q[:, exponents.sum(axis=1) == degree]
        residuals, leverage = residuals - added @ (added.T @ residuals), leverage + (added**2).sum(axis=1)
        scores.append(np.mean(np.abs(residuals) / np.maximum(1 - leverage, 1e-15)[:, None]) + 1e-14)
    return int(np.argmax(np.array(scores) <= 1.02 * min(scores)))
