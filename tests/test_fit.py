"""`fit` on one signal, against the values that made it, SciPy and published answers."""

from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
import scipy.signal
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import oscjax
from oscjax import fit
from oscjax.signals.faults import faulty

EXPORTS = Path(__file__).parent / "exports"
UNIT = np.linspace(0, 1, 400)
RANDOM = np.random.default_rng(7)


def ringing(t, *modes, noise=0.0, seed=0):
    """A sum of modes, each (frequency, amplitude, decay), that is 0 before t = 0."""
    waves = (a * np.exp(-g * abs(t)) * np.cos(2 * np.pi * f * t + 0.7 * i + 0.5) for i, (f, a, g) in enumerate(modes))
    return sum(waves, 0 * t) * (t >= 0) + noise * np.random.default_rng(seed).normal(size=len(t))


def assert_modes(ring, *modes):
    assert ring.modes == len(modes) and ring.converged
    order, (frequency, _, decay) = np.argsort(ring.frequency), np.array(sorted(modes)).T
    assert (abs(ring.frequency[order] - frequency) <= 4 * ring.stderr.frequency[order] + 1e-7).all()
    assert (abs(ring.decay[order] - decay) <= 4 * ring.stderr.decay[order] + 1e-7).all()


RECORDINGS = {
    "one cycle": (UNIT[::8], [(1, 1, 0)], 0.1),
    "half a cycle": (UNIT, [(0.5, 1, 0)], 0.003),
    "a quarter, noise-free": (UNIT, [(0.25, 1, 0)], 0),
    "eight samples": (np.linspace(0, 1, 8), [(1.3, 1, 0)], 0.01),
    "a third of a bin apart": (UNIT, [(20, 1, 0), (20.33, 0.8, 0)], 0.005),
    "close and damped": (UNIT, [(20, 1, 2), (20.7, 0.8, 3)], 0.005),
    "three, noise-free": (UNIT, [(20, 1, 3), (53, 0.5, 8), (131, 0.3, 20)], 0),
    "ten alike": (UNIT, [(7 + 17.3 * i, 1, 0) for i in range(10)], 0.3),
    "a faint one": (UNIT, [(20, 1, 0), (53, 1e-5, 0)], 1e-6),
    "slow, so like drift": (UNIT, [(1.3, 1, 2), (4.5, 0.6, 5), (13, 0.5, 14)], 0.001),
    "growing": (UNIT, [(12, 0.01, -5)], 0.02),
    "over in a moment": (np.linspace(0, 1, 5000), [(200, 1, 150)], 0.05),
    "hardly ringing": (UNIT, [(2, 1, 10)], 0.01),
    "on an exponential": (UNIT, [(0, 3, 5), (23, 0.3, 0)], 0.02),
    "near the Nyquist frequency": (np.arange(100.0), [(0.493, 1, 0)], 0.05),
    "far past it": (RANDOM.random(120), [(7, 1, 0), (333, 0.7, 0), (4500, 0.5, 0)], 0.1),
    "uneven and damped": (RANDOM.random(150), [(30, 1, 5), (200, 0.7, 2)], 0.03),
    "nights": (RANDOM.choice(1000, 80) + RANDOM.normal(2, 0.06, 80), [(3.37, 1, 0)], 0.2),
    "two bursts": (np.r_[UNIT[::2], 300 + UNIT[::2]], [(31.3, 1, 0)], 0.002),
    "jitter": (1 + UNIT + RANDOM.normal(0, 2e-4, 400), [(31.3, 1, 0)], 0.5),
    "repeated times": (np.tile(np.linspace(0, 1, 30), 4), [(4.3, 1, 0)], 0.3),
    "long": (np.linspace(0, 1, 100_000), [(1234.5, 1, 3), (30_000, 0.01, 0)], 0.1),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_defaults_find_the_modes(name):
    t, modes, noise = RECORDINGS[name]
    ring = fit(t, 2 + ringing(t, *modes, noise=noise))
    assert_modes(ring, *modes)
    assert not ring.trend.size and not ring.structured and ring.onset == -np.inf


@pytest.mark.parametrize("weighted", [False, True])
def test_values_and_covariance_match_curve_fit(weighted):
    def model(t, offset, slope, frequency, amplitude, phase, decay):
        return offset + slope * t + amplitude * np.exp(-decay * t) * np.cos(2 * np.pi * frequency * t + phase)

    t, truth = np.linspace(-1, 6, 300), (0.4, 0.2, 1.7, 1.5, 0.6, 0.35)
    sigma = 0.05 + 0.01 * t if weighted else None
    y = model(t, *truth) + 0.08 * np.random.default_rng(0).normal(size=300)
    values, matrix = scipy.optimize.curve_fit(model, t, y, truth, sigma, weighted, xtol=1e-14, ftol=1e-14)
    ring = fit(t, y, sigma=sigma, noise="white")
    assert ring.parameters == ("offset", "trend[0]", "jump", "frequency[0]", "amplitude[0]", "phase[0]", "decay[0]")
    found = np.r_[ring.offset, ring.trend, ring.frequency, ring.amplitude, ring.phase, ring.decay]
    np.testing.assert_allclose(found, values, rtol=1e-7)
    np.testing.assert_allclose(np.delete(np.delete(ring.covariance, 2, 0), 2, 1), matrix, rtol=1e-3, atol=1e-11)
    np.testing.assert_allclose(ring(t), model(t, *values), atol=1e-7)
    slopes = np.pi * np.array([1 / values[5], -values[2] / values[5] ** 2])
    assert ring.quality[0] == pytest.approx(np.pi * values[2] / values[5])
    assert ring.stderr.quality[0] == pytest.approx(np.sqrt(slopes @ matrix[2::3, 2::3] @ slopes), rel=1e-3)
    assert ring.stderr.period[0] == pytest.approx(matrix[2, 2] ** 0.5 / values[2] ** 2, rel=1e-3)
    np.testing.assert_allclose(np.sin(ring.omega + ring.sine_phase), np.cos(2 * np.pi * values[2] + values[4]), 1e-6)
    if not weighted:
        assert ring.r_squared == pytest.approx(1 - np.mean((y - model(t, *values)) ** 2) / y.var())


@given(st.integers(-100, 100), st.integers(-200, 200), st.sampled_from([0, 2.45e6, 1.7e9]), st.integers(0, 99))
def test_units_origin_order_and_missing_values_do_not_matter(time_power, value_power, origin, seed):
    t = np.arange(256) / 32
    y = ringing(t, (1.7, 1.5, 0.35), noise=0.02)
    expected, order = fit(t, y), np.random.default_rng(seed).permutation(258)
    t, y = np.r_[t, np.nan, 3.0][order], np.r_[y, 1.0, np.nan][order]
    ring = fit((t + origin) * 10.0**time_power, y * 10.0**value_power)
    assert ring.t0 == origin * 10.0**time_power and ring.samples == 256
    np.testing.assert_allclose(ring.frequency * 10.0**time_power, expected.frequency, rtol=1e-6)
    np.testing.assert_allclose(ring.stderr.amplitude / 10.0**value_power, expected.stderr.amplitude, rtol=1e-3)
    np.testing.assert_allclose(ring.phase, expected.phase, atol=1e-5)
    assert "frequency" in ring.summary()


def test_dates_count_in_seconds():
    t = np.datetime64("2024-03-01T12:00:00", "ns") + np.arange(400) * np.timedelta64(2500, "us")
    y = ringing(np.arange(400) / 400, (31, 1, 2))
    for times in (t, t.astype("datetime64[us]").tolist(), t - t[0]):
        assert_modes(fit(times, y), (31, 1, 2))
    ring = fit(t, y)
    assert ring.origins[0] == 1709294400
    np.testing.assert_allclose(ring(t[5:9]), y[5:9], atol=1e-10)


@pytest.mark.parametrize(("quiet", "level"), [(4, 0), (200, 0), (3000, 0), (200, 0.9)])
def test_a_quiet_stretch_before_the_strike(quiet, level):
    t = np.arange(-quiet, 400) / 400
    y = ringing(t, (25, 1, 6), noise=0.02) + level * (t < 0)
    ring = fit(t + 100, y)
    assert_modes(ring, (25, 1, 6))
    assert ring.onset == ring.t0 == 100 and ring.amplitude[0] == pytest.approx(1, abs=0.02)
    assert np.std(y - ring(t + 100)) < 0.022 and "begins at 100" in ring.summary()
    assert fit(t, y, modes=1, onset=False, throw=False).onset == -np.inf


def test_trends():
    y = 1 + 50 * UNIT - 30 * UNIT**2 + ringing(UNIT, (9, 1, 0), noise=0.1)
    ring = fit(UNIT, y)
    assert_modes(ring, (9, 1, 0))
    np.testing.assert_allclose(ring.trend, [50, -30], atol=0.3)
    assert fit(UNIT, y, trend=4).trend.shape == (4,) and not fit(UNIT, y, trend=0, modes=1, throw=False).trend.size
    bare = fit(UNIT, 5 * UNIT - 3 * UNIT**3)
    assert bare.modes == 0
    np.testing.assert_allclose(bare.trend, [5, 0, -3], atol=1e-10)


def test_a_mode_that_is_asked_for_is_not_lost_to_the_trend():
    assert_modes(fit(UNIT, ringing(UNIT, (0.3, 1, 0), noise=0.001), modes=1), (0.3, 1, 0))


def test_options_narrow_the_model():
    y = ringing(UNIT, (20, 1, 0), (53, 0.5, 0), noise=0.05)
    assert fit(UNIT, y, frequency_range=(40, 60)).frequency == pytest.approx([53], abs=0.1)
    assert (fit(UNIT, y, damped=True).stderr.decay > 0).all()
    held = fit(UNIT, y, frequencies=[53])
    assert held.frequency[1] == 53 and held.stderr.frequency[1] == 0 and held.modes == 2 and "fixed" in held.summary()
    part = fit(UNIT, np.where(UNIT < 0.5, 99, y), window=(0.5, None))
    assert part.samples == 200 and part.t0 == UNIT[200] and part.modes == 2
    assert fit(UNIT, y, frequency_range=(400, 440), modes=1).frequency == pytest.approx([419], abs=0.1)
    assert "edge of the frequency range" in fit(UNIT, y, frequency_range=(10, 19.9), modes=1).summary()


def test_a_fixed_nyquist_frequency_has_no_sine():
    t = np.arange(48.0)
    ring = fit(t, ringing(t, (0.25, 1, 0), noise=0.1) + 2 * np.cos(np.pi * t), frequencies=[0.25, 0.5])
    np.testing.assert_allclose(ring.amplitude, [2, 1], atol=0.1)


def test_a_robust_fit_sets_outliers_aside():
    y = 30 * UNIT + ringing(UNIT, (9, 1, 2), (31, 0.3, 0), noise=0.05)
    y[5::10] += 20 * np.random.default_rng(0).choice([-1, 1], 40)
    ring = fit(UNIT, y, robust=True)
    assert_modes(ring, (9, 1, 2), (31, 0.3, 0))
    assert ring.outliers == 40 and ring.noise == pytest.approx(0.05, rel=0.1)


def test_lines_are_found_beside_a_stronger_broad_band():
    t = np.linspace(0, 1, 4000)
    y = np.cos(2 * np.pi * (100 * t + 30 * t**2)) + ringing(t, (700, 0.1, 0), (1300, 0.03, 0), noise=0.02)
    ring = fit(t, y)
    assert ring.structured and all(abs(ring.frequency - line).min() < 0.2 for line in (700, 1300))


def test_a_spike_is_no_mode():
    y = ringing(UNIT, (9, 1, 0), noise=0.05)
    y[[1, 200, -2]] += 3
    ring = fit(UNIT, y)
    assert ring.modes == 1 and "robust fit" in ring.summary()


def test_noise_and_constants_have_no_modes():
    noise = np.random.default_rng(1).normal(size=(200, 100))
    assert np.mean([fit(UNIT[:100], y).modes > 0 for y in noise]) <= 0.02
    assert fit(np.arange(2000), scipy.signal.lfilter([1], [1, -0.9], noise[:20].ravel())).modes == 0
    assert "may be noise" in fit(UNIT[:100], noise[0], modes=1).summary()
    for level in (0.0, 0.1, -3e250):
        ring = fit(UNIT, np.full(400, level))
        assert ring.modes == 0 and ring.offset == level == ring(0.3) and "No modes" in ring.summary()
    assert fit(UNIT, np.ones(400), modes=1, damped=False).amplitude.tolist() == [0]


@pytest.mark.parametrize(
    "rounded", [lambda t, y: (t, y.round(3)), lambda t, y: (t.round(5), y), lambda *a: np.float32(a)]
)
def test_rounding_makes_no_modes(rounded):
    t = np.linspace(0, 7, 1000)
    assert fit(*rounded(t, ringing(t, (999 / 70, 1, 0)))).modes == 1


def test_the_summary_names_an_alias_and_structure():
    t = np.r_[UNIT[::4], 50 + UNIT[::4]]
    ring = fit(t, ringing(t, (12, 1, 0), noise=0.5))
    assert abs(ring.alias[0] - ring.frequency[0]) == pytest.approx(1 / 50, rel=0.05) and "alias" in ring.summary()
    chirp = fit(UNIT, np.cos(2 * np.pi * (20 * UNIT + UNIT**2)), modes=1)
    assert chirp.structured and "structure" in chirp.summary()
    assert "error bars" in fit(UNIT, ringing(UNIT, (9, 1, 0), noise=0.3), sigma=0.1).summary()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t": [], "y": []}, "at least 2 samples"),
        ({"y": UNIT[:9]}, "same length"),
        ({"y": UNIT * np.nan}, "0 complete samples"),
        ({"t": UNIT * 1j}, "real numbers"),
        ({"y": ["a"] * 400}, "real numbers"),
        ({"t": 0 * UNIT}, "finite stretch"),
        ({"t": np.r_[0, 1.7e9 + UNIT[1:]]}, "gap after t = 0"),
        ({"sigma": 0}, "sigma must be positive"),
        ({"sigma": [1, 2]}, "do not broadcast"),
        ({"modes": 1.5}, "whole number"),
        ({"modes": 1000}, "from 0 to 40"),
        ({"trend": -1}, "trend must"),
        ({"damped": "yes"}, "True or False"),
        ({"window": (5, 6)}, "Widen the window"),
        ({"window": (0, 0.01), "modes": 2}, "fewer modes"),
        ({"frequency_range": (9, 3)}, "low to high"),
        ({"frequency_range": (1, 1e12)}, "narrower"),
        ({"frequencies": [3, 3]}, "all different"),
        ({"frequencies": [3, 402]}, "alias"),
        ({"frequencies": [3, 4], "modes": 1}, "counts the fixed"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"t": UNIT, "y": np.sin(40 * UNIT)} | change)


