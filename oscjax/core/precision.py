"""Float64 answers whatever the caller's JAX settings."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import jax
import jax.extend.core
import numpy as np
from numpy.typing import ArrayLike

from oscjax.core.arrays import PyTree
from oscjax.core.keys import is_key

# Float32 has seven digits. Inputs that lie this many spans from zero leave five of them for the span itself.
_MAX_OFFSET_IN_SPANS = 100
# Float32 reaches from 1e-38 to 3e38. These limits leave room for the products and quotients of a calculation.
_MAX_FLOAT32_SIZE = 1e30
_MIN_FLOAT32_SPAN = 1e-30

_on_float64: contextvars.ContextVar[Callable[[], None]] = contextvars.ContextVar("on_float64", default=lambda: None)


def current_trace() -> object:
    """The innermost transform's trace. It is good only for telling by `is` whether two places share a transform."""
    with jax.extend.core.take_current_trace() as trace:
        return trace


def tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap`, `grad` or another transform."""
    innermost = current_trace()
    with jax.core.eval_context():
        return innermost is not current_trace()


def x64() -> bool:
    """Whether JAX computes in float64 at this point."""
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


@contextlib.contextmanager
def float64(host: bool = False) -> Iterator[None]:
    """Computes in float64, on the host's CPU if `host` is set or the accelerator is a TPU, which has no float64.

    Inside a trace neither the precision nor the device can be switched, so there this changes nothing.
    """
    if tracing():
        _on_float64.get()()
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.enable_x64(True))
        if float64_platform(host) != jax.default_backend():
            stack.enter_context(jax.default_device("cpu"))
        yield


def float64_platform(host: bool = False) -> str:
    """The platform on which to compute in float64. `host` prefers the CPU, which `JAX_PLATFORMS` may have left out."""
    platform = jax.default_backend()
    if platform == "cpu" or (platform != "tpu" and not host):
        return platform
    if _has_cpu_backend():
        return "cpu"
    if platform == "tpu":
        raise ValueError("This needs float64, which a TPU lacks, but JAX has no CPU. Set JAX_PLATFORMS=tpu,cpu.")
    return platform


def _has_cpu_backend() -> bool:
    try:
        jax.devices("cpu")
    except RuntimeError:  # How JAX reports a backend that it has not started.
        return False
    return True


@contextlib.contextmanager
def noting_float64(note: Callable[[], None]) -> Iterator[None]:
    """Calls `note` whenever traced code in this block asks for float64, so that its caller can pick a device."""
    token = _on_float64.set(note)
    try:
        yield
    finally:
        _on_float64.reset(token)


def require_x64(what: str) -> None:
    """Raises `ValueError` inside a float32 trace, where `what` would give a wrong answer."""
    if not tracing():
        return
    _on_float64.get()()
    if not x64():
        raise ValueError(
            f"{what} needs float64 inside jit, vmap or grad. "
            "Call jax.config.update('jax_enable_x64', True) first, or use it outside the transform."
        )


def beyond_float32(low: ArrayLike, high: ArrayLike) -> bool:
    """Whether float32 is too coarse for inputs from `low` to `high`: far from zero for their span, or out of range."""
    low = np.asarray(low, float)
    high = np.asarray(high, float)
    size = np.maximum(np.abs(low), np.abs(high))
    span = high - low
    far_from_zero = size > _MAX_OFFSET_IN_SPANS * span
    out_of_range = (size > _MAX_FLOAT32_SIZE) | (span < _MIN_FLOAT32_SPAN)
    return bool(np.any((span > 0) & (far_from_zero | out_of_range)))


def on_host(tree: PyTree) -> PyTree:
    """`tree` with NumPy arrays for its JAX arrays, which keeps float64 where x64 is off. Tracers and keys stay."""

    def fetched(leaf: object) -> object:
        is_concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
        return np.asarray(leaf) if is_concrete and not is_key(leaf) else leaf

    return jax.tree.map(fetched, tree)


def unshared(tree: PyTree) -> PyTree:
    """`tree` with a new view of each NumPy array.

    While a traced program holds an array, JAX remembers that object's conversion whatever the x64 setting, and so gives
    float32 where float64 is due, or the reverse. A view is another object.
    """
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def padded_size(count: int, least: int = 64) -> int:
    """The next of a few sizes (`least` times a power of two), so that a new length rarely recompiles."""
    full_blocks = max(count - 1, 0) // least
    return least * 2 ** full_blocks.bit_length()
