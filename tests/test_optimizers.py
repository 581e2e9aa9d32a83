"""Optimisers by name, and the state and the history that `train` carries."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import oscjax
from oscjax.optimize.gauss_newton import DampedProblem


def valley(p, _):
    return jnp.sum(100 * (p[1:] - p[:-1] ** 2) ** 2 + (1 - p[:-1]) ** 2)


def test_self_scaled_broyden_finds_rosenbrocks_minimum(x64):
    done = oscjax.train(valley, jnp.zeros(6), epochs=80, optimizer=oscjax.optimizer_named("ssbroyden", 80))
    np.testing.assert_allclose(done.params, 1, atol=1e-8)


@pytest.mark.parametrize("shape", [(30, 7), (7, 30), (300, 140), (140, 300)], ids=str)
@pytest.mark.parametrize("damping", [1e-3, 1e-16])
def test_a_damped_step_in_either_space_by_either_factorisation(shape, damping, x64):
    random = np.random.default_rng(0)
    jacobian, residuals = random.normal(size=shape), random.normal(size=shape[0])

    @jax.jit
    def step(damping):
        problem = DampedProblem.of(jnp.asarray(jacobian.T))
        return problem.solver(damping)(jnp.zeros(shape[1]), residuals), damping * problem.scale

    found, penalty = step(damping)
    left, values, right = np.linalg.svd(jacobian, full_matrices=False)
    np.testing.assert_allclose(found, -right.T @ (values / (values**2 + penalty) * (left.T @ residuals)), atol=1e-10)


def test_soap_takes_no_step_far_above_its_rate():
    """A gradient of rank one leaves most directions without a second moment, into which the bases then turn."""
    rate, shape = 1e-2, (12, 9)
    soap = oscjax.soap(rate)

    def largest_step(key):
        def step(state, key):
            left, right = jnp.split(jax.random.normal(key, (sum(shape),)), shape[:1])
            update, state = soap.update(jnp.outer(left, right), state)
            return state, jnp.linalg.norm(update)

        return jax.lax.scan(step, soap.init(jnp.zeros(shape)), jax.random.split(key, 45))[1].max()

    sizes = jax.jit(jax.vmap(largest_step))(jax.random.split(jax.random.key(0), 16))
    assert sizes.max() < 3 * rate * np.sqrt(np.prod(shape))


@pytest.mark.parametrize("scale", [1.0, 1e-12])
def test_a_loss_that_explodes_but_stays_finite_is_not_converged(scale):
    with pytest.raises(oscjax.ConvergenceError, match="exploded") as caught:
        oscjax.train(lambda x, _: scale * x**2, 1.0, epochs=20, optimizer=optax.sgd(1.5 / scale))
    assert not caught.value.result.converged
    assert np.isfinite(caught.value.result.train_loss).all()


def test_a_restart_that_only_stirs_trained_weights_has_not_exploded():
    done = oscjax.train(lambda x, _: (x - 5) ** 2, 5.00001, epochs=3, optimizer=optax.adam(1e-2))
    assert done.train_loss[-1] > 1e3 * done.train_loss[0]
    assert done.converged


def test_named_terms_carried_state_and_the_history():
    def terms(x, target):
        return {"fit": (x - target) ** 2, "size": 0.0 * x**2 + 1}

    def adapt(x, target, key, epoch):
        return target + 1

    def monitor(x, target):
        return {"lag": target - x}

    done = oscjax.train(terms, 0.0, 0.0, epochs=100, optimizer=optax.sgd(0.25), adapt=adapt, monitor=monitor)
    assert done.data == 100
    np.testing.assert_array_equal(done.history["step"], np.arange(2, 101, 2))
    lags = 1 - 0.5 ** np.arange(2, 101, 2)  # Each step halves the distance, which then grows by 1.
    np.testing.assert_allclose(done.history["lag"], lags, atol=1e-5)
    np.testing.assert_allclose(done.history["fit"], lags**2, atol=1e-5)


def test_a_new_rate_compiles_nothing(compilations):
    loss = Partial(valley)
    slow = oscjax.train(loss, jnp.zeros(2), epochs=50, optimizer=oscjax.optimizer_named("adam", 50, 1e-4))
    with compilations() as seen:
        fast = oscjax.train(loss, jnp.zeros(2), epochs=50, optimizer=oscjax.optimizer_named("adam", 50, 1e-2))
    assert not seen
    assert fast.train_loss[-1] < 0.9 * slow.train_loss[-1]
