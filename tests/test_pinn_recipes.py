"""The parts of a recipe for `method="pinn"`, each against what defines it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import oscjax
from oscjax import pinn

DECAY = oscjax.Problem("y' = -k*y", "y(0) = 1", {"t": (0, 2)}, {"k": 1.0})
T = np.linspace(0, 2, 101)
QUICK = {"method": "pinn", "widths": (8,), "activation": "tanh", "points": 32}


@pytest.fixture
def soft(x64):
    loss = pinn.loss(DECAY, oscjax.MLP((6,), initialisation="torch"), trial="soft", points=64)
    return loss, loss.init(0)


def test_the_terms_are_named_and_add_up_to_the_loss(soft):
    loss, weights = soft
    terms = loss.terms(weights)
    assert list(terms) == ["equation", "y(0) = 1"]
    assert np.isclose(sum(terms.values()), loss(weights), rtol=1e-12)
    doubled = loss.terms(weights, loss.batch.replace(term_weights={"equation": 2.0}))
    assert np.isclose(doubled["equation"], 2 * terms["equation"], rtol=1e-12)


def test_the_jacobian_is_that_of_the_residuals(x64):
    problem = oscjax.Problem("u_t = v_x; v_t = u*u_x", "u(x,0) = x; v(x,0) = 1; u(0,t) = t", {"x": (0, 1), "t": (0, 1)})
    loss = pinn.loss(problem, oscjax.MLP((3,), 2, initialisation="torch"), trial="soft", points=5)
    flat, unravel = jax.flatten_util.ravel_pytree(loss.init(0))
    residuals, jacobian = jax.jit(loss.linearize)(unravel(flat))
    expected, by_weights = jax.jit(lambda x: jax.jvp(lambda x: loss.residuals(unravel(x)), (x,), (jnp.cos(x),)))(flat)
    np.testing.assert_allclose(residuals, expected, atol=1e-13)
    np.testing.assert_allclose(jacobian @ jnp.cos(flat), by_weights, atol=1e-12)


def test_gradient_norm_weights_equalise_the_gradients(soft):
    loss, weights = soft
    factors = jax.jit(pinn.GradientNormWeighting(momentum=0.0))(jax.random.key(0), loss, weights, loss.batch)
    gradients = jax.jit(jax.jacrev(loss.terms))(weights)
    first, second = (
        factors[name] * np.linalg.norm(jax.flatten_util.ravel_pytree(gradients[name])[0]) for name in factors
    )
    assert np.isclose(first, second, rtol=1e-10)


def test_ntk_weights_equalise_the_kernels_traces(soft):
    loss, weights = soft
    factors = jax.jit(pinn.NtkWeighting(momentum=0.0, probes=2000))(jax.random.key(0), loss, weights, loss.batch)
    squares = np.sum(np.asarray(jax.jit(loss.linearize)(weights)[1]) ** 2, axis=1)
    assert np.isclose(factors["equation"] * squares[:-1].sum(), factors["y(0) = 1"] * squares[-1], rtol=0.1)


def test_causal_weights_follow_the_earlier_losses(soft):
    loss, weights = soft
    points = jnp.array([[0.2], [0.4], [1.2], [1.9]])
    squares = np.ravel(jax.jit(loss.equation_residuals)(weights, points)) ** 2
    found = jax.jit(pinn.CausalWeights(epsilon=3.0, slices=2))(loss, weights, points, 0.0)
    np.testing.assert_allclose(found, [1, 1, *[np.exp(-3 * squares[:2].mean())] * 2], rtol=1e-12)


def test_residual_sampling_finds_a_narrow_source_and_stays_in_the_box(x64):
    problem = oscjax.Problem("y' = exp(-((t - 0.7)/1e-4)^2)/1e-4", "y(0) = 0", {"t": (0, 1)})
    loss = pinn.loss(problem, oscjax.MLP((2,)), points=200, scale=False)
    points = jax.jit(pinn.ResidualSampler())(jax.random.key(0), loss, loss.init(0), jnp.asarray(loss.batch.points))
    assert points.shape == (200, 1)
    assert 0 <= points.min() < 0.1 < 0.9 < points.max() <= 1
    assert (abs(points - 0.7) < 3e-4).sum() > 10


def test_a_vmapped_recipe_equals_plain_calls_and_new_numbers_compile_nothing(x64, compilations):
    def run(seed, rate, k):
        parts = {"batch_size": 16, "weighting": "grad_norm", "causal": True, "trial": "soft", "reference": "exp(-k*t)"}
        recipe = {**QUICK, "points": None, "optimizer": "adam", "steps": 300, "learning_rate": rate, **parts}
        return oscjax.solve(DECAY, params={"k": k}, seed=seed, **recipe)

    together = jax.jit(jax.vmap(run))(jnp.array([0, 1]), jnp.array([1e-2, 3e-2]), jnp.array([1.0, 0.5]))
    run(0, 1e-2, 1.0)
    with compilations() as seen:
        alone = run(1, 3e-2, 0.5)
    assert not seen
    np.testing.assert_allclose(together.history["error"][1], alone.history["error"], rtol=1e-5)
    assert together.error[1] == pytest.approx(alone.error, rel=1e-3)
    assert list(alone.history["step"][[0, -1]]) == [6, 300]
    true = abs(alone(T) - np.exp(-T / 2)).max()
    assert alone.history["error"][-1] == pytest.approx(true, rel=0.02)
    assert alone.error == pytest.approx(true, rel=0.05)


def test_windows_hand_over_the_state_and_the_error():
    problem = "y'' + y = 0", "y(0) = 0; y'(0) = 1", {"t": (0, 12)}
    found = oscjax.solve(*problem, **QUICK, windows=3, steps=40)
    t = np.linspace(0, 12, 601)
    true = abs(found(t) - np.sin(t)).max()
    assert found.windows == 3
    assert found.history["step"][-1] == 120
    assert 0.9 * true < found.error < min(1.5 * true, 1e-2)


def test_an_nnx_module_in_float32_with_a_sampler_of_ones_own(tmp_path):
    class Own(nnx.Module):
        def __init__(self, rngs):
            self.hidden = nnx.Linear(1, 8, rngs=rngs)
            self.output = nnx.Linear(8, 1, rngs=rngs)

        def __call__(self, x):
            return self.output(jnp.tanh(self.hidden(x)))

    def first_half(key, loss, weights, points):
        return jax.random.uniform(key, points.shape, points.dtype)

    network = Own(nnx.Rngs(0))
    found = oscjax.solve(
        DECAY, method="pinn", network=network, optimizer="soap", steps=600, sampler=first_half, float32=True
    )
    errors = abs(found(T) - np.exp(-T))
    assert all((leaf.astype(np.float32) == leaf).all() for leaf in jax.tree.leaves(found.weights))
    assert errors[T < 1].max() < errors.max() / 5
    assert 0.5 * errors.max() < found.error < 2 * errors.max()
    oscjax.save(tmp_path / "own.oscjax", found)
    assert oscjax.load(tmp_path / "own.oscjax", network=network)(0.5) == found(0.5)


def test_a_smooth_field_that_the_solution_leaves_is_not_taken_for_it():
    equation = "u_t = u_xx/pi^2 + 26*(u - sin(pi*x)) + sin(pi*x)"  # Solved by (1 + 1e-9 exp(25 t)) sin πx.
    conditions = "u(x,0) = (1 + 1e-9)*sin(pi*x); u(0,t) = 0; u(1,t) = 0"
    sol = oscjax.solve(equation, conditions, {"x": (0, 1), "t": (0, 1)}, method="pinn", widths=(16,), steps=15)
    assert sol(0.5, 1.0) == pytest.approx(1, abs=1e-2)
    assert not sol.converged


def test_only_params_are_trained():
    class Fixed(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(jnp.sin(x * self.variable("constants", "B", jnp.arange, 0.3, 2.0, 0.4).value + 1))

    found = oscjax.solve(DECAY, method="pinn", network=Fixed(), points=32, steps=10)
    np.testing.assert_allclose(found.weights["constants"]["B"], np.arange(0.3, 2.0, 0.4), rtol=1e-7)
    np.testing.assert_allclose(found(T), np.exp(-T), atol=1e-2)


@pytest.mark.parametrize("omega", [20, 200])
def test_a_network_that_has_not_found_the_solution_is_not_converged(omega):
    problem = oscjax.Problem("y'' + w^2*y = 0", "y(0) = 1; y'(0) = 0", {"t": (0, 30)}, {"w": omega})
    found = oscjax.solve(problem, **QUICK, steps=60)
    t = np.linspace(0, 30, 20001)
    assert not found.converged
    assert abs(found(t) - np.cos(omega * t)).max() < 10 * found.error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "residuals"}, "Did you mean residual"),
        ({"weighting": 3}, "'grad_norm', 'ntk' or a function"),
        ({"optimizer": "lbfgs", "batch_size": 8}, "stays the same"),
        ({"optimizer": "ssbroyden", "float32": True}, "needs float64"),
        ({"windows": 2, "trial": "hard"}, "take no trial"),
        ({"points": 9, "batch_size": 8, "sampler": "uniform"}, "Give one"),
        ({"reference": 3}, "reference is a formula"),
    ],
)
def test_bad_recipes(options, message):
    with pytest.raises(ValueError, match=message):
        oscjax.solve(DECAY, method="pinn", **options)
