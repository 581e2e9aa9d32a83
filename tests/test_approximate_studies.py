"""The approximate command and the studies built on it."""

import jax
import numpy as np
import pytest

from experiments import approximate, local_minima, mlp_regression, robot_arm, taylor
from oscjax import Range

pytestmark = pytest.mark.usefixtures("x64")  # As under the launcher.


def reported(experiment, **flags):
    settings = experiment.Settings(**flags)
    return drawn(experiment.report(settings, experiment.run(settings)))


def swept(experiment, seeds, **flags):
    """The report for each seed, from one vmapped run."""
    results = jax.jit(jax.vmap(lambda seed: experiment.run(experiment.Settings(seed=seed, **flags))))(np.array(seeds))
    return [
        experiment.report(
            experiment.Settings(seed=seed, **flags), jax.tree.map(lambda x, row=row: np.asarray(x)[row], results)
        )
        for row, seed in enumerate(seeds)
    ]


def drawn(report):
    assert all(figure().axes for figure in report.figures.values())
    return report


def test_methods_are_compared_in_one_figure():
    methods = ("mlp", "polynomial", "taylor")
    report = reported(approximate, function="exp(x)", domain={"x": Range(-1, 1)}, method=methods, order=3)
    assert report.metrics["taylor"]["max_error"] == pytest.approx(np.e - 8 / 3, rel=1e-3)
    assert report.metrics["mlp"]["max_error"] < 1e-8 and report.models["result"] is report.models["polynomial"]
    np.testing.assert_allclose(report.tables["derivatives_taylor"]()["y"], 1)
    assert len(report.figures["approximation"]().axes[0].lines) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "either --function"),
        ({"function": "x"}, "--domain"),
        ({"function": "x", "domain": {"x": (0, 1)}, "target": ("y",)}, "--target belongs with --data"),
        ({"data": "table.csv", "order": 3}, "--order belongs with --method=taylor"),
    ],
)
def test_no_flag_is_ignored(flags, message):
    with pytest.raises(ValueError, match=message):
        approximate.Settings(**flags)


def test_the_published_coefficients_and_networks_in_a_vmapped_sweep():
    first, second = swept(taylor, [0, 1], orders=(2, 30), samples=100, widths=(16, 16), steps=2000)
    assert max(drawn(first).metrics["table_gap"].values()) < 1e-3
    np.testing.assert_allclose(first.tables["coefficients"]["true"][-3:], [0.0224, -0.2216, -0.0602], atol=1e-4)
    assert first.metrics["series_max_error"]["order_30"] < 1e-3
    assert 0.1 > first.metrics["powers"]["train_mse"] != second.metrics["powers"]["train_mse"]


def test_some_starts_stall():
    (report,) = swept(local_minima, [0], starts=16, samples=64)
    assert drawn(report).metrics["best_mse"] < 3e-3 and report.metrics["worst_mse"] > 0.1
    assert 1 <= report.metrics["stalled"] < 16 and report.metrics["diverged"] == 0


def test_the_default_beats_the_recipe_in_a_vmapped_sweep():
    for report in swept(mlp_regression, [0, 1], functions=("scalar",), widths=(10, 10)):
        assert 1e4 * drawn(report).metrics["scalar_default_mean_error"] < report.metrics["scalar_recipe_mean_error"] < 1


def test_the_arm_reaches_its_targets_with_one_elbow_branch_only():
    np.testing.assert_allclose(robot_arm.tip(np.pi / 2, -np.pi / 2), (2, 2))
    assert reported(robot_arm, variants=("symmetric",)).metrics["symmetric"]["max_miss"] < 1e-5
    assert reported(robot_arm, variants=("both_elbows",), samples=128).metrics["both_elbows"]["mean_miss"] > 1


def test_the_wrap_of_the_base_angle():
    metrics = reported(robot_arm, variants=("raw", "wrapped"), samples=300, radii=Range(1.5, 3.5)).metrics
    assert metrics["raw"]["max_miss"] < 0.2 and metrics["wrapped"]["max_miss"] > 1
