"""The fields and the formula of what `fit` returns."""

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.records import Record, static
from oscjax.numerics.propagation import Estimate, confidence_band
from oscjax.signals.parameters import ParameterLayout, as_vector, wrapped
from oscjax.signals.ringdowns.fields import Ringdown

# A ratio of frequencies is a whole number within so many standard errors, or so much of itself.
_HARMONIC_ERRORS = 3.0
_HARMONIC_TOLERANCE = 5e-4
_MAX_HARMONIC_REACH = 0.05  # A ratio that is known less well would be near a whole number by chance.
_MAX_HARMONIC_ORDER = 20  # Likewise.


class ModalValues(Record):
    """The fields that a sum of modes and its standard errors share."""

    offset: Float[AnyArray, "*batch"]
    trend: Float[AnyArray, "*batch degree"]
    jump: Float[AnyArray, "*batch"]
    frequency: Float[AnyArray, "*batch modes"]
    amplitude: Float[AnyArray, "*batch modes"]
    phase: Float[AnyArray, "*batch modes"]
    decay: Float[AnyArray, "*batch modes"]

    @property
    def omega(self) -> Float[AnyArray, "*batch modes"]:
        """The angular frequency, 2π · frequency."""
        return 2 * np.pi * self.frequency


class StandardErrors(ModalValues):
    """The standard error of each of an `Oscillation`'s values. That of a value which was held fixed is 0."""

    period: Float[AnyArray, "*batch modes"]
    quality: Float[AnyArray, "*batch modes"]
    damping_ratio: Float[AnyArray, "*batch modes"] = None

    @property
    def sine_phase(self) -> Float[AnyArray, "*batch modes"]:
        return self.phase


def damping_ratio(frequency: AnyArray, decay: AnyArray) -> AnyArray:
    """ζ, the decay over the undamped angular frequency."""
    with np.errstate(invalid="ignore"):
        return decay / namespace(frequency).hypot(2 * np.pi * frequency, decay)


class ModalSum(ModalValues):
    """offset + Σ trend[j] τ^(j+1) + Σ amplitude · exp(-decay τ) · cos(2π frequency τ + phase), with τ = t - t0.

    Before `onset`, `jump` takes the place of the modes. Where there is a `ringdown`, its formula takes the place of
    theirs, and `frequency` and `decay` are means. Every array has the batch's axes first; modes are the last axis,
    padded with zero amplitude and NaN frequency. docs/fit.md describes each field.
    """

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
    retimed: Bool[AnyArray, "*batch"] = None
    ringdown: Ringdown | None = None
    data: Float[AnyArray, "2 samples"] | None = None
    window: Float[AnyArray, "*batch 2"] | None = None
    inputs: tuple[str, ...] = static()
    output: str = static(default="y")
    weighted: bool = static(default=False)
    robust: bool = static(default=False)
    units: tuple[str, str] = static(default=("", ""))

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
    def damping_ratio(self) -> Float[AnyArray, "*batch modes"]:
        """ζ = decay / √(omega² + decay²), which is about 1 / (2 · quality)."""
        return damping_ratio(self.frequency, self.decay)

    @property
    def sine_phase(self) -> Float[AnyArray, "*batch modes"]:
        """The phase, in (-π, π], with a sine in the place of the cosine."""
        return wrapped(self.phase + np.pi / 2)

    @property
    def wander(self) -> Bool[AnyArray, "*batch modes"]:
        """Whether each mode only follows a wandering baseline. Such modes come last."""
        return (self.snr == 0) & (self.amplitude > 0)

    @property
    def has_ringdown(self) -> Bool[AnyArray, "*batch"]:
        """Whether the formula is that of `ringdown`."""
        return np.zeros(np.shape(self.modes), bool) if self.ringdown is None else self.ringdown.scale > 0

    @property
    def nonlinear(self) -> Bool[AnyArray, "*batch modes"]:
        """Whether each mode's frequency or decay depends on its amplitude."""
        xp = namespace(self.frequency)
        if self.ringdown is None:
            return xp.zeros(self.frequency.shape, bool)
        found = self.ringdown.values.is_nonlinear
        return xp.pad(found, [(0, 0)] * (found.ndim - 1) + [(0, self.frequency.shape[-1] - found.shape[-1])])

    @property
    def harmonic(self) -> Int[AnyArray, "*batch modes"]:
        """k for a mode at k times the frequency of an earlier mode, as far as the errors can tell, and else 1."""
        return self.harmonic_orders.max(axis=-1, initial=1)

    @property
    def harmonic_orders(self) -> Int[AnyArray, "*batch modes fundamentals"]:
        """`harmonic` for each pair of modes, or 0."""
        xp = namespace(self.frequency)
        with np.errstate(all="ignore"):
            ratios = self.frequency[..., :, None] / self.frequency[..., None, :]
            relative = self.stderr.frequency / self.frequency
            errors = ratios * xp.hypot(relative[..., :, None], relative[..., None, :])
            orders = xp.round(ratios)
            reach = xp.maximum(_HARMONIC_ERRORS * errors, _HARMONIC_TOLERANCE * ratios)
            is_multiple = (abs(ratios - orders) < reach) & (reach < _MAX_HARMONIC_REACH) & (orders >= 2)
        is_earlier = np.tri(self.frequency.shape[-1], k=-1, dtype=bool)
        is_multiple &= is_earlier & (orders <= _MAX_HARMONIC_ORDER) & ~self.wander[..., :, None]
        return xp.where(is_multiple, orders, 0).astype(int)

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

    @property
    def estimate(self) -> Estimate:
        """The `parameters`, for the propagation of their errors."""
        return Estimate(
            as_vector(self), as_vector(self.stderr), self.correlation, np.inf if self.weighted else self.dof
        )

    def band_of_formula(self, t: AnyArray, level: float) -> tuple[AnyArray, AnyArray]:
        """The confidence band of `formula`."""
        plain = self.replace(ringdown=None)
        band = confidence_band(
            lambda vector: plain.replace(**self.layout.split(vector)).formula(t), self.estimate, level
        )
        ringdown = self.ringdown
        if ringdown is None:
            return band
        shape = ringdown.deviations.baseline.shape[:-1]
        correlation = np.broadcast_to(np.eye(shape[-1]), (*shape, shape[-1]))
        steps = Estimate(np.zeros(shape), np.ones(shape), correlation, self.estimate.dof)
        low, high = confidence_band(lambda steps: self.replace(ringdown=ringdown.moved(steps)).formula(t), steps, level)
        xp = namespace(t)
        applies = self.has_ringdown.reshape(shape[:-1] + (1,) * (np.ndim(low) + 1 - len(shape)))
        return xp.where(applies, low, band[0])[()], xp.where(applies, high, band[1])[()]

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
        baseline = aligned(self.offset) + trend
        if self.ringdown is not None:
            applies = aligned(self.ringdown.scale) > 0
            baseline = xp.where(applies, self.ringdown.baseline(t - aligned(self.t0)), baseline)
            ringing = xp.where(applies, self.ringdown.ringing(t), ringing)
        return baseline + xp.where(is_quiet, aligned(self.jump), ringing)
