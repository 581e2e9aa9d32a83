"""An equation whose inputs are parameters, rewritten so that they are polynomials in time.

The new program is traced from the old one. So the analysis sees the inputs vary, and finds switches such as sign(u).
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.interpolate import PPoly

from oscjax.core.arrays import AnyArray, Parameters, Scalar
from oscjax.equations.analysis.programs import trace
from oscjax.equations.analysis.system import System

# Parameters that no equation can name.
ORIGIN = "start of the piece"
POLYNOMIAL = "polynomial of the piece"
_EDGES = "edges of the pieces"

# From the new program's axis and parameters: the true time, the time within the piece, and the piece's polynomial.
_Lookup = Callable[[Scalar, Parameters], tuple[Scalar, Scalar, Float[AnyArray, "terms inputs"]]]


def within_piece(system: System, inputs: Sequence[str], terms: int) -> System:
    """The equation in the piece that begins at `ORIGIN`. Its axis counts from there, which saves digits.

    `POLYNOMIAL` holds so many `terms` for each of the `inputs`, highest first.
    """
    added = {ORIGIN: 0.0, POLYNOMIAL: np.zeros((terms, len(inputs)))}
    return _retraced(system, inputs, added, lambda t, params: (params[ORIGIN] + t, t, params[POLYNOMIAL]))


def with_tables(system: System, inputs: Sequence[str], curve: PPoly) -> System:
    """The equation at all times, with the `inputs` looked up in `curve`. Each edge of a piece is a switch."""

    def lookup(t: Scalar, params: Parameters) -> tuple[Scalar, Scalar, AnyArray]:
        piece = jnp.maximum(jnp.searchsorted(params[_EDGES], t, side="right") - 1, 0)
        return t, t - params[_EDGES][piece], params[POLYNOMIAL][piece]

    return _retraced(system, inputs, {_EDGES: curve.x[:-1], POLYNOMIAL: np.moveaxis(curve.c, 1, 0)}, lookup)


def _retraced(system: System, inputs: Sequence[str], added: dict[str, Any], lookup: _Lookup) -> System:
    params = {name: value for name, value in system.params.items() if name not in inputs} | added

    def residuals(running: list[Scalar], terms: list[Scalar], params: dict[str, Any]) -> list[AnyArray]:
        t, elapsed, polynomial = lookup(running[0], params)
        values = {name: _horner(polynomial[:, column], elapsed) for column, name in enumerate(inputs)}
        return system.program([t], terms, {name: (params | values)[name] for name in system.params})

    scalar = jax.ShapeDtypeStruct((), np.float64)
    shapes = {name: jax.ShapeDtypeStruct(np.shape(value), np.float64) for name, value in params.items()}
    program = trace(residuals, [scalar], [scalar] * len(system.jet_indices), shapes, watched=True)
    return system.replace(program=program, params=params)


def _horner(coefficients: Float[AnyArray, " terms"], x: Scalar) -> Scalar:
    value = coefficients[0]
    for power in range(1, len(coefficients)):
        value = value * x + coefficients[power]
    return value
