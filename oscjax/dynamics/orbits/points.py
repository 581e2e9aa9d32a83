"""What the points of all branches share: the norm of their steps, and a description that does not depend on a mesh."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float

from oscjax.core.accuracy import error_scales
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.spectra import Spectrum
from oscjax.numerics import continuation

Entries = Float[np.ndarray, " entries"]

RANGE_IN_UNITS = 5.0  # The length of the parameter's whole range, so that the longest step takes 3% of it.
PREDICTOR_NEWTON_STEPS = 8  # A step that needs more is too long.
BIRTH_SHARE = 0.02  # The first point of a new branch is this far from its bifurcation, in the norm.
CORNER_PROBE = 1e-10  # The length by which to step past a switch, to see its other side.

_AIMED_DEVIATION = 0.05  # From the predictor, for each unit of length. The tangent turns by twice this angle.
_MIN_SPECTRAL_LENGTH = 2e-3  # Multipliers may change abruptly, so they never hold a step much below this.
_MIN_DRIFT = 1e-3  # Of an entry's magnitude.
_SAME_PARAMETER = 1e-7
_SAME_SOLUTION = 1e-5


class Metric(NamedTuple):
    """The units in which steps are measured. They grow with the solution, and never shrink.

    Attributes:
        parameter_scale: That of the parameter.
        scales: Those of the solution's entries: how far each has swung or moved so far.
        origin: The middle of each entry's range at the branch's start.
    """

    parameter_scale: float
    scales: Entries
    origin: Entries

    def including(self, middles: Entries, swings: Entries | float) -> "Metric":
        return self._replace(scales=np.maximum(self.scales, np.maximum(swings, abs(middles - self.origin))))


def first_metric(parameter_scale: float, middles: Entries, swings: Entries | float, slopes: Entries) -> Metric:
    """From how far each entry would drift over the range, at its present slope by the parameter.

    Near a fold that says too much, so it counts only up to the entry's own magnitude, unless that is next to nothing.
    """
    magnitudes = abs(middles) + swings
    drifts = abs(slopes) * parameter_scale * RANGE_IN_UNITS
    drifts = np.where(magnitudes > _MIN_DRIFT * drifts, np.clip(drifts, _MIN_DRIFT * magnitudes, magnitudes), drifts)
    return Metric(parameter_scale, error_scales(np.maximum(drifts, swings)), middles)


def without_noise(scales: Entries, parent_scales: Entries) -> Entries:
    """The scales of a new branch. An entry that takes no part at first gets the old branch's, in proportion."""
    ratios = scales / parent_scales
    return np.where(ratios > _MIN_DRIFT * ratios.max(), scales, parent_scales * ratios.max())


def strain_of(length: float, deviation: float, before: Spectrum, after: Spectrum) -> float:
    """That of a step whose corrector moved this far from its predictor."""
    spectral = min(before.movement(after), abs(length) / _MIN_SPECTRAL_LENGTH)
    return max(deviation / (_AIMED_DEVIATION * abs(length)), spectral) if length else 0.0


class Row(NamedTuple):
    """A solution as a row of a curve's table. An equilibrium's period is NaN."""

    parameter: float
    period: float
    minimum: Float[np.ndarray, " unknowns"]
    maximum: Float[np.ndarray, " unknowns"]
    stable: bool
    error: float


class BranchPoint(continuation.Point, Protocol):
    """An equilibrium or a cycle on a branch."""

    @property
    def problem(self) -> CycleProblem: ...

    @property
    def metric(self) -> Metric: ...

    @property
    def spectrum(self) -> Spectrum: ...

    @property
    def row(self) -> Row: ...

    @property
    def landmarks(self) -> Float[np.ndarray, "_ unknowns"]:
        """Values of the unknowns that tell this solution from any other at its parameter."""

    @property
    def unknown_scales(self) -> Float[np.ndarray, " unknowns"]:
        """The metric's units for the unknowns themselves."""

    def reversed(self) -> Self:
        """The same point, facing the other way."""

    def refined(self) -> Self:
        """The same point from a finer discretisation."""

    def offshoots(self, kind: str, shift: float) -> list["Offshoot"]:
        """The ways onto the new branch at a bifurcation of this kind, which lies `shift` along the tangent."""


# From a distance, in a unit that may be wrong by many decades, to the point of a new branch there, or None.
Offshoot = Callable[[float], BranchPoint | None]


def same_parameter(point: BranchPoint, value: float) -> bool:
    return abs(point.parameter - value) <= _SAME_PARAMETER * point.metric.parameter_scale


def same_solution(a: BranchPoint, b: BranchPoint) -> bool:
    """For two points at the same parameter."""
    if not np.isclose(a.row.period, b.row.period, rtol=_SAME_SOLUTION, atol=0, equal_nan=True):
        return False
    scales = np.minimum(a.unknown_scales, b.unknown_scales)
    return bool((abs(a.landmarks - b.landmarks) <= _SAME_SOLUTION * scales).all())
