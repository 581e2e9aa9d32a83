"""Trials one below another: told apart by a column of labels, by titles, or by times that start again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oscjax.io.tables.cells import CellKind, cell_kind, tidy
from oscjax.io.tables.column import Column
from oscjax.io.tables.columns import Columns, Key, positions_of, short_list
from oscjax.io.tables.names import names_source, names_trial
from oscjax.io.tables.traits import looks_like_time
from oscjax.io.tables.vectors import Cells, Indices, Mask, Values

ALL = "all"

_MIN_ROWS = 5  # Of a trial, on average. Shorter runs are rows out of order.
_MIN_FORWARD_SHARE = 0.75  # Of the steps of times that are in order but start again. In shuffled rows it is a half.
_PAUSE_IN_STEPS = 10  # A longer wait for the next sample is a pause in the recording.
_MIN_TURN_SHARE = 0.5  # Of the rows, at which the label changes when sensors take turns.
_ROWS_CHECKED_FOR_TURNS = 1000


class Trial(NamedTuple):
    """The indices of a trial's rows, and their times, which may be missing."""

    rows: Indices
    times: Values


class Trials(NamedTuple):
    """A table's trials by their labels, all of its rows as one, and the position of the column of labels, if any."""

    by_label: dict[str, Trial]
    whole: Trial
    column: int | None


def find_trials(table: Columns, time: Column, signals: Sequence[Column], key: Key) -> Trials:
    """The trials of `signals`, by the labels in the column `key`, or else in a column that clearly holds some."""
    whole = Trial(np.arange(len(table)), time.values)
    if key is None:
        position = _column_of_labels(table, time, positions_of([time, *signals]))
    else:
        position = table.find(key, "--recording")
    groups = _rows_by_title(table) if position is None else _rows_by_label(_labels(table, position))
    if key is not None and len(groups) > len(table) / 2:
        raise ValueError(f"--recording={key} has another value in almost every row, so it labels no recordings.")

    timing = table.timing
    counts_rows = not time.places or (timing and timing.ticks is None and time.places == (timing.position,))
    by_label = {}
    for label, rows in groups.items():
        times = _counted_afresh(time.values, rows) if counts_rows else time.values[rows]
        starts = _restarts(times)
        for number, part in enumerate(map(Trial, np.split(rows, starts), np.split(times, starts)), 1):
            by_label[f"{label}/{number}".lstrip("/") if starts or not label else label] = part
    return Trials(by_label, whole, position)


def chosen_trials(trials: Trials, label: Key) -> dict[str, Trial]:
    """The trial with this label, or all of them."""
    if label is None or label == ALL:
        return trials.by_label
    wanted = _label_text(str(label))
    if wanted not in trials.by_label and len(trials.by_label) == 1:
        raise ValueError(f"There is no trial {wanted!r}: the table holds only one. Leave out --trial.")
    if wanted not in trials.by_label:
        raise ValueError(f"There is no trial {wanted!r} for --trial. The choices are {short_list([*trials.by_label])}.")
    return {wanted: trials.by_label[wanted]}


def only_trial(table: Columns, trials: Trials, label: Key) -> tuple[str, Trial]:
    """The trial with this label, or the only one; and its label, if there were several."""
    chosen = chosen_trials(trials, label)
    if len(trials.by_label) == 1:
        return "", trials.whole
    if label == ALL:
        return ALL, trials.whole
    if len(chosen) == 1:
        return next(iter(chosen.items()))
    spans = [f"{name} (lines {table.lines[rows[0]]}:{table.lines[rows[-1]]})" for name, (rows, _) in chosen.items()]
    how = "their titles" if table.trial_titles else "times that start again"
    if trials.column is not None:
        how = f"column {table.listed([trials.column])}"
    raise ValueError(
        f"The table holds {len(chosen):,} trials, told apart by {how}: {short_list(spans)}. "
        f"Choose one, as in --trial={next(iter(chosen))}, or take them as one signal with --trial={ALL}."
    )


def _counted_afresh(times: Values, rows: Indices) -> Values:
    """Times that count all of a table's rows, as they would count only these."""
    are_together = rows[-1] - rows[0] == len(rows) - 1
    return times[rows] - (times[rows[0]] - times[0]) if are_together else times[: len(rows)]


