"""`surrogate`: one function for all the solutions of an initial-value problem."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax import precision
from oscjax.equations.forms import Form
from oscjax.errors import ConvergenceError
from oscjax.keys import as_key
from oscjax.solving.families import march
from oscjax.solving.families.family import Family, family_of
from oscjax.solving.families.result import Surrogate
from oscjax.solving.ode.system import initial_state, start_of
from oscjax.solving.ode.tracing import trajectory

AIM = 1e-3
USELESS = 0.02  # With no `tol`, an RMS error above this is refused.
MAX_WIDTH = 1024
_WIDTHS = (128, 256, 512)
_GOOD, _HOPELESS = 1e-4, 0.1  # The RMS errors between which a wider network is worth a try.
_TRUSTED = 1e-5  # A member that `solve` cannot follow this closely counts as missed.
_DRAWS, _EXTREMES, _TIMES = 1024, 256, 97


def surrogate(
    equation: Any,
    conditions: Any = None,
    domain: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    tol: float | None = None,
    width: int | None = None,
    windows: int | None = None,
    seed: Any = 0,
    throw: bool = True,
) -> Surrogate:
    """Learns an initial-value problem for whole ranges of its parameters and initial values, from the equation alone.

    Args:
        equation: As for `solve`: text, a function or a `Problem`.
        conditions: The initial values, which may use parameters.
        domain: `{axis: (low, high)}`.
        params: A value or a range `(low, high)` for each name. The ranged ones become inputs, in this order.
        tol: A bound on `error`, the worst relative error. By default the aim is 1e-3, and the error is reported.
        width: The units in each window's network. By default 128, then more if that misses.
        windows: A number of even windows, in place of adaptive ones. With `width`, it lets `seed` be traced.
        seed: An integer or a key.
        throw: Whether to raise `ConvergenceError` for a missed `tol`, or an RMS error above 2%.

    Returns:
        A `Surrogate`, called with the time and the ranged parameters. It knows its own error against `solve`.
    """
    if tol is not None and not 1e-7 <= tol < 1:
        raise ValueError(f"tol must be from 1e-7 to 1, but is {tol}. For more accuracy, use solve.")
    if width is not None and not 64 <= width <= MAX_WIDTH:
        raise ValueError(f"width must be from 64 to {MAX_WIDTH}, but is {width}.")
    if windows is not None and not 1 <= windows <= march.MAX_WINDOWS:
        raise ValueError(f"windows must be from 1 to {march.MAX_WINDOWS}, but is {windows}.")
    if precision.tracing() and not (width and windows):
        raise ValueError("To trace surrogate, fix its shapes with width= and windows=.")
    precision.require_x64("surrogate")
    with precision.float64():
        problem, form, family = family_of(equation, conditions, domain, params)
        (low, high), start, key = problem.domain[problem.axes[0]], start_of(form), as_key(seed)
        assert start is not None
        bounds = np.vstack([(low, high), family.ranges])
        truth = functools.cache(functools.partial(_truth, family, form, (low, high), jax.random.fold_in(key, 1 << 30)))

        def trained(width: int) -> Surrogate:
            opening, blank, members = march.begin(family, form, width, key)
            if not precision.tracing() and not np.isfinite(members.states).all():
                raise ValueError("The conditions do not give a finite initial state for all values in the ranges.")
            chains = [
                march.even_chain(
                    family, blank, members, (start, end), max(round(windows * abs(end - start) / (high - low)), 1), key
                )
                if windows
                else march.adaptive_chain(family, blank, members, (start, end), tol or AIM, key)
                for end in (high, low)
                if end != start
            ]
            chain = jax.tree.map(lambda *parts: (jnp if precision.tracing() else np).concatenate(parts), *chains)
            result = Surrogate(
                inputs=(*problem.axes, *family.names),
                bounds=bounds,
                needs_x64=precision.beyond_float32(*bounds.T),
                names=problem.unknowns,
                orders=family.system.orders,
                felt=family.felt,
                opening=opening,
                **chain._asdict(),
                error=None,
                rms_error=None,
                converged=None,
                profile=None,
            )
            return precision.on_host(_measured(result, truth, tol))

        first, *wider = (width,) if width else _WIDTHS if tol else _WIDTHS[:2]
        result = trained(first)
        for units in wider:
            if (result.error > tol if tol else result.rms_error > _GOOD) and result.rms_error < _HOPELESS:
                result = min(result, trained(units), key=lambda result: result.error)
    if throw and not precision.tracing() and not result.converged:
        size = f"{result.rms_error:.1e} RMS and {result.error:.1e} at worst"
        raise ConvergenceError(
            f"The surrogate's error is {size if np.isfinite(result.error) else 'unknown, as solve misses some members'}"
            f"{f', above tol={tol:g}' if tol else ''}. Narrow the ranges, shorten the domain or raise the width. "
            "No surrogate can follow a family that is chaotic.",
            result,
        )
    return result


def _truth(
    family: Family, form: Form, domain: tuple[float, float], key: jax.Array, windows: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Fresh points `[n, _TIMES, inputs]`, `solve`'s values there, and whether it reached the end for all of them.

    The last draws lie on faces, edges and corners of the ranges, where the worst case usually is.
    """
    start, names = start_of(form), tuple(map(str, range(len(form.orders))))

    def solved(points: jax.Array) -> tuple[jax.Array, jax.Array]:
        system = family.member(points[0, 1:])
        solution = trajectory(system, start, initial_state(form, system.params), domain, names=names, windows=windows)
        values = solution.evaluate(points[:, :1]).reshape(_TIMES, -1)
        return jnp.where(solution.error < _TRUSTED, values, jnp.nan), jnp.isfinite(solution.error)

    @jax.jit
    def measured(key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        unit = jax.random.uniform(key, (_DRAWS + _EXTREMES, 1 + len(family.names)))
        draws = family.draws(jnp.vstack([unit[:_DRAWS, 1:], jnp.clip(3 * unit[_DRAWS:, 1:] - 1, 0, 1)]).T).T
        fractions = (np.arange(_TIMES)[None] + unit[:, :1].at[_DRAWS:].set(1)) / _TIMES
        times = domain[0] + (domain[1] - domain[0]) * fractions
        points = jnp.dstack([times, jnp.repeat(draws[:, None], _TIMES, axis=1)])
        values, whole = jax.lax.map(solved, points)
        return points, values, whole.all()

    return measured(key)


def _measured(result: Surrogate, truth: Callable[[int], tuple[Any, Any, Any]], tol: float | None) -> Surrogate:
    """`result` with its errors."""
    room = precision.padded_size(2 * len(result.starts), 256)
    points, values, whole = truth(room)
    if not precision.tracing() and not whole:
        points, values, _ = truth(16 * room)
    xp = jnp if precision.tracing() else np
    points, values = xp.asarray(points), xp.asarray(values)
    sizes = abs(values).max(axis=(0, 1))
    sizes = xp.where(sizes > 0, sizes, xp.where(sizes.max() > 0, sizes.max(), 1))
    errors = (
        abs(result(*xp.moveaxis(points, 2, 0), extrapolate=True).reshape(values.shape) - values) / sizes[None, None]
    )
    errors = xp.where(xp.isnan(errors), np.inf, errors)
    squares, worst = xp.mean(errors[:_DRAWS] ** 2, axis=0), errors.max(axis=(0, 2))
    rms = xp.sqrt(squares.mean(axis=0).max())
    return result.replace(
        error=worst.max(),
        rms_error=rms,
        converged=worst.max() <= tol if tol else rms <= USELESS,
        profile=xp.stack([points[:_DRAWS, :, 0].mean(axis=0), xp.sqrt(squares.max(axis=1)), worst]),
    )
