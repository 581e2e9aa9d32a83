import jax
import numpy as np
import pandas as pd
import pytest

import oscjax
from experiments import capacity, oscillator, universal_approximation

RLC = "--t=0:5e-4", "--omega0=4e4:7e4", "--gamma=2e3:8e3", "--amplitude=0:5"


def test_the_main_job_learns_a_family_in_any_units_and_predict_answers(launch, tmp_path):
    done = launch(*RLC, "--steps=3000")
    assert done.status == 0, done.err
    t, omega0, gamma, phi, size = (
        np.random.default_rng(0).uniform([0, 4e4, 2e3, 0, 0], [5e-4, 7e4, 8e3, 1, 5], (9999, 5)).T
    )
    omega = np.sqrt(omega0**2 - gamma**2)
    y, y0 = size * np.exp(-gamma * t) * np.cos(omega * t + phi), size * np.cos(phi)
    network, family = (oscjax.load(done.workdir / f"from_{name}.oscjax") for name in ("samples", "equation"))
    assert sum(np.size(leaf) for leaf in jax.tree.leaves(network.weights)) <= 13_000
    found = {
        "samples": network(t=t, omega=omega, gamma=gamma, phi=phi, amplitude=size),
        "equation": family(t=t, omega0=omega0, gamma=gamma, y0=y0, v0=-gamma * y0 - omega * size * np.sin(phi)),
    }
    for name, most in (("samples", 1e-6), ("equation", 1e-9)):
        mse = np.mean((found[name] - y) ** 2)
        assert mse < most * 5**2 and mse / 2 < done.metrics[f"from_{name}_mse"] < 2 * mse
    pd.DataFrame({"amplitude": size, "phi": phi, "t": t, "omega": omega, "gamma": gamma}).to_csv(
        tmp_path / "points.csv"
    )
    answer = launch("predict", f"--model={done.workdir / 'from_samples.oscjax'}", "--data=points.csv")
    np.testing.assert_allclose(pd.read_csv(answer.workdir / "predictions.csv")["y"], found["samples"], atol=1e-9)


@pytest.mark.parametrize(
    ("experiment", "small"), [(oscillator, {"t": (0, 5), "steps": 100}), (universal_approximation, {"samples": 640})]
)
def test_a_training_experiment_can_be_vmapped_over_seeds_and_rates(x64, experiment, small):
    def run(seed, learning_rate):
        return experiment.run(experiment.Settings(seed=seed, learning_rate=learning_rate, **small))

    shapes = jax.eval_shape(jax.vmap(run), np.arange(3), np.full(3, 1e-3))
    assert {leaf.shape[0] for leaf in jax.tree.leaves(shapes)} == {3}


def test_the_published_networks_have_their_sizes_and_learn():
    settings = universal_approximation.Settings(samples=20_000, epochs=3, learning_rate=1e-3)
    result = universal_approximation.run(settings)
    sizes = [sum(np.size(leaf) for leaf in jax.tree.leaves(done.model.weights)) for done in result.values()]
    assert sizes == [449, 8769, 12_929]
    assert all(done.training.train_loss[-1] < done.training.train_loss[0] for done in result.values())
    figures = universal_approximation.report(settings, result).figures
    assert [len(draw().axes) for draw in figures.values()] == [3, 4]


def test_the_error_falls_with_width():
    settings = capacity.Settings(widths=(2, 16), depths=(2,), seeds=3, steps=1000)
    runs = capacity.run(settings)
    assert runs["test_mse"][runs["width"] == 16].max() < runs["test_mse"][runs["width"] == 2].min() / 3
    assert len(capacity.report(settings, runs).figures["capacity"]().axes[0].lines) == 1
