"""Dirac's delta function, as an operation that the analysis can find in a traced equation."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from oscjax.core.arrays import AnyArray

NO_VALUES = (
    "The equation has a delta function, which only solve takes: this verb would sample it, and so miss it. "
    "Write a narrow pulse in its place."
)


def delta(x: AnyArray) -> AnyArray:
    """Dirac's delta function of each entry of `x`, for use in an equation: an impulse in time, or a point load.

    >>> delta(np.array([0.0, 1.0])).tolist()
    [inf, 0.0]
    """
    if isinstance(x, jax.core.Tracer):
        return DELTA.bind(jnp.asarray(x, jnp.result_type(x, float)))
    return _values(x)


def _values(x: AnyArray) -> np.ndarray:
    return np.where(np.asarray(x) == 0, np.inf, 0.0)[()]


def _refuse_to_compile(*_: Any) -> NoReturn:
    raise ValueError(NO_VALUES)


def _derivative(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> NoReturn:
    raise ValueError("A delta function cannot be differentiated. For a point moment, differentiate a step twice.")


# No solver runs this operation: each takes it out first, with `analysis.deltas`. One that forgets fails to compile.
DELTA = Primitive("delta")
DELTA.def_impl(lambda x: jnp.asarray(_values(x), x.dtype))
DELTA.def_abstract_eval(lambda x: x)
batching.defvectorized(DELTA)
ad.primitive_jvps[DELTA] = _derivative
mlir.register_lowering(DELTA, _refuse_to_compile)
