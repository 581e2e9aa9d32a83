"""Derivatives by name, so that a residual reads like its equation."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from oscjax.core import precision
from oscjax.core.checks import require_choice
from oscjax.core.results import Result


@dataclasses.dataclass(frozen=True)
class Field:
    """A function of the coordinates named `inputs`, differentiated `orders[i]` times along each."""

    function: Callable[..., Any]
    inputs: tuple[str, ...]
    orders: tuple[int, ...]

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        point = (*args, *(named.pop(name) for name in self.inputs[len(args) :] if name in named))
        if len(point) != len(self.inputs):
            raise ValueError(f"This function takes {', '.join(self.inputs)}, but was given {len(point)} values.")
        return self.at(point, named)

    def at(self, point: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """The derivative at `point`. `options` go to the function."""

        def function(*point: Any) -> Any:
            return self.function(*point, **options)

        if not any(self.orders):
            return function(*point)
        derivative: Callable[..., Any] = function
        for axis, order in enumerate(self.orders):
            for _ in range(order):
                derivative = _along(derivative, axis)
        if precision.tracing():
            return derivative(*point)
        with precision.float64():
            if isinstance(self.function, Result):
                function(*point)  # Refuses points that it has not learnt.
            return precision.on_host(derivative(*(jnp.asarray(x, float) for x in point)))


@dataclasses.dataclass(frozen=True)
class Stub(Field):
    """Stands in for an unknown: `function(orders, point)` supplies each derivative. `plain` ones give NumPy values."""

    plain: bool = False

    def at(self, point: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return self.function(self.orders, point)


def d(function: Callable[..., Any], *axes: str) -> Field:
    """The derivative of `function` along each named axis in turn: `d(u, "x", "x")` is ∂²u/∂x².

    The names are those of a problem's domain for its unknowns, the inputs of a result, or the arguments of a Python
    function. Given arrays, the function must act on each element alone. Forward-mode differentiation gives the
    same values as `jax.grad`, for vector outputs too.

    >>> float(d(lambda x, t: x**3 * t, "x", "x")(2.0, 5.0))
    60.0
    """
    if not callable(function):
        raise ValueError('d differentiates a function, not a value: write d(y, "t")(t), not d(y(t), "t").')
    if not isinstance(function, Field):
        inputs = getattr(function, "inputs", None) or argument_names(function)
        if len(inputs) <= 1 and not hasattr(function, "inputs"):  # With one argument, its name does not matter.
            inputs = axes[:1] or ("x",)
        function = Field(function, tuple(inputs), (0,) * len(inputs))
    if not axes:
        return function
    for axis in axes:
        require_choice("axis", axis, function.inputs)
    orders = tuple(order + axes.count(name) for name, order in zip(function.inputs, function.orders, strict=True))
    return dataclasses.replace(function, orders=orders)


def argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of a function's positional arguments that have no default."""
    return tuple(
        name
        for name, argument in inspect.signature(function).parameters.items()
        if argument.kind <= argument.POSITIONAL_OR_KEYWORD and argument.default is argument.empty
    )


def _along(function: Callable[..., Any], axis: int) -> Callable[..., Any]:
    def derivative(*point: Any) -> Any:
        x = jnp.asarray(point[axis], jnp.result_type(point[axis], float))
        return jax.jvp(lambda x: function(*point[:axis], x, *point[axis + 1 :]), (x,), (jnp.ones_like(x),))[1]

    return derivative
