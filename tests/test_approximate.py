"""Networks and polynomials from `approximate`, against the functions that they learn."""

import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oscjax
from oscjax import approximate

X = np.random.default_rng(0).uniform(0, np.pi, 100)
BETWEEN = np.linspace(X.min(), X.max(), 500)


def scalar(x):
    return x**2 + np.sin(5 * x)


def vector(x):
    return np.column_stack([x[:, 0] ** 3 * np.sin(2 * x[:, 1]) ** 2, x[:, 2] ** 2 + x[:, 0]])


def miss(model, function, points):
    return np.abs(model(points) - function(points)).mean()


def noise(size, seed=1):
    return np.random.default_rng(seed).normal(size=size)


def test_the_scalar_function_from_100_samples_and_a_new_length_without_compiling(compilations):
    assert miss(approximate((X, scalar(X))), scalar, BETWEEN) < 1e-9
    with compilations() as seen:
        approximate((X[:90], scalar(X[:90])))
    assert not seen


def test_the_vector_function_from_100_samples():
    x, fresh = np.split(np.random.default_rng(1).uniform(0, np.pi, (600, 3)), [100])
    assert miss(approximate((x, vector(x))), vector, fresh.clip(x.min(0), x.max(0))) < 0.05  # scikit-learn: 1.8


@pytest.mark.parametrize(
    ("function", "sigma", "bound"),
    [(scalar, 0.1, 0.04), (lambda x: 0 * x, 1.0, 0.2), (lambda x: 1.0 * (x > 1), 0.05, 0.03)],
    ids=["smooth", "nothing", "step"],
)
def test_noise_is_not_fitted_and_shows_in_the_error(function, sigma, bound):
    model = approximate((X, function(X) + sigma * noise(100)))
    assert miss(model, function, BETWEEN) < bound
    assert 0.4 * sigma < model.mean_error < 2 * sigma and model.tested == 15


def test_copies_of_rows_are_not_taken_for_exact_values():
    model = approximate((np.tile(X[:40], 3), np.tile(X[:40] + 0.3 * noise(40), 3)))
    assert miss(model, lambda x: x, X[:40]) < 0.12 < model.mean_error


def test_a_trend_with_fast_harmonics():
    def level(t):
        return 40 * t + 3 * np.sin(150 * t) + 0.8 * np.sin(300 * t)

    t = np.linspace(0, 1, 1000)
    assert miss(approximate((t, level(t) + 0.3 * noise(1000))), level, t) < 0.13


def test_many_inputs_and_many_outputs():
    x, slopes = np.random.default_rng(0).random((200, 70)), np.linspace(-1, 1, 70)
    assert miss(approximate((x, x @ slopes)), lambda x: x @ slopes, (x[:50] + x[50:100]) / 2) < 1e-8
    rates = np.linspace(1, 5, 40)
    model = approximate((X, np.sin(np.outer(X, rates))))
    assert miss(model, lambda x: np.sin(np.outer(x, rates)), BETWEEN) < 1e-7


def test_samples_that_span_decades():
    def gain(f):
        return 1 / np.hypot(1, f / 300)

    f = np.geomspace(1, 1e6, 100)
    assert miss(approximate((f, gain(f))), gain, np.geomspace(1, 1e6, 333)) < 1e-5


@pytest.mark.parametrize(
    ("source", "span", "function", "bound"),
    [
        ("x^2 + sin(5*x)", (0, np.pi), scalar, 1e-9),
        (math.gamma, (0.5, 4), np.vectorize(math.gamma), 1e-6),
        ("sin(x)", (1.7e9, 1.7e9 + 10), np.sin, 1e-6),
        ("1e200*sin(x)", (0, 3), lambda x: 1e200 * np.sin(x), 1e193),
        ("sqrt(x)", (0, 1), np.sqrt, 1e-5),
    ],
)
def test_functions_report_their_true_error(source, span, function, bound):
    model, x = approximate(source, {"x": span}), np.linspace(*span, 1001)
    errors = np.abs(model(x) - function(x))
    assert errors.max() < bound and errors[1:-1].max() / 2 < model.max_error < 3 * errors.max()


