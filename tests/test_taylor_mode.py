"""Taylor-mode derivatives against nested `jax.grad`."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oscjax
from oscjax.equations.analysis.taylor_mode import partial_derivatives

MATRIX = np.array([[0.3, -1.1, 0.4], [0.8, 0.2, -0.5]])
FUNCTIONS = {
    "products and quotients": lambda x, t: x**3 * t / (2 + x * t) + t / 3,
    "a layer": lambda x, t: jnp.sum(jnp.tanh(jnp.stack([x, t]) @ MATRIX) * jnp.exp(x * t)),
    "rules of their own": lambda x, t: jax.nn.softplus(x * t) + jax.nn.silu(x - t) + jax.nn.relu(x + 2) ** 3,
    "mixing entries": lambda x, t: jax.nn.softmax(jnp.stack([x, t, x * t]))[0] + jnp.arctan2(x, 2 + t),
    "branches and a loop": lambda x, t: jnp.where(x > -5, jax.lax.fori_loop(0, 2, lambda _, y: jnp.sin(y * t), x), 0),
    "no use of one axis": lambda x, t: jnp.cos(x),
}
WANTED = [(0, 0), (3, 0), (1, 1), (0, 2)]


def by_grad(function, orders):
    for axis, order in enumerate(orders):
        for _ in range(order):
            function = jax.grad(function, axis)
    return function


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_function(name):
    function = FUNCTIONS[name]

    @jax.jit
    def both(point):
        return partial_derivatives(function, point, WANTED), {
            orders: by_grad(function, orders)(*point) for orders in WANTED
        }

    @hypothesis.given(st.floats(-1, 1), st.floats(-1, 1))
    def check(x, t):
        with jax.enable_x64(True):
            found, expected = both(jnp.array([x, t]))
        for orders in WANTED:
            assert found[orders].item() == pytest.approx(expected[orders].item(), rel=1e-10, abs=1e-12)

    check()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_many_points_at_once(name, x64):
    def function(x, t):  # With a matrix on either side, and a result that has an axis of its own.
        return MATRIX @ (jnp.stack([FUNCTIONS[name](x, t), x]) @ MATRIX)

    @jax.jit
    def both(points):
        one_by_one = jax.vmap(lambda point: partial_derivatives(function, point, WANTED), 1, -1)(points)
        return partial_derivatives(function, points, WANTED), one_by_one

    found, expected = both(np.random.default_rng(0).uniform(-1, 1, (2, 3)))
    for orders in WANTED:
        np.testing.assert_allclose(found[orders], expected[orders], rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    "network",
    [
        oscjax.FourierFeatures(oscjax.MLP((4,), activation="sine"), 3),
        oscjax.PeriodicInputs(oscjax.ModifiedMLP((4, 4)), (2.0, None)),
        oscjax.PirateNet(4, 1),
    ],
    ids=lambda network: type(network).__name__,
)
def test_our_networks_and_their_saved_form(network, x64, tmp_path):
    variables = jax.tree.map(lambda leaf: leaf + 0.3, jax.jit(network.init)(jax.random.key(0), jnp.zeros(2)))
    oscjax.save(tmp_path / "network.oscjax", network)
    again = oscjax.load(tmp_path / "network.oscjax")

    @jax.jit
    def both(point):
        found = partial_derivatives(lambda *point: again.apply(variables, jnp.stack(point))[0], point, [(2, 0)])
        return found[2, 0], by_grad(lambda *point: network.apply(variables, jnp.stack(point))[0], (2, 0))(*point)

    found, expected = both(jnp.array([0.3, -0.6]))
    assert abs(expected) > 1e-3
    assert np.isclose(found, expected, rtol=1e-10)
