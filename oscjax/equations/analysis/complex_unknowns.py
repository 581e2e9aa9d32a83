"""A complex problem as a real one, whose unknowns are the real and the imaginary parts."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.core.arrays import AnyArray, Parameters, Scalar
from oscjax.core.complex_values import joined, part_names, real_columns, real_leaves
from oscjax.core.measurements import inexact_array
from oscjax.equations.analysis.calls import has_complex_equation
from oscjax.equations.analysis.relations import terms_read
from oscjax.equations.analysis.terms import Orders, Term, observe
from oscjax.equations.derivatives import Field, Stub, d
from oscjax.equations.events import rewritten
from oscjax.equations.problem import Problem, RecordedParams, complex_names
from oscjax.equations.text import Relations
from oscjax.equations.vocabulary import IMAGINARY_UNITS

IN_PARTS = "Here a complex unknown u is two, u_real and u_imag, and so is each complex equation and condition."


def with_real_unknowns(problem: Problem) -> Problem:
    """The same problem with u_real and u_imag for each complex unknown u, and likewise for its parameters.

    Each complex equation or condition becomes two. A problem that is real is returned as it is.

    >>> cavity = Problem("a' = g*x*a; x'' + x = abs(a)^2", "", {"t": (0, 1)}, {"g": 2j})
    >>> with_real_unknowns(cavity).unknowns
    ('a_real', 'a_imag', 'x')
    """
    if not (complex_names(problem.params) or _has_complex_residual(problem)):
        return problem
    return _in_parts(problem, _complex_unknowns(problem), real_leaves)


def part_columns(stated: Problem, real: Problem) -> tuple[tuple[int, ...], ...]:
    """For each entry of the `stated` unknowns, those of the `real` ones that hold it: two, or one if it is real."""
    columns: list[tuple[int, ...]] = []
    first = 0
    for name, shape in zip(stated.unknowns, stated.shapes, strict=True):
        size = math.prod(shape)
        parts = 1 if name in real.unknowns else 2
        columns += [tuple(range(first + entry, first + parts * size, size)) for entry in range(size)]
        first += parts * size
    return tuple(columns)


def values_of_parts(
    values: Inexact[np.ndarray, "*points entries"], stated: Problem, real: Problem, what: str
) -> Float[np.ndarray, "*points parts"]:
    """Values of the `stated` unknowns, which a message calls `what`, as values of the `real` ones."""
    parts = np.zeros((*values.shape[:-1], len(real.entry_names)))
    for name, own, entry in zip(
        stated.entry_names, part_columns(stated, real), np.moveaxis(values, -1, 0), strict=True
    ):
        if len(own) == 1 and entry.imag.any():
            raise ValueError(f"{what} is complex for {name}, which the equations and conditions leave real.")
        parts[..., own] = np.stack([entry.real, entry.imag][: len(own)], axis=-1)
        parts[..., own] += np.where(np.isnan(entry), np.nan, 0)[..., None]  # A gap is one in both parts.
    return parts


def samples_of_parts(values: Any, stated: Problem, real: Problem, what: str) -> Any:
    """The same for samples, by name or with the last axis that a solution's values have."""
    if isinstance(values, Mapping):
        is_whole = [name in stated.unknowns and name not in real.unknowns for name in values]
        pairs = zip(values.items(), is_whole, strict=True)
        return real_columns({name: inexact_array(own, what) + 0j if flag else own for (name, own), flag in pairs})
    array = inexact_array(values, what)
    entries = array[..., None] if len(stated.entry_names) == 1 else array
    if entries.shape[-1:] != (len(stated.entry_names),):
        raise ValueError(f"The values in {what} need a last axis for {', '.join(stated.unknowns)}, or names.")
    return values_of_parts(entries, stated, real, what)


def real_parameters(params: Parameters) -> dict[str, Any]:
    """A complex parameter k keeps its real part under its own name, beside imag(k)."""
    reals = dict(params)
    for name in complex_names(params):
        reals[name] = params[name].real
        reals[imaginary_part(name)] = params[name].imag
    return reals


def imaginary_part(name: str) -> str:
    """The name of the real parameter that holds the imaginary part of a complex one."""
    return f"imag({name})"


def whole_parameters(reals: Parameters, names: Collection[str]) -> RecordedParams:
    """The reverse of `real_parameters`, for the complex parameters of these `names`."""

    def whole(name: str) -> AnyArray:
        return joined(reals[name], reals[imaginary_part(name)]) if name in names else reals[name]

    return RecordedParams(reals, whole)


def _has_complex_residual(problem: Problem) -> bool:
    """Without a complex parameter, only a Python function can have one."""
    roles = {False: problem.equation, True: problem.conditions}
    in_python = [is_conditions for is_conditions, function in roles.items() if not isinstance(function, Relations)]
    if problem.history and False in in_python:  # Its delays may be traced, and `observe` needs their values.
        return has_complex_equation(problem)
    return any(any(observe(problem, conditions=is_conditions).are_complex) for is_conditions in in_python)


# ---- Which unknowns are complex


