"""A first estimate of the state and its rate from the data alone, by smoothing each channel."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.inverse.measured_data import MeasuredData, SampleSeries
from oscjax.inverse.nodes import NodeGrid, node_times
from oscjax.inverse.ode_model import OdeModel, Quantity, States, StateSizes, Times
from oscjax.inverse.smoothing import MIN_SAMPLES, SmoothingSpline, highest_frequency, smoothing_spline

_MIN_RADIANS = 3.0  # Over the longest recording. Data that change more slowly are taken to be this fast.
_CLEAR_SIGNAL_TO_NOISE = 2.0  # Curves that stand this far above their noise count as equally clear.
_MIN_WEIGHTING_NOISE = 0.02  # Of a channel's size. Noise that is judged too low must not silence the other channels.
_MIN_EXPECTED_NOISE = 2e-3  # Of a channel's size. The grid's own error leaves about this much even of exact data.
_MIN_VARIATION = 1e-8  # Of its mean square: added to an entry's variance, so that a constant entry has a size.
_MIN_SIZE_RATIO = 1e-9  # An entry this much smaller than expected is zero but for rounding.


class StateEstimate(NamedTuple):
    """What the smoothing splines say.

    Attributes:
        grid: The nodes, and the data there.
        x: The state at the nodes, and `rates` its derivative; NaN for an unknown that was not measured.
        omega: The typical angular frequency, or rate of change.
        peaks: `omega`, and the angular frequencies that stand out.
        max_omega: The highest that the sampling can show.
        noise_variance: The mean squared weighted residual that noise alone would leave on the grid.
    """

    grid: NodeGrid
    x: States
    rates: States
    omega: float
    peaks: Float[np.ndarray, " peaks"]
    max_omega: float
    noise_variance: float

    @property
    def hidden(self) -> Bool[np.ndarray, " state"]:
        """The entries of the state that the data say nothing of."""
        return np.isnan(self.x).all(axis=0)

    def part(self, nodes: slice) -> "StateEstimate":
        """The same on some of the nodes."""
        return self._replace(grid=self.grid.part(nodes), x=self.x[nodes], rates=self.rates[nodes])


class _ChannelCurve(NamedTuple):
    """A channel's curve. For relative noise the `spline` is of logarithms, and `sign` is the values'."""

    spline: SmoothingSpline
    sign: float | None

    def __call__(self, t: Times, order: int = 0) -> Times:
        if self.sign is None:
            return self.spline(t, order)
        if order == 0:
            return self.sign * np.exp(self.spline(t))
        # Leibniz's rule for the derivatives of y' = y (log y)'.
        return np.sum([math.comb(order - 1, k) * self(t, k) * self.spline(t, order - k) for k in range(order)], axis=0)


class _Binned(NamedTuple):
    """The fields of a `NodeGrid`, and the weighted sum of squares that noise would leave there."""

    values: Float[np.ndarray, "nodes channels"]
    weights: Float[np.ndarray, "nodes channels"]
    noise_squares: float


def estimate_state(model: OdeModel, data: MeasuredData) -> StateEstimate:
    """Smooths each channel of each recording, and evaluates the curves on a grid that resolves them."""
    curves = [_channel_curves(recording, data.relative) for recording in data.recordings]
    splines = [curve.spline for own in curves for curve in own.values()]
    span = max(recording.t[-1] - recording.t[0] for recording in data.recordings)
    omega = max(_typical_frequency(splines), _MIN_RADIANS / span)

    times = []
    bins = []
    states = []
    rates = []
    for recording, own in zip(data.recordings, curves, strict=True):
        t = node_times(recording.t, model.origin, omega)
        by_quantity = {model.channels[channel]: curve for channel, curve in own.items()}
        times.append(t)
        bins.append(_binned(recording, own, t, data.relative))
        states.append([_derivative(by_quantity, unknown, order, t, omega) for unknown, order in model.entries])
        rates.append([_derivative(by_quantity, unknown, order + 1, t, omega) for unknown, order in model.entries])

    x = np.concatenate([np.column_stack(columns) for columns in states])
    grid = NodeGrid(
        t=np.concatenate(times),
        recording=np.repeat(np.arange(len(times)), [len(t) for t in times]),
        values=np.concatenate([binned.values for binned in bins]),
        weights=np.concatenate([binned.weights for binned in bins]),
        envelope=_envelope(model, x) if data.relative else np.ones_like(x),
    )
    return StateEstimate(
        grid=grid,
        x=x,
        rates=np.concatenate([np.column_stack(columns) for columns in rates]),
        omega=omega,
        peaks=np.concatenate([[omega], *(spline.peaks for spline in splines)]),
        max_omega=max(highest_frequency(recording.t) for recording in data.recordings),
        noise_variance=sum(binned.noise_squares for binned in bins) / grid.value_count,
    )


def root_mean_squares(x: States) -> StateSizes:
    """Of each entry, or NaN for one that is hidden."""
    return np.sqrt(_means(x**2))


def variations(x: States, otherwise: StateSizes) -> StateSizes:
    """Each entry's standard deviation, where it has one."""
    deviations = np.sqrt(_means((x - _means(x)) ** 2) + _MIN_VARIATION * _means(x**2))
    is_known = np.isfinite(deviations) & (deviations > _MIN_SIZE_RATIO * otherwise)
    return np.where(is_known, deviations, otherwise)


