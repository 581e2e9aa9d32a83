"""One shooting segment: the residuals of the true solution from its first state, and their Jacobian.

A segment's variables are θ, and then the entries of its first state that no condition fixes. The Jacobian is by central
differences, which see a switch move and compile nothing new.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.errors import ConvergenceError
from oscjax.inverse.flow import Flow, sampled
from oscjax.inverse.measured_data import MeasuredData, SampleSeries
from oscjax.inverse.ode_model import OdeModel, StateSizes, Theta
from oscjax.solvers import OdeSolution

# The steps of the differences are adapted. The first two numbers are shares of a variable's scale.
FIRST_DIFFERENCE_STEP = 1e-6
_MAX_DIFFERENCE_STEP = 1e-2
_WANTED_CHANGE = 1e-4  # Of the solution, beside its size: it balances curvature against the solver's error.
_MIN_CHANGE = 1e-9  # A smaller one is the solver's error.
_ACCEPTED_STEP_RATIOS = (0.1, 100.0)  # Of the wanted step to the one tried. Outside them, the difference is repeated.
_MAX_DIFFERENCE_TRIALS = 5


class ShootingSegment(NamedTuple):
    """Part of a recording, which is solved from its own first state.

    Attributes:
        recording: The recording's index.
        samples: Those from `start` up to `end`.
        free: The entries of the first state that are variables; conditions give the others.
        columns: Where the segment's variables lie among those of all segments.
        sizes: The typical size of each entry of the state.
    """

    recording: int
    start: float
    end: float
    samples: SampleSeries
    free: Bool[np.ndarray, " state"]
    columns: Int[np.ndarray, " own"]
    sizes: StateSizes


class Shot(NamedTuple):
    """A segment's solution, its residuals, and its first and last states. It has NaN past a premature end."""

    solution: OdeSolution | None
    residuals: Float[np.ndarray, "samples channels"]
    first: Float[np.ndarray, " state"]
    last: Float[np.ndarray, " state"]


class ShotJacobian(NamedTuple):
    """The derivatives of a shot's arrays by the segment's variables, and the best `steps` for the next differences."""

    residuals: Float[np.ndarray, "samples channels own"]
    first: Float[np.ndarray, "state own"]
    last: Float[np.ndarray, "state own"]
    steps: Float[np.ndarray, " own"]


class _Difference(NamedTuple):
    """How a shot's arrays change as one variable rises by `width`."""

    residuals: Float[np.ndarray, "samples channels"]
    first: Float[np.ndarray, " state"]
    last: Float[np.ndarray, " state"]
    width: float


@dataclasses.dataclass(frozen=True)
class Shooter:
    """Solves the model's equation, and compares the solutions with the data."""

    model: OdeModel
    data: MeasuredData
    flow: Flow

    def solve(self, theta: Theta, state: Float[np.ndarray, " state"], start: float, end: float) -> OdeSolution:
        """The solution as far as it goes. Raises `ConvergenceError` if that is nowhere."""
        constants = dict(zip(self.model.names, self.model.constants_of(theta).tolist(), strict=True))
        solution, _ = self.flow(constants, state, start, end)
        return solution

    def shot(self, segment: ShootingSegment, variables: Float[np.ndarray, " own"]) -> Shot:
        """From the segment's own `variables`."""
        model = self.model
        theta = model.clipped(variables[: len(model.names)])
        state = np.empty(len(segment.free))
        state[segment.free] = variables[len(model.names) :]
        if not segment.free.all():
            state[list(model.given)] = model.given_state(theta).values
        try:
            solution = self.solve(theta, state, segment.start, segment.end)
        except ConvergenceError:
            return Shot(None, np.full_like(segment.samples.values, np.nan), state, np.full_like(state, np.nan))
        residuals = self.data.residuals(segment.samples, sampled(solution, model.channels, segment.samples.t))
        (last,) = sampled(solution, model.entries, np.array([segment.end]))
        return Shot(solution, residuals, state, last)

    def jacobian(
        self,
        segment: ShootingSegment,
        variables: Float[np.ndarray, " own"],
        centre: Shot,
        steps: Float[np.ndarray, " own"],
        scales: Float[np.ndarray, " own"],
    ) -> ShotJacobian:
        """At the `variables` that gave the shot `centre`, trying `steps` first. `scales` are the variables' sizes."""
        smallest_ratio, largest_ratio = _ACCEPTED_STEP_RATIOS
        differences = []
        next_steps = []
        for index, step in enumerate(steps):
            for _ in range(_MAX_DIFFERENCE_TRIALS):
                difference = self._difference(segment, variables, centre, index, step)
                change = max(self._relative_change(segment, centre, difference), _MIN_CHANGE)
                tried = step
                step = min(tried * _WANTED_CHANGE / change, _MAX_DIFFERENCE_STEP * scales[index])
                if smallest_ratio < step / tried < largest_ratio:
                    break
            differences.append(difference)
            next_steps.append(step)

        widths = np.array([difference.width or np.inf for difference in differences])  # No width gives a zero column.
        return ShotJacobian(
            residuals=np.stack([difference.residuals for difference in differences], axis=-1) / widths,
            first=np.stack([difference.first for difference in differences], axis=-1) / widths,
            last=np.stack([difference.last for difference in differences], axis=-1) / widths,
            steps=np.array(next_steps),
        )

    def _difference(
        self, segment: ShootingSegment, variables: Float[np.ndarray, " own"], centre: Shot, index: int, step: float
    ) -> _Difference:
        """A central difference. It is one-sided at a bound, and at the edge of the equation's domain."""
        middle = self._clipped(variables)

        def side(step: float) -> tuple[float, Shot]:
            moved = self._clipped(middle + step * (np.arange(len(middle)) == index))
            shot = self.shot(segment, moved)
            return (moved[index], shot) if np.isfinite(shot.last).all() else (middle[index], centre)

        low, below = side(-step)
        high, above = side(step)
        return _Difference(
            above.residuals - below.residuals, above.first - below.first, above.last - below.last, high - low
        )

    def _clipped(self, variables: Float[np.ndarray, " own"]) -> Float[np.ndarray, " own"]:
        theta, state = np.split(variables, [len(self.model.names)])
        return np.concatenate([self.model.clipped(theta), state])

    def _relative_change(self, segment: ShootingSegment, centre: Shot, difference: _Difference) -> float:
        """The largest change of a channel or of the last state, beside its size."""
        of_channels = abs(difference.residuals * segment.samples.sigma / self.data.sizes).max(initial=0)
        of_last_state = abs(difference.last / np.fmax(segment.sizes, abs(centre.last))).max()
        return max(of_channels, of_last_state)
