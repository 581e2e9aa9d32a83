"""Input warping: an input whose detail crowds into a small part of its range is seen as asinh((x - centre) / softness).

That is linear within `softness` of the centre, and logarithmic beyond. Warps hold each input's centre and softness, or
(0, 0) for an input that is left as it is. None warps nothing.
"""

import itertools
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, namespace

Warps: TypeAlias = Float[AnyArray, "inputs 2"]
Points: TypeAlias = Float[AnyArray, "points inputs"]

_NO_WARP = (0.0, 0.0)
_EXAMINED_SAMPLES = 1024  # They give the crowding to about 0.03.
_MIN_CROWDING = 0.35  # Samples in even ratios reach this at a little over one decade.
_SOFTNESSES = 0.1 ** np.arange(1, 16, 0.5)  # As shares of the range, from the mildest warp down to rounding.
_CROWDING_SLACK = 0.02  # The mildest warp within this of the best one is taken.

_MIN_RATIO_FOR_LOG = 100  # Between the ends of a function's range, for its logarithm to be tried.
_LOG_SOFTNESS = 0.01  # Of the end that is nearer to zero, which makes the warp a logarithm over the whole range.
_NEAR_SINGULARITY = 0.03  # Of the range: how close the worst error must be to zero or an end, to magnify that.
_MAGNIFYING_SOFTNESSES = (1e-3, 1e-9)  # Of the range: for a steep layer, and for a true singularity.


def warped(x: Points, warps: Warps | None) -> Points:
    """Points as they are seen, in NumPy or JAX."""
    if warps is None:
        return x
    xp = namespace(x, warps)
    centre = warps[None, :, 0]
    softness = warps[None, :, 1]
    is_warped = softness > 0
    return xp.where(is_warped, xp.arcsinh((x - centre) / xp.where(is_warped, softness, 1)), x)


def warped_box(box: Float[AnyArray, "inputs 2"], warps: Warps | None) -> Float[AnyArray, "inputs 2"]:
    """The inputs' ranges as they are seen."""
    return warped(box.T, warps).T


def unwarped(seen: Points, warps: Warps | None) -> Points:
    """Undoes `warped`, in NumPy."""
    if warps is None:
        return seen
    centre, softness = warps.T
    is_warped = softness > 0
    return np.where(is_warped, centre + softness * np.sinh(np.where(is_warped, seen, 0)), seen)


def evening_warps(x: Points, trimmed_share: float = 0.0) -> Warps | None:
    """The warps that spread out crowded samples, such as frequencies in even ratios.

    `x` is in random order. The `trimmed_share` of its values at each end of each input has no say.
    """
    ascending = np.sort(x[:_EXAMINED_SAMPLES], axis=0)
    trimmed = round(trimmed_share * len(ascending))
    columns = ascending[trimmed : len(ascending) - trimmed].T
    warps = np.array([_evening_warp(column) for column in columns])
    return warps if warps.any() else None


def warps_for_function(domain: Float[np.ndarray, "inputs 2"], worst_point: Float[np.ndarray, " inputs"]) -> list[Warps]:
    """Warps worth trying on a function whose error peaked at `worst_point`.

    One takes the logarithm of inputs that span decades. A single input may also be magnified about zero or an end.
    """
    candidates = []
    nearer, farther = np.sort(np.abs(domain), axis=1).T
    has_one_sign = np.sign(domain).prod(axis=1) > 0
    spans_decades = has_one_sign & (farther >= _MIN_RATIO_FOR_LOG * nearer)
    if spans_decades.any():
        softnesses = np.where(spans_decades, _LOG_SOFTNESS * nearer, 0)
        candidates.append(np.column_stack([np.zeros(len(domain)), softnesses]))
    if len(domain) == 1:
        span = np.ptp(domain)
        centres = [centre for centre in (0, *domain[0]) if abs(worst_point[0] - centre) < _NEAR_SINGULARITY * span]
        if centres:
            candidates += [np.array([[centres[0], share * span]]) for share in _MAGNIFYING_SOFTNESSES]
    return candidates


def _evening_warp(values: Float[np.ndarray, " samples"]) -> tuple[float, float]:
    """The centre and softness that at least halve the crowding of these sorted values, if they are crowded."""
    span = values[-1] - values[0]
    if span == 0:
        return _NO_WARP
    unwarped_crowding = _crowding(values)
    if unwarped_crowding < _MIN_CROWDING:
        return _NO_WARP
    nearest_to_zero = np.clip(0, values[0] - span, values[-1] + span)
    candidates = list(itertools.product((nearest_to_zero, np.median(values)), span * _SOFTNESSES))
    crowdings = np.array([_crowding(np.arcsinh((values - centre) / softness)) for centre, softness in candidates])
    is_good = crowdings < min(crowdings.min() + _CROWDING_SLACK, unwarped_crowding / 2)
    return candidates[is_good.argmax()] if is_good.any() else _NO_WARP


def _crowding(values: Float[np.ndarray, " samples"]) -> float:
    """The Kolmogorov-Smirnov distance of sorted values from a uniform spread between the first and the last."""
    fractions = (values - values[0]) / (values[-1] - values[0])
    return np.abs(fractions - np.linspace(0, 1, len(values))).max()
