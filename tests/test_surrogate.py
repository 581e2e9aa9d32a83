import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import oscjax
from oscjax import d

RANGES = {"c": (0.1, 0.5), "b": (0, 1), "y0": (-1, 1)}
DECAY = "y' = -k*y", "y(0) = 1", {"t": (0, 2)}


@pytest.fixture(scope="module")
def duffing():
    return oscjax.surrogate("y'' + c*y' + y + b*y^3 = 0", "y(0) = y0; y'(0) = 0", {"t": (0, 20)}, RANGES)


def test_duffing_is_accurate_and_reports_its_true_error(duffing):
    c, b, y0 = np.random.default_rng(0).uniform(*np.array(list(RANGES.values())).T, (1500, 3)).T
    t = np.linspace(0, 20, 81)

    def rates(_, state):
        y, v = state.reshape(2, -1)
        return np.r_[v, -c * v - y - b * y**3]

    truth = solve_ivp(rates, (0, 20), np.r_[y0, 0 * y0], "DOP853", t, rtol=1e-10, atol=1e-12).y[: len(c)].T
    errors = duffing(t=t[:, None], c=c, b=b, y0=y0) - truth
    rms = np.sqrt(np.mean(errors**2))
    assert rms < 3e-4 and rms / 2 < duffing.rms_error < 2 * rms
    assert abs(errors).max() < 2 * duffing.error


@given(st.floats(0, 20), st.floats(0.1, 0.5), st.floats(-1, 1))
def test_its_linear_members_are_the_closed_form(duffing, t, c, y0):
    omega = np.sqrt(1 - c**2 / 4)
    exact = y0 * np.exp(-c * t / 2) * (np.cos(omega * t) + c / 2 / omega * np.sin(omega * t))
    assert duffing(t, c, 0, y0) == pytest.approx(exact, abs=2 * duffing.error)


@pytest.mark.parametrize("wide", [False, True])
def test_it_differentiates_in_time_and_parameters(duffing, wide):
    point = (7.3, 0.3, 0.5, 0.8)
    with jax.enable_x64(wide):
        y, slopes, bend = jax.jit(lambda *x: (duffing(*x), jax.grad(duffing, (0, 1))(*x), jax.hessian(duffing)(*x)))(
            *point
        )
    y, slopes, bend = jax.device_get((y, slopes, bend))
    assert abs(bend + 0.3 * slopes[0] + y + 0.5 * y**3) < 1e-3
    assert slopes[1] == pytest.approx((duffing(7.3, 0.301, 0.5, 0.8) - duffing(7.3, 0.299, 0.5, 0.8)) / 0.002, rel=1e-2)


def test_it_saves_plots_and_keeps_to_its_ranges(duffing, tmp_path):
    oscjax.save(tmp_path / "family", duffing)
    assert oscjax.load(tmp_path / "family")(3, 0.2, 0.5, 0.8) == duffing(3, 0.2, 0.5, 0.8)
    assert len(duffing.plot().axes) == 2
    members, errors = duffing.plot().axes
    for line in members.lines:
        named = {name: float(value) for name, value in re.findall(r"(\w+)=([^,]+)", line.get_label())}
        np.testing.assert_allclose(line.get_ydata(), duffing(line.get_xdata(), **named), atol=0.02)
    worst, rms = (line.get_ydata() for line in errors.lines[:2])
    assert len(members.lines) == 6 and (rms <= worst).all() and worst.max() <= duffing.error
    assert np.sqrt(np.mean(rms**2)) == pytest.approx(duffing.rms_error)
    with pytest.raises(ValueError, match="c = 0.6 is outside"):
        duffing(3, 0.6, 0.5, 0.8)


def test_the_saved_surrogate_gives_its_values():
    family = oscjax.load(Path(__file__).parent / "saved" / "Surrogate.oscjax")
    assert family(t=1.5, k=0.8) == pytest.approx(np.exp(-1.2), abs=1e-6)


def test_a_driven_python_problem_in_odd_units_runs_both_ways_from_its_start():
    problem = oscjax.Problem(
        equation=lambda y, t, p: d(y, "t")(t) - 1e9 * p["w"] * jnp.cos(p["w"] * t),
        conditions=lambda y, p: [y(0.0)],
        domain={"t": (-2e-6, 5e-6)},
        params={"w": 1e6},
    )
    family = oscjax.surrogate(problem, params={"w": (1e6, 2e6)}, width=64, tol=1e-4)
    t, w = np.linspace(-2e-6, 5e-6, 99)[:, None], np.linspace(1e6, 2e6, 7)
    np.testing.assert_allclose(family(t, w), 1e9 * np.sin(w * t), atol=1e5)


def test_the_reported_error_is_the_true_one_at_its_point_and_no_corner_is_worse(duffing):
    def error(t, c, b, y0):
        def rates(_, state):
            return [state[1], -c * state[1] - state[0] - b * state[0] ** 3]

        truth = solve_ivp(rates, (0, 20), [y0, 0], "DOP853", t, rtol=1e-10, atol=1e-12).y[0]
        return abs(duffing(t, c, b, y0) - truth).max()

    t, *params = duffing.worst_point
    assert error([t], *params) == pytest.approx(duffing.error, rel=1e-3)
    corners = itertools.product(*RANGES.values())
    assert max(error(np.linspace(0, 20, 2001), *corner) for corner in corners) < 1.05 * duffing.error


