import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oscjax
from oscjax.io.files import write_csv


def plane(t=(0, 10)):
    """y = 0.1 + 0.2·(t − its middle) + 3k, with inputs that are not in alphabetical order."""
    model = oscjax.Model.of(oscjax.MLP(()), {"t": t, "k": (-1, 1)})
    layer = {"kernel": np.array([[1.0], [3.0]]), "bias": np.array([0.1])}
    return model.replace(weights={"params": {"Dense_0": layer}})


@pytest.fixture(scope="module")
def model():
    return plane()


def test_calls_by_position_or_name_broadcast_in_float64(model):
    t, k = np.linspace(0, 10, 5000)[:, None], np.array([-0.5, 0.7])
    for found in (model(t, k), model(k=k, t=t), model(t, k=k)):
        np.testing.assert_allclose(found, 0.1 + 0.2 * (t - 5) + 3 * k, atol=1e-14)
    assert model([], 0).shape == (0,)
    assert isinstance(model(1, 0), np.float64)


@pytest.mark.parametrize("wide", [False, True])
def test_transforms_work_and_leave_plain_calls_exact(model, wide):
    with jax.enable_x64(wide):
        compiled = jax.jit(lambda t: model(t, 0.5))
        assert compiled(5.0) == pytest.approx(1.6)
        assert jax.jit(lambda result: result(5.0, 0.5))(model) == pytest.approx(1.6)
        np.testing.assert_allclose(jax.vmap(jax.grad(model, 1))(jnp.ones(2), jnp.zeros(2)), 3, rtol=1e-6)
        assert abs(model(5, 0) - 0.1) < 1e-15


def test_outside_the_range_raises_or_is_nan(model):
    with pytest.raises(ValueError, match="t = 11 is outside"):
        model([1, 11], 0)
    assert np.isnan(jax.jit(model)(11.0, 0.0))
    assert np.isnan(jax.grad(model)(11.0, 0.0))
    assert model(11, 0, extrapolate=True) == pytest.approx(1.3)


def test_a_far_origin_is_exact_or_refused():
    late = plane(t=(1.7e9, 1.7e9 + 10))
    assert late(1.7e9 + 6, 0) == pytest.approx(0.3, abs=1e-14)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(late)(1.7e9, 0.0)


@pytest.mark.parametrize(
    ("args", "named", "cause"),
    [
        ((1,), {}, "inputs are t, k"),
        ((1,), {"kk": 0}, "Did you mean k"),
        ((1,), {"t": 1}, "twice"),
        ((1j, 0), {}, "real"),
    ],
)
def test_wrong_inputs_are_named(model, args, named, cause):
    with pytest.raises(ValueError, match=cause):
        model(*args, **named)


def test_users_text_stays_text_in_figures_and_tables(model, tmp_path):
    page = model.replace(inputs=(r"$\bad{$", "_k")).plot()
    page.savefig(tmp_path / "figure.png")
    assert len(page.axes[0].get_legend().texts) == 4
    write_csv(tmp_path / "table.csv", {"=1+1": [-0.1], "a,b": ["@x"]})
    assert (tmp_path / "table.csv").read_text().splitlines() == ['\'=1+1,"a,b"', "-0.1,'@x"]
