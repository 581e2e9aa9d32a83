"""`discover` on SciPy's solutions of known equations."""

import csv
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit
from scipy.signal import lfilter

import oscjax
from oscjax import ConvergenceError, discover

T = np.linspace(0, 20, 300)


def solved(rate, start, t=T):
    return solve_ivp(rate, (t[0], t[-1]), start, "DOP853", t, rtol=1e-9, atol=1e-11).y


def oscillation(force, start, t=T):
    return solved(lambda t, x: [x[1], force(t, *x)], start, t)[0]


def noisy(values, share, seed=0):
    return values + share * np.std(values, axis=-1, keepdims=True) * np.random.default_rng(seed).normal(
        size=values.shape
    )


def require_terms(law, expected, rel=0.03):
    assert law.converged and law.terms.keys() == expected.keys()
    for side, terms in expected.items():
        assert law.terms[side] == pytest.approx(terms, rel=rel)


RING = np.exp(-0.1 * T) * np.cos(2 * T)
DUFFING = oscillation(lambda t, y, v: -y - 0.1 * v - 0.5 * y**3, [2.5, 0])
DUFFING_TERMS = {"y''": {"y": -1, "y'": -0.1, "y^3": -0.5}}
PENDULUM = oscillation(lambda t, y, v: -4 * np.sin(y) - 0.1 * v, [2.5, 0])


@pytest.fixture(scope="module")
def duffing():
    return discover(T, noisy(DUFFING, 0.01))


def test_the_order_and_the_terms_are_found(duffing):
    require_terms(duffing, DUFFING_TERMS)
    assert duffing.equation == "y'' = -a*y - b*y' - c*y^3"
    assert not duffing.alternatives and not duffing.notes


def test_the_constants_and_their_errors_are_those_of_least_squares(duffing):
    def model(t, a, b, c, *start):
        return oscillation(lambda t, y, v: -a * y - b * v - c * y**3, start)

    values, covariance = curve_fit(model, T, noisy(DUFFING, 0.01), [1, 0.1, 0.5, 2.5, 0.01], epsfcn=1e-12)
    errors = np.sqrt(covariance.diagonal())
    found = [*(duffing.params[name] for name in "abc"), *duffing.initial.values()]
    assert np.all(abs(found - values) < 0.1 * errors)
    assert_allclose([*(duffing.stderr[name] for name in "abc"), *duffing.initial_stderr.values()], errors, rtol=0.05)


def test_solve_accepts_the_equation(duffing):
    solution = oscjax.solve(duffing.equation, duffing.conditions(), {"t": (0, 20)}, duffing.params)
    assert_allclose(solution(T), duffing(T), atol=1e-3)
    low, high = duffing.band(T, level=0.999)
    assert np.all((low < DUFFING) & (high > DUFFING)) and np.max(high - low) < 0.05


def test_a_result_traces_saves_and_draws(duffing, tmp_path):
    assert jax.jit(lambda law, t: law(t))(duffing, 3.0) == pytest.approx(duffing(3.0), rel=1e-5)
    oscjax.save(tmp_path / "law.oscjax", duffing)
    assert str(oscjax.load(tmp_path / "law.oscjax")) == str(duffing)
    front = duffing.plot().axes[0].lines[0]
    errors = dict(zip(*front.get_data(), strict=True))
    assert errors[2] > 5 * errors[3] and errors[4] == pytest.approx(0.01, rel=0.15)


def test_a_saved_result_still_opens():
    law = oscjax.load(Path(__file__).parent / "saved/version_3/Discovered.oscjax")
    require_terms(law, {"y''": {"y": -4.01, "y'": -0.2}})
    assert law.ranking[0].equation == law.equation
    assert law(3.0) == pytest.approx(np.exp(-0.3) * np.cos(6), abs=0.01)