def test_a_pendulum_that_may_go_over_the_top_is_refused_at_its_separatrix():
    with pytest.raises(oscjax.ConvergenceError, match="above the limit of 2%.*separatrix") as caught:
        oscjax.surrogate(
            "y'' + sin(y) = 0", "y(0) = 0; y'(0) = v", {"t": (0, 20)}, {"v": (0.5, 2.5)}, width=64, windows=16
        )
    family = caught.value.result
    assert not family.converged and family.worst_point[1] == pytest.approx(2, abs=0.01)


def test_a_separatrix_that_no_random_member_comes_near_is_found():
    problem = "y' = y - y^3", "y(0) = a - b", {"t": (0, 14)}, {"a": (-0.7, 1), "b": (0, 0.3)}
    family = oscjax.surrogate(*problem, width=64, windows=10, throw=False)
    t, a, b = family.worst_point
    exact = (a - b) / np.sqrt((a - b) ** 2 + (1 - (a - b) ** 2) * np.exp(-2 * t))
    assert family.error == pytest.approx(abs(family(t, a, b) - exact), rel=0.01)
    assert family.error > 0.9 and not family.converged


def test_a_traced_surrogate_finds_its_separatrix_and_a_gpu_checks_in_batches(x64, monkeypatch):
    batches = []
    lax_map = jax.lax.map

    def watched_map(function, rows, **options):
        batches.append(options.get("batch_size"))
        return lax_map(function, rows, **options)

    def trained(seed):
        problem = "y' = y - y^3", "y(0) = a", {"t": (0, 14)}, {"a": (-0.7, 1)}
        return oscjax.surrogate(*problem, width=64, windows=8, seed=seed)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax.lax, "map", watched_map)
    family = jax.jit(trained)(0)
    assert not family.converged and family.error > 0.9 and abs(family.worst_point[1]) < 0.01
    assert 1280 in batches and 64 in batches


def test_it_is_extrapolated_in_its_parameters_but_hardly_in_time(duffing):
    assert duffing(20.001, 0.2, 0.5, 0.8, extrapolate=True) == pytest.approx(duffing(20, 0.2, 0.5, 0.8), abs=1e-3)
    assert duffing(3, 0.51, 0.5, 0.8, extrapolate=True) == pytest.approx(duffing(3, 0.5, 0.5, 0.8), abs=1e-2)
    for t in (-1, 25):
        with pytest.raises(ValueError, match="extrapolated only from"):
            duffing(t, 0.2, 0.5, 0.8, extrapolate=True)
    values = jax.jit(lambda family, t: family(t, 0.51, 0.5, 0.8, extrapolate=True))(duffing, np.array([-1, 3, 25.0]))
    assert np.isnan(values).tolist() == [True, False, True]


def test_a_misspelt_parameter_does_not_leave_the_old_value_in_place():
    problem = oscjax.Problem("y' = -rate*y", "y(0) = y0", {"t": (0, 1)}, {"rate": 1, "y0": 1})
    with pytest.raises(ValueError, match="Did you mean rate"):
        oscjax.surrogate(problem, params={"y0": (0, 1), "rat": 2})
    with pytest.raises(ValueError, match="no parameter 'K'"):
        oscjax.surrogate(*DECAY, {"k": (1, 2), "K": 3})


def test_a_family_that_blows_up_is_refused():
    with pytest.raises(oscjax.ConvergenceError, match="blow up"):
        oscjax.surrogate("y' = y^2", "y(0) = y0", {"t": (0, 2)}, {"y0": (0.1, 1)}, width=64)


def test_a_domain_far_too_long_is_refused_early():
    with pytest.raises(oscjax.ConvergenceError, match="over 2000 windows"):
        oscjax.surrogate("y' = w*cos(w*t)", "y(0) = 0", {"t": (0, 1e9)}, {"w": (1, 2)}, width=64)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((*DECAY, {"k": 1}), "use solve"),
        ((*DECAY, {"k": (2, 1)}), "k"),
        ((*DECAY, {"k": 1, "c": (0, 1)}), "c"),
        (("y'' = -k*y", "y(0) = 0; y(1) = 1", {"t": (0, 1)}, {"k": (1, 2)}), "initial-value"),
    ],
)
def test_a_badly_stated_family_is_refused(args, cause):
    with pytest.raises(ValueError, match=rf"\b{cause}\b"):
        oscjax.surrogate(*args)


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"k": (2, 1)}, {}, "The range of k must be finite and run from low to high, not 2 to 1"),
        ({"k": 1, "c": (0, 1)}, {}, "neither the equation nor the conditions use"),
        ({"k": (1, 2)}, {"width": 100.5}, "width must be a whole number from 64"),
        ({"k": (1, 2)}, {"tol": 1e-9}, "For more accuracy, use solve"),
    ],
)
def test_a_refusal_names_its_cause(params, options, message):
    with pytest.raises(ValueError, match=message):
        oscjax.surrogate(*DECAY, params, **options)
