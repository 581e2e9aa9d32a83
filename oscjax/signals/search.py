"""Stepwise selection of a model: a mode or a term of the trend at a time, with each earlier choice open to revision."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from oscjax.signals.candidates import FEW_SAMPLES, Candidate
from oscjax.signals.model import SignalModel
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import frequency_penalty
from oscjax.signals.proposals import with_another_mode
from oscjax.signals.refinement import FOR_COMPARISON, Effort, refine
from oscjax.signals.revisions import revisions, with_higher_degree
from oscjax.signals.rivals import with_rival_frequency
from oscjax.signals.scaling import ScaledSignal
from oscjax.signals.spectrum import PeriodogramCache

_FOR_LONG_RECORDS = Effort(tolerance=0.1, max_steps=6)
_OVERHEAD_IN_SAMPLES = 5000  # What Python's own time for a projection is worth.
_WORK_PER_FREQUENCY = 50  # What a round of periodograms is worth.

_MIN_IMPROVEMENT = 1e-3  # In χ²: the tolerance to which models are refined.
_MIN_RELOCATION_GAIN = 1e-2  # Well above that, so that a mode cannot hop between equal aliases.
_NEAR_MISS = 6.0  # A mode that falls short by less may be hidden by further modes, so the search looks on.
_MAX_NEAR_MISSES = 2  # In a row. Each costs a round of periodograms.

# These limits on rounds only guard against cycles.
_ADDITIONS_PER_MODE = 2  # A mode may be added, dropped again, and found anew.
_REVISIONS_PER_MODE = 4
_SPARE_ROUNDS = 8  # Of adding or revising, for the trend and the onset.
_MAX_RELOCATION_ROUNDS = 3
_MAX_MOVES = 40  # Of one mode, from fringe to fringe.

_PILE = 5  # So many modes that still leave smooth residuals may be the comb of repeated strikes.
_MIN_MOVE = 0.3  # In cycles. A rival that ends nearer has slid back into the same peak.
_MIN_SPARE_SAMPLES = 2  # Beyond the parameters, where the data are to decide on the modes.
_MAX_COST_RATIO_IF_WHITE = 0.9  # Of a step's cost to the last. Smaller steps will not come down to white noise.

_ALIAS_MARGIN = 9.0  # In χ²: a rival within three standard errors fits equally well.
_MAX_ALIAS_CHANGE = 1.2  # Of the residuals, in the mode's energy. An unrelated peak changes them by twice that energy.

_NEAR_ROUNDING = 2.0  # Times the cost of rounding. Below it, the residuals are mostly rounding.
_MIN_GAIN_OVER_ROUNDING = 0.04  # Of the cost of rounding. A harmonic of the rounding error explains less.
_DOMINANT_COST_RATIO = 0.5  # A mode that lowers the cost so far is larger than all the noise, of any colour.
_BRIEF_DECAY = 5.0  # E-foldings. A faster mode may only be fitting a few outliers.
_OUTLIERS_DISCOUNTED = 3  # The samples at which such a mode gains most are not counted.
_MIN_GAIN_BEYOND_OUTLIERS = 8.0  # In χ²: what it must gain at all the others.
# The noise's level at a mode is a quantile of the periodogram within some cycles of it.
_MIN_LEVEL_REACH = 6.0
_MAX_LEVEL_REACH = 20.0
_MIN_LEVEL_FREQUENCIES = 21
_LEVEL_QUANTILE = 0.6
_LOW_FREQUENCY_FACTOR = 2.0  # There the trend and the mode have already taken much of the noise out of the spectrum.
_CHI_SQUARED_AT_QUANTILE = -2 * math.log(1 - _LEVEL_QUANTILE)  # With two degrees of freedom.


@dataclasses.dataclass
class WorkBudget:
    """What a search may still spend on optional steps, in values computed: samples times columns.

    It bounds the time for a signal that is no sum of a few modes, whose result then says that structure is left. Unlike
    a clock, it gives the same answer on every machine.
    """

    remaining: float

    def spend(self, work: float) -> None:
        self.remaining -= work

    @property
    def is_spent(self) -> bool:
        return self.remaining < 0


class Overlap(Exception):
    """Ends a search, however deeply nested, that was to stop once its modes overlap or pile up."""

    def __init__(self, best: Candidate) -> None:
        self.best = best


@dataclasses.dataclass(frozen=True, eq=False)
class ModelSearch:
    """A greedy search for the model of one signal. Only its budget and its caches change.

    Attributes:
        max_modes: The limit where the data decide.
        stops_at_overlap: Raise `Overlap` rather than go on to imitate what may be one nonlinear oscillation.
        assume_white: Take the noise to be white, and so follow slow modes, which one at a time look like drift.
    """

    spectra: PeriodogramCache
    options: FitOptions
    max_modes: int
    budget: WorkBudget
    stops_at_overlap: bool = False
    assume_white: bool = False
    _rivals: dict[tuple[SignalModel, int], Candidate | None] = dataclasses.field(default_factory=dict, init=False)

    @property
    def signal(self) -> ScaledSignal:
        return self.spectra.signal

    def grow(self, model: SignalModel, *, may_shrink: bool = False) -> Candidate:
        """The best model that grows from `model`. With `may_shrink`, its own modes are put in doubt first."""
        max_modes = max(self.max_modes, len(model.modes)) if self.options.modes is None else self.options.modes
        current = self._revised(self._fitted(model), may_resize=may_shrink)
        best = current
        near_misses = 0
        for _ in range(_ADDITIONS_PER_MODE * max_modes + _SPARE_ROUNDS):
            count = len(current.model.modes)
            larger, is_required = self._next_larger(current, max_modes)
            if larger is None:
                break
            if self.signal.times.in_bursts and len(larger.model.modes) > count and larger.score < current.score:
                larger = self._with_mode_relocated(larger, count)
            current = self._revised(larger, may_resize=True) if is_required or larger.score < best.score else larger
            if is_required or current.score < best.score - _MIN_IMPROVEMENT:
                best = current
                is_piling_up = len(best.model.modes) >= _PILE and best.correlation > 0
                if self.stops_at_overlap and (best.overlaps or is_piling_up):
                    raise Overlap(best)
                near_misses = 0
                continue
            near_misses += 1
            if near_misses > _MAX_NEAR_MISSES or len(current.model.modes) <= count:
                break
        return self._with_modes_relocated(best)

    def _next_larger(self, current: Candidate, max_modes: int) -> tuple[Candidate | None, bool]:
        """The best model with one more mode or a higher degree, if any is worth going on with.

        The flag says that it has a mode which the option `modes` requires, whatever its score.
        """
        count = len(current.model.modes)
        is_required = count < (self.options.modes or 0)
        is_finished = current.is_exact or self.budget.is_spent
        if (is_finished and not is_required) or not math.isfinite(current.cost):
            return None, False
        self.budget.spend(_WORK_PER_FREQUENCY * len(self.spectra.at(current.model.onset).frequencies))
        proposals = with_another_mode(current, self.spectra, self.options) if count < max_modes else ()
        larger = self._best_of(proposals, by_white_score=is_required, parent=None if is_required else current)
        steeper = self._best_of(with_higher_degree(current, self.options))
        if steeper and steeper.score < current.score and (larger is None or steeper.score < larger.score):
            larger = steeper
            is_required = False
        if larger is None:
            return None, False
        is_small_step = larger.cost > _MAX_COST_RATIO_IF_WHITE * current.cost
        if self.assume_white and is_small_step and Candidate(larger.projection).correlation:
            return None, False
        if is_required or larger.score < current.score + _NEAR_MISS:
            return larger, is_required
        return None, False

    def _fitted(self, model: SignalModel) -> Candidate:
        """`model` at its nearest optimum."""
        effort = _FOR_LONG_RECORDS if self.signal.is_long else FOR_COMPARISON
        projection, evaluations = refine(self.signal, model, effort, self.options.max_degree - model.degree)
        self.budget.spend((evaluations + 1) * (len(self.signal.y) + _OVERHEAD_IN_SAMPLES) * len(projection.factor))
        return Candidate(projection, self.assume_white)

    def _best_of(
        self, models: Iterable[SignalModel], *, by_white_score: bool = False, parent: Candidate | None = None
    ) -> Candidate | None:
        """The best of some models, once fitted. If they add a mode to a `parent`, that mode must stand out."""
        best = None
        best_score = math.inf
        for model in models:
            if best and self.budget.is_spent:
                break
            if not self._has_samples_for(model):
                continue
            found = self._fitted(model)
            if not math.isfinite(found.cost) or (self.options.modes is None and found.is_degenerate):
                continue
            score = found.white_score if by_white_score else found.score
            if score < best_score and (parent is None or self._newest_mode_stands_out(found, parent)):
                best = found
                best_score = score
        return best

    def _has_samples_for(self, model: SignalModel) -> bool:
        spare = 0 if self.options.modes else _MIN_SPARE_SAMPLES
        if self.signal.sigma:  # The noise need not be estimated.
            spare -= 1
        return model.parameter_count < self.signal.count - spare

    def _newest_mode_stands_out(self, larger: Candidate, parent: Candidate) -> bool:
        """Whether the newest mode is more than a harmonic of rounding, a few outliers or coloured noise."""
        mode = larger.model.modes[-1]
        gain = parent.cost - larger.cost
        is_near_rounding = parent.cost < _NEAR_ROUNDING * parent.rounding_cost
        if is_near_rounding and gain < _MIN_GAIN_OVER_ROUNDING * parent.rounding_cost:
            return False
        if abs(mode.decay) > _BRIEF_DECAY and len(self.signal.y) > FEW_SAMPLES:
            sample_gains = parent.projection.residuals**2 - larger.projection.residuals**2
            ordinary_gains = np.partition(sample_gains, -_OUTLIERS_DISCOUNTED)[:-_OUTLIERS_DISCOUNTED]
            if ordinary_gains.sum() < _MIN_GAIN_BEYOND_OUTLIERS * larger.variance:
                return False
        if not larger.correlation or larger.cost < _DOMINANT_COST_RATIO * parent.cost:
            return True
        penalty = frequency_penalty(self.signal.times, mode.frequency)
        return bool(gain > penalty * self._noise_level_at_newest_mode(larger))

    def _noise_level_at_newest_mode(self, candidate: Candidate) -> float:
        """The variance of white noise with the same spectrum there, or 0 if the band is too narrow to tell."""
        mode = candidate.model.modes[-1]
        periodogram = self.spectra.at(candidate.model.onset)
        reach = min(max(mode.frequency, _MIN_LEVEL_REACH), _MAX_LEVEL_REACH) + abs(mode.decay) / 2
        is_near = abs(periodogram.frequencies - mode.frequency) < reach
        if is_near.sum() < _MIN_LEVEL_FREQUENCIES:
            return 0.0
        gains = periodogram.gains(candidate.projection.residuals)[is_near]
        level = float(np.quantile(gains, _LEVEL_QUANTILE)) / _CHI_SQUARED_AT_QUANTILE
        return _LOW_FREQUENCY_FACTOR * level if mode.frequency < _MAX_LEVEL_REACH else level

    def _revised(self, current: Candidate, *, may_resize: bool) -> Candidate:
        """`current` after every small change that improves it."""
        for _ in range(_REVISIONS_PER_MODE * len(current.model.modes) + _SPARE_ROUNDS):
            improved = self._first_improvement(current, may_resize) if math.isfinite(current.cost) else None
            if improved is None:
                break
            current = improved
        return current

    def _first_improvement(self, current: Candidate, may_resize: bool) -> Candidate | None:
        for model in revisions(current, self.options, may_resize=may_resize):
            if self.budget.is_spent:
                break
            found = self._best_of([model])
            if found and _improves(found, current):
                return found
        return None

    def _with_modes_relocated(self, current: Candidate) -> Candidate:
        """`current` with each mode moved to a better frequency, if there is one now that the others are known."""
        for _ in range(_MAX_RELOCATION_ROUNDS):
            before = current
            for index in range(len(current.model.modes)):
                current = self._with_mode_relocated(current, index)
            if current is before:
                break
            current = self._revised(current, may_resize=True)
        return current

    def _with_mode_relocated(self, current: Candidate, index: int) -> Candidate:
        """`current` with one mode moved from rival to rival for as long as that helps."""
        by_white_score = self.options.modes is not None or self.signal.times.in_bursts
        for _ in range(_MAX_MOVES):
            rival = self._best_rival(current, index)
            if rival is None:
                break
            gain = current.white_score - rival.white_score if by_white_score else current.score - rival.score
            if gain < _MIN_RELOCATION_GAIN:
                break
            current = rival
        return current

    def _best_rival(self, current: Candidate, index: int) -> Candidate | None:
        """The best fit with one mode at a clearly different frequency, if any comes near."""
        key = (current.model, index)
        if key not in self._rivals and self.budget.remaining > 0:
            rival = self._best_of(with_rival_frequency(current, index, self.spectra), by_white_score=True)
            frequency = current.model.modes[index].frequency
            has_moved = rival is not None and abs(rival.model.modes[index].frequency - frequency) > _MIN_MOVE
            self._rivals[key] = rival if has_moved else None
        return self._rivals.get(key)

    def alias(self, current: Candidate, index: int) -> float:
        """Another frequency for one mode that fits about as well, or NaN."""
        rival = self._best_rival(current, index)
        if rival is None or rival.cost - current.cost >= _ALIAS_MARGIN * current.variance:
            return math.nan
        change = rival.projection.residuals - current.projection.residuals
        is_same_curve = change @ change < _MAX_ALIAS_CHANGE * current.energies[index]
        return rival.model.modes[index].frequency if is_same_curve else math.nan


def _improves(found: Candidate, current: Candidate) -> bool:
    """Whether `found` scores better or, where scores would only compare rounding errors, is simpler."""
    if current.is_perfect:
        return found.is_perfect and found.model.parameter_count < current.model.parameter_count
    return found.score < current.score - _MIN_IMPROVEMENT
