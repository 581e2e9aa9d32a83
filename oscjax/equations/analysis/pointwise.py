"""One equation or condition at a time, on NumPy arrays of points.

Elementwise operations run in NumPy: nothing compiles, and a coefficient that is constant stays a scalar. Any other
part, such as a table's interpolation, is compiled by JAX, and evaluated only along the axes that it reads.
"""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from oscjax.equations.analysis.code import Code, Operation
from oscjax.equations.analysis.forms import Relation, Term
from oscjax.equations.analysis.primitives import facts_of
from oscjax.equations.analysis.programs import Program, trace

CHUNK = 2048


@dataclasses.dataclass(frozen=True, eq=False)
class Residual:
    """An equation or a condition. Its methods take arrays that broadcast: one for each axis, one for each term."""

    terms: tuple[Term, ...]
    program: Program
    axes: int

    def __call__(self, point: Iterable[Any], values: Iterable[Any]) -> Any:
        return run(self.program, *point, *values)[0]

    def slopes(self, point: Iterable[Any], values: Iterable[Any]) -> list[Any]:
        """The derivative with respect to each term; zero where there is none, as for the root of zero."""
        return [np.where(np.isfinite(x), x, 0) for x in run(self._slopes, *point, *values)]

    def drifts(self, point: Iterable[Any], values: Iterable[Any]) -> list[Any]:
        """The derivative along each axis, with the terms held fixed."""
        return run(self._drifts, *point, *values)

    @functools.cached_property
    def linear(self) -> bool:
        """Whether it is plainly linear in the terms."""
        return self.program.is_linear(frozenset(range(self.axes, self.axes + len(self.terms))))

    @functools.cached_property
    def _slopes(self) -> Program:
        return self._gradient(1)

    @functools.cached_property
    def _drifts(self) -> Program:
        return self._gradient(0)

    def _gradient(self, argument: int) -> Program:
        gradient = jax.grad(lambda point, values: self.program(point, values)[0], argument)
        return _traced(gradient, self.axes, len(self.terms))


def residual_of(function: Callable[[list[Any], list[Any]], Any], terms: Sequence[Term]) -> Residual:
    """`function(point, values)`. Along an axis on which all terms have one fixed place, it is given that place."""
    places = [{term.point[axis] for term in terms} for axis in range(len(terms[0].point))]
    fixed = [next(iter(place)) if len(place) == 1 else None for place in places]

    def placed(point: list[Any], values: list[Any]) -> Any:
        return function([x if at is None else np.float64(at) for x, at in zip(point, fixed, strict=True)], values)

    return Residual(tuple(terms), _traced(placed, len(fixed), len(terms)), len(fixed))


def residuals_of(relation: Relation, params: dict[str, Any]) -> list[Residual]:
    """Each residual of `relation` by itself, with the parameters' values built in."""

    def one(output: int, uses: tuple[int, ...]) -> Residual:
        def function(point: list[Any], values: list[Any]) -> Any:
            given = dict(zip(uses, values, strict=True))
            everything = [given.get(index, 0.0) for index in range(len(relation.terms))]
            return relation.program.sliced([output])(
                point, everything, jax.tree.map(lambda x: np.array(x, float)[()], params)
            )

        return residual_of(function, [relation.terms[index] for index in uses])

    return list(map(one, relation.program.code.outputs, relation.uses))


def run(program: Program, *arrays: Any) -> list[Any]:
    """The outputs of a program of scalars, for arrays that broadcast."""
    plain, compiled = _divided(program.code, len(arrays))
    known = dict(plain.fixed)
    for used, code in compiled:
        shape = np.broadcast_shapes(*(np.shape(arrays[slot]) for slot in used))
        flat = np.zeros((-(-math.prod(shape) // CHUNK) * CHUNK, len(arrays)))
        for slot in used:
            flat[: math.prod(shape), slot] = np.broadcast_to(arrays[slot], shape).ravel()
        chunks = [_mapped(program.replace(code=code), chunk) for chunk in flat.reshape(-1, CHUNK, len(arrays))]
        for slot, parts in zip(code.outputs, zip(*chunks, strict=True), strict=True):
            known[slot] = np.concatenate(parts)[: math.prod(shape)].reshape(shape + parts[0].shape[1:])
    if compiled:
        plain = dataclasses.replace(plain, fixed=known)
    return Program(code=plain, numbers=program.numbers, tables=program.tables)(*map(np.float64, arrays), run=_in_numpy)


@functools.lru_cache(maxsize=1024)
def _divided(code: Code, arguments: int) -> tuple[Code, list[tuple[frozenset[int], Code]]]:
    """The last operations, which NumPy can run, and code for the values that they need, by the arguments it reads."""
    needed, plain, rest = set(code.outputs), [], []
    for operation in reversed(code.operations):
        if _is_elementwise(operation) and needed.intersection(operation.writes):
            needed.update(operation.reads)
            plain.append(operation)
        else:
            rest += [slot for slot in operation.writes if slot in needed]
    whole, groups = Program(code=code, numbers=(), tables=()), defaultdict(list)
    for slot, used in zip(rest, whole.sliced(rest).dependencies(arguments), strict=True):
        groups[used].append(slot)
    compiled = [(used, whole.sliced(slots).code) for used, slots in groups.items()]
    return dataclasses.replace(code, operations=tuple(plain[::-1])), compiled


def _traced(function: Callable[..., Any], axes: int, terms: int) -> Program:
    blank = jax.ShapeDtypeStruct((), np.float64)
    program = trace(function, [blank] * axes, [blank] * terms)
    return program.sliced()


def _is_elementwise(operation: Operation) -> bool:
    name = operation.primitive.name
    if any(result.shape for result in operation.types) or (name == "div" and operation.types[0].dtype.kind != "f"):
        return False
    if name == "convert_element_type":
        return operation.options["new_dtype"].kind != "i"  # NumPy would not divide integers as JAX does.
    return name == "integer_pow" or (facts_of(name).numpy is not None and len(operation.reads) <= 3)


def _in_numpy(operation: Operation, operands: list[Any]) -> Any:
    name = operation.primitive.name
    if name == "convert_element_type":
        return np.asarray(operands[0], operation.options["new_dtype"])
    if name == "integer_pow":
        power = operation.options["y"]
        return math.prod(operands * power) if 0 < power < 6 else operands[0] ** float(power)  # pow is slow.
    function = facts_of(name).numpy
    assert function is not None
    return function(*operands)


@jax.jit
def _mapped(program: Program, rows: jax.Array) -> list[jax.Array]:
    return jax.vmap(lambda row: program(*row))(rows)
