"""What `fit_resonance` returns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Bool, Complex, Float, Inexact

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.formatting import counted, with_error
from oscjax.core.records import Record, static
from oscjax.signals.multichannel import diagnostics
from oscjax.signals.multichannel.result import ChannelFit
from oscjax.signals.resonance import figures
from oscjax.signals.resonance.lines import NARROW_SHAPES, Lines, ripple_exponent, signed_root
from oscjax.signals.resonance.sweep import NEPERS_PER_DECIBEL

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_READINGS = {
    "complex": "complex values",
    "linear": "linear magnitudes",
    "db": "decibels",
    "power": "powers or signed values",
}
_DELAY_UNITS = {"Hz": "s", "kHz": "ms", "MHz": "µs", "GHz": "ns", "THz": "ps"}
_POORLY_DETERMINED = 0.3  # A relative error of the linewidth beyond which it is far from normally distributed.


class ResonanceErrors(Record):
    """The standard errors of a `Resonance`, in the shapes of its values. A term that was left out may have one."""

    frequency: Float[AnyArray, " modes"]
    linewidth: Float[AnyArray, " modes"]
    quality: Float[AnyArray, " modes"]
    damping_ratio: Float[AnyArray, " modes"]
    shapes: Complex[AnyArray, "modes sensors"]
    amplitude: Float[AnyArray, "modes sensors"]
    baseline: Float[AnyArray, "modes sensors"]
    background: Inexact[AnyArray, "sensors terms"]
    delay: Float[AnyArray, " sensors"]
    offset: Float[AnyArray, " sensors"]
    outer_frequency: Float[AnyArray, " outer"]
    outer_linewidth: Float[AnyArray, " outer"]
    outer_shapes: Complex[AnyArray, "outer sensors"]
    ripples: Float[AnyArray, "sensors ripples 3"]

    @property
    def omega(self) -> Float[AnyArray, " modes"]:
        return 2 * np.pi * self.frequency

    @property
    def decay(self) -> Float[AnyArray, " modes"]:
        return np.pi * self.linewidth


class Resonance(ChannelFit):
    """Resonances, by rising frequency, on a background. Calling it gives values on the `scale` of the data.

    docs/resonance.md has the formula, and describes each field.
    """

    FITTED = (
        *("frequency", "linewidth", "shapes", "background", "delay", "offset"),
        *("outer_frequency", "outer_linewidth", "outer_shapes", "ripples"),
    )
    SENSOR_AXES: ClassVar = {
        "shapes": -1,
        "outer_shapes": -1,
        "background": -2,
        "delay": -1,
        "offset": -1,
        "ripples": -3,
    }

    frequency: Float[AnyArray, " modes"]
    linewidth: Float[AnyArray, " modes"]
    shapes: Complex[AnyArray, "modes sensors"]
    background: Inexact[AnyArray, "sensors terms"]
    delay: Float[AnyArray, " sensors"]
    offset: Float[AnyArray, " sensors"]
    outer_frequency: Float[AnyArray, " outer"]
    outer_linewidth: Float[AnyArray, " outer"]
    outer_shapes: Complex[AnyArray, "outer sensors"]
    ripples: Float[AnyArray, "sensors ripples 3"]
    stderr: ResonanceErrors
    searched: Float[AnyArray, " 2"]
    scale: str = static()
    line: str = static()
    sign: int = static()
    rival_scales: tuple[str, ...] = static(default=())

    @property
    def quality(self) -> Float[AnyArray, " modes"]:
        """The loaded quality factor: the frequency over the full width at half power."""
        return abs(self.frequency) / self.linewidth

    @property
    def damping_ratio(self) -> Float[AnyArray, " modes"]:
        return 0.5 / self.quality

    @property
    def omega(self) -> Float[AnyArray, " modes"]:
        return 2 * np.pi * self.frequency

    @property
    def decay(self) -> Float[AnyArray, " modes"]:
        """The rate at which the amplitude of a free ringing would fall."""
        return np.pi * self.linewidth

    @property
    def amplitude(self) -> Float[AnyArray, "modes sensors"]:
        """How much each resonance changes the linear value at its own frequency."""
        whole, rest = self._with_and_without_each()
        return abs(whole - rest)

    @property
    def baseline(self) -> Float[AnyArray, "modes sensors"]:
        """The linear value that there would be without it, or the magnitude of that."""
        rest = self._with_and_without_each()[1]
        return abs(rest) if self.scale == "complex" else rest

    @property
    def dip(self) -> Bool[AnyArray, "modes sensors"]:
        whole, rest = self._with_and_without_each()
        return abs(whole) < abs(rest) if self.scale == "complex" else whole < rest

    def _with_and_without_each(self) -> tuple[AnyArray, AnyArray]:
        xp = namespace(self.frequency)
        shapes = self.by_sensor(self.shapes)
        whole = self._sum_of_terms(self.frequency).mT
        rest = whole - (shapes if self.scale == "complex" else shapes.real)
        if self.scale in ("linear", "db"):
            offset = self.by_sensor(self.offset)[..., None, :]
            whole, rest = (xp.sqrt(xp.maximum(power, 0)) + offset for power in (whole, rest))
        return (whole, rest) if self.shared else (whole[..., 0], rest[..., 0])

    def _sum_of_terms(self, f: Float[AnyArray, "... samples"]) -> Inexact[AnyArray, "... sensors samples"]:
        """The complex response without its delay, or the power."""
        xp = namespace(f)
        natural = xp.concatenate([self.frequency, self.outer_frequency], axis=-1)[..., None]
        linewidth = xp.concatenate([self.linewidth, self.outer_linewidth], axis=-1)[..., None]
        shapes = xp.concatenate([self.by_sensor(self.shapes), self.by_sensor(self.outer_shapes)], axis=-2).mT
        lines = Lines(self.line, f[..., None, :] - natural, natural, linewidth / 2)
        if self.scale == "complex":
            total = shapes @ (lines.responses() if self.sign > 0 else lines.responses().conj())
        else:
            symmetric, asymmetric = lines.powers()
            total = shapes.real @ symmetric + shapes.imag @ asymmetric
        u = self._scaled(f[..., None, :])
        background = 0 * u
        for term in reversed(range(self.background.shape[-1])):  # Horner's rule.
            background = background * u + self.by_sensor(self.background[..., term])[..., None]
        return total + background

    def _scaled(self, f: AnyArray) -> AnyArray:
        """u, from -1 to 1 across the sweep."""
        return (f - self.searched.mean()) / ((self.searched[1] - self.searched[0]) / 2)

    def formula(self, x: AnyArray) -> AnyArray:
        xp = namespace(x)
        f = x.ravel()
        values = self._sum_of_terms(f)
        ripple = ripple_exponent(self.ripples, self._scaled(f))
        if self.scale == "complex":
            turns = self.by_sensor(self.delay)[:, None] * (f - self.searched.mean())
            values = values * xp.exp(ripple - 2j * np.pi * turns)
        elif self.scale == "linear":
            values = signed_root(values) * xp.exp(ripple.real) + self.by_sensor(self.offset)[:, None]
        elif self.scale == "db":
            values = (xp.log(abs(values)) / 2 + ripple.real) / NEPERS_PER_DECIBEL
        else:
            values = values * xp.exp(ripple.real)
        return values.reshape(np.shape(self.delay) + x.shape)

    def quantities(self) -> dict[str, AnyArray]:
        names = (
            "frequency",
            "quality",
            "linewidth",
            "omega",
            "decay",
            "damping_ratio",
            "amplitude",
            "baseline",
            "delay",
        )
        return {name: getattr(self, name) for name in names}

    def modes_table(self) -> dict[str, AnyArray]:
        """Columns with a row for each resonance."""
        names = ("frequency", "quality", "linewidth", "damping_ratio")
        return self.table_of(names, by_sensor=("amplitude", "baseline"))

    def samples_table(self) -> dict[str, AnyArray]:
        """Columns of the data, the fit and the residuals, with a row for each sample."""
        return self.table_of_samples("frequency")

    def plot(self, f: Any = None, h: Any = None) -> "Figure":
        """The data and the fit with its 95% band, the residuals, and for complex values the phase and the circle."""
        found = precision.on_host(self)
        shapes = found.by_sensor(found.shapes if found.scale == "complex" else found.amplitude)
        errors = found.by_sensor(found.stderr.amplitude)
        lines = figures.Shown(
            found.frequency, found.linewidth, shapes, errors, found.by_sensor(found.delay), found.scale
        )
        return figures.plot(found, lines, *found.samples_or(f, h))

    def summary(self) -> str:
        lines = [self._resonance_line(mode) for mode in range(int(self.modes))]
        lines += [diagnostics.headline(self, "resonance"), self._model_line()]
        lines += diagnostics.sensor_lines(self, self._columns())
        return "\n".join([*lines, *self._remarks(), *diagnostics.remarks_on_noise(self)])

    def _resonance_line(self, mode: int) -> str:
        def shown(name: str) -> str:
            return with_error(getattr(self, name)[mode], getattr(self.stderr, name)[mode])

        unit = f" {self.unit}" if self.unit else ""
        dips = self.dip[mode]
        kind = "dip" if dips.all() else "peak and dip" if dips.any() else "peak"
        return (
            f"Resonance {mode + 1} ({kind}): frequency {shown('frequency')}{unit}, Q {shown('quality')}, "
            f"linewidth {shown('linewidth')}{unit}, damping ratio {shown('damping_ratio')}"
        )

    def _model_line(self) -> str:
        terms = int(np.any(np.atleast_2d(self.background), axis=0).sum())
        parts = [
            f"{self.line.title()} lines" if self.line in NARROW_SHAPES else f"the lines of an oscillator's {self.line}"
        ]
        parts.append({0: "no background", 1: "a constant background"}.get(terms, f"a background of degree {terms - 1}"))
        if self.scale != "complex" and self.shapes.imag.any():
            parts.append("Fano's asymmetry")
        if self.ripples.size:
            parts.append(f"a ripple of {counted(self.ripples.shape[-2], 'standing wave')}")
        if len(self.outer_frequency):
            parts.append(f"{counted(len(self.outer_frequency), 'line')} outside the sweep or wider than it")
        return f"Read as {_READINGS[self.scale]}, with {', '.join(parts)}."

    def _columns(self) -> Iterator[diagnostics.SensorValues]:
        for mode in range(int(self.modes)):
            for name in ("amplitude", "baseline"):
                values, errors = (self.by_sensor(getattr(record, name))[mode] for record in (self, self.stderr))
                if name == "amplitude" or self.background.any():
                    yield diagnostics.SensorValues(f"{name} {mode + 1}", values, errors)
        for name in ("delay", "offset"):
            values, errors = (self.by_sensor(getattr(record, name)) for record in (self, self.stderr))
            label = f"delay ({_DELAY_UNITS[self.unit]})" if name == "delay" and self.unit in _DELAY_UNITS else name
            if values.any():
                yield diagnostics.SensorValues(label, values, errors)

    def _remarks(self) -> Iterator[str]:
        for mode in np.flatnonzero(~(self.stderr.linewidth < _POORLY_DETERMINED * self.linewidth)):
            yield f"The Q of resonance {mode + 1} is poorly determined. More samples across it would help."
        for mode in np.flatnonzero(np.diff(self.frequency) < (self.linewidth[1:] + self.linewidth[:-1]) / 2):
            yield f"Resonances {mode + 1} and {mode + 2} overlap. If they are one line of another shape, set modes."
        if self.rival_scales:
            readings = " or ".join(_READINGS[scale] for scale in self.rival_scales)
            yield f"Read as {readings}, the values fit about as well, but Q may differ. If they are, set the scale."
        yield from diagnostics.remarks_on_weak_modes(self, "Resonance")
        if self.modes and not self.converged:
            yield "The fit did not converge."
