"""Matching the inputs of a saved model with a table's columns."""

from collections.abc import Collection, Sequence

from oscjax.core.checks import nearest
from oscjax.io.tables.column import Column
from oscjax.io.tables.columns import Columns
from oscjax.io.tables.joined_times import whole_times
from oscjax.io.tables.names import names_time, split_unit
from oscjax.io.tables.traits import looks_like_time


def choose_inputs(table: Columns, names: Sequence[str], keys: Sequence[str | int] | None) -> tuple[Column, ...]:
    """A column for each of `names`: those of `keys`, else by name, or by position in a table without a header."""
    advice = f"The inputs are {', '.join(names)}; give their columns in that order with --columns."
    positions = _matched_positions(table, names) if keys is None else [table.find(key, "--columns") for key in keys]
    if len(positions) != len(names):
        raise ValueError(f"There are {len(positions)} columns for {len(names)} inputs. {advice}")

    columns: list[Column] = []
    for name, position in zip(names, positions, strict=True):
        taken = {other for other in positions if other is not None and other != position}
        if keys is None and table.timing and names_time(name):
            position = table.timing.position
        if position is None and names_time(name):
            position = _only_times(table, taken)
        if position is None:
            spare = [table.names[other] for other in table.kinds if other not in taken]
            hint = nearest(name, spare) if spare else ""
            raise ValueError(f"No column is named {name!r}. {hint} {advice}")
        if keys is None and any(position in column.places for column in columns):
            raise ValueError(f"Column {table.names[position]!r} matches two inputs. {advice}")
        is_time = position in table.kinds and looks_like_time(table, position)
        column = whole_times(table, position, taken) if is_time else table.column_at(position)
        if keys is None and _units_differ(name, column):
            raise ValueError(f"The input {name!r} and the column {column.name!r} have different units. {advice}")
        columns.append(column)
    return tuple(columns)


def _matched_positions(table: Columns, names: Sequence[str]) -> Sequence[int | None]:
    """For each input the position of its column, or None. By position, they may be too few or too many."""
    added = table.timing.position if table.timing and table.timing.is_added else None
    own = [position for position in table.kinds if position != added]
    is_one_for_one = len(names) == len(own) == 1  # Then the column's name does not matter.
    takes_added_times = added is not None and any(map(names_time, names))
    if takes_added_times or (table.named and not is_one_for_one):
        return [table.match(name) for name in names]
    groups = dict.fromkeys(whole_times(table, position, ()).places for position in own)
    was_learnt_without_header = set(names) <= set(table.names)  # Its inputs are called "column 2" and the like.
    if len(groups) > len(names) and was_learnt_without_header:
        return [table.match(name) for name in names]
    return [group[0] for group in groups]


def _only_times(table: Columns, taken: Collection[int]) -> int | None:
    """The position of the table's times, if it has just one set of them that is not `taken`."""
    positions = [position for position in table.kinds if position not in taken and looks_like_time(table, position)]
    groups = {whole_times(table, position, taken).places for position in positions}
    return positions[0] if len(groups) == 1 else None


def _units_differ(input_name: str, column: Column) -> bool:
    unit = split_unit(input_name).unit
    return bool(unit and column.unit and unit != column.unit and not column.clock)
