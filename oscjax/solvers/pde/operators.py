"""Matrices that act on a piecewise Chebyshev series along one axis.

Such a series has `modes` coefficients in each element of a mesh, one element after another.
"""

import functools

import numpy as np
from jaxtyping import Float, Int
from numpy.polynomial.chebyshev import chebder, chebvander
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from oscjax.numerics import chebyshev
from oscjax.numerics.quadrature import gauss_legendre
from oscjax.solvers.pde.mesh import AxisMesh, Nodes, fixed_mesh

LOW_END, HIGH_END = 0, 1


@functools.cache
def gauss_nodes(count: int) -> Nodes:
    """The Gauss-Legendre points. Collocation there conserves a wave's energy, which at Chebyshev's it does not."""
    nodes, _ = gauss_legendre(count)
    return tuple(nodes)


@functools.cache
def interpolation_nodes(count: int) -> Nodes:
    """Chebyshev's points of the first kind. They leave out an element's ends, where data may jump."""
    return tuple(chebyshev.roots(count))


@functools.cache
def closed_nodes(count: int) -> Nodes:
    """Chebyshev's points of the second kind. They include an element's ends, where errors are often largest."""
    return tuple(chebyshev.extrema(count))


@functools.cache
def reference_evaluation(nodes: Nodes, modes: int, order: int = 0) -> Float[np.ndarray, "nodes modes"]:
    """From one element's coefficients to a derivative at `nodes`, in the reference coordinate."""
    return chebyshev.vandermonde(nodes, modes, order)


@functools.cache
def reference_interpolation(nodes: Nodes) -> Float[np.ndarray, "modes nodes"]:
    """From values at `nodes` to one element's coefficients."""
    return chebyshev.interpolation(nodes)


@functools.cache
def from_gauss_points(points: int, nodes: Nodes, order: int = 0) -> Float[np.ndarray, "nodes points"]:
    """From a polynomial's values at the Gauss points to a derivative at `nodes`. Order -1 is the integral from -1."""
    return reference_evaluation(nodes, points, order) @ reference_interpolation(gauss_nodes(points))


def element_rows(elements: Int[np.ndarray, " rows"], rows: Float[np.ndarray, "rows modes"], count: int) -> csr_array:
    """The matrix whose row i applies `rows[i]` to the coefficients of element `elements[i]`, of `count` elements."""
    modes = rows.shape[1]
    return _banded_rows(elements * modes, rows, count * modes)


def _banded_rows(
    first_columns: Int[np.ndarray, " rows"], rows: Float[np.ndarray, "rows band"], width: int
) -> csr_array:
    row_count, band = rows.shape
    columns = first_columns[:, None] + np.arange(band)
    row_starts = np.arange(row_count + 1) * band
    return csr_array((rows.ravel(), columns.ravel(), row_starts), (row_count, width))


def in_each_element(
    mesh: AxisMesh, block: Float[np.ndarray, "rows modes"], factors: Float[np.ndarray, " elements"] | None = None
) -> csr_array:
    """The block-diagonal matrix that applies `block` to each element, times that element's factor if given."""
    count = mesh.element_count
    factors = np.ones(count) if factors is None else factors
    rows = (factors[:, None, None] * block).reshape(-1, block.shape[1])
    return element_rows(np.repeat(np.arange(count), len(block)), rows, count)


def interpolation(mesh: AxisMesh, nodes: Nodes) -> csr_array:
    """From values at `mesh.mapped(nodes)` to coefficients."""
    return in_each_element(mesh, reference_interpolation(nodes))


def evaluation(mesh: AxisMesh, modes: int, nodes: Nodes, order: int = 0) -> csr_array:
    """From coefficients to a derivative at `mesh.mapped(nodes)`."""
    return in_each_element(mesh, reference_evaluation(nodes, modes, order), (2 / mesh.widths) ** order)


def evaluation_at(
    mesh: AxisMesh, modes: int, offsets: ArrayLike, order: int = 0, increments: np.ndarray | float = 0.0
) -> csr_array:
    """From coefficients to a derivative at `offsets + increments`. Kept apart, these stay exact in a tiny element."""
    starts = np.atleast_1d(np.asarray(offsets, float))
    elements = mesh.elements_at(starts + increments)
    widths = mesh.widths[elements]
    reference_points = 2 * (starts - mesh.breaks[elements] + increments) / widths - 1
    rows = chebvander(reference_points, modes - 1)
    if order:
        rows = rows @ _differentiation(modes, order) * (2 / widths[:, None]) ** order
    return element_rows(elements, rows, mesh.element_count)


@functools.cache
def _differentiation(modes: int, order: int) -> Float[np.ndarray, "modes modes"]:
    """From coefficients to those of a derivative."""
    derivatives = chebder(np.eye(modes), order)
    return np.pad(derivatives, ((0, modes - len(derivatives)), (0, 0)))


