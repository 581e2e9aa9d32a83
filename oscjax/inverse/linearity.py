"""How the vector field f depends on its constants, by comparing its Jacobian at two values of each.

This cannot be read from the equation's code: m*y'' + k*y is linear in m, but the f that solves it for y'' is not.
"""

import numpy as np

from oscjax.equations.analysis.dimensions import NaturalScales
from oscjax.inverse.ode_model import ConstantMask, LinearisedField, OdeModel, States, Theta, Times

_CHANGE = 1.5  # The factor between the two values.
_GENERIC_RANGE = (0.6, 1.4)  # Of its natural size.
_ROUNDING = 1e-9  # Jacobians that agree this closely are equal.


def generic_constants(scales: NaturalScales, t: Times) -> Theta:
    """Constants of about their natural sizes, with no relation between them. An instant lies among the times `t`."""
    factors = np.random.default_rng(0).uniform(*_GENERIC_RANGE, len(scales.constants))
    return np.where(scales.is_instant, np.median(t), scales.constants * factors)


def divisors(model: OdeModel, t: Times, x: States, scales: NaturalScales) -> ConstantMask:
    """The constants without bounds in whose reciprocal f is linear. `model` has none inverted yet."""
    base, changed = _jacobians(model, t, x, generic_constants(scales, t))
    each_alone = np.eye(len(changed), dtype=bool)
    is_divisor = [_in_ratio(base, other, alone, _CHANGE**2) for other, alone in zip(changed, each_alone, strict=True)]
    is_bounded = np.isfinite(model.low) | np.isfinite(model.high)
    return np.array(is_divisor, bool) & ~is_bounded


def linear_constants(model: OdeModel, t: Times, x: States, scales: NaturalScales) -> ConstantMask:
    """A set of entries of θ in which f is linear, all together. It is built greedily.

    Those whose derivative depends on the fewest others come first: of m, c and k in (c y' + k y) / m, c and k.
    """
    base, changed = _jacobians(model, t, x, model.theta_of(generic_constants(scales, t)))
    each_alone = np.eye(len(changed), dtype=bool)
    independence = [sum(_in_ratio(base, other, alone, 1) for other in changed) for alone in each_alone]
    linear = np.zeros(len(changed), bool)
    for index in np.argsort(independence, kind="stable")[::-1]:
        widened = linear | each_alone[index]
        if base.by_theta[..., index].any() and _in_ratio(base, changed[index], widened, 1):
            linear = widened
    return linear


def _jacobians(model: OdeModel, t: Times, x: States, theta: Theta) -> tuple[LinearisedField, list[LinearisedField]]:
    """At `theta`, and with each of its entries changed in turn."""
    factors = np.where(np.eye(len(theta), dtype=bool), _CHANGE, 1)
    return model.linearize(t, x, theta), [model.linearize(t, x, theta * row) for row in factors]


def _in_ratio(first: LinearisedField, second: LinearisedField, columns: ConstantMask, ratio: float) -> bool:
    """Whether these `columns` of the Jacobian by θ are not all zero, and `ratio` times as large in `first`."""
    numerators = np.nan_to_num(first.by_theta[..., columns])
    denominators = np.nan_to_num(second.by_theta[..., columns])
    agree = abs(numerators - ratio * denominators) <= _ROUNDING * abs(numerators).max(axis=0)
    return bool(numerators.any() and agree.all())
