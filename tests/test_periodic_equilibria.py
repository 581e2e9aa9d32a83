"""Equilibria, which `eigen`, `periodic` and `response` start from."""

import numpy as np
import pytest

from oscjax import ConvergenceError, d
from oscjax.dynamics.equilibria import equilibria, equilibrium
from oscjax.dynamics.systems import dynamical_system, time_problem

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

PENDULUM = "y'' + c*y' + sin(y) = a"


def model_of(equation, **params):
    return dynamical_system(time_problem(equation, params))


def test_a_pendulum_has_two_equilibria_and_a_guess_picks_one():
    model = model_of(PENDULUM, c=0.1, a=0.5)
    assert [found.values[0] for found in equilibria(model, 8)] == pytest.approx([np.pi / 6, 5 * np.pi / 6])
    upright = equilibrium(model, guess=3)
    assert upright.matrix == pytest.approx(np.array([[0, 1], [np.cos(np.pi / 6), -0.1]]))
    assert 0 < upright.uncertainty[0] < 1e-13
    with pytest.raises(ConvergenceError, match="No equilibrium"):
        equilibrium(model_of(PENDULUM, c=0.1, a=1.5))


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e7])
def test_predators_and_prey_in_any_units(unit):
    def equation(x, y, t, p):
        return [d(x, "t")(t) - x(t) * (2 - y(t) / p["u"]), d(y, "t")(t) - y(t) * (x(t) / p["u"] - 3)]

    extinct, alive = equilibria(model_of(equation, u=unit), 8)
    assert not extinct.values.any() and alive.values == pytest.approx([3 * unit, 2 * unit], rel=1e-13)
    assert np.linalg.eigvals(alive.matrix).imag.max() == pytest.approx(np.sqrt(6))


def test_a_driven_equation_has_none():
    with pytest.raises(ValueError, match="depends on t"):
        equilibrium(model_of("y'' + y = cos(t)"))
