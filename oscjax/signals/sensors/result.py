"""What `fit` returns for several sensors with shared modes, and for complex samples."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Bool, Complex, Float, Inexact

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, finite_or_zero, namespace
from oscjax.core.checks import whole_number
from oscjax.core.formatting import counted, with_error
from oscjax.core.records import Record, static
from oscjax.signals.modal_sum import damping_ratio
from oscjax.signals.multichannel import diagnostics
from oscjax.signals.multichannel.result import ChannelFit
from oscjax.signals.ringdowns import laws
from oscjax.signals.sensors import figures
from oscjax.signals.sensors.motion import Motion, Term, stretch_at

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_MIN_CLUSTER = 3  # Modes that overlap. Two may well be a doublet.
_BACKBONE_POINTS = 100
_LOWEST_SHARE = 0.02  # Of a mode's highest amplitude. Below it, dry friction makes the decay rise without bound.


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
    motion: Float[AnyArray, "modes columns"] = None
    factors: Complex[AnyArray, "terms sensors"] = None
    levels: Inexact[AnyArray, "stretches sensors"] = None

    @property
    def omega(self) -> Float[AnyArray, "*batch modes"]:
        return 2 * np.pi * self.frequency


class SharedOscillation(ChannelFit):
    """offset + Σ trend[j] τ^(j+1) + Σ shapes · exp((2πi frequency - decay) τ) for each sensor, with τ = t - t0.

    Real samples are its real part. Before `onset`, `jump` takes the place of the modes. Where there is a `motion`, its
    `terms` take the place of theirs, and `frequency` and `decay` are means. docs/sensors.md describes each field.
    """

    FITTED = ("frequency", "decay", "shapes", "offset", "trend", "jump", "motion", "factors", "levels")
    SENSOR_AXES: ClassVar = {"trend": -2} | dict.fromkeys(
        ("shapes", "amplitude", "phase", "offset", "jump", "factors", "levels"), -1
    )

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
    retimed: Bool[AnyArray, "*batch"] = None
    motion: Float[AnyArray, "modes columns"] = None
    factors: Complex[AnyArray, "terms sensors"] = None
    levels: Inexact[AnyArray, "stretches sensors"] = None
    stretches: Float[AnyArray, "stretches 2"] = None
    terms: tuple[tuple[int, float, float], ...] = static(default=())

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
        return damping_ratio(self.frequency, self.decay)

    @property
    def nonlinear(self) -> Bool[AnyArray, "*batch modes"]:
        """Whether each mode's frequency or decay depends on its amplitude."""
        if self.motion is None:
            return np.zeros(self.frequency.shape, bool)
        return Motion.from_matrix(self.motion).is_nonlinear

    def is_fitted(self, t: Float[np.ndarray, " samples"]) -> Bool[np.ndarray, " samples"]:
        """Which times lie nearer to a stretch of free ringing than half a step; all, for a plain sum of modes."""
        if self.stretches is None:
            return np.ones(len(t), bool)
        margin = np.diff(self.stretches).sum() / self.samples / 2
        return ((t > self.stretches[:, :1] - margin) & (t < self.stretches[:, 1:] + margin)).any(axis=0)

    def backbone(self, mode: int | None = None) -> dict[str, np.ndarray]:
        """The "amplitude" in each sensor, "frequency" and "decay" of a mode as it rings down.

        By default it is the first nonlinear mode.
        """
        ring = precision.on_host(self)
        if not ring.nonlinear.any():
            raise ValueError("No mode of this fit changes with its amplitude, so none has a backbone.")
        mode = int(ring.nonlinear.argmax()) if mode is None else whole_number("mode", mode, 0, int(ring.modes) - 1)
        motion = Motion.from_matrix(ring.motion[mode])
        ends = motion.path(ring.stretches[:, 0], ring.stretches.ravel()).amplitude
        a = np.linspace(ends.max(), max(ends.min(), _LOWEST_SHARE * ends.max()), _BACKBONE_POINTS)
        fundamental = sum(
            np.multiply.outer(factors, a**power)
            for (own, order, power), factors in zip(ring.terms, ring.factors, strict=True)
            if (own, order) == (mode, 1)
        )
        return {
            "amplitude": abs(fundamental),
            "frequency": laws.polynomial(motion.frequency, a),
            "decay": laws.polynomial(motion.damping, a) / a,
        }

    def quantities(self) -> dict[str, AnyArray]:
        names = ["frequency", "omega", "period", "decay", "quality", "damping_ratio", "amplitude", "phase"]
        return {name: getattr(self, name) for name in names + ([] if self.is_complex else ["offset", "trend", "jump"])}

    def formula(self, x: AnyArray) -> AnyArray:
        xp = namespace(x)
        batch_shape = np.shape(self.modes)
        t = x.reshape((1,) * len(batch_shape) + (1, -1))
        tau = t - xp.asarray(self.t0)[..., None, None]
        is_quiet = t < xp.asarray(self.onset)[..., None, None]
        ringing = self._ringing(xp.where(is_quiet, 0, tau))
        values = xp.where(is_quiet, self.by_sensor(self.jump)[..., None], ringing if self.is_complex else ringing.real)
        trend = 0 * tau
        for term in reversed(range(self.trend.shape[-1])):  # Horner's rule.
            trend = (trend + self.by_sensor(self.trend[..., term])[..., None]) * tau
        return (self.by_sensor(self.offset)[..., None] + trend + values).reshape(np.shape(self.offset) + x.shape)

    def _ringing(self, tau: Float[AnyArray, "*batch 1 samples"]) -> Complex[AnyArray, "*batch sensors samples"]:
        xp = namespace(tau)
        if self.motion is None:
            exponents = finite_or_zero(2j * np.pi * self.frequency - self.decay)  # Modes that pad a batch are NaN.
            return self.by_sensor(self.shapes).mT @ xp.exp(exponents[..., None] * tau)
        starts = self.stretches[:, 0] - self.t0
        waves = Motion.from_matrix(self.motion).path(starts, tau[0]).waves([Term(*term) for term in self.terms])
        return self.by_sensor(self.factors).T @ waves + self.by_sensor(self.levels)[stretch_at(starts, tau[0])].T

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
        t, y = ring.samples_or(t, y)
        return figures.plot(ring, ringing, t, y, ring.is_fitted(t))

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

        per_time = f" per {self.unit}" if self.unit else ""
        oscillates = self.frequency[mode] or self.stderr.frequency[mode]
        parts = [shown("frequency", " Hz" if self.unit == "s" else per_time) if oscillates else "an exponential"]
        if self.decay[mode] or self.stderr.decay[mode]:
            parts.append(shown("decay", per_time) + (" (growing)" if self.decay[mode] < 0 else ""))
            parts += [shown("damping_ratio"), shown("quality")] if oscillates else []
        else:
            parts.append("steady")
        if self.nonlinear[mode]:
            curve = self.backbone(mode)["frequency"]
            law = " + ".join(np.array(laws.DAMPING_TERMS)[Motion.from_matrix(self.motion[mode]).damping != 0])
            parts[-1] += f". These are means: it rings down from frequency {curve[0]:.6g} to {curve[-1]:.6g}"
            parts.append(f"with the damping law {law or 'none'}")
        harmonics = sorted({order for own, order, _ in self.terms if own == mode} - {0, 1})
        if harmonics:
            parts.append(f"and harmonics of order {', '.join(f'{order:g}' for order in harmonics)}")
        return f"Mode {mode + 1}: {', '.join(parts)}"

    def _formula_line(self) -> str:
        if self.motion is not None:
            return f"Amplitudes and phases are those of each mode at {self.inputs[0]} = {float(self.t0):.15g}."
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
        if self.retimed:
            yield "The times look rounded or jittered, so the samples were taken as evenly spaced."
        if self.stretches is not None:
            spans = ", ".join(f"{start:.8g} to {stop:.8g}" for start, stop in self.stretches)
            yield f"The free ringing that was fitted lasts from {spans}."
        elif np.isfinite(self.onset):
            yield f"The free ringing begins at {float(self.onset):.15g}."
        for mode in range(int(self.modes)):
            if np.isfinite(self.alias[mode]):
                yield f"Mode {mode + 1} is ambiguous: an alias at frequency {self.alias[mode]:.7g} fits equally well."
            if self.frequency[mode] and np.isclose(self.frequency[mode], self.searched, rtol=1e-12, atol=0).any():
                yield f"Mode {mode + 1} lies at the edge of the frequency range; the best fit is probably outside it."
        if self._has_cluster():
            yield "Three or more modes overlap. They may be one line of unsteady frequency or decay: try modes=1."
        yield from diagnostics.remarks_on_weak_modes(self, "Mode")
        if not self.converged:
            yield "The fit did not converge."

    def _has_cluster(self) -> bool:
        """Whether several modes that swing lie within their widths of one."""
        swings = self.frequency != 0
        frequency = self.frequency[swings]
        resolution = 1 / np.ptp(self.data[0]) if self.data else 0.0
        widths = abs(self.decay[swings]) / (2 * np.pi) + resolution
        neighbours = (abs(frequency - frequency[:, None]) < widths + widths[:, None]).sum(axis=1)
        return bool((neighbours >= _MIN_CLUSTER).any())