@pytest.mark.parametrize(
    ("force", "terms"),
    [
        (lambda t, y, v: -4 * np.sin(y) - 0.1 * v, {"sin(y)": -4, "y'": -0.1}),
        (lambda t, y, v: -4 * y - 0.1 * v * abs(v), {"y": -4, "y'*abs(y')": -0.1}),
        (lambda t, y, v: -4 * y - 0.2 * np.sign(v), {"y": -4, "sign(y')": -0.2}),
        (lambda t, y, v: 2 * (1 - y**2) * v - y, {"y": -1, "y'": 2, "y^2*y'": -2}),
    ],
    ids=["pendulum", "drag", "dry friction", "van der Pol"],
)
def test_oscillators(force, terms):
    require_terms(discover(T, noisy(oscillation(force, [2.5, 0]), 0.02), order=2), {"y''": terms})


def test_friction_that_sticks_for_most_of_the_record():
    friction = 0.3  # As a displacement. Each half swing loses twice this, until the spring cannot overcome it.
    half_swings = np.minimum(T // (np.pi / 2), 3)
    peak = 2 - 2 * friction * half_swings
    swing = np.where(peak > friction, friction + (peak - friction) * np.cos(2 * T - np.pi * half_swings), peak)
    law = discover(T, noisy((-1) ** half_swings * swing, 0.02), order=2)
    require_terms(law, {"y''": {"y": -4, "sign(y')": -4 * friction}})


def test_a_chaotic_system():
    t = np.linspace(0, 8, 200)
    x = solved(lambda t, x: [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]], [2, 8, 12], t)
    law = discover(t, dict(zip("xyz", noisy(x, 0.02, seed=2), strict=True)))
    expected = {"x'": {"x": -10, "y": 10}, "y'": {"x": 28, "y": -1, "x*z": -1}, "z'": {"z": -8 / 3, "x*y": 1}}
    require_terms(law, expected, rel=0.1)


def test_several_recordings_with_gaps_uneven_times_and_relative_noise():
    rng = np.random.default_rng(0)
    times = [np.sort(rng.uniform(0, 12, count)) for count in (90, 130)]
    data = []
    for t, start in zip(times, ([3, 1], [0.5, 0.4]), strict=True):
        x = solved(lambda t, x: [x[0] * (1.5 - x[1]), x[1] * (0.8 * x[0] - 2)], start, t)
        x *= 1 + 0.03 * rng.normal(size=x.shape)
        x[0, 20:30] = np.nan
        data.append({"h": x[0], "l": x[1]})
    law = discover(times, data, order=1)
    require_terms(law, {"h'": {"h": 1.5, "h*l": -1}, "l'": {"l": -2, "h*l": 0.8}})
    assert law.initial["l"] == pytest.approx([1, 0.4], rel=0.05)


@settings(max_examples=8)
@given(st.floats(-6, 6), st.floats(-6, 6), st.integers(0, 1000))
def test_units_do_not_matter(log_time, log_size, seed):
    time, size = 10**log_time, 10**log_size
    y = noisy(1 / (1 + 30 * np.exp(-0.5 * T)), 0.02, seed)
    plain = discover(T, y, order=1)
    scaled = discover(time * T, size * y, order=1)
    assert scaled.equation == plain.equation
    assert scaled.terms["y'"]["y"] * time == pytest.approx(plain.terms["y'"]["y"], rel=1e-3)


def test_exact_data_get_no_extra_terms():
    require_terms(discover(T, DUFFING, order=2), DUFFING_TERMS, rel=1e-4)


def test_correlated_noise_gets_no_extra_terms_and_a_note():
    noise = lfilter([0.02], [1, -0.8], np.random.default_rng(0).normal(size=len(T)))
    law = discover(T, PENDULUM + noise, order=2)
    require_terms(law, {"y''": {"sin(y)": -4, "y'": -0.1}})
    assert "not white" in law.notes[0]


def drive(t):
    return np.cos(1.3 * t) + 0.5 * np.sin(0.4 * t)


DRIVEN = oscillation(lambda t, y, v: -2 * y - 0.3 * v + 1.5 * drive(t), [0, 0])


def test_a_measured_input():
    law = discover(T, noisy(DRIVEN, 0.01), inputs={"u": drive(T)}, order=2)
    require_terms(law, {"y''": {"y": -2, "y'": -0.3, "u": 1.5}})
    assert_allclose(law.simulate(T, inputs={"u": 2 * drive(T)}), 2 * DRIVEN, atol=0.1)


