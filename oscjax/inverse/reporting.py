"""An optimum as an `Identified`, in the constants that the equation has and not in their reciprocals."""

from typing import Any

import numpy as np
from jaxtyping import Float

from oscjax.inverse.flow import joined, sampled
from oscjax.inverse.forecast import kept_equation
from oscjax.inverse.measured_data import MeasuredData
from oscjax.inverse.notes import residual_notes
from oscjax.inverse.ode_model import OdeModel
from oscjax.inverse.optimum import ShootingOptimum
from oscjax.inverse.result import Identified
from oscjax.solvers import OdeSolution


def result_of(model: OdeModel, data: MeasuredData, best: ShootingOptimum) -> Identified:
    """The result, marked as converged."""
    covariance = best.errors.matrix
    count = len(model.names)
    errors, correlation = _errors_of_constants(model, best, covariance[:count, :count])
    initial, initial_errors = _initial_states(model, best, covariance)

    solutions = tuple(_solution(best, recording) for recording in range(len(data.recordings)))
    pairs = zip(solutions, data.recordings, strict=True)
    fitted = np.concatenate([sampled(solution, model.channels, recording.t) for solution, recording in pairs])
    samples = data.joined()
    residual_squares = sum(np.sum(shot.residuals**2, axis=0) for shot in best.iterate.shots)
    total_squares = _total_squares(data)
    return Identified(
        inputs=model.problem.axes,
        bounds=solutions[0].bounds,
        origins=None if np.isnan(data.origin) else np.array([data.origin]),
        needs_x64=solutions[0].needs_x64,
        equation=kept_equation(model.problem),
        names=model.names,
        params={**model.problem.params, **dict(zip(model.names, model.constants_of(best.theta), strict=True))},
        stderr=dict(zip(model.names, errors, strict=True)),
        correlation=correlation,
        initial=_by_entry(model, initial),
        initial_stderr=_by_entry(model, initial_errors),
        solutions=solutions,
        channels=tuple(map(model.label, model.channels)),
        t=samples.t,
        recording=np.repeat(np.arange(len(solutions)), [len(recording.t) for recording in data.recordings]),
        values=samples.values,
        fitted=fitted,
        relative=data.relative,
        cost=np.float64(best.cost),
        r_squared=1 - residual_squares / total_squares,
        notes=tuple(residual_notes(model, data, best, total_squares.sum())),
        converged=np.True_,
    )


def _errors_of_constants(
    model: OdeModel, best: ShootingOptimum, covariance: Float[np.ndarray, "constants constants"]
) -> tuple[Float[np.ndarray, " constants"], Float[np.ndarray, "constants constants"]]:
    """Their standard errors and correlations, from the `covariance` of θ by the delta method."""
    derivatives = model.constants_by_theta(best.theta)
    errors = np.sqrt(covariance.diagonal())
    signs = np.sign(derivatives)
    correlation = np.nan_to_num(covariance / np.outer(errors, errors)) * np.outer(signs, signs)
    np.fill_diagonal(correlation, 1.0)
    return errors * abs(derivatives), correlation


def _initial_states(
    model: OdeModel, best: ShootingOptimum, covariance: Float[np.ndarray, "variables variables"]
) -> tuple[Float[np.ndarray, "recordings state"], Float[np.ndarray, "recordings state"]]:
    """Each recording's first state and its standard errors. An entry that conditions fix has those of their θ."""
    count = len(model.names)
    given_by_theta = model.given_state(best.theta).by_theta
    given_variances = np.diagonal(given_by_theta @ covariance[:count, :count] @ given_by_theta.T)
    states = []
    errors = []
    for index, (segment, shot) in enumerate(zip(best.problem.segments, best.iterate.shots, strict=True)):
        if index in best.problem.joins:
            continue
        variances = np.empty(len(model.entries))
        variances[list(model.given)] = given_variances
        variances[segment.free] = covariance.diagonal()[segment.columns[count:]]
        states.append(shot.first)
        errors.append(np.sqrt(variances))
    return np.array(states), np.array(errors)


def _by_entry(model: OdeModel, table: Float[np.ndarray, "recordings state"]) -> dict[str, Any]:
    """By each entry's name: a number for one recording, or an array for several."""
    columns = table.T if len(table) > 1 else table[0]
    return dict(zip(map(model.label, model.entries), columns, strict=True))


def _solution(best: ShootingOptimum, recording: int) -> OdeSolution:
    pairs = zip(best.problem.segments, best.iterate.shots, strict=True)
    parts = [shot.solution for segment, shot in pairs if segment.recording == recording and shot.solution is not None]
    return joined(parts, best.jump)


def _total_squares(data: MeasuredData) -> Float[np.ndarray, " channels"]:
    """The weighted sum of squares that a constant would leave of each channel."""
    samples = data.joined()
    weights = np.isfinite(samples.values) / samples.sigma**2
    levels = np.nan_to_num(np.log(abs(samples.values)) if data.relative else samples.values)
    return np.sum(weights * (levels - np.average(levels, axis=0, weights=weights)) ** 2, axis=0)
