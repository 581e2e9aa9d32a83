"""The figures of mode shapes: curves along one axis, maps over two or three, and bars about an equilibrium."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from jaxtyping import Inexact

from oscjax.core.figures import MAX_LEGEND_ENTRIES, figure, plain
from oscjax.core.formatting import complex_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Ranges: TypeAlias = Mapping[str, tuple[float, float]]  # What is shown of each axis.

_MAX_PANELS = 12  # Modes that fit on a page.
_CURVE_INCHES = (3.3, 2.1)
_MAP_INCHES = 2.9
_MAP_ASPECTS = (0.3, 1.6)  # A box whose height over its width lies outside these is not drawn to scale.
_CURVE_POINTS = 2001
_LINE_WIDTHS = (2.2, 1.0)  # From the first unknown to the last, so that equal curves all show.
_MAP_POINTS = 121
_DEPTH_POINTS = 15  # Along a third axis, in the search for the plane that shows a mode best.
_INVISIBLE = 1e-4  # An imaginary part below this is not drawn.
_LEVELS = np.linspace(-1, 1, 21) * (1 + _INVISIBLE)  # A peak may exceed 1 by rounding.
_MAX_BAR_LABELS = 16
_GREEK = {"lambda": "λ", "omega": "ω", "mu": "μ", "sigma": "σ", "alpha": "α", "beta": "β", "kappa": "κ"}


def shapes_figure(
    shapes: Callable[..., np.ndarray],
    axes: Ranges,
    names: Sequence[str],
    eigenvalue: str,
    values: Inexact[np.ndarray, " modes"],
) -> "Figure":
    """A panel for each of the first modes, and one for the spectrum if that is complex. `axes` gives their ranges."""
    size = _CURVE_INCHES if len(axes) == 1 else (_MAP_INCHES, _MAP_INCHES * (_aspect(axes) or 0.8) * 0.8 + 0.75)
    page, panels = _page(eigenvalue, values, size)
    if len(axes) == 1:
        _draw_curves(page, panels, shapes, axes, names)
    else:
        _draw_maps(page, panels, shapes, axes, names)
    return page


def equilibrium_figure(
    names: Sequence[str],
    eigenvalue: str,
    values: Inexact[np.ndarray, " modes"],
    shapes: Inexact[np.ndarray, "unknowns modes"],
) -> "Figure":
    """Bars for the unknowns' amplitudes in each of the first modes, and the exponents in the complex plane."""
    page, panels = _page(eigenvalue, values.astype(complex), _CURVE_INCHES)
    places = np.arange(len(names))
    parts = {"in phase": shapes.real, "in quadrature": shapes.imag}
    if np.abs(shapes.imag).max() < _INVISIBLE:
        del parts["in quadrature"]
    width = 0.7 / len(parts)
    for mode, panel in enumerate(panels):
        for index, (label, part) in enumerate(parts.items()):
            offset = (index - (len(parts) - 1) / 2) * width
            panel.bar(places + offset, part[:, mode], width, label=None if mode else label)
        step = math.ceil(len(names) / _MAX_BAR_LABELS)
        panel.set_xticks(places[::step], list(map(plain, names[::step])))
        _frame_amplitudes(panel, "amplitude")
    if len(parts) > 1:
        page.legend(loc="outside lower center", ncols=len(parts), frameon=False)
    return page


def _page(eigenvalue: str, values: np.ndarray, size: tuple[float, float]) -> tuple["Figure", list["Axes"]]:
    """The figure, and the modes' panels with their titles."""
    has_spectrum = np.iscomplexobj(values)
    shown = min(len(values), _MAX_PANELS - has_spectrum)
    count = shown + has_spectrum
    columns = count if count <= 3 else {4: 2, 5: 3, 6: 3, 9: 3}.get(count, 4)
    page, panels = figure(math.ceil(count / columns), columns, size)
    symbol = _GREEK.get(eigenvalue, plain(eigenvalue))
    for number, (panel, value) in enumerate(zip(panels[:shown], values, strict=False), start=1):
        text = complex_text(value, 5 if has_spectrum else 6).replace("-", "−").replace("e−", "e-")
        panel.set_title(f"{symbol}$_{{{number}}}$ = {text}", fontsize="medium")
    if has_spectrum:
        _draw_spectrum(panels[shown], symbol, values, shown)
    for panel in panels[count:]:
        panel.remove()
    return page, list(panels[:shown])


