"""`response`, against closed forms and against shooting with SciPy."""

from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import oscjax
from experiments import response as command
from oscjax import d, response

SAVED = Path(__file__).parent / "saved" / "version_3"
DUFFING = "y'' + 0.1*y' + y + 0.5*y^3 = 0.3*cos(w*t)"
# In polar coordinates, r' = r*(m + a*r^2 - r^4) and the angle turns at the rate 1.
BAUTIN = "x' = x*(m + a*(x^2 + y^2) - (x^2 + y^2)^2) - y; y' = y*(m + a*(x^2 + y^2) - (x^2 + y^2)^2) + x"
CUSP = "x' = a + r*x - x^3/u^2"


def require_bifurcations(curve, expected, slack=1e-13):
    """They are all there, and within ten times their estimated errors."""
    found = sorted(curve.bifurcations, key=lambda each: each.parameter)
    assert [each.kind for each in found] == [kind for kind, _ in expected]
    for each, (_, value) in zip(found, expected, strict=True):
        assert abs(each.parameter - value) <= 10 * each.error + slack
    assert curve.converged and curve.error < 1e-8


@pytest.fixture(scope="module")
def duffing():
    return response(DUFFING, {"w": (0.8, 2)}, period="2*pi/w")


def test_a_hardening_spring_folds_over(duffing):
    require_bifurcations(duffing, [("fold", 1.2616102182732156), ("fold", 1.555578615435701)])
    assert duffing.parameter[[0, -1]].tolist() == [0.8, 2] and "detached" in duffing.summary()
    orbits = duffing.at(1.4)
    assert [orbit.stable for orbit in orbits] == [True, False, True]
    assert duffing(1.4) == pytest.approx([orbit.amplitude for orbit in orbits], rel=3e-3)
    direct = oscjax.periodic(DUFFING, {"w": 1.4}, period="2*pi/w")
    assert orbits[2](np.arange(5.0)) == pytest.approx(direct(np.arange(5.0)), abs=1e-10)
    assert [len(duffing.at(w)) for w in (0.8, duffing.bifurcations[0].parameter, 1.555578)] == [1, 2, 3]


def test_an_undamped_curve_may_start_at_half_the_natural_frequency():
    curve = response("y'' + y + y^3 = 0.1*cos(w*t)", {"w": (0.5, 0.6)}, period="2*pi/w")
    by_harmonic_balance = [np.roots([0.75, 0, 1 - w**2, -0.1]).real.max() for w in curve.parameter]
    assert curve.amplitude == pytest.approx(by_harmonic_balance, rel=0.01)


def test_a_curve_traces_saves_and_draws(duffing, tmp_path):
    assert np.isnan(jax.jit(duffing)(1.0)).tolist() == [False, True, True]
    oscjax.save(tmp_path / "curve.oscjax", duffing)
    assert len(oscjax.load(tmp_path / "curve.oscjax").at(1.3)) == 3
    styles = [line.get_linestyle() for line in duffing.plot().axes[0].lines[:3]]
    assert styles == ["-", "--", "-"] and duffing.bifurcation_table()["kind"].tolist() == ["fold", "fold"]


def test_mathieus_tongues_are_found_however_narrow():
    curve = response("y'' + (a - cos(2*t))*y = 0", {"a": (0.1, 10)}, period="pi")
    edges = [
        (order, edge(order, 0.5)) for order in (1, 2, 3) for edge in (scipy.special.mathieu_b, scipy.special.mathieu_a)
    ]
    require_bifurcations(curve, [("period_doubling" if order % 2 else "branch", a) for order, a in edges])


def test_a_subcritical_hopf_point_and_the_fold_of_its_cycles():
    curve = response(BAUTIN, {"m": (-0.5, 0.3), "a": 1})
    require_bifurcations(curve, [("fold", -0.25), ("hopf", 0)])
    saved = oscjax.load(SAVED / "ResponseCurve.oscjax")
    for rest, inner, outer in (curve.at(-0.16), saved.at(-0.16)):
        assert [rest.stable, inner.stable, outer.stable] == [True, False, True]
        assert [rest.amplitude, inner.amplitude**2, outer.amplitude**2] == pytest.approx([0, 0.2, 0.8], abs=1e-10)
    assert oscjax.load(SAVED / "SteadyState.oscjax").exponents == pytest.approx([-0.16 + 1j, -0.16 - 1j])


