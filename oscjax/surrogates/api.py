"""`surrogate`: one function for all the solutions of an initial-value problem."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.core.keys import as_key
from oscjax.equations.analysis.structure import initial_point
from oscjax.surrogates import march
from oscjax.surrogates.accuracy import measured, truth_of
from oscjax.surrogates.family import family_of
from oscjax.surrogates.result import Surrogate

AIM = 1e-3
MAX_WIDTH = 1024
_WIDTHS = (128, 256, 512)
_GOOD, _HOPELESS = 1e-4, 0.1  # The RMS errors between which a wider network is worth a try.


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
        (low, high), start, key = problem.domain[problem.axes[0]], initial_point(form), as_key(seed)
        assert start is not None
        bounds = np.vstack([(low, high), family.ranges])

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
            return Surrogate(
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

        first, *wider = (width,) if width else _WIDTHS if tol else _WIDTHS[:2]
        result = trained(first)
        truth = truth_of(family, form, result, jax.random.fold_in(key, 1 << 30))
        result = measured(result, truth, tol)
        for units in wider:
            if (result.error > tol if tol else result.rms_error > _GOOD) and result.rms_error < _HOPELESS:
                result = min(result, measured(trained(units), truth, tol), key=lambda result: result.error)
    if throw and not precision.tracing() and not result.converged:
        size = f"{result.rms_error:.1e} RMS and {result.error:.1e} at worst"
        raise ConvergenceError(
            f"The surrogate's error is {size if np.isfinite(result.error) else 'unknown, as solve misses some members'}"
            f"{f', above tol={tol:g}' if tol else ''}. Narrow the ranges, shorten the domain or raise the width. "
            "No surrogate can follow a family that is chaotic.",
            result,
        )
    return result
