"""Many signals in one call: a compiled first pass where it applies, and the full search for what that leaves."""

import numpy as np

from oscjax.signals.estimates import Estimates, FittedRows, gathered
from oscjax.signals.faults import faulty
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
    for rows, estimates in parts:
        is_left[rows] = False
        if options.drop_faults:
            for row in rows[estimates.structured]:  # The first pass does not know clipping.
                is_left[row] = faulty(batch.y[row][np.isfinite(batch.y[row])]).any()
    if not batch.batch_shape:
        return fit_signal(batch.signal(0), options) if is_left[0] else parts[0].estimates

    refusal = None
    for row in np.flatnonzero(is_left).tolist():
        try:
            parts.append(FittedRows(np.array([row]), fit_signal(batch.signal(row), options)))
        except Unfittable as error:
            refusal = error
    if refusal and not parts and not inside_trace:
        raise refusal
    return gathered(parts, len(batch.y), ParameterLayout(options.trend or 0, options.modes or 0))
