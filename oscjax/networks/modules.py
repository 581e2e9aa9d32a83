"""One way to start and to call a Flax module, whether it is written in Linen or in NNX.

A module's *variables* are a dict of collections, as in Linen. Only the collection "params" is ever trained.
"""

import sys
from typing import Any

import jax

from oscjax.core.arrays import PyTree

Variables = dict[str, PyTree]


def is_nnx(network: Any) -> bool:
    """Whether `network` is an NNX module. Whoever made one has imported NNX, so this need not."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(network, nnx.Module)


def require_module(network: Any) -> None:
    """Raises `ValueError` unless `network` can be trained."""
    if not is_nnx(network) and not (hasattr(network, "init") and hasattr(network, "apply")):
        raise ValueError(f"network must be a Flax module, such as oscjax.MLP((32, 32)), not {network!r}.")


def initial_variables(network: Any, key: jax.Array, x: jax.Array) -> Variables:
    """New variables for inputs like `x`. An NNX module brings its own weights, so it takes no key."""
    if not is_nnx(network):
        return dict(network.init(key, x))
    from flax import nnx

    return {"params": jax.tree.leaves(nnx.state(network, nnx.Param))}


def apply(network: Any, variables: Variables, x: jax.Array) -> jax.Array:
    """The network's outputs with these variables."""
    if not is_nnx(network):
        return network.apply(variables, x)
    from flax import nnx

    graph, params, rest = nnx.split(network, nnx.Param, ...)  # type: ignore[misc]
    params = jax.tree.unflatten(jax.tree.structure(params), variables["params"])
    return nnx.merge(graph, params, rest, copy=True)(x)
