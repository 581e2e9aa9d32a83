"""`fit` for sensors that share their modes, and for complex samples."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.signal import lfilter
from scipy.special import ellipk

import oscjax

T = np.linspace(0, 5, 400)
EXPONENTS = 2j * np.pi * np.array([3.0, 7.5]) - [0.3, 0.5]
SHAPES = np.array([[1.0, 0.8j, -0.6], [0.3, -0.5, 0.2 + 0.2j]])


def ringing(t, exponents=EXPONENTS, shapes=SHAPES):
    return shapes.T @ np.exp(np.outer(exponents, t))


def noisy(y, size, seed=0):
    noise = np.random.default_rng(seed).normal(size=(2, *y.shape))
    return y + size * (noise[0] + 1j * noise[1] if np.iscomplexobj(y) else noise[0])


def assert_within_errors(ring, exponents=EXPONENTS):
    assert ring.modes == len(exponents)
    found = np.argsort(ring.frequency)
    true = exponents[np.argsort(exponents.imag)]
    assert (abs(ring.omega[found] - true.imag) <= 4 * ring.stderr.omega[found]).all()
    assert (abs(ring.decay[found] + true.real) <= 4 * ring.stderr.decay[found]).all()


@pytest.mark.parametrize("seed", range(8))
def test_exact_samples_give_their_modes_in_any_units(seed):
    random = np.random.default_rng(seed)
    modes, sensors = random.integers(1, 5, 2)
    is_complex = seed % 2
    frequencies = (np.arange(modes) + random.uniform(0.2, 0.8, modes)) * 8 - 15 * is_complex
    exponents = 2j * np.pi * frequencies - random.uniform(0.1, 1.5, modes)
    units = 10 ** random.uniform(-6, 6, sensors)
    shapes = units * (random.normal(size=(modes, sensors, 2)) @ [1, 1j])
    y = ringing(T, exponents, shapes) + 3 * units[:, None]
    y = y if is_complex else y.real
    tick = 10 ** random.uniform(-6, 6)
    ring = oscjax.fit(T * tick, y, shared=True)
    order = np.argsort(ring.frequency)
    np.testing.assert_allclose((1j * ring.omega - ring.decay)[order] * tick, exponents, rtol=1e-8)
    np.testing.assert_allclose(ring.shapes[order], shapes, rtol=1e-6)
    np.testing.assert_allclose(ring(T * tick) / units[:, None], y / units[:, None], atol=1e-7)


def test_values_and_errors_are_those_of_least_squares_with_error_bars():
    t = T + 2
    sigma = np.array([[0.02], [0.05], [0.1]]) * (1 + T / 5)
    y = noisy(ringing(T).real + 0.1 * T, sigma)
    ring = oscjax.fit(t, y, sigma=sigma, shared=True, noise="white", trend=1)

    def curve(p):
        shapes = (p[4:10] + 1j * p[10:16]).reshape(2, 3)
        return ringing(T, 2j * np.pi * p[:2] - p[2:4], shapes).real + p[16:19, None] + p[19:, None] * T

    start = np.r_[3, 7.5, 0.3, 0.5, SHAPES.real.ravel(), SHAPES.imag.ravel(), np.zeros(6)]
    peer = least_squares(lambda p: ((curve(p) - y) / sigma).ravel(), start, "3-point", xtol=1e-13, ftol=1e-13)
    covariance = np.linalg.inv(peer.jac.T @ peer.jac)
    errors = np.sqrt(covariance.diagonal())
    assert ring.t0 == 2 and ring.parameters[4] == "shapes[0, 0].real"
    assert abs((ring.estimate.values[:22] - peer.x) / errors).max() < 1e-2
    assert abs((ring.covariance[:22, :22] - covariance) / np.outer(errors, errors)).max() < 1e-3
    assert ring.chi_squared == pytest.approx(2 * peer.cost)

    low, high = ring.band(t)
    variances = np.sum(peer.jac @ covariance * peer.jac, axis=1).reshape(y.shape) * sigma**2
    np.testing.assert_allclose(high - low, 2 * 1.96 * np.sqrt(variances), rtol=1e-3)
    gradient = np.array([-peer.x[1] / peer.x[0] ** 2, 1 / peer.x[0]])
    expected = (peer.x[1] / peer.x[0], np.sqrt(gradient @ covariance[:2, :2] @ gradient))
    np.testing.assert_allclose(ring.derive("frequency[1]/frequency[0]"), expected, rtol=1e-3)
    np.testing.assert_allclose(ring.derive("phase[1]")[1], ring.stderr.phase[1], rtol=1e-3)


def test_noise_that_the_sensors_share_is_cancelled_and_is_no_mode():
    y = noisy(ringing(T).real, 0.02) + 0.5 * np.random.default_rng(2).normal(size=len(T))
    ring = oscjax.fit(T, y, shared=True)
    assert_within_errors(ring)
    plain = oscjax.fit(T, y, shared=True, noise="white", modes=2)
    assert ring.shared_noise and ring.stderr.frequency[0] < plain.stderr.frequency[0] / 10


def test_intervals_cover_in_unequal_shared_and_coloured_noise():
    random = np.random.default_rng(0)
    mixing = 0.03 * np.array([[1, 0, 0], [2, 1, 0], [-4, 0, 4]])
    hits = []
    for _ in range(20):
        noise = mixing @ lfilter([1], [1, -0.7], random.normal(size=(3, len(T))))
        ring = oscjax.fit(T, ringing(T).real + noise, shared=True, modes=2, damped=True, trend=0)
        order = np.argsort(ring.frequency)
        hits.append(abs(ring.omega[order] - EXPONENTS.imag) < 1.96 * ring.stderr.omega[order])
        hits.append(abs(ring.decay[order] + EXPONENTS.real) < 1.96 * ring.stderr.decay[order])
    assert 0.87 < np.mean(hits) < 1


def test_noise_alone_has_no_mode():
    for seed in range(6):
        silence = np.zeros((seed + 1, len(T)), complex if seed % 2 else float)
        assert oscjax.fit(T, noisy(silence, 1, seed), shared=True).modes == 0


def test_a_strike_after_a_quiet_stretch_on_a_drifting_baseline():
    y = ringing(T - 1).real * np.clip((T - 1) / 0.05, 0, 1) + [[0.2], [0], [-0.1]] * T
    ring = oscjax.fit(T, noisy(y, 0.01), shared=True)
    assert_within_errors(ring)
    assert 1 < ring.onset < 1.07
    np.testing.assert_allclose(ring.trend[:, 0], [0.2, 0, -0.1], atol=0.005)


def test_gaps_stand_ins_outliers_and_a_dead_sensor():
    y = noisy(ringing(T).real, 0.02)
    y[0, 200:] = np.nan
    y[1, 7] = -999
    y[2, [30, 111, 260]] += 0.8
    ring = oscjax.fit(T, np.r_[y, np.ones((1, len(T)))], shared=True, robust=True)
    assert_within_errors(ring)
    assert ring.faults == 4 and not ring.amplitude[:, 3].any()


def test_sensors_with_uneven_times_of_their_own():
    t = np.random.default_rng(0).uniform(0, 5, (3, 60))
    y = np.array([ringing(times)[sensor].real for sensor, times in enumerate(t)])
    assert_within_errors(oscjax.fit(t, noisy(y, 0.02), shared=True, frequency_range=(1, 20)))


def test_complex_samples_tell_a_frequency_from_its_negative():
    exponents = 2j * np.pi * np.array([-3, 3, 0.1]) - [0.3, 0.6, 2]
    z = noisy(ringing(T, exponents, np.array([[2], [1j], [1]]))[0] + 1j, 0.02)
    ring = oscjax.fit(T, z)
    assert_within_errors(ring, exponents)
    assert ring.amplitude.shape == (3,) and ring(T).shape == T.shape and ring.quality[0] > 0
    assert ring.offset == pytest.approx(1j, abs=0.01)
    assert oscjax.fit(T, z, frequency_range=(2, 4), modes=1).frequency == pytest.approx([3], abs=0.02)
    assert oscjax.fit(T, z, frequency_range=(0, 79.8)).frequency[0] == pytest.approx(76.8, abs=0.01)
    fixed = oscjax.fit(T, z, frequencies=[-3])
    assert fixed.frequency[0] == -3 and fixed.stderr.frequency[0] == 0


def test_a_batch_is_padded_and_survives_a_bad_signal():
    z = noisy(np.array([ringing(T)[0], np.exp(-9j * T), np.nan * T]), 0.02)
    many = oscjax.fit(T, z)
    assert many.modes.tolist() == [2, 1, 0] and many.converged.tolist() == [True, True, False]
    alone = oscjax.fit(T, z[1])
    np.testing.assert_allclose(many(T)[1], alone(T))
    np.testing.assert_allclose(np.array(many.band(T))[:, 1], alone.band(T))
    assert many[1].omega[0] == pytest.approx(-9, abs=0.01)


def test_a_result_is_saved_traced_tabulated_and_drawn(tmp_path):
    ring = oscjax.fit(T, noisy(ringing(T).real, 0.02), shared=True).replace(sensors=("ax", "$a", "_b"))
    oscjax.save(tmp_path / "ring.oscjax", ring)
    loaded = oscjax.load(tmp_path / "ring.oscjax")
    assert loaded.summary() == ring.summary() and ring.summary().startswith("Mode 1: frequency")
    np.testing.assert_allclose(jax.jit(lambda result, t: result(t))(loaded, T), ring(T), atol=1e-4)
    assert ring.modes_table()["amplitude_ax"] == pytest.approx([1, 0.3], abs=0.01)
    assert np.std(ring.samples_table()["residual_ax"]) == pytest.approx(0.02, rel=0.1)
    assert "95% band" in ring.plot().axes[0].get_legend_handles_labels()[1]


def test_a_saved_file_still_opens():
    ring = oscjax.load(Path(__file__).parent / "saved/version_3/SharedOscillation.oscjax")
    np.testing.assert_allclose(ring(T), ringing(T).real, atol=1e-7)
    assert ring.derive("frequency[1]")[0] == pytest.approx(7.5)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (T, {"shared": True}, "sensors, samples"),
        (np.ones((400, 3)), {"shared": True}, "transpose"),
        (np.ones((300, 400)), {"shared": True}, "limit is 256"),
        ([T, T * np.nan], {"shared": True}, "Sensor 2"),
        ([T, T], {"shared": "yes"}, "True or False"),
        ([T, T], {"shared": True, "frequencies": [-1]}, "positive"),
        ([T, T], {"shared": True, "window": (8, 9)}, "window"),
        (1j * T, {"frequencies": [0]}, "apart"),
    ],
)
def test_bad_input_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        oscjax.fit(T, y, **options)


def test_the_fit_itself_does_not_trace():
    with pytest.raises(ValueError, match="inside jit"):
        jax.jit(lambda y: oscjax.fit(T, y, shared=True, modes=1))(ringing(T).real)


def test_a_pendulum_is_one_mode_with_its_backbone(tmp_path):
    t = np.arange(0, 24, 0.04)
    swing = solve_ivp(lambda _, y: [y[1], -9.8 * np.sin(y[0]) - 0.12 * y[1]], (0, 24), [1, 0], t_eval=t, rtol=1e-9).y
    y = np.array([np.sin(swing[0]), -np.cos(swing[0]), swing[1]])
    ring = oscjax.fit(t, noisy(y, 0.005), shared=True)
    assert ring.nonlinear.tolist() == [True] and "harmonics of order" in ring.summary()
    assert ring.amplitude[0, 1] < 0.01 and ring.noise == pytest.approx(0.005, rel=0.2)
    curve = ring.backbone()
    assert curve["frequency"][0] == pytest.approx(np.sqrt(9.8) / (4 * ellipk(np.sin(0.5) ** 2)), rel=0.005)
    low, high = ring.band(t)
    assert np.mean((low < y) & (y < high)) > 0.8

    oscjax.save(tmp_path / "ring.oscjax", ring)
    loaded = oscjax.load(tmp_path / "ring.oscjax")
    np.testing.assert_allclose(jax.jit(lambda result, t: result(t))(loaded, t), ring(t), atol=1e-3)


def test_repeated_strikes_and_a_release_are_one_mode():
    t = np.arange(800) / 100
    strikes = sum(
        size * (t > start) * np.exp(-1.5 * (t - start)) * np.sin(2 * np.pi * 6.3 * (t - start))
        for size, start in [(1, 0.5), (0.8, 3.1), (1.2, 5.7)]
    )
    release = np.where(t < 3, np.clip(t - 1, 0, 1), np.exp(-1.5 * (t - 3)) * np.cos(2 * np.pi * 6.3 * (t - 3)))
    for motion in (strikes, release):
        ring = oscjax.fit(t, noisy(np.outer([1, -0.5], motion), 0.01), shared=True)
        assert_within_errors(ring, np.array([2j * np.pi * 6.3 - 1.5]))
        assert ring.shapes[0, 1] / ring.shapes[0, 0] == pytest.approx(-0.5, abs=0.02)


def test_rounded_times_are_even():
    t = np.arange(300) / 30
    ring = oscjax.fit(t.round(2), noisy(ringing(t).real, 0.002), shared=True)
    assert ring.retimed and ring.modes == 2 and ring.noise == pytest.approx(0.002, rel=0.2)


def test_two_measured_masses_share_two_modes(shared):
    table = np.loadtxt(shared / "data/real_double_linear_h_1.txt", comments="%")
    rows = table[table[:, 0] == 0]
    ring = oscjax.fit(rows[:, 1], rows[:, 2:4].T, shared=True, modes=2)
    assert ring.frequency == pytest.approx([0.33456, 1.71369], rel=2e-4)
    assert ring.decay[0] == pytest.approx(0.00583, rel=0.1)

    decided = oscjax.fit(rows[:, 1], rows[:, 2:4].T, shared=True)
    low, high = decided.band(rows[:, 1])
    assert decided.frequency[:2] == pytest.approx(ring.frequency, rel=2e-4)
    assert (high - low).max() < 10 * decided.noise.max() and "overlap" not in decided.summary()


def test_a_misfit_at_the_end_leaves_the_band_narrow():
    bend = np.outer([0.4, 0.9, -0.7], (T - 4.9) * np.exp(15 * (T - 5)))
    ring = oscjax.fit(T, noisy(ringing(T).real + 3 * bend, 0.01), shared=True)
    low, high = ring.band(T)
    assert ring.frequency[:2] == pytest.approx([3, 7.5], abs=0.003) and (high - low).max() < 0.1
