import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq

from oscjax import ConvergenceError, Problem, solve
from oscjax.numerics.banded import factor_band, solve_band
from oscjax.solvers.ode.features import pulse_risk


def test_band_factors_solve_a_system_and_its_transpose(x64):
    size, width = 9, 2

    @jax.jit
    def both(rows, right_sides):
        factors = factor_band(rows)
        return solve_band(factors, right_sides), solve_band(factors.transposed(), right_sides)

    offsets = np.subtract.outer(np.arange(size), np.arange(size))
    for seed in range(5):
        random = np.random.default_rng(seed)
        matrices = random.normal(size=(3, size, size, 2)) @ [1, 1j] * (abs(offsets) <= width) + 6 * np.eye(size)
        padded = np.pad(matrices, ((0, 0), (0, 0), (width, width)))
        rows = np.array([padded[:, row, row : row + 2 * width + 1].T for row in range(size)])
        right_sides = random.normal(size=(3, size, 4)) + 0j
        for found, matrix in zip(both(rows, right_sides.swapaxes(0, 1)), (matrices, matrices.mT), strict=True):
            np.testing.assert_allclose(found.swapaxes(0, 1), np.linalg.solve(matrix, right_sides), atol=1e-13)


def test_van_der_pol_reaches_the_published_values():
    solution = solve("y1' = y2; y2' = 1000*(1 - y1^2)*y2 - y1", "y1(0) = 2; y2(0) = 0", {"t": (0, 2000)})
    np.testing.assert_allclose(solution(2000.0), [1.706167732170469, -0.0008928097010248125], rtol=1e-9)


def test_e5_is_followed_past_the_underflow_of_a_species():
    solution = solve(
        "y1' = -A*y1 - B*y1*y3; y2' = A*y1 - M*C*y2*y3; y3' = A*y1 - B*y1*y3 - M*C*y2*y3 + C*y4; y4' = B*y1*y3 - C*y4",
        "y1(0) = 0.00176; y2(0) = 0; y3(0) = 0; y4(0) = 0",
        {"t": (0, 1e13)},
        {"A": 7.89e-10, "B": 1.1e7, "C": 1130, "M": 1e6},
    )
    peaks = abs(solution(np.geomspace(1e-3, 1e13, 500))).max(axis=0)
    assert (abs(solution(1e13) - [0, 8.86765551764212e-23, 8.854814626268838e-23, 0]) < solution.error * peaks).all()
    assert solution(771.149388124026)[0] == pytest.approx(0.001652050371611, rel=1e-9)


def test_a_start_that_is_steeper_than_t_can_resolve():
    solution = solve("c' = 1e50/c", "c(1) = 1e6", {"t": (1, 2)})
    t = 1 + np.append(np.arange(30) * np.finfo(float).eps, np.geomspace(1e-14, 1, 50))
    exact = np.sqrt(1e12 + 2e50 * (t - 1))
    assert abs(solution(t) - exact).max() < solution.error * exact.max()
    with pytest.raises(ConvergenceError, match="Shift the axis"):
        solve("c' = 1e50/c", "c(1) = 1e6", {"t": (1, 2)}, tol=1e-12)


@pytest.mark.parametrize("eps", [1e-10, 1e-14])
def test_a_thin_layer_is_no_free_mode(eps):
    solution = solve("eps*y'' + y' = 0", "y(0) = 1; y(1) = 2", {"x": (0, 1)}, {"eps": eps})
    x = np.geomspace(eps / 100, 1, 100)
    np.testing.assert_allclose(solution(x), 2 - np.exp(-x / eps), rtol=1e-9)


def test_a_high_index_is_named():
    equation = "x'' = -T*x; y'' = -T*y - 1; x^2 + y^2 = 1"
    with pytest.raises(ConvergenceError, match="index above 1: equation 3"):
        solve(Problem(equation, "x(0) = 1; x'(0) = 0; y(0) = 0; y'(0) = 0", {"t": (0, 10)}, unknowns=["x", "y", "T"]))


def test_a_pulse_midway_between_two_points_is_a_risk():
    assert pulse_risk(np.array([-50.0, 50.0])) > 1 > pulse_risk(np.array([50.0, 150.0]))


def test_a_source_that_saturates_at_a_pole():
    solution = solve("y' = tanh(w^8*exp(t)/t^8)", "y(0) = 0", {"t": (0, 1)}, {"w": 0.1})
    area, _ = quad(lambda t: np.tanh(1e-8 * np.exp(t) / t**8), 0, 1, points=[0.1], epsabs=1e-13)
    assert solution(1.0) == pytest.approx(area, rel=1e-8)


@pytest.mark.parametrize("end", [0.42, 0.5, 1.0])
def test_a_boundary_value_problem_that_jumps_at_a_level(end):
    solution = solve("y'' = where(y > 0.3, 1, -2)", "y(0) = 0; y(1) = b", {"x": (0, 1)}, {"b": end})
    place = brentq(lambda s: 0.3 + (0.3 / s - s) * (1 - s) + (1 - s) ** 2 / 2 - end, 0.01, 0.999, xtol=1e-15)
    slope = 0.3 / place - place
    x = np.linspace(0, 1, 50) - place
    exact = 0.3 + slope * x + np.where(x > 0, 0.5, -1) * x**2
    np.testing.assert_allclose(solution(x + place), exact, atol=1e-10)
