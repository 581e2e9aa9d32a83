"""`method="pinn"` with no recipe, against closed forms."""

import jax
import numpy as np
import pytest
from scipy.special import ellipj, ellipk, erf

import oscjax
from oscjax.pinn import accuracy


def relative_error(found, exact):
    return abs(found - exact).max() / abs(exact).max()


def pendulum(t):
    """y'' + 9 sin y = 0 from rest at y = 2."""
    m = np.sin(1) ** 2
    return 2 * np.arcsin(np.sqrt(m) * ellipj(ellipk(m) - 3 * t, m)[0])


@pytest.fixture(scope="module")
def swing():
    problem = oscjax.Problem("y'' + k*sin(y) = 0", "y(0) = 2; y'(0) = 0", {"t": (-4, 12)}, {"k": 9})
    return problem, oscjax.solve(problem, method="pinn", tol=1e-8, reference=pendulum)


def test_a_pendulum_meets_its_tolerance_both_ways_in_time_and_knows_its_error(swing):
    _, found = swing
    t = np.linspace(-4, 12, 2001)
    true = relative_error(found(t), pendulum(t))
    assert found.converged
    assert found.windows > 4
    assert found.error / 4 < true <= found.error <= 1e-8
    assert np.nanmin(found.history["error"]) <= true
    assert np.all(np.diff(found.history["step"]) > 0)


def test_new_numbers_compile_no_training(swing, compilations):
    problem, _ = swing
    with compilations() as seen:
        found = oscjax.solve(problem, params={"k": 4}, method="pinn", seed=3)
    assert set(seen) <= {"jit(_residual)"}  # The figure's residual depends on the number of windows.
    t = np.linspace(-4, 12, 201)
    assert relative_error(found(t), pendulum(2 * t / 3)) < 1e-4


def test_windows_are_saved_drawn_traced_and_not_extrapolated(swing, tmp_path):
    _, found = swing
    oscjax.save(tmp_path / "swing.oscjax", found)
    again = oscjax.load(tmp_path / "swing.oscjax")
    t = np.linspace(-4, 12, 101)
    np.testing.assert_array_equal(again(t), found(t))
    np.testing.assert_allclose(jax.jit(lambda t: again(t))(t), pendulum(t), atol=1e-3)
    drawn_at, deviation = again.plot().axes[1].lines[0].get_data()
    np.testing.assert_allclose(deviation, found(drawn_at) - pendulum(drawn_at), atol=1e-14)
    with pytest.raises(ValueError, match="wider domain"):
        found(13.0, extrapolate=True)


def test_a_pulse_between_all_points_is_not_missed():
    found = oscjax.solve("y' = exp(-((t - 37)/0.01)^2)/0.01", "y(0) = 1", {"t": (0, 100)}, method="pinn", tol=1e-7)
    t = np.array([20, 36.99, 37.004, 100])
    np.testing.assert_allclose(found(t), 1 + np.sqrt(np.pi) / 2 * (1 + erf((t - 37) / 0.01)), rtol=1e-7)


@pytest.mark.parametrize(("centre", "width"), [(50, 0.003), (50.001, 0.003), (37, 0.02), (23.3, 0.1)])
def test_a_pulse_moves_a_solution_from_rest_wherever_it_lies(centre, width):
    pulse = {"c": centre, "w": width}
    found = oscjax.solve("y' = exp(-((t - c)/w)^2)/w", "y(0) = 0", {"t": (0, 100)}, pulse, method="pinn", tol=1e-7)
    t = np.array([10, centre - width, centre + width / 2, 100])
    np.testing.assert_allclose(found(t), np.sqrt(np.pi) / 2 * (1 + erf((t - centre) / width)), atol=2e-7)


def test_a_smooth_curve_that_the_solution_leaves_is_not_taken_for_it():
    leaving = ("y' = 10*(y - sin(t)) + cos(t)", "y(0) = 1e-9", {"t": (0, 4)})  # The solution is sin t + 1e-9 exp(10 t).
    sol = oscjax.solve(*leaving, method="pinn", throw=False)
    assert abs(sol(4.0) / (np.sin(4) + 1e-9 * np.exp(40)) - 1) < 10 * sol.error


