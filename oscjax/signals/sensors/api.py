"""The part of `fit` that takes several sensors with shared modes, or complex samples."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from oscjax.core.threads import one_blas_thread
from oscjax.numerics.residual_statistics import robust_deviation
from oscjax.signals.inputs import Unfittable, raw_batch, real_or_complex_array
from oscjax.signals.multichannel.channels import rounding_of
from oscjax.signals.options import FitOptions, checked_options
from oscjax.signals.penalties import outlier_threshold
from oscjax.signals.sensors.conversion import result_of
from oscjax.signals.sensors.recording import RawSensors, recording_of, signed_options
from oscjax.signals.sensors.result import SharedOscillation
from oscjax.signals.sensors.search import select_model
from oscjax.signals.time_axis import in_window

_MAX_ROBUST_FITS = 4  # Each is a whole search.
_BY_MODE = ("frequency", "decay", "shapes", "amplitude", "phase", "period", "quality", "damping_ratio", "snr", "alias")


def fit_shared(t: Any, y: Any, sigma: Any, given: dict[str, Any], *, shared: bool) -> SharedOscillation:
    """`given` holds the other options of `fit`. With `shared`, the axis of `y` before the samples is the sensors."""
    y = np.asanyarray(y)
    is_complex = np.iscomplexobj(y)
    options = signed_options(given) if is_complex else checked_options(**given)
    batch = raw_batch(t, y.real, sigma)
    if shared and not batch.batch_shape:
        raise ValueError(f"shared=True needs y of the shape [sensors, samples], not {y.shape}.")
    batch_shape = batch.batch_shape[:-1] if shared else batch.batch_shape
    shape = (math.prod(batch_shape), batch.batch_shape[-1] if shared else 1, y.shape[-1])
    if not math.prod(shape):
        raise ValueError(f"y holds no signal: its shape is {y.shape}.")
    values = np.broadcast_to(real_or_complex_array(y, "y"), (*batch.batch_shape, y.shape[-1]))
    times = np.broadcast_to(batch.t, batch.y.shape).reshape(shape)
    sigmas = [None] * shape[0] if batch.sigma is None else np.broadcast_to(batch.sigma, batch.y.shape).reshape(shape)
    raws = [
        _on_common_times(RawSensors(*arrays, batch.t_eps, batch.y_eps))
        for arrays in zip(times, values.reshape(shape), sigmas, strict=True)
    ]
    with np.errstate(all="ignore"), one_blas_thread():
        if batch_shape:
            ring = _stacked([_fit_or_error(raw, options, shared) for raw in raws], batch_shape)
        else:
            inside = in_window(raws[0].t, options.window)
            ring = _fit_one(raws[0], options, shared, is_alone=True)
            ring = ring.replace(data=(raws[0].t[inside], raws[0].y[:, inside]))
    return ring.replace(origins=None if math.isnan(batch.origin) else np.full((*batch_shape, 1), batch.origin))


def _on_common_times(raw: RawSensors) -> RawSensors:
    """From a row of times for each sensor. If these differ, each sensor lacks the others' samples."""
    if np.array_equal(raw.t[1:], raw.t[:-1], equal_nan=True):
        return raw._replace(t=raw.t[0])
    is_own = np.repeat(np.eye(len(raw.y), dtype=bool), raw.y.shape[1], axis=1)
    sigma = None if raw.sigma is None else np.where(is_own, raw.sigma.ravel(), np.nan)
    return raw._replace(t=raw.t.ravel(), y=np.where(is_own, raw.y.ravel(), np.nan), sigma=sigma)


def _fit_one(raw: RawSensors, options: FitOptions, shared: bool, *, is_alone: bool) -> SharedOscillation:
    """A robust fit is repeated without the samples that lie far from it, until these stay the same.

    A batch holds only sums of modes, since the fields of different ringdowns do not stack.
    """
    is_outlier = np.zeros(raw.y.shape, bool)
    for _ in range(_MAX_ROBUST_FITS):
        recording = recording_of(raw, options, is_outlier)
        ring = result_of(select_model(recording, seeks_ringdown=is_alone), recording, shared=shared)
        found = _outliers(raw, ring, options) if options.robust else is_outlier
        if np.array_equal(found, is_outlier):
            break
        is_outlier = found
    return ring


def _outliers(raw: RawSensors, ring: SharedOscillation, options: FitOptions) -> Bool[np.ndarray, "sensors samples"]:
    sigma = np.ones(raw.y.shape) if raw.sigma is None else raw.sigma
    sizes = np.where(
        in_window(raw.t, options.window) & ring.is_fitted(raw.t), abs(raw.y - ring.formula(raw.t)) / sigma, np.nan
    )
    is_outlier = np.zeros(raw.y.shape, bool)
    for sensor, is_known in enumerate(np.isfinite(sizes)):
        rounding = rounding_of(raw.y[sensor, is_known], raw.y_eps) / sigma[sensor, is_known].min()
        deviation = max(robust_deviation(sizes[sensor, is_known]), rounding)
        is_outlier[sensor] = sizes[sensor] > outlier_threshold(is_known.sum()) * deviation
    return is_outlier


def _fit_or_error(raw: RawSensors, options: FitOptions, shared: bool) -> SharedOscillation | Unfittable:
    try:
        return _fit_one(raw, options, shared, is_alone=False)
    except Unfittable as error:
        return error


def _stacked(rings: Sequence[SharedOscillation | Unfittable], batch_shape: tuple[int, ...]) -> SharedOscillation:
    """One result for a batch, padded to the most modes and the highest degree. A signal without a fit gets NaN."""
    good = [ring for ring in rings if isinstance(ring, SharedOscillation)]
    if not good:
        raise Unfittable(f"No signal of the batch can be fitted. {rings[0]}")
    modes = max(int(ring.modes) for ring in good)
    degree = max(ring.trend.shape[-1] for ring in good)
    unknown = jax.tree.map(_unknown_like, _padded(good[0], modes, degree))
    padded = [_padded(ring, modes, degree) if isinstance(ring, SharedOscillation) else unknown for ring in rings]
    return jax.tree.map(lambda *leaves: np.reshape(leaves, batch_shape + np.shape(leaves[0])), *padded)


def _unknown_like(leaf: np.ndarray) -> np.ndarray:
    return np.full_like(leaf, np.nan if np.issubdtype(leaf.dtype, np.inexact) else 0)


def _padded(ring: SharedOscillation, modes: int, degree: int) -> SharedOscillation:
    """With further modes of no amplitude and NaN frequency, and further terms of the trend that are 0."""

    def padded(record: Any, nans: tuple[str, ...]) -> Any:
        changes = {"trend": np.pad(record.trend, [(0, 0)] * ring.shared + [(0, degree - ring.trend.shape[-1])])}
        for name in {field.name for field in dataclasses.fields(record)}.intersection(_BY_MODE):
            field = getattr(record, name)
            further = np.full((modes - len(field), *field.shape[1:]), np.nan if name in nans else 0)
            changes[name] = np.concatenate([field, further])
        return record.replace(**changes)

    larger = padded(ring, ("frequency", "decay", "alias", "snr")).replace(stderr=padded(ring.stderr, ()))
    places = {name: place for place, name in enumerate(larger.parameters)}
    own = [places[name] for name in ring.parameters]
    correlation = np.zeros((len(places), len(places)))
    correlation[np.ix_(own, own)] = ring.correlation
    return larger.replace(correlation=correlation)
