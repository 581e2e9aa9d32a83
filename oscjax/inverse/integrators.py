"""The true solution over a stretch of a recording, and its derivatives by θ and by its first state.

`MarchIntegrator` serves wherever it can: its derivatives are exact, and come with the solution. What is too stiff for
it, starts at a singular point or slides along two switches at once goes to `solve`'s implicit method. That one's own
derivatives take longer to compile than central differences of it take to run, so `ImplicitIntegrator` uses those.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from oscjax.core.errors import ConvergenceError
from oscjax.inverse.flow import Flow, flow_of, sampled
from oscjax.inverse.ode_model import OdeModel, StateSizes, Theta, Times
from oscjax.solvers import DrivenMarch, DrivenRequest, OdeSolution, Stop, with_tables

Columns: TypeAlias = Int[np.ndarray, " columns"]  # Places in x followed by f.
Values: TypeAlias = Float[np.ndarray, "times columns"]
Derivatives: TypeAlias = tuple[Float[np.ndarray, "times columns numbers"], Float[np.ndarray, "state numbers"]]

_STEP_TOL = 1e-10  # Of the march. It leaves an error of about `flow.TOLERANCE` after some cycles.
_DRIVEN_STEP_TOL = 1e-8  # An input is seldom known nearly so well between its samples.
_EXPLICIT_STEPS_PER_IMPLICIT = 30  # That is about what the two cost, so a march that needs more is better left.

# The steps of the differences are adapted. The first two numbers are shares of a variable's scale.
_FIRST_DIFFERENCE_STEP = 1e-6
_MAX_DIFFERENCE_STEP = 1e-2
_WANTED_CHANGE = 1e-4  # Of the solution, beside its size: it balances curvature against the solver's error.
_MIN_CHANGE = 1e-9  # A smaller one is the solver's error.
_ACCEPTED_STEP_RATIOS = (0.1, 1000.0)  # Of the wanted step to the one tried. Outside them, the difference is repeated.
_MAX_DIFFERENCE_TRIALS = 5


class Stretch(NamedTuple):
    """Part of a recording, solved from `state` at the time `start`. Its entries are accurate down to these `sizes`."""

    theta: Theta
    state: Float[np.ndarray, " state"]
    recording: int
    start: float
    end: float
    sizes: StateSizes


class Sampled(NamedTuple):
    """A solution at some times, and its `last` state, with NaN past the time that it `reached`.

    `derivatives()` gives those of both, by θ and then by the first state.
    """

    values: Values
    last: Float[np.ndarray, " state"]
    reached: float
    derivatives: Callable[[], Derivatives]


class Integrator(Protocol):
    """Solves a model's equation."""

    def sampled(self, stretch: Stretch, t: Times, columns: Columns) -> Sampled:
        """At rising times."""

    def solution(self, stretch: Stretch) -> OdeSolution:
        """For a stretch whose end is reached."""


def integrator_for(model: OdeModel, stretches: list[Stretch], theta_scales: Theta, max_steps: int) -> Integrator:
    """The one that suits these typical `stretches`. An implicit solution may take `max_steps`, and more for inputs."""
    drives = model.drives
    march = DrivenMarch.of(model.system, model.layout.names, drives.labels, len(drives.curves[0].c))
    pieces = max(len(curve.x) for curve in drives.curves)
    explicit = MarchIntegrator(model, march, _EXPLICIT_STEPS_PER_IMPLICIT * (max_steps + pieces))
    if all(map(explicit.can_follow, stretches)):
        return explicit
    return ImplicitIntegrator(model, flow_of(model.problem, model.form, max_steps + 2 * pieces), theta_scales)


@dataclasses.dataclass(frozen=True)
class MarchIntegrator:
    """By the explicit march for driven equations."""

    model: OdeModel
    march: DrivenMarch
    max_steps: int

    def can_follow(self, stretch: Stretch) -> bool:
        """Whether it gets as far as the implicit method would. Neither passes a blow-up."""
        found = self.march.sampled(self._request(stretch), np.zeros(0), np.zeros(1, int))
        return found.stop is Stop.ARRIVED or (found.stop is Stop.DEAD_END and found.reached > stretch.start)

    def sampled(self, stretch: Stretch, t: Times, columns: Columns) -> Sampled:
        values, last, reached, _ = self.march.sampled(self._request(stretch), t, columns)
        by_theta = np.append(self.model.constants_by_theta(stretch.theta), np.ones_like(stretch.state))

        def derivatives() -> Derivatives:
            return by_theta * values[..., 1:], by_theta * last[:, 1:]

        return Sampled(values[..., 0], last[:, 0], reached, derivatives)

    def solution(self, stretch: Stretch) -> OdeSolution:
        problem = self.model.problem
        labels = {"inputs": problem.axes, "names": problem.unknowns, "orders": self.model.system.orders}
        return self.march.solution(self._request(stretch), labels)

    def _request(self, stretch: Stretch) -> DrivenRequest:
        drives = self.model.drives
        return DrivenRequest(
            constants=self.model.params_of(stretch.theta),
            state=stretch.state,
            start=stretch.start,
            end=stretch.end,
            inputs=drives.curves[stretch.recording],
            sizes=stretch.sizes,
            tol=_DRIVEN_STEP_TOL if drives.labels else _STEP_TOL,
            max_steps=self.max_steps,
        )