@pytest.mark.parametrize("path", sorted(EXPORTS.glob("[a-z]*.*")), ids=lambda path: path.name)
def test_exports(path):
    series = oscjax.read_table(path).series()
    ring = fit(series.time.values, series.signal.values)
    assert ring.frequency == pytest.approx([1.7], abs=0.002) and ring.decay == pytest.approx([0.35], abs=0.01)


def test_enso_matches_the_certified_values(shared):
    y, t = np.loadtxt(shared / "data/ENSO.dat", skiprows=60).T
    ring = fit(t, y, modes=3, damped=False, frequencies=[1 / 12], noise="white")
    np.testing.assert_allclose(ring.period, [12, 44.311088700, 26.887614440], rtol=1e-7)
    np.testing.assert_allclose(ring.stderr.period, [0, 0.94408025976, 0.41612939130], rtol=1e-5)
    np.testing.assert_allclose([ring.offset, ring.chi_squared], [10.510749193, 788.53978668], rtol=1e-9)
    assert "44.31 ± 0.94" in ring.summary()
    phasors = ring.amplitude * np.exp(1j * (ring.omega * ring.t0 - ring.phase))
    np.testing.assert_allclose(phasors.real, [3.0762128085, -1.6231428586, 0.21232288488], rtol=1e-6)
    np.testing.assert_allclose(phasors.imag, [0.53280138227, 0.52554493756, 1.4966870418], rtol=1e-6)


