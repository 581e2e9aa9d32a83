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
_refused: set[str] = set()


def tuned(function: Callable[..., Any], options: Mapping[str, Any], static: tuple[int, ...] = ()) -> Callable[..., Any]:
    """`jax.jit` with those of `options` that this version of XLA has, for use outside any trace."""

    @functools.cache
    def jitted(refused: int) -> Callable[..., Any]:
        known = {name: value for name, value in options.items() if name not in _refused}
        return jax.jit(function, static_argnums=static, compiler_options=known)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        try:
            return jitted(len(_refused))(*args)
        except jax.errors.JaxRuntimeError as error:  # XLA names the option that it lacks.
            if not (unknown := {name for name in options if name in str(error)} - _refused):
                raise
            _refused.update(unknown)
            return call(*args)

    return call


def quickly(function: Callable[..., Any], static: tuple[int, ...] = (), effort: int = 1) -> Callable[..., Any]:
    """`function` of many tiny operations, compiled for the CPU at LLVM's level `effort`. It returns NumPy arrays."""
    compiled = tuned(function, {**TINY_OPERATIONS, "xla_backend_optimization_level": effort}, static)
    return functools.wraps(function)(lambda *args: jax.tree.map(np.asarray, compiled(*args)))
