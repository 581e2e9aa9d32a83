"""The kind of a problem: whether it is linear, where its conditions lie, and whether they start it off in time."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from oscjax.core.errors import NonstandardForm
from oscjax.equations.analysis.code import MAX_CACHED_ANALYSES, Code, Operation, dependence
from oscjax.equations.analysis.forms import Form, Relation, Term
from oscjax.equations.analysis.primitives import Trait
from oscjax.equations.vocabulary import is_named_time

_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")


def is_linear(relation: Relation) -> bool:
    """Whether equations or conditions are plainly linear in the unknowns."""
    if not relation.terms:
        return True
    axes = len(relation.terms[0].orders)
    return relation.program.is_linear(frozenset(range(axes, axes + len(relation.terms))))


def conditions_needed(form: Form, axis: int = 0) -> int:
    """How many conditions fix a solution along `axis`: one for each order of each entry of an unknown."""
    return sum(orders[axis] * size for orders, size in zip(form.orders, form.sizes, strict=True))


def uses_whole_state(form: Form) -> bool:
    """For initial values: whether the conditions read every derivative below the highest of each unknown."""
    return len(form.conditions.terms) == sum(order for (order,) in form.orders)


def condition_terms(form: Form) -> list[tuple[Term, ...]]:
    """For each condition, the terms that it reads."""
    return [tuple(form.conditions.terms[index] for index in uses) for uses in form.conditions.uses]


def fixed_coordinates(terms: Iterable[Term], axis: int) -> set[float]:
    """The places along `axis` at which any of `terms` is taken."""
    return {place for term in terms if (place := term.point[axis]) is not None}


def face_axis(terms: Iterable[Term]) -> int | None:
    """The axis on whose faces a condition holds: the only one along which its `terms` are fixed. Otherwise None."""
    fixed_axes = {tuple(axis for axis, place in enumerate(term.point) if place is not None) for term in terms}
    if len(fixed_axes) != 1:
        return None
    (axes,) = fixed_axes
    return axes[0] if len(axes) == 1 else None


def initial_point(form: Form) -> float | None:
    """For one axis: the one point of all conditions, if they are below the equations' orders. Otherwise None."""
    terms = form.conditions.terms
    at_one_point = len({term.point for term in terms}) == 1
    within_state = all(term.orders < form.orders[term.unknown] for term in terms)
    return terms[0].point[0] if at_one_point and within_state else None


def time_axis(form: Form, axes: Sequence[str]) -> int | None:
    """The axis along which the problem evolves from initial conditions, if there is one.

    All conditions along it are at one place. Where several axes qualify, as for advection with an inflow, an order of
    at most two wins, then the name t, then the lowest order, then the last axis.
    """
    orders = np.max(form.orders, axis=0)

    def qualifies(axis: int) -> bool:
        if not orders[axis] or len(fixed_coordinates(form.conditions.terms, axis)) != 1:
            return False
        given = sum(terms[0].point[axis] is not None for terms in condition_terms(form))
        return given >= conditions_needed(form, axis) or is_named_time(axes[axis]) or orders[axis] == 1

    def rank(axis: int) -> tuple[bool, bool, int, int]:
        return orders[axis] > 2, not is_named_time(axes[axis]), orders[axis], -axis

    return min(filter(qualifies, range(len(axes))), key=rank, default=None)


def require_ode_conditions(form: Form, names: Sequence[str]) -> None:
    """For one axis: raises `ValueError` unless the conditions are as many as the equations' orders ask for."""
    needed = conditions_needed(form)
    given = form.conditions.size
    if not needed:
        raise ValueError("The equation has no derivative of any unknown.")
    if needed != given:
        subject, verb = ("equation needs", "has") if sum(form.sizes) == 1 else ("equations need", "have")
        noun = "condition" if needed == 1 else "conditions"
        kind = NonstandardForm if given < needed else ValueError  # A singular end may imply the rest.
        raise kind(
            f"The {subject} {_in_words(needed)} {noun} and {verb} {_in_words(given) if given else 'none'}. "
            "Give one for each order of each unknown's highest derivative."
        )
    for term in form.conditions.terms:
        if term.orders > form.orders[term.unknown]:
            raise ValueError(
                f"A condition uses derivative {term.orders[0]} of {names[term.unknown]}, "
                f"but the equation goes only up to derivative {form.orders[term.unknown][0]}."
            )


def _in_words(count: int) -> str:
    return _NUMBERS[count] if count < len(_NUMBERS) else str(count)


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def may_have_singular_point(code: Code, highest: frozenset[int]) -> bool:
    """For an ODE: whether a function of the axis has a pole, or multiplies one of the `highest` derivatives' slots."""
    of_axis = dependence(code, [0]).keys()
    of_highest = dependence(code, highest).keys()
    for operation in code.operations:
        if _pole_operand(operation) in of_axis:
            return True
        if operation.has(Trait.BILINEAR) and of_axis & set(operation.reads) and of_highest & set(operation.reads):
            return True
    return False


def _pole_operand(operation: Operation) -> int | None:
    """The slot whose value can make this operation infinite."""
    if not operation.has(Trait.POLE) or (operation.name == "integer_pow" and operation.options["y"] >= 0):
        return None
    return operation.reads[1] if operation.name == "div" else operation.reads[0]


@functools.lru_cache(maxsize=MAX_CACHED_ANALYSES)
def has_root_of_unknowns(code: Code, terms: int) -> bool:
    """For an ODE with this many terms: whether it takes a root of them, and so may not be Lipschitz continuous."""
    of_unknowns = dependence(code, range(1, 1 + terms))
    return any(_is_root(operation, code) and operation.reads[0] in of_unknowns for operation in code.operations)


def _is_root(operation: Operation, code: Code) -> bool:
    """A power whose exponent is known to be at least 1 has a finite slope."""
    is_high_power = operation.name == "pow" and code.fixed.get(operation.reads[1], 0) >= 1
    return operation.has(Trait.ROOT) and not is_high_power
