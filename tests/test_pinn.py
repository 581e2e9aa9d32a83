"""`method="pinn"` and its public loss, against closed forms."""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import ellipj, ellipk

import oscjax
from oscjax import d
from oscjax.optimize.bfgs import bfgs

SPRING = oscjax.Problem("y'' + k*y = 0", "y(0) = 1; y'(0) = 0", {"t": (0, 3)}, {"k": 4})
DECAY = oscjax.Problem("y' = -y", "y(0) = 1", {"t": (0, 1)})
T = np.linspace(0, 3, 301)
SMALL = {"method": "pinn", "widths": (16,), "points": 50}


@pytest.fixture(scope="module")
def spring():
    return oscjax.solve(SPRING, **SMALL)


def test_the_reported_error_is_the_true_one(spring):
    true = abs(spring(T) - np.cos(2 * T)).max()
    assert true < 1e-4
    assert 0.9 * true < spring.error < 1.5 * true + 1e-9
    assert spring.converged
    assert spring(0.0) == pytest.approx(1, abs=1e-13)
    assert d(spring, "t")(0.0) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("wide", [False, True])
def test_transforms(spring, wide):
    with jax.enable_x64(wide):
        slopes = jax.jit(lambda s, t: jax.vmap(jax.grad(s))(t))(spring, jnp.asarray(T))
    np.testing.assert_allclose(slopes, -2 * np.sin(2 * T), atol=2e-3)


def test_a_float32_trace_leaves_the_solution_exact(spring):
    before = spring(T)
    traced = jax.jit(lambda t: spring(t))
    np.testing.assert_allclose(traced(T), before, atol=1e-3)
    np.testing.assert_array_equal(spring(T), before)


def test_saving_and_the_figure(spring, tmp_path):
    oscjax.save(tmp_path / "spring.oscjax", spring)
    again = oscjax.load(tmp_path / "spring.oscjax")
    np.testing.assert_array_equal(again(T), spring(T))
    t, drawn = again.plot().axes[1].lines[0].get_data()
    np.testing.assert_allclose(drawn, oscjax.residual(SPRING, spring, t).equation, atol=1e-10)


def test_a_released_file_still_gives_its_values():
    saved = oscjax.load(Path(__file__).parent / "saved" / "PinnSolution.oscjax")
    np.testing.assert_allclose(saved(T), np.cos(2 * T), atol=1e-4)


def test_a_missed_tolerance_raises_with_the_network():
    with pytest.raises(oscjax.ConvergenceError, match="misses tol") as caught:
        oscjax.solve(SPRING, **SMALL, steps=1, tol=1e-6)
    assert caught.value.result.error > 1e-6
    assert not caught.value.result.converged
    assert ("has not found" in caught.value.result.summary()) == (caught.value.result.error > 0.1)


def test_adam_then_lbfgs_with_soft_conditions():
    found = oscjax.solve(DECAY, **SMALL, activation="tanh", trial="soft", optimizer=("adam", "lbfgs"), steps=200)
    assert "soft" in found.summary()
    np.testing.assert_allclose(found(T / 3), np.exp(-T / 3), atol=1e-3)


def test_a_nonlinear_oscillator_keeps_to_its_orbit():
    swing = oscjax.solve("y'' + 9*sin(y) = 0", "y(0) = 2; y'(0) = 0", {"t": (0, 5)}, method="pinn")
    m = np.sin(1) ** 2
    exact = 2 * np.arcsin(np.sqrt(m) * ellipj(ellipk(m) - 5 * T, m)[0])
    np.testing.assert_allclose(swing(5 * T / 3), exact, atol=5e-3)


def test_bfgs_finds_rosenbrocks_minimum(x64):
    def valley(p, _):
        return jnp.sum(100 * (p[1:] - p[:-1] ** 2) ** 2 + (1 - p[:-1]) ** 2)

    done = oscjax.train(valley, jnp.zeros(6), epochs=80, optimizer=bfgs())
    np.testing.assert_allclose(done.params, 1, atol=1e-8)