def test_names_and_shapes():
    model = approximate("a*x*y; x + y", {"y": (0, 1), "x": (1, 2)}, params={"a": 2}, method="polynomial")
    assert model.inputs == ("y", "x") and model(x=np.ones((4, 1)), y=np.ones(3)).shape == (4, 3, 2)
    for values in (model(0.5, 2), model([0.5, 2]), model({"x": 2, "y": 0.5})):
        np.testing.assert_allclose(values, [2, 2.5])
    frame = pd.DataFrame({"p": X, "q": X[::-1]})
    learnt = approximate((frame, frame.p * frame.q), method="polynomial")
    np.testing.assert_allclose(learnt(frame[["q", "p"]]), X * X[::-1], atol=1e-12)


@pytest.mark.parametrize(
    ("options", "bound"),
    [
        ({"widths": (6, 6), "activation": "logistic", "initialisation": "glorot", "features": 3, "starts": 2}, 1e-3),
        ({"widths": (8,), "optimizer": "lbfgs", "steps": 300}, 1e-2),
        ({"widths": (16,), "activation": "relu", "optimizer": "momentum", "starts": 4, "features": 3}, 3e-2),
        ({"widths": (16,), "optimizer": "adam", "learning_rate": 0.03}, 1e-2),
        ({"widths": (16,), "optimizer": "soap", "steps": 1000, "learning_rate": 0.03}, 1e-2),
    ],
    ids=["lm", "lbfgs", "momentum", "adam", "soap"],
)
def test_chosen_networks(options, bound):
    model = approximate((X, 5 + np.sin(2 * X)), **options)
    assert miss(model, lambda x: 5 + np.sin(2 * x), BETWEEN) < bound
    assert model.networks[0].widths == options["widths"] and model.features == options.get("features", 1)
    assert "optimizer" not in options or len(model.losses) == options.get("starts", 1)


@pytest.mark.parametrize("optimizer", ["bfgs", "ssbroyden", "gauss_newton"])
def test_the_optimisers_with_a_dense_matrix_get_a_small_network(optimizer):
    model = approximate((X, np.sin(2 * X)), optimizer=optimizer, steps=150)
    assert model.networks[0].widths == (10, 6) and miss(model, lambda x: np.sin(2 * x), BETWEEN) < 1e-2
    with pytest.raises(ValueError, match="too many"):
        approximate((X, X), optimizer=optimizer, widths=(80, 80))


def test_degree_20_keeps_its_digits():
    derivatives, x = noise(21), np.linspace(-10, 10, 2000)
    y = sum(value * (x - 1) ** n / math.factorial(n) for n, value in enumerate(derivatives))
    model = approximate((x, y), method="polynomial", degree=20, centre=1)
    np.testing.assert_allclose(model.derivatives(), derivatives, atol=1e-7)
    assert model.derivatives(3)[19] == pytest.approx(derivatives[19] + 2 * derivatives[20], abs=1e-7)


@given(st.integers(0, 6), st.floats(-1e3, 1e3), st.floats(0.1, 1e3), st.integers(0, 99))
def test_a_polynomial_is_recovered_with_its_degree(degree, low, span, seed):
    truth = np.polynomial.Chebyshev([*noise(degree, seed), 1], domain=[low, low + span])
    x = np.linspace(low, low + span, 60)
    model = approximate((x, truth(x)), method="polynomial")
    assert model.degree >= degree and model.max_error < 1e-8
    assert model.derivatives(low)[0] == pytest.approx(truth(low), abs=1e-7)


@pytest.fixture(scope="module", params=["mlp", "polynomial", "taylor"])
def sine(request):
    return approximate("sin(x)", {"x": (0, 2)}, method=request.param, order=20 if request.param == "taylor" else None)


