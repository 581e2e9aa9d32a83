"""Curves through the data, from which the search starts."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.interpolate import make_interp_spline

from oscjax.inverse.discovery.grid import Grid
from oscjax.inverse.measured_data import MeasuredData, SampleSeries
from oscjax.inverse.smoothing import MIN_SAMPLES, SmoothingSpline, smoothing_spline


class Curves(NamedTuple):
    """By unknown, a spline in each recording. Those that `interpolate` suit sparse samples with little noise."""

    splines: Mapping[str, list[SmoothingSpline]]
    interpolate: bool

    def states(self, orders: Mapping[str, int], grid: Grid, times: Float[np.ndarray, "*stages n"]) -> np.ndarray:
        """Each unknown and its derivatives below its order, on a last axis. `times` are as for `Grid.sampled`."""
        columns = [
            grid.sampled([functools.partial(spline.__call__, order=derivative) for spline in self.splines[name]], times)
            for name, order in orders.items()
            for derivative in range(order)
        ]
        return np.stack(columns, axis=-1)

    def time_scale(self, grid: Grid) -> float:
        """The least time in which an unknown moves by its own spread, at its root-mean-square speed."""
        x = self.states(dict.fromkeys(self.splines, 2), grid, grid.t)
        scales = x[:, ::2].std(axis=0) / np.sqrt(np.mean(x[:, 1::2] ** 2, axis=0))
        return float(np.fmin.reduce(scales, initial=np.inf))


def curves_through(data: MeasuredData, unknowns: tuple[str, ...], interpolate: bool) -> Curves:
    """Raises `ValueError` where a recording has too few values of an unknown."""
    spline_of = _interpolating_spline if interpolate else smoothing_spline
    splines = {
        name: [spline_of(*_channel(recording, data.channels.index(name), name)) for recording in data.recordings]
        for name in unknowns
    }
    return Curves(splines, interpolate)


def _channel(recording: SampleSeries, channel: int, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    samples = recording.part(~np.isnan(recording.values[:, channel]))
    if len(np.unique(samples.t)) < MIN_SAMPLES:
        raise ValueError(f"Each recording needs values of {name} at {MIN_SAMPLES} or more different times.")
    return samples.t, samples.values[:, channel], samples.sigma[:, channel]


def _interpolating_spline(t: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> SmoothingSpline:
    """The cubic spline through the first value at each time."""
    times, firsts = np.unique(t, return_index=True)
    span = times[-1] - times[0]
    return SmoothingSpline(make_interp_spline((times - times[0]) / span, y[firsts]), times[0], span, 0.0, np.zeros(0))
