"""The default solver for ODEs, against closed forms."""

import re
import tomllib

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl
from scipy import special

import oscjax
from benchmarks import solve_draws
from oscjax import ConvergenceError, Problem, d, solve
from oscjax.core import precision
from oscjax.solvers.ivp import driver

UNIT = {"t": (0, 1)}
SPRING = ("y'' + k*y = 0", "y(0) = a; y'(0) = 0")


def assert_honest(solution, exact, tol=1e-8):
    t = np.random.default_rng(0).uniform(*solution.bounds[0], 1000)
    t = np.concatenate([t, (solution.edges[1:] + solution.edges[:-1]) / 2])
    error = np.max(abs(solution(t) - exact(t)).max(axis=0) / abs(exact(t)).max(axis=0))
    assert solution.converged and error <= min(tol, max(10 * solution.error, 1e-13))


@pytest.mark.parametrize("family", solve_draws.FAMILIES, ids=lambda family: family.__name__)
@hypothesis.settings(max_examples=15)
@hypothesis.given(seed=st.integers(0, 10**6), tol=st.sampled_from([1e-8, 1e-4]))
def test_random_problems_meet_the_tolerance_and_know_their_error(family, seed, tol):
    estimate, error = solve_draws.trial(family, seed, tol)
    assert error <= min(tol, max(10 * estimate, 1e-13))


def test_the_shared_cases(shared):
    for name, case in tomllib.loads((shared / "equations.toml").read_text()).items():
        if len(case["domain"]) > 1:
            continue
        arguments, tol = (
            (case["equation"], case["conditions"], case["domain"], case.get("params")),
            case.get("tol", 1e-8),
        )
        if "refuse" in case:
            with pytest.raises((ValueError, ConvergenceError), match="(?i)" + case["refuse"].split(" a time")[0]):
                solve(*arguments)
            continue
        solution = solve(*arguments, tol=tol)
        if "exact" in case:
            with precision.float64():
                assert_honest(solution, oscjax.formula(";".join(case["exact"]), case["domain"]), tol)
        else:
            t, values = np.transpose(case["values"])
            error = abs(solution(t).reshape(len(t), -1)[:, 0] - values).max() / abs(values).max()
            assert error <= min(tol, max(10 * solution.error, 1e-10)), name


