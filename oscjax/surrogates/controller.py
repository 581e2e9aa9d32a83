"""The choice of a window's length: whether a trained window is accepted, and how long the next attempt is.

It plays the part of a step-size controller. But a network's error does not fall with the length as a power law does: in
a window that is short beside the motion it hardly falls at all, and a wider network must do the rest. So the factors
are fixed, and the tests give way in short windows. A window's *phase* is its length times the members' typical rate.
"""

import dataclasses
import math
from typing import NamedTuple

from oscjax.surrogates.training import WindowErrors


@dataclasses.dataclass(frozen=True)
class _Settings:
    """The controller's constants.

    Attributes:
        worst_over_rms: The worst error of a family is typically this many times its RMS error.
        max_error: No window is accepted with more. Members that blow up then shrink the windows to nothing.
        short_phase: Below this phase, the network's error gains little from a shorter window.
        growth_phase: Below this one, a window may grow whatever the network's error, and still be short.
        kink_phase: A series that fails to converge below this phase has met a kink, which lies at another time for
            each member...
        kink_share: ...so it is accepted once the window is less than this share of the domain.
        growth_margin: Errors must be so many times below their limit for the next window to be longer.
        growth: By this factor. It is small, since a rejected window costs a whole training.
        near_miss: Errors within this factor of their limit are a near miss.
        shrink_on_near_miss: The length's factor after one.
        shrink_on_miss: The same for errors up to `max_error`.
        shrink_on_failure: The same beyond that, and for NaN.
    """

    worst_over_rms: float = 25.0
    max_error: float = 0.02
    short_phase: float = 1.5
    growth_phase: float = 0.8
    kink_phase: float = 0.25
    kink_share: float = 1 / 256
    growth_margin: float = 3.0
    growth: float = 1.3
    near_miss: float = 30.0
    shrink_on_near_miss: float = 0.7
    shrink_on_miss: float = 0.5
    shrink_on_failure: float = 0.3


_SETTINGS = _Settings()


class Assessment(NamedTuple):
    """A trained window as the controller sees it.

    Attributes:
        network_error: As in `WindowErrors`.
        truncation_error: The same.
        allowed_error: The window's part of the tolerance.
        phase: Its length times the members' rate. It is NaN where the equation has no finite Jacobian.
        share: Its length over that of the whole march.
    """

    network_error: float
    truncation_error: float
    allowed_error: float
    phase: float
    share: float


def assess(errors: WindowErrors, length: float, span: float, tol: float) -> Assessment:
    """For a window of a march over `span`. The windows' errors are taken to be independent, so their squares add."""
    share = length / span
    return Assessment(
        network_error=float(errors.network),
        truncation_error=float(errors.truncation),
        allowed_error=tol / _SETTINGS.worst_over_rms * math.sqrt(share),
        phase=abs(length) * float(errors.rate),
        share=share,
    )


def is_accepted(window: Assessment) -> bool:
    """Whether both errors are small, or as small as a shorter window would make them."""
    is_long = window.phase > _SETTINGS.short_phase
    network_is_tolerable = window.network_error < _SETTINGS.max_error and not is_long
    network_fits = window.network_error <= window.allowed_error or network_is_tolerable

    has_kink = window.share < _SETTINGS.kink_share and window.phase < _SETTINGS.kink_phase
    truncation_is_tolerable = window.truncation_error < _SETTINGS.max_error and has_kink
    series_converges = window.truncation_error <= _truncation_limit(window) or truncation_is_tolerable
    return network_fits and series_converges


def growth_factor(window: Assessment) -> float:
    """The next window's length over that of this accepted one."""
    largest_error = max(window.network_error, window.truncation_error)
    is_accurate = largest_error < window.allowed_error / _SETTINGS.growth_margin
    series_has_room = window.truncation_error < _truncation_limit(window) / _SETTINGS.growth_margin
    is_short = window.phase < _SETTINGS.growth_phase
    return _SETTINGS.growth if is_accurate or (is_short and series_has_room) else 1.0


def shrink_factor(window: Assessment) -> float:
    """The next attempt's length over that of this rejected window."""
    error = window.network_error + window.truncation_error
    if error < _SETTINGS.near_miss * window.allowed_error:
        return _SETTINGS.shrink_on_near_miss
    if error < _SETTINGS.max_error:
        return _SETTINGS.shrink_on_miss
    return _SETTINGS.shrink_on_failure


def _truncation_limit(window: Assessment) -> float:
    """A series need not be more accurate than the network that gives it."""
    return max(window.allowed_error, window.network_error)
