"""The parts that the figures of shared modes and of resonances have in common."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.core.figures import plain
from oscjax.signals.multichannel.result import ChannelFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_SENSORS_SHOWN = 6
FIT_COLOUR = "C3"
_MAX_POINTS = 3000  # In one panel. More would only take longer to draw.
_CROWDED_SAMPLES = 600  # From here on, dots are small.
_MAX_MODES_SHOWN = 6
_SHAPE_RANGE = 1.2  # The shapes lie within ±1. The error bars of one that is undetermined would hide the others.


def draw_dots(panel: "Axes", x: np.ndarray, y: np.ndarray, colour: str = "0.4", label: str | None = None) -> None:
    """The samples, or a random choice of them if they are many. Every k-th one would show aliases."""
    rows = np.random.default_rng(0).permutation(len(x))[:_MAX_POINTS]
    size = 3 if len(x) < _CROWDED_SAMPLES else 1.2
    panel.plot(x[rows], y[rows], ".", markersize=size, color=colour, label=label)


def draw_fit(panel: "Axes", x: np.ndarray, curve: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    panel.fill_between(x, low, high, color=FIT_COLOUR, alpha=0.25, linewidth=0, label="95% band", zorder=3)
    panel.plot(x, curve, color=FIT_COLOUR, linewidth=0.9, label="fit", zorder=3)


def draw_shapes(
    panel: "Axes",
    result: ChannelFit,
    frequencies: Float[np.ndarray, " modes"],
    shapes: Inexact[np.ndarray, "modes sensors"],
    errors: Float[np.ndarray, "modes sensors"],
) -> None:
    """Each shape over its largest entry: the part that moves in step with that sensor."""
    places = np.arange(len(result.sensors))
    for frequency, shape, error in zip(frequencies[:_MAX_MODES_SHOWN], shapes, errors, strict=False):
        largest = shape[abs(shape).argmax()]
        panel.errorbar(places, (shape / largest).real, error / abs(largest), fmt="o-", ms=3, label=f"{frequency:.5g}")
    panel.axhline(0, color="0.7", linewidth=0.8)
    if len(places) <= MAX_SENSORS_SHOWN:
        panel.set_xticks(places, [plain(name) for name in result.sensors])
    panel.set(xlabel="sensor", ylabel="relative amplitude", title="Mode shapes", ylim=(-_SHAPE_RANGE, _SHAPE_RANGE))
    if len(frequencies):
        panel.legend(frameon=False, title="frequency", fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
