"""Running the compiled fit on any number of signals, in chunks of a few fixed shapes."""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Float, Int

from oscjax.core import precision
from oscjax.signals.kernel import Lattice, OneModeFit, fit_chunk

_CPU_CHUNK_POINTS = 1 << 13  # Few enough to stay in a core's cache.
_ACCELERATOR_CHUNK_POINTS = 1 << 21  # Many, to keep it busy.
_SMALL_BATCH = 256  # Signals. A batch up to this size is not padded to an accelerator's whole chunk.
_SMALL_CHUNK = 64  # The most signals in a chunk of such a batch.
_MAX_THREADS = 8  # Each holds Python's lock between its chunks, so more would mostly wait.


def signals_per_chunk(count: int, points: int) -> int:
    """For `count` signals of this length. It takes few values, since each one compiles."""
    if count == 1:
        return 1
    on_cpu = jax.default_backend() in ("cpu", "tpu")  # A TPU has no float64.
    size = max((_CPU_CHUNK_POINTS if on_cpu else _ACCELERATOR_CHUNK_POINTS) // points, 1)
    return min(size, _SMALL_CHUNK) if count <= _SMALL_BATCH else size


def fit_in_chunks(
    lattice: Lattice,
    indices: Int[np.ndarray, " samples"],
    y: Float[np.ndarray, "signals samples"],
    weights: Float[np.ndarray, "#signals samples"],
    chunk_size: int,
    damped: bool,
) -> OneModeFit:
    """The fits of signals whose samples lie at `indices` of the lattice, with residuals at those samples."""
    has_gaps = indices[-1] >= len(indices)
    points = indices if has_gaps else slice(len(indices))  # A slice is faster.

    def as_chunks(values: np.ndarray, size: int) -> np.ndarray:
        """`[chunks, size, points]`, padded with zeros."""
        padded = np.zeros((math.ceil(len(values) / size) * size, len(lattice.x)))
        padded[: len(values), points] = values
        return padded.reshape(-1, size, len(lattice.x))

    y_chunks = as_chunks(y, chunk_size)
    shares_weights = len(weights) == 1
    weight_chunks = as_chunks(weights, 1 if shares_weights else chunk_size)

    def fit(chunk: int) -> OneModeFit:
        chunk_weights = weight_chunks[0, 0] if shares_weights else weight_chunks[chunk]
        with precision.float64():
            fits = fit_chunk(lattice, y_chunks[chunk], chunk_weights, damped)
        return fits._replace(residuals=fits.residuals[:, points], ringing=fits.ringing[:, points])

    parts = [fit(0)]  # This one compiles. XLA gives so small a program one core, so threads run the rest.
    if len(y_chunks) > 1:
        threads = min(os.cpu_count() or 1, _MAX_THREADS) if jax.default_backend() == "cpu" else 1
        with ThreadPoolExecutor(threads) as pool:
            parts += pool.map(fit, range(1, len(y_chunks)))
    if len(parts) == 1 and len(y) == chunk_size:
        return parts[0]
    return OneModeFit(*(np.concatenate(field)[: len(y)] for field in zip(*parts, strict=True)))
