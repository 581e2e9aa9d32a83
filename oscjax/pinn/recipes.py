"""Training as a recipe says. It is a pure JAX function of the seed, the rate and the problem's numbers."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from oscjax.core import precision
from oscjax.core.arrays import Flag, Integer, Scalar
from oscjax.core.checks import require_choice, whole_number
from oscjax.core.keys import as_key
from oscjax.core.records import Record, static
from oscjax.optimize.optimizers import METHODS, Method, optimizer_named
from oscjax.optimize.training import train
from oscjax.pinn import measuring, windows
from oscjax.pinn.construction import positive_unless_traced
from oscjax.pinn.histories import concatenated
from oscjax.pinn.losses import Loss, PinnBatch, Weights
from oscjax.pinn.points import MAX_POINTS
from oscjax.pinn.references import Reference
from oscjax.pinn.sampling import SAMPLERS, SubsetSampler, confined, with_fresh_conditions
from oscjax.pinn.solution import PinnSolution
from oscjax.pinn.weighting import WEIGHTINGS, CausalWeights

MAX_JACOBIAN = 10**8  # Entries, of 8 bytes; a step of Gauss-Newton holds a few copies.
MAX_WINDOWS = 1000
_LEARNING_RATES = {"adam": 1e-2}  # A scaled PINN takes a higher rate than `METHODS` gives for fitting samples.
# Default steps: the more a step costs and gains, the fewer.
_FIRST_ORDER_STEPS = 5000
_QUASI_NEWTON_STEPS = 2000
_GAUSS_NEWTON_STEPS = 300
# Steps between calls of a part that does not say.
_FIRST_ORDER_EVERY = 100
_GAUSS_NEWTON_EVERY = 3
_OPENING_SHARE = 2 / 3  # Of the steps, over which the points spread from the initial values.
_OWN_METHOD = Method("your optimiser", learning_rate=np.nan)


class Stage(NamedTuple):
    """One optimiser, and how many steps it takes."""

    name: str
    method: Method
    optimizer: Any
    steps: int

    @property
    def searches_lines(self) -> bool:
        """Whether it compares losses from step to step, so that the points and the weighting must stay the same."""
        return self.method.learning_rate is None and not self.method.needs_residuals


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The checked options of `solve_pinn` that say how to train.

    Attributes:
        opening: Whether the points start near the initial values and spread. Trained on all of a nonlinear motion at
            once, a network settles on another orbit, far from the start.
    """

    stages: tuple[Stage, ...]
    sampler: Any = None
    weighting: Any = None
    causal: Any = None
    batch_size: int | None = None
    windows: int = 1
    opening: bool = False


def stages_of(optimizer: Any, steps: Any, learning_rate: Scalar) -> tuple[Stage, ...]:
    """From the options of these names."""
    choices = [optimizer] if isinstance(optimizer, str) or hasattr(optimizer, "update") else list(optimizer)
    counts = list(steps) if np.ndim(steps) else [steps]
    if len(counts) == 1:
        counts *= len(choices)
    if not choices or len(counts) != len(choices):
        raise ValueError(f"steps has {len(counts)} numbers for {len(choices)} optimisers; give one, or one each.")
    if learning_rate is not None:
        learning_rate = positive_unless_traced("learning_rate", learning_rate)
    stages = tuple(_stage(choice, count, learning_rate) for choice, count in zip(choices, counts, strict=True))
    with_rate = [name for name, method in METHODS.items() if method.learning_rate]
    if learning_rate is not None and not any(stage.name in with_rate for stage in stages):
        raise ValueError(f"learning_rate is used only by optimizer='adam' and its like: {', '.join(with_rate)}.")
    return stages


def _stage(choice: Any, steps: Any, learning_rate: Scalar) -> Stage:
    if hasattr(choice, "update"):
        return Stage("training", _OWN_METHOD, choice, _steps_or(steps, _FIRST_ORDER_STEPS))
    require_choice("optimizer", choice, METHODS)
    method = METHODS[choice]
    if method.learning_rate is None:
        count = _steps_or(steps, _GAUSS_NEWTON_STEPS if method.needs_residuals else _QUASI_NEWTON_STEPS)
        return Stage(choice, method, optimizer_named(choice, count), count)
    count = _steps_or(steps, _FIRST_ORDER_STEPS)
    rate = _LEARNING_RATES.get(choice) if learning_rate is None else learning_rate
    return Stage(choice, method, optimizer_named(choice, count, rate), count)


def _steps_or(steps: Any, default: int) -> int:
    if steps is not None and np.ndim(steps) == 0 and not isinstance(steps, str) and steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps!r}.")
    return default if steps is None else whole_number("steps", steps)


