"""Fresh random members of a family with their reference solutions, and a surrogate's errors on them.

There are three kinds, in this order: uniform members, which give the RMS error; members on the faces, edges and corners
of the ranges, where the worst case usually is; and more of those, at times that are spread evenly over the windows, so
that a brief transient is seen too.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.accuracy import error_scales
from oscjax.core.arrays import AnyArray, finite_or_zero, namespace
from oscjax.surrogates.family import Family
from oscjax.surrogates.reference import Params, ReferenceSolver, Times, Values
from oscjax.surrogates.result import Surrogate

# Each member costs one solve. The uniform ones give the RMS error to within a few percent.
UNIFORM_MEMBERS = 1024
EXTREME_MEMBERS = 192
TRANSIENT_MEMBERS = 64
TIMES = 97  # For each member. A prime, so that they do not keep step with even windows.
SHARED_TIMES = 16  # They follow those, and are the same for all members, so that their solutions can be compared.


class Survey(NamedTuple):
    """Members and their reference solutions.

    Attributes:
        fractions: Where each member's parameters lie in their ranges.
        times: Where its solution is taken.
        values: The solution there.
        scales: What each unknown's error is divided by.
    """

    fractions: Float[AnyArray, "members params"]
    times: Times
    values: Values
    scales: Float[AnyArray, " unknowns"]


def survey_of(family: Family, solve: ReferenceSolver, surrogate: Surrogate, key: jax.Array) -> Survey:
    """Draws and solves the members. Those of the last kind take their times from the windows of `surrogate`."""
    members = UNIFORM_MEMBERS + EXTREME_MEMBERS + TRANSIENT_MEMBERS
    uniform = uniform_numbers(key, (members, 1 + len(family.names)))
    xp = namespace(uniform)
    on_faces = xp.clip(3 * uniform[UNIFORM_MEMBERS:, 1:] - 1, 0, 1)  # A third at each end, and a third between.
    fractions = xp.vstack([uniform[:UNIFORM_MEMBERS, 1:], on_faces])

    low, high = surrogate.bounds[0]
    uniform_times = low + (high - low) * stratified(uniform[:UNIFORM_MEMBERS, :1], TIMES)
    extreme_times = low + (high - low) * stratified(xp.ones((EXTREME_MEMBERS, 1)), TIMES)  # The end is among them.
    transient_times = spread_over_windows(surrogate, stratified(uniform[-TRANSIENT_MEMBERS:, :1], TIMES))
    times = with_shared_times(surrogate, xp.vstack([uniform_times, extreme_times, transient_times]))

    values = solve(family.params_at(fractions), times)
    return Survey(fractions, times, values, error_scales(abs(finite_or_zero(values)).max(axis=(0, 1))))


def uniform_numbers(key: jax.Array, shape: tuple[int, ...]) -> Float[AnyArray, "..."]:
    """Random numbers in [0, 1). Outside a trace they are NumPy's, so that the work on them compiles nothing."""
    numbers = jax.random.uniform(key, shape)
    return numbers if precision.tracing() else np.asarray(numbers)


def stratified(offsets: Float[AnyArray, "members 1"], count: int) -> Float[AnyArray, "members count"]:
    """For each member, a place in each of `count` equal parts of the unit interval, at the same offset in each."""
    return (np.arange(count)[None] + offsets) / count


def spread_over_windows(surrogate: Surrogate, places: Float[AnyArray, "..."]) -> Float[AnyArray, "..."]:
    """The times at `places` in [0, 1), where each window takes an equal part of that interval."""
    windows, fractions = namespace(places).divmod(places * len(surrogate.starts), 1)
    windows = windows.astype(int)
    return surrogate.starts[windows] + surrogate.lengths[windows] * fractions


def with_shared_times(surrogate: Surrogate, times: Times) -> Times:
    """Each member's `times`, kept within the domain, and then the shared ones."""
    low, high = surrogate.bounds[0]
    shared = np.tile(np.linspace(low, high, SHARED_TIMES), (len(times), 1))
    return namespace(times).hstack([times.clip(low, high), shared])


def relative_errors(
    surrogate: Surrogate, params: Params, times: Times, values: Values, scales: Float[AnyArray, " unknowns"]
) -> Values:
    """The errors against the reference `values`. They are infinite where either side is not finite."""
    columns = [column[:, None] for column in params.T]
    predicted = surrogate(times, *columns).reshape(values.shape)
    errors = abs(predicted - values) / scales[None, None]
    return namespace(errors).nan_to_num(errors, nan=np.inf, posinf=np.inf)
