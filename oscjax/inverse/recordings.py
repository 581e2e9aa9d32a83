"""The measurements given to `identify`, checked and put in one form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oscjax.core.checks import require_choice
from oscjax.core.measurements import real_array, seconds

MAX_VALUES = 10**7
MAX_RECORDINGS = 500
MAX_VARIABLES = 2000  # Constants and initial values together.
_LARGEST = 1e120
_OTHER_UNITS = 1e3  # Channels whose sizes differ more than this cannot be in the same unit.


class Recording(NamedTuple):
    """Rising times `[n]`, and `values` and `sigma`, `[n, channels]`. A value that was not measured is NaN."""

    t: np.ndarray
    values: np.ndarray
    sigma: np.ndarray


class Measurements(NamedTuple):
    """Recordings of the `channels`, such as "y" or "y'". Without error bars (`barred`), sigma is only a weight.

    `counts` says how many values each channel has, and `spreads` how much they vary, or 1 for relative noise.
    `origin` is the Unix second from which dates count, or NaN.
    """

    channels: tuple[str, ...]
    recordings: tuple[Recording, ...]
    barred: bool
    relative: bool
    counts: np.ndarray
    spreads: np.ndarray
    origin: float

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many values there are."""
        return int(self.counts.sum())

    def misfits(self, recording: Recording, model: np.ndarray) -> np.ndarray:
        """Model less data in units of sigma, or the same of their logarithms; 0 where nothing was measured."""
        values = recording.values
        with np.errstate(all="ignore"):
            if self.relative:  # A model of the wrong sign has no logarithm, so below a tiny ratio it goes on straight.
                ratio = model / values
                misses = np.log(np.maximum(ratio, 1e-6)) + np.minimum(ratio - 1e-6, 0)
            else:
                misses = model - values
            return np.where(np.isnan(values), 0.0, misses / recording.sigma)


def measurements_of(t: Any, data: Any, sigma: Any, noise: str, only: str | None) -> Measurements:
    """From `identify`'s arguments. `only` is the equation's unknown if it has just one, which then needs no name."""
    require_choice("noise", noise, ("absolute", "relative"))
    named = _by_recording(data, only)
    times = list(t) if _is_nested(t) else [t] * len(named)
    if len(times) != len(named):
        raise ValueError(f"There are times for {len(times)} recordings, but values for {len(named)}.")
    if len(named) > MAX_RECORDINGS or sum(np.size(x) for entry in named for x in entry.values()) > MAX_VALUES:
        raise ValueError(f"The limits are {MAX_RECORDINGS} recordings and {MAX_VALUES:,} values.")
    channels = tuple(dict.fromkeys(name for entry in named for name in entry))
    bars = [_bars(sigma, index, len(named), channels) for index in range(len(named))]
    firsts = [seconds(part)[1] for part in times]
    origin = float(np.fmin.reduce(firsts))
    times = [seconds(part, origin)[0] for part in times]
    recordings = tuple(_recording(*parts, channels) for parts in zip(times, named, bars, strict=True))
    values = np.concatenate([recording.values for recording in recordings])
    for name, column in zip(channels, values.T, strict=True):
        seen = column[~np.isnan(column)]
        if not len(seen):
            raise ValueError(f"Every value of {name} is missing. Leave it out of the data.")
        if (largest := abs(seen).max()) and not 1 / _LARGEST < largest < _LARGEST:
            raise ValueError(f"{name} reaches {largest:g}, whose square float64 cannot work with. Change its unit.")
        if noise == "relative" and not ((seen > 0).all() or (seen < 0).all()):
            raise ValueError(
                f"noise='relative' compares logarithms, so {name} must keep one sign and never be zero. "
                "Use noise='absolute', with sigma if the errors vary."
            )
    if all((np.fmax.reduce(r.values) > np.fmin.reduce(r.values)).sum() == 0 for r in recordings):
        raise ValueError("The measured values are constant, so they say nothing about the equation's constants.")
    spreads = np.hypot(np.nanstd(values, axis=0), 1e-4 * np.nanmax(abs(values), axis=0))
    spreads = np.where((spreads > 0) & (noise == "absolute"), spreads, 1.0)
    if sigma is None and spreads.max() > _OTHER_UNITS * spreads.min():
        recordings = tuple(recording._replace(sigma=recording.sigma * spreads) for recording in recordings)
    counts = np.isfinite(values).sum(axis=0)
    return Measurements(channels, recordings, sigma is not None, noise == "relative", counts, spreads, origin)


