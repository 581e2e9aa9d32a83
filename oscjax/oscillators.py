"""The damped oscillator y'' + 2γy' + ω₀²y = 0 in closed form.

ω₀ (`omega0`) is the undamped angular frequency, γ (`gamma`) the decay rate, and Ω = √(ω₀² − γ²) (`omega`) the angular
frequency of underdamped motion. All functions broadcast, and compute in JAX's present precision.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_TERMS = 11  # Of the series in x = (ω₀² − γ²)t², which is used for |x| < 1: the first one left out is below 1e-21.


class Samples(NamedTuple):
    """Underdamped oscillators, each seen at one time: y = amplitude · exp(−γt) · cos(Ωt + φ)."""

    t: jax.Array
    omega0: jax.Array
    omega: jax.Array
    gamma: jax.Array
    phi: jax.Array
    amplitude: jax.Array
    y0: jax.Array
    v0: jax.Array
    y: jax.Array


def position(t: ArrayLike, omega0: ArrayLike, gamma: ArrayLike, y0: ArrayLike = 1.0, v0: ArrayLike = 0.0) -> jax.Array:
    """y(t) from y(0) = y0 and y'(0) = v0, for any damping, with finite gradients through critical damping.

    y = exp(−γt) · (y0 · cos Ωt + (v0 + γ·y0) · sin(Ωt)/Ω). Both cos Ωt and sin(Ωt)/Ωt are power series in Ω²t², which
    is how they are computed where that is small, whatever its sign.

    >>> round(float(position(1.0, omega0=1.0, gamma=1.0)), 5)  # Critically damped: (1 + t)/e.
    0.73576
    """
    t, omega0, gamma, y0, v0 = jnp.broadcast_arrays(*map(_floats, (t, omega0, gamma, y0, v0)))
    x = ((omega0 - gamma) * t) * ((omega0 + gamma) * t)
    near, under, over, damping = jnp.abs(x) < 1, x >= 1, x <= -1, gamma * t
    small, root = jnp.where(near, x, 0), jnp.sqrt(jnp.where(near, 1, jnp.abs(x)))

    def series(first: int) -> jax.Array:
        return jnp.polyval(jnp.array([1 / math.factorial(2 * n + first) for n in range(_TERMS)][::-1], x.dtype), -small)

    envelope = jnp.exp(-jnp.where(over, 0, damping))
    even = envelope * jnp.where(under, jnp.cos(root), series(0))
    odd = envelope * jnp.where(under, jnp.sin(root) / root, series(1))
    # Overdamped: two exponentials, whose rates multiply to ω₀². That gives the smaller one without cancellation.
    sign = jnp.where(damping < 0, -1, 1)
    large = jnp.where(over, damping + sign * root, 1)
    fast, slow = jnp.exp(-large), jnp.exp(-jnp.where(over, (omega0 * t) ** 2 / large, 0))
    even = jnp.where(over, (slow + fast) / 2, even)
    odd = jnp.where(over, sign * (slow - fast) / (2 * root), odd)
    return y0 * even + (v0 + gamma * y0) * t * odd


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
    key: jax.Array,
    count: int,
    *,
    t: Sequence[float] = (0.0, 50.0),
    omega0: Sequence[float] = (0.1, 1.0),
    gamma: Sequence[float] = (0.01, 0.1),
    phi: Sequence[float] = (0.0, 1.0),
    amplitude: Sequence[float] = (0.0, 1.0),
    time_step: float | None = None,
    dtype: Any = float,
) -> Samples:
    """`count` underdamped oscillators, drawn uniformly from `(low, high)` ranges.

    With `time_step`, t is drawn from the grid of that spacing. The default ranges are those of K. Harrison,
    "Universal Function Approximation" (2023), whose grid has a step of 0.1.

    >>> sample(jax.random.key(0), 3).y.shape
    (3,)
    """
    ranges = {"t": t, "omega0": omega0, "gamma": gamma, "phi": phi, "amplitude": amplitude}
    for name, (low, high) in ranges.items():
        if not (low <= high and math.isfinite(high - low)):
            raise ValueError(f"The range of {name} must be finite and run from low to high, not {low:g} to {high:g}.")
    require_underdamped(omega0, gamma)
    unit = dict(zip(ranges, jax.random.uniform(key, (len(ranges), count), dtype), strict=True))
    drawn = {name: low + (high - low) * unit[name] for name, (low, high) in ranges.items()}
    if time_step:
        last = math.floor((t[1] - t[0]) / time_step + 1e-9)
        drawn["t"] = t[0] + time_step * jnp.minimum(jnp.floor(unit["t"] * (last + 1)), last)
    omega = jnp.sqrt(jnp.maximum((drawn["omega0"] - drawn["gamma"]) * (drawn["omega0"] + drawn["gamma"]), 0))
    shape = (omega, drawn["gamma"], drawn["phi"], drawn["amplitude"])
    y0, v0 = initial_values(*shape)
    return Samples(**drawn, omega=omega, y0=y0, v0=v0, y=underdamped(drawn["t"], *shape))


def _floats(value: ArrayLike) -> jax.Array:
    return jnp.asarray(value) * 1.0
