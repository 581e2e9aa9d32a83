"""What one pass over the domain is given, and the degrees that follow from its tolerance."""

import math
from typing import NamedTuple

import numpy as np

from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.budget import Budget
from oscjax.solvers.pde.corners import Corners
from oscjax.solvers.pde.data_mesh import DataMeshes
from oscjax.solvers.pde.error_estimate import MAX_SAFETY_FACTOR
from oscjax.solvers.pde.progress_check import WaveLimits

# The degree rises with the digits asked for: about where a higher degree and more elements cost the same.
_POINTS_BEYOND_DIGITS = 3
_MIN_POINTS = 7
_MAX_POINTS = 14
_MIN_STAGE_PAIRS = 3
_MAX_STAGE_PAIRS = 5  # The Radau matrix's eigenvectors grow ill-conditioned with the number of stages.

MIN_LOCAL_TOL = 3e-14  # Rounding is not far below.


class PassSettings(NamedTuple):
    """The input of `marching.march` and `steady.solve_steady`.

    Attributes:
        problem: What to solve.
        data_meshes: The coarsest meshes allowed.
        corners: The singular points, near which the tolerance is relaxed.
        local_tol: The bound on the embedded solution's tails, relative to each unknown's scale.
        budget: The work left.
        wave_limits: When to give up on a wave.
    """

    problem: BoxProblem
    data_meshes: DataMeshes
    corners: Corners
    local_tol: float
    budget: Budget
    wave_limits: WaveLimits = WaveLimits()

    @property
    def points(self) -> int:
        """The embedded solution's Gauss points in each element."""
        digits = -math.log10(self.local_tol)
        return int(np.clip(round(_POINTS_BEYOND_DIGITS + digits), _MIN_POINTS, _MAX_POINTS))

    @property
    def stages(self) -> int:
        """The embedded solution's Radau stages: an even number, about one more than the digits."""
        digits = -math.log10(self.local_tol)
        return 2 * min(max(round((1 + digits) / 2), _MIN_STAGE_PAIRS), _MAX_STAGE_PAIRS)

    @property
    def min_safety_factor(self) -> float:
        """At a switch that has no break, both degrees err by chance, and may do so alike."""
        meshes = self.data_meshes
        lacks_break = meshes.has_curved_switch or any(feature.switch for feature in meshes.watched)
        return MAX_SAFETY_FACTOR if lacks_break else 1.0
