"""Trial solutions: a network, wrapped so that it has the problem's scale and, where asked, meets its conditions.

Hard conditions are built in one axis at a time. Adding to any function u the polynomial along an axis that cancels
the residuals g of that axis's conditions, u + P(x) g(u), meets every linear condition, Robin and periodic ones
included. Where the conditions only give values and initial derivatives, Lagaris's A + F N calls the network N less
often: A is a constant corrected in that way, and the polynomial F vanishes wherever they apply.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from oscjax.core.records import Record, static
from oscjax.equations import text
from oscjax.equations.derivatives import Field
from oscjax.equations.problem import Params, as_vector

Function = Callable[..., jax.Array]  # From one scalar for each axis to `[unknowns]`.


class Trial(Record):
    """The function that a set of weights stands for.

    Attributes:
        network: A Flax module from `[axes]` to `[unknowns]`.
        trial: The user's own formula around the network, as text or a function, or None.
        conditions: The conditions that are built in, as text or a function, or None.
        rows: For each axis, which of those conditions lie on its faces.
        polynomials: For each axis, P's coefficients `[degree + 1, unknowns, rows]`, highest power first.
        roots: For each axis, those of F; empty where the network itself is corrected.
        middle: `[axes]`. P and F are functions of (x - middle) / half.
        half: `[axes]`.
        stretch: The network is given that coordinate times this.
        offset: `[unknowns]`. The network's output N stands for offset + size * N.
        size: `[unknowns]`.
    """

    network: Any = static()
    trial: Any = static(default=None)
    conditions: Any = static(default=None)
    rows: tuple[tuple[int, ...], ...] = static(default=())
    polynomials: tuple[Any, ...] = ()
    roots: tuple[Any, ...] = ()
    middle: Any
    half: Any
    stretch: Any
    offset: Any
    size: Any

    def function(
        self, weights: Any, params: Mapping[str, Any], axes: tuple[str, ...], names: tuple[str, ...]
    ) -> Function:
        """The unknowns `names` as one function of the coordinates `axes`."""
        params = Params(params)

        @jax.jit  # Each layer of the trial solution is traced once, however often the next one calls it.
        def network(*point: jax.Array) -> jax.Array:
            inputs = (jnp.stack(point) - self.middle) * (self.stretch / self.half)
            outputs = jnp.ravel(self.network.apply(weights, inputs))
            if outputs.size != len(names):
                raise ValueError(f"The network has {outputs.size} outputs, but needs one each for {', '.join(names)}.")
            return self.size * outputs

        lift: Function = lambda *point: jnp.asarray(self.offset)  # noqa: E731
        for axis, roots in enumerate(self.roots):
            if len(roots):
                lift = self._corrected(lift, axis, axes, names, params)

        def vanishing(*point: jax.Array) -> jax.Array:
            scaled = (jnp.stack(point) - self.middle) / self.half
            factors = [scaled[axis] - root for axis, roots in enumerate(self.roots) for root in roots]
            return lift(*point) + math.prod(factors) * network(*point)

        function: Function = vanishing
        if self.trial is not None:
            outputs = ("N",) if len(names) == 1 else tuple(f"N{index + 1}" for index in range(len(names)))
            function = _wrapped(function, _as_function(self.trial, outputs, axes, params, False), axes, names, params)
        for axis, rows in enumerate(self.rows):
            if rows and not len(self.roots[axis]):
                function = self._corrected(function, axis, axes, names, params)
        return function

    def _corrected(
        self, function: Function, axis: int, axes: tuple[str, ...], names: tuple[str, ...], params: Params
    ) -> Function:
        conditions = _as_function(self.conditions, names, axes, params, True)

        @jax.jit
        def corrected(*point: jax.Array) -> jax.Array:
            fields = as_fields(function, axes, len(names))
            misses = as_vector(jax.tree.leaves(conditions(*fields, *(point if len(axes) > 1 else ()), params)))
            own = jnp.stack([misses[row] for row in self.rows[axis]])
            x, total = (point[axis] - self.middle[axis]) / self.half[axis], jnp.zeros(len(names))
            for coefficients in self.polynomials[axis]:
                total = total * x + jnp.sum(coefficients * own[None], axis=1)
            return function(*point) + total

        return corrected


def as_fields(function: Function, axes: tuple[str, ...], count: int) -> list[Field]:
    """Each of the `count` outputs of `function`, in the form that equations and conditions take."""

    def output(index: int) -> Field:
        return Field(lambda *point: function(*(jnp.asarray(x, float) for x in point))[index], axes, (0,) * len(axes))

    return [output(index) for index in range(count)]


def _as_function(
    source: Any, names: tuple[str, ...], axes: tuple[str, ...], params: Params, conditions: bool
) -> Callable[..., Any]:
    return text.relations(source, names, axes, tuple(params), conditions) if isinstance(source, str) else source


def _wrapped(
    network: Function, formula: Callable[..., Any], axes: tuple[str, ...], names: Sequence[str], params: Params
) -> Function:
    @jax.jit
    def trial(*point: jax.Array) -> jax.Array:
        values = as_vector(jax.tree.leaves(formula(*as_fields(network, axes, len(names)), *point, params)))
        if values.size != len(names):
            raise ValueError(f"trial gives {values.size} values, but needs one each for {', '.join(names)}.")
        return values

    return trial
