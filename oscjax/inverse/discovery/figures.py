"""The figure of a discovery: error against the number of terms."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from oscjax.core.figures import figure, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANEL_INCHES = (7, 4.2)
_TITLE_WIDTH = 80  # Characters, and lines.
_TITLE_LINES = 4


class FrontPoint(NamedTuple):
    """One equation, and whether the data cannot tell it from the chosen one."""

    size: int
    error: float
    is_alternative: bool


def front_figure(equation: str, points: Sequence[FrontPoint], counted: str) -> "Figure":
    """The first of the `points` is the chosen `equation`. Their sizes count what is named `counted`."""
    from matplotlib.ticker import MaxNLocator

    page, (axes,) = figure(size=_PANEL_INCHES)
    sizes = sorted({point.size for point in points})
    least = [min(point.error for point in points if point.size == size) for size in sizes]
    axes.plot(sizes, least, color="0.6", linewidth=1, label="least error of each size")
    axes.plot([point.size for point in points], [point.error for point in points], ".", color="0.3")
    rivals = [point[:2] for point in points if point.is_alternative]
    if rivals:
        axes.plot(*zip(*rivals, strict=True), "s", color="C1", fillstyle="none", markersize=11, label="alternatives")
    axes.plot(*points[0][:2], "o", color="C0", markersize=8, label="chosen")

    axes.set(xlabel=f"number of {counted}", ylabel="RMS residual / standard deviation of the data", yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    title = textwrap.fill(equation, _TITLE_WIDTH, max_lines=_TITLE_LINES, placeholder=" ...")
    axes.set_title(plain(title), fontsize="medium")
    axes.legend(frameon=False)
    return page
