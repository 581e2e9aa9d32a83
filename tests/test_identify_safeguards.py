"""What keeps `identify` from a silently wrong answer: honest errors, stand-ins, forecasts and checked names."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.integrate import odeint
from scipy.linalg import toeplitz
from scipy.optimize import curve_fit
from scipy.signal import lfilter
from threadpoolctl import threadpool_info, threadpool_limits

import oscjax
from oscjax import ConvergenceError, d, identify

DAMPED = "y'' + c*y' + k*y = 0"
COOLING = "y' = -k*(y - a)"
T = np.linspace(0, 20, 300)


def ringing(t, c=0.2, k=9.01, y0=1.0, v0=-0.1):
    omega = np.sqrt(k - c**2 / 4)
    return np.exp(-c * t / 2) * (y0 * np.cos(omega * t) + (v0 + c * y0 / 2) / omega * np.sin(omega * t))


def cooling(t, k=0.05, a=200.0, y0=6200.0):
    return a + (y0 - a) * np.exp(-k * t)


def white(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def autoregressive(count, rho, seed=0):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], white(count + 100, seed))[100:]


def exact_errors(curve, truth, noise_covariance):
    """The standard deviations of unweighted least-squares estimates, for noise of known covariance."""
    steps = 1e-6 * np.diag(truth)
    jacobian = np.column_stack([(curve(*truth + h) - curve(*truth - h)) / (2 * h.sum()) for h in steps])
    influence = np.linalg.pinv(jacobian)
    return np.sqrt(np.diag(influence @ noise_covariance @ influence.T))


def estimated_errors(found):
    return np.concatenate([list(found.stderr.values()), np.transpose(list(found.initial_stderr.values())).ravel()])


@pytest.fixture(scope="module")
def found():
    return identify(DAMPED, T, ringing(T) + 1e-3 * white(300))


def test_errors_in_correlated_noise_are_the_true_scatter():
    t = np.linspace(0, 20, 1500)
    y = ringing(t) + 0.03 * autoregressive(1500, 0.85)
    truth = np.array([0.2, 9.01, 1, -0.1])
    exact = exact_errors(lambda *z: ringing(t, *z), truth, 0.03**2 * toeplitz(0.85 ** np.arange(1500)))
    honest = identify(DAMPED, t, y)
    np.testing.assert_allclose(estimated_errors(honest), exact, rtol=0.2)
    assert "allow for such noise" in honest.summary()

    classical = identify(DAMPED, t, y, noise="white")
    _, matrix = curve_fit(ringing, t, y, truth)
    assert classical.params == honest.params
    np.testing.assert_allclose(estimated_errors(classical), np.sqrt(matrix.diagonal()), rtol=1e-3)
    assert "times too small" in classical.summary()


def test_errors_in_noise_that_grows_with_the_signal_are_the_true_scatter():
    t = np.linspace(0, 100, 1000)
    fitted = identify(COOLING, t, cooling(t) * (1 + 0.03 * white(1000)))
    exact = exact_errors(lambda *z: cooling(t, *z), np.array([0.05, 200, 6200]), np.diag((0.03 * cooling(t)) ** 2))
    np.testing.assert_allclose([fitted.stderr["k"], fitted.stderr["a"], fitted.initial_stderr["y"]], exact, rtol=0.2)
    assert "size varies" in fitted.summary()


def test_each_recording_has_its_own_noise():
    t = np.linspace(0, 20, 600)
    values = [ringing(t) + 0.01 * white(600), ringing(t, y0=0.3) + 0.05 * autoregressive(600, 0.6, seed=1)]
    covariance = np.zeros((1200, 1200))
    covariance[:600, :600] = 0.01**2 * np.eye(600)
    covariance[600:, 600:] = 0.05**2 * toeplitz(0.6 ** np.arange(600))

    def both(c, k, *starts):
        return np.concatenate([ringing(t, c, k, *starts[:2]), ringing(t, c, k, *starts[2:])])

    exact = exact_errors(both, np.array([0.2, 9.01, 1, -0.1, 0.3, -0.1]), covariance)
    np.testing.assert_allclose(estimated_errors(identify(DAMPED, t, values)), exact, rtol=0.2)


def test_short_recordings_in_white_noise_keep_the_classical_errors():
    t = T[:40:2]
    values = [ringing(t, y0=1 + seed) + 0.01 * white(20, 4 + seed) for seed in range(4)]
    classical = estimated_errors(identify(DAMPED, t, values, noise="white"))
    np.testing.assert_allclose(estimated_errors(identify(DAMPED, t, values)), classical, rtol=1e-6)


@pytest.mark.parametrize(("stand_in", "noise"), [(-999, "absolute"), (9.9e37, "absolute"), (0, "relative")])
def test_stand_ins_are_left_out_like_gaps(stand_in, noise):
    t = np.linspace(0, 60, 300)
    y = cooling(t) + 20 * white(300)
    missing = np.isin(np.arange(300), np.random.default_rng(0).choice(300, 20, replace=False))
    fitted = identify(COOLING, t, np.where(missing, stand_in, y), noise=noise)
    assert fitted.params == identify(COOLING, t, np.where(missing, np.nan, y), noise=noise).params
    assert fitted.params["k"] == pytest.approx(0.05, rel=0.01)
    assert f"Left out of y: 20 stand-ins for missing values ({stand_in:g})" in fitted.summary()


def test_stand_ins_for_a_whole_sensor_a_time_and_an_error_bar():
    t = T.copy()
    t[7] = -999
    velocity = (ringing(T + 1e-6) - ringing(T - 1e-6)) / 2e-6
    dead = np.full(300, -999.0)
    data = [{"y": ringing(T), "y'": velocity}, {"y": ringing(T, y0=2), "y'": dead}]
    fitted = identify(DAMPED, [t, T], data, sigma={"y": 0.01, "y'": [0.01 + 0 * T, dead]})
    assert fitted.params == pytest.approx({"c": 0.2, "k": 9.01}, rel=1e-6)
    assert "Left out of t: 1 stand-in" in fitted.summary()
    assert "Left out of y': 300 stand-ins" in fitted.summary()
    assert t[7] == dead[0] == -999


@pytest.mark.parametrize("rows", [[0], [17, 18], [5, 120, 299]])
def test_gross_spikes_are_left_out_like_gaps(rows):
    y = ringing(T) + 0.02 * white(300)
    is_spike = np.isin(np.arange(300), rows)
    fitted = identify(DAMPED, T, np.where(is_spike, 41.7, y))
    assert fitted.params == identify(DAMPED, T, np.where(is_spike, np.nan, y)).params
    assert f"Left out of y: {len(rows)} s" in fitted.summary()


def test_a_fast_transient_is_no_spike():
    t = np.arange(40.0)
    fitted = identify(COOLING, t, cooling(t, k=2.3) + white(40))
    assert len(fitted.t) == 40
    assert fitted.params["k"] == pytest.approx(2.3, rel=0.01)


def test_a_forecast_solves_the_equation_on_both_sides_of_the_record(found):
    t = np.array([[-6.0, -1e-12, 3.0], [np.nextafter(20, 21), 25.0, 60.0]])
    estimates = [*found.params.values(), *found.initial.values()]
    np.testing.assert_allclose(found(t, extrapolate=True), ringing(t, *estimates), atol=1e-7)
    for alone in t.ravel():
        assert found(t=alone, extrapolate=True) == pytest.approx(ringing(alone, *estimates), abs=1e-7)
    assert found(25.0, extrapolate=True) == pytest.approx(ringing(25.0), rel=0.05)
    assert np.isnan(found([np.nan, 30.0], extrapolate=True)).tolist() == [True, False]
    with pytest.raises(ValueError, match="finite"):
        found(np.inf, extrapolate=True)


def test_a_forecast_under_a_transform_is_made_beforehand(found):
    with pytest.raises(ValueError, match="extended_to"):
        jax.jit(found.extended_to)(25.0)
    inside, outside = jax.jit(lambda t: found(t, extrapolate=True))(np.array([5.0, 25.0]))
    assert inside == pytest.approx(ringing(5.0), abs=2e-3) and np.isnan(outside)
    assert jax.jit(found.extended_to(30))(25.0) == pytest.approx(found(25.0, extrapolate=True), abs=1e-4)


def test_a_saved_result_forecasts_through_the_command(found, launch, tmp_path):
    oscjax.save(tmp_path / "found.oscjax", found)
    (tmp_path / "times.csv").write_text("t\n-2\n10\n31.5\n")
    done = launch("predict", "--model=found.oscjax", "--data=times.csv", "--extrapolate")
    assert done.status == 0, done.err
    t, y = np.loadtxt(done.workdir / "predictions.csv", delimiter=",", skiprows=1).T
    np.testing.assert_allclose(y, ringing(t), atol=2e-3)


def test_a_python_equation_forecasts_until_it_is_saved(tmp_path):
    def equation(y, t, p):
        return d(y, "t")(t) + p["k"] * (y(t) - p["a"])

    fitted = identify(equation, [T, T + 50], [cooling(T), cooling(T, y0=900)], params={"a": 200})
    assert fitted(90.0, extrapolate=True) == pytest.approx(cooling(90.0))
    assert fitted.extended_to(90, recording=1)(90.0) == pytest.approx(cooling(40.0, y0=900))
    oscjax.save(tmp_path / "fitted.oscjax", fitted)
    for path in (tmp_path / "fitted.oscjax", Path(__file__).parent / "saved" / "Identified.oscjax"):
        loaded = oscjax.load(path)
        assert loaded(1.0, extrapolate=True) == loaded(1.0)
        with pytest.raises(ValueError, match="need the equation"):
            loaded(90.0, extrapolate=True)


def test_a_forecast_stops_at_a_blow_up():
    t = np.linspace(0, 1, 50)
    y = odeint(lambda y, t: 0.5 * y**2, 1.0, t, rtol=1e-12, atol=1e-12)[:, 0]
    fitted = identify("y' = a*y^2", t, y)
    assert fitted(1.9, extrapolate=True) == pytest.approx(20)
    with pytest.raises(ConvergenceError, match="cannot be continued past t = (2|1.99)"):
        fitted(3.0, extrapolate=True)


@pytest.mark.parametrize("options", [{"params": {"kk": 9}}, {"guess": {"kk": 9}}, {"bounds": {"kk": (0, None)}}])
def test_a_misspelt_name_is_refused(options):
    for equation in (
        DAMPED,
        lambda y, t, p: d(y, "t", "t")(t) + p["k"] * y(t),
        oscjax.Problem(DAMPED, "", {"t": (0, 1)}),
    ):
        with pytest.raises(ValueError, match="'kk'.*Did you mean k"):
            identify(equation, T, ringing(T), **options)


def test_blas_keeps_to_one_thread_during_the_fit():
    seen = []

    def equation(y, t, p):
        seen.extend(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return d(y, "t")(t) + p["k"] * (y(t) - p["a"])

    with threadpool_limits(2, user_api="blas"):
        identify(equation, T, cooling(T), params={"a": 200})
    assert set(seen) <= {1}
