"""The loss of a physics-informed network."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from oscjax.core import precision
from oscjax.core.checks import require_choice
from oscjax.core.keys import as_key
from oscjax.core.records import Record, static
from oscjax.equations.analysis.forms import Form, form_of, parameters_of
from oscjax.equations.analysis.structure import initial_point
from oscjax.equations.problem import Params, Problem, as_vector
from oscjax.equations.text import Relations
from oscjax.networks.mlp import MLP
from oscjax.pinn.analysis import Scales, hard_fields, scales_of
from oscjax.pinn.points import collocation, measurements, spread
from oscjax.pinn.solution import PinnSolution, shown_points
from oscjax.pinn.trials import Trial, as_fields

WIDTHS, DEEPER, ACTIVATION = (64,), (16, 16), "sine"
STRETCH = (8.0, 100.0)  # The least and most radians that the first layer of a sine MLP spans over half of an axis.
NONLINEAR_STRETCH = (8.0, 25.0)

# A group of residuals: the function of the weights and one row of the arrays, and those arrays.
Group = tuple[Callable[..., jax.Array], tuple[Any, ...]]


class Loss(Record):
    """A pure function of the weights, for any optimiser. `loss` builds it.

    The weights are `{"network": ..., "constants": {name: value / its starting size}}`. The loss is the mean squared
    residual of the equations, plus those of the conditions that are not built in and of the data, each scaled.
    `start` is the point from which training should spread, if there is one.
    """

    problem: Problem = static()
    learnt: tuple[str, ...] = static()
    soft: bool = static()
    start: float | None = static()
    trial: Trial
    params: dict[str, Any]
    points: Any
    face_points: Any
    data: tuple[Any, Any]
    equation_factor: Any
    condition_factor: Any
    data_factor: Any

    def init(self, seed: Any = 0) -> dict[str, Any]:
        """Starting weights, in the present precision."""
        return _initial(self, as_key(seed))

    def __call__(self, weights: Any, points: Any = None) -> jax.Array:
        """The loss, with the equations taken at `points`, `[n, axes]`, if they are given."""
        return jnp.sum(self.residuals(weights, points) ** 2)

    def residuals(self, weights: Any, points: Any = None) -> jax.Array:
        """The flat vector whose sum of squares is the loss."""
        return as_vector([_on_rows(rows, weights, arrays) for rows, arrays in self._groups(points)])

    def linearize(self, weights: Any) -> tuple[jax.Array, jax.Array]:
        """The residuals and their Jacobian, for `least_squares`: one reverse pass for each point."""
        flat, unravel = ravel_pytree(weights)

        def both(rows: Callable[..., jax.Array]) -> Callable[..., Any]:
            return jax.jacrev(lambda flat, *row: (rows(unravel(flat), *row),) * 2, has_aux=True)

        parts = [_on_rows(both(rows), flat, arrays) for rows, arrays in self._groups(None)]
        jacobian = jnp.concatenate([part[0].reshape(-1, flat.size) for part in parts])
        return as_vector([part[1] for part in parts]), jacobian

    def constants(self, weights: Any) -> dict[str, Any]:
        """All of the parameters, with those that are learnt at their values in `weights`."""
        return self.params | {name: weights["constants"][name] * _unit(self.params[name]) for name in self.learnt}

    def solution(self, weights: Any) -> PinnSolution:
        """The function that `weights` stand for. Its `error` is NaN until `measured` sets it."""
        bounds = np.array(list(self.problem.domain.values()))
        shown = np.stack(shown_points(self.problem.axes, bounds), axis=-1)
        with precision.float64():
            value, params, residual = precision.on_host(_outcome(self, weights, shown.reshape(-1, len(bounds))))
        return precision.on_host(
            PinnSolution(
                inputs=self.problem.axes,
                names=self.problem.unknowns,
                bounds=bounds,
                needs_x64=precision.beyond_float32(*bounds.T),
                form=self.trial,
                weights=weights["network"],
                params=params,
                learnt=self.learnt,
                loss=value,
                residual=residual.reshape(*shown.shape[:-1], -1),
                error=np.float64(np.nan),
                converged=np.False_,
            )
        )

    def _groups(self, points: Any) -> list[Group]:
        problem, self = self.problem, precision.unshared(self)
        if precision.beyond_float32(*np.transpose(list(problem.domain.values()))) and not precision.x64():
            raise ValueError("This domain is too fine for float32. Call jax.config.update('jax_enable_x64', True).")

        def fields(weights: Any) -> tuple[list[Any], Params]:
            params = Params(self.constants(weights))
            function = self.trial.function(weights["network"], params, problem.axes, problem.unknowns)
            return as_fields(function, problem.axes, len(problem.unknowns)), params

        def relations(at: Callable[..., Any], factor: Any, points: Any) -> Group:
            def rows(weights: Any, point: jax.Array) -> jax.Array:
                unknowns, params = fields(weights)
                return as_vector(at(unknowns, tuple(point), params)) * factor / math.sqrt(len(points))

            return rows, (points,)

        def misfits(weights: Any, point: jax.Array, measured: jax.Array) -> jax.Array:
            values = jnp.stack([unknown(*point) for unknown in fields(weights)[0]])
            return jnp.where(jnp.isnan(measured), 0, values - measured) * self.data_factor

        inside = self.points if points is None else jnp.reshape(jnp.asarray(points, float), (-1, len(problem.axes)))
        groups = [relations(problem.equation_at, self.equation_factor, inside)]
        if self.soft:
            groups.append(relations(problem.conditions_at, self.condition_factor, self.face_points))
        return [*groups, (misfits, self.data)] if len(self.data[0]) else groups


def loss(
    problem: Problem,
    network: Any = None,
    *,
    trial: Any = None,
    points: Any = None,
    data: Sequence[Any] | None = None,
    learn: Sequence[str] | Mapping[str, Any] = (),
    scale: bool = True,
    condition_weight: float = 1.0,
    data_weight: float = 1.0,
) -> Loss:
    """The loss that `method="pinn"` minimises.

    Args:
        problem: The problem.
        network: A Flax module from `[axes]` to `[unknowns]`. The default is an `MLP`.
        trial: "hard" builds the conditions into the solution and "soft" adds them to the loss; the default is hard
            where that is possible. Or your own trial solution: text such as "1 + x*N", with N1, N2, ... for several
            unknowns, or `trial(*outputs, *coordinates, p)`. Conditions that it does not meet join the loss.
        points: How many points the equations are taken at, or the points themselves, `[n, axes]`.
        data: Measurements: an array for each axis, then the values or `{unknown: values}`. NaN marks a gap.
        learn: The parameters to train, as names or as `{name: starting value}`. One with no value starts at 1.
        scale: Bring the network's inputs and outputs, and every residual, to a size near 1.
        condition_weight: A factor on the conditions' part of the loss.
        data_weight: A factor on the data's part of the loss.

    >>> decay = loss(Problem("y' = -y", "y(0) = 1", {"t": (0, 1)}))
    >>> jax.grad(decay)(decay.init(seed=0)).keys()
    dict_keys(['constants', 'network'])
    """
    if precision.tracing():
        raise ValueError("A PINN cannot be set up under jit, vmap or grad. Build oscjax.pinn.loss outside; it traces.")
    for name, weight in (("condition_weight", condition_weight), ("data_weight", data_weight)):
        if not 0 < weight < math.inf:
            raise ValueError(f"{name} must be positive and finite, not {weight}.")
    problem, learnt = _with_starts(problem, learn)
    count, own = len(problem.unknowns), trial not in (None, "hard", "soft")
    if own and not callable(trial) and not (isinstance(trial, str) and "N" in trial):
        raise ValueError(f"trial is 'hard', 'soft', a formula in the network N or a function, not {trial!r}.")
    if network is not None and not (hasattr(network, "init") and hasattr(network, "apply")):
        raise ValueError(f"network must be a Flax module, such as oscjax.MLP((32, 32)), not {network!r}.")
    bounds = np.array(list(problem.domain.values()))
    middle, half = (bounds.mean(axis=1), np.ptp(bounds, axis=1) / 2) if scale else (0 * bounds[:, 0], bounds[:, 0] ** 0)
    inside, measured, probes = collocation(bounds, points), measurements(problem, data), spread(bounds, 64)
    face_count = 1 if len(bounds) == 1 else 3 * math.ceil(len(inside) ** (1 - 1 / len(bounds)))

    with precision.float64():
        form = form_of(problem)
        conditions, start = len(form.conditions.uses), _start(form)
        if network is None:  # A second layer makes the harmonics that a nonlinear oscillator has.
            network = MLP(WIDTHS if start is None else DEEPER, count, ACTIVATION, "torch")
        spare = len(bounds) == 1 and conditions > sum(order for (order,) in form.orders)
        if data is None and (data_weight != 1 or (learnt and not spare)):
            raise ValueError("learn needs data, or for an ODE an extra condition; data_weight needs data too.")
        plain = Scales(np.zeros(count), np.ones(count), np.ones(count), np.ones(conditions))
        scales = scales_of(form, probes, half, measured[1]) if scale else plain
        offset, size = (plain if own else scales)[:2]
        waves = scale and isinstance(network, MLP) and network.activation == "sine"
        stretch = (
            np.clip(1.3 * scales.radians, *(STRETCH if start is None else NONLINEAR_STRETCH))
            if waves
            else np.float64(1)
        )
        soft = Loss(
            problem=problem,
            learnt=learnt,
            soft=conditions > 0,
            start=start if data is None and not np.ndim(points) else None,
            trial=Trial(
                network=network,
                trial=trial if own else None,
                middle=middle,
                half=half,
                stretch=stretch,
                offset=offset,
                size=size,
            ),
            params=dict(problem.params),
            points=inside,
            face_points=spread(bounds, face_count),
            data=measured,
            equation_factor=1 / scales.equation,
            condition_factor=math.sqrt(condition_weight) / scales.conditions,
            data_factor=math.sqrt(data_weight / max(len(measured[0]), 1)) / scales.size,
        )
        if trial == "soft" or not conditions:
            return soft
        if own:
            return soft.replace(soft=not _meets_conditions(soft))
        if found := hard_fields(form, probes, middle, half):
            source = problem.conditions.text if isinstance(problem.conditions, Relations) else problem.conditions
            hard = soft.replace(trial=soft.trial.replace(conditions=source, **found))
            if _meets_conditions(hard):
                return hard.replace(soft=False)
    if trial == "hard":
        raise ValueError(
            "These conditions cannot be built in: they must be independent, linear with fixed coefficients, each on "
            "the faces of one axis, and agree at the corners. Use trial='soft', or write a trial solution."
        )
    return soft


def _start(form: Form) -> float | None:
    """Where the conditions are, if this is a nonlinear initial-value problem on one axis."""
    linear = form.equation.program.is_linear(frozenset(range(1, len(form.equation.terms) + 1)))
    return None if linear or len(form.orders[0]) > 1 else initial_point(form)


def _with_starts(problem: Problem, learn: Sequence[str] | Mapping[str, Any]) -> tuple[Problem, tuple[str, ...]]:
    names = (learn,) if isinstance(learn, str) else tuple(learn)
    for name in names:
        require_choice("parameter", name, parameters_of(problem))
    starts = learn if isinstance(learn, Mapping) else {name: problem.params.get(name, 1.0) for name in names}
    return problem.replace(params={**problem.params, **starts}), names


def _meets_conditions(loss: Loss) -> bool:
    """Whether the trial solution meets the conditions for arbitrary weights and constants."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(_initial, loss, jax.random.key(0))
    weights = jax.tree.map(lambda leaf: rng.uniform(-1, 1, leaf.shape) / math.sqrt(leaf.size), shapes)
    return bool(np.abs(_condition_residuals(loss, weights)).max() < 1e-9)


