"""The measurements given to `identify`, checked and put in one form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.checks import require_choice
from oscjax.core.glitches import MIN_SAMPLES, glitches, have_flanks
from oscjax.core.measurements import is_table, named_columns, real_array, seconds
from oscjax.core.stand_ins import stand_ins
from oscjax.equations.problem import ONLY_REAL

# The Jacobian has a row for each value, and its normal equations are dense in the variables.
MAX_VALUES = 10**7
MAX_RECORDINGS = 500
MAX_VARIABLES = 2000  # Constants and initial values together.
_MAX_MAGNITUDE = 1e120  # Sums of squares of larger values, or of values below its reciprocal, near float64's limits.
_MAX_SIZE_RATIO = 1e3  # Channels whose sizes differ by more than this are taken to be in different units.
_MIN_RELATIVE_SIZE = 1e-4  # A channel that hardly varies is given this share of its magnitude as its size.
_MIN_RATIO = 1e-6  # A model of the wrong sign has no logarithm, so below this ratio the residual goes on straight.


class SampleSeries(NamedTuple):
    """One recording, or part of one: the times, the values, NaN where not measured, and their error bars."""

    t: Float[np.ndarray, " samples"]
    values: Float[np.ndarray, "samples channels"]
    sigma: Float[np.ndarray, "samples channels"]

    def part(self, rows: slice | np.ndarray) -> "SampleSeries":
        """Some of the samples."""
        return SampleSeries(self.t[rows], self.values[rows], self.sigma[rows])


class MeasuredData(NamedTuple):
    """All recordings.

    Attributes:
        channels: What was measured, such as "y" or "y'".
        recordings: The samples, in order of time.
        has_error_bars: Whether sigma is the user's, and absolute. Otherwise it is only a weight.
        relative: Whether the noise is in proportion to the values, so that logarithms are fitted.
        counts: How many values each channel has.
        sizes: How much each channel varies, or 1 for relative noise.
        origin: The Unix second from which dates count, or NaN.
        left_out: By the name of a channel, or None for the times, the stand-ins for missing values that it held.
        glitch_times: By the name of a channel, the times of the gross spikes that were left out of it.
    """

    channels: tuple[str, ...]
    recordings: tuple[SampleSeries, ...]
    has_error_bars: bool
    relative: bool
    counts: Int[np.ndarray, " channels"]
    sizes: Float[np.ndarray, " channels"]
    origin: float
    left_out: Mapping[str | None, Float[np.ndarray, " _"]]
    glitch_times: Mapping[str, Float[np.ndarray, " _"]]

    @property
    def value_count(self) -> int:
        """How many values there are."""
        return int(self.counts.sum())

    @property
    def total_squares(self) -> Float[np.ndarray, " channels"]:
        """The weighted sum of squares that a constant would leave of each channel."""
        samples = self.joined()
        weights = np.isfinite(samples.values) / samples.sigma**2
        levels = np.nan_to_num(np.log(abs(samples.values)) if self.relative else samples.values)
        return np.sum(weights * (levels - np.average(levels, axis=0, weights=weights)) ** 2, axis=0)

    def joined(self) -> SampleSeries:
        """The recordings, one after another."""
        return SampleSeries(*map(np.concatenate, zip(*self.recordings, strict=True)))

    def residuals(
        self, samples: SampleSeries, fitted: Float[np.ndarray, "samples channels"]
    ) -> Float[np.ndarray, "samples channels"]:
        """`fitted` less the values, or the same of their logarithms, in units of sigma; 0 where there is no value."""
        with np.errstate(all="ignore"):
            if self.relative:
                ratio = fitted / samples.values
                differences = np.log(np.maximum(ratio, _MIN_RATIO)) + np.minimum(ratio - _MIN_RATIO, 0)
            else:
                differences = fitted - samples.values
            return np.where(np.isnan(samples.values), 0.0, differences / samples.sigma)

    def residual_slopes(
        self, samples: SampleSeries, fitted: Float[np.ndarray, "samples channels"]
    ) -> Float[np.ndarray, "samples channels"]:
        """The derivative of each of the `residuals` by its fitted value."""
        with np.errstate(all="ignore"):
            is_logarithm = fitted / samples.values > _MIN_RATIO
            slopes = 1 / np.where(is_logarithm, fitted, samples.values) if self.relative else 1.0
            return np.where(np.isnan(samples.values), 0.0, slopes / samples.sigma)

    def within(self, ranges: Sequence[tuple[float, float]]) -> "MeasuredData":
        """Without the samples that lie outside each recording's range of times."""
        pairs = zip(self.recordings, ranges, strict=True)
        rows = [(recording, (low <= recording.t) & (recording.t <= high)) for recording, (low, high) in pairs]
        if all(kept.all() for _, kept in rows):
            return self
        recordings = tuple(_in_order_of_time(recording.part(kept)) for recording, kept in rows)
        counts = np.sum([np.isfinite(recording.values).sum(axis=0) for recording in recordings], axis=0)
        return self._replace(recordings=recordings, counts=counts)


