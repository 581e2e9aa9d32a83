"""The figure of an identified model: data, solutions and residuals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.core.figures import figure, plain
from oscjax.solvers import OdeSolution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_CHANNELS = 6
_MAX_CONSTANTS_IN_TITLE = 4
_MAX_DOTS = 20_000  # More take long to draw, and show no more.
_MAX_LARGE_DOTS = 300
_PANEL_INCHES = (9, 2.1)


class ChannelPanel(NamedTuple):
    """One measured quantity, such as y', over all recordings."""

    name: str
    values: Float[np.ndarray, " samples"]
    residuals: Float[np.ndarray, " samples"]


def fit_figure(
    estimates: Sequence[str],
    solutions: Sequence[OdeSolution],
    t: Float[np.ndarray, " samples"],
    recording: Int[np.ndarray, " samples"],
    panels: Sequence[ChannelPanel],
    relative: bool,
) -> "Figure":
    """Two rows for each channel, under a title of the first `estimates`. `relative` noise gets a logarithmic axis."""
    panels = panels[:_MAX_CHANNELS]
    stride = len(t) // _MAX_DOTS + 1
    dot_size = 4 if len(t) < _MAX_LARGE_DOTS else 2
    page, axes = figure(2 * len(panels), size=_PANEL_INCHES, sharex=True, height_ratios=[2, 1] * len(panels))
    for panel, top, bottom in zip(panels, axes[::2], axes[1::2], strict=True):
        for index, solution in enumerate(solutions):
            rows = np.flatnonzero(recording == index)[::stride]
            dot_colour = "0.3" if len(solutions) == 1 else f"C{index}"
            dots = {"linestyle": "", "marker": ".", "markersize": dot_size, "color": dot_colour}
            top.plot(t[rows], panel.values[rows], **dots, label="data")
            top.plot(*_curve(solution, panel.name), color=f"C{index}", linewidth=1, label="solution")
            bottom.plot(t[rows], panel.residuals[rows], **dots)
        is_logarithmic = relative and np.nanmin(panel.values) > 0
        top.set(ylabel=plain(panel.name), yscale="log" if is_logarithmic else "linear")
        bottom.axhline(0, color="0.6", linewidth=0.8)
        bottom.set(ylabel="log ratio" if relative else "residual")

    title = plain(",   ".join(estimates[:_MAX_CONSTANTS_IN_TITLE]))
    if len(estimates) > _MAX_CONSTANTS_IN_TITLE:
        title += ", ..."
    axes[0].set_title(title, fontsize="medium")
    axes[-1].set(xlabel=plain(solutions[0].inputs[0]))
    page.legend(handles=axes[0].lines[:2], loc="outside lower right", ncols=2, frameon=False)
    return page


def _curve(solution: OdeSolution, channel: str) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]:
    """Times and values along a channel, such as y'."""
    t = np.union1d(solution.grid()[0], solution.edges)
    column = solution.names.index(channel.rstrip("'"))
    for _ in range(channel.count("'")):
        solution = solution.derivative()
    return t, solution(t).reshape(len(t), -1)[:, column]
