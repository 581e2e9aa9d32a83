"""Sharing a machine's cores."""

import contextlib
import functools
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keeps BLAS and LAPACK to one thread, as a `with` block or as a decorator.

    Between small factorisations their idle threads spin, which slows down XLA's threads and every other process.
    """
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Finding the pools is slow, so it is done once. Only a library that is loaded can be found."""
    import scipy.linalg  # noqa: F401  JAX uses SciPy's LAPACK, but loads it only at its first factorisation.

    return ThreadpoolController()
