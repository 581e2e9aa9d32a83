"""Which terms a ringdown needs: of its damping, its backbone, its harmonics and its baseline.

The fit is linearised once, with a column for each term that might come in. The choices in one group of terms are then
all solved at once and ranked by `evidence`, a group at a time.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import TINY
from oscjax.numerics.periodogram import power
from oscjax.signals.evidence import cosine_transform, spectrum_length
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import parameter_penalty
from oscjax.signals.ringdowns import laws
from oscjax.signals.ringdowns.fields import Oscillators
from oscjax.signals.ringdowns.fitting import RingdownFit, RingdownModel, harmonic_wave, motion

_UNUSUAL = 3.0  # In χ². Where the data cannot tell, damping is viscous and a backbone is even in the amplitude.
_RIDGE = 1e-12  # For unit columns, of which some may repeat others.
_MIN_GAIN = 2.0  # In χ². A smaller one is within the error of linearising, and of the noise's floor.

Mask = Bool[np.ndarray, " parameters"]


class _Group(NamedTuple):
    """Some `parameters`, by their place in `Oscillators.flat`, and which of them are free in each choice."""

    parameters: Int[np.ndarray, " parameters"]
    choices: Bool[np.ndarray, "choices parameters"]


class _Linearised(NamedTuple):
    """The residuals and the Jacobian's `wanted` columns, scaled to unit length, after the cosine transform."""

    wanted: Mask
    columns: Float[np.ndarray, "wanted samples"]
    norms: Float[np.ndarray, " wanted"]
    residuals: Float[np.ndarray, " samples"]
    gram: Float[np.ndarray, "wanted wanted"]
    gradient: Float[np.ndarray, " wanted"]

    def step(self, values: Float[np.ndarray, " parameters"], was_free: Mask, is_free: Mask) -> np.ndarray:
        """The Gauss-Newton step that sets the terms which leave to 0, and fits those that are free."""
        step = np.where(was_free & ~is_free, -values, 0)[self.wanted] * self.norms
        (free,) = np.nonzero(is_free[self.wanted])
        step[free] = np.linalg.solve(self.gram[free[:, None], free], (self.gradient - self.gram @ step)[free])
        return step


def term_costs(model: RingdownModel, count: float) -> Float[np.ndarray, " parameters"]:
    """What each parameter costs if it is free, in a fit to `count` samples. Those that every mode has cost nothing."""
    costs = model.values.shaped(np.full(len(model.values.flat()), parameter_penalty(count)))
    costs.baseline[0] = 0
    costs.amplitude[:] = 0
    costs.phase[:] = 0
    costs.frequency[:, 0] = 0
    costs.frequency[:, 1::2] += _UNUSUAL
    costs.frequency[:, 3:] += _UNUSUAL
    costs.damping[:, np.arange(len(laws.DAMPING_TERMS)) != laws.VISCOUS] += _UNUSUAL
    return costs.flat()


def with_better_terms(fit: RingdownFit, options: FitOptions, floor: float) -> RingdownModel | None:
    """The model with other terms, a Gauss-Newton step from `fit`, if that promises a shorter description."""
    model = fit.model
    values = model.values.flat()
    was_free = model.is_free.flat()
    index = model.values.shaped(np.arange(len(values)))
    groups = list(_groups(fit, index, options, floor))
    wanted = was_free.copy()
    for group in groups:
        wanted[group.parameters] = True
    linear = _linearised(fit, wanted)
    costs = term_costs(model, len(fit.residuals))

    is_free = was_free
    best_values = values
    for group in groups:
        masks = np.tile(is_free, (1 + len(group.choices), 1))  # The first is the present choice.
        masks[1:, group.parameters] = group.choices
        steps = np.array([linear.step(values, was_free, mask) for mask in masks])
        lengths = spectrum_length(linear.residuals - steps @ linear.columns, floor) + masks @ costs
        moved = np.tile(values, (len(masks), 1))
        moved[:, wanted] += steps / linear.norms
        moved[was_free & ~masks] = 0
        lengths[1:] += np.where(_is_allowed(index, masks, moved, options), _MIN_GAIN, np.inf)[1:]
        if lengths.argmin():
            is_free = masks[lengths.argmin()]
            best_values = moved[lengths.argmin()]
    if is_free is was_free:
        return None
    return model._replace(values=model.values.shaped(best_values), is_free=model.values.shaped(is_free))


