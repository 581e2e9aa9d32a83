"""The parts of the initial-value solver, each on its own: tables, step, error norm, controller and events."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial import Polynomial, chebyshev

from oscjax import Problem
from oscjax.equations.analysis.forms import form_of
from oscjax.equations.analysis.system import system_of
from oscjax.solvers.ivp import controller, events
from oscjax.solvers.ivp.error_norm import error_ratio
from oscjax.solvers.ivp.sliding import equation_in_modes
from oscjax.solvers.ivp.stability import growth_exponent
from oscjax.solvers.ivp.step import DenseOutput, Step
from oscjax.solvers.ode.collocation import END, gauss_rule, radau_rule
from oscjax.solvers.ode.features import first_hidden_root
from oscjax.solvers.ode.residuals import linearize_at
from oscjax.solvers.ode.solution import relative_errors


def system(equation, conditions):
    return system_of(form_of(Problem(equation, conditions, {"t": (0, 1)})))


def step(**fields):
    """A step from 0 to 1 that no collocation has touched."""
    defaults = {"start": 0.0, "end": 1.0, "order": 4, "solved": np.True_, "laboured": False, "overreach": 0.0}
    return Step(**dict.fromkeys(Step._fields) | defaults | {"end_jet": np.ones((2, 1))} | fields)


def linear_step(rule, rate, h):
    """One step of y' = rate*y from y = 1."""
    to_jets = rule.to_jets(np.float64(h))
    residuals = to_jets[: rule.count, 0] - rate * to_jets[: rule.count, 1]
    nodal = np.linalg.solve(residuals[:, :-1], -residuals[:, -1])
    return to_jets[END, 1] @ np.append(nodal, 1)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(("rule_of", "lost"), [(gauss_rule, 0), (radau_rule, 1)])
def test_the_order_at_the_end_of_a_step(rule_of, lost, count):
    coarse, fine = (abs(linear_step(rule_of(count, 1), 1.0, 1 / n) ** n - np.e) for n in (4, 8))
    assert np.log2(coarse / fine) == pytest.approx(2 * count - lost, abs=0.15)


def test_radau_damps_a_stiff_mode_and_gauss_does_not():
    assert abs(linear_step(radau_rule(16, 1), -1e9, 1.0)) < 1e-6
    assert abs(linear_step(gauss_rule(16, 1), -1e9, 1.0)) == pytest.approx(1, abs=1e-5)


@hypothesis.given(
    rule_of=st.sampled_from([gauss_rule, radau_rule]),
    count=st.sampled_from([6, 9, 16]),
    order=st.integers(1, 4),
    h=st.sampled_from([-2.0, 0.01, 1.0]),
    seed=st.integers(0, 100),
)
def test_a_rule_is_exact_for_polynomials_of_its_degree(rule_of, count, order, h, seed):
    rule = rule_of(count, order)
    exact = Polynomial(np.random.default_rng(seed).normal(size=count + order), domain=[0, h], window=[0, 1])
    jets = np.stack([exact.deriv(order - row)(h * rule.points) for row in range(order + 1)], axis=1)
    data = np.append(jets[:count, 0], jets[-2, 1:])
    sizes = abs(jets[:, 0]).max() * abs(h) ** np.arange(order + 1)
    assert (abs(rule.to_jets(np.float64(h)) @ data - jets) < 1e-13 * (sizes + abs(jets).max(axis=0))).all()

    series = rule.coefficients((order,), np.array([h]), data[None, :, None])[0, :, 0]
    np.testing.assert_allclose(chebyshev.chebval(2 * rule.points - 1, series), jets[:, -1], atol=1e-12 * sizes[-1])


def test_the_defect_of_gauss_collocation_leaves_nothing_at_the_end():
    rule = gauss_rule(8, 1)
    node_polynomial = np.prod(rule.check_points[:, None] - rule.points[: rule.count], axis=1)
    assert abs(rule.projection @ node_polynomial).max() < 1e-10 * abs(node_polynomial).max()


