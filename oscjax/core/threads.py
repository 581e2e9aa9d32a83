"""Sharing a machine's cores."""

import contextlib
import functools
import sys
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keeps BLAS and LAPACK to one thread, as a `with` block or as a decorator.

    Between small factorisations their idle threads spin, which slows down XLA's threads and every other process.
    """
    with _thread_pools("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _thread_pools(with_scipy: bool) -> ThreadpoolController:
    """Finding the pools is slow, so it is done again only once SciPy's own BLAS has been loaded."""
    return ThreadpoolController()