def test_measured_data(shared):
    def fitted(name):
        series = oscjax.read_table(shared / "data" / name).series()
        return fit(series.time.values, series.signal.values, sigma=series.sigma and series.sigma.values)

    co2, sunspots = fitted("co2.csv"), fitted("sunspots.csv")
    np.testing.assert_allclose(co2.period[:2] / 86400, [365.07, 182.60], rtol=1e-3)
    np.testing.assert_allclose(co2.amplitude[:2], [2.81, 0.76], rtol=0.03)
    assert "drifts by +" in co2.summary()
    assert sunspots.period[0] == pytest.approx(11, abs=0.2) and "does not explain" in sunspots.summary()
    assert "Mode 1 is not a sharp line" in sunspots.summary()
    assert fitted("LINEAR_11375941.csv").period[0] * 24 == pytest.approx(2.58014, abs=4e-5)


@pytest.mark.parametrize("seed", [3, 7])
@pytest.mark.parametrize("sums", [1, 2])
def test_a_wandering_baseline_does_not_come_before_the_ringing(sums, seed):
    baseline = np.random.default_rng(seed).normal(size=len(UNIT))
    for _ in range(sums):
        baseline = baseline.cumsum()
    ring = fit(UNIT, 2 * baseline / baseline.std() + ringing(UNIT, (45, 1, 1), noise=0.05), throw=False)
    assert ring.frequency[0] == pytest.approx(45, abs=0.1) and not ring.wander[0] and ring.wander[1:].all()
    assert ("wandering baseline" in ring.summary()) == (ring.modes > 1)


