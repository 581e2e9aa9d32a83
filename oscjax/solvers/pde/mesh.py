"""Piecewise Chebyshev series along one axis: where the elements end, and matrices that act on the coefficients.

A series has `modes` coefficients in each element, one element after another. Positions are offsets from the origin.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from oscjax.numerics import chebyshev
from oscjax.numerics.quadrature import gauss_legendre

Points = tuple[float, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Mesh:
    """The ends of the elements, and which of them stay for good."""

    breaks: np.ndarray
    fixed: np.ndarray

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """Of each element."""
        return np.diff(self.breaks)

    def spread(self, points: Points) -> np.ndarray:
        """Points of [-1, 1], placed in each element in turn."""
        return (self.breaks[:-1, None] + self.widths[:, None] * (np.array(points) + 1) / 2).ravel()

    def split(self, fractions: Any) -> "Mesh":
        """With each element cut at its fraction, unless that is 0."""
        at = np.flatnonzero(np.broadcast_to(fractions, self.widths.shape))
        middles = (self.breaks[:-1] + self.widths * fractions)[at]
        return Mesh(np.insert(self.breaks, at + 1, middles), np.insert(self.fixed, at + 1, False))

    def without(self, marked: np.ndarray) -> "Mesh":
        """With the marked breaks left out."""
        return Mesh(self.breaks[~marked], self.fixed[~marked])


def mesh_through(breaks: Any) -> Mesh:
    """A mesh whose breaks all stay."""
    unique = np.unique(np.asarray(breaks, float))
    return Mesh(unique, np.ones(len(unique), bool))


@functools.cache
def legendre_points(count: int) -> Points:
    """The Gauss points of [-1, 1]. Collocation there conserves a wave's energy, which Chebyshev's points do not."""
    return tuple(gauss_legendre(count)[0])


@functools.cache
def nodes(count: int) -> Points:
    """Points for interpolating a function. They leave out the ends, where it may jump."""
    return tuple(chebyshev.roots(count))


@functools.cache
def local(points: Points, modes: int, order: int = 0) -> np.ndarray:
    """`[points, modes]`: from one element's coefficients to a derivative in its own coordinate."""
    return chebyshev.vandermonde(points, modes, order)


@functools.cache
def fitted(points: Points) -> np.ndarray:
    """`[modes, points]`: from values in one element to its coefficients."""
    return chebyshev.interpolation(points)


def rows_in(elements: np.ndarray, rows: np.ndarray, count: int) -> csr_array:
    """The matrix whose row i applies `rows[i]` to the coefficients of element `elements[i]`, of `count`."""
    modes = rows.shape[1]
    columns = elements[:, None] * modes + np.arange(modes)
    return csr_array((rows.ravel(), columns.ravel(), np.arange(len(rows) + 1) * modes), (len(rows), count * modes))


def repeated(block: np.ndarray, scales: np.ndarray) -> csr_array:
    """The block-diagonal matrix of `block` times each of `scales`."""
    rows = (scales[:, None, None] * block).reshape(-1, block.shape[1])
    return rows_in(np.repeat(np.arange(len(scales)), len(block)), rows, len(scales))


def sampled(mesh: Mesh, modes: int, points: Points, order: int = 0) -> csr_array:
    """From coefficients to a derivative at `mesh.spread(points)`."""
    return repeated(local(points, modes, order), (2 / mesh.widths) ** order)


def sampled_at(mesh: Mesh, modes: int, starts: Any, order: int = 0, steps: Any = 0.0) -> csr_array:
    """From coefficients to a derivative at `starts + steps`. Kept apart, these stay exact in a tiny element."""
    starts, widths = np.atleast_1d(starts), mesh.widths
    elements = np.clip(np.searchsorted(mesh.breaks, starts + steps, "right") - 1, 0, len(widths) - 1)
    inside = 2 * (starts - mesh.breaks[elements] + steps) / widths[elements] - 1
    rows = chebyshev.vandermonde(inside, modes, order) * (2 / widths[elements, None]) ** order
    return rows_in(elements, rows, len(widths))


