"""The times at which a family's equations jump, so that its windows can end there."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.equations.analysis.instrumented import evaluate_instrumented, switches_of
from oscjax.equations.analysis.system import System
from oscjax.numerics.bisection import bisect
from oscjax.surrogates.family import Family

_SCANNED_TIMES = 1 << 16  # About thirty for each window, where a family has as many as it may.

Times = Float[np.ndarray, " times"]


def jump_times(family: Family, low: float, high: float) -> list[float]:
    """The times at which a switch changes its mode in both the lowest and the highest member, by scan and bisection."""
    switches = switches_of(family.system)
    watched = switches.time_only & switches.is_jump
    if not watched.any():
        return []
    orders = family.system.orders

    def modes_of(system: System, times: jax.Array) -> Float[jax.Array, "times switches"]:
        jet = jnp.ones((max(orders) + 1, len(orders)))  # Any will do, as these switches depend on time alone.
        return jax.vmap(lambda t: evaluate_instrumented(system, t, jet).modes[watched])(times)

    @jax.jit
    def modes(times: jax.Array) -> Float[jax.Array, "2 times switches"]:
        return jnp.stack([modes_of(family.member(params), times) for params in family.ranges.T])

    def has_jump(before: Times, after: Times) -> Bool[np.ndarray, " times"]:
        changed = np.asarray(modes(before)) != np.asarray(modes(after))
        return changed.all(axis=0).any(axis=1)

    times = np.linspace(low, high, _SCANNED_TIMES)
    brackets = np.flatnonzero(has_jump(times[:-1], times[1:]))
    before = times[brackets]
    _, after = bisect(lambda middle: has_jump(before, middle), before, times[brackets + 1])
    return after.tolist()
