"""Batches, transforms and saved results of `fit`."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oscjax
from experiments import sine_fit
from oscjax import fit

T = np.linspace(0, 6, 120)
STEADY = {"modes": 1, "damped": False}


def ringdowns(count, decay=0.35, seed=0):
    random = np.random.default_rng(seed)
    frequency = random.uniform(1, 5, (count, 1))
    y = 0.4 + 1.5 * np.exp(-decay * T) * np.cos(2 * np.pi * frequency * T + 0.6)
    return frequency[:, 0], y + 0.05 * random.normal(size=y.shape)


def test_the_cramer_rao_bound_is_reached_with_honest_errors():
    omega, bound, y = sine_fit.drawn(sine_fit.Settings(draws=3000), np.random.default_rng(0))
    ring = fit(sine_fit.X, y, **STEADY)
    miss = ring.omega[:, 0] - omega
    assert ring.converged.all() and abs(miss).max() < np.pi / 10
    assert np.sqrt(np.mean(miss**2) / np.mean(bound**2)) < 1.05
    assert 0.93 < np.mean(abs(miss) < 1.96 * ring.stderr.omega[:, 0]) < 0.97


@pytest.mark.parametrize("sigma", [None, 0.05 + 0.01 * T])
def test_a_batch_agrees_with_single_fits(sigma):
    y = np.r_[ringdowns(35)[1], ringdowns(35, decay=0)[1]]
    y[1, 50:60], y[2, :7] = np.nan, np.nan
    y[3] += 0.3 * T
    y[4] += np.cos(50 * T)
    y[5, :30] = 0.4 + 0.05 * np.sin(np.arange(30) ** 2)
    batch = fit(T + 10, y, sigma=sigma)
    for index in (*range(7), 40, 69):
        one, part = fit(T + 10, y[index], sigma=sigma), batch[index]
        for name in ("modes", "t0", "onset", "dof", "r_squared", "noise", "chi_squared", "structured"):
            assert getattr(part, name) == pytest.approx(getattr(one, name), rel=1e-5), name
        for name in ("frequency", "amplitude", "phase", "decay"):
            errors = getattr(one.stderr, name)
            assert (abs(getattr(part, name)[: one.modes] - getattr(one, name)) <= 0.01 * errors).all()
            np.testing.assert_allclose(getattr(part.stderr, name)[: one.modes], errors, rtol=1e-3)
        rows = [part.parameters.index(name) for name in one.parameters]
        np.testing.assert_allclose(part.correlation[np.ix_(rows, rows)], one.correlation, atol=1e-3)
        np.testing.assert_allclose(batch(T + 10)[index], one(T + 10), atol=1e-3)


def test_a_batch_is_padded_and_each_signal_fails_alone():
    y = np.array([[np.cos(9 * T), np.cos(9 * T) + np.cos(20 * T) / 2], [0 * T, np.nan * T]])
    ring = fit(T, y)
    assert ring.modes.tolist() == [[1, 2], [0, 0]] and ring.converged.tolist() == [[True, True], [True, False]]
    assert ring.amplitude[0, 0, 1] == 0 and np.isnan(ring.frequency[0, 0, 1])
    np.testing.assert_allclose(ring(T), y, atol=1e-10)
    assert ring(0.5).shape == (2, 2) and "3 converged" in ring.summary() and "2 modes" in ring[0, 1].summary()
    assert fit(T, np.zeros((0, 120)), modes=2).frequency.shape == (0, 2)


def test_the_first_pass_takes_no_short_noise_for_a_mode():
    assert np.mean(fit(T[:20], np.random.default_rng(2).normal(size=(500, 20)), damped=False).modes > 0) < 0.01


def test_each_signal_may_have_its_own_times():
    t = np.array([T, 100 + 2 * T])
    ring = fit(t, np.cos(9 * t))
    np.testing.assert_allclose(ring.omega, [[9], [9]])
    np.testing.assert_allclose(ring(t), np.cos(9 * t), atol=1e-9)


def test_new_lengths_rarely_compile(compilations):
    y = ringdowns(1, decay=0)[1][0]
    fit(T, y, **STEADY)
    with compilations() as seen:
        for length in range(70, 120, 7):
            fit(T[:length], y[:length], **STEADY)
            fit(T[:length], y[:length])(T[:length])
    assert not seen


@pytest.mark.parametrize("double", [False, True])
def test_results_under_transforms(double):
    y = ringdowns(3)[1]
    ring, batch = fit(T, y[0]), fit(T, y)
    slope = (ring(1 + 1e-6) - ring(1 - 1e-6)) / 2e-6
    with jax.enable_x64(double):
        tol = 1e-8 if double else 1e-4
        np.testing.assert_allclose(jax.jit(lambda model, t: model(t))(ring, T), ring(T), atol=tol)
        np.testing.assert_allclose(jax.vmap(ring)(T), ring(t=T), atol=tol)
        np.testing.assert_allclose(jax.vmap(lambda model: model(T))(batch), batch(T), atol=tol)
        assert float(jax.grad(ring)(1.0)) == pytest.approx(slope, rel=10 * tol)


def test_unix_times_refuse_float32():
    y = ringdowns(1)[1][0]
    ring = fit(T + 1.7e9, y)
    assert np.std(ring(T + 1.7e9) - y) < 0.06
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(ring)(1.7e9)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(lambda y: fit(T + 1.7e9, y, modes=1))(y)


@pytest.mark.parametrize("double", [False, True])
def test_fit_itself_can_be_traced(double):
    y = ringdowns(2)[1]
    y[0, 7] = np.nan
    push = np.random.default_rng(0).normal(size=120)
    slope = (fit(T, y[0] + 1e-4 * push, modes=1).decay - fit(T, y[0] - 1e-4 * push, modes=1).decay)[0] / 2e-4
    with jax.enable_x64(double):
        ring = jax.jit(jax.vmap(lambda y: fit(T, y, modes=1)))(y)
        np.testing.assert_allclose(ring.frequency, fit(T, y, modes=1).frequency, rtol=1e-6)
        gradient = jax.jit(jax.grad(lambda y: fit(T, y, modes=1, trend=0).decay[0]))(jnp.asarray(y[0]))
        assert np.asarray(gradient) @ push == pytest.approx(slope, rel=2e-3)
        with pytest.raises(ValueError, match="pass modes="):
            jax.jit(lambda y: fit(T, y))(y)


def test_save_and_load(tmp_path):
    for ring in (fit(T, ringdowns(1)[1][0]), fit(T, ringdowns(2)[1])):
        oscjax.save(tmp_path / "ring.oscjax", ring)
        loaded = oscjax.load(tmp_path / "ring.oscjax")
        assert loaded.summary() == ring.summary() and (loaded(T) == ring(T)).all()


def test_a_saved_file_still_opens():
    ring = oscjax.load(Path(__file__).parent / "saved/Oscillation.oscjax")
    np.testing.assert_allclose(ring(T), 0.4 + 1.5 * np.exp(-0.35 * T) * np.cos(2 * np.pi * 1.7 * T + 0.6), atol=1e-9)
    assert ring.frequency == pytest.approx([1.7]) and "1 mode" in ring.summary()
    assert ring.stderr.damping_ratio.shape == (1,) and ring.backbone()["decay"] == pytest.approx(0.35)


def test_plots():
    y = ringdowns(2, decay=0)[1]
    batch = fit(T, y)
    for page in (batch[0].plot(T, y[0]), fit(T, 0 * T).plot(), fit(T, y[0], window=(1, 4)).plot()):
        assert {"Data and fit", "Residuals", "Spectrum"} < {panel.get_title() for panel in page.axes}
    for ring in (batch, batch[0]):
        with pytest.raises(ValueError, match="plot\\(t, y"):
            ring.plot()
