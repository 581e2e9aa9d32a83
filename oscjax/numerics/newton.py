"""The damped Newton method on the host, with the natural monotonicity test (Deuflhard, Newton Methods for Nonlinear
Problems, section 3.3).

A damped step is accepted when the *simplified* correction at its end, which is solved with the old Jacobian, is shorter
than the correction that was followed. Unlike a test on the residual, this does not depend on the equations' units.

The caller owns the linear algebra and the test of convergence, so an iterate may be of any type.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Float

Iterate = TypeVar("Iterate")
Root = TypeVar("Root")

MAX_ITERATIONS = 60  # A convergent iteration needs about ten; heavy damping at first can add a few dozen.
_MIN_DAMPING = 2.0**-11  # Shorter steps than this mean that the Jacobian is nearly singular on the way.
_SUFFICIENT_DECREASE = 0.25  # A step must shorten the correction by this share of what a linear problem would give.
_DAMPING_RECOVERY = 4.0  # A step is first tried at this multiple of the last step's damping factor.


@dataclasses.dataclass(frozen=True)
class Converged(Generic[Root]):
    """The iteration has ended at `root`."""

    root: Root


@dataclasses.dataclass(frozen=True)
class Correction(Generic[Iterate]):
    """Newton's correction at one iterate.

    Attributes:
        size: Its size relative to the iterate, which the next linearisation is told.
        advance: From a damping factor in (0, 1] to the iterate plus that fraction of the correction.
        contraction: From such a trial to the norm of its simplified correction over the norm of this correction.
            Zero accepts the trial outright, and NaN rejects it.
    """

    size: float
    advance: Callable[[float], Iterate]
    contraction: Callable[[Iterate], float]


def damped_newton(
    linearize: Callable[[Iterate, float], Correction[Iterate] | Converged[Root] | None], start: Iterate
) -> Root | None:
    """The root that the iteration reaches from `start`, or None if it fails.

    Args:
        linearize: From an iterate and the `size` of the correction before it (at first, infinity) to the correction
            there; to `Converged` if that is small enough; or to None if it is not finite or the Jacobian is singular.
        start: The first iterate.
    """
    iterate = start
    damping = 1.0
    last_size = math.inf
    for _ in range(MAX_ITERATIONS):
        correction = linearize(iterate, last_size)
        if correction is None:
            return None
        if isinstance(correction, Converged):
            return correction.root
        last_size = correction.size

        step = _damped_step(correction, min(1.0, _DAMPING_RECOVERY * damping))
        if step is None:
            return None
        iterate, damping = step
    return None


def _damped_step(correction: Correction[Iterate], damping: float) -> tuple[Iterate, float] | None:
    """The first trial that passes the test as `damping` is halved, with its damping factor. None if none does."""
    while damping >= _MIN_DAMPING:
        trial = correction.advance(damping)
        if correction.contraction(trial) <= 1 - _SUFFICIENT_DECREASE * damping:
            return trial, damping
        damping /= 2
    return None


def gauss_newton_step(
    jacobian: Float[np.ndarray, "rows columns"],
    residuals: Float[np.ndarray, " rows"],
    row_scales: Float[np.ndarray, " rows"],
    rcond: float | None = None,
) -> Float[np.ndarray, " columns"]:
    """The shortest step s that minimises |(residuals + jacobian s) / row_scales|, for a small system of any rank.

    Singular values below `rcond` of the largest count as zero.
    """
    return -np.linalg.lstsq(jacobian / row_scales[:, None], residuals / row_scales, rcond=rcond)[0]
