"""Periodic orbits as the points of a branch: the predictor, the corrector, and the switch to a new branch."""

import dataclasses
import functools
import math

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY
from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.orbits.collocation import (
    PARAMETER,
    STRETCH,
    Change,
    Condensed,
    Constraint,
    Evaluation,
    Jacobian,
    Residuals,
    jacobian_of,
    jet_changes,
    moved,
)
from oscjax.dynamics.orbits.cycles import NO_EVENT, START, Cycle, converted, rules_for
from oscjax.dynamics.orbits.newton import Root
from oscjax.dynamics.orbits.points import (
    BIRTH_SHARE,
    PREDICTOR_NEWTON_STEPS,
    Metric,
    Offshoot,
    Row,
    first_metric,
    strain_of,
    without_noise,
)
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.solver import Solved, solve_cycle
from oscjax.dynamics.orbits.spectra import Spectrum, cycle_spectrum

_PHASE_WEIGHT = 2 * np.pi  # A driven orbit's lag counts in radians.
_DIFFERENCE_LENGTH = 1e-7  # A tangent is carried to another mesh as a difference quotient over this length.
_MAX_SHRINKAGE = 0.6  # Of the amplitude in one step, lest it pass through zero at a Hopf point.
_NULL_VECTOR_TRIALS = 3


def _scaled(problem: CycleProblem, metric: Metric, cycle: Cycle, condensed: Condensed) -> tuple[Condensed, Condensed]:
    """A change in the metric's units, whose Euclidean length is the norm; and the weights that took it there.

    A slide of an edge along the orbit changes nothing, so it is projected out. What is left is the change of the orbit
    as a curve in the space of states, or of states and phases if it is driven.
    """
    count = len(cycle.shares)
    state_weights = np.sqrt(2 / len(metric.scales)) / metric.scales
    edge_weights = np.append(state_weights, _PHASE_WEIGHT * problem.is_driven) / np.sqrt(count)
    slides = np.column_stack([cycle.period * cycle.velocities_of(cycle.jets[:, START]), np.ones(count)]) * edge_weights
    slides /= np.linalg.norm(slides, axis=1, keepdims=True) + TINY

    weights = np.append(np.tile(edge_weights, count), [1, 1 / metric.parameter_scale])
    scaled = weights * condensed
    at_edges = scaled[:STRETCH].reshape(slides.shape)  # A view.
    at_edges -= slides * (slides * at_edges).sum(axis=1, keepdims=True)
    return scaled, weights


def _length(problem: CycleProblem, metric: Metric, cycle: Cycle, condensed: Condensed) -> float:
    return float(np.linalg.norm(_scaled(problem, metric, cycle, condensed)[0]))


def _normal(problem: CycleProblem, metric: Metric, cycle: Cycle, condensed: Condensed) -> Condensed:
    """The vector whose product with any change is that change's inner product with this one."""
    scaled, weights = _scaled(problem, metric, cycle, condensed)
    return weights * scaled / np.linalg.norm(scaled)


def _coordinates(cycle: Cycle) -> Condensed:
    """What the condensed unknowns are changes of."""
    edges = np.column_stack([cycle.states_of(cycle.jets[:, START]), cycle.phases[:-1]])
    return np.append(edges, [math.log(cycle.period), cycle.parameter])


def _middles_and_swings(cycle: Cycle) -> tuple[Float[np.ndarray, " state"], Float[np.ndarray, " state"]]:
    swings = cycle.states_of(cycle.swings)
    return cycle.states_of(cycle.jets.max(axis=(0, 1))) - swings, swings


def _transferred_normal(problem: CycleProblem, metric: Metric, root: Root, remeshed: Cycle) -> Condensed:
    """The normal of the tangent at a root, for the edges of another mesh."""
    cycle = root.cycle
    tangent = root.jacobian.tangent()
    tangent = tangent.times(_DIFFERENCE_LENGTH / _length(problem, metric, cycle, tangent.condensed))
    ahead = moved(problem, cycle, tangent) or cycle
    intervals, fractions = cycle.locate(remeshed.phases[:-1])
    jets = ahead.jets_in(intervals, fractions[:, None]) - cycle.jets_in(intervals, fractions[:, None])
    slides = tangent.slides[intervals] + fractions * tangent.share_changes[intervals]
    condensed = np.append(np.column_stack([cycle.states_of(jets[:, 0]), slides]), tangent.condensed[STRETCH:])
    return _normal(problem, metric, remeshed, condensed)


