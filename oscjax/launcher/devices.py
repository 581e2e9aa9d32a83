"""Setting JAX up for a run: platform, devices, hosts and the compilation cache."""

import os
import stat
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

CACHE_BYTES = 1 << 28


def configure(platform: str | None) -> None:
    """Call before anything computes. Each core becomes a device, which sweeps use and other runs ignore."""
    jax.config.update("jax_enable_x64", True)
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    asked = jax.config.jax_num_cpu_devices > 0 or "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")  # type: ignore[attr-defined]
    if not asked:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        jax.config.update("jax_num_cpu_devices", cores or 1)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _private_cache()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


def join_hosts(coordinator: str | None, hosts: int | None, rank: int | None) -> None:
    """Joins the other processes: those given, or else those that Slurm or a TPU pod describes."""
    given = [value is not None for value in (coordinator, hosts, rank)]
    if not any(given):
        try:
            jax.distributed.initialize()
        except ValueError:
            raise ValueError(
                "--distributed found neither Slurm nor a TPU pod. Give --coordinator, --hosts and --rank."
            ) from None
        return
    if coordinator is None or hosts is None or rank is None or not 0 <= rank < hosts or ":" not in coordinator:
        raise ValueError("Give all of --coordinator=ADDRESS:PORT, --hosts=N and --rank, which runs from 0 to N - 1.")
    jax.distributed.initialize(
        coordinator, hosts, rank, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )


def require(platform: str | None) -> None:
    """Raises `ValueError` unless JAX computes on `platform`."""
    if platform and (found := jax.default_backend()) != platform:
        extra = {"gpu": "cuda"}.get(platform, platform)
        raise ValueError(
            f"--platform={platform}, but JAX finds only a {found.upper()}. If this machine has a {platform.upper()}, "
            f'install the support for it: pip install ".[{extra}]" in the checkout.'
        )


def as_on_first_host(number: int) -> int:
    """The first host's `number`, on every host."""
    if not jax.distributed.is_initialized():
        return number
    from jax.experimental import multihost_utils

    return int(multihost_utils.broadcast_one_to_all(np.int32(number)))


def described() -> dict[str, Any]:
    """The hardware, for metrics.json."""
    device = jax.devices()[0]
    return {
        "platform": device.platform,
        "kind": device.device_kind,
        "count": jax.device_count(),
        "hosts": jax.process_count(),
    }


def _private_cache() -> Path | None:
    """The cache holds machine code, so it is used only where no other user can write to it or swap it."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "oscjax")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = folder.resolve()
        if os.name == "posix" and not (_guarded(folder, itself=True) and all(map(_guarded, folder.parents))):
            print(f"Other users can write to {folder}, so compiled programs are not cached.", file=sys.stderr)
            return None
    except (OSError, RuntimeError):  # No home, or a read-only one.
        return None
    return folder if os.access(folder, os.W_OK) else None


def _guarded(path: Path, itself: bool = False) -> bool:
    status = path.stat()
    if itself:
        return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    shared = status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid != os.getgid())
    return status.st_uid in (0, os.getuid()) and (not shared or bool(status.st_mode & stat.S_ISVTX))
