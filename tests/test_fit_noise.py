"""`fit` in noise that is correlated or grows with the signal, with faulty samples, and on a shared machine."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl
from scipy.linalg import toeplitz
from scipy.signal import butter, lfilter

from experiments import fit as command
from oscjax import Range, fit
from oscjax.signals import batches, first_pass, noise

T = np.linspace(0, 20, 120)
STEADY = {"modes": 1, "damped": False, "trend": 0}


def wave(t, decay=0.0):
    return np.exp(-decay * t) * np.cos(np.pi * t + 0.3)


def filtered(shape, numerator=(1,), denominator=(1,), seed=0):
    white = np.random.default_rng(seed).normal(size=(*shape[:-1], shape[-1] + 200))
    values = lfilter(numerator, denominator, white)[..., 200:]
    return 0.05 * values / values.std()


def coverage(ring):
    truth = {"frequency": 0.5, "amplitude": 1, "phase": 0.3}
    return np.mean([abs(getattr(ring, name) - truth[name]) < 1.96 * getattr(ring.stderr, name) for name in truth])


NOISES = {
    "white": lambda shape: filtered(shape),
    "weakly correlated": lambda shape: filtered(shape, denominator=[1, -0.25]),
    "autoregressive": lambda shape: filtered(shape, denominator=[1, -0.8]),
    "moving average": lambda shape: filtered(shape, np.ones(4)),
    "band-limited": lambda shape: filtered(shape, *butter(4, 0.35)),
    "proportional to the motion": lambda shape: wave(T) * filtered(shape),
}


@pytest.mark.parametrize("kind", NOISES)
def test_95_percent_intervals_of_a_batch_cover(kind):
    assert 0.92 <= coverage(fit(T, 3 + wave(T) + NOISES[kind]((300, len(T))), **STEADY)) <= 0.98


@pytest.mark.parametrize("even", [True, False])
def test_errors_approach_the_exact_sandwich(even):
    """The noise is an Ornstein-Uhlenbeck process, whose size follows the envelope."""
    random = np.random.default_rng(0)
    t = np.linspace(0, 20, 1000) if even else np.r_[0, np.sort(random.uniform(0, 20, 999))]
    envelope = np.exp(-0.1 * t)
    root = 0.05 * envelope[:, None] * np.linalg.cholesky(np.exp(-abs(t[:, None] - t) / 0.05))
    cos = wave(t, 0.1)
    sin = envelope * np.sin(np.pi * t + 0.3)
    jacobian = np.column_stack([t**0, -2 * np.pi * t * sin, cos, -sin, -t * cos])
    exact = np.linalg.norm(np.linalg.pinv(jacobian) @ root, axis=1)
    y = cos + random.normal(size=(4, len(t))) @ root.T
    ring = fit(t, y, modes=1, damped=True, trend=0, onset=False, frequency_range=(0.1, 2))
    errors = np.sqrt(ring.covariance.mean(axis=0).diagonal())
    np.testing.assert_allclose(np.delete(errors, 1), exact, rtol=0.25)
    assert ring.correlated.all() and ring.heteroscedastic.all() and "is correlated and varies" in ring[0].summary()


def test_segments_of_a_long_record_add_up(monkeypatch):
    monkeypatch.setattr(noise, "_MAX_SEGMENT_SAMPLES", 700)
    t = np.linspace(0, 20, 2000)
    ring = fit(t, wave(t) + filtered(t.shape, denominator=[1, -0.5]), frequencies=[0.5], **STEADY)
    weights = wave(t) / np.sum(wave(t) ** 2)
    exact = 0.05 * np.sqrt(weights @ toeplitz(0.5 ** np.arange(len(t))) @ weights)
    assert ring.stderr.amplitude[0] == pytest.approx(exact, rel=0.15)


@pytest.mark.parametrize("kind", ["weakly correlated", "autoregressive", "proportional to the motion"])
def test_single_batched_and_traced_calls_give_the_same_errors(kind):
    y = 3 + wave(T) + NOISES[kind]((4, len(T)))
    batch = fit(T, y, **STEADY)
    traced = jax.vmap(lambda y: fit(T, y, **STEADY))(y)
    classical = fit(T, y, noise="white", **STEADY)
    np.testing.assert_allclose(traced.stderr.amplitude, batch.stderr.amplitude, rtol=0.01)
    np.testing.assert_allclose(fit(T, y[0], **STEADY).stderr.phase, batch.stderr.phase[0], rtol=1e-3)
    np.testing.assert_allclose(classical.stderr.amplitude[:, 0], classical.noise * np.sqrt(2 / len(T)), rtol=0.02)
    assert (batch.correlated | batch.heteroscedastic).any() and not classical.correlated.any()


def test_an_unknown_kind_of_noise_is_refused():
    with pytest.raises(ValueError, match="Did you mean white"):
        fit(T, wave(T), noise="whit")


def test_noise_that_grows_with_a_ringdown_gives_no_modes_or_onset():
    t = np.linspace(0, 20, 500)
    for y in wave(t, 0.1) * (1 + 2 * filtered((20, len(t)))):
        ring = fit(t, y)
        assert ring.modes == 1 and ring.onset == -np.inf


def test_band_limited_noise_gives_no_modes_and_hides_no_true_one():
    t = np.linspace(0, 20, 500)
    spectrum = np.fft.rfft(np.random.default_rng(1).normal(size=(3, 1000)))
    spectrum[:, 100:] = 0
    for y in wave(t, 0.1) + 0.1 * np.fft.irfft(spectrum)[:, :500] + 0.1 * np.cos(2 * np.pi * 1.5 * t):
        assert fit(t, y).frequency == pytest.approx([0.5, 1.5], abs=0.01)


FAULTS = {
    "two codes": (-999, [40, 100]),
    "overloads": (9.9e37, [0, 7, 50]),
    "zeros": (0, np.arange(5, 120, 9) ** 2 % 113),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_faulty_samples_are_left_out_of_every_kind_of_call(kind):
    value, rows = FAULTS[kind]
    y = 3 + wave(T) + 0.2 * filtered(T.shape)
    missing = y.copy()
    y[rows] = value
    missing[rows] = np.nan
    expected = fit(T, missing, **STEADY)
    for ring in (
        fit(T, y, **STEADY),
        fit(T, np.tile(y, (3, 1)), **STEADY)[1],
        jax.jit(lambda y: fit(T, y, modes=1))(y),
    ):
        assert ring.faults == np.isnan(missing).sum()
        np.testing.assert_allclose(ring.amplitude, expected.amplitude, rtol=1e-4)


def test_the_derivative_ignores_faulty_samples_and_those_outside_the_window():
    def frequency(y):
        return fit(T, y, window=(0, 18), **STEADY).frequency[0]

    y = wave(T) + filtered(T.shape)
    y[[7, 50]] = 9.9e37, -999
    direction = np.random.default_rng(1).normal(size=len(T))
    direction[[7, 50]] = 0
    gradient = np.asarray(jax.jit(jax.grad(frequency))(jnp.asarray(y)))
    difference = (frequency(y + 1e-3 * direction) - frequency(y - 1e-3 * direction)) / 2e-3
    assert not gradient[[7, 50]].any() and not gradient[T > 18].any()
    assert gradient @ direction == pytest.approx(difference, rel=0.01)


def test_a_code_among_few_samples_is_left_out():
    t = np.linspace(0, 3, 14)
    assert fit(t, np.where(t == t[5], -9999, wave(t)), modes=1).frequency == pytest.approx([0.5])


def test_the_figure_and_the_table_show_only_the_window(tmp_path):
    y = wave(T, 0.1) * (T > 4) + filtered(T.shape)
    np.savetxt(tmp_path / "ring.csv", np.c_[T, y], delimiter=",", header="t,y", comments="")
    settings = command.Settings(data=tmp_path / "ring.csv", window=Range(5, 15), noise="white")
    report = command.report(settings, command.run(settings))
    inside = T[(T >= 5) & (T <= 15)]
    np.testing.assert_allclose(report.tables["fit"]()["time"], inside)
    for page in (report.figures["fit"](), fit(T, [y, y], window=(5, 15))[0].plot(T, y)):
        np.testing.assert_allclose(page.axes[0].lines[0].get_xdata(), inside)


def test_the_search_runs_on_one_blas_thread(monkeypatch):
    def blas_threads():
        return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")

    seen = []
    search = batches.fit_signal
    monkeypatch.setattr(batches, "fit_signal", lambda *args: seen.append(blas_threads()) or search(*args))
    with threadpoolctl.threadpool_limits(2, "blas"):
        fit(T, wave(T))
        assert seen == [1] and blas_threads() == 2


def test_the_damped_pass_runs_with_an_accelerators_large_chunks(monkeypatch):
    """The chunk is planned as on a GPU, but run at a CPU's size."""
    run = first_pass.fit_in_chunks
    search = batches.fit_signal
    searched = []
    monkeypatch.setattr(first_pass, "signals_per_chunk", lambda count, points: 16384)
    monkeypatch.setattr(first_pass, "fit_in_chunks", lambda *args: run(*args[:4], 64, args[5]))
    monkeypatch.setattr(batches, "fit_signal", lambda *args: searched.append(args) or search(*args))
    ring = fit(T, wave(T, 0.1) + filtered((300, len(T))))
    assert len(searched) < 15 and np.median(ring.decay[:, 0]) == pytest.approx(0.1, abs=0.002)
