"""Unknown functions in an ODE, learnt from SciPy's solution of the true one."""

from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.stats import multivariate_normal

import oscjax
from oscjax.inverse.functions import evidence

T = np.linspace(0, 30, 600)


def spring(y):
    return y + 0.5 * y**3


def motion(t, start=2.0):
    def slopes(_, state):
        return state[1], -0.1 * state[1] - spring(state[0])

    return solve_ivp(slopes, (0, t[-1]), (start, 0), t_eval=t, rtol=1e-10, atol=1e-12).y[0]


@pytest.fixture(scope="module")
def saved():
    """The fit of `y'' + c*y' + f(y) = 0` to `motion(T)` with 1% of noise."""
    return oscjax.load(Path(__file__).parent / "saved" / "version_3" / "Identified_function.oscjax")


def test_the_command_learns_a_springs_law_within_its_band(launch, tmp_path):
    y = motion(T)
    noisy = y + 0.01 * y.std() * np.random.default_rng(1).normal(size=len(T))
    np.savetxt(tmp_path / "ring.csv", np.c_[T, noisy], delimiter=",", header="t,y", comments="")
    done = launch("identify", "--data=ring.csv", "--equation=y'' + c*y' + f(y) = 0", "--functions=f")
    assert done.status == 0, done.err
    assert abs(done.metrics["params"]["c"] - 0.1) < 4 * done.metrics["stderr"]["c"] < 1e-3
    x, f, low, high = np.loadtxt(done.workdir / "function_f.csv", delimiter=",", skiprows=1).T
    assert abs(f - spring(x)).max() < 0.02 * spring(2) and np.mean((low < spring(x)) & (spring(x) < high)) > 0.7
    assert (x[0], x[-1]) == pytest.approx((y.min(), y.max()), abs=0.06)


def test_a_learnt_function_serves_a_simulation_and_a_forecast(saved):
    assert saved.simulate(T[:200], initial={"y": 1.5}) == pytest.approx(motion(T[:200], 1.5), abs=0.02)
    assert saved(35.0, extrapolate=True) == pytest.approx(motion(np.array([0, 35.0]))[1], abs=0.01)


def test_it_is_not_used_beyond_its_data(saved):
    with pytest.raises(ValueError, match="outside"):
        saved.functions["f"](3.0)
    with pytest.raises(oscjax.ConvergenceError, match="needs f at y = "):
        saved.simulate(T[:200], initial={"y": 3.0})


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("y'' + c*y' + y = 0", "does not call the function f"),
        ("y'' + f*y = 0", "needs its arguments"),
        ("y'' + f(y) + f(y, y') = 0", "with 1 and with 2 arguments"),
        ("y'' + k*y + f(y) = 0", "No data can separate"),
    ],
)
def test_a_badly_stated_function_is_refused(equation, message):
    with pytest.raises(ValueError, match=message):
        oscjax.identify(equation, T, {"y": motion(T)}, functions=["f"])


@pytest.mark.parametrize("seed", range(3))
def test_the_evidence_is_the_marginal_likelihood(seed):
    random = np.random.default_rng(seed)
    regression = evidence.Regression(random.normal(size=(4, 4)), random.normal(size=4))
    log_deviations = random.normal(size=4)
    spread = regression.design * np.exp(log_deviations)
    density = multivariate_normal(cov=np.eye(4) + spread @ spread.T).logpdf(regression.target)
    assert evidence.posterior(regression, log_deviations).criterion == pytest.approx(
        -2 * density - 4 * np.log(2 * np.pi)
    )
