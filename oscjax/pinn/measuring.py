"""The error of a network that was trained in any way: by a recipe, or in a loop of the user's own."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import Flag, Scalar, namespace
from oscjax.core.compiling import jit_for_host
from oscjax.equations.analysis.forms import Form, as_problem, parameters_of
from oscjax.equations.analysis.placement import beyond_faces, placed
from oscjax.equations.analysis.structure import conditions_needed
from oscjax.equations.problem import Problem
from oscjax.equations.settling import settled
from oscjax.numerics.sampling import golden_fractions, low_discrepancy
from oscjax.pinn import accuracy, construction
from oscjax.pinn.accuracy import Corrected, Estimate
from oscjax.pinn.losses import Loss, PinnBatch, Weights
from oscjax.pinn.points import Points, face_count, in_box, spread
from oscjax.pinn.solution import MAX_TRUSTED_ERROR, PinnSolution
from oscjax.pinn.trials import Trial

_SINES = 192  # On one axis they follow up to 36 periods. On more, the network's own tangents supply the detail.
_ROWS_PER_COEFFICIENT = 3
_MAX_COEFFICIENTS = 1200  # Of the network's own, as far as the number of points goes.
_PART = 256  # Points whose Jacobian is held at once.
_EXTRA_STRIDE = 4  # One point in this many is a landmark, and another a point of the training.
_ANCHORS = 16  # Points that say which solution is meant, where a problem has too few conditions.


def measured(solution: PinnSolution, problem: Problem) -> PinnSolution:
    """`solution`, from `Loss.solution`, with its `error` and `converged`.

    The problem's parameters are taken from `solution`. Where it has too few conditions, since data stood in for them,
    the error is the distance from the nearest solution of the equation.
    """
    if solution.edges is not None or solution.correction is not None or not isinstance(solution.form, Trial):
        raise ValueError("measured takes the solution of one network, from loss.solution. This one has its error.")
    problem = placed(settled(as_problem(problem.replace(params=solution.params), None, None, None)))
    with precision.float64():
        problem, form = construction.completed(
            problem.replace(params={name: solution.params[name] for name in parameters_of(problem)})
        )
        loss = construction.loss(problem, solution.form.network, trial="soft", data=_anchors(solution, problem, form))
        frozen = {name: collection for name, collection in solution.weights.items() if name != "params"}
        loss = loss.replace(trial=solution.form.replace(conditions=None), params=solution.params, frozen=frozen)
        weights = {"network": {"params": solution.weights["params"]}, "constants": {}}
        error, sensitivity = overall([estimate_of(loss, weights)], loss.trial.size)
    return solution.replace(error=error, converged=is_trusted(error, sensitivity))


def _anchors(solution: PinnSolution, problem: Problem, form: Form) -> tuple[np.ndarray, ...] | None:
    needed = sum(conditions_needed(form, axis) for axis in range(len(problem.axes)))
    if len(form.conditions.uses) == needed or precision.tracing() or beyond_faces(problem):
        return None
    points = spread(solution.bounds, _ANCHORS ** min(len(problem.axes), 2)).T
    return (*points, solution(*points))


def is_trusted(error: Scalar, sensitivity: Scalar) -> Flag:
    """Whether an estimate can be believed."""
    return (error <= MAX_TRUSTED_ERROR) & (sensitivity <= accuracy.MAX_SENSITIVITY)


def overall(estimates: Sequence[Estimate], typical: accuracy.PerUnknown) -> tuple[Scalar, Scalar]:
    """The relative error of the uncorrected networks in a row of windows, and the largest sensitivity.

    `typical` is the size that the problem gives each unknown.
    """
    magnitude, correction, remainder, sensitivity = zip(
        *precision.on_host([each[1:] for each in estimates]), strict=True
    )
    xp = namespace(*magnitude)
    errors = xp.stack(correction) + xp.cumsum(xp.stack(remainder), axis=0)
    error = accuracy.relative(errors.max(axis=0), xp.stack(magnitude).max(axis=0), typical)
    return xp.where(xp.isnan(error), xp.inf, error)[()], xp.stack(sensitivity).max()


def uncorrected(loss: Loss, weights: Weights) -> Corrected:
    """A network's own function, in the form of one that `estimate_of` corrected."""
    return Corrected.by_nothing(_with_every_condition(loss), weights, _SINES)


def estimate_of(loss: Loss, weights: Weights, followed: PinnBatch | None = None) -> Estimate:
    """The error, solved for on fixed points: some that fill the box, the landmarks, and some of those `followed`.

    Points that followed the residual in the training show where the solution has thin features.
    """
    loss = _with_every_condition(loss)
    axes = len(loss.axes)
    region = loss.region
    # On one axis the sines are fine enough by themselves, which spares compiling the network's Jacobian.
    tangents = axes > 1 or bool(loss.learnt)
    own = min(sum(leaf.size for leaf in jax.tree.leaves(weights)), _MAX_COEFFICIENTS) if tangents else 0
    parts = math.ceil(_ROWS_PER_COEFFICIENT * (_SINES + own / len(loss.unknowns)) / _PART)
    faces = math.ceil(face_count(parts * _PART, axes) / parts)

    def dealt(count: int, extra: list[Points], pool: Points | None = None) -> tuple[Points, Points]:
        """Points for the fit, in parts, and as many that are held out. Some in each part are from `extra`."""
        unit = low_discrepancy(2 * parts * count + 1, axes)[1:]
        points = in_box(unit, np.asarray(loss.bounds))
        if region is not None:
            points = region.picked(region.inside if pool is None else pool, unit[:, :2], loss.bounds)
        for index, others in enumerate(extra if count > 1 else ()):
            rows = np.arange(index, len(points), _EXTRA_STRIDE)
            chosen = others[(golden_fractions(len(rows)) * len(others)).astype(int)]
            low, high = np.asarray(loss.bounds).T[:, None]
            points = jnp.asarray(points).at[rows].set(jnp.clip(chosen, low, high))
        fitted, held_out = points.reshape(2, parts, count, axes)
        return fitted, held_out.reshape(-1, axes)

    landmarks = [] if loss.landmarks is None else [loss.landmarks]
    points = dealt(_PART, landmarks + ([] if followed is None else [followed.points]))
    face_points = dealt(faces, landmarks)
    patches = () if region is None else zip(region.patches, region.patch_counts(parts * _PART), strict=True)
    patch_points = [dealt(math.ceil(count / parts), [], patch.pool) for patch, count in patches]
    fitted, held_out = (
        PinnBatch(points=points[use], face_points=face_points[use], patch_points=tuple(x[use] for x in patch_points))
        for use in (0, 1)
    )
    fitted = fitted.replace(point_weights=np.ones(parts))
    return (_estimate if precision.tracing() else _compiled_estimate)(loss, weights, fitted, held_out, tangents)


def _estimate(loss: Loss, weights: Weights, fitted: PinnBatch, held_out: PinnBatch, tangents: bool) -> Estimate:
    return accuracy.estimate(loss, weights, fitted, held_out, sines=_SINES, tangents=tangents)


_compiled_estimate = jit_for_host(_estimate, static=(4,))


def _with_every_condition(loss: Loss) -> Loss:
    """The sines know nothing of the conditions that are built into the trial solution."""
    names = loss.condition_names or tuple(f"condition {row + 1}" for row in range(len(loss.conditions.uses)))
    return loss.replace(condition_names=names)
