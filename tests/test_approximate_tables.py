"""Tables with holes, replicates and stand-ins, against the functions that they were drawn from."""

import itertools

import jax
import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st

import oscjax
from experiments import robot_arm
from oscjax import approximate
from oscjax.approximation.from_table import table_task


def random(seed=0):
    return np.random.default_rng(seed)


def lattice(*levels):
    return np.array(list(itertools.product(*(np.linspace(0, 1, count) for count in levels))))


def in_holes(x, points):
    holes = table_task(x, random().normal(size=len(x)), None, 0).holes
    return np.zeros(len(points), bool) if holes is None else holes.contain(points.reshape(len(points), -1))


def test_a_hole_in_one_input_is_outside_the_range_however_the_model_is_called(tmp_path):
    x = np.r_[np.linspace(0, 3, 100), np.linspace(7, 10, 100)]
    model = approximate((x, np.sqrt(x) + abs(x - 1.5)), method="polynomial")
    oscjax.save(tmp_path / "model", model)
    for one, point in itertools.product((model, oscjax.load(tmp_path / "model")), (3.1, 4.9, 6.9)):
        with pytest.raises(ValueError, match=f"x = {point} is outside the range.*hole"):
            one([1.0, point])
    between = np.r_[np.linspace(0.1, 3, 333), np.linspace(7, 10, 333)]
    assert abs(model(between) - np.sqrt(between) - abs(between - 1.5)).max() < 10 * model.max_error
    assert np.isfinite(model(4.9, extrapolate=True)) and "holes" in model.summary()
    with jax.enable_x64(True):
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(model)))(np.array([1.0, 4.9]))
    assert np.isnan(values).tolist() == np.isnan(slopes).tolist() == [False, True]


def test_a_network_refuses_the_middle_of_a_ring_and_draws_it_blank():
    x = random().uniform(-1, 1, (500, 2))
    x = x[np.hypot(*x.T) > 0.6]
    model = approximate((x, np.sin(x)))
    with pytest.raises(ValueError, match="hole"):
        model(0.1, -0.1)
    np.testing.assert_allclose(model(x), np.sin(x), atol=1e-6)
    values = jax.jit(lambda model, x: model(x))(model, np.array([[0.1, -0.1], [0.8, 0.1]]))
    assert np.isnan(values).tolist() == [[True, True], [False, False]]
    blank = model.plot().axes[0].collections[0].get_array().mask
    assert blank[50, 50] and not blank[50, 5]


@pytest.mark.parametrize(
    ("inputs", "is_empty", "inside"),
    [
        (2, lambda x: (x > 0.5).all(axis=1), [0.8, 0.9]),
        (2, lambda x: abs(x[:, 0] - x[:, 1]) > 0.2, [0.8, 0.2]),
        (3, lambda x: np.linalg.norm(x - 0.5, axis=1) < 0.4, [0.5, 0.5, 0.5]),
        (5, lambda x: np.hypot(x[:, 1] - 0.5, x[:, 3] - 0.5) < 0.3, [0.9, 0.5, 0.1, 0.5, 0.3]),
        (12, lambda x: abs(x[:, 7] - 0.5) < 0.05, [0.5] * 12),
    ],
    ids=["corner", "correlated", "ball", "two_of_five", "one_of_twelve"],
)
def test_holes_in_several_inputs(inputs, is_empty, inside):
    x = random().random((1000, inputs))
    x = x[~is_empty(x)]
    assert in_holes(x, np.vstack([inside, x])).tolist() == [True] + [False] * len(x)


def test_nights_and_the_way_to_a_stray_sample_are_holes():
    hours = np.add.outer(24.0 * np.arange(30), np.arange(12)).ravel()
    assert in_holes(hours, 24.0 * np.arange(29) + 17).all() and not in_holes(hours, hours[hours % 24 < 11] + 0.5).any()
    assert in_holes(np.append(random().random(100), 30), np.array([0.5, 2, 15])).tolist() == [False, True, True]


@given(st.integers(0, 10**6), st.integers(5, 400), st.integers(1, 4), st.sampled_from(["random", "standard_normal"]))
def test_random_tables_have_no_holes(seed, rows, inputs, distribution):
    x = getattr(random(seed), distribution)((rows, inputs))
    assert table_task(x, x[:, 0], None, 0).holes is None


