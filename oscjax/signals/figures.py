"""The figure of a fit."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.figures import figure, plain
from oscjax.signals.backbones import backbone, damping
from oscjax.signals.inputs import RawSignal, raw_batch
from oscjax.signals.modal_sum import ModalSum
from oscjax.signals.options import FitOptions
from oscjax.signals.retiming import even_times
from oscjax.signals.scaling import scaled_signal, screened_rows
from oscjax.signals.spectrum import Periodogram
from oscjax.signals.summary import units

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DATA_COLOUR = "0.4"
_FIT_COLOUR = "C3"
_RESIDUAL_COLOUR = "C0"
_BAND_STYLE: dict[str, Any] = {"color": _FIT_COLOUR, "alpha": 0.3, "linewidth": 0, "label": "95% band"}
_NORMAL_QUANTILE = 1.96
_MAX_POINTS = 6000  # More would only take longer to draw.
_CURVE_POINTS = 500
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

    def ringing(self, ring: ModalSum) -> "_Samples":
        """Those that were fitted."""
        is_fitted = ring.ringdown.is_ringing(self.t) if ring.ringdown and ring.has_ringdown else slice(None)
        return _Samples(*(field[is_fitted] for field in self))

    def some(self, keep: np.ndarray | slice = slice(None)) -> "_Samples":
        """Those to `keep`, or a random choice of them if they are many. Every k-th one would show aliases."""
        rows = np.arange(len(self.t))[keep]
        if len(rows) > _MAX_POINTS:
            rows = np.sort(np.random.default_rng(0).choice(rows, _MAX_POINTS, replace=False))
        return _Samples(self.t[rows], self.y[rows], self.residuals[rows])


def plot(ring: ModalSum, t: Any, y: Any) -> "Figure":
    """The data with the fit, a closer look or a folded one, the residuals, and the spectrum."""
    shown = _good_samples(ring, t, y)
    samples = shown.ringing(ring)
    page, (overview, detail, residuals, spectrum) = figure(2, 2, size=(5.6, 3.1))
    _draw_overview(overview, ring, shown)
    frequency = float(ring.frequency[0]) if ring.modes and not ring.wander[0] else 0.0
    if frequency * samples.span > _MIN_FOLDED_CYCLES and not (ring.decay[0] or ring.has_ringdown):
        _draw_folded(detail, ring, samples)
    else:
        _draw_detail(detail, ring, shown, frequency)
    _draw_residuals(residuals, ring, samples)
    _draw_spectrum(spectrum, ring, samples)
    for panel in page.axes:
        panel.ticklabel_format(axis="x", scilimits=(-2, 4))  # Longer labels run into each other.
    return page


def plot_backbone(ring: ModalSum, mode: int) -> "Figure":
    """The frequency and the decay of one mode against its amplitude."""
    curves, errors = backbone(ring, mode)
    unit = units(ring)
    page, panels = figure(1, 2, size=(4.8, 3.4))
    titles = {
        "frequency": f"Backbone of mode {mode + 1}",
        "decay": f"Damping: {' + '.join(damping(ring, mode)) or 'none'}",
    }
    for panel, (name, title) in zip(panels, titles.items(), strict=True):
        half_width = _NORMAL_QUANTILE * errors[name]
        panel.fill_between(curves["amplitude"], curves[name] - half_width, curves[name] + half_width, **_BAND_STYLE)
        panel.plot(curves["amplitude"], curves[name], color=_FIT_COLOUR, label=name)
        panel.axhline(getattr(ring, name)[mode], color=_DATA_COLOUR, linewidth=0.8, linestyle=":", label="mean")
        labels = [plain(f"{each},{unit[each]}".rstrip(",")) for each in ("amplitude", name)]
        panel.set(xlabel=labels[0], ylabel=labels[1], title=title)
        panel.ticklabel_format(axis="y", useOffset=False)
    panels[0].legend(frameon=False)
    return page


def _good_samples(ring: ModalSum, t: Any, y: Any) -> _Samples:
    if np.ndim(ring.offset):
        raise ValueError("Plot one signal of a batch at a time: ring[0].plot(t, y[0]).")
    if t is None or y is None:
        if ring.data is None:
            raise ValueError("This result does not hold its samples. Pass them: plot(t, y).")
        t, y = ring.data
    window = None if ring.window is None else tuple(ring.window)
    raw = raw_batch(t, y, None).signal(0)
    rows = screened_rows(raw, FitOptions(window=window, drop_faults=bool(ring.faults))).good
    even = even_times(raw.t[rows]) if ring.retimed else None
    times = raw.t[rows] if even is None else even
    return _Samples(times, raw.y[rows], raw.y[rows] - ring.formula(times))


def _curve(ring: ModalSum, t: Float[np.ndarray, " points"]) -> Float[np.ndarray, " points"]:
    """The fit, with gaps where a ringdown does not ring."""
    values = ring.formula(t)
    return np.where(ring.ringdown.is_ringing(t), values, np.nan) if ring.ringdown and ring.has_ringdown else values


def _half_width(ring: ModalSum, t: Float[np.ndarray, " points"]) -> Float[np.ndarray, " points"]:
    """That of the 95% band about `_curve`."""
    low, high = ring.band_of_formula(t, 0.95)
    return (high - low) / 2 + 0 * _curve(ring, t)


def _draw_overview(panel: "Axes", ring: ModalSum, samples: _Samples) -> None:
    shown = samples.some()
    panel.plot(shown.t, shown.y, ".", label="data", **samples.dot_style)
    if np.nanmax(ring.frequency, initial=0) * samples.span < _MAX_CURVE_CYCLES:
        dense = np.linspace(samples.t[0], samples.t[-1], _MAX_POINTS)
        panel.plot(dense, _curve(ring, dense), color=_FIT_COLOUR, linewidth=1, label="fit")
    else:
        panel.plot(shown.t, _curve(ring, shown.t), ".", markersize=1, color=_FIT_COLOUR, alpha=0.6, label="fit")
    panel.set(xlabel=plain(ring.inputs[0]), ylabel=plain(ring.output), title="Data and fit")
    panel.legend(frameon=False, loc="best" if len(samples.t) < _CROWDED_SAMPLES else "upper right")


def _draw_residuals(panel: "Axes", ring: ModalSum, samples: _Samples) -> None:
    shown = samples.some()
    panel.axhline(0, color=_FIT_COLOUR, linewidth=1)
    panel.plot(shown.t, shown.residuals, ".", **samples.dot_style)
    dense = np.linspace(samples.t[0], samples.t[-1], _CURVE_POINTS)
    half_width = _half_width(ring, dense)
    panel.fill_between(dense, -half_width, half_width, zorder=3, **_BAND_STYLE)
    panel.set(xlabel=plain(ring.inputs[0]), ylabel="data - fit", title="Residuals")
    panel.legend(frameon=False, loc="upper right")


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
    curve = _curve(ring, dense)
    half_width = _half_width(ring, dense)
    panel.fill_between(dense, curve - half_width, curve + half_width, **_BAND_STYLE)
    panel.plot(dense, curve, color=_FIT_COLOUR, linewidth=1)
    panel.set(xlabel=plain(ring.inputs[0]), ylabel=plain(ring.output), title="Detail")


def _draw_spectrum(panel: "Axes", ring: ModalSum, samples: _Samples) -> None:
    """The amplitude of the best sinusoid at each frequency, in the data less their trend and in the residuals."""
    low, high = map(float, ring.searched)
    if ring.modes:
        highest_found = np.nanmax([ring.frequency, ring.alias])
        high = min(high, max(_SPECTRUM_REACH * highest_found, _MIN_SPECTRUM_CYCLES / samples.span, 2 * low))
    baseline = ring.replace(amplitude=0 * ring.amplitude, ringdown=None).formula(samples.t)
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
