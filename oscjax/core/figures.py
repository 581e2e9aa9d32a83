"""What all figures share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.2, 3.2), **options: Any
) -> tuple["Figure", Any]:
    """A figure and the flat array of its axes, each `size` inches. `options` go to `pyplot.subplots`."""
    from matplotlib import pyplot

    inches = (size[0] * columns, size[1] * rows)
    page, axes = pyplot.subplots(rows, columns, figsize=inches, layout="constrained", squeeze=False, **options)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.ticklabel_format(scilimits=(-3, 5))  # Ticks such as 0.00025 would run into one another.
    return page, axes.ravel()


def plain(text: object) -> str:
    """A user's text as a label that Matplotlib shows as it is: `$` starts no formula, and `_` hides no legend entry."""
    label = str(text).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label
