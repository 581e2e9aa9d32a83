"""`identify` with measured inputs, and what its result then does. The truths are closed forms and SciPy's solvers."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import odeint
from scipy.optimize import curve_fit
from scipy.signal import lsim

import oscjax
from experiments import identify as command
from oscjax import ConvergenceError, d, identify
from oscjax.inverse.holds import HOLDS

DRIVEN = "y'' + c*y' + k*y = b*u"
TRUTH = {"c": 0.5, "k": 9.0, "b": 2.0}
T = np.arange(300) * 0.2  # Five samples in a cycle of the fastest tone, where straight lines lose 13% of it.
OMEGAS = np.array([0.7, 1.9, 2.8, 3.3, 4.6, 6.2])


def tones(t, gains=1.0, seed=0):
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, len(OMEGAS))
    return np.real(np.exp(1j * (np.outer(t, OMEGAS) + phases)) @ (gains * np.ones(len(OMEGAS))))


def response(t, c, k, b, y0=0.0, v0=0.0, seed=0):
    """To `tones`: the steady motion, and the free one that meets the initial values."""
    gains = b / (k - OMEGAS**2 + 1j * c * OMEGAS)
    first = y0 - tones([0], gains, seed)
    slope = v0 - tones([0], 1j * OMEGAS * gains, seed)
    omega = np.sqrt(k - c**2 / 4)
    free = np.exp(-c * t / 2) * (first * np.cos(omega * t) + (slope + c * first / 2) / omega * np.sin(omega * t))
    return tones(t, gains, seed) + free


def noisy(y, size=0.01):
    return y + size * np.random.default_rng(0).normal(size=np.shape(y))


U = tones(T)
Y = noisy(response(T, **TRUTH))


@pytest.fixture(scope="module")
def found():
    return identify(DRIVEN, T, {"y": Y}, inputs={"u": U}, noise="white")


@pytest.fixture(scope="module")
def reference():
    """SciPy's fit of the closed form, and its covariance."""
    return curve_fit(lambda t, *z: response(t, *z), T, Y, [*TRUTH.values(), 0.1, 0.1])


def test_a_band_limited_input_gives_the_closed_forms_optimum(found, reference):
    values, covariance = reference
    errors = np.sqrt(covariance.diagonal())[:3]
    assert (abs([found.params[name] for name in TRUTH] - values[:3]) < 0.3 * errors).all()
    np.testing.assert_allclose([found.stderr[name] for name in TRUTH], errors, rtol=0.02)


def test_the_band_and_a_derived_value_follow_the_delta_method(found, reference):
    values, covariance = reference
    t = np.linspace(1, 59, 77)
    slopes = np.column_stack([response(t, *values + h) - response(t, *values - h) for h in 1e-6 * np.eye(5)]) / 2e-6
    low, high = found.band(t)
    np.testing.assert_allclose((high - low) / 2, 1.968 * np.sqrt(np.sum(slopes @ covariance * slopes, 1)), rtol=0.02)

    _, k, b, *_ = values
    gradient = np.array([0, -b / k**2, 1 / k, 0, 0])
    gain, error = found.derive("b/k")
    assert error == pytest.approx(np.sqrt(gradient @ covariance @ gradient), rel=0.02)
    assert gain == pytest.approx(b / k, abs=0.3 * error)


def test_a_simulation_on_another_input(found):
    t = np.arange(400) * 0.05
    expected = response(t, *(found.params[name] for name in TRUTH), y0=1, seed=1)
    np.testing.assert_allclose(found.simulate(t, {"u": tones(t, seed=1)}, initial={"y": 1}), expected, atol=1e-5)
    with pytest.raises(ValueError, match="inputs are u"):
        found.simulate(t)
    with pytest.raises(ValueError, match="result.simulate"):
        found(70.0, extrapolate=True)


def test_a_validation_fits_only_the_initial_values(found):
    checked = found.validate(T, {"y": noisy(response(T, **TRUTH, y0=2, seed=1))}, {"u": tones(T, seed=1)})
    assert checked.params == found.params
    assert checked.initial["y"] == pytest.approx(2, abs=0.03)
    assert checked.residuals.std() == pytest.approx(0.01, rel=0.15)
    assert found.validate(T, {"y": Y}, {"u": tones(T, seed=1)}).r_squared[0] < 0.5


