"""The inputs as an equation reads them, in all recordings."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy.interpolate import PPoly

from oscjax.inverse.inputs import InputSignals

InputValues: TypeAlias = Float[np.ndarray, "points inputs"]

_SPREAD_OF_CONSTANT = 0.5  # An input that never changes is taken to be able to, by this share of its value.


@dataclasses.dataclass(frozen=True)
class MeasuredDrives:
    """For each recording, a curve whose last axis holds the inputs `labels`, such as u and u'. There may be none."""

    labels: tuple[str, ...]
    curves: tuple[PPoly, ...]

    @classmethod
    def of(cls, labels: Sequence[str], signals: Sequence[InputSignals]) -> "MeasuredDrives":
        """From each recording's `signals`. All curves get one degree, so that they share one compiled program."""
        curves = [own.joined(labels) for own in signals]
        terms = max(len(curve.c) for curve in curves)
        padded = [np.pad(curve.c, ((terms - len(curve.c), 0), (0, 0), (0, 0))) for curve in curves]
        return cls(tuple(labels), tuple(PPoly(c, curve.x) for c, curve in zip(padded, curves, strict=True)))

    @functools.cached_property
    def sizes(self) -> Float[np.ndarray, " inputs"]:
        """Each one's largest magnitude, or 1 if it is zero throughout."""
        magnitudes = abs(self._ranges).max(axis=0)
        return np.where(magnitudes > 0, magnitudes, 1.0)

    def generic(self, count: int) -> InputValues:
        """Values from each one's range, with no relation between them."""
        low, high = self._ranges
        spread = np.where(high > low, high - low, _SPREAD_OF_CONSTANT * self.sizes)
        return low + spread * np.random.default_rng(1).random((count, len(self.labels)))

    def means(
        self,
        recording: Int[np.ndarray, " points"],
        low: Float[np.ndarray, " points"],
        high: Float[np.ndarray, " points"],
    ) -> InputValues:
        """Their means from the times `low` to `high`, or their values where those are equal. `recording` rises."""
        means = np.empty((len(low), len(self.labels)))
        if not self.labels:
            return means
        firsts = np.searchsorted(recording, np.arange(len(self.curves) + 1))
        for curve, integral, first, last in zip(self.curves, self._integrals, firsts, firsts[1:], strict=False):
            start = np.clip(low[first:last], curve.x[0], curve.x[-1])
            end = np.clip(high[first:last], curve.x[0], curve.x[-1])
            lengths = (end - start)[:, None]
            means[first:last] = np.where(lengths > 0, (integral(end) - integral(start)) / lengths, curve(start))
        return means

    @functools.cached_property
    def _integrals(self) -> list[PPoly]:
        return [curve.antiderivative() for curve in self.curves]

    @functools.cached_property
    def _ranges(self) -> Float[np.ndarray, "2 inputs"]:
        values = np.concatenate([curve.c[-1] for curve in self.curves])
        return np.stack([values.min(axis=0), values.max(axis=0)])
