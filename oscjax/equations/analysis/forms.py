"""A problem as algebra: which derivatives it uses and where, and its residuals as functions of their values.

Solvers that represent a solution by its values or coefficients work on this form, whether text or Python gave it.
It takes two runs of the problem's functions: one finds the `terms`, and the next traces the `relations`.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import Parameters
from oscjax.core.errors import NonstandardForm
from oscjax.equations.analysis.array_unknowns import with_scalar_unknowns, with_shapes
from oscjax.equations.analysis.calls import parameters_read
from oscjax.equations.analysis.closures import with_views
from oscjax.equations.analysis.code import MAX_CACHED_ANALYSES
from oscjax.equations.analysis.continuity import require_checkable, require_continuous
from oscjax.equations.analysis.deltas import deltas_in
from oscjax.equations.analysis.geometry import region_of
from oscjax.equations.analysis.homogeneity import is_solved_by_zero
from oscjax.equations.analysis.relations import Relation, Signature, relation_of, signature_of
from oscjax.equations.analysis.terms import (
    ARRAY_ADVICE,
    Observation,
    Orders,
    Term,
    observe,
    region_for_conditions,
    require_fixed_places,
    require_local,
)
from oscjax.equations.dirac import NO_VALUES
from oscjax.equations.formulas import no_value
from oscjax.equations.problem import (
    ONLY_REAL,
    Problem,
    Statements,
    complex_names,
    require_known_parameters,
    require_not_hybrid,
)
from oscjax.equations.text import Relations, names_in

__all__ = ["Form", "Relation", "Term", "as_problem", "form_of", "parameters_of", "require_parameters_used", "values_of"]

T = TypeVar("T")

# What a table that JAX has rounded (see `closures`) may raise: in our trace or in lowering, in an operation that wants
# equal dtypes, or in a compiled program.
_SIGNS_OF_ROUNDING = (ValueError, TypeError, jax.errors.JaxRuntimeError)


class Form(NamedTuple):
    """`orders[u][i]` is the highest order along axis i of unknown u in the equations. `params` holds those in use.

    `shapes` are those of the unknowns if any is an array, and otherwise empty.
    """

    equation: Relation
    conditions: Relation
    orders: tuple[Orders, ...]
    params: dict[str, Any]
    shapes: tuple[tuple[int, ...], ...] = ()

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many entries each unknown has."""
        return tuple(map(math.prod, self.shapes)) or (1,) * len(self.orders)


def as_problem(
    equation: Statements | Problem,
    conditions: Statements | None,
    domain: Mapping[str, Sequence[float]] | None,
    params: Parameters | None,
    *,
    arrays: bool = False,
    hybrid: Mapping[str, Any] | None = None,
    region: Any = None,
) -> Problem:
    """The problem that a verb's arguments state. Beside a `Problem`, the other arguments override its own.

    Each entry of an array unknown becomes an unknown of its own, unless an ODE's solver asks for the `arrays`. A verb
    that takes events and a history passes them in `hybrid`, with None for those not given. Any other refuses them.
    """
    new_names = []
    if isinstance(equation, Problem):
        given = {
            "conditions": conditions,
            "domain": domain,
            "params": {**equation.params, **params} if params else None,
            "region": region,
            **(hybrid or {}),
        }
        changes = {name: value for name, value in given.items() if value is not None}
        problem = equation.replace(**changes) if changes else equation
        new_names = [name for name in params or () if name not in equation.params]
    else:
        problem = Problem(equation, conditions, domain, params, region=region, **(hybrid or {}))
    if hybrid is None:
        require_not_hybrid(problem)
    problem = _with_exact_tables(with_shapes, problem)
    if new_names:
        require_known_parameters(new_names, parameters_of(problem))
    return problem if arrays and len(problem.axes) == 1 else with_scalar_unknowns(problem)