def test_a_true_slow_mode_is_no_wander():
    ring = fit(UNIT, ringing(UNIT, (2.2, 3, 0), (45, 1, 1), noise=0.05))
    assert ring.frequency == pytest.approx([2.2, 45], abs=0.05) and not ring.wander.any()


@pytest.mark.parametrize("robust", [None, True])
@pytest.mark.parametrize(
    ("code", "rows"), [(-9999, [50]), (9.9e37, slice(7, None, 50)), (-999, slice(100, 130)), (-4, slice(100, 130))]
)
def test_overload_codes_are_left_out(code, rows, robust):
    y = ringing(UNIT, (7, 1, 2), noise=0.02)
    y[rows] = code
    ring = fit(UNIT, y, robust=robust)
    assert_modes(ring, (7, 1, 2))
    assert ring.faults == np.sum(y == code) and "Left out" in ring.summary()
    assert max(map(abs, ring.plot().axes[0].get_ylim())) < 2
    assert fit(UNIT, y, robust=False, modes=0).samples == len(y)


def test_clipped_peaks_are_left_out():
    y = np.clip(ringing(UNIT, (7, 3, 2), noise=0.02), -1, 1.2)
    ring = fit(UNIT, y)
    assert_modes(ring, (7, 3, 2))
    assert abs(ring.amplitude[0] - 3) < 4 * ring.stderr.amplitude[0] < 0.1
    assert ring.t0 == 0 and ring.faults == np.isin(y, [-1, 1.2]).sum()


