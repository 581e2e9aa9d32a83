"""Waves with kinks: solved by front tracking or by normal modes, or refused with a tolerance that works."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oscjax
from benchmarks import pde_waves as waves
from benchmarks.pde_waves import AT_REST, BEAMS, ENDS, HINGED, PLUCK, STRINGS, UNIT, pluck, released
from oscjax.solvers.pde import ladder, passes
from oscjax.solvers.pde.budget import Budget
from oscjax.solvers.pde.corners import no_corners
from oscjax.solvers.pde.data_mesh import data_meshes
from oscjax.solvers.pde.error_estimate import PassResult
from oscjax.solvers.pde.front_tracking import track_fronts
from oscjax.solvers.pde.progress_check import WaveLimits
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.solution import ModalSolution, MovingMeshSolution
from oscjax.solvers.pde.validation import box_problem

BAR = {"x": UNIT, "t": UNIT}
FREE = "u_xx(0,t) = 0; u_xxx(0,t) = 0; u_xx(1,t) = 0; u_xxx(1,t) = 0"
SAVED = Path(__file__).parent / "saved" / "version_3"


@pytest.fixture(autouse=True)
def early_handover(monkeypatch):
    """Collocation gives up sooner than it does for users, which spares most of these tests' time."""
    for name in ("_FIRST_LIMITS", "_BEFORE_FRONT_TRACKING", "_BEFORE_NORMAL_MODES", "_BEFORE_EITHER"):
        monkeypatch.setattr(passes, name, getattr(passes, name)._replace(one_step=0.002))


def require_within_error(solution, exact, tol=1e-8):
    """At random points, and on the faces."""
    fractions = np.random.default_rng(0).uniform(-0.03, 1.03, (2, 1000)).clip(0, 1)
    points = dict(zip(solution.inputs, solution.bounds[:, :1] + np.diff(solution.bounds) * fractions, strict=True))
    truth = exact(points["x"], points["t"])
    error = np.max(abs(solution(**points) - truth).max(axis=0) / abs(truth).max(axis=0))
    assert solution.converged and error <= max(solution.error, 1e-11) <= tol and not len(solution.corners)


def solved(case, **options):
    return oscjax.solve(case["equation"], case["conditions"], case["domain"], **options)


@pytest.mark.parametrize("name", STRINGS | BEAMS)
def test_a_wave_with_kinks_meets_the_default_tolerance(name):
    case = (STRINGS | BEAMS)[name]
    require_within_error(solved(case), case["exact"][0])


@settings(max_examples=5)
@given(st.floats(0.05, 0.95), st.floats(-6, 6), st.floats(-6, 6), st.floats(-9, 9), st.floats(0.2, 2.5))
def test_any_pluck_in_any_units(place, log_length, log_speed, log_height, crossings):
    length, speed, height = 10**log_length, 10**log_speed, 10**log_height
    conditions = "u(t,0) = 0; u(t,L) = 0; u(0,x) = h*min(x/L/a, (1 - x/L)/(1 - a)); u_t(0,x) = 0"
    domain = {"t": (0, crossings * length / speed), "x": (0, length)}
    string = oscjax.solve("u_tt = c^2*u_xx", conditions, domain, {"c": speed, "L": length, "h": height, "a": place})
    exact = released(lambda x: height * np.minimum(x / place, (1 - x) / (1 - place)))
    require_within_error(string, lambda x, t: exact(x / length, t * speed / length))


def test_fronts_on_curved_paths():
    """In s = log2(1 + x) this is the plain wave equation."""
    conditions = f"u(x,0) = {PLUCK.replace('x', '(log(1 + x)/log(2))')}; u_t(x,0) = 0; {ENDS}"
    string = oscjax.solve("u_tt = log(2)^2*((1 + x)^2*u_xx + (1 + x)*u_x)", conditions, BAR)
    require_within_error(string, lambda x, t: released(pluck)(np.log2(1 + x), t))


def test_a_nonlinear_term_and_periodic_ends():
    conditions = "u(x,0) = max(1 - abs(x - 0.3)/0.1, 0); u(0,t) = u(1,t)"
    flow = oscjax.solve("u_t + 2*u_x = -u^2", conditions, BAR)
    require_within_error(flow, lambda x, t: waves.hat((x - 2 * t) % 1) / (1 + t * waves.hat((x - 2 * t) % 1)))


