"""`jit` that forgets old programs, and with XLA's options set for small arrays on a CPU."""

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
# For the Jacobians of small networks and their products: half the time to compile, and a tenth less to run.
JACOBIANS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_llvm_disable_expensive_passes": True,
}
SMALL_NETWORKS = {"xla_cpu_prefer_vector_width": 512}  # Where a CPU has such vectors, a step takes a tenth less.

# Of each function. A compiled solver takes megabytes, and one that was forgotten takes about a second to get back.
MAX_COMPILED_VARIANTS = 32


def bounded_jit(
    function: Callable[..., Any], static_argnums: tuple[int, ...] = (), **jit_options: Any
) -> Callable[..., Any]:
    """`jax.jit` for a function whose arguments hold static data without end, such as the code of an equation.

    JAX keeps a function's compiled programs for as long as the function lives. So each structure of the arguments gets
    a function of its own here, and the one that was used longest ago is dropped with its programs.
    """

    @functools.lru_cache(maxsize=MAX_COMPILED_VARIANTS)
    def jitted_for(structure: Any, static: tuple[Any, ...]) -> Callable[..., Any]:
        own = functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
        return jax.jit(own, static_argnums=static_argnums or None, **jit_options)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        static = tuple(args[position] for position in static_argnums)
        dynamic = [arg for position, arg in enumerate(args) if position not in static_argnums]
        return jitted_for(jax.tree.structure((dynamic, kwargs)), static)(*args, **kwargs)

    return call


def jit_with_options(
    function: Callable[..., Any], options: Mapping[str, Any], static: tuple[int, ...] = ()
) -> Callable[..., Any]:
    """`bounded_jit` with those of `options` that this version of XLA has, for use outside any trace."""

    @functools.cache  # XLA is asked at the first call, so that importing starts no backend.
    def jitted() -> Callable[..., Any]:
        return bounded_jit(function, static_argnums=static, compiler_options=supported(options))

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
