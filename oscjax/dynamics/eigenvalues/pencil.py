"""The matrix T(μ) of the collocation equations on one grid. Its null vectors are the modes' coefficients.

The rows are those of the PDE solver: the equations at Gauss points, continuity and the conditions. Each condition keeps
its own rows, so it may hold the eigenvalue like any equation.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Inexact
from scipy import sparse

from oscjax.dynamics.eigenvalues.ends import ModalGrid, StatedCondition
from oscjax.dynamics.eigenvalues.potential import liouville_factors
from oscjax.dynamics.eigenvalues.statement import EigenProblem
from oscjax.equations.analysis.forms import Relation
from oscjax.equations.analysis.pointwise import Values
from oscjax.solvers.pde import Breakdown, CollocationSystem, RowBlock, apply_kronecker

# One matrix, as the factor of each operand at each point of each block of rows. An axis of length 1 broadcasts.
Factors: TypeAlias = list[Inexact[np.ndarray, "*points operands"]]
Series: TypeAlias = list[Inexact[np.ndarray, "powers *points operands"]]  # Several matrices, on a first axis.
Vectors: TypeAlias = Inexact[np.ndarray, "size columns"]

_TYPICAL_POINTS = 9  # Along each axis, at which to take the typical size of a coefficient.
_STRONG_WEIGHT = 1e-3  # Weights that vary less are not worth applying.
_LEAST_WEIGHT = 1e-140  # Its square must not underflow.


class Source(NamedTuple):
    """Where a block's factors come from: residual `number` of `relation`, at `coordinates`."""

    relation: Relation
    number: int
    coordinates: list[Values]


class Balance(NamedTuple):
    """Typical sizes of the unknowns and of the eigenvalue, in whose units the matrices have entries of like size."""

    unknowns: Float[np.ndarray, " unknowns"]
    eigenvalue: float