def test_a_sharp_function_of_the_unknown_is_not_stepped_over():
    """Along each characteristic u rises at the rate 1, but for a narrow band in which it nearly stalls."""
    conditions = "u(x,0) = 1 + abs(x - 0.5)/1e3; u(0,t) = u(1,t)"
    problem = oscjax.Problem("u_t + u_x = 1 - 0.9*exp(-((u - 1.37)/1e-4)^2)", conditions, BAR)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        box = box_problem(problem)
        result = track_fronts(PassSettings(box, data_meshes(box), no_corners(box), 1e-6, Budget(1.0)))
    assert "too sharp" in str(result.breakdown)


def test_a_flow_that_turns_back():
    flow = oscjax.solve("u_t + cos(3*t)*u_x = 0", "u(x,0) = abs(x - 0.5); u(0,t) = u(1,t)", BAR)
    require_within_error(flow, lambda x, t: abs((x - np.sin(3 * t) / 3) % 1 - 0.5))


def test_a_tolerance_below_rounding_is_not_blamed_on_the_kink():
    with pytest.raises(oscjax.ConvergenceError, match="a finer mesh does not lower it. Raise tol to 1e-10"):
        solved(STRINGS["string from a parabola"], tol=1e-16)


def test_a_step_travels_along_a_line_and_returns_from_its_load():
    def exact(x, t):
        forward = 1.0 * (t > x)
        back = 0.5 * (t > 2 - x)
        return np.stack([forward + back, forward - back], axis=-1)

    conditions = "v(x,0) = 0; q(x,0) = 0; v(0,t) = 1; v(1,t) = 3*q(1,t)"
    line = oscjax.solve("v_t + q_x = 0; q_t + v_x = 0", conditions, {"x": UNIT, "t": (0, 1.9)})
    x, t = np.random.default_rng(0).uniform(0, [1, 1.9], (1000, 2)).T
    np.testing.assert_allclose(line(x, t), exact(x, t), atol=1e-8)


def test_a_narrow_source_that_moves_from_the_start():
    """The source holds up a travelling bump. The string starts without it, and with a pluck."""
    bump = "exp(-((x - t/2 - 0.4)/0.05)^2)"
    source = f"-0.75*{bump}*(4*(x - t/2 - 0.4)^2/0.05^4 - 2/0.05^2)"
    at_start = bump.replace("t/2", "0")
    conditions = f"u(x,0) = {PLUCK} + {at_start}; u_t(x,0) = {at_start}*(x - 0.4)/0.05^2; {ENDS}"
    string = oscjax.solve(f"u_tt = u_xx + {source}", conditions, {"x": UNIT, "t": (0, 0.4)}, tol=1e-6)
    require_within_error(string, lambda x, t: released(pluck)(x, t) + np.exp(-(((x - t / 2 - 0.4) / 0.05) ** 2)), 1e-6)


def test_a_short_knock_on_a_plucked_string():
    """The knock enters a cell that is far wider than it is."""
    conditions = f"u(x,0) = {PLUCK}; u_t(x,0) = 0; u(0,t) = exp(-((t - 0.2)/0.004)^2); u(1,t) = 0"
    string = oscjax.solve("u_tt = u_xx", conditions, {"x": UNIT, "t": (0, 0.21)})
    require_within_error(string, lambda x, t: released(pluck)(x, t) + np.exp(-(((t - x - 0.2) / 0.004) ** 2)))


def test_a_damped_beam_with_a_load_switched_on_and_a_moving_hinge():
    def response(k, t):
        frequency = np.sqrt(k**4 - 1)
        since = np.maximum(t - 0.3, 0)
        return 400 / k**5 * (1 - np.exp(-since) * (np.cos(frequency * since) + np.sin(frequency * since) / frequency))

    equation = "u_tt + 2*u_t + u_xxxx = where(t > 0.3, 100, 0) + x*(6*cos(3*t) - 9*sin(3*t))"
    conditions = "u(x,0) = 0; u_t(x,0) = 3*x; " + HINGED.replace("u(1,t) = 0", "u(1,t) = sin(3*t)")
    beam = oscjax.solve(equation, conditions, BAR)
    assert isinstance(beam, ModalSolution)
    require_within_error(beam, lambda x, t: waves.sine_series(response, 400)(x, t) + x * np.sin(3 * t))


def test_a_free_beam_keeps_its_momentum():
    beam = oscjax.solve("u_tt + u_xxxx = where(t > 0.2, 30*x^2, 0)", f"{AT_REST}; {FREE}", BAR, tol=1e-9)
    nodes, weights = np.polynomial.legendre.leggauss(60)
    assert isinstance(beam, ModalSolution)
    assert beam((nodes + 1) / 2, 1.0) @ weights / 2 == pytest.approx(10 * 0.8**2 / 2, rel=1e-9)


