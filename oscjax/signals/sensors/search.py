"""The moves by which the modes, the trend and the onset of several sensors are chosen."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.numerics.periodogram import power
from oscjax.optimize.covariance import inverse_root
from oscjax.signals.inputs import Unfittable
from oscjax.signals.model import Mode, SignalModel
from oscjax.signals.multichannel.candidates import (
    FINAL,
    Candidate,
    even_weighting,
    fitted,
    project,
    refitted,
    refitted_if_promising,
)
from oscjax.signals.multichannel.stepwise import is_better, stepwise
from oscjax.signals.options import MAX_CHOSEN_MODES, FitOptions
from oscjax.signals.penalties import parameter_penalty
from oscjax.signals.sensors.evidence import is_evident
from oscjax.signals.sensors.model import SharedModel
from oscjax.signals.sensors.onsets import with_best_onset, with_first_onset
from oscjax.signals.sensors.proposals import Residuals, best_proposal, pencil_modes, rivals
from oscjax.signals.sensors.recording import Recording
from oscjax.signals.sensors.ringdown_search import RingdownFit, best_ringdown
from oscjax.signals.spectrum import PeriodogramCache

Fit: TypeAlias = Candidate[SharedModel]

_SLOW_CYCLES = 1.5  # A slower mode may be a trend or a plain exponential.
_TREND_FOR_SLOW_MODE = 3  # The further degrees that are tried in its place.
_WEAKEST_TRIED = 2  # Modes whose removal is tried. The next round tries the next.
_OVERLAPS_OF_RINGDOWN = 2  # Pairs of modes. One pair may well be a doublet.
_SHARE_TO_GO_ON = 0.3  # Of its penalty. Until the last mode is in, the leakage of the others hides part of a gain.
_ALIAS_MARGIN = 9.0  # In χ²: three standard deviations.
_SAME_PEAK = 0.5  # Cycles. Frequencies that differ by less are one peak.


class Selected(NamedTuple):
    """The fit, and for each of its modes another frequency that fits as well, or NaN."""

    best: Fit
    aliases: Float[np.ndarray, " modes"]


def select_model(recording: Recording, *, seeks_ringdown: bool) -> Selected | RingdownFit:
    """Raises `Unfittable` if the samples cannot determine what the options ask for.

    A sum of modes takes many of them, and seconds, to imitate a ringdown. So that is sought once a few overlap.
    """
    options = recording.options
    moves = _Moves(options, PeriodogramCache(recording.axis))
    best = _first_fit(recording)
    may_ring_down = seeks_ringdown and options.may_vary and not options.frequencies
    first_moves = dataclasses.replace(moves, max_overlaps=_OVERLAPS_OF_RINGDOWN) if may_ring_down else moves
    best = stepwise(best, first_moves)
    if may_ring_down and _is_doubtful(best):
        ringdown = best_ringdown(best)
        if ringdown:
            return ringdown
        if _overlap_count(best.model) >= _OVERLAPS_OF_RINGDOWN or moves.lacking(best.model):
            best = stepwise(best, moves)
    for start in moves.from_pencil(best):
        if start and is_better(start, best, moves):
            best = stepwise(start, moves)
    best = _with_growths_as_exponentials(best)
    if options.modes is None and best.noise.serial.gain:
        best = _with_evident_modes(best, moves)
    if moves.lacking(best.model):
        raise Unfittable(f"These samples cannot hold {options.modes} distinct modes. Lower modes.")
    aliases = [moves.alias(best, index) for index in range(best.model.mode_count)]
    return Selected(fitted(best.reweighted, FINAL), np.array(aliases))


def _first_fit(recording: Recording) -> Fit:
    """That of the baseline and the fixed frequencies."""
    options = recording.options
    span = recording.times.span
    fixed = tuple(Mode(frequency * span, damped=options.may_decay, fixed=True) for frequency in options.frequencies)
    model = SharedModel(recording, SignalModel(fixed, options.trend or 0))
    if model.parameter_count >= recording.channels.size:
        raise Unfittable("There are too few samples for this fit. Give more, or lower trend or fix fewer frequencies.")
    _require_distinct_terms(model.changed(modes=tuple(mode.steady() for mode in fixed)))
    if options.onset:
        model = with_first_onset(model)
    return fitted(project(model, even_weighting(recording.channels)))


def _with_growths_as_exponentials(best: Fit) -> Fit:
    """With a plain exponential for each growing mode whose frequency has sunk to the bottom of the default band.

    Such a mode follows a misfit of the last few samples. Its frequency and its amplitude are then undetermined.
    """
    recording = best.model.recording
    if recording.is_complex or recording.options.frequency_range:
        return best
    for index, mode in enumerate(best.model.form.modes):
        if mode.has_free_frequency and mode.decay < 0 and mode.frequency <= recording.band[0]:
            form = best.model.form.replacing_mode(index, mode._replace(frequency=0.0, cosine_only=True))
            best = refitted(best.model.with_form(form), best) or best
    return best


def _with_evident_modes(best: Fit, moves: "_Moves") -> Fit:
    """A second look in correlated noise: without the modes that it explains, or with one where there was none."""
    if not best.model.mode_count:
        larger = next((fit for fit in moves.additions(best) if fit and fit.model.mode_count), None)
        return larger if larger and is_evident(larger, best) else best
    while True:
        model = best.model
        free = [index for index in np.argsort(_energies(best)).tolist() if not model.form.modes[index].fixed]
        fits = (refitted(model.with_form(model.form.without_mode(index)), best) for index in free[:_WEAKEST_TRIED])
        smaller = next((fit for fit in fits if fit and not is_evident(best, fit)), None)
        if smaller is None:
            return best
        best = smaller


def _is_doubtful(fit: Fit) -> bool:
    """Whether it has modes that overlap, or leaves structure in the residuals."""
    return bool(fit.noise.serial.gain or _overlap_count(fit.model))


def _overlap_count(model: SharedModel) -> int:
    return sum(distance < 1 for distance, _ in _overlaps(model.form.modes, list(range(model.mode_count))))


def _require_distinct_terms(model: SharedModel) -> None:
    basis = model.basis[0]
    if model.form.modes and np.linalg.matrix_rank(basis, rtol=np.sqrt(np.finfo(float).eps)) < len(basis):
        raise Unfittable(
            "These times cannot tell the model's terms apart: a fixed frequency may be an alias of another, of 0, or "
            "of half the sampling rate. Change frequencies."
        )


@dataclasses.dataclass(frozen=True)
class _Moves:
    options: FitOptions
    spectra: PeriodogramCache
    max_overlaps: float = np.inf

    @property
    def max_modes(self) -> int:
        return MAX_CHOSEN_MODES if self.options.modes is None else self.options.modes

    def lacking(self, model: SharedModel) -> int:
        return max((self.options.modes or 0) - len(model.form.modes), 0)

    def additions(self, candidate: Fit) -> Iterator[Fit | None]:
        model = candidate.model
        if len(model.form.modes) >= self.max_modes or _overlap_count(model) >= self.max_overlaps:
            return
        for view, residuals in _views(candidate):
            net_gain, mode = best_proposal(model, residuals, self.spectra)
            if view == "innovations" and net_gain < -model.mode_penalty(mode) / 2 and not self.lacking(model):
                return
            refit = refitted if view == "innovations" or self.lacking(model) else refitted_if_promising
            larger = refit(model.with_form(model.form.with_mode(mode)), candidate)
            if larger and larger.score > candidate.score:  # A weak mode may earn its place only if it is steady.
                larger = min([larger, *filter(None, self._steadied(larger))], key=lambda fit: fit.score)
            is_in_doubt = candidate.noise.serial.gain and not self.lacking(model)
            if larger and is_in_doubt and not is_evident(larger, candidate, _SHARE_TO_GO_ON):
                larger = None
            trend = self._with_better_trend(candidate, net_gain) if view == "sensors" else None
            yield from sorted(filter(None, [larger, trend]), key=lambda fit: fit.score)

    def _with_better_trend(self, candidate: Fit, net_gain_to_beat: float) -> Fit | None:
        model = candidate.model
        degree = model.form.degree
        if self.options.trend is not None:
            return None
        gains = power(candidate.noise.whitened @ model.recording.trends[:, degree + 1 :]).sum(axis=0)
        net_gains = np.cumsum(model.channels.parts * gains - model.term_penalty)
        if not net_gains.size or net_gains.max() < max(net_gain_to_beat, 0):
            return None
        return refitted(model.changed(degree=degree + 1 + int(net_gains.argmax())), candidate)

    def revisions(self, candidate: Fit) -> Iterator[Fit | None]:
        yield from self._with_other_onset(candidate)
        yield from self._with_fewer_modes(candidate)
        yield from self._steadied(candidate)
        yield from self._damped(candidate)
        yield from self._with_other_baseline(candidate)
        for index in range(len(candidate.model.form.modes)):
            yield from self._with_rival_frequency(candidate, index)

    def _with_other_onset(self, candidate: Fit) -> Iterator[Fit | None]:
        model = candidate.model
        if model.form.onset:
            moved = with_best_onset(candidate)
            if (moved.form.onset, moved.strike) != (model.form.onset, model.strike):
                yield refitted(moved, candidate)
            yield refitted_if_promising(SharedModel(model.recording, model.form._replace(onset=0)), candidate)

    def _with_fewer_modes(self, candidate: Fit) -> Iterator[Fit | None]:
        """Without a weak mode, or with the two that overlap most made one."""
        model = candidate.model
        modes = model.form.modes
        if self.options.modes is not None:
            return
        energies = _energies(candidate)
        free = [index for index in np.argsort(energies).tolist() if not modes[index].fixed]
        for index in free[:_WEAKEST_TRIED]:
            yield refitted_if_promising(model.with_form(model.form.without_mode(index)), candidate)
        distance, weaker = min(_overlaps(modes, free), default=(np.inf, 0))
        if distance < 1:
            yield refitted(model.with_form(model.form.without_mode(weaker)), candidate)

    def _steadied(self, candidate: Fit) -> Iterator[Fit | None]:
        """Without each decay that Wald's test doubts."""
        model = candidate.model
        damped = [index for index, mode in enumerate(model.form.modes) if mode.damped]
        if self.options.damped is not None or not damped:
            return
        root = inverse_root(model.channels.parts * candidate.reweighted.normal_equations.matrix)
        variances = np.sum(root[-len(damped) :] ** 2, axis=1)
        limit = candidate.doubt * parameter_penalty(model.channels.size)
        for index, variance in zip(damped, variances, strict=True):
            mode = model.form.modes[index]
            if mode.decay**2 <= limit * variance and not mode.cosine_only:
                yield refitted(model.with_form(model.form.replacing_mode(index, mode.steady())), candidate)

    def _damped(self, candidate: Fit) -> Iterator[Fit | None]:
        model = candidate.model
        for index, mode in enumerate(model.form.modes):
            if self.options.may_decay and not mode.damped:
                form = model.form.replacing_mode(index, mode._replace(damped=True))
                yield refitted_if_promising(model.with_form(form), candidate)

    def _with_other_baseline(self, candidate: Fit) -> Iterator[Fit | None]:
        """With another degree of the trend, or with a slow mode as a plain exponential or as more trend."""
        model = candidate.model
        form = model.form
        degrees = range(self.options.max_degree + 1) if self.options.trend is None else range(0)
        for degree in (form.degree - 1, form.degree + 1, form.degree + 2):
            if degree in degrees:
                yield refitted_if_promising(model.changed(degree=degree), candidate)
        for index, mode in enumerate(form.modes):
            if mode.fixed or abs(mode.frequency) > _SLOW_CYCLES + abs(mode.decay) / (2 * np.pi):
                continue
            may_be_exponential = not (model.recording.is_complex or self.options.frequency_range or mode.cosine_only)
            if may_be_exponential and self.options.may_decay:
                exponential = Mode(0.0, mode.decay or 1.0, damped=True, cosine_only=True)
                yield refitted(model.with_form(form.replacing_mode(index, exponential)), candidate)
            for degree in degrees[form.degree + 1 :][:_TREND_FOR_SLOW_MODE] if self.options.modes is None else ():
                simpler = form.without_mode(index)._replace(degree=degree)
                yield refitted_if_promising(model.with_form(simpler), candidate)

    def _with_rival_frequency(self, candidate: Fit, index: int) -> Iterator[Fit | None]:
        """With one mode moved to each other peak of its own periodogram, where the times allow aliases."""
        model = candidate.model
        mode = model.form.modes[index]
        if model.recording.times.alias_free or not mode.has_free_frequency:
            return
        projection = candidate.reweighted
        with_mode = projection.residuals + model.contribution(projection.coefficients, index) * projection.weights
        for rival in rivals(model, projection.weighting.mixing @ with_mode, self.spectra, mode.decay):
            if abs(rival.frequency - mode.frequency) > _SAME_PEAK + abs(mode.decay) / (2 * np.pi):
                form = model.form.replacing_mode(index, mode._replace(frequency=rival.frequency))
                yield refitted(model.with_form(form), candidate)

    def alias(self, best: Fit, index: int) -> float:
        """Another frequency for one mode that fits about as well, or NaN."""
        frequency = best.model.form.modes[index].frequency
        for rival in sorted(filter(None, self._with_rival_frequency(best, index)), key=lambda fit: fit.score):
            other = rival.model.form.modes[index].frequency
            if rival.score < best.score + _ALIAS_MARGIN and abs(other - frequency) > _SAME_PEAK:
                return other
        return np.nan

    def from_pencil(self, best: Fit) -> Iterator[Fit | None]:
        """Fresh starts, where the samples are even and `best` leaves structure or has overlapping modes."""
        model = best.model
        modes = model.form.modes
        times = model.recording.times
        is_even = times.steps == len(times.x) - 1 and model.channels.is_present.all()
        if not (modes and is_even and _is_doubtful(best)) or self.options.frequencies:
            return
        ringing = sum(model.contribution(best.projection.coefficients, index) for index in range(len(modes)))
        for found in pencil_modes(model, ringing + best.projection.misfit()):
            if 0 < len(found) <= self.max_modes:
                yield refitted_if_promising(model.changed(modes=found), best)