def _groups(fit: RingdownFit, index: Oscillators, options: FitOptions, floor: float) -> Iterator[_Group]:
    if options.trend is None:
        yield _Group(index.baseline, np.tri(len(index.baseline), dtype=bool))
    if len(index.level) > 1:
        yield _Group(index.level[1:], np.repeat([[False], [True]], len(index.level) - 1, axis=1))
    for mode in range(fit.model.mode_count):
        yield _Group(index.damping[mode], _subsets(len(laws.DAMPING_TERMS)))
        if fit.model.is_free.frequency[mode, 0] and fit.model.is_free.damping[mode].any():
            powers = np.arange(1, laws.FREQUENCY_TERMS)
            yield _Group(index.frequency[mode, 1:], np.array([np.isin(powers, each) for each in laws.BACKBONES]))
        for order in _likely_orders(fit, mode, floor):
            kinds = 2 if laws.HARMONIC_ORDERS[order] else 1  # A cosine and a sine, or a shift of the centre.
            choices = np.repeat(_subsets(laws.HARMONIC_POWERS), kinds, axis=1)
            yield _Group(index.harmonics[mode, order, :, :kinds].ravel(), choices)


def _subsets(size: int) -> Bool[np.ndarray, "subsets size"]:
    return np.array(list(itertools.product([False, True], repeat=size)))


def _likely_orders(fit: RingdownFit, mode: int, floor: float) -> Int[np.ndarray, " orders"]:
    """The harmonics that a mode has, and those of which one term would gain its penalty in white noise."""
    here = motion(fit.model.values, mode, fit.samples.stretch, fit.samples.tau)
    envelopes = fit.samples.part.weights * np.cumprod([here.path.amplitude] * laws.HARMONIC_POWERS, axis=0)
    turn = np.exp(0.5j * here.phase)
    waves = np.array([harmonic_wave(turn, order) for order in range(len(laws.HARMONIC_ORDERS))])
    gains = 2 * power(waves @ (envelopes * fit.residuals).T) / (np.sum(envelopes**2, axis=1) + TINY)
    is_likely = gains.max(axis=1) > 2 * parameter_penalty(len(fit.residuals)) * floor
    return np.flatnonzero(is_likely | fit.model.is_free.harmonics[mode].any(axis=(1, 2)))


def _linearised(fit: RingdownFit, wanted: Mask) -> _Linearised:
    columns = cosine_transform(fit.jacobian(fit.model.values.shaped(wanted)))
    norms = np.linalg.norm(columns, axis=1) + TINY
    columns /= norms[:, None]
    residuals = cosine_transform(fit.residuals)
    gram = columns @ columns.T + _RIDGE * np.eye(len(columns))
    return _Linearised(wanted, columns, norms, residuals, gram, columns @ residuals)


def _is_allowed(
    index: Oscillators, masks: Bool[np.ndarray, "choices parameters"], moved: np.ndarray, options: FitOptions
) -> Bool[np.ndarray, " choices"]:
    """Damping must be positive, and only a mode whose amplitude changes has a backbone."""
    has_term = masks[:, index.damping]
    is_positive = (moved[:, index.damping] > 0) | ~has_term
    needs_damping = masks[:, index.frequency[:, 1:]].any(axis=-1) | bool(options.damped)
    lacks_damping = needs_damping & ~has_term.any(axis=-1)
    return np.all(is_positive, axis=(1, 2)) & ~np.any(lacks_damping, axis=1)
