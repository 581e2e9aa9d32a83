"""The commands that train physics-informed networks."""

import numpy as np
import pandas as pd
import pytest

import oscjax
from experiments import pinn, plain_pinn

DECAY = "--equation=y' = -k*y", "--conditions=y(0) = 1", "--domain=t=0:2", "--params=k=1", "--reference=exp(-k*t)"


def test_a_sweep_is_vmapped_and_keeps_each_history(launch):
    recipe = "--network=fourier", "--fourier_scale=0.5", "--widths=8", "--optimizer=adam", "--steps=400", "--points=32"
    done = launch("pinn", *DECAY, *recipe, "--float32", "--sweep=seed=0..1; params.k=0.5,1")
    assert done.status == 0, done.err
    assert "in turn" not in done.err
    runs = pd.read_csv(done.workdir / "sweep.csv")
    np.testing.assert_allclose(runs["error"], runs["largest_deviation"], rtol=0.1)
    history = pd.read_csv(done.workdir / "history.csv")
    assert history.groupby(["seed", "params.k"])["step"].max().tolist() == [400] * 4
    best = oscjax.load(done.workdir / "result.oscjax")
    assert best(1.0) == pytest.approx(np.exp(-done.metrics["best"]["params.k"]), abs=1e-2)


def test_a_network_that_failed_exits_with_1_and_keeps_its_files(launch):
    flags = "--equation=y'' + 400*y = 0", "--conditions=y(0) = 1; y'(0) = 0", "--domain=t=0:30"
    done = launch("solve", "--method=pinn", "--widths=4", "--optimizer=adam", "--steps=5", *flags)
    assert done.status == 1
    assert not oscjax.load(done.workdir / "result.oscjax").converged
    assert len(pd.read_csv(done.workdir / "history.csv")) == 5


@pytest.mark.parametrize("name", [name for name, case in pinn.CASES.items() if case.exact])
def test_the_cases_closed_forms_solve_them(name):
    case = pinn.CASES[name]
    problem = oscjax.Problem(*case[:4], region=case.region)
    points = [low + (high - low) * np.array([1e-4, 0.3, 0.8]) for low, high in case.domain.values()]
    if case.region:  # Each has the unit circle in its boundary.
        points = [np.cos([0.1, 2.0, 4.0]), np.sin([0.1, 2.0, 4.0])]
    found = oscjax.residual(problem, oscjax.formula(case.exact, problem.axes, case.params), *points)
    assert max(abs(found.equation).max(), abs(found.conditions).max()) < 1e-9


def test_the_plain_recipe_learns_the_oscillators():
    assert plain_pinn.run(plain_pinn.Settings(widths=(16, 16), steps=3000, batch_size=64))["mse"] < 3e-3