def require_parameters_used(problem: Problem, *, guess: Any = None, trial: Any = None) -> None:
    """Raises `ValueError` for a parameter that neither `problem` nor a `guess` or `trial` solution reads."""
    if not problem.params:
        return
    used = list(parameters_of(problem))
    if problem.params.keys() <= set(used):
        return
    formulas = [part for part in jax.tree.leaves([guess, trial]) if isinstance(part, str)]
    used += sorted(names_in(*formulas) & problem.params.keys())
    if callable(trial):  # It takes the same arguments as an equation.
        used += parameters_of(problem.replace(equation=trial))
    require_known_parameters(problem.params, used)


def parameters_of(problem: Problem) -> tuple[str, ...]:
    """The parameters that the equations, the conditions and then the region use, with a value or without."""
    if problem.is_hybrid:
        return parameters_read(problem)
    if problem.region is not None:
        return tuple(dict.fromkeys((*parameters_of(problem.replace(region=None)), *region_of(problem).params)))
    if isinstance(problem.equation, Relations) and isinstance(problem.conditions, Relations):
        return tuple(dict.fromkeys(problem.equation.parameters + problem.conditions.parameters))
    return _with_exact_tables(_observed_parameters, problem)


def _observed_parameters(problem: Problem) -> tuple[str, ...]:
    return _parameters_read(observe(problem, conditions=False), observe(problem, conditions=True))


def form_of(problem: Problem, *, arrays: bool = False, deltas: bool = False, infinite: bool = False) -> Form:
    """Analyses `problem`, in the present precision. Raises `ValueError` if it is badly stated.

    Whether the conditions are enough is for each solver to say. So is whether it can take `arrays` as unknowns, an
    `infinite` domain, and `deltas` in the programs, which it must then take out with `analysis.deltas`.
    """
    if not infinite:
        require_finite_domain(problem)
    require_not_hybrid(problem)
    if problem.has_arrays and not arrays:
        raise ValueError("This method takes no arrays as unknowns. Make each entry an unknown, or use solve.")
    form = _form_of(problem)
    if not deltas:
        require_no_deltas(form)
    return form


def require_no_deltas(form: Form) -> None:
    """Raises `ValueError` if the equations or the conditions hold a delta function."""
    if deltas_in(form.equation.program.code) or deltas_in(form.conditions.program.code):
        raise NonstandardForm(NO_VALUES)


def _form_of(problem: Problem) -> Form:
    if names := complex_names(problem.params):
        raise ValueError(f"{min(names)} is complex. {ONLY_REAL}")
    equation = problem.equation
    conditions = problem.conditions
    if not (isinstance(equation, Relations) and isinstance(conditions, Relations)):
        return _with_exact_tables(_analyse, problem)
    if equation.movable or conditions.movable or conditions.on_boundary or problem.has_arrays:
        return _analyse(problem)
    shapes = tuple((name, getattr(value, "shape", ())) for name, value in problem.params.items())
    form = _text_form(equation, conditions, tuple(problem.domain.items()), shapes, problem.unknowns, precision.x64())
    return form._replace(params={name: problem.params[name] for name in form.params})


def form_as_stated(problem: Problem) -> Form:
    """For scalar unknowns: the same with all that `standard_form` can restate, and with any infinite ends."""
    return _with_exact_tables(functools.partial(_analyse, as_stated=True), problem)


def require_finite_domain(problem: Problem) -> None:
    """For a method that takes no other."""
    if problem.is_infinite:
        raise ValueError(
            "This method takes no infinite domain: only eigen does, and solve with its default method. "
            "Take a distant end, and vary it."
        )


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def _text_form(
    equation: Relations,
    conditions: Relations,
    domain: tuple[tuple[str, tuple[float, float]], ...],
    parameter_shapes: tuple[tuple[str, tuple[int, ...]], ...],
    unknowns: tuple[str, ...],
    x64: bool,
) -> Form:
    """The form that text has whatever the values of its parameters. `x64` only keys the cache."""
    params = {name: np.ones(shape) for name, shape in parameter_shapes}
    return _analyse(Problem(equation, conditions, dict(domain), params, unknowns))


