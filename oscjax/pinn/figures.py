"""The figure of a trained network: the solution, its error or its residual, and the loss's terms by step."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from oscjax.core import heat_maps
from oscjax.core.figures import figure, plain
from oscjax.core.solutions import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANEL_INCHES = (4.4, 3.4)
_MAX_LEGEND_ENTRIES = 10
_MAX_LABEL = 28  # Characters of a condition that fit in a legend.
_STYLES: dict[str, dict[str, Any]] = {  # Of the history's columns that are not terms.
    "loss": {"color": "black", "linewidth": 1.6},
    "error": {"color": "black", "linestyle": "--"},
    "estimated_error": {"color": "0.5", "linestyle": ":"},
}


def draw_curves(
    solution: Solution,
    t: np.ndarray,
    residual: np.ndarray,
    deviation: np.ndarray | None,
    history: Mapping[str, np.ndarray],
) -> "Figure":
    """For one axis. `residual` and `deviation` are taken at `t`."""
    labels = [plain(name) for name in solution.names]
    axis = plain(solution.inputs[0])
    page, panels = figure(1, 3 if history else 2, size=_PANEL_INCHES)
    panels[0].plot(t, solution(t), linewidth=1.2, label=labels if len(labels) > 1 else labels[0])
    panels[0].set(xlabel=axis, title=f"Solution (estimated error {float(solution.error):.0e})")
    if len(labels) <= _MAX_LEGEND_ENTRIES:
        panels[0].legend(frameon=False)
    panels[1].plot(t, residual if deviation is None else deviation, linewidth=1)
    panels[1].set(xlabel=axis, title="Residual" if deviation is None else "Error against the reference")
    if history:
        _draw_history(panels[2], history)
    return page


def draw_field(
    solution: Solution,
    residual: np.ndarray,
    deviation: np.ndarray | None,
    time: str | None,
    history: Mapping[str, np.ndarray],
) -> "Figure":
    """For several axes: heat maps and slices, with the history beside them."""
    misfit, label = (residual, "residual") if deviation is None else (deviation, "error")
    beside = (lambda panel: _draw_history(panel, history)) if history else None
    return heat_maps.draw(solution, np.asarray(misfit), time, label=label, beside=beside)


def _draw_history(panel: "Axes", history: Mapping[str, np.ndarray]) -> None:
    terms = [name for name in history if name not in ("step", *_STYLES)]
    for name in (*(terms if len(terms) > 1 else ()), *_STYLES):
        values = np.asarray(history.get(name, ()), float)
        if (values > 0).any():
            label = name if len(name) <= _MAX_LABEL else f"{name[: _MAX_LABEL - 1]}…"
            style = {
                "linewidth": 1,
                "marker": "." if len(values) < _MAX_LEGEND_ENTRIES else "",
                **_STYLES.get(name, {}),
            }
            panel.semilogy(history["step"], np.where(values > 0, values, np.nan), label=plain(label), **style)
    panel.set(xlabel="step", title="Loss and its terms")
    panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    if 0 < len(panel.lines) <= _MAX_LEGEND_ENTRIES:
        panel.legend(frameon=False, fontsize="small")
