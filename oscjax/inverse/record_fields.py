"""Those fields of an `Identified` that describe one set of recordings, whether they were fitted or only simulated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from oscjax.inverse.measured_data import MeasuredData
from oscjax.inverse.ode_model import OdeModel
from oscjax.inverse.shooting import Shot
from oscjax.solvers import OdeSolution


def record_fields(
    model: OdeModel,
    data: MeasuredData,
    shots: Sequence[Shot],
    solutions: tuple[OdeSolution, ...],
    initial: Float[np.ndarray, "recordings state"],
    initial_errors: Float[np.ndarray, "recordings state"],
) -> dict[str, Any]:
    """From the `shots` that cover the recordings in turn."""
    samples = data.joined()
    residual_squares = np.sum([np.sum(shot.residuals**2, axis=0) for shot in shots], axis=0)
    return {
        "bounds": solutions[0].bounds,
        "origins": None if np.isnan(data.origin) else np.array([data.origin]),
        "needs_x64": solutions[0].needs_x64,
        "initial": _by_entry(model, initial),
        "initial_stderr": _by_entry(model, initial_errors),
        "solutions": solutions,
        "channels": tuple(map(model.label, model.channels)),
        "t": samples.t,
        "recording": np.repeat(np.arange(len(solutions)), [len(recording.t) for recording in data.recordings]),
        "values": samples.values,
        "fitted": np.concatenate([shot.fitted for shot in shots]),
        "relative": data.relative,
        "cost": residual_squares.sum(),
        "r_squared": 1 - residual_squares / data.total_squares,
    }


def _by_entry(model: OdeModel, table: Float[np.ndarray, "recordings state"]) -> dict[str, Any]:
    """By each entry's name: a number for one recording, or an array for several."""
    columns = table.T if len(table) > 1 else table[0]
    return dict(zip(map(model.label, model.entries), columns, strict=True))
