"""Solutions of ODEs under JAX's transforms, in files and through the command; and `solve` itself under a trace."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oscjax
from oscjax import d, solve

SPRING = ("y'' + k*y = 0", "y(0) = a; y'(0) = 0")


@pytest.fixture
def spring():
    return solve(*SPRING, {"t": (0, 10)}, {"k": 4, "a": 1}, tol=1e-12)


@pytest.mark.parametrize("x64", [False, True])
def test_a_solution_under_transforms(spring, x64):
    close = 1e-10 if x64 else 2e-5
    with jax.enable_x64(x64):
        assert spring(np.ones((2, 3))).dtype == np.float64
        assert jax.jit(lambda solution, t: solution(t))(spring, 1.0) == pytest.approx(np.cos(2), abs=close)
        slopes = jax.jit(jax.vmap(jax.grad(spring)))(jnp.array([0.0, 1.0, 10.0]))
        np.testing.assert_allclose(slopes, -2 * np.sin([0, 2, 20]), atol=10 * close)
        assert np.isnan(jax.jit(lambda solution, t: solution(t))(spring, 11.0))
    with pytest.raises(ValueError, match="outside the range"):
        spring(11.0)


def test_a_solution_is_extrapolated_only_as_far_as_its_polynomials_hold(spring, x64):
    near, far = np.array([-0.005, 10.001]), np.array([-1.0, 12.0])
    np.testing.assert_allclose(spring(near, extrapolate=True), np.cos(2 * near), atol=1e-10)
    for t in far:
        with pytest.raises(ValueError, match="wider domain"):
            spring(t=t, extrapolate=True)
    traced = jax.jit(lambda solution, t: solution(t, extrapolate=True))(spring, np.append(near, far))
    np.testing.assert_allclose(traced, [*np.cos(2 * near), np.nan, np.nan], atol=1e-10)


def test_a_solution_differentiates_to_any_order(spring):
    assert d(spring, *"tttt")(1.0) == pytest.approx(16 * np.cos(2), rel=1e-7)
    assert spring.derivative().derivative()(1.0) == pytest.approx(-4 * np.cos(2), rel=1e-9)


def test_a_float32_jit_leaves_a_solution_exact(spring):
    closed = jax.jit(spring)
    assert closed(1.0) == pytest.approx(np.cos(2), abs=1e-5)
    assert d(spring, "t")(1.0) == pytest.approx(-2 * np.sin(2), abs=1e-10)


def test_a_far_origin_refuses_float32():
    solution = solve("y'' + k*y = 0", "y(1.7e9) = a; y'(1.7e9) = 0", {"t": (1.7e9, 1.7e9 + 9)}, {"k": 4, "a": 1})
    assert solution(1.7e9 + 3) == pytest.approx(np.cos(6), abs=1e-8)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(solution)(1.7e9)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.grad(lambda k: solve(*SPRING, {"t": (0, 1)}, {"k": k, "a": 1})(1.0))(1.0)


def test_saving_and_a_file_from_this_version(spring, tmp_path):
    oscjax.save(tmp_path / "spring.oscjax", spring)
    t = np.linspace(0, 10, 7)
    np.testing.assert_array_equal(oscjax.load(tmp_path / "spring.oscjax")(t), spring(t))
    old = oscjax.load(Path(__file__).parent / "saved" / "OdeSolution.oscjax")
    assert old.names == ("y",) and old.converged and "estimated error" in old.summary()
    np.testing.assert_allclose(old(t=t), np.cos(2 * t), atol=1e-8)


def test_gradients_by_parameters_initial_values_and_a_switching_time(x64, compilations):
    def found(p):
        return solve("y'' + w^2*y = where(t > s, 1, 0)", "y(0) = a; y'(0) = 0", {"t": (0, 9)}, p, windows=16)(9.0)

    def exact(p):
        return p["a"] * jnp.cos(9 * p["w"]) + (1 - jnp.cos(p["w"] * (9 - p["s"]))) / p["w"] ** 2

    gradient, first, second = jax.jit(jax.grad(found)), {"w": 2.0, "a": 1.0, "s": 3.0}, {"w": 1.0, "a": -2.0, "s": 7.0}
    truths = [jax.tree.map(float, jax.grad(exact)(p)) for p in (first, second)]
    assert jax.device_get(gradient(first)) == pytest.approx(truths[0], rel=1e-7)
    with compilations() as seen:
        assert jax.device_get(gradient(second)) == pytest.approx(truths[1], rel=1e-7)
    assert not seen
    assert np.isnan(gradient({"w": 200.0, "a": 1.0, "s": 3.0})["w"])  # Too few windows.


def test_the_gradient_of_a_boundary_value_problem(x64):
    def middle(k):
        return solve("y'' = k^2*y", "y(0) = 0; y(1) = k", {"t": (0, 1)}, {"k": k}, windows=8)(0.5)

    exact = jax.grad(lambda k: k * jnp.sinh(k / 2) / jnp.sinh(k))(2.0)
    assert jax.jit(jax.grad(middle))(2.0) == pytest.approx(float(exact), rel=1e-8)


def test_a_batch_flags_its_failures_and_gives_no_numbers_past_them(x64):
    def solved(a):
        solution = solve("y' = y*abs(y)", "y(0) = a", {"t": (0, 2)}, {"a": a}, windows=64)
        return solution.converged, solution(jnp.array([0.5, 1.5])), solution(1.5, extrapolate=True)

    converged, values, far = jax.jit(jax.vmap(solved))(jnp.array([-0.25, 1.0]))
    assert converged.tolist() == [True, False] and np.isnan(far[1])
    np.testing.assert_allclose(values, [[-2 / 7, -0.4], [2, np.nan]], rtol=1e-8)


def test_figures_keep_names_as_text(spring):
    assert [panel.get_title() for panel in spring.plot().axes][-1] == "Phase portrait"
    assert spring.replace(names=("_y",)).plot().axes[0].get_legend().get_texts()[0].get_text() == " _y"


def test_the_command_writes_its_files(launch):
    run = launch(
        "solve", f"--equation={SPRING[0]}", f"--conditions={SPRING[1]}", "--domain=t=0:pi", "--params=k=4; a=1"
    )
    assert run.status == 0 and run.metrics["error"] < 1e-8 and (run.workdir / "solution.png").exists()
    t, y = np.loadtxt(run.workdir / "solution.csv", delimiter=",", skiprows=1).T
    np.testing.assert_allclose(y, np.cos(2 * t), atol=1e-8)
    assert oscjax.load(run.workdir / "result.oscjax")(0.0) == pytest.approx(1)


def test_the_command_fails_plainly(launch):
    run = launch("solve", "--equation=y' = y^2", "--conditions=y(0) = 1", "--domain=t=0:2")
    assert run.status == 1 and "cannot be continued past t = 1" in run.err and "Traceback" not in run.err
    run = launch("solve", "--equation=y' = 1/2y", "--conditions=y(0) = 1", "--domain=t=0:2")
    assert run.status == 2 and "1/(2*y)" in run.err
