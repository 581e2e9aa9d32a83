"""Solutions that rest at the zero of a root, and pulses at a pole."""

import jax
import numpy as np
import pytest
from scipy import integrate

from oscjax import ConvergenceError, solve


@pytest.mark.parametrize(
    ("equation", "conditions"),
    [
        ("y' = y^0.9", "y(0) = 0"),
        ("y' = 1e-30*(y - 1)^0.99", "y(0) = 1"),
        ("y' = -(y^2)^(1/3)", "y(0) = 0"),
        ("y' = -y^0.9", "y(0.001) = 0"),
        ("x' = 1; y'' = x*y^0.9", "x(0) = 0; y(0) = 0; y'(0) = 0"),
        ("y' = where(t > 0.0005, y^0.9, 0)", "y(0) = 0"),
    ],
)
def test_rest_that_can_be_left_is_refused(equation, conditions):
    with pytest.raises(ConvergenceError, match="do not fix one solution"):
        solve(equation, conditions, {"t": (0, 0.001)})


@pytest.mark.parametrize(
    ("equation", "conditions"),
    [("y' = -y^0.9", "y(0) = 0"), ("y' = y + y^1.5", "y(0) = 0"), ("y' = sqrt(y + 1) - 1", "y(0) = 0")],
)
def test_rest_that_cannot_be_left_is_solved(equation, conditions):
    assert solve(equation, conditions, {"t": (0, 1)})(1.0) == 0


def test_a_conserved_sum_beside_a_resting_unknown_is_no_growth():
    reaction = "a' = k*b - sqrt(a); b' = sqrt(a) - k*b - 0.3*b*c; c' = -c*a"
    for k in np.linspace(0.3, 3, 10):
        solution = solve(reaction, "a(0) = 1; b(0) = 0.7; c(0) = 0", {"t": (0, 1)}, {"k": k})
        assert solution(1.0).sum() == pytest.approx(1.7)


def test_a_traced_solve_tells_the_two_apart(x64):
    solutions = jax.vmap(lambda k: solve("y' = k*(y^2)^(1/3)*sign(y)", "y(0) = 0", {"t": (0, 1)}, {"k": k}))(
        np.array([1.0, -1.0])
    )
    assert solutions.converged.tolist() == [False, True]


@pytest.mark.parametrize(
    ("pulse", "shape"),
    [
        ("tanh((w/(t - c))^8)", lambda x: np.tanh(x**-8)),
        ("1 - 1/(1 + w^8*(t - c)^-8)", lambda x: 1 / (1 + x**8)),
        ("tanh((w*exp(t - c)/(t - c))^8)", lambda x: np.tanh(x**-8)),
    ],
)
def test_a_pulse_at_a_pole_is_not_stepped_over(pulse, shape):
    area = 2 * integrate.quad(shape, 0, np.inf, epsabs=1e-12)[0]
    for centre in (0.0, 0.37):
        solution = solve(f"y' = 1e5*({pulse})", "y(-1) = 1", {"t": (-1, 1.3)}, {"w": 1e-5, "c": centre})
        assert solution(1.3) == pytest.approx(1 + area, rel=1e-8)


def test_a_traced_solution_has_a_derivative(x64):
    def final_slope(k):
        return solve("y' = k*y", "y(0) = 1", {"t": (0, 1)}, {"k": k}).derivative()(1.0)

    assert jax.jit(final_slope)(2.0) == pytest.approx(2 * np.exp(2), rel=1e-7)
