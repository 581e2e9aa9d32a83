"""Calling the host from a trace without losing float64.

A callback may run in a thread in which x64 is off, where JAX would round its arguments and results. So 64-bit numbers
cross as pairs of 32-bit words.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import PyTree

_WORD = np.dtype(np.uint32)


def call_on_host(function: Callable[[PyTree], PyTree], argument: PyTree, like: PyTree) -> PyTree:
    """`function(argument)` on NumPy arrays, as a constant to derivatives. Its result is float64, shaped as `like`.

    Under `vmap` it is called for one member of the batch after another.
    """
    leaves, structure = jax.tree.flatten(argument)
    arrays = [jax.lax.stop_gradient(jnp.asarray(leaf)) for leaf in leaves]
    dtypes = [array.dtype for array in arrays]

    def on_words(*words: jax.Array) -> PyTree:
        argument = jax.tree.unflatten(structure, map(_from_words, words, dtypes))
        with jax.core.eval_context(), precision.float64(host=True), np.errstate(all="ignore"):
            result = function(argument)
        return jax.tree.map(lambda leaf: np.array(leaf, np.float64)[..., None].view(_WORD), result)

    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((*np.shape(leaf), 2), _WORD), like)
    words = jax.pure_callback(on_words, shapes, *map(_to_words, arrays), vmap_method="sequential")
    return jax.tree.map(lambda leaf: jax.lax.bitcast_convert_type(leaf, np.float64), words)


def _is_two_words(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 * _WORD.itemsize


def _to_words(array: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(array, _WORD) if _is_two_words(array.dtype) else array


def _from_words(words: jax.Array, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(words).view(dtype)[..., 0] if _is_two_words(dtype) else np.asarray(words)