def _views(candidate: Fit) -> Iterator[tuple[str, Residuals]]:
    """The residuals as they are; less the noise that the sensors share; and less what their past predicts.

    A strong mode shows in the first. A weak one may show only in the others, in which the strong ones count as noise.
    """
    noise = candidate.noise
    if not noise.weighting.factors:
        yield "sensors", noise.whitened
    else:
        projection = candidate.reweighted
        deviations = np.sqrt(power(projection.residuals).mean(axis=1)) + candidate.model.channels.floors
        yield "sensors", projection.residuals / deviations[:, None]
        yield "whitened", noise.whitened
    if noise.serial.gain:
        yield "innovations", noise.serial.innovations(noise.whitened)


def _energies(candidate: Fit) -> Float[np.ndarray, " modes"]:
    """Each mode's χ² by itself."""
    projection = candidate.reweighted
    model = projection.model
    parts = (model.contribution(projection.coefficients, index) for index in range(len(model.form.modes)))
    return np.array([power(projection.weighting.mixing @ (part * projection.weights)).sum() for part in parts])


def _overlaps(modes: tuple[Mode, ...], indices: list[int]) -> Iterator[tuple[float, int]]:
    """For each pair, their distance in units of their widths together, and the one that comes first in `indices`."""
    for place, first in enumerate(indices):
        for second in indices[place + 1 :]:
            widths = 1 + (abs(modes[first].decay) + abs(modes[second].decay)) / (2 * np.pi)
            yield abs(modes[first].frequency - modes[second].frequency) / widths, first
