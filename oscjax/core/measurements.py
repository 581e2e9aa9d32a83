"""Taking in a user's numbers: arrays, named columns, clock times, and functions that are sampled."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

AsArray: TypeAlias = Callable[[Any, str], np.ndarray]  # `real_array` or `inexact_array`.

_SAME_VALUE = 1e-5  # Two ways of calling one function may round differently, in float32 too.


def real_array(values: Any, what: str = "An input") -> np.ndarray:
    """`values` as NumPy float64, with masked entries as NaN. Refuses what that conversion would silently change."""
    try:
        array = np.asanyarray(values)
        if array.dtype.kind not in "cmM":  # Complex numbers, durations and dates.
            return np.asarray(np.ma.filled(array.astype(float, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be an array of real numbers. {error}") from None
    raise ValueError(f"{what} must hold real numbers, not {array.dtype}.")


def inexact_array(values: Any, what: str = "An input") -> np.ndarray:
    """As `real_array`, but complex values stay so."""
    with contextlib.suppress(TypeError, ValueError):  # For what is no array, `real_array` has the message.
        if np.iscomplexobj(values):
            return np.asarray(np.ma.filled(np.asanyarray(values, complex), np.nan))
    return real_array(values, what)


def is_table(values: Any) -> bool:
    """Whether `values` holds named columns, as a dict or a DataFrame does."""
    return hasattr(values, "keys") and getattr(values, "ndim", 2) == 2


def named_columns(table: Any) -> dict[str, Any]:
    """The columns of a dict or a DataFrame, by name."""
    return {str(name): table[name] for name in table.keys()}  # noqa: SIM118 (a DataFrame is not a Mapping)


def seconds(times: Any, origin: float | None = None) -> tuple[np.ndarray, float]:
    """Times as numbers, and the Unix second from which they count.

    Dates count from `origin`, or else from the earliest. Durations and plain numbers have the origin NaN.

    >>> seconds(np.array(["1970-01-01T00:01", "1970-01-01T00:03"], "datetime64[m]"))
    (array([  0., 120.]), 60.0)
    """
    times = _with_numpy_time_type(np.asanyarray(times))
    second = np.timedelta64(1, "s")
    if times.dtype.kind == "m":
        return times / second, np.nan
    if times.dtype.kind != "M":
        return times, np.nan
    if origin is None:
        known = times[~np.isnat(times)]
        origin = float(known.min().astype("datetime64[s]").astype(np.int64)) if known.size else 0.0
    return (times - np.datetime64(int(origin), "s")) / second, origin


def _with_numpy_time_type(times: np.ndarray) -> np.ndarray:
    """Python's and pandas's dates and durations as NumPy's, in UTC. Anything else is left as it is."""
    if times.dtype.kind != "O" or not times.size:
        return times
    if hasattr(times.flat[0], "year"):
        import pandas

        return pandas.to_datetime(times.ravel(), utc=True).tz_localize(None).to_numpy().reshape(times.shape)
    if hasattr(times.flat[0], "total_seconds"):
        return times.astype("timedelta64[us]")
    return times


def value_at(function: Callable[..., Any], coordinates: Any, what: str, as_array: AsArray = real_array) -> np.ndarray:
    """What a user's `function`, which messages call `what`, returns for these arguments, by default as real numbers."""
    value = function(*coordinates)
    if value is None or isinstance(value, Mapping | str):
        raise ValueError(f"{what} must return a number, or a sequence or array of them, not {value!r:.40}.")
    return as_array(value, f"{what}'s value")


def values_at(
    function: Callable[..., Any], points: Float[np.ndarray, "points axes"], what: str, as_array: AsArray = real_array
) -> Float[np.ndarray, "points ..."]:
    """A user's function of one point's coordinates, at many points.

    It is called once, on whole columns, if that agrees with single calls at the first and the last point. Otherwise it
    is called for each point in turn.

    >>> import math
    >>> values_at(lambda x, y: math.hypot(x, y), np.array([[3.0, 4.0], [0.0, 1.0]]), "The function").tolist()
    [5.0, 1.0]
    """
    at_ends = np.array([value_at(function, point, what, as_array) for point in (points[0], points[-1])])
    try:
        columns = points.T.copy()  # It may change its arguments in place.
        together = np.atleast_1d(value_at(function, columns, what, as_array))
    except (TypeError, ValueError, IndexError, AttributeError, AssertionError):  # It takes numbers only.
        together = np.zeros(0)
    for values in (together, np.moveaxis(together, -1, 0)):  # Several outputs may come as rows or as columns.
        has_row_for_each = values.shape == (len(points), *at_ends.shape[1:])
        if has_row_for_each and np.allclose(values[[0, -1]], at_ends, rtol=_SAME_VALUE, atol=0, equal_nan=True):
            return values
    return np.array([value_at(function, point, what, as_array) for point in points])
