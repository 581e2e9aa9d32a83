"""Jumps inside derivatives, point loads, values at fixed places and singular ends, against closed forms."""

from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import cos, exp, maximum, minimum, pi, sin, sinh, where
from scipy.special import j0, j1, jn_zeros

import oscjax

ROD = {"x": (0, 1)}
SLAB = {"x": (0, 1), "t": (0, 0.47)}
SQUARE = {"x": (0, 1), "y": (0, 1)}
CANTILEVER = "y(0) = y'(0) = y''(1) = y'''(1) = 0"
COATED = oscjax.Problem("(where(x < a, 1, k)*y')' = 0", "y(0) = 0; y(1) = 1", ROD, {"a": 0.5, "k": 0.1})


def coated(x, a, k):
    return (minimum(x, a) + maximum(x - a, 0) / k) / (a + (1 - a) / k)


def assert_honest(solution, exact, tol=1e-8):
    grid = np.meshgrid(*[np.linspace(low, high, 53)[1:] for low, high in np.asarray(solution.bounds)])
    truth = exact(*grid)
    assert abs(solution(*grid) - truth).max() <= (3 * solution.error + 1e-13) * abs(truth).max()
    assert solution.error <= tol


@settings(max_examples=10)
@given(st.floats(0.01, 0.99), st.floats(-4, 4))
def test_the_flux_is_continuous_for_any_interface_and_contrast(a, decades):
    k = 10**decades
    assert_honest(oscjax.solve(COATED, params={"a": a, "k": k}), lambda x: coated(x, a, k))


ODES = {
    "flux at an end": (
        "(k*y')' = 0; k = where(x < 0.5, 1, 4)",
        "y(0) = 0; (k*y')(1) = 2",
        lambda x: minimum(2 * x, 0.75 + x / 2),
    ),
    "jump in the unknown": (
        "(where(y < 0.5, 1, 3)*y')' = 0",
        "y(0) = 0; y(1) = 1",
        lambda x: minimum(2 * x, (1 + 2 * x) / 3),
    ),
    "stepped beam loaded at its step": (
        "(where(x < 0.5, 2, 1)*y'')'' = delta(x - 0.5)",
        CANTILEVER,
        lambda x: where(x < 0.5, x**2 * (1.5 - x) / 12, (3 * x - 0.5) / 48),
    ),
    "point moment": ("y'''' = (heaviside(x - 0.5))''", CANTILEVER, lambda x: (maximum(x - 0.5, 0) ** 2 - x**2) / 2),
    "point spring": ("y'' = 4*delta(x - 0.5)*y", "y(0) = y(1) = 1", lambda x: 0.5 + abs(x - 0.5)),
    "radiating source": (
        "y'' + 4*y = delta(x - 0.5)",
        "y'(0) = -2i*y(0); y'(1) = 2i*y(1)",
        lambda x: exp(2j * abs(x - 0.5)) / 4j,
    ),
    "fixed value": ("y'' = y(0.5)", "y(0) = y(1) = 1", lambda x: 1 + 4 * x * (x - 1) / 9),
    "Bessel": ("x^2*y'' + x*y' + (x^2 - 1)*y = 0", "y(1) = 1", lambda x: j1(x) / j1(1)),
    "sphere": ("(x^2*y')'/x^2 = 4*y", "y(1) = 1", lambda x: sinh(2 * x) / (x * sinh(2))),
    "two singular ends": ("(x*(1 - x)*y')' + 5*y = 3*x - 1.5", "", lambda x: x - 0.5),
    "circular plate": (
        "y'''' + 2*y'''/x - y''/x^2 + y'/x^3 = 64",
        "y(1) = y'(1) = 0",
        lambda x: (1 - x**2) ** 2,
    ),
    "sheathed wire": (
        "(x*where(x < 0.5, 1, 2)*y')'/x = -4",
        "y(1) = 0",
        lambda x: where(x < 0.5, 0.625 - x**2, (1 - x**2) / 2),
    ),
}


@pytest.mark.parametrize("name", ODES)
def test_odes_match_their_closed_forms(name):
    equation, conditions, exact = ODES[name]
    solution = oscjax.solve(equation, conditions, ROD)
    assert solution.names == ("y",)
    assert_honest(solution, exact)


def test_momentum_is_kept_when_a_mass_jumps_only_for_some_parameters():
    cart = oscjax.Problem("(where(t < a, 1, 2)*y')' = 0", "y(0) = 0; y'(0) = 1", {"t": (0, 2)})
    assert_honest(oscjax.solve(cart, params={"a": 5.0}), lambda t: t)
    assert_honest(oscjax.solve(cart, params={"a": 1.0}), lambda t: minimum(t, (1 + t) / 2))


def two_layers(x, t):
    return exp(-t) * where(x < 0.5, sin(x), sin(0.5) * cos(x / 2 - 0.25) + cos(0.5) * sin(x / 2 - 0.25) / 2)


def cylinder(x, t):
    return sum(8 * j0(zero * x) * exp(-(zero**2) * t) / (zero**3 * j1(zero)) for zero in jn_zeros(0, 40))


