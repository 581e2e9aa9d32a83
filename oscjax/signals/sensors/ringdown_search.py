"""One oscillator as one mode, for several sensors or complex samples.

The search for a single signal's ringdown finds the stretches and the laws in the clearest sensor. They are then fitted
to all sensors together, with any harmonics, trend and modes that the others show.
"""

import dataclasses
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY
from oscjax.numerics.periodogram import power
from oscjax.signals.full_search import fit_signal
from oscjax.signals.inputs import RawSignal, Unfittable
from oscjax.signals.model import SignalModel
from oscjax.signals.multichannel.candidates import (
    FINAL,
    Candidate,
    even_weighting,
    fitted,
    project,
    refitted,
    refitted_if_promising,
)
from oscjax.signals.multichannel.stepwise import revised
from oscjax.signals.ringdowns import laws
from oscjax.signals.ringdowns.fields import Ringdown
from oscjax.signals.sensors.evidence import is_evident
from oscjax.signals.sensors.model import SharedModel
from oscjax.signals.sensors.motion import Motion, Term
from oscjax.signals.sensors.proposals import best_proposal
from oscjax.signals.sensors.recording import clearest_sensor
from oscjax.signals.sensors.ringdown_model import FreeRinging, RingdownModel
from oscjax.signals.spectrum import PeriodogramCache

RingdownFit: TypeAlias = Candidate[RingdownModel]

_MAX_MODES = 8  # Where the data decide. Each adds to the work of every step.
_MIN_CYCLES = 1.5  # A slower peak in the residuals is a baseline.
_FURTHER_DEGREES = 2  # Of the trend, tried in one move.


def best_ringdown(linear: Candidate[SharedModel]) -> RingdownFit | None:
    """None if the clearest sensor is a plain sum of modes, or if `linear` describes all the sensors better."""
    start = _first_model(linear)
    if start is None:
        return None
    projection = project(start, even_weighting(start.channels))
    if not np.isfinite(projection.cost):
        return None
    best = revised(fitted(projection), _Additions())
    # Close modes may pass for one nonlinear mode in one sensor, but their different shapes show in the others.
    return fitted(best.reweighted, FINAL) if best.converged and is_evident(best, linear) else None


def _first_model(linear: Candidate[SharedModel]) -> RingdownModel | None:
    recording = linear.model.recording
    found = _ringdown_of_clearest_sensor(linear)
    if found is None:
        return None
    ringdown, shift = found
    values, deviations = ringdown.values, ringdown.deviations
    motion = Motion(*(getattr(values, name).copy() for name in Motion._fields))
    motion.frequency[:, 0] -= shift
    is_free = Motion(*(getattr(deviations, name).any(axis=0) for name in Motion._fields))
    for mode, strongest in enumerate(motion.amplitude.argmax(axis=1)):  # Each sensor's own factors take their place.
        is_free.amplitude[mode, strongest] = is_free.phase[mode, strongest] = False

    part = recording.with_rows(np.flatnonzero(ringdown.is_ringing(recording.times.x)))
    ringing = FreeRinging(part, ringdown.start, motion.matrix(), is_free.matrix())
    terms = tuple(Term(mode) for mode in range(len(motion.amplitude)))
    return RingdownModel(ringing, terms, len(values.baseline) - 1, has_levels=bool(deviations.level.any()))


def _ringdown_of_clearest_sensor(linear: Candidate[SharedModel]) -> tuple[Ringdown, float] | None:
    """In the time x, and the shift of its frequencies.

    Complex samples are made real, with their strongest mode shifted to the middle of the band, far from its image.
    """
    model = linear.model
    recording = model.recording
    x = recording.times.x
    sensor = clearest_sensor(recording.channels)
    values = model.target[sensor]
    band = recording.times.band if recording.options.frequency_range else None
    shift = 0.0
    if recording.is_complex:
        values = values - linear.projection.coefficients[sensor, 0]
        unit_values = values[None] * recording.axis.weights / values.std()
        strongest = best_proposal(model, unit_values, PeriodogramCache(recording.axis)).mode
        shift = recording.times.nyquist / 2 - strongest.frequency
        values = (values * np.exp(2j * np.pi * shift * x)).real
        band = None
    weights = np.broadcast_to(recording.channels.weights, model.target.shape)[sensor]
    options = dataclasses.replace(
        recording.options, frequency_range=band, window=None, robust=False, drop_faults=False, white_noise=True
    )
    try:
        ringdown = fit_signal(RawSignal(x, values, 1 / weights), options).map(lambda field: field[0]).ringdown
    except Unfittable:
        return None
    return None if ringdown is None else (ringdown, shift)


