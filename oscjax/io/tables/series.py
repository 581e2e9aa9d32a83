"""One signal against time: choosing its columns, or saying which flag must."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from oscjax.io.tables.column import Column, with_rows
from oscjax.io.tables.columns import Columns, Key, positions_of, short_list
from oscjax.io.tables.names import error_owner, owner_key
from oscjax.io.tables.runs import own_times
from oscjax.io.tables.times import candidate_times
from oscjax.io.tables.traits import is_counter, is_error_bar, is_ordered, looks_like_time, prefer, varies
from oscjax.io.tables.trials import Trial, find_trials, only_trial


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """One signal against time, in the file's order, without the `skipped` rows that lack a value.

    `trial` is the label of the trial that it was taken from, if the table holds several.
    """

    time: Column
    signal: Column
    sigma: Column | None
    skipped: int
    trial: str = ""

    def describe(self, *others: "Series") -> str:
        """Which columns and how many rows were taken, for this series and any `others` on the same rows."""
        signals = [series.signal for series in (self, *others)]
        sigmas = [series.sigma for series in (self, *others) if series.sigma]
        since = f", in seconds from {self.time.start}" if self.time.start else ""
        sentences = [f"Time: {self.time.name!r}{since}.", f"Signal: {_names(signals)}."]
        if sigmas:
            sentences.append(f"Errors: {_names(sigmas)}.")
        if self.trial:
            sentences.append(f"Trial: {self.trial}.")
        sentences.append(f"{len(self.time.values):,} rows used, {self.skipped:,} skipped.")
        sentences += [column.remark for column in (self.time, *signals, *sigmas) if column.remark]
        return " ".join(sentences)


def _names(columns: Sequence[Column]) -> str:
    return short_list([repr(column.name) for column in columns])


def choose_series(
    table: Columns,
    time_key: Key,
    signal_keys: Sequence[Key],
    sigma_keys: Sequence[Key],
    recording_key: Key,
    trial_label: Key,
) -> tuple[Series, ...]:
    """These columns on the rows of one trial. Each is chosen where its key is None."""
    if not signal_keys or len(sigma_keys) != len(signal_keys):
        raise ValueError("--signal must name at least one column, and --sigma one for each.")
    signals = [table.column(key, "--signal") for key in signal_keys if key is not None]
    sigmas = [None if key is None or key == "none" else table.column(key, "--sigma") for key in sigma_keys]
    error_bars = tuple(set(positions_of([sigma for sigma in sigmas if sigma])))
    times = candidate_times(table, time_key, positions_of(signals) + error_bars)
    taken = positions_of(signals) + error_bars + tuple(set(positions_of(times)))
    if len(set(taken)) < len(taken):
        raise ValueError("--time, --signal and --sigma must be different columns.")

    free = [position for position in table.kinds if position not in taken]
    if not signals and not free and len(times) > 1:  # As in "time, t", where t is a temperature that falls.
        free = list(positions_of(times[1:]))
        times = times[:1]
    if not signals:
        labels = find_trials(table, times[0], (), recording_key).column if len(free) > 1 else None
        free = [position for position in free if position != labels]
        signals = [_only_signal(table, _signal_candidates(table, free), times[0])]
    time = own_times(table, times, signals)
    for index, key in enumerate(sigma_keys):
        if key is None:
            sigmas[index] = _error_bar_of(table, signals[index], free)
    label, trial = only_trial(table, find_trials(table, time, signals, recording_key), trial_label)
    return _complete_rows(time, signals, sigmas, label, trial)


def _signal_candidates(table: Columns, free: list[int]) -> list[int]:
    """The columns that could be a signal: where there is a choice, no times, counters, error bars or constants."""

    def is_other_time(position: int) -> bool:
        return looks_like_time(table, position) and is_ordered(table.column_at(position).values)

    candidates = [position for position in free if not table.kinds[position].is_clock]
    candidates = prefer(candidates, lambda position: not is_other_time(position))
    candidates = prefer(candidates, lambda position: not is_counter(table, position))
    candidates = prefer(candidates, lambda position: not is_error_bar(table, position))
    return prefer(candidates, lambda position: varies(table.column_at(position).values))


def _only_signal(table: Columns, candidates: list[int], time: Column) -> Column:
    if not candidates:
        raise ValueError(f"The table has times, {time.name!r}, but no column of values.")
    if len(candidates) > 1:
        raise ValueError(f"Several columns could be the signal: {table.listed(candidates)}. Choose one with --signal.")
    return table.column_at(candidates[0])


def _error_bar_of(table: Columns, signal: Column, free: list[int]) -> Column | None:
    """The one column that is named as the error of `signal`. A bare "error" will do for the only signal."""
    owners = {position: error_owner(table.names[position]) for position in free if position not in signal.places}
    accepted = {owner_key(signal.name)}
    if "" in owners.values() and _is_only_signal(table, signal, free):
        accepted.add("")
    error_bars = [position for position, owner in owners.items() if owner in accepted and is_error_bar(table, position)]
    return table.column_at(error_bars[0]) if len(error_bars) == 1 else None


def _is_only_signal(table: Columns, signal: Column, free: list[int]) -> bool:
    candidates = _signal_candidates(table, free)
    return all(position in signal.places or is_error_bar(table, position) for position in candidates)


def _complete_rows(
    time: Column, signals: Sequence[Column], sigmas: Sequence[Column | None], label: str, trial: Trial
) -> tuple[Series, ...]:
    """The rows that have a time and a value of some signal. A value counts only with its error bar."""
    signals = [
        dataclasses.replace(signal, values=np.where(np.isnan(sigma.values), np.nan, signal.values)) if sigma else signal
        for signal, sigma in zip(signals, sigmas, strict=True)
    ]
    has_value = np.any([np.isfinite(signal.values[trial.rows]) for signal in signals], axis=0)
    is_complete = np.isfinite(trial.times) & has_value
    if not is_complete.any():
        raise ValueError(f"No row has a value in both {time.name!r} and {_names(signals)}.")
    rows = trial.rows[is_complete]
    times = dataclasses.replace(time, values=trial.times[is_complete])
    skipped = int((~is_complete).sum())
    return tuple(
        Series(times, with_rows(signal, rows), with_rows(sigma, rows) if sigma else None, skipped, label)
        for signal, sigma in zip(signals, sigmas, strict=True)
    )
