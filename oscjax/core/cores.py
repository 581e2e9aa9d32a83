"""The CPU's cores, and the threads that XLA runs on them."""

import os

# A batched LAPACK call hands its matrices to XLA's thread pool and waits, though it may itself be running on one of
# that pool's threads. If every device does so at once and the pool has no other thread, they wait for ever. So each
# device needs one thread to wait on and one to do the work.
THREADS_PER_DEVICE = 2
POOL_SIZE_VARIABLE = "PJRT_NPROC"  # XLA reads it once, when JAX first computes.


def core_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def pool_size(devices: int) -> int:
    """The threads in XLA's pool where the CPU is split into this many devices."""
    asked = os.environ.get(POOL_SIZE_VARIABLE) or os.environ.get("NPROC") or ""
    threads = int(asked) if asked.isdecimal() else core_count()
    return max(threads, devices)
