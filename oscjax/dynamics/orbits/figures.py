"""The figures of an orbit and of a response curve."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float

from oscjax.core.figures import MAX_LEGEND_ENTRIES, figure, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANEL_INCHES = (4.0, 3.4)
_CURVE_INCHES = (6.4, 4.0)
_MAX_DRAWN_MODULUS = 2.0  # A larger multiplier is drawn here with its value, so that the unit circle stays in view.
_MARKERS = {"fold": "o", "branch": "s", "period_doubling": "^", "torus": "D", "hopf": "*"}
_MARKER_POINTS = {"*": 10, "D": 5}  # These shapes look smaller, or larger, than the others at their default size of 6.
_UNSTABLE_DASHES = (0, (4, 2))


class Line(NamedTuple):
    """One branch of a diagram. `stable` is for the stretches between its points, and `label` names its kind."""

    label: str
    parameter: Float[np.ndarray, " points"]
    heights: Float[np.ndarray, "curves points"]
    stable: Bool[np.ndarray, " points-1"]


class Mark(NamedTuple):
    """A bifurcation in a diagram."""

    kind: str
    parameter: float
    heights: Float[np.ndarray, " curves"]


def orbit_figure(
    columns: Mapping[str, np.ndarray], names: Sequence[str], multipliers: Complex[np.ndarray, " state"], stable: bool
) -> "Figure":
    """`columns` has the time and then the state. The phase plane is that of its first two entries."""
    (axis, times), *state = columns.items()
    page, panels = figure(1, 3 if len(state) > 1 else 2, size=_PANEL_INCHES)
    for name in names:
        panels[0].plot(times, columns[name], linewidth=1.4, label=plain(name))
    panels[0].set(xlabel=plain(axis), title=f"{'Stable' if stable else 'Unstable'} orbit, period {times[-1]:.6g}")
    if len(names) == 1:
        panels[0].set_ylabel(plain(names[0]))
    elif len(names) <= MAX_LEGEND_ENTRIES:
        page.legend(loc="outside left upper", frameon=False)

    if len(state) > 1:
        (across_name, across), (up_name, up) = state[:2]
        panels[1].plot(across, up, linewidth=1.4, linestyle="-" if stable else _UNSTABLE_DASHES)
        panels[1].plot(across[0], up[0], "o", color="C0", markersize=4)
        panels[1].set(xlabel=plain(across_name), ylabel=plain(up_name), title="Phase plane")
    _draw_multipliers(panels[-1], multipliers)
    return page


def rest_figure(exponents: Complex[np.ndarray, " state"], stable: bool) -> "Figure":
    page, (panel,) = figure(size=_PANEL_INCHES)
    panel.axvline(0, color="0.6", linewidth=0.8)
    panel.plot(exponents.real, exponents.imag, "o")
    title = f"Exponents of {'a stable' if stable else 'an unstable'} equilibrium"
    panel.set(xlabel="real part", ylabel="imaginary part", title=title)
    return page


def _draw_multipliers(panel: "Axes", multipliers: Complex[np.ndarray, " state"]) -> None:
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 200))
    panel.plot(circle.real, circle.imag, color="0.6", linewidth=0.8)
    for multiplier in multipliers:
        is_far = abs(multiplier) > _MAX_DRAWN_MODULUS
        drawn = min(abs(multiplier), _MAX_DRAWN_MODULUS) * np.exp(1j * np.angle(multiplier))
        colour = "C3" if round(abs(multiplier), 6) > 1 else "C0"
        panel.plot(drawn.real, drawn.imag, "o", color=colour, markerfacecolor="white" if is_far else colour)
        if is_far:
            value = f"{multiplier.real:.3g}" if multiplier.imag == 0 else f"|μ| = {abs(multiplier):.3g}"
            place = (drawn.real, drawn.imag)
            panel.annotate(value, place, (0, 7), textcoords="offset points", ha="center", fontsize=8)
    panel.margins(0.12)
    panel.set_aspect("equal", adjustable="datalim")
    panel.set(xlabel="real part", ylabel="imaginary part", title="Floquet multipliers")


def curve_figure(parameter: str, height: str, lines: Sequence[Line], marks: Sequence[Mark]) -> "Figure":
    """A bifurcation diagram, with a colour for each kind of line and dashes where it is unstable."""
    page, (panel,) = figure(size=_CURVE_INCHES)
    labels = list(dict.fromkeys(line.label for line in lines))
    colours = {label: f"C{index}" for index, label in enumerate(labels)}
    for line in lines:
        changes = np.flatnonzero(np.diff(line.stable)) + 1
        for first, last in itertools.pairwise([0, *changes, len(line.stable)]):
            style = "-" if line.stable[first] else _UNSTABLE_DASHES
            stretch = slice(first, last + 1)
            for heights in line.heights:
                panel.plot(line.parameter[stretch], heights[stretch], color=colours[line.label], linestyle=style)

    if len(labels) > 1:
        for label in labels[:MAX_LEGEND_ENTRIES]:
            panel.plot([], [], color=colours[label], label=label)
    key_colour = "0.3" if len(labels) > 1 else "C0"
    panel.plot([], [], color=key_colour, label="stable")
    if not all(line.stable.all() for line in lines):
        panel.plot([], [], color=key_colour, linestyle=_UNSTABLE_DASHES, label="unstable")
    for kind, marker in _MARKERS.items():
        places = [(mark.parameter, height) for mark in marks if mark.kind == kind for height in mark.heights]
        if places:
            size = _MARKER_POINTS.get(marker, 6)
            name = {"hopf": "Hopf", "branch": "branch point"}.get(kind, kind.replace("_", " "))
            panel.plot(*np.transpose(places), marker, color="k", markerfacecolor="white", markersize=size, label=name)
    panel.set(xlabel=plain(parameter), ylabel=plain(height))
    page.legend(loc="outside right upper", frameon=False)
    return page
