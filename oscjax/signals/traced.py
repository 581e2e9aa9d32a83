"""`fit` inside `jit`, `vmap` or `grad`: the search runs on the host, and the optimum is differentiated implicitly."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from oscjax.core import precision
from oscjax.signals.batches import fit_batch
from oscjax.signals.estimates import Estimates, FittedRows, as_oscillation, gathered, unfitted
from oscjax.signals.inputs import common_shape, raw_batch
from oscjax.signals.options import FitOptions
from oscjax.signals.oscillation import Oscillation
from oscjax.signals.parameters import ParameterLayout, as_vector
from oscjax.signals.scaling import screened_rows


class _WeightedSamples(NamedTuple):
    t: Float[Array, " samples"]
    y: Float[Array, " samples"]
    weights: Float[Array, " samples"]


def is_traced(*arrays: Any) -> bool:
    """Whether any of these has no value yet."""
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def fit_traced(t: Any, y: Any, sigma: Any, options: FitOptions) -> Oscillation:
    """The fit, with room for `options.modes` modes and the highest trend allowed."""
    if options.modes is None:
        raise ValueError("Inside jit, vmap or grad the shapes must be fixed: pass modes=, or call fit outside.")
    layout = ParameterLayout(options.max_degree, options.modes)
    if not is_traced(t):
        _require_precision_for(np.asarray(t, float))
    shape = common_shape(np.shape(t), np.shape(y), np.shape(sigma))
    batch_shape = shape[:-1]
    t = jnp.broadcast_to(jnp.asarray(t, float), shape)
    y = jnp.broadcast_to(jnp.asarray(y, float), shape)
    sigma = None if sigma is None else jnp.broadcast_to(jnp.asarray(sigma, float), shape)

    def shape_and_type(field: np.ndarray) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(batch_shape + field.shape[1:], jax.dtypes.canonicalize_dtype(field.dtype))

    types = unfitted(0, layout).map(shape_and_type)
    on_host = functools.partial(_fit_on_host, dataclasses.replace(options, is_traced=True), layout, types)
    estimates, is_fitted = jax.pure_callback(
        on_host,
        (types, jax.ShapeDtypeStruct(shape, bool)),
        *jax.lax.stop_gradient((t, y, sigma)),
        vmap_method="broadcast_all",
    )
    window = None if options.window is None else jnp.full((*batch_shape, 2), jnp.array(options.window))
    ring = as_oscillation(estimates, window=window)

    optimum = functools.partial(_optimum, options.robust)
    for _ in batch_shape:
        optimum = jax.vmap(optimum)
    samples = _WeightedSamples(  # What was left out may be NaN or huge, and must not reach the derivative.
        t=jnp.where(is_fitted, t, ring.t0[..., None]),
        y=jnp.where(is_fitted, y, 0),
        weights=is_fitted / jnp.where(is_fitted, 1.0 if sigma is None else sigma, 1.0),
    )
    return ring.replace(**layout.split(optimum(ring, samples)))


def _require_precision_for(t: np.ndarray) -> None:
    known = t[np.isfinite(t)]
    if known.size and precision.beyond_float32(known.min(), known.max()):
        precision.require_x64("A fit to times so far from 0")


def _fit_on_host(
    options: FitOptions, layout: ParameterLayout, types: Estimates, t: Any, y: Any, sigma: Any
) -> tuple[Estimates, Bool[np.ndarray, "*batch samples"]]:
    """The estimates, padded to `layout`, and the samples that were fitted.

    Under `vmap` the arrays have more leading axes than `types`.
    """
    if sigma is not None:  # A callback must not raise, so a bad error bar only loses its sample.
        sigma = np.where(np.asarray(sigma) > 0, sigma, np.nan)
    batch = raw_batch(np.asarray(t), np.asarray(y)[None], sigma)  # As a batch, even one signal fails without raising.
    estimates = fit_batch(batch, options, inside_trace=True)
    fitted = np.flatnonzero(estimates.samples)
    padded = gathered([FittedRows(fitted, estimates.map(lambda field: field[fitted]))], len(batch.y), layout)
    shaped = jax.tree.map(
        lambda field, wanted: field.reshape(np.shape(y)[:-1] + field.shape[1:]).astype(wanted.dtype), padded, types
    )
    is_fitted = np.zeros(batch.y.shape, bool)
    for row in fitted.tolist():
        is_fitted[row, screened_rows(batch.signal(row), options).good] = True
    return shaped, is_fitted.reshape(np.shape(y))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(robust: bool, ring: Oscillation, samples: _WeightedSamples) -> Float[Array, " parameters"]:
    """The values of `ring`, as a function of the samples that it was fitted to."""
    return as_vector(ring)


@_optimum.defjvp
def _optimum_jvp(
    robust: bool, primals: tuple[Oscillation, _WeightedSamples], tangents: tuple[Oscillation, _WeightedSamples]
) -> tuple[Float[Array, " parameters"], Float[Array, " parameters"]]:
    """The implicit function theorem: the cost's gradient stays 0, so d(values) = -Hessian⁻¹ d(gradient)."""
    if robust:
        raise ValueError("A robust fit cannot be differentiated. Pass robust=False, with NaN for the outliers.")
    ring, samples = primals
    _, samples_tangent = tangents

    # Parameters move in units of their standard errors, which scales the Hessian and holds the fixed ones still.
    values = as_vector(ring)
    errors = as_vector(ring.stderr)
    units = jnp.where(jnp.isfinite(errors), errors, 0)

    def cost(step: Array, samples: _WeightedSamples) -> Array:
        moved = ring.replace(**ring.layout.split(values + units * step))
        return jnp.sum((samples.weights * (moved(samples.t) - samples.y)) ** 2)

    no_step = jnp.zeros_like(values)
    _, gradient_tangent = jax.jvp(functools.partial(jax.grad(cost), no_step), (samples,), (samples_tangent,))
    hessian = jax.hessian(cost)(no_step, samples) + jnp.diag(units == 0).astype(values.dtype)
    return values, -units * jnp.linalg.solve(hessian, gradient_tangent)
