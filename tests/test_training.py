import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import oscjax
from oscjax.core.keys import shuffled

X = np.random.default_rng(0).normal(size=(96, 3)).astype(np.float32)
SLOPES = np.array([1.0, -2.0, 0.5], np.float32)
DATA = X, X @ SLOPES


def squared_error(slopes, batch):
    return jnp.mean((jnp.sum(batch[0] * slopes[None], axis=1) - batch[1]) ** 2)


def test_the_default_is_adam_as_its_paper_gives_it():
    slopes, mean, power, losses = np.zeros(3), 0, 0, []
    for step in range(1, 61):
        misses = X @ slopes - DATA[1]
        grad = 2 * X.T @ misses / len(X)
        mean, power = 0.9 * mean + 0.1 * grad, 0.999 * power + 0.001 * grad**2
        slopes -= 1e-3 * mean / (1 - 0.9**step) / (np.sqrt(power / (1 - 0.999**step)) + 1e-8)
        losses.append(np.mean(misses**2))
    done = oscjax.train(squared_error, jnp.zeros(3), DATA, epochs=60, test=DATA)
    np.testing.assert_allclose(done.params, slopes, rtol=1e-4)
    np.testing.assert_allclose(done.train_loss, losses, rtol=1e-5)
    np.testing.assert_allclose(done.test_loss[:-1], losses[1:], rtol=1e-5)


@pytest.mark.parametrize(
    ("optimizer", "batch_size"),
    [(optax.sgd(0.1), 16), (optax.lbfgs(), None), (oscjax.soap(optax.linear_schedule(0.1, 0, 240)), 16)],
)
def test_any_optimiser_finds_the_slopes(optimizer, batch_size):
    done = oscjax.train(squared_error, jnp.zeros(3), DATA, epochs=40, optimizer=optimizer, batch_size=batch_size)
    np.testing.assert_allclose(done.params, SLOPES, atol=5e-3)


def test_soap_beats_adam_where_the_curvature_is_not_along_the_axes():
    random = np.random.default_rng(0)
    mixing = np.linalg.qr(random.normal(size=(8, 8)))[0] * np.logspace(0, -2.5, 8)
    x = (random.normal(size=(4096, 8)) @ mixing.T).astype(np.float32)
    data, rate = (x, x @ random.normal(size=(8, 4)).astype(np.float32)), optax.linear_schedule(0.03, 0, 640)

    def loss(kernel, batch):
        return jnp.mean((jnp.matmul(batch[0], kernel, precision="highest") - batch[1]) ** 2)

    adam, soap = (
        oscjax.train(loss, jnp.zeros((8, 4)), data, epochs=10, batch_size=64, optimizer=kind(rate)).train_loss[-1]
        for kind in (optax.adam, oscjax.soap)
    )
    assert soap < adam / 100


@pytest.mark.parametrize("count", [1, 2, 17, 1000])
def test_a_shuffle_visits_each_row_once(count):
    order = np.asarray(jax.jit(shuffled, static_argnums=1)(jax.random.key(count), count))
    assert sorted(order) == list(range(count))
    assert count < 1000 or abs(np.corrcoef(order, np.arange(count))[0, 1]) < 0.1


def test_a_vmapped_training_equals_each_on_its_own():
    def run(seed, rate):
        options = {"epochs": 3, "batch_size": 8, "optimizer": optax.sgd(rate), "seed": seed}
        return oscjax.train(squared_error, jnp.zeros(3), DATA, **options).params

    together = jax.vmap(run)(jnp.array([0, 1]), jnp.array([0.01, 0.02]))
    np.testing.assert_allclose(together[1], run(1, 0.02), rtol=1e-5)
    assert not np.allclose(run(0, 0.02), together[1], rtol=1e-5)


def test_a_loss_that_turns_nan_names_its_step():
    def loss(x, _):  # Each step takes 1 from x, which is negative at the fourth.
        return x + 0 * jnp.log(x)

    with pytest.raises(oscjax.ConvergenceError, match="at step 4 ") as caught:
        oscjax.train(loss, 2.5, epochs=1000, optimizer=optax.sgd(1.0))
    assert caught.value.result.diverged_at == 4


def test_a_partial_loss_compiles_once(compilations):
    oscjax.train(Partial(squared_error), jnp.zeros(3), DATA, epochs=70, batch_size=8)
    with compilations() as seen:
        oscjax.train(Partial(squared_error), jnp.zeros(3), (X, -DATA[1]), epochs=70, batch_size=8, seed=1)
    assert not seen


@pytest.mark.parametrize("options", [{"epochs": 0}, {"epochs": 1, "batch_size": 0}, {"epochs": 10**9}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match="must be"):
        oscjax.train(squared_error, jnp.zeros(3), DATA, **options)
