"""Inputs whose detail crowds into a small part of their range are seen as asinh((x - centre) / softness).

Warps are `[inputs, 2]`: each input's centre and softness, or (0, 0) for one that is left as it is. None warps nothing.
"""

from typing import Any

import numpy as np

_CROWDED = 0.35  # The Kolmogorov-Smirnov distance from a uniform spread at which an input is warped.


def warped(x: Any, warps: Any, xp: Any = np) -> Any:
    """`[n, inputs]` points as they are seen, in NumPy or JAX."""
    if warps is None:
        return x
    centre, softness = warps[None, :, 0], warps[None, :, 1]
    return xp.where(softness > 0, xp.arcsinh((x - centre) / xp.where(softness > 0, softness, 1)), x)


def unwarped(seen: np.ndarray, warps: np.ndarray | None) -> np.ndarray:
    """Undoes `warped`."""
    if warps is None:
        return seen
    centre, softness = warps.T
    return np.where(softness > 0, centre + softness * np.sinh(seen * (softness > 0)), seen)


def for_samples(x: np.ndarray) -> list[np.ndarray]:
    """Warps worth trying on samples: those that spread out crowded inputs, such as frequencies in even ratios."""
    warps = np.array([_evening_warp(column) for column in np.sort(x[:1024], axis=0).T])
    return [warps] if warps.any() else []


def for_function(domain: np.ndarray, worst: np.ndarray) -> list[np.ndarray]:
    """Warps worth trying on a function whose error peaked at `worst`.

    They take the logarithm of inputs that span decades. A single input may also be magnified about zero or an end.
    """
    near, far = np.sort(np.abs(domain), axis=1).T
    decades = (np.sign(domain).prod(axis=1) > 0) & (far >= 100 * near)
    found = [np.column_stack([0 * near, decades * near / 100])] if decades.any() else []
    if len(domain) == 1:
        span = np.ptp(domain)
        centres = [centre for centre in (0, *domain[0]) if abs(worst[0] - centre) < 0.03 * span]
        found += [np.array([[centre, share * span]]) for centre in centres[:1] for share in (1e-3, 1e-9)]
    return found


def _evening_warp(values: np.ndarray) -> tuple[float, float]:
    def crowding(values: np.ndarray) -> float:
        return np.abs((values - values[0]) / (values[-1] - values[0]) - np.linspace(0, 1, len(values))).max()

    if values[0] == values[-1] or (plain := crowding(values)) < _CROWDED:
        return 0.0, 0.0
    scores = {
        (centre, softness): crowding(np.arcsinh((values - centre) / softness))
        for centre in (np.clip(0, 2 * values[0] - values[-1], 2 * values[-1] - values[0]), np.median(values))
        for softness in (values[-1] - values[0]) * 0.1 ** np.arange(1, 16, 0.5)
    }
    least = min(scores.values())
    good = (warp for warp, score in scores.items() if score < min(least + 0.02, plain / 2))
    return next(good, (0.0, 0.0))
