"""A problem as algebra: which derivatives it uses and where, and its residuals as functions of their values.

Solvers that represent a solution by its values or coefficients work on this form, whether text or Python gave it.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from oscjax.core import precision
from oscjax.core.checks import nearest
from oscjax.equations.analysis.programs import Program, trace
from oscjax.equations.derivatives import Stub
from oscjax.equations.formulas import no_value
from oscjax.equations.problem import Params, Problem
from oscjax.equations.text import Relations

_REALLY_FLOAT32: set[str] = set()


class Term(NamedTuple):
    """A derivative of unknown number `unknown`, `orders[i]` times along axis i.

    In a condition, `point` says where it is taken. None stands for the running coordinate, as in all of an equation.
    """

    unknown: int
    orders: tuple[int, ...]
    point: tuple[float | None, ...]


class Relation(NamedTuple):
    """Equations or conditions.

    `program(coordinates, values, params)` takes lists of scalars, one for each axis and one for each of `terms`, and
    the dict of parameters. It returns the list of scalar residuals. `uses[i]` are the terms that residual i reads.
    """

    terms: tuple[Term, ...]
    program: Program
    uses: tuple[tuple[int, ...], ...]


class Form(NamedTuple):
    """`orders[u][i]` is the highest order along axis i of unknown u in the equations. `params` holds those in use."""

    equation: Relation
    conditions: Relation
    orders: tuple[tuple[int, ...], ...]
    params: dict[str, Any]


class _Call(NamedTuple):
    """One use of an unknown: the term that it asks for, then any higher ones that differentiating the call needs."""

    term: Term
    higher: tuple[Term, ...]


def as_problem(equation: Any, conditions: Any, domain: Any, params: Mapping[str, Any] | None) -> Problem:
    """The problem that a verb's arguments state. Beside a `Problem`, the other arguments override its own."""
    if not isinstance(equation, Problem):
        return Problem(equation, conditions, domain, params)
    changes = {name: value for name, value in (("conditions", conditions), ("domain", domain)) if value is not None}
    problem = equation.replace(**changes) if changes else equation
    if not params:
        return problem
    for name in params.keys() - problem.params.keys():
        if name not in (known := parameters_of(problem)):
            raise ValueError(f"The problem has no parameter {name!r}. {nearest(name, known)}")
    return problem.replace(params={**problem.params, **params})


def parameters_of(problem: Problem) -> tuple[str, ...]:
    """The parameters that the equations and then the conditions use, with a value or without."""
    params = _Recorder(problem.params)
    for conditions in (False, True):
        _observe(problem, conditions, params, _generic_point(problem, 0))
    return tuple(params.used)


def form_of(problem: Problem) -> Form:
    """Analyses `problem`, in the present precision. Raises `ValueError` if it is badly stated.

    Whether the conditions are enough is for each solver to say.
    """
    texts = (problem.equation, problem.conditions)
    if not all(isinstance(text, Relations) for text in texts):
        return _python_form(problem)
    if any(getattr(text, "movable", False) for text in texts):
        return _form(problem)
    shapes = tuple((name, getattr(value, "shape", ())) for name, value in problem.params.items())
    form = _text_form(*texts, tuple(problem.domain.items()), shapes, problem.unknowns, precision.x64())
    return form._replace(params={name: problem.params[name] for name in form.params})


@functools.lru_cache(maxsize=256)
def _text_form(equation: Any, conditions: Any, domain: Any, shapes: Any, unknowns: Any, x64: bool) -> Form:
    """The form that text has whatever the values of its parameters."""
    return _form(
        Problem(equation, conditions, dict(domain), {name: np.ones(shape) for name, shape in shapes}, unknowns)
    )


def _python_form(problem: Problem) -> Form:
    """While a float32 `jit` holds one of the function's arrays, JAX rounds it in float64 too, or fails on it.

    Clearing JAX's caches frees it. A function whose tables really are float32 costs one such try.
    """
    if precision.tracing() or not precision.x64():
        return _form(problem)
    with contextlib.suppress(TypeError, jax.errors.JaxRuntimeError):
        if _float32_code(form := _form(problem)) <= _REALLY_FLOAT32:
            return form
    jax.clear_caches()
    _REALLY_FLOAT32.update(_float32_code(form := _form(problem)))
    return form


