"""`identify`, against closed forms and SciPy. Most tests share one equation, and so one compilation."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import odeint
from scipy.optimize import curve_fit

import oscjax
from oscjax import ConvergenceError, d, identify

DAMPED = "y'' + c*y' + k*y = 0"
PREY = "h' = a*h - b*h*l; l' = d*h*l - c*l"
T = np.linspace(0, 20, 300)


def ringing(t, c=0.2, k=9.0, y0=1.0, v0=0.0):
    omega = np.sqrt(k - c**2 / 4)
    return np.exp(-c * t / 2) * (y0 * np.cos(omega * t) + (v0 + c * y0 / 2) / omega * np.sin(omega * t))


def noisy(y, size=0.02, seed=0):
    return y + size * np.random.default_rng(seed).normal(size=np.shape(y))


def integrated(rates, start, t):
    return odeint(rates, start, t, rtol=1e-11, atol=1e-13, tfirst=True, mxstep=10_000)


def assert_near(found, **truth):
    """Within four standard errors, which are themselves small."""
    for name, value in truth.items():
        assert abs(found.params[name] - value) < 4 * found.stderr[name] < 0.25 * abs(value), name


Y = noisy(ringing(T))


@pytest.fixture(scope="module")
def found():
    return identify(DAMPED, T, {"y": Y})


def test_the_optimum_and_its_errors_are_scipys(found):
    values, matrix = curve_fit(ringing, T, Y, [0.2, 9, 1, 0.1], xtol=1e-14, ftol=1e-14)
    errors = np.sqrt(matrix.diagonal())
    ours = [found.params["c"], found.params["k"], found.initial["y"], found.initial["y'"]]
    assert abs((ours - values) / errors).max() < 0.01
    np.testing.assert_allclose([*found.stderr.values(), *found.initial_stderr.values()], errors, rtol=1e-3)
    np.testing.assert_allclose(found.covariance, matrix[:2, :2], rtol=1e-2, atol=1e-4 * errors[0] * errors[1])
    np.testing.assert_allclose(found.solution(T), ringing(T, *ours), atol=1e-8)
    assert found.converged
    assert not found.notes


@settings(max_examples=12)
@given(st.floats(-4, 6), st.floats(-9, 9), st.floats(2, 70), st.floats(0.2, 5), st.booleans())
def test_any_scale_and_length(rate, size, cycles, decay, even):
    omega, span = 10**rate, 2 * np.pi * cycles / 10**rate
    t = span * (np.linspace(0, 1, 700) if even else np.random.default_rng(0).random(700))
    y = 10**size * noisy(ringing(t, decay / span, omega**2), 0.01)
    assert_near(identify(DAMPED, t, y), c=decay / span, k=omega**2)


def test_exact_data_on_a_unix_clock():
    t = np.arange(320) / 16
    exact = identify(DAMPED, t + 1.7e9, ringing(t))
    assert exact.params == pytest.approx({"c": 0.2, "k": 9}, rel=1e-6)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(exact)(1.7e9)


def test_dates_count_in_seconds(found):
    dated = identify(DAMPED, np.datetime64("2024-01-01") + (T * 1e9).astype("m8[ns]"), Y)
    assert dated.params == pytest.approx(found.params, rel=1e-5)
    assert dated.origins == [1704067200]


def test_initial_values_alone():
    start = identify(DAMPED, T, ringing(T, v0=2), params={"c": 0.2, "k": 9})
    assert start.initial == pytest.approx({"y": 1, "y'": 2})
    assert not start.names


def test_an_outlier_is_pointed_out():
    assert f"y at t = {T[50]:.10g} is" in identify(DAMPED, T, Y + (T[50] == T)).summary()


def test_recordings_share_constants_and_may_have_gaps():
    times = [T, np.random.default_rng(1).uniform(100, 110, 80)]
    values = [Y.copy(), noisy(ringing(times[1] - times[1].min(), y0=-2, v0=3), seed=1)]
    values[0][40:90] = np.nan
    both = identify(DAMPED, times, [{"y": y} for y in values])
    assert_near(both, c=0.2, k=9)
    np.testing.assert_allclose(both.initial["y'"], [0, 3], atol=0.1)
    assert both.solutions[1](times[1].min()) == pytest.approx(-2, abs=0.05)
    assert "recording 2" in both.summary()
    assert identify(DAMPED, times, {"y": values}).params == both.params


def test_error_bars_are_absolute_weights():
    sigma = np.where(np.arange(len(T)) % 2, 0.01, 0.3)
    y = noisy(ringing(T), sigma)
    weighted = identify(DAMPED, T, y, sigma=sigma)
    values, matrix = curve_fit(ringing, T, y, [0.2, 9, 1, 0.1], sigma, absolute_sigma=True)
    assert weighted.params["c"] == pytest.approx(values[0], rel=1e-4)
    assert weighted.stderr["c"] == pytest.approx(matrix[0, 0] ** 0.5, rel=1e-3)
    assert "size of sigma" in identify(DAMPED, T, y, sigma=5 * sigma).summary()


def test_acceleration_alone_and_channels_with_their_own_noise():
    y, v = integrated(lambda t, x: (x[1], -0.2 * x[1] - 9 * x[0]), [1, 0], T).T
    assert_near(identify(DAMPED, T, {"y''": noisy(-0.2 * v - 9 * y, 0.2)}), c=0.2, k=9)
    fits = [identify(DAMPED, T, {"y": noisy(y, 0.1, s), "y'": noisy(v, 0.003, s + 99)}) for s in range(20)]
    scatter = np.sqrt(np.mean([(fit.params["k"] - 9) ** 2 for fit in fits]))
    assert 0.6 < scatter / fits[0].stderr["k"] < 1.5


def test_bounds_hold():
    held = identify(DAMPED, T, Y, bounds={"c": (0.25, None)}, guess={"k": 50})
    (k, *_), _ = curve_fit(lambda t, *rest: ringing(t, 0.25, *rest), T, Y, [9, 1, 0.1])
    assert held.params["c"] == 0.25
    assert held.params["k"] == pytest.approx(k, rel=1e-5)
    assert "bounds hold c" in held.summary()


def test_known_conditions_before_the_data():
    late = identify(DAMPED, T[30:], Y[30:], conditions="y(0) = A; y'(0) = 0")
    values, matrix = curve_fit(ringing, T[30:], Y[30:], [0.2, 9, 1])
    np.testing.assert_allclose([late.params[name] for name in ("c", "k", "A")], values, rtol=1e-5)
    assert late.initial_stderr == pytest.approx({"y": matrix[2, 2] ** 0.5, "y'": 0}, rel=1e-3)


def test_the_solution_goes_on_through_solve(found):
    onwards = oscjax.solve(DAMPED, found.conditions(), {"t": (0, 30)}, found.params)
    np.testing.assert_allclose(onwards(T), found(T), atol=1e-7)
    with pytest.raises(ValueError, match="outside the range"):
        found(25.0)


def test_a_python_equation_with_a_table_of_forces():
    force = np.sin(T) * np.exp(-T / 8)
    y = integrated(lambda t, x: (x[1], (np.interp(t, T, force) - 0.6 * x[1] - 18 * x[0]) / 2), [0, 0], T)[:, 0]

    def equation(y, t, p):
        return p["m"] * d(y, "t", "t")(t) + p["c"] * d(y, "t")(t) + p["k"] * y(t) - jnp.interp(t, T, force)

    assert_near(identify(equation, T, noisy(y, 3e-4)), m=2, c=0.6, k=18)


def test_a_drive_of_unknown_frequency_has_conventional_signs():
    t = np.linspace(0, 40, 500)
    y = integrated(lambda t, x: (x[1], 3 * np.cos(1.7 * t - 2.5) - 0.2 * x[1] - 9 * x[0]), [1, 0], t)[:, 0]
    driven = identify("y'' + c*y' + w0^2*y = F*cos(w*t + phi)", t, noisy(y))
    assert_near(driven, c=0.2, w0=3, F=3, w=1.7, phi=-2.5)


def test_chaos():
    def lorenz(t, x):
        return 10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]

    t = np.linspace(0, 14, 600)
    x = integrated(lorenz, [-8, 7, 27], t)
    data = dict(zip("xyz", noisy(x, 0.3).T, strict=True))
    chaotic = identify("x' = s*(y - x); y' = x*(r - z) - y; z' = x*y - b*z", t, data)
    assert_near(chaotic, s=10, r=28, b=8 / 3)
    assert np.sqrt(np.mean((chaotic(t) - x) ** 2)) < 0.05
    assert chaotic.solution.error < 1e-5


def test_the_time_of_a_switch():
    y = np.where(T > 3.3, 4 / 9 * (1 - ringing(T - 3.3, 0.5)), 0)
    assert_near(identify("y'' + c*y' + k*y = F*where(t > t0, 1, 0)", T, noisy(y, 0.01)), c=0.5, k=9, F=4, t0=3.3)


def test_an_unmeasured_unknown():
    def rates(t, x):
        return -4e-7 * x[0] * x[1], 4e-7 * x[0] * x[1] - 0.1 * x[1]

    t = np.arange(100.0)
    ill = integrated(rates, [1e6, 20], t)[:, 1] * np.exp(noisy(0 * t, 0.05))
    epidemic = identify("S' = -b*S*I; I' = b*S*I - g*I", t, {"I": ill}, noise="relative")
    assert_near(epidemic, b=4e-7, g=0.1)
    assert abs(epidemic.initial["S"] - 1e6) < 4 * epidemic.initial_stderr["S"] < 1e5


def test_constants_that_no_data_can_separate():
    with pytest.raises(ValueError, match="separate m, c and k"):
        identify("m*y'' + c*y' + k*y = 0", T, Y)
    with pytest.raises(ValueError, match="separate a and b:"):
        identify("y'' + c*y' + a*b*y = 0", T, Y)


def test_constants_that_these_data_cannot_separate():
    hares = integrated(lambda t, x: (x[0] * (0.5 - 0.025 * x[1]), x[1] * (0.027 * x[0] - 0.9)), [30, 4], T)[::4, 0]
    with pytest.raises(ConvergenceError, match="separate b and the initial value of l") as caught:
        identify(PREY, T[::4], {"h": noisy(hares, 0.5)})
    assert caught.value.result is None


def test_two_answers_need_a_guess():
    t, chain = T[:200:5], "x' = -a*x; y' = a*x - b*y"
    y = noisy(np.exp(-0.2 * t) - np.exp(-1.5 * t), 0.005)
    with pytest.raises(ConvergenceError, match=r"separate a and b.*equally well"):
        identify(chain, t, {"y": y})
    assert_near(identify(chain, t, {"y": y}, guess={"a": 2}), a=1.5, b=0.2)


def test_a_limit_that_the_data_never_near():
    t = np.linspace(0, 4, 40)
    with pytest.raises(ConvergenceError, match="do not show K"):
        identify("y' = r*y*(1 - y/K)", t, noisy(np.exp(t), 0.4))


def test_a_wrong_equation_and_mere_noise_are_refused():
    with pytest.raises(ConvergenceError, match="missing term") as caught:
        identify(DAMPED, T, Y + 3)
    assert not caught.value.result.converged
    assert not identify(DAMPED, T, Y + 3, starts=1, throw=False).converged
    with pytest.raises(ConvergenceError, match="stands clear of their noise"):
        identify(DAMPED, T[:100], noisy(0 * T[:100], 1))
    assert "residuals are alike" in identify(DAMPED, T, Y + 0.05).summary()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t": [], "data": []}, "two or more different times"),
        ({"data": np.ones(300)}, "constant"),
        ({"data": np.nan * T}, "two or more different times"),
        ({"data": Y[1:]}, "300 times but 299"),
        ({"data": np.append(Y[1:], np.inf)}, "infinity"),
        ({"data": Y + 0j}, "complex"),
        ({"data": {"x": Y}}, "not an unknown"),
        ({"t": T[:4], "data": Y[:4]}, "too few"),
        ({"sigma": -1.0}, "positive"),
        ({"noise": "relative"}, "one sign"),
        ({"noise": "relativ"}, "Did you mean relative"),
        ({"guess": {"kk": 1}}, "Did you mean k"),
        ({"guess": {"k": 1}, "bounds": {"k": (2, 3)}}, "within its bounds"),
        ({"bounds": {"k": (3, 2)}}, "low to high"),
        ({"params": {"m": 1}}, "no parameter 'm'"),
        ({"conditions": "y(0) = 1; y(3) = 0"}, "at one time"),
        ({"conditions": "y(3) = 0"}, "after the first sample"),
        ({"params": {"c": 1, "k": 1}, "conditions": "y(0) = 1; y'(0) = 0"}, "nothing to estimate"),
        ({"data": Y * 1e300}, "Change its unit"),
        ({"guess": [1, 2]}, "must be a dict"),
        ({"starts": 0}, "starts"),
        ({"equation": PREY}, "must name"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        identify(**{"equation": DAMPED, "t": T, "data": Y} | changes)


@pytest.mark.parametrize("wide", [False, True])
def test_the_result_under_transforms(found, wide):
    with jax.enable_x64(wide):
        slopes = jax.jit(lambda f, t: jax.vmap(jax.grad(f))(t))(found, jnp.asarray(T))
        with pytest.raises(ValueError, match="cannot run under jit"):
            jax.jit(lambda y: identify(DAMPED, T, y))(Y)
    np.testing.assert_allclose(slopes, found.solution.derivative()(T), atol=1e-4)


def test_a_float32_trace_leaves_the_result_exact(found):
    before = found(T)
    traced = jax.jit(lambda t: found(t))
    np.testing.assert_allclose(traced(T), before, atol=1e-4)
    np.testing.assert_array_equal(found(T), before)
    assert identify(DAMPED, T, Y).params == found.params


def test_saving_and_the_figure(found, tmp_path):
    oscjax.save(tmp_path / "found.oscjax", found)
    again = oscjax.load(tmp_path / "found.oscjax")
    assert again.summary() == found.summary()
    top, bottom = again.plot().axes
    np.testing.assert_array_equal(top.lines[0].get_ydata(), Y)
    np.testing.assert_allclose(bottom.lines[0].get_ydata(), Y - found(T), atol=1e-12)


def test_a_released_file_still_gives_its_values():
    saved = oscjax.load(Path(__file__).parent / "saved" / "Identified.oscjax")
    assert saved.params == pytest.approx({"c": 0.2, "k": 9}, rel=1e-7)
    np.testing.assert_allclose(saved(T / 4), ringing(T / 4), atol=1e-7)


def test_the_real_pendulum(shared):
    _, t, angle, _ = np.loadtxt(shared / "data" / "real_pend_h_1.txt", skiprows=1).T
    swing = identify("y'' + c*y' + k*sin(y) = 0", t, {"y": angle}, noise="white")
    assert swing.params == pytest.approx({"c": 0.01208, "k": 1.3561}, rel=1e-3)
    assert swing.stderr == pytest.approx({"c": 3e-5, "k": 4e-4}, rel=0.15)


@pytest.mark.parametrize(
    ("noise", "expected"),
    [("absolute", (0.4812, 0.02483, 0.9260, 0.02753)), ("relative", (0.5402, 0.02717, 0.7964, 0.02370))],
)
def test_lynx_and_hare(shared, noise, expected):
    table = oscjax.read_table(shared / "data" / "hudson-bay-lynx-hare.csv")
    pelts = identify(PREY, table["year"], {"h": table["hare"], "l": table["lynx"]}, noise=noise)
    assert pelts.params == pytest.approx(dict(zip("abcd", expected, strict=True)), rel=1e-3)


def test_the_command_with_two_trials_and_error_bars(launch, tmp_path):
    trials = {"first": Y, "second": noisy(ringing(T, y0=2), seed=1)}
    rows = [f"{name},{t},{y},0.02" for name, values in trials.items() for t, y in zip(T, values, strict=True)]
    (tmp_path / "ring.csv").write_text("\n".join(["trial,time (s),angle,angle error", *rows]))
    done = launch("identify", "--data=ring.csv", f"--equation={DAMPED}", "--bounds=c=0:")
    assert done.status == 0, done.err
    assert "y: 'angle' ± 'angle error'. Recordings: first, second." in done.out
    assert done.metrics["params"] == pytest.approx({"c": 0.2, "k": 9}, rel=0.01)
    assert done.metrics["initial"]["y"] == pytest.approx([1, 2], abs=0.02)
    assert {"constants.csv", "fit.csv", "fit.png", "result.oscjax"} <= {path.name for path in done.workdir.iterdir()}
    refused = launch("identify", "--data=ring.csv", "--equation=m*y'' + c*y' + k*y = 0", "--recording=trial")
    assert refused.status == 2
    assert "separate m, c and k" in refused.err


def test_a_model_is_solved_again_although_a_constant_was_only_in_its_conditions():
    t = np.linspace(0, 3, 30)
    found = oscjax.identify("y' = -k*y", t, 2 * np.exp(-0.7 * t), conditions="y(0) = a")
    again = oscjax.solve("y' = -k*y", found.conditions(), {"t": (0, 5)}, found.params)
    assert again(5.0) == pytest.approx(2 * np.exp(-3.5), rel=1e-5)
    with pytest.raises(ValueError, match="no parameter 'b'"):
        oscjax.solve("y' = -k*y", found.conditions(), {"t": (0, 5)}, {**found.params, "b": 1})
