"""PDEs with known solutions: the tolerance is met, and `error` is honest."""

import re
import tomllib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import oscjax
from benchmarks import pde_references as references
from benchmarks.pde import HARDER, hot_bar
from benchmarks.pde_waves import STRINGS
from oscjax import d
from oscjax.solvers.pde import api, passes

UNIT, TURN = (0, 1), (0, 2 * np.pi)
SQUARE, BAR, WIDE = {"x": UNIT, "y": UNIT}, {"x": UNIT, "t": UNIT}, {"x": (-1, 1), "t": UNIT}
ENDS = "u(0,t) = 0; u(1,t) = 0"
ROOT = (2j * np.pi) ** 0.5


@pytest.fixture
def collocation_alone(monkeypatch):
    """With no method made for waves, and no try at a finer tolerance than was asked for."""
    monkeypatch.setattr(api, "can_track_fronts", lambda *args: False)
    monkeypatch.setattr(api, "has_normal_modes", lambda *args: False)
    monkeypatch.setattr(passes, "_CHEAP_TOL", 1)


def faces(exact, domain):
    """Conditions that give `exact` on each face, and at the start."""
    places = [(axis, end) for axis, ends in domain.items() for end in ends[: 1 if axis == "t" else 2]]
    return [re.sub(rf"\b{axis}\b", f"({end!r})", f"u({','.join(domain)}) = {exact}") for axis, end in places]


def require_accurate(solution, exact, tol=1e-8, params=None):
    """At random points that crowd towards the faces, some of them on faces and at corners."""
    fractions = np.sin(
        np.random.default_rng(0).uniform(-1.7, 1.7, (len(solution.inputs), 4000)).clip(-np.pi / 2, np.pi / 2)
    )
    points = solution.bounds[:, :1] + np.diff(solution.bounds) * (1 + fractions) / 2
    points = points[:, ~solution.in_corner(*points)]
    with jax.enable_x64(True):
        truth = np.asarray((exact if callable(exact) else oscjax.formula(exact, solution.inputs, params))(*points))
    error = np.max(abs(solution(*points) - truth).max(axis=0) / abs(truth).max(axis=0))
    assert solution.converged and solution.error <= tol
    assert error <= min(tol, max(10 * solution.error, 1e-13))


GIVEN_ON_FACES = {
    "helmholtz": ("u_xx + u_yy + 2500*u = 0", "sin(30*x)*cos(40*y)", SQUARE),
    "mixed": ("u_xx + u_xy + u_yy = 3*exp(x + y)", "exp(x + y)", SQUARE),
    "layers": ("0.02*(u_xx + u_yy) = u_x + u_y", "exp(50*(x - 1)) + exp(50*(y - 1))", SQUARE),
    "minimal_surface": (
        "(1 + u_y^2)*u_xx - 2*u_x*u_y*u_xy + (1 + u_x^2)*u_yy = 0", "log(cos(y)/cos(x))", {"x": (-1.2, 1.2), "y": UNIT},
    ),
    "nonlinear_cube": (
        "u_xx + u_yy + u_zz + u_xy + u^2 = 4*exp(x + y + z) + exp(2*(x + y + z))", "exp(x + y + z)",
        SQUARE | {"z": UNIT},
    ),
    "moving_front": ("u_t + u*u_x = 0.01*u_xx", "0.5 - 0.5*tanh(25*(x - 0.5*t - 0.2))", BAR),
    "front_in_a_plane": (
        "u_t + u*(u_x + u_y) = u_xx + u_yy", "1 - tanh((x + y - 2*t)/2)", {"x": (-5, 5), "y": (-5, 5), "t": UNIT},
    ),
    "fisher_front": ("u_t = u_xx + 6*u*(1 - u)", "1/(1 + exp(x - 5*t))^2", {"x": (-5, 25), "t": (0, 3.5)}),
    "flow_in_at_both_ends": ("u_t = x*u_x", "sin(9*x*exp(t))", WIDE),
}  # fmt: skip

