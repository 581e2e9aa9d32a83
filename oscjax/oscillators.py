"""The damped oscillator y'' + 2γy' + ω₀²y = 0 in closed form.

ω₀ (`omega0`) is the undamped angular frequency, γ (`gamma`) the decay rate, and Ω = √(ω₀² − γ²) (`omega`) the angular
frequency of underdamped motion. All functions broadcast, and compute in JAX's present precision.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from oscjax.core.checks import finite_ranges, positive_number

_TERMS = 11  # Of the series in x = (ω₀² − γ²)t², which is used for |x| < 1: the first one left out is below 1e-21.
_GRID_ROUNDING = 1e-9  # In steps. A range that is a whole number of steps long but for rounding includes its end.


class Samples(NamedTuple):
    """Underdamped oscillators, each seen at one time: y = amplitude · exp(−γt) · cos(Ωt + φ)."""

    t: Float[Array, " count"]
    omega0: Float[Array, " count"]
    omega: Float[Array, " count"]
    gamma: Float[Array, " count"]
    phi: Float[Array, " count"]
    amplitude: Float[Array, " count"]
    y0: Float[Array, " count"]
    v0: Float[Array, " count"]
    y: Float[Array, " count"]


def position(t: ArrayLike, omega0: ArrayLike, gamma: ArrayLike, y0: ArrayLike = 1.0, v0: ArrayLike = 0.0) -> jax.Array:
    """y(t) from y(0) = y0 and y'(0) = v0, for any damping, with finite gradients through critical damping.

    y = exp(−γt) · (y0 · cos Ωt + (v0 + γ·y0) · sin(Ωt)/Ω). Both cos Ωt and sin(Ωt)/Ωt are power series in Ω²t², which
    is how they are computed where that is small, whatever its sign.

    >>> round(float(position(1.0, omega0=1.0, gamma=1.0)), 5)  # Critically damped: (1 + t)/e.
    0.73576
    """
    t, omega0, gamma, y0, v0 = jnp.broadcast_arrays(*map(_floats, (t, omega0, gamma, y0, v0)))
    x = ((omega0 - gamma) * t) * ((omega0 + gamma) * t)  # Ω²t², factored so as not to cancel near critical damping.
    is_underdamped = x >= 1
    is_overdamped = x <= -1
    is_near_critical = jnp.abs(x) < 1
    decay = gamma * t

    # Each regime's formula gets harmless arguments where it is not used, so that no NaN enters a gradient.
    small = jnp.where(is_near_critical, x, 0)
    angle = jnp.sqrt(jnp.where(is_near_critical, 1, jnp.abs(x)))  # |Ω·t|
    envelope = jnp.exp(-jnp.where(is_overdamped, 0, decay))
    cosine = envelope * jnp.where(is_underdamped, jnp.cos(angle), _series(small, first_factorial=0))
    sinc = envelope * jnp.where(is_underdamped, jnp.sin(angle) / angle, _series(small, first_factorial=1))

    # Overdamped: two exponentials, whose rates multiply to ω₀². That gives the smaller one without cancellation.
    sign = jnp.where(decay < 0, -1, 1)
    large_exponent = jnp.where(is_overdamped, decay + sign * angle, 1)
    small_exponent = jnp.where(is_overdamped, (omega0 * t) ** 2 / large_exponent, 0)
    fast = jnp.exp(-large_exponent)
    slow = jnp.exp(-small_exponent)
    cosine = jnp.where(is_overdamped, (slow + fast) / 2, cosine)
    sinc = jnp.where(is_overdamped, sign * (slow - fast) / (2 * angle), sinc)
    return y0 * cosine + (v0 + gamma * y0) * t * sinc


def _series(x: jax.Array, first_factorial: int) -> jax.Array:
    """The sum of (−x)ⁿ/(2n + first_factorial)!, which is cos √x for 0, and sin(√x)/√x for 1."""
    coefficients = [1 / math.factorial(2 * n + first_factorial) for n in reversed(range(_TERMS))]
    return jnp.polyval(jnp.array(coefficients, x.dtype), -x)


def underdamped(t: ArrayLike, omega: ArrayLike, gamma: ArrayLike, phi: ArrayLike, amplitude: ArrayLike) -> jax.Array:
    """amplitude · exp(−γt) · cos(Ωt + φ)."""
    return _floats(amplitude) * jnp.exp(-_floats(gamma) * t) * jnp.cos(_floats(omega) * t + phi)


def initial_values(
    omega: ArrayLike, gamma: ArrayLike, phi: ArrayLike, amplitude: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """y(0) and y'(0) of `underdamped`."""
    y0 = jnp.cos(phi) * amplitude
    return y0, -y0 * gamma - jnp.sin(phi) * omega * amplitude


