"""The Taylor polynomial of a JAX function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.approximation.base import shared_fields
from oscjax.approximation.polynomial import Polynomial, as_point, exponents_of
from oscjax.approximation.samples import Task, by_position
from oscjax.equations.analysis.power_series import expand

_SPARE_ORDERS = 8  # Each 0/0 at the centre, as in sin(x)/x, uses one up.


def taylor(task: Task, function: Callable[..., Any], order: int | None = None, centre: Any = None) -> Polynomial:
    """The Taylor polynomial of `function` about `centre`, by default of order 10, or 4 with over five inputs."""
    order = (10 if len(task.inputs) <= 5 else 4) if order is None else order
    point = as_point(centre, task.inputs, task.domain)
    exponents = exponents_of(len(task.inputs), order, "order")
    positional = by_position(function, task.inputs, jnp.stack)
    steps = np.ptp(task.domain, axis=1) / 2
    deeper = np.arange(len(exponents) + _SPARE_ORDERS)[:, None] if len(point) == 1 else exponents
    try:
        for powers in (exponents, deeper):
            terms = expand(lambda *x: jnp.asarray(positional(*x), float), point, steps, powers)[: len(exponents)]
            if np.isfinite(terms).all():
                break
    except jax.errors.JAXTypeError as error:
        raise ValueError(
            "method='taylor' needs a function that JAX can trace: use jax.numpy in place of numpy or math, and "
            "jnp.where in place of if. The other methods take any function."
        ) from error
    coefficients = terms.reshape(len(exponents), -1)
    if not np.isfinite(coefficients).all():
        lowest = exponents[~np.isfinite(coefficients).all(axis=1)][0].sum()
        what = f"derivative of order {lowest}" if lowest else "value"
        raise ValueError(f"The function's {what} is not finite at the centre. Move centre, or lower order.")
    fields = shared_fields(task, np.abs(coefficients).sum(axis=0).max())
    model = Polynomial(
        **fields, degree=int(order), taylor=True, centre=point, exponents=exponents, coefficients=coefficients
    )
    return model.checked(task)
