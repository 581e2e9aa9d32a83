"""Chooses which columns are the time, the signal and its error, or says which flag must."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from oscjax.core.checks import nearest
from oscjax.io import clocks, headers
from oscjax.io.cells import Kind
from oscjax.io.columns import Column, Columns, as_dates

_CALENDAR = (
    "year|yr|yyyy|jahr",
    "month|mon?|mm|monat",
    "day|dy|dd|tag",
    "hour|hr|hh",
    "minute|min|mn",
    "second|sec|ss",
)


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
        errors = f" Errors: {self.sigma.name!r}." if self.sigma else ""
        remarks = [column.remark for column in (self.time, self.signal, self.sigma) if column and column.remark]
        taken = f"Time: {self.time.name!r}{since}. Signal: {self.signal.name!r}.{errors}"
        return " ".join([taken, f"{len(self.time.values):,} rows used, {self.skipped:,} skipped.", *remarks])


@dataclasses.dataclass(frozen=True, eq=False)
class Observations:
    """Inputs and targets, without the `skipped` rows that lack a value. `unused` names the columns left out."""

    inputs: tuple[Column, ...]
    targets: tuple[Column, ...]
    skipped: int
    unused: tuple[str, ...]

    def describe(self) -> str:
        """Which columns and how many rows were taken."""

        def listed(names: Sequence[str]) -> str:
            return ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)

        def shown(column: Column) -> str:
            return f"{column.name!r} in seconds from {column.start}" if column.start else repr(column.name)

        parts = [f"Inputs: {listed([*map(shown, self.inputs)])}.", f"Targets: {listed([*map(shown, self.targets)])}."]
        parts += [f"Left out: {listed([*map(repr, self.unused)])}; --inputs chooses others."] * bool(self.unused)
        parts.append(f"{len(self.inputs[0].values):,} rows used, {self.skipped:,} skipped.")
        return " ".join(parts + [column.remark for column in (*self.inputs, *self.targets) if column.remark])


def choose_time(table: Columns, key: str | int | None, taken: tuple[int, ...] = ()) -> Column:
    """The column `key`, or the one that clearly holds the times. The positions `taken` have other roles."""
    if key is not None:
        return _completed(table, table.find(key, "--time"), taken)
    places = [place for place in table.kinds if place not in taken]
    if len(table.kinds) == 1 and not (places and _looks_like_time(table, places[0])):
        remark = "There is no column of times, so the time is the row's number, from 0."
        return Column("row", np.arange(len(table), dtype=float), remark=remark)
    if not places:
        raise ValueError("No column is left for the times. Give one with --time.")
    if likely := [place for place in places if _looks_like_time(table, place)]:
        columns = {column.places: column for column in (_completed(table, place, taken) for place in likely)}
        ordered = [column for column in columns.values() if _ordered(column.values)] or list(columns.values())
        finest = max(ordered, key=lambda column: len(np.unique(column.values)) if len(ordered) > 1 else 0)
        if _ordered(finest.values) or (len(ordered) == 1 and _varies(finest.values)):
            return finest
    ordered_places = [place for place in places if _ordered(table[place + 1])]
    if len(table.kinds) > 2:
        ordered_places = _prefer(ordered_places, lambda place: not _is_counter(table, place))
    places = _prefer(ordered_places, lambda place: _even(table[place + 1])) or places
    if len(places) > 1 and len(table.kinds) > 2:
        raise ValueError(f"Several columns could be the time: {table.listed(places)}. Choose one with --time.")
    return _completed(table, _prefer(places, lambda place: table.names[place] == "x")[0], taken)


def choose_series(table: Columns, time: str | int | None, signal: str | int | None, sigma: str | int | None) -> Series:
    """The complete rows of these columns, each chosen where it is None."""
    values = None if signal is None else table.column(signal, "--signal")
    errors = None if sigma in (None, "none") else table.column(sigma, "--sigma")  # type: ignore[arg-type]
    taken = tuple(place for column in (values, errors) if column for place in column.places)
    times = choose_time(table, time, taken)
    if len({*taken, *times.places}) < len(taken) + len(times.places):
        raise ValueError("--time, --signal and --sigma must be different columns.")
    free = [place for place in table.kinds if place not in (*taken, *times.places)]
    likely = _signals(table, free)
    if values is None:
        if len(likely) != 1:
            problem = f"Several columns could be the signal: {table.listed(likely)}. Choose one with --signal."
            raise ValueError(problem if likely else f"The table has times, {times.name!r}, but no column of values.")
        values = table.column(likely[0] + 1)
    if sigma is None:
        alone = all(place in values.places or _is_error(table, place) for place in likely)
        errors = _errors(table, [place for place in free if place not in values.places], values, alone)
    complete = np.isfinite(times.values + values.values * 0 + (errors.values * 0 if errors else 0))
    if not complete.any():
        raise ValueError(f"No row has a value in both {times.name!r} and {values.name!r}.")
    times, values, *rest = _cut([times, values, *filter(None, [errors])], complete)
    return Series(times, values, rest[0] if rest else None, int((~complete).sum()))


def choose_inputs(table: Columns, names: Sequence[str], keys: Sequence[str | int] | None) -> tuple[Column, ...]:
    """A column for each of `names`: those of `keys`, else by name, or by position in a table without a header."""
    wanted = f"The inputs are {', '.join(names)}; give their columns in that order with --columns."
    places: list[int | None]
    if keys is not None:
        places = [table.find(key, "--columns") for key in keys]
    elif table.named and not len(names) == len(table.kinds) == 1:
        places = [table.match(name) for name in names]
    else:
        groups = [_completed(table, place, ()).places for place in table.kinds]
        places = [group[0] for group in dict.fromkeys(groups)]
        if len(places) > len(names) and set(names) <= set(table.names):  # Learnt from a table like it: "column 2".
            places = [table.match(name) for name in names]
    if len(places) != len(names):
        raise ValueError(f"There are {len(places)} columns for {len(names)} inputs. {wanted}")
    columns = []
    for name, place in zip(names, places, strict=True):
        others = tuple(other for other in places if other is not None and other != place)
        times = [other for other in table.kinds if other not in others and _looks_like_time(table, other)]
        if place is None and headers.names_time(name) and times:
            place = times[0] if len({_completed(table, other, others).places for other in times}) == 1 else None
        if place is None:
            spare = [table.names[other] for other in table.kinds if other not in others]
            raise ValueError(f"No column is named {name!r}. {nearest(name, spare) if spare else ''} {wanted}")
        if place in others and keys is None:
            raise ValueError(f"Column {table.names[place]!r} matches two inputs. {wanted}")
        columns.append(_completed(table, place, others) if place in times else table.column(place + 1))
        unit = headers.split_unit(name)[1]
        if unit and columns[-1].unit not in ("", unit) and not columns[-1].clock and keys is None:
            raise ValueError(f"The input {name!r} and the column {columns[-1].name!r} have different units. {wanted}")
    return tuple(columns)


def choose_samples(
    table: Columns, targets: Sequence[str | int] | None, inputs: Sequence[str | int] | None
) -> Observations:
    """The complete rows of these columns. By default, every other column that could matter is an input."""
    places = [table.find(key, "--target") for key in targets or ()]
    given = [table.find(key, "--inputs") for key in inputs or ()]
    if len({*places, *given}) < len(places) + len(given):
        raise ValueError("--target and --inputs must be different columns.")
    sources = [_as_input(table, place, (*places, *given)) for place in given]
    if not places:
        sources = sources or ([choose_time(table, None)] if len(_free(table, ())) <= 2 else [])
        places = _free(table, [place for column in sources for place in column.places])
        if len(places) != 1:
            problem = f"Several columns could be the target: {table.listed(places)}. Choose with --target."
            raise ValueError(problem if places else "No column of numbers is left to be the target.")
    outputs = [table.column(place + 1) for place in places]
    if not sources:
        owners = {headers.folded(headers.split_unit(column.name)[0]) for column in outputs}
        free = [place for place in _free(table, places) if headers.error_of(table.names[place]) not in owners]
        found = [_as_input(table, place, places) for place in free] or [choose_time(table, None, tuple(places))]
        sources = list({column.places: column for column in found}.values())
    complete = np.logical_and.reduce([np.isfinite(column.values) for column in (*sources, *outputs)])
    if not complete.any():
        raise ValueError(f"No row has a value in each of {', '.join(repr(c.name) for c in (*sources, *outputs))}.")
    used = {place for column in (*sources, *outputs) for place in column.places}
    unused = [name for place, name in enumerate(table.names) if place not in used] if not given else []
    return Observations(_cut(sources, complete), _cut(outputs, complete), int((~complete).sum()), tuple(unused))


def _free(table: Columns, taken: Sequence[int]) -> list[int]:
    """The columns that are not `taken`: where there is a choice, no counters or constants, and times only once."""
    places = [place for place in table.kinds if place not in taken]
    places = _prefer(places, lambda place: table.kinds[place] is not Kind.NUMBER or _varies(table[place + 1]))
    if len(places) + len(taken) > 2:
        places = _prefer(places, lambda place: table.kinds[place] is not Kind.NUMBER or not _is_counter(table, place))
    return [place for place in places if place == _as_input(table, place, taken).places[0]]


def _as_input(table: Columns, place: int, taken: Sequence[int]) -> Column:
    """The column at `place`, with a date and its time of day joined. Columns of year and month stay apart."""
    if table.kinds.get(place) in (Kind.DATE, Kind.TIME):
        return _completed(table, place, tuple(other for other in taken if other != place))
    return table.column(place + 1)


def _cut(columns: Sequence[Column], rows: np.ndarray) -> tuple[Column, ...]:
    return tuple(dataclasses.replace(column, values=column.values[rows]) for column in columns)


def _completed(table: Columns, place: int, taken: tuple[int, ...]) -> Column:
    """The times that the column at `place` gives, together with the columns that hold the rest of them."""
    kinds = {other: kind for other, kind in table.kinds.items() if other not in taken}
    for date in (place, place - 1, place + 1):
        time = place if date != place else place + 1 if kinds.get(place + 1) is Kind.TIME else place - 1
        if kinds.get(time) is Kind.TIME and date in kinds and _is_date(table, date):
            return table.joined(date, time)
    parts = []
    for pattern in _CALENDAR:
        named = [other for other in kinds if re.fullmatch(pattern, " ".join(headers.words(table.names[other])))]
        if not (named := [other for other in named if other not in parts and kinds[other] is Kind.NUMBER]):
            break
        parts.append(named[0])
    if place in parts and len(parts) > 1 and (clock := clocks.from_calendar([table[part + 1] for part in parts])):
        return Column(" + ".join(table.names[part] for part in parts), clock.values, "s", tuple(parts), clock)
    return as_dates(table.column(place + 1))


def _is_date(table: Columns, place: int) -> bool:
    """Whether this column holds dates without times of day."""
    if table.kinds[place] is Kind.DATE:
        return not any(re.search(r"[1-9]\d?:|:\d?[1-9]", cell) for cell in table.text(place + 1)[:1000].tolist())
    if table.kinds[place] is not Kind.NUMBER:
        return False
    column = table.column(place + 1)
    return as_dates(column).clock is not None or (column.counts_days and not (column.values % 1 > 0).any())


def _looks_like_time(table: Columns, place: int) -> bool:
    return table.kinds[place] in (Kind.DATE, Kind.TIME) or headers.names_time(table.names[place])


def _signals(table: Columns, places: list[int]) -> list[int]:
    """Those of `places` that could be a signal: where there is a choice, no times, counters, errors or constants."""
    places = [place for place in places if table.kinds[place] in (Kind.NUMBER, Kind.QUANTITY)]
    for keep in (
        lambda place: not (_looks_like_time(table, place) and _ordered(table[place + 1])),
        lambda place: not _is_counter(table, place),
        lambda place: not _is_error(table, place),
        lambda place: _varies(table[place + 1]),
    ):
        places = _prefer(places, keep)
    return places


def _errors(table: Columns, places: list[int], signal: Column, alone: bool) -> Column | None:
    """The one column that is named as the error of `signal`. A bare "error" will do if the signal is `alone`."""
    owners = {headers.folded(headers.split_unit(signal.name)[0]), *([""] if alone else [])}
    found = [place for place in places if headers.error_of(table.names[place]) in owners and _is_error(table, place)]
    return table.column(found[0] + 1) if len(found) == 1 else None


def _is_error(table: Columns, place: int) -> bool:
    if headers.error_of(table.names[place]) is None:
        return False
    return bool((table[place + 1] > 0).mean() > 0.9 and not (table[place + 1] <= 0).any())


def _is_counter(table: Columns, place: int) -> bool:
    unnamed = table.names[place] == f"column {place + 1}"
    return (unnamed or headers.names_counter(table.names[place])) and bool(np.all(_steps(table[place + 1]) == 1))


def _prefer(places: list[int], keep: Callable[[int], bool]) -> list[int]:
    """Those of `places` that pass `keep`, or all if none does."""
    return (len(places) > 1 and [place for place in places if keep(place)]) or places


def _steps(values: np.ndarray) -> np.ndarray:
    return np.diff(values[np.isfinite(values)])


def _varies(values: np.ndarray) -> bool:
    return bool(_steps(values).any())


def _ordered(values: np.ndarray) -> bool:
    """Whether nearly all steps go one way. Times may repeat, and start again for another trial."""
    steps = _steps(values)
    rising, falling = int((steps > 0).sum()), int((steps < 0).sum())
    return rising + falling > 0.02 * len(steps) and min(rising, falling) <= 0.05 * max(rising, falling)


def _even(values: np.ndarray) -> bool:
    steps = _steps(values)
    return bool(np.mean(np.abs(steps - np.median(steps)) <= 0.02 * np.abs(np.median(steps))) > 0.8)