def from_physical(mass: ArrayLike, spring: ArrayLike, damper: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """ω₀ and γ of mass · y'' + damper · y' + spring · y = 0.

    >>> [float(x) for x in from_physical(mass=2.0, spring=8.0, damper=1.0)]
    [2.0, 0.25]
    """
    return jnp.sqrt(_floats(spring) / mass), _floats(damper) / mass / 2


def require_underdamped(omega0: Sequence[float], gamma: Sequence[float]) -> None:
    """Raises `ValueError` unless Ω is real throughout these ranges."""
    if max(map(abs, gamma)) > omega0[0]:
        raise ValueError(
            f"gamma reaches {max(gamma, key=abs):g} while omega0 starts at {omega0[0]:g}. Where gamma > omega0 the "
            "motion is overdamped and its frequency, sqrt(omega0^2 - gamma^2), is imaginary. Narrow one of the ranges."
        )


def sample(
    key: PRNGKeyArray,
    count: int,
    *,
    t: Sequence[float] = (0.0, 50.0),
    omega0: Sequence[float] = (0.1, 1.0),
    gamma: Sequence[float] = (0.01, 0.1),
    phi: Sequence[float] = (0.0, 1.0),
    amplitude: Sequence[float] = (0.0, 1.0),
    time_step: float | None = None,
    dtype: DTypeLike = float,
) -> Samples:
    """`count` underdamped oscillators, drawn uniformly from `(low, high)` ranges.

    With `time_step`, t is drawn from the grid of that spacing. The default ranges are those of K. Harrison,
    "Universal Function Approximation" (2023), whose grid has a step of 0.1.

    >>> sample(jax.random.key(0), 3).y.shape
    (3,)
    """
    given = {"t": t, "omega0": omega0, "gamma": gamma, "phi": phi, "amplitude": amplitude}
    ranges = finite_ranges("sample", given, may_be_point=True)
    require_underdamped(omega0, gamma)
    uniform = dict(zip(ranges, jax.random.uniform(key, (len(ranges), count), dtype), strict=True))
    drawn = {name: low + (high - low) * uniform[name] for name, (low, high) in ranges.items()}
    if time_step:
        drawn["t"] = _on_grid(uniform["t"], *ranges["t"], positive_number("time_step", time_step))

    omega_squared = (drawn["omega0"] - drawn["gamma"]) * (drawn["omega0"] + drawn["gamma"])
    omega = jnp.sqrt(jnp.maximum(omega_squared, 0))
    motion = (omega, drawn["gamma"], drawn["phi"], drawn["amplitude"])
    y0, v0 = initial_values(*motion)
    return Samples(**drawn, omega=omega, y0=y0, v0=v0, y=underdamped(drawn["t"], *motion))


def _on_grid(uniform: Float[Array, " count"], low: float, high: float, step: float) -> Float[Array, " count"]:
    """Points of the grid `low`, `low + step`, ... up to `high`, all equally likely, from draws in [0, 1)."""
    last = math.floor((high - low) / step + _GRID_ROUNDING)
    index = jnp.minimum(jnp.floor(uniform * (last + 1)), last)
    return low + step * index


def _floats(value: ArrayLike) -> jax.Array:
    """`value` as an array of floats, which keeps its precision, and stays weakly typed if it is a Python number."""
    return jnp.asarray(value) * 1.0