def _with_exact_tables(analysis: Callable[[Problem], T], problem: Problem) -> T:
    """An analysis of Python functions, tried again with views of their tables. Any other error comes up again."""
    try:
        return analysis(problem)
    except _SIGNS_OF_ROUNDING:
        functions = {"equation": problem.equation, "conditions": problem.conditions}
        copies = {name: with_views(held) for name, held in functions.items() if not isinstance(held, Relations)}
    return analysis(problem.replace(**copies))


def _analyse(problem: Problem, as_stated: bool = False) -> Form:
    in_equations = observe(problem, conditions=False)
    require_local(problem, in_equations, or_fixed=as_stated)
    in_conditions = observe(problem, conditions=True)
    params = values_of(_parameters_read(in_equations, in_conditions), problem)
    require_fixed_places(problem, in_conditions)

    signature = signature_of(problem, in_equations, params)
    equation = _relation(problem.equation, signature)
    signature = signature._replace(is_conditions=True, uses=in_conditions.uses, region=region_for_conditions(problem))
    conditions = _relation(problem.conditions, signature)
    _require_one_equation_each(problem, equation)
    orders = _highest_orders(equation, problem.unknowns)
    _require_an_unknown_in_each("Equation", equation)
    _require_an_unknown_in_each("Condition", conditions)
    if problem.is_infinite and not np.isfinite(conditions.program.numbers).all():
        raise ValueError(
            "A condition at infinity can hold the unknowns and their derivatives, but not the axis itself. For the "
            "limit of a product such as x*y, make that product an unknown."
        )
    for relation, observation in ((equation, in_equations), (conditions, in_conditions)):
        if any(use.higher for use in observation.uses):
            require_checkable(relation.program, len(problem.axes))
        if relation is conditions or not as_stated:
            require_continuous(relation.program, problem.domain, len(relation.terms), params)
    return Form(equation, conditions, orders, params, problem.shapes if problem.has_arrays else ())


def _parameters_read(equations: Observation, conditions: Observation) -> tuple[str, ...]:
    return tuple(dict.fromkeys(equations.parameters + conditions.parameters))


def values_of(names: Sequence[str], problem: Problem) -> dict[str, Any]:
    """The parameters of these names. Raises `ValueError` for one that has no value."""
    missing = [name for name in names if name not in problem.params]
    if missing:
        message = f"{' '.join(map(no_value, missing))} Give values in params."
        if len(missing) == 1 and not problem.is_hybrid and is_solved_by_zero(problem):
            message += f" To find the values of {missing[0]} that allow a solution other than zero, use eigen."
        raise ValueError(message)
    return {name: problem.params[name] for name in names}


_text_relation = functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)(relation_of)


def _relation(function: Callable[..., Any], signature: Signature) -> Relation:
    """Text is traced once. A Python function is traced each time, since what it closes over may have changed."""
    if isinstance(function, Relations):
        return _text_relation(function, signature)
    return relation_of(function, signature)


def _require_one_equation_each(problem: Problem, equation: Relation) -> None:
    if equation.size == sum(map(math.prod, problem.shapes)):
        return
    shapes = zip(problem.unknowns, problem.shapes, strict=True)
    unknowns = ", ".join(f"{name} of shape {shape}" if shape else name for name, shape in shapes)
    may_mean_arrays = equation.size > len(problem.unknowns) and not isinstance(problem.equation, Relations)
    advice = f" {ARRAY_ADVICE}" if may_mean_arrays else ""
    raise ValueError(
        f"There must be one equation for each unknown, but there are {equation.size} for {unknowns}.{advice}"
    )


def _highest_orders(equation: Relation, unknowns: Sequence[str]) -> tuple[Orders, ...]:
    highest = []
    for index, name in enumerate(unknowns):
        orders = [term.orders for term in equation.terms if term.unknown == index]
        if not orders:
            raise ValueError(f"The equation does not use the unknown {name}.")
        highest.append(tuple(np.max(orders, axis=0).tolist()))
    return tuple(highest)


def _require_an_unknown_in_each(what: str, relation: Relation) -> None:
    for number, terms in enumerate(relation.uses, start=1):
        if not terms:
            raise ValueError(f"{what} {number} does not involve any unknown.")
