"""Equilibria as the points of a branch: the predictor, the corrector, and the switch to a new branch."""

import dataclasses
import functools
import itertools
import math

import numpy as np
from jaxtyping import Float

from oscjax.core.accuracy import error_scales
from oscjax.core.arrays import EPS
from oscjax.dynamics.equilibria import Equilibrium, by_values, corrected, equilibrium_at, is_solved, linearize_at_rest
from oscjax.dynamics.orbits.collocation import Change
from oscjax.dynamics.orbits.cycle_points import offshoot_along
from oscjax.dynamics.orbits.cycles import START
from oscjax.dynamics.orbits.linear_modes import LinearMode, linear_modes, typical_rate
from oscjax.dynamics.orbits.points import (
    BIRTH_SHARE,
    CORNER_PROBE,
    PREDICTOR_NEWTON_STEPS,
    Metric,
    Offshoot,
    Row,
    first_metric,
    strain_of,
    without_noise,
)
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.spectra import Spectrum, rest_spectrum
from oscjax.dynamics.systems import Linearization
from oscjax.numerics.bisection import bisect
from oscjax.numerics.continuation import CORNER_LENGTH
from oscjax.numerics.newton import Converged, Correction, damped_newton

Vector = Float[np.ndarray, " unknowns+1"]  # The unknowns' values, and then the parameter.

_NEGLIGIBLE_CORRECTION = 1e-14
_ROUNDOFFS = 32.0  # What `is_solved` allows, and as much again for the signs that one response does not try.