@functools.cache
def end_traces(modes: int, order: int, central_flux: bool) -> Float[np.ndarray, "order 2 modes"]:
    """What must agree across a break, at an element's low and high end: the derivatives below `order`.

    With `central_flux` the order is 2, and the second trace is not the slope. Let p be the polynomial through the
    series' values at the Gauss points; the trace is the series minus p, signed outward. Where both traces agree, the
    value at a break is the mean of the two neighbours' p. That is the central flux of the discontinuous Galerkin
    method (Hesthaven and Warburton, Nodal Discontinuous Galerkin Methods, chapter 2).
    """
    derivatives = [reference_evaluation((-1.0, 1.0), modes, lower) for lower in range(order)]
    traces = np.array(derivatives).reshape(order, 2, modes)
    if central_flux:
        points = modes - order
        gauss = gauss_nodes(points)
        interpolant_at_ends = (
            traces[0, :, :points] @ reference_interpolation(gauss) @ reference_evaluation(gauss, modes)
        )
        outward = np.array([[-1], [1]])
        traces[1] = (traces[0] - interpolant_at_ends) * outward
        traces[1, :, :points] = 0  # Exactly, since p reproduces these modes.
    return traces


def continuity_rows(mesh: AxisMesh, modes: int, order: int, central_flux: bool) -> csr_array:
    """From coefficients to the jump of each of the `end_traces` at each inner break.

    A derivative is taken in the reference coordinate of the narrower neighbour, so every jump has the value's units.
    """
    traces = end_traces(modes, order, central_flux)
    derivative_orders = np.zeros((order, 1), int) if central_flux else np.arange(order)[:, None]
    widths_below = mesh.widths[:-1, None, None]
    widths_above = mesh.widths[1:, None, None]
    narrower = np.minimum(widths_below, widths_above)
    from_below = (narrower / widths_below) ** derivative_orders * traces[:, HIGH_END]
    from_above = (narrower / widths_above) ** derivative_orders * traces[:, LOW_END]
    rows = np.concatenate([from_below, -from_above], axis=2).reshape(-1, 2 * modes)
    elements_below = np.repeat(np.arange(mesh.element_count - 1), order)
    return _banded_rows(elements_below * modes, rows, mesh.element_count * modes)


def flux_traces_at_ends(mesh: AxisMesh, modes: int) -> csr_array:
    """The second of the central flux's `end_traces`, at the two ends of the axis."""
    end_elements = np.array([0, mesh.element_count - 1])
    return element_rows(end_elements, end_traces(modes, 2, True)[1], mesh.element_count)


def tau_rows(mesh: AxisMesh, modes: int, order: int) -> csr_array:
    """Picks `order` of the highest coefficients, from the first element and the last in turn."""
    row = np.arange(order)
    if mesh.element_count == 1:
        elements = np.zeros(order, int)
        below_highest = row
    else:
        elements = np.where(row % 2 == 0, 0, mesh.element_count - 1)
        below_highest = row // 2
    return element_rows(elements, np.eye(modes)[modes - 1 - below_highest], mesh.element_count)


def projection(old: AxisMesh, old_modes: int, new: AxisMesh, modes: int) -> csr_array:
    """From coefficients on `old` to those of their L2 projection on `new`, by Gauss quadrature on the common mesh.

    Unlike interpolation this keeps each element's moments, so what joining two elements loses stays local.
    """
    return _projection(tuple(old.breaks), int(old_modes), tuple(new.breaks), int(modes))


@functools.lru_cache(maxsize=16)  # A march tries the same joins at every step until its mesh changes.
def _projection(old_breaks: tuple[float, ...], old_modes: int, breaks: tuple[float, ...], modes: int) -> csr_array:
    old = fixed_mesh(old_breaks)
    new = fixed_mesh(breaks)
    common_breaks = np.union1d(old.breaks, new.breaks)
    widths = np.diff(common_breaks)[:, None]
    nodes, weights = gauss_legendre(max(old_modes, modes))
    starts = np.repeat(common_breaks[:-1], len(nodes))
    increments = (widths * (nodes + 1) / 2).ravel()
    old_values = evaluation_at(old, old_modes, starts, increments=increments)

    # Each row of the new basis becomes the dual basis at that point, times the point's quadrature weight.
    dual = evaluation_at(new, modes, starts, increments=increments)
    weighted = dual.data.reshape(-1, modes) @ _inverse_mass_matrix(modes) * (widths * weights).reshape(-1, 1)
    dual.data = weighted.ravel() / new.widths[dual.indices // modes]
    return dual.T.tocsr() @ old_values


@functools.cache
def _inverse_mass_matrix(modes: int) -> Float[np.ndarray, "modes modes"]:
    nodes, weights = gauss_legendre(modes)
    basis = chebyshev.vandermonde(nodes, modes)
    return np.linalg.inv(basis.T * weights @ basis)
