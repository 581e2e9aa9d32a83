"""The parts of the PDE solver, each against its textbook property."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import pade
from scipy.special import factorial

import oscjax
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.anderson import anderson
from oscjax.solvers.pde.budget import Breakdown, Budget
from oscjax.solvers.pde.collocation import CollocationSystem
from oscjax.solvers.pde.fast_diagonalization import fast_diagonalization_inverse
from oscjax.solvers.pde.grid import TensorGrid
from oscjax.solvers.pde.mesh import fixed_mesh
from oscjax.solvers.pde.radau import radau_tables
from oscjax.solvers.pde.sparse_lu import sparse_lu_inverse
from oscjax.solvers.pde.validation import box_problem

SQUARE = {"x": (0, 1), "y": (0, 1)}
ROBIN = "u(0,y) = 0; u_x(1,y) + 2*u(1,y) = 0; u_y(x,0) = 0; u(x,1) = 0"


def system_of(equation, conditions, domain):
    with jax.enable_x64(True):
        problem = box_problem(oscjax.Problem(equation, conditions, domain))
    return CollocationSystem(TensorGrid(problem, (fixed_mesh([0, 0.1, 0.4, 1]), fixed_mesh([0, 0.7, 1])), 5))


@given(st.integers(0, 1000), st.integers(2, 8))
def test_anderson_solves_n_linear_equations_in_about_n_iterations_where_plain_iteration_diverges(seed, size):
    rng = np.random.default_rng(seed)
    matrix = 4 * np.eye(size) + rng.uniform(-1, 1, (size, size)) / size
    right = rng.normal(size=size)
    found = anderson(
        lambda x: matrix @ x - right, np.zeros(size), np.ones_like, target=1e-10, acceptable=1e-10, max_iterations=50
    )
    np.testing.assert_allclose(found.value, np.linalg.solve(matrix, right), atol=1e-9)
    assert found.iterations <= size + 4


def test_anderson_finds_a_nonlinear_fixed_point_and_reports_when_there_is_none():
    options = {"target": 1e-14, "acceptable": 1e-12, "max_iterations": 40}
    found = anderson(lambda x: x - np.cos(x), np.zeros(1), np.ones_like, **options)
    assert found.value[0] == pytest.approx(0.7390851332151607, abs=1e-13)
    assert anderson(lambda x: 1 + x**2, np.zeros(1), np.ones_like, **options).error >= 1


def test_two_radau_stages_are_the_textbook_tableau():
    tables = radau_tables(2)
    np.testing.assert_allclose(tables.fractions, [1 / 3, 1])
    np.testing.assert_allclose(np.linalg.inv(tables.differentiation.T), [[5 / 12, -1 / 12], [3 / 4, 1 / 4]])


@pytest.mark.parametrize("stages", [2, 4, 6])
@pytest.mark.parametrize("rate", [-0.5, -30.0, 2.0])
def test_a_radau_step_in_the_eigenbasis_is_the_subdiagonal_pade_approximant(stages, rate):
    tables = radau_tables(stages)
    amplitudes = np.full(stages, rate) @ tables.to_eigenbasis / (tables.eigenvalues - rate)
    increments = (amplitudes @ tables.from_eigenbasis).real
    numerator, denominator = pade(1 / factorial(np.arange(2 * stages)), stages)
    assert 1 + increments[-1] == pytest.approx(numerator(rate) / denominator(rate), abs=1e-7)


def test_radau_series_pass_through_the_stages():
    tables = radau_tables(8)
    increments = np.sin(3 * tables.fractions)
    for matrix in (tables.to_series, tables.to_algebraic_series):
        values = np.polynomial.chebyshev.chebval(2 * tables.fractions - 1, increments @ matrix)
        np.testing.assert_allclose(values, increments, atol=1e-13)


@pytest.mark.parametrize(
    ("equation", "conditions", "domain", "shifts"),
    [
        ("(1 + x)*u_xx + u_x + exp(y)*u_yy - 3*u = 0", ROBIN, SQUARE, [0.0]),
        ("u_xx + u_yy/(1 + x)^2 = 0", "u(0,y) = 0; u(1,y) = 0; u(x,0) = u(x,1)", SQUARE, [0.0]),
        ("u_t = u_xx + 2*u_yy", ROBIN.replace(")", ",t)") + "; u(x,y,0) = 0", SQUARE | {"t": (0, 1)}, [3 + 4j, 9 + 1j]),
    ],
)
def test_fast_diagonalization_equals_sparse_lu_for_a_separable_operator(x64, equation, conditions, domain, shifts):
    system = system_of(equation, conditions, domain)
    shifts = np.array(shifts)
    zero = np.zeros((system.grid.size, 1))
    jacobian = system.jacobian([zero, zero], np.zeros(1))
    rows = np.random.default_rng(0).normal(size=(system.grid.size, len(shifts))).astype(shifts.dtype)
    direct = sparse_lu_inverse(system, jacobian, shifts, np.ones(1), Budget())(rows)
    fast = fast_diagonalization_inverse(system, jacobian, shifts, Budget())(rows)
    np.testing.assert_allclose(fast, direct, atol=1e-9 * np.abs(direct).max())
    for part in (np.real, np.imag):
        again = system.jacobian_product(jacobian, [part(direct), part(direct * shifts)])
        np.testing.assert_allclose(again, part(rows), atol=1e-8)


def test_the_work_of_a_factorisation_does_not_depend_on_earlier_problems(x64):
    system = system_of("u_xx + u_yy = 0", ROBIN, SQUARE)
    jacobian = system.jacobian([np.zeros((system.grid.size, 1))])
    budgets = [Budget(), Budget()]
    for budget in (*budgets, budgets[1]):
        fast_diagonalization_inverse(system, jacobian, np.zeros(1), budget)
    assert budgets[0].spent == budgets[1].spent > 0
    with pytest.raises(Breakdown, match="limit on work"):
        fast_diagonalization_inverse(system, jacobian, np.zeros(1), Budget(budgets[0].spent / 2))


def test_the_jacobian_agrees_with_central_differences(x64):
    system = system_of("u_xx + sin(u)*u_yy + u_x*u_xy = x", ROBIN.replace("2*u(1,y)", "u(1,y)^4"), SQUARE)
    point, direction = 0.1 * np.random.default_rng(0).normal(size=(2, system.grid.size, 1))
    differences = (system.residuals([point + 1e-6 * direction]) - system.residuals([point - 1e-6 * direction])) / 2e-6
    product = system.jacobian_product(system.jacobian([point]), [direction])
    np.testing.assert_allclose(product, differences, atol=1e-8 * np.abs(product).max())


@given(st.lists(st.floats(0.01, 0.99), max_size=4), st.lists(st.floats(0.01, 0.99), max_size=4))
def test_projection_keeps_a_polynomial_and_its_continuity(old_breaks, new_breaks):
    old, new = (fixed_mesh(np.round([0, *breaks, 1], 2)) for breaks in (old_breaks, new_breaks))
    nodes = operators.interpolation_nodes(6)
    coefficients = operators.interpolation(old, nodes) @ (old.mapped(nodes) ** 5)
    projected = operators.projection(old, 6, new, 8) @ coefficients
    x = np.linspace(0, 1, 11)
    np.testing.assert_allclose(operators.evaluation_at(new, 8, x, order=1) @ projected, 5 * x**4, atol=1e-9)
    np.testing.assert_allclose(operators.continuity_rows(new, 8, 2, False) @ projected, 0, atol=1e-11)
