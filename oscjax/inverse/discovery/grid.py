"""The nodes at which a trajectory is held: one at each sample, and more where the steps would be too long."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.inverse.measured_data import MeasuredData

Signal: TypeAlias = Callable[[Float[np.ndarray, " points"]], Float[np.ndarray, " points"]]
States: TypeAlias = Float[np.ndarray, "nodes state"]

STAGE_FRACTIONS = np.array([0, 1, 0.25, 0.75, 0.5])  # Of a step: where the stages of `steps` lie, in their order.
_INSET = 1e-9  # Of a step. An input that jumps at a node is read on the step's own side of it.


class Observations(NamedTuple):
    """The measured values, by channel, then by recording and then by time. Each is of one `entry` at one `node`."""

    node: Int[np.ndarray, " values"]
    entry: Int[np.ndarray, " values"]
    value: Float[np.ndarray, " values"]
    sigma: Float[np.ndarray, " values"]
    has_error_bars: bool

    def channels(self) -> list[Int[np.ndarray, " own"]]:
        """The indices of the values of each entry that was measured."""
        return [np.flatnonzero(self.entry == entry) for entry in np.unique(self.entry)]


@dataclasses.dataclass(frozen=True)
class Grid:
    """The nodes of all recordings in turn. A step joins each node to the next, unless that starts a new recording.

    Attributes:
        inputs: For each recording, the measured inputs by name.
        axis: The name of the time.
        spacing: The median time between samples.
    """

    t: Float[np.ndarray, " nodes"]
    recording: Int[np.ndarray, " nodes"]
    observations: Observations
    inputs: Sequence[Mapping[str, Signal]]
    axis: str
    spacing: float

    @functools.cached_property
    def is_step(self) -> Bool[np.ndarray, " steps"]:
        """Which neighbours are in one recording."""
        return np.diff(self.recording) == 0

    @functools.cached_property
    def lengths(self) -> Float[np.ndarray, " steps"]:
        """Those of the steps, with 0 between recordings."""
        return np.diff(self.t) * self.is_step

    @functools.cached_property
    def stage_times(self) -> Float[np.ndarray, "stages steps"]:
        return self.t[:-1] + np.outer(STAGE_FRACTIONS, self.lengths)

    @functools.cached_property
    def known(self) -> dict[str, Float[np.ndarray, "stages steps"]]:
        """The time and the inputs at the stages."""
        times = self.t[:-1] + np.outer(np.clip(STAGE_FRACTIONS, _INSET, 1 - _INSET), self.lengths)
        inputs = {name: self.sampled([signals[name] for signals in self.inputs], times) for name in self.inputs[0]}
        return {self.axis: times, **inputs}

    @functools.cached_property
    def first_nodes(self) -> Int[np.ndarray, " recordings"]:
        return np.flatnonzero(np.diff(self.recording, prepend=-1))

    def nodes_by_recording(self) -> list[slice]:
        """The nodes of each recording."""
        ends = [*self.first_nodes[1:], len(self.t)]
        return [slice(first, end) for first, end in zip(self.first_nodes, ends, strict=True)]

    def sampled(self, signals: Sequence[Signal], times: Float[np.ndarray, "*stages n"]) -> np.ndarray:
        """One signal for each recording, at `times` whose last axis runs over the nodes or over the steps."""
        values = np.empty_like(times)
        for signal, nodes in zip(signals, self.nodes_by_recording(), strict=True):
            own = times[..., nodes]
            values[..., nodes] = signal(own.ravel()).reshape(own.shape)
        return values

    def observed(self, x: Float[np.ndarray, "*cases nodes state"]) -> Float[np.ndarray, "*cases values"]:
        """The states where they were measured."""
        return x[..., self.observations.node, self.observations.entry]

    def bisected(self, steps: Int[np.ndarray, " chosen"]) -> "Grid":
        """The grid with a node in the middle of each of these steps, which are in rising order."""
        moved = self.observations.node + np.searchsorted(steps, self.observations.node)
        return dataclasses.replace(
            self,
            t=np.insert(self.t, steps + 1, self.t[steps] + self.lengths[steps] / 2),
            recording=np.insert(self.recording, steps + 1, self.recording[steps]),
            observations=self.observations._replace(node=moved),
        )


def grid_of(data: MeasuredData, entries: Sequence[str], inputs: Sequence[Mapping[str, Signal]], axis: str) -> Grid:
    """A node for each time at which something was measured."""
    samples = data.joined()
    recording = np.repeat(np.arange(len(data.recordings)), [len(series.t) for series in data.recordings])
    is_new = np.append(True, (np.diff(samples.t) != 0) | (np.diff(recording) != 0))
    entry_of_channel = np.array([entries.index(name) for name in data.channels])
    observations = observations_of(data, np.cumsum(is_new) - 1, entry_of_channel)
    t = samples.t[is_new]
    spacing = np.median(np.diff(t)[np.diff(recording[is_new]) == 0])
    return Grid(t, recording[is_new], observations, inputs, axis, float(spacing))


def observations_of(
    data: MeasuredData, node_of_sample: Int[np.ndarray, " samples"], entry_of_channel: Int[np.ndarray, " channels"]
) -> Observations:
    """All the values that are not missing."""
    samples = data.joined()
    channel, sample = np.nonzero(~np.isnan(samples.values.T))
    return Observations(
        node=node_of_sample[sample],
        entry=entry_of_channel[channel],
        value=samples.values[sample, channel],
        sigma=samples.sigma[sample, channel],
        has_error_bars=data.has_error_bars,
    )
