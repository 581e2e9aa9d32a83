"""Anderson acceleration of a fixed-point iteration (Anderson, 1965).

For linear equations it is essentially GMRES (Walker and Ni, 2011), so one routine serves the linear solves of Newton's
method and the nonlinear stage equations of a time step.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_MAX_HISTORY = 30_000_000  # Numbers kept from earlier iterations: 240 MB.
_MIN_DEPTH = 4  # Earlier iterations that are kept however large they are.
_DIVERGENCE = 1e6  # An iteration whose correction is this many times its best will not recover.
_PROGRESS = 0.5  # An iteration stalls when its best correction has not shrunk by this factor...
_PATIENCE_IF_ACCEPTABLE = 3  # ...in so many iterations, where rounding is the likely cause...
_PATIENCE = 20  # ...or in so many otherwise, since GMRES often converges after a plateau.
_GRAM_RCOND = 1e-14  # The Gram matrix has lost smaller singular values to rounding.


class AndersonResult(NamedTuple):
    """The best iterate, the relative size of the correction that led to it, and how many were computed."""

    value: np.ndarray
    error: float
    iterations: int


def anderson(
    correction: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    scales: Callable[[np.ndarray], np.ndarray],
    *,
    target: float,
    acceptable: float,
    max_iterations: int,
) -> AndersonResult:
    """Finds the fixed point of x - correction(x).

    Args:
        correction: Usually an approximate inverse of the Jacobian applied to the residuals.
        start: The first iterate.
        scales: From the second iterate to what each entry of a correction is measured against.
        target: The iteration stops when the largest scaled correction is this small.
        acceptable: Below this it also stops as soon as it stalls.
        max_iterations: The most corrections to compute.
    """
    depth = min(max_iterations, max(_MIN_DEPTH, _MAX_HISTORY // (2 * start.size)))
    history = _Differences(depth, start.size)
    best_value = start
    best_error = np.inf
    errors: list[float] = []
    iterate = start
    previous = None
    for iteration in range(max_iterations):
        step = correction(iterate)
        image = iterate - step
        if iteration == 0:
            units = scales(image)
        errors.append(float(np.abs(step / units).max()))
        if not errors[-1] < _DIVERGENCE * best_error:
            break
        if errors[-1] < best_error:
            best_value = image
            best_error = errors[-1]
        if _is_finished(errors, target, acceptable):
            break

        iterate = image
        if previous is not None:
            history.add((image - previous.image).ravel(), ((step - previous.step) / units).ravel())
            iterate = image - history.extrapolation((step / units).ravel()).reshape(image.shape)
        previous = _Evaluation(image, step)
    return AndersonResult(best_value, best_error, len(errors))


class _Evaluation(NamedTuple):
    image: np.ndarray
    step: np.ndarray


def _is_finished(errors: Sequence[float], target: float, acceptable: float) -> bool:
    best = min(errors)
    if len(errors) == 1:  # One small correction may only show that the approximate inverse is poor.
        return best == 0
    patience = _PATIENCE_IF_ACCEPTABLE if best <= acceptable else _PATIENCE
    has_stalled = len(errors) > patience and best > _PROGRESS * min(errors[:-patience])
    return best <= target or has_stalled


class _Differences:
    """Ring buffers of the differences between successive images and corrections. They are too large to copy."""

    def __init__(self, depth: int, size: int) -> None:
        self.images = np.empty((depth, size))
        self.steps = np.empty((depth, size))
        self.gram = np.zeros((depth, depth))
        self.added = 0

    @property
    def count(self) -> int:
        return min(self.added, len(self.gram))

    def add(self, image_change: Float[np.ndarray, " size"], step_change: Float[np.ndarray, " size"]) -> None:
        """Stores a pair, normalised by the change in the correction, in place of the oldest."""
        slot = self.added % len(self.gram)
        self.added += 1
        norm = np.linalg.norm(step_change) or 1.0
        self.images[slot] = image_change / norm
        self.steps[slot] = step_change / norm
        products = self.steps[: self.count] @ self.steps[slot]
        self.gram[slot, : self.count] = products
        self.gram[: self.count, slot] = products

    def extrapolation(self, step: Float[np.ndarray, " size"]) -> Float[np.ndarray, " size"]:
        """The change in the image that goes with the least-squares fit of `step` by the stored changes."""
        gram = self.gram[: self.count, : self.count]
        weights = np.linalg.lstsq(gram, self.steps[: self.count] @ step, rcond=_GRAM_RCOND)[0]
        return weights @ self.images[: self.count]
