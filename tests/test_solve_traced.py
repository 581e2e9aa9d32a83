"""Initial-value problems under a trace: derivatives where the solution hides them, batches, and the safeguards."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from oscjax import solve

RESTS = np.array([0.0, 1e-12, 2.0])  # Displacements from an equilibrium. They make a batch whose steps differ.


@jax.jit
@jax.grad
def gradient_of_a_batch_of_springs(shared, displacements):
    def final(a):
        equation = "y'' + w^2*(y - c) = f*cos(d*t) + b*exp(-(100*(t - 2))^2)"
        return solve(equation, "y(0) = c + a; y'(0) = v", {"t": (0, 5)}, shared | {"a": a}, windows=256)(5.0)

    return jax.vmap(final)(displacements).sum()


@hypothesis.settings(max_examples=8)
@hypothesis.given(
    w=st.floats(1, 30), ratio=st.sampled_from([0.1, 3.0]), c=st.sampled_from([0.0, 1.5]), f=st.sampled_from([0.0, 1e-9])
)
def test_gradients_at_rest_at_an_equilibrium_and_by_a_force_that_is_off(w, ratio, c, f):
    d = ratio * w
    with jax.enable_x64(True):
        found = gradient_of_a_batch_of_springs({"w": w, "c": c, "f": f, "d": d, "v": 0.0, "b": 0.0}, RESTS)
        found = jax.tree.map(float, found)
    assert found["c"] == pytest.approx(3, abs=1e-8)
    assert found["v"] * w == pytest.approx(3 * np.sin(5 * w), abs=1e-8)
    assert found["f"] * (w**2 - d**2) == pytest.approx(3 * (np.cos(5 * d) - np.cos(5 * w)), abs=1e-8)
    impulse = np.sqrt(np.pi) / 100 * np.exp(-((w / 200) ** 2))
    assert found["b"] * w / impulse == pytest.approx(3 * np.sin(3 * w), abs=1e-8)
    assert found["w"] == pytest.approx(-5 * RESTS.sum() * np.sin(5 * w), abs=1e-6)


def test_the_hessian_of_a_batch_whose_first_derivatives_vanish(x64):
    def middle(p, scale):
        params = {"a": p[0], "b": p[1], "s": scale}
        return solve("y' = a*b*cos(40*t)", "y(0) = s", {"t": (0, 3)}, params, windows=64)(2.0)

    def total(p):
        return jax.vmap(middle, (None, 0))(p, jnp.array([0.0, 1.0])).sum()

    mixed = 2 * np.sin(80) / 40
    np.testing.assert_allclose(jax.jit(jax.hessian(total))(jnp.zeros(2)), [[0, mixed], [mixed, 0]], atol=1e-10)


def test_sensitivities_that_decay_or_cancel_and_those_before_a_dead_end(x64):
    @jax.jit
    @jax.grad
    def gradient(p, t):
        return solve("y' = m*r*y*(1 - y)/m", "y(0) = a", {"t": (0, 20)}, p)(t)

    def exact(a, t):
        return np.exp(-3 * t) / (a + (1 - a) * np.exp(-3 * t)) ** 2

    for a, t in [(1.0, 20.0), (0.0, 20.0), (0.1, 2.0), (-0.01, 1.0)]:  # The last blows up at t = 1.54.
        found = gradient({"a": a, "r": 3.0, "m": 0.37}, t)
        assert found["a"] == pytest.approx(exact(a, t), rel=1e-8, abs=0)
        assert abs(found["m"]) < 1e-12
    assert np.isnan(gradient({"a": -0.01, "r": 3.0, "m": 0.37}, 2.0)["a"])


def traced(equation, conditions, end, params, **options):
    """Whether each member of a batch converged, and its value at the end."""

    def member(params):
        solution = solve(equation, conditions, {"t": (0, end)}, params, **options)
        return solution.converged, solution(end)

    converged, values = jax.jit(jax.vmap(member))({name: jnp.array(x, float) for name, x in params.items()})
    return converged.tolist(), np.asarray(values)


def test_a_traced_solve_with_two_branches_is_not_converged(x64):
    converged, values = traced("c*y'^2 + y' = 2", "y(0) = 0", 1.0, {"c": [1, 0]})
    assert converged == [False, True]
    np.testing.assert_allclose(values, [np.nan, 2])


def test_a_traced_solve_with_two_states_or_at_rest_on_a_root_is_not_converged(x64):
    params = {"c": [1, 0, 0], "a": [2, 0, 4]}
    converged, values = traced("y' = 2*sqrt(abs(y))", "c*y(0)^2 + y(0) = a", 1.0, params, windows=64)
    assert converged == [False, False, True]
    np.testing.assert_allclose(values, [np.nan, np.nan, 9])


def test_a_traced_singular_start_must_fix_one_solution(x64):
    params = {
        "n": [0, 2, 0],
        "a": [1, 0, 1],
        "v": [0, 0, 1],
    }  # J0, then a free mode, then a slope that no solution has.
    converged, values = traced("t^2*y'' + t*y' + (t^2 - n^2)*y = 0", "y(0) = a; y'(0) = v", 5.0, params)
    assert converged == [True, False, False]
    np.testing.assert_allclose(values, [special.j0(5), np.nan, np.nan])
