"""`fit` on oscillators that are nonlinear, or that start and stop, against their equations of motion."""

from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.special import ellipk

import oscjax
from benchmarks.ringdowns import recordings
from oscjax import fit
from oscjax.signals import evidence
from oscjax.signals.ringdowns import laws

T = np.linspace(0, 30, 600)
NOISE = 0.01 * np.random.default_rng(0).normal(size=len(T))


def struck(frequency, decay, time, phase=0.0):
    return np.exp(-decay * abs(T - time)) * np.sin(2 * np.pi * frequency * (T - time) + phase) * (time <= T)


@pytest.fixture(scope="module")
def swing():
    """θ'' + 0.05 θ' |θ'| + 25 sin θ = 0, from 1.5 radians."""

    def slope(t, y):
        return y[1], -0.05 * y[1] * abs(y[1]) - 25 * np.sin(y[0])

    return solve_ivp(slope, (0, 30), [1.5, 0], "DOP853", T, rtol=1e-8).y[0]


@pytest.fixture(scope="module")
def pendulum(swing):
    return fit(T, swing + NOISE)


@given(st.lists(st.sampled_from([0, 0.01, 0.3, 2]), min_size=3, max_size=3), st.floats(0.1, 2))
def test_the_closed_form_solves_the_amplitude_equation(damping, first):
    def slope(t, y):
        a = max(y[0], 0)
        return -np.polyval(damping[::-1], a), a**2

    tau = np.linspace(0, 3, 7)
    amplitude, integral = solve_ivp(slope, (0, 3), [first, 0], t_eval=tau, rtol=1e-9, atol=1e-11).y
    path = laws.trajectory(first, np.array(damping, float), tau, powers=2)
    np.testing.assert_allclose(path.amplitude, np.maximum(amplitude, 0), atol=1e-7)
    np.testing.assert_allclose(path.integrals[1], integral, rtol=2e-3)


@given(st.integers(1, 200))
def test_the_cosine_transform_is_scipys(count):
    values = np.random.default_rng(count).normal(size=(2, count))
    np.testing.assert_allclose(evidence.cosine_transform(values), scipy.fft.dct(values, norm="ortho"), atol=1e-12)


def test_a_pendulum_is_one_mode_with_its_backbone_and_its_drag(pendulum, swing):
    assert pendulum.modes == 1 and pendulum.nonlinear.all() and "quadratic drag" in pendulum.damping_law[0]
    curves = pendulum.backbone()
    exact = 5 / (4 * ellipk(np.sin(curves["amplitude"] / 2) ** 2))
    np.testing.assert_allclose(curves["frequency"], exact, rtol=0.005)
    a = curves["amplitude"]
    energy_loss = 0.05 * 8 / 3 * exact * (2 * np.pi * exact) ** 2 * a**3  # To first order of averaging.
    np.testing.assert_allclose(curves["decay"], energy_loss / (25 * np.sin(a) * a), rtol=0.15)
    assert curves["frequency"][0] < pendulum.frequency[0] < curves["frequency"][-1]
    low, high = pendulum.band(T, level=0.999)
    assert np.mean((low < swing) & (swing < high)) > 0.9 and np.mean(high - low) < 0.015
    assert pendulum.replace(units=("s", "rad")).summary().splitlines()[0].count(" Hz") == 1
    assert len(pendulum.plot().axes) == 4 and len(pendulum.plot_backbone().axes) == 2


def test_a_stated_model_stays_a_sum_of_modes(swing):
    assert fit(T, swing + NOISE, modes=1).nonlinear.all()
    assert fit(T, swing + NOISE, modes=1, damped=True).ringdown is None


def test_random_mixes_give_one_mode():
    for recording in recordings(8, seed=5):
        ring = fit(recording.t, recording.y)
        assert ring.frequency == pytest.approx([recording.frequency], rel=0.01), recording.effects
        assert ring.decay == pytest.approx([recording.decay], rel=0.1), recording.effects


