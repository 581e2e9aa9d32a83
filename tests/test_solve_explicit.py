"""The explicit path: its parts, its batches and derivatives, and what it hands over."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, special

import oscjax
from oscjax import ConvergenceError, Problem, d, solve
from oscjax.numerics.sines import MAX_ARGUMENT, sine_and_cosine
from oscjax.solvers.ivp import driver
from oscjax.solvers.ivp.explicit import dop853

PENDULUM = ("y'' + g*sin(y) = 0", "y(0) = 0; y'(0) = v")


def pendulum(t, g, v):
    modulus = v / (2 * np.sqrt(g))
    return 2 * np.arcsin(modulus * special.ellipj(np.sqrt(g) * t, modulus**2)[0])


def test_sines_are_within_two_roundings(x64):
    random = np.random.default_rng(0)
    x = np.append(random.normal(size=2000) * 10 ** random.uniform(-9, 7, 2000), np.arange(-8, 9) * np.pi / 2)
    sine, cosine = jax.jit(sine_and_cosine)(np.append(x, 2 * MAX_ARGUMENT))
    np.testing.assert_allclose(sine, [*np.sin(x), np.nan], rtol=4.5e-16)
    np.testing.assert_allclose(cosine, [*np.cos(x), np.nan], rtol=4.5e-16)


def test_the_tableau_has_its_orders():
    """On y' = y, the terms of one step are those of the exponential series."""
    terms = (
        np.array([np.linalg.matrix_power(dop853.MATRIX, power).sum(axis=1) for power in range(8)]) @ dop853.WEIGHTS.T
    )
    np.testing.assert_allclose(terms[:, 0], 1 / special.factorial(np.arange(1, 9)), rtol=1e-11)
    assert abs(terms[:5, 1]).max() < 1e-13 and abs(terms[:3, 2]).max() < 1e-13
    np.testing.assert_allclose(dop853.MATRIX.sum(axis=1), dop853.NODES, atol=1e-14)


def test_a_plain_call_stays_explicit_and_counts_the_drift_of_a_long_run(monkeypatch, compilations):
    monkeypatch.delattr(driver, "_march")
    solve(*PENDULUM, {"t": (0, 1)}, {"g": 1, "v": 1})
    random = np.random.default_rng(0)
    with compilations() as seen:
        for v, end, tol in zip(
            random.uniform(0.1, 1.95, 12), np.geomspace(1, 3000, 12), [1e-3, 1e-6, 1e-8] * 4, strict=True
        ):
            solution = solve(*PENDULUM, {"t": (-end / 3, end)}, {"g": 1.0, "v": v}, tol=tol)
            t = np.linspace(-end / 3, end, 999)
            exact = pendulum(t, 1, v)
            assert abs(solution(t) - exact).max() / abs(exact).max() <= max(solution.error, 1e-11) <= tol
    assert not seen


def test_the_short_cut_still_checks_its_arguments():
    problem = Problem(*PENDULUM, {"t": (0, 1)}, {"g": 1, "v": 1})
    assert solve(problem, params={"g": 4})(1.0) == pytest.approx(pendulum(1, 4, 1), abs=1e-8)
    for params, message in [({"g": np.nan}, "is nan"), ({"h": 1}, "no parameter 'h'"), ({"g": "1"}, "finite numbers")]:
        with pytest.raises(ValueError, match=message):
            solve(problem, params=params)
    with pytest.raises(ConvergenceError, match="holds only up to"):  # Upside down, to rounding.
        solve("y'' + g*sin(y) = 0", "y(0) = pi; y'(0) = v", {"t": (0, 60)}, {"g": 1, "v": 0})


def test_a_batch_of_batches_needs_no_windows_and_hands_over_only_its_stiff_members(x64):
    """The solution is cos(t) + a exp(-r t), for 1,600 periods. Its transient comes first among unsorted times."""
    t = np.array([9999.0, 0.5, -1.0, 1e4, 0.0, 0.5])

    def member(r, a, end):
        equation = "y' = end*(-r*(y - cos(end*t)) - sin(end*t))"
        solution = solve(equation, "y(0) = 1 + a", {"t": (0, 1)}, {"r": r, "a": a, "end": end}, tol=1e-6)
        assert isinstance(solution, oscjax.solvers.OdeSolution)
        return solution(t / 1e4), solution.error

    rates, ends, shifts = np.array([0.0, 0.3, 1e9]), np.array([1e4, 1e4, 20]), np.array([-0.5, 0.0, 2.0])
    values, errors = jax.jit(jax.vmap(jax.vmap(member, (None, 0, None)), (0, None, 0)))(rates, shifts, ends)
    scaled = ends[:, None, None] * np.where(t < 0, np.nan, t) / 1e4
    exact = np.cos(scaled) + shifts[:, None] * np.exp(-rates[:, None, None] * scaled)
    assert (errors <= 1e-6).all()
    np.testing.assert_array_equal(np.isnan(values), np.isnan(exact))
    assert (np.nanmax(abs(values - exact), axis=2) <= errors * (1 + abs(shifts))).all()


def test_the_gradient_by_many_parameters_of_an_array_unknown(x64):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(6, 6)) / 2

    def final(matrix):
        problem = Problem(
            lambda y, t, p: d(y, "t")(t) - p["A"] @ y(t),
            lambda y, p: [y(0.0) - np.arange(6.0)],
            {"t": (0, 3)},
            {"A": matrix},
        )
        return solve(problem, windows=16)(3.0).sum()

    exact = 3 * linalg.expm_frechet(3 * matrix.T, np.outer(np.ones(6), np.arange(6.0)), compute_expm=False)
    np.testing.assert_allclose(jax.jit(jax.grad(final))(matrix), exact, atol=1e-8 * abs(exact).max())


def test_a_solution_that_leaves_a_transform_is_whole(x64):
    def solved(g):
        solution = solve(*PENDULUM, {"t": (-2, 5)}, {"g": g, "v": 1.0}, windows=16)
        return solution, jax.vmap(jax.grad(solution))(jnp.zeros(1))

    solution, slope = jax.jit(solved)(2.0)
    t = np.linspace(-2, 5, 15)
    assert type(solution) is oscjax.solvers.OdeSolution and solution.converged and slope == pytest.approx(1)
    np.testing.assert_allclose(solution(t), pendulum(t, 2, 1), atol=1e-8)
