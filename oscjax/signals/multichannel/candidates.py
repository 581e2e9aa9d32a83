"""Fitting one model to the channels together with its noise, and the score by which such fits are compared.

The score is the deviance of the noise that the model leaves, plus a penalty for each of the model's parts.
"""

import dataclasses
import functools
import math
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.optimize import separable
from oscjax.optimize.channel_noise import ChannelNoise, Weighting, channel_noise
from oscjax.optimize.separable import Linearisation, NormalEquations, Rates
from oscjax.signals.multichannel.channels import MIN_FLOOR, Channels

Coefficients = Inexact[np.ndarray, "channels linear"]

_MAX_REWEIGHTINGS = 4
_OPTIMISM = 1.2  # On the fall in cost that a linearisation promises, since it is not exact.
_SCREENING_MARGIN = 2.0  # A model is refined unless it promises to miss by this factor.
_COLOUR_SURCHARGE = 0.6  # At most. It holds false modes in autoregressive noise to about one record in a hundred.
_NEWTON_STEPS = 4  # For a threshold of χ². The function is nearly straight.


class Model(Protocol):
    """Each channel's `target` as a combination of the rows of `basis`, which depends on the `rates`."""

    @property
    def channels(self) -> Channels: ...

    @property
    def weights(self) -> Float[np.ndarray, "#channels samples"]:
        """Those of the channels, with 0 for any sample that the model sets aside and counts as a parameter."""

    @property
    def rates(self) -> Rates: ...

    @property
    def limits(self) -> tuple[Rates, Rates]: ...

    @property
    def basis(self) -> Inexact[np.ndarray, "#channels linear samples"]: ...

    @property
    def target(self) -> Inexact[np.ndarray, "channels samples"]: ...

    @property
    def parameter_count(self) -> int: ...

    @property
    def penalty(self) -> float: ...

    def with_rates(self, rates: Rates) -> Self: ...

    def slopes(self, coefficients: Coefficients) -> tuple[np.ndarray, np.ndarray]:
        """The unweighted `slopes` and the `loadings` of a `Linearisation`."""

    def levels(self, coefficients: Coefficients) -> Float[np.ndarray, "#channels samples"]:
        """The magnitude of the signal, with which the noise may grow."""


AnyModel = TypeVar("AnyModel", bound=Model)


class Effort(NamedTuple):
    """A descent stops once a step promises less than `tolerance` in χ², or after `steps`.

    It is repeated with new weights while these lower the deviance by more than `reweighting` for each sample. Weights
    that are so far off lose about that share of the efficiency.
    """

    tolerance: float
    steps: int
    reweighting: float


FOR_COMPARISON = Effort(tolerance=0.1, steps=25, reweighting=0.05)
FINAL = Effort(tolerance=1e-6, steps=100, reweighting=1e-3)


@dataclasses.dataclass(frozen=True, eq=False)
class Projection(Generic[AnyModel]):
    """A model with its best coefficients under some weighting. `weights` are the model's over its deviations."""

    model: AnyModel
    weighting: Weighting
    weights: Float[np.ndarray, "#channels samples"]
    weighted_basis: Inexact[np.ndarray, "#channels linear samples"]
    coefficients: Coefficients
    residuals: Inexact[np.ndarray, "channels samples"]
    cost: float

    def linearisation(self) -> Linearisation:
        slopes, loadings = self.model.slopes(self.coefficients)
        return Linearisation(self.weighted_basis, slopes * self.weights[:, None], loadings, self.residuals)

    @functools.cached_property
    def normal_equations(self) -> NormalEquations:
        return separable.normal_equations(self.linearisation(), self.weighting.mixing)

    def misfit(self) -> Inexact[np.ndarray, "channels samples"]:
        """The unweighted residuals, at the samples that were set aside too."""
        return self.model.target - separable.combination(self.coefficients, self.model.basis)


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate(Generic[AnyModel]):
    """A model at its optimum, and the noise that it leaves."""

    projection: Projection[AnyModel]
    noise: ChannelNoise
    converged: bool

    @property
    def model(self) -> AnyModel:
        return self.projection.model

    @property
    def dof(self) -> int:
        return self.model.channels.size - self.model.parameter_count

    @functools.cached_property
    def score(self) -> float:
        """Lower is better.

        The penalty is raised as the degrees of freedom run out, which makes each test an F-test. It is raised in
        coloured noise too, whose likelihood is only approximate.
        """
        for_colour = 1 + _COLOUR_SURCHARGE * (1 - 1 / self.noise.serial.predictability)
        return self.noise.deviance + self._white_penalty * for_colour

    @property
    def _white_penalty(self) -> float:
        return self.model.penalty * self.model.channels.size / max(self.dof, 1)

    @property
    def white_score(self) -> float:
        """The score if the noise may not be correlated in time, so that it cannot take up what the model lacks."""
        return self.noise.deviance + self.noise.serial.gain + self._white_penalty

    @property
    def doubt(self) -> float:
        """The most by which a linearised χ² of white noise may overstate what a part of the model is worth."""
        return _SCREENING_MARGIN * self.noise.serial.highest_density

    @functools.cached_property
    def reweighted(self) -> Projection[AnyModel]:
        """The model under the weights of its own noise, with which a changed model starts."""
        return project(self.model, self.noise.weighting)


