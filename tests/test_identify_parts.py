"""The numerical parts of `identify`, each against an independent calculation."""

import numpy as np
import pytest

from oscjax import Problem
from oscjax.core import precision
from oscjax.equations.analysis.dimensions import natural_scales
from oscjax.inverse.bordered import bordered_jacobian
from oscjax.inverse.hermite_simpson import defect_jacobian, simpson_steps
from oscjax.inverse.inputs import measured_inputs
from oscjax.inverse.linearity import divisors, linear_constants
from oscjax.inverse.nodes import node_times
from oscjax.inverse.ode_model import model_of
from oscjax.inverse.smoothing import smoothing_spline

LOGISTIC = "y' = r*y*(1 - y/K)"


@pytest.fixture(autouse=True)
def float64():
    with precision.float64(host=True):
        yield


def model(equation):
    return model_of(
        Problem(equation, None, {"t": (0, 1)}), ["y"], {}, {}, measured_inputs([0, 1], None, "smooth", 1, np.nan)
    )


def scales_of(ode, sizes, omega):
    return natural_scales(ode.form, ode.names, ode.guess, np.array(sizes, float), omega)


def test_the_defect_of_a_solution_is_of_order_five():
    logistic = model(LOGISTIC)

    def defect(h):
        t = np.array([0.3, 0.3 + h])
        exact = 1 / (1 + np.exp(-t))
        return simpson_steps(logistic, t, np.array([True]), exact[:, None], np.ones(2)).defects.item()

    assert np.log2(defect(0.1) / defect(0.05)) == pytest.approx(5, abs=0.2)


def test_the_defects_jacobian_matches_differences():
    logistic = model(LOGISTIC)

    def steps(z):
        return simpson_steps(logistic, np.array([0.0, 0.4]), np.array([True]), z[:2, None], z[2:])

    z = np.array([0.3, 0.5, 1.2, 2.0])
    differences = [(steps(z + h).defects - steps(z - h).defects).item() / 2e-6 for h in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(defect_jacobian(steps(z)).ravel(), differences, rtol=1e-7)


@pytest.mark.parametrize(("size", "constants"), [(1, 0), (2, 3), (3, 1)])
def test_a_bordered_step_is_the_dense_one(size, constants):
    rng = np.random.default_rng(size)
    nodes, rows = 6, size + 2
    blocks = rng.normal(size=(nodes, rows, 2 * size + constants))
    blocks[-1, :, size : 2 * size] = 0
    dense = np.zeros((nodes, rows, (nodes + 1) * size))
    for node in range(nodes):
        dense[node, :, node * size : (node + 2) * size] = blocks[node, :, : 2 * size]
    dense = np.concatenate([dense[..., :-size], blocks[..., 2 * size :]], axis=2).reshape(nodes * rows, -1)
    r = rng.normal(size=len(dense))
    penalty = rng.random(dense.shape[1])

    jacobian = bordered_jacobian(blocks, size, np.zeros(0))
    step = np.linalg.solve(dense.T @ dense + np.diag(penalty), -dense.T @ r)
    np.testing.assert_allclose(jacobian.damped_step(r, penalty), step, atol=1e-12)
    np.testing.assert_allclose(jacobian @ step, dense @ step, atol=1e-12)
    np.testing.assert_allclose(jacobian.norms, np.linalg.norm(dense, axis=0))


def test_the_spline_finds_noise_frequency_and_slope_at_six_samples_a_cycle():
    t = np.arange(400.0)
    y = np.sin(t) + 0.05 * np.random.default_rng(0).normal(size=400)
    spline = smoothing_spline(t, y, np.ones(400))
    assert spline.noise == pytest.approx(0.05, rel=0.1)
    assert spline.peaks[0] == pytest.approx(1, rel=0.01)
    np.testing.assert_allclose(spline(t, 1), np.cos(t), atol=0.05)


@pytest.mark.parametrize("samples", [10, 1000, 100_000])
def test_nodes_span_the_record_and_resolve_its_frequency(samples):
    t = np.sort(np.random.default_rng(0).uniform(1, 100, samples))
    nodes = node_times(t, 0.0, omega=3.0)
    assert (nodes[0], nodes[-1]) == (0, t[-1])
    assert 0 < np.diff(nodes).min() <= np.diff(nodes).max() < 0.6 / 3
    assert len(nodes) < 1500


def test_natural_scales_balance_the_terms():
    duffing = model("y'' + c*y' + sqrt(k)*y + b*y^3 = F*cos(2*w*t)*where(t > t0, 1, 0)")
    size, omega = 1e-3, 50.0
    scales = scales_of(duffing, [size, size * omega], omega)
    expected = {"c": omega, "k": omega**4, "b": (omega / size) ** 2, "F": size * omega**2, "w": 25, "t0": 1 / omega}
    assert dict(zip(duffing.names, scales.constants, strict=True)) == pytest.approx(expected)
    assert duffing.listed(scales.is_instant) == "t0"
    (drive,) = scales.drives
    assert drive.tuned(scales.constants, np.array([7.0]))[0, duffing.names.index("w")] == pytest.approx(3.5)


def test_a_divisor_and_a_linear_constant_are_told_apart():
    logistic = model(LOGISTIC)
    t = np.linspace(0, 1, 5)
    arguments = logistic, t, 1 + t[:, None], scales_of(logistic, [1], 1.0)
    assert logistic.listed(divisors(*arguments)) == "K"
    assert logistic.listed(linear_constants(*arguments)) == "r"
