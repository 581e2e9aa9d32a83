"""`sweep` against a loop of plain calls, and how it lays out its runs."""

import itertools
import operator
import os
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oscjax
from oscjax.core import precision, progress
from oscjax.sweeps import placement, tracing

OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.pow]


def plain_calls(run, grid, name):
    return [run(**dict(zip(grid, values, strict=True)))[name] for values in itertools.product(*grid.values())]


def test_plain_python_keeps_its_integers_and_its_digits():
    table = oscjax.sweep(lambda n: {"power": 10**n, "third": n / 3}, {"n": [-3, 2, 15]})
    assert table["power"].tolist() == [1e-3, 100, 1e15] and table["third"].tolist() == [-1, 2 / 3, 5]


def test_plain_python_is_called_once_for_each_run_and_in_order():
    calls = []
    generator = np.random.default_rng(0)

    def run(seed):
        calls.append(seed)
        return {"draw": generator.normal()}

    assert oscjax.sweep(run, {"seed": range(3)})["draw"].tolist() == np.random.default_rng(0).normal(size=3).tolist()
    assert calls == [0, 1, 2]


@pytest.mark.parametrize(
    ("arithmetic", "values"),
    [
        (lambda n: 10**n, [-3, 2]),
        (lambda n: n * n * n / 7, [3, 2000]),
        (lambda n: 1.0 * (1 << n), [2, 40]),
        (lambda x: ((1 + x) - 1) / x, [1e-10, 1e-3]),
        (lambda x: x * 1e30 * 1e30 / 1e38 / 1e20, [1.0, 2.0]),
    ],
)
def test_arithmetic_that_tracing_would_change_is_left_to_python(arithmetic, values):
    def run(setting, scale):
        return {"y": jnp.ones(()) * arithmetic(setting) * scale}

    grid = {"setting": values, "scale": [1.0, 3.0]}
    with pytest.warns(UserWarning, match="since setting cannot be vmapped"):
        table = oscjax.sweep(run, grid)
    np.testing.assert_allclose(table["y"], plain_calls(run, grid, "y"), rtol=1e-6)


@settings(max_examples=60)
@given(
    st.sampled_from(OPERATORS),
    st.lists(st.integers(-40, 40) | st.sampled_from([2**31 - 1, 50_000]), min_size=1, max_size=3),
    st.sampled_from([-2, 0, 3, 7, 0.5]),
    st.booleans(),
)
def test_a_trace_that_is_accepted_computes_what_python_does(operation, values, other, swapped):
    def run(n):
        return operation(other, n % 64) if swapped else operation(n, other)

    if isinstance(tracing.faithful_trace(run, {"n": values}), tracing.Faithful):
        traced = [run(jnp.asarray(value)).item() for value in values]
        assert traced == pytest.approx([run(value) for value in values], rel=1e-5)


def test_harmless_arithmetic_stays_vmapped_and_python_results_keep_their_digits(compilations):
    def run(seed, rate):
        return {"draw": jax.random.uniform(jax.random.key(2 * seed + 1)) * rate, "third": rate / 3, "tenth": 0.1}

    grid = {"seed": range(3), "rate": [0.1, 0.7]}
    with warnings.catch_warnings(action="error"), compilations() as seen:
        table = oscjax.sweep(run, grid)
    assert len(seen) == 1
    np.testing.assert_allclose(table["draw"], plain_calls(run, grid, "draw"), rtol=1e-6)
    assert table["third"].tolist() == plain_calls(run, grid, "third") and set(table["tenth"]) == {0.1}


def test_draws_from_numpy_are_those_of_plain_calls():
    def run(scale):
        return {"y": jnp.asarray(np.random.normal(size=4)).sum() * scale}

    np.random.seed(1)
    expected = plain_calls(run, {"scale": [1.0, 1.0, 2.0]}, "y")
    np.random.seed(1)
    with pytest.warns(UserWarning, match="two calls with the same settings differ"):
        np.testing.assert_allclose(oscjax.sweep(run, {"scale": [1.0, 1.0, 2.0]})["y"], expected)


def test_noise_that_only_a_loop_sees_differs_between_runs():
    def run(seed):
        noise = np.random.default_rng().normal(size=8)
        return {"y": jax.lax.fori_loop(0, 2, lambda _, total: total + jnp.sum(noise), 0.0)}

    with pytest.warns(UserWarning, match="differ"):
        assert len(set(oscjax.sweep(run, {"seed": range(3)})["y"])) == 3