def measured_data(
    t: Any, data: Any, sigma: Any, relative: bool, unknowns: Sequence[str], origin: float | None = None
) -> MeasuredData:
    """From `identify`'s arguments. If the equation has just one of `unknowns`, its values need no name.

    Dates count from the Unix second `origin`, or else from the earliest.
    """
    tables = _tables_by_recording(data, unknowns)
    times = times_by_recording(t, len(tables))
    value_count = sum(np.size(column) for table in tables for column in table.values())
    if len(tables) > MAX_RECORDINGS or value_count > MAX_VALUES:
        raise ValueError(f"The limits are {MAX_RECORDINGS} recordings and {MAX_VALUES:,} values.")

    channels = tuple(dict.fromkeys(name for table in tables for name in table))
    origin = float(np.fmin.reduce([seconds(part, origin)[1] for part in times]))
    as_given = []
    for index, table in enumerate(tables):
        error_bars = _error_bars(sigma, index, len(tables), channels)
        as_given.append(_series(seconds(times[index], origin)[0], table, error_bars, channels))
    unmarked, left_out = _without_stand_ins(as_given, channels)
    recordings, glitch_times = _without_glitches([_in_order_of_time(recording) for recording in unmarked], channels)

    values = np.concatenate([recording.values for recording in recordings])
    for name, column in zip(channels, values.T, strict=True):
        _require_usable(name, column[~np.isnan(column)], relative)
    if not any(map(_varies, recordings)):
        raise ValueError("The measured values are constant, so they say nothing about the equation's constants.")

    sizes = np.ones(len(channels)) if relative else _channel_sizes(values)
    if sigma is None and sizes.max() > _MAX_SIZE_RATIO * sizes.min():
        recordings = [recording._replace(sigma=recording.sigma * sizes) for recording in recordings]
    return MeasuredData(
        channels=channels,
        recordings=tuple(recordings),
        has_error_bars=sigma is not None,
        relative=relative,
        counts=np.isfinite(values).sum(axis=0),
        sizes=sizes,
        origin=origin,
        left_out=left_out,
        glitch_times=glitch_times,
    )


def times_by_recording(t: Any, recordings: int) -> list[Any]:
    """Each recording's times, from one array for all or a list of them."""
    times = list(t) if _is_nested(t) else [t] * recordings
    if len(times) != recordings:
        raise ValueError(f"There are times for {len(times)} recordings, but values for {recordings}.")
    return times


def named_tables(data: Any) -> list[dict[str, Any]]:
    """For each recording, its columns by name, from a table or a list of tables."""
    tables = [data] if is_table(data) else data
    return [part for table in tables for part in _split_by_recording(named_columns(table))]


def _require_usable(name: str, values: Float[np.ndarray, " values"], relative: bool) -> None:
    if not len(values):
        raise ValueError(f"Every value of {name} is missing. Leave it out of the data.")
    largest = abs(values).max()
    if largest and not 1 / _MAX_MAGNITUDE < largest < _MAX_MAGNITUDE:
        raise ValueError(f"{name} reaches {largest:g}, whose square float64 cannot work with. Change its unit.")
    has_one_sign = (values > 0).all() or (values < 0).all()
    if relative and not has_one_sign:
        raise ValueError(
            f"noise='relative' compares logarithms, so {name} must keep one sign and never be zero. "
            "Use noise='auto', with sigma if the errors vary."
        )


