"""What a response curve keeps of its solutions, and the way from there to those at any value of the parameter."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import AnyArray
from oscjax.core.errors import ConvergenceError
from oscjax.core.records import Record
from oscjax.dynamics.equilibria import equilibrium_at, linearize_at_rest
from oscjax.dynamics.orbits.assembly import periodic_orbit
from oscjax.dynamics.orbits.collocation import Constraint
from oscjax.dynamics.orbits.cycle_points import CyclePoint, first_cycle_point
from oscjax.dynamics.orbits.cycles import Cycle, rules_for
from oscjax.dynamics.orbits.orbit import PeriodicOrbit, SteadyState
from oscjax.dynamics.orbits.points import BranchPoint, Row
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.rest_points import RestPoint, first_rest_point
from oscjax.dynamics.orbits.solver import solve_cycle
from oscjax.numerics.continuation import arcs_from
from oscjax.solvers import radau_rule

_MAX_STEPS = 200  # Between two neighbouring points of a curve, where a few are usual.
_ARRIVED = 1e-10


class PackedCycles(Record):
    """The cycles of a curve's points, one after another. See `cycles.Cycle`.

    Attributes:
        first_intervals: Where each point's intervals begin. An equilibrium has none.
    """

    first_intervals: Int[AnyArray, " points+1"]
    offsets: Float[AnyArray, " points"]
    shares: Float[AnyArray, " intervals"]
    data: Float[AnyArray, "intervals entries unknowns"]
    modes: Float[AnyArray, "intervals switches"]
    events: Int[AnyArray, " intervals"]

    def cycle(self, index: int, orders: tuple[int, ...], row: Row) -> Cycle:
        own = slice(*self.first_intervals[index : index + 2])
        return Cycle(
            rule=radau_rule(self.data.shape[1] - max(orders), max(orders)),
            orders=orders,
            period=float(row.period),
            parameter=float(row.parameter),
            offset=float(self.offsets[index]),
            shares=self.shares[own],
            data=self.data[own],
            modes=self.modes[own],
            events=self.events[own],
        )


def packed(points: Sequence[BranchPoint | None]) -> PackedCycles:
    cycles = [point.solved.cycle if isinstance(point, CyclePoint) else None for point in points]
    arrays = {
        name: np.concatenate([getattr(cycle, name) for cycle in cycles if cycle] or [np.zeros(0)])
        for name in ("shares", "data", "modes", "events")
    }
    return PackedCycles(
        first_intervals=np.cumsum([0, *(len(cycle.shares) if cycle else 0 for cycle in cycles)]),
        offsets=np.array([cycle.offset if cycle else 0.0 for cycle in cycles]),
        **arrays,
    )


def kept_solution(problem: CycleProblem, row: Row, cycle: Cycle | None) -> PeriodicOrbit | SteadyState:
    """The solution at one of a curve's own points."""
    if cycle is None:
        return _steady_state(_rest_point(problem, row, 1.0))
    return periodic_orbit(problem, cycle, row.error)


def solution_beside(
    problem: CycleProblem, row: Row, cycle: Cycle | None, value: float, parameter_scale: float
) -> PeriodicOrbit | SteadyState:
    """The solution at `value`, by continuation from a nearby point of a curve with no fold between."""
    point: BranchPoint
    if cycle is None:
        point = _rest_point(problem, row, parameter_scale)
    else:
        solved = solve_cycle(problem, cycle.with_rule(rules_for(cycle.orders)[0]), Constraint(), is_timed=False)
        if solved is None:
            raise ConvergenceError(f"The orbit at {row.parameter:.8g} could not be solved for again.")
        point = first_cycle_point(solved, parameter_scale)

    bounds = (-np.inf, value) if value > row.parameter else (value, np.inf)
    for arc in itertools.islice(arcs_from(point if value > row.parameter else point.reversed(), *bounds), _MAX_STEPS):
        point = arc.end.point
    if abs(point.parameter - value) > _ARRIVED * (parameter_scale + abs(value)):
        raise ConvergenceError(f"{value:.12g} is too near a bifurcation to tell its solutions apart. Move it a little.")
    if isinstance(point, CyclePoint):
        return periodic_orbit(problem, point.solved.cycle, point.solved.errors.timed)
    assert isinstance(point, RestPoint)
    return _steady_state(point)


def _rest_point(problem: CycleProblem, row: Row, parameter_scale: float) -> RestPoint:
    model = problem.model.at(row.parameter)
    rest = equilibrium_at(model, row.minimum, linearize_at_rest(model, row.minimum))
    return first_rest_point(problem, row.parameter, rest, parameter_scale)


def _steady_state(point: RestPoint) -> SteadyState:
    model = point.problem.model.at(point.parameter)
    return SteadyState(
        inputs=model.problem.axes,
        names=model.problem.unknowns,
        error=np.float64(point.row.error),
        converged=np.bool_(point.row.error <= point.problem.tol),
        values=point.rest.values,
        exponents=point.rate * point.spectrum.exponents,
        stable=np.bool_(point.row.stable),
        params=model.params,
    )