def _means(x: States) -> StateSizes:
    """As `np.nanmean`, which warns of a column without numbers."""
    return np.nansum(x, axis=0) / np.isfinite(x).sum(axis=0)


def _envelope(model: OdeModel, x: States) -> States:
    """For each entry, its unknown's magnitude over the largest; 1 for an unknown that is hidden."""
    columns = [model.entries.index(Quantity(unknown, 0)) for unknown, _ in model.entries]
    magnitudes = abs(x[:, columns])
    magnitudes = np.where(magnitudes > 0, magnitudes, np.nan)
    return np.nan_to_num(magnitudes / np.fmax.reduce(magnitudes), nan=1.0)


def _channel_curves(recording: SampleSeries, relative: bool) -> dict[int, _ChannelCurve]:
    """By the index of each channel that has enough samples."""
    curves = {}
    for channel in range(recording.values.shape[1]):
        t, y, sigma = _channel_samples(recording, channel)
        if len(np.unique(t)) < MIN_SAMPLES:
            continue
        if relative:
            curves[channel] = _ChannelCurve(smoothing_spline(t, np.log(abs(y)), sigma), np.sign(y[0]))
        else:
            curves[channel] = _ChannelCurve(smoothing_spline(t, y, sigma), None)
    return curves


def _channel_samples(recording: SampleSeries, channel: int) -> tuple[Times, Times, Times]:
    """The times, values and error bars where a channel was measured."""
    measured = ~np.isnan(recording.values[:, channel])
    return recording.t[measured], recording.values[measured, channel], recording.sigma[measured, channel]


def _typical_frequency(splines: Sequence[SmoothingSpline]) -> float:
    """The RMS slope over the standard deviation, for the fastest curve of those that stand clearest of their noise."""
    candidates = [(0.0, 0.0)]
    for spline in splines:
        t = spline.start + spline.span * np.linspace(0, 1, len(spline.spline.c))
        size = spline(t).std()
        if size > 0:
            clearness = size / max(spline.noise, size / _CLEAR_SIGNAL_TO_NOISE)  # The signal-to-noise ratio, capped.
            omega = np.sqrt(np.mean((spline(t, 1) / size) ** 2))
            candidates.append((clearness, omega))
    _, omega = max(candidates)
    return omega


def _binned(recording: SampleSeries, curves: Mapping[int, _ChannelCurve], nodes: Times, relative: bool) -> _Binned:
    """The weighted mean of the samples that are nearest to each node."""
    midpoints = (nodes[1:] + nodes[:-1]) / 2
    values = np.zeros((len(nodes), recording.values.shape[1]))
    weights = np.zeros_like(values)
    noise_squares = 0.0
    for channel in range(values.shape[1]):
        t, y, sigma = _channel_samples(recording, channel)
        if not len(t):
            continue
        nearest = np.searchsorted(midpoints, t)
        curve = curves.get(channel)
        moved = y + curve(nodes[nearest]) - curve(t) if curve else y
        noise = curve.spline.noise if curve else 0.0
        size = 1.0 if relative else y.std() or abs(y).max() or 1.0

        weighting_noise = max(noise, _MIN_WEIGHTING_NOISE * size)
        precisions = (np.median(sigma) / sigma / weighting_noise / (y if relative else 1)) ** 2
        totals = np.bincount(nearest, precisions, len(nodes))
        values[:, channel] = np.bincount(nearest, precisions * moved, len(nodes)) / np.where(totals > 0, totals, 1)
        weights[:, channel] = np.sqrt(totals)
        expected_noise = max(noise, _MIN_EXPECTED_NOISE * size)
        noise_squares += np.count_nonzero(totals) * (expected_noise / weighting_noise) ** 2
    return _Binned(values, weights, noise_squares)


def _derivative(curves: Mapping[Quantity, _ChannelCurve], unknown: int, order: int, t: Times, omega: float) -> Times:
    """A derivative of an unknown, from the nearest one that was measured.

    One below all of those is found as for a sinusoid, where two integrations are a division by -ω².
    """
    measured = [quantity.order for quantity in curves if quantity.unknown == unknown]
    if not measured:
        return np.full(len(t), np.nan)
    source = max((lower for lower in measured if lower <= order), default=min(measured))
    curve = curves[Quantity(unknown, source)]
    if source <= order:
        return curve(t, order - source)
    double_integrations = (source - order + 1) // 2
    higher = curve(t, order + 2 * double_integrations - source)
    return (higher - higher.mean()) / (-(omega**2)) ** double_integrations
