"""Which devices a group of runs goes to, and how many runs each takes at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from oscjax.core import cores, hosts, precision
from oscjax.equations.analysis import runs
from oscjax.sweeps.chunks import CompiledLoop, Piece, compile_pieces
from oscjax.sweeps.sharding import Layout
from oscjax.sweeps.tracing import TracedRun


class Capacity(NamedTuple):
    """What one device can take.

    Attributes:
        max_width: The most runs at once.
        trial_width: The runs for which the program is compiled first, to learn how much memory it needs.
        target_bytes: The memory to aim for.
        max_bytes: The memory up to which the trial's program is kept, rather than compiled again for fewer runs.
    """

    max_width: int
    trial_width: int
    target_bytes: int
    max_bytes: int


# Runs vmapped on a core gain only while their arrays stay near its cache. Beyond that they lose little, so a second
# compilation pays only once memory itself is at stake.
_CPU_CORE = Capacity(max_width=32, trial_width=32, target_bytes=1 << 24, max_bytes=1 << 28)
_MAX_ACCELERATOR_WIDTH = 4096  # Bounds the results that the host holds and reports on at one time.
_ASSUMED_ACCELERATOR_BYTES = 1 << 32  # For one that does not tell its memory.
_WAITING_OPERATIONS = ("@lapack_", "stablehlo.fft")  # How the operations that wait on XLA's thread pool are lowered.


def compile_to_fit(run: TracedRun, settings: Sequence[np.ndarray]) -> tuple[Layout, list[Piece]]:
    """Compiles `run` for chunks that are as large as suits the devices. `settings` has a column for each argument."""
    count = len(settings[0])
    devices = _devices_for(run, settings)
    capacity = _capacity_of(devices[0].platform)
    share = math.ceil(count / len(devices))

    trial = Layout.of(devices, _balanced(share, capacity.trial_width))
    pieces = []
    needed = 1
    for piece in compile_pieces(run, trial, settings):
        pieces.append(piece)
        program = piece.program if isinstance(piece, CompiledLoop) else piece
        needed = max(needed, _as_on_first_host(program.bytes_on_device()))
        if needed > capacity.max_bytes and trial.width > 1:
            break

    width = _balanced(share, min(capacity.max_width, trial.width * capacity.target_bytes // needed))
    if width <= trial.width and (needed <= capacity.max_bytes or trial.width == 1):
        return trial, pieces
    layout = Layout.of(devices, width)
    return layout, list(compile_pieces(run, layout, settings))


def _devices_for(run: TracedRun, settings: Sequence[np.ndarray]) -> list[jax.Device]:
    """The devices on which plain calls would compute, but no more than have work or can safely run at once."""
    devices = jax.devices(precision.float64_platform() if run.needs_float64 else None)
    if hosts.are_several():
        return devices  # Every host takes part in every program. The launcher has enlarged their thread pools.
    busy = devices[: len(settings[0])]
    if devices[0].platform != "cpu":
        return busy
    safe = max(cores.pool_size(len(devices)) // cores.THREADS_PER_DEVICE, 1)
    if len(busy) > safe and _waits_on_thread_pool(run, settings):
        return busy[:safe]
    return busy


def _waits_on_thread_pool(run: TracedRun, settings: Sequence[np.ndarray]) -> bool:
    (whole,) = runs.cut_at_calls(run.program, {}).segments
    text = jax.jit(whole).trace([column[0] for column in settings]).lower(lowering_platforms=("cpu",)).as_text()
    return any(name in text for name in _WAITING_OPERATIONS)


def _capacity_of(platform: str) -> Capacity:
    if platform == "cpu":
        return _CPU_CORE
    statistics = jax.local_devices()[0].memory_stats() or {}
    # Half is left for the values that wait between pieces. The trial is of one run, since even compiling a program
    # that is too large can exhaust an accelerator's memory.
    budget = _as_on_first_host(statistics.get("bytes_limit", _ASSUMED_ACCELERATOR_BYTES)) // 2
    return Capacity(_MAX_ACCELERATOR_WIDTH, trial_width=1, target_bytes=budget, max_bytes=budget)


def _as_on_first_host(size: int) -> int:
    """All hosts must cut a group into the same chunks, even if their devices differ."""
    return int(hosts.from_first_host(np.float32(size)))


def _balanced(share: int, max_width: int) -> int:
    """The width, up to `max_width`, that cuts a device's `share` of the runs into the fewest, most equal chunks."""
    chunks = math.ceil(share / max(max_width, 1))
    return math.ceil(share / chunks)
