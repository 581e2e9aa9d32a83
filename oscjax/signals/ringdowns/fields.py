"""The fields and the formula of a fit whose modes follow `laws`, or ring only for some stretches of the record."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.records import Record
from oscjax.signals.ringdowns import laws


class Oscillators(Record):
    """The parameters of a ringdown. Amplitudes are in units of `Ringdown.scale`.

    Attributes:
        baseline: The coefficients of a polynomial in time.
        level: What each stretch adds to it, as when a square wave sets off the ringing. That of the first is 0.
        amplitude: That of each mode at the start of each stretch; `phase` likewise.
        damping: The coefficients of `laws`; `frequency` and `harmonics` likewise.
    """

    baseline: Float[AnyArray, "*batch terms"]
    level: Float[AnyArray, "*batch stretches"]
    amplitude: Float[AnyArray, "*batch modes stretches"]
    phase: Float[AnyArray, "*batch modes stretches"]
    damping: Float[AnyArray, "*batch modes 3"]
    frequency: Float[AnyArray, "*batch modes 5"]
    harmonics: Float[AnyArray, "*batch modes orders powers 2"]

    @classmethod
    def zeros(cls, modes: int, stretches: int, baseline_terms: int) -> Self:
        """Those of one signal, with room for every term of `laws`."""
        return cls(
            baseline=np.zeros(baseline_terms),
            level=np.zeros(stretches),
            amplitude=np.zeros((modes, stretches)),
            phase=np.zeros((modes, stretches)),
            damping=np.zeros((modes, len(laws.DAMPING_TERMS))),
            frequency=np.zeros((modes, laws.FREQUENCY_TERMS)),
            harmonics=np.zeros((modes, len(laws.HARMONIC_ORDERS), laws.HARMONIC_POWERS, 2)),
        )

    @property
    def is_nonlinear(self) -> Bool[AnyArray, "*batch modes"]:
        """Whether each mode has a term, other than 0, that makes its frequency or decay depend on its amplitude."""
        is_other_damping = np.arange(len(laws.DAMPING_TERMS)) != laws.VISCOUS
        return (self.damping[..., is_other_damping] != 0).any(axis=-1) | (self.frequency[..., 1:] != 0).any(axis=-1)

    def flat(self) -> Float[np.ndarray, " parameters"]:
        """One signal's parameters as a vector, in the order of the fields."""
        return np.concatenate([field.ravel() for field in vars(self).values()])

    def shaped(self, vector: Float[np.ndarray, "*leading parameters"]) -> Self:
        """The inverse of `flat`, for parameters of the same shapes as these. The fields are views of `vector`."""
        fields = {}
        first = 0
        for name, field in vars(self).items():
            fields[name] = vector[..., first : first + field.size].reshape(vector.shape[:-1] + field.shape)
            first += field.size
        return type(self)(**fields)


class Ringdown(Record):
    """Modes that ring freely in each stretch from a `start` to a `stop`. A batch is padded with zeros.

    Attributes:
        stop: Infinite for a stretch that lasts to the end of the record.
        rest: The mean distance from the baseline between each stop and the next start.
        scale: The unit of the amplitudes. It is 0 for the signals of a batch that are plain sums of modes.
        deviations: The columns of a square root of the covariance of `values`, along an axis after the batch's.
        lowest: The lowest amplitude of each mode that the record shows.
        left_out: The number of samples outside the stretches.
    """

    start: Float[AnyArray, "*batch stretches"]
    stop: Float[AnyArray, "*batch stretches"]
    rest: Float[AnyArray, "*batch stretches"]
    scale: Float[AnyArray, "*batch"]
    values: Oscillators
    deviations: Oscillators
    lowest: Float[AnyArray, "*batch modes"]
    left_out: Int[AnyArray, "*batch"]

    def moved(self, steps: Float[AnyArray, "*batch directions"]) -> Self:
        """The same, with its values moved by so many of the `deviations`."""

        def move(value: AnyArray, deviations: AnyArray) -> AnyArray:
            aligned = steps.reshape(steps.shape + (1,) * (deviations.ndim - steps.ndim))
            return value + (aligned * deviations).sum(axis=steps.ndim - 1)

        return self.replace(values=jax.tree.map(move, self.values, self.deviations))

    def baseline(self, tau: AnyArray) -> AnyArray:
        """The offset and the trend. `tau` counts from t0, and its first axes are the batch's."""
        return self._aligned(self.scale, tau) * laws.polynomial(self._aligned(self.values.baseline, tau), tau)

    def ringing(self, t: AnyArray) -> AnyArray:
        """The sum of the modes, or the level of rest between stretches. The first axes of `t` are the batch's."""
        xp = namespace(t)
        start, stop, rest, scale, values = jax.tree.map(
            lambda field: self._aligned(field, t), (self.start, self.stop, self.rest, self.scale, self.values)
        )
        has_begun = (t[..., None] >= start) & (stop > start)
        latest = xp.maximum(has_begun.sum(axis=-1, keepdims=True) - 1, 0)

        def current(by_stretch: AnyArray) -> AnyArray:
            return xp.take_along_axis(by_stretch, latest, axis=-1)[..., 0]

        tau = t - current(start)
        total = current(values.level)
        for mode in range(values.amplitude.shape[-2]):
            frequency = values.frequency[..., mode, :]
            first = current(values.amplitude[..., mode, :])
            path = laws.trajectory(first, values.damping[..., mode, :], tau, laws.FREQUENCY_TERMS - 1)
            cycles = frequency[..., 0] * tau + laws.shift_in_cycles(frequency, path)
            phase = current(values.phase[..., mode, :]) + 2 * np.pi * cycles
            total = total + laws.waveform(values.harmonics[..., mode, :, :, :], path.amplitude, phase)
        return xp.where(t > current(stop), current(rest), scale * total)

    def is_ringing(self, t: Float[np.ndarray, " samples"]) -> Bool[np.ndarray, " samples"]:
        """For one signal, which times lie in a stretch."""
        return ((t[:, None] >= self.start) & (t[:, None] <= self.stop) & (self.stop > self.start)).any(axis=1)

    def _aligned(self, field: AnyArray, t: AnyArray) -> AnyArray:
        """`field`, with axes after the batch's so that it broadcasts against `t`."""
        field = namespace(t).asarray(field, t.dtype)
        rank = np.ndim(self.scale)
        return field.reshape(field.shape[:rank] + (1,) * (t.ndim - rank) + field.shape[rank:])


def gathered_ringdowns(parts: Sequence[tuple[Int[np.ndarray, " signals"], Ringdown]], count: int) -> Ringdown | None:
    """`count` rows, from the ringdowns of some of them."""
    if not parts:
        return None

    def gather(*fields: Any) -> np.ndarray:
        shape = np.max([field.shape for field in fields], axis=0)[1:]
        whole = np.zeros((count, *shape), fields[0].dtype)
        for (rows, _), field in zip(parts, fields, strict=True):
            corner: tuple[Any, ...] = (rows, *map(slice, field.shape[1:]))
            whole[corner] = field
        return whole

    return jax.tree.map(gather, *(ringdown for _, ringdown in parts))
