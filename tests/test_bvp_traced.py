"""Boundary-value problems under `jit`, `vmap` and `grad`, against closed forms and plain calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

from oscjax import solve
from oscjax.solvers.bvp import driver

pytestmark = pytest.mark.usefixtures("x64")

UNIT = {"t": (0, 1)}
# Where a = v = 0, the solution is the equilibrium y = s. The mass m cancels, and the cube has no slope there.
EQUATION = "e*y'' + c*y' + k*(y - s) + m*(y - s)^3/m = a*sin(w*t)"
CONDITIONS = "y(0) = s + v; y(1) = s"
DEFAULTS = {"c": 0.0, "k": 0.0, "s": 0.0, "w": 1.0}
AT_REST = {"a": 0.0, "v": 0.0, "m": 3.0, "e": 1.0}  # The gradient is by these.


@jax.jit
def gradient_of_a_batch(shared, fixed, places):
    def member(shared, fixed, place):
        solution = solve(EQUATION, CONDITIONS, UNIT, shared | fixed)
        return solution(place), solution.converged

    def total(shared):
        values, converged = jax.vmap(member, (None, 0, 0))(shared, fixed, places)
        return values.sum(), converged

    return jax.grad(total, has_aux=True)(shared)


def gradient(place, shared=AT_REST, **changes):
    """The mean gradient of a batch of two equal members, and whether they converged."""
    fixed = {name: jnp.full(2, value, float) for name, value in (DEFAULTS | changes).items()}
    total, converged = gradient_of_a_batch(shared, fixed, jnp.full(2, place, float))
    return {name: float(value) / 2 for name, value in total.items()}, bool(converged.all())


@pytest.mark.parametrize("level", [0.0, 0.1])
class TestAtAnEquilibrium:
    def test_the_sensitivity_to_a_fast_force(self, level):
        for w in np.random.default_rng(0).uniform(100, 300, 2):
            found, converged = gradient(0.3, w=w, s=level)
            assert converged and found["a"] == pytest.approx((0.3 * np.sin(w) - np.sin(0.3 * w)) / w**2, rel=1e-7)

    def test_a_sensitivity_with_a_thin_layer(self, level):
        found, converged = gradient(1e-7, AT_REST | {"e": 1e-7}, c=1, s=level)
        assert converged and found["v"] == pytest.approx(np.exp(-1), rel=1e-7)
        found, converged = gradient(2e-6, AT_REST | {"e": 1e-12}, k=-1, s=level)
        assert converged and found["v"] == pytest.approx(np.exp(-2), rel=1e-7)

    def test_a_sensitivity_that_oscillates_freely(self, level):
        found, converged = gradient(0.3, k=200.0**2, s=level)
        assert converged and found["v"] == pytest.approx(np.sin(140) / np.sin(200), rel=1e-7)


def test_a_sensitivity_that_is_only_rounding_error_is_not_pursued():
    found, converged = gradient(0.3, AT_REST | {"v": 1.3})
    assert converged and abs(found["m"]) < 1e-14


def test_a_sensitivity_that_needs_more_windows_is_nan_and_not_converged():
    found, converged = gradient(0.3, w=5000)
    assert not converged and np.isnan(found["a"])


def test_a_traced_solve_has_the_verdicts_of_a_plain_one():
    def solved(k, b, v):
        solution = solve("y'' + k*y + b*exp(y) = 0", "y(0) = 0; y(1) = v", UNIT, {"k": k, "b": b, "v": v}, throw=False)
        return solution.converged, solution(0.5)

    fine = (0, 1, 0)
    no_solution = (0, 4, 0)
    many_solutions = (np.pi**2, 0, 0)
    near_resonance = (np.pi**2 * (1 + 1e-9), 0, 1)
    too_many_windows = (1e6, 0, 1)
    cases = np.array([fine, no_solution, many_solutions, near_resonance, too_many_windows], float)
    converged, values = jax.jit(jax.vmap(solved))(*cases.T)
    assert converged.tolist() == [True, False, False, False, False]
    assert values[0] == pytest.approx(2 * np.log(np.cosh(1.5171645990507543 / 4)), rel=1e-10)
    assert np.isnan(values).tolist() == [False, True, True, False, True]
    assert values[3] == pytest.approx(solved(*near_resonance)[1], rel=1e-12)


def test_a_bad_guess_is_refused_while_tracing():
    def middle(b):
        return solve("y'' + b*exp(y) = 0", "y(0) = 0; y(1) = 0", UNIT, {"b": b}, guess="log(t - 0.5)")(0.5)

    with pytest.raises(ValueError, match="guess is not finite"):
        jax.jit(middle).trace(1.0)


@pytest.mark.parametrize("level", [0.0, 0.1])
def test_an_equilibrium_needs_few_windows_for_a_layer_that_it_does_not_have(level):
    solution = solve(EQUATION, CONDITIONS, UNIT, AT_REST | DEFAULTS | {"e": 1e-7, "c": 1, "s": level})
    assert solution.windows < 40 and solution(0.5) == pytest.approx(level, rel=1e-10, abs=0)


def test_blas_keeps_to_one_thread(monkeypatch):
    seen = set()
    solve_adaptively = driver.solve_adaptively

    def watched(*arguments):
        seen.update(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
        return solve_adaptively(*arguments)

    monkeypatch.setattr(driver, "solve_adaptively", watched)
    with threadpoolctl.threadpool_limits(2, "blas"):
        solve(EQUATION, CONDITIONS, UNIT, AT_REST | DEFAULTS)
    assert seen <= {1}
