"""Narrow features of a PDE's data or of its state are resolved or refused by name, and never stepped over."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy.stats import multivariate_normal
from scipy import integrate

import oscjax
from oscjax import d
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.data_mesh import data_meshes
from oscjax.solvers.pde.validation import box_problem

UNIT = (0, 1)
SQUARE, BAR, LONG_BAR = {"x": UNIT, "y": UNIT}, {"x": UNIT, "t": UNIT}, {"x": UNIT, "t": (0, 2)}
FRAME = "u(0,y) = 1; u(1,y) = 1; u(x,0) = 1; u(x,1) = 1"
INSULATED = "u(x,0) = 1; u_x(0,t) = 0; u_x(1,t) = 0"
STRIP = "u(0,y) = 0; u_x(1,y) = 0; u_y(x,0) = 0; u_y(x,1) = 0"
LINE = np.linspace(0, 1, 101)


def require_within_error(solution, points, truth):
    error = np.abs(solution(*points) - truth).max() / np.abs(truth).max()
    assert solution.converged and error <= max(solution.error, 1e-12)


def gaussian(along, across, angle, x=0.37, y=0.61, second="y"):
    """The text of a source of unit strength, with two widths."""
    c, s = float(np.cos(angle)), float(np.sin(angle))
    p, q = f"({c}*(x - {x}) + {s}*({second} - {y}))", f"({c}*({second} - {y}) - {s}*(x - {x}))"
    return f"exp(-({p}/{along})^2 - ({q}/{across})^2)/(pi*{along * across})"


def plate_by_sine_series(along, across, angle):
    k = np.pi * np.arange(1, 1600)

    def transform(kx, ky):
        p, q = kx * np.cos(angle) + ky * np.sin(angle), ky * np.cos(angle) - kx * np.sin(angle)
        return np.cos(0.37 * kx + 0.61 * ky) * np.exp(-((p * along) ** 2 + (q * across) ** 2) / 4)

    amplitudes = 2 * (transform(k[:, None], -k) - transform(k[:, None], k)) / (k[:, None] ** 2 + k**2)
    sines = np.sin(np.outer(LINE, k))
    return 1 + sines @ amplitudes @ sines.T


@pytest.mark.parametrize("shape", [(0.002, 0.002, 0), (0.02, 0.002, 0.6)])
def test_a_narrow_source_in_a_plate(shape):
    plate = oscjax.solve(f"u_xx + u_yy = -{gaussian(*shape)}", FRAME, SQUARE, tol=1e-6)
    require_within_error(plate, np.ix_(LINE, LINE), plate_by_sine_series(*shape))


def test_a_source_that_goes_through_linear_algebra():
    turn = np.array([[np.cos(0.6), -np.sin(0.6)], [np.sin(0.6), np.cos(0.6)]])
    covariance = turn @ np.diag([0.004**2, 0.002**2]) @ turn.T / 2

    def equation(u, x, y, p):
        source = multivariate_normal.pdf(jnp.stack([x, y]), np.array([0.37, 0.61]), covariance)
        return d(u, "x", "x")(x, y) + d(u, "y", "y")(x, y) + source

    plate = oscjax.solve(equation, FRAME, SQUARE, tol=1e-4)
    require_within_error(plate, np.ix_(LINE, LINE), plate_by_sine_series(0.004, 0.002, 0.6))


@settings(max_examples=15)
@given(st.floats(-7, -2), st.floats(0, 1), st.floats(0, 3), st.floats(0, 1), st.floats(0, 1), st.integers(0, 3))
def test_the_first_mesh_has_a_node_on_any_pulse(log_width, log_ratio, angle, x, y, profile):
    width = 10**log_width
    c, s = float(np.cos(angle)), float(np.sin(angle))
    radius = (
        f"((({c}*(x - {x}) + {s}*(y - {y}))/{width * 10**log_ratio})^2 + (({c}*(y - {y}) - {s}*(x - {x}))/{width})^2)"
    )
    source = [f"2^(-{radius})", f"where({radius} < 1, 1, 0)", f"1/(1 + {radius}^4)", f"max(1 - {radius}, 0)"][profile]
    with jax.enable_x64(True), np.errstate(all="ignore"):
        meshes = data_meshes(box_problem(oscjax.Problem(f"u_xx + u_yy = x + 1e-3*{source}", FRAME, SQUARE))).permanent
    dx, dy = np.ix_(
        *(mesh.mapped(operators.gauss_nodes(7)) - centre for mesh, centre in zip(meshes, (x, y), strict=True))
    )
    assert np.hypot((c * dx + s * dy) / 10**log_ratio, c * dy - s * dx).min() < width
    assert max(mesh.element_count for mesh in meshes) < 80


def test_a_flash_that_is_narrow_and_oblique_in_space_and_time():
    rod = oscjax.solve(f"u_t = 9*u_xx + {gaussian(0.004, 0.001, 1.0, y=0.3, second='t')}", INSULATED, BAR, tol=1e-5)
    np.testing.assert_allclose(rod(LINE, np.array([[0.25], [1.0]])), np.outer([1, 2], LINE**0), rtol=1e-5)


def test_a_narrow_source_in_a_cube_gets_a_fine_mesh_along_all_three_axes():
    source = "exp(-((x - 0.3)^2 + (y - 0.55)^2 + (z - 0.8)^2)/1e-4^2)"
    faces = "; ".join(f"u({'x,y,z'.replace(axis, end)}) = 0" for axis in "xyz" for end in "01")
    with jax.enable_x64(True), np.errstate(all="ignore"):
        problem = box_problem(oscjax.Problem(f"u_xx + u_yy + u_zz = {source}", faces, SQUARE | {"z": UNIT}))
        meshes = data_meshes(problem).permanent
    for mesh, centre in zip(meshes, (0.3, 0.55, 0.8), strict=True):
        assert np.abs(mesh.mapped(operators.gauss_nodes(7)) - centre).min() < 1e-4


def test_sources_summed_over_an_array_in_python():
    centres = jnp.array([0.21, 0.68])

    def equation(u, x, y, p):
        return d(u, "x", "x")(x, y) + d(u, "y", "y")(x, y) + jnp.sum(1e4 / jnp.cosh(2e4 * (x - centres)) ** 2)

    strip = oscjax.solve(equation, STRIP, SQUARE, tol=1e-6)
    assert strip(1.0, 0.5) == pytest.approx(0.21 + 0.68, abs=1e-6)


def test_a_spike_in_a_long_table():
    knots = np.linspace(0, 1, 501)
    rates = np.where(np.arange(500) == 301, 500.0, 0.0)

    def equation(u, x, t, p):
        return d(u, "t")(x, t) - d(u, "x", "x")(x, t) - jnp.asarray(rates)[jnp.searchsorted(knots[1:-1], t)]

    assert oscjax.solve(equation, INSULATED, BAR, tol=1e-4)(0.5, 1) == pytest.approx(2, rel=1e-4)


def test_a_narrow_ring_beside_a_polar_origin():
    ring = "exp(-((r - 0.6)/0.004)^2)"
    equation = f"u_rr + u_r/r + u_pp/r^2 = {ring}*(4*(r - 0.6)^2/0.004^2 - 2 - 2*(r - 0.6)/r)/0.004^2"
    conditions = "u(0,p) = 0; u(1,p) = cos(3*p); u(r,0) = u(r,2*pi)"
    disc = oscjax.solve(equation, conditions, {"r": UNIT, "p": (0, 2 * np.pi)}, tol=1e-6)
    require_within_error(disc, (LINE, 1.0), LINE**3 * np.cos(3) + np.exp(-(((LINE - 0.6) / 0.004) ** 2)))


def test_a_narrow_coefficient():
    """u_xx = k u with k a spike of strength 2: the slope jumps there by twice the value."""
    conditions = "u(0,y) = 0; u(1,y) = 1; u_y(x,0) = 0; u_y(x,1) = 0"
    strip = oscjax.solve("u_xx + u_yy = 1e6*u/cosh(1e6*(x - 0.3))^2", conditions, SQUARE, tol=1e-5)
    assert strip(0.3, 0.5) == pytest.approx(0.3 / (1 + 2 * 0.3 * 0.7), abs=1e-5)


def test_narrow_data_on_a_face():
    conditions = "u(0,y) = 0; u(1,y) = 0; u(x,1) = 0; u(x,0) = x*(1 - x) + 2^(-((x - 0.4137)/1e-5)^2)"
    plate = oscjax.solve("u_xx + u_yy = 0", conditions, SQUARE, tol=1e-5)
    assert plate(0.4137, 0) == pytest.approx(1 + 0.4137 * 0.5863, abs=1e-4)


def test_a_front_just_beside_the_middle_of_the_box():
    """Halving puts a break at 0.5, and the front then lies before the next element's first node."""
    strip = oscjax.solve("u_xx + u_yy = -(1 + tanh((x - 0.501)/1e-6))/2", STRIP, SQUARE, tol=1e-6)
    require_within_error(strip, (LINE, 0.5), 0.499 * LINE - np.maximum(LINE - 0.501, 0) ** 2 / 2)


