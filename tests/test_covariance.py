"""Standard errors of least squares in noise that is correlated or of varying size, by coverage on a linear model."""

import jax
import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import butter, lfilter

from oscjax.core import precision
from oscjax.core.threads import one_blas_thread
from oscjax.optimize.covariance import covariance, noise_gain, whitening


def sandwich_covariance(jacobian, residuals, signal, variance=1.0):
    basis, root, _ = whitening(jacobian)
    gain = noise_gain(basis, residuals, signal, np.linspace(0, 1, len(signal)))
    return variance * root @ gain.matrix @ root.T, gain


def ring_down(count):
    """The Jacobian of a damped cosine by its amplitudes, decay and frequency; the cosine; and its envelope."""
    t = np.linspace(0, 1, count)
    envelope = np.exp(-2.5 * t)
    waves = envelope[:, None] * np.column_stack([np.cos(40 * t), np.sin(40 * t)])
    return np.hstack([waves, t[:, None] * waves]), waves[:, 0], envelope


def filtered(rng, count, numerator=(1.0,), denominator=(1.0,)):
    return lfilter(numerator, denominator, rng.normal(size=count + 100))[100:]


def fitted(jacobian, noise):
    """The error of the least-squares estimate, its residuals and their variance."""
    error = np.linalg.lstsq(jacobian, noise)[0]
    residuals = noise - jacobian @ error
    return error, residuals, residuals @ residuals / (len(noise) - len(error))


NOISES = {
    "white": lambda rng, signal, envelope: rng.normal(size=len(signal)),
    "autoregressive": lambda rng, signal, envelope: filtered(rng, len(signal), denominator=[1, -0.9]),
    "moving average": lambda rng, signal, envelope: filtered(rng, len(signal), numerator=np.ones(5)),
    "band-limited": lambda rng, signal, envelope: filtered(rng, len(signal), *butter(4, 0.35)),
    "proportional": lambda rng, signal, envelope: signal * rng.normal(size=len(signal)),
    "enveloped": lambda rng, signal, envelope: envelope * rng.normal(size=len(signal)),
    "wandering gain": lambda rng, signal, envelope: signal * filtered(rng, len(signal), denominator=[1, -0.7]),
}


@pytest.mark.parametrize("kind", NOISES)
@one_blas_thread()
def test_95_percent_intervals_cover(kind):
    rng = np.random.default_rng(0)
    jacobian, signal, envelope = ring_down(120)
    covered = []
    for _ in range(250):
        error, residuals, variance = fitted(jacobian, NOISES[kind](rng, signal, envelope))
        found, _ = sandwich_covariance(jacobian, residuals, signal, variance)
        covered.append(abs(error) < 1.96 * np.sqrt(found.diagonal()))
    assert 0.92 <= np.mean(covered) <= 0.98


def test_white_noise_gives_the_classical_covariance():
    jacobian, signal, _ = ring_down(400)
    _, residuals, variance = fitted(jacobian, np.random.default_rng(0).normal(size=400))
    found, gain = sandwich_covariance(jacobian, residuals, signal, variance)
    assert not gain.correlated and not gain.heteroscedastic
    np.testing.assert_allclose(found, covariance(jacobian, variance).matrix, rtol=1e-9)


def test_a_long_record_gives_the_exact_sandwich_in_any_unit():
    count = 3000
    jacobian, signal, envelope = ring_down(count)
    noise = envelope * filtered(np.random.default_rng(0), count, denominator=[1, -0.5])
    influence = np.linalg.pinv(jacobian) * envelope
    exact = influence @ toeplitz(0.5 ** np.arange(count) / (1 - 0.5**2)) @ influence.T
    for unit in (1e-100, 1e100):
        _, residuals, variance = fitted(jacobian, unit * noise)
        found, _ = sandwich_covariance(jacobian, residuals, unit * signal, variance)
        np.testing.assert_allclose(found.diagonal() / unit**2, exact.diagonal(), rtol=0.25)


def test_no_residuals_or_few_samples_give_the_classical_covariance():
    for count, size in ((200, 0.0), (10, 1.0)):
        jacobian, signal, _ = ring_down(count)
        found, _ = sandwich_covariance(jacobian, size * np.sin(np.arange(count)), signal)
        np.testing.assert_allclose(found, covariance(jacobian).matrix, rtol=1e-9)


def test_a_traced_batch_agrees_with_numpy():
    rng = np.random.default_rng(0)
    jacobian, signal, envelope = ring_down(300)
    batch = np.array([fitted(jacobian, noise(rng, signal, envelope))[1] for noise in NOISES.values()])
    expected = [sandwich_covariance(jacobian, row, signal)[0] for row in batch]
    with precision.float64():
        traced = jax.jit(jax.vmap(lambda row: sandwich_covariance(jacobian, row, signal)[0]))(batch)
    np.testing.assert_allclose(
        np.diagonal(traced, axis1=1, axis2=2), np.diagonal(expected, axis1=1, axis2=2), rtol=0.01
    )