def test_measurements_train_a_constant():
    problem = oscjax.Problem("y'' + k*y = 0", domain={"t": (0, 3)})
    found = oscjax.solve(problem, **SMALL, data=(T[::10], np.cos(2 * T[::10])), learn="k")
    assert found.params["k"] == pytest.approx(4, rel=1e-3)
    assert found.error < 1e-3


def test_heat_in_si_units():
    conditions = "T(0,t) = 300; T_x(0.02,t) = 0; T(x,0) = 300 + 50*sin(25*pi*x)"
    domain = {"x": (0, 0.02), "t": (0, 20)}
    found = oscjax.solve("T_t = 1e-5*T_xx", conditions, domain, method="pinn", widths=(32,), points=200, steps=60)
    x, t = np.meshgrid(np.linspace(0, 0.02, 21), np.linspace(0, 20, 21))
    true = abs(found(x, t) - 300 - 50 * np.sin(25 * np.pi * x) * np.exp(-1e-5 * (25 * np.pi) ** 2 * t)).max() / 350
    assert true < 1e-4
    assert true < 2 * found.error < 1e-3
    assert [panel.get_title() for panel in found.plot().axes[:4]] == [
        "T",
        "|residual|",
        "Slices of T",
        "Loss and its terms",
    ]


@pytest.mark.parametrize(
    ("equation", "conditions"),
    [
        ("y'' + 9*y = 0", "y(0) = 1; y'(3) + 2*y(3) = 5"),
        ("y'' + y' + 4*y = cos(t)", "y(0) = y(3); y'(0) = y'(3)"),
        ("u' = v; v' = -u", "u(1) + v(2) = 3; v(0) = -1"),
    ],
)
def test_hard_conditions_hold_before_any_training(equation, conditions):
    problem = oscjax.Problem(equation, conditions, {"t": (0, 3)})
    with jax.enable_x64(True):
        loss = oscjax.pinn.loss(problem, trial="hard")
        untrained = loss.solution(loss.init(3))
    assert abs(oscjax.residual(problem, untrained, 0.5).conditions).max() < 1e-11


