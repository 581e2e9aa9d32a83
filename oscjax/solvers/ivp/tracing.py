"""Initial-value problems inside `jit`, `vmap` and `grad`, with room for a fixed number of windows.

The march itself is not differentiated. Its windows are roots of the collocation equations, so derivatives come from the
implicit function theorem, window by window. A window that ends at a switch has its end as one more unknown.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.equations.analysis.system import System, as_jet, highest_derivatives
from oscjax.numerics.derivatives import moving_jvp
from oscjax.numerics.roots import known_root
from oscjax.solvers.ivp import events, march
from oscjax.solvers.ivp import state as fronts
from oscjax.solvers.ode.collocation import Rule
from oscjax.solvers.ode.residuals import collocation_residuals, edge_condition
from oscjax.solvers.ode.solution import OdeSolution, relative_errors

WINDOWS = 512


def trajectory(
    system: System,
    start: Any,
    state: Any,
    domain: tuple[Any, Any],
    *,
    names: tuple[str, ...],
    axis: str = "t",
    tol: Any = 1e-8,
    windows: int = WINDOWS,
    highest: Any = None,
) -> OdeSolution:
    """The solution through `state` at `start`, as a pure JAX function that needs float64.

    It differentiates in both modes, to any order, with respect to the system's numbers, `start` and `state`. Where it
    needs more than `windows` in either direction, or cannot go on, it is NaN beyond that point and not `converged`.
    An implicit equation follows the branch on which Newton's method lands from the derivatives `highest`.
    """
    low, high = domain
    ends = [
        end
        for end in (low, high)
        if not (end is start or (isinstance(end, float) and isinstance(start, float) and end == start))
    ]
    edges, coefficients, error, whole = _trajectory(
        system, start, state, jnp.array(ends, float), high - low, tol, highest, windows
    )
    return OdeSolution(
        inputs=(axis,),
        names=names,
        orders=system.orders,
        bounds=jax.lax.stop_gradient(jnp.stack([edges[0], edges[-1]])[None]),
        error=error,
        converged=whole & (error <= tol),
        edges=edges,
        coefficients=coefficients,
    )


def joined(orders: tuple[int, ...], rule: Rule, starts: Any, ends: Any, data: Any) -> tuple[Any, Any, Any]:
    """The rising edges and the coefficients of windows that run either way, and their order. Empty ones come last."""
    xp = np if isinstance(data, np.ndarray) else jnp
    h = ends - starts
    coefficients = rule.coefficients(orders, h, data)
    coefficients *= xp.where(h[:, None] < 0, (-1.0) ** np.arange(coefficients.shape[1])[None], 1)[..., None]
    lows, highs = xp.where(h < 0, ends, starts), xp.where(h < 0, starts, ends)
    top = highs[xp.argmax(xp.where(h == 0, -xp.inf, highs))]
    lows = xp.where(h == 0, top, lows)
    order = xp.argsort(lows)
    return xp.append(lows[order], top), coefficients[order], order


@functools.partial(jax.jit, static_argnums=7)
def _trajectory(
    system: System, start: Any, state: Any, ends: Any, span: Any, tol: Any, highest: Any, capacity: int
) -> tuple[Any, ...]:
    start, state = jnp.asarray(start, float), jnp.asarray(state, float)
    guess = jnp.zeros(len(system.orders))
    if system.implicit:
        guess = highest_derivatives(system, start, state, highest)
    grid = fronts.first_front(system, start, span, as_jet(system.orders, state, jax.lax.stop_gradient(guess))).grid
    fixed_system, fixed_start, fixed_grid, ends, span, tol = jax.lax.stop_gradient(
        (system, start, grid, ends, span, tol)
    )

    def leg(end: Any) -> tuple[Any, ...]:
        front = fronts.first_front(fixed_system, fixed_start, span, fixed_grid[:, : len(system.orders)])
        aim = fronts.aim_at(end, span, tol / 50, False)._replace(slack=0.0)  # There is no second, careful try.
        front, count, rows = march.march(fixed_system, front, aim, capacity)
        windows = fronts.unpacked(system, jnp.where(jnp.arange(capacity)[:, None] < count, rows, 0))
        whole, found = front.t == end, _attached(system, start, grid[1:], windows)
        rest = (front.t, end, found[2][0] * jnp.where(whole, 0, jnp.nan))  # What was not reached, and its derivatives.
        parts = (jnp.concatenate([part, last[None]]) for part, last in zip(found, rest, strict=True))
        return *parts, windows.errors, windows.sizes, whole[None]

    parts = leg(ends[0]) if len(ends) == 1 else [part.reshape(-1, *part.shape[2:]) for part in jax.lax.map(leg, ends)]
    starts, stops, data, errors, sizes, whole = parts
    edges, coefficients, _ = joined(system.orders, fronts.rule_for(system), starts, stops, data)
    coefficients *= jnp.where(edges[0] < edges[-1], 1, jnp.nan)
    return edges, coefficients, jnp.where(whole.all(), relative_errors(errors, sizes).max(), jnp.inf), whole.all()


@jax.custom_jvp
def _attached(system: System, start: Any, state: Any, windows: fronts.Windows) -> tuple[Any, Any, Any]:
    """The windows' starts, ends and data, as functions of the problem's numbers."""
    return windows.start, windows.end, windows.data


@functools.partial(_attached.defjvp, symbolic_zeros=True)
def _attached_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    return moving_jvp(_replay, primals, tangents)


def _replay(system: System, start: Any, state: Any, windows: fronts.Windows) -> tuple[Any, Any, Any]:
    rule = fronts.rule_for(system)

    def solved(front: tuple[Any, Any], window: fronts.Windows) -> tuple[Any, Any]:
        (start, state), equation = front, events.held(system, window.modes)

        def parts(root: jax.Array) -> tuple[Any, Any]:
            return root[-1], jnp.concatenate([root[:-1].reshape(rule.count, -1), state])

        def misses(root: jax.Array) -> jax.Array:
            end, data = parts(root)
            residuals, last = collocation_residuals(equation, rule, start, end, data)
            return jnp.append(residuals, edge_condition(equation, window.event, end, last, window.end))

        end, data = parts(known_root(misses, jnp.append(window.data[: rule.count], window.end)))
        return (end, rule.to_jets(end - start)[-1, 1:] @ data), (start, end, data)

    def passed(front: tuple[Any, Any], window: fronts.Windows) -> tuple[Any, Any]:
        return (window.end, front[1]), window[:3]

    def step(front: tuple[Any, Any], window: fronts.Windows) -> tuple[Any, Any]:
        start, state = front  # The state has the value that the march gave it, which may have stopped at zero.
        front = start, window.data[rule.count :] + (state - jax.lax.stop_gradient(state))
        return jax.lax.cond(
            (window.start == window.end) | (window.event == fronts.UNSOLVED), passed, solved, front, window
        )

    return jax.lax.scan(step, (start, state), windows)[1]
