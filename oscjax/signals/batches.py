"""Many signals in one call: a compiled first pass where it applies, and the thorough search for what that leaves."""

import numpy as np

from oscjax.signals import quick
from oscjax.signals.estimates import Estimates, gathered
from oscjax.signals.faults import faulty
from oscjax.signals.options import Options
from oscjax.signals.recording import Unfittable
from oscjax.signals.signals import Signals
from oscjax.signals.thorough import fit_one


def fit_all(given: Signals, options: Options, compiled: bool = True) -> Estimates:
    """A row for each signal. In a batch, one that cannot be fitted gets NaN and is not `converged`."""
    plan = quick.planned(given, options) if compiled else None
    parts = list(plan.run()) if plan else []
    left = np.ones(len(given.y), bool)
    for rows, part in parts:
        left[rows] = False
        for row in rows[part.structured & options.screen]:  # The first pass does not know clipping.
            left[row] = faulty(given.y[row][np.isfinite(given.y[row])]).any()
    if not given.batch:
        return fit_one(*given.row(0), options, given.eps) if left[0] else parts[0][1]
    refusal = None
    for index in np.flatnonzero(left).tolist():
        try:
            parts.append((np.array([index]), fit_one(*given.row(index), options, given.eps)))
        except Unfittable as error:
            refusal = error
    if refusal and not parts and compiled:
        raise refusal
    return gathered(parts, len(given.y), options.trend or 0, options.modes or 0)
