"""What every kind of solution has in common."""

from typing import Any

import numpy as np

from oscjax.core.records import static
from oscjax.core.results import Result


class Solution(Result):
    """A solution of a differential equation. With several unknowns, its values have a last axis in `names` order.

    A subclass adds its fields and defines `at` (or `evaluate`), `described` and `plot`.

    Attributes:
        names: The unknowns.
        error: An estimate of the largest error, relative to each unknown's largest magnitude.
        converged: Whether `error` meets the tolerance that was asked for, over the whole domain.
    """

    names: tuple[str, ...] = static()
    error: Any
    converged: Any

    def output_names(self) -> tuple[str, ...]:
        return self.names

    def described(self) -> str:
        """What the solution is made of, in a few words."""
        raise NotImplementedError

    def summary(self) -> str:
        ranges = zip(self.inputs, np.asarray(self.bounds, float).reshape(len(self.inputs), 2), strict=True)
        domain = ", ".join(f"{axis} from {low:.12g} to {high:.12g}" for axis, (low, high) in ranges)
        missed = "" if self.converged else " (not converged)"
        return (
            f"Solution {', '.join(self.names)} for {domain}\n"
            f"  {self.described()}\n  estimated error {float(self.error):.1e}{missed}"
        )

    def grid(self) -> tuple[np.ndarray, ...]:
        """The points along each axis that `table` uses."""
        count = {1: 1001, 2: 101}.get(len(self.inputs), 21)
        return tuple(np.linspace(low, high, count) for low, high in np.asarray(self.bounds, float))

    def table(self) -> dict[str, np.ndarray]:
        """A column for each axis and each unknown, with a row for each point of `grid`."""
        points = [x.ravel() for x in np.meshgrid(*self.grid(), indexing="ij")]
        values = self(*points).reshape(len(points[0]), -1)
        return dict(zip((*self.inputs, *self.names), (*points, *values.T), strict=True))