EVENTS = {
    "a drive that stops": (np.where(T < 12, np.sin(3 * np.pi * (T - 12)) * 4 / 3, struck(2, 0.3, 12)), [12]),
    "repeated strikes": (struck(2, 0.3, 1) + struck(2, 0.3, 11.2) + struck(2, 0.3, 20.1), [1, 11.2, 20.1]),
    "a square wave": ((T >= 2) - struck(2, 0.3, 2, np.pi / 2) - (T >= 16) + struck(2, 0.3, 16, np.pi / 2), [2, 16]),
    "caught by hand": (struck(2, 0.3, 0) * (T < 7), [0]),
}


@pytest.mark.parametrize("name", EVENTS)
def test_a_mode_may_start_and_stop(name):
    y, starts = EVENTS[name]
    ring = fit(T, y + NOISE)
    assert ring.frequency == pytest.approx([2], abs=0.003) and ring.decay == pytest.approx([0.3], abs=0.015)
    assert ring.ringdown.start == pytest.approx(starts, abs=0.11) and not ring.nonlinear.any()
    assert np.std((ring(T) - y)[starts[0] + 0.1 < T]) < 0.005


def test_dry_friction_ends_the_ringing_and_hum_is_a_second_mode():
    ring = fit(T, np.maximum(1 - T / 25, 0) * np.cos(9 * T) + 0.1 * np.sin(41 * T) + NOISE)
    assert ring.omega == pytest.approx([9, 41], abs=0.01) and ring.damping_law == ("dry friction", "none")
    value, error = ring.damping()["dry friction"]
    assert abs(value - 1 / 25) < 3 * error < 0.001


@pytest.mark.parametrize("others", [[(2.15, 0.8)], [(2.05, 0.15)], [(2.06, 0.4), (1.93, 0.3)]])
def test_close_modes_stay_modes(others):
    ring = fit(T, struck(2, 0.1, 0) + sum(size * struck(f, 0.1, 0, f) for f, size in others) + NOISE)
    assert ring.ringdown is None and ring.frequency == pytest.approx([2, *(f for f, _ in others)], abs=0.005)


def test_modes_that_beat_are_no_strikes():
    def slope(t, y):
        pull = 2 * (y[1] - y[0])
        return y[2], y[3], pull - 25 * np.sin(y[0]) - 0.06 * y[2], -pull - 25 * np.sin(y[1]) - 0.06 * y[3]

    coupled = solve_ivp(slope, (0, 30), [0.4, 0, 0, 0], "DOP853", T, rtol=1e-6).y[0]
    ring = fit(T, coupled + NOISE / 5)
    assert np.sort(ring.omega[:2]) == pytest.approx(np.sqrt([25, 29]), rel=0.01) and ring.samples > 0.95 * len(T)

    pulled = -2 * np.clip(T / 2 - 0.5, 0, 1) * (T < 5) - struck(1, 0.05, 5, np.pi / 2) - struck(1.1, 0.06, 5, np.pi / 2)
    assert np.sort(fit(T, pulled + NOISE).frequency) == pytest.approx([1, 1.1], abs=0.002)


def test_a_batch_mixes_both_kinds_and_is_saved_and_traced(pendulum, swing, tmp_path):
    y = np.array([swing, struck(2, 0.1, 0) + struck(3.3, 0.2, 0), EVENTS["repeated strikes"][0]]) + NOISE
    oscjax.save(tmp_path / "batch.oscjax", fit(T, y))
    batch = oscjax.load(tmp_path / "batch.oscjax")
    assert batch.nonlinear.tolist() == [[True, False], [False, False], [False, False]]
    assert (np.std(batch(T) - y, axis=1) < 0.011).all() and batch[0].summary() == pendulum.summary()
    np.testing.assert_allclose(np.array(batch.band(T[:5]))[:, 0], pendulum.band(T[:5]))
    np.testing.assert_allclose(jax.jit(jax.vmap(lambda ring: ring(T)))(batch), batch(T), atol=1e-3)
    slope = (pendulum(3 + 1e-6) - pendulum(3 - 1e-6)) / 2e-6
    assert float(jax.jit(jax.grad(pendulum))(3.0)) == pytest.approx(slope, rel=1e-3)


