"""One equation or condition at a time, on NumPy arrays of points.

Elementwise operations run in NumPy: nothing compiles, and a coefficient that is constant stays a scalar. Any other
part, such as a table's interpolation, is compiled by JAX, and evaluated only along the axes that it reads.
"""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Parameters, Scalar, finite_or_zero
from oscjax.core.compiling import bounded_jit
from oscjax.equations.analysis.code import Code, Operation, backward_slice, dependence
from oscjax.equations.analysis.forms import Relation, Term
from oscjax.equations.analysis.primitives import facts_of
from oscjax.equations.analysis.programs import Program, trace

Values: TypeAlias = Any  # A NumPy array over some points, or one number for all of them. All of a call's broadcast.

_CHUNK = 2048  # Points in each compiled call. One fixed size means one compilation.
_MAX_MULTIPLIED_POWER = 5  # Up to here, repeated multiplication is faster than NumPy's power.
_MAX_NUMPY_OPERANDS = 3  # NumPy's `where` stands in only for a choice between two cases.


@dataclasses.dataclass(frozen=True, eq=False)
class PointwiseResidual:
    """An equation or a condition. Its methods take a coordinate for each axis, and the values of its `terms`.

    `watched` also computes the insides of functions such as `jax.nn.relu`; see `programs.trace`.
    """

    terms: tuple[Term, ...]
    watched: Program
    axes: int

    def __call__(self, coordinates: Iterable[Values], values: Iterable[Values]) -> Values:
        return evaluate(self._program, *coordinates, *values)[0]

    def partials(self, coordinates: Iterable[Values], values: Iterable[Values]) -> list[Values]:
        """The derivative by each term; zero where there is none, as for the root of zero."""
        partials = evaluate(self._term_gradient, *coordinates, *values, *self._program.numbers)
        return list(map(finite_or_zero, partials))

    def axis_partials(self, coordinates: Iterable[Values], values: Iterable[Values]) -> list[Values]:
        """The derivative by each coordinate, with the terms held fixed."""
        return evaluate(self._axis_gradient, *coordinates, *values, *self._program.numbers)

    @property
    def unknowns(self) -> set[int]:
        """Those that it involves."""
        return {term.unknown for term in self.terms}

    @functools.cached_property
    def is_linear(self) -> bool:
        """Whether it is plainly linear in the terms."""
        return self._program.is_linear(frozenset(range(self.axes, self.axes + len(self.terms))))

    @functools.cached_property
    def coefficient_reads(self) -> list[frozenset[int]]:
        """For each of the `partials`, the arguments that it is computed from: the coordinates, then the terms."""
        return self._term_gradient.dependencies(self.axes + len(self.terms))

    @functools.cached_property
    def _program(self) -> Program:
        return self.watched.sliced()

    @functools.cached_property
    def _term_gradient(self) -> Program:
        return self._gradient(argument=1)

    @functools.cached_property
    def _axis_gradient(self) -> Program:
        return self._gradient(argument=0)

    def _gradient(self, argument: int) -> Program:
        program = self._program
        gradient_of = _gradient_program if program.tables else _shared_gradient_program
        return gradient_of(program.code, program.tables, (self.axes, len(self.terms)), argument)


def _gradient_program(code: Code, tables: tuple[AnyArray, ...], counts: tuple[int, int], argument: int) -> Program:
    """By the coordinates or by the values, of which there are `counts`. The code's numbers are further arguments."""

    def residual(coordinates: list[Scalar], values: list[Scalar], numbers: Any) -> Scalar:
        return Program(code=code, numbers=numbers, tables=tables)(coordinates, values)[0]

    scalar = jax.ShapeDtypeStruct((), np.float64)
    arguments = ([scalar] * count for count in (*counts, len(code.numbers)))
    return trace(jax.grad(residual, argument), *arguments).sliced()


# Tracing is most of a small solve's setup, and most conditions, like a sweep's equations, differ only in their numbers.
_shared_gradient_program = functools.lru_cache(maxsize=256)(_gradient_program)


def residual_of(function: Callable[[list[Scalar], list[Scalar]], Any], terms: Sequence[Term]) -> PointwiseResidual:
    """`function(coordinates, values)`. Along an axis on which all terms have one fixed place, it is given that."""
    axes = len(terms[0].point)
    places = [{term.point[axis] for term in terms} for axis in range(axes)]
    shared_places = [own.pop() if len(own) == 1 else None for own in places]

    def on_face(coordinates: list[Scalar], values: list[Scalar]) -> Any:
        pairs = zip(coordinates, shared_places, strict=True)
        return function([running if place is None else np.float64(place) for running, place in pairs], values)

    return PointwiseResidual(tuple(terms), trace_pointwise(on_face, axes, len(terms), watched=True), axes)


