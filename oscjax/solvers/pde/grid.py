"""The collocation equations on a tensor product of meshes.

Along an axis where an unknown has order m, each element holds `points + m` coefficients of it. The equations hold at
`points` Gauss points of each element. The other rows make m - 1 derivatives continuous and impose the conditions, again
at the Gauss points of the other axes. What is left, at the elements' corners, is fixed by continuity and by zeroing
the highest coefficients, so no condition is ever evaluated at a corner, where two may disagree.

For m = 1 that scheme fails where a flow changes direction or closes on itself. There an unknown is `averaged`: it is
laid out as for m = 2, with the second row at each break, and at an end without a condition, from `mesh.readings`.

Coefficients and rows are both `[size, stages]`: one block for each unknown, shaped by `shapes`, and one column for each
time of a window. A block of rows holds, along each axis, the Gauss points, then the jumps, then the conditions.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from oscjax.equations.analysis.forms import Term
from oscjax.equations.analysis.pointwise import Residual
from oscjax.solvers.pde import mesh as series
from oscjax.solvers.pde.mesh import Mesh
from oscjax.solvers.pde.statement import Statement

Slopes = list[list[Any]]  # For each block, for each of its reads, a coefficient that broadcasts over its rows.


class Read(NamedTuple):
    """Time derivative `rate` of an unknown, with a matrix applied along each axis of space."""

    unknown: int
    rate: int
    matrices: tuple[Any, ...]


class Block(NamedTuple):
    """Rows `where` of unknown `owner`: `residual` of `reads`, or without a residual its one read itself.

    `face` is the axis of space along which a condition has its place.
    """

    owner: int
    where: tuple[slice, ...]
    reads: tuple[Read, ...]
    residual: Residual | None = None
    face: int | None = None


class Grid:
    """A statement made discrete in space."""

    def __init__(self, stated: Statement, meshes: Sequence[Mesh], points: int) -> None:
        self.stated, self.meshes, self.points = stated, tuple(meshes), points
        self.averaged = stated.averaged[:, stated.space]
        self.orders = stated.orders[:, stated.space] + self.averaged
        self.modes = points + self.orders
        self.counts = np.array([len(mesh.widths) for mesh in meshes])
        self.shapes = [tuple(shape) for shape in (self.modes * self.counts).tolist()]
        self.starts = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        self.size = self.starts[-1]
        self._matrices: dict[tuple[Any, ...], Any] = {}

    def parts(self, array: np.ndarray) -> list[np.ndarray]:
        """A view of each unknown's share of `[size, ...]`."""
        ends = zip(self.starts, self.starts[1:], self.shapes, strict=False)
        return [array[start:stop].reshape(shape + array.shape[1:]) for start, stop, shape in ends]

    def joined(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """The inverse of `parts`."""
        return np.concatenate([part.reshape(-1, *part.shape[len(self.meshes) :]) for part in parts])

    def each(self, numbers: np.ndarray) -> np.ndarray:
        """`[size, 1]`: one number for each unknown, repeated for its coefficients."""
        return np.repeat(numbers, np.diff(self.starts))[:, None]

    def coordinates(self, points: Sequence[series.Points], times: Any = None) -> list[Any]:
        """For each axis of the problem, `points` of each element, shaped to broadcast with `times` last."""
        origin, space = self.stated.origin, self.stated.space
        lines = [origin[a] + mesh.spread(inside) for a, mesh, inside in zip(space, self.meshes, points, strict=True)]
        return self.with_time([x[..., None] for x in np.ix_(*lines)], times)

    def with_time(self, space: Sequence[Any], times: Any) -> list[Any]:
        """Coordinates in the problem's order."""
        time = self.stated.time
        return list(space) if time is None else [*space[:time], times, *space[time:]]

    def taken_from(self, other: "Grid", array: np.ndarray) -> np.ndarray:
        """Coefficients on `other` as coefficients here."""
        parts = []
        for part, old, new in zip(other.parts(array), other.modes, self.modes, strict=True):
            for axis, (source, target) in enumerate(zip(other.meshes, self.meshes, strict=True)):
                if source is not target:
                    part = series.along(series.transfer(source, old[axis], target, new[axis]), part, axis)
                elif old[axis] != new[axis]:
                    padding = series.repeated(np.eye(new[axis], old[axis]), np.ones(self.counts[axis]))
                    part = series.along(padding, part, axis)
            parts.append(part)
        return self.joined(parts)

    def unseen(self, array: np.ndarray) -> np.ndarray:
        """The part of some coefficients that vanishes at the Gauss points, and that only seams and conditions fix."""
        gauss, parts = series.legendre_points(self.points), []
        for part, modes in zip(self.parts(array), self.modes.tolist(), strict=True):
            blocks = (np.eye(count, self.points) @ series.fitted(gauss) @ series.local(gauss, count) for count in modes)
            parts.append(series.across(list(map(series.repeated, blocks, map(np.ones, self.counts))), part))
        return array - self.joined(parts)

    def matrix(self, unknown: int, axis: int, order: int = 0, place: float | None = None) -> Any:
        """To a derivative along one axis of space: at the Gauss points, or at one `place`."""
        mesh, modes = self.meshes[axis], int(self.modes[unknown, axis])
        if (key := (axis, modes, order, place)) not in self._matrices:
            self._matrices[key] = (
                series.sampled(mesh, modes, series.legendre_points(self.points), order)
                if place is None
                else series.sampled_at(mesh, modes, place - self.stated.origin[self.stated.space[axis]], order)
            )
        return self._matrices[key]

    def seams(self, unknown: int, axis: int, closed: bool = False) -> Any:
        """The jumps along one axis; `closed` adds as many highest coefficients as there are conditions."""
        arguments = (self.meshes[axis], int(self.modes[unknown, axis]), int(self.orders[unknown, axis]))
        jumps = series.jumps(*arguments, bool(self.averaged[unknown, axis]))
        return sparse.vstack([jumps, series.tops(*arguments)], "csr") if closed else jumps

    def closures(self, unknown: int, axis: int) -> Any:
        """The rows that an averaged unknown has at the ends of an axis, beside the conditions."""
        stated, along = self.stated, self.stated.space[axis]
        bare = [end not in stated.places(along) for end in stated.bounds[along]]
        mix = np.array([[1.0, -1.0]]) if stated.periodic[unknown, along] else np.eye(2)[bare]
        return sparse.csr_array(mix) @ series.end_steps(self.meshes[axis], int(self.modes[unknown, axis]))

    def read(self, term: Term) -> Read:
        """How to get `term` from the coefficients."""
        space, time = self.stated.space, self.stated.time
        matrices = (self.matrix(term.unknown, i, term.orders[a], term.point[a]) for i, a in enumerate(space))
        return Read(term.unknown, 0 if time is None else term.orders[time], tuple(matrices))

    @functools.cached_property
    def blocks(self) -> list[Block]:
        """The equations first, then the conditions, then the seams."""
        inner = (self.points * self.counts).tolist()
        gauss = tuple(slice(count) for count in inner)
        blocks = [Block(u, gauss, tuple(map(self.read, r.terms)), r) for u, r in enumerate(self.stated.equations)]
        for axis, conditions in enumerate(self.stated.conditions[a] for a in self.stated.space):
            closures = {u: self.closures(u, axis) for u in np.flatnonzero(self.averaged[:, axis]).tolist()}
            free = [
                order - (closures[u].shape[0] if u in closures else 0) for u, order in enumerate(self.orders[:, axis])
            ]
            slots = [(u, back) for u, count in enumerate(free) for back in range(1, count + 1)]
            foreign = [[all(term.unknown != u for term in r.terms) for u, _ in slots] for r in conditions]
            for index, slot in zip(*linear_sum_assignment(np.reshape(foreign, [len(slots)] * 2)), strict=True):
                (owner, back), residual = slots[slot], conditions[index]
                row = self.shapes[owner][axis] - back
                where = (*gauss[:axis], slice(row, row + 1), *gauss[axis + 1 :])
                blocks.append(Block(owner, where, tuple(map(self.read, residual.terms)), residual, axis))
            for u in (u for u in closures if closures[u].shape[0]):
                rows = slice(self.shapes[u][axis] - 2, self.shapes[u][axis] - free[u])
                read = Read(u, 0, tuple(closures[u] if a == axis else self.matrix(u, a) for a in range(len(inner))))
                blocks.append(Block(u, (*gauss[:axis], rows, *gauss[axis + 1 :]), (read,), face=axis))
        for u, seamed in itertools.product(range(len(self.shapes)), itertools.product((0, 1), repeat=len(inner))):
            matrices = [self.seams(u, a, sum(seamed) > 1) if on else self.matrix(u, a) for a, on in enumerate(seamed)]
            if any(seamed) and all(matrix.shape[0] for matrix in matrices):
                where = tuple(
                    slice(n * on, n * on + m.shape[0]) for n, on, m in zip(inner, seamed, matrices, strict=True)
                )
                blocks.append(Block(u, where, (Read(u, 0, tuple(matrices)),)))
        return blocks

    def rows(self, rates: Sequence[np.ndarray], times: Any = None, slopes: Slopes | None = None) -> np.ndarray:
        """The residuals, or with `slopes` their linear part. `rates[j]` are the coefficients of time derivative j."""
        result = np.empty_like(rates[0])
        parts = self.parts(result)
        for index, (block, point, values) in enumerate(self._arguments(rates, times)):
            if block.residual is None:
                parts[block.owner][block.where] = values[0]
            elif slopes is None:
                parts[block.owner][block.where] = block.residual(point, values)
            else:
                parts[block.owner][block.where] = sum(map(np.multiply, slopes[index], values))
        return result

    def slopes(self, rates: Sequence[np.ndarray], times: Any = None) -> Slopes:
        """The derivatives of `rows` by what they read. Each has an axis for stages, perhaps of length 1."""
        rank = len(self.meshes) + 1
        return [
            [
                np.array(slope, ndmin=rank)
                for slope in (block.residual.slopes(point, values) if block.residual else [1.0])
            ]
            for block, point, values in self._arguments(rates, times)
        ]

    @functools.cached_property
    def _gauss(self) -> list[np.ndarray]:
        lines = self.coordinates([series.legendre_points(self.points)] * len(self.meshes))
        return [lines[axis] for axis in self.stated.space]

    def _arguments(self, rates: Sequence[np.ndarray], times: Any) -> Any:
        """For each block: itself, its points and the values of its reads."""
        parts, known = [self.parts(rate) for rate in rates], dict[tuple[int, ...], np.ndarray]()
        for block in self.blocks:
            keys = [(read.unknown, read.rate, *map(id, read.matrices)) for read in block.reads]
            for key, read in zip(keys, block.reads, strict=True):
                if key not in known:
                    known[key] = series.across(read.matrices, parts[read.rate][read.unknown])
            point = self.with_time(
                [x[(0,) * x.ndim] if a == block.face else x for a, x in enumerate(self._gauss)], times
            )
            yield block, point, [known[key] for key in keys]