def test_a_run_that_cannot_be_traced_says_where():
    with pytest.warns(UserWarning, match=r"in turn, since n cannot be vmapped.* in test_sweeps_as_plain_calls.py"):
        assert oscjax.sweep(lambda n: {"total": jnp.ones(n).sum()}, {"n": [2, 5]})["total"].tolist() == [2, 5]


def test_large_runs_go_fewer_at_a_time():
    def width(size):
        trace = tracing.faithful_trace(lambda x: jnp.sort(jnp.sin(x * jnp.arange(size)))[1], {"x": [1.0]})
        return placement.compile_to_fit(trace.run, [np.ones(64 * jax.device_count(), np.float32)])[0].width

    assert (width(100), width(10**7)) == (32, 1)


def test_a_run_that_needs_float64_leaves_a_tpu(monkeypatch, x64):
    def run(x):
        with precision.float64():
            return jnp.sin(x)

    traces = [tracing.faithful_trace(function, {"x": [1.0]}).run for function in (run, lambda x: jnp.sin(x))]
    cpus = jax.devices("cpu")
    asked = []
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(jax, "devices", lambda platform=None: asked.append(platform) or cpus)
    platforms = [placement._devices_for(trace, [np.ones(1)]) and asked[-1] for trace in traces]
    assert platforms == ["cpu", None]


class Stages:
    """A watcher that lists what it is told."""

    def __init__(self):
        self.loops = []
        self.seen = {}

    def begin(self, loop, state):
        self.loops.append(loop)
        return 0, state

    def completed(self, done, state):
        self.seen.setdefault(self.loops[-1].name, []).append([np.shape(leaf) for leaf in jax.tree.leaves(state)])

    def end(self):
        self.loops.pop()


def test_a_watched_chunk_steps_its_loops_and_gives_the_same_results():
    def run(seed, rate):
        def walk(state, stage):
            key, position, steps = state
            key, draw = jax.random.split(key)
            return key, position + rate * jax.random.normal(draw) + stage, steps + 1

        key, position, steps = oscjax.resumable("walk", walk, (jax.random.key(seed), 0.0, 0), 5, traceable=True)
        halved, kept = oscjax.resumable("halve", lambda x, _: (x[0] / 2, x[1]), (position, steps), 3, traceable=True)
        slope = jax.grad(lambda x: oscjax.resumable("inner", lambda y, _: y * x, x, 2, traceable=True))(rate)
        return {"y": halved + position + slope + kept + jax.random.uniform(key)}

    grid = {"seed": range(3), "rate": [0.5, 2.0]}
    with progress.watched_by(watcher := Stages()):
        table = oscjax.sweep(run, grid)
    np.testing.assert_allclose(table["y"], plain_calls(run, grid, "y"), rtol=1e-5)
    assert (len(watcher.seen["walk"]), len(watcher.seen["halve"]), "inner" in watcher.seen) == (5, 3, False)
    if jax.device_count() == 1:
        assert watcher.seen["walk"][0] == [(6, 2), (6,), ()]  # The counter is the same in all runs, and stays one.


@pytest.mark.parametrize("threads", ["2", "4"])
def test_batched_lapack_on_a_device_for_each_thread_does_not_hang(threads):
    script = """
import jax, jax.numpy as jnp, oscjax
jax.config.update("jax_num_cpu_devices", 2)
def run(x):
    def step(_, stacks):
        large = jnp.sin(jnp.arange(9e4).reshape(300, 300) * stacks[0][0, 0, 0])
        return [jnp.linalg.eigh(s @ s.mT + jnp.eye(64) * (large @ large).mean())[1] for s in stacks]
    start = jnp.sin(jnp.arange(4.0 * 64 * 64).reshape(4, 64, 64) * x)
    return {"norm": sum((s**2).sum() for s in jax.lax.fori_loop(0, 30, step, [start + k for k in range(3)]))}
assert abs(oscjax.sweep(run, {"x": [1.0, 2.0, 3.0, 4.0]})["norm"] - 3 * 4 * 64).max() < 0.1
"""
    environment = os.environ | {"PJRT_NPROC": threads, "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)
