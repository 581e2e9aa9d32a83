"""The nearest optimum of a model's frequencies and decays, by variable projection (Golub and Pereyra, 1973).

The linear coefficients are eliminated at every point, and Levenberg-Marquardt takes Kaufman's Jacobian (1975).
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.optimize.levenberg import least_squares
from oscjax.signals.model import SignalModel
from oscjax.signals.projection import Projection, project
from oscjax.signals.scaling import ScaledSignal

_MAX_GROWTH = 300.0  # E-foldings in the record: more would overflow the square of an amplitude.
# A mode must be seen in its three largest samples. These are the e-foldings that it may take across them.
_MAX_DECAY_IN_THREE_SAMPLES = 3.0
_MAX_GROWTH_IN_THREE_SAMPLES = 2.0
_MIN_FIRST_GAPS = 1e-3  # Of the mean gap, so that repeated times leave the decay bounded.
_FIRST_DAMPING = 1e-4  # Small, since a periodogram's peak is already near the optimum.


class Effort(NamedTuple):
    """A refinement stops once a step promises less than `tolerance` in χ², or after `max_steps`."""

    tolerance: float
    max_steps: int


FOR_COMPARISON = Effort(tolerance=1e-3, max_steps=30)  # Enough to rank models, whose penalties are 10 or more.


class Refinement(NamedTuple):
    """The optimum, and the number of passes over the samples that it took."""

    projection: Projection
    evaluations: int


def decay_limits(signal: ScaledSignal, onset: int) -> tuple[float, float]:
    """The fastest growth, as a negative decay, and the fastest decay that the samples can show."""
    x = signal.times.x
    mean_gap = 1 / len(x)
    first_gaps = x[min(onset + 2, len(x) - 1)] - x[onset]
    last_gaps = 1 - x[max(len(x) - 3, 0)]
    growth = min(_MAX_GROWTH_IN_THREE_SAMPLES / max(last_gaps, mean_gap), _MAX_GROWTH)
    return -growth, _MAX_DECAY_IN_THREE_SAMPLES / max(first_gaps, _MIN_FIRST_GAPS * mean_gap)


def refine(
    signal: ScaledSignal, model: SignalModel, effort: Effort = FOR_COMPARISON, further_degrees: int = 0
) -> Refinement:
    """The nearest optimum from `model`, with the frequencies inside the band and the decays inside their limits."""
    is_free = model.is_free_rate
    all_rates = model.rates
    limits = np.repeat([signal.times.band, decay_limits(signal, model.onset)], len(model.modes), axis=0)
    low, high = limits[is_free].T

    @functools.lru_cache(maxsize=4)  # The cost and the Jacobian at a point come from one projection.
    def projection_at(point: bytes) -> Projection:
        rates = all_rates.copy()
        rates[is_free] = np.frombuffer(point).clip(low, high)
        return project(signal, model.with_rates(rates), further_degrees)

    def linearize(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        projection = projection_at(point.tobytes())
        return projection.reduced_residuals, -projection.reduced_jacobian[:, is_free]

    point, converged = descend_within(
        lambda point: projection_at(point.tobytes()).reduced_residuals,
        linearize,
        all_rates[is_free],
        (low, high),
        effort._replace(tolerance=effort.tolerance / len(signal.y)),
    )
    optimum = projection_at(point.tobytes())
    if not (converged and math.isfinite(optimum.cost)):
        optimum = dataclasses.replace(optimum, converged=False)
    return Refinement(optimum, projection_at.cache_info().misses)


def descend_within(
    residuals: Callable[[np.ndarray], np.ndarray],
    linearize: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: Float[np.ndarray, " parameters"],
    bounds: tuple[Float[np.ndarray, " parameters"], Float[np.ndarray, " parameters"]],
    effort: Effort,
) -> tuple[Float[np.ndarray, " parameters"], bool]:
    """Levenberg-Marquardt inside bounds, and whether it converged. Here the tolerance is a share of the cost.

    Both functions must clip their point to the bounds. A parameter that is pressed against one is left out of the step.
    """
    low, high = bounds

    def linearize_within(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = linearize(point)
        gradient = values @ jacobian
        is_pressed = ((point <= low) & (gradient > 0)) | ((point >= high) & (gradient < 0))
        return values, jacobian * ~is_pressed

    descend = functools.partial(
        least_squares,
        residuals,
        linearize=linearize_within,
        host=True,
        steps=effort.max_steps,
        tol=effort.tolerance,
        damping=_FIRST_DAMPING,
    )
    if not len(start):
        return start, True
    end = descend(start.clip(low, high))
    if ((end.params < low) | (end.params > high)).any():
        end = descend(end.params.clip(low, high))
    return end.params.clip(low, high), bool(end.converged)
