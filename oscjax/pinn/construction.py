"""From a problem and a user's options to a `Loss`.

What decides the loss's structure is worked out on concrete numbers. Where parameters are traced, made-up values stand
in for them there, so that only the scales depend on the traced values.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import PyTree, Scalar, namespace
from oscjax.core.checks import positive_number, require_choice
from oscjax.core.compiling import jit_for_host
from oscjax.equations.analysis.complex_unknowns import imaginary_part, with_real_unknowns
from oscjax.equations.analysis.forms import Form, as_problem, form_of, parameters_of, require_parameters_used
from oscjax.equations.analysis.geometry import region_of, surveyed
from oscjax.equations.analysis.placement import beyond_faces, placed, placing_parameters
from oscjax.equations.analysis.scales import Scales, scales_of
from oscjax.equations.analysis.structure import conditions_needed, initial_point, is_linear, time_axis
from oscjax.equations.faces import MAX_AXES
from oscjax.equations.problem import Problem, complex_names
from oscjax.equations.settling import settled
from oscjax.equations.text import Relations
from oscjax.networks.mlp import MLP
from oscjax.networks.modules import require_module
from oscjax.pinn.conditions import (
    condition_names,
    periodic_orders,
    require_enough_conditions,
    with_periodic_derivatives,
)
from oscjax.pinn.hard_conditions import with_conditions_built_in
from oscjax.pinn.losses import Loss, PinnBatch, Weights
from oscjax.pinn.operators import DifferentialOperator
from oscjax.pinn.patches import region_points, require_in_region
from oscjax.pinn.points import collocation_points, measurements, spread
from oscjax.pinn.traced_landmarks import loss_landmarks
from oscjax.pinn.trials import Trial

WIDTHS = (64,)
NONLINEAR_WIDTHS = (16, 16)  # A second layer makes the harmonics that a nonlinear oscillator has.
ACTIVATION = "sine"
PROBES = 64  # Points at which the problem's scales are sampled.

# The least and the most radians that the first layer of a sine MLP spans over half of an axis.
_STRETCH_RANGE = (8.0, 100.0)
_NONLINEAR_STRETCH_RANGE = (8.0, 25.0)
_STRETCH_MARGIN = 1.3  # Its frequencies reach this far past the equation's fastest.
_MET = 1e-9  # A scaled residual below this is rounding error.
_STAND_IN_WIDTH = 3  # Of the network with which a trial solution is tested.


def loss(
    problem: Problem,
    network: Any = None,
    *,
    trial: Any = None,
    points: Any = None,
    data: Sequence[Any] | None = None,
    learn: Sequence[str] | Mapping[str, Any] = (),
    scale: bool = True,
    condition_weight: Scalar = 1.0,
    data_weight: Scalar = 1.0,
) -> Loss:
    """The loss that `method="pinn"` minimises. The problem's parameters and the two weights may be traced.

    Args:
        problem: The problem. An unknown that is periodic is so with its derivatives.
        network: A Flax module, Linen or NNX, from `[axes]` to `[unknowns]`. The default is an `MLP`.
        trial: "hard" builds the conditions into the solution and "soft" adds them to the loss; the default is hard
            where that is possible. Or your own trial solution: text such as "1 + x*N", with N1, N2, ... for several
            unknowns, or `trial(*outputs, *coordinates, p)`. Conditions that it does not meet join the loss.
        points: How many points the equations are taken at, or the points themselves, `[n, axes]`.
        data: Measurements: an array for each axis, then the values or `{unknown: values}`. NaN marks a gap.
        learn: The parameters to train, as names or as `{name: starting value}`. One with no value starts at 1.
        scale: Bring the network's inputs and outputs, and every residual, to a size near 1.
        condition_weight: A factor on the conditions' part of the loss.
        data_weight: A factor on the data's part of the loss.

    >>> decay = loss(Problem("y' = -y", "y(0) = 1", {"t": (0, 1)}), trial="soft")
    >>> list(decay.terms(decay.init(seed=0)))
    ['equation', 'y(0) = 1']
    """
    condition_weight = positive_unless_traced("condition_weight", condition_weight)
    data_weight = positive_unless_traced("data_weight", data_weight)
    has_own_trial = trial not in (None, "hard", "soft")
    if has_own_trial and not callable(trial) and not (isinstance(trial, str) and "N" in trial):
        raise ValueError(f"trial is 'hard', 'soft', a formula in the network N or a function, not {trial!r}.")
    if network is not None:
        require_module(network)
    stated, learnt = _with_starting_values(as_problem(problem, None, None, None), learn)
    stated = placed(settled(stated))
    require_parameters_used(stated, trial=trial)
    _require_fixed_places(stated, learnt)
    learnt += tuple(imaginary_part(name) for name in learnt if name in complex_names(stated.params))
    stated = with_real_unknowns(stated)
    measured = measurements(stated, data)

    with precision.float64():
        problem, form = completed(stated)
        _require_determined(problem, form, learnt, has_data=data is not None, data_weight=data_weight)
        count = len(problem.unknowns)
        if network is None:
            network = MLP(NONLINEAR_WIDTHS if starts_nonlinear_motion(form) else WIDTHS, count, ACTIVATION, "torch")
        bare = bare_loss(problem, form, is_complete=data is None and not learnt)
        inside = collocation_points(bare.domain, points, bare.spread)
        if bare.region is not None:
            require_in_region(bare.region.geometry, {"points": inside, "data": measured[0]})
        scales = Scales(np.zeros(count), np.ones(count), np.ones(count), np.ones(len(form.conditions.uses)))
        if scale:
            scales = scales_for(bare, form, measured[1])

        soft = bare.replace(
            trial=_scaled_trial(network, form, np.asarray(bare.bounds), scales, scale),
            batch=bare.batch_at(inside),
            condition_names=condition_names(problem, len(form.conditions.uses)),
            learnt=learnt,
            data=None if data is None else measured,
            equation_factors=1 / scales.equation,
            condition_factors=condition_weight**0.5 / scales.conditions,
            data_factors=data_weight**0.5 / scales.size,
        )
        if has_own_trial:  # The formula sets the size of the solution.
            own = soft.replace(trial=soft.trial.replace(trial=trial, offset=np.zeros(count), size=np.ones(count)))
            return own.replace(condition_names=()) if _meets_conditions(own) else own
        if trial == "soft" or not form.conditions.uses:
            return soft
        is_small_box = bare.region is None and len(problem.axes) <= MAX_AXES  # Each axis doubles a hard trial's cost.
        may_be_hard = is_small_box and _can_be_saved(problem.conditions)
        hard = _with_hard_conditions(soft, problem, form) if may_be_hard else None
    if hard is None and trial == "hard":
        raise ValueError(
            "These conditions cannot be built in: they must be independent, linear with fixed coefficients, each on "
            "the faces of one axis of a box of up to three, and agree at the corners. Use trial='soft', or write a "
            "trial solution."
        )
    return hard or soft


def bare_loss(problem: Problem, form: Form, *, is_complete: bool = True) -> Loss:
    """The loss of the equations alone, unscaled, with no trial solution. Outside a trace it works in both precisions.

    On a region, conditions that are meant to be `is_complete` must cover its boundary.
    """
    forms = {64 if precision.x64() else 32: form}
    if not precision.tracing():
        with jax.enable_x64(False):
            forms[32] = form_of(problem)
    bounds = bounds_of(problem)
    has_region = beyond_faces(problem) is not None
    has_initial_values = len(bounds) > 1 or initial_point(form) is not None
    loss = Loss(
        axes=problem.axes,
        unknowns=problem.unknowns,
        orders=form.orders,
        time=time_axis(form, problem.axes) if has_initial_values else None,
        bounds=bounds,
        equation=DifferentialOperator.of_relations({bits: each.equation for bits, each in forms.items()}),
        conditions=DifferentialOperator.of_relations({bits: each.conditions for bits, each in forms.items()}),
        trial=cast(Trial, None),
        params=dict(problem.params),
        read=tuple(form.params),
        batch=cast(PinnBatch, None),
        landmarks=loss_landmarks(form, bounds, of_conditions=not has_region),  # A patch finds its own pulses.
        needs_x64=precision.beyond_float32(*bounds.T),
    )
    if has_region:
        loss = _on_region(loss, problem, form, is_complete)
    return loss.replace(batch=loss.batch_at(loss.spread(PROBES)))


def _on_region(loss: Loss, problem: Problem, form: Form, is_complete: bool) -> Loss:
    """`loss` with the region's pools of points, in a box that just holds them."""
    geometry = region_of(problem)
    names = condition_names(problem, len(form.conditions.uses))
    with jax.core.eval_context():
        samples = surveyed(geometry)
        marks = None if isinstance(loss.landmarks, jax.core.Tracer) else loss.landmarks
        region = region_points(geometry, samples, _with_made_up_values(form), names, marks, is_complete=is_complete)
    evolves = loss.time is not None and loss.time not in geometry.space
    loss = loss.replace(region=region, bounds=samples.box, time=loss.time if evolves else None)
    if loss.landmarks is None:
        return loss
    return loss.replace(landmarks=region.confined(loss.landmarks, loss.spread(len(loss.landmarks))))


