"""What `fit` returns."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.measurements import real_array, seconds
from oscjax.core.records import Record, static
from oscjax.core.results import Result, in_order

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PER_MODE = ("frequency", "amplitude", "phase", "decay")


class StandardErrors(Record):
    """The standard error of each of an `Oscillation`'s values. That of a value which was held fixed is 0."""

    offset: Any
    trend: Any
    jump: Any
    frequency: Any
    amplitude: Any
    phase: Any
    decay: Any
    period: Any
    quality: Any

    @property
    def omega(self) -> Any:
        return 2 * np.pi * self.frequency

    @property
    def sine_phase(self) -> Any:
        return self.phase


class Oscillation(Result):
    """offset + Σ trend[j] τ^(j+1) + Σ amplitude · exp(-decay τ) · cos(2π frequency τ + phase), with τ = t - t0.

    Before `onset`, `jump` takes the place of the modes. Every array has the batch's axes first; modes are the last
    axis, by falling energy, padded with zero amplitude and NaN frequency. docs/fit.md describes each field.
    """

    offset: Any
    trend: Any
    jump: Any
    frequency: Any
    amplitude: Any
    phase: Any
    decay: Any
    t0: Any
    onset: Any
    stderr: StandardErrors
    correlation: Any
    modes: Any
    converged: Any
    r_squared: Any
    noise: Any
    chi_squared: Any
    samples: Any
    dof: Any
    alias: Any
    drift: Any
    snr: Any
    structured: Any
    outliers: Any
    searched: Any
    faults: Any = 0
    data: Any = None
    output: str = static(default="y")
    weighted: bool = static(default=False)
    robust: bool = static(default=False)

    @property
    def omega(self) -> Any:
        """The angular frequency, 2π · frequency."""
        return 2 * np.pi * self.frequency

    @property
    def period(self) -> Any:
        with np.errstate(divide="ignore"):
            return 1 / self.frequency

    @property
    def quality(self) -> Any:
        """The quality factor π · frequency / decay: infinite for a steady mode, and negative for a growing one."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.pi * self.frequency / self.decay

    @property
    def sine_phase(self) -> Any:
        """The phase, in (-π, π], with a sine in the place of the cosine."""
        return wrapped(self.phase + np.pi / 2)

    @property
    def wander(self) -> Any:
        """Whether each mode only follows a wandering baseline. Such modes come last."""
        return (self.snr == 0) & (self.amplitude > 0)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the rows of `covariance`."""
        trend = (f"trend[{power}]" for power in range(self.trend.shape[-1]))
        modes = (f"{name}[{mode}]" for name in PER_MODE for mode in range(self.frequency.shape[-1]))
        return ("offset", *trend, "jump", *modes)

    @property
    def covariance(self) -> Any:
        """`[..., parameters, parameters]`, in the order of `parameters`."""
        errors = flattened(self.stderr)
        return self.correlation * errors[..., :, None] * errors[..., None, :]

    def __call__(self, /, *args: Any, extrapolate: bool = False, **named: Any) -> Any:
        """The values at times t. For a batch, t's last axis is time and its others broadcast against the batch's."""
        (t,) = in_order(self.inputs, args, named)
        if not precision.tracing():
            t = t if self.origins is None else seconds(t, float(np.ravel(self.origins)[0]))[0]
            with np.errstate(all="ignore"):
                return precision.on_host(self)._values(np, real_array(t, "t"))[()]
        if self.needs_x64:
            precision.require_x64("This Oscillation, whose numbers are too fine for float32,")
        return self._values(jnp, jnp.asarray(t, float))

    def at(self, point: jax.Array) -> jax.Array:
        return self._values(jnp, point[0])

    def _values(self, xp: Any, t: Any) -> Any:
        batch = np.ndim(self.offset)
        rank = max(t.ndim, batch + 1) if batch and t.ndim else max(t.ndim, batch)
        t = t.reshape((1,) * (rank - t.ndim) + t.shape)

        def each(value: Any) -> Any:
            value = xp.asarray(value, t.dtype)
            return value.reshape(value.shape + (1,) * (rank - batch))

        tau, total = t - each(self.t0), 0 * t
        for power in reversed(range(self.trend.shape[-1])):
            total = (total + each(self.trend[..., power])) * tau
        quiet, ringing = t < each(self.onset), 0 * tau
        tau = xp.where(quiet, 0, tau)
        for mode in range(self.frequency.shape[-1]):
            frequency, amplitude, phase, decay = (each(getattr(self, name)[..., mode]) for name in PER_MODE)
            frequency, phase, decay = (xp.where(xp.isnan(frequency), 0, value) for value in (frequency, phase, decay))
            ringing = ringing + amplitude * xp.exp(-decay * tau) * xp.cos(2 * np.pi * frequency * tau + phase)
        return each(self.offset) + total + xp.where(quiet, each(self.jump), ringing)

    def __getitem__(self, index: Any) -> "Oscillation":
        """Some of a batch's signals."""
        if not np.ndim(self.offset):
            raise TypeError("This Oscillation is one signal, not a batch.")
        places = np.arange(self.offset.size).reshape(self.offset.shape)[index]
        return jax.tree.map(lambda leaf: leaf[np.unravel_index(places, self.offset.shape)], self)

    def output_names(self) -> tuple[str, ...]:
        return (self.output,)

    def summary(self) -> str:
        from oscjax.signals.summary import summary

        return summary(self)

    def plot(self, t: Any = None, y: Any = None) -> "Figure":
        """The data, the fit, the residuals and the spectrum. A signal from a batch needs its `t` and `y` again."""
        from oscjax.signals.figures import plot

        return plot(self, t, y)


def wrapped(phase: Any) -> Any:
    """`phase` in (-π, π]."""
    return np.pi - (np.pi - phase) % (2 * np.pi)


def flattened(values: Oscillation | StandardErrors) -> Any:
    """`[..., parameters]`: the values or their errors as one vector."""
    parts = [values.offset[..., None], values.trend, values.jump[..., None], *(getattr(values, n) for n in PER_MODE)]
    return (jnp if isinstance(values.offset, jax.Array) else np).concatenate(parts, axis=-1)


def unflattened(vector: Any, modes: int) -> dict[str, Any]:
    """The named parts of such a vector."""
    first = vector.shape[-1] - 4 * modes
    parts = {name: vector[..., first + i * modes : first + (i + 1) * modes] for i, name in enumerate(PER_MODE)}
    return {
        "offset": vector[..., 0][()],
        "trend": vector[..., 1 : first - 1],
        "jump": vector[..., first - 1][()],
    } | parts
