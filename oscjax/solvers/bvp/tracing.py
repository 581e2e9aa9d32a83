"""Boundary-value problems inside `jit`, `vmap` and `grad`.

The host finds the mesh and the solution, through a callback. Derivatives come from the implicit function theorem: each
window's nodal values are a root given its state and its ends, and the states and the edges at switches are one too.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.instrumented import evaluate_instrumented, switches_of
from oscjax.equations.analysis.system import System, as_jet, state_indices
from oscjax.equations.guess import Guess
from oscjax.equations.problem import Problem
from oscjax.numerics.derivatives import moving_jvp
from oscjax.numerics.roots import known_root
from oscjax.solvers.bvp import driver as boundary
from oscjax.solvers.bvp.newton import node_count
from oscjax.solvers.bvp.pieces import Statement, located
from oscjax.solvers.ode.collocation import Rule, gauss_rule
from oscjax.solvers.ode.residuals import collocation_residuals, edge_condition
from oscjax.solvers.ode.solution import OdeSolution

WINDOWS = 64


def solve_traced(
    problem: Problem, form: Form, system: System, tol: float, guess: Guess | None, windows: int | None
) -> OdeSolution:
    """The solution, with room for `windows`. Where none is found, it is NaN and not `converged`."""
    statement, domain = boundary.statement_of(form, system), problem.domain[problem.axes[0]]
    rule, count = gauss_rule(node_count(system), max(system.orders)), windows or WINDOWS
    blank: dict[str, Any] = {
        "edges": np.full(count + 1, domain[1]),
        "data": np.full((count, rule.values.shape[2], len(system.orders)), np.nan),
        "modes": np.zeros((count, len(switches_of(system).time_only))),
        "error": np.float64(np.inf),
    }
    blank["edges"][0] = domain[0]
    leaves, tree = jax.tree.flatten((system, statement.conditions))
    shape = dataclasses.replace(statement, system=None, conditions=None)  # type: ignore[arg-type]

    def on_host(*words: Any) -> dict[str, Any]:
        system, conditions = jax.tree.unflatten(
            tree, [_from_words(x, leaf) for x, leaf in zip(words, kinds, strict=True)]
        )
        found = {name: np.array(value) for name, value in blank.items()}
        with jax.core.eval_context(), precision.float64(host=True), np.errstate(all="ignore"):
            try:
                at, error, _ = boundary.solved(
                    dataclasses.replace(shape, system=system, conditions=conditions), domain, tol, guess, count
                )
            except ConvergenceError:
                at = None
        if at and (used := len(at.pieces.data)) <= count:
            found["edges"][:used], found["data"][:used], found["data"][used:] = at.pieces.edges[:-1], at.pieces.data, 0
            found["modes"][:used], found["error"] = at.reading.modes[:, rule.count // 2], np.array(error)
        return {name: value[..., None].view(np.uint32) for name, value in found.items()}

    # A callback may run in a thread where x64 is off, so 64-bit numbers cross as pairs of 32-bit words.
    arrays = [jax.lax.stop_gradient(jnp.asarray(leaf)) for leaf in leaves]
    kinds = [x.dtype for x in arrays]
    words = [jax.lax.bitcast_convert_type(x, np.uint32) if x.dtype.itemsize == 8 else x for x in arrays]
    shapes = {name: jax.ShapeDtypeStruct((*value.shape, 2), np.uint32) for name, value in blank.items()}
    found = jax.pure_callback(on_host, shapes, *words, vmap_method="sequential")
    found = {name: jax.lax.bitcast_convert_type(value, np.float64) for name, value in found.items()}

    def replay(system: System, conditions: Any, found: dict[str, Any]) -> tuple[Any, Any]:
        return _replay(system, conditions, found, tuple(shape.points), tuple(map(tuple, shape.places)))

    attached = jax.custom_jvp(lambda system, conditions, found: (found["edges"], found["data"]))
    attached.defjvp(functools.partial(moving_jvp, replay), symbolic_zeros=True)
    edges, data = attached(system, statement.conditions, found)
    return OdeSolution(
        inputs=problem.axes,
        names=problem.unknowns,
        orders=system.orders,
        bounds=np.array([domain]),
        error=found["error"],
        converged=found["error"] <= tol,
        edges=edges,
        coefficients=rule.coefficients(system.orders, jnp.where(edges[:-1] < edges[-1], jnp.diff(edges), 1), data),
    )


def _from_words(words: Any, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(words).view(dtype)[..., 0] if dtype.itemsize == 8 else np.asarray(words)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _replay(system: System, conditions: Any, found: dict[str, Any], points: Any, places: Any) -> tuple[Any, Any]:
    """The edges and the data as functions of the problem's numbers."""
    statement = Statement(system, conditions, np.array(points), (np.array(places[0]), np.array(places[1])))
    rule: Rule = gauss_rule(node_count(system), max(system.orders))
    orders, count, (rows, columns) = system.orders, rule.count, state_indices(system.orders)
    edges, data, modes = (jax.lax.stop_gradient(found[name]) for name in ("edges", "data", "modes"))
    used = edges[:-1] < edges[-1]
    source = jnp.where(used, jnp.arange(len(used)), 0)  # Padding repeats the first window, and is then ignored.
    inner = jnp.append(used[1:], False)
    crossed = (modes != jnp.roll(modes, -1, axis=0)) & (inner & ~jnp.isin(edges[1:], statement.points))[:, None]
    crossed &= switches_of(system).is_jump[None]
    events = jnp.where(crossed.any(axis=1), jnp.argmax(jnp.pad(crossed, ((0, 0), (0, 1))), axis=1), -1)

    def window(start: Any, end: Any, state: Any, nodal: Any, modes: Any, event: Any, fixed: Any) -> tuple[Any, ...]:
        equation = functools.partial(evaluate_instrumented, system, modes=modes)

        def whole(nodal: jax.Array) -> jax.Array:
            return jnp.concatenate([nodal.reshape(count, -1), as_jet(orders, state, jnp.zeros(len(orders)))[1:]])

        data = whole(
            known_root(lambda w: collocation_residuals(equation, rule, start, end, whole(w))[0].ravel(), nodal.ravel())
        )
        ends = rule.to_jets(end - start)[-2:] @ data
        return data, ends, edge_condition(equation, event, end, ends[-1], fixed)

    def windows(root: jax.Array) -> tuple[Any, ...]:
        states, moved = root.reshape(len(used), -1)[:, :-1], jnp.append(edges[0], root.reshape(len(used), -1)[:, -1])
        parts = (moved[:-1], moved[1:], states, data[:, :count], modes, events, edges[1:])
        return moved, states, *jax.vmap(window)(*(part[source] for part in parts))

    def misses(root: jax.Array) -> jax.Array:
        moved, states, _, ends, gaps = windows(root)
        values = ends[*located(statement, edges), *statement.places]
        jumps = states[1:] - jnp.where(used[1:, None], ends[:-1, -1][:, rows, columns], 0)
        placed = jnp.where(used, gaps, moved[1:] - edges[1:])
        return jnp.concatenate([jumps.ravel(), placed, jnp.stack(conditions([0.0], list(values), system.params))])

    root = known_root(misses, jnp.column_stack([data[:, count + rows - 1, columns], edges[1:]]).ravel())
    moved, _, solved, _, _ = windows(root)
    return moved, jnp.where(used[:, None, None], solved, 0)