def _column_of_labels(table: Columns, time: Column, taken: Sequence[int]) -> int | None:
    """A column that changes only between trials, or that names the sensors which take turns in the rows."""
    times = time.values
    is_break = _breaks(times)
    positions = [
        position
        for position in range(len(table.names))
        if position not in taken and not (position in table.kinds and looks_like_time(table, position))
    ]
    for position in sorted(positions, key=lambda position: not names_trial(table.names[position])):
        name = table.names[position]
        if _takes_turns(table.text(position + 1), times, names_trial(name) or names_source(name)):
            return position
        if not table.named and position == 0 and _counts_blocks(table):
            return position
        if not (names_trial(name) or is_break.any()):
            continue
        labels = _labels(table, position)
        changes = labels[1:] != labels[:-1]
        has_blocks = 0 < changes.sum() < len(labels) / _MIN_ROWS
        if has_blocks and (names_trial(name) or is_break[changes].all()):
            return position
    return None


def _counts_blocks(table: Columns) -> bool:
    """Whether the first column numbers long blocks of rows in turn."""
    if table.kinds.get(0) is not CellKind.NUMBER:
        return False
    numbers = table.column_at(0).values
    steps = np.diff(numbers)
    return numbers[0] in (0, 1) and bool(np.isin(steps, (0, 1)).all()) and 0 < steps.sum() < len(steps) / _MIN_ROWS


def _takes_turns(cells: Cells, times: Values, is_named_so: bool) -> bool:
    """Whether a few labels alternate, and either are named so or tell apart the rows that share a time."""
    labels = cells[:_ROWS_CHECKED_FOR_TURNS].tolist()
    times = times[:_ROWS_CHECKED_FOR_TURNS]
    turns = sum(label != previous for label, previous in zip(labels[1:], labels, strict=False))
    if turns < _MIN_TURN_SHARE * len(labels) or not 1 < len(set(labels)) <= len(labels) / _MIN_ROWS or "" in labels:
        return False
    share_times = len(set(times.tolist())) <= len(times) * (1 - _MIN_TURN_SHARE) + 1
    return is_named_so or (share_times and len(set(zip(labels, times.tolist(), strict=True))) == len(labels))


def _labels(table: Columns, position: int) -> Cells:
    """A column's cells. An empty one repeats that above, since a label may be written only once."""
    cells = table.text(position + 1)
    is_filled = np.isfinite(cells) if cells.dtype.kind == "f" else cells != ""
    return cells[np.maximum.accumulate(np.where(is_filled, np.arange(len(cells)), is_filled.argmax()))]


def _rows_by_title(table: Columns) -> dict[str, Indices]:
    """The rows below each title. Without different titles among them, they are one group without a label."""
    lines = [line for line, _ in table.trial_titles]
    labels = np.array(["1", *(label for _, label in table.trial_titles)])[np.searchsorted(lines, table.lines, "right")]
    return _rows_by_label(labels) if (labels != labels[0]).any() else {"": np.arange(len(table))}


def _rows_by_label(labels: Cells) -> dict[str, Indices]:
    """In the order of their first rows."""
    rows: dict[str | float, list[int]] = {}
    for row, label in enumerate(labels.tolist()):
        rows.setdefault(label, []).append(row)
    by_text: dict[str, list[int]] = {}
    for label, own in rows.items():
        by_text.setdefault(_label_text(str(label)), []).extend(own)
    return {label: np.sort(own) for label, own in by_text.items()}


def _label_text(cell: str) -> str:
    """A whole number is written as one, however the file has it."""
    cell = tidy(cell)
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return cell
    return str(int(number)) if cell_kind(cell) is CellKind.NUMBER and number.is_integer() else cell


def _breaks(times: Values) -> Mask:
    """For each row but the first, whether the times pause or turn back before it. A row without a time is a break."""
    steps = np.diff(times)
    moves = steps[np.isfinite(steps) & (steps != 0)]
    usual = np.median(moves) if len(moves) else 0.0
    if usual == 0:
        return np.zeros(len(steps), bool)
    with np.errstate(all="ignore"):
        return ~((steps / usual >= 0) & (steps / usual <= _PAUSE_IN_STEPS))


def _restarts(times: Values) -> list[int]:
    """Where times that are in order go back over most of the trial before, and run through it again."""
    known = np.flatnonzero(np.isfinite(times))
    signs = np.sign(np.diff(times[known]))
    direction = np.sign(signs.sum())
    if not direction or (signs == direction).sum() < _MIN_FORWARD_SHARE * np.count_nonzero(signs):
        return []
    forward = direction * times[known]
    turns = (np.flatnonzero(signs == -direction) + 1).tolist()
    starts = [0]
    for turn, next_turn in zip(turns, [*turns[1:], len(forward)], strict=False):
        earlier = forward[starts[-1] : turn]
        later = forward[turn:next_turn]
        if len(earlier) < _MIN_ROWS or len(later) < 2:
            continue
        # The second time must be back too, for one alone is a glitch. Rows that only precede the others overlap none.
        if later[1] < earlier[len(earlier) // 2] and later[-1] > earlier[0]:
            starts.append(turn)
    return known[starts[1:]].tolist()