def _draw_spectrum(panel: "Axes", symbol: str, values: np.ndarray, numbered: int) -> None:
    panel.axhline(0, color="0.8", linewidth=0.6)
    panel.axvline(0, color="0.8", linewidth=0.6)
    panel.plot(values.real, values.imag, "o", markersize=4, color="C3")
    for number, value in enumerate(values[:numbered], start=1):
        panel.annotate(
            str(number), (value.real, value.imag), xytext=(4, 2), textcoords="offset points", fontsize="small"
        )
    panel.margins(0.15)
    panel.locator_params(nbins=4)
    panel.set(xlabel=f"Re {symbol}", ylabel=f"Im {symbol}")
    panel.set_title("Spectrum", fontsize="medium")


def _frame_amplitudes(panel: "Axes", label: str) -> None:
    panel.axhline(0, color="0.8", linewidth=0.6, zorder=0)
    panel.set(ylim=(-1.1, 1.1), yticks=(-1, 0, 1))
    if panel.get_subplotspec().is_first_col():  # type: ignore[union-attr]
        panel.set_ylabel(label)


def _draw_curves(
    page: "Figure",
    panels: list["Axes"],
    shapes: Callable[..., np.ndarray],
    axes: Ranges,
    names: Sequence[str],
) -> None:
    """Imaginary parts are dashed."""
    ((axis, ends),) = axes.items()
    line = np.linspace(*ends, _CURVE_POINTS)
    curves = shapes(line).reshape(len(line), len(names), -1)
    widths = np.linspace(*_LINE_WIDTHS, len(names)) if len(names) > 1 else [np.mean(_LINE_WIDTHS)]
    is_complex = np.abs(curves.imag).max() > _INVISIBLE
    for mode, panel in enumerate(panels):
        for unknown, name in enumerate(map(plain, names)):
            curve = curves[:, unknown, mode]
            style = {"color": f"C{unknown}", "linewidth": widths[unknown]}
            panel.plot(line, curve.real, label=f"Re {name}" if is_complex else name, **style)  # type: ignore[arg-type]
            if is_complex:
                panel.plot(line, curve.imag, "--", label=f"Im {name}", **style)  # type: ignore[arg-type]
        panel.set(xlabel=plain(axis), xlim=ends)
        _frame_amplitudes(panel, plain(names[0]) if len(names) == 1 else "amplitude")
    handles, labels = panels[0].get_legend_handles_labels()
    if len(labels) > 1 and len(names) <= MAX_LEGEND_ENTRIES:
        page.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 6), frameon=False)


def _aspect(axes: Ranges) -> float | None:
    """The height of a map over its width, if it can be drawn to scale."""
    width, height, *_ = (high - low for low, high in axes.values())
    return height / width if _MAP_ASPECTS[0] <= height / width <= _MAP_ASPECTS[1] else None


def _draw_maps(
    page: "Figure",
    panels: list["Axes"],
    shapes: Callable[..., np.ndarray],
    axes: Ranges,
    names: Sequence[str],
) -> None:
    """The real part of each mode's largest unknown; of three axes, on the plane of its peak."""
    across, up, *depth = axes
    coarse_lines = [np.linspace(*ends, _DEPTH_POINTS) for ends in axes.values()]
    coarse = np.abs(shapes(*np.ix_(*coarse_lines)).real).reshape(*[_DEPTH_POINTS] * len(axes), len(names), -1)
    lines = [np.linspace(*axes[axis], _MAP_POINTS) for axis in (across, up)]
    planes: dict[tuple[float, ...], np.ndarray] = {}
    for mode, panel in enumerate(panels):
        *peak, unknown = np.unravel_index(coarse[..., mode].argmax(), coarse.shape[:-1])
        level = tuple(float(coarse_lines[2][peak[2]]) for _ in depth)
        if level not in planes:
            planes[level] = shapes(*np.ix_(*lines), *level).real.reshape(_MAP_POINTS, _MAP_POINTS, len(names), -1)
        heights = planes[level][:, :, unknown, mode].T
        filled = panel.contourf(*lines, heights, _LEVELS, cmap="RdBu_r")
        notes = [plain(names[unknown])] * (len(names) > 1) + [f"{plain(depth[0])} = {own:.3g}" for own in level]
        if notes:
            panel.set_title(f"{panel.get_title()}  ({', '.join(notes)})", fontsize="medium")
        panel.spines[["top", "right"]].set_visible(True)
        panel.locator_params(nbins=4)
        panel.set(xlabel=plain(across), ylabel=plain(up), box_aspect=_aspect(axes))
    page.colorbar(filled, ax=panels, ticks=(-1, 0, 1), shrink=0.6, label=plain(names[0]) if len(names) == 1 else "")
