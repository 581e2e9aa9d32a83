"""Random keys, and random orders from them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def as_key(seed: Any) -> jax.Array:
    """The random key for an integer seed; a key is returned as it is."""
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return seed
    return jax.random.key(seed) if jnp.ndim(seed) == 0 else jax.random.wrap_key_data(seed)


def shuffled(key: jax.Array, count: int) -> jax.Array:
    """A random order of `range(count)`, by a Feistel cipher on the two digits of each index in base ceil(√count).

    `jax.random.permutation` sorts, which on a CPU takes as long as an epoch of a small network.
    """
    base = math.isqrt(count - 1) + 1
    tables = jax.random.randint(key, (4, base), 0, base, jnp.int32)

    def encipher(index: jax.Array) -> jax.Array:
        left, right = jax.lax.div(index, np.int32(base)), jax.lax.rem(index, np.int32(base))
        for table in tables:
            left, right = right, jax.lax.rem(left + table[right], np.int32(base))
        return left * base + right

    return jax.lax.while_loop(  # Indices that land past the end are enciphered again, which keeps a bijection.
        lambda order: jnp.any(order[1]),
        lambda order: (new := jnp.where(order[1], encipher(order[0]), order[0]), new >= count),
        (jnp.arange(count, dtype=jnp.int32), jnp.ones(count, bool)),
    )[0]