def scales_for(loss: Loss, form: Form, measured: np.ndarray) -> Scales:
    """The problem's scales, sampled where its equations and its conditions hold."""
    patches = () if loss.region is None else loss.region.patches
    on_patches = np.concatenate([patch.pool[:PROBES] for patch in patches]) if patches else None
    return scales_of(form, loss.spread(PROBES), np.ptp(loss.bounds, axis=1) / 2, measured, on_patches)


def bounds_of(problem: Problem) -> np.ndarray:
    """`[axes, 2]`: the domain."""
    return np.array(list(problem.domain.values()))


def completed(problem: Problem) -> tuple[Problem, Form]:
    """The problem with the derivatives that its periodic conditions imply, and its form."""
    form = form_of(problem)
    with jax.core.eval_context():
        periodic = periodic_orders(problem, _with_made_up_values(form), spread(bounds_of(problem), PROBES))
    whole = with_periodic_derivatives(problem, form, periodic)
    return whole, form if whole is problem else form_of(whole)


def starts_nonlinear_motion(form: Form) -> bool:
    """Whether this is a nonlinear initial-value problem on one axis."""
    return len(form.orders[0]) == 1 and initial_point(form) is not None and not is_linear(form.equation)


def positive_unless_traced(name: str, value: Scalar) -> Scalar:
    """A positive option. A traced value cannot be checked."""
    if isinstance(value, jax.core.Tracer):
        return value
    return positive_number(name, value.item() if isinstance(value, jax.Array) else value)