def _complex_unknowns(problem: Problem) -> frozenset[str]:
    """As few as may be, so that a real one can still be compared with a number, and is solved for only once.

    An unknown is complex if its equation is, or if a complex condition reads no other complex unknown.
    """
    names = problem.unknowns
    owners, readers = _unknowns_by_residual(problem)
    found = frozenset[str]()
    while True:
        whole = _in_parts(problem, found, lambda residuals: residuals)
        equations = observe(whole, conditions=False).are_complex
        conditions = observe(whole, conditions=True).are_complex
        new = {name for owned, flag in zip(owners, equations, strict=True) if flag for name in owned} - found
        if not new:
            unexplained = (read for read, flag in zip(readers, conditions, strict=True) if flag and not read & found)
            new = set().union(*unexplained)
        if not new or len(found) == len(names):
            return found
        found |= new


def _unknowns_by_residual(problem: Problem) -> tuple[list[frozenset[str]], list[frozenset[str]]]:
    """The unknowns that each equation determines, and those that each condition reads."""
    observations = [observe(problem, conditions=is_conditions) for is_conditions in (False, True)]
    if len(problem.unknowns) == 1:
        equations, conditions = ([frozenset(problem.unknowns)] * len(seen.shapes) for seen in observations)
        return equations, conditions

    def names_of(terms: Sequence[Term]) -> frozenset[str]:
        return frozenset(problem.unknowns[term.unknown] for term in terms)

    in_equations = terms_read(problem, observations[0], conditions=False)
    readers = [names_of(terms) for terms in terms_read(problem, observations[1], conditions=True)]
    if len(in_equations) != len(problem.unknowns):  # Some come together in one array.
        return [names_of(terms) for terms in in_equations], readers
    return [frozenset([problem.unknowns[unknown]]) for unknown in _transversal(in_equations)], readers


def _transversal(equations: Sequence[Sequence[Term]]) -> list[int]:
    """An unknown for each equation, such that the orders of their derivatives there have the highest sum.

    This is the highest-value transversal of the signature matrix (Pryce, BIT 41, 2001).
    """
    from scipy.optimize import linear_sum_assignment

    count = len(equations)
    highest_order = max((sum(term.orders) for terms in equations for term in terms), default=0)
    signature = np.full((count, count), -1 - count * highest_order)  # An absent unknown outweighs all the others.
    for row, terms in enumerate(equations):
        for term in terms:
            signature[row, term.unknown] = max(signature[row, term.unknown], sum(term.orders))
    return linear_sum_assignment(signature, maximize=True)[1].tolist()


# ---- The problem for the parts


def _in_parts(problem: Problem, complex_unknowns: Collection[str], finished: Callable[[Any], Any]) -> Problem:
    """The problem with two real unknowns for each of these. Its residuals go through `finished`."""
    shapes = {}
    for name, shape in zip(problem.unknowns, problem.shapes, strict=True):
        shapes.update(dict.fromkeys(part_names(name) if name in complex_unknowns else [name], shape))
    # As a constant, the unit has no real part to be multiplied out.
    units = {name for name in IMAGINARY_UNITS if isinstance(value := problem.params.get(name), complex) and value == 1j}
    params = {name: value for name, value in problem.params.items() if name not in units}
    names = complex_names(params)

    def stated_parameters(reals: Parameters) -> RecordedParams:
        whole = whole_parameters(reals, names)
        return RecordedParams([*whole, *units], lambda name: 1j if name in units else whole[name])

    def as_stated(function: Callable[..., Any], *args: Any) -> Any:
        parts = iter(args[: len(shapes)])
        fields = [
            _complex_field(next(parts), next(parts)) if name in complex_unknowns else next(parts)
            for name in problem.unknowns
        ]
        return function(*fields, *args[len(shapes) : -1], stated_parameters(args[-1]))

    def of_parts(function: Callable[..., Any], *args: Any) -> Any:
        return finished(as_stated(function, *args))

    def of_event(function: Callable[..., Any], *args: Any) -> Any:
        return _named_parts(as_stated(function, *args), complex_unknowns)

    past = problem.history
    return problem.replace(
        equation=functools.partial(of_parts, problem.equation),
        conditions=functools.partial(of_parts, problem.conditions),
        params=real_parameters(params),
        unknowns=shapes,
        events=[rewritten(event, lambda function: functools.partial(of_event, function)) for event in problem.events],
        history=past and (lambda t, p: _named_parts(past(t, stated_parameters(p)), complex_unknowns)),
    )


def _named_parts(values: Any, complex_unknowns: Collection[str]) -> Any:
    """Values by the names of unknowns, which may have primes, as those of their parts. Anything else stays."""
    if not isinstance(values, Mapping):
        return values
    parts: dict[str, Any] = {}
    for name, value in values.items():
        unknown = name.rstrip("'")
        if unknown in complex_unknowns:
            real, imag = (part + name.removeprefix(unknown) for part in part_names(unknown))
            parts |= {real: value.real, imag: value.imag}
        else:
            parts[name] = value
    return parts


def _complex_field(real: Field, imag: Field) -> Stub:
    def derivative(orders: Orders, point: tuple[Scalar, ...]) -> AnyArray:
        axes = [axis for axis, order in zip(real.inputs, orders, strict=True) for _ in range(order)]
        return joined(d(real, *axes)(*point), d(imag, *axes)(*point))

    if isinstance(real, Stub):
        return dataclasses.replace(real, function=derivative)
    return Stub(derivative, real.inputs, real.orders)