def test_a_particle_in_a_box():
    conditions = f"u(x,0) = x*(1 - x)*(1 + x - x^2); v(x,0) = 0; {ENDS}; {ENDS.replace('u', 'v')}"
    box = oscjax.solve("u_t = -v_xx; v_t = u_xx", conditions, BAR, tol=1e-6)
    exact = waves.sine_series(lambda k, t: 96 / k**5 * np.exp(-1j * k**2 * t), 200)
    require_within_error(box, lambda x, t: exact(x, t)[:, None].view(float), 1e-6)


@pytest.mark.parametrize(
    ("equation", "conditions"),
    [
        ("u_tt + u_xxxx = 0", f"u(x,0) = cos(pi*x); u_t(x,0) = 0; {ENDS}; u_x(0,t) = 0; u_x(1,t) = 0"),
        ("u_tt = u_xx", f"{AT_REST}; u(0,t) = 1; u(1,t) = 0"),
        ("u_tt = u_xx", f"u(x,0) = where(x < 0.4, x, 0); u_t(x,0) = 0; {ENDS}"),
    ],
)
def test_a_jump_in_a_displacement_is_named(equation, conditions):
    with pytest.raises(oscjax.ConvergenceError, match=r"disagree or jump, in value or in slope, at x = 0(\.4)?, t"):
        oscjax.solve(equation, conditions, BAR)


@pytest.mark.parametrize("name", waves.OUT_OF_REACH)
def test_the_tolerance_that_a_refusal_names_works(name, monkeypatch):
    for name_of_work in ("_ROUGH_WORK", "_CHEAP_WORK"):
        monkeypatch.setattr(passes, name_of_work, 0.3)
    monkeypatch.setattr(passes, "_LAST_LIMITS", WaveLimits(0.3, 0.3, 0.3))
    case = waves.OUT_OF_REACH[name]
    with pytest.raises(oscjax.ConvergenceError, match="tol = 1e-08 is out of reach.*kink") as caught:
        solved(case)
    tol = float(re.search(r"Raise tol to (\S+),", str(caught.value))[1])
    assert caught.value.result.error <= tol < 0.01
    solution = solved(case, tol=tol)
    points = np.ix_(*[np.linspace(0, 1, 9)] * len(case["domain"]))
    truth = case["exact"][0](*points)
    assert solution.converged and abs(solution(*points) - truth).max() <= tol * abs(truth).max()


def test_a_ladder_stays_within_its_budget_and_measures_the_rate():
    def run_pass(local_tol, budget):
        budget.spend(1e-4 / local_tol**0.8)
        return PassResult([], [], np.ones((1, 1)), np.zeros((0, 2)))

    budget = Budget(10.0)
    rungs = list(ladder.climb(run_pass, budget))
    assert 5 < budget.spent <= 10 and ladder.converges_slowly(rungs)
    assert ladder.work_at_a_kink(rungs, 1e-10) == pytest.approx(1e4)


@pytest.mark.parametrize(
    ("kind", "case", "tol"),
    [(MovingMeshSolution, STRINGS["plucked string"], 1e-8), (ModalSolution, BEAMS["beam under a sudden load"], 1e-5)],
)
def test_such_a_solution_is_saved_and_differentiated(kind, case, tol, tmp_path):
    solution = solved(case, tol=tol)
    oscjax.save(tmp_path / "wave.oscjax", solution)
    (exact,) = case["exact"]
    for file in (tmp_path / "wave.oscjax", SAVED / f"{kind.__name__}.oscjax"):
        loaded = oscjax.load(file)
        assert type(loaded) is kind and loaded.summary()
        require_within_error(loaded, exact, tol)
    slope = jax.jit(jax.grad(lambda x, solution: solution(x, 0.4)))(0.2, solution)
    assert slope == pytest.approx((exact(0.2001, 0.4) - exact(0.1999, 0.4)) / 2e-4, rel=1e-3)


def test_a_slope_is_right_even_at_the_tip_of_a_cell(x64):
    string = solved(STRINGS["string from a parabola"])
    slopes = jax.jit(jax.vmap(jax.grad(string)))(np.array([0.0, 1, 0.5, 0, 1]), np.array([0.0, 0, 0.5, 1, 1]))
    np.testing.assert_allclose(slopes, [1, -1, 0, -1, 1], atol=1e-9)