def recipe_of(
    stages: tuple[Stage, ...], sampler: Any, weighting: Any, causal: Any, batch_size: Any, count: Any, has_points: bool
) -> Recipe:
    """From the options of `solve_pinn`. `count` is that of the windows."""
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size, most=MAX_POINTS)
        if has_points and sampler is not None:
            raise ValueError("With a sampler, points and batch_size both say how many points there are. Give one.")
        if sampler is None:
            sampler = SubsetSampler() if has_points else "uniform"
    if causal is True:
        causal = CausalWeights()
    recipe = Recipe(
        stages=stages,
        sampler=_part("sampler", sampler, SAMPLERS),
        weighting=_part("weighting", weighting, WEIGHTINGS),
        causal=_part("causal", causal or None, {}),
        batch_size=batch_size,
        windows=1 if count is None else whole_number("windows", count, most=MAX_WINDOWS),
    )
    if (recipe.sampler or recipe.weighting or recipe.causal) and all(stage.searches_lines for stage in stages):
        raise ValueError(
            f"{stages[0].name} needs a loss that stays the same, so it has no use for sampler, batch_size, weighting "
            "or causal. Put another optimiser before it, as in optimizer=('adam', 'lbfgs')."
        )
    return recipe


def _part(option: str, choice: Any, named: Mapping[str, Any]) -> Any:
    """One of ours by its name, or the user's own."""
    if isinstance(choice, str) and named:
        require_choice(option, choice, named)
        return named[choice]
    if choice is not None and not callable(choice):
        raise ValueError(f"{option} must be {', '.join(map(repr, named)) or 'True'} or a function, not {choice!r}.")
    return choice


def follow(recipe: Recipe, loss: Loss, seed: Any, reference: Reference | None) -> tuple[PinnSolution, Flag, Scalar]:
    """The trained solution with its error and history, whether the training stayed sound, and the sensitivity."""
    if recipe.causal is not None and loss.time is None:
        raise ValueError("causal needs a problem that evolves from initial conditions.")
    source = loss.source
    weights = loss.init(seed)
    frozen = {name: collection for name, collection in weights["network"].items() if name != "params"}
    weights["network"] = {"params": weights["network"]["params"]}
    loss = loss.replace(frozen=frozen, source=None)
    _require_within_limits(recipe, loss, weights)
    key = jax.random.fold_in(as_key(seed), 1)  # The key itself gave the weights.
    if recipe.windows == 1:
        weights, followed, history, sound = _through_stages(recipe, loss, weights, key, reference)
        estimates = [measuring.estimate_of(loss, weights, followed)]
        solution = loss.replace(source=source).solution(weights)
    else:
        solution, history, sound, estimates = _through_windows(recipe, loss, weights, key, reference)
    error, sensitivity = measuring.overall(estimates, loss.trial.size)
    return solution.replace(error=error, history=precision.on_host(history)), sound, sensitivity


def _require_within_limits(recipe: Recipe, loss: Loss, weights: Weights) -> None:
    size = sum(leaf.size for leaf in jax.tree.leaves(weights))
    points = (recipe.batch_size or len(loss.batch.points)) + (0 if loss.data is None else len(loss.data[0]))
    rows = points * len(loss.unknowns)
    for stage in recipe.stages:
        if stage.method.needs_residuals and rows * size > MAX_JACOBIAN:
            raise ValueError(
                f"{rows:,} residuals of {size:,} weights pass the limit of {MAX_JACOBIAN:,} entries in the Jacobian. "
                "Use fewer points, a smaller network, or optimizer=('soap', 'lbfgs')."
            )
        if size > (stage.method.max_weights or size):
            raise ValueError(
                f"{size:,} weights pass the limit of {stage.method.max_weights:,} for {stage.name}. "
                "Use optimizer='lbfgs'."
            )


def _through_windows(
    recipe: Recipe, whole: Loss, weights: Weights, key: jax.Array, reference: Reference | None
) -> tuple[PinnSolution, dict[str, Any], Flag, list[Any]]:
    """Each window starts from the same weights. Its error is solved for from the corrected window before it."""
    previous = whole.function(weights)
    corrected = measuring.uncorrected(whole, weights)
    losses, trained, histories, estimates = [], [], [], []
    sound: Flag = True
    for index, ends in enumerate(windows.window_ends(whole, recipe.windows)):
        loss = windows.in_window(whole, ends, previous)
        found, followed, history, is_sound = _through_stages(
            recipe, loss, weights, jax.random.fold_in(key, index), reference
        )
        estimates.append(measuring.estimate_of(windows.in_window(whole, ends, corrected), found, followed))
        previous = loss.function(found)
        corrected = estimates[-1].corrected
        losses.append(loss)
        trained.append(found)
        histories.append(history)
        sound &= is_sound
    largest = jnp.stack([history["loss"][-1] for history in histories]).max()
    solution = windows.joined(whole, losses, trained).replace(loss=precision.on_host(largest))
    return solution, concatenated(histories), sound, estimates


