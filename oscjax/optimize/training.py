"""The training loop: any Optax optimiser, over minibatches or the full batch."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from oscjax.core import precision
from oscjax.core.compiling import SMALL_NETWORKS, jit_with_options
from oscjax.core.errors import ConvergenceError
from oscjax.core.keys import as_key, shuffled
from oscjax.core.progress import resumable
from oscjax.core.records import Record

MAX_STEPS = 2**31 - 1
MAX_EPOCHS = 10**7
_STAGES = 50  # Returns to the host in one training, each a chance to report progress and to checkpoint.
_ADAM = optax.adam(1e-3)


class Training(Record):
    """What `train` returns.

    Attributes:
        params: The trained weights.
        train_loss: `[epochs]`, the mean loss of each epoch's steps.
        test_loss: `[epochs]`, the loss on the test data after each epoch; NaN without test data.
        diverged_at: The first step, counted from 1, whose loss or update was not finite; 0 if there was none.
    """

    params: Any
    train_loss: Any
    test_loss: Any
    diverged_at: Any

    @property
    def converged(self) -> Any:
        """Whether every step stayed finite."""
        return self.diverged_at == 0


def train(
    loss: Callable[[Any, Any], jax.Array],
    params: Any,
    data: Any = None,
    *,
    epochs: int,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    test: Any = None,
    seed: Any = 0,
    name: str = "training",
    throw: bool = True,
) -> Training:
    """Minimises `loss(params, batch)`. Works under `jit` and `vmap`; under the launcher it resumes after a kill.

    Args:
        loss: A scalar function of the weights and one batch.
        params: The starting weights, any pytree.
        data: A pytree of arrays with one row for each sample, which is shuffled for each epoch; or a function from a
            key to such a pytree, which is drawn afresh for each epoch; or None.
        epochs: Passes over the data. An epoch leaves out the rows that do not fill a last batch.
        optimizer: Any Optax optimiser, `optax.lbfgs()` included. The default is Adam at 1e-3.
        batch_size: Rows in a step. By default an epoch is one step on all of `data`, which may then be any pytree.
        test: A batch on which to record the loss after each epoch.
        seed: An integer or a key, for shuffling and drawing.
        name: What progress reports call this training.
        throw: Raise `ConvergenceError` when the loss stops being finite. Under a trace, read `converged` instead.

    Each call compiles, unless `loss` (and `data`, if a function) is a `jax.tree_util.Partial` of the same function
    as before and `optimizer` is the same object.

    >>> x = jnp.linspace(0, 1, 32)
    >>> def squared_error(slope, batch):
    ...     return jnp.mean((slope * batch[0] - batch[1]) ** 2)
    >>> done = train(squared_error, 0.0, (x, 3 * x), epochs=100, optimizer=optax.sgd(0.5), batch_size=8)
    >>> round(float(done.params), 3)
    3.0
    """
    if not 1 <= epochs <= MAX_EPOCHS:
        raise ValueError(f"epochs must be from 1 to {MAX_EPOCHS:,}, but is {epochs}.")
    optimizer = optimizer or _ADAM
    loss, data = _as_pytree(loss), _as_pytree(data) if callable(data) else data
    batch_size, steps = _batching(data, batch_size)
    if epochs * steps > MAX_STEPS:
        raise ValueError(f"{epochs:,} epochs of {steps:,} steps pass the limit of {MAX_STEPS:,} steps.")
    start, run = (_start, _run) if precision.tracing() else (_jit_start, _jit_run)
    state = start(optimizer, epochs, params)
    if precision.tracing():  # The optimiser may close over a traced learning rate, so it cannot key a cache.
        return run(optimizer, batch_size, steps, loss, data, test, seed, state, 0, epochs)[0]

    data, test = jax.device_put((data, test))
    stride = math.ceil(epochs / _STAGES)

    def advance(state: tuple[Training, Any], stage: int) -> tuple[Training, Any]:
        first = stage * stride
        if not state[0].diverged_at.item():
            state = run(optimizer, batch_size, steps, loss, data, test, seed, state, first, min(first + stride, epochs))
        if throw and (step := state[0].diverged_at.item()):
            raise ConvergenceError(
                f"The loss of {name} stopped being finite at step {step} (epoch {(step - 1) // steps + 1}). "
                "Lower the learning rate, and check the data for NaN.",
                state[0],
            )
        return state

    def describe(state: tuple[Training, Any], stages: int) -> str:
        epoch = min(stages * stride, epochs)
        note = f"epoch {epoch}/{epochs}, loss {np.asarray(state[0].train_loss)[epoch - 1]:.2e}"
        return note if test is None else f"{note}, test {np.asarray(state[0].test_loss)[epoch - 1]:.2e}"

    return resumable(name, advance, state, math.ceil(epochs / stride), describe)[0]


def _as_pytree(function: Callable[..., Any]) -> Partial:
    """A plain function is wrapped anew, so that a compiled loop never holds old values of what it closes over."""
    return function if isinstance(function, Partial) else Partial(lambda *args: function(*args))


def _batching(data: Any, batch_size: int | None) -> tuple[int | None, int]:
    """The rows in a step (None for all of them) and the steps in an epoch."""
    if batch_size is None:
        return None, 1
    sample = jax.eval_shape(lambda: data(jax.random.key(0))) if callable(data) else data
    rows = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(sample)}
    if batch_size < 1 or len(rows) != 1 or rows & {(), (0,)}:
        raise ValueError("batch_size must be at least 1, and needs data whose arrays all have the same number of rows.")
    (count,) = rows.pop()
    return (batch_size, count // batch_size) if batch_size < count else (None, 1)


def _start(optimizer: optax.GradientTransformation, epochs: int, params: Any) -> tuple[Training, Any]:
    def strong(tree: Any) -> Any:  # Weakly typed leaves would make the second stage compile again.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)

    params, blank = strong(params), jnp.full(epochs, jnp.nan, jnp.result_type(float))
    training = Training(params=params, train_loss=blank, test_loss=blank, diverged_at=jnp.zeros((), jnp.int32))
    return training, strong(optimizer.init(params))


def _run(
    optimizer: optax.GradientTransformation,
    batch_size: int | None,
    steps: int,
    loss: Partial,
    data: Any,
    test: Any,
    seed: Any,
    state: tuple[Training, Any],
    first: Any,
    last: Any,
) -> tuple[Training, Any]:
    """Epochs `first` to `last` (exclusive)."""
    update = optax.with_extra_args_support(optimizer).update
    # A line search keeps the loss and gradient of the point that it accepted, which hold while the batch is the same.
    reuse = batch_size is None and not callable(data) and len(optax.tree.get_all_with_path(state[1], "grad")) == 1

    def step(carry: tuple[Any, Any], batch: Any) -> tuple[tuple[Any, Any], jax.Array]:
        params, moments = carry

        def on_batch(params: Any) -> jax.Array:
            return loss(params, batch)

        if reuse:
            value, grad = optax.value_and_grad_from_state(on_batch)(params, state=moments)
        else:
            value, grad = jax.value_and_grad(on_batch)(params)
        updates, moments = update(grad, moments, params, value=value, grad=grad, value_fn=on_batch)
        return (optax.apply_updates(params, updates), moments), value

    def epoch(index: jax.Array, state: tuple[Training, Any]) -> tuple[Training, Any]:
        training, moments = state
        key = jax.random.fold_in(as_key(seed), index)
        rows = data(key) if callable(data) else data
        if batch_size is None:
            (params, moments), value = step((training.params, moments), rows)
            values = value[None]
        else:
            used = slice(steps * batch_size)
            picks = used if callable(data) else shuffled(key, len(jax.tree.leaves(rows)[0]))[used]
            batches = jax.tree.map(lambda a: jnp.asarray(a)[picks].reshape(steps, batch_size, *a.shape[1:]), rows)
            (params, moments), values = jax.lax.scan(step, (training.params, moments), batches)
        intact = functools.reduce(jnp.logical_and, [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)])
        broken = (~jnp.isfinite(values)).at[-1].max(~intact)
        at = (index * steps + broken.argmax() + 1).astype(jnp.int32)
        kind = training.train_loss.dtype
        return Training(
            params=params,
            train_loss=training.train_loss.at[index].set(values.mean().astype(kind)),
            test_loss=training.test_loss.at[index].set(jnp.nan if test is None else loss(params, test).astype(kind)),
            diverged_at=jnp.where(training.converged & broken.any(), at, training.diverged_at),
        ), moments

    return jax.lax.fori_loop(first, last, epoch, state)


_jit_start = jax.jit(_start, static_argnums=(0, 1))
_jit_run = jit_with_options(_run, SMALL_NETWORKS, static=(0, 1, 2))
