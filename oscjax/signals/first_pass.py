"""A compiled first pass over evenly sampled signals. It settles those that are plainly one mode in white noise."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.core import precision
from oscjax.signals import kernel
from oscjax.signals.acceptance import MIN_SAMPLES, is_accepted
from oscjax.signals.chunks import fit_in_chunks, signals_per_chunk
from oscjax.signals.estimates import Estimates, FittedRows
from oscjax.signals.inputs import RawBatch, Unfittable
from oscjax.signals.kernel import Lattice, OneModeFit
from oscjax.signals.options import FitOptions
from oscjax.signals.parameters import ParameterLayout, time_origin, wrapped
from oscjax.signals.penalties import is_structured
from oscjax.signals.spectrum import DECAY_RATIO, FINE
from oscjax.signals.time_axis import TimeAxis, in_window, time_axis

_MAX_SAMPLES = 1 << 15  # For longer signals, the full search is about as fast.
_MIN_SIGNALS = 64  # Fewer do not repay compiling, unless one steady mode is asked for, as in a caller's loop.
_MIN_POINTS = 32  # The shortest lattice that is compiled.
_BLOCK_POINTS = 1 << 19  # Signals are scaled and padded in blocks of this size, which bounds the memory.
_MIN_SHARE_FOR_DAMPED_PASS = 1 / 16  # Of a chunk. For fewer signals, the full search is faster.

_MIN_ENVELOPE_POINTS = 16  # Each envelope is 4 times as short as the last, down to about this many points.
_GROWTHS = 2  # Envelopes. Fast growth is rare.
_MIN_EXPONENT = -20  # Envelopes are held above this, clear of float32's slow subnormal numbers.

_LAYOUT = ParameterLayout(degree=0, modes=1)
_PUBLIC_INDICES = np.delete(np.arange(_LAYOUT.size), _LAYOUT.jump)  # Of the kernel's parameters.


class SharedTimes(NamedTuple):
    """The times of a batch: its `columns` inside the window, in order of time, and their `indices` on a lattice."""

    axis: TimeAxis
    columns: Int[np.ndarray, " samples"]
    indices: Int[np.ndarray, " samples"]

    @property
    def t0(self) -> float:
        return time_origin(self.axis.first, float(self.axis.t[-1]))


class _ScaledBlock(NamedTuple):
    """Some signals, each low + scale · y with y from 0 to 1.

    Attributes:
        weights: 0 for a missing sample. Their mean square is 1 over the others.
        samples: The number of complete samples.
        sigma: The error bar of y where the weight is 1, or None if the residuals are to set it.
    """

    y: Float[np.ndarray, "signals samples"]
    weights: Float[np.ndarray, "#signals samples"]
    low: Float[np.ndarray, " signals"]
    scale: Float[np.ndarray, " signals"]
    samples: Int[np.ndarray, " signals"]
    sigma: Float[np.ndarray, " signals"] | None


def first_pass(batch: RawBatch, options: FitOptions) -> Iterator[FittedRows]:
    """The signals that are settled, a block at a time. There are none where the pass does not apply."""
    times = _shared_times(batch, options) if _is_worth_compiling(batch, options) else None
    if times is None:
        return
    lattice = _lattice(times, options)
    count = len(batch.y)
    chunk_size = signals_per_chunk(count, len(lattice.x))
    block_size = chunk_size * max(_BLOCK_POINTS // (chunk_size * len(lattice.x)), 1)
    for first in range(0, count, block_size):
        rows = np.arange(first, min(first + block_size, count))
        for damped in (False, True) if options.damped is None else (options.damped,):
            with np.errstate(all="ignore"):
                block = _scaled_block(batch, rows, times.columns)
                fits = fit_in_chunks(lattice, times.indices, block.y, block.weights, chunk_size, damped)
                has_both_ends = (block.weights[:, 0] > 0) & (block.weights[:, -1] > 0)  # Otherwise t0 would differ.
                accepted = has_both_ends & is_accepted(fits, block.samples, times.axis, options)
                estimates = _estimates(fits, block, times)
            if accepted.all():
                yield FittedRows(rows, estimates)
            elif accepted.any():
                yield FittedRows(rows[accepted], Estimates(*(field[accepted] for field in estimates)))
            rows = rows[~accepted]
            if len(rows) <= _MIN_SHARE_FOR_DAMPED_PASS * chunk_size:
                break


def _is_worth_compiling(batch: RawBatch, options: FitOptions) -> bool:
    may_be_one_mode = options.modes in (1, None) and not (options.trend or options.frequencies or options.robust)
    is_one_steady_mode = options.modes == 1 and not options.may_decay
    return may_be_one_mode and (len(batch.y) >= _MIN_SIGNALS or is_one_steady_mode)


def _shared_times(batch: RawBatch, options: FitOptions) -> SharedTimes | None:
    """The times, if all signals share them and they fill most of a lattice without a repeat."""
    if len(batch.t) != 1:
        return None
    t = batch.t[0]
    columns = np.flatnonzero(in_window(t, options.window))
    if not MIN_SAMPLES <= len(columns) <= _MAX_SAMPLES:
        return None
    columns = columns[np.argsort(t[columns])]
    try:
        axis = time_axis(t[columns], options, batch.t_eps)
    except Unfittable:  # The full search will say why.
        return None
    indices = np.rint(axis.x * axis.steps).astype(int)
    return SharedTimes(axis, columns, indices) if axis.alias_free and np.diff(indices).all() else None


def _lattice(times: SharedTimes, options: FitOptions) -> Lattice:
    axis = times.axis
    x = np.ones(precision.padded_size(axis.steps + 1, _MIN_POINTS))
    x[times.indices] = axis.x
    decay_count = max((len(x) // _MIN_ENVELOPE_POINTS).bit_length() // 2, 1) if options.may_decay else 0
    positive = FINE.slowest_decay * DECAY_RATIO ** np.arange(decay_count)
    decays = np.concatenate([[0.0], positive, -positive[:_GROWTHS]])
    anchors = np.where(decays < 0, 1.0, 0.0)
    degrees = np.arange(1, options.max_degree + 1)
    return Lattice(
        x=x - (times.t0 - axis.first) / axis.span,
        steps=float(axis.steps),
        band=np.array(axis.band),
        decays=decays,
        envelopes=np.exp(np.maximum(decays[:, None] * (anchors[:, None] - x), _MIN_EXPONENT)),
        polynomials=np.cos(degrees[:, None] * np.arccos(2 * x - 1)),  # Chebyshev's.
    )


def _scaled_block(
    batch: RawBatch, rows: Int[np.ndarray, " signals"], columns: Int[np.ndarray, " samples"]
) -> _ScaledBlock:
    y = batch.y[rows].take(columns, axis=1)
    if batch.sigma is None:
        weights = np.ones((1, len(columns)))
    else:
        sigma_rows = batch.sigma[rows] if len(batch.sigma) > 1 else batch.sigma
        weights = 1 / sigma_rows.take(columns, axis=1)
    low = y.min(axis=1)
    scale = y.max(axis=1) - low
    if not (np.isfinite(scale).all() and np.isfinite(weights).all()):
        is_complete = np.isfinite(y + weights)
        weights = np.where(is_complete, weights, 0)
        low = y.min(axis=1, where=is_complete, initial=np.inf)
        y = np.where(is_complete, y, low[:, None])
        scale = y.max(axis=1) - low

    samples = np.count_nonzero(weights, axis=1)
    sigma = None
    if batch.sigma is not None:
        largest = weights.max(axis=1)  # Divided by it, the squares cannot overflow.
        rms = largest * np.sqrt(np.sum((weights / largest[:, None]) ** 2, axis=1) / samples)
        weights = weights / rms[:, None]
        sigma = 1 / rms / scale
    scaled = (y - low[:, None]) / scale[:, None]
    return _ScaledBlock(scaled, weights, low, scale, samples + np.zeros(len(y), int), sigma)


def _estimates(fits: OneModeFit, block: _ScaledBlock, times: SharedTimes) -> Estimates:
    """The fits in the caller's units."""
    count, parameter_count = fits.params.shape
    dof = block.samples - parameter_count
    residual_variance = fits.cost / dof
    variance = residual_variance if block.sigma is None else block.sigma**2
    deviations = np.sqrt(fits.unit_covariance.diagonal(axis1=1, axis2=2))

    # The derivative of each public value by the kernel's parameter.
    amplitude = block.scale * np.exp(fits.params[:, kernel.LOG_AMPLITUDE])
    units = np.full(fits.params.shape, 1 / times.axis.span)
    units[:, kernel.OFFSET] = block.scale
    units[:, kernel.LOG_AMPLITUDE] = amplitude
    units[:, kernel.PHASE] = 1
    converted = units * fits.params
    converted[:, kernel.OFFSET] += block.low
    converted[:, kernel.LOG_AMPLITUDE] = amplitude
    converted[:, kernel.PHASE] = wrapped(fits.params[:, kernel.PHASE])

    public = _PUBLIC_INDICES[:parameter_count]
    values = np.zeros((count, _LAYOUT.size))
    errors = np.zeros((count, _LAYOUT.size))
    correlation = np.zeros((count, _LAYOUT.size, _LAYOUT.size))
    values[:, public] = converted
    errors[:, public] = units * deviations * np.sqrt(variance)[:, None]
    correlation[:, public[:, None], public] = fits.unit_covariance / deviations[:, None] / deviations[:, :, None]
    return Estimates(
        values=values,
        errors=errors,
        correlation=correlation,
        alias=np.full((count, 1), np.nan),
        drift=np.zeros((count, 1)),
        snr=np.sqrt(fits.energy / variance)[:, None],
        t0=np.full(count, times.t0),
        onset=np.full(count, -math.inf),
        modes=np.ones(count, int),
        converged=fits.converged,
        r_squared=1 - fits.cost / fits.total,
        noise=block.scale * np.sqrt(residual_variance),
        chi_squared=fits.cost * (block.scale if block.sigma is None else 1 / block.sigma) ** 2,
        samples=block.samples,
        dof=dof,
        structured=is_structured(
            times.axis, block.samples, fits.correlation, fits.peak_gains[:, 0] / residual_variance
        ),
        outliers=np.zeros(count, int),
        faults=np.zeros(count, int),
        searched=np.full((count, 2), times.axis.band) / times.axis.span,
    )
