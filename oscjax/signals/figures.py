"""The figure of a fit."""

from typing import TYPE_CHECKING, Any

import numpy as np

from oscjax.core.figures import figure, plain
from oscjax.signals.faults import faulty
from oscjax.signals.options import checked
from oscjax.signals.oscillation import Oscillation
from oscjax.signals.recording import recording
from oscjax.signals.signals import signals
from oscjax.signals.spectrum import Periodogram

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 6000
_DATA, _FIT = "0.4", "C3"


def plot(ring: Oscillation, t: Any, y: Any) -> "Figure":
    """The data with the fit, the residuals, a closer look or a folded one, and the spectrum."""
    if np.ndim(ring.offset):
        raise ValueError("Plot one signal of a batch at a time: ring[0].plot(t, y[0]).")
    if (t is None or y is None) and ring.data is None:
        raise ValueError("This result does not hold its samples. Pass them: plot(t, y).")
    t, y = ring.data if t is None or y is None else (t, y)
    t, y, _ = signals(t, y, None).row(0)
    kept = np.flatnonzero(np.isfinite(t) & np.isfinite(y))
    kept = kept[np.argsort(t[kept])]
    kept = kept[~faulty(y[kept])] if ring.faults else kept
    t, y = t[kept], y[kept]
    residuals = y - ring(t)
    page, (whole, close, left, spectrum) = figure(2, 2, size=(5.6, 3.1))
    time, signal = plain(ring.inputs[0]), plain(ring.output)
    shown = slice(None, None, 1) if len(t) <= _MOST_POINTS else np.random.default_rng(0).choice(len(t), _MOST_POINTS)
    dots = {"ms": 3 if len(t) < 1000 else 1.2, "color": _DATA}
    fastest = float(np.nanmax(ring.frequency, initial=0))
    whole.plot(t[shown], y[shown], ".", label="data", **dots)
    if fastest * (t[-1] - t[0]) < 300:
        dense = np.linspace(t[0], t[-1], _MOST_POINTS)
        whole.plot(dense, ring(dense), color=_FIT, lw=1, label="fit")
    else:
        whole.plot(t[shown], (y - residuals)[shown], ".", ms=1, color=_FIT, alpha=0.6, label="fit")
    whole.set(xlabel=time, ylabel=signal, title="Data and fit")
    whole.legend(frameon=False, loc="best" if len(t) < 1000 else "upper right")
    left.axhline(0, color=_FIT, lw=1)
    left.plot(t[shown], residuals[shown], ".", **dots)
    left.set(xlabel=time, ylabel="data - fit", title="Residuals")
    _closer(close, ring, t, y, shown, dots)
    _spectrum(spectrum, ring, t, y, residuals)
    for panel in page.axes:
        panel.ticklabel_format(axis="x", scilimits=(-2, 4))  # Longer labels run into each other.
    return page


def _closer(panel: Any, ring: Oscillation, t: np.ndarray, y: np.ndarray, shown: Any, dots: dict[str, Any]) -> None:
    """A steady mode folded on its period; else the few cycles where the signal is largest."""
    frequency = float(ring.frequency[0]) if ring.modes and not ring.wander[0] else 0.0
    if frequency and not ring.decay[0] and frequency * (t[-1] - t[0]) > 5:
        ringing = t[shown] >= ring.onset
        t, y = t[shown][ringing], y[shown][ringing]
        turns, smooth = frequency * (t - ring.t0) % 1, np.linspace(0, 1, 200)
        own = ring.amplitude[0] * np.cos(2 * np.pi * np.r_[turns, smooth] + ring.phase[0])
        panel.plot(turns, y - ring(t) + own[: len(t)], ".", **dots)
        panel.plot(smooth, own[len(t) :], color=_FIT)
        panel.set(xlabel="fraction of the period", ylabel="data - other terms", title="Mode 1, folded")
        return
    length = min(4 / frequency if frequency else np.inf, (t[-1] - t[0]) / 2)
    first = t[-1] - length if ring.modes and ring.decay[0] < 0 else max(t[0], ring.onset - length / 8)
    rows, dense = np.flatnonzero((t >= first) & (t <= first + length)), np.linspace(first, first + length, 1000)
    rows = rows[:: 1 + len(rows) // _MOST_POINTS]
    panel.plot(t[rows], y[rows], ".", **dots)
    panel.plot(dense, ring(dense), color=_FIT, lw=1)
    panel.set(xlabel=plain(ring.inputs[0]), ylabel=plain(ring.output), title="Detail")


def _spectrum(panel: Any, ring: Oscillation, t: np.ndarray, y: np.ndarray, residuals: np.ndarray) -> None:
    """The amplitude of the best sinusoid at each frequency, in the data less their trend and in the residuals."""
    found = np.r_[ring.frequency, ring.alias]
    low, high = (float(edge) for edge in ring.searched)
    high = min(high, max(4 * np.nanmax(found, initial=0), 20 / (t[-1] - t[0]), 2 * low) if ring.modes else np.inf)
    options = checked(None, None, 0, (low, high), None, None, False, False)
    baseline = ring.replace(amplitude=0 * ring.amplitude)(t)
    record = recording(t, y - baseline, None, options, (0.0, 0.0))
    periodogram = Periodogram(record)
    group = 1 + len(periodogram.frequencies) // 3000
    starts = np.arange(0, len(periodogram.frequencies), group)
    for name, values, colour in (("data", y - baseline, _DATA), ("residuals", residuals, "C0")):
        gains = np.maximum.reduceat(periodogram.gains((values - values.mean()) / record.scale), starts)
        amplitude = record.scale * np.sqrt(2 * np.maximum(gains, 1e-40) / len(t))
        panel.semilogy(periodogram.frequencies[starts] / record.times.span, amplitude, color=colour, lw=0.8, label=name)
    for mode, frequency in enumerate(ring.frequency[: int(ring.modes)]):
        panel.axvline(frequency, color=_FIT, lw=0.8, ls=":", label=None if mode else "modes")
    panel.set(xlabel="frequency", ylabel="amplitude", title="Spectrum")
    panel.legend(frameon=False, loc="upper right")
