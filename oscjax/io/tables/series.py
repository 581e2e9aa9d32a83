"""One signal against time: choosing its columns, or saying which flag must."""

import dataclasses

import numpy as np

from oscjax.io.tables.column import Column, with_rows
from oscjax.io.tables.columns import Columns, positions_of
from oscjax.io.tables.names import error_owner, owner_key
from oscjax.io.tables.times import choose_time
from oscjax.io.tables.traits import is_counter, is_error_bar, is_ordered, looks_like_time, prefer, varies


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """One signal against time, in the file's order, without the `skipped` rows that lack a value."""

    time: Column
    signal: Column
    sigma: Column | None
    skipped: int

    def describe(self) -> str:
        """Which columns and how many rows were taken."""
        since = f", in seconds from {self.time.start}" if self.time.start else ""
        sentences = [f"Time: {self.time.name!r}{since}.", f"Signal: {self.signal.name!r}."]
        if self.sigma:
            sentences.append(f"Errors: {self.sigma.name!r}.")
        sentences.append(f"{len(self.time.values):,} rows used, {self.skipped:,} skipped.")
        sentences += [column.remark for column in (self.time, self.signal, self.sigma) if column and column.remark]
        return " ".join(sentences)


def choose_series(
    table: Columns, time_key: str | int | None, signal_key: str | int | None, sigma_key: str | int | None
) -> Series:
    """The complete rows of these columns, each chosen where its key is None."""
    signal = None if signal_key is None else table.column(signal_key, "--signal")
    sigma = None if sigma_key is None or sigma_key == "none" else table.column(sigma_key, "--sigma")
    given = positions_of([column for column in (signal, sigma) if column])
    time = choose_time(table, time_key, given)
    taken = given + time.places
    if len(set(taken)) < len(taken):
        raise ValueError("--time, --signal and --sigma must be different columns.")

    free = [position for position in table.kinds if position not in taken]
    if signal is None:
        signal = _only_signal(table, _signal_candidates(table, free), time)
    if sigma_key is None:
        sigma = _error_bar_of(table, signal, free)
    return _complete_rows(time, signal, sigma)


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


def _complete_rows(time: Column, signal: Column, sigma: Column | None) -> Series:
    is_complete = np.isfinite(time.values) & np.isfinite(signal.values)
    if sigma:
        is_complete &= np.isfinite(sigma.values)
    if not is_complete.any():
        raise ValueError(f"No row has a value in both {time.name!r} and {signal.name!r}.")
    return Series(
        time=with_rows(time, is_complete),
        signal=with_rows(signal, is_complete),
        sigma=with_rows(sigma, is_complete) if sigma else None,
        skipped=int((~is_complete).sum()),
    )
