"""A formula of fitted quantities, with its standard error. The text is parsed, never executed."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.checks import nearest
from oscjax.equations.formulas import CONSTANTS, FUNCTIONS, Builder, Expression, Scope, value_of
from oscjax.equations.syntax import Node, fail, parse
from oscjax.numerics.propagation import Estimate, Parameters, propagate

Quantities: TypeAlias = Mapping[str, AnyArray]  # Real arrays by name, each with the batch's axes first.

_INDEX_AS_CALL = str.maketrans("[]", "()")  # The grammar has no subscripts, so frequency[1] is read as frequency(1).


def derive(
    text: str,
    quantities: Callable[[Parameters], Quantities],
    estimate: Estimate,
    constants: Mapping[str, float] | None = None,
) -> tuple[AnyArray, AnyArray]:
    """The value and the standard error of the formula `text`.

    Its names are those that `quantities` gives for a vector of parameters, and the exact `constants`. An array's name
    stands for all its entries, and takes indices as in Python.

    >>> estimate = Estimate(np.array([5.0, 2.0]), np.array([0.3, 0.4]), np.eye(2))
    >>> value, error = derive("m*(x[0] - x[1])", lambda x: {"x": x}, estimate, {"m": 2})
    >>> float(value), round(float(error), 9)
    (6.0, 1.0)
    """
    batch_rank = np.ndim(estimate.values) - 1
    with np.errstate(all="ignore"):
        shapes = {name: np.shape(value)[batch_rank:] for name, value in quantities(estimate.values).items()}
    expression, shape = _expression(text, shapes, _checked_constants(constants or {}, shapes))

    def formula(parameters: Parameters) -> AnyArray:
        # With the batch's axes last, indices count from the front, and a number broadcasts against an array.
        xp = namespace(parameters)
        first = tuple(range(batch_rank))
        last = tuple(range(-batch_rank, 0))
        named = {name: xp.moveaxis(xp.asarray(value), first, last) for name, value in quantities(parameters).items()}
        value = xp.broadcast_to(value_of(expression, Scope(named, xp)), shape + parameters.shape[:-1])
        return xp.moveaxis(value, last, first)

    return propagate(formula, estimate)


def _checked_constants(constants: Mapping[str, float], fitted: Mapping[str, object]) -> dict[str, float]:
    for name, value in constants.items():
        if name in fitted:
            raise ValueError(f"{name} is a fitted quantity, so it cannot be given a value. Choose another name.")
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise ValueError(f"The constant {name} must be one finite number, not {value!r}.")
    return {name: float(value) for name, value in constants.items()}


def _expression(
    text: str, shapes: Mapping[str, tuple[int, ...]], constants: Mapping[str, float]
) -> tuple[Expression, tuple[int, ...]]:
    """The formula, and the shape of its value, which all its arrays must share."""
    statements = parse(text.translate(_INDEX_AS_CALL)) if isinstance(text, str) else []
    if len(statements) != 1 or len(statements[0]) != 1:
        raise ValueError(f"Expected one formula without '=', such as \"2*{next(iter(shapes))}\", but found {text!r}.")
    array_shapes: set[tuple[int, ...]] = set()

    def resolve(builder: Builder, node: Node) -> Expression | None:
        name = str(node.value)
        if name in constants and not (node.args or node.primes):
            return constants[name]
        if name not in shapes or node.primes:
            if name not in (*CONSTANTS, *FUNCTIONS, *shapes, *constants):
                fail(text, node.at, f"{name} has no value. {nearest(name, [*shapes, *constants])}")
            return None
        index = _index(builder, node, shapes[name])
        if len(index) < len(shapes[name]):
            array_shapes.add(shapes[name][len(index) :])
        if len(array_shapes) > 1:
            fail(text, node.at, f"{name} has another shape than the arrays before it. Pick entries, as in {name}[0].")
        return lambda scope: scope.values[name][index]

    expression = Builder(text, resolve).expression(statements[0][0])
    return expression, next(iter(array_shapes), ())


def _index(builder: Builder, node: Node, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The indices that follow the name of an array of this `shape`."""
    if len(node.args) > len(shape):
        fail(builder.text, node.at, f"{node.value} has the shape {shape}, so these are too many indices.")
    index = []
    for argument, size in zip(node.args, shape, strict=False):
        place = builder.expression(argument)
        if callable(place) or place % 1 or not -size <= place < size:
            fail(builder.text, argument.at, f"This index must be a whole number from 0, and below {size}.")
        index.append(int(place))
    return tuple(index)
