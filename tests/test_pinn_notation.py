"""Chained conditions, names run together and array unknowns in a physics-informed network's loss."""

import numpy as np
import pytest

import oscjax
from oscjax import d

BOX = {"x": (0, 1), "t": (0, 1)}
ROTATION = oscjax.Problem(
    lambda x, t, p: d(x, "t")(t) - p["A"] @ x(t),
    lambda x, p: [x(0.0) - p["start"]],
    {"t": (0, 1)},
    {"A": np.array([[0, 1], [-1, 0]]), "start": np.array([0, 1])},
)


@pytest.mark.parametrize(
    ("conditions", "names"),
    [
        ("u(t=0) = x, u(0,t) = 0; u(1,t) = 1", ("u(t=0) = x", "u(0,t) = 0", "u(1,t) = 1")),
        (
            "u(0,t) = u(1,t) = 0; u(t=0) = min(x, (1 - x))",
            ("u(0, t) = u(1, t)", "u(1, t) = 0", "u(x, 0) = min(x, 1 - x)"),
        ),
    ],
)
def test_a_term_is_named_after_its_condition(conditions, names):
    assert oscjax.pinn.loss(oscjax.Problem("u_t = laplace(u)", conditions, BOX), trial="soft").condition_names == names


def test_ends_with_one_given_value_are_not_periodic():
    with pytest.raises(ValueError, match="needs 4 conditions and has 2"):
        oscjax.pinn.loss(oscjax.Problem("u_t + u_xxxx = 1", "u(x,0) = 0; u(0,t) = u(1,t) = 0", BOX))


@pytest.mark.parametrize(
    ("problem", "exact"),
    [
        (ROTATION, lambda t: np.stack([np.sin(t), np.cos(t)], axis=-1)),
        (oscjax.Problem("y' = -kty", "y(0) = e", {"t": (0, 1)}, {"k": 2}), lambda t: np.exp(1 - t**2)),
    ],
)
def test_a_loop_of_your_own_takes_the_problems_that_solve_takes(problem, exact):
    t = np.linspace(0, 1, 200)
    loss = oscjax.pinn.loss(problem, oscjax.MLP((4,), np.size(exact(0.0))))
    untrained = oscjax.pinn.measured(loss.solution(loss.init(seed=0)), problem)
    errors = abs(untrained(t) - exact(t)).max(axis=0) / abs(untrained(t)).max(axis=0)
    assert untrained.error == pytest.approx(errors.max(), rel=0.05)
