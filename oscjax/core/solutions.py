"""What every kind of solution has in common."""

import textwrap
from typing import Any

import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Flag, Scalar
from oscjax.core.measurements import real_array
from oscjax.core.records import static
from oscjax.core.results import Result, in_order

# A series is continued by at most this fraction of its piece. A Chebyshev polynomial of degree 20, and with it the
# error, grows about 30 times in that distance, and 100,000 times in ten times that.
MAX_OVERHANG = 0.01

# Along each axis of a table, for one, two and more axes: round steps, and some thousands of rows.
_TABLE_POINTS = (1001, 101, 21)
_MAX_EQUATION_SHOWN = 600  # Characters: a few lines of a terminal.


class Solution(Result):
    """A solution of a differential equation. With several unknowns, its values have a last axis in `names` order.

    A subclass adds its fields and defines `at` (or `evaluate`), `described` and `plot`.

    Attributes:
        names: The unknowns.
        error: An estimate of the largest error, relative to each unknown's largest magnitude.
        converged: Whether `error` meets the tolerance that was asked for, over the whole domain.
        equation: The equations as their text was understood, or "" if they were not text.
    """

    names: tuple[str, ...] = static()
    error: Scalar
    converged: Flag
    equation: str = static(default="")

    def output_names(self) -> tuple[str, ...]:
        return self.names

    def described(self) -> str:
        """What the solution is made of, in a few words."""
        raise NotImplementedError

    def summary(self) -> str:
        bounds = np.asarray(self.bounds, float).reshape(len(self.inputs), 2)
        ranges = zip(self.inputs, bounds, strict=True)
        domain = ", ".join(f"{axis} from {low:.12g} to {high:.12g}" for axis, (low, high) in ranges)
        missed = "" if self.converged else " (not converged)"
        equation = f"  {textwrap.shorten(self.equation, _MAX_EQUATION_SHOWN)}\n" if self.equation else ""
        return (
            f"Solution {', '.join(self.names)} for {domain}\n"
            f"{equation}"
            f"  {self.described()}\n"
            f"  estimated error {float(self.error):.1e}{missed}"
        )

    def grid(self) -> tuple[np.ndarray, ...]:
        """The points along each axis that `table` uses."""
        count = _TABLE_POINTS[min(len(self.inputs), len(_TABLE_POINTS)) - 1]
        return tuple(np.linspace(low, high, count) for low, high in np.asarray(self.bounds, float))

    def table(self) -> dict[str, np.ndarray]:
        """A column for each axis and each unknown, with a row for each point of `grid`."""
        coordinates = [axis.ravel() for axis in np.meshgrid(*self.grid(), indexing="ij")]
        unknowns = self(*coordinates).reshape(len(coordinates[0]), -1).T
        return dict(zip(self.inputs, coordinates, strict=True)) | dict(zip(self.names, unknowns, strict=True))

    def where_defined(self, *coordinates: Any) -> Any:
        """The values at points of the domain, with NaN at any that are outside the region that was solved."""
        return self(*coordinates)

    def end_widths(self) -> Float[AnyArray, "inputs 2"] | None:
        """For a solution made of polynomials, which soon leave it outside their pieces: along each input, the width
        of the piece at its low end and of that at its high end. None lets it be extrapolated any distance."""
        return None

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The values, as for any `Result`. But `extrapolate` reaches only a hundredth of a piece beyond each end."""
        widths = self.end_widths() if extrapolate else None
        if widths is None:
            return super().__call__(*args, extrapolate=extrapolate, **named)
        reach = self.bounds + MAX_OVERHANG * np.array([[-1.0, 1.0]]) * widths
        if not precision.tracing():
            for name, values, ends in zip(self.inputs, in_order(self.inputs, args, named), reach, strict=True):
                _require_within(name, real_array(values), np.asarray(ends))
        return Result.__call__(self.replace(bounds=reach), *args, **named)


def _require_within(name: str, values: np.ndarray, ends: Float[np.ndarray, " 2"]) -> None:
    low, high = ends
    beyond = values[(values < low) | (values > high)]
    if beyond.size:
        raise ValueError(
            f"{name} = {beyond[0]:.10g} is outside the range that was solved, and its polynomials can be "
            f"extrapolated only from {low:.10g} to {high:.10g}. Solve the equation on a wider domain."
        )