@dataclasses.dataclass(frozen=True, eq=False)
class Pencil:
    """`problem` on `grid`. Vectors are in the units of `balance`."""

    problem: EigenProblem
    grid: ModalGrid

    @functools.cached_property
    def system(self) -> CollocationSystem:
        """The layout of the rows."""
        return CollocationSystem(self.grid)

    @functools.cached_property
    def sources(self) -> list[Source | None]:
        """For each block. Continuity and the implied conditions have none."""
        return [self._source(number, block) for number, block in enumerate(self.system.blocks)]

    @functools.cached_property
    def balance(self) -> Balance:
        """The scaling of Curtis and Reid (1972), by least squares on the logarithms of the coefficients."""
        unknowns = len(self.grid.shapes)
        wavenumbers = math.pi / self.grid.problem.lengths
        blocks = zip(self.system.blocks, self._unscaled, self.sources, strict=True)
        stated = [(block.residual.terms, series) for block, series, source in blocks if source and block.residual]
        design = []
        logarithms = []
        for row, (terms, series) in enumerate(stated):
            sizes = self._typical(series) * [np.prod(wavenumbers**term.orders) for term in terms]
            by_unknown = np.zeros((unknowns, len(series)))
            np.maximum.at(by_unknown, [term.unknown for term in terms], sizes.T)
            for unknown, power in np.argwhere(np.isfinite(by_unknown) & (by_unknown > 0)):
                if self.problem.degree or not power:
                    design.append(np.r_[power, np.arange(unknowns) == unknown, np.arange(len(stated)) == row])
                    logarithms.append(-math.log(by_unknown[unknown, power]))
        scales = np.linalg.lstsq(np.array(design, float), np.array(logarithms))[0]
        of_unknowns = scales[1 : 1 + unknowns]
        return Balance(np.exp(of_unknowns - of_unknowns.max()), math.exp(scales[0]))

    @functools.cached_property
    def weights(self) -> Float[np.ndarray, "size 1"]:
        """Factors for the coefficients under which the pencil is nearer to normal, where convection is strong."""
        grid = self.grid
        if grid.dimension > 1 or len(grid.shapes) > 1:
            return np.ones((grid.size, 1))
        factors = liouville_factors(self.problem, grid.gauss_coordinates[0].ravel())
        by_element = np.maximum(factors.reshape(-1, grid.points).max(axis=1), _LEAST_WEIGHT)
        return np.repeat(by_element if by_element.min() < _STRONG_WEIGHT else by_element**0, grid.modes[0, 0])[:, None]

    def _typical(self, series: Inexact[np.ndarray, "powers *points terms"]) -> Float[np.ndarray, "powers terms"]:
        """The median magnitudes over the box (not the points, which crowd at singularities), or else the largest."""
        magnitudes = np.abs(series)
        largest = magnitudes.reshape(len(series), -1, series.shape[-1]).max(axis=1)
        for axis, (mesh, places) in enumerate(zip(self.grid.meshes, self.grid.gauss_coordinates, strict=True), start=1):
            if magnitudes.shape[axis] > 1:
                evenly = places.min() + mesh.length * (np.arange(_TYPICAL_POINTS) + 0.5) / _TYPICAL_POINTS
                magnitudes = magnitudes.take(np.searchsorted(places.ravel(), evenly), axis, mode="clip")
        rising = np.sort(magnitudes.reshape(len(series), -1, series.shape[-1]), axis=1)
        medians = rising[:, rising.shape[1] // 2]
        return np.where(medians > 0, medians, largest)

    def expansion(self, centre: complex, unit: float = 1.0) -> Series:
        """The Taylor coefficients of T(centre + unit ν) in ν: all of them for a polynomial, and else the first two."""
        degree = self.problem.degree
        if degree is None:
            transform = np.diag([1.0, unit])
            unscaled = self._series(centre)
        else:
            powers = range(degree + 1)
            rows = [[math.comb(old, new) * centre ** max(old - new, 0) * unit**new for old in powers] for new in powers]
            transform = np.array(rows)
            unscaled = self._unscaled
        return [
            (transform @ series.reshape(len(series), -1)).reshape(series.shape) * scales
            for series, scales in zip(unscaled, self._operand_scales, strict=True)
        ]

    def product(self, factors: Factors, vectors: Vectors) -> Vectors:
        """A matrix times `vectors`, by sum factorisation."""
        rows = np.zeros(vectors.shape, np.result_type(vectors, *factors))
        row_tensors = self.grid.unpack(rows)
        tensors = self.grid.unpack(vectors)
        for block, own in zip(self.system.blocks, factors, strict=True):
            for index, operand in enumerate(block.operands):
                factor = own[..., index, None]
                if factor.any():
                    values = apply_kronecker(operand.matrices, tensors[operand.unknown])
                    row_tensors[block.owner][block.where] += factor * values
        return rows

    def matrix(self, factors: Factors) -> sparse.coo_array:
        """A matrix in full."""
        rows, columns, operands = self._stencil
        entries = [
            (np.broadcast_to(factors[block][..., index], shape).ravel()[points] * values)
            for block, index, shape, points, values in operands
        ]
        return sparse.coo_array((np.concatenate(entries), (rows, columns)), (self.grid.size, self.grid.size))

    @functools.cached_property
    def entry_count(self) -> int:
        """The entries that `matrix` stores."""
        operands = [operand for block in self.system.blocks for operand in block.operands]
        return sum(math.prod(matrix.nnz for matrix in operand.matrices) for operand in operands)

    @functools.cached_property
    def _stencil(self) -> tuple[np.ndarray, np.ndarray, list[tuple]]:
        """The rows and columns of all entries; and for each operand, its entries and the point that each belongs to."""
        row_numbers = self.grid.unpack(np.arange(self.grid.size, dtype=np.int32))
        rows = []
        columns = []
        operands = []
        for number, block in enumerate(self.system.blocks):
            block_rows = row_numbers[block.owner][block.where]
            for index, operand in enumerate(block.operands):
                whole = functools.reduce(functools.partial(sparse.kron, format="coo"), operand.matrices).tocoo()
                rows.append(block_rows.ravel()[whole.row])
                columns.append(whole.col + self.grid.starts[operand.unknown])
                operands.append((number, index, block_rows.shape, whole.row, whole.data))
        return np.concatenate(rows), np.concatenate(columns), operands

    @functools.cached_property
    def _operand_scales(self) -> list[Float[np.ndarray, " operands"]]:
        """Rows of continuity have one unknown and no other part, so they need none."""
        return [
            self.balance.unknowns[[operand.unknown for operand in block.operands]] if block.residual else np.ones(1)
            for block in self.system.blocks
        ]

    @functools.cached_property
    def _unscaled(self) -> Series:
        series = self._series(None)
        for own, source in zip(series, self.sources, strict=True):
            if self.problem.degree and source and not np.isfinite(own).all():
                raise Breakdown(f"a coefficient is not finite at {self._first_place(source, ~np.isfinite(own))}", True)
        return series

    def _first_place(self, source: Source, is_marked: np.ndarray) -> str:
        marks, *coordinates = np.broadcast_arrays(
            is_marked.any(axis=-1, keepdims=True).any(axis=0), *source.coordinates
        )
        return self.grid.problem.point_text({axis: own[marks][0] for axis, own in enumerate(coordinates)})

    def _series(self, centre: complex | None) -> Series:
        """The coefficients in the problem's own units. Blocks with the same points share one evaluation."""
        powers = (self.problem.degree or 1) + 1
        evaluated = {}
        series = []
        for block, source in zip(self.system.blocks, self.sources, strict=True):
            if source is None:
                own = np.zeros((powers, *[1] * self.grid.dimension, len(block.operands)))
                own[0] = block.residual([0.0] * self.grid.dimension, np.eye(own.shape[-1])) if block.residual else 1
            else:
                key = (id(source.relation), id(source.coordinates))
                if key not in evaluated:
                    evaluated[key] = self.problem.coefficients(source.relation, source.coordinates, centre)
                own = evaluated[key][:, source.number][..., list(source.relation.uses[source.number])]
            series.append(own)
        return series

    def _source(self, number: int, block: RowBlock) -> Source | None:
        form = self.problem.form
        coordinates = self.grid.gauss_coordinates
        if number < len(form.equation.uses):
            return Source(form.equation, number, coordinates)
        if not isinstance(block.residual, StatedCondition) or block.normal is None:
            return None
        place = np.full([1] * (self.grid.dimension + 1), block.residual.terms[0].point[block.normal])
        on_face = [place if axis == block.normal else own for axis, own in enumerate(coordinates)]
        return Source(form.conditions, block.residual.number, on_face)


def coefficient(series: Series, power: int) -> Factors:
    """One matrix of a series."""
    return [own[power] for own in series]


def is_real_array(arrays: Sequence[np.ndarray]) -> bool:
    """Whether all of `arrays` have a real type."""
    return not any(map(np.iscomplexobj, arrays))
