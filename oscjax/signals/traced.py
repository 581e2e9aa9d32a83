"""`fit` inside `jit`, `vmap` or `grad`: the search runs on the host, and the optimum is differentiated implicitly."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.signals.batches import fit_all
from oscjax.signals.estimates import Estimates, failed, gathered, oscillation
from oscjax.signals.options import Options
from oscjax.signals.oscillation import Oscillation, flattened, unflattened
from oscjax.signals.signals import common_shape, signals


def is_traced(*arrays: Any) -> bool:
    """Whether any of these has no value yet."""
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def fit_traced(t: Any, y: Any, sigma: Any, options: Options) -> Oscillation:
    """The fit, with room for `options.modes` modes and the highest trend allowed."""
    if (modes := options.modes) is None:
        raise ValueError("Inside jit, vmap or grad the shapes must be fixed: pass modes=, or call fit outside.")
    options = dataclasses.replace(options, screen=options.robust)  # The derivative takes in every sample.
    known = t[np.isfinite(t)] if not is_traced(t := t if is_traced(t) else np.asarray(t, float)) else np.zeros(0)
    if known.size and precision.beyond_float32(known.min(), known.max()):
        precision.require_x64("A fit to times so far from 0")
    shape = common_shape(np.shape(t), np.shape(y), np.shape(sigma))
    inputs = [t, y] + [sigma] * (sigma is not None)
    t, y, *rest = arrays = [jnp.broadcast_to(jnp.asarray(array, float), shape) for array in inputs]
    blank = failed(0, options.degree, modes)
    kinds = Estimates(
        *(jax.ShapeDtypeStruct(shape[:-1] + f.shape[1:], jax.dtypes.canonicalize_dtype(f.dtype)) for f in blank)
    )

    def on_host(t: Any, y: Any, sigma: Any = None) -> Estimates:
        sigma = None if sigma is None else np.where(np.asarray(sigma) > 0, sigma, np.nan)
        given = signals(np.asarray(t), np.asarray(y)[None], sigma)
        count, rows = len(given.y), fit_all(given, options, compiled=False)
        fitted = np.flatnonzero(rows.samples)
        rows = gathered([(fitted, Estimates(*(f[fitted] for f in rows)))], count, *blank.sizes)
        return Estimates(
            *(f.reshape(given.batch[1:] + f.shape[1:]).astype(kind.dtype) for f, kind in zip(rows, kinds, strict=True))
        )

    rows = jax.pure_callback(on_host, kinds, *jax.lax.stop_gradient(arrays), vmap_method="broadcast_all")
    ring = oscillation(rows, jnp)
    optimum = functools.partial(_optimum, options)
    for _ in shape[:-1]:
        optimum = jax.vmap(optimum)
    values = optimum(ring, t, y, 1 / rest[0] if rest else jnp.ones(shape))
    return ring.replace(**unflattened(values, modes))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(options: Options, ring: Oscillation, t: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
    return flattened(ring)


@_optimum.defjvp
def _optimum_jvp(options: Options, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The cost's gradient stays 0 as the data move, so d(values) = -Hessian⁻¹ d(gradient)."""
    if options.robust:
        raise ValueError("A robust fit cannot be differentiated. Pass robust=False, with NaN for the outliers.")
    ring, *data = primals
    values, errors = flattened(ring), flattened(ring.stderr)
    low, high = options.window or (-np.inf, np.inf)
    kept = jnp.isfinite(sum(data)) & (data[0] >= low) & (data[0] <= high) & (data[2] > 0)
    units = jnp.where(jnp.isfinite(errors), errors, 0)

    def cost(move: jax.Array, t: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
        moved = ring.replace(**unflattened(values + units * move, ring.frequency.shape[-1]))
        misfit = moved(jnp.where(kept, t, ring.t0)) - jnp.where(kept, y, 0)
        return jnp.sum((jnp.where(kept, weights, 0) * misfit) ** 2)

    still = jnp.zeros_like(values)
    _, push = jax.jvp(functools.partial(jax.grad(cost), still), tuple(data), tuple(tangents[1:]))
    hessian = jax.hessian(cost)(still, *data) + jnp.diag(units == 0).astype(values.dtype)
    return values, -units * jnp.linalg.solve(hessian, push)
