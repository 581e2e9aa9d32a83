"""The standard error of a function of fitted parameters, to first order: the delta method.

With the covariance C = L Lᵀ, the function's variance is the sum of its squared derivatives along the columns of L. No
Jacobian is stored, and strongly correlated parameters cause no cancellation. The derivatives are central differences
on the host, where nothing need be compiled, and exact under a JAX transform.
"""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Scalar, finite_or_zero, namespace

Parameters: TypeAlias = Float[AnyArray, "*batch parameters"]

_STEP = 1e-2  # In standard errors. Over so short a step a function is straight, if the delta method suits it at all.


class Estimate(NamedTuple):
    """Fitted parameters with their uncertainty.

    Attributes:
        errors: The standard errors: 0 for a parameter that is fixed, and infinite for one that the data leave free.
        dof: The degrees of freedom of the noise's estimated variance; infinite if that variance was given.
    """

    values: Parameters
    errors: Parameters
    correlation: Float[AnyArray, "*batch parameters parameters"]
    dof: Scalar = np.inf


def propagate(function: Callable[[Parameters], AnyArray], estimate: Estimate) -> tuple[AnyArray, AnyArray]:
    """The value of `function` at the estimate, and its standard error.

    The function's first axes are the batch's. For a complex function, the error's real and imaginary parts are those
    of the value's.

    >>> estimate = Estimate(np.array([5.0, 2.0]), np.array([0.3, 0.4]), np.eye(2))
    >>> value, error = propagate(lambda x: x[0] - x[1], estimate)
    >>> float(value), round(float(error), 9)
    (3.0, 0.5)
    """
    if precision.tracing():
        estimate = jax.tree.map(jax.numpy.asarray, estimate)
    xp = namespace(estimate.values)
    with np.errstate(all="ignore"):
        value = xp.asarray(function(estimate.values))
        deviations = _parts(xp.zeros_like(value))
        for direction in _principal_directions(estimate):
            deviations = xp.hypot(deviations, _parts(_derivative(function, estimate.values, direction)))
        deviations = xp.where(_depends_on_free_parameters(function, estimate), np.inf, deviations)
        error = _joined(deviations)
    return value[()], error[()]


def confidence_band(
    function: Callable[[Parameters], AnyArray], estimate: Estimate, level: float = 0.95
) -> tuple[AnyArray, AnyArray]:
    """`(low, high)`, which hold each true value of `function` with the probability `level`, by Student's t."""
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level is a probability between 0 and 1, such as 0.95, not {level!r}.")
    value, error = propagate(function, estimate)
    quantile = _student_quantile(estimate.dof, (1 + level) / 2)
    quantile = quantile.reshape(quantile.shape + (1,) * (value.ndim - quantile.ndim))
    half_width = _joined(quantile * _parts(error))
    return value - half_width, value + half_width


def band_about(values: AnyArray, errors: AnyArray, dof: AnyArray, level: float) -> tuple[AnyArray, AnyArray]:
    """`confidence_band` for values whose standard `errors` are known already."""
    deviate = Estimate(np.zeros(1), np.ones(1), np.eye(1), dof)
    low, high = confidence_band(lambda steps: steps[0], deviate, level)
    return values + low * errors, values + high * errors


def _parts(values: AnyArray) -> AnyArray:
    """The real part, and the imaginary part if there is one, along a new first axis."""
    xp = namespace(values)
    return xp.stack([values.real, values.imag] if xp.iscomplexobj(values) else [values])


def _joined(parts: AnyArray) -> AnyArray:
    """The inverse of `_parts`. Multiplying an infinite part by i would make the other one NaN."""
    if len(parts) == 1:
        return parts[0]
    if namespace(parts) is np:
        return np.stack(parts, axis=-1).view(complex)[..., 0]
    return jax.lax.complex(*parts)


def _principal_directions(estimate: Estimate) -> Float[AnyArray, "directions *batch parameters"]:
    """The columns of a square root of the covariance, whose infinite and unknown entries count as 0."""
    xp = namespace(estimate.values)
    correlation = finite_or_zero(estimate.correlation)
    variances, axes = xp.linalg.eigh(correlation if xp is np else jax.lax.stop_gradient(correlation))
    root = finite_or_zero(estimate.errors)[..., None] * axes * xp.sqrt(xp.maximum(variances, 0))[..., None, :]
    return xp.moveaxis(root, -1, 0)


def _derivative(function: Callable[[Parameters], AnyArray], values: Parameters, direction: Parameters) -> AnyArray:
    if namespace(values) is not np:
        return jax.jvp(function, (values,), (direction,))[1]
    difference = function(values + _STEP * direction) - function(values - _STEP * direction)
    return np.asarray(difference / (2 * _STEP))


def _depends_on_free_parameters(function: Callable[[Parameters], AnyArray], estimate: Estimate) -> AnyArray:
    """Where the function moves with them. Each moves by a different amount, so that their effects do not cancel."""
    xp = namespace(estimate.values)
    is_free = xp.isinf(estimate.errors)
    if xp is np and not is_free.any():
        return np.False_
    amounts = xp.sqrt(xp.arange(2.0, 2 + is_free.shape[-1])) * xp.where(estimate.values == 0, 1, estimate.values)
    return abs(_parts(_derivative(function, estimate.values, xp.where(is_free, amounts, 0)))) > 0


def _student_quantile(dof: Scalar, probability: float) -> AnyArray:
    from scipy.special import stdtrit

    def on_host(dof: Any) -> np.ndarray:
        return np.asarray(stdtrit(np.maximum(dof, 1), probability), np.asarray(dof).dtype)

    if namespace(dof) is np:
        return on_host(np.asarray(dof, float))
    dof = jax.lax.stop_gradient(dof.astype(float))
    return jax.pure_callback(on_host, jax.ShapeDtypeStruct(dof.shape, dof.dtype), dof, vmap_method="expand_dims")
