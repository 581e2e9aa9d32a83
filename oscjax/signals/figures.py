"""The figure of a fit."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.figures import figure, plain
from oscjax.signals.inputs import RawSignal, raw_batch
from oscjax.signals.modal_sum import ModalSum
from oscjax.signals.options import FitOptions
from oscjax.signals.scaling import scaled_signal, screened_rows
from oscjax.signals.spectrum import Periodogram

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DATA_COLOUR = "0.4"
_FIT_COLOUR = "C3"
_RESIDUAL_COLOUR = "C0"
_MAX_POINTS = 6000  # More would only take longer to draw.
_CURVE_POINTS = 1000
_CROWDED_SAMPLES = 1000  # From here on, dots are small, and the legend does not search for an empty place.
_MAX_CURVE_CYCLES = 300  # A curve with more would be a solid band.
_MIN_FOLDED_CYCLES = 5
_DETAIL_CYCLES = 4
_DETAIL_LEAD = 1 / 8  # The share of the detail that comes before the onset.
_SPECTRUM_REACH = 4  # Times the highest frequency found, so that harmonics show.
_MIN_SPECTRUM_CYCLES = 20
_MIN_GAIN = 1e-40  # Keeps an exact fit's spectrum on a logarithmic axis.


class _Samples(NamedTuple):
    """In order of time."""

    t: Float[np.ndarray, " samples"]
    y: Float[np.ndarray, " samples"]
    residuals: Float[np.ndarray, " samples"]

    @property
    def span(self) -> float:
        return self.t[-1] - self.t[0]

    @property
    def dot_style(self) -> dict[str, Any]:
        return {"markersize": 3 if len(self.t) < _CROWDED_SAMPLES else 1.2, "color": _DATA_COLOUR}

    def some(self, keep: np.ndarray | slice = slice(None)) -> "_Samples":
        """Those to `keep`, or a random choice of them if they are many. Every k-th one would show aliases."""
        rows = np.arange(len(self.t))[keep]
        if len(rows) > _MAX_POINTS:
            rows = np.sort(np.random.default_rng(0).choice(rows, _MAX_POINTS, replace=False))
        return _Samples(self.t[rows], self.y[rows], self.residuals[rows])


def plot(ring: ModalSum, t: Any, y: Any) -> "Figure":
    """The data with the fit, a closer look or a folded one, the residuals, and the spectrum."""
    samples = _fitted_samples(ring, t, y)
    page, (overview, detail, residuals, spectrum) = figure(2, 2, size=(5.6, 3.1))
    _draw_overview(overview, ring, samples)
    frequency = float(ring.frequency[0]) if ring.modes and not ring.wander[0] else 0.0
    if frequency * samples.span > _MIN_FOLDED_CYCLES and not ring.decay[0]:
        _draw_folded(detail, ring, samples)
    else:
        _draw_detail(detail, ring, samples, frequency)
    _draw_residuals(residuals, ring, samples)
    _draw_spectrum(spectrum, ring, samples)
    for panel in page.axes:
        panel.ticklabel_format(axis="x", scilimits=(-2, 4))  # Longer labels run into each other.
    return page


def _fitted_samples(ring: ModalSum, t: Any, y: Any) -> _Samples:
    if np.ndim(ring.offset):
        raise ValueError("Plot one signal of a batch at a time: ring[0].plot(t, y[0]).")
    if t is None or y is None:
        if ring.data is None:
            raise ValueError("This result does not hold its samples. Pass them: plot(t, y).")
        t, y = ring.data
    window = None if ring.window is None else tuple(ring.window)
    raw = raw_batch(t, y, None).signal(0)
    rows = screened_rows(raw, FitOptions(window=window, drop_faults=bool(ring.faults))).good
    return _Samples(raw.t[rows], raw.y[rows], raw.y[rows] - ring.formula(raw.t[rows]))


def _draw_overview(panel: "Axes", ring: ModalSum, samples: _Samples) -> None:
    shown = samples.some()
    panel.plot(shown.t, shown.y, ".", label="data", **samples.dot_style)
    if np.nanmax(ring.frequency, initial=0) * samples.span < _MAX_CURVE_CYCLES:
        dense = np.linspace(samples.t[0], samples.t[-1], _MAX_POINTS)
        panel.plot(dense, ring.formula(dense), color=_FIT_COLOUR, linewidth=1, label="fit")
    else:
        panel.plot(shown.t, shown.y - shown.residuals, ".", markersize=1, color=_FIT_COLOUR, alpha=0.6, label="fit")
    panel.set(xlabel=plain(ring.inputs[0]), ylabel=plain(ring.output), title="Data and fit")
    panel.legend(frameon=False, loc="best" if len(samples.t) < _CROWDED_SAMPLES else "upper right")


def _draw_residuals(panel: "Axes", ring: ModalSum, samples: _Samples) -> None:
    shown = samples.some()
    panel.axhline(0, color=_FIT_COLOUR, linewidth=1)
    panel.plot(shown.t, shown.residuals, ".", **samples.dot_style)
    panel.set(xlabel=plain(ring.inputs[0]), ylabel="data - fit", title="Residuals")


def _draw_folded(panel: "Axes", ring: ModalSum, samples: _Samples) -> None:
    """The first mode, which is steady, over one period."""

    def first_mode(fraction: np.ndarray) -> np.ndarray:
        return ring.amplitude[0] * np.cos(2 * np.pi * fraction + ring.phase[0])

    shown = samples.some(samples.t >= ring.onset)
    fractions = ring.frequency[0] * (shown.t - ring.t0) % 1
    dense = np.linspace(0, 1, _CURVE_POINTS)
    panel.plot(fractions, shown.residuals + first_mode(fractions), ".", **samples.dot_style)
    panel.plot(dense, first_mode(dense), color=_FIT_COLOUR)
    panel.set(xlabel="fraction of the period", ylabel="data - other terms", title="Mode 1, folded")


def _draw_detail(panel: "Axes", ring: ModalSum, samples: _Samples, frequency: float) -> None:
    """The few cycles where the first mode is largest."""
    length = min(_DETAIL_CYCLES / frequency if frequency else np.inf, samples.span / 2)
    grows = ring.modes and ring.decay[0] < 0
    first = samples.t[-1] - length if grows else max(samples.t[0], ring.onset - _DETAIL_LEAD * length)
    shown = samples.some((samples.t >= first) & (samples.t <= first + length))
    dense = np.linspace(first, first + length, _CURVE_POINTS)
    panel.plot(shown.t, shown.y, ".", **samples.dot_style)
    panel.plot(dense, ring.formula(dense), color=_FIT_COLOUR, linewidth=1)
    panel.set(xlabel=plain(ring.inputs[0]), ylabel=plain(ring.output), title="Detail")


def _draw_spectrum(panel: "Axes", ring: ModalSum, samples: _Samples) -> None:
    """The amplitude of the best sinusoid at each frequency, in the data less their trend and in the residuals."""
    low, high = map(float, ring.searched)
    if ring.modes:
        highest_found = np.nanmax([ring.frequency, ring.alias])
        high = min(high, max(_SPECTRUM_REACH * highest_found, _MIN_SPECTRUM_CYCLES / samples.span, 2 * low))
    baseline = ring.replace(amplitude=0 * ring.amplitude).formula(samples.t)
    detrended = samples.y - baseline
    options = FitOptions(trend=0, frequency_range=(low, high), drop_faults=False)
    signal = scaled_signal(RawSignal(samples.t, detrended), options)
    periodogram = Periodogram(signal)

    # Each point drawn is the highest of a group of frequencies, so that no peak is lost.
    group_size = 1 + 2 * len(periodogram.frequencies) // _MAX_POINTS
    groups = np.arange(0, len(periodogram.frequencies), group_size)
    frequencies = periodogram.frequencies[groups] / signal.times.span
    for label, values, colour in (
        ("data", detrended, _DATA_COLOUR),
        ("residuals", samples.residuals, _RESIDUAL_COLOUR),
    ):
        gains = np.maximum.reduceat(periodogram.gains((values - values.mean()) / signal.scale), groups)
        amplitudes = signal.scale * np.sqrt(2 * np.maximum(gains, _MIN_GAIN) / len(values))
        panel.semilogy(frequencies, amplitudes, color=colour, linewidth=0.8, label=label)
    for mode, frequency in enumerate(ring.frequency[: int(ring.modes)]):
        panel.axvline(frequency, color=_FIT_COLOUR, linewidth=0.8, linestyle=":", label=None if mode else "modes")
    panel.set(xlabel="frequency", ylabel="amplitude", title="Spectrum")
    panel.legend(frameon=False, loc="upper right")