class _Additions:
    """What the other sensors may add to the model of the clearest."""

    def lacking(self, model: RingdownModel) -> int:
        return 0

    def revisions(self, candidate: RingdownFit) -> Iterator[RingdownFit | None]:
        model = candidate.model
        options = model.recording.options
        terms = tuple(_further_terms(candidate))
        if terms:
            yield refitted(model.changed(terms=model.terms + terms), candidate)
        if options.trend is None:
            for degree in range(model.degree + 1, options.max_degree + 1)[:_FURTHER_DEGREES]:
                yield refitted_if_promising(model.changed(degree=degree), candidate)
        if options.modes is None and model.mode_count < _MAX_MODES:
            yield _with_further_mode(candidate)


def _further_terms(candidate: RingdownFit) -> Iterator[Term]:
    """For each nonlinear mode and each order, the power that gains most, if it earns its penalty.

    Terms of different orders are nearly orthogonal, so they are judged apart and added together.
    """
    projection = candidate.reweighted
    model = projection.model
    weights = projection.weights.mean(axis=0)
    whitened = projection.weighting.mixing @ projection.residuals
    present = np.concatenate([model.basis[0, : model.baseline_count], model.ringing.path.waves(model.terms)])
    orthonormal = np.linalg.qr((present * weights).T).Q
    orders = (1,) if model.recording.is_complex else (1, *laws.HARMONIC_ORDERS)
    for mode in np.flatnonzero(Motion.from_matrix(model.ringing.is_free).is_nonlinear).tolist():
        for order in orders:
            powers = np.arange(1, laws.HARMONIC_POWERS + 1) - order % 1
            terms = [Term(mode, float(order), exponent) for exponent in powers.tolist()]
            waves = model.ringing.path.waves(terms) * weights
            waves -= waves @ orthonormal.conj() @ orthonormal.T
            gains = 2 * power(whitened @ waves.conj().T).sum(axis=0) / (power(waves).sum(axis=1) + TINY)
            gains[[term in model.terms for term in terms]] = 0
            if gains.max() > model.term_penalty:
                yield terms[gains.argmax()]


def _with_further_mode(candidate: RingdownFit) -> RingdownFit | None:
    """A linear mode at the highest peak of the residuals, unless that is only the misfit of a mode that is known."""
    model = candidate.model
    ringing = model.ringing
    recording = model.recording
    spectra = PeriodogramCache(recording.axis)
    net_gain, mode = best_proposal(SharedModel(recording, SignalModel()), candidate.noise.whitened, spectra)
    if net_gain < 0 or _is_taken(model, mode.frequency) or abs(mode.frequency) < _MIN_CYCLES:
        return None

    row = np.zeros(ringing.matrix.shape[1])
    motion = Motion.from_matrix(row)
    motion.damping[laws.VISCOUS] = mode.decay
    motion.frequency[0] = mode.frequency
    motion.amplitude[:] = 1
    motion.phase[:] = 2 * np.pi * mode.frequency * ringing.starts
    is_free = Motion.from_matrix(np.zeros(len(row), bool))
    is_free.damping[laws.VISCOUS] = is_free.frequency[0] = is_free.amplitude[1:] = is_free.phase[1:] = True
    larger = dataclasses.replace(
        ringing, matrix=np.vstack([ringing.matrix, row]), is_free=np.vstack([ringing.is_free, is_free.matrix()])
    )
    found = refitted(model.changed(ringing=larger, terms=(*model.terms, Term(model.mode_count))), candidate)
    return found if found and is_evident(found, candidate) else None


def _is_taken(model: RingdownModel, frequency: float) -> bool:
    """Whether a frequency lies within the line of one of the terms, whose backbone and decay broaden it."""
    ringing = model.ringing
    motion = ringing.motion
    durations = ringing.stops - ringing.starts
    backbones: Float[np.ndarray, "modes samples"] = laws.polynomial(motion.frequency[:, None], ringing.path.amplitude)
    widths = 1 / durations.max() + abs(motion.means(durations)[1]) / np.pi
    return any(
        order * backbones[mode].min() - widths[mode] < frequency < order * backbones[mode].max() + widths[mode]
        for mode, order, _ in model.terms
    )