@dataclasses.dataclass(frozen=True)
class ImplicitIntegrator:
    """By the solver that `solve` uses. The differences step by shares of `theta_scales` and of the state's sizes."""

    model: OdeModel
    flow: Flow
    theta_scales: Theta

    def sampled(self, stretch: Stretch, t: Times, columns: Columns) -> Sampled:
        values, last, reached = self._values(stretch, t, columns)
        centre = np.append(values, last)

        def derivatives() -> Derivatives:
            count = len(stretch.theta) + len(stretch.state)
            table = np.column_stack([self._slope(stretch, t, columns, centre, index) for index in range(count)])
            return table[: values.size].reshape(*values.shape, count), table[values.size :]

        return Sampled(values, last, reached, derivatives)

    def solution(self, stretch: Stretch) -> OdeSolution:
        flow = self._flows[stretch.recording]
        solution, _ = flow(self.model.params_of(stretch.theta), stretch.state, stretch.start, stretch.end)
        return solution

    @functools.cached_property
    def _flows(self) -> list[Flow]:
        """For each recording, with its inputs as tables."""
        drives = self.model.drives
        if not drives.labels:
            return [self.flow] * len(drives.curves)
        systems = [with_tables(self.flow.system, drives.labels, curve) for curve in drives.curves]
        return [dataclasses.replace(self.flow, system=system) for system in systems]

    def _values(self, stretch: Stretch, t: Times, columns: Columns) -> tuple[Values, np.ndarray, float]:
        try:
            solution = self.solution(stretch)
        except ConvergenceError:
            return np.full((len(t), len(columns)), np.nan), np.full_like(stretch.state, np.nan), stretch.start
        (last,) = sampled(solution, self.model.entries, np.array([stretch.end]))
        return sampled(solution, [self.model.columns[column] for column in columns], t), last, solution.bounds[0, 1]

    def _slope(self, stretch: Stretch, t: Times, columns: Columns, centre: np.ndarray, index: int) -> np.ndarray:
        """Of the values and the last state, which are `centre`, by one number.

        The difference is one-sided at a bound, and at the edge of the equation's domain.
        """
        numbers = np.append(stretch.theta, stretch.state)
        scale = np.append(self.theta_scales, np.fmax(stretch.sizes, abs(stretch.state)))[index]
        values, last = np.split(centre, [-len(stretch.state)])
        magnitudes = abs(values).reshape(len(t), len(columns)).max(axis=0, initial=0)
        sizes = np.append(np.tile(magnitudes, len(t)), np.fmax(stretch.sizes, abs(last)))

        def side(step: float) -> tuple[float, np.ndarray]:
            theta, state = np.split(numbers + step * (np.arange(len(numbers)) == index), [len(stretch.theta)])
            moved = stretch._replace(theta=self.model.clipped(theta), state=state)
            values, last, _ = self._values(moved, t, columns)
            if not np.isfinite(last).all():
                return numbers[index], centre
            return np.append(moved.theta, state)[index], np.append(values, last)

        smallest_ratio, largest_ratio = _ACCEPTED_STEP_RATIOS
        step = _FIRST_DIFFERENCE_STEP * scale
        for _ in range(_MAX_DIFFERENCE_TRIALS):
            low, below = side(-step)
            high, above = side(step)
            change = np.fmax.reduce(abs(above - below) / sizes, initial=_MIN_CHANGE)
            tried = step
            step = min(tried * _WANTED_CHANGE / change, _MAX_DIFFERENCE_STEP * scale)
            if smallest_ratio < step / tried < largest_ratio:
                break
        return (above - below) / (high - low or np.inf)  # No width gives zeros.
