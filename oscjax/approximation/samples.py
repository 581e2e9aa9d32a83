"""The samples that an approximation learns from and is checked on, from a function or from arrays."""

import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oscjax.approximation.warps import unwarped, warped
from oscjax.core.checks import whole_number
from oscjax.core.measurements import is_table, real_array

LARGEST = 1e250  # Output weights are larger than the values, and must not overflow.
MOST_NUMBERS = 10**8
MARGIN = 0.05
_LEAST_ROWS = 4
_MOST_HELD_OUT = 50_000
_MOST_COMPARED = 200_000
_CHECKS = 2048


@dataclasses.dataclass(frozen=True)
class Samples:
    """Inputs `x`, `[n, inputs]`, and outputs `y`, `[n, outputs]`."""

    x: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> "Samples":
        return Samples(self.x[rows], self.y[rows])


@dataclasses.dataclass(frozen=True)
class Task:
    """What is to be approximated.

    Attributes:
        inputs: The inputs' names.
        names: The outputs' names.
        scalar: Whether the one output has no axis of its own.
        domain: `[inputs, 2]`, the box that the samples fill.
        train: What to learn from, in an order that makes any first few rows a fair sample.
        test: What the error is measured on.
        held_out: Whether `test` was taken from the user's samples, so that the final model may learn from it too.
        matrix: Whether the inputs came as a matrix.
        margin: How far outside the domain a network answers, as a share of each input's range.
        resampled: For a function whose samples are ours to choose, the same task from a count and `warps`.
    """

    inputs: tuple[str, ...]
    names: tuple[str, ...]
    scalar: bool
    domain: np.ndarray
    train: Samples
    test: Samples
    held_out: bool = False
    matrix: bool = False
    margin: float = 0.0
    resampled: Callable[[int, np.ndarray | None], "Task"] | None = None

    def everything(self) -> Samples:
        """The rows that the final model may learn from."""
        if not self.held_out:
            return self.train
        return Samples(np.concatenate([self.train.x, self.test.x]), np.concatenate([self.train.y, self.test.y]))


def to_unit(x: Any, domain: Any) -> Any:
    """`[n, inputs]` points with the domain mapped to [-1, 1], in NumPy or JAX. A constant input maps to 0."""
    low, high = domain[None, :, 0], domain[None, :, 1]
    return (x - (low / 2 + high / 2)) / (high / 2 - low / 2 + (high == low))


def _from_unit(unit: np.ndarray, domain: np.ndarray) -> np.ndarray:
    return (domain / 2).sum(axis=1) + unit * np.ptp(domain / 2, axis=1)


