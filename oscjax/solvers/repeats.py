"""A short cut for a smooth initial-value problem in text, which is solved again and again with new parameters.

Stating and analysing a problem takes several times as long as a short march. None of that depends on the values of the
parameters, so it is done once. Anything unusual is left to the long way, which also has all the messages.
"""

import functools
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from oscjax.core import precision
from oscjax.core.compiling import MAX_COMPILED_VARIANTS
from oscjax.equations.analysis.explicit_form import is_smooth_and_explicit
from oscjax.equations.analysis.forms import form_of, require_parameters_used
from oscjax.equations.analysis.screening import require_understood
from oscjax.equations.analysis.structure import initial_point, require_ode_conditions
from oscjax.equations.analysis.system import system_of
from oscjax.equations.problem import Problem
from oscjax.equations.settling import settled, understood_equation
from oscjax.equations.text import Relations
from oscjax.solvers.ivp.explicit.host import Marcher, marcher_of, solve_explicitly
from oscjax.solvers.ivp.statement import state_function
from oscjax.solvers.ode.solution import OdeSolution


class Prepared(NamedTuple):
    """All that the explicit path needs of a problem but the values of its parameters."""

    marcher: Marcher
    start: float
    domain: tuple[float, float]
    labels: dict[str, Any]


class Repeat(NamedTuple):
    """A prepared problem, and the values of its marcher's `names`."""

    prepared: Prepared
    values: list[float]

    def solved(self, tol: float) -> OdeSolution | None:
        """As for `solve_explicitly`."""
        marcher, start, domain, labels = self.prepared
        with jax.enable_x64(True):
            return solve_explicitly(marcher, self.values, start, domain, tol, None, labels)


def as_repeat(equation: Any, conditions: Any, domain: Any, params: Any) -> Repeat | None:
    """The problem that `solve`'s arguments state, if the short cut is open to it."""
    if precision.tracing() or not isinstance(params, dict | None):
        return None
    params = params or {}
    unknowns = None
    if isinstance(equation, Problem) and conditions is None and domain is None:
        problem = equation
        if problem.is_hybrid or not all(isinstance(part, Relations) for part in (problem.equation, problem.conditions)):
            return None
        equation, conditions, domain = problem.equation.text, problem.conditions.text, problem.domain  # type: ignore[attr-defined]
        params = {**problem.params, **params}
        unknowns = tuple(zip(problem.unknowns, problem.shapes, strict=True))
    if not (type(equation) is str and type(conditions) is str and isinstance(domain, Mapping) and len(domain) == 1):
        return None
    ((axis, ends),) = domain.items()
    if not (isinstance(ends, tuple | list) and all(map(_is_plain_number, (*ends, *params.values())))):
        return None
    prepared = _prepared(equation, conditions, axis, tuple(ends), tuple(params), unknowns)
    return prepared and Repeat(prepared, [params[name] for name in prepared.marcher.names])


def _is_plain_number(value: Any) -> bool:
    return isinstance(value, float | numbers.Real) and math.isfinite(value)


@functools.lru_cache(maxsize=MAX_COMPILED_VARIANTS)
def _prepared(
    equation: str,
    conditions: str,
    axis: str,
    ends: tuple[float, ...],
    names: tuple[str, ...],
    unknowns: tuple[tuple[str, tuple[int, ...]], ...] | None,
) -> Prepared | None:
    with precision.float64(host=True):
        try:
            shapes = None if unknowns is None else dict(unknowns)
            problem = settled(Problem(equation, conditions, {axis: ends}, dict.fromkeys(names, 1.0), shapes))
            if problem.equation.movable or problem.conditions.movable:  # type: ignore[attr-defined]
                return None
            require_parameters_used(problem)
            form = form_of(problem, arrays=True)
            require_ode_conditions(form, problem.unknowns)
            require_understood(form)
        except ValueError:
            return None
        start = initial_point(form)
        system = system_of(form)
        if start is None or not is_smooth_and_explicit(system):
            return None
        marcher = marcher_of(system, state_function(form, None))
        on_host = jax.device_put(marcher.arrays, jax.devices(precision.float64_platform(host=True))[0])
    labels = {
        "inputs": problem.axes,
        "names": problem.entry_names,
        "orders": system.orders,
        "equation": understood_equation(problem),
    }
    return Prepared(marcher._replace(arrays=on_host), start, problem.domain[axis], labels)
