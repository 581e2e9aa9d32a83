"""Random keys, and random orders from them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from oscjax.core.arrays import AnyArray, Integer

_FEISTEL_ROUNDS = 4  # With random round functions, four make a strong pseudorandom permutation (Luby and Rackoff 1988).


def is_key(value: object) -> bool:
    """Whether `value` is an array of JAX's typed random keys."""
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def as_key(seed: Integer | AnyArray) -> PRNGKeyArray:
    """The random key for an integer seed, or for the raw bits of a key. A key is returned as it is."""
    if is_key(seed):
        return seed
    dtype = seed.dtype if isinstance(seed, jax.Array) else np.asarray(seed).dtype
    if not jnp.issubdtype(dtype, jnp.integer):
        raise ValueError(f"seed must be an integer or a random key, not {seed!r}.")
    if jnp.ndim(seed) == 0:
        return jax.random.key(seed)
    return jax.random.wrap_key_data(seed)


def shuffled(key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
    """A random order of `range(count)`, by a Feistel cipher with cycle walking (Black and Rogaway 2002).

    The cipher permutes the two-digit numbers in base ceil(√count). An index that lands on `count` or beyond is
    enciphered again, which keeps a bijection. `jax.random.permutation` sorts, which on a CPU takes as long as an epoch
    of a small network.
    """
    base = np.int32(math.isqrt(count - 1) + 1)
    round_functions = jax.random.randint(key, (_FEISTEL_ROUNDS, int(base)), 0, base, jnp.int32)

    def encipher(index: Int[Array, " count"]) -> Int[Array, " count"]:
        left = jax.lax.div(index, base)
        right = jax.lax.rem(index, base)
        for table in round_functions:
            mixed = jax.lax.rem(left + table[right], base)
            left = right
            right = mixed
        return left * base + right

    def walk(state: tuple[Int[Array, " count"], Bool[Array, " count"]]) -> tuple[Array, Array]:
        order, pending = state
        order = jnp.where(pending, encipher(order), order)
        return order, order >= count

    start = (jnp.arange(count, dtype=jnp.int32), jnp.ones(count, bool))
    order, _ = jax.lax.while_loop(lambda state: jnp.any(state[1]), walk, start)
    return order
