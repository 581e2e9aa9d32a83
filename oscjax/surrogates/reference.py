"""Reference solutions of a family's members, by the collocation solver. They check a surrogate and never train it."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Flag
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.structure import initial_point
from oscjax.equations.analysis.system import initial_state
from oscjax.solvers import trajectory
from oscjax.surrogates.family import Family
from oscjax.surrogates.result import Surrogate

_MAX_REFERENCE_ERROR = 1e-5  # A member that the solver cannot follow this closely counts as missed.
_STEPS_PER_WINDOW = 2  # The solver is given room for so many steps for each of the surrogate's windows...
_MIN_STEPS = 256  # ...or for this many.
_MORE_STEPS = 16  # The factor on that room for a second try.
_CPU_BLOCK = 64  # Members in one call on a CPU. All calls then share one compilation.
# Members times room for steps, at once on an accelerator: about a gigabyte for small systems.
_MAX_BATCHED_STEPS = 1 << 20

Params = Float[AnyArray, "members params"]
Times = Float[AnyArray, "members times"]
Values = Float[AnyArray, "members times unknowns"]
ReferenceSolver = Callable[[Params, Times], Values]


def reference_solver(family: Family, form: Form, surrogate: Surrogate) -> ReferenceSolver:
    """A function that solves members over the domain of `surrogate`, and gives NaN for those that it misses."""
    start = initial_point(form)
    low, high = surrogate.bounds[0].tolist()
    max_steps = precision.padded_size(_STEPS_PER_WINDOW * len(surrogate.starts), _MIN_STEPS)

    def solve_one(max_steps: int, member: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, Flag]:
        params, times = member
        system = family.member(params)
        state = initial_state(form, system.params)
        solution = trajectory(system, start, state, (low, high), names=surrogate.names, windows=max_steps)
        values = solution.evaluate(times[:, None]).reshape(len(times), -1)
        return jnp.where(solution.error < _MAX_REFERENCE_ERROR, values, jnp.nan), jnp.isfinite(solution.error)

    @functools.partial(jax.jit, static_argnums=0)
    def solve_all(max_steps: int, params: Params, times: Times) -> tuple[Values, Flag]:
        batch_size = _batch_size(len(params), max_steps)
        each = functools.partial(solve_one, max_steps)
        values, reached_end = jax.lax.map(each, (params, times), batch_size=batch_size)
        return values, reached_end.all()

    def solve_with_retry(params: Params, times: Times) -> Values:
        values, reached_end = solve_all(max_steps, params, times)
        if not reached_end:
            values, _ = solve_all(_MORE_STEPS * max_steps, params, times)
        return np.asarray(values)

    def solve(params: Params, times: Times) -> Values:
        if precision.tracing():
            values, _ = solve_all(max_steps, params, times)
            return values
        size = len(params) if _on_accelerator() else _CPU_BLOCK
        blocks = [slice(first, first + size) for first in range(0, len(params), size)]
        return np.concatenate([solve_with_retry(params[block], times[block]) for block in blocks])

    return solve


def _on_accelerator() -> bool:
    """A TPU has no float64, so `precision.float64` moves its work to the CPU."""
    return jax.default_backend() not in ("cpu", "tpu")


def _batch_size(members: int, max_steps: int) -> int | None:
    """How many members are solved at once. On a CPU they run in turn, as a batch waits for its slowest at each step."""
    if not _on_accelerator():
        return None
    most = max(_MAX_BATCHED_STEPS // max_steps, 1)
    return members if members <= most else math.gcd(members, most)  # A remainder would be compiled on its own.
