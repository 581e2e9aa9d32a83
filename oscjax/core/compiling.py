"""`jit` with XLA's options set for small arrays on a CPU."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

# These compile a program of many tiny operations three times as fast, and run it twice as fast.
TINY_OPERATIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_parallel_codegen_split_count": 2,
    "xla_llvm_disable_expensive_passes": True,
}
SMALL_NETWORKS = {"xla_cpu_prefer_vector_width": 512}  # Where a CPU has such vectors, a step takes a tenth less.


def jit_with_options(
    function: Callable[..., Any], options: Mapping[str, Any], static: tuple[int, ...] = ()
) -> Callable[..., Any]:
    """`jax.jit` with those of `options` that this version of XLA has, for use outside any trace."""

    @functools.cache  # XLA is asked at the first call, so that importing starts no backend.
    def jitted() -> Callable[..., Any]:
        return jax.jit(function, static_argnums=static, compiler_options=supported(options))

    return functools.wraps(function)(lambda *args: jitted()(*args))


def jit_for_host(function: Callable[..., Any], static: tuple[int, ...] = (), effort: int = 1) -> Callable[..., Any]:
    """`function` of many tiny operations, compiled for the CPU at LLVM's level `effort`. It returns NumPy arrays."""
    compiled = jit_with_options(function, {**TINY_OPERATIONS, "xla_backend_optimization_level": effort}, static)
    return functools.wraps(function)(lambda *args: jax.tree.map(np.asarray, compiled(*args)))


def supported(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `options` that the installed XLA accepts. Its options come and go between releases."""
    if _accepts(tuple(options.items())):
        return dict(options)
    return {name: value for name, value in options.items() if _accepts(((name, value),))}


@functools.cache
def _accepts(options: tuple[tuple[str, Any], ...]) -> bool:
    """XLA lists its options nowhere, so an empty program is compiled with them."""

    def option_probe() -> None:
        return None

    try:
        jax.jit(option_probe).lower().compile(compiler_options=dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True
