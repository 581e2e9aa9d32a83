"""Interval bounds hold every sampled value, and close in on the values as the boxes shrink."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from oscjax.equations.analysis.intervals import Interval, enclose
from oscjax.equations.analysis.programs import trace

KNOTS = np.linspace(-3, 3, 13)
FUNCTIONS = {
    "arithmetic": lambda x, y: (x - y) * x * x / (1 + y**2) - x**3 + (y + 5) ** -2 + 1 / x,
    "powers": lambda x, y: 2.0 ** (-(x**2)) + abs(y) ** 0.3 + x**3.0 + (x * x) ** y + jnp.sqrt(x + 5),
    "trigonometry": lambda x, y: jnp.sin(3 * x) * jnp.cos(y) + jnp.tan(x) + jnp.arctan2(y, x) + 1 / jnp.cosh(y),
    "switches": lambda x, y: jnp.where((x > y) & ~(y < 0), x % 0.7, jnp.floor(y)) + x.astype(int) + jax.nn.relu(x),
    "arrays": lambda x, y: jnp.max(jnp.exp(-((x - KNOTS) ** 2))) + jnp.tanh(y * KNOTS) @ KNOTS,
    "table": lambda x, y: jnp.interp(x, KNOTS, np.cos(5 * KNOTS)) * y,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_bounds_hold_every_sample_and_converge(name, x64):
    rng = np.random.default_rng(0)
    centres = rng.uniform(-3, 3, (2, 120))
    radii = np.repeat([1.0, 0.1, 1e-7], 40)
    samples = centres[..., None] + radii[:, None] * rng.uniform(-1, 1, (2, 120, 50))
    values = np.asarray(jax.jit(jax.vmap(jax.vmap(FUNCTIONS[name])))(*samples))

    (bounds,) = enclose(trace(FUNCTIONS[name], 0.0, 0.0), [Interval(x - radii, x + radii) for x in centres])

    slack = 1e-13 * abs(values).max(axis=1)
    assert (bounds.low <= values.min(axis=1) + slack).all()
    assert (bounds.high >= values.max(axis=1) - slack).all()
    assert np.median((bounds.high - bounds.low)[-40:]) < 1e-4


def test_a_narrow_source_is_bounded_exactly_and_under_jit(x64):
    source = trace(lambda x, y, p: jnp.exp(-((x - 0.37) ** 2 + (y - 0.61) ** 2) / p["w"] ** 2), 0.0, 0.0, {"w": 1.0})
    edges = np.linspace(0, 1, 3)
    boxes = [Interval(edges[:-1, None], edges[1:, None]), Interval(edges[:-1], edges[1:])]

    def highest(boxes):
        return enclose(source, boxes, params={"w": 0.002})[0].high

    assert highest(boxes).tolist() == jax.jit(highest)(boxes).tolist() == [[0, 1], [0, 0]]


def test_an_operation_without_a_rule_is_exact_at_points_and_unbounded_elsewhere(x64):
    (bounds,) = enclose(trace(jax.lax.lgamma, 0.0), [Interval(np.array([3.0, 1.0]), np.array([3.0, 2.0]))])
    np.testing.assert_allclose(bounds, [[np.log(2), -np.inf], [np.log(2), np.inf]])