def _corrected(problem: CycleProblem, metric: Metric, predicted: Cycle, direction: Condensed) -> "CyclePoint | None":
    """The point of the branch in the hyperplane through `predicted` that is normal to `direction`."""
    constraint = Constraint(_normal(problem, metric, predicted, direction), metric.parameter_scale)
    transfer = functools.partial(_transferred_normal, problem, metric)
    solved = solve_cycle(
        problem, predicted, constraint, max_steps=PREDICTOR_NEWTON_STEPS, transfer=transfer, is_timed=False
    )
    return None if solved is None else CyclePoint(solved, metric.including(*_middles_and_swings(solved.cycle)))


@dataclasses.dataclass(frozen=True)
class CyclePoint:
    """A `BranchPoint`. Its tangent has the `sense` of the constraint with which it was solved, or the opposite."""

    solved: Solved
    metric: Metric
    sense: float = 1.0

    @property
    def problem(self) -> CycleProblem:
        return self.solved.problem

    @property
    def parameter(self) -> float:
        return self.solved.cycle.parameter

    @functools.cached_property
    def coarse(self) -> Cycle:
        return self.solved.cycle.with_rule(rules_for(self.solved.cycle.orders)[0])

    @functools.cached_property
    def tangent(self) -> Change:
        """Of unit length, with the coarse rule."""
        tangent = self._to_coarse(self.solved.jacobian.tangent())
        return tangent.times(self.sense / _length(self.problem, self.metric, self.coarse, tangent.condensed))

    @property
    def slope(self) -> float:
        return self.tangent.condensed[PARAMETER]

    @functools.cached_property
    def growth(self) -> float:
        """The rate at which the amplitude's logarithm changes along the branch."""
        states = self.coarse.states_of(self.coarse.jets) / self.metric.scales
        changes = self.coarse.states_of(jet_changes(self.coarse, self.tangent)) / self.metric.scales
        deviations = states - states.mean(axis=(0, 1))
        return float((deviations * changes).sum() / ((deviations**2).sum() + TINY))

    @property
    def reach(self) -> float:
        return math.inf if self.problem.is_driven or self.growth >= 0 else _MAX_SHRINKAGE / -self.growth

    @functools.cached_property
    def spectrum(self) -> Spectrum:
        return cycle_spectrum(self.solved.jacobian.at)

    @functools.cached_property
    def row(self) -> Row:
        cycle = self.solved.cycle
        stable = not self.spectrum.unstable_count
        return Row(
            cycle.parameter, cycle.period, cycle.peaks(-1)[0], cycle.peaks()[0], stable, self.solved.errors.shape
        )

    @property
    def landmarks(self) -> Float[np.ndarray, "_ unknowns"]:
        """The extremes; and if driven, the mean at whole periods of the forcing, which tells a mirror image."""
        cycle = self.solved.cycle
        multiple = self.problem.multiple
        strobed = cycle.values_of(cycle.jets_at(np.arange(multiple) / multiple)).mean(axis=0)
        return np.array([self.row.minimum, self.row.maximum, strobed * self.problem.is_driven])

    @property
    def unknown_scales(self) -> Float[np.ndarray, " unknowns"]:
        return np.maximum(
            self.solved.cycle.values_of(self.solved.cycle.sizes), self.problem.model.values_in(self.metric.scales)
        )

    def step(self, length: float) -> tuple["CyclePoint", float] | None:
        predicted = moved(self.problem, self.coarse, self.tangent.times(length)) or self._on_fixed_mesh(length)
        point = None if predicted is None else _corrected(self.problem, self.metric, predicted, self.tangent.condensed)
        if predicted is None or point is None:
            return None
        correction = _coordinates(point.solved.first) - _coordinates(predicted)
        deviation = _length(self.problem, self.metric, predicted, correction)
        return point, strain_of(length, deviation, self.spectrum, point.spectrum)

    def reversed(self) -> "CyclePoint":
        return dataclasses.replace(self, sense=-self.sense)

    def refined(self) -> "CyclePoint":
        halved = self.coarse.split(2)
        jacobian = self.solved.jacobian
        normal = _transferred_normal(self.problem, self.metric, Root(self.solved.cycle, jacobian), halved)
        constraint = jacobian.constraint._replace(normal=normal)
        transfer = functools.partial(_transferred_normal, self.problem, self.metric)
        solved = solve_cycle(self.problem, halved, constraint, transfer=transfer, is_timed=False, may_coarsen=False)
        if solved is None:
            raise ConvergenceError(f"Newton's method failed on a finer mesh, at {self.parameter:.8g}.")
        return dataclasses.replace(self, solved=solved)

    def offshoots(self, kind: str, shift: float) -> list[Offshoot]:
        """Along the null vector of the Jacobian: at a period doubling, that of the cycle traversed twice.

        There the opposite way leads to the same orbit, half a period later.
        """
        cycle = moved(self.problem, self.coarse, self.tangent.times(shift)) or self.coarse
        if kind == "branch":
            null_vector = self._to_coarse(_null_vector(self.solved.jacobian))
            return [offshoot_along(self.problem, self.metric, cycle, null_vector.times(sign)) for sign in (1, -1)]
        problem = dataclasses.replace(self.problem, multiple=2 * self.problem.multiple)
        doubled = _traversed_twice(cycle)
        null_vector = _null_vector(jacobian_of(Evaluation(problem, doubled), Constraint()))
        return [offshoot_along(problem, self.metric, doubled, null_vector)]

    def _to_coarse(self, change: Change) -> Change:
        return change._replace(data=converted(change.data, self.solved.cycle.rule, self.coarse.rule))

    def _on_fixed_mesh(self, length: float) -> Cycle | None:
        """The predictor where two events are about to meet and vanish, so that their edges cannot follow them."""
        cycle = self.coarse
        ahead = moved(self.problem, cycle, self.tangent.times(_DIFFERENCE_LENGTH))
        if ahead is None or (cycle.events == NO_EVENT).all():
            return None
        data = (ahead.on_mesh(cycle.phases).data - cycle.on_mesh(cycle.phases).data) / _DIFFERENCE_LENGTH
        condensed = np.zeros_like(self.tangent.condensed)
        condensed[STRETCH:] = self.tangent.condensed[STRETCH:]
        return moved(self.problem, cycle.released(), Change(data, condensed).times(length))


