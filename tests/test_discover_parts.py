"""The steps, the regression and the subset search of `discover`, each against a slower way to the same answer."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from oscjax.inverse.discovery.criterion import Criterion
from oscjax.inverse.discovery.grid import grid_of
from oscjax.inverse.discovery.library import candidate_count, constant_names, library_of
from oscjax.inverse.discovery.noise import noise_deviations
from oscjax.inverse.discovery.steps import Equation, defects_by_candidates, step_jacobian, steps_along
from oscjax.inverse.discovery.subsets import Subsets
from oscjax.inverse.measured_data import measured_data


def grid_at(t, library):
    return grid_of(measured_data(t, np.cos(t), None, False, ["y"]), library.entries, [{}], "t")


def test_a_step_is_of_order_six():
    library = library_of({"y": 1}, (), "t", ["1", "y^2"])
    defects = []
    for length in (0.1, 0.05):
        t = 0.3 + length * np.arange(8)
        steps = steps_along(Equation(library, (0, 1), np.ones(2)), grid_at(t, library), np.tan(t)[:, None])
        defects.append(abs(steps.defects[0, 0]))
    assert np.log2(defects[0] / defects[1]) == pytest.approx(7, abs=0.5)


@given(st.integers(0, 1000))
def test_the_steps_derivatives_are_those_of_differences(seed):
    rng = np.random.default_rng(seed)
    library = library_of({"y": 2}, (), "t", ["sin(y)", "y^2*y'", "sign(y')", "t*y"])
    grid = grid_at(np.cumsum(rng.uniform(0.05, 0.2, 8)), library)
    equation = Equation(library, (0, 1, 2, 3), rng.normal(size=4))
    x, move, change = rng.normal(size=(8, 2)), rng.normal(size=(8, 2)), rng.normal(size=4)

    def defects(distance):
        moved = equation._replace(coefficients=equation.coefficients + distance * change)
        return steps_along(moved, grid, x + distance * move).defects

    steps = steps_along(equation, grid, x)
    jacobian = step_jacobian(equation, grid, steps, np.ones(2))
    predicted = np.tensordot(change, defects_by_candidates(library, grid, steps, jacobian, range(4)), axes=1)
    predicted += (jacobian.by_start @ move[:-1, :, None] + jacobian.by_end @ move[1:, :, None])[..., 0]
    assert_allclose(predicted, (defects(1e-6) - defects(-1e-6)) / 2e-6, atol=1e-5)


@given(st.integers(0, 1000))
def test_the_beam_finds_the_best_of_all_subsets(seed):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(7, 30)) + 2 * rng.normal(size=30)
    target = (rng.normal(size=7) * (rng.random(7) < 0.5)) @ columns + rng.normal(size=30)
    prices = rng.uniform(3, 8, 7)

    def score(support):
        chosen = columns[list(support)].T
        left = target - chosen @ np.linalg.lstsq(chosen, target)[0]
        return left @ left + prices[list(support)].sum()

    best = min((own for size in range(8) for own in itertools.combinations(range(7), size)), key=score)
    found = Subsets(np.vstack([target, columns]), Criterion(1.0, prices), 1).promising(())
    assert next(iter(found.items())) == (best, pytest.approx(score(best)))


@pytest.mark.parametrize(("constant", "proportional"), [(0.1, 0), (0.02, 0.05)])
def test_the_noises_two_parts_are_recovered(constant, proportional):
    t = np.linspace(0, 30, 2000)
    fitted = 5 * np.cos(t)
    deviations = np.hypot(constant, proportional * fitted)
    residuals = deviations * np.random.default_rng(0).normal(size=len(t))
    observations = grid_at(t, library_of({"y": 1}, (), "t", None)).observations
    assert_allclose(noise_deviations(observations, fitted, residuals), deviations, rtol=0.3)


@pytest.mark.parametrize(("orders", "inputs", "count"), [({"y": 2}, (), 13), ({"x": 1, "y": 1}, ("u",), 40)])
def test_the_default_candidates(orders, inputs, count):
    assert library_of(orders, inputs, "t", None).size == candidate_count(orders, inputs, None) == count


@pytest.mark.parametrize("count", [3, 30])
def test_constants_avoid_the_users_names(count):
    assert len(set(constant_names(count, ["a", "c1"])) - {"a", "c1"}) == count
