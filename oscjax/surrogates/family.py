"""An initial-value problem with ranges of parameters, read from a user's arguments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Parameters
from oscjax.core.checks import finite_range
from oscjax.core.records import Record, static
from oscjax.equations.analysis.complex_unknowns import with_real_unknowns
from oscjax.equations.analysis.forms import Form, as_problem, form_of, require_parameters_used
from oscjax.equations.analysis.screening import require_understood
from oscjax.equations.analysis.structure import initial_point, require_ode_conditions
from oscjax.equations.analysis.system import System, system_of
from oscjax.equations.problem import Problem
from oscjax.equations.settling import settled

# A network's inputs are the state and the ranged parameters. A few thousand members cannot cover many more of them.
MAX_RANGES = 12
MAX_STATE = 12


class Family(Record):
    """The equations of all members.

    Attributes:
        system: Those of the central member.
        ranges: The low and the high end of each ranged parameter.
        names: The ranged parameters.
        used_params: The indices of those that the equations use. The others enter through the initial values alone.
    """

    system: System
    ranges: Float[AnyArray, "params 2"]
    names: tuple[str, ...] = static()
    used_params: tuple[int, ...] = static()

    def member(self, params: Float[AnyArray, " params"]) -> System:
        """The equations for one value of each ranged parameter."""
        values = {name: params[index] for index, name in enumerate(self.names)}
        return self.system.replace(params=self.system.params | values)

    def params_at(self, fractions: Float[AnyArray, "members params"]) -> Float[AnyArray, "members params"]:
        """The parameters at these fractions of their ranges."""
        low = self.ranges[None, :, 0]
        high = self.ranges[None, :, 1]
        return low + (high - low) * fractions


def family_of(
    equation: Any, conditions: Any, domain: Mapping[str, Any] | None, params: Parameters | None
) -> tuple[Problem, Form, Family]:
    """Reads the verb's arguments, where a pair among `params` is a range. The problem is the central member."""
    given = dict(equation.params) if isinstance(equation, Problem) else {}
    given.update(params or {})
    ranges = _ranges_among(given)
    centres = {name: (low + high) / 2 for name, (low, high) in ranges.items()}
    problem = with_real_unknowns(settled(as_problem(equation, conditions, domain, given | centres)))
    if len(problem.axes) > 1:
        raise ValueError("A surrogate is for ordinary differential equations, with one axis.")

    form = form_of(problem)
    require_understood(form)
    require_ode_conditions(form, problem.unknowns)
    for name in ranges:
        if name not in form.params:
            raise ValueError(f"{name} has a range, but neither the equation nor the conditions use it.")
    require_parameters_used(problem)
    _require_fixed_initial_point(problem, form, ranges)

    system = system_of(form)
    if sum(system.orders) > MAX_STATE:
        raise ValueError(f"The orders of the equations add up to {sum(system.orders)}; the limit is {MAX_STATE}.")
    in_equations = _params_in_equations(system)
    family = Family(
        system=system,
        ranges=np.array(list(ranges.values())),
        names=tuple(ranges),
        used_params=tuple(index for index, name in enumerate(ranges) if name in in_equations),
    )
    return problem, form, family


def _ranges_among(params: Parameters) -> dict[str, tuple[float, float]]:
    pairs = {name: value for name, value in params.items() if np.shape(value) == (2,)}
    if not 1 <= len(pairs) <= MAX_RANGES:
        raise ValueError(
            f"A family has from 1 to {MAX_RANGES} parameters with a range (low, high), but this one has {len(pairs)}. "
            "For a single solution, use solve."
        )
    return {name: finite_range(name, pair, may_be_point=True) for name, pair in pairs.items()}


def _require_fixed_initial_point(problem: Problem, form: Form, ranges: Mapping[str, tuple[float, float]]) -> None:
    """Refuses boundary conditions, and an initial time that differs between the central and the lowest member."""
    lows = {name: low for name, (low, _) in ranges.items()}
    lowest = form_of(problem.replace(params={**problem.params, **lows}))
    if initial_point(form) is None or initial_point(lowest) != initial_point(form):
        raise ValueError("A surrogate is for initial-value problems: give all conditions at one fixed point.")


def _params_in_equations(system: System) -> set[str]:
    """The parameters from which some residual is computed."""
    first = 1 + len(system.jet_indices)  # The program takes the axis, the terms, and then the parameters by name.
    names = sorted(system.params)
    arguments = frozenset[int]().union(*system.program.dependencies(first + len(names)))
    return {name for argument, name in enumerate(names, start=first) if argument in arguments}