@dataclasses.dataclass(frozen=True)
class RestPoint:
    """A `BranchPoint`.

    Attributes:
        problem: The equations.
        metric: Its entries are the unknowns.
        rate: A typical modulus of the eigenvalues, for the whole branch.
        vector: The equilibrium and its parameter.
        at: The equations there.
        heading: A direction with which the tangent makes an acute angle.
    """

    problem: CycleProblem
    metric: Metric
    rate: float
    vector: Vector
    at: Linearization
    heading: Vector

    reach = math.inf

    @property
    def parameter(self) -> float:
        return self.vector[-1]

    @functools.cached_property
    def rest(self) -> Equilibrium:
        return equilibrium_at(self.problem.model, self.vector[:-1], self.at)

    @property
    def scales(self) -> Vector:
        return np.append(self.metric.scales * math.sqrt(len(self.metric.scales)), self.metric.parameter_scale)

    @functools.cached_property
    def tangent(self) -> Vector:
        """Of unit length. Exactly at a branch point there are two, and the heading stands for the one that is meant."""
        tangent = self._solve(np.zeros(len(self.metric.scales)), -1.0)
        tangent = self.heading if tangent is None else tangent
        return tangent / np.linalg.norm(tangent / self.scales)

    @property
    def slope(self) -> float:
        return self.tangent[-1]

    @functools.cached_property
    def spectrum(self) -> Spectrum:
        return rest_spectrum(np.linalg.eigvals(self.rest.matrix), self.rate)

    @functools.cached_property
    def row(self) -> Row:
        values = self.vector[:-1]
        response = self._solve(EPS * self.at.values.roundoff, 0.0)
        error = 0.0 if response is None else abs(response / np.maximum(self.scales, abs(self.vector))).max()
        return Row(
            self.parameter, math.nan, values, values, not self.spectrum.unstable_count, _ROUNDOFFS * (error + EPS)
        )

    @property
    def critical_mode(self) -> LinearMode:
        """At a Hopf point, the mode that neither grows nor decays."""
        modes = linear_modes(self.problem.model.at(self.parameter), self.rest)
        return min((mode for mode in modes if mode.rate.imag), key=lambda mode: abs(mode.rate.real / mode.rate))

    @property
    def landmarks(self) -> Float[np.ndarray, "1 unknowns"]:
        return self.vector[None, :-1]

    @property
    def unknown_scales(self) -> Float[np.ndarray, " unknowns"]:
        return self.metric.scales

    def step(self, length: float) -> tuple["RestPoint", float] | None:
        predicted = self._moved_to(self.vector + length * self.tangent, self.tangent)
        if 0 < length <= CORNER_LENGTH and (predicted.at.values.modes != self.at.values.modes).any():
            predicted = self._round_corner(length)
        point = predicted._corrected()
        if point is None:
            return None
        deviation = float(np.linalg.norm((point.vector - predicted.vector) / self.scales))
        return point, strain_of(length, deviation, self.spectrum, point.spectrum)

    def reversed(self) -> "RestPoint":
        return dataclasses.replace(self, heading=-self.heading)

    def refined(self) -> "RestPoint":
        return self

    def offshoots(self, kind: str, shift: float) -> list[Offshoot]:
        """At a Hopf point, along the ellipses of the critical mode. At a branch point, both ways along the null vector
        of the bordered Jacobian, which is orthogonal to the old branch."""
        model = self.problem.model.at(self.parameter)
        if kind == "hopf":
            critical = self.critical_mode
            constant = critical.ellipse(self.problem, self.parameter, 0.0)
            about_zero = dataclasses.replace(critical, rest=self.rest._replace(values=0 * self.rest.values))
            ellipse = about_zero.ellipse(self.problem, self.parameter, 1.0)
            edges = np.pad(ellipse.states_of(ellipse.jets[:, START]), ((0, 0), (0, 1)))
            derivatives = np.concatenate([np.arange(order) for order in model.orders])
            scales = np.repeat(self.metric.scales, model.orders) * critical.rate.imag**derivatives
            direction = Change(ellipse.data, np.append(edges, [0, 0]))
            return [offshoot_along(self.problem, self.metric._replace(scales=scales), constant, direction)]

        critical = min(linear_modes(model, self.rest), key=lambda mode: abs(mode.rate))
        force = self.at.residuals.by_jet[:, 0] @ model.values_in(critical.shape.real)
        null_vector = self._solve(force, 0.0)  # A step of inverse iteration.
        if null_vector is None:
            null_vector = np.append(model.values_in(critical.shape.real), 0)
        null_vector *= BIRTH_SHARE / abs(null_vector / self.scales).max()
        origin = self.vector + shift * self.tangent
        return [functools.partial(self._offshoot, origin, sign * null_vector) for sign in (1, -1)]

    def _offshoot(self, origin: Vector, direction: Vector, distance: float) -> "RestPoint | None":
        scales = without_noise(distance * abs(direction[:-1]) / BIRTH_SHARE, self.metric.scales)
        scales = np.where(origin[:-1] == 0, scales, np.maximum(scales, self.metric.scales))
        newborn = dataclasses.replace(self, metric=Metric(self.metric.parameter_scale, scales, origin[:-1]))
        return newborn._moved_to(origin + distance * direction, direction)._corrected()

    def _moved_to(self, vector: Vector, heading: Vector) -> "RestPoint":
        at = linearize_at_rest(self.problem.model.at(vector[-1]), vector[:-1])
        return dataclasses.replace(self, vector=vector, at=at, heading=heading)

    def _solve(self, residuals: Float[np.ndarray, " unknowns"], along_heading: float) -> Vector | None:
        """The change that cancels these residuals of the equations and of the hyperplane. None if it is not unique."""
        jacobian = np.column_stack([by_values(self.problem.model, self.at), self.at.residuals.by_parameter])
        matrix = np.vstack([jacobian * self.scales, self.heading / self.scales])
        row_scales = error_scales(abs(matrix).max(axis=1))
        try:
            change = -np.linalg.solve(matrix / row_scales[:, None], np.append(residuals, along_heading) / row_scales)
        except np.linalg.LinAlgError:
            return None
        return self.scales * change if np.isfinite(change).all() else None

    def _corrected(self) -> "RestPoint | None":
        """The equilibrium in the hyperplane through this point that is normal to its heading."""
        steps = itertools.count()

        def linearize(point: RestPoint, last_size: float) -> Correction[RestPoint] | Converged[RestPoint] | None:
            change = None if is_solved(point.at) else point._solve(point.at.values.residual, 0.0)
            size = math.inf if change is None else float(np.linalg.norm(change / self.scales))
            if is_solved(point.at) or size < _NEGLIGIBLE_CORRECTION:
                return Converged(dataclasses.replace(point, metric=self.metric.including(point.vector[:-1], 0.0)))
            if change is None or next(steps) > PREDICTOR_NEWTON_STEPS:
                return None

            def advance(damping: float) -> RestPoint:
                return point._moved_to(corrected(point.vector, damping * change), self.heading)

            def contraction(trial: RestPoint) -> float:
                simplified = point._solve(trial.at.values.residual, 0.0)
                if simplified is None:
                    return math.nan
                return 0.0 if is_solved(trial.at) else float(np.linalg.norm(simplified / self.scales)) / size

            return Correction(size, advance, contraction)

        return damped_newton(linearize, self)

    def _round_corner(self, length: float) -> "RestPoint":
        """The predictor for a step that crosses a switch: to the switch, and on along the tangent of its other side."""

        def has_switched(vector: Vector) -> bool:
            return bool((self._moved_to(vector, self.heading).at.values.modes != self.at.values.modes).any())

        def switches_by(distances: np.ndarray) -> np.ndarray:
            return np.array([has_switched(self.vector + distances[0] * self.tangent)])

        (distance,) = bisect(switches_by, np.zeros(1), np.array([length]))[1]
        corner = self.vector + distance * self.tangent
        onwards = self._moved_to(corner + CORNER_PROBE * self.tangent, self.tangent).tangent
        if not has_switched(corner + CORNER_PROBE * onwards):  # The branch turns by more than a right angle.
            onwards = -onwards
        return self._moved_to(corner + max(length - distance, CORNER_PROBE) * onwards, onwards)


def first_rest_point(problem: CycleProblem, parameter: float, rest: Equilibrium, parameter_scale: float) -> RestPoint:
    """The start of a branch at an equilibrium. It faces up the range."""
    values = rest.values
    at = linearize_at_rest(problem.model.at(parameter), values)
    slopes = -np.linalg.lstsq(by_values(problem.model, at), at.residuals.by_parameter, rcond=0)[0]
    metric = first_metric(parameter_scale, values, 0.0, slopes)
    rate = typical_rate(np.linalg.eigvals(rest.matrix))
    return RestPoint(problem, metric, rate, np.append(values, parameter), at, np.append(0 * values, parameter_scale))
