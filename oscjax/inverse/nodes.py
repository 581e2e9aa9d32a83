"""The grid on which the search works, with the data binned at its nodes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.inverse.measured_data import MeasuredData

MAX_NODES = 400_000
_RADIANS_PER_STEP = 0.45  # At the data's typical frequency. The Hermite-Simpson rule's phase error is then 6e-5.
_MIN_STEPS = 40  # In a recording, however slowly it changes.
_MAX_UNTHINNED = 400  # So many samples are nodes, however fine they are beside that step.
# Nodes lie on samples where they can, so a step may be between these multiples of the wanted one.
_MIN_STEP_RATIO = 0.7
_MAX_STEP_RATIO = 1.2
_TINY_WEIGHT = 1e-300  # Gives a channel without samples a mean.

_MAX_CYCLES = MAX_NODES * _RADIANS_PER_STEP / (2 * np.pi)
_TOO_MANY_CYCLES = (
    f"A recording spans more than the limit of about {round(_MAX_CYCLES, -3):,.0f} cycles. "
    "Use a part of it, or split it at its gaps into several recordings."
)
_MIN_PEAK_RATIO = 100.0  # To the periodogram's median. The highest of ten million values of noise reaches about 25.


class NodeGrid(NamedTuple):
    """The nodes of all recordings in turn.

    Attributes:
        t: Their times.
        recording: The index of each node's recording.
        values: The mean of the samples nearest to each node, moved there along the smoothing spline.
        weights: One over the noise of that mean; 0 where there are no samples.
        envelope: Each entry's size there over its typical size. It is 1 unless the noise is relative.
    """

    t: Float[np.ndarray, " nodes"]
    recording: Int[np.ndarray, " nodes"]
    values: Float[np.ndarray, "nodes channels"]
    weights: Float[np.ndarray, "nodes channels"]
    envelope: Float[np.ndarray, "nodes state"]

    @property
    def first_nodes(self) -> Int[np.ndarray, " recordings"]:
        """The index of each recording's first node."""
        return np.flatnonzero(np.diff(self.recording, prepend=-1))

    @property
    def node_ranges(self) -> list[tuple[int, int]]:
        """The indices of each recording's first and last node."""
        firsts = self.first_nodes.tolist()
        return [(first, following - 1) for first, following in zip(firsts, [*firsts[1:], len(self.t)], strict=True)]

    @property
    def is_step(self) -> Bool[np.ndarray, " nodes-1"]:
        """Whether each node but the last is followed by one of its own recording."""
        return np.diff(self.recording) == 0

    @property
    def value_count(self) -> int:
        """How many binned values there are."""
        return int(np.count_nonzero(self.weights))

    @property
    def total_squares(self) -> float:
        """The weighted sum of squares that a constant for each channel would leave."""
        means = np.average(self.values, axis=0, weights=self.weights**2 + _TINY_WEIGHT)
        return float(np.sum((self.weights * (self.values - means)) ** 2))

    def part(self, nodes: slice | np.ndarray) -> "NodeGrid":
        """Some of the nodes."""
        return NodeGrid(*(array[nodes] for array in self))


def require_few_cycles(data: MeasuredData) -> None:
    """Refuses, before any smoothing, a recording whose strongest oscillation would need too many nodes."""
    for recording in data.recordings:
        for values in recording.values.T:
            is_measured = ~np.isnan(values)
            t = recording.t[is_measured]
            if len(t) < _MIN_STEPS:
                continue
            # Samples in the record, had it no long gaps. The mean of the others suits random times too.
            gaps = np.diff(t)
            step = gaps[gaps <= _MIN_STEPS * np.median(gaps)].mean()
            samples = np.ptp(t) / step if step else 0
            if samples / 2 <= _MAX_CYCLES:
                continue
            powers = abs(np.fft.rfft(values[is_measured] - values[is_measured].mean())) ** 2
            cycles = powers.argmax() * samples / len(t)
            if cycles > _MAX_CYCLES and powers.max() > _MIN_PEAK_RATIO * np.median(powers):
                raise ValueError(_TOO_MANY_CYCLES)


def node_times(t: Float[np.ndarray, " samples"], origin: float | None, omega: float) -> Float[np.ndarray, " nodes"]:
    """One recording's sample times, thinned or filled in to resolve the angular frequency `omega`.

    They begin at `origin`, the time of the initial conditions, if there is one.
    """
    if origin is not None and origin > t[0]:
        raise ValueError(
            f"The conditions are at {origin:.12g}, after the first sample, {t[0]:.12g}. Give earlier ones."
        )
    t = np.unique(t if origin is None else np.append(t, origin))
    span = t[-1] - t[0]
    step = min(_RADIANS_PER_STEP / omega, span / _MIN_STEPS)
    if span / step > MAX_NODES:
        raise ValueError(_TOO_MANY_CYCLES)
    return _subdivided(_thinned(t, _MIN_STEP_RATIO * step), _MAX_STEP_RATIO * step)


def _thinned(t: Float[np.ndarray, " samples"], step: float) -> Float[np.ndarray, " kept"]:
    """The first time in each interval of length `step`, and the last of all; and more, if those are few."""
    intervals = np.floor((t - t[0]) / step)
    kept = np.diff(intervals, prepend=-1) > 0
    if len(t) <= _MAX_UNTHINNED or kept.sum() < _MAX_UNTHINNED:
        stride = len(t) // _MAX_UNTHINNED + 1
        kept[::stride] = True
    kept[-1] = True
    return t[kept]


def _subdivided(t: Float[np.ndarray, " kept"], step: float) -> Float[np.ndarray, " nodes"]:
    """The times, with each gap divided evenly into parts no longer than `step`."""
    parts = np.ceil(np.diff(t) / step)
    indices = np.concatenate([[0], np.cumsum(parts)])
    return np.interp(np.arange(indices[-1] + 1), indices, t)
