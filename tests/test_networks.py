import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import oscjax
from oscjax.networks.activations import sine

BY_NUMPY = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "logistic": special.expit,
    "silu": lambda x: x * special.expit(x),
    "sine": np.sin,
}


@pytest.mark.parametrize("activation", BY_NUMPY)
def test_an_mlp_computes_what_numpy_does(x64, activation):
    random, sizes = np.random.default_rng(0), [3, 7, 4, 2]
    layers = [
        (random.normal(size=shape), random.normal(size=shape[1])) for shape in zip(sizes, sizes[1:], strict=False)
    ]
    weights = {"params": {f"Dense_{n}": {"kernel": kernel, "bias": bias} for n, (kernel, bias) in enumerate(layers)}}
    x = hidden = random.normal(size=(5, 3))
    for kernel, bias in layers[:-1]:
        hidden = BY_NUMPY[activation](hidden @ kernel + bias)
    found = jax.jit(oscjax.MLP((7, 4), 2, activation).apply)(weights, x)
    np.testing.assert_allclose(found, hidden @ layers[-1][0] + layers[-1][1], atol=1e-12)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-5), (np.float64, 3e-14)])
def test_the_polynomial_sine_and_its_derivatives(x64, dtype, error):
    x, function = np.linspace(-30, 30, 2001, dtype=dtype), sine
    for order in range(4):
        np.testing.assert_allclose(
            jax.jit(jax.vmap(function))(x), np.sin(x.astype(float) + order * np.pi / 2), atol=error
        )
        function = jax.grad(function)


def test_torch_initialisation_fills_the_documented_range():
    layer = jax.jit(oscjax.MLP((400,), initialisation="torch").init)(jax.random.key(0), jnp.zeros(25))["params"]
    for part in layer["Dense_0"].values():
        assert 0.19 < np.abs(part).max() <= 0.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"activation": "tnah"}, "tanh"), ({"widths": (8, 0)}, "at least one"), ({"widths": (10**5,) * 2}, "limit")],
)
def test_a_bad_network_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        oscjax.MLP(**options)
