"""Least squares for several channels that share their nonlinear parameters, by variable projection (Golub and Pereyra,
1973) with Kaufman's Jacobian (1975). Values may be real or complex.

Each channel is a combination of some columns, with coefficients of its own. The cost is |W r|², summed over the
samples, for the channels' residuals r and a `mixing` matrix W that whitens their noise.

An axis "#channels" has length 1 where all channels have the same columns. The best coefficients then do not depend on
W, and the work hardly grows with the channels. All of it goes through inner products, since the samples are many.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.optimize.levenberg import least_squares

Mixing = Inexact[np.ndarray, "channels channels"]
Rates = Float[np.ndarray, " rates"]

_RIDGE = 1e-14  # On a Gram matrix of unit diagonal: above rounding, so that columns may vanish or coincide.
_FIRST_DAMPING = 1e-4  # Small, since the starts are near their optimum.


class Linearisation(NamedTuple):
    """A model's weighted derivatives, at its best coefficients.

    Attributes:
        basis: Those by each channel's coefficients.
        slopes: Columns whose combinations are those by the rates, which are the nonlinear parameters.
        loadings: The coefficients of these combinations.
    """

    basis: Inexact[np.ndarray, "#channels linear samples"]
    slopes: Inexact[np.ndarray, "#channels slopes samples"]
    loadings: Inexact[np.ndarray, "channels slopes rates"]
    residuals: Inexact[np.ndarray, "channels samples"]

    def columns(self) -> Inexact[np.ndarray, "#channels linear+slopes samples"]:
        groups = max(len(self.basis), len(self.slopes))
        parts = [np.broadcast_to(part, (groups, *part.shape[1:])) for part in (self.basis, self.slopes)]
        return np.concatenate(parts, axis=1)

    def all_loadings(self) -> Inexact[np.ndarray, "channels linear+slopes parameters"]:
        """Those on `columns`, for the rates, then the coefficients, and then any imaginary parts of these."""
        channels, slopes, rates = self.loadings.shape
        linear = self.basis.shape[1]
        own = np.eye(channels * linear).reshape(channels, linear, channels * linear)
        if np.iscomplexobj(self.residuals):
            own = np.concatenate([own, 1j * own], axis=-1)
        loadings = np.zeros((channels, linear + slopes, rates + own.shape[-1]), self.residuals.dtype)
        loadings[:, linear:, :rates] = self.loadings
        loadings[:, :linear, rates:] = own
        return loadings


class NormalEquations(NamedTuple):
    """JᵀJ and Jᵀr for the rates alone, with the coefficients eliminated. A step s leaves the residuals r - J s."""

    matrix: Float[np.ndarray, "rates rates"]
    gradient: Rates

    def step(self) -> Rates:
        """That of Gauss and Newton."""
        return _solve(self.matrix, self.gradient)

    def promise(self) -> float:
        """How far the cost would fall if the model were linear."""
        return float(self.gradient @ self.step())


class Point(Protocol):
    """A model at some rates."""

    @property
    def cost(self) -> float: ...

    @property
    def normal_equations(self) -> NormalEquations: ...


AnyPoint = TypeVar("AnyPoint", bound=Point)


def best_coefficients(
    basis: Inexact[np.ndarray, "#channels linear samples"],
    values: Inexact[np.ndarray, "channels samples"],
    mixing: Mixing,
) -> Inexact[np.ndarray, "channels linear"]:
    """Generalised least squares for the weighted `basis` and `values`."""
    if len(basis) == 1:
        conjugate = basis[0].conj()
        return _solve(conjugate @ basis[0].T, conjugate @ values.T).T
    right_side = _weighted_products(basis, values, mixing).reshape(-1, 1)
    return _solve(_coupled_gram(basis, mixing), right_side).reshape(basis.shape[:2])


def combination(
    coefficients: Inexact[np.ndarray, "channels linear"], basis: Inexact[np.ndarray, "#channels linear samples"]
) -> Inexact[np.ndarray, "channels samples"]:
    return coefficients @ basis[0] if len(basis) == 1 else (coefficients[:, None] @ basis)[:, 0]


def normal_equations(model: Linearisation, mixing: Mixing) -> NormalEquations:
    """By the Schur complement of the coefficients' block."""
    channels, slopes, rates = model.loadings.shape
    linear = model.basis.shape[1]
    flat_loadings = model.loadings.reshape(channels * slopes, rates)
    gradient = _weighted_products(model.slopes, model.residuals, mixing).ravel() @ flat_loadings.conj()
    columns = model.columns()
    if len(columns) == 1:
        reduced = _schur_complement(columns[0].conj() @ columns[0].T, linear)
        matrix = _mixed_form(reduced, model.loadings, mixing)
    else:
        places = np.arange(channels * (linear + slopes)).reshape(channels, -1)
        order = np.concatenate([places[:, :linear].ravel(), places[:, linear:].ravel()])
        reduced = _schur_complement(_coupled_gram(columns, mixing)[np.ix_(order, order)], channels * linear)
        matrix = flat_loadings.conj().T @ reduced @ flat_loadings
    return NormalEquations(matrix.real, gradient.real)