def test_a_jump_that_is_nearly_along_an_axis():
    strip = oscjax.solve("u_xx + u_yy = -where(x + 1e-9*y > 0.501, 1, 0)", STRIP, SQUARE, tol=1e-4)
    require_within_error(strip, (LINE, 0.5), 0.499 * LINE - np.maximum(LINE - 0.501, 0) ** 2 / 2)


def test_a_ridge_too_fine_for_any_mesh_is_named():
    with pytest.raises(oscjax.ConvergenceError, match=r"narrow feature, as at x = .* about \de-06 wide"):
        oscjax.solve("u_xx + u_yy = -1e6*exp(-((x - 0.7*y - 0.013)/1e-6)^2)", FRAME, SQUARE)


@pytest.mark.parametrize(
    ("equation", "conditions", "cause", "time"),
    [
        ("u_t = u_xx + where(1.37 < u < 1.371, 0.001, 1)", INSULATED, "the equation jumps", 0.37),
        ("u_t = u_xx + floor(u - 0.2) + 1", INSULATED, "the equation jumps", 0.2),
        (
            "u_t = u_xx + 1",
            "u(x,0) = 1; u_x(0,t) = 0; u_x(1,t) = where(1.6 < u(1,t) < 1.6001, 0.01, 0)",
            "meets a jump",
            0.6,
        ),
    ],
)
def test_a_jump_on_the_state_is_refused_where_it_is_crossed(equation, conditions, cause, time):
    with pytest.raises(oscjax.ConvergenceError, match=f"{cause} at a switch on u.*tanh") as caught:
        oscjax.solve(equation, conditions, LONG_BAR, tol=1e-5)
    assert caught.value.result.bounds[1, 1] == pytest.approx(time, abs=1e-3)


