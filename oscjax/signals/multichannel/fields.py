"""A result's named fields as one real vector, and their errors from those of the parameters that were fitted."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY, AnyArray, namespace

Named: TypeAlias = dict[str, AnyArray]

# Central differences over this share of a standard error, but within these limits for parameters of about unit size.
_STEP = 1e-2
_STEP_LIMITS = (1e-9, 1e-5)


def as_vector(fields: Named, batch_shape: tuple[int, ...]) -> Float[AnyArray, "*batch parameters"]:
    """The fields in turn, each with its real parts before any imaginary ones."""
    xp = namespace(*fields.values())
    pieces = []
    for field in fields.values():
        flat = xp.reshape(field, (*batch_shape, math.prod(np.shape(field)[len(batch_shape) :])))
        pieces += [flat.real, flat.imag] if xp.iscomplexobj(flat) else [flat]
    return xp.concatenate(pieces, axis=-1)


def from_vector(vector: Float[AnyArray, "*batch parameters"], like: Named) -> Named:
    """The inverse of `as_vector`, for fields of the shapes and types of those in `like`."""
    fields = {}
    first = 0
    for name, field in like.items():
        size = math.prod(np.shape(field)[vector.ndim - 1 :])
        flat = vector[..., first : first + size]
        first += size
        if np.iscomplexobj(field):
            flat = flat + 1j * vector[..., first : first + size]
            first += size
        fields[name] = flat.reshape(np.shape(field))
    return fields


class Propagated(NamedTuple):
    """Named quantities, their standard errors, and the correlation matrix of some of them."""

    values: Named
    errors: Named
    correlation: Float[np.ndarray, "parameters parameters"]


def propagated(
    quantities: Callable[[Float[np.ndarray, "points fitted"]], Named],
    optimum: Float[np.ndarray, " fitted"],
    root: Float[np.ndarray, "fitted fitted"],
    correlated: tuple[str, ...],
) -> Propagated:
    """From the parameters that were fitted, with the covariance `root` `root`ᵀ, to those that a result holds.

    `quantities` takes many points at once, the first of which is the `optimum`.
    """
    lengths = abs(root).max(axis=0, initial=0) + TINY
    steps = np.clip(_STEP * lengths, *_STEP_LIMITS) / lengths
    shifts = (root * steps).T
    found = quantities(optimum + np.concatenate([np.zeros((1, len(optimum))), shifts, -shifts]))
    slopes = {}
    for name, values in found.items():
        above, below = np.split(values[1:], 2)
        slopes[name] = np.where(above == below, 0, ((above - below).T / (2 * steps)).T)

    def error(slope: np.ndarray) -> np.ndarray:
        if np.iscomplexobj(slope):
            return error(slope.real) + 1j * error(slope.imag)
        return np.hypot.reduce(slope, axis=0, initial=0)

    errors = {name: error(slope) for name, slope in slopes.items()}
    vectors = as_vector({name: slopes[name] for name in correlated if name in slopes}, (len(steps),))
    unit_vectors = vectors / (error(vectors) + TINY)
    return Propagated({name: values[0].copy() for name, values in found.items()}, errors, unit_vectors.T @ unit_vectors)
