"""A compiled first pass over evenly sampled signals. It settles those that are plainly one mode in white noise."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core import precision
from oscjax.signals import kernel
from oscjax.signals.acceptance import MIN_SAMPLES, is_accepted
from oscjax.signals.blocks import ScaledBlock, SharedTimes, scaled_block
from oscjax.signals.chunks import fit_in_chunks, signals_per_chunk
from oscjax.signals.estimates import Estimates, FittedRows
from oscjax.signals.faults import faulty
from oscjax.signals.inputs import RawBatch, Unfittable
from oscjax.signals.kernel import Lattice, OneModeFit
from oscjax.signals.noise import BatchUncertainty, classical_batch_uncertainty, modelled_batch_uncertainty
from oscjax.signals.options import FitOptions
from oscjax.signals.parameters import ParameterLayout, time_origin, wrapped
from oscjax.signals.penalties import is_structured
from oscjax.signals.spectrum import DECAY_RATIO, FINE
from oscjax.signals.time_axis import TimeAxis, in_window, time_axis
from oscjax.signals.whiteness import residual_tests

_MAX_SAMPLES = 1 << 15  # For longer signals, the full search is about as fast.
_MIN_SIGNALS = 64  # Fewer do not repay compiling, unless one steady mode is asked for, as in a caller's loop.
_MIN_POINTS = 32  # The shortest lattice that is compiled.
_BLOCK_POINTS = 1 << 19  # Signals are scaled and padded in blocks of this size, which bounds the memory.
# The full search of a few signals is faster than a damped pass over a CPU's chunk. An accelerator's chunk is larger,
# but takes no longer, so the number is the same there.
_MAX_SIGNALS_WITHOUT_DAMPED_PASS = 4
_MIN_SHARE_FOR_DAMPED_PASS = 1 / 16  # Of a chunk, where that is less: long signals also take longer to search.

_MIN_ENVELOPE_POINTS = 16  # Each envelope is 4 times as short as the last, down to about this many points.
_GROWTHS = 2  # Envelopes. Fast growth is rare.
_MIN_EXPONENT = -20  # Envelopes are held above this, clear of float32's slow subnormal numbers.

_LAYOUT = ParameterLayout(degree=0, modes=1)
_PUBLIC_INDICES = np.delete(np.arange(_LAYOUT.size), _LAYOUT.jump)  # Of the kernel's parameters.


class _LatticeTimes(NamedTuple):
    """Sorted times, their `indices` on a lattice, and what the compiled fit needs of it."""

    axis: TimeAxis
    indices: Int[np.ndarray, " samples"]
    lattice: Lattice


def first_pass(batch: RawBatch, options: FitOptions) -> Iterator[FittedRows]:
    """The signals that are settled, a block at a time. There are none where the pass does not apply."""
    shared = _shared_times(batch, options) if _is_worth_compiling(batch, options) else None
    if shared is None:
        return
    times, lattice = shared
    count = len(batch.y)
    chunk_size = signals_per_chunk(count, len(lattice.x))
    block_size = chunk_size * max(_BLOCK_POINTS // (chunk_size * len(lattice.x)), 1)
    damped_passes = (False, True) if options.damped is None else (options.damped,)
    for first in range(0, count, block_size):
        rows = np.arange(first, min(first + block_size, count))
        for damped in damped_passes:
            with np.errstate(all="ignore"):
                block = scaled_block(batch, rows, times.columns)
                fits = fit_in_chunks(lattice, times.indices, block.y, block.weights, chunk_size, damped)
                accepted, estimates = _settled(fits, block, times, options)
            if accepted.all():
                yield FittedRows(rows, estimates)
            elif accepted.any():
                yield FittedRows(rows[accepted], estimates.map(operator.itemgetter(accepted)))
            rows = rows[~accepted]
            if len(rows) <= min(_MIN_SHARE_FOR_DAMPED_PASS * chunk_size, _MAX_SIGNALS_WITHOUT_DAMPED_PASS):
                break


def _settled(
    fits: OneModeFit, block: ScaledBlock, times: SharedTimes, options: FitOptions
) -> tuple[Bool[np.ndarray, " signals"], Estimates]:
    """Which fits stand, and the estimates of all."""
    has_both_ends = (block.weights[:, 0] > 0) & (block.weights[:, -1] > 0)  # Otherwise t0 would differ.
    x = (times.axis.x * (block.weights > 0)).astype(fits.residuals.dtype)
    residuals = residual_tests(fits.residuals, block.samples, [x, fits.ringing, fits.ringing**2])
    accepted = has_both_ends & is_accepted(fits, residuals, block.samples, times.axis, options)
    dof = block.samples - fits.params.shape[1]
    highest_peak = fits.peak_gains[:, 0] * dof / fits.cost  # In χ².
    structured = is_structured(times.axis, block.samples, residuals.correlation, highest_peak)
    if options.drop_faults:  # Clipping leaves harmonics, and many stand-ins leave residuals far from normal.
        (suspect_rows,) = np.nonzero(accepted & (structured | residuals.fails_normality))
        for row in suspect_rows.tolist():
            accepted[row] = not faulty(block.raw_y[row][block.weights_of(row) > 0]).any()
    if options.white_noise:
        noise = classical_batch_uncertainty(fits)
    else:
        (failed_rows,) = np.nonzero(accepted & (structured | residuals.fails_whiteness))
        noise = modelled_batch_uncertainty(fits, residuals.correlation, block, times, failed_rows)
    return accepted, _estimates(fits, noise, structured, block, times)


def _is_worth_compiling(batch: RawBatch, options: FitOptions) -> bool:
    may_be_one_mode = options.modes in (1, None) and not (options.trend or options.frequencies or options.robust)
    is_one_steady_mode = options.modes == 1 and not options.may_decay
    return may_be_one_mode and (len(batch.y) >= _MIN_SIGNALS or is_one_steady_mode)


def _shared_times(batch: RawBatch, options: FitOptions) -> tuple[SharedTimes, Lattice] | None:
    """The times and their lattice, if all signals share them and they fill most of it without a repeat."""
    if len(batch.t) != 1:
        return None
    t = batch.t[0]
    columns = np.flatnonzero(in_window(t, options.window))
    if not MIN_SAMPLES <= len(columns) <= _MAX_SAMPLES:
        return None
    columns = columns[np.argsort(t[columns])]
    found = _on_lattice(t[columns].tobytes(), options, batch.t_eps)
    if found is None:
        return None
    return SharedTimes(found.axis, columns, found.indices), found.lattice


@functools.lru_cache(maxsize=1)  # A caller's loop passes the same times again and again.
def _on_lattice(sorted_times: bytes, options: FitOptions, eps: float) -> _LatticeTimes | None:
    try:
        axis = time_axis(np.frombuffer(sorted_times), options, eps)
    except Unfittable:  # The full search will say why.
        return None
    indices = np.rint(axis.x * axis.steps).astype(int)
    if not axis.alias_free or not np.diff(indices).all():
        return None
    return _LatticeTimes(axis, indices, _lattice(axis, indices, options))


def _lattice(axis: TimeAxis, indices: Int[np.ndarray, " samples"], options: FitOptions) -> Lattice:
    t0 = time_origin(axis.first, float(axis.t[-1]))
    x = np.ones(precision.padded_size(axis.steps + 1, _MIN_POINTS))
    x[indices] = axis.x
    decays = _envelope_decays(len(x)) if options.may_decay else np.zeros(1)
    anchors = np.where(decays < 0, 1.0, 0.0)
    powers = np.vander(2 * x - 1, options.max_degree + 1, increasing=True)  # On [-1, 1], well enough conditioned.
    return Lattice(
        x=x - (t0 - axis.first) / axis.span,
        steps=float(axis.steps),
        band=np.array(axis.band),
        decays=decays,
        envelopes=np.exp(np.maximum(decays[:, None] * (anchors[:, None] - x), _MIN_EXPONENT)),
        polynomials=powers.T[1:],
    )


def _envelope_decays(points: int) -> Float[np.ndarray, " envelopes"]:
    """0, then rising decays, then the slowest of them as growths."""
    count = max((points // _MIN_ENVELOPE_POINTS).bit_length() // 2, 1)  # About the logarithm to base 4.
    positive = FINE.slowest_decay * DECAY_RATIO ** np.arange(count)
    return np.concatenate([[0.0], positive, -positive[:_GROWTHS]])


def _estimates(
    fits: OneModeFit,
    noise: BatchUncertainty,
    structured: Bool[np.ndarray, " signals"],
    block: ScaledBlock,
    times: SharedTimes,
) -> Estimates:
    """The fits in the caller's units."""
    count, parameter_count = fits.params.shape
    dof = block.samples - parameter_count
    residual_variance = fits.cost / dof
    variance = residual_variance if block.sigma is None else block.sigma**2
    deviations = np.sqrt(noise.unit_covariance.diagonal(axis1=1, axis2=2))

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
    correlation[:, public[:, None], public] = noise.unit_covariance / deviations[:, None] / deviations[:, :, None]
    return Estimates(
        values=values,
        errors=errors,
        correlation=correlation,
        alias=np.full((count, 1), np.nan),
        drift=np.zeros((count, 1)),
        snr=np.sqrt(fits.energy / (variance * noise.noise_level))[:, None],
        t0=np.full(count, times.t0),
        onset=np.full(count, -math.inf),
        modes=np.ones(count, int),
        converged=fits.converged,
        r_squared=1 - fits.cost / fits.total,
        noise=block.scale * np.sqrt(residual_variance),
        chi_squared=fits.cost * (block.scale if block.sigma is None else 1 / block.sigma) ** 2,
        samples=block.samples,
        dof=dof,
        structured=structured,
        correlated=noise.correlated,
        heteroscedastic=noise.heteroscedastic,
        outliers=np.zeros(count, int),
        faults=np.zeros(count, int),
        retimed=np.zeros(count, bool),
        searched=np.full((count, 2), times.axis.band) / times.axis.span,
    )
