"""The size of a time step: the elementary controller (Hairer and Wanner, Solving ODEs II, section IV.8).

It has a dead band, which spares factorisations.
"""

from typing import NamedTuple

import numpy as np

from oscjax.solvers.pde.adaptivity import PerElement, largest

_SAFETY = 0.85  # Aims below the tolerance, since a rejected step costs more than a slightly short one.
_MAX_GROWTH = 4.0  # The error model is not trusted further than this...
_MAX_SHRINK = 0.25  # ...nor than this, at a first rejection.
_FIRST_RETRY = 0.7  # A rejected step shrinks at least by this factor...
_FURTHER_RETRY = 0.3  # ...times this for each earlier rejection, as at a kink the model fails...
_MAX_COUNTED_REJECTIONS = 3  # ...up to so many.
_DEAD_BAND = (0.9, 1.25)  # Factors in here leave the size, and so the Jacobian, as it is.
_REJECTIONS_BEFORE_REMESHING = 2  # After so many, the mesh is blamed for the tail in time...
_COMPARABLE_TAILS = 3.0  # ...if the tail in space is within this factor of it.
_MIN_ERROR_RATIO = 1e-30  # Keeps the controller's power finite.
_MIN_STEP_OF_TIME = 1e-14  # Of the time so far: a shorter step is lost in its rounding.
_MIN_STEP_OF_DURATION = 1e-30  # The same limit at time zero.

LAST_TWO_MODES = np.array([0.3, 1])  # The last but one is discounted by a typical decay. It covers a last that is 0.


class LocalErrors(NamedTuple):
    """A step's error in time as a multiple of the tolerance, its relative errors in space, and their hidden part."""

    time_ratio: float
    space_tails: PerElement
    hidden: float = 0.0


FAILED_STEP = LocalErrors(np.inf, [])


def ideal_factor(errors: LocalErrors, order: int) -> float:
    """What to multiply the step size by, if the error in time goes as its power `order`."""
    return _SAFETY * max(errors.time_ratio, _MIN_ERROR_RATIO) ** (-1 / order)


def is_too_long(errors: LocalErrors, rejections: int, local_tol: float) -> bool:
    """Whether to shorten the step. Where space is resolved as badly as time, that has proved to be no help."""
    comparable_tail = max(errors.time_ratio / _COMPARABLE_TAILS, 1) * local_tol
    mesh_is_suspect = largest(errors.space_tails) > comparable_tail
    return errors.time_ratio > 1 and not (mesh_is_suspect and rejections >= _REJECTIONS_BEFORE_REMESHING)


def size_after_rejection(tried: float, factor: float, earlier_rejections: int) -> float:
    """The size at which to try again. `factor` is the ideal one."""
    largest_factor = _FIRST_RETRY * _FURTHER_RETRY ** min(earlier_rejections, _MAX_COUNTED_REJECTIONS)
    return tried * min(max(factor, _MAX_SHRINK), largest_factor)


def size_after_acceptance(taken: float, factor: float, rejections: int, cut_from: float = 0.0) -> float:
    """The size of the next step. `cut_from` is the size that was planned, if an event cut this step short."""
    low, high = _DEAD_BAND
    if low < factor < high or (rejections and factor > 1):
        return taken
    size = taken * min(factor, _MAX_GROWTH)
    return max(size, cut_from) if factor > 1 else size


def has_stalled(step_size: float, time: float, stop: float) -> bool:
    """Whether a step from the offset `time` towards `stop` has shrunk to nothing."""
    return step_size < max(_MIN_STEP_OF_TIME * abs(time), _MIN_STEP_OF_DURATION * abs(stop))
