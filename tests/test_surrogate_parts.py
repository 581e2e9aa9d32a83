"""The parts of a surrogate, against closed forms and NumPy."""

import jax
import numpy as np
import pytest
from numpy.polynomial import Legendre

from oscjax.surrogates import controller, trial
from oscjax.surrogates.evolution import forward_selection
from oscjax.surrogates.family import family_of
from oscjax.surrogates.jumps import jump_times

pytestmark = pytest.mark.usefixtures("x64")


def test_the_trial_solution_starts_at_its_state_and_has_the_series_as_highest_derivative():
    length, fractions = -0.7, np.linspace(0, 1, 5)
    coefficients = np.random.default_rng(0).normal(size=2 + trial.TERMS)
    second = Legendre(coefficients[2:], domain=[0, length])
    exact = second.integ(2, k=[coefficients[1], coefficients[0]], lbnd=0)

    jets = np.asarray(jax.jit(trial.jet_matrices, static_argnums=0)((2,), length, fractions)) @ coefficients
    expected = [exact.deriv(order)(length * fractions) for order in (2, 1, 0)]
    np.testing.assert_allclose(jets[:, :, 0].T, expected, atol=1e-11)
    columns = np.tile(coefficients[:, None], 5)
    values = jax.jit(trial.values, static_argnums=0)((2,), np.full(5, length), fractions, columns)
    np.testing.assert_allclose(values[0], expected[2], atol=1e-11)


def test_forward_selection_finds_the_columns_of_a_sparse_sum_and_factors_their_gram_matrix():
    columns = np.random.default_rng(0).normal(size=(200, 30))
    target = columns[:, [17, 4, 23]] @ [[5.0], [-3.0], [1.0]]
    gram = columns.T @ columns
    chosen, factor = map(np.asarray, jax.jit(forward_selection, static_argnums=2)(gram, columns.T @ target, 4, 1))
    assert chosen.tolist() == [0, 17, 4, 23]
    np.testing.assert_allclose(np.triu(factor).T @ np.triu(factor), gram[np.ix_(chosen, chosen)], atol=1e-10)


def test_only_jumps_that_all_members_share_end_a_window():
    equation = "y' = heaviside(t - 1.25) + heaviside(t - a)"
    _, _, family = family_of(equation, "y(0) = y0", {"t": (0, 4)}, {"y0": (0, 1), "a": (2, 3)})
    assert family.used_params == (1,)
    assert jump_times(family, 0.0, 4.0) == pytest.approx([1.25], abs=1e-12)


def test_the_controller_grows_accurate_windows_and_shrinks_failed_ones():
    accurate = controller.Assessment(network_error=1e-8, truncation_error=1e-9, allowed_error=1e-5, phase=3, share=0.1)
    assert controller.is_accepted(accurate) and controller.growth_factor(accurate) > 1
    rejected = [accurate._replace(network_error=error) for error in (2e-5, 1e-2, np.nan)]
    assert not any(map(controller.is_accepted, rejected))
    near, far, failed = map(controller.shrink_factor, rejected)
    assert 1 > near > far > failed > 0
