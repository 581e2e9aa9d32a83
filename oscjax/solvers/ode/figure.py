"""The figure of an ODE's solution: its curves, its residual and its phase portrait."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.figures import figure, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANEL_INCHES = (4.4, 3.4)
MAX_LEGEND_ENTRIES = 10  # Matplotlib's colours repeat after this many curves.
_MAX_COLUMNS = 3
_MIN_VISIBLE_SHARE = 0.01  # Of the largest value. A colour map shows no less.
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
    if len(unknowns) <= MAX_LEGEND_ENTRIES:
        panels[0].legend(frameon=False)

    _draw_residuals(panels[1], axis, residuals)

    if portrait:
        across, up = portrait
        panels[2].plot(across.values, up.values, linewidth=0.8, color="C2")
        panels[2].set(xlabel=plain(across.name), ylabel=plain(up.name), title="Phase portrait")
    return page


def arrays_figure(
    axis: Curve,
    unknowns: dict[str, Float[np.ndarray, "points ..."]],
    error: float,
    residuals: Float[np.ndarray, "places 2"] | None,
) -> "Figure":
    """A panel for each unknown, and one for the residual. A long array is a colour map, along the even `axis`."""
    count = len(unknowns) + 1
    columns = min(count, _MAX_COLUMNS)
    page, panels = figure(math.ceil(count / columns), columns, size=_PANEL_INCHES)
    page.suptitle(f"Solution (estimated error {error:.0e})")
    for panel, (name, values) in zip(panels, unknowns.items(), strict=False):
        entries = values.reshape(len(values), -1)
        if entries.shape[1] > MAX_LEGEND_ENTRIES:
            _draw_map(panel, axis, entries)
        else:
            panel.plot(axis.values, entries, linewidth=1.2)
        panel.set(xlabel=plain(axis.name), title=plain(name))
    _draw_residuals(panels[count - 1], axis, residuals)
    for panel in panels[count:]:
        panel.remove()
    return page


def _draw_map(panel: "Axes", axis: Curve, entries: Float[np.ndarray, "points entries"]) -> None:
    """Values of both signs get colours that are symmetric about zero."""
    largest = np.nanmax(abs(entries))
    has_both_signs = min(np.nanmax(entries), -np.nanmin(entries)) > _MIN_VISIBLE_SHARE * largest
    colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -largest, "vmax": largest} if has_both_signs else {}
    extent = (axis.values[0], axis.values[-1], -0.5, entries.shape[1] - 0.5)
    image = panel.imshow(entries.T, origin="lower", aspect="auto", extent=extent, **colours)
    panel.set_ylabel("entry")
    panel.figure.colorbar(image, ax=panel)


def _draw_residuals(panel: "Axes", axis: Curve, residuals: Float[np.ndarray, "places 2"] | None) -> None:
    panel.set(xlabel=plain(axis.name), title="Residual between collocation points")
    if residuals is None:
        return
    places, sizes = residuals.T
    panel.plot(places, np.maximum(sizes, _RESIDUAL_RANGE * np.nanmax(sizes)), ".", markersize=3, color="C3")
    panel.set_yscale("log" if (sizes > 0).any() else "linear")
