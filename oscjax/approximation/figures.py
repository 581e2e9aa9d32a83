"""The figure of one approximation, or of several methods side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from jaxtyping import Float

from oscjax.core.figures import figure, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_OUTPUTS = 6  # Each takes a row of the figure.
_CURVE_POINTS = 2000
_MAP_POINTS = 100  # Along each input.
_CURVE_MARGIN = 0.15  # Of the samples' range. A series that diverges would otherwise flatten everything else.
_CROWDED_MEDIAN = 0.05  # Of a positive input's largest value. With a lower median, its axis is logarithmic.
_MIN_RELATIVE_ERROR = 1e-17  # Smaller errors are raised to this, so that they show on a logarithmic axis.
_ERROR_LABEL = "error at points not trained on"


class Drawable(Protocol):
    """What the figure reads of an `Approximation`, which describes these members."""

    @property
    def inputs(self) -> tuple[str, ...]: ...
    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def domain(self) -> np.ndarray: ...
    @property
    def samples(self) -> np.ndarray: ...
    @property
    def checks(self) -> np.ndarray: ...
    def described(self) -> str: ...
    def at_rows(self, x: np.ndarray) -> np.ndarray: ...
    def in_holes(self, x: np.ndarray) -> np.ndarray: ...


def draw(models: Sequence[Drawable]) -> "Figure":
    """A row for each output: the fit, as a curve, a map or against the true values; and the error."""
    first = models[0]
    has_map = len(first.inputs) == 2 and len(models) == 1 and np.ptp(first.domain, axis=1).all()
    page, axes = figure(min(len(first.names), _MAX_OUTPUTS), 2, size=(5.6, 3.6))
    for output, (fit_panel, error_panel) in enumerate(axes.reshape(-1, 2)):
        if len(first.inputs) == 1:
            _draw_curves(fit_panel, models, output)
            _draw_errors_along_input(error_panel, models, output)
        elif has_map:
            _draw_maps(fit_panel, error_panel, first, output)
        else:
            _draw_against_truth(fit_panel, models, output)
            _draw_error_percentiles(error_panel, models, output)
    return page


def _draw_curves(panel: "Axes", models: Sequence[Drawable], output: int) -> None:
    first = models[0]
    scale = _axis_scale(first)
    spacing = np.geomspace if scale == "log" else np.linspace
    x = spacing(first.domain[0, 0], first.domain[0, 1], _CURVE_POINTS)
    truth = first.samples[:, 1 + output]
    panel.plot(first.samples[:, 0], truth, ".", color="0.6", markersize=5, label="samples")
    for model in models:
        panel.plot(x, _values(model, x[:, None], output), label=_label(model))
    margin = _CURVE_MARGIN * np.ptp(truth)
    if margin > 0:
        panel.set_ylim(truth.min() - margin, truth.max() + margin)
    panel.set(xlabel=plain(first.inputs[0]), ylabel=plain(first.names[output]), xscale=scale)
    panel.legend(fontsize="small")


def _draw_errors_along_input(panel: "Axes", models: Sequence[Drawable], output: int) -> None:
    for model in models:
        panel.semilogy(model.checks[:, 0], _error_sizes(model, output), ".", markersize=4)
    panel.set(xlabel=plain(models[0].inputs[0]), ylabel=_ERROR_LABEL, xscale=_axis_scale(models[0]))


def _draw_maps(fit_panel: "Axes", error_panel: "Axes", model: Drawable, output: int) -> None:
    x, y = np.meshgrid(*(np.linspace(low, high, _MAP_POINTS) for low, high in model.domain))
    values = _values(model, np.column_stack([x.ravel(), y.ravel()]), output)
    colours = fit_panel.pcolormesh(x, y, values.reshape(x.shape))
    fit_panel.figure.colorbar(colours, label=plain(model.names[output]))
    sizes = _error_sizes(model, output)
    dots = error_panel.scatter(model.checks[:, 0], model.checks[:, 1], c=sizes, s=12, norm="log", cmap="magma_r")
    error_panel.figure.colorbar(dots, label=_ERROR_LABEL)
    for panel in (fit_panel, error_panel):
        panel.set(xlabel=plain(model.inputs[0]), ylabel=plain(model.inputs[1]))


def _draw_against_truth(panel: "Axes", models: Sequence[Drawable], output: int) -> None:
    inputs = len(models[0].inputs)
    for model in models:
        truth = model.samples[:, inputs + output]
        fitted = model.at_rows(model.samples[:, :inputs])[:, output]
        panel.plot(truth, fitted, ".", markersize=4, label=_label(model))
    on_diagonal = models[0].samples[0, inputs + output]
    panel.axline((on_diagonal, on_diagonal), slope=1, color="0.6", linewidth=0.8)
    name = plain(models[0].names[output])
    panel.set(xlabel=f"{name}, samples", ylabel=f"{name}, approximation")
    panel.legend(fontsize="small")


def _draw_error_percentiles(panel: "Axes", models: Sequence[Drawable], output: int) -> None:
    for model in models:
        sizes = np.sort(_error_sizes(model, output))
        panel.semilogy(np.linspace(0, 100, len(sizes)), sizes, ".", markersize=4)
    panel.set(xlabel="percentile", ylabel=_ERROR_LABEL)


def _values(model: Drawable, x: Float[np.ndarray, "points inputs"], output: int) -> Float[np.ndarray, " points"]:
    """One output, with NaN in the holes, which the figure leaves blank."""
    return np.where(model.in_holes(x), np.nan, model.at_rows(x)[:, output])


def _label(model: Drawable) -> str:
    """The method without its details."""
    return model.described().partition(" (")[0]


def _axis_scale(model: Drawable) -> str:
    """Matplotlib's scale for a single input."""
    low, high = model.domain[0]
    is_crowded = low > 0 and np.median(model.samples[:, 0]) < _CROWDED_MEDIAN * high
    return "log" if is_crowded else "linear"


def _error_sizes(model: Drawable, output: int) -> Float[np.ndarray, " checks"]:
    column = len(model.inputs) + output
    magnitude = np.abs(model.samples[:, column]).max() or 1
    return np.maximum(np.abs(model.checks[:, column]), _MIN_RELATIVE_ERROR * magnitude)
