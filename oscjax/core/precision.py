"""Float64 answers whatever the caller's JAX settings."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.extend.core
import numpy as np
from numpy.typing import ArrayLike


def tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap`, `grad` or another transform."""
    with jax.extend.core.take_current_trace() as current:
        pass
    with jax.core.eval_context(), jax.extend.core.take_current_trace() as top:
        return current is not top


def x64() -> bool:
    """Whether JAX computes in float64 at this point."""
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


@contextlib.contextmanager
def float64(host: bool = False) -> Iterator[None]:
    """Computes in float64, on the host's CPU if `host` is set or the accelerator is a TPU, which has no float64.

    Inside a trace the precision cannot be switched, so there this changes nothing.
    """
    if tracing():
        yield
        return
    backend = jax.default_backend()
    move = backend == "tpu" or (host and backend != "cpu")
    with jax.enable_x64(True), jax.default_device("cpu") if move else contextlib.nullcontext():
        yield


def require_x64(what: str) -> None:
    """Raises `ValueError` inside a float32 trace, where `what` would give a wrong answer."""
    if tracing() and not x64():
        raise ValueError(
            f"{what} needs float64 inside jit, vmap or grad. "
            "Call jax.config.update('jax_enable_x64', True) first, or use it outside the transform."
        )


def beyond_float32(low: ArrayLike, high: ArrayLike) -> bool:
    """Whether float32 is too coarse for inputs from `low` to `high`: far from zero for their span, or out of range."""
    low, high = np.asarray(low, float), np.asarray(high, float)
    size, span = np.maximum(np.abs(low), np.abs(high)), high - low
    return bool(np.any((span > 0) & ((size > 100 * span) | (size > 1e30) | (span < 1e-30))))


def on_host(tree: Any) -> Any:
    """`tree` with NumPy arrays for its JAX arrays, which keeps float64 where x64 is off. Tracers pass through."""
    return jax.tree.map(
        lambda leaf: (
            np.asarray(leaf) if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) else leaf
        ),
        tree,
    )


def unshared(tree: Any) -> Any:
    """`tree` with a new view of each NumPy array.

    While a traced program holds an array, JAX remembers that object's conversion whatever the x64 setting, and so gives
    float32 where float64 is due, or the reverse. A view is another object.
    """
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def padded_size(count: int, least: int = 64) -> int:
    """The next of a few sizes (`least` times a power of two), so that a new length rarely recompiles."""
    return least << (max(count - 1, 0) // least).bit_length()
