"""The search under each reading of a sweep's values: real ones on each scale, and complex ones by magnitude too."""

import dataclasses
from typing import NamedTuple

import numpy as np

from oscjax.signals.multichannel.candidates import FINAL, even_weighting, fitted, project
from oscjax.signals.multichannel.stepwise import is_better, revised, stepwise
from oscjax.signals.penalties import parameter_penalty
from oscjax.signals.resonance.lines import GAUSSIAN
from oscjax.signals.resonance.model import background_model
from oscjax.signals.resonance.peaks import imitating_lines, with_one_line_for_each_peak
from oscjax.signals.resonance.search import Fit, Moves, select_model
from oscjax.signals.resonance.sweep import RawSweep, ResonanceOptions, Sweep, sweep_of


class Reading(NamedTuple):
    """The final fit, and the other scales on which the values fit about as well."""

    best: Fit
    rival_scales: tuple[str, ...]


def select_reading(raw: RawSweep, scales: list[str], options: ResonanceOptions) -> Reading:
    """The first of the `scales`, unless the same lines fit a later one clearly better."""
    best = select_model(sweep_of(raw, scales[0], options))
    if scales[0] == "complex" and _is_doubtful(best):
        best = _with_lines_of_magnitudes(best, raw)
    margin = parameter_penalty(best.model.channels.size)
    scores = {scales[0]: _score(best)}
    for scale in scales[1:] if best.model.count else ():
        sweep = sweep_of(raw, scale, options)
        # The square of a Gaussian is one too. Its width is usually meant of the values as they are.
        handicap = -margin if best.model.form.shape == GAUSSIAN and scale == "power" else margin
        other = _reread(best, sweep)
        if _score(other) - other.model.penalty + other.model.line_penalty + handicap < _score(best):
            other = revised(other, Moves(sweep))  # It needs one line, but may do without any other term.
        if _score(other) + handicap < _score(best):
            other = stepwise(other, Moves(sweep))
        if _is_doubtful(best) and (_is_doubtful(other) or _score(other) > _score(best)):
            other = min(other, select_model(sweep), key=_score)
        if _score(other) + handicap < _score(best):
            best = other
        scores[scale] = _score(other)
    rivals = [scale for scale in scores if scale != best.model.sweep.scale and scores[scale] < _score(best) + margin]
    if options.modes is None and (imitating_lines(best).any() or not best.model.is_resonant.any()):
        # A peak that falls to zero faster than any line defeats a magnitude, whose root has a cusp there.
        may_be_power = "power" in scales and best.model.sweep.scale == "linear" and best.model.count == 0
        start = select_model(sweep_of(raw, "power", options)) if may_be_power and best.noise.serial.gain else best
        single = with_one_line_for_each_peak(start)
        if single is not start or single.model.is_resonant.any() > best.model.is_resonant.any():
            return Reading(single, ())
    return Reading(fitted(best.reweighted, FINAL), tuple(rivals))


def _is_doubtful(fit: Fit) -> bool:
    """Whether the fit leaves structure, or needs terms that may only make up for a wrong reading."""
    model = fit.model
    has_structure = fit.noise.serial.gain > parameter_penalty(model.channels.size)
    has_rich_background = not model.is_sharp.all() or model.form.degree > max(model.sweep.options.background or 0, 1)
    return has_structure or has_rich_background or not fit.converged


def _score(fit: Fit) -> float:
    """In the caller's values. Noise that is even on one scale varies on another, so that is not held against it."""
    return fit.score - fit.noise.penalty + fit.model.sweep.log_jacobian


def _reread(best: Fit, sweep: Sweep) -> Fit:
    """The lines of `best`, fitted to another reading of the same real values. Decibels turn a factor into an offset."""
    form = best.model.form._replace(raised=False)
    if sweep.options.background is None:
        form = form._replace(degree=max(form.degree, 0))
    ripples = best.model.ripples * [1, 0, 0]  # Their sizes depend on the scale.
    model = dataclasses.replace(background_model(sweep, 0), ripples=ripples)
    model = model.changed(None, best.model.poles, **form._asdict())
    return fitted(project(model, even_weighting(sweep.channels)))


def _with_lines_of_magnitudes(best: Fit, raw: RawSweep) -> Fit:
    """A second search, from the lines of the magnitudes. These cannot mistake a delay for resonances."""
    sweep = best.model.sweep
    options = sweep.options._replace(delay=None, background=None)
    of_magnitudes = select_model(sweep_of(raw._replace(h=abs(raw.h)), "linear", options)).model
    if not of_magnitudes.is_resonant.any():
        return best
    moves = Moves(sweep)
    starts = filter(None, moves.fresh_starts(best, of_magnitudes.poles[:, of_magnitudes.is_resonant]))
    start = min(starts, key=lambda fit: fit.white_score, default=None)
    other = best if start is None else stepwise(start, moves)
    return other if np.isfinite(other.score) and is_better(other, best, moves) else best
