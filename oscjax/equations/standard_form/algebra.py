"""A problem's residuals as formulas in named values, which can be substituted into and differentiated."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import Parameters, Scalar
from oscjax.equations.analysis.continuity import with_stand_ins
from oscjax.equations.analysis.infinity import PROBES
from oscjax.equations.analysis.pointwise import PointwiseResidual, trace_pointwise
from oscjax.equations.analysis.programs import Program, trace
from oscjax.equations.analysis.terms import Term, finite_part
from oscjax.equations.derivatives import Stub, d
from oscjax.equations.problem import Problem
from oscjax.numerics.sampling import golden_fractions


class Impulse(NamedTuple):
    """A value that holds a delta function: one entry of a `delta`, or the derivative of a bracket that jumps.

    It is known by its slot in the program of the stated equations.
    """

    slot: int
    entry: int


Symbol: TypeAlias = Term | Impulse


class Point(NamedTuple):
    """What a formula is evaluated at: the coordinates, the value of each symbol, and the parameters."""

    coordinates: Sequence[Scalar]
    values: Mapping[Symbol, Scalar]
    params: Parameters

    def where(self, values: Mapping[Any, Scalar]) -> "Point":
        """With other values of some symbols."""
        return self._replace(values={**self.values, **values})

    def moved(self, axis: int, coordinate: Scalar) -> "Point":
        """With another coordinate along one axis, and the same values."""
        return self._replace(coordinates=with_entry(self.coordinates, axis, coordinate))


@dataclasses.dataclass(frozen=True)
class Formula:
    """A scalar function of a `Point`. Its program takes the coordinates, the `arguments` and the parameters."""

    arguments: tuple[Symbol, ...]
    program: Program
    axes: int

    @functools.cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The arguments that it is computed from."""
        (read,) = self.program.dependencies(self.axes + len(self.arguments))
        return tuple(symbol for index, symbol in enumerate(self.arguments, start=self.axes) if index in read)

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(symbol for symbol in self.symbols if isinstance(symbol, Term))

    @property
    def impulses(self) -> tuple[Impulse, ...]:
        return tuple(symbol for symbol in self.symbols if isinstance(symbol, Impulse))

    def __call__(self, point: Point) -> Scalar:
        values = [point.values[symbol] if symbol in self.symbols else 0.0 for symbol in self.arguments]
        return self.program(list(point.coordinates), values, dict(point.params))[0]

    def is_linear_in(self, symbols: Iterable[Symbol]) -> bool:
        """Whether it is plainly a linear function of these, plus a part without them."""
        return self.program.is_linear(frozenset(self.axes + self.arguments.index(symbol) for symbol in symbols))


