"""Equations that call functions of their own, such as a spring's law f(y) or a conductivity k(x).

Text calls one by its name, and a Python equation as `p["f"](y(t))`. Its arguments reach it as one flat vector. Once the
functions are bound, the equation is an ordinary Python one, on any number of axes.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Parameters
from oscjax.equations import text
from oscjax.equations.formulas import FUNCTIONS

Binding: TypeAlias = Callable[[Parameters, Float[AnyArray, " arguments"]], AnyArray]  # It may read its own weights.

LISTENER = "function listener"  # A parameter of this name, which no equation can use, is told each call's arguments.


@dataclasses.dataclass(frozen=True, eq=False)
class WithFunctions:
    """An `equation` for which each name in `bindings` is a function."""

    equation: Callable[..., Any]
    bindings: Mapping[str, Binding]

    def __call__(self, *args: Any) -> Any:
        return self.equation(*args[:-1], _BoundParams(args[-1], self.bindings))


@dataclasses.dataclass(frozen=True, eq=False)
class _BoundParams(Mapping[str, Any]):
    params: Parameters
    bindings: Mapping[str, Binding]

    def __getitem__(self, name: str) -> Any:
        return functools.partial(self._call, name) if name in self.bindings else self.params[name]

    def __contains__(self, name: object) -> bool:
        return name in self.bindings or name in self.params

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.bindings else self.params.get(name, default)

    def __iter__(self) -> Iterator[str]:
        return iter({**dict.fromkeys(self.params), **self.bindings})

    def __len__(self) -> int:
        return len({*self.params, *self.bindings})

    def _call(self, name: str, *arguments: Any) -> AnyArray:
        if not arguments:
            raise ValueError(f"The function {name} is called with no argument.")
        xp = jnp if any(isinstance(argument, jax.Array) for argument in arguments) else np
        x = xp.concatenate([xp.ravel(argument) for argument in arguments])
        if listener := self.params.get(LISTENER):
            listener(name, x)
        return self.bindings[name](self.params, x)


def bound_text(
    equation: str,
    unknowns: tuple[str, ...],
    axes: tuple[str, ...],
    values: tuple[str, ...],
    bindings: Mapping[str, Any],
) -> WithFunctions:
    """Reads text that calls the functions in `bindings`. The names `values` stand for numbers."""
    relations = text.relations(equation, unknowns, axes, values, False, functions=tuple(bindings))
    for name in set(bindings) & set(relations.parameters):
        raise ValueError(f"{name} is a function, so it needs its arguments, as in {name}({unknowns[0]}).")
    return WithFunctions(relations, bindings)


def require_free_names(functions: Sequence[str], taken: Sequence[str]) -> None:
    """Refuses a function's name that is `taken`, or that the syntax has."""
    for name in functions:
        if name in (*taken, *FUNCTIONS):
            raise ValueError(
                f"{name} cannot be an unknown function: it is differentiated in the text, or is already the name of an "
                "unknown, an axis, a parameter, an input or a built-in function."
            )
