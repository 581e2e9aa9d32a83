"""Finding which derivatives of its unknowns a problem uses, and where, by running its functions on plain numbers.

Each unknown is replaced by a stub that notes what it is asked for. The coordinates are a generic point, which no
condition names by chance, so a stub can tell the running coordinate from a fixed place.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Parameters, Scalar
from oscjax.core.errors import NonstandardForm
from oscjax.equations.analysis.geometry import Region, region_of
from oscjax.equations.derivatives import Stub
from oscjax.equations.problem import Problem, RecordedParams
from oscjax.numerics.sampling import golden_fractions

Orders: TypeAlias = tuple[int, ...]  # How often an unknown is differentiated along each axis.
Supplier: TypeAlias = Callable[[int, Orders, tuple[Scalar, ...]], Scalar]  # The value of a derivative at a point.

_SAME_END = 1e-12  # A place within this fraction of the domain from an end is that end: 2*pi can be typed in many ways.
# What stands for a parameter without a plain value, in a first run and in a second. Any numbers inside the domains of
# the usual functions would do, as they would for the values of the unknowns.
_STAND_INS = (0.7, 0.8)
_FIRST_VALUE = 0.3
_VALUE_STEP = 0.01

ARRAY_ADVICE = 'If an unknown is an array, give its shape, as in Problem(..., unknowns={"x": 100}).'


class Term(NamedTuple):
    """A derivative of unknown number `unknown`, `orders[i]` times along axis i.

    In a condition, `point` says where it is taken. None stands for the running coordinate, as in all of an equation.
    """

    unknown: int
    orders: Orders
    point: tuple[float | None, ...]


class Use(NamedTuple):
    """One call of an unknown: the term that it asks for, and any higher ones that differentiating the call needs."""

    term: Term
    higher: tuple[Term, ...]


class Observation(NamedTuple):
    """The calls of unknowns in the equations or in the conditions, the names of the parameters read, and the shapes of
    the residuals and whether they are complex, each in order; and whether any derivative goes along the normal."""

    uses: tuple[Use, ...]
    parameters: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    are_complex: tuple[bool, ...]
    takes_normal: bool = False

    @property
    def points(self) -> list[tuple[float | None, ...]]:
        """Where each call is."""
        return [use.term.point for use in self.uses]


def observe(problem: Problem, *, conditions: bool, run: int = 0) -> Observation:
    """Runs the equations, or the `conditions`. `run` is 0 or 1, and picks the generic point and the stand-ins."""
    point = _generic_point(problem, run)
    running = (None,) if conditions and len(point) == 1 else point  # An ODE's conditions are not given the axis.
    recorder = _UseRecorder(running, tuple(problem.domain.values()))
    params = RecordedParams(problem.params, functools.partial(_plain_value, problem.params, _STAND_INS[run]))
    region = region_for_conditions(problem) if conditions else None
    watched = None if region is None else _WatchedRegion(region)
    residuals_at = problem.conditions_at if conditions else problem.equation_at

    def residuals(zeros: Sequence[AnyArray] | None) -> list[AnyArray]:
        def supply(unknown: int, orders: Orders, point: tuple[Scalar, ...]) -> AnyArray:
            value = recorder.supply(unknown, orders, point)
            return value if zeros is None else value + zeros[unknown]

        fields = stubs(supply, len(problem.unknowns), problem.axes, plain=zeros is None, region=watched)
        # In a trace the function may close over tracers, which constant folding lets through.
        folding = jax.ensure_compile_time_eval() if precision.tracing() else contextlib.nullcontext()
        with folding, np.errstate(all="ignore"), explaining_trace_errors():
            return residuals_at(fields, point, params)

    if problem.has_arrays:  # They stay abstract, since JAX would compile each operation on them.
        found = jax.eval_shape(residuals, [np.zeros(shape) for shape in problem.shapes])
    else:
        found = residuals(None)
    leaves = jax.tree.leaves(found)
    shapes = tuple(map(np.shape, leaves))
    are_complex = tuple(map(np.iscomplexobj, leaves))
    return Observation(recorder.uses(), tuple(params.read), shapes, are_complex, bool(watched and watched.was_asked))


class _WatchedRegion:
    """Stands in for a region, and notes whether a normal derivative asks for its axes of space."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.was_asked = False

    def __getattr__(self, name: str) -> Any:
        self.was_asked |= name == "space"
        return getattr(self.region, name)


def require_local(problem: Problem, equations: Observation, *, or_fixed: bool = False) -> None:
    """Raises `ValueError` unless the equations use their unknowns only at the running point, `or_fixed` places."""
    if all(place is None for point in equations.points for place in point):
        return
    if equations.points != observe(problem, conditions=False, run=1).points:
        raise ValueError(
            f"An equation can use its unknowns only at the point ({', '.join(problem.axes)}) itself, and at fixed "
            """places that no traced value decides. Delays need a history, which only solve takes: history="y = 1". """
            "For a product, write y*(...)."
        )
    for point in equations.points:
        for place, (axis, (low, high)) in zip(point, problem.domain.items(), strict=True):
            if place is not None and not low <= place <= high:
                raise ValueError(
                    f"An equation takes an unknown at {axis} = {place:.12g}, outside the domain {low:.12g} to "
                    f"{high:.12g}. For a product, write y*(...)."
                )
    if not or_fixed:
        raise NonstandardForm(
            "An equation uses an unknown at a fixed place, which only solve takes. For a product, write y*(...)."
        )