@given(st.floats(1, 150), st.floats(0, 300), st.integers(2, 3000), st.sampled_from([0, 0.001, 0.1]))
def test_a_sound_recording_has_no_faults(frequency, decay, levels, noise):
    assert not faulty(np.round(levels * ringing(UNIT, (frequency, 1, decay), noise=noise))).any()


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_peaks_that_repeat_exactly_are_not_clipped(kind):
    for period in (4, 8, 50, 1000):
        assert not faulty(np.cos(2 * np.pi * np.arange(10_000, dtype=kind) / period).astype(float)).any()


def test_the_compiled_pass_hands_on_a_clipped_signal():
    y = np.clip(ringing(UNIT, (7, 1, 0), noise=0.02), -0.7, 0.7)
    assert fit(UNIT, y, modes=1, damped=False).amplitude == pytest.approx([1], rel=0.02)


def test_modes_that_imitate_a_chirp_are_named():
    assert "overlap" in fit(UNIT, np.cos(2 * np.pi * (30 * UNIT + 2 * UNIT**2)) + ringing(UNIT, noise=0.2)).summary()


def test_harmonics_are_named():
    ring = fit(UNIT, ringing(UNIT, (10, 1, 1), (20, 0.5, 1), (30, 0.3, 1), (47, 0.2, 1), noise=0.02))
    assert ring.harmonic.tolist() == [1, 2, 3, 1] and "overlap" not in ring.summary()
    assert ring.summary().splitlines()[2].startswith("Mode 3 (harmonic 3 of mode 1): frequency ")


