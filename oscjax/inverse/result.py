"""What `identify` returns."""

import itertools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Flag, Scalar
from oscjax.core.formatting import counted, with_error
from oscjax.core.measurements import real_array
from oscjax.core.records import static
from oscjax.core.results import Result, in_order
from oscjax.equations.text import SubstitutedConditions
from oscjax.inverse.figures import ChannelPanel, fit_figure
from oscjax.inverse.forecast import PythonEquation, extended_solution
from oscjax.solvers import OdeSolution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_RECORDINGS_SHOWN = 6  # In the summary, which should fit on a screen.


class Identified(Result):
    """An equation's constants, as measurements give them. Calling it evaluates `solution`.

    With `extrapolate=True`, a call outside the record forecasts, by solving the equation.

    Attributes:
        equation: Its text, or its Python function until the result is saved. None in a file from oscjax 0.1.0.
        names: The constants that were estimated.
        params: Their values, and those of the parameters that were given.
        stderr: The standard error of each of `names`.
        correlation: That of their errors.
        initial: For each unknown and each derivative below its highest, such as "y" and "y'", the value at the start of
            `solution`. With several recordings it is an array.
        initial_stderr: The same of their standard errors.
        solutions: The equation's solution over each recording.
        channels: What was measured.
        t: The times of all recordings in turn, and `recording` the index of each one's.
        values: What was measured then, with NaN for a gap.
        fitted: What the solutions give there.
        relative: Whether the noise was taken as relative, so that logarithms were fitted.
        cost: The sum of squared residuals, each over its error bar if there are any.
        r_squared: The share of each channel's variance that the solutions explain.
        notes: What a person should know before trusting the numbers.
        converged: Whether this is an optimum that explains the data.
    """

    equation: str | PythonEquation | None = static()
    names: tuple[str, ...] = static()
    params: dict[str, Any]
    stderr: dict[str, Scalar]
    correlation: Float[AnyArray, "names names"]
    initial: dict[str, Float[AnyArray, "*recordings"]]
    initial_stderr: dict[str, Float[AnyArray, "*recordings"]]
    solutions: tuple[OdeSolution, ...]
    channels: tuple[str, ...] = static()
    t: Float[AnyArray, " samples"]
    recording: Int[AnyArray, " samples"]
    values: Float[AnyArray, "samples channels"]
    fitted: Float[AnyArray, "samples channels"]
    relative: bool = static()
    cost: Scalar
    r_squared: Float[AnyArray, " channels"]
    notes: tuple[str, ...] = static()
    converged: Flag

    @property
    def solution(self) -> OdeSolution:
        """The solution over the first recording."""
        return self.solutions[0]

    @property
    def covariance(self) -> Float[np.ndarray, "names names"]:
        """That of the constants, in the order of `names`."""
        errors = np.array([self.stderr[name] for name in self.names])
        return self.correlation * np.outer(errors, errors)

    @property
    def residuals(self) -> Float[np.ndarray, "samples channels"]:
        """`values` less `fitted`, or the same of their logarithms for relative noise."""
        with np.errstate(all="ignore"):
            return np.log(self.values / self.fitted) if self.relative else self.values - self.fitted

    def conditions(self, recording: int = 0) -> str:
        """The initial values as text for `solve`."""
        start = float(self.solutions[recording].bounds[0, 0])
        statements = [f"{name}({start!r}) = {np.ravel(x)[recording].item()!r}" for name, x in self.initial.items()]
        return SubstitutedConditions.of("; ".join(statements), self.params)

    def extended_to(self, t: ArrayLike, recording: int = 0) -> OdeSolution:
        """A recording's solution, carried forwards or backwards until it covers the times `t`.

        Raises:
            ValueError: The result does not hold its equation.
            ConvergenceError: The solution does not go that far, or cannot be followed accurately.
        """
        if precision.tracing():
            raise ValueError(
                "A forecast solves the equation on the host, so it cannot run under jit, vmap or grad. "
                "Call result.extended_to(t) outside the transform, and use the solution that it returns inside."
            )
        times = real_array(t, "t")
        if np.isinf(times).any():
            raise ValueError("The times of a forecast must be finite.")
        known = times[~np.isnan(times)]
        low = float(known.min(initial=np.inf))
        high = float(known.max(initial=-np.inf))
        return extended_solution(self.equation, precision.on_host(self.params), self.solutions[recording], low, high)

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The first recording's solution. With `extrapolate`, it is first `extended_to` the times.

        Under a trace nothing can be solved, so times outside the record give NaN. Call `extended_to` beforehand.
        """
        if not extrapolate or precision.tracing():
            return super().__call__(*args, **named)
        (t,) = in_order(self.inputs, args, named)
        return self.extended_to(t)(t)

    def evaluate(self, points: Float[AnyArray, "points 1"]) -> Float[AnyArray, "points ..."]:
        return self.solution.evaluate(points)

    def at(self, point: jax.Array) -> jax.Array:
        return self.solution.at(point)

    def _in_chunks(self, points: np.ndarray) -> np.ndarray:
        return self.solution._in_chunks(points)

    def output_names(self) -> tuple[str, ...]:
        return self.solution.names

    def summary(self) -> str:
        lines = [self._heading()]
        lines += [f"  {estimate}" for estimate in self._estimates()]
        lines += [f"  {line}" for line in (*self._initial_lines(), *self._fit_lines())]
        return "\n".join([*lines, *self.notes])

    def _heading(self) -> str:
        heading = (
            f"Constants from {counted(int(np.isfinite(self.values).sum()), 'value')} of {', '.join(self.channels)}"
        )
        if len(self.solutions) > 1:
            heading += f" in {len(self.solutions)} recordings"
        return heading if self.converged else f"{heading} (not converged)"

    def _estimates(self) -> list[str]:
        return [f"{name} = {with_error(self.params[name], self.stderr[name])}" for name in self.names]

    def _initial_lines(self) -> list[str]:
        lines = []
        for index, solution in enumerate(self.solutions[:_MAX_RECORDINGS_SHOWN]):
            start = float(solution.bounds[0, 0])
            parts = []
            for name, values in self.initial.items():
                estimate = with_error(np.ravel(values)[index], np.ravel(self.initial_stderr[name])[index])
                parts.append(f"{name}({start:.12g}) = {estimate}")
            label = f"recording {index + 1}: " if len(self.solutions) > 1 else ""
            lines.append(label + ", ".join(parts))
        if len(self.solutions) > _MAX_RECORDINGS_SHOWN:
            lines.append(f"and {len(self.solutions) - _MAX_RECORDINGS_SHOWN} more recordings")
        return lines

    def _fit_lines(self) -> list[str]:
        noises = np.sqrt(np.nanmean(self.residuals**2, axis=0))
        noise_format = ".1%" if self.relative else ".3g"
        lines = [
            f"{name}: R² {r_squared:.4f}, RMS residual {noise:{noise_format}}"
            for name, r_squared, noise in zip(self.channels, self.r_squared, noises, strict=True)
        ]
        if len(self.names) > 1:
            pairs = itertools.combinations(range(len(self.names)), 2)
            row, column = max(pairs, key=lambda pair: abs(self.correlation[pair]))
            names = f"{self.names[row]} and {self.names[column]}"
            lines.append(f"strongest correlation: {names}, {self.correlation[row, column]:.3f}")
        return lines

    def plot(self) -> "Figure":
        """For each channel, the data with the solution, and the residuals below. Each recording has its colour."""
        channels = zip(self.channels, self.values.T, self.residuals.T, strict=True)
        panels = [ChannelPanel(*channel) for channel in channels]
        return fit_figure(self._estimates(), self.solutions, self.t, self.recording, panels, self.relative)
