"""Levenberg-Marquardt and the covariance, against closed forms and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

from oscjax import least_squares
from oscjax.optimize.covariance import covariance

X = np.linspace(0, 3, 40)
Y = 2e6 * np.exp(-1.3 * X) + 1e4 * np.random.default_rng(0).normal(size=40)


def decay(p, xp=jnp):
    return p[0] * xp.exp(-p[1] * X) - Y


def linearized(p):
    return decay(p, np), np.array([np.exp(-p[1] * X), -p[0] * X * np.exp(-p[1] * X)]).T


@pytest.fixture(scope="module")
def optimum():
    return scipy.optimize.least_squares(decay, [2e6, 1], args=(np,), x_scale="jac", xtol=1e-15, ftol=1e-15).x


@pytest.mark.parametrize("solver", ["qr", "cholesky"])
def test_badly_scaled_parameters_reach_scipys_optimum(x64, optimum, solver):
    end = least_squares(decay, jnp.array([1e5, 0.1]), solver=solver)
    assert end.converged
    np.testing.assert_allclose(end.params, optimum, rtol=1e-7)
    np.testing.assert_allclose(end.cost, np.sum(decay(optimum, np) ** 2), rtol=1e-12)


def test_the_host_reaches_it_with_nothing_compiled(optimum, compilations):
    with compilations() as seen:
        end = least_squares(lambda p: decay(p, np), [1e5, 0.1], linearize=linearized, host=True)
    assert end.converged and not seen
    np.testing.assert_allclose(end.params, optimum, rtol=1e-7)


def test_a_triangular_factor_can_stand_for_the_jacobian(optimum):
    def compressed(p):
        upper = np.linalg.qr(np.column_stack(linearized(p)[::-1]), "r")
        return upper[:2, 2], upper[:2, :2]

    end = least_squares(lambda p: decay(p, np), [1e5, 0.1], linearize=compressed, host=True)
    np.testing.assert_allclose(end.params, optimum, rtol=1e-7)


def test_pytrees_under_jit_and_vmap_in_float32():
    def root(target):
        return least_squares(lambda p: {"a": p["x"] ** 2 - target, "b": p["y"] - p["x"]}, {"x": 1.0, "y": 0.0})

    end = jax.jit(jax.vmap(root))(jnp.array([4.0, 9.0, 2.0]))
    assert end.params["y"].dtype == jnp.float32 and end.converged.all()
    np.testing.assert_allclose(end.params["y"], [2, 3, 2**0.5], rtol=1e-6)


@pytest.mark.parametrize("solver", ["qr", "cholesky"])
def test_fewer_residuals_than_parameters_give_the_nearest_solution(x64, solver):
    matrix = np.random.default_rng(1).normal(size=(2, 5))
    end = least_squares(lambda p: matrix @ p - 1, jnp.zeros(5), solver=solver, scale=False)
    np.testing.assert_allclose(end.params, np.linalg.pinv(matrix).sum(axis=1), atol=1e-10)


def test_a_step_into_nan_is_taken_back(x64):
    end = least_squares(lambda p: jnp.log(p) + 5, jnp.array([1.0]))
    assert end.converged and end.params[0] == pytest.approx(np.exp(-5))


def test_failures_are_flagged():
    options = {"linearize": linearized, "host": True}
    short = least_squares(lambda p: decay(p, np), [1e5, 0.1], steps=2, **options)
    assert not short.converged and short.steps == 2
    assert not least_squares(lambda p: decay(p, np), [np.nan, 0.1], **options).converged
    with pytest.raises(ValueError, match="needs linearize"):
        least_squares(decay, [1.0, 1.0], host=True)
    with pytest.raises(ValueError, match="Did you mean cholesky"):
        least_squares(decay, [1.0, 1.0], solver="cholesy")


@given(st.integers(0, 1000), st.integers(-40, 40))
def test_covariance_is_the_inverse_in_any_units(seed, power):
    jacobian, units = np.random.default_rng(seed).normal(size=(2, 9, 3)), np.array([1, 10.0**power, 1])
    found = covariance(jacobian * units, np.array([1.0, 4.0]))
    expected = np.linalg.inv(jacobian.mT @ jacobian) * np.array([1, 4])[:, None, None]
    np.testing.assert_allclose(found.matrix * units * units[:, None], expected, atol=1e-11)
    assert not found.free.any()


@pytest.mark.parametrize("xp", [np, jnp])
def test_covariance_marks_what_the_data_leave_free(x64, xp):
    found = covariance(xp.asarray(np.column_stack([X, 2 * X, np.ones(40), 0 * X])))
    assert np.asarray(found.free).tolist() == [True, True, False, True]
    line = np.column_stack([X, np.ones(40)])
    assert float(found.matrix[2, 2]) == pytest.approx(np.linalg.inv(line.T @ line)[1, 1])
