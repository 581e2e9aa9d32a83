"""Complex values and their two real parts."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import AnyArray, PyTree, namespace


def part_names(name: str) -> tuple[str, str]:
    """What the parts are called, as unknowns and as the columns of a table.

    >>> part_names("u")
    ('u_real', 'u_imag')
    """
    return f"{name}_real", f"{name}_imag"


def joined(real: AnyArray, imag: AnyArray) -> Any:
    """The complex values, in JAX if either part is. Unlike in `real + 1j*imag`, NaN stays in its own part."""
    if namespace(real, imag) is jnp:
        return jax.lax.complex(*jnp.broadcast_arrays(jnp.asarray(real, float), jnp.asarray(imag, float)))
    values = np.empty(np.broadcast_shapes(np.shape(real), np.shape(imag)), complex)
    values.real = real
    values.imag = imag
    return values[()]


def real_leaves(tree: PyTree) -> list[AnyArray]:
    """The arrays of a pytree, with two in the place of each complex one."""
    leaves = jax.tree.leaves(tree)
    return [part for leaf in leaves for part in ((leaf.real, leaf.imag) if np.iscomplexobj(leaf) else (leaf,))]


def real_columns(columns: Mapping[str, Any]) -> dict[str, Any]:
    """A table with two columns in the place of each complex one."""
    table: dict[str, Any] = {}
    for name, values in columns.items():
        if np.iscomplexobj(values):
            table.update(zip(part_names(name), (values.real, values.imag), strict=True))
        else:
            table[name] = values
    return table