def _through_stages(
    recipe: Recipe, loss: Loss, weights: Weights, key: jax.Array, reference: Reference | None
) -> tuple[Weights, PinnBatch | None, dict[str, Any], Flag]:
    """The weights after every optimiser, a sampler's last batch, the history, and whether the loss stayed sound."""
    batch = _first_batch(recipe, loss, weights)
    histories = []
    sound: Flag = True
    for index, stage in enumerate(recipe.stages):
        adapt = _adaptation(recipe, loss, stage, is_first=index == 0)
        training = train(
            loss,
            weights,
            batch,
            epochs=stage.steps,
            optimizer=stage.optimizer,
            adapt=adapt,
            monitor=Partial(_history_row, loss, reference),
            seed=jax.random.fold_in(key, index),
            name=stage.name,
            throw=False,
        )
        weights = training.params
        batch = batch if adapt is None else training.data
        # Causal weights would hide the late times from an optimiser that cannot update them.
        batch = batch.replace(point_weights=jnp.ones_like(batch.point_weights))
        histories.append(training.history)
        sound &= training.converged
    return weights, batch if recipe.sampler else None, concatenated(histories), sound


def _first_batch(recipe: Recipe, loss: Loss, weights: Weights) -> PinnBatch:
    """A batch with the shapes that the recipe's parts will give it."""
    batch = loss.batch
    if recipe.batch_size is not None:
        batch = loss.batch_at(np.resize(batch.points, (recipe.batch_size, len(loss.axes))))
    if recipe.causal is not None:
        batch = batch.replace(point_weights=np.ones((len(batch.points), 1)))
    if recipe.weighting is not None:
        batch = batch.replace(term_weights=dict.fromkeys(jax.eval_shape(Loss.terms, loss, weights), np.float64(1)))
    return batch


def _history_row(loss: Loss, reference: Reference | None, weights: Weights, batch: PinnBatch) -> dict[str, Scalar]:
    """The terms without any weighting, and the error against the reference."""
    row = loss.terms(weights, batch.replace(point_weights=np.float64(1), term_weights={}))
    return row if reference is None else row | {"error": reference.error(loss.function(weights), loss.bounds)}


class _Adaptation(Record):
    """What `train` calls before each step: it revises the batch with those of a recipe's parts that are due."""

    loss: Loss
    sampler: Any
    weighting: Any
    causal: Any
    start: Scalar
    sampler_every: int = static()
    weighting_every: int = static()
    opening_steps: int = static()

    def __call__(self, weights: Weights, batch: PinnBatch, key: jax.Array, step: Integer) -> PinnBatch:
        loss = self.loss
        sampler_key, face_key, weighting_key = (jax.random.fold_in(key, index) for index in range(3))

        def resampled(batch: PinnBatch) -> PinnBatch:
            points = self.sampler(sampler_key, loss, weights, batch.points)
            if jnp.shape(points) != batch.points.shape:
                raise ValueError(
                    f"The sampler must give {list(batch.points.shape)} points, not {list(jnp.shape(points))}."
                )
            points = confined(jax.random.fold_in(sampler_key, 1), loss, jnp.asarray(points, batch.points.dtype))
            return with_fresh_conditions(face_key, loss, batch).replace(points=points)

        def reweighted(batch: PinnBatch) -> PinnBatch:
            factors = self.weighting(weighting_key, loss, weights, batch)
            for name in factors:
                require_choice("term", name, batch.term_weights)
            revised = {name: jnp.asarray(factors.get(name, old), old.dtype) for name, old in batch.term_weights.items()}
            return batch.replace(term_weights=revised)

        if self.opening_steps:
            share = jnp.minimum((step + 1) / self.opening_steps, 1)
            batch = batch.replace(points=self.start + share * (loss.batch.points - self.start))
        if self.sampler is not None:
            batch = _when_due(step, self.sampler_every, resampled, batch)
        if self.causal is not None:
            batch = batch.replace(point_weights=self.causal(loss, weights, batch.points, self.start)[:, None])
        if self.weighting is not None:
            batch = _when_due(step, self.weighting_every, reweighted, batch)
        return batch


def _when_due(step: Integer, every: int, revise: Callable[[PinnBatch], PinnBatch], batch: PinnBatch) -> PinnBatch:
    return revise(batch) if every == 1 else jax.lax.cond(step % every == 0, revise, lambda batch: batch, batch)


def _adaptation(recipe: Recipe, loss: Loss, stage: Stage, is_first: bool) -> _Adaptation | None:
    opens = recipe.opening and is_first and stage.method.needs_residuals
    if stage.searches_lines or not (opens or recipe.sampler or recipe.weighting or recipe.causal):
        return None

    def every(part: Any) -> int:
        default = _GAUSS_NEWTON_EVERY if stage.method.needs_residuals else _FIRST_ORDER_EVERY
        return whole_number("every", getattr(part, "every", None) or default)

    def as_pytree(part: Any) -> Any:
        return part if part is None or isinstance(part, Record | Partial) else Partial(lambda *args: part(*args))

    start = None
    if loss.time is not None:
        start = windows.initial_time(loss) if loss.handover is None else loss.handover.time
    return _Adaptation(
        loss=loss,
        sampler=as_pytree(recipe.sampler),
        weighting=as_pytree(recipe.weighting),
        causal=as_pytree(recipe.causal),
        start=start,
        sampler_every=every(recipe.sampler),
        weighting_every=every(recipe.weighting),
        opening_steps=max(int(_OPENING_SHARE * stage.steps), 1) if opens else 0,
    )
