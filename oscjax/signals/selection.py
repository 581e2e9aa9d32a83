"""Chooses the model: a mode or a term of the trend at a time, with every earlier choice open to revision."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from oscjax.signals.evidence import Scored, mode_penalty
from oscjax.signals.options import Options
from oscjax.signals.projection import Shape, refined
from oscjax.signals.proposals import new_modes, rivals
from oscjax.signals.recording import LONG
from oscjax.signals.revisions import revisions, trends
from oscjax.signals.spectrum import Spectra

_ALIAS_MARGIN = 9.0  # In χ²: a rival this near fits equally well.
_NEAR_MISS = 6.0  # A mode that falls short by less may be hidden by further modes, so the search looks on.


def _improves(found: Scored, current: Scored) -> bool:
    """Whether `found` scores better or, where scores would only compare rounding errors, is simpler."""
    if current.perfect:
        return found.perfect and found.shape.size < current.shape.size
    return found.score < current.score - 1e-3


class Search:
    """A greedy search for the model of one recording, of `most` modes at most where the data decide.

    `work` is what it may still spend on optional steps, in values computed: samples times columns. That bounds the
    time for a signal that is no sum of a few modes, whose result then says that structure is left. A `hopeful` search
    takes the noise to be white, so that it also follows slow modes, which one at a time look like drift.
    """

    def __init__(self, spectra: Spectra, options: Options, most: int, work: float, hopeful: bool = False) -> None:
        self.record, self.spectra, self.options = spectra.record, spectra, options
        self.most, self.work, self.hopeful = most, work, hopeful
        self.tried: dict[tuple[Shape, int], Scored | None] = {}

    def aside(self, most: int, hopeful: bool, run: Callable[["Search"], Scored], **changes: Any) -> Scored:
        """What `run` finds with a search under other options, which may spend a third of the work that is left."""
        share = max(self.work, 0) / 3
        other = Search(self.spectra, dataclasses.replace(self.options, **changes), most, share, hopeful)
        found = run(other)
        self.work -= share - other.work
        return found

    def scored(self, shape: Shape) -> Scored:
        """`shape` at its nearest optimum."""
        spare = self.options.degree - shape.degree
        fit = refined(self.record, shape, spare, *((0.1, 6) if len(self.record.y) > LONG else ()))
        self.work -= (fit.evaluations + 1) * (len(self.record.y) + 5000) * len(fit.upper)
        return Scored(fit, self.hopeful)

    def best(self, shapes: Iterable[Shape], plain: bool = False, over: Scored | None = None) -> Scored | None:
        """The best of some shapes. `plain` judges by least squares alone; a new mode must stand out `over` a fit."""
        best = None
        for shape in shapes:
            if best and self.work < 0:
                break
            if shape.size >= self.record.count - (0 if self.options.modes else 2) + bool(self.record.sigma):
                continue
            found = self.scored(shape)
            if not math.isfinite(found.fit.cost) or (self.options.modes is None and found.contrived):
                continue
            better = best is None or (found.plain < best.plain if plain else found.score < best.score)
            if better and (over is None or self._stands_out(found, over)):
                best = found
        return best

    def grown(self, shape: Shape) -> Scored:
        """The best model that grows from `shape`."""
        wanted = self.options.modes
        most = max(self.most, len(shape.modes)) if wanted is None else wanted
        best = current = self.revised(self.scored(shape), grow=False)
        misses = 0
        for _ in range(2 * most + 8):
            count = len(current.shape.modes)
            owed = wanted is not None and count < wanted
            if ((current.exact or self.work < 0) and not owed) or not math.isfinite(current.fit.cost):
                break
            self.work -= len(self.spectra.at(0.0, current.shape.start).frequencies) * 50
            proposed = new_modes(current, self.spectra, self.options) if count < most else ()
            more = self.best(proposed, plain=owed, over=None if owed else current)
            steeper = self.best(trends(current, self.options))
            if steeper and steeper.score < current.score and (more is None or steeper.score < more.score):
                more, owed = steeper, False
            if self.hopeful and more and more.fit.cost > 0.9 * current.fit.cost and Scored(more.fit).correlation:
                break  # So small a step will not bring the residuals down to white noise.
            if more is None or not (owed or more.score < current.score + _NEAR_MISS):
                break
            if self.record.times.clustered and len(more.shape.modes) > count and more.score < current.score:
                more = self._moved(more, count)
            current = self.revised(more, grow=True) if owed or more.score < best.score else more
            if owed or current.score < best.score - 1e-3:
                best, misses = current, 0
            elif (misses := misses + 1) > 2 or len(current.shape.modes) <= count:
                break
        return self.reseated(best)

    def _stands_out(self, more: Scored, current: Scored) -> bool:
        """Whether the newest mode is more than a harmonic of rounding, a few outliers or coloured noise."""
        mode = more.shape.modes[-1]
        if current.fit.cost < 2 * current.floor and current.fit.cost - more.fit.cost < 0.04 * current.floor:
            return False
        if abs(mode.decay) > 5 and len(self.record.y) > 20:
            gains = current.fit.residuals**2 - more.fit.residuals**2
            if np.partition(gains, -3)[:-3].sum() < 8 * more.variance:
                return False
        if not more.correlation or more.fit.cost < current.fit.cost / 2:
            return True
        periodogram = self.spectra.at(0.0, more.shape.start)
        reach = min(max(mode.frequency, 6), 20) + abs(mode.decay) / 2
        around = periodogram.gains(more.fit.residuals)[abs(periodogram.frequencies - mode.frequency) < reach]
        level = np.quantile(around, 0.6) / 1.83 if len(around) > 20 else 0  # That quantile of χ² with 2 degrees.
        level *= 1 + (mode.frequency < 20)  # There the fit has already taken much of the noise out of the spectrum.
        return bool(current.fit.cost - more.fit.cost > level * mode_penalty(self.record.times, mode.frequency))

    def revised(self, current: Scored, grow: bool) -> Scored:
        """`current` after every small change that improves its score."""
        for _ in range(4 * len(current.shape.modes) + 8):
            if not math.isfinite(current.fit.cost):
                break
            for shape in revisions(current, self.options, grow):
                if self.work < 0:
                    return current
                found = self.best([shape])
                if found and _improves(found, current):
                    current = found
                    break
            else:
                break
        return current

    def reseated(self, current: Scored) -> Scored:
        """`current` with each mode moved to a better frequency, if there is one now that the others are known."""
        for _ in range(3):
            before = current
            for index in range(len(current.shape.modes)):
                current = self._moved(current, index)
            if current is before:
                break
            current = self.revised(current, grow=True)
        return current

    def _moved(self, current: Scored, index: int) -> Scored:
        """`current` with one mode moved from rival to rival for as long as that helps."""
        plain = self.options.modes is not None or self.record.times.clustered
        for _ in range(40):
            found = self.rival(current, index)
            if not found or (found.plain - current.plain if plain else found.score - current.score) > -1e-2:
                break
            current = found
        return current

    def rival(self, current: Scored, index: int) -> Scored | None:
        """The best fit with one mode at a clearly different frequency, if any comes near."""
        key = (current.shape, index)
        if key not in self.tried and self.work > 0:
            found = self.best(rivals(current, index, self.spectra, self.options), plain=True)
            moved = found and abs(found.shape.modes[index].frequency - current.shape.modes[index].frequency) > 0.3
            self.tried[key] = found if moved else None
        return self.tried.get(key)

    def aliases(self, current: Scored) -> list[float]:
        """For each mode, another frequency that fits about as well, or NaN."""
        found = []
        for index in range(len(current.shape.modes)):
            other = self.rival(current, index)
            found.append(np.nan)
            if other and other.fit.cost - current.fit.cost < _ALIAS_MARGIN * current.variance:
                change = other.fit.residuals - current.fit.residuals  # An unrelated peak changes twice the energy.
                if change @ change < 1.2 * current.energies[index]:
                    found[-1] = other.shape.modes[index].frequency
        return found