def test_the_jacobian_by_the_jet(x64):
    equation = equation_in_modes(system("y'' + y*y'^2 = t", "y(0) = 0; y'(0) = 0"), np.zeros((1, 0)))
    jet = np.array([[1.0], [2.0], [3.0]])
    evaluated, jacobian = jax.jit(lambda jet: linearize_at(equation, 5.0, 0.25, jet, jet))(jet)
    assert evaluated.residual.tolist() == [1 + 3 * 2**2 - 5.25]
    assert jacobian.ravel().tolist() == [1, 2 * 3 * 2, 2**2]


def test_growth_is_seen_whatever_the_units_and_decay_is_not(x64):
    exponent = jax.jit(growth_exponent)
    assert exponent(np.array([[[0, 400e6], [1e-6, 0]]])) == pytest.approx(20 - np.log(2), abs=0.1)  # y'' = 400 y
    assert exponent(np.array([[[-1e6, -1], [1, 0]]])) < 1


def test_the_error_norm_measures_each_unknown_by_its_own_size(x64):
    pair = system("x' = -x; y' = -y", "x(0) = 1; y(0) = 1")
    trial = step(magnitudes=np.array([[1, 1], [1, 1e-12]]), local_errors=np.array([[5, 5], [1e-10, 1e-18]]))
    control = controller.StepControl(end=1.0, tol=1e-9, slack=0.0, min_step=0.0)
    assert error_ratio(pair, control, trial, None) == pytest.approx(1000)
    assert error_ratio(pair, control._replace(slack=1e-6), trial, None) == pytest.approx(0.1)


def test_the_controller_aims_just_below_the_tolerance(x64):
    control = controller.step_control(10.0, 10.0, 1e-8, careful=False)
    for ratio in (0.05, 0.9, 1.1, 30.0):
        verdict = controller.judge(control, step(), ratio)
        assert verdict.accepted == (ratio < 1)
        assert 0.5 < ratio * verdict.next_size**4 < 1
    assert controller.judge(control, step(laboured=True), 1e-9).next_size == 1
    assert not controller.judge(control, step(overreach=2.0), 1e-9).accepted
    assert controller.judge(control._replace(min_step=1.0), step(), 30.0).forced


def test_an_event_is_located_on_any_dense_output(x64):
    switched = system("y' = where(y > 0.3, 1, 2)", "y(0) = 0")
    series = np.zeros((3, 2, 2))
    series[:, 1, 0] = [3 / 8, 1 / 2, 1 / 8]  # y = t^2 from 0 to 1.
    dense = DenseOutput(0.0, 1.0, series, np.linspace(0, 1, 20, endpoint=False))
    trial = step(magnitudes=np.ones((2, 2)))
    event = jax.jit(lambda modes: events.first_event(switched, modes, trial, dense, True))(jnp.zeros((2, 1)))
    assert event.found and not event.at_end and event.modes.tolist() == [[1], [1]]
    assert event.t == pytest.approx(np.sqrt(0.3), rel=1e-14)


def test_a_graze_between_samples_is_suspected():
    points = np.linspace(0, 1, 6)
    usable = np.ones(6, bool)
    assert first_hidden_root(points, (points - 0.52) ** 2 - 1e-9, usable) == pytest.approx(0.52)
    assert first_hidden_root(points, (points - 0.52) ** 2 + 1, usable) == 1


def test_an_unknown_lost_in_its_error_is_measured_against_the_others():
    errors = np.array([[1e-12, 1e-17]])
    sizes = np.array([[2.0, 1e-17]])
    assert relative_errors(errors, sizes) == pytest.approx(5e-13, rel=1e-2)
    assert relative_errors(errors, sizes, may_vanish=False) == pytest.approx(1)
    assert relative_errors(errors, np.array([[2.0, np.nan]])) == np.inf
