"""A surrogate's error against `solve`, on fresh members of its family.

There are three kinds of draws, in this order: uniform ones, which give the RMS error; ones on the faces, edges and
corners of the ranges, where the worst case usually is; and more of those, at times that are spread evenly over the
windows, so that a brief transient is seen too.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.structure import initial_point
from oscjax.equations.analysis.system import initial_state
from oscjax.solvers import trajectory
from oscjax.surrogates.family import Family
from oscjax.surrogates.result import Surrogate

USELESS = 0.02  # With no `tol`, an RMS error above this is refused.
_TRUSTED = 1e-5  # A member that `solve` cannot follow this closely counts as missed.
_UNIFORM, _EXTREME, _BY_WINDOW, _TIMES = 1024, 192, 64, 97


class Truth(NamedTuple):
    """Points `[draws, times, inputs]` and the solutions there, `[draws, times, unknowns]`."""

    points: Any
    values: Any


def truth_of(family: Family, form: Form, result: Surrogate, key: jax.Array) -> Truth:
    """Solves fresh members. Their values are NaN where that fails."""
    start, (low, high) = initial_point(form), result.bounds[0].tolist()

    def solved(windows: int, points: jax.Array) -> tuple[jax.Array, jax.Array]:
        system = family.member(points[0, 1:])
        state = initial_state(form, system.params)
        solution = trajectory(system, start, state, (low, high), names=result.names, windows=windows)
        values = solution.evaluate(points[:, :1]).reshape(_TIMES, -1)
        return jnp.where(solution.error < _TRUSTED, values, jnp.nan), jnp.isfinite(solution.error)

    @functools.partial(jax.jit, static_argnums=0)
    def drawn(windows: int, key: jax.Array, starts: Any, lengths: Any) -> tuple[Truth, jax.Array]:
        unit = jax.random.uniform(key, (_UNIFORM + _EXTREME + _BY_WINDOW, 1 + len(family.names)))
        draws = family.draws(jnp.vstack([unit[:_UNIFORM, 1:], jnp.clip(3 * unit[_UNIFORM:, 1:] - 1, 0, 1)]).T).T
        fractions = (np.arange(_TIMES)[None] + unit[:, :1].at[_UNIFORM:-_BY_WINDOW].set(1)) / _TIMES
        window, part = jnp.divmod(fractions[-_BY_WINDOW:] * len(starts), 1)
        by_window = starts[window.astype(int)] + lengths[window.astype(int)] * part
        times = jnp.vstack([low + (high - low) * fractions[:-_BY_WINDOW], by_window]).clip(low, high)
        points = jnp.dstack([times, jnp.repeat(draws[:, None], _TIMES, axis=1)])
        values, whole = jax.lax.map(functools.partial(solved, windows), points)
        return Truth(points, values), whole.all()

    room = precision.padded_size(2 * len(result.starts), 256)
    truth, whole = drawn(room, key, result.starts, result.lengths)
    if not precision.tracing() and not whole:
        truth, _ = drawn(16 * room, key, result.starts, result.lengths)
    return precision.on_host(truth)


def measured(result: Surrogate, truth: Truth, tol: float | None) -> Surrogate:
    """`result` with its errors."""
    xp: Any = jnp if precision.tracing() else np
    sizes = abs(truth.values).max(axis=(0, 1))
    sizes = xp.where(sizes > 0, sizes, xp.where(sizes.max() > 0, sizes.max(), 1))
    found = result(*xp.moveaxis(truth.points, 2, 0), extrapolate=True).reshape(truth.values.shape)
    errors = xp.nan_to_num(abs(found - truth.values) / sizes[None, None], nan=np.inf, posinf=np.inf)
    squares = xp.mean(errors[:_UNIFORM] ** 2, axis=0)
    rms, times = xp.sqrt(squares.mean(axis=0).max()), truth.points[:_UNIFORM, :, 0].mean(axis=0)
    return precision.on_host(result).replace(
        error=errors.max(),
        rms_error=rms,
        converged=errors.max() <= tol if tol else rms <= USELESS,
        profile=xp.stack([times, xp.sqrt(squares.max(axis=1)), errors[:-_BY_WINDOW].max(axis=(0, 2))]),
    )
