"""`jit` for small programs of many small operations, where compiling takes far longer than running."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# XLA's defaults suit large arrays. These compile a march three times as fast, and run it twice as fast.
_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_parallel_codegen_split_count": 2,
    "xla_llvm_disable_expensive_passes": True,
}


def quickly(function: Callable[..., Any], static: tuple[int, ...] = (), effort: int = 1) -> Callable[..., Any]:
    """`function`, compiled for the CPU at LLVM's level `effort`, for use outside any trace. It returns NumPy arrays."""
    jitted: dict[frozenset[str], Callable[..., Any]] = {}

    def call(*args: Any) -> Any:
        if (names := frozenset(_OPTIONS)) not in jitted:
            options = {**_OPTIONS, "xla_backend_optimization_level": effort}
            jitted[names] = jax.jit(function, static_argnums=static, compiler_options=options)
        try:
            return jax.tree.map(np.asarray, jitted[names](*args))
        except jax.errors.JaxRuntimeError as error:  # Each version of XLA has its own options, and names one it lacks.
            if not (unknown := [name for name in _OPTIONS if name in str(error)]):
                raise
            del _OPTIONS[unknown[0]]
            return call(*args)

    return functools.wraps(function)(call)