def _is_nested(values: Any) -> bool:
    """Whether `values` holds an array for each recording."""
    if isinstance(values, list | tuple):
        return len(values) > 0 and (isinstance(values[0], Mapping) or np.ndim(values[0]) > 0)
    return np.ndim(values) == 2 and np.shape(values)[1] > 1


def _by_recording(data: Any, only: str | None) -> list[dict[str, Any]]:
    if hasattr(data, "keys"):
        columns = {str(name): data[name] for name in data.keys()}  # noqa: SIM118 (a data frame is not a Mapping)
        counts = {len(values) if _is_nested(values) else 0 for values in columns.values()}
        if len(counts) != 1:
            raise ValueError("data must name at least one unknown, with the same number of recordings for each.")
        count = counts.pop()
        return [{name: values[index] for name, values in columns.items()} for index in range(count)] or [columns]
    if isinstance(data, list | tuple) and data and all(hasattr(entry, "keys") for entry in data):
        return [entry for part in data for entry in _by_recording(part, only)]
    if only is None:
        raise ValueError("With several unknowns, data must name those that were measured, as in {'x': values}.")
    return _by_recording({only: data}, only)


def _bars(sigma: Any, index: int, count: int, channels: Sequence[str]) -> dict[str, Any]:
    """One recording's error bars by channel."""

    def own(bars: Any) -> Any:
        listed = isinstance(bars, list | tuple) and len(bars) == count and (count > 1 or _is_nested(bars))
        return bars[index] if listed or (_is_nested(bars) and len(bars) == count) else bars

    sigma = sigma if isinstance(sigma, Mapping) else own(sigma)
    if not isinstance(sigma, Mapping):
        return dict.fromkeys(channels, 1.0 if sigma is None else sigma)
    for name in sigma:
        require_choice("measured quantity", name, channels)
    return {name: own(bars) for name, bars in sigma.items()}


def _recording(times: Any, columns: Mapping[str, Any], bars: Mapping[str, Any], channels: Sequence[str]) -> Recording:
    t = real_array(times, "t").ravel()
    values, sigma = np.full((len(t), len(channels)), np.nan), np.ones((len(t), len(channels)))
    for name, column in columns.items():
        index, array = channels.index(name), real_array(column, name).ravel()
        if len(array) != len(t):
            raise ValueError(f"There are {len(t)} times but {len(array)} values of {name}.")
        if np.isinf(array).any() or np.isinf(t).any():
            raise ValueError(f"The times or the values of {name} include infinity. Mark a missing value with NaN.")
        if name not in bars:
            raise ValueError(f"sigma has nothing for {name}. Give it for every measured quantity, or for none.")
        bar = real_array(bars[name], "sigma").ravel()
        if len(bar) not in (1, len(t)):
            raise ValueError(f"sigma must be one number, or one for each of the {len(t)} times, but has {len(bar)}.")
        values[:, index], sigma[:, index] = array, np.where(np.isnan(array) | np.isnan(t), 1.0, bar)
    if not ((sigma > 0) & (sigma < np.inf)).all():
        raise ValueError("sigma must be positive and finite wherever there is a value.")
    rows = np.flatnonzero(~np.isnan(t) & ~np.isnan(values).all(axis=1))
    rows = rows[np.argsort(t[rows], kind="stable")]
    if not len(rows) or t[rows[0]] == t[rows[-1]]:
        raise ValueError("A recording needs values at two or more different times.")
    return Recording(t[rows], values[rows], sigma[rows])