@functools.cache
def readings(modes: int, order: int, averaged: bool) -> np.ndarray:
    """`[order, 2, modes]`: what must agree across a break, at an element's two ends: the derivatives below `order`.

    If `averaged`, the slope gives way to the outward step from the polynomial through the Gauss values to the series.
    The value at a break is then the mean of those polynomials, the central flux of the discontinuous Galerkin method.
    """
    ends = np.array([local((-1.0, 1.0), modes, lower) for lower in range(order)]).reshape(order, 2, modes)
    if averaged:
        gauss = legendre_points(modes - 2)
        ends[1] = (ends[0] - ends[0, :, :-2] @ fitted(gauss) @ local(gauss, modes)) * [[-1], [1]]
        ends[1, :, :-2] = 0
    return ends


def jumps(mesh: Mesh, modes: int, order: int, averaged: bool) -> csr_array:
    """From coefficients to the jump of each of the `readings` at each inner break, in units of the value."""
    widths, inner, ends = mesh.widths, np.arange(len(mesh.widths) - 1), readings(modes, order, averaged)
    least, powers = np.minimum(widths[:-1], widths[1:]), np.arange(order)[:, None] * (not averaged)
    left, right = ((least / side)[:, None, None] ** powers for side in (widths[:-1], widths[1:]))
    rows = np.concatenate([left * ends[:, 1], -right * ends[:, 0]], axis=2).reshape(-1, 2 * modes)
    columns = np.repeat(inner, order)[:, None] * modes + np.arange(2 * modes)
    shape = (len(rows), len(widths) * modes)
    return csr_array((rows.ravel(), columns.ravel(), np.arange(len(rows) + 1) * 2 * modes), shape)


def end_steps(mesh: Mesh, modes: int) -> csr_array:
    """The second of the averaged `readings`, at the two ends of the axis."""
    return rows_in(np.array([0, len(mesh.widths) - 1]), readings(modes, 2, True)[1], len(mesh.widths))


def tops(mesh: Mesh, modes: int, order: int) -> csr_array:
    """Picks `order` of the highest coefficients, shared between the first element and the last."""
    count, index = len(mesh.widths), np.arange(order)
    elements, back = (index % 2 * (count - 1), index // 2) if count > 1 else (0 * index, index)
    return rows_in(elements, np.eye(modes)[modes - 1 - back], count)


def transfer(old: Mesh, old_modes: int, new: Mesh, modes: int) -> csr_array:
    """From coefficients on `old` to those of their least-squares projection on `new`.

    Unlike interpolation this keeps each element's moments, so what joining two elements loses stays local.
    """
    both, (points, weights) = np.union1d(old.breaks, new.breaks), gauss_legendre(max(old_modes, modes))
    widths = np.diff(both)[:, None]
    starts, offsets = np.repeat(both[:-1], len(points)), (widths * (points + 1) / 2).ravel()
    values, basis = sampled_at(old, old_modes, starts, steps=offsets), sampled_at(new, modes, starts, steps=offsets)
    basis.data = (basis.data.reshape(-1, modes) @ _inverse_gram(modes) * (widths * weights).reshape(-1, 1)).ravel()
    basis.data /= new.widths[basis.indices // modes]
    return basis.T.tocsr() @ values


@functools.cache
def _inverse_gram(modes: int) -> np.ndarray:
    points, weights = gauss_legendre(modes)
    values = chebyshev.vandermonde(points, modes)
    return np.linalg.inv(values.T * weights @ values)


def along(matrix: Any, array: np.ndarray, axis: int) -> np.ndarray:
    """`matrix`, sparse or dense, applied along one axis of `array`."""
    moved = array.swapaxes(0, axis)
    flat = np.ascontiguousarray(moved).reshape(len(moved), -1)
    if flat.dtype == complex and matrix.dtype == float:  # A quarter of the work of a complex product.
        product = (matrix @ flat.view(float)).view(complex)
    else:
        product = matrix @ flat
    return product.reshape(matrix.shape[0], *moved.shape[1:]).swapaxes(0, axis)


def across(matrices: Sequence[Any], array: np.ndarray) -> np.ndarray:
    """One matrix applied along each leading axis of `array`; those that shrink it most go first."""
    for axis in sorted(range(len(matrices)), key=lambda a: matrices[a].shape[0] / matrices[a].shape[1]):
        array = along(matrices[axis], array, axis)
    return array
