"""Trial solutions: a network, wrapped so that it has the problem's scale and, where asked, meets its conditions.

Hard conditions are built in one axis at a time. Adding to any function u the polynomial along an axis that cancels
the residuals g of that axis's conditions, u + P(x) g(u), meets every linear condition, Robin and periodic ones
included (Mortari's theory of functional connections, 2017). Where the conditions only give values and initial
derivatives, the form A + F N of Lagaris, Likas and Fotiadis (1998) calls the network N less often: A is a constant
corrected in that way, and the polynomial F vanishes wherever they apply.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Parameters, Scalar
from oscjax.core.compiling import bounded_jit
from oscjax.core.records import Record, static
from oscjax.equations import text
from oscjax.equations.derivatives import Field
from oscjax.equations.problem import Params, as_vector
from oscjax.networks import modules
from oscjax.pinn.corners import Corners
from oscjax.pinn.operators import DifferentialOperator, Function, Point, PointOrColumns
from oscjax.pinn.singularities import Singularities

# The residuals of some of the built-in conditions, for a function, at a point.
ConditionRows = Callable[[Sequence[int], Function, Point], Float[jax.Array, " rows"]]


class Trial(Record):
    """The function that a set of weights stands for.

    Attributes:
        network: A Flax module from `[axes]` to `[unknowns]`.
        trial: The user's own formula around the network, as text or a function, or None.
        conditions: The conditions that are built in, as text or a function, or None.
        rows: For each axis, which of those conditions lie on its faces.
        polynomials: For each axis, P's coefficients `[degree + 1, unknowns, rows]`, highest power first.
        roots: For each axis, those of F; empty where the network itself is corrected.
        middle: P and F are functions of (x - middle) / half.
        stretch: The network is given that coordinate times this.
        layers: If not None, the coordinate is first crowded into boundary layers of these widths; see `crowded`.
        singularities: If not None, the network has an output for each of their functions in each unknown.
        offset: The network's output N stands for offset + size * N.
    """

    network: Any = static()
    trial: Any = static(default=None)
    conditions: Any = static(default=None)
    rows: tuple[tuple[int, ...], ...] = static(default=())
    polynomials: tuple[Float[AnyArray, "powers unknowns rows"], ...] = ()
    roots: tuple[Float[AnyArray, " roots"], ...] = ()
    middle: Float[AnyArray, " axes"]
    half: Float[AnyArray, " axes"]
    stretch: Scalar
    layers: Float[AnyArray, "axes 2"] | None = None
    singularities: Singularities | Corners | None = None
    offset: Float[AnyArray, " unknowns"]
    size: Float[AnyArray, " unknowns"]

    def function(
        self,
        variables: modules.Variables,
        params: Parameters,
        axes: tuple[str, ...],
        names: tuple[str, ...],
        condition_rows: ConditionRows | None = None,
    ) -> Function:
        """The unknowns `names` as one function of the coordinates `axes`.

        `condition_rows` takes the place of `conditions`, whose numbers would be compiled in.
        """
        params = Params(params)
        condition_rows = condition_rows or _rows_of(self.conditions, params, axes, names)

        def constant(*point: Scalar) -> jax.Array:
            return jnp.asarray(self.offset)

        lift: Function = constant
        for axis, roots in enumerate(self.roots):
            if len(roots):
                lift = self._corrected(lift, axis, condition_rows)

        @jax.jit  # Each layer of the trial solution is traced once, however often the next one calls it.
        def with_network(*point: Scalar) -> jax.Array:
            scaled = (jnp.stack(point) - self.middle) / self.half
            inputs = self.stretch * (scaled if self.layers is None else crowded(scaled, self.layers))
            vanishing = math.prod(scaled[axis] - root for axis, roots in enumerate(self.roots) for root in roots)
            return lift(*point) + vanishing * self.size * self._outputs(variables, inputs, jnp.stack(point), names)

        function: Function = with_network
        if self.trial is not None:
            function = _within_formula(function, self.trial, params, axes, names)
        for axis, rows in enumerate(self.rows):
            if rows and not len(self.roots[axis]):
                function = self._corrected(function, axis, condition_rows)
        return function

    def _outputs(
        self, variables: modules.Variables, inputs: jax.Array, point: Point, names: tuple[str, ...]
    ) -> Float[jax.Array, " unknowns"]:
        """N for each unknown."""
        if self.singularities is None:
            return network_outputs(self.network, variables, inputs, names)
        factors = modules.apply(self.network, variables, inputs).reshape(-1, len(names))
        return self.singularities.functions(point) @ factors

    def _corrected(self, function: Function, axis: int, condition_rows: ConditionRows) -> Function:
        @jax.jit
        def corrected(*point: Scalar) -> jax.Array:
            residuals = condition_rows(self.rows[axis], function, jnp.stack(point))
            x = (point[axis] - self.middle[axis]) / self.half[axis]
            polynomial = jnp.zeros(len(self.offset))
            for coefficients in self.polynomials[axis]:
                polynomial = polynomial * x + jnp.sum(coefficients * residuals[None], axis=1)
            return function(*point) + polynomial

        return corrected


class StartedTrial(Record):
    """The trial solution in one window of an initial-value problem, which starts from a given state exactly.

    With s = (t - start) / length, an unknown of order m is its Taylor polynomial plus size · s^m · N(2s - 1).

    Attributes:
        state: The derivatives at `start`, lowest first; zero from an unknown's order on, but for its value.
        length: Negative for a window that runs backwards.
    """

    network: Any = static()
    orders: tuple[int, ...] = static()
    start: Scalar
    length: Scalar
    state: Float[AnyArray, "derivatives unknowns"]
    size: Float[AnyArray, " unknowns"]

    def function(
        self,
        variables: modules.Variables,
        params: Parameters,
        axes: tuple[str, ...],
        names: tuple[str, ...],
        condition_rows: ConditionRows | None = None,
    ) -> Function:
        """The unknowns as one function of the axis. It takes what `Trial.function` takes."""

        def function(t: Scalar) -> jax.Array:
            s = (t - self.start) / self.length
            vanishing = jnp.stack([s**order for order in self.orders])
            outputs = network_outputs(self.network, variables, (2 * s - 1)[None], names)
            return taylor_polynomial(self.start, self.state, t) + self.size * vanishing * outputs

        return function


class NetworkFunction(Record):
    """A trial solution with its weights: a function of one point's coordinates, and a pytree.

    Attributes:
        conditions: The problem's, for a `trial` that has them built in.
        arguments: The parameters that they read.
    """

    trial: Trial | StartedTrial
    variables: modules.Variables
    params: dict[str, Any]
    axes: tuple[str, ...] = static()
    unknowns: tuple[str, ...] = static()
    conditions: DifferentialOperator
    arguments: dict[str, Any]

    def __call__(self, *point: Scalar) -> Float[jax.Array, " unknowns"]:
        def condition_rows(rows: Sequence[int], function: Function, point: Point) -> jax.Array:
            return self.conditions.only(rows)(function, point, self.arguments)

        return self.trial.function(self.variables, self.params, self.axes, self.unknowns, condition_rows)(*point)

    def terms_at(self, operator: DifferentialOperator, point: PointOrColumns) -> list[jax.Array]:
        """An operator's terms. They are traced once, for the loss, its gradient, its Jacobian and the error alike."""
        return _differentiate(operator, self, point)


