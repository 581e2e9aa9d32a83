"""What `identify` returns."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Flag, Scalar, namespace
from oscjax.core.checks import whole_number
from oscjax.core.formatting import counted, with_error
from oscjax.core.measurements import real_array, seconds
from oscjax.core.records import static
from oscjax.core.results import Result, in_order
from oscjax.core.threads import one_blas_thread
from oscjax.equations.derived import derive
from oscjax.equations.text import SubstitutedConditions
from oscjax.inverse.constants import ConstantLayout
from oscjax.inverse.figures import ChannelPanel, fit_figure
from oscjax.inverse.forecast import PythonEquation, extended_solution
from oscjax.inverse.functions.calls import fixed_bindings
from oscjax.inverse.functions.result import LearntFunction
from oscjax.inverse.inputs import Hold, driven_data, input_names, measured_inputs
from oscjax.inverse.measured_data import measured_data
from oscjax.inverse.notes import data_notes
from oscjax.inverse.simulation import FittedEquation, require_covered, simulated, validated
from oscjax.numerics.propagation import Estimate, band_about
from oscjax.solvers import OdeSolution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_RECORDINGS_SHOWN = 6  # In the summary, which should fit on a screen.
_VALIDATED = "The constants come from other data. Only the initial values were fitted to these."


class Identified(Result):
    """An equation's constants, as measurements give them. Calling it evaluates `solution`.

    With `extrapolate=True`, a call outside the record forecasts, by solving the equation.

    Attributes:
        equation: Its text, or its Python function until the result is saved. None in a file from oscjax 0.1.0.
        names: The constants that were estimated.
        params: Their values, and those of the parameters that were given.
        stderr: The standard error of each of `names`, in its shape.
        correlation: That of their errors, with a row for each of `labels`.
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
        input_names: The measured inputs that drive the equation, and `holds` how each was interpolated.
        dof: The degrees of freedom of the noise's estimated variance; infinite with error bars.
        variances: For each of `solutions`, the variance of each unknown along it. None in a file from before 0.3.0.
        functions: The unknown functions, by name.
    """

    equation: str | PythonEquation | None = static()
    names: tuple[str, ...] = static()
    params: dict[str, Any]
    stderr: dict[str, Any]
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
    input_names: tuple[str, ...] = static(default=())
    holds: tuple[str, ...] = static(default=())
    dof: Scalar = np.inf
    variances: tuple[OdeSolution, ...] | None = None
    functions: dict[str, LearntFunction] = dataclasses.field(default_factory=dict)

    @property
    def labels(self) -> tuple[str, ...]:
        """`names`, with each array as its entries in row-major order: K[0,0], K[0,1] and so on."""
        return self._layout.labels

    @property
    def solution(self) -> OdeSolution:
        """The solution over the first recording."""
        return self.solutions[0]

    @property
    def covariance(self) -> Float[np.ndarray, "names names"]:
        """That of the constants, in the order of `labels`."""
        errors = self._layout.joined(self.stderr)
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

    def derive(self, formula: str, **constants: float) -> tuple[Any, Any]:
        """`(value, stderr)` of a formula in the parameters, such as "m*k", with further `constants` such as `m=0.2`."""
        known = {name: value for name, value in self.params.items() if name not in self.names}
        values, errors = (self._flat(table) for table in (self.params, self.stderr))
        estimate = Estimate(values, errors, self.correlation, self.dof)
        return derive(formula, lambda vector: known | self._layout.split(vector), estimate, constants)

    def band(self, t: ArrayLike, level: float = 0.95, recording: int = 0) -> tuple[Any, Any]:
        """`(low, high)`, which hold the true solution at each time of a `recording` with the probability `level`."""
        if self.variances is None:
            raise ValueError("Only a fit by this version of oscjax has a band; a validation or an older file has none.")
        recording = whole_number("recording", recording, 0, len(self.solutions) - 1)
        t = self._in_seconds(t)
        values = self.solutions[recording](t)
        variances = self.variances[recording](t)
        errors = namespace(variances).sqrt(abs(variances))
        return band_about(values, errors, self.dof, level)

    @one_blas_thread()
    def simulate(
        self,
        t: ArrayLike,
        inputs: Mapping[str, Any] | None = None,
        initial: Mapping[str, float] | None = None,
        hold: Hold | None = None,
    ) -> Float[np.ndarray, "times ..."]:
        """The equation's solution at the times `t` for other `inputs`, in the shape that a call gives.

        It starts at the earliest time, from the `initial` values such as {"y": 1, "y'": 0}; those not given are zero.
        The inputs have a value for each time, and are interpolated as in the fit unless `hold` says otherwise.
        """
        self._require_inputs(inputs)
        times = real_array(seconds(t, self._origin)[0], "t")
        if times.ndim != 1 or not np.isfinite(times).all():
            raise ValueError("The times of a simulation must be one array of finite numbers.")
        if not isinstance(initial or {}, Mapping):
            raise ValueError(f"initial must be a dict such as {{{next(iter(self.initial))!r}: 1}}, not {initial!r}.")
        with precision.float64(host=True), np.errstate(all="ignore"):
            (signals,) = measured_inputs(times, inputs, hold or self._hold, 1, np.nan)
            values = simulated(self._fitted_equation, times, signals, initial or {})
        return values[:, 0] if values.shape[1] == 1 else values

    @one_blas_thread()
    def validate(self, t: Any, data: Any, inputs: Any = None, hold: Hold | None = None) -> "Identified":
        """The same constants on other recordings, given as for `identify`. Only their initial values are fitted.

        The result's `residuals`, `r_squared`, summary and figure then show how well the equation predicts them.
        """
        self._require_inputs(inputs)
        with precision.float64(host=True), np.errstate(all="ignore"):
            given = measured_data(t, data, None, self.relative, self.solution.names, self._origin)
            measured, signals = driven_data(t, given, inputs, hold or self._hold)
            fields = validated(self._fitted_equation, measured, signals)
        notes = (_VALIDATED, *data_notes(self.inputs[0], given, measured, signals))
        return self.replace(**fields, variances=None, notes=notes)

    def extended_to(self, t: ArrayLike, recording: int = 0) -> OdeSolution:
        """A recording's solution, carried forwards or backwards until it covers the times `t`.

        Raises:
            ValueError: The result does not hold its equation, or that needs inputs.
            ConvergenceError: The solution does not go that far, or cannot be followed accurately.
        """
        if precision.tracing():
            raise ValueError(
                "A forecast solves the equation on the host, so it cannot run under jit, vmap or grad. "
                "Call result.extended_to(t) outside the transform, and use the solution that it returns inside."
            )
        times = real_array(self._in_seconds(t), "t")
        if np.isinf(times).any():
            raise ValueError("The times of a forecast must be finite.")
        known = times[~np.isnan(times)]
        low = float(known.min(initial=np.inf))
        high = float(known.max(initial=-np.inf))
        start, end = self.solutions[recording].bounds[0]
        if self.input_names and (low < start or high > end):
            raise ValueError(f"A forecast needs values of {', '.join(self.input_names)}. Give them to result.simulate.")
        fitted = self._fitted_equation
        bindings = fixed_bindings(fitted.functions)
        extended = extended_solution(self.equation, fitted.params, bindings, self.solutions[recording], low, high)
        if self.functions and extended is not self.solutions[recording]:
            with precision.float64(host=True):
                (no_inputs,) = measured_inputs(np.array([start, end]), None, "smooth", 1, np.nan)
                require_covered(fitted, no_inputs, extended)
        return extended

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The first recording's solution. With `extrapolate`, it is first `extended_to` the times.

        Under a trace nothing can be solved, so times outside the record give NaN. Call `extended_to` beforehand.
        """
        (t,) = map(self._in_seconds, in_order(self.inputs, args, named))
        if not extrapolate or precision.tracing():
            return super().__call__(t)
        return self.extended_to(t)(t)

    def _in_seconds(self, t: Any) -> Any:
        """Dates as the fit counted them, if it was given any."""
        return t if self.origins is None or precision.tracing() else seconds(t, self._origin)[0]

    @property
    def _layout(self) -> ConstantLayout:
        return ConstantLayout(self.names, tuple(np.shape(self.params[name]) for name in self.names))

    def _flat(self, table: Mapping[str, Any]) -> Float[AnyArray, " labels"]:
        xp = namespace(self.correlation)
        return xp.concatenate([xp.zeros(0), *(xp.ravel(table[name]) for name in self.names)])

    @property
    def _hold(self) -> dict[str, str]:
        return dict(zip(self.input_names, self.holds, strict=True))

    @property
    def _origin(self) -> float | None:
        return None if self.origins is None else float(self.origins[0])

    @property
    def _fitted_equation(self) -> FittedEquation:
        params, solution, functions = precision.on_host((self.params, self.solution, self.functions))
        return FittedEquation(self.equation, self.names, params, self.input_names, solution, functions)

    def _require_inputs(self, inputs: Any) -> None:
        if precision.tracing():
            raise ValueError("A simulation is solved on the host, so it cannot run under jit, vmap or grad.")
        given = input_names(inputs)
        if set(given) != set(self.input_names):
            needed = ", ".join(self.input_names) or "none"
            raise ValueError(f"The equation's inputs are {needed}, but inputs has {', '.join(given) or 'none'}.")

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
        lines += [f"  {estimate}" for estimate in (*self._estimates(), *self.functions.values())]
        lines += [f"  {line}" for line in (*self._initial_lines(), *self._fit_lines())]
        return "\n".join([*lines, *self.notes])

    def _heading(self) -> str:
        heading = (
            f"Constants from {counted(int(np.isfinite(self.values).sum()), 'value')} of {', '.join(self.channels)}"
        )
        if self.input_names:
            heading += " driven by " + ", ".join(f"{name} ({hold})" for name, hold in self._hold.items())
        if len(self.solutions) > 1:
            heading += f" in {len(self.solutions)} recordings"
        return heading if self.converged else f"{heading} (not converged)"

    def _estimates(self) -> list[str]:
        rows = zip(self.labels, self._flat(self.params), self._flat(self.stderr), strict=True)
        return [f"{label} = {with_error(value, error)}" for label, value, error in rows]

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
        labels = self.labels
        if len(labels) > 1:
            pairs = itertools.combinations(range(len(labels)), 2)
            row, column = max(pairs, key=lambda pair: abs(self.correlation[pair]))
            names = f"{labels[row]} and {labels[column]}"
            lines.append(f"strongest correlation: {names}, {self.correlation[row, column]:.3f}")
        return lines

    def plot(self) -> "Figure":
        """For each channel, the data with the solution, and the residuals below. Each recording has its colour."""
        channels = zip(self.channels, self.values.T, self.residuals.T, strict=True)
        panels = [ChannelPanel(*channel) for channel in channels]
        return fit_figure(self._estimates(), self.solutions, self.t, self.recording, panels, self.relative)