def project(model: AnyModel, weighting: Weighting) -> Projection[AnyModel]:
    weights = model.weights / weighting.deviations
    basis = model.basis * weights[:, None]
    target = model.target * weights
    coefficients = separable.best_coefficients(basis, target, weighting.mixing)
    residuals = target - separable.combination(coefficients, basis)
    whitened = weighting.mixing @ residuals
    return Projection(
        model, weighting, weights, basis, coefficients, residuals, float(np.vdot(whitened, whitened).real)
    )


def even_weighting(channels: Channels) -> Weighting:
    """For a first fit, before there are any residuals."""
    return Weighting(np.ones((1, 1)), np.eye(len(channels.values)), 0.0)


def fitted(start: Projection[AnyModel], effort: Effort = FOR_COMPARISON) -> Candidate[AnyModel]:
    """The nearest optimum of the model and of its noise, by iterated generalised least squares."""
    channels = start.model.channels
    for _ in range(_MAX_REWEIGHTINGS):
        optimum, converged = _descended(start, effort)
        candidate = Candidate(optimum, _noise_of(optimum), converged)
        rescaled = channels.size * np.log(optimum.cost / channels.size) + optimum.weighting.log_determinant
        if not rescaled - candidate.noise.weighting.log_determinant > effort.reweighting * channels.counts.max():
            break
        start = candidate.reweighted
    return candidate


def refitted(model: AnyModel, reference: Candidate[AnyModel]) -> Candidate[AnyModel] | None:
    """A changed model at its optimum; None if the samples cannot determine it."""
    if model.parameter_count >= model.channels.size:
        return None
    start = project(model, reference.noise.weighting)
    return fitted(start) if math.isfinite(start.cost) else None


def refitted_if_promising(model: AnyModel, reference: Candidate[AnyModel]) -> Candidate[AnyModel] | None:
    """The same, but also None if one linearisation shows that the model cannot beat the `reference`."""
    size = model.channels.size
    if model.parameter_count >= size:
        return None
    start = project(model, reference.noise.weighting)
    before = reference.reweighted.cost
    if not math.isfinite(start.cost):
        return None
    ratio = (start.cost - _OPTIMISM * start.normal_equations.promise()) / max(before, size)
    rise = size * math.log(ratio + max(size - before, 0) / size) if ratio > 0 else -math.inf
    hopeful_rise = rise / reference.doubt if rise > 0 else rise * _SCREENING_MARGIN
    return fitted(start) if hopeful_rise + model.penalty - reference.model.penalty < 0 else None


def _descended(start: Projection[AnyModel], effort: Effort) -> tuple[Projection[AnyModel], bool]:
    model = start.model
    rates = model.rates

    def projection_at(trial: Rates) -> Projection[AnyModel]:
        return start if np.array_equal(trial, rates) else project(model.with_rates(trial), start.weighting)

    least_cost = model.channels.counts.max() * float(np.linalg.norm(MIN_FLOOR * start.weighting.mixing)) ** 2
    tol = effort.tolerance / model.channels.size
    return separable.descend(projection_at, rates, model.limits, tol=tol, steps=effort.steps, least_cost=least_cost)


def _noise_of(projection: Projection[AnyModel]) -> ChannelNoise:
    channels = projection.model.channels
    residuals = projection.residuals * projection.weighting.deviations
    levels = None if channels.is_white else projection.model.levels(projection.coefficients)
    noise = channel_noise(residuals, channels.is_present, channels.floors, levels)
    if not channels.is_white or channels.sigmas is None:
        return noise
    # The error bars alone set the weights. Only a common factor comes from the residuals.
    standardised = residuals / channels.sigmas[:, None]
    least_variance = np.max((channels.floors / channels.sigmas) ** 2)
    variance = max(np.vdot(standardised, standardised).real / channels.counts.sum(), least_variance)
    variances = variance * channels.sigmas**2
    log_determinant = channels.parts * float(channels.counts @ np.log(variances))
    weighting = Weighting(np.ones((1, 1)), np.diag(variances**-0.5), log_determinant)
    return noise._replace(weighting=weighting, whitened=standardised / math.sqrt(variance))


@functools.lru_cache(maxsize=256)
def widened(penalty: float, dof: int, new_dof: int) -> float:
    """The value that χ² with `new_dof` exceeds as seldom as χ² with `dof` exceeds `penalty`, by Chernoff's bound.

    A part that every channel has is so held to the same rate of false alarms as that of a single signal.
    """

    def exponent(value: float, dof: int) -> float:
        return value - dof - dof * math.log(value / dof)

    wanted = exponent(penalty, dof)
    value = penalty + 2 * new_dof
    for _ in range(_NEWTON_STEPS):
        value -= (exponent(value, new_dof) - wanted) / (1 - new_dof / value)
    return value
