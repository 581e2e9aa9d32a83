import math
import os
import signal
import socket
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oscjax
from tests import study

STUDY = Path(study.__file__)
SWEEP = "--sweep=seed=0..4; learning_rate=0.05,0.1,1e9"  # 15 runs, which divide among neither 2 nor 8 devices.


@settings(max_examples=8)
@given(st.lists(st.integers(-9, 9), min_size=1, max_size=40), st.lists(st.integers(1, 3), min_size=1, max_size=2))
def test_a_sweep_equals_nested_loops(values, sizes):
    table = oscjax.sweep(lambda x, n: {"total": jnp.full(n, x).sum()}, {"x": values, "n": sizes}, static=("n",))
    rows = [(x, n, x * n) for x in values for n in sizes]
    assert list(zip(table["x"], table["n"], table["total"], strict=True)) == rows


def test_each_group_compiles_once(compilations):
    grid = {"x": np.linspace(0, 1, 300), "name": ["sin", "cos"]}
    with compilations() as seen:
        table = oscjax.sweep(lambda x, name: {"y": getattr(jnp, name)(x)}, grid)
    assert len(seen) == 2
    np.testing.assert_allclose(table["y"][table["name"] == "cos"], np.cos(grid["x"]), atol=1e-6)


def test_a_run_that_cannot_be_traced_goes_in_turn_and_failures_spoil_nothing():
    def run(x):
        if x == 2:
            raise oscjax.ConvergenceError("no")
        return {"y": np.inf if x == 3 else 2.0 * x}

    table = oscjax.sweep(run, {"x": [1, 2, 3, 4]})
    np.testing.assert_array_equal(table["y"], [2, np.nan, np.inf, 8])
    assert table["diverged"].tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    ("grid", "static", "cause"),
    [
        ({"x": []}, (), "none"),
        ({"x": 3}, (), "list of values"),
        ({"x": range(10**12)}, (), "1,000,000"),
        ({"x": [1]}, ("xx",), "Did you mean x"),
    ],
)
def test_a_bad_grid_is_refused(grid, static, cause):
    with pytest.raises(ValueError, match=cause):
        oscjax.sweep(lambda x: {"y": x}, grid, static=static)


@pytest.fixture(scope="module")
def alone():
    with jax.enable_x64(True):
        runs = {(0, 0.1), (3, 0.05), (4, 0.1)}
        return {run: float(study.run(study.Settings(seed=run[0], learning_rate=run[1]))[1]) for run in runs}


def check(workdir, alone):
    table = pd.read_csv(workdir / "sweep.csv").set_index(["seed", "learning_rate"])
    assert table["diverged"].tolist() == [False, False, True] * 5
    for run, loss in alone.items():
        assert table["loss"][run] == pytest.approx(loss, rel=1e-4)  # The first weights are drawn in float32.
    return table


@pytest.mark.parametrize("count", [1, 2, 8])
def test_a_run_in_a_sweep_equals_the_run_alone(launch, alone, count):
    done = launch(STUDY, SWEEP, "--platform=cpu", env={"JAX_NUM_CPU_DEVICES": str(count)})
    assert done.status == 0, done.err
    table = check(done.workdir, alone)
    assert done.metrics["best"]["loss"] == pytest.approx(table["loss"].min())
    medians = pd.read_csv(done.workdir / "summary.csv")["loss.median"]
    assert medians[0] == pytest.approx(table["loss"].xs(0.05, level=1).median())
    x = np.linspace(-1, 1, 16)
    assert np.mean((oscjax.load(done.workdir / "result.oscjax")(x) - x**2) ** 2) < 2 * table["loss"].min()
    assert (done.workdir / "sweep.png").exists()


def test_two_processes_share_a_sweep(command, alone, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    line = [*command, STUDY, SWEEP, "--platform=cpu", f"--workdir={tmp_path}", f"--coordinator={address}", "--hosts=2"]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    hosts = [subprocess.Popen([*line, f"--rank={rank}"], env=env | {"JAX_NUM_CPU_DEVICES": "1"}) for rank in range(2)]
    try:
        assert [host.wait(180) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    check(tmp_path, alone)
    assert '"hosts": 2' in (tmp_path / "metrics.json").read_text()


def test_a_killed_sweep_resumes_without_repeating_finished_chunks(launch, tmp_path):
    args, one = (STUDY, "--sweep=seed=1..96", "--epochs=5", "--platform=cpu"), {"JAX_NUM_CPU_DEVICES": "1"}
    killed = launch(*args, env=one | {"TICKS": str(tmp_path / "first"), "AT": "40", "SIGNAL": "SIGKILL"})
    assert killed.status == -signal.SIGKILL
    resumed = launch(*args, workdir=killed.workdir, env=one | {"TICKS": str(tmp_path / "second")})
    assert (tmp_path / "second").stat().st_size == 64  # The first chunk of 32 was done.
    table = pd.read_csv(resumed.workdir / "sweep.csv")
    assert table["seed"].tolist() == list(range(1, 97)) and table["loss"].nunique() == 96


def test_overflow_is_divergence_and_a_results_padding_is_not():
    t = np.linspace(0, 1, 50)
    table = oscjax.sweep(lambda a: {"big": math.exp(a), "ring": oscjax.fit(t, np.cos(20 * t))}, {"a": [1.0, 2000.0]})
    assert table["diverged"].tolist() == [False, True]


def test_values_that_float32_would_merge_stay_apart():
    table = oscjax.sweep(lambda start: {"since": start - 1.7e9}, {"start": [1.7e9 + 0.25, 1.7e9 + 1.5]})
    assert table["since"].tolist() == [0.25, 1.5]


def test_a_run_that_refuses_its_settings_spoils_no_other(launch):
    data = f"--data={STUDY.parent / 'exports' / 'clean.csv'}"
    done = launch("fit", data, "--sweep=modes=1,50")
    assert done.status == 0 and "modes=50. modes must be" in done.out, done.err
    assert "frequency.1" in done.out
    assert pd.read_csv(done.workdir / "sweep.csv")["diverged"].tolist() == [False, True]
    hopeless = launch("fit", "--data=absent.csv", "--sweep=modes=1,2")
    assert hopeless.status == 2 and not hopeless.workdir.exists()


def test_random_keys_can_be_settings_and_outputs():
    keys = jax.random.split(jax.random.key(0), 3)
    table = oscjax.sweep(lambda key: {"draw": jax.random.uniform(key)}, {"key": keys})
    np.testing.assert_array_equal(table["draw"], jax.vmap(jax.random.uniform)(keys))
    table = oscjax.sweep(lambda seed: {"key": jax.random.key(seed)}, {"seed": [1, 2]})
    assert table["key"][1] == jax.random.key(2) and not table["diverged"].any()
