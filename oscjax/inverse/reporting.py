"""An optimum as an `Identified`, in the constants that the equation has and not in their reciprocals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from oscjax.inverse.bands import solution_variances
from oscjax.inverse.flow import joined
from oscjax.inverse.forecast import kept_equation
from oscjax.inverse.functions.ansatz import Ansatz
from oscjax.inverse.functions.training import learnt_functions
from oscjax.inverse.inputs import InputSignals
from oscjax.inverse.measured_data import MeasuredData
from oscjax.inverse.notes import anchor_notes, residual_notes
from oscjax.inverse.ode_model import OdeModel
from oscjax.inverse.optimum import ShootingOptimum
from oscjax.inverse.record_fields import record_fields
from oscjax.inverse.result import Identified
from oscjax.solvers import OdeSolution


def result_of(
    model: OdeModel, data: MeasuredData, signals: InputSignals, best: ShootingOptimum, ansatzes: Mapping[str, Ansatz]
) -> Identified:
    """The result, marked as converged. `signals` are any recording's inputs, and `ansatzes` the unknown functions."""
    covariance = best.errors.matrix
    count = len(model.names)
    errors, correlation = _errors_of_constants(model, best, covariance[:count, :count])
    initial, initial_errors = _initial_states(model, best, covariance)

    solutions = tuple(_solution(best, recording) for recording in range(len(data.recordings)))
    known = {name: value for name, value in model.problem.params.items() if name not in model.drives.labels}
    freedom = data.value_count - model.variable_count(len(data.recordings))
    fields = record_fields(model, data, best.iterate.shots, solutions, initial, initial_errors)
    dof = np.float64(np.inf if data.has_error_bars else freedom)
    functions = learnt_functions(ansatzes, best, dof) if ansatzes else {}

    def without_weights(by_name: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_name.items() if name not in functions}

    return Identified(
        inputs=model.problem.axes,
        equation=kept_equation(model.problem),
        names=tuple(name for name in model.layout.names if name not in functions),
        params=without_weights(known | model.params_of(best.theta)),
        stderr=without_weights(model.layout.split(errors)),
        correlation=correlation[np.ix_(~model.is_weight, ~model.is_weight)],
        functions=functions,
        dof=dof,
        input_names=tuple(signals.holds),
        holds=tuple(signals.holds.values()),
        variances=solution_variances(best, solutions),
        **fields,
        notes=(*anchor_notes(functions), *residual_notes(model, data, best, data.total_squares.sum())),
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


def _solution(best: ShootingOptimum, recording: int) -> OdeSolution:
    pairs = zip(best.problem.segments, best.iterate.shots, strict=True)
    integrator = best.problem.shooter.integrator
    parts = [integrator.solution(shot.stretch) for segment, shot in pairs if segment.recording == recording]
    return joined(parts, best.jump)