def test_a_saved_ringdown_still_opens():
    ring = oscjax.load(Path(__file__).parent / "saved/version_3/Oscillation_ringdown.oscjax")
    np.testing.assert_allclose(ring(T), np.exp(-T / 10) * np.cos(9 * T + 4 * np.exp(-T / 5)), atol=1e-6)


def test_measured_pendulums_and_springs(shared):
    _, t, angle, _ = np.loadtxt(shared / "data/real_pend_h_1.txt", comments="%").T
    ring = fit(t, angle)
    curves = ring.backbone()
    exact = np.sqrt(1.3561) / (4 * ellipk(np.sin(curves["amplitude"] / 2) ** 2))
    assert ring.modes == 1 and curves["frequency"] == pytest.approx(exact, rel=0.005)

    t, angle = np.loadtxt(shared / "data/large_swing.csv", delimiter=",", skiprows=1).T
    for rows in (slice(None), slice(1000, 1900)):
        ring = fit(t[rows], angle[rows])
        assert ring.modes == 1 and ring.damping_law == ("dry friction + quadratic drag",)

    _, t, position, *_ = np.loadtxt(shared / "data/real_double_linear_h_1.txt", comments="%").T
    ring = fit(t, position)
    assert ring.frequency[:2] == pytest.approx([0.33456, 1.71369], abs=5e-4) and ring.searched[1] < 16
    assert ring.decay[0] == pytest.approx(0.00583, rel=0.1) and ring.stderr.decay[0] < 3e-4


@pytest.mark.parametrize(
    ("name", "frequency", "onset"), [("pasco_pulled_then_released", 0.8, 1.5), ("arduino_energy", 1.1, 6)]
)
def test_lab_files(name, frequency, onset):
    series = oscjax.read_table(Path(__file__).parent / f"layouts/{name}.csv").series()
    ring = fit(series.time.values, series.signal.values)
    assert ring.frequency == pytest.approx([frequency], rel=0.002) and ring.onset == pytest.approx(onset, abs=0.15)
    assert "dry friction" in ring.damping_law[0]


def pulled_slowly(wait, drag):
    """Rest and a pull to 1.5 radians, each for `wait` seconds; a hold for half as long; and 8 swings of a pendulum."""

    def slope(t, y):
        return y[1], -drag * y[1] * abs(y[1]) - (2 * np.pi) ** 2 * np.sin(y[0])

    swings = solve_ivp(slope, (0, 8), [1.5, 0], "DOP853", np.arange(240) / 30, rtol=1e-8).y[0]
    pull = 1.5 * np.sin(np.linspace(0, np.pi / 2, 30 * wait)) ** 2
    y = np.concatenate([np.zeros(30 * wait), pull, np.full(15 * wait, 1.5), swings])
    return np.arange(len(y)) / 30, y + 0.004 * np.random.default_rng(0).normal(size=len(y))


@pytest.mark.parametrize(("wait", "drag"), [(5, 0.2), (6, 0.07)])
def test_a_slow_pull_is_no_strike(wait, drag):
    ring = fit(*pulled_slowly(wait, drag))
    assert ring.t0 == pytest.approx(2.5 * wait, abs=0.1) and ring.amplitude == pytest.approx([1.5], rel=0.05)


def test_a_first_swing_that_follows_no_law_does_not_hide_the_rest():
    ring = fit(*pulled_slowly(6, drag=0.4))
    assert ring.modes == 1 and 15 <= ring.onset < 16
    assert ring.backbone()["frequency"][-1] == pytest.approx(1, abs=0.005)


def test_a_drive_that_stops_without_a_sign_leaves_one_mode():
    ring = fit(T, np.exp(-0.08 * np.maximum(T - 6, 0)) * np.cos(2 * np.pi * T) + 7 * NOISE)
    assert ring.decay == pytest.approx([0.08], abs=0.005)


def test_a_backbone_that_is_hardly_evident_is_no_doublet():
    t = np.arange(270) / 9
    size = np.exp(-0.04 * t)
    noise = 0.02 * np.random.default_rng(11).normal(size=len(t))
    ring = fit(t, size * np.cos(2 * np.pi * (t + 0.025 * size**2)) + noise)
    assert ring.frequency == pytest.approx([1], abs=0.003)
