"""An optimum as a result, with what should be said about it."""

from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.inverse.model import Model
from oscjax.inverse.optimum import Optimum
from oscjax.inverse.recordings import Measurements
from oscjax.inverse.result import Identified
from oscjax.inverse.shooting import sampled
from oscjax.solvers import OdeSolution


def result_of(model: Model, data: Measurements, best: Optimum) -> Identified:
    """In the constants that the equation has, rather than their reciprocals."""
    p, several = len(model.names), len(data.recordings) > 1
    theta, matrix = best.z[:p], best.covariance.matrix
    values = model.values(theta)
    slopes = np.where(model.inverted, -(values**2), 1)
    errors = np.sqrt(matrix.diagonal()[:p])
    correlation = np.nan_to_num(matrix[:p, :p] / np.outer(errors, errors)) * np.outer(np.sign(slopes), np.sign(slopes))
    np.fill_diagonal(correlation, 1.0)

    own = [
        [i for i, stretch in enumerate(best.stretches) if stretch.recording == k] for k in range(len(data.recordings))
    ]
    solutions = tuple(_joined([best.shots[i].solution for i in indices], best.jump) for indices in own)
    states = np.array([best.shots[indices[0]].first for indices in own])
    spreads, given = np.empty(states.shape), model.initial(theta)[1]
    spreads[:, list(model.given)] = np.sqrt(np.diagonal(given @ matrix[:p, :p] @ given.T))
    for row, stretch in zip(spreads, (best.stretches[indices[0]] for indices in own), strict=True):
        row[stretch.free] = np.sqrt(matrix.diagonal()[stretch.columns[p:]])

    def by_entry(table: np.ndarray) -> dict[str, Any]:
        return dict(zip(model.labels, table.T if several else table[0], strict=True))

    t, measured, sigma = map(np.concatenate, zip(*data.recordings, strict=True))
    misfits = np.concatenate([shot.misfits for shot in best.shots])
    weights, levels = (
        np.isfinite(measured) / sigma**2,
        np.nan_to_num(np.log(abs(measured)) if data.relative else measured),
    )
    total = np.sum(weights * (levels - np.average(levels, 0, weights)) ** 2, axis=0)
    fitted = [sampled(solution, model.channels, r.t) for solution, r in zip(solutions, data.recordings, strict=True)]
    return Identified(
        inputs=model.problem.axes,
        bounds=solutions[0].bounds,
        origins=None if np.isnan(data.origin) else np.array([data.origin]),
        needs_x64=solutions[0].needs_x64,
        names=model.names,
        params={**model.problem.params, **dict(zip(model.names, values, strict=True))},
        stderr=dict(zip(model.names, errors * abs(slopes), strict=True)),
        correlation=correlation,
        initial=by_entry(states),
        initial_stderr=by_entry(spreads),
        solutions=solutions,
        channels=tuple(model.problem.unknowns[unknown] + "'" * k for unknown, k in model.channels),
        t=t,
        recording=np.repeat(np.arange(len(solutions)), [len(r.t) for r in data.recordings]),
        values=measured,
        fitted=np.concatenate(fitted),
        relative=data.relative,
        cost=np.float64(best.cost),
        r_squared=1 - np.sum(misfits**2, axis=0) / total,
        notes=tuple(_notes(model, data, best, np.where(np.isnan(measured), np.nan, misfits), total.sum())),
        converged=np.True_,
    )


def _joined(parts: list[OdeSolution], jump: float) -> OdeSolution:
    if len(parts) == 1:
        return parts[0]
    edges = np.concatenate([*(part.edges[: part.windows] for part in parts), parts[-1].edges[-1:]])
    return parts[0].replace(
        bounds=edges[None, [0, -1]],
        needs_x64=parts[0].needs_x64 or precision.beyond_float32(edges[0], edges[-1]),
        edges=edges,
        coefficients=np.concatenate([part.coefficients[: part.windows] for part in parts]),
        residuals=np.concatenate([part.residuals for part in parts]),
        error=np.float64(max(jump, *(part.error for part in parts))),
    )


def _notes(model: Model, data: Measurements, best: Optimum, misfits: np.ndarray, total: float) -> list[str]:
    notes = []
    if best.pinned.any():
        names = model.listed(best.pinned)
        notes.append(f"The bounds hold {names} back from the optimum. The standard errors ignore the bounds.")
    columns = [column[~np.isnan(column)] for column in misfits.T]
    for name, column, own in zip(data.channels, misfits.T, columns, strict=True):
        typical = 1.4826 * np.median(abs(own))  # The standard deviation, unswayed by outliers.
        if len(own) >= 20 and 0 < typical < abs(own).max() / 10 and np.mean(abs(own) > 5 * typical) < 0.03:
            when = np.concatenate([recording.t for recording in data.recordings])[np.nanargmax(abs(column))]
            notes += [
                f"{name} at {model.problem.axes[0]} = {when:.10g} is {abs(own).max() / typical:.0f} times the usual "
                "distance from the solution. If it is an outlier, mark it as missing."
            ] * bool(best.cost > 1e-12 * total)
    series = np.concatenate([column / (np.sqrt(np.mean(column**2)) or 1.0) for column in columns])
    likeness = series[1:] @ series[:-1] / len(series)
    if likeness > max(3 / np.sqrt(len(series)), 0.2) and best.cost > 1e-12 * total:
        factor = np.sqrt((1 + likeness) / (1 - likeness))  # For noise whose correlation falls geometrically.
        notes.append(
            f"Neighbouring residuals are alike (correlation {likeness:.2f}): the equation misses something, or the "
            f"noise is not independent. The standard errors may be about {factor:.1f} times too small."
        )
    freedom = data.count - len(model.names) - len(data.recordings) * (len(model.entries) - len(model.given))
    if data.barred and abs(np.log(ratio := best.cost / freedom)) > 0.2 + 4 * np.sqrt(2 / freedom):
        notes.append(
            f"The residuals are {np.sqrt(ratio):.2g} times the size of sigma, from which the standard errors come. "
            "Without sigma, the residuals set them."
        )
    return notes
