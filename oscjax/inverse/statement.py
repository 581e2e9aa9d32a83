"""The `Problem` that `identify`'s arguments state, with each input as a parameter.

An input that the equation calls or differentiates, as in u(t) or u', is first read as an unknown. Its value and its
derivatives then become the parameters u, u' and so on.
"""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from oscjax.core.arrays import Parameters
from oscjax.core.checks import nearest
from oscjax.equations import text
from oscjax.equations.analysis.forms import as_problem, parameters_of
from oscjax.equations.analysis.terms import Orders, observe
from oscjax.equations.derivatives import Stub
from oscjax.equations.functions import Binding, WithFunctions, bound_text, require_free_names
from oscjax.equations.problem import ONLY_REAL, Problem
from oscjax.equations.vocabulary import IMAGINARY_UNITS

_ANY_DOMAIN = (0.0, 1.0)  # The data's takes its place.


def stated_problem(
    equation: Any,
    conditions: Any,
    axis: str | None,
    params: Parameters | None,
    inputs: Sequence[str],
    unknowns: Sequence[str] | None = None,
    functions: Mapping[str, Binding] | None = None,
) -> Problem:
    """The problem, in which the `inputs` are parameters whose values mean nothing, and the `functions` are bound."""
    if isinstance(equation, Problem):
        if len(equation.axes) > 1:
            raise ValueError('identify takes ordinary differential equations. For a PDE, use solve with method="pinn".')
        if axis not in (None, *equation.axes):
            raise ValueError(f"The problem's axis is {equation.axes[0]}, not {axis}.")
        problem = as_problem(_bound(equation, inputs, functions), conditions, None, params)
        axis = problem.axes[0]
        if not (inputs and isinstance(problem.equation, text.Relations)):
            return _without_unknown_inputs(problem, inputs)
        equation, params, unknowns = problem.equation.text, problem.params, problem.unknowns
        conditions = getattr(problem.conditions, "text", problem.conditions)

    axis = axis or "t"
    if isinstance(equation, list | tuple) and all(isinstance(line, str) for line in equation):
        equation = "; ".join(equation)
    if inputs and isinstance(equation, str):
        differentiated = text.unknowns_of(equation, (axis,), tuple(params or ()), tuple(functions or ()))
        equation, unknowns = _with_inputs_as_unknowns(equation, axis, differentiated, inputs, unknowns)
    if functions and isinstance(equation, str):
        unknowns = tuple(unknowns or text.unknowns_of(equation, (axis,), tuple(params or ()), tuple(functions)))
        values = (*(params or ()), *(name for name in inputs if name not in unknowns))
        require_free_names(list(functions), [*unknowns, axis, *values])
        equation, functions = bound_text(equation, unknowns, (axis,), values, functions), None
    problem = Problem(equation, conditions, {axis: _ANY_DOMAIN}, params, unknowns)
    return _without_unknown_inputs(_bound(problem, inputs, functions), inputs)


def require_real_text(problem: Problem, named: Collection[str]) -> None:
    """Refuses an imaginary unit, which would be estimated like any name without a value.

    A bare i may well be a constant, such as a current. So may any of the names that the user has `named` as one.
    """
    texts = [part for part in (source_of(problem.equation), source_of(problem.conditions)) if isinstance(part, str)]
    written = "; ".join(texts)
    for unit in set(IMAGINARY_UNITS) - {*named, *problem.params, *problem.unknowns, *problem.axes}:
        is_literal = re.search(rf"(?<![\w.])(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?{unit}\b", written)
        is_taken_apart = re.search(r"\b(real|imag|conj)\b", written) and re.search(rf"\b{unit}\b", written)
        if is_literal or is_taken_apart:
            raise ValueError(
                f"The text has the imaginary unit {unit}. {ONLY_REAL} If {unit} is a constant to estimate, rename it."
            )


def input_labels(problem: Problem, inputs: Sequence[str]) -> tuple[str, ...]:
    """The parameters that are `inputs` or their derivatives. Refuses an input that the equation does not read."""
    used = parameters_of(problem)
    labels = tuple(name for name in used if name.rstrip("'") in inputs)
    for name in inputs:
        if not any(label.rstrip("'") == name for label in labels):
            raise ValueError(f"The equation does not use the input {name!r}. {nearest(name, used) if used else ''}")
    if labels and set(labels) & set(observe(problem, conditions=True).parameters):
        raise ValueError("A condition cannot read an input. Write the input's value there as a number.")
    return labels


