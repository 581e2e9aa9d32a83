"""What can be done with the solution of a PDE: transforms, files, figures and the command."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import oscjax
from oscjax import d

STRING = ("u_tt = u_xx", "u(0,t) = 0; u(1,t) = 0; u(x,0) = sin(pi*x); u_t(x,0) = 0", {"x": (0, 1), "t": (0, 1)})
X, T = np.random.default_rng(0).uniform(size=(2, 50))
EXACT = np.sin(np.pi * X) * np.cos(np.pi * T)


@pytest.fixture(scope="module")
def string():
    return oscjax.solve(*STRING)


def test_inputs_broadcast_and_stay_in_the_box(string):
    assert string(t=T[:3, None], x=X).shape == (3, 50) and string(X, T).dtype == np.float64
    with pytest.raises(ValueError, match="t = 2 is outside"):
        string(0.5, 2)


@pytest.mark.parametrize("x64", [False, True])
def test_transforms(string, x64):
    with jax.enable_x64(x64):
        values = jax.jit(lambda solution, x, t: solution(x, t))(string, X, T)
        velocities = jax.jit(jax.vmap(jax.grad(string, 1)))(X, T)
    np.testing.assert_allclose(values, EXACT, atol=1e-8 if x64 else 1e-5)
    np.testing.assert_allclose(velocities, -np.pi * np.sin(np.pi * X) * np.sin(np.pi * T), atol=1e-7 if x64 else 1e-4)


def test_its_residual_by_automatic_differentiation_is_small(string):
    found = oscjax.residual(oscjax.Problem(*STRING), string, X, T)
    assert abs(found.equation).max() < 1e-6 and abs(found.conditions).max() < 1e-8
    assert 0 < abs(string.residual).max() < 1e-6


def test_saving_keeps_everything(string, tmp_path):
    oscjax.save(tmp_path / "string.oscjax", string)
    loaded = oscjax.load(tmp_path / "string.oscjax")
    np.testing.assert_array_equal(loaded(X, T), string(X, T))
    assert loaded.summary() == string.summary()


def test_a_released_file_still_gives_its_values():
    saved = oscjax.load(Path(__file__).parent / "saved" / "PdeSolution.oscjax")
    np.testing.assert_allclose(saved(X, T), EXACT, atol=1e-8)
    assert (saved.inputs, saved.time, saved.names) == (("x", "t"), "t", ("u",))


def test_the_figure_maps_the_solution_and_its_residual(string):
    solution, residual, slices = string.plot().axes[:3]
    assert solution.images[0].get_array()[0, 128] == pytest.approx(1, abs=1e-3)
    assert residual.get_title() == "|residual|" and residual.images[0].get_array().max() < 1e-6
    assert [line.get_label() for line in slices.lines][::2] == ["t = 0", "t = 0.5", "t = 1"]
    assert slices.lines[-1].get_ydata().min() == pytest.approx(-1)


def test_the_command_on_a_hot_bar(launch):
    conditions = "u(x,0) = 1; u(0,t) = 0; u(1,t) = 0"
    run = launch("solve", "--equation=u_t = u_xx", f"--conditions={conditions}", "--domain=x=0:1; t=0:1", "--tol=1e-5")
    assert run.status == 0 and run.metrics["error"] < 1e-5
    assert "except near corners" in run.out and (run.workdir / "solution.png").stat().st_size > 10_000
    saved = oscjax.load(run.workdir / "result.oscjax")
    assert saved(0.5, 0.5) == pytest.approx(4 / np.pi * np.exp(-(np.pi**2) / 2), abs=1e-5)


def test_float32_use_in_between_changes_nothing(string):
    before = string(X, T)
    jax.jit(lambda x: string(x, 0.5))(X.copy())
    np.testing.assert_array_equal(string(X, T), before)


def test_a_users_arrays_stay_usable_in_float32():
    knots, values = np.array([0, 0.5, 1]), np.array([0.1, 0.7, 0.7])

    def equation(u, x, t, p):
        return d(u, "t")(x, t) - x * jnp.interp(t, knots, p["values"])

    solution = oscjax.solve(equation, "u(x,0) = 0", STRING[2], {"values": values})
    assert solution(1, 1) == pytest.approx(0.55, abs=1e-12)
    assert jnp.interp(0.25, knots, values) == pytest.approx(0.4)


def test_extrapolation_stays_true_or_is_refused(string):
    assert string(1.002, -0.001, extrapolate=True) == pytest.approx(np.sin(1.002 * np.pi) * np.cos(0.001 * np.pi))
    for x, t, name in ((0.5, 1.5, "t = 1.5"), (-0.3, 0.5, "x = -0.3")):
        with pytest.raises(ValueError, match=f"{name} is outside the range that was solved"):
            string(x, t, extrapolate=True)
    traced = jax.jit(lambda solution, t: solution(0.5, t, extrapolate=True))(string, jnp.array([1.001, 1.5]))
    np.testing.assert_allclose(traced, [-1, np.nan], atol=1e-4)


def test_a_solve_keeps_blas_to_one_thread(monkeypatch):
    threads = set()

    def lstsq(*args, original=np.linalg.lstsq, **options):
        if not threads:
            threads.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return original(*args, **options)

    monkeypatch.setattr(np.linalg, "lstsq", lstsq)
    with threadpool_limits(2, "blas"):
        oscjax.solve(*STRING)
    assert threads == {1}
