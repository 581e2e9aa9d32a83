"""The loss of a physics-informed network (Raissi, Perdikaris and Karniadakis, 2019), as a sum of named terms."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Parameters, PyTree, Scalar
from oscjax.core.compiling import bounded_jit
from oscjax.core.keys import as_key
from oscjax.core.records import Record, static
from oscjax.equations.analysis.forms import Term
from oscjax.networks import modules
from oscjax.pinn.operators import DifferentialOperator, Function, Point
from oscjax.pinn.points import Bounds, Points, face_count, spread
from oscjax.pinn.regions import RegionPoints
from oscjax.pinn.solution import PinnSolution, shown_points
from oscjax.pinn.trials import NetworkFunction, StartedTrial, Trial, crowded

Weights = dict[str, PyTree]  # {"network": its variables, "constants": {name: value / its starting size}}


class PinnBatch(Record):
    """Where the loss is taken in one step, and how its parts are weighted.

    Attributes:
        points: Where the equations are taken.
        face_points: Each condition is taken at these, moved onto its face. On a region, only a handover is.
        patch_points: On a region, those of each patch of conditions.
        point_weights: Factors on the equations' squared residuals, which broadcast to `[points, equations]`.
        term_weights: Factors on the named terms. One that is missing is 1.
    """

    points: Points
    face_points: Points
    patch_points: tuple[Points, ...] = ()
    point_weights: Float[AnyArray, "#points #equations"] = np.float64(1)
    term_weights: dict[str, Scalar] = dataclasses.field(default_factory=dict)


class Handover(Record):
    """The start of a window of time, where the network must take over the state of the window before.

    Attributes:
        state: Gives the derivatives that are handed over.
        previous: The solution before, as a function that is a pytree.
        time: Where the window starts.
        factors: On each residual. They are zero in the first window, which has the problem's own initial conditions.
    """

    state: DifferentialOperator
    previous: Any
    time: Scalar
    factors: Float[AnyArray, " state"]


class ResidualGroup(NamedTuple):
    """Residuals of one kind: factors · (operator(function) - targets) at some points, with a name for each column."""

    names: tuple[str, ...]
    operator: DifferentialOperator
    points: Points
    targets: Float[jax.Array, "points rows"]
    factors: Float[jax.Array, "points rows"]

    def residuals(self, function: Function, params: Parameters) -> Float[jax.Array, "points rows"]:
        values = jax.vmap(lambda point: self.operator(function, point, params))(self.points)
        return self.factors * (values - self.targets)

    def sum_of_squares(self, function: NetworkFunction, params: Parameters) -> Scalar:
        """That of the residuals, in the way that is fastest to differentiate.

        `residuals` goes point by point instead, so that it shares its tracing with the Jacobian and the error.
        """
        values = self.operator.at_points(function, self.points, params)
        return jnp.sum((self.factors * (values - self.targets)) ** 2)


class Loss(Record):
    """A pure function of the weights, for any optimiser, and a pytree. `oscjax.pinn.loss` builds it.

    It is the mean squared residual of the equations, plus that of each condition that is not built in and of the data.
    Each residual is scaled. Its methods take the weights and, optionally, other `points` or a whole `PinnBatch`.

    Attributes:
        axes, unknowns: Their names.
        orders: The highest order of each unknown along each axis.
        time: The axis along which the problem evolves, or None.
        bounds: The box that is being trained on.
        region: The part of it in which the problem holds, unless that is all of it with conditions on its faces.
        equation, conditions: The problem's.
        condition_names: For the terms; empty if the conditions are built into `trial`.
        source: The conditions as they were stated, if they are built in.
        params: All of the parameters. Those in `learnt` start from these values.
        read: The names of those that the equations and conditions read.
        frozen: The network's collections other than "params", where the weights do not hold them.
        batch: The points and weights that are used by default.
        landmarks: Points on the narrow pulses of the problem's data, if it has any.
        term_sizes: With boundary layers, the typical size of the equations' terms outside them.
        data: The points and the values that were measured.
    """

    axes: tuple[str, ...] = static()
    unknowns: tuple[str, ...] = static()
    orders: tuple[tuple[int, ...], ...] = static()
    time: int | None = static()
    bounds: Bounds
    region: RegionPoints | None = None
    equation: DifferentialOperator
    conditions: DifferentialOperator
    condition_names: tuple[str, ...] = static(default=())
    source: Any = static(default=None)
    trial: Trial | StartedTrial
    params: dict[str, Any]
    read: tuple[str, ...] = static()
    learnt: tuple[str, ...] = static(default=())
    frozen: modules.Variables = dataclasses.field(default_factory=dict)
    batch: PinnBatch
    data: tuple[Points, Float[AnyArray, "points unknowns"]] | None = None
    handover: Handover | None = None
    landmarks: Points | None = None
    equation_factors: Float[AnyArray, " equations"] = 1.0
    term_sizes: Float[AnyArray, "equations terms"] | None = None
    condition_factors: Float[AnyArray, " conditions"] = 1.0
    data_factors: Float[AnyArray, " unknowns"] = 1.0
    needs_x64: bool = static(default=False)

    def init(self, seed: Any = 0) -> Weights:
        """Starting weights, in the present precision."""
        constants = {name: jnp.asarray(self.params[name] / _unit(self.params[name]), float) for name in self.learnt}
        network = self.trial.network
        start = _initial_variables if modules.is_nnx(network) else _jit_initial_variables
        return {"network": start(network, len(self.axes), as_key(seed)), "constants": constants}

    def __call__(self, weights: Weights, points: Any = None) -> Scalar:
        function = self.function(weights)
        params = self.arguments(weights)
        return sum(group.sum_of_squares(function, params) for group in self.groups(self.as_batch(points)))

    def terms(self, weights: Weights, points: Any = None) -> dict[str, Scalar]:
        """The parts of the loss by name: "equation", each soft condition as it was typed, and "data"."""
        return {name: jnp.sum(residuals**2) for name, residuals in self.residuals_by_term(weights, points).items()}

    def residuals_by_term(self, weights: Weights, points: Any = None) -> dict[str, Float[jax.Array, "points rows"]]:
        """The scaled residuals whose squares add up to each term."""
        batch = self.as_batch(points)
        found: dict[str, jax.Array] = {}
        for group, residuals in zip(self.groups(batch), self._by_group(weights, batch), strict=True):
            is_one_term = len(set(group.names)) == 1
            columns = [residuals] if is_one_term else jnp.split(residuals, len(group.names), axis=1)
            found |= dict(zip(group.names, columns, strict=False))
        return found

    def residuals(self, weights: Weights, points: Any = None) -> Float[jax.Array, " rows"]:
        """The flat vector whose sum of squares is the loss."""
        return flat_rows(self._by_group(weights, self.as_batch(points)))

    def linearize(self, weights: Weights, points: Any = None) -> tuple[jax.Array, Float[jax.Array, "rows weights"]]:
        """The residuals and their Jacobian, for Gauss-Newton: one reverse pass for each residual at each point."""
        residuals, gradients = [], []
        for group in self.groups(self.as_batch(points)):

            def at_point(
                weights: Weights, *row: jax.Array, group: ResidualGroup = group
            ) -> tuple[jax.Array, jax.Array]:
                point, targets, factors = row
                values = factors * (group.operator(self.function(weights), point, self.arguments(weights)) - targets)
                return values, values

            per_point = jax.vmap(jax.jacrev(at_point, has_aux=True), (None, 0, 0, 0), out_axes=(-1, 0))
            tree, values = per_point(weights, group.points, group.targets, group.factors)
            residuals.append(values)
            gradients.append(jnp.concatenate([_weights_by_rows(leaf) for leaf in jax.tree.leaves(tree)]))
        return flat_rows(residuals), jnp.concatenate(gradients, axis=1).T

    def equation_residuals(self, weights: Weights, points: Points) -> Float[jax.Array, "points equations"]:
        """The equations' residuals at `points`, each divided by the typical size of its terms."""
        function = self.function(weights)
        params = self.arguments(weights)
        residuals = jax.vmap(lambda point: self.equation(function, point, params))(points)
        return self._equation_factors_at(points) * residuals

    def face_residuals(self, weights: Weights, face_points: Points) -> Float[jax.Array, "points rows"]:
        """The scaled residuals of the soft conditions and of the handover."""
        _, *on_faces = self.replace(data=None)._by_group(weights, self.batch.replace(face_points=face_points))
        return jnp.concatenate(on_faces, axis=1)

    def patch_residuals(
        self, weights: Weights, patch_points: Sequence[Points]
    ) -> list[Float[jax.Array, "points rows"]]:
        """On a region, the scaled residuals of each patch's conditions."""
        only_conditions = self.replace(data=None, handover=None)
        return only_conditions._by_group(weights, self.batch.replace(patch_points=tuple(patch_points)))[1:]

    def spread(self, count: int) -> Points:
        """`count` fixed points that fill the box, or the region."""
        return spread(self.bounds, count) if self.region is None else self.region.spread(self.bounds, count)

    def batch_at(self, points: Points) -> PinnBatch:
        """`points`, with as many for the conditions as suit them."""
        on_patches = () if self.region is None else self.region.spread_on_patches(self.bounds, len(points))
        return PinnBatch(points=points, face_points=self.spread(face_count(*points.shape)), patch_points=on_patches)

    @property
    def domain(self) -> Bounds:
        """The problem's own box, which a region may fill only in part."""
        return self.bounds if self.region is None else self.region.geometry.bounds

    @property
    def layers(self) -> Float[AnyArray, "axes 2"] | None:
        """The widths of the boundary layers that the network sees stretched, if there are any."""
        return self.trial.layers if isinstance(self.trial, Trial) else None

    def _equation_factors_at(self, points: Points) -> Float[jax.Array, "#points equations"]:
        """In a boundary layer, each derivative is larger by as much as the coordinate is stretched."""
        if self.term_sizes is None:
            return jnp.atleast_2d(self.equation_factors)
        trial = self.trial
        assert isinstance(trial, Trial)

        def stretching(point: Point) -> jax.Array:
            scaled = (point - trial.middle) / trial.half
            slopes = jax.jvp(lambda z: crowded(z, self.layers), (scaled,), (jnp.ones_like(scaled),))[1]
            return jnp.stack([math.prod(map(pow, slopes, term.orders)) for term in self.equation.terms])

        return 1 / (jax.vmap(stretching)(points) @ self.term_sizes.T)

    def constants(self, weights: Weights) -> dict[str, Any]:
        """All of the parameters, with those that are learnt at their values in `weights`."""
        params = precision.unshared(self.params)
        return params | {name: weights["constants"][name] * _unit(params[name]) for name in self.learnt}

    def arguments(self, weights: Weights) -> dict[str, Any]:
        """The parameters as the operators take them."""
        constants = self.constants(weights)
        return {name: jnp.asarray(constants[name], float) for name in self.read}

    def variables(self, weights: Weights) -> modules.Variables:
        """The network's variables. No gradient reaches a collection other than "params"."""
        fixed = jax.lax.stop_gradient(
            self.frozen | {name: x for name, x in weights["network"].items() if name != "params"}
        )
        return {**weights["network"], **fixed}

    def function(self, weights: Weights) -> NetworkFunction:
        """The function of one point's coordinates that `weights` stand for."""
        if self.needs_x64 and not precision.x64():
            raise ValueError("This domain is too fine for float32. Call jax.config.update('jax_enable_x64', True).")
        function = NetworkFunction(
            trial=self.trial,
            variables=self.variables(weights),
            params=self.constants(weights),
            axes=self.axes,
            unknowns=self.unknowns,
            conditions=self.conditions,
            arguments=self.arguments(weights),
        )
        return precision.unshared(function)

    def solution(self, weights: Weights) -> PinnSolution:
        """The function that `weights` stand for. Its `error` is NaN until `oscjax.pinn.measured` sets it."""
        shown = np.stack(shown_points(self.domain, self.time), axis=-1)
        with precision.float64():
            outcome = _outcome(self.replace(source=None), weights, shown.reshape(-1, len(self.axes)))
            value, variables, params, residual = precision.on_host(outcome)
        return PinnSolution(
            inputs=self.axes,
            names=self.unknowns,
            time=None if self.time is None else self.axes[self.time],
            bounds=self.domain,
            region=None if self.region is None else self.region.geometry.source,
            needs_x64=self.needs_x64,
            form=precision.on_host(self.trial if self.source is None else self.trial.replace(conditions=self.source)),
            weights=variables,
            params=params,
            learnt=self.learnt,
            loss=value,
            residual=residual.reshape(*shown.shape[:-1], -1),
            error=np.float64(np.nan),
            converged=np.False_,
        )

    def as_batch(self, points: Any) -> PinnBatch:
        """The batch that a method's argument `points` stands for."""
        if isinstance(points, PinnBatch):
            return points
        if points is None:
            return self.batch
        return self.batch.replace(points=jnp.reshape(jnp.asarray(points, float), (-1, len(self.axes))))

    def groups(self, batch: PinnBatch) -> list[ResidualGroup]:
        """The kinds of residual in the loss. The equations come first, and the data last."""
        self, batch = precision.unshared((self, batch))

        def group(
            names: Sequence[str], operator: Any, points: Points, factors: Any, targets: Any = 0.0
        ) -> ResidualGroup:
            shape = (len(points), len(operator.uses))
            term_weights = jnp.array([batch.term_weights.get(name, 1.0) for name in names], float)
            factors = jnp.broadcast_to(factors, shape) * jnp.sqrt(term_weights)[None] / math.sqrt(len(points))
            return ResidualGroup(
                tuple(names), operator, jnp.asarray(points, float), jnp.broadcast_to(targets, shape), factors
            )

        factors = self._equation_factors_at(batch.points) * jnp.atleast_2d(jnp.sqrt(batch.point_weights))
        groups = [group(["equation"], self.equation, batch.points, factors)]
        if self.condition_names and self.region is not None:
            all_factors = jnp.broadcast_to(self.condition_factors, len(self.condition_names))
            for patch, points in zip(self.region.patches, batch.patch_points, strict=True):
                names = [self.condition_names[row] for row in patch.rows]
                groups.append(group(names, self.conditions.only(patch.rows), points, all_factors[np.array(patch.rows)]))
        elif self.condition_names:
            groups.append(group(self.condition_names, self.conditions, batch.face_points, self.condition_factors))
        if (handover := self.handover) is not None:
            points = jnp.asarray(batch.face_points, float).at[:, self.time].set(handover.time)
            targets = jax.vmap(lambda point: handover.state(handover.previous, point, {}))(points)
            groups.append(group(["handover"], handover.state, points, handover.factors, targets))
        if self.data is not None:
            points, values = self.data
            factors = jnp.where(jnp.isnan(values), 0, jnp.atleast_2d(self.data_factors))
            groups.append(group(["data"], self.values, points, factors, jnp.nan_to_num(values)))
        return groups

    @property
    def values(self) -> DifferentialOperator:
        """The operator that gives the unknowns themselves."""
        axes = len(self.axes)
        return DifferentialOperator.of_terms(
            [Term(index, (0,) * axes, (None,) * axes) for index in range(len(self.orders))]
        )

    def _by_group(self, weights: Weights, batch: PinnBatch) -> list[jax.Array]:
        function = self.function(weights)
        params = self.arguments(weights)
        return [group.residuals(function, params) for group in self.groups(batch)]


