"""PDEs on regions, on many axes and with conditions at points, against closed forms."""

from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest

import oscjax
from oscjax.equations.analysis.geometry import region_of, surveyed
from oscjax.pinn.corners import corners_of

SQUARE = {"x": (-1, 1), "y": (-1, 1)}
DISC = "x^2 + y^2 < 1"
RING = "0.25 < x^2 + y^2 < 1"


def survey(region, domain=SQUARE, params=None):
    problem = oscjax.Problem("laplace(u) = 0", "u = 0 on boundary", domain, params, region=region)
    return surveyed(region_of(problem))


@pytest.fixture(scope="module")
def ring():
    """u = x² - y² + y, by its values on the outer circle and by a Robin condition on the inner one."""
    conditions = "u = x^2 - y^2 + y on x^2 + y^2 = 1; u - u_n = 5*(x^2 - y^2) + 3*y on x^2 + y^2 = 0.25"
    return oscjax.solve("laplace(u) = 0", conditions, SQUARE, region=RING, tol=1e-6)


def test_a_ring_with_a_normal_derivative_meets_its_tolerance_and_knows_its_error(ring):
    radius, angle = np.meshgrid(np.linspace(0.5, 1, 21), np.linspace(0, 2 * np.pi, 101))
    x, y = radius * np.cos(angle), radius * np.sin(angle)
    exact = x**2 - y**2 + y
    assert abs(ring(x, y) - exact).max() / abs(exact).max() <= 10 * ring.error <= 1e-5
    assert "network" in ring.summary()


def test_outside_the_region_a_call_raises_and_tables_and_figures_are_blank(ring):
    with pytest.raises(ValueError, match=r"x = 0\.1, y = 0 is outside the region"):
        ring(np.array([0.7, 0.1]), 0.0)
    with jax.enable_x64(True):
        assert np.isnan(jax.jit(ring)(np.array([0.7, 0.1]), 0.0)).tolist() == [False, True]
    table = ring.table()
    radii = np.hypot(table["x"], table["y"])
    assert 0.499 < radii.min() < 0.51 and 0.99 < radii.max() < 1.001
    drawn = np.ma.getmaskarray(ring.plot().axes[0].images[0].get_array())
    assert 1 - drawn.mean() == pytest.approx(0.75 * np.pi / 4, abs=0.01)


def test_a_saved_solution_keeps_its_region(ring, tmp_path):
    oscjax.save(tmp_path / "ring.oscjax", ring)
    again = oscjax.load(tmp_path / "ring.oscjax")
    assert again(0.7, 0.1) == ring(0.7, 0.1) and not again.contains(0.1, 0.1)


@hypothesis.settings(max_examples=5)
@hypothesis.given(st.floats(-0.5, 0.5), st.floats(-6, -1))
def test_a_hole_of_any_size_is_found_with_its_normals(centre, decades):
    radius = 10**decades
    samples = survey("(x - c)^2 + y^2 > r^2", params={"c": centre, "r": radius})
    from_centre = samples.boundary - [centre, 0]
    distances = np.hypot(*from_centre.T)
    on_hole = abs(distances / radius - 1) < 1e-3
    assert on_hole.mean() > 0.1 and np.all(on_hole | (abs(samples.boundary).max(axis=1) > 1 - 1e-9))
    normals = samples.outward[on_hole] / np.linalg.norm(samples.outward[on_hole], axis=1)[:, None]
    assert normals == pytest.approx(-from_centre[on_hole] / radius, abs=1e-3)
    assert np.hypot(*(samples.inside - [centre, 0]).T).min() >= radius * (1 - 1e-3)


@pytest.mark.parametrize(
    ("region", "places", "angle"),
    [
        ("max(abs(x), abs(y)) > 0.5", [(x, y) for x in (-0.5, 0.5) for y in (-0.5, 0.5)], 3 * np.pi / 2),
        ("(abs(x) - 0.25)^2 + y^2 < 0.25", [(0, -(3**0.5) / 4), (0, 3**0.5 / 4)], 4 * np.pi / 3),
        ("x^2 + y^2 > 1e-10 and abs(y - 0.5) > 0.001", [], None),
    ],
)
def test_re_entrant_corners_are_found_with_their_angles(region, places, angle):
    geometry = region_of(oscjax.Problem("laplace(u) = 0", "u = 0 on boundary", SQUARE, region=region))
    corners = corners_of(geometry)
    if not places:
        assert corners is None
        return
    assert np.array(sorted(corners.places.round(4).tolist())) == pytest.approx(np.array(places), abs=1e-4)
    assert corners.exponents == pytest.approx(np.pi / angle, rel=0.01)
    assert not geometry.contains(corners.poles).any()


