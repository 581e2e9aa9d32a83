import jax
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oscjax import oscillators

position = jax.jit(oscillators.position)


def exact(t, omega0, gamma, y0, v0):
    """The matrix exponential, to 40 digits."""
    with mpmath.workdps(40):
        flow = mpmath.expm(mpmath.matrix([[0, 1], [-(mpmath.mpf(omega0) ** 2), -2 * gamma]]) * t)
        return flow[0, 0] * y0 + flow[0, 1] * v0


@given(st.floats(0, 20), st.floats(0, 3), st.floats(-0.1, 5), st.floats(-2, 2), st.floats(-2, 2))
def test_position_is_the_matrix_exponential_for_any_damping(t, omega0, gamma, y0, v0):
    with jax.enable_x64(True):
        found = float(position(t, omega0, gamma, y0, v0))
    assert found == pytest.approx(float(exact(t, omega0, gamma, y0, v0)), rel=1e-11, abs=1e-12)


def test_heavy_damping_neither_overflows_nor_cancels(x64):
    assert float(position(1e4, 1.0, 1e4, 1.0, 0.0)) == pytest.approx(float(exact(1e4, 1.0, 1e4, 1, 0)), rel=1e-12)


@pytest.mark.parametrize("gamma", [0.5, 1 - 1e-9, 1.0, 1 + 1e-9, 3.0])
def test_gradients_hold_through_critical_damping(x64, gamma):
    with mpmath.workdps(40):
        step = mpmath.mpf("1e-12")
        slope = (exact(2, 1, gamma + step, 1, 0.3) - exact(2, 1, gamma - step, 1, 0.3)) / (2 * step)
    assert float(jax.grad(position, 2)(2.0, 1.0, gamma, 1.0, 0.3)) == pytest.approx(float(slope), rel=1e-9)


def test_samples_are_uniform_and_both_forms_agree(x64):
    drawn = oscillators.sample(jax.random.key(1), 5000, omega0=(4e4, 7e4), gamma=(2e3, 8e3), t=(0, 5e-4))
    assert stats.kstest(np.asarray(drawn.omega0), stats.uniform(4e4, 3e4).cdf).pvalue > 0.01
    assert abs(np.corrcoef(drawn.t, drawn.gamma)[0, 1]) < 0.05
    np.testing.assert_allclose(position(drawn.t, drawn.omega0, drawn.gamma, drawn.y0, drawn.v0), drawn.y, atol=1e-13)


def test_times_on_a_grid_include_both_ends():
    times = np.unique(oscillators.sample(jax.random.key(0), 500, t=(0, 1), time_step=0.1).t)
    np.testing.assert_allclose(times, np.linspace(0, 1, 11), atol=1e-6)


@pytest.mark.parametrize(("ranges", "cause"), [({"gamma": (0, 0.2)}, "imaginary"), ({"t": (5, 1)}, "low to high")])
def test_bad_ranges_are_refused(ranges, cause):
    with pytest.raises(ValueError, match=cause):
        oscillators.sample(jax.random.key(0), 5, **ranges)