def standard(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the spread of each column, with a spread of 1 for a constant, and no overflow on the way."""
    size = np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    mean, spread = size * (values / size).mean(axis=0), size * (values / size).std(axis=0)
    return mean, np.where(spread > 0, spread, 1.0)


def by_position(function: Callable[..., Any], inputs: tuple[str, ...], stack: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as a function of one argument for each input, though it may take them by name or as one vector."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Some built-in functions do not say.
        return function
    required = [one for one in parameters if one.default is one.empty and one.kind is not one.VAR_KEYWORD]
    if any(one.kind is one.VAR_POSITIONAL for one in parameters):
        return function
    if set(inputs) <= {one.name for one in parameters if one.kind is not one.POSITIONAL_ONLY}:
        return lambda *args: function(**dict(zip(inputs, args, strict=True)))
    if len(required) == 1 < len(inputs):
        return lambda *args: function(stack(args))
    if len(required) > len(inputs) or len(parameters) < len(inputs):
        raise ValueError(f"The function takes {len(required)} arguments, but the domain names {', '.join(inputs)}.")
    return function


def from_function(
    function: Callable[..., Any], domain: Mapping[str, Any], seed: int, count: int | None, warps: Any = None
) -> Task:
    """`count` samples that fill the domain evenly, closer near its faces, and fresh random points to check on."""
    inputs, box = tuple(domain), _box(domain)
    resampled = functools.partial(from_function, function, domain, seed) if count is None else None
    count = min(512 * 4 ** (len(inputs) - 1), 4096) if count is None else count
    count = whole_number("samples", count, _LEAST_ROWS, MOST_NUMBERS // len(inputs))
    random = np.random.default_rng(seed)
    checks = random.uniform(-1, 1, (_CHECKS, len(inputs)))
    checks[::8] = np.sin(np.pi / 2 * np.sin(np.pi / 2 * checks[::8]))
    unit = 2 * low_discrepancy(count, len(inputs), random) - 1
    unit = np.sin(np.pi / 2 * unit) if len(inputs) <= 3 else unit  # Errors would otherwise peak at the faces.
    x = np.vstack([unwarped(_from_unit(unit, warped(box.T, warps).T), warps), _from_unit(checks, box)]).clip(*box.T)
    with np.errstate(all="ignore"):
        y = _values(by_position(function, inputs, np.stack), x)
    if not y.size:
        raise ValueError("The function returns no numbers.")
    both = Samples(x, y.reshape(len(x), -1))
    if (bad := ~(abs(both.y) <= LARGEST).all(axis=1)).any():
        point = ", ".join(f"{name} = {value:.6g}" for name, value in zip(inputs, x[bad.argmax()], strict=True))
        raise ValueError(f"The function is not finite at {point}, or above {LARGEST:g}. Choose another domain.")
    names = _numbered("f" if any(name.rstrip("0123456789") == "y" for name in inputs) else "y", both.y.shape[1])
    return Task(inputs, names, y.ndim == 1, box, both[:count], both[count:], resampled=resampled)


def from_arrays(data: tuple[Any, Any], test: Any, seed: Any) -> Task:
    """The samples `data`, checked on `test`: other samples, or the share of the rows to hold out."""
    (inputs, x), (names, y) = _columns(data[0], "x"), _columns(data[1], "y")
    rows = _without_copies(_paired(x, y, "The samples"))
    if len(rows) < _LEAST_ROWS:
        raise ValueError(f"At least {_LEAST_ROWS} samples are needed, but there are {len(rows)}.")
    if not np.ptp(rows.x, axis=0).any():
        raise ValueError("All samples have the same inputs, so they describe no function.")
    box = np.stack([rows.x.min(axis=0), rows.x.max(axis=0)], axis=1)
    order = np.random.default_rng(seed).permutation(len(rows))
    task = functools.partial(Task, inputs, names, y.ndim == 1, box, matrix=x.ndim == 2, margin=MARGIN)
    if isinstance(test, tuple | list):
        given = _paired(_columns(test[0], "x", inputs)[1], _columns(test[1], "y", names)[1], "The test samples")
        return task(rows[order], given)
    if test is not None and not (isinstance(test, numbers.Real) and 0 < float(test) <= 0.5):
        raise ValueError(f"test is the share of the rows to hold out, above 0 and at most 0.5, but is {test}.")
    count = max(1, min(round(0.15 * len(rows)), _MOST_HELD_OUT) if test is None else round(float(test) * len(rows)))
    outermost = np.isin(order, [rows.x.argmin(axis=0), rows.x.argmax(axis=0)])  # Kept, so that no check extrapolates.
    order = np.concatenate([order[outermost], order[~outermost]])
    return task(rows[order[:-count]], rows[order[-count:]], held_out=True)


def _without_copies(rows: Samples) -> Samples:
    """Each row once, if equal inputs always have equal outputs. Copies would pass for proof that there is no noise."""
    if len(rows) > _MOST_COMPARED:
        return rows
    _, first, which = np.unique(rows.x, axis=0, return_index=True, return_inverse=True)
    return rows[np.sort(first)] if len(first) >= _LEAST_ROWS and (rows.y == rows.y[first[which]]).all() else rows


def _box(domain: Mapping[str, Any]) -> np.ndarray:
    for name, span in domain.items():
        if np.shape(span) != (2,) or not -1e300 <= span[0] < span[1] <= 1e300:
            raise ValueError(f"The domain of {name} must be finite and run from low to high, but is {span}.")
    return np.array(list(domain.values()), float)


def low_discrepancy(count: int, size: int, random: np.random.Generator) -> np.ndarray:
    """Roberts' sequence in the unit cube: steps of the inverse powers of the root of x^(size+1) = x + 1."""
    if size > 4:  # With more axes it leaves stripes between pairs of them.
        return random.random((count, size))
    root = np.roots([1, *[0] * (size - 1), -1, -1]).real.max()
    return (random.random(size) + np.arange(count)[:, None] * root ** -np.arange(1.0, size + 1)) % 1


def _values(function: Callable[..., Any], x: np.ndarray) -> np.ndarray:
    """`function` at each row of `x`, rows first: in one call if that agrees with single calls, or else row by row."""

    def at(point: np.ndarray) -> np.ndarray:
        if (value := function(*point)) is None or isinstance(value, Mapping | str):
            raise ValueError(f"The function must return a number, or a sequence or array of them, not {value!r:.40}.")
        return real_array(value, "The function's value")

    ends = np.array([at(x[0]), at(x[-1])])
    if ends[0].size * len(x) > MOST_NUMBERS:
        raise ValueError(f"The function's samples would pass the limit of {MOST_NUMBERS:,} numbers.")
    try:
        together = at(x.T)
    except (TypeError, ValueError, IndexError):  # It takes one point at a time.
        together = np.zeros(0)
    for values in (together, np.moveaxis(together, -1, 0)) if together.ndim else ():
        if values.shape == (len(x), *ends.shape[1:]) and np.allclose(values[[0, -1]], ends, 1e-5, 0, equal_nan=True):
            return values
    return np.array([at(point) for point in x])


def _numbered(letter: str, count: int) -> tuple[str, ...]:
    return (letter,) if count == 1 else tuple(f"{letter}{index}" for index in range(count))


def _columns(values: Any, letter: str, names: tuple[str, ...] | None = None) -> tuple[tuple[str, ...], np.ndarray]:
    """Names and numbers from an array, or from named columns such as a dict or a DataFrame; in the order of `names`."""
    if is_table(values):
        columns = {str(key): real_array(values[key], f"The column {key}") for key in values.keys()}  # noqa: SIM118
        if len({column.shape for column in columns.values()}) != 1 or set(names or columns) != set(columns):
            raise ValueError(f"{letter} must hold columns of one length{f': {names}' if names else ''}.")
        array = np.stack([columns[name] for name in names or columns], axis=-1)
        return names or tuple(columns), array[..., 0] if len(columns) == 1 else array
    array = real_array(values, letter)
    count = array.shape[1] if array.ndim == 2 else 1
    if array.ndim not in (1, 2) or not array.size or (names and count != len(names)):
        raise ValueError(f"{letter} must have a row for each sample and a column for each name, but is {array.shape}.")
    return _numbered(letter, count), array


def _paired(x: np.ndarray, y: np.ndarray, what: str) -> Samples:
    if len(x) != len(y):
        raise ValueError(f"{what} have {len(x):,} rows of x but {len(y):,} of y. Each row is one sample.")
    if x.size + y.size > MOST_NUMBERS:
        raise ValueError(f"{what} pass the limit of {MOST_NUMBERS:,} numbers.")
    rows = Samples(x.reshape(len(x), -1), y.reshape(len(y), -1))
    if (bad := ~np.isfinite(rows.x).all(axis=1) | ~np.isfinite(rows.y).all(axis=1)).any():
        raise ValueError(
            f"{what} hold NaN or infinity in {bad.sum():,} rows, first at index {bad.argmax()}. Drop them."
        )
    if abs(rows.y).max(initial=0) > LARGEST:
        raise ValueError(f"{what} have targets above the limit of {LARGEST:g}. Use a larger unit.")
    return rows
