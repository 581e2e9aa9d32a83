"""The parts of `approximate`, against brute force and differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import polynomial

from oscjax.approximation import ridge
from oscjax.approximation.regression import leave_one_out_errors
from oscjax.approximation.samples import Samples
from oscjax.approximation.sine_layer import SineLayer, evidence_gradient, fit_output_layer
from oscjax.approximation.warps import unwarped, warped
from oscjax.approximation.weights import as_layers
from oscjax.numerics.truncated_series import SeriesAlgebra

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (40, 2))
SAMPLES = Samples(X, np.sin(2 * X[:, :1]) + X[:, 1:] + 0.1 * RANDOM.normal(size=(40, 1)))
LAYER = SineLayer(RANDOM.normal(size=(6, 2)), np.array([0.5, 0.8]))


def score(layer, penalty):
    """-2 log of the Gaussian density of the samples, for each sample, at the best noise variance."""
    features = layer.features(X)
    covariance = np.eye(40) + features @ features.T / penalty
    variance = (SAMPLES.y.T @ np.linalg.solve(covariance, SAMPLES.y)).item() / 40
    return 1 + np.log(variance) + np.linalg.slogdet(covariance).logabsdet / 40


def test_both_ridge_fits_have_the_evidence_of_a_gaussian_process():
    by_qr = ridge.ridge_from_qr(ridge.qr_factor(LAYER.features, SAMPLES), 1, 40)
    by_gram = ridge.ridge_from_gram(ridge.gram_matrix(LAYER.features, SAMPLES), 1, 40)
    np.testing.assert_allclose(by_gram.weights, by_qr.weights, atol=1e-8)
    (penalty,) = by_qr.penalty
    assert by_qr.score[0] == pytest.approx(score(LAYER, penalty))
    assert score(LAYER, penalty) < min(score(LAYER, penalty / 3), score(LAYER, 3 * penalty))


def test_the_gradient_of_the_evidence_matches_differences():
    (penalty,) = ridge.ridge_from_qr(ridge.qr_factor(LAYER.features, SAMPLES), 1, 40).penalty
    _, gradient = evidence_gradient(LAYER, SAMPLES)
    step = np.exp([1e-6, 0])
    moved = SineLayer(LAYER.frequencies * step, LAYER.trend), SineLayer(LAYER.frequencies, LAYER.trend * step)
    differences = [20 * (score(layer, penalty) - score(LAYER, penalty)) / 1e-6 for layer in moved]
    np.testing.assert_allclose(gradient[:, 0], differences, rtol=1e-3)


def test_a_fit_of_sines_is_the_network_that_it_claims():
    fit = fit_output_layer(LAYER, SAMPLES)
    hidden, output = as_layers(fit.weights)
    values = np.sin(X @ hidden.kernel + hidden.bias) @ output.kernel + output.bias
    np.testing.assert_allclose(values, LAYER.features(X) @ fit.output_weights, atol=1e-9)


def test_leave_one_out_errors_equal_those_of_refitting():
    x, y = X[:, 0], SAMPLES.y[:, 0]

    def error(left_out, degree):
        others = np.arange(40) != left_out
        return abs(polynomial.polyval(x[left_out], polynomial.polyfit(x[others], y[others], degree)) - y[left_out])

    expected = [np.mean([error(left_out, degree) for left_out in range(40)]) for degree in range(4)]
    np.testing.assert_allclose(leave_one_out_errors(polynomial.polyvander(x, 3), np.arange(4), SAMPLES.y), expected)


@given(st.floats(-5, 5), st.floats(1e-9, 1))
def test_a_warp_is_undone(centre, softness):
    warps = np.array([[centre, softness], [0, 0]])
    np.testing.assert_allclose(unwarped(warped(X, warps), warps), X, atol=1e-12)


@given(st.integers(0, 99))
def test_series_multiply_as_polynomials_do_and_divide_back(seed):
    a, b = np.random.default_rng(seed).uniform(1, 2, (2, 8))
    algebra = SeriesAlgebra.of(np.arange(8)[:, None])
    np.testing.assert_allclose(algebra.product(a, b), np.convolve(a, b)[:8])
    np.testing.assert_allclose(algebra.quotient(algebra.product(a, b), b), a)