def source_of(equation: Callable[..., Any]) -> str | Callable[..., Any]:
    """The text of a stated problem's `equation`, or else a function from which `stated_problem` makes it again."""
    if isinstance(equation, functools.partial) and equation.func is _reading_inputs:
        inner = equation.keywords["function"]
        if isinstance(source := source_of(inner), str):
            return source.rsplit(";", equation.keywords["dummies"])[0]
        return functools.partial(equation, function=source)
    if isinstance(equation, WithFunctions):
        return source_of(equation.equation)
    return equation.text if isinstance(equation, text.Relations) else equation


def _bound(problem: Problem, inputs: Sequence[str], functions: Mapping[str, Binding] | None) -> Problem:
    if not functions:
        return problem
    require_free_names(list(functions), [*problem.unknowns, *problem.axes, *problem.params, *inputs])
    return problem.replace(equation=WithFunctions(problem.equation, functions))


def _with_inputs_as_unknowns(
    equation: str, axis: str, differentiated: Sequence[str], inputs: Sequence[str], unknowns: Sequence[str] | None
) -> tuple[str, tuple[str, ...]]:
    """The text and its unknowns, with each input that it calls or differentiates among them, and a dummy equation."""
    own = [name for name in unknowns or differentiated if name not in inputs]
    if not own:
        raise ValueError("Every name that the equation differentiates is an input, so it has no unknown.")

    def is_called(name: str) -> bool:
        return bool(re.search(rf"(?<![^\W\d]){re.escape(name)}\s*\(\s*{re.escape(axis)}\b", equation))

    fields = [name for name in inputs if name in differentiated or is_called(name)]
    return ";".join([equation, *(f"{name} = 0" for name in fields)]), (*own, *fields)


def _without_unknown_inputs(problem: Problem, inputs: Sequence[str]) -> Problem:
    """The same with each input that is one of its unknowns turned into parameters."""
    for name in inputs:
        if name in problem.params or name in problem.axes:
            raise ValueError(f"{name} is an input, so it cannot also be the axis or have a value in params.")
    fields = [name for name in problem.unknowns if name in inputs]
    if not fields:
        # With a value, a name such as e is the input and no mathematical constant.
        return problem.replace(params={**problem.params, **dict.fromkeys(inputs, 1.0)}) if inputs else problem
    _require_present_inputs(problem, fields)

    dummies = len(fields) if isinstance(source_of(problem.equation), str) else 0
    reading = functools.partial(_reading_inputs, unknowns=problem.unknowns, inputs=fields, axes=problem.axes)
    return Problem(
        functools.partial(reading, function=problem.equation, dummies=dummies),
        functools.partial(reading, function=problem.conditions, dummies=0),
        problem.domain,
        problem.params,
        [name for name in problem.unknowns if name not in fields],
    )


def _require_present_inputs(problem: Problem, fields: Sequence[str]) -> None:
    for use in observe(problem, conditions=False).uses:
        name = problem.unknowns[use.term.unknown]
        if name in fields and use.term.point != (None,):
            raise ValueError(f"identify reads the input {name} only at the present time. Shift its column to delay it.")
        if name in fields and use.higher:
            raise ValueError(f"The input {name} lies in a bracket that is differentiated. Write that derivative out.")


def _reading_inputs(
    *arguments: Any,
    function: Callable[..., Any],
    dummies: int,
    unknowns: Sequence[str],
    inputs: Sequence[str],
    axes: tuple[str, ...],
) -> Any:
    """Calls `function` of all `unknowns`, given those that are no `inputs`. Its last `dummies` results are dropped."""
    count = len(unknowns) - len(inputs)
    own = iter(arguments[:count])
    params: Mapping[str, Any] = arguments[-1]

    def value(name: str, orders: Orders, point: tuple[Any, ...]) -> Any:
        return params[name + "'" * orders[0]]

    def stub(name: str) -> Stub:
        return Stub(functools.partial(value, name), axes, (0,), getattr(arguments[0], "plain", False))

    residuals = function(*(stub(name) if name in inputs else next(own) for name in unknowns), *arguments[count:])
    return residuals[:-dummies] if dummies else residuals
