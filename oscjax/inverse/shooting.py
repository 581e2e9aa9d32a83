"""One shooting segment: the residuals of the true solution from its first state, and their Jacobian.

A segment's variables are θ, and then the entries of its first state that no condition fixes.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import finite_or_zero
from oscjax.inverse.integrators import Integrator, Stretch
from oscjax.inverse.measured_data import MeasuredData, SampleSeries
from oscjax.inverse.ode_model import OdeModel, StateSizes


class ShootingSegment(NamedTuple):
    """Part of a recording, which is solved from its own first state.

    Attributes:
        recording: The recording's index.
        samples: Those from `start` up to `end`.
        free: The entries of the first state that are variables; conditions give the others.
        columns: Where the segment's variables lie among those of all segments.
        sizes: The typical size of each entry of the state at its start, and `least_sizes` the least along it.
    """

    recording: int
    start: float
    end: float
    samples: SampleSeries
    free: Bool[np.ndarray, " state"]
    columns: Int[np.ndarray, " own"]
    sizes: StateSizes
    least_sizes: StateSizes


class ShotJacobian(NamedTuple):
    """The derivatives of a shot's arrays by the segment's variables. `numbers` are those of θ and the first state."""

    residuals: Float[np.ndarray, "samples channels own"]
    numbers: Float[np.ndarray, "constants+state own"]
    last: Float[np.ndarray, "state own"]

    @property
    def first(self) -> Float[np.ndarray, "state own"]:
        """Those of the first state."""
        return self.numbers[-len(self.last) :]


class Shot(NamedTuple):
    """A segment's solution at its samples and at its end, with NaN past a premature end. `jacobian()` is cached."""

    stretch: Stretch
    fitted: Float[np.ndarray, "samples channels"]
    residuals: Float[np.ndarray, "samples channels"]
    last: Float[np.ndarray, " state"]
    jacobian: Callable[[], ShotJacobian]

    @property
    def first(self) -> Float[np.ndarray, " state"]:
        """The first state."""
        return self.stretch.state


@dataclasses.dataclass(frozen=True)
class Shooter:
    """Solves the model's equation, and compares the solutions with the data."""

    model: OdeModel
    data: MeasuredData
    integrator: Integrator

    def shot(self, segment: ShootingSegment, variables: Float[np.ndarray, " own"]) -> Shot:
        """From the segment's own `variables`."""
        model = self.model
        count = len(model.names)
        theta = model.clipped(variables[:count])
        state = np.empty(len(segment.free))
        state[segment.free] = variables[count:]
        numbers = np.eye(count + len(state))[:, np.append(np.ones(count, bool), segment.free)]
        if not segment.free.all():
            given = model.given_state(theta)
            state[list(model.given)] = given.values
            numbers[count + np.array(model.given), :count] = given.by_theta

        stretch = Stretch(theta, state, segment.recording, segment.start, segment.end, segment.least_sizes)
        found = self.integrator.sampled(stretch, segment.samples.t, model.channel_columns)

        @functools.cache
        def jacobian() -> ShotJacobian:
            of_values, of_last = map(finite_or_zero, found.derivatives())
            slopes = self.data.residual_slopes(segment.samples, found.values)
            return ShotJacobian(slopes[..., None] * np.tensordot(of_values, numbers, 1), numbers, of_last @ numbers)

        return Shot(stretch, found.values, self.data.residuals(segment.samples, found.values), found.last, jacobian)
