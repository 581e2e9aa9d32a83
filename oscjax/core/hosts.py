"""Arrays on the devices of one host or several. Every host must make the same calls in the same order.

JAX's own `multihost_utils` need the same number of devices on every host, and these do not.
"""

from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from oscjax.core.arrays import AnyArray


def are_several() -> bool:
    """Whether this process has joined others. Asking starts no backend on a host that is alone."""
    return jax.distributed.is_initialized() and jax.process_count() > 1


def placed(array: AnyArray, sharding: NamedSharding) -> jax.Array:
    """`array` with this sharding. Unless it has that already, each host must hold all of it."""
    if isinstance(array, jax.Array) and array.sharding.is_equivalent_to(sharding, array.ndim):
        return array
    whole = np.asarray(array)
    return jax.make_array_from_callback(whole.shape, sharding, lambda index: whole[index])


def gathered(arrays: Sequence[jax.Array], mesh: Mesh) -> list[np.ndarray]:
    """The whole of each of `arrays`, which are sharded over `mesh`, on every host."""
    if are_several():
        arrays = jax.jit(_identity, out_shardings=NamedSharding(mesh, PartitionSpec()))(list(arrays))
    return jax.device_get(list(arrays))


def from_first_host(array: AnyArray) -> np.ndarray:
    """The first host's `array`, on every host. Each gives one of the same shape and type."""
    own = np.asarray(array)
    if not are_several():
        return own
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    mesh = Mesh(np.array(devices), ("devices",))
    copies = np.broadcast_to(own, (len(devices), *own.shape))
    stacked = placed(copies, NamedSharding(mesh, PartitionSpec("devices")))
    return np.asarray(jax.jit(_first_row, out_shardings=NamedSharding(mesh, PartitionSpec()))(stacked))


def _identity(arrays: list[jax.Array]) -> list[jax.Array]:
    return arrays


def _first_row(stacked: jax.Array) -> jax.Array:
    return stacked[0]
