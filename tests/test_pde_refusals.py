"""PDEs with no right answer: the error names the cause."""

import re

import jax
import numpy as np
import pytest

import oscjax

UNIT = (0, 1)
SQUARE, BAR = {"x": UNIT, "y": UNIT}, {"x": UNIT, "t": UNIT}
ENDS = "u(0,t) = 0; u(1,t) = 0"
HEAT = f"{ENDS}; u(x,0) = sin(pi*x)"
HELD = "u(0,y) = 0; u(1,y) = 0; u(x,0) = 0; u(x,1) = 0"
FREE = HELD.replace("u(x", "u_y(x").replace("u(", "u_x(")


@pytest.mark.parametrize(
    ("equation", "conditions", "domain", "message"),
    [
        ("u_xx + u_yy = 0", "u(0,y) = 0; u(1,y) = 0; u(x,0) = 1", SQUARE, "There is none at y = 1"),
        ("u_t = u_xx", "u(0,t) = 0; u(x,0) = x", BAR, "There is none at x = 1"),
        ("u_t = u_xx", ENDS, BAR, "The initial value at t = 0 is missing"),
        ("u_tt = u_xx", HEAT, BAR, "The initial velocity at t = 0 is missing"),
        ("u_t = u_xx", f"{HEAT}; u_t(x,0) = 0", BAR, "Remove 1 of those at t = 0"),
        ("u_t = u_xx", "u(x,0) = 0; u(0,t) = t; u_x(0,t) = 0", BAR, "The face x = 1 needs 1 condition"),
        ("u_xx + u_yy = 0", HELD.replace("u(1,y)", "u(0,y)"), SQUARE, "move one to the other face"),
        ("u_t + u_x = 0", "u(x,0) = x", BAR, "the flow enters through x = 0"),
        ("u_t + u_x = 0", HEAT, BAR, "the flow leaves through x = 1"),
        ("u_t = -u_xx", HEAT, BAR, "ill-posed"),
        ("u_xx + u_yy = 0", "u(0,y) = 0; u(1,y) = 0; u(x,0) = sin(pi*x); u_y(x,0) = 0", SQUARE, "ill-posed"),
        ("u_xx + u_yy = 0", f"{FREE}; u(0,0) = 0", SQUARE, "a condition at a point"),
        ("u_t = u_xx + log(x - 0.5)", HEAT, BAR, "not finite"),
        ("u_t = u_xx", f"{ENDS}; u(x,0) = sqrt(x - 0.5)", BAR, "not finite"),
        ("u_t = u_xx", "u(x,y,z,0) = 0", dict.fromkeys("xyzt", UNIT), "more than 3 axes"),
    ],
)
def test_a_badly_stated_problem(equation, conditions, domain, message):
    with pytest.raises(ValueError, match=message):
        oscjax.solve(equation, conditions, domain, method="spectral")


@pytest.mark.parametrize(
    ("equation", "conditions", "message"),
    [
        ("u_xx + u_yy = cos(pi*x)", FREE, "do not fix one solution"),
        ("u_xx + u_yy = 1", FREE, "cannot be met"),
        ("u_xx + u_yy + 2*pi^2*u = 0", HELD, "do not fix one solution"),
        ("u_xx + u_yy + 7*exp(u) = 0", HELD, "finds no solution"),
    ],
)
def test_no_single_solution(equation, conditions, message):
    with pytest.raises(oscjax.ConvergenceError, match=message):
        oscjax.solve(equation, conditions, SQUARE)


def stopped_at(equation, conditions, **options):
    with pytest.raises(oscjax.ConvergenceError) as caught:
        oscjax.solve(equation, conditions, BAR, **options)
    best, end = caught.value.result, float(re.search(r"continued past t = ([\d.]+):", str(caught.value))[1])
    assert not best.converged and best.bounds[1, 1] == pytest.approx(end, rel=1e-5)
    return end


def test_a_blow_up_is_placed():
    assert stopped_at("u_t = u_xx + u^2", "u(x,0) = 2; u_x(0,t) = 0; u_x(1,t) = 0") == pytest.approx(0.5, abs=1e-4)


def test_a_shock_is_placed():
    end = stopped_at("u_t + u*u_x = 0", "u(x,0) = sin(2*pi*x); u(0,t) = u(1,t)")
    assert end == pytest.approx(1 / (2 * np.pi), abs=1e-3)


def test_a_flow_that_reverses_asks_for_the_other_face():
    with pytest.raises(oscjax.ConvergenceError, match="the flow enters through x = 1"):
        oscjax.solve("u_t + cos(3*t)*u_x = 0", "u(x,0) = x; u(0,t) = -sin(3*t)/3", BAR)


def test_rounding_that_grows_is_counted_in_the_error():
    problem = ("u_t = u_xx + 50*u", f"{ENDS}; u(x,0) = sin(2*pi*x)", BAR)
    with pytest.raises(oscjax.ConvergenceError, match="holds only up to t = 0"):
        oscjax.solve(*problem)
    best, x, peak = oscjax.solve(*problem, throw=False), np.linspace(0, 1, 21), np.exp(50 - 4 * np.pi**2)
    assert not best.converged
    assert abs(best(x, 1) / peak - np.sin(2 * np.pi * x)).max() < 10 * best.error


def test_a_tolerance_below_rounding():
    with pytest.raises(oscjax.ConvergenceError, match="Raise tol") as caught:
        oscjax.solve("u_t = u_xx", HEAT, BAR, tol=1e-17)
    assert caught.value.result.error < 1e-13


def test_options_that_do_not_apply():
    with pytest.raises(ValueError, match="initial conditions fix this one"):
        oscjax.solve("u_t = u_xx", HEAT, BAR, guess=1)
    with jax.enable_x64(True), pytest.raises(ValueError, match="cannot be traced"):
        jax.grad(lambda k: oscjax.solve("u_t = k*u_xx", HEAT, BAR, {"k": k})(0.5, 0.5))(1.0)