def test_a_solution_that_blows_up_is_refused_with_its_time():
    with pytest.raises(oscjax.ConvergenceError, match=r"cannot be continued past t = (1\.00|0\.99)"):
        oscjax.solve("y' = y^2", "y(0) = 1", {"t": (0, 2)}, method="pinn")


def test_a_boundary_layer():
    found = oscjax.solve("1e-5*y'' - y' = 0", "y(0) = 2; y(1) = 3", {"x": (0, 1)}, method="pinn", tol=1e-6)
    x = 1 - np.logspace(-8, 0, 400)
    true = relative_error(found(x), 2 + np.exp((x - 1) / 1e-5))
    assert true < min(1e-6, 10 * found.error)


def test_periodic_conditions_include_their_derivatives():
    """With the values alone, heat could enter at one end and leave at the other."""
    problem = "u_t = 0.1*u_xx", "u(x,0) = sin(x + 1); u(0,t) = u(2*pi,t)", {"x": (0, 2 * np.pi), "t": (0, 3)}
    found = oscjax.solve(*problem, method="pinn")
    x, t = np.meshgrid(np.linspace(0, 2 * np.pi, 41), np.linspace(0, 3, 31))
    exact = np.sin(x + 1) * np.exp(-0.1 * t)
    assert relative_error(found(x, t), exact) < min(1e-4, 10 * found.error)
    assert any(name.startswith("u_x(") for name in found.history)
    assert relative_error(jax.jit(lambda x, t: found(x, t))(x, t), exact) < 1e-4


def test_a_resonance_is_refused():
    with pytest.raises(oscjax.ConvergenceError, match="do not fix one solution"):
        oscjax.solve("y'' + y = 0", "y(0) = 0; y(pi) = 1", {"t": (0, np.pi)}, method="pinn")


def test_a_face_without_a_condition_is_refused_before_training():
    with pytest.raises(ValueError, match="Along y the equation needs 2 conditions and has 1"):
        oscjax.solve("u_xx + u_yy = 1", "u(0,y) = 0; u(1,y) = 0; u(x,0) = 0", {"x": (0, 1), "y": (0, 1)}, method="pinn")


def test_a_trace_needs_a_recipe(x64):
    with pytest.raises(ValueError, match="give a recipe"):
        jax.jit(lambda k: oscjax.solve("y' = -k*y", "y(0) = 1", {"t": (0, 1)}, {"k": k}, method="pinn").error)(1.0)


def test_windows_end_where_the_forcing_jumps():
    """The pulse is narrower than the points' spacing, and the motion starts from rest."""
    kicked = oscjax.Problem("y' = where(t > 1.3, 1e4, 0) - where(t > 1.3001, 1e4, 0) - y", "y(0) = 0", {"t": (0, 3)})
    sol = oscjax.solve(kicked, method="pinn")
    t = np.array([1.5, 3.0])
    np.testing.assert_allclose(sol(t), 1e4 * -np.expm1(-1e-4) * np.exp(1.3001 - t), atol=1e-5)


def test_a_small_unknown_that_is_wrong_is_not_taken_for_zero():
    magnitude = np.array([1.0, 1e-8])
    errors = np.array([1e-9, 1e-8])
    assert accuracy.relative(errors, magnitude, typical=magnitude) == 1
    assert accuracy.relative(errors, magnitude, typical=np.ones(2)) == 1e-8


def test_an_axis_with_a_long_name_is_periodic_with_its_derivative():
    def heat(u, theta, t, p):
        return oscjax.d(u, "t")(theta, t) - oscjax.d(u, "theta", "theta")(theta, t)

    ring = oscjax.Problem(heat, "u(theta,0) = sin(2*pi*theta); u(0,t) = u(1,t)", {"theta": (0, 1), "t": (0, 1)})
    assert len(oscjax.pinn.loss(ring, trial="soft").condition_names) == 3