def test_a_saved_solution_on_an_l_is_right_down_to_its_corner():
    found = oscjax.load(Path(__file__).parent / "saved" / "version_3" / "PinnSolution_region.oscjax")
    radius, angle = np.meshgrid(np.geomspace(1e-8, 1, 9), np.linspace(0, 1.5 * np.pi, 7))
    exact = radius ** (2 / 3) * np.sin(2 / 3 * angle)
    assert found(radius * np.cos(angle), radius * np.sin(angle)) == pytest.approx(exact, abs=1e-6)
    assert not found.contains(0.5, -0.5)


def test_a_function_and_text_give_the_same_points():
    by_function = survey(lambda x, y: (x < 0) | (y > 0))
    assert by_function.boundary == pytest.approx(survey("x < 0 or y > 0").boundary)


def test_a_ball_in_twenty_dimensions_is_found():
    axes = [f"x{index}" for index in range(20)]
    samples = survey(" + ".join(f"{axis}^2" for axis in axes) + " < 1", dict.fromkeys(axes, (-1, 1)))
    assert np.linalg.norm(samples.boundary, axis=1) == pytest.approx(1)
    assert len(samples.inside) > 1000 and np.linalg.norm(samples.inside, axis=1).max() <= 1


def test_conditions_on_whole_faces_of_a_box_go_to_collocation_and_to_eigen():
    found = oscjax.solve("laplace(u) = 0", "u = x*y on abs(x) = 1; u_n = x*y on y = 1 or y = -1", SQUARE)
    assert isinstance(found, oscjax.PdeSolution) and found(0.3, -0.7) == pytest.approx(-0.21, abs=1e-8)
    drum = oscjax.eigen("-laplace(u) = k*u", "u = 0 on boundary", SQUARE, count=1)
    assert drum.values[0] == pytest.approx(np.pi**2 / 2)


@pytest.mark.parametrize(
    ("conditions", "region", "options", "message"),
    [
        ("u = 0 on boundary", "x^2 + y^2 < -1", {}, "is empty"),
        ("u = 0 on x^2 + y^2 = 1", RING, {}, "has no condition at"),
        ("u = 0 on boundary; u = 1 on x = 5", DISC, {}, "holds nowhere"),
        ("u = 0 on boundary; u = 1 on y > 0", DISC, {}, "too many conditions"),
        ("u = sqrt(x) on boundary", DISC, {}, "has no value at"),
        ("u = 0 on boundary", DISC, {"method": "spectral"}, "spectral method does not take"),
        ("u = 0 on boundary", "x + y", {}, "Expected a comparison"),
    ],
)
def test_a_badly_stated_region_is_refused_by_name(conditions, region, options, message):
    with pytest.raises(ValueError, match=message):
        oscjax.solve("laplace(u) = 1", conditions, SQUARE, region=region, **options)


def test_a_parameter_that_shapes_the_region_or_a_part_of_its_boundary_is_neither_learnt_nor_traced():
    disc = oscjax.Problem("laplace(u) = r", "u = 0 on boundary", SQUARE, {"r": 0.9}, region="x^2 + y^2 < r^2")
    with pytest.raises(ValueError, match="r cannot be learnt"):
        oscjax.pinn.loss(disc, learn="r", data=([0.0], [0.0], [1.0]))
    mixed = oscjax.Problem("laplace(u) = 1", "u = 0 on x < a; u_n = 0 on x >= a", SQUARE, region=DISC)
    with pytest.raises(ValueError, match="a cannot be learnt or traced"):
        jax.eval_shape(lambda a: oscjax.pinn.loss(mixed.replace(params={"a": a})).bounds, 0.0)


def test_what_needs_a_box_refuses_a_region():
    with pytest.raises(ValueError, match="no region"):
        oscjax.eigen(oscjax.Problem("-laplace(u) = k*u", "u = 0 on boundary", SQUARE, region=DISC))
    with pytest.raises(ValueError, match="has a region"):
        oscjax.solve("laplace(u) = delta(x)", "u = 0 on boundary", SQUARE, region=DISC)


def test_the_loss_of_a_flow_vanishes_for_the_true_solution_and_has_a_term_for_the_pressures_point():
    """Plane Poiseuille flow, as a trial solution that ignores the network."""
    equations = "u*u_x + v*u_y + p_x = laplace(u); u*v_x + v*v_y + p_y = laplace(v); u_x + v_y = 0"
    problem = oscjax.Problem(equations, "u = 1 - y^2 on boundary; v = 0 on boundary; p(0.5,0) = 0", SQUARE)
    assert problem.unknowns == ("u", "v", "p")
    trial = "1 - y^2 + 0*N1; 0*N2; 3 - 2*x + 0*N3"
    loss = oscjax.pinn.loss(problem, oscjax.MLP((2,), 3), trial=trial, points=50, scale=False)
    terms = {name: float(value) for name, value in jax.jit(loss.terms)(loss.init(0)).items()}
    assert terms.pop("p(0.5,0) = 0") == pytest.approx(4) and max(terms.values()) < 1e-10
