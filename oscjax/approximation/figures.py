"""The figure of one approximation, or of several methods side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oscjax.core.figures import figure, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from oscjax.approximation.base import Approximation

_MOST_OUTPUTS = 6


def draw(models: Sequence["Approximation"]) -> "Figure":
    """A row for each output: the fit, as a curve, a map or against the true values; and the error."""
    first = models[0]
    page, axes = figure(min(len(first.names), _MOST_OUTPUTS), 2, size=(5.6, 3.6))
    for output, (fit, error) in enumerate(axes.reshape(-1, 2)):
        if len(first.inputs) == 1:
            _curves(fit, models, output)
        elif len(first.inputs) == 2 and len(models) == 1 and np.ptp(first.domain, axis=1).all():
            _maps(fit, error, first, output)
            continue
        else:
            _against_truth(fit, models, output)
        _errors(error, models, output)
    return page


def _label(model: "Approximation") -> str:
    return model.described().split(" (")[0]


def _scale(model: "Approximation") -> str:
    """The scale of the axis for a single input: "log" where the samples crowd towards zero."""
    low, high = model.domain[0]
    return "log" if len(model.inputs) == 1 and low > 0 and np.median(model.samples[:, 0]) < high / 20 else "linear"


def _curves(panel: Any, models: Sequence["Approximation"], output: int) -> None:
    first = models[0]
    x = (np.geomspace if _scale(first) == "log" else np.linspace)(first.domain[0, 0], first.domain[0, 1], 2000)
    true = first.samples[:, 1 + output]
    panel.plot(first.samples[:, 0], true, ".", color="0.6", markersize=5, label="samples")
    for model in models:
        panel.plot(x, model.at_rows(x[:, None])[:, output], label=_label(model))
    if margin := 0.15 * np.ptp(true):  # A series that diverges would flatten everything else.
        panel.set_ylim(true.min() - margin, true.max() + margin)
    panel.set(xlabel=plain(first.inputs[0]), ylabel=plain(first.names[output]), xscale=_scale(first))
    panel.legend(fontsize="small")


def _against_truth(panel: Any, models: Sequence["Approximation"], output: int) -> None:
    count, name = len(models[0].inputs), plain(models[0].names[output])
    for model in models:
        true = model.samples[:, count + output]
        panel.plot(true, model.at_rows(model.samples[:, :count])[:, output], ".", markersize=4, label=_label(model))
    panel.axline((true[0], true[0]), slope=1, color="0.6", linewidth=0.8)
    panel.set(xlabel=f"{name}, samples", ylabel=f"{name}, approximation")
    panel.legend(fontsize="small")


def _sizes(model: "Approximation", output: int) -> np.ndarray:
    """The absolute errors, raised to rounding level so that they show on a logarithmic axis."""
    column = len(model.inputs) + output
    return np.maximum(np.abs(model.checks[:, column]), 1e-17 * (np.abs(model.samples[:, column]).max() or 1))


def _errors(panel: Any, models: Sequence["Approximation"], output: int) -> None:
    single = len(models[0].inputs) == 1
    for model in models:
        sizes = _sizes(model, output)
        where = model.checks[:, 0] if single else np.linspace(0, 100, len(sizes))
        panel.semilogy(where, sizes if single else np.sort(sizes), ".", markersize=4)
    panel.set(xlabel=plain(models[0].inputs[0]) if single else "percentile", xscale=_scale(models[0]))
    panel.set_ylabel("error at points not trained on")


def _maps(fit: Any, error: Any, model: "Approximation", output: int) -> None:
    x, y = np.meshgrid(*(np.linspace(low, high, 100) for low, high in model.domain))
    values = model.at_rows(np.column_stack([x.ravel(), y.ravel()]))[:, output].reshape(x.shape)
    fit.figure.colorbar(fit.pcolormesh(x, y, values), label=plain(model.names[output]))
    dots = error.scatter(*model.checks[:, :2].T, c=_sizes(model, output), s=12, norm="log", cmap="magma_r")
    error.figure.colorbar(dots, label="error at points not trained on")
    for panel in (fit, error):
        panel.set(xlabel=plain(model.inputs[0]), ylabel=plain(model.inputs[1]))
