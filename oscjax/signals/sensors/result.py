"""What `fit` returns for several sensors with shared modes, and for complex samples."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Complex, Float, Inexact

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, finite_or_zero, namespace
from oscjax.core.formatting import counted, with_error
from oscjax.core.records import Record
from oscjax.signals.multichannel import diagnostics
from oscjax.signals.multichannel.result import ChannelFit
from oscjax.signals.sensors import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SharedErrors(Record):
    """The standard errors of a `SharedOscillation`, in the shapes of its values. That of a fixed value is 0."""

    frequency: Float[AnyArray, "*batch modes"]
    decay: Float[AnyArray, "*batch modes"]
    period: Float[AnyArray, "*batch modes"]
    quality: Float[AnyArray, "*batch modes"]
    damping_ratio: Float[AnyArray, "*batch modes"]
    shapes: Complex[AnyArray, "*batch modes sensors"]
    amplitude: Float[AnyArray, "*batch modes sensors"]
    phase: Float[AnyArray, "*batch modes sensors"]
    offset: Inexact[AnyArray, "*batch sensors"]
    trend: Inexact[AnyArray, "*batch sensors degree"]
    jump: Inexact[AnyArray, "*batch sensors"]

    @property
    def omega(self) -> Float[AnyArray, "*batch modes"]:
        return 2 * np.pi * self.frequency


class SharedOscillation(ChannelFit):
    """offset + Σ trend[j] τ^(j+1) + Σ shapes · exp((2πi frequency - decay) τ) for each sensor, with τ = t - t0.

    Real samples are its real part. Before `onset`, `jump` takes the place of the modes. docs/sensors.md describes each
    field.
    """

    FITTED = ("frequency", "decay", "shapes", "offset", "trend", "jump")
    SENSOR_AXES: ClassVar = {"shapes": -1, "amplitude": -1, "phase": -1, "offset": -1, "trend": -2, "jump": -1}

    frequency: Float[AnyArray, "*batch modes"]
    decay: Float[AnyArray, "*batch modes"]
    shapes: Complex[AnyArray, "*batch modes sensors"]
    offset: Inexact[AnyArray, "*batch sensors"]
    trend: Inexact[AnyArray, "*batch sensors degree"]
    jump: Inexact[AnyArray, "*batch sensors"]
    t0: Float[AnyArray, "*batch"]
    onset: Float[AnyArray, "*batch"]
    stderr: SharedErrors
    alias: Float[AnyArray, "*batch modes"]
    searched: Float[AnyArray, "*batch 2"]

    @property
    def is_complex(self) -> bool:
        return np.iscomplexobj(self.offset)

    @property
    def amplitude(self) -> Float[AnyArray, "*batch modes sensors"]:
        return abs(self.shapes)

    @property
    def phase(self) -> Float[AnyArray, "*batch modes sensors"]:
        return namespace(self.shapes).angle(self.shapes)

    @property
    def omega(self) -> Float[AnyArray, "*batch modes"]:
        """The angular frequency, 2π · frequency."""
        return 2 * np.pi * self.frequency

    @property
    def period(self) -> Float[AnyArray, "*batch modes"]:
        with np.errstate(divide="ignore"):
            return 1 / abs(self.frequency)

    @property
    def quality(self) -> Float[AnyArray, "*batch modes"]:
        """The quality factor π |frequency| / decay: infinite for a steady mode, and negative for a growing one."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.pi * abs(self.frequency) / self.decay

    @property
    def damping_ratio(self) -> Float[AnyArray, "*batch modes"]:
        """The decay over the undamped angular frequency."""
        return self.decay / namespace(self.decay).hypot(self.omega, self.decay)

    def quantities(self) -> dict[str, AnyArray]:
        names = ["frequency", "omega", "period", "decay", "quality", "damping_ratio", "amplitude", "phase"]
        return {name: getattr(self, name) for name in names + ([] if self.is_complex else ["offset", "trend", "jump"])}

    def formula(self, x: AnyArray) -> AnyArray:
        xp = namespace(x)
        batch_shape = np.shape(self.modes)
        t = x.reshape((1,) * len(batch_shape) + (1, -1))
        tau = t - xp.asarray(self.t0)[..., None, None]
        is_quiet = t < xp.asarray(self.onset)[..., None, None]
        exponents = finite_or_zero(2j * np.pi * self.frequency - self.decay)  # Modes that pad a batch are NaN.
        ringing = self.by_sensor(self.shapes).mT @ xp.exp(exponents[..., None] * xp.where(is_quiet, 0, tau))
        values = xp.where(is_quiet, self.by_sensor(self.jump)[..., None], ringing if self.is_complex else ringing.real)
        trend = 0 * tau
        for term in reversed(range(self.trend.shape[-1])):  # Horner's rule.
            trend = (trend + self.by_sensor(self.trend[..., term])[..., None]) * tau
        return (self.by_sensor(self.offset)[..., None] + trend + values).reshape(np.shape(self.offset) + x.shape)

    def __getitem__(self, index: Any) -> Self:
        """Some of a batch's fits."""
        batch_shape = np.shape(self.modes)
        if not batch_shape:
            raise TypeError("This is one fit, not a batch. For one sensor, index a field, as in shapes[:, 0].")
        places = np.arange(self.modes.size).reshape(batch_shape)[index]
        return jax.tree.map(lambda leaf: leaf[np.unravel_index(places, batch_shape)], self)

    def modes_table(self) -> dict[str, AnyArray]:
        """Columns with a row for each mode."""
        names = ("frequency", "period", "omega", "decay", "quality", "damping_ratio")
        return self.table_of(names, by_sensor=("amplitude", "phase"))

    def samples_table(self) -> dict[str, AnyArray]:
        """Columns of the data, the fit and the residuals, with a row for each sample."""
        return self.table_of_samples("time")

    def plot(self, t: Any = None, y: Any = None) -> "Figure":
        """The data and the fit with its 95% band, the residuals, and the mode shapes or the complex plane."""
        if np.ndim(self.modes):
            raise ValueError("Plot one fit of a batch at a time: ring[0].plot(t, y[0]).")
        ring = precision.on_host(self)
        modes = slice(int(ring.modes))
        errors = ring.by_sensor(ring.stderr.amplitude)[modes]
        ringing = figures.Ringing(ring.frequency[modes], ring.by_sensor(ring.shapes)[modes], errors, float(ring.onset))
        return figures.plot(ring, ringing, *ring.samples_or(t, y))

    def summary(self) -> str:
        if np.ndim(self.modes):
            return f"{counted(self.modes.size, 'fit')}, shape {self.modes.shape}: {self.converged.sum():,} converged"
        modes = range(int(self.modes))
        lines = [self._mode_line(mode) for mode in modes] + [diagnostics.headline(self, "mode"), self._formula_line()]
        lines += diagnostics.sensor_lines(self, self._columns())
        return "\n".join([*lines, *self._remarks(), *diagnostics.remarks_on_noise(self)])

    def _mode_line(self, mode: int) -> str:
        def shown(name: str, unit: str = "") -> str:
            value = with_error(getattr(self, name)[mode], getattr(self.stderr, name)[mode])
            return f"{name.replace('_', ' ')} {value}{unit}"

        per_time = f" /{self.unit}" if self.unit else ""
        parts = [shown("frequency", " Hz" if self.unit == "s" else per_time)]
        if self.decay[mode] or self.stderr.decay[mode]:
            parts += [shown("decay", per_time), shown("damping_ratio"), shown("quality")]
        else:
            parts.append("steady")
        return f"Mode {mode + 1}: {', '.join(parts)}"

    def _formula_line(self) -> str:
        wave = "exp(i (2π frequency τ + phase))" if self.is_complex else "cos(2π frequency τ + phase)"
        baseline = "offset + trend" if np.any(self.trend) else "offset"
        shift = f" {'-' if self.t0 > 0 else '+'} {abs(self.t0):.15g}" if self.t0 else ""
        return f"Each signal is {baseline} + Σ amplitude exp(-decay τ) {wave}, τ = {self.inputs[0]}{shift}"

    def _columns(self) -> Iterator[diagnostics.SensorValues]:
        for mode in range(int(self.modes)):
            for name in ("amplitude", "phase"):
                values, errors = (self.by_sensor(getattr(record, name))[mode] for record in (self, self.stderr))
                yield diagnostics.SensorValues(f"{name} {mode + 1}", values, errors)
        yield diagnostics.SensorValues("offset", self.by_sensor(self.offset), self.by_sensor(self.stderr.offset))

    def _remarks(self) -> Iterator[str]:
        low, high = self.searched
        if not self.modes:
            yield f"No frequency from {low:.4g} to {high:.4g} stands out from the noise."
        if np.isfinite(self.onset):
            yield f"The free ringing begins at {float(self.onset):.15g}."
        for mode in range(int(self.modes)):
            if np.isfinite(self.alias[mode]):
                yield f"Mode {mode + 1} is ambiguous: an alias at frequency {self.alias[mode]:.7g} fits equally well."
            if self.frequency[mode] and np.isclose(self.frequency[mode], self.searched, rtol=1e-12, atol=0).any():
                yield f"Mode {mode + 1} lies at the edge of the frequency range; the best fit is probably outside it."
        yield from diagnostics.remarks_on_weak_modes(self, "Mode")
        if not self.converged:
            yield "The fit did not converge."