def information(model: Linearisation, mixing: Mixing) -> Float[np.ndarray, "parameters parameters"]:
    """JᵀJ for all the parameters, in the order of `all_loadings`."""
    columns = model.columns()
    loadings = model.all_loadings()
    if len(columns) == 1:
        return _mixed_form(columns[0].conj() @ columns[0].T, loadings, mixing).real
    flat_loadings = loadings.reshape(-1, loadings.shape[-1])
    return (flat_loadings.conj().T @ _coupled_gram(columns, mixing) @ flat_loadings).real


def _weighted_products(
    columns: Inexact[np.ndarray, "#channels columns samples"],
    values: Inexact[np.ndarray, "channels samples"],
    mixing: Mixing,
) -> Inexact[np.ndarray, "channels columns"]:
    """The inner products of each channel's columns with its row of Wᴴ W `values`."""
    precision = mixing.conj().T @ mixing
    if len(columns) == 1:
        return precision @ (values @ columns[0].conj().T)
    return np.vecdot(columns, (precision @ values)[:, None])


def _coupled_gram(columns: Inexact[np.ndarray, "channels columns samples"], mixing: Mixing) -> np.ndarray:
    """The inner products of all columns of all channels, each times the entry of Wᴴ W for its two channels."""
    channels, count, samples = columns.shape
    precision = mixing.conj().T @ mixing
    if np.count_nonzero(precision) > channels:
        flat = columns.reshape(channels * count, samples)
        blocks = (flat.conj() @ flat.T).reshape(channels, count, channels, count)
    else:  # The channels' noises are independent, so no product between two of them is needed.
        blocks = (columns.conj() @ columns.mT)[:, :, None]
    return (blocks * precision[:, None, :, None]).reshape(channels * count, channels * count)


def _mixed_form(gram: np.ndarray, loadings: Inexact[np.ndarray, "channels columns _"], mixing: Mixing) -> np.ndarray:
    """The sum of Lᴴ `gram` L over the whitened channels' loadings L."""
    channels, columns, parameters = loadings.shape
    mixed = (mixing @ loadings.reshape(channels, -1)).reshape(loadings.shape)
    flat = (channels * columns, parameters)
    return mixed.reshape(flat).conj().T @ (gram @ mixed).reshape(flat)


def _schur_complement(gram: np.ndarray, eliminated: int) -> np.ndarray:
    coupling = gram[:eliminated, eliminated:]
    return gram[eliminated:, eliminated:] - coupling.conj().T @ _solve(gram[:eliminated, :eliminated], coupling)


def _solve(gram: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """A column that is zero gets the coefficient 0."""
    diagonal = abs(gram.diagonal())
    return np.linalg.solve(gram + np.diag(_RIDGE * diagonal + (diagonal == 0)), right_sides)


class _BoundedStep:
    """Normal equations as a `Structured` Jacobian, whose steps stay between `low` and `high`."""

    def __init__(self, equations: NormalEquations, low: Rates, high: Rates) -> None:
        is_pressed = ((low >= 0) & (equations.gradient < 0)) | ((high <= 0) & (equations.gradient > 0))
        is_free = ~is_pressed
        self.matrix = equations.matrix * np.outer(is_free, is_free)
        self.gradient = equations.gradient * is_free
        self.norms = np.sqrt(abs(self.matrix.diagonal()))
        self.low = low
        self.high = high

    def __matmul__(self, step: np.ndarray) -> np.ndarray:
        """Only the length of J s is ever used."""
        return np.sqrt(abs(step @ self.matrix @ step))

    def damped_step(self, r: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        return _solve(self.matrix + np.diag(penalty), self.gradient).clip(self.low, self.high)


def descend(
    point_at: Callable[[Rates], AnyPoint],
    start: Rates,
    limits: tuple[Rates, Rates],
    *,
    tol: float,
    steps: int,
    least_cost: float,
) -> tuple[AnyPoint, bool]:
    """The nearest optimum within the `limits`, by Levenberg-Marquardt, and whether it was reached.

    It stops once a step promises less than the share `tol` of the cost, which counts as at least `least_cost`.
    """
    low, high = limits
    cached = functools.lru_cache(maxsize=2)(lambda rates: point_at(np.frombuffer(rates)))

    def residuals(rates: Rates) -> np.ndarray:
        return np.array(math.sqrt(cached(rates.tobytes()).cost + least_cost))

    def linearize(rates: Rates) -> tuple[np.ndarray, _BoundedStep]:
        return residuals(rates), _BoundedStep(cached(rates.tobytes()).normal_equations, low - rates, high - rates)

    if not start.size:
        return point_at(start), True
    options = {"steps": steps, "tol": tol, "damping": _FIRST_DAMPING}
    end = least_squares(residuals, start.clip(low, high), linearize=linearize, host=True, **options)  # type: ignore[arg-type]
    return cached(end.params.tobytes()), bool(end.converged)