@jax.jit
def _condition_residuals(loss: Loss, weights: Any) -> jax.Array:
    rows, arrays = loss._groups(None)[1]
    return _on_rows(rows, weights, arrays)


@jax.jit
def _initial(loss: Loss, key: jax.Array) -> dict[str, Any]:
    weights = loss.trial.network.init(key, jnp.zeros(len(loss.problem.axes)))
    return {  # Flax makes float32 weights even with x64 on.
        "network": jax.tree.map(lambda leaf: leaf.astype(float), weights),
        "constants": {name: (loss.params[name] / _unit(loss.params[name])).astype(float) for name in loss.learnt},
    }


@jax.jit
def _outcome(loss: Loss, weights: Any, points: jax.Array) -> tuple[jax.Array, dict[str, Any], jax.Array]:
    """The loss, the parameters, and the equations' own residuals at `points`."""
    rows, arrays = loss.replace(equation_factor=math.sqrt(len(points)))._groups(points)[0]
    return loss(weights), loss.constants(weights), _on_rows(rows, weights, arrays)


def _unit(start: Any) -> jax.Array:
    return jnp.where(start == 0, 1.0, abs(start))


def _on_rows(function: Callable[..., Any], weights: Any, arrays: tuple[Any, ...]) -> Any:
    return jax.vmap(lambda *row: function(weights, *row))(*(jnp.asarray(array, float) for array in arrays))
