"""What `response` returns."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import AnyArray, Flag, Integer, Scalar
from oscjax.core.checks import require_choice
from oscjax.core.formatting import counted
from oscjax.core.records import Record, static
from oscjax.core.results import Result
from oscjax.dynamics.orbits.figures import Line, Mark, curve_figure
from oscjax.dynamics.orbits.orbit import PeriodicOrbit, SteadyState
from oscjax.dynamics.orbits.points import RANGE_IN_UNITS, Row
from oscjax.dynamics.orbits.problem import CycleProblem, Period, cycle_problem, on_host
from oscjax.dynamics.orbits.restarts import PackedCycles, kept_solution, solution_beside
from oscjax.dynamics.systems import dynamical_system
from oscjax.equations.problem import Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_LISTED = 20  # Bifurcations in a summary.


class Bifurcation(Record):
    """A point of a response curve at which its solutions change in number or in stability.

    Attributes:
        kind: "fold", "branch", "period_doubling", "torus" or "hopf".
        parameter: Where it lies.
        error: An estimate of the absolute error of that.
        branch: The branch on which it was found.
        period: That of the orbit there, or of the cycle that a Hopf point begins. At other equilibria it is NaN.
        minimum: Each unknown's least value there, and `maximum` its largest.
    """

    kind: str = static()
    parameter: Scalar
    error: Scalar
    branch: Integer
    period: Scalar
    minimum: Float[AnyArray, " unknowns"]
    maximum: Float[AnyArray, " unknowns"]

    @property
    def amplitude(self) -> Scalar:
        """Half of the first unknown's range."""
        return (self.maximum[..., 0] - self.minimum[..., 0]) / 2

    def __repr__(self) -> str:
        return f"Bifurcation(kind={self.kind!r}, parameter={self.parameter}, branch={self.branch})"


