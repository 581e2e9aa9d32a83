"""The Taylor polynomial of a JAX function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from oscjax.approximation.base import shared_fields
from oscjax.approximation.from_function import by_position
from oscjax.approximation.polynomial import Polynomial, as_point, exponents_up_to
from oscjax.approximation.task import Task
from oscjax.equations.analysis.power_series import expand

_DEFAULT_ORDER = 10
_MAX_INPUTS_AT_DEFAULT_ORDER = 5  # With six, it would pass the limit on terms.
_ORDER_FOR_MANY_INPUTS = 4
_SPARE_ORDERS = 8  # Each 0/0 at the centre, as in sin(x)/x, uses one up.


def taylor(task: Task, function: Callable[..., Any], order: int | None = None, centre: Any = None) -> Polynomial:
    """The Taylor polynomial of `function` about `centre`."""
    if order is None:
        order = _DEFAULT_ORDER if len(task.inputs) <= _MAX_INPUTS_AT_DEFAULT_ORDER else _ORDER_FOR_MANY_INPUTS
    point = as_point(centre, task.inputs, task.domain)
    exponents = exponents_up_to(len(task.inputs), order, "order")

    coefficients = _coefficients(task, function, point, exponents)
    if len(task.inputs) == 1 and not np.isfinite(coefficients).all():
        with_spares = np.arange(len(exponents) + _SPARE_ORDERS)[:, None]
        coefficients = _coefficients(task, function, point, with_spares)[: len(exponents)]
    is_finite = np.isfinite(coefficients).all(axis=1)
    if not is_finite.all():
        lowest = exponents[is_finite.argmin()].sum()
        what = f"derivative of order {lowest}" if lowest else "value"
        raise ValueError(f"The function's {what} is not finite at the centre. Move centre, or lower order.")

    fields = shared_fields(task, np.abs(coefficients).sum(axis=0).max())
    model = Polynomial(
        **fields, degree=int(order), taylor=True, centre=point, exponents=exponents, coefficients=coefficients
    )
    return model.checked(task)


def _coefficients(
    task: Task,
    function: Callable[..., Any],
    centre: Float[np.ndarray, " inputs"],
    exponents: Int[np.ndarray, "terms inputs"],
) -> Float[np.ndarray, "terms outputs"]:
    """Those on the powers of the distance from `centre`, with each input in units of half its range."""
    positional = by_position(function, task.inputs, jnp.stack)
    half_ranges = np.ptp(task.domain, axis=1) / 2
    try:
        coefficients = expand(lambda *x: jnp.asarray(positional(*x), float), centre, half_ranges, exponents)
    except jax.errors.JAXTypeError as error:
        raise ValueError(
            "method='taylor' needs a function that JAX can trace: use jax.numpy in place of numpy or math, and "
            "jnp.where in place of if. The other methods take any function."
        ) from error
    return coefficients.reshape(len(exponents), -1)