@pytest.mark.parametrize("hold", ["step", "linear"])
def test_other_holds_are_exact(hold):
    u = np.random.default_rng(0).normal(size=len(T))
    _, y, _ = lsim(([2.0], [1, 0.5, 9]), u, T, interp=hold == "linear")
    assert identify(DRIVEN, T, {"y": y}, inputs={"u": u}, hold=hold).params == pytest.approx(TRUTH, rel=1e-6)


@given(st.floats(8, 100), st.floats(0, 6), st.floats(-6, 6))
def test_the_smooth_hold_follows_a_sinusoid(samples_per_cycle, phase, log_step):
    t = np.arange(80) * 10**log_step
    omega = 2 * np.pi / samples_per_cycle / 10**log_step
    between = np.linspace(t[25], t[-25], 200)
    curve = HOLDS["smooth"](t, np.cos(omega * t + phase))
    np.testing.assert_allclose(curve(between), np.cos(omega * between + phase), atol=1e-6)


def test_a_shaken_base_with_a_hardening_spring():
    def rates(x, t):
        stretch = x[0] - 0.2 * tones([t])[0]
        return x[1], -0.5 * (x[1] - 0.2 * tones([t], 1j * OMEGAS)[0]) - 9 * stretch - 2 * stretch**3

    t = np.arange(300) * 0.08
    y = odeint(rates, [0, 0], t, rtol=1e-9, atol=1e-11)[:, 0]
    fitted = identify("y'' + c*(y' - u') + k*(y - u(t)) + b*(y - u)^3 = 0", t, y, inputs={"u": 0.2 * tones(t)})
    assert fitted.params == pytest.approx(TRUTH, rel=1e-4)


def test_a_matrix_of_constants():
    def equation(x, y, t, p):
        return jnp.stack([d(x, "t")(t), d(y, "t")(t)]) - p["A"] @ jnp.stack([x(t), y(t)])

    z = np.exp((-0.1 + 1j) * T)
    fitted = identify(equation, T, {"x": z.real, "y": 2 * z.imag}, guess={"A": np.full((2, 2), np.nan)})
    np.testing.assert_allclose(fitted.params["A"], [[-0.1, -0.5], [2, -0.1]], rtol=1e-6)
    assert fitted.labels[1] == "A[0,1]" and fitted.stderr["A"].shape == (2, 2)


def test_a_long_nonlinear_record():
    t = np.linspace(0, 200, 1500)  # About 130 cycles.
    y = odeint(lambda x, t: (x[1], -0.01 * x[1] - 9 * x[0] - 20 * x[0] ** 3), [1, 0], t, rtol=1e-10, atol=1e-12)[:, 0]
    fitted = identify("y'' + c*y' + k*y + b*y^3 = 0", t, noisy(y))
    for name, value in {"c": 0.01, "k": 9, "b": 20}.items():
        assert abs(fitted.params[name] - value) < 4 * fitted.stderr[name] < 0.02 * value


def test_a_spent_budget_gives_the_best_result_so_far():
    with pytest.raises(ConvergenceError, match="budget of 1e-06 s") as caught:
        identify(DRIVEN, T, {"y": Y}, inputs={"u": U}, budget=1e-6)
    assert not caught.value.result.converged
    assert caught.value.result.params["k"] == pytest.approx(9, rel=0.2)


def test_degrees_are_named_as_the_cause():
    t = np.linspace(0, 4, 40)
    y = odeint(lambda x, t: (x[1], -0.1 * x[1] - 9 * np.sin(x[0])), [1, 0], t)[:, 0]
    with pytest.raises(ConvergenceError, match="in degrees"):
        identify("y'' + c*y' + k*sin(y) = 0", t, noisy(np.degrees(y), 0.5), starts=4)


