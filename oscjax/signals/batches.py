"""Many signals in one call: a compiled first pass where it applies, and the full search for what that leaves."""

import numpy as np
from jaxtyping import Int

from oscjax.core.threads import one_blas_thread
from oscjax.signals.estimates import Estimates, FittedRows, gathered
from oscjax.signals.first_pass import first_pass
from oscjax.signals.full_search import fit_signal
from oscjax.signals.inputs import RawBatch, Unfittable
from oscjax.signals.options import FitOptions
from oscjax.signals.parameters import ParameterLayout


def fit_batch(batch: RawBatch, options: FitOptions, *, inside_trace: bool = False) -> Estimates:
    """A row for each signal. In a batch, one that cannot be fitted gets NaN and is not `converged`.

    If none can be fitted, this raises the reason. Not so `inside_trace`, where nothing is compiled either.
    """
    parts = [] if inside_trace else list(first_pass(batch, options))
    is_left = np.ones(len(batch.y), bool)
    for part in parts:
        is_left[part.rows] = False
    if is_left.any():
        with one_blas_thread():
            searched, refusal = _fit_each(batch, np.flatnonzero(is_left), options)
        parts += searched
        is_batch_in_trace = inside_trace and batch.batch_shape
        if refusal and not parts and not is_batch_in_trace:
            raise refusal
    if not batch.batch_shape:
        return parts[0].estimates
    return gathered(parts, len(batch.y), ParameterLayout(options.trend or 0, options.modes or 0))


def _fit_each(
    batch: RawBatch, rows: Int[np.ndarray, " signals"], options: FitOptions
) -> tuple[list[FittedRows], Unfittable | None]:
    """The full search of some signals, and the last refusal of one, if any."""
    parts = []
    refusal = None
    for row in rows.tolist():
        try:
            parts.append(FittedRows(np.array([row]), fit_signal(batch.signal(row), options)))
        except Unfittable as error:
            refusal = error
    return parts, refusal
