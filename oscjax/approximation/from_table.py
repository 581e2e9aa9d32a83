"""The task of approximating a user's samples: reading them, and holding some out to test on."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.approximation.hole_search import find_holes
from oscjax.approximation.replicates import Labels, equal_rows, group_means, replicate_groups
from oscjax.approximation.samples import Samples, to_unit
from oscjax.approximation.task import MAX_NUMBERS, MAX_VALUE, MIN_SAMPLES, Task, numbered_names
from oscjax.approximation.warps import evening_warps, warped, warped_box
from oscjax.core.formatting import counted
from oscjax.core.measurements import is_table, named_columns, real_array
from oscjax.core.stand_ins import missing_value_codes, stand_ins

_MARGIN = 0.05  # Of each input's range. Fresh draws fall a little outside the box of the samples, and are answered.
_TEST_SHARE = 0.15
_MAX_TEST_SHARE = 0.5
_MAX_TEST_INPUTS = 50_000  # By default. More would not tell the error any better.
_MIN_DISTINCT_INPUTS = 3  # The two outermost, and one between them to test on.
_MAX_NUMBERS_FOR_REPLICATES = 1 << 18  # Near-replicates are looked for in so many numbers, which takes about 0.1 s.
_STRAY_SHARE = 0.02  # Of the samples at each end. A warp made for a few far ones would hide the hole before them.
_LISTED_STAND_INS = 3  # In a note.

Rows = Int[np.ndarray, " rows"]


class _Columns(NamedTuple):
    """Named columns. A single one has no axis of its own, unless it came as a matrix."""

    names: tuple[str, ...]
    values: Float[np.ndarray, "samples ..."]


def table_task(x: Any, y: Any, test: Any, seed: int) -> Task:
    """The samples `x` and `y`, to be tested on `test`: other samples `(x, y)`, or the share to hold out."""
    inputs = _read_columns(x, "x")
    outputs = _read_columns(y, "y")
    samples, notes = _usable_samples(inputs, outputs, "samples")
    samples = _without_copies(samples)
    if len(samples) < MIN_SAMPLES:
        raise ValueError(f"At least {MIN_SAMPLES} samples are needed, but there are {len(samples)}.")
    if not np.ptp(samples.x, axis=0).any():
        raise ValueError("All samples have the same inputs, so they describe no function.")

    random = np.random.default_rng(seed)
    domain = np.column_stack([samples.x.min(axis=0), samples.x.max(axis=0)])
    warps = evening_warps(samples.x[np.random.default_rng(0).permutation(len(samples))], _STRAY_SHARE)
    box = warped_box(domain, warps)
    points = to_unit(warped(samples.x, warps), box)  # Distances here mean about the same everywhere.
    groups = replicate_groups(points, max(_MAX_NUMBERS_FOR_REPLICATES // samples.inputs, MIN_SAMPLES))

    if isinstance(test, tuple | list):
        if len(test) != 2:
            raise ValueError(
                f"test must be a share, or samples as a pair (x, y), but has {counted(len(test), 'part')}."
            )
        test_inputs = _read_columns(test[0], "x", inputs.names)
        test_outputs = _read_columns(test[1], "y", outputs.names)
        test_samples, test_notes = _usable_samples(test_inputs, test_outputs, "test samples")
        notes += test_notes
        train_rows = _rows_of(random.permutation(groups.max() + 1), groups)
    else:
        train_rows, test_rows = _split(samples, groups, test, random)
        test_samples = samples[test_rows]
    return Task(
        inputs=inputs.names,
        names=outputs.names,
        scalar=outputs.values.ndim == 1,
        domain=domain,
        train=samples[train_rows],
        test=test_samples,
        held_out=not isinstance(test, tuple | list),
        matrix=inputs.values.ndim == 2,
        margin=_MARGIN,
        replicates=groups[train_rows],
        holes=find_holes(group_means(points, groups), box, warps),
        notes=notes,
    )


def _split(samples: Samples, groups: Labels, share: float | None, random: np.random.Generator) -> tuple[Rows, Rows]:
    """The rows to train on and to test on, in whole groups. The outermost are the last to be held out."""
    count = groups.max() + 1
    if count < _MIN_DISTINCT_INPUTS:
        raise ValueError(
            f"The samples have only {count} different inputs, so none can be held out to measure the error between "
            "them. Add a third, or give test samples."
        )
    order = random.permutation(count)
    outermost_rows = np.concatenate([samples.x.argmin(axis=0), samples.x.argmax(axis=0)])
    is_outermost = np.isin(order, groups[outermost_rows])
    order = np.concatenate([order[is_outermost], order[~is_outermost]])
    held_out = min(_test_count(count, share), count - 2)  # The two ends of a single input always stay.
    return _rows_of(order[:-held_out], groups), _rows_of(order[-held_out:], groups)


def _rows_of(chosen: Int[np.ndarray, " groups"], groups: Labels) -> Rows:
    """The rows of the `chosen` groups: the first of each in that order, then the second of each, and so on."""
    sizes = np.bincount(groups)
    rows_by_group = np.argsort(groups, kind="stable")
    group_starts = np.cumsum(sizes) - sizes  # In `rows_by_group`.

    chosen_sizes = sizes[chosen]
    chosen_starts = np.cumsum(chosen_sizes) - chosen_sizes  # With the chosen groups laid end to end.
    ranks_in_group = np.arange(chosen_sizes.sum()) - np.repeat(chosen_starts, chosen_sizes)
    rows = rows_by_group[np.repeat(group_starts[chosen], chosen_sizes) + ranks_in_group]
    return rows[np.argsort(ranks_in_group, kind="stable")]


def _test_count(total: int, share: float | None) -> int:
    if share is None:
        return min(max(round(_TEST_SHARE * total), 1), _MAX_TEST_INPUTS)
    if not (isinstance(share, numbers.Real) and 0 < float(share) <= _MAX_TEST_SHARE):
        raise ValueError(
            f"test is the share of the inputs to hold out, above 0 and at most {_MAX_TEST_SHARE}, but is {share}."
        )
    return max(round(float(share) * total), 1)


def _without_copies(samples: Samples) -> Samples:
    """Each row once, if equal inputs always have equal outputs. Copies would pass for proof that there is no noise."""
    labels = equal_rows(samples.x)
    _, first_rows = np.unique(labels, return_index=True)
    are_copies = (samples.y == samples.y[first_rows[labels]]).all()
    return samples[first_rows] if are_copies and len(first_rows) >= MIN_SAMPLES else samples


def _usable_samples(inputs: _Columns, outputs: _Columns, what: str) -> tuple[Samples, tuple[str, ...]]:
    """The rows with no stand-in for a missing value, such as -999, and a note on each column that had some."""
    samples = _paired(inputs, outputs, f"The {what}")
    in_inputs = np.column_stack([missing_value_codes(column) for column in samples.x.T])
    positions = np.where(in_inputs, np.nan, samples.x)
    in_outputs = np.column_stack([stand_ins(column, positions) for column in samples.y.T])

    notes = []
    for names, values, marked in ((inputs.names, samples.x, in_inputs), (outputs.names, samples.y, in_outputs)):
        for column in np.flatnonzero(marked.any(axis=0)):
            found = values[marked[:, column], column]
            listed = ", ".join(f"{value:.10g}" for value in np.unique(found)[:_LISTED_STAND_INS])
            rows = counted(len(found), "row")
            notes.append(f"Left out of the {what}: {rows} with a stand-in for a missing {names[column]} ({listed}).")
    if notes:
        samples = samples[np.flatnonzero(~np.hstack([in_inputs, in_outputs]).any(axis=1))]
    if not len(samples):
        raise ValueError(f"Each of the {what} has a stand-in for a missing value.")
    if abs(samples.y).max() > MAX_VALUE:
        raise ValueError(f"The {what} have targets above the limit of {MAX_VALUE:g}. Use a larger unit.")
    return samples, tuple(notes)


def _read_columns(values: Any, letter: str, names: tuple[str, ...] | None = None) -> _Columns:
    """An array, or named columns such as a dict or a DataFrame. If `names` are given, it must have just those."""
    if is_table(values):
        return _read_named_columns(values, letter, names)
    array = real_array(values, letter)
    count = array.shape[1] if array.ndim == 2 else 1
    if array.ndim not in (1, 2) or not array.size or (names and count != len(names)):
        raise ValueError(f"{letter} must have a row for each sample and a column for each name, but is {array.shape}.")
    return _Columns(numbered_names(letter, count), array)


def _read_named_columns(table: Any, letter: str, names: tuple[str, ...] | None) -> _Columns:
    columns = {name: real_array(column, f"The column {name}") for name, column in named_columns(table).items()}
    if len({column.shape for column in columns.values()}) != 1:
        raise ValueError(f"{letter} must hold columns of one length.")
    names = names or tuple(columns)
    if set(names) != set(columns):
        raise ValueError(f"{letter} must hold the columns {', '.join(names)}, but has {', '.join(columns)}.")
    if len(names) == 1:
        return _Columns(names, columns[names[0]])
    return _Columns(names, np.stack([columns[name] for name in names], axis=-1))


def _paired(inputs: _Columns, outputs: _Columns, what: str) -> Samples:
    """The samples, if they are finite and not too many. Messages call them `what`."""
    x = inputs.values
    y = outputs.values
    if len(x) != len(y):
        raise ValueError(f"{what} have {len(x):,} rows of x but {len(y):,} of y. Each row is one sample.")
    if x.size + y.size > MAX_NUMBERS:
        raise ValueError(f"{what} pass the limit of {MAX_NUMBERS:,} numbers.")
    samples = Samples(x.reshape(len(x), -1), y.reshape(len(y), -1))
    is_broken = ~(np.isfinite(samples.x).all(axis=1) & np.isfinite(samples.y).all(axis=1))
    if is_broken.any():
        raise ValueError(
            f"{what} hold NaN or infinity in {is_broken.sum():,} rows, first at index {is_broken.argmax()}. Drop them."
        )
    return samples