@pytest.mark.parametrize(("wide", "bound"), [(False, 2e-5), (True, 1e-7)])
def test_transforms(sine, wide, bound):
    x = np.linspace(0.1, 1.9, 7)
    with jax.enable_x64(wide):
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(sine)))(jnp.array(x))
        passed = jax.jit(lambda model, x: model(x))(sine, jnp.array(x))
    np.testing.assert_allclose([values, passed, slopes], [np.sin(x), np.sin(x), np.cos(x)], atol=bound)
    assert sine(x).dtype == np.float64 and np.abs(sine(x) - np.sin(x)).max() < 1e-8


def test_saving(sine, tmp_path):
    oscjax.save(tmp_path / "sine.oscjax", sine)
    loaded = oscjax.load(tmp_path / "sine.oscjax")
    assert loaded(1.25) == sine(1.25) and loaded.summary() == sine.summary()


@pytest.mark.parametrize("kind", ["Network", "Polynomial"])
def test_files_saved_earlier(kind):
    model = oscjax.load(Path(__file__).parent / "saved" / f"{kind}.oscjax")
    assert type(model).__name__ == kind and model(x=1.0) == pytest.approx(np.sin(2), abs=1e-7)


def test_a_network_answers_only_where_it_learnt():
    model = approximate((X, scalar(X)))
    assert np.isfinite(model(X.max() + 0.1)) and np.isfinite(model(4, extrapolate=True))
    assert np.isnan(jax.jit(model)(4.0))
    with pytest.raises(ValueError, match="outside"):
        model(4)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(approximate((X + 1.7e9, X)))(1.7e9 + 1)


@pytest.mark.parametrize(("text", "panels"), [("x; 2", 4), ("x*y", 4), ("x*y*z", 2)])
def test_figures(text, panels):
    model = approximate(text, {name: (0, 1) for name in "xyz" if name in text}, method="polynomial", degree=3)
    page = model.replace(names=tuple(f"${name}_^$" for name in model.names)).plot()
    page.canvas.draw()
    assert len(page.axes) == panels
    if len(model.inputs) == 1:
        _, curve = page.axes[0].lines
        np.testing.assert_allclose(curve.get_ydata(), curve.get_xdata(), atol=1e-12)
    elif len(model.inputs) == 2:
        grid = np.linspace(0, 1, 100)
        np.testing.assert_allclose(page.axes[0].collections[0].get_array(), np.outer(grid, grid), atol=1e-12)
    else:
        np.testing.assert_allclose(page.axes[0].lines[0].get_ydata(), model.samples[:, :3].prod(axis=1), atol=1e-12)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (([], []), {}, "a row for each sample"),
        ((X, X[1:]), {}, "100 rows of x but 99"),
        ((X, np.where(X > 3, np.nan, X)), {}, "NaN"),
        ((0 * X, X), {}, "same inputs"),
        ((X, X), {"test": 0.9}, "share"),
        ((X, X), {"seed": -1}, "seed"),
        ((X, X), {"method": "taylor"}, "polynomial"),
        ((X, X), {"degree": 3}, "belongs to polynomial"),
        ((X, X), {"method": "polynomial", "degree": 99}, "Lower degree"),
        ((X, X), {"optimizer": "lm", "widths": (999, 999)}, "too many"),
        ((X, X), {"optimizer": "lm", "learning_rate": 0.1}, "no learning_rate"),
        ("x", {}, "needs a domain"),
        ("x", {"domain": {"x": (1, 0)}}, "low to high"),
        ("log(x)", {"domain": {"x": (-1, 1)}}, "not finite at x = -"),
        ("x", {"domain": {"x": (0, 1)}, "samples": 10**12}, "samples"),
        (lambda x: None, {"domain": {"x": (0, 1)}}, "must return"),
    ],
)
def test_bad_input_says_why(source, options, message):
    with pytest.raises(ValueError, match=message):
        approximate(source, **options)


def test_values_near_overflow_are_refused():
    with pytest.raises(ValueError, match="larger unit"):
        oscjax.approximate((np.arange(50.0), 1e307 * np.sin(np.arange(50.0))))