@settings(max_examples=5)
@given(st.floats(0.3, 3), st.integers(-9, 6))
def test_the_folds_of_equilibria_in_any_units(r, decade):
    unit = 10.0**decade
    fold = 2 * (r / 3) ** 1.5 * unit
    curve = response(CUSP, {"a": (-3 * unit, 3 * unit), "r": r, "u": unit})
    require_bifurcations(curve, [("fold", -fold), ("fold", fold)], slack=0)


@pytest.mark.parametrize("guess", [None, 0])
def test_a_pitchfork_has_one_branch_point_and_two_prongs(guess):
    curve = response(CUSP, {"a": 0, "r": (-1, 1), "u": 1}, guess=guess, follow="all")
    require_bifurcations(curve, [("branch", 0)])
    assert sorted(rest.values[0] for rest in curve.at(0.25)) == pytest.approx([-0.5, 0, 0.5], abs=1e-12)


def test_symmetry_breaks_and_the_period_doubles():
    def pendulum(y, t, p):
        return d(y, "t", "t")(t) + d(y, "t")(t) / 2 + jax.numpy.sin(y(t)) - p["F"] * jax.numpy.cos(2 * t / 3)

    curve = response(pendulum, {"F": (0.95, 1.075)}, period=3 * np.pi, follow="all")
    doubling = ("period_doubling", 1.0663728624552)
    require_bifurcations(curve, [("branch", 1.0043194774265), doubling, doubling], slack=1e-11)
    assert [round(orbit.period / (3 * np.pi)) for orbit in curve.at(1.07) if orbit.stable] == [2, 2]


def test_entrainment_ends_in_a_torus():
    curve = response("y'' - 0.2*(1 - y^2)*y' + y = 0.4*cos(w*t)", {"w": (1.05, 1.2)}, period="2*pi/w")
    require_bifurcations(curve, [("torus", 1.1218068582008)], slack=1e-11)


def test_a_clock_has_its_cycle_and_no_stable_rest():
    curve = response("y'' + 2*z*y' + y = sign(y')", {"z": (0.1, 0.2)})
    decay = np.exp(-np.pi * curve.parameter / np.sqrt(1 - curve.parameter**2))  # In half a swing.
    assert curve.labels == ("cycle",) and "lies on a jump" in str(curve)
    assert curve.amplitude == pytest.approx((1 + decay) / (1 - decay), rel=1e-8)


def test_an_equilibrium_on_a_kink_is_not_followed():
    with pytest.raises(oscjax.ConvergenceError, match="an equilibrium lies on a jump, a kink"):
        response("x' = r*x + abs(x)", {"r": (-3, 2)})


def test_a_spring_with_a_stop_is_linear_until_it_touches():
    curve = response("y'' + 0.1*y' + y + 3*max(y - 1, 0) = 0.3*cos(w*t)", {"w": (0.7, 0.95)}, period="2*pi/w")
    linear = 0.3 / np.hypot(1 - curve.parameter**2, 0.1 * curve.parameter)
    assert curve.amplitude[linear < 1] == pytest.approx(linear[linear < 1], rel=1e-10)
    assert (curve.maximum[linear > 1, 0] < linear[linear > 1]).all() and (linear > 1).any()


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"w": 1}, {}, "exactly one"),
        ({"w": (2, 1)}, {}, "from low to high"),
        ({"w": (1, 2), "k": 1}, {}, "no parameter 'k'"),
        ({"w": (0, 2)}, {"period": "2*pi/w"}, "finite"),
        ({"w": (1, 2)}, {"period": "2*pi"}, "does not repeat"),
        ({"w": (1, 2)}, {"follow": "torus"}, "torus"),
    ],
)
def test_refusals(params, options, message):
    with pytest.raises(ValueError, match=message):
        response(DUFFING, params, **options)


def test_the_command():
    settings = command.Settings(equation=CUSP, params={"a": oscjax.Range(-1, 1), "r": 1, "u": 1})
    report = command.report(settings, command.run(settings))
    assert [each["kind"] for each in report.metrics["bifurcations"]] == ["fold", "fold"] and not report.failure
    assert list(report.tables["response"]()) == ["a", "branch", "stable", "amplitude", "period", "min(x)", "max(x)"]
