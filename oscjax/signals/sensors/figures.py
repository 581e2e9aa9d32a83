"""The figure of a fit to several sensors or to complex samples."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float, Inexact

from oscjax.core.figures import figure, plain
from oscjax.optimize.channel_noise import real_rows
from oscjax.signals.multichannel.panels import FIT_COLOUR, MAX_SENSORS_SHOWN, draw_dots, draw_fit, draw_shapes
from oscjax.signals.multichannel.result import ChannelFit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CURVE_POINTS = 3000
_MAX_CURVE_CYCLES = 150  # A curve with more would be a solid band, so the panel shows only the first.
_DETAIL_CYCLES = 4
_DETAIL_POINTS = 400


class Ringing(NamedTuple):
    """What the figure shows of the modes. `errors` are those of the amplitudes."""

    frequencies: Float[np.ndarray, " modes"]
    shapes: Complex[np.ndarray, "modes sensors"]
    errors: Float[np.ndarray, "modes sensors"]
    onset: float


def plot(
    ring: ChannelFit,
    ringing: Ringing,
    t: Float[np.ndarray, " samples"],
    y: Inexact[np.ndarray, "sensors samples"],
    is_fitted: Bool[np.ndarray, " samples"],
) -> "Figure":
    """A row for each real signal, with its start in detail; and then the residuals and the shapes."""
    labels = [f"{name}, {part}" for part in ("real", "imag") for name in ring.sensors] if np.iscomplexobj(y) else None
    labels = labels or list(ring.sensors)
    shown = np.argsort(np.arange(len(labels)) % len(y), kind="stable")[:MAX_SENSORS_SHOWN]
    page, axes = figure(len(shown) + 1, 2, size=(5.6, 2.1))
    first, last = np.nanmin(t), np.nanmax(t)
    start = max(first, ringing.onset)
    leading = abs(ringing.frequencies[0]) if len(ringing.frequencies) else 0.0
    length = _DETAIL_CYCLES / max(leading, 2 * _DETAIL_CYCLES / (last - first))
    lead = min(start - first, length / 8)
    is_resolved = abs(ringing.frequencies).max(initial=0) * (last - first) < _MAX_CURVE_CYCLES
    whole = np.linspace(first, last, _CURVE_POINTS) if is_resolved else None
    detail = np.linspace(start - lead, min(start - lead + length, last), _DETAIL_POINTS)

    def rows_of(values: np.ndarray) -> np.ndarray:
        return real_rows(values.reshape(len(y), -1))[shown]

    data = rows_of(y)
    fitted = rows_of(ring.formula(t))
    for panels, dense in ((axes[:-2:2], whole), (axes[1:-2:2], detail)):
        inside = np.isfinite(t) if dense is None else (t >= dense[0]) & (t <= dense[-1])
        curves = [] if dense is None else [rows_of(values) for values in (ring.formula(dense), *ring.band(dense))]
        for row, panel in enumerate(panels):
            draw_dots(panel, t[inside], data[row, inside], label="data")
            if dense is None:
                draw_dots(panel, t, fitted[row], FIT_COLOUR, "fit")
            else:
                draw_fit(panel, dense, *(curve[row] for curve in curves))
            panel.set(ylabel=plain(labels[shown[row]]))
    axes[0].set(title="Data and fit" if len(shown) == len(labels) else f"Data and fit, the first {len(shown)} signals")
    axes[1].set(title="Detail")
    axes[0].legend(frameon=False, loc="upper right", ncols=3)

    noises = np.atleast_1d(ring.noise)[shown % len(y)]
    for row, residuals in enumerate((data - fitted) / np.where(noises > 0, noises, 1)[:, None]):
        draw_dots(axes[-2], t[is_fitted], residuals[is_fitted], f"C{row}")
    axes[-2].set(xlabel=plain(ring.inputs[0]), ylabel="(data - fit) / noise", title="Residuals")
    if len(y) > 1:
        draw_shapes(axes[-1], ring, ringing.frequencies, ringing.shapes, ringing.errors)
    else:
        axes[-1].vlines(ringing.frequencies, 0, abs(ringing.shapes[:, 0]), color=FIT_COLOUR)
        axes[-1].errorbar(
            ringing.frequencies, abs(ringing.shapes[:, 0]), ringing.errors[:, 0], fmt="o", color=FIT_COLOUR
        )
        axes[-1].set(xlabel="frequency", ylabel="amplitude", title="Modes", ylim=(0, None))
    return page