def _can_be_saved(conditions: Callable[..., Any]) -> bool:
    """Text can, and a user can pass their own function back to `load`. But not one that oscjax has put around it."""
    module = getattr(getattr(conditions, "func", conditions), "__module__", None) or ""
    return isinstance(conditions, Relations) or not module.startswith("oscjax.")


def _with_starting_values(
    problem: Problem, learn: Sequence[str] | Mapping[str, Any]
) -> tuple[Problem, tuple[str, ...]]:
    names = (learn,) if isinstance(learn, str) else tuple(learn)
    if not names:
        return problem, names
    for name in names:
        require_choice("parameter", name, parameters_of(problem))
    starts = learn if isinstance(learn, Mapping) else {name: problem.params.get(name, 1.0) for name in names}
    return problem.replace(params={**problem.params, **starts}), names


def _require_fixed_places(problem: Problem, learnt: Sequence[str]) -> None:
    """The points of a region, and those of each part of its boundary, are found once, before the training."""
    placing = placing_parameters(problem)
    if learnt and problem.region is not None:  # `region_of` itself refuses a value that is traced.
        placing += region_of(problem).params
    for name in placing:
        if name in learnt or isinstance(problem.params[name], jax.core.Tracer):
            raise ValueError(
                f"{name} shapes the region or a condition's part of the boundary. Their points are found before the "
                f"training, so {name} cannot be learnt or traced."
            )