def _varies(recording: SampleSeries) -> bool:
    return bool((np.fmax.reduce(recording.values) > np.fmin.reduce(recording.values)).any())


def _channel_sizes(values: Float[np.ndarray, "samples channels"]) -> Float[np.ndarray, " channels"]:
    sizes = np.hypot(np.nanstd(values, axis=0), _MIN_RELATIVE_SIZE * np.nanmax(abs(values), axis=0))
    return np.where(sizes > 0, sizes, 1.0)


def _is_nested(values: Any) -> bool:
    """Whether `values` holds an entry for each recording, and not a number for each sample."""
    if isinstance(values, list | tuple):
        return len(values) > 0 and (isinstance(values[0], Mapping) or np.ndim(values[0]) > 0)
    return np.ndim(values) == 2 and np.shape(values)[1] > 1


def _tables_by_recording(data: Any, unknowns: Sequence[str]) -> list[dict[str, Any]]:
    """For each recording, its values by the name of what was measured."""
    if is_table(data) or (isinstance(data, list | tuple) and data and all(map(is_table, data))):
        tables = [data] if is_table(data) else data
        return named_tables([_by_entry(named_columns(table), unknowns) for table in tables])
    if len(unknowns) > 1:
        raise ValueError("With several unknowns, data must name those that were measured, as in {'x': values}.")
    return _split_by_recording({unknowns[0]: data})


def _by_entry(columns: dict[str, Any], unknowns: Sequence[str]) -> dict[str, Any]:
    """With the values of an array unknown, whose axes come last, as a column for each entry."""
    separate = {}
    for name, values in columns.items():
        base = name.rstrip("'")
        entries = [unknown + name[len(base) :] for unknown in unknowns if unknown.startswith(f"{base}[")]
        if not entries:
            separate[name] = values
            continue
        shape = tuple(int(index) + 1 for index in entries[-1].partition("[")[2].rstrip("]'").split(","))
        array = real_array(values, name)
        if array.shape[-len(shape) :] != shape or array.ndim == len(shape):
            raise ValueError(f"The values of {name} need an axis for the samples, followed by its shape {shape}.")
        flat = array.reshape(*array.shape[: -len(shape)], -1)
        separate.update(zip(entries, np.moveaxis(flat, -1, 0), strict=True))
    return separate


