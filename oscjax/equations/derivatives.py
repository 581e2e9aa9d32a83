"""Derivatives by name, so that a residual reads like its equation."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from oscjax.core import precision
from oscjax.core.arrays import AnyArray
from oscjax.core.checks import require_choice
from oscjax.core.complex_values import joined
from oscjax.core.results import Result
from oscjax.equations.analysis.code import DIFFERENTIATED, OWN_DERIVATIVE, SLOPE, VARIABLE
from oscjax.equations.vocabulary import NORMAL


@dataclasses.dataclass(frozen=True)
class Field:
    """A function of the coordinates named `inputs`, differentiated `orders[i]` times along each."""

    function: Callable[..., Any]
    inputs: tuple[str, ...]
    orders: tuple[int, ...]

    def __call__(self, /, *args: AnyArray, **named: Any) -> AnyArray:
        """Coordinates go by position or by name. Other named arguments go to the function."""
        by_name = [name for name in self.inputs[len(args) :] if name in named]
        point = (*args, *(named[name] for name in by_name))
        if len(point) != len(self.inputs):
            raise ValueError(f"This function takes {', '.join(self.inputs)}, but was given {len(point)} values.")
        return self.at(point, {name: value for name, value in named.items() if name not in by_name})

    def at(self, point: tuple[AnyArray, ...], options: dict[str, Any]) -> AnyArray:
        """The derivative at `point`. `options` go to the function."""
        function = functools.partial(self.function, **options)
        if not any(self.orders):
            return function(*point)
        marked = precision.tracing() and not isinstance(self.function, Result)  # A result is smooth to its error.
        derivative: Callable[..., Any] = function
        for axis, order in enumerate(self.orders):
            for _ in range(order):
                derivative = _partial_derivative(derivative, axis, marked)
        if precision.tracing():
            return derivative(*point)
        with precision.float64():
            if isinstance(self.function, Result):
                function(*point)  # It refuses points outside its range, which it cannot do while it is traced.
            return precision.on_host(derivative(*(jnp.asarray(x, float) for x in point)))


@dataclasses.dataclass(frozen=True)
class Stub(Field):
    """Stands in for an unknown: `function(orders, point)` supplies each derivative. `plain` ones give NumPy values.

    In a PDE's conditions it knows the `region`, whose normal `d` may go along.
    """

    plain: bool = False
    region: Any = None

    def at(self, point: tuple[AnyArray, ...], options: dict[str, Any]) -> AnyArray:
        return self.function(self.orders, point)


def d(function: Callable[..., Any], *axes: str) -> Field:
    """The derivative of `function` along each named axis in turn: `d(u, "x", "x")` is ∂²u/∂x².

    The names are those of a problem's domain for its unknowns, the inputs of a result, or the arguments of a Python
    function. Given arrays, the function must act on each element alone. Forward-mode differentiation gives the
    same values as `jax.grad`, for vector outputs too. In a PDE's conditions, "n" is the outward normal.

    >>> float(d(lambda x, t: x**3 * t, "x", "x")(2.0, 5.0))
    60.0
    """
    if not callable(function):
        raise ValueError('d differentiates a function, not a value: write d(y, "t")(t), not d(y(t), "t").')
    field = function if isinstance(function, Field) else _as_field(function, axes)
    if not axes:
        return field
    if isinstance(field, Stub) and field.region is not None and NORMAL in set(axes) - set(field.inputs):
        others = list(axes)
        others.remove(NORMAL)
        return d(_normal_derivative(field), *others)
    for axis in axes:
        require_choice("axis", axis, field.inputs)
    orders = tuple(order + axes.count(name) for name, order in zip(field.inputs, field.orders, strict=True))
    return dataclasses.replace(field, orders=orders)


def _normal_derivative(unknown: Stub) -> Stub:
    """The sum of the gradient's components times the normal's. A further derivative leaves the normal as it is."""

    def derivative(orders: tuple[int, ...], point: tuple[AnyArray, ...]) -> AnyArray:
        space = unknown.region.space
        normal = [1.0] * len(point) if unknown.plain else unknown.region.normal(jnp.stack(point).astype(float))
        raised = [(*orders[:axis], orders[axis] + 1, *orders[axis + 1 :]) for axis in space]
        return sum(normal[axis] * unknown.function(own, point) for axis, own in zip(space, raised, strict=True))

    return dataclasses.replace(unknown, function=derivative)


def argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of a function's positional arguments that have no default."""
    return tuple(
        name
        for name, argument in inspect.signature(function).parameters.items()
        if argument.kind <= argument.POSITIONAL_OR_KEYWORD and argument.default is argument.empty
    )


def _as_field(function: Callable[..., Any], axes: tuple[str, ...]) -> Field:
    inputs = getattr(function, "inputs", None) or argument_names(function)
    if len(inputs) <= 1 and not hasattr(function, "inputs"):  # With one argument, its name does not matter.
        inputs = axes[:1] or ("x",)
    return Field(function, tuple(inputs), (0,) * len(inputs))


def _marked(variable: jax.Array, value: AnyArray, slope: AnyArray) -> AnyArray:
    """`slope`. Names come in threes, so that the analysis can tell which value was differentiated by which variable."""
    if jnp.iscomplexobj(value):
        return joined(_marked(variable, value.real, slope.real), _marked(variable, value.imag, slope.imag))
    checkpoint_name(variable, VARIABLE)
    checkpoint_name(value, DIFFERENTIATED)
    return checkpoint_name(slope, SLOPE)


def _partial_derivative(function: Callable[..., Any], axis: int, marked: bool) -> Callable[..., Any]:
    """The derivative of `function` by its argument number `axis`, in forward mode."""

    def derivative(*point: AnyArray) -> AnyArray:
        def along_axis(x: jax.Array) -> AnyArray:
            return function(*point[:axis], x, *point[axis + 1 :])

        x = jnp.asarray(point[axis], jnp.result_type(point[axis], float))
        with jax.named_scope(OWN_DERIVATIVE):
            value, slope = jax.jvp(along_axis, (x,), (jnp.ones_like(x),))
        return jax.tree.map(functools.partial(_marked, x), value, slope) if marked else slope

    return derivative