def residuals_of(relation: Relation, params: Parameters) -> list[PointwiseResidual]:
    """Each residual of `relation` by itself, with the parameters' values built in."""
    fixed_params = jax.tree.map(lambda value: np.array(value, float)[()], params)

    def single(output: int, uses: tuple[int, ...]) -> PointwiseResidual:
        def function(coordinates: list[Scalar], values: list[Scalar]) -> Any:
            given = dict(zip(uses, values, strict=True))
            all_values = [given.get(index, 0.0) for index in range(len(relation.terms))]
            return relation.program.sliced([output])(coordinates, all_values, fixed_params)

        return residual_of(function, [relation.terms[index] for index in uses])

    return list(map(single, relation.program.code.outputs, relation.uses))


def trace_pointwise(
    function: Callable[[list[Scalar], list[Scalar]], Any], axes: int, terms: int, watched: bool = False
) -> Program:
    """The program of a function of a list of coordinates and a list of the terms' values."""
    scalar = jax.ShapeDtypeStruct((), np.float64)
    return trace(function, [scalar] * axes, [scalar] * terms, watched=watched)


def evaluate(program: Program, *arguments: Values) -> list[Values]:
    """The outputs of a program of scalar arguments. An output that is an array has its own axes last."""
    code, compiled_parts = _split_for_numpy(program.code, len(arguments))
    if compiled_parts:
        known = dict(code.fixed)
        for part in compiled_parts:
            results = _evaluate_compiled(program.replace(code=part.code), part.reads, arguments)
            known.update(zip(part.code.outputs, results, strict=True))
        code = dataclasses.replace(code, fixed=known)
    elementwise = Program(code=code, numbers=program.numbers, tables=program.tables)
    return elementwise(*map(np.float64, arguments), run=_perform_in_numpy)


class _CompiledPart(NamedTuple):
    """Code that NumPy cannot run, and the arguments that it reads."""

    reads: frozenset[int]
    code: Code


@functools.lru_cache(maxsize=1024)
def _split_for_numpy(code: Code, arguments: int) -> tuple[Code, list[_CompiledPart]]:
    """The last operations, which NumPy can run; and the parts that compute what those need."""
    needed = set(code.outputs)
    elementwise = []
    compiled_slots = []
    for operation in reversed(code.operations):
        if _is_elementwise(operation) and needed.intersection(operation.writes):
            needed.update(operation.reads)
            elementwise.append(operation)
        else:
            compiled_slots += [slot for slot in operation.writes if slot in needed]

    sources = dependence(code, range(arguments))
    slots_by_reads = defaultdict(list)
    for slot in compiled_slots:
        slots_by_reads[sources.get(slot, frozenset())].append(slot)
    parts = [_CompiledPart(reads, backward_slice(code, slots)) for reads, slots in slots_by_reads.items()]
    return dataclasses.replace(code, operations=tuple(reversed(elementwise))), parts


def _evaluate_compiled(program: Program, reads: frozenset[int], arguments: Sequence[Values]) -> list[np.ndarray]:
    shape = np.broadcast_shapes(*(np.shape(arguments[index]) for index in reads))
    count = math.prod(shape)
    rows = np.zeros((math.ceil(count / _CHUNK) * _CHUNK, len(arguments)))
    for index in reads:
        rows[:count, index] = np.broadcast_to(arguments[index], shape).ravel()
    chunks = [_for_each_row(program, chunk) for chunk in rows.reshape(-1, _CHUNK, len(arguments))]
    outputs = [np.concatenate(parts)[:count] for parts in zip(*chunks, strict=True)]
    return [output.reshape(shape + output.shape[1:]) for output in outputs]


@bounded_jit
def _for_each_row(program: Program, rows: Float[jax.Array, "points arguments"]) -> list[jax.Array]:
    return jax.vmap(lambda row: program(*row))(rows)


def _is_elementwise(operation: Operation) -> bool:
    """Whether the operation is on scalars, and NumPy does it as JAX does. Their integer divisions differ."""
    if any(result.shape for result in operation.types):
        return False
    if operation.name == "div":
        return operation.types[0].dtype.kind in "fc"
    if operation.name == "convert_element_type":
        return operation.options["new_dtype"].kind != "i"
    if operation.name == "integer_pow":
        return True
    return facts_of(operation.name).numpy is not None and len(operation.reads) <= _MAX_NUMPY_OPERANDS


def _perform_in_numpy(operation: Operation, operands: list[Values]) -> Values:
    if operation.name == "convert_element_type":
        return np.asarray(operands[0], operation.options["new_dtype"])
    if operation.name == "integer_pow":
        (base,) = operands
        exponent = operation.options["y"]
        return math.prod([base] * exponent) if 0 < exponent <= _MAX_MULTIPLIED_POWER else base ** float(exponent)
    function = facts_of(operation.name).numpy
    assert function is not None
    return function(*operands)