def _float32_code(form: Form) -> set[str]:
    programs = (form.equation.program, form.conditions.program)
    return {p.code.text for p in programs if any(type(x) is np.ndarray and x.dtype == np.float32 for x in p.tables)}


def _form(problem: Problem) -> Form:
    recorder = _Recorder(problem.params)
    calls = [_calls(problem, conditions, recorder) for conditions in (False, True)]
    if missing := [name for name in recorder.used if name not in problem.params]:
        raise ValueError(f"{' '.join(map(no_value, missing))} Give values in params.")
    params = {name: problem.params[name] for name in recorder.used}
    shapes = tuple((name, np.shape(value)) for name, value in params.items())
    equation, conditions = (
        (_cached_relation if isinstance(function, Relations) else _relation)(
            function, problem.axes, len(problem.unknowns), is_conditions, calls[is_conditions], shapes, precision.x64()
        )
        for is_conditions, function in ((False, problem.equation), (True, problem.conditions))
    )
    if len(equation.uses) != len(problem.unknowns):
        raise ValueError(
            f"There must be one equation for each unknown, but there are {len(equation.uses)} for "
            f"{', '.join(problem.unknowns)}."
        )
    orders = []
    for index, name in enumerate(problem.unknowns):
        if not (own := [term.orders for term in equation.terms if term.unknown == index]):
            raise ValueError(f"The equation does not use the unknown {name}.")
        orders.append(tuple(map(max, zip(*own, strict=True))))
    for what, relation in (("Equation", equation), ("Condition", conditions)):
        if () in relation.uses:
            raise ValueError(f"{what} {relation.uses.index(()) + 1} does not involve any unknown.")
    return Form(equation, conditions, tuple(orders), params)


class _Recorder(Mapping[str, Any]):
    """Parameters as NumPy values, noting which are read. One that is missing or traced is given a made-up value."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.params, self.used, self.made_up = params, dict[str, None](), 0.7

    def __getitem__(self, name: str) -> Any:
        self.used[name] = None
        value = self.params.get(name, 0.0)
        return np.full(np.shape(value), self.made_up)[()] if self.invents(name) else np.float64(value)

    def invents(self, name: str) -> bool:
        return name not in self.params or isinstance(self.params[name], jax.core.Tracer)

    def __contains__(self, name: object) -> bool:
        return name in self.params

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.params else default

    def __iter__(self) -> Iterator[str]:
        return iter(self.params)

    def __len__(self) -> int:
        return len(self.params)


def _generic_point(problem: Problem, which: int) -> tuple[Any, ...]:
    """A point at irrational fractions of the domain, which no condition names by chance."""
    ranges = enumerate(problem.domain.values(), start=1 + which * len(problem.domain))
    return tuple(np.float64(low + (high - low) * (index * 0.6180339887498949 % 1)) for index, (low, high) in ranges)


def _calls(problem: Problem, conditions: bool, params: _Recorder) -> tuple[_Call, ...]:
    """The uses of unknowns, in order, checked to be at the running point or, in conditions, at fixed places."""
    calls = _observe(problem, conditions, params, _generic_point(problem, 0))
    points = [call.term.point for call in calls]
    if not conditions:
        if any(x is not None for point in points for x in point):
            raise ValueError(
                f"An equation can use its unknowns only at the point ({', '.join(problem.axes)}) itself. "
                "Delays and values from elsewhere are not supported."
            )
        return calls
    if len(problem.domain) > 1 or any(map(params.invents, params.used)):
        params.made_up += 0.1
        again = _observe(problem, True, params, _generic_point(problem, 1))
        if points != [call.term.point for call in again] and all(name in problem.params for name in params.used):
            raise ValueError(
                "Each coordinate in a condition must be the axis itself or a fixed number. "
                "It cannot move with another axis, or with a parameter that is traced."
            )
    for point in points if all(name in problem.params for name in params.used) else ():
        for x, (axis, (low, high)) in zip(point, problem.domain.items(), strict=True):
            if x is not None and not low <= x <= high:
                raise ValueError(f"A condition is at {axis} = {x:.12g}, outside the domain {low:.12g} to {high:.12g}.")
    return calls


def _observe(problem: Problem, conditions: bool, params: _Recorder, running: tuple[Any, ...]) -> tuple[_Call, ...]:
    """Runs the problem's function once on plain numbers, with stubs that note each use."""
    uses: list[list[Term]] = []
    free = running if not conditions or len(running) > 1 else (None,)

    def place(x: Any, free: Any, ends: tuple[float, float]) -> float | None:
        if np.ndim(x):
            raise ValueError("An unknown takes one point at a time, not an array.")
        slack = 1e-12 * (ends[1] - ends[0])  # So that 2*pi typed in two ways is the same end.
        return None if x == free else next((end for end in ends if abs(x - end) <= slack), float(x))

    def note(unknown: int, orders: tuple[int, ...], *point: Any) -> Any:
        uses[-1].append(Term(unknown, orders, tuple(map(place, point, free, problem.domain.values()))))
        return np.float64(0.3 + 0.01 * len(uses))

    differentiable = jax.custom_jvp(note, nondiff_argnums=(0, 1))

    def rule(unknown: int, orders: tuple[int, ...], point: Any, moves: Any) -> tuple[Any, Any]:
        value, change = differentiable(unknown, orders, *point), np.float64(0)
        for axis, move in enumerate(moves):
            if not isinstance(move, SymbolicZero):
                higher = (*orders[:axis], orders[axis] + 1, *orders[axis + 1 :])
                change = change + differentiable(unknown, higher, *point) * move
        return value, change

    differentiable.defjvp(rule, symbolic_zeros=True)

    def use(unknown: int, orders: tuple[int, ...], point: tuple[Any, ...]) -> Any:
        uses.append([])
        traced = any(isinstance(x, jax.core.Tracer) for x in point)
        return (differentiable if traced else note)(unknown, orders, *point)

    stubs = _stubs(use, len(problem.unknowns), problem.axes, plain=True)
    # In an outer trace the function may close over tracers, which constant folding lets through.
    folding = jax.ensure_compile_time_eval() if precision.tracing() else contextlib.nullcontext()
    with folding, np.errstate(all="ignore"), _explained():
        (problem.conditions_at if conditions else problem.equation_at)(stubs, running, params)
    return tuple(_Call(terms[0], tuple(dict.fromkeys(t for t in terms if t != terms[0]))) for terms in uses)