def hybrid(equation, **parts):
    return oscjax.Problem(equation, None, {"t": (0, 1)}, **parts)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"equation": "y' = (2j*w - g)*y + u"}, "imaginary unit j"),
        ({"equation": "y' = -k*y + real(u*exp(i*t))"}, "imaginary unit i"),
        ({"conditions": "y(0) = 1.5i"}, "imaginary unit i"),
        ({"params": {"b": 1j}}, "b is complex"),
        ({"equation": lambda y, t, p: d(y, "t")(t) - 1j * p["w"] * y(t) - p["u"]}, "complex residual"),
        ({"equation": "y' = -k*y(t - 1) + u"}, "Delays need a history, which only solve takes"),
        ({"equation": hybrid("y' = -k*y(t - 1) + u", history="y = 1")}, "history and delays"),
        ({"equation": hybrid("y'' = -g + u", events="when y = 0: y' = -y'")}, "has events"),
        ({"equation": "y' = -k*y + u + delta(t - 1)"}, "delta function"),
        ({"equation": "y' = -k*y + u(t - 1)"}, "Shift its column"),
        ({"equation": "y' = -k*y + u'", "hold": "step"}, "smoother hold"),
        ({"inputs": {"v": U}}, "does not use the input 'v'"),
        ({"inputs": {"u": U[1:]}}, "299 values of the input u"),
        ({"hold": "cubic"}, "hold"),
        ({"t": np.arange(2e5), "data": np.cos(np.arange(2e5)), "inputs": {"u": 1}}, "limit of about 29,000 cycles"),
    ],
)
def test_what_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        identify(**{"equation": DRIVEN, "t": T, "data": {"y": Y}, "inputs": {"u": U}} | changes)


def test_a_saved_result_simulates_and_has_a_band(found, tmp_path):
    oscjax.save(tmp_path / "driven.oscjax", found)
    for path in (tmp_path / "driven.oscjax", Path(__file__).parent / "saved/version_3/Identified_driven.oscjax"):
        loaded = oscjax.load(path)
        np.testing.assert_allclose(loaded.simulate(T, {"u": U}), response(T, **TRUTH), atol=0.01)
        np.testing.assert_allclose(loaded.band(T), found.band(T), atol=1e-5)


def test_the_command_takes_a_column_named_like_a_free_name_as_an_input(launch, tmp_path):
    for name, seed in (("train", 0), ("test", 1)):
        table = np.column_stack([T, tones(T, seed=seed), noisy(response(T, **TRUTH, seed=seed))])
        np.savetxt(tmp_path / f"{name}.csv", table, delimiter=",", header="t,u,y", comments="")
    run = launch("identify", "--data=train.csv", f"--equation={DRIVEN}", "--validate=test.csv")
    assert run.status == 0, run.err
    assert run.metrics["params"] == pytest.approx(TRUTH, rel=0.01)
    assert run.metrics["validation_rms"]["y"] == pytest.approx(0.01, rel=0.15)


def test_dates_in_another_record_count_from_those_of_the_fit(tmp_path):
    t = np.arange(200.0)
    dates = np.datetime64("2024-01-01T00:00:00") + t.astype("m8[s]")
    y = np.sin(0.2 * t) + np.exp(-0.1 * t)
    for name, rows in (("train", slice(110)), ("test", slice(110, None))):
        cells = np.column_stack([dates.astype(str), noisy(y)])[rows]
        np.savetxt(tmp_path / f"{name}.csv", cells, "%s", ",", header="time,y", comments="")
    equation = "y' + c*y = a*cos(0.2*t) + b*sin(0.2*t)"
    outcome = command.run(
        command.Settings(data=tmp_path / "train.csv", equation=equation, validate=tmp_path / "test.csv")
    )
    found = outcome.found
    for checked in (outcome.validation, found.validate(dates[110:], y[110:])):
        np.testing.assert_allclose(checked.fitted[:, 0], y[110:], atol=0.02)
    np.testing.assert_allclose(found(dates[:110]), y[:110], atol=0.02)
    np.testing.assert_array_equal(found.band(dates[:110]), found.band(t[:110]))


def test_the_silverbox(shared):
    (t, u, y), (later, test_u, test_y) = (
        np.loadtxt(shared / "data" / f"silverbox_{part}.csv", delimiter=",", skiprows=1).T for part in ("train", "test")
    )
    fitted = identify("y'' + c*y' + k*y + k3*y^3 = b*u", t, {"y": y}, inputs={"u": u})
    assert fitted.params["b"] == pytest.approx(186_030, rel=1e-4)
    assert np.std((fitted.simulate(later, {"u": test_u}) - test_y)[200:]) < 0.6e-3