def test_the_users_terms_set_the_order_and_may_use_the_time():
    law = discover(T, noisy(DRIVEN, 0.01), terms=["y", "y'", "exp(y)", "cos(1.3*t)", "sin(1.3*t)", "sin(0.4*t)"])
    require_terms(law, {"y''": {"y": -2, "y'": -0.3, "cos(1.3*t)": 1.5, "sin(0.4*t)": 0.75}})


def test_a_small_swing_cannot_tell_a_pendulum_from_a_spring():
    law = discover(T, noisy(0.02 * RING, 0.02), order=2)
    assert {law.equation, law.alternatives[0].equation} == {"y'' = -a*y - b*y'", "y'' = -a*y' - b*sin(y)"}
    assert "cannot tell" in str(law) and law.alternatives[0].equation in str(law)


def test_whole_equations_are_ranked():
    equations = ["y' = -k*y", "y' = r*y - q*y^2"]
    law = discover(T, noisy(1 / (1 + 30 * np.exp(-0.5 * T)), 0.02), equations=equations)
    assert [one.equation for one in law.ranking] == equations[::-1] and not law.alternatives
    assert law.params == pytest.approx({"r": 0.5, "q": 0.5}, rel=0.03)


@pytest.mark.parametrize(
    ("y", "options"),
    [(RING, {"order": 1}), (DRIVEN, {}), (PENDULUM, {"terms": ["y", "y'"]})],
    ids=["too low an order", "a missing input", "a missing term"],
)
def test_it_raises_where_nothing_fits(y, options):
    with pytest.raises(ConvergenceError, match="No equation of these terms") as caught:
        discover(T, noisy(y, 0.01), **options)
    assert not caught.value.result.converged


@pytest.mark.parametrize("seed", range(4))
def test_noise_has_no_equation(seed):
    with pytest.raises(ConvergenceError, match="stands clear|No equation"):
        discover(T[:100], np.random.default_rng(seed).normal(size=100))


def test_a_spent_budget_is_not_converged():
    law = discover(T, noisy(DUFFING, 0.01), order=2, budget=1e-6, throw=False)
    assert not law.converged and "budget" in law.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 0}, "order"),
        ({"order": 4}, "order"),
        ({"order": {"x": 1}}, "x"),
        ({"order": 1, "terms": ["y'"]}, "at least 2"),
        ({"terms": "y"}, "list"),
        ({"terms": ["sin(w*t)"]}, "cannot use w"),
        ({"terms": ["y = 1"]}, "one formula"),
        ({"terms": ["floor(y)"]}, "may jump only"),
        ({"terms": ["y"], "equations": ["y' = a*y"]}, "neither"),
        ({"data": {"sin": RING}}, "cannot be a name"),
        ({"data": {"y'": RING}}, "y itself"),
        ({"inputs": {"y": T}}, "only one of"),
        ({"t": T[:4], "data": RING[:4]}, "too few"),
        ({"data": {f"x{index}": RING for index in range(8)}}, "limit is 600"),
    ],
)
def test_a_badly_stated_job_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        discover(**{"t": T, "data": RING} | options)


def test_the_command(launch, tmp_path):
    table = np.column_stack([T, noisy(DRIVEN, 0.01), drive(T)])
    np.savetxt(tmp_path / "rig.csv", table, delimiter=",", header="time,position (m),force", comments="")
    run = launch("discover", "--data=rig.csv", "--input=u=force")
    assert run.status == 0, run.err
    assert "y'' = -a*y - b*y' + c*u" in run.out
    assert run.metrics["params"] == pytest.approx({"a": 2, "b": 0.3, "c": 1.5}, rel=0.03)
    assert next(csv.DictReader((run.workdir / "ranking.csv").open()))["equation"] == run.metrics["equation"]
    assert (run.workdir / "terms.png").stat().st_size > 10_000


def test_a_measured_large_swing(shared):
    t, angle = np.loadtxt(shared / "data/large_swing.csv", delimiter=",", skiprows=1).T
    law = discover(t, angle, order=2)
    assert law.terms["y''"].keys() == {"sin(y)", "y'", "y'*abs(y')", "sign(y')"}
    assert law.terms["y''"]["sin(y)"] == pytest.approx(-64.076, abs=0.01)
    assert np.std(law.residuals) < 0.003
