"""Targets and their inputs: choosing their columns, or saying which flag must."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from oscjax.io.tables.cells import CellKind
from oscjax.io.tables.column import Column, with_rows
from oscjax.io.tables.columns import Columns, positions_of, short_list
from oscjax.io.tables.joined_times import distinct_columns, whole_times
from oscjax.io.tables.names import error_owner, owner_key
from oscjax.io.tables.runs import other_runs
from oscjax.io.tables.times import choose_time, named_times, sorted_rival
from oscjax.io.tables.traits import is_counter, is_evenly_spaced, is_ordered, prefer, varies


@dataclasses.dataclass(frozen=True, eq=False)
class Observations:
    """Inputs and targets, without the `skipped` rows that lack a value. `unused` names the columns left out."""

    inputs: tuple[Column, ...]
    targets: tuple[Column, ...]
    skipped: int
    unused: tuple[str, ...]

    def describe(self) -> str:
        """Which columns and how many rows were taken."""
        sentences = [f"Inputs: {_described(self.inputs)}.", f"Targets: {_described(self.targets)}."]
        if self.unused:
            sentences.append(f"Left out: {short_list([repr(name) for name in self.unused])}; --inputs chooses others.")
        sentences.append(f"{len(self.inputs[0].values):,} rows used, {self.skipped:,} skipped.")
        sentences += [column.remark for column in (*self.inputs, *self.targets) if column.remark]
        return " ".join(sentences)


def _described(columns: Sequence[Column]) -> str:
    def with_origin(column: Column) -> str:
        return f"{column.name!r} in seconds from {column.start}" if column.start else repr(column.name)

    return short_list([with_origin(column) for column in columns])


def choose_observations(
    table: Columns, target_keys: Sequence[str | int] | None, input_keys: Sequence[str | int] | None
) -> Observations:
    """The complete rows of these columns. By default, every other column that could matter is an input."""
    target_positions = [table.find(key, "--target") for key in target_keys or ()]
    input_positions = [table.find(key, "--inputs") for key in input_keys or ()]
    given = target_positions + input_positions
    if len(set(given)) < len(given):
        raise ValueError("--target and --inputs must be different columns.")

    inputs = [_as_input(table, position, given) for position in input_positions]
    if not given and len(_informative(table, ())) <= 2:
        inputs = [_only_input(table)]
    if not target_positions:
        target_positions = [_only_target(table, inputs)]
    targets = [table.column_at(position) for position in target_positions]
    if not inputs:
        inputs = _default_inputs(table, targets)

    columns = inputs + targets
    is_complete = np.logical_and.reduce([np.isfinite(column.values) for column in columns])
    if not is_complete.any():
        raise ValueError(f"No row has a value in each of {', '.join(repr(column.name) for column in columns)}.")
    used = set(positions_of(columns))
    unused = tuple(name for position, name in enumerate(table.names) if position not in used)
    return Observations(
        inputs=tuple(with_rows(column, is_complete) for column in inputs),
        targets=tuple(with_rows(column, is_complete) for column in targets),
        skipped=int((~is_complete).sum()),
        unused=() if input_positions else unused,
    )


def _only_input(table: Columns) -> Column:
    """Of two columns the times, or else the one in order, or else x or the first: an input need be in no order."""
    positions = _informative(table, ())
    if len(positions) < 2 or table.timing or named_times(table, ()):
        return choose_time(table, None)
    ordered = [position for position in positions if is_ordered(table.column_at(position).values)]
    if len(ordered) == 1 and ordered != positions[:1] and sorted_rival(table, ordered[0], positions) is not None:
        raise ValueError(f"Either of {table.listed(positions)} could be the input. Choose the other with --target.")
    ordered = prefer(ordered, lambda position: is_evenly_spaced(table.column_at(position).values))
    return table.column_at(prefer(ordered or positions, lambda position: table.names[position] == "x")[0])


def _only_target(table: Columns, inputs: Sequence[Column]) -> int:
    candidates = _informative(table, positions_of(inputs))
    if not candidates:
        raise ValueError("No column of numbers is left to be the target.")
    if len(candidates) > 1:
        raise ValueError(f"Several columns could be the target: {table.listed(candidates)}. Choose with --target.")
    return candidates[0]


def _default_inputs(table: Columns, targets: Sequence[Column]) -> list[Column]:
    """Every informative column but the targets, their error bars and other runs, or else the rows' numbers."""
    taken = (*positions_of(targets), *other_runs(table, named_times(table, positions_of(targets)), targets))
    owners = {owner_key(target.name) for target in targets}
    positions = [
        position for position in _informative(table, taken) if error_owner(table.names[position]) not in owners
    ]
    if not positions:
        return [choose_time(table, None, targets)]
    return distinct_columns([_as_input(table, position, taken) for position in positions])


def _informative(table: Columns, taken: Sequence[int]) -> list[int]:
    """The columns that are not `taken`: where there is a choice, no counters or constants, and times only once."""

    def is_constant(position: int) -> bool:
        return table.kinds[position] is CellKind.NUMBER and not varies(table.column_at(position).values)

    def counts_rows(position: int) -> bool:
        return table.kinds[position] is CellKind.NUMBER and is_counter(table, position)

    positions = [position for position in table.kinds if position not in taken]
    positions = prefer(positions, lambda position: not is_constant(position))
    if len(positions) + len(taken) > 2:  # Of two columns, a counter is the input.
        positions = prefer(positions, lambda position: not counts_rows(position))
    return [position for position in positions if position == _as_input(table, position, taken).places[0]]


def _as_input(table: Columns, position: int, taken: Sequence[int]) -> Column:
    """The column at `position`, with a date and its time of day joined. Columns of year and month stay apart."""
    if position in table.kinds and table.kinds[position].is_clock:
        return whole_times(table, position, set(taken) - {position})
    return table.column_at(position)