def _require_determined(
    problem: Problem, form: Form, learnt: Sequence[str], has_data: bool, data_weight: Scalar
) -> None:
    """Without data, the conditions alone must fix the solution and whatever is learnt."""
    if has_data:
        return
    has_spare_condition = len(problem.axes) == 1 and len(form.conditions.uses) > conditions_needed(form)
    if isinstance(data_weight, jax.core.Tracer) or data_weight != 1 or (learnt and not has_spare_condition):
        raise ValueError("learn needs data, or for an ODE an extra condition; data_weight needs data too.")
    if not learnt:
        require_enough_conditions(problem, form)


def _scaled_trial(network: Any, form: Form, bounds: np.ndarray, scales: Scales, scale: bool) -> Trial:
    axes = len(bounds)
    stretch = np.float64(1)
    if scale and isinstance(network, MLP) and network.activation == "sine":
        limits = _NONLINEAR_STRETCH_RANGE if starts_nonlinear_motion(form) else _STRETCH_RANGE
        stretch = namespace(scales.radians).clip(_STRETCH_MARGIN * scales.radians, *limits)
    return Trial(
        network=network,
        middle=bounds.mean(axis=1) if scale else np.zeros(axes),
        half=np.ptp(bounds, axis=1) / 2 if scale else np.ones(axes),
        stretch=stretch,
        offset=scales.offset,
        size=scales.size,
    )


def _with_hard_conditions(soft: Loss, problem: Problem, form: Form) -> Loss | None:
    assert isinstance(soft.trial, Trial)
    with jax.core.eval_context():
        trial = with_conditions_built_in(soft.trial, _with_made_up_values(form), spread(soft.bounds, PROBES))
    if trial is None or not _meets_conditions(soft.replace(trial=trial)):
        return None
    source = problem.conditions.understood if isinstance(problem.conditions, Relations) else problem.conditions
    return soft.replace(trial=trial, source=source, condition_names=())


def _meets_conditions(loss: Loss) -> bool:
    """Whether the trial solution meets the conditions for an arbitrary network and arbitrary learnt constants."""
    if not loss.condition_names:
        return True
    random = np.random.default_rng(1)
    sizes = (len(loss.axes), _STAND_IN_WIDTH, len(loss.unknowns))
    layers = {
        f"Dense_{index}": {
            "kernel": random.uniform(-1, 1, sizes[index : index + 2]),
            "bias": random.uniform(-1, 1, width),
        }
        for index, width in enumerate(sizes[1:])
    }
    constants = {name: random.uniform(0.5, 1, np.shape(loss.params[name])) for name in loss.learnt}
    stand_in = loss.replace(trial=loss.trial.replace(network=MLP((_STAND_IN_WIDTH,), len(loss.unknowns))))
    with jax.core.eval_context():
        limit = _MET if precision.x64() else math.sqrt(_MET)
        residuals = _condition_residuals(
            _with_made_up_values(stand_in, seed=2), {"network": {"params": layers}, "constants": constants}
        )
    return bool(abs(residuals).max() < limit)


@jit_for_host
def _condition_residuals(loss: Loss, weights: Weights) -> jax.Array:
    by_term = loss.residuals_by_term(weights)
    return jnp.concatenate([by_term[name].ravel() for name in loss.condition_names])


def _with_made_up_values(tree: PyTree, seed: int = 0) -> PyTree:
    """`tree` with unrelated numbers near 1 in place of its tracers."""
    random = np.random.default_rng(seed)

    def concrete(leaf: Any) -> Any:
        return random.uniform(0.5, 1.5, leaf.shape).astype(leaf.dtype) if isinstance(leaf, jax.core.Tracer) else leaf

    def is_structure(node: Any) -> bool:
        return isinstance(node, tuple) and all(isinstance(entry, int | float | None) for entry in node)

    return jax.tree.map(concrete, tree, is_leaf=is_structure)
