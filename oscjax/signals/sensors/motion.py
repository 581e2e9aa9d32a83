"""Modes that follow `laws` and may be struck more than once, as several sensors see them. In NumPy or in JAX.

Each mode has one amplitude a(t) and one phase φ(t). A sensor's signal is a combination of the terms
a^power e^(i order φ), or the real part of one: the first order for the mode's shape, and the others for its harmonics.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from oscjax.core.arrays import AnyArray, namespace
from oscjax.signals.ringdowns import laws

_LAW_TERMS = len(laws.DAMPING_TERMS) + laws.FREQUENCY_TERMS


class Term(NamedTuple):
    mode: int
    order: float = 1.0
    power: float = 1.0


class Path(NamedTuple):
    """a and φ of each mode."""

    amplitude: Float[AnyArray, "*points modes samples"]
    phase: Float[AnyArray, "*points modes samples"]

    def waves(self, terms: Sequence[Term]) -> Complex[AnyArray, "terms *points samples"]:
        xp = namespace(self.phase)
        kinds = {(mode, order) for mode, order, _ in terms}
        turns = {(mode, order): xp.exp(1j * order * self.phase[..., mode, :]) for mode, order in kinds}
        return xp.stack([self.amplitude[..., mode, :] ** power * turns[mode, order] for mode, order, power in terms])


class Motion(NamedTuple):
    """The coefficients of each mode's `laws`, and its amplitude and phase at the start of each stretch of ringing."""

    damping: Float[AnyArray, "*points modes 3"]
    frequency: Float[AnyArray, "*points modes 5"]
    amplitude: Float[AnyArray, "*points modes stretches"]
    phase: Float[AnyArray, "*points modes stretches"]

    def matrix(self) -> Float[np.ndarray, "*points modes columns"]:
        """The fields side by side."""
        return np.concatenate(self, axis=-1)

    @classmethod
    def from_matrix(cls, matrix: Float[AnyArray, "*points modes columns"]) -> Self:
        stretches = (matrix.shape[-1] - _LAW_TERMS) // 2
        edges = [len(laws.DAMPING_TERMS), _LAW_TERMS, _LAW_TERMS + stretches]
        return cls(*namespace(matrix).split(matrix, edges, axis=-1))

    @property
    def is_nonlinear(self) -> Bool[AnyArray, "*points modes"]:
        """Whether each mode has a term, other than 0, that makes its frequency or decay depend on its amplitude."""
        is_other_damping = np.arange(len(laws.DAMPING_TERMS)) != laws.VISCOUS
        return (self.damping[..., is_other_damping] != 0).any(axis=-1) | (self.frequency[..., 1:] != 0).any(axis=-1)

    def in_unit(self, duration: float) -> Self:
        """With this `duration` as the unit of time."""
        return self._replace(damping=self.damping * duration, frequency=self.frequency * duration)

    def path(self, starts: Float[AnyArray, " stretches"], t: Float[AnyArray, " samples"]) -> Path:
        """At times t. Each stretch is continued to the start of the next, and the first also backward."""
        stretch = stretch_at(starts, t)
        tau = t - starts[stretch]
        frequency = self.frequency[..., None, :]
        damping = self.damping[..., None, :]
        decay = laws.trajectory(self.amplitude[..., stretch], damping, tau, laws.FREQUENCY_TERMS - 1)
        cycles = frequency[..., 0] * tau + laws.shift_in_cycles(frequency, decay)
        return Path(decay.amplitude, self.phase[..., stretch] + 2 * np.pi * cycles)

    def means(self, durations: Float[np.ndarray, " stretches"]) -> tuple[np.ndarray, np.ndarray]:
        """Each mode's frequency and decay over stretches of these `durations`, weighted by its squared amplitude."""
        decay = laws.trajectory(self.amplitude, self.damping[..., None, :], durations, laws.FREQUENCY_TERMS + 1)
        integrals = np.moveaxis(decay.integrals.sum(axis=-1), 0, -1)  # Of a, a², a³ and so on.
        frequency = np.vecdot(self.frequency, integrals[..., 1:])
        loss = np.vecdot(self.damping, integrals[..., : len(laws.DAMPING_TERMS)])
        return frequency / integrals[..., 1], loss / integrals[..., 1]


def stretch_at(starts: Float[AnyArray, " stretches"], t: Float[AnyArray, " samples"]) -> Int[AnyArray, " samples"]:
    """The latest stretch that has begun, or the first."""
    return namespace(starts, t).searchsorted(starts[1:], t, side="right")
