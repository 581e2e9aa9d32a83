"""The fields and the formula of what `fit` returns."""

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.records import Record, static
from oscjax.signals.parameters import ParameterLayout, as_vector, wrapped


class StandardErrors(Record):
    """The standard error of each of an `Oscillation`'s values. That of a value which was held fixed is 0."""

    offset: Float[AnyArray, "*batch"]
    trend: Float[AnyArray, "*batch degree"]
    jump: Float[AnyArray, "*batch"]
    frequency: Float[AnyArray, "*batch modes"]
    amplitude: Float[AnyArray, "*batch modes"]
    phase: Float[AnyArray, "*batch modes"]
    decay: Float[AnyArray, "*batch modes"]
    period: Float[AnyArray, "*batch modes"]
    quality: Float[AnyArray, "*batch modes"]

    @property
    def omega(self) -> Float[AnyArray, "*batch modes"]:
        return 2 * np.pi * self.frequency

    @property
    def sine_phase(self) -> Float[AnyArray, "*batch modes"]:
        return self.phase


class ModalSum(Record):
    """offset + Σ trend[j] τ^(j+1) + Σ amplitude · exp(-decay τ) · cos(2π frequency τ + phase), with τ = t - t0.

    Before `onset`, `jump` takes the place of the modes. Every array has the batch's axes first; modes are the last
    axis, by falling energy, padded with zero amplitude and NaN frequency. docs/fit.md describes each field.
    """

    offset: Float[AnyArray, "*batch"]
    trend: Float[AnyArray, "*batch degree"]
    jump: Float[AnyArray, "*batch"]
    frequency: Float[AnyArray, "*batch modes"]
    amplitude: Float[AnyArray, "*batch modes"]
    phase: Float[AnyArray, "*batch modes"]
    decay: Float[AnyArray, "*batch modes"]
    t0: Float[AnyArray, "*batch"]
    onset: Float[AnyArray, "*batch"]
    stderr: StandardErrors
    correlation: Float[AnyArray, "*batch parameters parameters"]
    modes: Int[AnyArray, "*batch"]
    converged: Bool[AnyArray, "*batch"]
    r_squared: Float[AnyArray, "*batch"]
    noise: Float[AnyArray, "*batch"]
    chi_squared: Float[AnyArray, "*batch"]
    samples: Int[AnyArray, "*batch"]
    dof: Int[AnyArray, "*batch"]
    alias: Float[AnyArray, "*batch modes"]
    drift: Float[AnyArray, "*batch modes"]
    snr: Float[AnyArray, "*batch modes"]
    structured: Bool[AnyArray, "*batch"]
    correlated: Bool[AnyArray, "*batch"]
    heteroscedastic: Bool[AnyArray, "*batch"]
    outliers: Int[AnyArray, "*batch"]
    searched: Float[AnyArray, "*batch 2"]
    faults: Int[AnyArray, "*batch"] = 0
    data: Float[AnyArray, "2 samples"] | None = None
    window: Float[AnyArray, "*batch 2"] | None = None
    inputs: tuple[str, ...] = static()
    output: str = static(default="y")
    weighted: bool = static(default=False)
    robust: bool = static(default=False)

    @property
    def omega(self) -> Float[AnyArray, "*batch modes"]:
        """The angular frequency, 2π · frequency."""
        return 2 * np.pi * self.frequency

    @property
    def period(self) -> Float[AnyArray, "*batch modes"]:
        with np.errstate(divide="ignore"):
            return 1 / self.frequency

    @property
    def quality(self) -> Float[AnyArray, "*batch modes"]:
        """The quality factor π · frequency / decay: infinite for a steady mode, and negative for a growing one."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.pi * self.frequency / self.decay

    @property
    def sine_phase(self) -> Float[AnyArray, "*batch modes"]:
        """The phase, in (-π, π], with a sine in the place of the cosine."""
        return wrapped(self.phase + np.pi / 2)

    @property
    def wander(self) -> Bool[AnyArray, "*batch modes"]:
        """Whether each mode only follows a wandering baseline. Such modes come last."""
        return (self.snr == 0) & (self.amplitude > 0)

    @property
    def layout(self) -> ParameterLayout:
        """Where each value lies among the `parameters`."""
        return ParameterLayout(self.trend.shape[-1], self.frequency.shape[-1])

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the rows of `covariance`."""
        return self.layout.names()

    @property
    def covariance(self) -> Float[AnyArray, "*batch parameters parameters"]:
        """In the order of `parameters`."""
        errors = as_vector(self.stderr)
        return self.correlation * errors[..., :, None] * errors[..., None, :]

    def formula(self, t: AnyArray) -> AnyArray:
        """The values, in NumPy or in JAX as `t` is."""
        xp = namespace(t)
        batch_rank = np.ndim(self.offset)
        rank = max(t.ndim, batch_rank + 1) if t.ndim else batch_rank
        t = t.reshape((1,) * (rank - t.ndim) + t.shape)

        def aligned(value: AnyArray) -> AnyArray:
            """One value for each signal, shaped to broadcast against t."""
            value = xp.asarray(value, t.dtype)
            return value.reshape(value.shape + (1,) * (rank - batch_rank))

        tau = t - aligned(self.t0)
        trend = 0 * t
        for term in reversed(range(self.trend.shape[-1])):  # Horner's rule.
            trend = (trend + aligned(self.trend[..., term])) * tau

        is_quiet = t < aligned(self.onset)
        tau = xp.where(is_quiet, 0, tau)  # Long before the onset an envelope would overflow, and spoil gradients.
        ringing = 0 * tau
        for mode in range(self.frequency.shape[-1]):
            is_padding = xp.isnan(aligned(self.frequency[..., mode]))
            frequency = xp.where(is_padding, 0, aligned(self.frequency[..., mode]))
            phase = xp.where(is_padding, 0, aligned(self.phase[..., mode]))
            decay = xp.where(is_padding, 0, aligned(self.decay[..., mode]))
            envelope = aligned(self.amplitude[..., mode]) * xp.exp(-decay * tau)
            ringing = ringing + envelope * xp.cos(2 * np.pi * frequency * tau + phase)
        return aligned(self.offset) + trend + xp.where(is_quiet, aligned(self.jump), ringing)
