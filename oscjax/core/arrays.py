"""Names for arrays in annotations, the limits of float64, and helpers for code that runs in NumPy and in JAX.

Shapes are written with jaxtyping, as in `Float[AnyArray, "points unknowns"]`. They document; nothing checks them.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

AnyArray: TypeAlias = Any  # A NumPy or a JAX array. Which one follows from the caller's, as a type checker cannot see.
Scalar: TypeAlias = Any  # One real number: a Python float, a NumPy scalar, or a JAX array or tracer of shape ().
Integer: TypeAlias = Any  # One whole number, of the same kinds.
Flag: TypeAlias = Any  # One boolean, of the same kinds.
PyTree: TypeAlias = Any  # Any nest of arrays that JAX can flatten, such as a network's weights.
Parameters: TypeAlias = Mapping[str, Any]  # An equation's parameters by name. Each is a number or an array.

EPS = float(np.finfo(float).eps)
TINY = 1e-285  # Added to a magnitude before dividing by it. EPS times this is about where float64 underflows.


def namespace(*arrays: object) -> Any:
    """`jax.numpy` if any of `arrays` belongs to JAX, and otherwise NumPy, which needs no compilation."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def finite_or_zero(values: Any) -> Any:
    """`values` with zero in place of infinities and NaN."""
    xp = namespace(values)
    return xp.where(xp.isfinite(values), values, 0.0)