def require_fixed_places(problem: Problem, conditions: Observation) -> None:
    """Raises `ValueError` unless each coordinate in a condition is the running one or a fixed place in the domain."""
    has_traced_parameter = any(isinstance(problem.params[name], jax.core.Tracer) for name in conditions.parameters)
    may_move = len(problem.domain) > 1 or has_traced_parameter
    if may_move and conditions.points != observe(problem, conditions=True, run=1).points:
        raise ValueError(
            "Each coordinate in a condition must be the axis itself or a fixed number. "
            "It cannot move with another axis, or with a parameter that is traced."
        )
    for point in conditions.points:
        for place, (axis, (low, high)) in zip(point, problem.domain.items(), strict=True):
            if place is not None and np.isinf(place) and np.isfinite(high - low):
                raise ValueError(f"A condition is at {axis} = {place}, but the domain is finite. Give it that end too.")
            if place is not None and not low <= place <= high:
                raise ValueError(
                    f"A condition is at {axis} = {place:.12g}, outside the domain {low:.12g} to {high:.12g}."
                )


def stubs(supply: Supplier, unknowns: int, axes: Sequence[str], *, plain: bool, region: Any = None) -> list[Stub]:
    """A stand-in for each unknown, whose derivatives come from `supply`."""
    no_orders = (0,) * len(axes)
    return [Stub(functools.partial(supply, index), tuple(axes), no_orders, plain, region) for index in range(unknowns)]


def region_for_conditions(problem: Problem) -> Region | None:
    """The region, if the problem's conditions may ask about its boundary."""
    may_ask = len(problem.axes) > 1 and getattr(problem.conditions, "on_boundary", True)
    return region_of(problem) if may_ask else None


@contextlib.contextmanager
def explaining_trace_errors() -> Iterator[None]:
    """Turns JAX's errors about a function that it cannot trace into a `ValueError` that says what to change."""
    try:
        yield
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise ValueError(
            "JAX cannot trace the problem's function. Use jax.numpy in place of numpy and math, "
            "and jnp.where in place of if."
        ) from error
    except IndexError as error:
        raise ValueError(f"The problem's function raised an IndexError: {error} {ARRAY_ADVICE}") from error


def finite_part(ends: tuple[float, float]) -> tuple[float, float]:
    """A range as it is, or if it is infinite, a stretch of it from its finite end or round zero.

    >>> finite_part((-np.inf, -5.0))
    (-10.0, -5.0)
    """
    low, high = ends
    if np.isfinite(high - low):
        return ends
    length = max(abs(end) for end in (*ends, 1.0) if np.isfinite(end))
    if np.isfinite(low):
        return low, low + length
    return (high - length, high) if np.isfinite(high) else (-length, length)


def _generic_point(problem: Problem, run: int) -> tuple[np.float64, ...]:
    count = len(problem.domain)
    fractions = golden_fractions((run + 1) * count)[-count:]
    ranges = map(finite_part, problem.domain.values())
    return tuple(low + (high - low) * fraction for (low, high), fraction in zip(ranges, fractions, strict=True))


def _plain_value(params: Parameters, stand_in: float, name: str) -> AnyArray:
    """A parameter as a NumPy value. One that is missing or traced is given a stand-in."""
    value = params.get(name, stand_in)
    if isinstance(value, jax.core.Tracer):
        value = np.full(value.shape, stand_in, np.result_type(value.dtype, np.float64))
    return np.asarray(value, complex if np.iscomplexobj(value) else float)[()]


class _UseRecorder:
    """Supplies made-up values of the unknowns during one run, and notes the terms that each call asks for."""

    def __init__(self, running: Sequence[float | None], ranges: Sequence[tuple[float, float]]) -> None:
        self.running = running
        self.ranges = ranges
        self.calls: list[list[Term]] = []
        self.differentiable = jax.custom_jvp(self._note, nondiff_argnums=(0, 1))
        self.differentiable.defjvp(self._differentiate, symbolic_zeros=True)

    def supply(self, unknown: int, orders: Orders, point: tuple[Scalar, ...]) -> Scalar:
        """A `Supplier`."""
        self.calls.append([])
        if any(isinstance(place, jax.core.Tracer) for place in point):
            return self.differentiable(unknown, orders, *point)
        return self._note(unknown, orders, *point)

    def uses(self) -> tuple[Use, ...]:
        """The calls so far."""
        distinct = [tuple(dict.fromkeys(terms)) for terms in self.calls]
        return tuple(Use(terms[0], terms[1:]) for terms in distinct)

    def _note(self, unknown: int, orders: Orders, *point: Scalar) -> np.float64:
        places = tuple(map(_place, point, self.running, self.ranges))
        self.calls[-1].append(Term(unknown, orders, places))
        return np.float64(_FIRST_VALUE + _VALUE_STEP * len(self.calls))

    def _differentiate(
        self, unknown: int, orders: Orders, point: tuple[Scalar, ...], tangents: tuple[Any, ...]
    ) -> tuple[Scalar, Scalar]:
        """The chain rule, which asks for the next higher term along each axis that moves."""
        value = self.differentiable(unknown, orders, *point)
        change = np.float64(0)
        for axis, tangent in enumerate(tangents):
            if not isinstance(tangent, SymbolicZero):
                higher = (*orders[:axis], orders[axis] + 1, *orders[axis + 1 :])
                change = change + self.differentiable(unknown, higher, *point) * tangent
        return value, change


def _place(coordinate: Scalar, running: float | None, ends: tuple[float, float]) -> float | None:
    """One entry of a term's point."""
    if np.ndim(coordinate):
        raise ValueError("An unknown takes one point at a time, not an array.")
    if coordinate == running:
        return None
    low, high = finite_part(ends)
    for end in ends:
        if abs(coordinate - end) <= _SAME_END * (high - low):
            return end
    return float(coordinate)