STATED = {
    "robin": (
        "u_xx + u_yy = 0",
        "u_x(0,y) = u(0,y); u_x(1,y) + 2*u(1,y) = 3*exp(1)*sin(y); u(x,0) = 0; u_y(x,1) = exp(x)*cos(1)",
        SQUARE, "exp(x)*sin(y)",
    ),
    "polar": (
        "u_rr + u_r/r + u_pp/r^2 = 0", "u(0,p) = 0; u(1,p) = cos(3*p); u(r,0) = u(r,2*pi)", {"r": UNIT, "p": TURN},
        "r^3*cos(3*p)",
    ),
    "plate": (
        "u_xxxx + 2*u_xxyy + u_yyyy = 4*pi^4*sin(pi*x)*sin(pi*y)",
        [*faces("0", SQUARE), "u_xx(0,y) = 0; u_xx(1,y) = 0; u_yy(x,0) = 0; u_yy(x,1) = 0"],
        SQUARE, "sin(pi*x)*sin(pi*y)",
    ),
    "beam": (
        "u_tt + u_xxxx = 0", f"{ENDS}; u_xx(0,t) = 0; u_xx(1,t) = 0; u(x,0) = sin(2*pi*x); u_t(x,0) = 0", BAR,
        "sin(2*pi*x)*cos(4*pi^2*t)",
    ),
    "schroedinger": (
        "u_t = -v_xx; v_t = u_xx", f"{ENDS}; v(0,t) = 0; v(1,t) = 0; u(x,0) = sin(pi*x); v(x,0) = 0", BAR,
        "sin(pi*x)*cos(pi^2*t); -sin(pi*x)*sin(pi^2*t)",
    ),
    "acoustics": (
        "p_t + v_x = 0; v_t + p_x = 0", "p(x,0) = cos(pi*x); v(x,0) = 0; v(0,t) = 0; v(1,t) = 0", BAR,
        "cos(pi*x)*cos(pi*t); sin(pi*x)*sin(pi*t)",
    ),
    "absorbing_ends": (
        "u_tt = u_xx", "u(x,0) = exp(-100*x^2); u_t(x,0) = 0; u_t(1,t) = -u_x(1,t); u_t(-1,t) = u_x(-1,t)",
        {"x": (-1, 1), "t": (0, 2)}, "(exp(-100*(x - t)^2) + exp(-100*(x + t)^2))/2",
    ),
    "breather": (
        "u_tt = u_xx - sin(u)", "u(x,0) = 0; u_t(x,0) = 3.2/cosh(0.8*x); u(-30,t) = 0; u(30,t) = 0",
        {"x": (-30, 30), "t": (0, 10)}, "4*atan(sin(0.6*t)/cosh(0.8*x)/0.75)",
    ),
    "time_first_and_both_ways": (
        "u_tt = u_xx", "u(0,x) = sin(pi*x); u_t(0,x) = 0; u(t,0) = 0; u(t,1) = 0", {"t": (-1, 2), "x": UNIT},
        "sin(pi*x)*cos(pi*t)",
    ),
    "mixed_with_time": (
        "u_t + u_x = u_xxt", "u(x,0) = sin(x); u(0,t) = u(2*pi,t)", {"x": TURN, "t": (0, 10)}, "sin(x - t/2)",
    ),
    "goursat": ("u_xy = u", "u(x,0) = exp(x); u(0,y) = exp(y)", SQUARE, "exp(x + y)"),
    "inflow": ("u_t + u_x = 0", "u(x,0) = sin(5*x); u(0,t) = -sin(5*t)", BAR, "sin(5*(x - t))"),
    "flow_out_at_both_ends": ("u_t + x*u_x = 0", "u(x,0) = sin(9*x)", WIDE, "sin(9*x*exp(-t))"),
    "flow_that_turns": (
        "u_t + sin(x)*u_x = 0", "u(x,0) = sin(x); u(0,t) = u(2*pi,t)", {"x": TURN, "t": (0, 3)},
        "sin(x)/(cosh(t) + cos(x)*sinh(t))",
    ),
    "flow_on_a_torus": (
        "u_t + u_x + u_y/2 = 0", "u(x,y,0) = sin(2*pi*x)*cos(2*pi*y); u(0,y,t) = u(1,y,t); u(x,0,t) = u(x,1,t)",
        SQUARE | {"t": UNIT}, "sin(2*pi*(x - t))*cos(2*pi*(y - t/2))",
    ),
    "just_before_a_shock": (
        "u_t + u*u_x = 0", "u(x,0) = -sin(pi*x); u(-1,t) = 0; u(1,t) = 0", {"x": (-1, 1), "t": (0, 0.3)},
        np.vectorize(lambda x, t: optimize.brentq(lambda u: u + np.sin(np.pi * (x - u * t)), -2, 2, xtol=1e-15)),
    ),
    "periodic_in_time": (
        "u_t = u_xx", "u(0,t) = cos(2*pi*t); u(1,t) = 0; u(x,0) = u(x,1)", BAR,
        lambda x, t: (np.sinh(ROOT * (1 - x)) / np.sinh(ROOT) * np.exp(ROOT**2 * t)).real,
    ),
    "light_in_si_units": (
        "u_tt = 9e16*u_xx", "u(x,0) = 1e-20*sin(1e6*pi*x); u_t(x,0) = 0; u(0,t) = 0; u(1e-6,t) = 0",
        {"x": (0, 1e-6), "t": (0, 2e-14)}, "1e-20*sin(1e6*pi*x)*cos(3e14*pi*t)",
    ),
    "unix_time": (
        "u_t = 1e-3*u_xx", f"u(x,1.7e9) = sin(pi*x); {ENDS}", {"x": UNIT, "t": (1.7e9, 1.7e9 + 100)},
        "sin(pi*x)*exp(-1e-3*pi^2*(t - 1.7e9))",
    ),
    "brief_flash": (
        "u_t = u_xx + sin(pi*x)*exp(-((t - 0.6)/1e-3)^2)", f"u(x,0) = 0; {ENDS}", BAR,
        lambda x, t: np.sin(np.pi * x) * np.pi**0.5 / 2e3 * np.exp(np.pi**2 * (0.6 - t) + np.pi**4 / 4e6)
        * special.erfc(1e3 * (0.6 - t) + np.pi**2 / 2e3),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", GIVEN_ON_FACES)
def test_a_solution_given_on_the_faces(name):
    equation, exact, domain = GIVEN_ON_FACES[name]
    require_accurate(oscjax.solve(equation, faces(exact, domain), domain), exact)


@pytest.mark.parametrize("name", STATED)
def test_other_kinds_of_condition(name):
    *problem, exact = STATED[name]
    require_accurate(oscjax.solve(*problem), exact)


@pytest.mark.parametrize("name", [name for name in HARDER if name != "hot plate"])
def test_corners_and_waves(name):
    case = HARDER[name]
    solution = oscjax.solve(case["equation"], case["conditions"], case["domain"])
    require_accurate(solution, case["exact"][0])
    assert len(solution.corners) == 2 * name.startswith("hot")


def test_the_error_of_collocation_holds_on_the_very_path_of_a_kink(collocation_alone):
    case, t = STRINGS["plucked string"], np.linspace(0, 0.7, 500)
    solution = oscjax.solve(case["equation"], case["conditions"], case["domain"], tol=1e-2)
    assert abs(solution(0.3 + t, t) - case["exact"][0](0.3 + t, t)).max() < solution.error


def test_a_hot_plate_has_a_region_along_each_edge(collocation_alone):
    case = HARDER["hot plate"]
    solution = oscjax.solve(case["equation"], case["conditions"], case["domain"], tol=1e-2)
    require_accurate(solution, case["exact"][0], 1e-2)
    assert len(solution.corners) == 4


def test_ends_switched_on_later_are_corners_too():
    solution = oscjax.solve(
        "u_t = u_xx", "u(x,0) = 0; u(0,t) = where(t > 0.3, 1, 0); u(1,t) = where(t > 0.3, 1, 0)", BAR, tol=1e-6
    )
    require_accurate(solution, lambda x, t: (t > 0.3) * (1 - hot_bar(x, np.maximum(t - 0.3, 0))), 1e-6)
    assert solution.in_corner([0, 1, 0, 0.1], [0.3, 0.3, 0, 0.3]).tolist() == [True, True, False, False]
    assert "except near corners where the conditions disagree" in solution.summary()


def test_remeshing_does_not_excite_a_string_shaken_from_rest(collocation_alone):
    conditions = "u(x,0) = 0; u_t(x,0) = 0; u(0,t) = sin(5*t); u(1,t) = 0"
    solution = oscjax.solve("u_tt = u_xx", conditions, {"x": UNIT, "t": (0, 0.02)}, tol=6e-3)
    require_accurate(solution, "where(t > x, sin(5*(t - x)), 0)", 6e-3)


def test_a_flux_may_jump_at_the_start():
    solution = oscjax.solve("u_t = q_x; q = u_x", "u(x,0) = x; q(0,t) = 0; q(1,t) = 0", BAR, tol=1e-4)
    x, t = np.meshgrid(np.linspace(0, 1, 41), np.geomspace(0.01, 1, 20))
    np.testing.assert_allclose(solution(x, t)[..., 1], hot_bar(x, t), atol=1e-4)


def test_torsion_of_a_square_bar():
    n = np.arange(1, 60, 2)
    middle = 1 / 8 - np.sum(4 * np.sin(n * np.pi / 2) / (np.pi * n) ** 3 / np.cosh(n * np.pi / 2))
    solution = oscjax.solve("u_xx + u_yy = -1", faces("0", SQUARE), SQUARE)
    assert solution(0.5, 0.5) == pytest.approx(middle, rel=1e-9)
    assert abs(solution(np.r_[0, np.logspace(-6, 0)], 0)).max() < 1e-8 * middle


def test_a_guess_picks_the_solution():
    exact = "exp((x^2 + y^2)/2)"
    problem = ("u_xx*u_yy - u_xy^2 = (1 + x^2 + y^2)*exp(x^2 + y^2)", faces(exact, SQUARE), SQUARE)
    require_accurate(oscjax.solve(*problem, guess="1 + x^2 + y^2"), exact)
    bratu = ("u_xx + u_yy + 6*exp(u) = 0", faces("0", SQUARE), SQUARE)
    low, high = (oscjax.solve(*bratu, tol=1e-5, guess=guess)(0.5, 0.5) for guess in (None, "3*sin(pi*x)*sin(pi*y)"))
    assert low == pytest.approx(0.7971, abs=1e-4) and high > 2


def test_python_with_a_table_and_a_derivative_of_a_product():
    knots, values = jnp.array([0, 0.25, 1]), jnp.array([0.0, 1, 1])

    def equation(u, x, t, p):
        flux = d(lambda x, t: p["k"] * (1 + x) * d(u, "x")(x, t), "x")(x, t)
        return d(u, "t")(x, t) - flux - jnp.interp(t, knots, values)

    def conditions(u, x, t, p):
        return [u(x, 0.0) - jnp.log1p(x), d(u, "x")(0.0, t) - 1, d(u, "x")(1.0, t) - 0.5]

    solution = oscjax.solve(oscjax.Problem(equation, conditions, BAR, {"k": 0.3}))
    require_accurate(solution, "log(1 + x) + where(t < 0.25, 2*t^2, t - 0.125)")


def test_a_solution_that_is_zero():
    solution = oscjax.solve("u_t = u_xx", faces("0", BAR), BAR)
    assert solution.converged and solution(0.3, 0.4) == 0


@settings(max_examples=10)
@given(st.floats(-6, 6), st.floats(-9, 9), st.floats(0.5, 12), st.floats(-3, 3), st.integers(4, 11))
def test_any_scale_drift_and_tolerance(length, size, k, c, digits):
    params = {"L": 10**length, "A": 10**size, "k": k, "c": c}
    exact, domain = "A*exp(-0.05*k^2*t)*sin(k*(x/L - c*t) + 1)", {"x": (0, params["L"]), "t": UNIT}
    solution = oscjax.solve("u_t + c*L*u_x = 0.05*L^2*u_xx", faces(exact, domain), domain, params, tol=0.1**digits)
    require_accurate(solution, exact, 0.1**digits, params)


def test_the_shared_cases(shared):
    cases = tomllib.loads((shared / "equations.toml").read_text())
    known = {name: case for name, case in cases.items() if len(case["domain"]) > 1 and "exact" in case}
    assert len(known) >= 8
    for name, case in known.items():
        tol, params = 1e-11 if "lagaris" in name else 1e-8, case.get("params")
        solution = oscjax.solve(case["equation"], case["conditions"], case["domain"], params, tol=tol)
        require_accurate(solution, case["exact"][0], tol, params)


def test_burgers_against_cole_and_hopf():
    solution = oscjax.solve("u_t + u*u_x = 0.01/pi*u_xx", "u(x,0) = -sin(pi*x); u(-1,t) = 0; u(1,t) = 0", WIDE)
    times = references.T[::5]
    miss = solution(references.X, times[:, None]) - references.burgers(256, times=times)
    assert abs(miss).max() <= min(1e-8, 10 * solution.error)


def test_allen_cahn_against_a_cosine_series():
    conditions = "u(x,0) = x^2*cos(pi*x); u(-1,t) = u(1,t); u_x(-1,t) = u_x(1,t)"
    solution = oscjax.solve("u_t = 1e-4*u_xx + 5*u - 5*u^3", conditions, WIDE, tol=1e-3)
    truth = references.allen_cahn(4096, 5)
    miss = solution(references.X, references.T[:, None]) - truth
    assert abs(miss).max() <= min(1e-3, 10 * solution.error)
    assert np.linalg.norm(miss) < 1e-5 * np.linalg.norm(truth)


@pytest.mark.parametrize(
    ("source", "same_source"),
    [
        (lambda x: (x / 0.6 + 0.5).astype(int), "floor(x/0.6 + 0.5)"),
        (lambda x: jax.nn.relu(x - 0.3), "max(x - 0.3, 0)"),
    ],
)
def test_a_switch_is_seen_however_it_is_written(source, same_source):
    def equation(u, x, t, p):
        return d(u, "t")(x, t) - d(u, "x", "x")(x, t) - source(x)

    ours, plain = (
        oscjax.solve(each, f"u(x,0) = 0; {ENDS}", BAR, tol=1e-5) for each in (equation, f"u_t = u_xx + {same_source}")
    )
    np.testing.assert_allclose(ours.breaks, plain.breaks)
    np.testing.assert_allclose(ours.coefficients, plain.coefficients, atol=1e-12)