def flat_rows(by_group: Sequence[Float[jax.Array, "points rows ..."]]) -> Float[jax.Array, "all_rows ..."]:
    """The order of all residuals: by group, then by row, then by point."""
    return jnp.concatenate([jnp.swapaxes(part, 0, 1).reshape(-1, *part.shape[2:]) for part in by_group])


def _weights_by_rows(gradients: Float[jax.Array, "rows *weights points"]) -> Float[jax.Array, "weights rows*points"]:
    rows = len(gradients)
    points = gradients.shape[-1]
    return gradients.reshape(rows, -1, points).swapaxes(0, 1).reshape(-1, rows * points)


def _unit(start: Any) -> jax.Array:
    """What a learnt constant is divided by, so that the optimiser sees a number near 1."""
    return jnp.where(start == 0, 1.0, abs(start))


def _initial_variables(network: Any, axes: int, key: jax.Array) -> modules.Variables:
    def widened(leaf: jax.Array) -> jax.Array:  # Flax makes float32 weights even with x64 on.
        return leaf.astype(float) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(widened, modules.initial_variables(network, key, jnp.zeros(axes)))


_jit_initial_variables = jax.jit(_initial_variables, static_argnums=(0, 1))


@bounded_jit
def _outcome(
    loss: Loss, weights: Weights, points: Points
) -> tuple[Scalar, modules.Variables, dict[str, Any], jax.Array]:
    """The loss, the variables, the parameters, and the equations' own residuals at `points`."""
    weights = jax.tree.map(lambda leaf: leaf.astype(float) if leaf.dtype.kind == "f" else leaf, weights)
    residuals = loss.replace(equation_factors=1.0, term_sizes=None).equation_residuals(weights, points)
    return loss(weights), loss.variables(weights), loss.constants(weights), residuals
