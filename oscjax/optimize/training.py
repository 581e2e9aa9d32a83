"""The training loop: any Optax optimiser, over minibatches or the full batch."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Flag, Integer, PyTree, Scalar
from oscjax.core.checks import whole_number
from oscjax.core.compiling import JACOBIANS, SMALL_NETWORKS, bounded_jit, jit_with_options
from oscjax.core.errors import ConvergenceError
from oscjax.core.keys import as_key, shuffled
from oscjax.core.progress import resumable
from oscjax.core.records import Record, static
from oscjax.optimize.gauss_newton import GaussNewtonState

MAX_STEPS = 2**31 - 1  # Steps are counted in int32.
MAX_EPOCHS = 10**7  # Each keeps two losses.
_STAGES = 50  # Returns to the host in one training, each a row of the history and a chance to checkpoint.
_EXPLOSION = 100.0  # A loss that ends at this many times its first value has not merely fluctuated.
_ADAM = optax.adam(1e-3)


class Training(Record):
    """What `train` returns.

    Attributes:
        params: The trained weights.
        train_loss: The mean loss of each epoch's steps.
        test_loss: The loss on the test data after each epoch; NaN without test data.
        diverged_at: The first step, counted from 1, whose loss or update was not finite, or from which the loss
            exploded; 0 if there was none.
        history: At up to 50 evenly spaced epochs: "step", "loss", each named term and whatever `monitor` gives.
        data: With `adapt`, the data as it last left them.
    """

    params: PyTree
    train_loss: Float[AnyArray, " epochs"]
    test_loss: Float[AnyArray, " epochs"]
    diverged_at: Integer
    history: dict[str, Float[AnyArray, " rows"]] = dataclasses.field(default_factory=dict)
    data: PyTree = None

    @property
    def converged(self) -> Flag:
        """Whether every step stayed finite, and the loss did not explode."""
        return self.diverged_at == 0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class _Job:
    """What stays the same throughout a training. Its functions are pytrees, so that their numbers are dynamic."""

    epochs: int = static()
    batch_size: int | None = static()
    steps_per_epoch: int = static()
    loss: Any
    optimizer: optax.GradientTransformationExtraArgs
    data: Any
    test: PyTree
    adapt: Any
    monitor: Any
    seed: Any

    @property
    def stride(self) -> int:
        """The epochs in a stage."""
        return math.ceil(self.epochs / _STAGES)

    @property
    def stages(self) -> int:
        return math.ceil(self.epochs / self.stride)


class _State(NamedTuple):
    """What changes from epoch to epoch, and what an explosion is judged against."""

    training: Training
    optimizer_state: PyTree
    first_params: PyTree
    first_loss: Scalar


def train(
    loss: Callable[[PyTree, PyTree], Any],
    params: PyTree,
    data: Any = None,
    *,
    epochs: int,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    test: PyTree = None,
    adapt: Callable[[PyTree, PyTree, jax.Array, Integer], PyTree] | None = None,
    monitor: Callable[[PyTree, PyTree], Mapping[str, Scalar]] | None = None,
    seed: Any = 0,
    name: str = "training",
    throw: bool = True,
) -> Training:
    """Minimises `loss(params, batch)`. Works under `jit` and `vmap`; under the launcher it resumes after a kill.

    Args:
        loss: A function of the weights and one batch. It returns a scalar, or a dict of named terms to be summed.
        params: The starting weights, any pytree.
        data: A pytree of arrays with one row for each sample, which is shuffled for each epoch; or a function from a
            key to such a pytree, which is drawn afresh for each epoch; or None.
        epochs: Passes over the data. An epoch leaves out the rows that do not fill a last batch.
        optimizer: Any Optax optimiser, `optax.lbfgs()` included. The default is Adam at 1e-3.
        batch_size: Rows in a step. By default an epoch is one step on all of `data`, which may then be any pytree.
        test: A batch on which to record the loss after each epoch.
        adapt: `adapt(params, data, key, epoch)` gives the data for an epoch from that of the epoch before. So `data`
            can carry state, such as points that follow the residual, or weights for the loss's terms.
        monitor: `monitor(params, data)` gives named numbers for the history, such as the error against a reference.
        seed: An integer or a key, for shuffling and drawing.
        name: What progress reports call this training.
        throw: Raise `ConvergenceError` when the loss stops being finite, or explodes. Under a trace, read `converged`.

    Each call compiles, unless its functions are `jax.tree_util.Partial`s of the same functions as before, or records,
    and `optimizer` is the same object.

    >>> x = jnp.linspace(0, 1, 32)
    >>> def squared_error(slope, batch):
    ...     return jnp.mean((slope * batch[0] - batch[1]) ** 2)
    >>> done = train(squared_error, 0.0, (x, 3 * x), epochs=100, optimizer=optax.sgd(0.5), batch_size=8)
    >>> round(float(done.params), 3)
    3.0
    """
    epochs = whole_number("epochs", epochs, most=MAX_EPOCHS)
    if adapt is not None and callable(data):
        raise ValueError("adapt revises the arrays in data, so data cannot be a function as well.")
    batch_size, steps_per_epoch = _batching(data, batch_size)
    if epochs * steps_per_epoch > MAX_STEPS:
        raise ValueError(f"{epochs:,} epochs of {steps_per_epoch:,} steps pass the limit of {MAX_STEPS:,} steps.")
    job = _Job(
        epochs=epochs,
        batch_size=batch_size,
        steps_per_epoch=steps_per_epoch,
        loss=_as_pytree(loss),
        optimizer=_optimizer_as_pytree(optimizer or _ADAM),
        data=_as_pytree(data) if callable(data) else data,
        test=test,
        adapt=adapt and _as_pytree(adapt),
        monitor=monitor and _as_pytree(monitor),
        seed=seed,
    )
    traced = precision.tracing()
    if traced:  # The optimiser may close over a traced learning rate, so it cannot key a cache.
        first = _start(job, params)
        run_stage = _run_stage
    else:
        job = jax.device_put(precision.unshared(job))
        first = _jit_start(job, params)
        takes_jacobians = isinstance(first.optimizer_state, GaussNewtonState)
        run_stage = _jit_stage_with_jacobians if takes_jacobians else _jit_stage_with_gradients
    stride = job.stride
    has_test = test is not None

    def advance(state: _State, stage: Integer) -> _State:
        if traced or state.training.converged:
            state = run_stage(job, state, stage)
        if throw and not traced and not state.training.converged:
            raise ConvergenceError(_why_diverged(state.training, name, steps_per_epoch), state.training)
        return state

    def describe(state: _State, stages_done: int) -> str:
        epoch = min(stages_done * stride, epochs)
        note = f"epoch {epoch}/{epochs}, loss {np.asarray(state.training.train_loss)[epoch - 1]:.2e}"
        return f"{note}, test {np.asarray(state.training.test_loss)[epoch - 1]:.2e}" if has_test else note

    def history(state: _State, stages_done: int) -> dict[str, np.ndarray]:
        return {column: np.asarray(values)[:stages_done] for column, values in state.training.history.items()}

    return resumable(name, advance, first, job.stages, describe, history=history, traceable=True).training


def _why_diverged(training: Training, name: str, steps_per_epoch: int) -> str:
    step = int(training.diverged_at)
    epoch = (step - 1) // steps_per_epoch + 1
    losses = np.asarray(training.train_loss)
    if np.isfinite(losses).all() and _all_finite(training.params):
        return (
            f"The loss of {name} exploded from step {step} (epoch {epoch}) on, and ended at {losses[-1]:.1e}. "
            "Lower the learning rate."
        )
    return (
        f"The loss of {name} stopped being finite at step {step} (epoch {epoch}). "
        "Lower the learning rate, and check the data for NaN."
    )


def _as_pytree(function: Callable[..., Any]) -> Any:
    """A plain function is wrapped anew, so that a compiled loop never holds old values of what it closes over."""
    return function if isinstance(function, Partial | Record) else Partial(lambda *args: function(*args))


def _optimizer_as_pytree(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """An optimiser whose functions are pytrees, and whose `update` takes any keywords."""
    if isinstance(optimizer.update, Partial):
        return optax.GradientTransformationExtraArgs(*optimizer)
    takes_keywords = isinstance(optimizer, optax.GradientTransformationExtraArgs)
    update = Partial(optimizer.update) if takes_keywords else Partial(_without_keywords, Partial(optimizer.update))
    return optax.GradientTransformationExtraArgs(Partial(optimizer.init), update)


def _without_keywords(update: Partial, *args: Any, **unused: Any) -> Any:
    return update(*args)


def _batching(data: Any, batch_size: int | None) -> tuple[int | None, int]:
    """The rows in a step (None for all of them) and the steps in an epoch."""
    if batch_size is None:
        return None, 1
    sample = jax.eval_shape(lambda: data(jax.random.key(0))) if callable(data) else data
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(sample)}
    if batch_size < 1 or len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError("batch_size must be at least 1, and needs data whose arrays all have the same number of rows.")
    (rows,) = lengths.pop()
    return (batch_size, rows // batch_size) if batch_size < rows else (None, 1)


def _start(job: _Job, params: PyTree) -> _State:
    def strong(tree: PyTree) -> PyTree:  # Weakly typed leaves would make the second stage compile again.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)

    params = strong(params)
    dtype = jnp.result_type(float)
    training = Training(
        params=params,
        train_loss=jnp.full(job.epochs, jnp.nan, dtype),
        test_loss=jnp.full(job.epochs, jnp.nan, dtype),
        diverged_at=jnp.zeros((), jnp.int32),
        data=None if job.adapt is None else strong(job.data),
    )
    columns = jax.eval_shape(_history_row, job, training, 0)
    history = {name: jnp.full(job.stages, jnp.nan, dtype) for name in columns}
    last_epochs = np.minimum(job.stride * np.arange(1, job.stages + 1), job.epochs)
    history["step"] = jnp.asarray(job.steps_per_epoch * last_epochs, jnp.int32)
    return _State(training.replace(history=history), strong(job.optimizer.init(params)), params, jnp.zeros((), dtype))


def _run_stage(job: _Job, state: _State, stage: Integer) -> _State:
    """The epochs of one stage, and its row of the history."""
    end = jnp.minimum((stage + 1) * job.stride, job.epochs)
    state = jax.lax.fori_loop(stage * job.stride, end, functools.partial(_run_epoch, job), state)

    training = state.training
    history = dict(training.history)
    for name, value in _history_row(job, training, end - 1).items():
        history[name] = history[name].at[stage].set(jnp.asarray(value, history[name].dtype))
    is_over = (end == job.epochs) & training.converged
    diverged_at = jnp.where(is_over, _explosion_step(job, state), training.diverged_at)
    return state._replace(training=training.replace(history=history, diverged_at=diverged_at))


def _epoch_key(job: _Job, epoch: Integer) -> jax.Array:
    return jax.random.fold_in(as_key(job.seed), epoch)


def _history_row(job: _Job, training: Training, epoch: Integer) -> dict[str, Scalar]:
    if job.adapt is not None:
        data = training.data
    else:
        data = job.data(_epoch_key(job, epoch)) if callable(job.data) else job.data
    row = {"loss": training.train_loss[epoch]}
    if job.test is not None:
        row["test_loss"] = training.test_loss[epoch]
    sample = data if job.batch_size is None else jax.tree.map(lambda rows: rows[: job.batch_size], data)
    terms = job.loss(training.params, sample)
    if isinstance(terms, Mapping):
        row |= terms
    if job.monitor is not None:
        row |= job.monitor(training.params, data)
    return row


def _explosion_step(job: _Job, state: _State) -> Integer:
    """The first step of the first epoch whose loss was far above the start's, if the last one's is too; otherwise 0.

    A restart from trained weights may raise the loss as much, but it does not move the weights by their own size.
    """
    training = state.training
    is_high = training.train_loss > state.first_loss + _EXPLOSION * abs(state.first_loss)
    distance = optax.tree.norm(optax.tree.sub(training.params, state.first_params))
    exploded = is_high[-1] & (distance > optax.tree.norm(state.first_params))
    return jnp.where(exploded, is_high.argmax() * job.steps_per_epoch + 1, 0).astype(jnp.int32)


def _run_epoch(job: _Job, epoch: Integer, state: _State) -> _State:
    training = state.training
    key = _epoch_key(job, epoch)
    if job.adapt is not None:
        training = training.replace(data=job.adapt(training.params, training.data, key, epoch))
        data = training.data
    else:
        data = job.data(key) if callable(job.data) else job.data

    carry = (training.params, state.optimizer_state)
    if job.batch_size is None:
        (params, optimizer_state), loss = _step(job, carry, data)
        losses = loss[None]
    else:
        (params, optimizer_state), losses = jax.lax.scan(functools.partial(_step, job), carry, _batches(job, data, key))

    is_broken = (~jnp.isfinite(losses)).at[-1].max(~_all_finite(params))
    broken_step = (epoch * job.steps_per_epoch + is_broken.argmax() + 1).astype(jnp.int32)
    dtype = training.train_loss.dtype
    test_loss = jnp.nan if job.test is None else _total_loss(job, params, job.test).astype(dtype)
    training = training.replace(
        params=params,
        train_loss=training.train_loss.at[epoch].set(losses.mean().astype(dtype)),
        test_loss=training.test_loss.at[epoch].set(test_loss),
        diverged_at=jnp.where(training.converged & is_broken.any(), broken_step, training.diverged_at),
    )
    first_loss = jnp.where(epoch == 0, losses[0].astype(dtype), state.first_loss)
    return _State(training, optimizer_state, state.first_params, first_loss)


def _batches(job: _Job, data: PyTree, key: jax.Array) -> PyTree:
    """`data` with a first axis of steps. What was drawn afresh is in random order already."""
    assert job.batch_size is not None
    used = slice(job.steps_per_epoch * job.batch_size)
    picks = used if callable(job.data) else shuffled(key, len(jax.tree.leaves(data)[0]))[used]
    shape = (job.steps_per_epoch, job.batch_size)
    return jax.tree.map(lambda rows: jnp.asarray(rows)[picks].reshape(*shape, *rows.shape[1:]), data)


def _step(job: _Job, carry: tuple[PyTree, PyTree], batch: PyTree) -> tuple[tuple[PyTree, PyTree], Scalar]:
    """One update of the weights and the optimiser's state, and the loss before it."""
    params, optimizer_state = carry

    def on_batch(params: PyTree) -> Scalar:
        return _total_loss(job, params, batch)

    # A line search keeps the loss and gradient of the point that it accepted, which hold while the batch is the same.
    same_batch = job.batch_size is None and job.adapt is None and not callable(job.data)
    is_gauss_newton = isinstance(optimizer_state, GaussNewtonState)
    if is_gauss_newton:
        value, gradient = on_batch(params), None
    elif same_batch and len(optax.tree.get_all_with_path(optimizer_state, "grad")) == 1:
        value, gradient = optax.value_and_grad_from_state(on_batch)(params, state=optimizer_state)
    else:
        value, gradient = jax.value_and_grad(on_batch)(params)

    extras = {"value": value, "grad": gradient, "value_fn": on_batch}
    if is_gauss_newton and hasattr(job.loss, "linearize"):
        extras["residuals"] = lambda params: job.loss.residuals(params, batch)
        extras["linearize"] = lambda params: job.loss.linearize(params, batch)
    updates, optimizer_state = job.optimizer.update(gradient, optimizer_state, params, **extras)
    return (optax.apply_updates(params, updates), optimizer_state), value


def _total_loss(job: _Job, params: PyTree, batch: PyTree) -> Scalar:
    loss = job.loss(params, batch)
    return sum(loss.values()) if isinstance(loss, Mapping) else loss


def _all_finite(params: PyTree) -> Flag:
    return functools.reduce(jnp.logical_and, [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)])


_jit_start = bounded_jit(_start)
_jit_stage_with_jacobians = jit_with_options(_run_stage, JACOBIANS)
_jit_stage_with_gradients = jit_with_options(_run_stage, SMALL_NETWORKS)
