import jax
import numpy as np
import pytest
from scipy import stats

from oscjax.equations.derived import derive
from oscjax.numerics.propagation import Estimate, confidence_band, propagate

ESTIMATE = Estimate(np.array([4.0, 2.0]), np.array([0.03, 0.04]), np.array([[1, -0.6], [-0.6, 1]]), 7)


def named(x):
    return {"a": x[..., 0], "x": x, "grid": x[..., None] * x[..., None, :]}


@pytest.mark.parametrize("seed", range(3))
def test_the_band_of_a_regression_is_the_textbook_one(seed):
    design = np.vander(np.random.default_rng(seed).uniform(10, 12, 9), 3)
    covariance = np.linalg.inv(design.T @ design)
    errors = np.sqrt(covariance.diagonal())
    estimate = Estimate(np.ones(3), errors, covariance / np.outer(errors, errors), 6)
    low, high = confidence_band(lambda x: design @ x, estimate, 0.9)
    leverages = np.sum(np.linalg.qr(design).Q ** 2, axis=1)
    np.testing.assert_allclose((high - low) / 2, stats.t.ppf(0.95, 6) * np.sqrt(leverages), rtol=1e-5)
    np.testing.assert_allclose((high + low) / 2, design.sum(axis=1))


def test_a_quotient_on_the_host_in_a_batch_and_under_jit():
    expected = (6, 6 * np.sqrt(0.0075**2 + 0.02**2 + 2 * 0.6 * 0.0075 * 0.02))
    np.testing.assert_allclose(derive("m*a/x[1]", named, ESTIMATE, {"m": 3}), expected, rtol=1e-6)
    np.testing.assert_allclose(jax.jit(lambda e: derive("3*a/x[-1]", named, e))(ESTIMATE), expected, rtol=1e-5)
    batch = jax.tree.map(lambda leaf: np.stack([leaf] * 3), ESTIMATE)
    np.testing.assert_allclose(np.array(derive("3*a/x", named, batch))[..., 1].T, [expected] * 3, rtol=1e-6)


def test_a_complex_band_has_a_width_for_each_part_also_under_jit():
    def band(estimate):
        return confidence_band(lambda x: x[0] + 1j * x[1], estimate)

    for low, high in (band(ESTIMATE), jax.jit(band)(ESTIMATE)):
        np.testing.assert_allclose((high - low) / 2, stats.t.ppf(0.975, 7) * (0.03 + 0.04j), rtol=1e-4)


def test_only_what_depends_on_a_free_parameter_has_an_infinite_error():
    estimate = ESTIMATE._replace(errors=np.array([0.03, np.inf]))
    _, errors = propagate(lambda x: np.array([x[0], x[0] * x[1]]), estimate)
    np.testing.assert_allclose(errors, [0.03, np.inf])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grd[0, 0]", "Did you mean grid"),
        ("x[2]", "below 2"),
        ("x[a]", "whole number"),
        ("a[0]", "too many indices"),
        ("x*grid", "another shape"),
        ("b = a", "one formula"),
        ("__import__('os')", "Expected|has no"),
    ],
)
def test_a_bad_formula_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        derive(text, named, ESTIMATE)
