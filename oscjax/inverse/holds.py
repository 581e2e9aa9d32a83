"""An input between its samples, as a piecewise polynomial.

A "step" is the zero-order hold of a digital controller, and "linear" the first-order hold. "smooth" is for a signal
that was filtered before it was sampled. Interpolating splines tend to the band-limited interpolant as their degree
rises (Schoenberg, Cardinal Spline Interpolation, 1973), and unlike a sum of sincs they need no samples beyond the ends.
"""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.interpolate import BSpline, CubicSpline, PPoly, make_interp_spline

Samples: TypeAlias = Float[np.ndarray, " samples"]

DEGREE = 7  # A sinusoid's error is then 1e-7 at eight samples in a cycle, and 0.4% at three.
_MIN_GAP_RATIO = 0.5  # Times are even if no gap is shorter than this share of the median,
_MAX_FILLED_RATIO = 2.0  # and if filling the longer gaps multiplies their number by no more than this.
_MIN_NEIGHBOUR_RATIO = 0.1  # Across a gap that is this much shorter than one beside it, noise would set the slope.


def _step(t: Samples, u: Samples) -> PPoly:
    """Each value holds until the next. Equal neighbours make one piece."""
    is_last = np.append(np.diff(t) > 0, True)
    t, u = t[is_last], u[is_last]
    changes = np.flatnonzero(np.diff(u[:-1], prepend=np.nan))
    return PPoly(u[changes][None], np.append(t[changes], t[-1]))


def _linear(t: Samples, u: Samples) -> PPoly:
    """Two values at one time make a jump."""
    pieces = np.flatnonzero(np.diff(t) > 0)
    slopes = np.diff(u)[pieces] / np.diff(t)[pieces]
    return PPoly(np.stack([slopes, u[pieces]]), np.append(t[pieces], t[-1]))


def _smooth(t: Samples, u: Samples) -> PPoly:
    """A spline of high degree swings widely between uneven times, so those get a cubic one."""
    t, places, repeats = np.unique(t, return_inverse=True, return_counts=True)
    u = np.bincount(places, u) / repeats
    gaps = np.diff(t)
    step = np.median(gaps)
    parts = np.round(gaps / step)
    if len(t) <= DEGREE or gaps.min() <= _MIN_GAP_RATIO * step or parts.sum() > _MAX_FILLED_RATIO * len(gaps):
        return _cubic(t, u)
    if parts.max() > 1:
        indices = np.append(0, np.cumsum(parts))
        filled = np.interp(np.arange(indices[-1] + 1), indices, t)
        t, u = filled, CubicSpline(t, u)(filled)

    natural_ends = [(order, 0.0) for order in range((DEGREE + 1) // 2, DEGREE)]  # These amplify noise the least.
    spline = make_interp_spline((t - t[0]) / step, u, DEGREE, bc_type=(natural_ends, natural_ends))
    return PPoly(taylor_coefficients(spline, (t[:-1] - t[0]) / step, DEGREE, step), t)


def _cubic(t: Samples, u: Samples) -> PPoly:
    gaps = np.diff(t)
    padded = np.pad(gaps, 1, mode="reflect" if len(gaps) > 1 else "edge")
    is_kept = np.append(True, gaps >= _MIN_NEIGHBOUR_RATIO * np.minimum(padded[:-2], padded[2:]))
    if not is_kept[-1]:  # The last sample ends the record, so the one before it goes instead.
        is_kept[-2:] = [len(t) == 2, True]
    return CubicSpline(t[is_kept], u[is_kept])


def taylor_coefficients(
    curve: BSpline | PPoly, starts: Float[np.ndarray, " pieces"], degree: int, unit: float = 1.0
) -> Float[np.ndarray, "terms pieces"]:
    """Those of `curve` to the right of each of `starts`, highest first. Its argument counts in steps of `unit`."""
    return np.stack([curve(starts, order) / (math.factorial(order) * unit**order) for order in range(degree, -1, -1)])


# Each takes finite values at two or more different times, which do not fall.
HOLDS: Mapping[str, Callable[[Samples, Samples], PPoly]] = {"smooth": _smooth, "linear": _linear, "step": _step}
