"""Signs that a pulse or a pair of events lies unseen between the points where an equation was sampled."""

from typing import Any

import jax.numpy as jnp
import numpy as np


def pulse_risk(signals: Any) -> Any:
    """`[signals]`: the largest change between neighbouring points, along the first axis, against the size there.

    Above 1, a pulse could lie unseen between two points.
    """
    xp = np if isinstance(signals, np.ndarray) else jnp
    sizes = abs(signals)
    leaps = abs(signals[1:] - signals[:-1]) / (4 + 2 * xp.minimum(sizes[1:], sizes[:-1]))
    return xp.where(xp.isfinite(leaps), leaps, 0).max(axis=0)


def first_hidden_root(points: np.ndarray, gaps: Any, usable: Any) -> Any:
    """Where the parabola through three neighbouring gaps first turns round much nearer zero than they are, or 1.

    `gaps` and `usable` have a first axis along `points`.
    """
    xp = np if isinstance(gaps, np.ndarray) else jnp
    a, b, c = (x.reshape(-1, *[1] * (gaps.ndim - 1)) for x in (points[:-2], points[1:-1], points[2:]))
    left, right = (gaps[1:-1] - gaps[:-2]) / (b - a), (gaps[2:] - gaps[1:-1]) / (c - b)
    bend = (right - left) / (c - a)
    turn = (a + b) / 2 - left / (2 * bend)
    least = gaps[1:-1] - bend * (b - turn) ** 2
    nearest = xp.minimum(abs(gaps[1:-1]), xp.minimum(abs(gaps[:-2]), abs(gaps[2:])))
    hidden = (least * xp.sign(gaps[1:-1]) < nearest / 2) & (nearest > 1e-13 * abs(gaps).max(axis=0, keepdims=True))
    return xp.where(hidden & (turn > a) & (turn < c) & usable[2:] & usable[:-2], turn, 1).min(axis=0)