def test_a_jump_on_a_steady_state_is_named():
    with pytest.raises(oscjax.ConvergenceError, match="jumps at a switch on u"):
        oscjax.solve("u_xx + u_yy = where(0.37 < u < 0.37001, 1e4, 0)", STRIP.replace("(1,y) = 0", "(1,y) = 1"), SQUARE)


@pytest.mark.parametrize("kink", ["max(u - 1.005, 0)", "where(u > 1.005, u - 1.005, 0)"])
def test_a_kink_on_the_state_is_solved_even_before_the_first_stage(kink):
    rod = oscjax.solve(f"u_t = u_xx + 1 - 5*{kink}", INSULATED, LONG_BAR, tol=1e-6)
    t = 2 * LINE
    require_within_error(rod, (0.5, t), np.where(t < 0.005, 1 + t, 1.005 - np.expm1(-5 * (t - 0.005)) / 5))


def test_a_jump_that_is_never_reached_does_no_harm():
    rod = oscjax.solve("u_t = u_xx - where(u > 0, u, 7)", INSULATED, BAR)
    require_within_error(rod, (0.5, LINE), np.exp(-LINE))


def test_a_narrow_smooth_pulse_in_the_state():
    def rate(u):
        return 1 - 0.99 * np.exp(-(((u - 1.37) / 1e-3) ** 2))

    delay, _ = integrate.quad(lambda u: 1 / rate(u) - 1, 1.36, 1.38, points=[1.37], epsabs=1e-12)
    rod = oscjax.solve("u_t = u_xx + 1 - 0.99*exp(-((u - 1.37)/1e-3)^2)", INSULATED, LONG_BAR, tol=1e-6)
    assert rod(0.5, 2) == pytest.approx(3 - delay, rel=1e-6)
