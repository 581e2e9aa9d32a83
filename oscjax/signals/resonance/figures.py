"""The figure of a fit to a sweep."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.core.figures import figure, plain
from oscjax.numerics.propagation import confidence_band
from oscjax.optimize.channel_noise import real_rows
from oscjax.signals.multichannel.panels import FIT_COLOUR, MAX_SENSORS_SHOWN, draw_dots, draw_fit, draw_shapes
from oscjax.signals.multichannel.result import ChannelFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CURVE_POINTS = 800
_POINTS_ON_LINE = 101  # Spread evenly round its circle, so that the narrowest line is drawn smoothly.
_DETAIL_LINEWIDTHS = 3
_LOGARITHMIC_RATIO = 30  # Values that span more than this get a logarithmic axis.
_MAX_TICKS = 6  # The frequencies of a narrow sweep have long labels.
_LABELS = {"complex": "magnitude", "linear": "magnitude", "db": "dB", "power": "power"}


class Shown(NamedTuple):
    """What the figure shows of the resonances. `errors` are those of the amplitudes."""

    frequencies: Float[np.ndarray, " modes"]
    linewidths: Float[np.ndarray, " modes"]
    shapes: Inexact[np.ndarray, "modes sensors"]
    errors: Float[np.ndarray, "modes sensors"]
    delays: Float[np.ndarray, " sensors"]
    scale: str


def plot(
    found: ChannelFit, lines: Shown, f: Float[np.ndarray, " samples"], h: Inexact[np.ndarray, "sensors samples"]
) -> "Figure":
    """A row for each sensor: its magnitude, and its phase or the strongest line in detail. Then the residuals."""
    is_complex = lines.scale == "complex"
    count = min(len(h), MAX_SENSORS_SHOWN)
    page, axes = figure(count + 1, 2, size=(5.6, 3.1 if count == 1 else 2.1))
    dense = _dense_frequencies(f, lines)

    def curve_of(result: ChannelFit) -> np.ndarray:
        return result.formula(dense).reshape(len(h), -1)

    def level_of(values: np.ndarray) -> np.ndarray:
        return abs(values) if is_complex else values

    def without_delay(values: np.ndarray, f: np.ndarray) -> np.ndarray:
        return values * np.exp(2j * np.pi * lines.delays[:, None] * (f - (dense[0] + dense[-1]) / 2))

    curves = curve_of(found)
    low, high = confidence_band(lambda vector: level_of(curve_of(found.at_parameters(vector))), found.estimate)
    for sensor, (overview, beside) in enumerate(axes[:-2].reshape(-1, 2)):
        for panel in (overview,) if is_complex else (overview, beside):
            draw_dots(panel, f, level_of(h[sensor]), label="data")
            draw_fit(panel, dense, level_of(curves[sensor]), low[sensor], high[sensor])
            panel.set(ylabel=plain(f"{found.sensors[sensor]}: {_LABELS[lines.scale]}"))
        _scale_axes(overview, f, level_of(h[sensor]), lines)
        if is_complex:
            _draw_phase(beside, f, without_delay(h, f)[sensor], dense, without_delay(curves, dense)[sensor])
        elif len(lines.frequencies):
            strongest = int(np.argmax(found.snr))
            beside.set_xlim(
                np.clip(
                    lines.frequencies[strongest] + _DETAIL_LINEWIDTHS * lines.linewidths[strongest] * np.array([-1, 1]),
                    dense[0],
                    dense[-1],
                )
            )
    axes[0].set(title="Data and fit" if count == len(h) else f"Data and fit, the first {count} sensors")
    axes[1].set(title=("Phase, without the delay" if lines.delays.any() else "Phase") if is_complex else "Detail")
    axes[0].legend(frameon=False, loc="best")

    residuals = real_rows((h - found.formula(f).reshape(h.shape))[:count])
    for row, values in enumerate(residuals):
        draw_dots(axes[-2], f, values, f"C{row}")
    axes[-2].set(xlabel=plain(found.inputs[0]), ylabel="data - fit", title="Residuals", xscale=axes[0].get_xscale())
    if len(h) > 1:
        draw_shapes(axes[-1], found, lines.frequencies, lines.shapes, lines.errors)
    elif is_complex:
        _draw_circle(axes[-1], without_delay(h, f)[0], without_delay(curves, dense)[0])
    else:
        draw_dots(axes[-1], f, residuals[0], "C0")
        axes[-1].set(xlabel=plain(found.inputs[0]), xlim=axes[1].get_xlim(), title="Residuals, in detail")
    for panel in axes[:-1]:
        if panel.get_xscale() == "linear":
            panel.locator_params(axis="x", nbins=_MAX_TICKS)
    return page


def _dense_frequencies(f: Float[np.ndarray, " samples"], lines: Shown) -> Float[np.ndarray, " points"]:
    known = f[np.isfinite(f)]
    angles = np.linspace(-np.pi / 2, np.pi / 2, _POINTS_ON_LINE + 2)[1:-1]
    on_lines = lines.frequencies[:, None] + lines.linewidths[:, None] / 2 * np.tan(angles)
    as_sampled = np.quantile(known, np.linspace(0, 1, _CURVE_POINTS))
    return np.unique(np.concatenate([as_sampled, on_lines.ravel().clip(known.min(), known.max())]))


def _scale_axes(panel: "Axes", f: np.ndarray, levels: np.ndarray, lines: Shown) -> None:
    """Logarithmic for a logarithmic sweep, and for magnitudes over decades."""
    lowest, middle, highest = np.nanquantile(f, [0, 0.5, 1])
    if lowest > 0 and highest > _LOGARITHMIC_RATIO * lowest and middle < (lowest + highest) / 3:
        panel.set_xscale("log")
    if lines.scale != "db" and np.nanmin(levels) > 0 and np.nanmax(levels) > _LOGARITHMIC_RATIO * np.nanmedian(levels):
        panel.set_yscale("log")


def _draw_phase(panel: "Axes", f: np.ndarray, data: np.ndarray, dense: np.ndarray, curve: np.ndarray) -> None:
    """The fit's phase is unwrapped, and each sample's is the one nearest to it."""
    unwrapped = np.unwrap(np.angle(curve))
    nearby = np.interp(f, dense, unwrapped)
    draw_dots(panel, f, np.degrees(nearby + np.angle(data * np.exp(-1j * nearby))))
    panel.plot(dense, np.degrees(unwrapped), color=FIT_COLOUR, linewidth=0.9)
    panel.set(ylabel="degrees")


def _draw_circle(panel: "Axes", data: np.ndarray, curve: np.ndarray) -> None:
    draw_dots(panel, data.real, data.imag)
    panel.plot(curve.real, curve.imag, color=FIT_COLOUR, linewidth=0.9)
    panel.set_aspect("equal", adjustable="datalim")
    panel.set(xlabel="real part", ylabel="imaginary part", title="Complex plane")
