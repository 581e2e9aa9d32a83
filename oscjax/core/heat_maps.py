"""The figure of a solution with several axes: heat maps of it and of its residual, and slices."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from oscjax.core.figures import figure, plain
from oscjax.core.solutions import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

RESIDUAL_POINTS = 64  # Along each side of the residual's map, which a solution stores.
MAX_UNKNOWNS = 4  # Rows of panels that fit on a page.
_MAP_POINTS = 256
_SLICES = 5
_SLICE_POINTS = 801
_PANEL_INCHES = (4.6, 3.4)
_MAX_PLACES_SHOWN = 2  # Of the axes that a panel leaves out. More would not fit in its title.
_MAP_TICKS = 4  # More would run into one another beside a colour bar.
_LAST_SHADE = 0.9  # Of viridis, whose very end is too pale for a line.
_PHASE_STYLE: dict[str, Any] = {"cmap": "twilight", "vmin": -np.pi, "vmax": np.pi, "interpolation": "nearest"}

# The residual's logarithmic colour scale.
_RESIDUAL_RANGE = 1e-8  # Its bottom is at least this share of its top.
_TOP_IF_ZERO = 1e-16
_BOTTOM_MARGIN = 1.01  # Keeps the bottom below the top for a constant residual.


def plane(
    bounds: ArrayLike, time: int | None = None, count: int = RESIDUAL_POINTS
) -> list[Float[np.ndarray, "count count"]]:
    """For each axis, the coordinates of the middles of a heat map's pixels.

    Of three axes or more, it shows the first two of space. Time is at its end, and any other axis at its middle.
    """
    ranges = np.asarray(bounds, float)
    middles = (np.arange(count) + 0.5) / count
    fractions = dict(zip(map_axes(len(ranges), time), np.meshgrid(middles, middles, indexing="ij"), strict=True))
    hidden = {axis: np.full((count, count), 1.0 if axis == time else 0.5) for axis in range(len(ranges))}
    return [low + (high - low) * (hidden | fractions)[axis] for axis, (low, high) in enumerate(ranges)]


def draw(
    solution: Solution,
    residual: np.ndarray,
    time: str | None = None,
    corners: Sequence[Any] | np.ndarray = (),
    *,
    label: str = "residual",
    beside: Callable[["Axes"], None] | None = None,
) -> "Figure":
    """A row of panels for each of the first few unknowns. Complex ones are shown by their modulus and phase.

    Args:
        solution: What to draw.
        residual: `[across, up, equations]`, on the `plane` of its bounds.
        time: The name of its time axis, if it has one.
        corners: Regions to outline, each `[axes, 2]`.
        label: What the titles call `residual`.
        beside: Draws one more panel, at the end of the first row.
    """
    time_axis = solution.inputs.index(time) if time else None
    names = solution.names[:MAX_UNKNOWNS]
    points = plane(solution.bounds, time_axis, _MAP_POINTS)
    values = solution.where_defined(*points).reshape(_MAP_POINTS, _MAP_POINTS, -1)
    residuals = np.reshape(residual, (*np.shape(residual)[:2], -1))

    is_complex = np.iscomplexobj(values)
    page, panels = figure(len(names), 3 + is_complex + bool(beside), size=_PANEL_INCHES)
    rows = panels.reshape(len(names), -1)
    if beside:
        beside(rows[0, -1])
        for panel in rows[1:, -1]:
            panel.remove()
    for unknown, row in enumerate(rows):
        value_panel, residual_panel, slice_panel = row[0], row[1 + is_complex], row[2 + is_complex]
        _draw_map(page, value_panel, solution, time_axis, *_shown(values[..., unknown], names[unknown]))
        if is_complex:
            phase = np.angle(values[..., unknown])
            _draw_map(page, row[1], solution, time_axis, phase, f"Phase of {plain(names[unknown])}", **_PHASE_STYLE)
        _outline_regions(value_panel, solution, time_axis, corners)
        title = f"|{label}| {unknown + 1}" if len(solution.names) > 1 else f"|{label}|"
        _draw_residual(page, residual_panel, solution, time_axis, residuals[..., unknown], title)
        _draw_slices(slice_panel, solution, time_axis, unknown)
    return page


def _shown(values: np.ndarray, name: str) -> tuple[np.ndarray, str]:
    """The real values that stand for an unknown, and their label."""
    return (abs(values), f"|{plain(name)}|") if np.iscomplexobj(values) else (values, plain(name))


def map_axes(axis_count: int, time_axis: int | None) -> list[int]:
    """The map's axes, across and then up. Time runs upward."""
    space_axes = [axis for axis in range(axis_count) if axis != time_axis]
    if time_axis is not None and len(space_axes) == 1:
        return [space_axes[0], time_axis]
    return space_axes[:2]


