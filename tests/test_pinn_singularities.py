"""Diffusions that start from a jump or a kink, and pulses whose place is traced."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import erfc

import oscjax
from oscjax.equations.analysis.forms import form_of
from oscjax.pinn.initial_data import singularities_of

BOX = {"x": (0, 2), "t": (0, 1)}


def ogata_banks(x, t):
    width = 2 * np.sqrt(t / 50)
    return (erfc((x - t / 4) / width) + np.exp(12.5 * x) * erfc((x + t / 4) / width)) / 2


def test_a_released_file_still_gives_its_values():
    sol = oscjax.load(Path(__file__).parent / "saved" / "version_3" / "PinnSolution_singular.oscjax")
    assert sol(0.01, 0.003) == pytest.approx(ogata_banks(0.01, 0.003), abs=1e-5)


def test_a_wall_that_is_suddenly_heated_in_a_stream(tmp_path):
    sol = oscjax.solve("u_t + u_x/4 = u_xx/50", "u(x,0) = 0; u(0,t) = 1; u(2,t) = 0", BOX, method="pinn")
    x, t = np.meshgrid(np.geomspace(1e-5, 2, 60), np.geomspace(1e-8, 1, 30))
    assert abs(sol(x, t) - ogata_banks(x, t)).max() < min(10 * sol.error, 1e-4)
    oscjax.save(tmp_path / "wall.oscjax", sol)
    np.testing.assert_array_equal(oscjax.load(tmp_path / "wall.oscjax")(x, t), sol(x, t))


@pytest.mark.parametrize(
    ("equation", "conditions", "places", "diffusivity"),
    [
        ("2*u_t = u_xx", "u(x,0) = abs(x - 0.5); u(0,t) = 0.5; u_x(2,t) = 0", [0.5, 2], 0.5),
        ("u_t = 3*u_xx - u^3", "u(x,0) = x*(2 - x); u(0,t) = u(2,t); u_x(0,t) = u_x(2,t)", [0], 3),
        ("u_t + x^2*u_xx = 0", "u(x,1) = max(x - 1.5, 0); u(0,t) = 0; u(2,t) = 0.5", [1.5], 2.25),
        ("u_t = u_xx", "u(x,0) = 1; u(0,t) = u(2,t) = 0", [0, 2], 1),
        ("u_t = u_xx", "u(x,0) = sin(pi*x); u(0,t) = 0; u(2,t) = 0", [], None),
    ],
)
def test_the_singular_places_and_their_diffusivity(equation, conditions, places, diffusivity, x64):
    problem = oscjax.Problem(equation, conditions, BOX)
    loss = oscjax.pinn.loss(problem, trial="soft")
    found = singularities_of(loss, form_of(problem), ["u_x(0,t) = u_x(2,t)" in conditions, False])
    assert ([] if found is None else found.places.tolist()) == pytest.approx(places)
    assert found is None or found.diffusivities == pytest.approx(diffusivity)


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_pulse_is_found_at_its_traced_place(is_wide):
    def landmarks(centre):
        problem = oscjax.Problem("y' = exp(-((t - c)/1e-4)^2)", "y(0) = 0", {"t": (0, 10)}, {"c": centre})
        return oscjax.pinn.loss(problem, trial="soft").landmarks

    with jax.enable_x64(is_wide):
        found = np.asarray(jax.jit(jax.vmap(landmarks))(np.array([3.217, 8.013])))
    assert abs(found[:, :, 0] - [[3.217], [8.013]]).max() < 3e-4


def test_data_that_no_traced_number_shapes_need_no_callback():
    def loss(k):
        problem = oscjax.Problem("y' = k*sin(t)", "y(0) = 0", {"t": (0, 10)}, {"k": k})
        return oscjax.pinn.loss(problem, trial="soft").landmarks

    assert jax.eval_shape(loss, 1.0) is None
