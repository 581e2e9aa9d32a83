"""The caller's arrays as rows of float64 samples."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS
from oscjax.core.measurements import real_array, seconds


class Unfittable(ValueError):
    """The samples of a signal cannot determine the model. In a batch, that signal alone fails."""


class RawSignal(NamedTuple):
    """One signal as it was given. `t_eps` and `y_eps` are the relative rounding errors of the caller's number types."""

    t: Float[np.ndarray, " samples"]
    y: Float[np.ndarray, " samples"]
    sigma: Float[np.ndarray, " samples"] | None = None
    t_eps: float = 0.0
    y_eps: float = 0.0


class RawBatch(NamedTuple):
    """Some `RawSignal`s. `t` and `sigma` have a row for each, or one row that all share.

    Attributes:
        batch_shape: The caller's leading axes.
        origin: The Unix second from which dates count, or NaN.
    """

    t: Float[np.ndarray, "#signals samples"]
    y: Float[np.ndarray, "signals samples"]
    sigma: Float[np.ndarray, "#signals samples"] | None
    t_eps: float
    y_eps: float
    batch_shape: tuple[int, ...]
    origin: float

    def signal(self, row: int) -> RawSignal:
        """The signal in one row."""
        sigma = None if self.sigma is None else self.sigma[row % len(self.sigma)]
        return RawSignal(self.t[row % len(self.t)], self.y[row], sigma, self.t_eps, self.y_eps)


def is_complex(y: Any) -> bool:
    """Whether the values are complex. What is no array at all is left for `raw_batch` to refuse."""
    try:
        return np.iscomplexobj(y)
    except ValueError:
        return False


def real_or_complex_array(values: Any, what: str) -> np.ndarray:
    """`real_array`, of both parts if the values are complex."""
    if not is_complex(values):
        return real_array(values, what)
    parts = [real_array(part, what) for part in (np.real(values), np.imag(values))]
    return np.stack(parts, axis=-1).view(complex)[..., 0]


def raw_batch(t: Any, y: Any, sigma: Any) -> RawBatch:
    """Checks the shapes, and turns dates and durations into seconds."""
    given_t, origin = seconds(t)
    given_y = np.asanyarray(y)
    t = real_array(given_t, "t")
    y = real_array(given_y, "y")
    sigma = None if sigma is None else real_array(sigma, "sigma")
    shape = common_shape(t.shape, y.shape, () if sigma is None else sigma.shape)
    if sigma is not None and (sigma <= 0).any():
        raise ValueError(f"sigma must be positive, but holds {np.nanmin(sigma):g}. Mark a value to skip with NaN.")
    return RawBatch(
        t=_shared_or_own_rows(t, shape),
        y=_rows(y, shape),
        sigma=None if sigma is None else _shared_or_own_rows(sigma, shape),
        t_eps=machine_epsilon(given_t),
        y_eps=machine_epsilon(given_y),
        batch_shape=shape[:-1],
        origin=origin,
    )


def _rows(array: np.ndarray, shape: tuple[int, ...]) -> Float[np.ndarray, "rows samples"]:
    if array.shape != shape:
        array = np.broadcast_to(array, shape)
    return array.reshape(-1, shape[-1])


def _shared_or_own_rows(array: np.ndarray, shape: tuple[int, ...]) -> Float[np.ndarray, "#signals samples"]:
    return _rows(array, shape[-1:] if array.ndim < 2 else shape)


def machine_epsilon(array: np.ndarray) -> float:
    return max(float(np.finfo(array.dtype).eps), EPS) if array.dtype.kind == "f" else EPS


def common_shape(t: tuple[int, ...], y: tuple[int, ...], sigma: tuple[int, ...]) -> tuple[int, ...]:
    """The shape to which these three shapes broadcast, with samples last."""
    looks_transposed = len(y) == 2 and t[:1] == y[:1]
    hint = " Time runs along the last axis: transpose columns." if looks_transposed else ""
    if not t or not y or t[-1] != y[-1]:
        raise ValueError(
            f"t and y must have the same length along their last axis, but their shapes are {t} and {y}.{hint}"
        )
    if y[-1] < 2:
        raise ValueError(f"A fit needs at least 2 samples along the last axis, but y has the shape {y}.{hint}")
    if t in (y, y[-1:]) and not sigma:  # The usual case, without NumPy's cost.
        return y
    try:
        return np.broadcast_shapes(t, y, sigma)
    except ValueError:
        raise ValueError(f"The shapes of t, y and sigma, {t}, {y} and {sigma}, do not broadcast.") from None


def window_in_seconds(window: Any, t: Any) -> Any:
    """`window`, with any date or duration in it counted as the times `t` are."""
    if window is None or np.shape(window) != (2,):
        return window
    if all(end is None or np.asarray(end).dtype.kind in "iuf" for end in window):
        return window
    _, origin = seconds(t)
    return [_end_in_seconds(end, origin) for end in window]


def _end_in_seconds(end: Any, origin: float) -> Any:
    times_are_dates = np.isfinite(origin)
    if isinstance(end, str) and times_are_dates:
        end = np.datetime64(end)
    is_date = isinstance(end, np.datetime64) or hasattr(end, "year")
    if is_date and not times_are_dates:
        raise ValueError("window holds a date, but t does not. Give the window in the units of t.")
    return seconds(end, origin)[0][()]
