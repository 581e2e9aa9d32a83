"""An ODE's true solution from any state, by the solver that `solve` uses."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.equations.analysis.forms import Form, form_of
from oscjax.equations.analysis.system import System, system_of
from oscjax.equations.derivatives import d
from oscjax.equations.problem import Problem
from oscjax.inverse.ode_model import Quantity, Times, state_entries
from oscjax.solvers import OdeSolution, solve_initial

TOLERANCE = 1e-9  # Far below any noise, and low enough for differences of solutions to give derivatives.
_STATE = "initial state"  # The parameter that holds it. No equation can use this name.


@dataclasses.dataclass(frozen=True)
class Flow:
    """An equation whose whole initial state is a parameter, so that a new state is neither traced nor compiled.

    `max_steps` limits each solution, or is None for the solver's own limit.
    """

    problem: Problem
    form: Form
    system: System
    max_steps: int | None

    def __call__(
        self, constants: Mapping[str, Any], state: Float[np.ndarray, " state"], start: float, end: float
    ) -> tuple[OdeSolution, str | None]:
        """The solution from `state` at `start` towards `end`, as far as it goes, and why it falls short, if it does.

        Raises `ConvergenceError` if it goes nowhere.
        """
        (axis,) = self.problem.axes
        problem = self.problem.replace(conditions="", domain={axis: sorted((start, end))})
        params = {name: constants.get(name, value) for name, value in self.form.params.items()}
        form = self.form._replace(params=params | {_STATE: state})
        system = self.system.replace(params=self.system.params | dict(constants))
        return solve_initial(problem, form, system, start, TOLERANCE, None, self.max_steps)


def flow_of(problem: Problem, form: Form, max_steps: int | None) -> Flow:
    """For the equation of `problem`, whose analysis is `form`. Its own conditions play no part."""
    system = system_of(form)
    entries = state_entries(system.orders)

    def conditions(*arguments: Any) -> list[Any]:
        *unknowns, params = arguments
        derivatives = [d(unknowns[unknown], *problem.axes * order) for unknown, order in entries]
        return [derivative(0.0) - params[_STATE][index] for index, derivative in enumerate(derivatives)]

    # The conditions are stated at zero, which the domain must hold. The solver is told the true start.
    ((axis, (low, high)),) = problem.domain.items()
    with_state = problem.replace(
        conditions=conditions,
        domain={axis: (min(low, 0.0), max(high, 0.0))},
        params={**problem.params, _STATE: np.ones(len(entries))},
    )
    return Flow(problem, form_of(with_state), system, max_steps)


def sampled(solution: OdeSolution, quantities: Sequence[Quantity], t: Times) -> Float[np.ndarray, "points quantities"]:
    """The `quantities` at the times `t`, with NaN beyond the solution's end."""
    table = np.empty((len(t), len(quantities)))
    derivative = solution
    for order in range(1 + max(quantity.order for quantity in quantities)):
        if order > 0:
            derivative = derivative.derivative()
        columns = [index for index, quantity in enumerate(quantities) if quantity.order == order]
        if columns:
            values = derivative.evaluate(t[:, None]).reshape(len(t), len(solution.names))
            table[:, columns] = values[:, [quantities[index].unknown for index in columns]]
    table[t > solution.bounds[0, 1]] = np.nan
    return table


def joined(parts: Sequence[OdeSolution], jump: float = 0.0) -> OdeSolution:
    """Solutions over adjacent ranges as one. Its error counts the largest relative `jump` between them."""
    if len(parts) == 1:
        return parts[0]
    edges = np.concatenate([*(part.edges[: part.windows] for part in parts), parts[-1].edges[-1:]])
    terms = max(part.coefficients.shape[1] for part in parts)
    residuals = [part.residuals for part in parts if part.residuals is not None]  # The explicit march keeps none.
    return parts[0].replace(
        bounds=edges[None, [0, -1]],
        needs_x64=parts[0].needs_x64 or precision.beyond_float32(edges[0], edges[-1]),
        edges=edges,
        coefficients=np.concatenate([_padded_series(part, terms) for part in parts]),
        residuals=np.concatenate(residuals) if len(residuals) == len(parts) else None,
        error=np.float64(max(jump, *(part.error for part in parts))),
    )


def _padded_series(solution: OdeSolution, terms: int) -> Float[np.ndarray, "windows terms unknowns"]:
    series = solution.coefficients[: solution.windows]
    return np.pad(series, ((0, 0), (0, terms - series.shape[1]), (0, 0)))
