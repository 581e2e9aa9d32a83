"""Carrying a fitted solution past its record, by solving the equation from the state at either end."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import Parameters
from oscjax.core.errors import ConvergenceError
from oscjax.core.records import saveable
from oscjax.equations.analysis.forms import form_of
from oscjax.equations.functions import Binding
from oscjax.equations.problem import Problem
from oscjax.inverse.flow import Flow, flow_of, joined, sampled
from oscjax.inverse.ode_model import state_entries
from oscjax.inverse.statement import source_of, stated_problem
from oscjax.solvers import OdeSolution

_MAX_ERROR = 1e-6  # The solver's, beside the solution's size. Up to this it is small beside that of fitted constants.


@saveable
@dataclasses.dataclass(eq=False)
class PythonEquation:
    """An equation that was given as a function. That is no field, so `save` leaves it out and `load` gives None."""

    given: dataclasses.InitVar[Callable[..., Any] | None] = None

    def __post_init__(self, given: Callable[..., Any] | None) -> None:
        self.function = given

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PythonEquation) and self.function is other.function

    def __hash__(self) -> int:
        return id(self.function)


def kept_equation(problem: Problem) -> str | PythonEquation:
    """What a result keeps of the problem, in order to solve it again."""
    source = source_of(problem.equation)
    return source if isinstance(source, str) else PythonEquation(source)


def source_to_solve(equation: str | PythonEquation | None, need: str) -> str | Callable[..., Any]:
    """The text or the function that was kept. If there is none, the message begins with the `need` for it."""
    source = equation.function if isinstance(equation, PythonEquation) else equation
    if source is None:
        raise ValueError(
            f"{need} the equation, which this result does not hold: "
            "it was loaded from a file, and its equation was a Python function or the file is from oscjax 0.1.0. "
            "Use solve(equation, result.conditions(), domain, result.params)."
        )
    return source


def extended_solution(
    equation: str | PythonEquation | None,
    params: Parameters,
    functions: Mapping[str, Binding],
    solution: OdeSolution,
    low: float,
    high: float,
) -> OdeSolution:
    """`solution`, continued backwards to `low` and forwards to `high` where it does not reach them already."""
    (axis,) = solution.inputs
    start, end = map(float, solution.bounds[0])
    if start <= low and high <= end:
        return solution
    source = source_to_solve(equation, f"Values outside {axis} = {start:.10g} to {end:.10g} need")

    with precision.float64(host=True):
        problem = stated_problem(source, None, axis, params, (), solution.names, functions)
        problem = problem.replace(domain={axis: (start, end)})
        flow = flow_of(problem, form_of(problem), max_steps=None)
        parts = [solution]
        if low < start:
            parts.insert(0, _continuation(flow, solution, start, low))
        if high > end:
            parts.append(_continuation(flow, solution, end, high))
    return joined(parts)


def _continuation(flow: Flow, solution: OdeSolution, edge: float, target: float) -> OdeSolution:
    """The solution from one `edge` of the record to `target`."""
    (axis,) = solution.inputs
    (state,) = sampled(solution, state_entries(solution.orders), np.array([edge]))
    part, _ = flow({}, state, edge, target)
    reached = float(part.bounds[0, 1] if target > edge else part.bounds[0, 0])
    if reached != target:
        raise ConvergenceError(
            f"The fitted solution cannot be continued past {axis} = {reached:.10g}, so it has no value at "
            f"{target:.10g}: it becomes infinite or undefined there, or needs more steps than the solver's limit."
        )
    if not part.error <= _MAX_ERROR:
        raise ConvergenceError(
            f"The fitted solution cannot be followed as far as {axis} = {target:.10g}: small errors grow along it, as "
            f"in chaos or near a blow-up, to {min(float(part.error), 1):.0e} of its size. Ask for a nearer time."
        )
    return part