def _relation(
    function: Callable[..., Any],
    axes: tuple[str, ...],
    unknowns: int,
    conditions: bool,
    calls: tuple[_Call, ...],
    shapes: tuple[tuple[str, tuple[int, ...]], ...],
    x64: bool,
) -> Relation:
    terms = tuple(sorted({t for call in calls for t in (call.term, *call.higher)}, key=lambda t: (t[:2], str(t.point))))

    def residuals(running: list[Any], values: list[Any], params: dict[str, Any]) -> list[Any]:
        value, pending = dict(zip(terms, values, strict=True)), iter(calls)

        def use(unknown: int, orders: tuple[int, ...], point: tuple[Any, ...]) -> Any:
            term, higher = next(pending)
            total = value[term]
            for other in higher:  # A Taylor polynomial, which has the right derivatives at the point itself.
                part = value[other]
                for x, here, fixed, more, less in zip(point, running, term.point, other.orders, orders, strict=True):
                    if more > less:
                        part *= (x - (here if fixed is None else fixed)) ** (more - less) / math.factorial(more - less)
                total += part
            return total

        coordinates = () if conditions and len(axes) == 1 else running
        outputs = function(*_stubs(use, unknowns, axes, plain=False), *coordinates, Params(params))
        entries = map(jax.numpy.asarray, jax.tree.leaves(outputs))
        return [x.astype(float) for entry in entries for x in (entry.ravel() if entry.ndim else [entry])]

    def blank(shape: tuple[int, ...] = ()) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, np.float64 if x64 else np.float32)

    with _explained():
        blanks = {name: blank(shape) for name, shape in shapes}
        program = trace(residuals, [blank()] * len(axes), [blank()] * len(terms), blanks, watched=True)
    reads = program.dependencies(len(axes) + len(terms))
    return Relation(terms, program, tuple(tuple(i - len(axes) for i in sorted(r) if i >= len(axes)) for r in reads))


_cached_relation = functools.lru_cache(maxsize=256)(_relation)  # Text cannot change behind our back.


def _stubs(use: Callable[..., Any], unknowns: int, axes: Sequence[str], plain: bool) -> list[Stub]:
    return [Stub(functools.partial(use, index), tuple(axes), (0,) * len(axes), plain) for index in range(unknowns)]


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise ValueError(
            "JAX cannot trace the problem's function. Use jax.numpy in place of numpy and math, "
            "and jnp.where in place of if."
        ) from error
