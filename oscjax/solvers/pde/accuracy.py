"""How large a solution is, and how far it is from its check, a solution of lower degree on the same mesh."""

import functools
import math
from typing import NamedTuple

import numpy as np

from oscjax.numerics import chebyshev
from oscjax.solvers.pde import mesh as series
from oscjax.solvers.pde.budget import Stuck
from oscjax.solvers.pde.corners import regions
from oscjax.solvers.pde.grid import Grid, Slopes

EXTRA_POINTS = 3  # By how much the degree of the solution exceeds that of its check.
Span = tuple[float, float]  # A window, in offsets from the initial time.


class Piece(NamedTuple):
    """A solution over one window: `[size, modes]`, a Chebyshev series in time. A steady one has one mode."""

    grid: Grid
    coefficients: np.ndarray
    span: Span = (0.0, 0.0)


class Gap(NamedTuple):
    """For each unknown, its largest magnitude, and its largest difference from the check outside all corners' regions
    and (`[corners, unknowns]`) inside each."""

    size: np.ndarray
    outside: np.ndarray
    inside: np.ndarray


def points_for(goal: float) -> int:
    """Gauss points in each element: about where a higher degree and more elements cost the same."""
    return int(np.clip(round(3 - math.log10(goal)), 7, 14))


def magnitudes(grid: Grid, coefficients: np.ndarray) -> np.ndarray:
    """Of each unknown, at the Gauss points."""
    return np.array([np.abs(at_gauss(grid, u, part)).max() for u, part in enumerate(grid.parts(coefficients))])


def at_gauss(grid: Grid, unknown: int, part: np.ndarray) -> np.ndarray:
    """One unknown's values from its coefficients."""
    return series.across([grid.matrix(unknown, axis) for axis in range(len(grid.meshes))], part)


def influences(grid: Grid, slopes: Slopes) -> np.ndarray:
    """`[blocks, unknowns]`: how much an equation or condition changes with a smooth change of 1 in an unknown."""
    table = np.zeros((len(slopes), len(grid.shapes)))
    for row, block, own in zip(table, grid.blocks, slopes, strict=True):
        for term, slope in zip(block.residual.terms if block.residual else (), own, strict=False):
            row[term.unknown] += np.abs(slope).max() / np.prod(grid.stated.lengths**term.orders)
    return table


def units(sizes: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """What each unknown's error is measured against: its size, or if it is zero but for rounding, the largest one."""
    shares = influence[: len(sizes)] * sizes
    lost = np.all(shares <= 1e-13 * shares.max(axis=1, keepdims=True), axis=0) & (sizes < 1e-10 * sizes.max())
    return np.where(lost | (sizes <= 1e-27 * sizes.max()), sizes.max() or 1.0, sizes)


def gap(piece: Piece, check: Piece, corners: np.ndarray) -> Gap:
    """Compares two solutions on one mesh, at Chebyshev points of each cell, its edges included."""
    grid, modes = piece.grid, piece.coefficients.shape[1]
    points = [tuple(chebyshev.extrema(count + 1)) for count in grid.modes.max(axis=0)]
    instants = tuple(chebyshev.extrema(modes + 1)) if modes > 1 else (0.0,)
    times = piece.span[0] + (piece.span[1] - piece.span[0]) * (np.array(instants) + 1) / 2
    coordinates = grid.coordinates(points, times + grid.stated.origin[grid.stated.time or 0])
    masks = [
        functools.reduce(
            np.logical_and, [(x >= low) & (x <= high) for x, (low, high) in zip(coordinates, box, strict=True)]
        )
        for box in regions(grid.stated, corners) + 1e-9 * grid.stated.lengths[:, None] * [-1, 1]
    ]
    outside = ~functools.reduce(np.logical_or, masks, np.False_)
    difference = piece.coefficients.copy()
    difference[:, : check.coefficients.shape[1]] -= grid.taken_from(check.grid, check.coefficients)
    rows = []
    for unknown, parts in enumerate(zip(grid.parts(piece.coefficients), grid.parts(difference), strict=True)):
        matrices = list(map(series.sampled, grid.meshes, grid.modes[unknown].tolist(), points))
        size, apart = (np.abs(series.across(matrices, part @ series.local(instants, modes).T)) for part in parts)
        rows.append([size.max(where=outside, initial=0), *(apart.max(where=m, initial=0) for m in (outside, *masks))])
    table = np.array(rows).T
    return Gap(table[0], table[1], table[2:])


class Run(NamedTuple):
    """One pass over the domain, or as far as it got before it was `stuck`. There is one gap for each piece.

    Where the higher degree gains little, as at a kink, both solutions err alike, and gaps count `doubt` times.
    """

    pieces: list[Piece]
    gaps: list[Gap]
    influence: np.ndarray
    stuck: Stuck | None = None
    doubt: float = 1.0

    @property
    def scales(self) -> np.ndarray:
        """What each unknown's error is relative to."""
        return units(np.max([gap.size for gap in self.gaps], axis=0), self.influence)

    @property
    def errors(self) -> np.ndarray:
        """Of each piece, outside the corners' regions."""
        return np.maximum(self.doubt * np.max([gap.outside for gap in self.gaps] / self.scales, axis=1), 1e-15)

    def meets(self, tol: float) -> bool:
        """Whether it covers the domain to `tol`."""
        return not self.stuck and self.errors.max() <= tol
