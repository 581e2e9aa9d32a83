"""The task of approximating a user's samples: reading them, and holding some out to test on."""

import functools
import numbers
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.approximation.samples import Samples
from oscjax.approximation.task import MAX_NUMBERS, MAX_VALUE, MIN_SAMPLES, Task, numbered_names
from oscjax.core.measurements import is_table, named_columns, real_array

_MARGIN = 0.05  # Of each input's range. Fresh draws fall a little outside the box of the samples, and are answered.
_TEST_SHARE = 0.15
_MAX_TEST_SHARE = 0.5
_MAX_TEST_SAMPLES = 50_000  # By default. More would not tell the error any better.
_MAX_COMPARED = 200_000  # Sorting more rows to find copies takes seconds.


class _Columns(NamedTuple):
    """Named columns. A single one has no axis of its own, unless it came as a matrix."""

    names: tuple[str, ...]
    values: Float[np.ndarray, "samples ..."]


def table_task(x: Any, y: Any, test: Any, seed: int) -> Task:
    """The samples `x` and `y`, to be tested on `test`: other samples `(x, y)`, or the share to hold out."""
    inputs = _read_columns(x, "x")
    outputs = _read_columns(y, "y")
    samples = _without_copies(_paired(inputs, outputs, "The samples"))
    if len(samples) < MIN_SAMPLES:
        raise ValueError(f"At least {MIN_SAMPLES} samples are needed, but there are {len(samples)}.")
    if not np.ptp(samples.x, axis=0).any():
        raise ValueError("All samples have the same inputs, so they describe no function.")

    task = functools.partial(
        Task,
        inputs=inputs.names,
        names=outputs.names,
        scalar=outputs.values.ndim == 1,
        domain=np.column_stack([samples.x.min(axis=0), samples.x.max(axis=0)]),
        matrix=inputs.values.ndim == 2,
        margin=_MARGIN,
    )
    random = np.random.default_rng(seed)
    if isinstance(test, tuple | list):
        test_inputs = _read_columns(test[0], "x", inputs.names)
        test_outputs = _read_columns(test[1], "y", outputs.names)
        given = _paired(test_inputs, test_outputs, "The test samples")
        return task(train=samples[random.permutation(len(samples))], test=given)
    train, held_out = _split(samples, test, random)
    return task(train=train, test=held_out, held_out=True)


def _split(samples: Samples, share: float | None, random: np.random.Generator) -> tuple[Samples, Samples]:
    """Samples to train on and to test on, each in random order. The outermost are trained on: no test extrapolates."""
    order = random.permutation(len(samples))
    is_outermost = np.isin(order, [samples.x.argmin(axis=0), samples.x.argmax(axis=0)])
    order = np.concatenate([order[is_outermost], order[~is_outermost]])
    count = _test_count(len(samples), share)
    return samples[order[:-count]], samples[order[-count:]]


def _test_count(total: int, share: float | None) -> int:
    if share is None:
        return min(max(round(_TEST_SHARE * total), 1), _MAX_TEST_SAMPLES)
    if not (isinstance(share, numbers.Real) and 0 < float(share) <= _MAX_TEST_SHARE):
        raise ValueError(
            f"test is the share of the rows to hold out, above 0 and at most {_MAX_TEST_SHARE}, but is {share}."
        )
    return max(round(float(share) * total), 1)


def _without_copies(samples: Samples) -> Samples:
    """Each row once, if equal inputs always have equal outputs. Copies would pass for proof that there is no noise."""
    if len(samples) > _MAX_COMPARED:
        return samples
    _, first_rows, labels = np.unique(samples.x, axis=0, return_index=True, return_inverse=True)
    are_copies = (samples.y == samples.y[first_rows[labels]]).all()
    if are_copies and len(first_rows) >= MIN_SAMPLES:
        return samples[np.sort(first_rows)]
    return samples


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
    """The samples, if they are finite and of a size that can be learnt. Messages call them `what`."""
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
    if abs(samples.y).max(initial=0) > MAX_VALUE:
        raise ValueError(f"{what} have targets above the limit of {MAX_VALUE:g}. Use a larger unit.")
    return samples