def test_the_loss_in_a_loop_of_ones_own(tmp_path):
    class Own(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(nn.gelu(nn.Dense(8)(x)))

    loss, adam = oscjax.pinn.loss(DECAY, Own(), trial="1 + t*N"), optax.adam(1e-2)

    def step(state, key):
        weights, moments = state
        updates, moments = adam.update(jax.grad(loss)(weights, jax.random.uniform(key, (32, 1))), moments)
        return (optax.apply_updates(weights, updates), moments), None

    weights = loss.init(0)
    weights = jax.lax.scan(step, (weights, adam.init(weights)), jax.random.split(jax.random.key(0), 500))[0][0]
    found = oscjax.pinn.measured(loss.solution(weights), DECAY)
    assert found.error == pytest.approx(abs(found(T / 3) - np.exp(-T / 3)).max(), rel=0.05)
    assert found.error < 5e-3
    oscjax.save(tmp_path / "own.oscjax", found)
    assert oscjax.load(tmp_path / "own.oscjax", network=Own())(0.5) == found(0.5)


def test_the_papers_formula_for_the_derivatives(x64):
    """Lagaris et al.: the k-th derivative of N = Σ v σ(w x + u) is Σ v w^k σ⁽ᵏ⁾, and so are its gradients."""
    network, x = oscjax.MLP((10,), 1, "logistic", "torch"), 0.7
    weights = network.init(jax.random.key(1), jnp.zeros(1))
    hidden, output = weights["params"]["Dense_0"], weights["params"]["Dense_1"]
    w, u, v = (np.ravel(array) for array in (hidden["kernel"], hidden["bias"], output["kernel"]))
    s = 1 / (1 + np.exp(-(w * x + u)))
    sigma = [s, s * (1 - s), s * (1 - s) * (1 - 2 * s), s * (1 - s) * (1 - 6 * s + 6 * s**2)]
    for k in (1, 2):

        def derivative(weights, k=k):
            return d(lambda x: network.apply(weights, x[None])[0], *"x" * k)(x)

        value, slopes = jax.jit(jax.value_and_grad(derivative))(weights)
        by_hidden, by_output = slopes["params"]["Dense_0"], slopes["params"]["Dense_1"]
        by_w = x * v * w**k * sigma[k + 1] + v * k * w ** (k - 1) * sigma[k]
        assert value == pytest.approx(np.sum(v * w**k * sigma[k]), rel=1e-12)
        np.testing.assert_allclose(by_output["kernel"][:, 0], w**k * sigma[k], rtol=1e-10)
        np.testing.assert_allclose(by_hidden["bias"], v * w**k * sigma[k + 1], rtol=1e-10)
        np.testing.assert_allclose(by_hidden["kernel"][0], by_w, rtol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "l-bfgs"}, "lbfgs"),
        ({"learning_rate": 0.1}, "only by optimizer='adam'"),
        ({"steps": 0}, "at least 1"),
        ({"optimizer": ("adam", "lm"), "steps": (1, 2, 3)}, "3 numbers for 2"),
        ({"points": [5.0]}, "outside the domain"),
        ({"trial": "firm"}, "'hard', 'soft'"),
        ({"learn": "m"}, "no parameter 'm'"),
        ({"learn": "k"}, "needs data"),
        ({"data_weight": 2}, "needs data"),
        ({"width": 3}, "widths"),
        ({"network": oscjax.MLP(), "widths": (3,)}, "cannot go with network"),
        ({"widths": (2000, 2000)}, "limit"),
        ({"widths": (100, 100), "optimizer": "bfgs"}, "limit"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        oscjax.solve(SPRING, method="pinn", **options)


def test_a_missing_condition_is_refused_before_training():
    with pytest.raises(ValueError, match="needs two conditions"):
        oscjax.solve("y'' + y = 0", "y(0) = 1", {"t": (0, 1)}, method="pinn")


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("improved_euler", 2), ("rk4", 4)])
def test_the_baselines_orders(method, order):
    problem = oscjax.Problem("y' + y/5 = exp(-x/5)*cos(x)", "y(0) = 0", {"x": (0, 5)})
    runs = [oscjax.baselines.integrate(problem, method, steps) for steps in (100, 200)]
    coarse, fine = (abs(y - np.exp(-x / 5) * np.sin(x)).max() for x, y in runs)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.05)


def test_a_baseline_runs_a_system_backwards():
    problem = oscjax.Problem("u'' = -u; v' = u", "u(3) = sin(3); u'(3) = cos(3); v(3) = -cos(3)", {"t": (0, 3)})
    t, values = oscjax.baselines.integrate(problem, steps=200)
    np.testing.assert_allclose(values, np.stack([np.sin(t), -np.cos(t)], axis=1), atol=1e-8)
    with pytest.raises(ValueError, match="initial values at an end"):
        oscjax.baselines.integrate(oscjax.Problem("y'' = -y", "y(0) = 0; y(1) = 1", {"t": (0, 1)}))


def test_the_lagaris_experiment(launch):
    done = launch("lagaris", "--problems=2,7", "--steps=1500")
    assert done.status == 0, done.err
    metrics = done.metrics
    assert metrics["problem_2"] < 1e-4
    assert metrics["problem_7"] < 1e-3
    assert metrics["tutorial_rk4"] < metrics["tutorial_improved_euler"] < metrics["tutorial_euler"]
    assert max(metrics["tutorial_adam"], metrics["tutorial_bfgs"]) < metrics["tutorial_euler"]
    assert {"deviations.png", "methods.png", "deviations.csv"} <= {path.name for path in done.workdir.iterdir()}
