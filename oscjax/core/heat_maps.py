"""The figure of a solution with two or three axes: heat maps of it and of its residual, and slices."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oscjax.core.figures import figure, plain
from oscjax.core.solutions import Solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RESIDUAL_POINTS = 64
MOST_UNKNOWNS = 4
_SLICES = 5


def plane(bounds: Any, time: int | None = None, count: int = RESIDUAL_POINTS) -> list[np.ndarray]:
    """For each axis, `[count, count]` coordinates: the middles of the pixels of a heat map.

    Of three axes, the map leaves out time, which is at its end, or else the last axis, which is at its middle.
    """
    bounds = np.asarray(bounds, float)
    shown = _shown(len(bounds), time)
    middles = (np.arange(count) + 0.5) / count
    fractions = dict(zip(shown, np.meshgrid(middles, middles, indexing="ij"), strict=True))
    rest = np.full((count, count), 0.5 if time is None else 1.0)
    return [low + (high - low) * fractions.get(axis, rest) for axis, (low, high) in enumerate(bounds)]


def draw(
    solution: Solution, residual: np.ndarray, time: str | None = None, corners: Sequence[Any] | np.ndarray = ()
) -> "Figure":
    """A row of panels for each of the first few unknowns. `residual` is `[*plane, equations]`; `time` names an axis."""
    from matplotlib import colors, patches, pyplot

    inputs, bounds, names = solution.inputs, np.asarray(solution.bounds, float), solution.names[:MOST_UNKNOWNS]
    clock = inputs.index(time) if time else None
    shown, points = _shown(len(inputs), clock), plane(bounds, clock, 256)
    where = "".join(f" at {plain(inputs[a])} = {x[0, 0]:.6g}" for a, x in enumerate(points) if a not in shown)
    values = solution(*points).reshape(*points[0].shape, -1)
    stepped = len(inputs) - 1 if clock is None else clock
    line = next(axis for axis in range(len(inputs)) if axis != stepped)
    cuts: list[Any] = list(bounds.mean(axis=1))
    cuts[line] = np.linspace(bounds[line, 0], bounds[line, 1], 801)
    cuts[stepped] = np.linspace(bounds[stepped, 0], bounds[stepped, 1], _SLICES)[:, None]
    slices = solution(*cuts).reshape(_SLICES, len(cuts[line]), -1)
    fixed = "".join(f" at {plain(inputs[a])} = {x:.6g}" for a, x in enumerate(cuts) if a not in (line, stepped))
    page, panels = figure(len(names), 3, size=(4.6, 3.4))
    options = {"origin": "lower", "extent": bounds[shown].ravel(), "aspect": "auto"}
    for index, (name, (left, middle, right)) in enumerate(zip(names, panels.reshape(-1, 3), strict=True)):
        page.colorbar(left.imshow(values[..., index].T, **options))
        sizes = np.nan_to_num(np.abs(np.reshape(residual, (*np.shape(residual)[:2], -1))[..., index]), posinf=0)
        top = sizes.max() or 1e-16
        norm = colors.LogNorm(least := max(sizes.min(), 1e-8 * top) / 1.01, top)
        page.colorbar(middle.imshow(np.maximum(sizes, least).T, norm=norm, cmap="magma", **options))
        number = f" of equation {index + 1}" * (len(solution.names) > 1)
        for panel, title in ((left, plain(name)), (middle, f"|residual|{number}")):
            panel.locator_params(axis="x", nbins=4)
            panel.set(title=title + where, xlabel=plain(inputs[shown[0]]), ylabel=plain(inputs[shown[1]]))
        for box in map(np.asarray, corners):
            if all(
                low <= x[0, 0] <= high
                for a, (x, (low, high)) in enumerate(zip(points, box, strict=True))
                if a not in shown
            ):
                (x0, x1), (y0, y1) = box[shown]
                left.add_patch(patches.Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, color="red"))
        shades = pyplot.get_cmap("viridis")(np.linspace(0, 0.9, _SLICES))
        for level, curve, shade in zip(cuts[stepped][:, 0], slices[..., index], shades, strict=True):
            right.plot(cuts[line], curve, color=shade, label=f"{plain(inputs[stepped])} = {level:.6g}")
        right.set(title=f"Slices of {plain(name)}{fixed}", xlabel=plain(inputs[line]))
        right.legend(frameon=False, fontsize="small")
    return page


def _shown(axes: int, time: int | None) -> list[int]:
    """The map's axes, across and then up. Time runs upward."""
    space = [axis for axis in range(axes) if axis != time]
    return space[:2] if len(space) > 1 or time is None else [space[0], time]
