"""What all figures share: a grid of panels in one style, and labels from a user's text."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LEGEND_ENTRIES = 10  # Matplotlib's colours repeat after this many curves.
_PLAIN_TICK_EXPONENTS = (-3, 5)  # Beyond these, an axis gets a common factor, or ticks such as 0.00025 would collide.


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.2, 3.2), **options: Any
) -> tuple["Figure", Any]:
    """A figure and the flat array of its axes, each `size` inches. `options` go to `pyplot.subplots`."""
    from matplotlib import pyplot

    panel_width, panel_height = size
    inches = (panel_width * columns, panel_height * rows)
    page, axes = pyplot.subplots(rows, columns, figsize=inches, layout="constrained", squeeze=False, **options)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.ticklabel_format(scilimits=_PLAIN_TICK_EXPONENTS)
    return page, axes.ravel()


def plain(text: object) -> str:
    """A user's text as a label that Matplotlib shows as it is: `$` starts no formula, and `_` hides no legend entry."""
    label = str(text).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label