@pytest.mark.parametrize(
    ("equation", "conditions", "span", "exact"),
    [
        ("y' = 1/sqrt(t)", "y(0) = 0", (0, 4), lambda t: 2 * np.sqrt(t)),
        ("exp(y') = 1 + t", "y(0) = 0", (0, 20), lambda t: (1 + t) * np.log1p(t) - t),
        (
            "y' = exp(-(1e3*(t - 61.7))^2)",
            "y(0) = 0",
            (0, 100),
            lambda t: special.erfc(61700 - 1e3 * t) * np.pi**0.5 / 2e3,
        ),
        ("y' = where(mod(t, 1) < 0.01, 1, 0)", "y(0) = 0", (0, 50), lambda t: t // 1 / 100 + np.minimum(t % 1, 0.01)),
        ("y' = -sign(y)*sqrt(abs(y))", "y(0) = 1", (0, 3), lambda t: np.maximum(1 - t / 2, 0) ** 2),
        ("1e-6*y'' + t*y' = 0", "y(-1) = -1; y(1) = 1", (-1, 1), lambda t: special.erf(t / np.sqrt(2e-6))),
        ("y''' = 6", "y(0) = 0; y(0.5) = 0.125; y(1) = 1", (-1, 2), lambda t: t**3),
        (
            "y'' = where(t > 0.3, 1, 0)",
            "y(0) = 0; y(1) = 0",
            (0, 1),
            lambda t: np.maximum(t - 0.3, 0) ** 2 / 2 - 0.245 * t,
        ),
    ],
)
def test_awkward_problems(equation, conditions, span, exact):
    assert_honest(solve(equation, conditions, {"t": span}), exact)


def test_a_rounded_end_does_not_extrapolate_a_tiny_window():
    assert abs(solve("y' = 1/sqrt(t)", "y(0) = 0", {"t": (0, 4)})(-1e-9)) < 1e-15


def test_the_march_keeps_lapack_to_one_thread(monkeypatch):
    march, threads = driver._march, set()

    def watched(*args):
        threads.update(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
        return march(*args)

    monkeypatch.setattr(driver, "_march", watched)
    with threadpoolctl.threadpool_limits(2, "blas"):
        solve("exp(y') = 1 + t", "y(0) = 0", UNIT)
    assert threads == {1}


def test_a_singular_start_is_solved_only_where_it_fixes_one_solution():
    bessel = ("t^2*y'' + t*y' + (t^2 - n^2)*y = 0", "y(0) = a; y'(0) = v", {"t": (0, 30)})
    assert_honest(solve(*bessel, {"n": 0, "a": 1, "v": 0}), special.j0)
    assert_honest(solve(*bessel, {"n": 1, "a": 0, "v": 0.5}), special.j1)
    with pytest.raises(ConvergenceError, match="do not fix one solution.*power 2 "):
        solve(*bessel, {"n": 2, "a": 0, "v": 0})
    with pytest.raises(ConvergenceError, match="cannot be met"):
        solve(*bessel, {"n": 0, "a": 1, "v": 1})


def test_quadratic_drag_never_stalls_at_its_kink():
    """Between turning points, (1 + 2ca) exp(-2ca) = (1 - 2cb) exp(2cb) for successive amplitudes a and b."""
    for c, a in np.random.default_rng(0).uniform(0.01, 0.9, (200, 2)):
        solution = solve("y'' + c*y'*abs(y') + y = 0", "y(0) = a; y'(0) = 0", {"t": (0, 15)}, {"c": c, "a": a})
        b = -solution(solution.edges).min()
        assert (1 - 2 * c * b) * np.exp(2 * c * b) == pytest.approx((1 + 2 * c * a) * np.exp(-2 * c * a), rel=1e-8)


def test_two_masses_stick_at_once():
    both = "x'' + sign(x') = t/2; y'' + sign(y') = -t/3"
    solution = solve(both, "x(0) = 0; x'(0) = 0; y(0) = 0; y'(0) = 0", {"t": (0, 5)})
    assert_honest(solution, lambda t: np.maximum(t[:, None] - [2, 3], 0) ** 3 / [12, -18])


def test_no_crossing_is_lost():
    """A rectifier charges while sin(wt) > y, and otherwise decays. Its equation must hold between the nodes."""
    t = np.linspace(0, 30, 3001)
    for k, c, w in 10 ** np.random.default_rng(0).uniform([0, -2, -0.5], [5, 0, 1], (40, 3)):
        solution = solve("y' = k*max(sin(w*t) - y, 0) - c*y", "y(0) = 0", {"t": (0, 30)}, {"k": k, "c": c, "w": w})
        y = solution(t)
        assert abs(solution.derivative()(t) - k * np.maximum(np.sin(w * t) - y, 0) + c * y).max() < 1e-6 * (k + w)


def test_no_graze_or_thin_pulse_is_stepped_over():
    graze = ("y' = where(x > 1 - s, 1, 0); x'' = -w^2*x", "y(0) = 0; x(0) = 0; x'(0) = w", {"t": (0, 100)})
    for turns in range(1, 20):
        solution = solve(*graze, {"w": 0.02 * np.pi * turns, "s": 2.0**-21}, tol=1e-6)
        assert solution(100.0)[0] == pytest.approx(200 * np.arcsin(2.0**-11) / np.pi, rel=1e-6)
    for a in np.random.default_rng(0).uniform(1, 99, 20):
        pulses = "y' = where(abs(t - a) < 1e-5, 1, 0) + sech(1e5*(t - a + 0.5))^2"
        assert solve(pulses, "y(0) = 0", {"t": (0, 100)}, {"a": a})(100.0) == pytest.approx(4e-5, rel=1e-8)


def test_a_population_that_almost_dies_out_comes_back():
    solution = solve("x' = x*(1 - y); y' = y*(x - 1)", "x(0) = 150; y(0) = 1", {"t": (0, 400)})
    values = solution(solution.edges)
    np.testing.assert_allclose((values - np.log(values)).sum(axis=1), 151 - np.log(150), rtol=1e-7)


def test_a_dead_unknown_does_not_slow_a_system():
    params = {"p": 2350, "q": 9.11, "g": 8e7, "a": 3.7}
    assert solve("x' = -p*x; y' = g*x - q*y", "x(0) = a; y(0) = 0", {"t": (0, 10)}, params).windows < 500


def test_an_algebraic_unknown():
    solution = solve(Problem("y' = -z; z = y^2", "y(0) = 1", {"t": (0, 5)}, unknowns=["y", "z"]))
    assert_honest(solution, lambda t: (1 + t[:, None]) ** np.array([-1.0, -2.0]))


def test_tabulated_forcing_and_a_new_table_without_compiling(compilations):
    times, force = np.linspace(0, 10, 201), np.zeros(201)
    problem = Problem(
        lambda y, t, p: d(y, "t", "t")(t) + y(t) - jnp.interp(t, times, force),
        lambda y, p: [y(0.0), d(y, "t")(0.0)],
        {"t": (0, 10)},
    )

    def exact(t):
        since = np.maximum(t[:, None] - times[:-1].astype(np.longdouble), 0)
        return (since - np.sin(since)) @ np.diff(np.diff(force) / np.diff(times.astype(since.dtype)), prepend=0)

    force[133] = 1
    assert_honest(solve(problem), exact)
    force = np.sin(times**2 / 5)
    with compilations() as seen:
        assert_honest(solve(problem), exact)
    assert not seen


def test_new_numbers_do_not_compile(compilations):
    solve(*SPRING, UNIT, {"k": 1, "a": 1})
    with compilations() as seen:
        assert_honest(
            solve(*SPRING, {"t": (-50, 900)}, {"k": 9, "a": 2}, tol=1e-11), lambda t: 2 * np.cos(3 * t), 1e-11
        )
        assert_honest(solve("y'' + k*y = 0", "y(0) = a; y'(0) = 5", UNIT, {"k": 1, "a": 0}), lambda t: 5 * np.sin(t))
    assert not seen


def test_windows_grow_linearly_with_the_horizon():
    short, long = (solve(*SPRING, {"t": (0, end)}, {"k": 1, "a": 1}).windows for end in (1e3, 1e4))
    assert 9 < long / short < 11


@pytest.mark.parametrize(
    "guess", [4, "16*t*(1 - t)", lambda t: 4 * np.sin(np.pi * t), lambda t: float(t > 0) * 4, {"y": 4}]
)
def test_a_guess_picks_the_branch(guess):
    bratu = ("y'' + exp(y) = 0", "y(0) = 0; y(1) = 0", UNIT)

    def branch(theta):  # A root of theta = sqrt(2) cosh(theta / 4).
        return lambda t: -2 * np.log(np.cosh((t - 0.5) * theta / 2) / np.cosh(theta / 4))

    assert_honest(solve(*bratu), branch(1.5171645990507543))
    assert_honest(upper := solve(*bratu, guess=guess), branch(10.938702772122106))
    assert solve(*bratu, guess=upper)(0.5) == pytest.approx(upper(0.5))


def test_an_initial_value_problem_with_two_branches_needs_a_guess():
    for problem in (("y'^2 + y^2 = 1", "y(0) = 0", UNIT), ("y' = 1/sqrt(t)", "y(0)^2 = 1", UNIT)):
        with pytest.raises(ConvergenceError, match="Pass a guess"):
            solve(*problem)
    assert_honest(solve("y'^2 + y^2 = 1", "y(0) = 0", UNIT, guess="-t"), lambda t: -np.sin(t))


@pytest.mark.parametrize(
    ("equation", "conditions", "end", "message"),
    [
        ("y' = y^2", "y(0) = 1", 2, "cannot be continued past t = 1:"),
        ("y' = -1/y", "y(0) = 1", 2, r"cannot be continued past t = 0\.5:"),
        ("y' = 3*y^(2/3)", "y(0) = 0", 2, "do not fix one solution"),
        ("y'' + y = 0", "y(0) = 0; y(pi) = 1", np.pi, "cannot be met"),
        ("y'' + y = 0", "y(0) = 0; y(pi) = 0", np.pi, "do not fix one solution"),
        ("y'' + y = 0", "y(0)/3 + y'(0) = 1; 0.1*y(0) + 0.3*y'(0) = 0.7", 1, "cannot be met"),
        ("y'' + exp(y) = 0", "y(0) = 0; y(2) = 0", 2, "No solution was found"),
    ],
)
def test_a_problem_without_one_solution_says_why(equation, conditions, end, message):
    with pytest.raises(ConvergenceError, match=message):
        solve(equation, conditions, {"t": (0, end)})


def test_the_error_counts_growth_and_says_how_far_the_tolerance_holds():
    unstable = ("y'' + k*y = 0", "y(0) = a; y'(0) = -1", {"t": (0, 30)}, {"k": -1, "a": 1})
    with pytest.raises(ConvergenceError, match="holds only up to") as caught:
        solve(*unstable)
    t = np.linspace(0, float(re.search(r"t = ([\d.]+)", str(caught.value))[1]), 100)
    assert t[-1] > 12 and abs(caught.value.result(t) - np.exp(-t)).max() < 1e-8
    best = solve(*unstable, throw=False)
    assert not best.converged and abs(best(30) - np.exp(-30)) < 10 * best.error


def test_the_limit_on_windows_is_met_quickly():
    with pytest.raises(ConvergenceError, match="limit of 5 windows") as caught:
        solve(*SPRING, {"t": (0, 1000)}, {"k": 1, "a": 1}, windows=5)
    assert caught.value.result.windows == 5
    with pytest.raises(ConvergenceError, match="Shorten the domain") as caught:
        solve(*SPRING, UNIT, {"k": 1e18, "a": 1})
    assert caught.value.result.windows < 30_000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"conditions": "y(0) = 1"}, "needs two conditions and has one"),
        ({"conditions": "y(0) = 1; y'''(0) = 0"}, "only up to derivative 2"),
        ({"equation": "y'' = -k*y"}, "k has no value"),
        ({"tol": 0}, "between 0 and 1"),
        ({"tol": np.nan}, "between 0 and 1"),
        ({"windows": 0}, "whole number"),
        ({"method": "rk4"}, "no method"),
        ({"steps": 5}, "no option steps"),
        ({"guess": object()}, "guess must be"),
        ({"guess": [1, 2]}, "gives 2 values"),
        ({"guess": "log(t - 0.5)"}, "not finite"),
        ({"guess": {"z": 1}}, "no unknown 'z'"),
        ({"guess": 1, "conditions": "y(0) = 1; y'(0) = 0"}, "no use for guess"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        solve(**{"equation": "y'' + y = 0", "conditions": "y(0) = 0; y(1) = 1", "domain": UNIT} | changes)


def test_a_table_stays_exact_beside_a_float32_jit():
    times, force = np.linspace(0, 1, 3), np.full(3, 1 / 3)
    own = jax.jit(lambda t: jnp.interp(t, times, force))
    problem = Problem(lambda y, t, p: d(y, "t")(t) - jnp.interp(t, times, force), "y(0) = 0", UNIT)
    for _ in range(2):
        assert own(0.5).dtype == np.float32
        assert solve(problem)(1.0) == pytest.approx(1 / 3, rel=1e-14)