@pytest.mark.parametrize(
    "x",
    [
        lattice(3, 200),
        lattice(4, 4, 4, 4),
        lattice(5, 60) + 1e-3 * random().normal(size=(300, 2)),
        np.column_stack([random().random(300), random(1).integers(0, 3, 300)]),
        np.geomspace(1, 1e6, 60),
        np.r_[np.linspace(0, 1, 200), np.linspace(1.5, 10, 12)],
    ],
    ids=["few_levels", "four_inputs", "measured_settings", "mixed", "decades", "refined"],
)
def test_designed_tables_have_no_holes(x):
    assert table_task(x, random().normal(size=len(x)), None, 0).holes is None


@pytest.mark.parametrize("samples", [300, 2000])
def test_the_arm_has_no_hole_within_its_reach(samples):
    base, elbow = random().uniform([-np.pi, 0.3], [np.pi, 2.94], (samples, 2)).T
    targets = np.multiply.outer(np.linspace(0.5, 3.9, 35), np.exp(1j * np.linspace(-np.pi, np.pi, 90))).ravel()
    assert not in_holes(np.column_stack(robot_arm.tip(base, elbow)), np.c_[targets.real, targets.imag]).any()


@pytest.mark.parametrize("scatter", [0, 1e-6, 1e-2])
def test_replicates_do_not_hide_the_error_between_their_inputs(scatter):
    x = np.repeat(np.linspace(0, 10, 12), 20) + scatter * random().normal(size=240)
    model = approximate((x, np.sin(3 * x) + 1e-3 * random(1).normal(size=240)), method="polynomial")
    between = np.linspace(0.1, 9.9, 200)
    assert abs(model(between) - np.sin(3 * between)).max() < 10 * model.max_error and model.tested == 40


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(2, 8), st.sampled_from([0, 1e-6]))
def test_no_input_is_both_trained_and_tested_on(seed, inputs, replicates, scatter):
    x = np.repeat(random(seed).random((20, inputs)), replicates, axis=0)
    x += scatter * random(seed).normal(size=x.shape)
    task = table_task(x, np.arange(len(x)), None, seed)
    assert sorted(task.train_and_test().y[:, 0]) == list(range(len(x)))
    assert not set(task.train.y[:, 0] // replicates) & set(task.test.y[:, 0] // replicates)


def test_two_inputs_are_too_few_to_test_between():
    with pytest.raises(ValueError, match="only 2 different inputs"):
        approximate((np.repeat([0.0, 1.0], 10), random().normal(size=20)))


@pytest.mark.parametrize("stand_in", [-999, 9.9e37, 0])
def test_stand_ins_among_the_outputs_are_left_out(stand_in, tmp_path):
    x = np.linspace(0, 3, 200)
    y = 20 + np.sin(2 * x)
    y[random().choice(200, 15, replace=False)] = stand_in
    oscjax.save(tmp_path / "model", approximate((x, y)))
    model = oscjax.load(tmp_path / "model")
    np.testing.assert_allclose(model(x), 20 + np.sin(2 * x), atol=1e-6)
    assert f"15 rows with a stand-in for a missing y ({stand_in:g})" in model.summary()


def test_stand_ins_among_the_inputs_and_the_test_samples_are_left_out():
    dose, time = random().random((2, 100))
    y = dose * time
    dose[:5] = y[-2:] = -999
    columns = {"dose": dose, "time": time}
    model = approximate((columns, y), method="polynomial", test=(columns, y))
    assert model.max_error < 1e-12 and model.tested == 93 and model.domain.min() >= 0
    assert "5 rows with a stand-in for a missing dose (-999)" in model.summary()


def test_a_polynomial_answers_outside_its_samples_only_while_it_is_right():
    x = np.linspace(0, 3, 200)
    assert approximate((x, x**2 - x), method="polynomial")(100.0) == pytest.approx(9900)
    for function in (lambda x: abs(x - 1), lambda x: np.sin(5 * x)):
        model = approximate((x, function(x)), method="polynomial")
        ends = model.bounds[0]
        assert ends[0] < 0 and ends[1] > 3 and abs(model(ends) - function(ends)).max() < max(30 * model.max_error, 1e-5)
        with pytest.raises(ValueError, match="outside the range"):
            model(6.0)


def test_a_misspelt_parameter_of_a_formula_is_refused():
    with pytest.raises(ValueError, match="no parameter 'Pi'"):
        approximate("sin(pi*x)", {"x": (0, 1)}, params={"Pi": 3})


def test_blas_keeps_to_one_thread():
    threads = set()

    def function(x):
        threads.update(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
        return x

    with threadpoolctl.threadpool_limits(2, "blas"):
        approximate(function, {"x": (0, 1)}, method="polynomial")
    assert threads == {1}