def _split_by_recording(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """From columns that are all plain, or that all hold an array for each recording."""
    counts = {len(column) if _is_nested(column) else None for column in columns.values()}
    if len(counts) != 1:
        raise ValueError("data must name at least one unknown, with the same number of recordings for each.")
    (count,) = counts
    if count is None:
        return [columns]
    return [{name: column[index] for name, column in columns.items()} for index in range(count)]


def _error_bars(sigma: Any, index: int, count: int, channels: Sequence[str]) -> dict[str, Any]:
    """By channel, the error bars of recording `index` of `count`."""

    def of_this_recording(bars: Any) -> Any:
        may_be_by_recording = _is_nested(bars) or (isinstance(bars, list | tuple) and count > 1)
        return bars[index] if may_be_by_recording and len(bars) == count else bars

    if not isinstance(sigma, Mapping):
        sigma = of_this_recording(sigma)
    if not isinstance(sigma, Mapping):
        return dict.fromkeys(channels, 1.0 if sigma is None else sigma)
    for name in sigma:
        require_choice("measured quantity", name, channels)
    return {name: of_this_recording(bars) for name, bars in sigma.items()}


def _series(
    times: Any, table: Mapping[str, Any], error_bars: Mapping[str, Any], channels: Sequence[str]
) -> SampleSeries:
    """One recording, with its rows as they were given."""
    t = real_array(times, "t").ravel()
    values = np.full((len(t), len(channels)), np.nan)
    sigma = np.ones((len(t), len(channels)))
    for name, given in table.items():
        if np.iscomplexobj(given):
            raise ValueError(f"The values of {name} are complex. {ONLY_REAL}")
        column = real_array(given, name).ravel()
        if len(column) != len(t):
            raise ValueError(f"There are {len(t)} times but {len(column)} values of {name}.")
        if np.isinf(column).any() or np.isinf(t).any():
            raise ValueError(f"The times or the values of {name} include infinity. Mark a missing value with NaN.")
        if name not in error_bars:
            raise ValueError(f"sigma has nothing for {name}. Give it for every measured quantity, or for none.")
        bars = real_array(error_bars[name], "sigma").ravel()
        if len(bars) not in (1, len(t)):
            raise ValueError(f"sigma must be one number, or one for each of the {len(t)} times, but has {len(bars)}.")
        values[:, channels.index(name)] = column
        sigma[:, channels.index(name)] = bars
    return SampleSeries(t, values, sigma)


def _without_stand_ins(
    recordings: Sequence[SampleSeries], channels: Sequence[str]
) -> tuple[list[SampleSeries], dict[str | None, Float[np.ndarray, " _"]]]:
    """The recordings with NaN for each stand-in, such as -999, and those stand-ins as in `MeasuredData.left_out`."""
    t, values, _ = map(np.concatenate, zip(*recordings, strict=True))
    boundaries = np.cumsum([len(recording.t) for recording in recordings])[:-1]
    is_code = stand_ins(t) & (t < 0)  # A late reading at 999 or 9999 may be real, for all that a gap parts it.
    left_out: dict[str | None, np.ndarray] = {None: t[is_code]}
    t[is_code] = np.nan
    times = np.split(t, boundaries)
    for name, column in zip(channels, values.T, strict=True):
        # A dropout shows against its neighbours in one recording. A code that fills one shows against the others.
        by_recording = list(map(stand_ins, np.split(column, boundaries), times))
        marked = np.concatenate(by_recording) | stand_ins(column)
        left_out[name] = column[marked]
        column[marked] = np.nan
    sigmas = [recording.sigma for recording in recordings]
    return list(map(SampleSeries, times, np.split(values, boundaries), sigmas)), left_out


def _without_glitches(
    recordings: Sequence[SampleSeries], channels: Sequence[str]
) -> tuple[list[SampleSeries], dict[str, Float[np.ndarray, " _"]]]:
    """Sorted recordings without their gross spikes, and the times of those in each channel."""
    masks = [np.column_stack([_is_glitch(column) for column in recording.values.T]) for recording in recordings]
    kept = [
        _in_order_of_time(recording._replace(values=np.where(mask, np.nan, recording.values)))
        for recording, mask in zip(recordings, masks, strict=True)
    ]
    t = np.concatenate([recording.t for recording in recordings])
    return kept, {name: t[marked] for name, marked in zip(channels, np.concatenate(masks).T, strict=True)}


def _is_glitch(values: Float[np.ndarray, " samples"]) -> Bool[np.ndarray, " samples"]:
    """As for `fit`, but an equation may have a fast transient. Its flanks tell that from a fault."""
    marked = np.zeros(len(values), bool)
    is_measured = ~np.isnan(values)
    halved = values[is_measured] / 2  # So that differences cannot overflow.
    if len(halved) >= MIN_SAMPLES:
        is_far = glitches(halved)
        if not have_flanks(halved, is_far):
            marked[is_measured] = is_far & ~_is_initial_rest(halved)
    return marked


def _is_initial_rest(values: Float[np.ndarray, " samples"]) -> Bool[np.ndarray, " samples"]:
    """The equal values with which a step response begins."""
    is_at_rest = np.logical_and.accumulate(values == values[0])
    return is_at_rest & (is_at_rest.sum() > 1)


def _in_order_of_time(recording: SampleSeries) -> SampleSeries:
    """The rows that have a time and a value, sorted."""
    has_value = ~np.isnan(recording.values) & ~np.isnan(recording.t)[:, None]
    sigma = np.where(has_value, recording.sigma, 1.0)
    if not ((sigma > 0) & (sigma < np.inf)).all():
        raise ValueError("sigma must be positive and finite wherever there is a value.")
    rows = np.flatnonzero(has_value.any(axis=1))
    rows = rows[np.argsort(recording.t[rows], kind="stable")]
    if not len(rows) or recording.t[rows[0]] == recording.t[rows[-1]]:
        raise ValueError("A recording needs values at two or more different times.")
    return recording._replace(sigma=sigma).part(rows)