_differentiate = bounded_jit(DifferentialOperator.differentiate)


def taylor_polynomial(start: Scalar, state: Float[AnyArray, "derivatives unknowns"], t: Scalar) -> jax.Array:
    """The polynomial with the derivatives `state` at `start`, by Horner's rule."""
    total = jnp.asarray(state[-1])
    for order in reversed(range(1, len(state))):
        total = state[order - 1] + (t - start) / order * total
    return total


def crowded(z: Float[AnyArray, " axes"], layers: Float[AnyArray, "axes 2"]) -> Float[jax.Array, " axes"]:
    """A map of [-1, 1] onto itself, along each axis, under which boundary layers are as wide as other features.

    At each end whose layer has a finite width, it adds to z the inverse of a sinh map like Tee and Trefethen's (2006).
    """

    def rising(z: Any) -> jax.Array:
        return z + jnp.arcsinh((1 + z) / layers[:, 0]) - jnp.arcsinh((1 - z) / layers[:, 1])

    return 2 * (rising(z) - rising(-1.0)) / (rising(1.0) - rising(-1.0)) - 1


def network_outputs(network: Any, variables: modules.Variables, inputs: jax.Array, names: Sequence[str]) -> jax.Array:
    """A network's outputs, checked to be one for each unknown."""
    outputs = jnp.ravel(modules.apply(network, variables, inputs))
    if outputs.size != len(names):
        raise ValueError(f"The network has {outputs.size} outputs, but needs one each for {', '.join(names)}.")
    return outputs


def _as_fields(function: Function, axes: tuple[str, ...], count: int) -> list[Field]:
    """Each of the `count` outputs of `function`, in the form that equations and conditions take."""

    def output(index: int) -> Field:
        return Field(lambda *point: function(*(jnp.asarray(x, float) for x in point))[index], axes, (0,) * len(axes))

    return [output(index) for index in range(count)]


def _rows_of(source: Any, params: Params, axes: tuple[str, ...], names: tuple[str, ...]) -> ConditionRows:
    """From conditions as the user stated them."""

    def condition_rows(rows: Sequence[int], function: Function, point: Point) -> jax.Array:
        conditions = text.relations(source, names, axes, tuple(params), True) if isinstance(source, str) else source
        coordinates = point if len(axes) > 1 else ()
        residuals = as_vector(
            jax.tree.leaves(conditions(*_as_fields(function, axes, len(names)), *coordinates, params))
        )
        return jnp.stack([residuals[row] for row in rows])

    return condition_rows


def _within_formula(
    network: Function, source: Any, params: Params, axes: tuple[str, ...], names: tuple[str, ...]
) -> Function:
    """The user's trial solution, in which the network's outputs are N, or N1, N2 and so on."""
    outputs = ("N",) if len(names) == 1 else tuple(f"N{number}" for number in range(1, len(names) + 1))
    formula = text.relations(source, outputs, axes, tuple(params), False) if isinstance(source, str) else source

    @jax.jit
    def trial(*point: Scalar) -> jax.Array:
        values = as_vector(jax.tree.leaves(formula(*_as_fields(network, axes, len(names)), *point, params)))
        if values.size != len(names):
            raise ValueError(f"trial gives {values.size} values, but needs one each for {', '.join(names)}.")
        return values

    return trial
