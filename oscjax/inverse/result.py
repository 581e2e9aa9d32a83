"""What `identify` returns."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from oscjax.core.figures import figure, plain
from oscjax.core.formatting import with_error
from oscjax.core.records import static
from oscjax.core.results import Result
from oscjax.solvers import OdeSolution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = 6  # Recordings in the summary and channels in the figure.
_DOTS = 20_000


class Identified(Result):
    """An equation's constants, as measurements give them. Calling it evaluates `solution`.

    Attributes:
        names: The constants that were estimated.
        params: Their values, and those of the parameters that were given.
        stderr: The standard error of each of `names`.
        correlation: `[names, names]`.
        initial: For each unknown and each derivative below its highest, such as "y" and "y'", the value at the start of
            `solution`. With several recordings it is an array.
        initial_stderr: The same of their standard errors.
        solutions: The equation's solution over each recording.
        channels: What was measured.
        t: `[samples]`, the times of all recordings in turn, and `recording` the index of each one's.
        values: `[samples, channels]`, NaN where nothing was measured.
        fitted: `[samples, channels]`, what the solutions give there.
        relative: Whether the noise was taken as relative, so that logarithms were fitted.
        cost: The sum of squared residuals, each over its error bar if there are any.
        r_squared: `[channels]`, the share of each one's variance that the solutions explain.
        notes: What a person should know before trusting the numbers.
        converged: Whether this is an optimum that explains the data.
    """

    names: tuple[str, ...] = static()
    params: dict[str, Any]
    stderr: dict[str, Any]
    correlation: Any
    initial: dict[str, Any]
    initial_stderr: dict[str, Any]
    solutions: tuple[OdeSolution, ...]
    channels: tuple[str, ...] = static()
    t: Any
    recording: Any
    values: Any
    fitted: Any
    relative: bool = static()
    cost: Any
    r_squared: Any
    notes: tuple[str, ...] = static()
    converged: Any

    @property
    def solution(self) -> OdeSolution:
        """The solution over the first recording."""
        return self.solutions[0]

    @property
    def covariance(self) -> Any:
        """`[names, names]`."""
        errors = np.array([self.stderr[name] for name in self.names])
        return self.correlation * np.outer(errors, errors)

    @property
    def residuals(self) -> np.ndarray:
        """`[samples, channels]`: `values` less `fitted`, or the same of their logarithms for relative noise."""
        with np.errstate(all="ignore"):
            return np.log(self.values / self.fitted) if self.relative else self.values - self.fitted

    def conditions(self, recording: int = 0) -> str:
        """The initial values as text for `solve`, which can then go on past the data."""
        start = float(self.solutions[recording].bounds[0, 0])
        return "; ".join(f"{name}({start!r}) = {np.ravel(x)[recording].item()!r}" for name, x in self.initial.items())

    def evaluate(self, points: Any) -> Any:
        return self.solution.evaluate(points)

    def at(self, point: jax.Array) -> jax.Array:
        return self.solution.at(point)

    def _in_chunks(self, points: np.ndarray) -> np.ndarray:
        return self.solution._in_chunks(points)

    def output_names(self) -> tuple[str, ...]:
        return self.solution.names

    def summary(self) -> str:
        count, several = int(np.isfinite(self.values).sum()), len(self.solutions) > 1
        source = f"{count:,} values of {', '.join(self.channels)}" + f" in {len(self.solutions)} recordings" * several
        lines = [f"Constants from {source}{'' if self.converged else ' (not converged)'}"]
        lines += [f"  {name} = {with_error(self.params[name], self.stderr[name])}" for name in self.names]
        for index, solution in enumerate(self.solutions[:_SHOWN]):
            start = f"{float(solution.bounds[0, 0]):.12g}"
            parts = [
                f"{name}({start}) = {with_error(np.ravel(value)[index], np.ravel(self.initial_stderr[name])[index])}"
                for name, value in self.initial.items()
            ]
            lines.append("  " + f"recording {index + 1}: " * several + ", ".join(parts))
        if len(self.solutions) > _SHOWN:
            lines.append(f"  and {len(self.solutions) - _SHOWN} more recordings")
        noise = np.sqrt(np.nanmean(self.residuals**2, axis=0))
        for name, share, rms in zip(self.channels, self.r_squared, noise, strict=True):
            lines.append(f"  {name}: R² {share:.4f}, RMS residual {rms:{'.1%' if self.relative else '.3g'}}")
        if len(self.names) > 1:
            i, j = divmod(int(abs(np.triu(self.correlation, 1)).argmax()) or 1, len(self.names))
            lines.append(f"  strongest correlation: {self.names[i]} and {self.names[j]}, {self.correlation[i, j]:.3f}")
        return "\n".join([*lines, *self.notes])

    def plot(self) -> "Figure":
        """For each channel, the data with the solution, and the residuals below. Each recording has its colour."""
        shown, stride = self.channels[:_SHOWN], len(self.t) // _DOTS + 1
        page, axes = figure(2 * len(shown), size=(9, 2.1), sharex=True, height_ratios=[2, 1] * len(shown))
        residuals, dot = self.residuals, 4 if len(self.t) < 300 else 2
        for column, name in enumerate(shown):
            top, bottom = axes[2 * column : 2 * column + 2]
            for index, solution in enumerate(self.solutions):
                rows, single = np.flatnonzero(self.recording == index)[::stride], len(self.solutions) == 1
                dots = {"linestyle": "", "marker": ".", "markersize": dot, "color": "0.3" if single else f"C{index}"}
                top.plot(self.t[rows], self.values[rows, column], **dots, label="data")
                bottom.plot(self.t[rows], residuals[rows, column], **dots)
                top.plot(*_curve(solution, name), color=f"C{index}", linewidth=1, label="solution")
            bottom.axhline(0, color="0.6", linewidth=0.8)
            top.set(
                ylabel=plain(name),
                yscale="log" if self.relative and np.nanmin(self.values[:, column]) > 0 else "linear",
            )
            bottom.set(ylabel="log ratio" if self.relative else "residual")
        constants = [f"{name} = {with_error(self.params[name], self.stderr[name])}" for name in self.names]
        axes[0].set_title(plain(",   ".join(constants[:4])) + ", ..." * (len(constants) > 4), fontsize="medium")
        axes[-1].set(xlabel=plain(self.inputs[0]))
        page.legend(handles=axes[0].lines[:2], loc="outside lower right", ncols=2, frameon=False)
        return page


def _curve(solution: OdeSolution, channel: str) -> tuple[np.ndarray, np.ndarray]:
    """Points along a channel, such as y'."""
    name = channel.rstrip("'")
    t, column = np.union1d(solution.grid()[0], solution.edges), solution.names.index(name)
    for _ in channel[len(name) :]:
        solution = solution.derivative()
    return t, solution(t).reshape(len(t), -1)[:, column]
