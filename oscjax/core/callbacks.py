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
    """`function(argument)` on NumPy arrays, as a constant to derivatives. It runs in float64.

    The result is shaped as `like`, in the present precision. Under `vmap` it is called for one member after another.
    """
    leaves, structure = jax.tree.flatten(argument)
    arrays = [jax.lax.stop_gradient(jnp.asarray(leaf)) for leaf in leaves]
    dtypes = [array.dtype for array in arrays]
    real = jax.dtypes.canonicalize_dtype(np.float64)

    def on_words(*words: jax.Array) -> PyTree:
        argument = jax.tree.unflatten(structure, map(_from_words, words, dtypes))
        with jax.core.eval_context(), precision.float64(host=True), np.errstate(all="ignore"):
            result = function(argument)
        return jax.tree.map(lambda leaf: np.array(leaf, real)[..., None].view(_WORD), result)

    def as_real(words: jax.Array) -> jax.Array:
        return jax.lax.bitcast_convert_type(words if _is_two_words(real) else words[..., 0], real)

    word_count = real.itemsize // _WORD.itemsize
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((*np.shape(leaf), word_count), _WORD), like)
    words = jax.pure_callback(on_words, shapes, *map(_to_words, arrays), vmap_method="sequential")
    return jax.tree.map(as_real, words)


def _is_two_words(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 * _WORD.itemsize


def _to_words(array: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(array, _WORD) if _is_two_words(array.dtype) else array


def _from_words(words: jax.Array, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(words).view(dtype)[..., 0] if _is_two_words(dtype) else np.asarray(words)