def test_the_first_mode_is_the_one_that_swings():
    assert fit(UNIT, ringing(UNIT, (0, 30, 5), (23, 0.3, 0), noise=0.02)).frequency == pytest.approx([23, 0], abs=0.1)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_twelve_modes_in_128_samples(noise):
    modes = [(5 + 4.6 * i + np.sin(i), 1, 2 + 0.8 * i) for i in range(12)]
    t = np.linspace(0, 1, 128)
    assert_modes(fit(t, ringing(t, *modes, noise=noise)), *modes)


@pytest.mark.parametrize("stamps", ["milliseconds", "late", "repeated", "truly uneven"])
def test_rounded_and_jittered_times_are_even_sampling(stamps):
    t = np.arange(400) / 30
    late = t + np.random.default_rng(0).uniform(0, 0.01, 400)
    given = {"milliseconds": t.round(3), "late": late, "repeated": t.round(1), "truly uneven": late}[stamps]
    ring = fit(given, ringing(late if stamps == "truly uneven" else t, (2.3, 1, 0.2), noise=0.001))
    assert ring.frequency == pytest.approx([2.3], rel=3e-4) and ring.noise == pytest.approx(0.001, rel=0.1)
    assert ring.searched[1] < 16 and ring.retimed == (stamps != "truly uneven")


def test_bands_and_formulas_match_the_covariance():
    ring = fit(UNIT, ringing(UNIT, (9, 1, 2), noise=0.05))
    wave = np.exp((2j * np.pi * ring.frequency - ring.decay) * 0.3 + 1j * ring.phase)[0]
    turned = ring.amplitude[0] * wave
    slopes = np.array([1, 0, -0.6 * np.pi * turned.imag, wave.real, -turned.imag, -0.3 * turned.real])
    half_width = scipy.stats.t.ppf(0.95, ring.dof) * np.sqrt(slopes @ ring.covariance @ slopes)
    assert ring.band(0.3, level=0.9) == pytest.approx((ring(0.3) - half_width, ring(0.3) + half_width), rel=1e-6)
    assert ring.derive("m*omega[0]", m=2) == pytest.approx((2 * ring.omega[0], 2 * ring.stderr.omega[0]))
    assert ring.derive("damping_ratio[0]") == pytest.approx((ring.damping_ratio[0], ring.stderr.damping_ratio[0]))
    assert ring.damping_ratio[0] == pytest.approx(2 / np.hypot(2, 18 * np.pi), rel=0.03)


def test_a_window_may_be_dates_or_durations():
    start, day = np.datetime64("2024-01-01"), np.timedelta64(1, "D")
    dates, y = start + day * np.arange(400), ringing(UNIT, (20, 1, 0), noise=0.1)
    for window in [(start + 31 * day, "2024-03-01"), (31 * day, (start + 60 * day).item()), (31 * 86400, 60 * 86400)]:
        assert fit(dates, y, window=window).samples == 30
    with pytest.raises(ValueError, match="but t does not"):
        fit(UNIT, y, window=(start, None))
