"""What a fit minimises: Σ (residual / deviation)² + Σ defect² / slack, over the coefficients and the states."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float

from oscjax.inverse.discovery.grid import Grid, States
from oscjax.inverse.discovery.library import Library

MIN_DEVIATION = 1e-5  # Of an entry's size. Data that are more exact are taken to have this much noise.
_MIN_SIZE = 1e-4  # Of its magnitude: the size of an entry that hardly varies.


@dataclasses.dataclass(frozen=True)
class Objective:
    """The weights of a fit on a grid.

    Attributes:
        sizes: How much each entry of the state varies.
        deviations: The noise's standard deviation at each measured value.
        memory: The time over which the trajectory must follow the equation. Where that is infinite there is no slack,
            and the defects are constraints.
    """

    library: Library
    grid: Grid
    sizes: Float[np.ndarray, " state"]
    deviations: Float[np.ndarray, " values"]
    memory: float

    @functools.cached_property
    def slack(self) -> Float[np.ndarray, "steps state"]:
        """The variance that each defect is allowed.

        It is that of white noise in the equation, so strong that a Kalman smoother of its unknown would have `memory`.
        """
        rates = np.zeros_like(self.sizes)
        for entry, order in zip(self.library.driven_entries, self.library.orders.values(), strict=True):
            of_unknown = self.grid.observations.entry == entry + 1 - order
            rates[entry] = np.mean(self.deviations[of_unknown] ** 2) * self.grid.spacing / self.memory ** (2 * order)
        return np.outer(self.grid.lengths, rates)

    @functools.cached_property
    def units(self) -> Float[np.ndarray, " state"]:
        """A typical deviation of each entry, measured or not."""
        return self.sizes * np.median(self.deviations / self.sizes[self.grid.observations.entry])

    @property
    def is_exact(self) -> Bool[np.ndarray, " values"]:
        """Which values have the least deviation that is allowed."""
        return self.deviations <= MIN_DEVIATION * self.sizes[self.grid.observations.entry]

    def residuals(self, x: States) -> Float[np.ndarray, " values"]:
        """The trajectory less the measured values, over their deviations."""
        return (self.grid.observed(x) - self.grid.observations.value) / self.deviations

    def with_deviations(self, deviations: Float[np.ndarray, " values"]) -> "Objective":
        least = MIN_DEVIATION * self.sizes[self.grid.observations.entry]
        return dataclasses.replace(self, deviations=np.maximum(deviations, least))

    def with_memory(self, memory: float) -> "Objective":
        return dataclasses.replace(self, memory=memory)


def objective_of(library: Library, grid: Grid, x: States, memory: float) -> Objective:
    """For states like `x`. Its deviations are the states' own sizes, until better ones are known."""
    sizes = np.hypot(x.std(axis=0), _MIN_SIZE * abs(x).max(axis=0))
    sizes[sizes == 0] = 1
    return Objective(library, grid, sizes, sizes[grid.observations.entry], memory)
