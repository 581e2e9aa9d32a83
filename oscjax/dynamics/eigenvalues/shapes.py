"""From a pencil's vectors to mode shapes: a Chebyshev series in each cell, in the user's units, with a peak of 1."""

import numpy as np
from jaxtyping import Inexact
from scipy import linalg

from oscjax.dynamics.eigenvalues.ends import ModalGrid
from oscjax.dynamics.eigenvalues.pencil import Pencil
from oscjax.dynamics.eigenvalues.result import series_values
from oscjax.dynamics.eigenvalues.selection import Spectrum, clusters
from oscjax.numerics.quadrature import gauss_legendre
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.pde import apply_kronecker, operators

_SAMPLES_PER_POINT = {1: 4, 2: 2, 3: 1}  # In the search for a peak, by the number of axes.
_PEAK_STEPS = 3  # Of Newton's method, from the largest sample.
_DIFFERENCE_STEP = 1e-4  # For its derivatives, in an element of width 2.
_PARALLEL = 1e-8  # Unit shapes whose Gram matrix has a smaller eigenvalue are dependent.
_FIRST_LOBE = 0.01  # A shape is positive where it first reaches this share of its peak.


def cell_series(
    pencil: Pencil, spectrum: Spectrum, is_real: bool
) -> Inexact[np.ndarray, "*elements_and_terms unknowns modes"]:
    """The shapes. Those of a repeated eigenvalue are orthogonal. `is_real` drops their imaginary parts."""
    grid = pencil.grid
    vectors = spectrum.vectors * grid.per_coefficient(pencil.balance.unknowns)
    vectors = vectors.real if is_real else vectors
    for group in clusters(spectrum.values, spectrum.errors):
        if len(group) > 1:
            vectors[:, group] = _orthogonal(grid, vectors[:, group])

    nodes = operators.closed_nodes(_SAMPLES_PER_POINT[grid.dimension] * grid.points + 1)
    samples = np.stack(_sampled(grid, vectors, nodes), axis=-2)
    series = _by_cell(grid, vectors)
    by_mode = samples.reshape(-1, samples.shape[-1])
    magnitudes = np.abs(by_mode)
    *places, unknowns = np.unravel_index(magnitudes.argmax(axis=0), samples.shape[:-1])
    modes = np.arange(len(unknowns))
    elements = [place // len(nodes) for place in places]
    peak_cells = np.moveaxis(series, (-2, -1), (0, 1))[unknowns, modes, *elements]
    peaks = _peaks(peak_cells, [np.array(nodes)[place % len(nodes)] for place in places])

    if not is_real:
        return series / peaks
    first_lobes = by_mode[np.argmax(magnitudes >= _FIRST_LOBE * np.abs(peaks), axis=0), modes]
    return series / np.abs(peaks) * np.sign(first_lobes)


def _sampled(
    grid: ModalGrid, vectors: np.ndarray, nodes: tuple[float, ...], slope_axis: int | None = None
) -> list[np.ndarray]:
    """Each unknown, or its slope along one axis, at `nodes` in each element along each axis."""
    sampled = []
    for tensor, terms in zip(grid.unpack(vectors), grid.modes.tolist(), strict=True):
        matrices = [
            operators.evaluation(mesh, terms[axis], nodes, int(axis == slope_axis))
            for axis, mesh in enumerate(grid.meshes)
        ]
        sampled.append(apply_kronecker(matrices, tensor))
    return sampled


def _orthogonal(grid: ModalGrid, vectors: np.ndarray) -> np.ndarray:
    """Combinations that are orthogonal in the integral over the box. Parallel ones, of a Jordan block, stay.

    They also diagonalise a sum of the squared slopes along the axes with unrelated weights. On a rectangle that picks
    out the familiar products, in place of arbitrary mixtures of them.
    """
    nodes, weights = gauss_legendre(grid.points + int(grid.orders.max()))
    volumes = np.ones(())
    for mesh in grid.meshes:
        volumes = np.multiply.outer(volumes, np.outer(mesh.widths / mesh.length, weights).ravel())

    def gram(slope_axis: int | None) -> np.ndarray:
        weighted = np.array(_sampled(grid, vectors, tuple(nodes), slope_axis)) * np.sqrt(volumes)[..., None]
        columns = weighted.reshape(-1, vectors.shape[1])
        return columns.conj().T @ columns

    mass = gram(None)
    norms = np.sqrt(mass.diagonal().real)
    if np.linalg.eigvalsh(mass / np.outer(norms, norms))[0] < _PARALLEL:
        return vectors
    axis_weights = golden_fractions(grid.dimension) * grid.problem.lengths**2
    stiffness = sum(weight * gram(axis) for axis, weight in enumerate(axis_weights))
    return vectors @ linalg.eigh(stiffness, mass)[1]


def _by_cell(grid: ModalGrid, vectors: np.ndarray) -> Inexact[np.ndarray, "*elements_and_terms unknowns modes"]:
    """An unknown of lower degree than another is padded with zeros."""
    counts = grid.element_counts
    series = np.zeros((*counts, *grid.modes.max(axis=0), len(grid.shapes), vectors.shape[1]), vectors.dtype)
    order = [*range(0, 2 * grid.dimension, 2), *range(1, 2 * grid.dimension, 2), -1]
    for unknown, (tensor, terms) in enumerate(zip(grid.unpack(vectors), grid.modes, strict=True)):
        interleaved = tensor.reshape(*np.column_stack([counts, terms]).ravel(), -1)
        own_part = tuple(slice(count) for count in (*counts, *terms))
        series[..., unknown, :][own_part] = interleaved.transpose(order)
    return series


def _peaks(cells: Inexact[np.ndarray, "modes terms ..."], places: list[np.ndarray]) -> Inexact[np.ndarray, " modes"]:
    """The value of each series where its magnitude is largest near `places`, by Newton's method along each axis."""
    tripled = np.concatenate([cells] * 3)
    offsets = np.repeat([-_DIFFERENCE_STEP, 0, _DIFFERENCE_STEP], len(cells))
    for axis in list(range(len(places))) * _PEAK_STEPS:
        stencil = [np.tile(own, 3) + offsets * (other == axis) for other, own in enumerate(places)]
        below, here, above = np.abs(series_values(tripled, stencil)).reshape(3, -1)
        curvature = below - 2 * here + above
        step = np.where(curvature < 0, _DIFFERENCE_STEP * (below - above) / (2 * curvature), 0)
        places[axis] = np.clip(places[axis] + step, -1, 1)
    return series_values(cells, places)
