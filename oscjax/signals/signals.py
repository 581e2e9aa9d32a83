"""The caller's arrays as rows of float64 samples."""

from typing import Any, NamedTuple

import numpy as np

from oscjax.core.measurements import real_array, seconds

_EPS = float(np.finfo(float).eps)


class Signals(NamedTuple):
    """`y` is `[signals, samples]`. So are `t` and `sigma`, or they have one row that all signals share.

    Attributes:
        batch: The caller's leading axes.
        origin: The Unix second from which dates count, or NaN.
        eps: The relative rounding errors of t and of y as they were given.
    """

    t: np.ndarray
    y: np.ndarray
    sigma: np.ndarray | None
    batch: tuple[int, ...]
    origin: float
    eps: tuple[float, float]

    def row(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The t, y and sigma of one signal."""
        sigma = None if self.sigma is None else self.sigma[index % len(self.sigma)]
        return self.t[index % len(self.t)], self.y[index], sigma


def signals(t: Any, y: Any, sigma: Any) -> Signals:
    """Checks the shapes, and turns dates and durations into seconds."""
    t, origin = seconds(t)
    y = np.asanyarray(y)
    eps = _rounding(t), _rounding(y)
    t, y = real_array(t, "t"), real_array(y, "y")
    sigma = None if sigma is None else real_array(sigma, "sigma")
    shape = common_shape(t.shape, y.shape, () if sigma is None else sigma.shape)
    if sigma is not None and (sigma <= 0).any():
        raise ValueError(f"sigma must be positive, but holds {np.nanmin(sigma):g}. Mark a value to skip with NaN.")

    def rows(array: np.ndarray, shared: bool) -> np.ndarray:
        if array.shape == shape or (shared and array.shape == shape[-1:]):
            return array.reshape(-1, shape[-1])
        return np.broadcast_to(array, shape[-1:] if shared and array.ndim < 2 else shape).reshape(-1, shape[-1])

    return Signals(rows(t, True), rows(y, False), None if sigma is None else rows(sigma, True), shape[:-1], origin, eps)


def common_shape(t: tuple[int, ...], y: tuple[int, ...], sigma: tuple[int, ...]) -> tuple[int, ...]:
    """The shape to which the three broadcast, with samples last."""
    hint = " Time runs along the last axis: transpose columns." * (len(y) == 2 and t[:1] == y[:1])
    if not t or not y or t[-1] != y[-1]:
        raise ValueError(
            f"t and y must have the same length along their last axis, but their shapes are {t} and {y}.{hint}"
        )
    if y[-1] < 2:
        raise ValueError(f"A fit needs at least 2 samples along the last axis, but y has the shape {y}.{hint}")
    try:
        return y if t in (y, y[-1:]) and not sigma else np.broadcast_shapes(t, y, sigma)
    except ValueError:
        raise ValueError(f"The shapes of t, y and sigma, {t}, {y} and {sigma}, do not broadcast.") from None


def in_seconds(window: Any, t: Any) -> Any:
    """`window`, with any date or duration in it counted as the times `t` are."""
    if np.shape(window) != (2,) or all(end is None or np.asarray(end).dtype.kind in "iuf" for end in window):
        return window
    origin, ends = seconds(t)[1], []
    for end in window:
        end = np.datetime64(end) if isinstance(end, str) and np.isfinite(origin) else end
        if np.isnan(origin) and (isinstance(end, np.datetime64) or hasattr(end, "year")):
            raise ValueError("window holds a date, but t does not. Give the window in the units of t.")
        ends.append(seconds(end, origin)[0][()])
    return ends


def _rounding(array: np.ndarray) -> float:
    return max(float(np.finfo(array.dtype).eps), _EPS) if array.dtype.kind == "f" else _EPS
