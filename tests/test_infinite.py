"""Infinite domains, against closed forms and published constants."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import exp, inf, pi, sin, sqrt, tanh

import oscjax
from oscjax.core import precision
from oscjax.equations.analysis.dominant_balance import cross_rates, natural_length
from oscjax.equations.analysis.forms import form_as_stated

HALF_LINE = {"x": (0, inf)}
LINE = {"x": (-inf, inf)}
BLASIUS = "f''' + f*f''/2 = 0", "f(0) = f'(0) = 0; f'(inf) = 1", HALF_LINE
DISTANCES = np.append(np.linspace(0, 10, 41), np.geomspace(10, 1e9, 41))


def assert_honest(solution, values, truth):
    assert abs(values - truth).max() <= (3 * solution.error + 1e-13) * abs(truth).max()
    assert solution.error <= 1e-8


@settings(max_examples=8)
@given(st.floats(-6, 6))
def test_a_decay_is_found_on_any_length_scale(decades):
    k = 10**decades
    solution = oscjax.solve("y'' = k^2*y", "y(0) = 1; y(inf) = 0", HALF_LINE, {"k": k})
    assert_honest(solution, solution(DISTANCES / k), exp(-DISTANCES))


@pytest.mark.parametrize(
    ("equation", "conditions", "domain", "exact"),
    [
        ("y'' = 2*y^3", "y(0) = 1; y(inf) = 0", HALF_LINE, lambda x: 1 / (1 + x)),
        ("y - y'' = 2*delta(x - 3)", "y(-inf) = y(inf) = 0", LINE, lambda x: exp(-abs(x - 3))),
    ],
)
def test_odes_match_their_closed_forms_all_the_way(equation, conditions, domain, exact):
    solution = oscjax.solve(equation, conditions, domain)
    assert_honest(solution, solution(DISTANCES), exact(DISTANCES))


@pytest.mark.parametrize(
    ("equation", "conditions", "exact"),
    [
        ("y' = -k*y", "y(0) = 1", lambda x: exp(-x)),
        ("y' = -k*y^2", "y(0) = 1", lambda x: 1 / (1 + x)),
        ("y'' = k^2*y", "y(0) = 1; y'(inf) = 0", lambda x: exp(-x)),
        ("y' = k*exp(-k*x)*y", "y(0) = 1", lambda x: exp(1 - exp(-x))),
    ],
)
def test_a_change_too_slow_to_show_at_first_is_waited_for(equation, conditions, exact):
    solution = oscjax.solve(equation, conditions, HALF_LINE, {"k": 1e-15})
    assert_honest(solution, solution(1e15 * DISTANCES), exact(DISTANCES))


def test_a_boundary_layer_grows_as_a_line_and_is_saved(tmp_path):
    oscjax.save(tmp_path / "layer.oscjax", oscjax.solve(*BLASIUS))
    for path in (tmp_path / "layer.oscjax", Path(__file__).parent / "saved/version_3/InfiniteSolution.oscjax"):
        layer = oscjax.load(path)
        assert layer.derivative().derivative()(0.0) == pytest.approx(0.332057336215196, rel=1e-8)
        assert 1000 - layer(1000.0) == pytest.approx(1.7207876575205, rel=1e-6)
        assert layer(inf) == inf and layer.derivative()(inf) == pytest.approx(1)


@pytest.mark.parametrize(
    ("equation", "conditions", "domain", "exact"),
    [
        ("u_t = u_xx", "u(x,0) = exp(-x^2)", LINE, lambda x, t: exp(-(x**2) / (1 + 4 * t)) / sqrt(1 + 4 * t)),
        ("u_t + u*u_x = u_xx", "u(x,0) = 1 - tanh(x/2)", LINE, lambda x, t: 1 - tanh((x - t) / 2)),
        (
            "u_xx + u_tt = 0",
            "u(0,t) = sin(pi*t); u(inf,t) = u(x,0) = u(x,1) = 0",
            HALF_LINE,
            lambda x, t: exp(-pi * x) * sin(pi * t),
        ),
    ],
)
def test_pdes_match_their_closed_forms_all_the_way(equation, conditions, domain, exact):
    solution = oscjax.solve(equation, conditions, domain | {"t": (0, 1)})
    x, t = np.meshgrid(DISTANCES, np.linspace(0, 1, 11))
    assert_honest(solution, solution(x, t), exact(x, t))


@pytest.mark.parametrize("speed", [1e-9, 3e8])
def test_a_wave_is_followed_at_any_speed(speed):
    conditions = "u(x,0) = u_t(x,0) = 0; u(0,t) = sin(pi*t)^8"
    wave = oscjax.solve("u_tt = c^2*u_xx", conditions, HALF_LINE | {"t": (0, 1)}, {"c": speed})
    x, t = np.meshgrid(DISTANCES / 5, np.linspace(0, 1, 11))
    assert_honest(wave, wave(speed * x, t), (t > x) * sin(pi * (t - x)) ** 8)


def test_a_length_that_only_the_nonlinear_terms_show_is_found():
    """Each value that enters is carried along its characteristic, at the speed 1e12 u."""
    conditions = "u(x,0) = 1; u(0,t) = 1 - t^4/2"
    flow = oscjax.solve("u_t + 1e12*u*u_x = 0", conditions, HALF_LINE | {"t": (0, 1)}, tol=1e-5)
    entry = np.linspace(0, 1, 21)
    carried = 1 - entry**4 / 2
    assert abs(flow(1e12 * carried * (1 - entry), 1.0) - carried).max() <= 3 * flow.error <= 3e-5


def test_a_fin_is_followed_as_far_as_its_walls_let_the_heat_go():
    rate = 1e-3
    conditions = "u(0,y) = cos(k*y); u_y(x,0) = 0; u_y(x,1) + k*tan(k)*u(x,1) = 0"
    fin = oscjax.solve("u_xx + u_yy = 0", conditions, HALF_LINE | {"y": (0, 1)}, {"k": rate})
    x, y = np.meshgrid(DISTANCES, np.linspace(0, 1, 11))
    assert_honest(fin, fin(x / rate, y), exp(-x) * np.cos(rate * y))


def test_a_strip_may_have_any_width():
    conditions = "u(0,y) = sin(pi*y/w); u(x,0) = u(x,w) = 0"
    strip = oscjax.solve("u_xx + u_yy = 0", conditions, HALF_LINE | {"y": (0, 1e6)}, {"w": 1e6})
    x, y = np.meshgrid(DISTANCES, np.linspace(0, 1, 11))
    assert_honest(strip, strip(1e6 * x, 1e6 * y), exp(-pi * x) * sin(pi * y))


@pytest.mark.parametrize(
    ("equation", "length"),
    [
        ("u_t = 1e-14*u_xx", 1e-6),
        ("u_t = u_xx - 1e6*u", 1e-3),
        ("u_t + u_xxxx = 0", sqrt(10)),
        ("u_t + 1e7*v_x = 0; v_t + 1e-3*u_x = 0", 1e4),
        ("u_t = u_xx + (x*u)_x", 1),
        ("u_t + u*u_x = 0", 300),
        ("u_t = x*u_x", 0),
    ],
)
def test_an_equation_has_the_length_at_which_its_terms_balance(equation, length):
    conditions = "u(x,0) = 0; v(x,0) = 0" if "v" in equation else "u(x,0) = 0"
    problem = oscjax.Problem(equation, conditions, LINE | {"t": (0, 100)})
    bounds = np.array(list(problem.domain.values()))
    with precision.float64(), np.errstate(all="ignore"):
        form = form_as_stated(problem)
        found = natural_length(form.equation, {}, bounds, 0, np.full((1, 2), 3.0), cross_rates(form, bounds, 1))
    assert length / 1.5 <= found <= length


@pytest.mark.parametrize(
    ("conditions", "axis", "message"),
    [("u(x,0) = tanh(x)", LINE, "different limits"), ("u(x,0) = exp(-x^2)", HALF_LINE, r"such as u\(inf,t\) = 0")],
)
def test_a_flow_from_infinity_is_asked_for_its_condition(conditions, axis, message):
    with pytest.raises(ValueError, match=message):
        oscjax.solve("u_t = u_x", conditions, axis | {"t": (0, 1)})


@pytest.mark.parametrize(
    ("equation", "conditions", "message"),
    [
        ("y'' + y = 0", "y(0) = 1; y(inf) = 0", "does not settle"),
        ("y'' + 3*y' + 2*y = 0", "y(0) = 1; y(inf) = 0", "do not fix one solution"),
    ],
)
def test_conditions_at_infinity_that_fix_nothing_are_refused(equation, conditions, message):
    with pytest.raises(oscjax.ConvergenceError, match=message):
        oscjax.solve(equation, conditions, HALF_LINE)


def test_endless_time_in_a_pde_and_a_network_are_refused():
    with pytest.raises(ValueError, match="t is time"):
        oscjax.solve("u_t = u_xx", "u(0,t) = u(1,t) = 0; u(x,0) = sin(pi*x)", {"x": (0, 1), "t": (0, inf)})
    with pytest.raises(ValueError, match="no infinite domain"):
        oscjax.solve(*BLASIUS, method="pinn")