@dataclasses.dataclass(frozen=True)
class Statement:
    """A problem with scalar unknowns. The stated ones come first among `names`."""

    domain: Mapping[str, tuple[float, float]]
    params: Parameters
    names: tuple[str, ...]
    equations: tuple[Formula, ...] = ()
    conditions: tuple[Formula, ...] = ()

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(self.domain)

    def replace(self, **changes: Any) -> "Statement":
        return dataclasses.replace(self, **changes)

    def with_unknown(self, name: str) -> tuple["Statement", Term]:
        """The statement with one more unknown, whose equation is still to come, and the term for its value."""
        while name in (*self.names, *self.axes, *self.params):
            name += "_"
        term = Term(len(self.names), (0,) * len(self.axes), (None,) * len(self.axes))
        return self.replace(names=(*self.names, name)), term

    def formula(self, function: Callable[[Point], Scalar], symbols: Iterable[Symbol]) -> Formula:
        """Traces a function, which may read any of `symbols`."""
        arguments = tuple(dict.fromkeys(symbols))

        def of_arguments(coordinates: list[Scalar], values: list[Scalar], params: Parameters) -> jax.Array:
            return jnp.asarray(function(Point(coordinates, dict(zip(arguments, values, strict=True)), params)), float)

        scalar = jax.ShapeDtypeStruct((), np.float64)
        params = {name: jax.ShapeDtypeStruct(np.shape(value), np.float64) for name, value in self.params.items()}
        program = trace(of_arguments, [scalar] * len(self.axes), [scalar] * len(arguments), params)
        return Formula(arguments, program.sliced(), len(self.axes))

    def symbol(self, symbol: Symbol) -> Formula:
        """The formula that is just this symbol."""
        return self.formula(lambda point: point.values[symbol], [symbol])

    def substituted(self, formula: Formula, replacements: Mapping[Any, Formula]) -> Formula:
        """`formula` with other formulas in the place of some symbols."""
        used = {symbol: replacements[symbol] for symbol in formula.symbols if symbol in replacements}
        if not used:
            return formula
        return self.formula(
            lambda point: formula(point.where({symbol: other(point) for symbol, other in used.items()})),
            symbols_of(formula, *used.values()),
        )

    def difference(self, first: Formula, second: Formula) -> Formula:
        """The residual of `first` = `second`."""
        return self.formula(lambda point: first(point) - second(point), symbols_of(first, second))

    def coefficient(self, formula: Formula, symbol: Symbol) -> Formula:
        """The partial derivative by one symbol."""

        def partial(point: Point) -> Scalar:
            return jax.jvp(lambda value: formula(point.where({symbol: value})), (point.values[symbol],), (1.0,))[1]

        return self.formula(partial, [*formula.symbols, symbol])

    def derivative(self, formula: Formula, axis: int) -> Formula:
        """The total derivative along an axis of a formula in terms, wherever it is smooth."""
        terms = formula.terms

        def total(point: Point) -> Scalar:
            def along(coordinate: Scalar, *values: Scalar) -> Scalar:
                return formula(point.moved(axis, coordinate).where(dict(zip(terms, values, strict=True))))

            values = [point.values[term] for term in terms]
            slopes = [point.values[raised(term, axis)] for term in terms]
            return jax.jvp(along, (point.coordinates[axis], *values), (1.0, *slopes))[1]

        return self.formula(total, [*terms, *(raised(term, axis) for term in terms)])

    def placed(self, formula: Formula, places: Sequence[float | None]) -> Formula:
        """A formula in running terms, taken at fixed places along some axes, as a condition takes it."""
        fixed = {term: term._replace(point=tuple(places)) for term in formula.terms}
        stand_ins = [place and float(np.clip(place, -PROBES[-1], PROBES[-1])) for place in places]  # For infinity.

        def at_places(point: Point) -> Scalar:
            pairs = zip(point.coordinates, stand_ins, strict=True)
            coordinates = [running if place is None else np.float64(place) for running, place in pairs]
            return formula(Point(coordinates, {term: point.values[own] for term, own in fixed.items()}, point.params))

        return self.formula(at_places, fixed.values())

    def on_face(self, axis: int, place: float) -> tuple[float | None, ...]:
        """The `point` of a term that is fixed along one axis."""
        return tuple(with_entry([None] * len(self.axes), axis, place))

    def is_traced(self, formula: Formula) -> bool:
        """Whether some number that a formula reads is known only to a transform."""
        first = formula.axes + len(formula.arguments)
        (read,) = formula.program.dependencies(first + len(self.params))
        params = [self.params[name] for index, name in enumerate(sorted(self.params), start=first) if index in read]
        return any(isinstance(leaf, jax.core.Tracer) for leaf in (*formula.program.tables, *params))

    def sampled(self, formula: Formula) -> PointwiseResidual:
        """A formula in terms, for NumPy to evaluate. Traced numbers get stand-ins."""
        program, params = with_stand_ins(formula.program, self.params)
        plain = dataclasses.replace(formula, program=program)
        terms = formula.terms

        def function(coordinates: list[Scalar], values: list[Scalar]) -> Scalar:
            return plain(Point(coordinates, dict(zip(terms, values, strict=True)), params))

        return PointwiseResidual(terms, trace_pointwise(function, formula.axes, len(terms), watched=True), formula.axes)

    def generic_point(self) -> list[np.float64]:
        """Coordinates in the domain that nobody names by chance."""
        low, high = np.transpose([finite_part(ends) for ends in self.domain.values()])
        return list(low + (high - low) * golden_fractions(len(low)))

    def generic_value(self, formula: Formula) -> float:
        """That of a formula in terms at the `generic_point`, for generic values of those terms."""
        return float(self.sampled(formula)(self.generic_point(), list(golden_fractions(len(formula.terms)))))

    def as_problem(self) -> Problem:
        """The same as functions, as a user would write them."""
        return Problem(
            self._function(self.equations), self._function(self.conditions), self.domain, self.params, self.names
        )

    def _function(self, formulas: Sequence[Formula]) -> Callable[..., list[Scalar]]:
        terms = dict.fromkeys(term for formula in formulas for term in formula.terms)

        def residuals(*args: Any) -> list[Scalar]:
            fields = args[: len(self.names)]
            coordinates = args[len(self.names) : -1] or (0.0,)  # An ODE's conditions are not given the axis.
            params = {name: args[-1][name] for name in self.params}
            values: dict[Symbol, Scalar] = {}
            for term in terms:
                along = [axis for axis, order in zip(self.axes, term.orders, strict=True) for _ in range(order)]
                pairs = zip(coordinates, term.point, strict=True)
                values[term] = d(fields[term.unknown], *along)(*(own if at is None else at for own, at in pairs))
            if all(isinstance(field, Stub) and field.plain for field in fields):
                return [0.0] * len(formulas)  # Only the calls are being observed, and JAX would compile each operation.
            return [formula(Point(coordinates, values, params)) for formula in formulas]

        return residuals


def symbols_of(*formulas: Formula) -> list[Symbol]:
    """Those that any of the formulas reads."""
    return [symbol for formula in formulas for symbol in formula.symbols]


def raised(term: Term, axis: int, by: int = 1) -> Term:
    """The term that is `by` orders higher along an axis."""
    return term._replace(orders=tuple(with_entry(term.orders, axis, term.orders[axis] + by)))


def with_entry(entries: Sequence[Any], index: int, entry: Any) -> list[Any]:
    """`entries` with one replaced."""
    return [*entries[:index], entry, *entries[index + 1 :]]


def highest_orders(equations: Iterable[Formula], unknowns: int, axis: int) -> list[int]:
    """The order of each unknown along an axis."""
    terms = [term for equation in equations for term in equation.terms]
    return [max((term.orders[axis] for term in terms if term.unknown == own), default=0) for own in range(unknowns)]


def leading_unknowns(equations: Sequence[Formula], axis: int) -> list[int | None]:
    """For each equation, the unknown whose highest derivative along an axis it determines, if there is one."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching

    orders = highest_orders(equations, len(equations), axis)
    reads = np.zeros((len(equations), len(equations)))
    for row, equation in zip(reads, equations, strict=True):
        row[[term.unknown for term in equation.terms if term.orders[axis] == orders[term.unknown]]] = 1
    matched = maximum_bipartite_matching(csr_array(reads), perm_type="column").tolist()
    return [unknown if unknown >= 0 else None for unknown in matched]