PDES = {
    "two layers": (
        "u_t = (where(x < 0.5, 1, 4)*u_x)_x; "
        "mode = where(x < 0.5, sin(x), sin(0.5)*cos(x/2 - 0.25) + cos(0.5)*sin(x/2 - 0.25)/2)",
        "u(0,t) = 0; u(1,t) = exp(-t)*mode(1,t); u(x,0) = mode",
        SLAB,
        two_layers,
    ),
    "film between the samples": (
        "u_t = (where(abs(x - 0.400015) < 5e-6, 1e-5, 1)*u_x)_x",
        "u(0,t) = 0; u(1,t) = 1.99999; u(x,0) = x + 0.99999*min(max((x - 0.40001)/1e-5, 0), 1)",
        SLAB,
        lambda x, t: x + 0.99999 * (x > 0.4),
    ),
    "plate": (
        "div(where(y < 0.5, 1, 0.1)*grad(u)) = 0",
        "u(x,0) = 0; u(x,1) = 1; u_x(0,y) = u_x(1,y) = 0",
        SQUARE,
        lambda x, y: coated(y, 0.5, 0.1),
    ),
    "flash": (
        "u_t = u_xx + sin(pi*x)*delta(t - 0.2)",
        "u(0,t) = u(1,t) = u(x,0) = 0",
        SLAB,
        lambda x, t: (t > 0.2) * sin(pi * x) * exp(pi**2 * (0.2 - t)),
    ),
    "feedback": ("u_t = u_xx - u(0,t)", "u_x(0,t) = u_x(1,t) = 0; u(x,0) = 1", SLAB, lambda x, t: exp(-t)),
    "cylinder": ("u_t = u_xx + u_x/x", "u(1,t) = 0; u(x,0) = 1 - x^2", SLAB, cylinder),
    "disc": (
        "u_rr + u_r/r + u_aa/r^2 = 0",
        "u(1,a) = 1 + cos(a) + sin(2*a); u(r,0) = u(r,2*pi)",
        {"r": (0, 1), "a": (0, 2 * pi)},
        lambda r, a: 1 + r * cos(a) + r**2 * sin(2 * a),
    ),
}


@pytest.mark.parametrize("name", PDES)
def test_pdes_match_their_closed_forms(name):
    *problem, exact = PDES[name]
    assert_honest(oscjax.solve(*problem), exact)


def test_a_solution_in_layers_is_shown_differentiated_and_saved(tmp_path):
    solution = oscjax.solve(*PDES["plate"][:3])
    assert "in each of 2 layers" in solution.summary() and list(solution.table()) == ["x", "y", "u"]
    assert solution.plot().axes[0].images[0].get_extent() == [0, 1, 0, 1]
    np.testing.assert_allclose(oscjax.d(solution, "y")(0.3, np.array([0.2, 0.8])), [2 / 11, 20 / 11], rtol=1e-6)
    oscjax.save(tmp_path / "plate.oscjax", solution)
    for path in (tmp_path / "plate.oscjax", Path(__file__).parent / "saved/version_3/MappedSolution.oscjax"):
        assert_honest(oscjax.load(path), PDES["plate"][3])


def test_a_network_takes_an_impulse():
    kicked = oscjax.solve("y' + y = delta(t - 1)", "y(0) = 0", {"t": (0, 2.1)}, method="pinn")
    assert_honest(kicked, lambda t: (t > 1) * exp(1 - t), tol=1e-4)


def test_derivatives_pass_through_the_place_of_an_interface(x64):
    gradient = jax.jit(jax.jacfwd(lambda p: oscjax.solve(COATED, params=p, windows=8)(0.25)))({"a": 0.5, "k": 0.1})
    assert (gradient["a"], gradient["k"]) == pytest.approx((9 / 121, 50 / 121), rel=1e-8)


@pytest.mark.parametrize(
    ("equation", "conditions", "domain", "message"),
    [
        ("where(x < 0.5, 1, 2)*y'' = delta(x - 0.5)", "y(0) = y(1) = 0", ROD, "no one value"),
        ("y'' = delta(x - 1)", "y(0) = y'(1) = 0", ROD, "very end of the domain"),
        ("y'' = y(2)", "y(0) = y(1) = 0", ROD, "outside the domain"),
        ("y'' + y'/(2*x) = 0", "y(1) = 1", ROD, "needs two conditions"),  # Both 1 and √x are bounded.
        ("∇²u = delta(x - 0.5)*delta(y - 0.5)", "u(0,y) = u(1,y) = u(x,0) = u(x,1) = 0", SQUARE, "along one axis"),
        ("u_t = ((1 + floor(20*x))*u_x)_x", "u(0,t) = u(1,t) = u(x,0) = 0", SLAB, "20 layers"),
    ],
)
def test_refusals_name_their_cause(equation, conditions, domain, message):
    with pytest.raises(ValueError, match=message):
        oscjax.solve(equation, conditions, domain)


@pytest.mark.parametrize(
    ("equation", "message"),
    [("y'' = f*delta(x - 1)", "the very end"), ("where(x < 0.5, 1, 2)*y'' = f*delta(x - 0.5)", "no one value")],
)
def test_a_load_without_one_meaning_is_refused_when_only_its_size_is_traced(equation, message, x64):
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda f: oscjax.solve(equation, "y(0) = 0; y'(1) = 0", {"x": (0, 1)}, {"f": f})(0.3))(1.0)
