"""The figure of an ODE's solution: its curves, its residual and its phase portrait."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.figures import figure, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANEL_INCHES = (4.4, 3.4)
_MAX_LEGEND_ENTRIES = 10  # Matplotlib's colours repeat after this many curves.
_RESIDUAL_RANGE = 1e-12  # Smaller residuals, zeros among them, are drawn at this fraction of the largest.


class Curve(NamedTuple):
    """One quantity along the axis."""

    name: str
    values: Float[np.ndarray, " points"]


def solution_figure(
    axis: Curve,
    unknowns: list[Curve],
    error: float,
    residuals: Float[np.ndarray, "places 2"] | None,
    portrait: tuple[Curve, Curve] | None,
) -> "Figure":
    """Two panels, and a third if there is a pair of curves for a `portrait`."""
    page, panels = figure(1, 3 if portrait else 2, size=_PANEL_INCHES)
    for unknown in unknowns:
        panels[0].plot(axis.values, unknown.values, linewidth=1.2, label=plain(unknown.name))
    panels[0].set(xlabel=plain(axis.name), title=f"Solution (estimated error {error:.0e})")
    if len(unknowns) <= _MAX_LEGEND_ENTRIES:
        panels[0].legend(frameon=False)

    if residuals is not None:
        _draw_residuals(panels[1], residuals)
    panels[1].set(xlabel=plain(axis.name), title="Residual between collocation points")

    if portrait:
        across, up = portrait
        panels[2].plot(across.values, up.values, linewidth=0.8, color="C2")
        panels[2].set(xlabel=plain(across.name), ylabel=plain(up.name), title="Phase portrait")
    return page


def _draw_residuals(panel: "Axes", residuals: Float[np.ndarray, "places 2"]) -> None:
    places, sizes = residuals.T
    panel.plot(places, np.maximum(sizes, _RESIDUAL_RANGE * np.nanmax(sizes)), ".", markersize=3, color="C3")
    panel.set_yscale("log" if (sizes > 0).any() else "linear")
