"""The parts of the solver for boundary-value problems, against closed forms and differences."""

import functools

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest

from oscjax import Problem
from oscjax.equations.analysis.forms import form_of
from oscjax.equations.analysis.system import system_of
from oscjax.solvers.bvp.condensation import condense
from oscjax.solvers.bvp.evaluation import BvpResiduals, evaluate
from oscjax.solvers.bvp.initial_guess import starting_splines
from oscjax.solvers.bvp.local_errors import solution_errors
from oscjax.solvers.bvp.local_modes import local_exponents
from oscjax.solvers.bvp.newton import solve_on_mesh
from oscjax.solvers.bvp.problem import boundary_problem
from oscjax.solvers.bvp.refinement import solve_adaptively
from oscjax.solvers.bvp.sensitivities import Differentiation, sensitivity_error_ratios
from oscjax.solvers.bvp.sparse import SparseBlock, factor_sparse
from oscjax.solvers.bvp.spline import Spline, prolong
from oscjax.solvers.bvp.switches import missing_switch_edges
from oscjax.solvers.ode.collocation import START, gauss_rule

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]  # As in solve.


def bvp(equation, conditions, **params):
    form = form_of(Problem(equation, conditions, {"t": (0, 1)}, params))
    return boundary_problem(form, system_of(form), (0.0, 1.0))


def wave(k):
    """Its solution is sin(kt) / sin(k)."""
    return bvp("y'' + k^2*y = 0", "y(0) = 0; y(1) = 1", k=k)


def coupled():
    return bvp("x'' = x*y + t; y' = sin(x') - y", "x(0) = 1; x(1) + y(0.5)^2 = 2; y(0) = y(1)")


def zero_spline(nodes, intervals):
    return Spline(gauss_rule(nodes, 2), np.linspace(0, 1, intervals + 1), np.zeros((intervals, nodes + 2, 1)))


def random_spline(seed):
    data = np.random.default_rng(seed).normal(size=(3, 5 + 2, 2))
    data[:, -1, 1] = 0  # The second unknown is of first order, so its state has one entry.
    return Spline(gauss_rule(5, 2), np.array([0, 0.2, 0.5, 1]), data)


@pytest.mark.parametrize("nodes", [2, 3])
def test_the_values_at_the_edges_converge_at_twice_the_number_of_nodes(nodes):
    def error(intervals):
        spline = solve_on_mesh(wave(2), zero_spline(nodes, intervals)).spline
        values = evaluate(wave(2), spline).jets[:, START, 2, 0]
        return abs(values - np.sin(2 * spline.edges[:-1]) / np.sin(2)).max()

    assert np.log2(error(8) / error(16)) == pytest.approx(2 * nodes, abs=0.1)


@hypothesis.given(st.integers(0, 1000))
def test_the_condensed_jacobian_inverts_a_difference_of_residuals(seed):
    spline = random_spline(seed)
    change = random_spline(seed + 1).data
    ahead, behind = (evaluate(coupled(), spline.plus(step * change)).residuals for step in (1e-6, -1e-6))
    slopes = BvpResiduals(*((a - b) / 2e-6 for a, b in zip(ahead, behind, strict=True)))
    np.testing.assert_allclose(condense(evaluate(coupled(), spline)).correction(slopes), -change, atol=1e-5)


@hypothesis.given(st.integers(0, 1000), st.floats(0.01, 0.19))
def test_prolongation_keeps_the_functions(seed, cut):
    spline = random_spline(seed)
    finer = prolong(spline, gauss_rule(8, 2), np.union1d(spline.edges, [cut]))
    first = np.array([0])
    fractions = np.array([[0.1, 0.7]])
    np.testing.assert_allclose(
        finer.jets_at(first, fractions), spline.jets_at(first, fractions * cut / 0.2), atol=1e-11
    )


def test_the_local_errors_are_of_the_size_of_the_true_error():
    spline, jacobian = solve_on_mesh(wave(8), zero_spline(6, 6))
    at = evaluate(wave(8), spline)
    t = spline.edges[:-1, None] + spline.widths[:, None] * spline.rule.points
    true_error = abs(at.jets[:, :, 2, 0] - np.sin(8 * t) / np.sin(8)).max()
    assert 0.5 < solution_errors(jacobian, at)[:, 2, 0].max() / true_error < 30


def test_the_exponents_of_a_wave_are_its_radians_in_an_interval():
    exponents = local_exponents(evaluate(wave(12), zero_spline(6, 4)))
    np.testing.assert_allclose(abs(exponents.imag), 3)
    np.testing.assert_allclose(exponents.real, 0, atol=1e-12)


@hypothesis.given(st.floats(0.26, 0.49))
def test_a_switch_is_found_to_the_float_and_only_once(place):
    problem = bvp("y'' = where(t >= s, 1, 0)", "y(0) = 0; y(1) = 0", s=place)
    spline = zero_spline(6, 4)
    assert missing_switch_edges(evaluate(problem, spline))[0] == place
    with_edge = prolong(spline, spline.rule, np.union1d(spline.edges, [place]))
    assert not len(missing_switch_edges(evaluate(problem, with_edge)))


def test_the_first_start_of_a_nonlinear_problem_is_the_line_through_its_conditions():
    problem = bvp("y'' = y^2", "y(0) = 1; y(1) + y'(1) = 7")
    start = next(starting_splines(problem, None, 100))
    np.testing.assert_allclose(evaluate(problem, start).jets[:, START, 2, 0], 1 + 3 * start.edges[:-1])


def test_a_singular_system_gives_the_shortest_solution_and_knows_when_there_is_none():
    ones = SparseBlock(np.array([[0], [1]]), np.array([0, 1]), 1.0)
    factors = factor_sparse([ones], np.ones(2))
    assert factors.is_singular
    np.testing.assert_allclose(factors.solve(np.array([[2.0], [2.0]])), 1, rtol=1e-5)
    assert factors.is_consistent(np.array([[2.0], [2.0]]))
    assert not factors.is_consistent(np.array([[2.0], [3.0]]))


def refined_for_derivatives(problem, order):
    """The solution on a mesh that resolves its derivatives by the problem's parameters."""
    problem = jax.tree.map(np.asarray, problem)
    leaves = tuple(index for index, leaf in enumerate(jax.tree.leaves(problem)) if leaf.shape == ())
    differentiation = Differentiation(leaves, order)
    ratios = functools.partial(sensitivity_error_ratios, differentiation=differentiation, tolerance=1e-9)
    adapted = solve_adaptively(problem, zero_spline(20, 4), ratios, 100)
    assert adapted.is_resolved
    return adapted.root.spline


def test_a_force_that_only_a_mixed_second_derivative_feels_refines_the_mesh_for_it():
    problem = bvp("y'' = a*y*sin(300*t)", "y(0) = b; y(1) = b", a=0, b=0)
    assert len(refined_for_derivatives(problem, 1).widths) == 4
    assert 300 * refined_for_derivatives(problem, 2).widths.max() < 20  # At most a radian for each node.