class ResponseCurve(Result):
    """Orbits and equilibria through a range of one parameter. Arrays have an entry for each point, branch by branch.

    `at` solves for every solution at one value. Calling the curve only reads amplitudes off its chords, to about three
    digits: on a last axis, the largest first, with NaN where there are fewer.

    Attributes:
        names: The unknowns, with two for each complex one.
        parameter: The value of the parameter, whose name is the one of `inputs`.
        period: NaN for an equilibrium.
        minimum: Each unknown's least value, and `maximum` its largest.
        stable: Whether small disturbances do not grow.
        branch: The number of the point's branch.
        labels: What each branch is: "equilibrium", "cycle", or "period 2" and the like.
        bifurcations: In order along each branch.
        error: An estimate of the largest relative error of any extreme, period or bifurcation.
        converged: Whether that meets the tolerance, and the curve is whole.
        notes: What was not looked for, and why branches end within the range.
        is_own: Whether a point is a solution of its branch, and not the bifurcation of another at which that ends.
        is_regular: Whether it is no bifurcation at all.
        most: The most solutions at any one value.
        equation: As it was given, for `at`; like `unknowns`, `axis`, `params`, `forcing` (the `period`) and `tol`.
        cycles: The orbits at the points.
    """

    names: tuple[str, ...] = static()
    parameter: Float[AnyArray, " points"]
    period: Float[AnyArray, " points"]
    minimum: Float[AnyArray, "points unknowns"]
    maximum: Float[AnyArray, "points unknowns"]
    stable: Bool[AnyArray, " points"]
    branch: Int[AnyArray, " points"]
    labels: tuple[str, ...] = static()
    bifurcations: tuple[Bifurcation, ...]
    error: Scalar
    converged: Flag
    notes: tuple[str, ...] = static()
    is_own: Bool[AnyArray, " points"]
    is_regular: Bool[AnyArray, " points"]
    most: int = static()
    equation: str | Callable[..., Any] = static()
    unknowns: tuple[str, ...] = static()
    axis: str = static()
    params: dict[str, Any]
    forcing: Period | None = static()
    tol: float = static()
    cycles: PackedCycles

    @property
    def amplitude(self) -> Float[AnyArray, " points"]:
        """Half of the first unknown's range: zero for an equilibrium."""
        return (self.maximum[..., 0] - self.minimum[..., 0]) / 2

    def at(self, value: float) -> tuple[PeriodicOrbit | SteadyState, ...]:  # type: ignore[override]
        """Every solution on the curve at one value of the parameter, in the curve's order, to its tolerance."""
        (name,) = self.inputs
        low, high = self.bounds[0]
        if not isinstance(value, numbers.Real | np.ndarray) or np.ndim(value) or not low <= value <= high:
            raise ValueError(f"at takes one value of {name} from {low:.10g} to {high:.10g}, not {value!r}.")
        with on_host("ResponseCurve.at"):
            stated = Problem(self.equation, None, {self.axis: (0, 1)}, {**self.params, name: value}, self.unknowns)
            problem = cycle_problem(dynamical_system(stated, name), self.forcing, self.tol, [])
            return tuple(self._solution(problem, index, float(value)) for index in self._starts(float(value)))

    def _starts(self, value: float) -> list[int]:
        """The points at `value`; and for each chord that passes it, the nearer end that is no bifurcation."""
        sides = np.sign(self.parameter - value)
        starts = {index: index for index in np.flatnonzero((sides == 0) & self.is_own)}
        for first in np.flatnonzero((sides[:-1] * sides[1:] < 0) & (np.diff(self.branch) == 0)):
            ends = [index for index in (first, first + 1) if self.is_own[index]]
            starts[first] = min(
                ends, key=lambda index: (not self.is_regular[index], abs(self.parameter[index] - value))
            )
        return [int(starts[first]) for first in sorted(starts)]

    def _solution(self, problem: CycleProblem, index: int, value: float) -> PeriodicOrbit | SteadyState:
        row = Row(self.parameter[index], self.period[index], self.minimum[index], self.maximum[index], True, self.error)
        cycle = None if np.isnan(row.period) else self.cycles.cycle(index, problem.model.orders, row)
        if problem.is_driven:
            problem = dataclasses.replace(problem, multiple=round(row.period / problem.period_at(row.parameter)[0]))
        if row.parameter == value:
            return kept_solution(problem, row, cycle)
        return solution_beside(problem, row, cycle, value, np.ptp(self.bounds) / RANGE_IN_UNITS)

    def evaluate(self, points: Float[jax.Array, "points 1"]) -> Float[jax.Array, "points most"]:
        parameter, amplitude, branch = map(jnp.asarray, (self.parameter, self.amplitude, self.branch))
        before = parameter[None, :-1]
        after = parameter[None, 1:]
        fractions = (points - before) / jnp.where(after == before, 1, after - before)
        # Each chord has its first point, and the last chord of a branch its other one too.
        is_chord = (branch[1:] == branch[:-1]) & (parameter[1:] != parameter[:-1])
        is_last = jnp.append(branch[2:] != branch[1:-1], True)
        passes = is_chord[None] & (fractions >= 0) & ((fractions < 1) | (is_last[None] & (fractions == 1)))
        on_chords = amplitude[None, :-1] + fractions * jnp.diff(amplitude)[None]
        largest, _ = jax.lax.top_k(jnp.where(passes, on_chords, -jnp.inf), self.most)
        return jnp.where(jnp.isfinite(largest), largest, jnp.nan)

    def output_names(self) -> tuple[str, ...]:
        return tuple(f"amplitude_{rank}" for rank in range(1, self.most + 1))

    def summary(self) -> str:
        (name,) = self.inputs
        low, high = self.bounds[0]
        count = int(self.branch[-1]) + 1
        branches = "1 branch" if count == 1 else f"{count} branches"
        lines = [
            f"Response for {name} from {low:.10g} to {high:.10g}: {branches}, {counted(len(self.branch), 'point')}"
        ]
        for each in self.bifurcations[:_MAX_LISTED]:
            where = f" on branch {each.branch}" if count > 1 else ""
            size = f"amplitude {each.amplitude:.6g}" if each.amplitude else f"{self.names[0]} = {each.maximum[0]:.6g}"
            value = 0.0 if abs(each.parameter) <= each.error else each.parameter
            lines.append(f"  {each.kind} at {name} = {value:.11g}{where}, {size}")
        if len(self.bifurcations) > _MAX_LISTED:
            lines.append(f"  and {len(self.bifurcations) - _MAX_LISTED} more bifurcations")
        if not self.bifurcations:
            lines.append("  no bifurcation")
        lines.append(f"  estimated error {float(self.error):.1e}{'' if self.converged else ' (not converged)'}")
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])

    def table(self) -> dict[str, np.ndarray]:
        """A row for each point."""
        return self._columns(self, {"stable": self.stable})

    def bifurcation_table(self) -> dict[str, np.ndarray]:
        """A row for each bifurcation."""
        fields = ("parameter", "error", "branch", "period", "minimum", "maximum")
        stacked = {name: np.array([getattr(each, name) for each in self.bifurcations]) for name in fields}
        for name in ("minimum", "maximum"):
            stacked[name] = stacked[name].reshape(-1, len(self.names))
        kinds = np.array([each.kind for each in self.bifurcations], str)
        return self._columns(Bifurcation(kind="", **stacked), {"kind": kinds, "error": stacked["error"]})

    def _columns(self, rows: "ResponseCurve | Bifurcation", own: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        columns = {"branch": rows.branch, **own, "amplitude": rows.amplitude, "period": rows.period}
        for index, name in enumerate(self.names):
            columns |= {f"min({name})": rows.minimum[:, index], f"max({name})": rows.maximum[:, index]}
        (name,) = self.inputs
        return {f"parameter {name}" if name in columns else name: rows.parameter} | columns

    def plot(self, unknown: str | None = None) -> "Figure":
        """The curve for one unknown, by default the first, with unstable parts dashed and bifurcations marked.

        It shows a driven orbit's amplitude. Otherwise it shows the equilibria, and the extremes of the cycles.
        """
        name = unknown or self.names[0]
        require_choice("unknown", name, self.names)
        index = self.names.index(name)
        is_driven = self.forcing is not None

        def heights(rows: "ResponseCurve | Bifurcation") -> np.ndarray:
            low = rows.minimum[..., index]
            high = rows.maximum[..., index]
            return np.array([(high - low) / 2] if is_driven else [low, high])

        lines = []
        for branch in np.unique(self.branch):
            own = self.branch == branch
            is_rest = np.isnan(self.period[own]).all()
            # A stretch has the stability of its end that is no bifurcation.
            stable = np.where(self.is_regular[own][:-1], self.stable[own][:-1], self.stable[own][1:])
            lines.append(
                Line(self.labels[branch], self.parameter[own], heights(self)[: 1 if is_rest else 2, own], stable)
            )
        marks = [Mark(each.kind, each.parameter, heights(each)) for each in self.bifurcations]
        has_cycles = not np.isnan(self.period).all()
        height = f"amplitude of {name}" if is_driven else f"extremes of {name}" if has_cycles else name
        return curve_figure(self.inputs[0], height, lines, marks)
