"""The moves by which a sweep's lines, their shape, its background and its delay are chosen."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from oscjax.numerics.periodogram import power
from oscjax.signals.inputs import Unfittable
from oscjax.signals.multichannel.candidates import (
    Candidate,
    even_weighting,
    fitted,
    project,
    refitted,
    refitted_if_promising,
)
from oscjax.signals.multichannel.stepwise import stepwise
from oscjax.signals.resonance.lines import GAUSSIAN, LORENTZIAN, ORDERS
from oscjax.signals.resonance.model import BROAD_HALF_WIDTH, Form, ResonanceModel, background_model
from oscjax.signals.resonance.proposals import (
    Proposal,
    line_proposals,
    ripple_proposal,
    with_best_delays,
    with_delays_of_phase,
)
from oscjax.signals.resonance.sweep import MAX_CHOSEN_DEGREE, MAX_CHOSEN_RESONANCES, Sweep

Fit: TypeAlias = Candidate[ResonanceModel]

_MAX_BACKGROUND_LINES = 4  # Beyond the resonances: lines that peak outside the sweep.
_WEAKEST_TRIED = 2  # Lines whose removal is tried. The next round tries the next.
_DEGREES_FOR_BROAD_LINE = 3  # The further degrees that are tried in its place.
_MAX_RIPPLES = 4
_MAX_RIPPLE = 0.3  # Relative to the response. A larger echo makes resonances of its own.
_MIN_RIPPLE_SHARE = 0.8  # Of the gain of the best line. A ripple is tried only if it promises as much.
_MIN_PROMISED_SHARE = 0.4  # Of a line's penalty. A filter that is blind to the other terms may miss so much of a gain.


def select_model(sweep: Sweep) -> Fit:
    """The best model for one reading of the values."""
    moves = Moves(sweep)
    degree = sweep.options.background
    model = background_model(sweep, 0 if degree is None or degree < 0 else degree)
    if sweep.options.delay:
        model = with_delays_of_phase(model)
    if model.parameter_count >= sweep.channels.size:
        raise Unfittable("There are too few samples for this background. Lower its degree.")
    return stepwise(fitted(project(model, even_weighting(sweep.channels))), moves)


def _changed(candidate: Fit, poles: np.ndarray | None = None, **form: Any) -> ResonanceModel:
    return candidate.model.changed(candidate.reweighted, poles, **form)


def _best_first(candidates: Iterable[Fit | None]) -> list[Fit]:
    return sorted(filter(None, candidates), key=lambda candidate: candidate.score)


@dataclasses.dataclass(frozen=True)
class Moves:
    sweep: Sweep

    @property
    def is_complex(self) -> bool:
        return self.sweep.scale == "complex"

    @property
    def may_change_delay(self) -> bool:
        return self.is_complex and self.sweep.options.delay is not False

    @property
    def may_be_raised(self) -> bool:
        """A constant is added to the magnitudes only in the place of a background, which it would all but repeat."""
        return self.sweep.scale == "linear" and self.sweep.options.background is None

    @property
    def degrees(self) -> range:
        """Those that the background may have."""
        given = self.sweep.options.background
        return range(-1, MAX_CHOSEN_DEGREE + 1) if given is None else range(given, given + 1)

    def lacking(self, model: ResonanceModel) -> int:
        """Too many resonances count as too few do, and so does a background that was not asked for."""
        wanted = self.sweep.options.modes
        has_wrong_background = model.form.degree not in self.degrees and model.count > 0
        return (0 if wanted is None else abs(wanted - int(model.is_resonant.sum()))) + has_wrong_background

    def additions(self, candidate: Fit) -> Iterator[Fit | None]:
        model = candidate.model
        most = self.sweep.options.modes or MAX_CHOSEN_RESONANCES
        has_room = model.is_resonant.sum() < most and model.count < most + _MAX_BACKGROUND_LINES
        if self.is_complex and not model.count:
            yield from self._first_lines(candidate)
        for index, proposal in enumerate(self._proposals(candidate)):
            larger = self._with_line(candidate, proposal) if has_room else None
            rippled = None if index else self._with_ripple(candidate, proposal)
            yield from _best_first([larger, rippled, self._with_glitch(candidate, proposal)])
        if has_room and candidate.noise.serial.gain:
            yield from self._with_split_line(candidate)

    def _proposals(self, candidate: Fit) -> Iterator[Proposal]:
        """The line that explains most; that which does so beside noise that the sensors share; and the sharpest."""
        model = candidate.model
        projection = candidate.reweighted
        mixings = [projection.weighting.mixing]
        if projection.weighting.factors:
            mixings.insert(0, np.diag((power(projection.residuals).mean(axis=1) + model.channels.floors**2) ** -0.5))
        least_gain = _MIN_PROMISED_SHARE * min(model.line_penalty, model.channels.size)
        tried = []
        for mixing in mixings:
            proposals = line_proposals(projection, mixing, model.form.sign)
            chosen = [max(proposals, key=lambda proposal: proposal.gain)]
            if candidate.noise.serial.gain:
                chosen.append(max(proposals, key=lambda proposal: proposal.contrast))
            for proposal in chosen:
                is_promising = max(proposal.gain, proposal.contrast) > least_gain
                if (is_promising or self.lacking(model)) and proposal.pole.tolist() not in tried:
                    tried.append(proposal.pole.tolist())
                    yield proposal

    def _with_line(self, candidate: Fit, proposal: Proposal) -> Fit | None:
        model = candidate.model
        degree = model.form.degree if model.count else max(self.degrees[0], min(model.form.degree, self.degrees[-1]))
        larger = _changed(candidate, np.hstack([model.poles, proposal.pole]), degree=degree)
        is_needed = self.lacking(model) or candidate.noise.serial.gain
        return self._tuned((refitted if is_needed else refitted_if_promising)(larger, candidate))

    def _first_lines(self, candidate: Fit) -> list[Fit]:
        """For complex values, the first line also settles which way the phase turns, and whether there is a delay.

        Once one start has left white residuals, the others are refined only if they promise to beat it.
        """
        weighting = candidate.noise.weighting
        fits: list[Fit] = []
        for start in sorted(self._first_starts(candidate), key=lambda start: project(start, weighting).cost):
            is_settled = fits and not fits[0].noise.serial.gain
            found = refitted_if_promising(start, fits[0]) if is_settled else refitted(start, candidate)
            fits = _best_first([*fits, self._tuned(found)])
        return fits

    def _first_starts(self, candidate: Fit) -> Iterator[ResonanceModel]:
        model = candidate.model
        weighting = candidate.noise.weighting
        backgrounds = [] if self.sweep.options.delay else [_changed(candidate, delayed=False)]
        if self.may_change_delay:
            backgrounds.append(with_delays_of_phase(model))
        for background in backgrounds:
            projection = project(background, weighting)
            starts = []
            for sign in (1, -1):
                best = max(line_proposals(projection, weighting.mixing, sign), key=lambda proposal: proposal.gain)
                start = background.changed(None, best.pole, sign=sign, degree=min(model.form.degree, self.degrees[-1]))
                starts.append(with_best_delays(start, projection.weights) if start.form.delayed else start)
            if background.form.delayed:  # A delay can make up for the wrong sign at first.
                yield from starts
            else:
                yield min(starts, key=lambda start: project(start, weighting).cost)

    def _tuned(self, candidate: Fit | None) -> Fit | None:
        """With the best shape of line. A wrong one would call for further lines to make up for it."""
        if candidate is None:
            return None
        form = candidate.model.form
        variants: list[dict[str, Any]] = []
        if not (self.is_complex or form.asymmetric):
            variants.append({"asymmetric": True})
        if self.may_be_raised and not form.raised and candidate.noise.serial.gain:
            variants.append({"degree": -1, "raised": True})
        if form.shape == GAUSSIAN:
            variants.append({"shape": LORENTZIAN})
        elif not self.is_complex and candidate.noise.serial.gain:
            variants.append({"shape": GAUSSIAN, "asymmetric": False})
        others = [refitted_if_promising(_changed(candidate, **changes), candidate) for changes in variants]
        candidate = _best_first([candidate, *others])[0]
        return _best_first([candidate, *self._with_other_shapes(candidate)])[0]

    def _with_ripple(self, candidate: Fit, rival: Proposal) -> Fit | None:
        """With one more standing wave, whose crests and troughs would otherwise each pass for a resonance."""
        model = candidate.model
        if model.ripples.shape[1] >= _MAX_RIPPLES or model.form.degree < 0 or self.lacking(model):
            return None
        gain, ripple = ripple_proposal(candidate.reweighted)
        if gain < _MIN_RIPPLE_SHARE * rival.gain or abs(ripple[..., 1:]).max() > _MAX_RIPPLE:
            return None
        larger = dataclasses.replace(model, ripples=np.concatenate([model.ripples, ripple], axis=1))
        return refitted(larger, candidate)

    def _with_fewer_ripples(self, candidate: Fit) -> Iterator[Fit | None]:
        model = candidate.model
        for index in range(model.ripples.shape[1]):
            smaller = dataclasses.replace(model, ripples=np.delete(model.ripples, index, axis=1))
            yield refitted_if_promising(smaller, candidate)

    def _with_glitch(self, candidate: Fit, proposal: Proposal) -> Fit | None:
        glitches = candidate.model.form.glitches
        if not (self.sweep.options.robust and proposal.is_narrowest):
            return None
        worst = int(power(candidate.noise.whitened).sum(axis=0).argmax())
        return refitted_if_promising(_changed(candidate, glitches=(*glitches, worst)), candidate)

    def _with_split_line(self, candidate: Fit) -> Iterator[Fit | None]:
        """With the line under which most is left made two, as a doublet closer than its width would be."""
        model = candidate.model
        if model.count:
            overlaps = model.lines.powers()[0].clip(max=1)
            line = int(np.argmax(overlaps @ power(candidate.noise.whitened).sum(axis=0) / overlaps.sum(axis=1)))
            position, log_half_width = model.poles[:, line]
            pair = [position + np.exp(log_half_width) * np.array([-0.5, 0.5]), [log_half_width + np.log(0.75)] * 2]
            yield refitted(_changed(candidate, np.hstack([np.delete(model.poles, line, axis=1), pair])), candidate)

    def revisions(self, candidate: Fit) -> Iterator[Fit | None]:
        model = candidate.model
        yield from self._with_fewer_lines(candidate)
        yield from self._with_fewer_ripples(candidate)
        for changes in (*self.simplifications(model), *self.extensions(model)):
            yield refitted_if_promising(_changed(candidate, **changes), candidate)
        if not model.count:
            return
        if model.form.degree + 2 in self.degrees and not model.form.raised:
            yield refitted_if_promising(_changed(candidate, degree=model.form.degree + 2), candidate)
        yield from self._reshaped(candidate)
        yield from self._with_plain_background(candidate)

    def simplifications(self, model: ResonanceModel) -> Iterator[dict[str, Any]]:
        form = model.form
        if form.degree - 1 in self.degrees and (form.degree or model.count):
            yield {"degree": form.degree - 1}
        if form.delayed and self.sweep.options.delay is None:
            yield {"delayed": False}
        yield from ({name: False} for name in ("asymmetric", "raised") if getattr(form, name))
        for glitch in form.glitches:
            yield {"glitches": tuple(other for other in form.glitches if other != glitch)}

    def extensions(self, model: ResonanceModel) -> Iterator[dict[str, Any]]:
        """The changes of form that add one kind of term."""
        form = model.form
        if form.degree + 1 in self.degrees and not form.raised:
            yield {"degree": form.degree + 1}
        if self.may_change_delay and not form.delayed:
            yield {"delayed": True}
        if model.count and not self.is_complex and not form.asymmetric:
            yield {"asymmetric": True}
        if self.may_be_raised and form.degree < 0 and not form.raised:
            yield {"raised": True}

    def _with_fewer_lines(self, candidate: Fit) -> Iterator[Fit | None]:
        """Without a weak line or one of the background, or with the two that overlap most made one."""
        projection = candidate.reweighted
        model = projection.model
        parts = (model.contribution(projection.coefficients, line) for line in range(model.count))
        energies = np.array([power(projection.weighting.mixing @ (part * projection.weights)).sum() for part in parts])
        positions, half_widths = model.poles[0], np.exp(model.poles[1])
        overlaps = abs(positions - positions[:, None]) < half_widths + half_widths[:, None]
        is_doubtful = (overlaps & (energies > energies[:, None])).any(axis=1) | ~model.is_resonant
        for rank, line in enumerate(np.argsort(energies).tolist()):
            if rank < _WEAKEST_TRIED or is_doubtful[line]:
                degree = model.form.degree if model.count > 1 else max(model.form.degree, 0)
                smaller = _changed(candidate, np.delete(model.poles, line, axis=1), degree=degree)
                yield (refitted if is_doubtful[line] else refitted_if_promising)(smaller, candidate)
            yield from self._with_line_replaced(candidate, line)

    def _with_line_replaced(self, candidate: Fit, line: int) -> Iterator[Fit | None]:
        """A very narrow line by a glitch, and a broad one by more background."""
        model = candidate.model
        form = model.form
        others = np.delete(model.poles, line, axis=1)
        position, log_half_width = model.poles[:, line]
        if model.is_unresolved[line] and self.sweep.options.robust:
            glitches = (*form.glitches, int(abs(self.sweep.u - position).argmin()))
            yield refitted(_changed(candidate, others, glitches=glitches, degree=self._with_constant(form)), candidate)
        if log_half_width > np.log(BROAD_HALF_WIDTH) or not model.is_resonant[line]:
            for degree in range(form.degree + 1, form.degree + 1 + _DEGREES_FOR_BROAD_LINE):
                if degree in self.degrees:
                    yield refitted_if_promising(_changed(candidate, others, degree=degree, raised=False), candidate)

    def _with_constant(self, form: Form) -> int:
        """The degree of a background that has at least a constant, if the caller allows one."""
        return min(max(form.degree, 0), self.degrees[-1])

    def _with_other_shapes(self, candidate: Fit, poles: np.ndarray | None = None, **form: Any) -> Iterator[Fit | None]:
        """They differ by about 1 / Q of a line's height, which the noise may hide."""
        model = candidate.model
        projection = candidate.reweighted
        signal = np.linalg.norm(projection.weighting.mixing @ (model.channels.values * projection.weights))
        difference = signal * np.exp(model.poles[1].max() / 2)
        if 1 <= self.sweep.carrier < difference and (model.poles[0] + self.sweep.carrier > 0).all():
            for shape in ORDERS:
                if shape != model.form.shape:
                    yield refitted_if_promising(_changed(candidate, poles, shape=shape, **form), candidate)

    def _reshaped(self, candidate: Fit) -> Iterator[Fit | None]:
        """With another shape, and without the background or the broad lines that may have made up for a wrong one."""
        model = candidate.model
        yield from self._with_other_shapes(candidate)
        is_sharp = model.is_sharp
        highest = model.form.degree - 1 if is_sharp.all() else max(model.form.degree, 1)
        for degree in self.degrees if is_sharp.any() else ():
            if degree <= min(highest, _DEGREES_FOR_BROAD_LINE):
                yield from self._with_other_shapes(candidate, model.poles[:, is_sharp], degree=degree, raised=False)

    def _with_plain_background(self, candidate: Fit) -> Iterator[Fit | None]:
        """The terms beside the resonances may only make up for a wrong delay, sign or shape."""
        model = candidate.model
        is_plain = model.form.degree <= max(self.degrees[0], 0) and model.is_sharp.all()
        if model.is_sharp.any() and (candidate.noise.serial.gain or not is_plain):
            yield from self.fresh_starts(candidate, model.poles[:, model.is_sharp])

    def fresh_starts(self, candidate: Fit, poles: np.ndarray) -> Iterator[Fit | None]:
        """These lines on the plainest background, with either sign, with the best delay and without one."""
        plain = _changed(candidate, poles, degree=self._with_constant(Form(degree=self.degrees[0])), raised=False)
        starts = [plain]
        if self.is_complex:
            starts.append(plain.changed(None, sign=-plain.form.sign))
        if self.is_complex and self.degrees[0] < plain.form.degree:  # A background that is absent misleads the delay.
            starts += [start.changed(None, degree=-1) for start in starts]
        for start in starts:
            if self.may_change_delay:
                yield self._tuned(refitted(with_best_delays(start, candidate.reweighted.weights), candidate))
            if not self.sweep.options.delay and start.form.degree == plain.form.degree:
                yield self._tuned(refitted(start.changed(candidate.reweighted, delayed=False), candidate))
