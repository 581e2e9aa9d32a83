"""Setting JAX up for a run: platform, devices, hosts and the compilation cache."""

import os
import sys
from pathlib import Path
from typing import Any

import jax

from oscjax.core import cores
from oscjax.launcher import cache, locks

MAX_CACHE_BYTES = 1 << 28
_MIN_COMPILE_SECONDS = 0.02  # A program that compiles faster is not worth a file. JAX's default of 1 s would skip most.


def configure(platform: str | None, for_sweep: bool = False) -> None:
    """Call before anything computes. Each core becomes a device, which sweeps use and other runs ignore."""
    jax.config.update("jax_enable_x64", True)
    _configure_platforms(platform)
    _configure_cores(for_sweep)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        _configure_cache()


def _configure_platforms(platform: str | None) -> None:
    listed = jax.config.values["jax_platforms"]
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    elif listed and "cpu" not in listed.split(","):
        jax.config.update("jax_platforms", f"{listed},cpu")  # Some solvers need the CPU. The first stays the default.


def _configure_cores(for_sweep: bool) -> None:
    devices = jax.config.values["jax_num_cpu_devices"]
    if devices <= 0:
        devices = cores.core_count()
        if "host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
            jax.config.update("jax_num_cpu_devices", devices)
    if for_sweep:
        threads = max(cores.pool_size(devices), cores.THREADS_PER_DEVICE * devices)
        os.environ[cores.POOL_SIZE_VARIABLE] = str(threads)


def _configure_cache() -> None:
    folder = _private_cache()
    if folder is None:
        return
    if not locks.work_in(folder):
        print(f"{folder} cannot be locked, so compiled programs are not cached.", file=sys.stderr)
        return
    cache.remove_unfinished_entries(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_COMPILE_SECONDS)


def _private_cache() -> Path | None:
    """The cache holds machine code, so it is used only where no other user can write to it or swap it."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "oscjax")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = folder.resolve()
        is_private = cache.is_private(folder)
    except (OSError, RuntimeError):  # No home, or a read-only one.
        return None
    if not is_private:
        print(f"Other users can write to {folder}, so compiled programs are not cached.", file=sys.stderr)
        return None
    return folder if os.access(folder, os.W_OK) else None


def join_hosts(coordinator: str | None, hosts: int | None, rank: int | None) -> None:
    """Joins the other processes: those given, or else those that Slurm or a TPU pod describes."""
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM over, and only make a note of it.
    if coordinator is None and hosts is None and rank is None:
        _join_cluster()
        return
    if coordinator is None or hosts is None or rank is None or not 0 <= rank < hosts or ":" not in coordinator:
        raise ValueError("Give all of --coordinator=ADDRESS:PORT, --hosts=N and --rank, which runs from 0 to N - 1.")
    jax.distributed.initialize(
        coordinator, hosts, rank, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )


def _join_cluster() -> None:
    try:
        jax.distributed.initialize()
    except ValueError:
        raise ValueError(
            "--distributed found neither Slurm nor a TPU pod. Give --coordinator, --hosts and --rank."
        ) from None


def require(platform: str | None) -> None:
    """Raises `ValueError` unless JAX computes on `platform`."""
    if platform is None or jax.default_backend() == platform:
        return
    extras = '".[cuda]", or ".[cuda12]" for an older card or driver,' if platform == "gpu" else f'".[{platform}]"'
    raise ValueError(
        f"--platform={platform}, but JAX finds only a {jax.default_backend().upper()}. If this machine has a "
        f"{platform.upper()}, install the support for it: pip install {extras} in the checkout."
    )


def described() -> dict[str, Any]:
    """The hardware, for metrics.json."""
    device = jax.devices()[0]
    return {
        "platform": device.platform,
        "kind": device.device_kind,
        "count": jax.device_count(),
        "hosts": jax.process_count(),
    }