def _hidden_coordinates(solution: Solution, time_axis: int | None) -> dict[int, float]:
    """The place of the map along each axis that it does not show."""
    shown = map_axes(len(solution.inputs), time_axis)
    one_pixel = plane(solution.bounds, time_axis, count=1)
    return {axis: coordinate.item() for axis, coordinate in enumerate(one_pixel) if axis not in shown}


def _places_text(solution: Solution, places: dict[int, float]) -> str:
    if len(places) > _MAX_PLACES_SHOWN:
        return " through the middle"
    return "".join(f" at {plain(solution.inputs[axis])} = {place:.6g}" for axis, place in places.items())


def _draw_map(
    page: "Figure",
    panel: "Axes",
    solution: Solution,
    time_axis: int | None,
    values: Float[np.ndarray, "across up"],
    title: str,
    **style: Any,
) -> None:
    across, up = map_axes(len(solution.inputs), time_axis)
    bounds = np.asarray(solution.bounds, float)
    extent = (*bounds[across], *bounds[up])
    is_shaped = np.isnan(values).any() and up != time_axis  # A disc should look round.
    page.colorbar(
        panel.imshow(values.T, origin="lower", extent=extent, aspect="equal" if is_shaped else "auto", **style)
    )
    panel.locator_params(axis="x", nbins=_MAP_TICKS)
    panel.set_title(title + _places_text(solution, _hidden_coordinates(solution, time_axis)))
    panel.set(xlabel=plain(solution.inputs[across]), ylabel=plain(solution.inputs[up]))


def _draw_residual(
    page: "Figure",
    panel: "Axes",
    solution: Solution,
    time_axis: int | None,
    residual: Float[np.ndarray, "across up"],
    title: str,
) -> None:
    from matplotlib.colors import LogNorm

    pixels = solution.where_defined(*plane(solution.bounds, time_axis, len(residual)))
    is_inside = ~np.isnan(pixels.reshape(*residual.shape, -1)[..., 0])
    sizes = np.nan_to_num(np.abs(residual), posinf=0)
    top = sizes.max(where=is_inside, initial=0) or _TOP_IF_ZERO
    bottom = max(sizes.min(where=is_inside, initial=top), _RESIDUAL_RANGE * top) / _BOTTOM_MARGIN
    clipped = np.where(is_inside, np.maximum(sizes, bottom), np.nan)
    _draw_map(page, panel, solution, time_axis, clipped, title, norm=LogNorm(bottom, top), cmap="magma")


def _outline_regions(
    panel: "Axes", solution: Solution, time_axis: int | None, regions: Sequence[Any] | np.ndarray
) -> None:
    """Draws those of `regions` that the map cuts through."""
    from matplotlib.patches import Rectangle

    shown = map_axes(len(solution.inputs), time_axis)
    hidden = _hidden_coordinates(solution, time_axis)
    for region in map(np.asarray, regions):
        if all(region[axis, 0] <= place <= region[axis, 1] for axis, place in hidden.items()):
            (left, right), (bottom, top) = region[shown]
            panel.add_patch(Rectangle((left, bottom), right - left, top - bottom, fill=False, color="red"))


def _draw_slices(panel: "Axes", solution: Solution, time_axis: int | None, unknown: int) -> None:
    """Curves along the first axis of space, at several times or values of the last axis; any other is at its middle."""
    from matplotlib import colormaps

    inputs = solution.inputs
    bounds = np.asarray(solution.bounds, float)
    stepped_axis = len(inputs) - 1 if time_axis is None else time_axis
    line_axis, *fixed_axes = (axis for axis in range(len(inputs)) if axis != stepped_axis)
    line = np.linspace(bounds[line_axis, 0], bounds[line_axis, 1], _SLICE_POINTS)
    levels = np.linspace(bounds[stepped_axis, 0], bounds[stepped_axis, 1], _SLICES)
    fixed = {axis: bounds[axis].mean() for axis in fixed_axes}
    coordinates = {**fixed, line_axis: line, stepped_axis: levels[:, None]}
    values = solution.where_defined(*(coordinates[axis] for axis in range(len(inputs))))
    curves, name = _shown(values.reshape(_SLICES, _SLICE_POINTS, -1)[..., unknown], solution.names[unknown])

    shades = colormaps["viridis"](np.linspace(0, _LAST_SHADE, _SLICES))
    for level, curve, shade in zip(levels, curves, shades, strict=True):
        panel.plot(line, curve, color=shade, label=f"{plain(inputs[stepped_axis])} = {level:.6g}")
    panel.set_title(f"Slices of {name}{_places_text(solution, fixed)}")
    panel.set_xlabel(plain(inputs[line_axis]))
    panel.legend(frameon=False, fontsize="small")
