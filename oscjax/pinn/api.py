"""`solve(..., method="pinn")`."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from oscjax.core import precision
from oscjax.core.arrays import PyTree, Scalar
from oscjax.core.checks import relative_tolerance, require_choice
from oscjax.core.errors import Attempt, ConvergenceError
from oscjax.core.keys import as_key
from oscjax.core.threads import one_blas_thread
from oscjax.equations.analysis.forms import form_of
from oscjax.equations.analysis.placement import placed
from oscjax.equations.analysis.structure import initial_point
from oscjax.equations.problem import Problem
from oscjax.networks.mlp import MLP
from oscjax.pinn import accuracy, automatic, construction, marching, measuring, recipes
from oscjax.pinn.conditions import require_enough_conditions
from oscjax.pinn.references import Reference, reference_of, reference_values
from oscjax.pinn.solution import MAX_TRUSTED_ERROR, PinnSolution, shown_points

TOLERANCE = 1e-4
_LOSS_OPTIONS = tuple(construction.loss.__kwdefaults__ or ())


def solve_pinn(
    problem: Problem,
    *,
    tol: float | None = None,
    throw: bool = True,
    seed: Any = 0,
    reference: Any = None,
    network: Any = None,
    widths: Sequence[int] | None = None,
    activation: str | None = None,
    optimizer: Any = None,
    steps: int | Sequence[int] | None = None,
    learning_rate: Scalar = None,
    sampler: Any = None,
    batch_size: int | None = None,
    weighting: Any = None,
    causal: Any = False,
    windows: int | None = None,
    float32: bool = False,
    **options: Any,
) -> PinnSolution:
    """Trains all the weights of a network on a problem's residuals, and estimates its error.

    Any option from `network` on makes a recipe, which is followed as it is told, under `jit` and `vmap` too. Without
    one, the network, the points, the windows and the optimiser are chosen here, and the training goes on until `tol`.

    Args:
        problem: The problem.
        tol: The largest error allowed: by default 1e-4. It does not change a recipe, which by default has none.
        throw: Raise `ConvergenceError` if that is missed, or if the training breaks down.
        seed: An integer or a key, for the starting weights and the points.
        reference: The true solution, for the history and the figure only: a formula, a function, a solution, or
            samples as `data` takes them.
        network: A Flax module, Linen or NNX, from `[axes]` to `[unknowns]`.
        widths: Without `network`, the hidden layers of an `MLP`.
        activation: Without `network`, that MLP's activation.
        optimizer: "gauss_newton" (the default; also "lm"), "adam", "soap", "momentum", "lbfgs", "bfgs", "ssbroyden" or
            an Optax optimiser, or several in turn.
        steps: For all optimisers, or for each; with windows, in each window.
        learning_rate: The highest rate of Adam, SOAP or momentum.
        sampler: "uniform", "residual" or your own; see `oscjax.pinn.sampling`. By default the points stay the same.
        batch_size: Fresh points at each step: this many, from `sampler`, from among `points`, or else uniform.
        weighting: "grad_norm", "ntk" or your own; see `oscjax.pinn.weighting`.
        causal: True, or a `CausalWeights` or your own like it.
        windows: Equal windows of time, each with a network of its own.
        float32: Train in float32, as suits first-order optimisers on an accelerator.
        **options: `trial`, `points`, `data`, `learn`, `scale`, `condition_weight` and `data_weight`; see `loss`.
    """
    for name in options:
        require_choice("option", name, [*solve_pinn.__kwdefaults__, *_LOSS_OPTIONS])  # type: ignore[misc]
    tol = None if tol is None else relative_tolerance(tol)
    parts = (network, widths, activation, optimizer, steps, learning_rate, sampler, batch_size, weighting, windows)
    has_recipe = causal or float32 or any(part is not None for part in (*parts, *options.values()))
    problem = placed(problem)
    watched = reference_of(reference, problem)

    with one_blas_thread(), contextlib.ExitStack() as stack:
        if float32 and precision.tracing():
            seed = as_key(seed)
            numbers = (dict(problem.params), learning_rate, causal, sampler, weighting, options)
            params, learning_rate, causal, sampler, weighting, options = _traced_in_float32(numbers)
            problem = problem.replace(params=params)
            stack.enter_context(jax.enable_x64(False))
        if has_recipe:
            stages = recipes.stages_of("gauss_newton" if optimizer is None else optimizer, steps, learning_rate)
            has_points = options.get("points") is not None
            recipe = recipes.recipe_of(stages, sampler, weighting, causal, batch_size, windows, has_points)
            network = _network_of(problem, network, widths, activation)
            solution, failure = _by_recipe(problem, recipe, network, options, tol, seed, watched, float32)
        else:
            solution, failure = _automatically(problem, tol or TOLERANCE, seed, watched)
    if isinstance(reference, str) or callable(reference):
        solution = _with_deviation(solution, problem, reference)
    if failure and throw:
        raise ConvergenceError(failure, solution)
    return solution


def _traced_in_float32(tree: PyTree) -> PyTree:
    """With x64 off JAX rounds concrete numbers itself, but not those that an outer float64 trace has made."""

    def rounded(leaf: Any) -> Any:
        return leaf.astype(np.float32) if isinstance(leaf, jax.core.Tracer) and leaf.dtype == np.float64 else leaf

    return jax.tree.map(rounded, tree)


def _automatically(problem: Problem, tol: float, seed: Any, reference: Reference | None) -> Attempt:
    if precision.tracing():
        raise ValueError(
            'method="pinn" adapts its networks until tol is met, so it cannot be traced. Under jit, vmap or grad, give '
            "a recipe, such as optimizer='gauss_newton', steps=100."
        )
    tol = min(tol, MAX_TRUSTED_ERROR)
    random = np.random.default_rng(np.asarray(jax.random.key_data(as_key(seed))))
    with precision.float64(), np.errstate(all="ignore"):
        problem, form = construction.completed(problem)
        require_enough_conditions(problem, form)
        if len(problem.axes) > 1 or initial_point(form) is None:
            return automatic.train_until(problem, form, tol, random, reference)
    with precision.float64(host=True), np.errstate(all="ignore"):  # Thousands of tiny steps are slow on an accelerator.
        return marching.march(problem, form, tol, random, reference)


def _network_of(problem: Problem, network: Any, widths: Sequence[int] | None, activation: str | None) -> Any:
    if widths is None and activation is None:
        return network
    if network is not None:
        raise ValueError("widths and activation describe the default network, so they cannot go with network.")
    layers = construction.WIDTHS if widths is None else widths
    return MLP(layers, len(problem.unknowns), activation or construction.ACTIVATION, "torch")


def _by_recipe(
    problem: Problem,
    recipe: recipes.Recipe,
    network: Any,
    options: dict[str, Any],
    tol: float | None,
    seed: Any,
    reference: Reference | None,
    float32: bool,
) -> Attempt:
    second_order = [stage.name for stage in recipe.stages if stage.method.learning_rate is None]
    if second_order and float32:
        raise ValueError(f"{second_order[0]} needs float64. With float32, use optimizer='adam' or 'soap'.")
    if second_order:
        precision.require_x64(f"optimizer={second_order[0]!r}")
    if recipe.windows > 1:
        if options.get("trial") not in (None, "soft") or options.get("data") is not None or options.get("learn"):
            raise ValueError("Windows hand over their state by soft conditions, and take no trial, data or learn.")
        options = options | {"trial": "soft"}

    loss = construction.loss(problem, network, **options)
    has_own_points = np.ndim(options.get("points", 0)) or recipe.sampler or recipe.causal or loss.data is not None
    with precision.float64():
        is_nonlinear_motion = construction.starts_nonlinear_motion(form_of(problem.replace(params=loss.params)))
    recipe = dataclasses.replace(recipe, opening=is_nonlinear_motion and not has_own_points)
    in_float32 = float32 and not precision.tracing()
    with jax.enable_x64(False) if in_float32 else precision.float64():
        solution, sound, sensitivity = recipes.follow(recipe, loss, seed, reference)

    converged = sound & measuring.is_trusted(solution.error, sensitivity) & (solution.error <= (tol or np.inf))
    solution = solution.replace(converged=precision.on_host(converged))
    if precision.tracing():
        return Attempt(solution, None)
    return Attempt(solution, _why_recipe_failed(solution, bool(sound), float(sensitivity), tol))


def _why_recipe_failed(solution: PinnSolution, sound: bool, sensitivity: float, tol: float | None) -> str | None:
    """What raises. A network that merely has not found the solution does so only with `tol`."""
    if not sound and not np.isfinite(solution.loss):
        return (
            "The loss stopped being finite. Check that the equation is defined at the points and for any value of its "
            "unknowns, or lower learning_rate."
        )
    if not sound:
        return f"The loss exploded, and ended at {solution.loss:.1e}. Lower learning_rate."
    if sensitivity > accuracy.MAX_SENSITIVITY and solution.loss < accuracy.SOLVED_LOSS:
        return accuracy.FREE_MODE
    if tol is not None and not solution.converged:
        return (
            f"The network's error is {solution.error:.1e}, which misses tol = {min(tol, MAX_TRUSTED_ERROR):g}. "
            "Try more steps, more points or another network, or leave out the recipe."
        )
    return None


def _with_deviation(solution: PinnSolution, problem: Problem, reference: Any) -> PinnSolution:
    time = None if solution.time is None else solution.inputs.index(solution.time)
    shown = np.stack(shown_points(np.asarray(solution.bounds), time), axis=-1)
    points = shown.reshape(-1, len(problem.axes))
    values = solution.where_defined(*points.T).reshape(len(points), -1) - reference_values(reference, problem, points)
    return solution.replace(deviation=values.reshape(*shown.shape[:-1], -1))