def first_cycle_point(solved: Solved, parameter_scale: float) -> CyclePoint:
    """The start of a branch at an orbit that was solved with its parameter held. It faces up the range."""
    cycle = solved.cycle
    slopes = abs(cycle.states_of(jet_changes(cycle, solved.jacobian.tangent()))).max(axis=(0, 1))
    return CyclePoint(solved, first_metric(parameter_scale, *_middles_and_swings(cycle), slopes))


def offshoot_along(problem: CycleProblem, parent: Metric, cycle: Cycle, direction: Change) -> Offshoot:
    """The way from a cycle at a bifurcation, which may be a constant, along the new branch's direction."""
    middles, swings = _middles_and_swings(cycle)
    extents = abs(cycle.states_of(jet_changes(cycle, direction))).max(axis=(0, 1))
    unit = BIRTH_SHARE / (extents / parent.scales).max()

    def point_at(distance: float) -> CyclePoint | None:
        scales = np.maximum(swings, distance * unit * extents / BIRTH_SHARE)
        metric = Metric(parent.parameter_scale, without_noise(scales, parent.scales), middles)
        predicted = moved(problem, cycle, direction.times(distance * unit))
        return None if predicted is None else _corrected(problem, metric, predicted, direction.condensed)

    return point_at


def _null_vector(jacobian: Jacobian) -> Change:
    """Of a Jacobian that is nearly singular, by a step of inverse iteration from the best of some random vectors."""
    nodes, jumps, events = jacobian.at.residuals
    sizes = jacobian.at.cycle.states_of(jacobian.at.cycle.sizes)
    random = np.random.default_rng(0)
    forces = (
        Residuals(0 * nodes, sizes * random.normal(size=jumps.shape), 0 * events) for _ in range(_NULL_VECTOR_TRIALS)
    )
    responses = [jacobian.cancelling(force, np.zeros(2)) for force in forces]
    return max(responses, key=lambda change: abs(change.data).max())


def _traversed_twice(cycle: Cycle) -> Cycle:
    twice = {name: np.concatenate([getattr(cycle, name)] * 2) for name in ("data", "modes", "events")}
    return cycle.replace(period=2 * cycle.period, offset=cycle.offset / 2, shares=np.tile(cycle.shares / 2, 2), **twice)
