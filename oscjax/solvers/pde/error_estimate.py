"""The error estimate: the difference between the solution and an *embedded* one of lower degree on the same mesh."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

from oscjax.equations.analysis.pointwise import Values
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.budget import Breakdown, Budget
from oscjax.solvers.pde.corners import Corners, corner_regions
from oscjax.solvers.pde.grid import PerUnknown
from oscjax.solvers.pde.scales import Sensitivities, unknown_scales
from oscjax.solvers.pde.slab import Slab
from oscjax.solvers.pde.tensor import apply_kronecker

EXTRA_POINTS = 3  # In each element, beyond the embedded solution's. Two would miss a series of one parity.
MAX_SAFETY_FACTOR = 3.0  # For the slowest convergence; see `PassResult`.
_MIN_ERROR = 1e-15  # Evaluating a series rounds by this much.
_REGION_MARGIN = 1e-9  # Of each axis: keeps a point on the edge of a corner's region inside it, despite rounding.


class Discrepancy(NamedTuple):
    """For one slab and each unknown: its largest magnitude, and its largest differences from the embedded solution.

    `magnitude` and `outside` leave out the corners' regions, and `inside` has a row for each of those.
    """

    magnitude: PerUnknown
    outside: PerUnknown
    inside: Float[np.ndarray, "corners unknowns"]

    def at_least(self, errors: PerUnknown) -> "Discrepancy":
        """With `outside` raised to errors that both solutions may share."""
        return self._replace(outside=np.maximum(self.outside, errors))


class PassResult(NamedTuple):
    """One pass over the domain, or as much of it as came before a breakdown.

    Attributes:
        slabs: The solution, in the order in which it was found. Each method has its own kind, and each has a `span`.
        discrepancies: One for each slab.
        sensitivities: The equations' last, which tell whether an unknown vanishes.
        corners: Those whose regions the discrepancies leave out.
        breakdown: Why the pass ended early, if it did.
        safety_factor: What discrepancies are multiplied by. It exceeds 1 where the higher degree gains little, as at a
            kink, because both solutions then err alike.
        shows_kink: Whether the higher degree did gain little.
        carries_waves: Whether the problem carries fine ripples along undamped.
    """

    slabs: list[Any]
    discrepancies: list[Discrepancy]
    sensitivities: Sensitivities
    corners: Corners
    breakdown: Breakdown | None = None
    safety_factor: float = 1.0
    shows_kink: bool = False
    carries_waves: bool = False

    @property
    def scales(self) -> PerUnknown:
        """What each unknown's error is relative to."""
        magnitudes = np.max([discrepancy.magnitude for discrepancy in self.discrepancies], axis=0)
        return unknown_scales(magnitudes, self.sensitivities)

    @property
    def slab_errors(self) -> Float[np.ndarray, " slabs"]:
        """The estimated error of each slab, outside the corners' regions."""
        relative = np.array([discrepancy.outside for discrepancy in self.discrepancies]) / self.scales
        return np.maximum(self.safety_factor * relative.max(axis=1), _MIN_ERROR)

    @property
    def error(self) -> float:
        """The largest of `slab_errors`."""
        return self.slab_errors.max()

    def meets(self, tol: float) -> bool:
        """Whether it covers the domain to `tol`."""
        return self.breakdown is None and self.error <= tol


Pass: TypeAlias = Callable[[float, Budget], PassResult]  # From a local tolerance and a budget.


def discrepancy_between(solution: Slab, embedded: Slab, corners: Corners) -> Discrepancy:
    """Compares two solutions on one mesh, at Chebyshev points of each cell that include its edges."""
    grid = solution.grid
    space_nodes = [operators.closed_nodes(modes + 1) for modes in grid.modes.max(axis=0).tolist()]
    time_nodes = operators.closed_nodes(solution.time_modes + 1) if solution.time_modes > 1 else (0.0,)
    coordinates = grid.with_time(grid.space_coordinates(space_nodes), solution.times_at(time_nodes))
    in_regions = _region_masks(grid.problem, corners, coordinates)
    is_outside = ~functools.reduce(np.logical_or, in_regions, np.zeros((), bool))

    difference = solution.coefficients.copy()
    difference[:, : embedded.time_modes] -= grid.projected_from(embedded.grid, embedded.coefficients)
    in_time = operators.reference_evaluation(time_nodes, solution.time_modes).T

    unknowns = len(grid.shapes)
    result = Discrepancy(np.zeros(unknowns), np.zeros(unknowns), np.zeros((len(corners), unknowns)))
    for unknown in range(unknowns):
        in_space = list(map(operators.evaluation, grid.meshes, grid.modes[unknown].tolist(), space_nodes))
        values = np.abs(apply_kronecker(in_space, grid.unpack(solution.coefficients)[unknown] @ in_time))
        errors = np.abs(apply_kronecker(in_space, grid.unpack(difference)[unknown] @ in_time))
        result.magnitude[unknown] = values.max(where=is_outside, initial=0)
        result.outside[unknown] = errors.max(where=is_outside, initial=0)
        result.inside[:, unknown] = [errors.max(where=mask, initial=0) for mask in in_regions]
    return result


def _region_masks(problem: BoxProblem, corners: Corners, coordinates: list[Values]) -> list[Bool[np.ndarray, "..."]]:
    """For each corner, which of the points lie in its region."""
    margins = _REGION_MARGIN * np.outer(problem.lengths, [-1, 1])
    masks = []
    for region in corner_regions(problem, corners) + margins:
        along_axes = [(x >= low) & (x <= high) for x, (low, high) in zip(coordinates, region, strict=True)]
        masks.append(functools.reduce(np.logical_and, along_axes))
    return masks
