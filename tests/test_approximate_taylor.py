"""Taylor series, against mpmath's and closed forms."""

import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oscjax
from oscjax.equations.formulas import FUNCTIONS

TRUTHS = {
    "abs": abs,
    "real": mpmath.re,
    "imag": mpmath.im,
    "log2": lambda u: mpmath.log(u, 2),
    "heaviside": lambda u: 1,
    "atan2": lambda u: mpmath.atan2(u, 2),
    "min": lambda u: u,
    "max": lambda u: 2,
    "mod": lambda u: u,
    "where": lambda u: u**3,
}


def series(source, order, centre=0.0, reach=0.1):
    domain = {"x": (centre - reach, centre + reach)}
    return oscjax.approximate(source, domain, method="taylor", order=order, centre=centre)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_of_the_text_syntax(name):
    shift = int(name.endswith("cosh") and name.startswith("a"))
    u = f"({shift} + x + x^2/2)"
    text = {1: f"{name}{u}", 2: f"{name}({u}, 2)", 3: f"where(x < 1, {u}^3, 0)"}[FUNCTIONS[name][0]]
    truth = TRUTHS.get(name) or getattr(mpmath, name.replace("arc", "a"))
    with mpmath.workdps(40):
        expected = [float(value) for value in mpmath.diffs(lambda x: truth(shift + x + x**2 / 2), 0.375, 12)]
    np.testing.assert_allclose(series(text, 12, 0.375).derivatives(), expected, rtol=1e-9, atol=1e-9)


def test_order_30():
    expected = [math.factorial(n - 1) * (0.0, 1.0, 0.0, -1.0)[n % 4] if n else 0 for n in range(31)]
    np.testing.assert_allclose(series("atan(x)", 30).derivatives(), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (lambda x: x**2.0, [0, 0, 2, 0, 0]),
        ("2^x", np.log(2) ** np.arange(5)),
        ("(1 + x)^x", [1, 0, 2, -3, 20]),
        ("sin(x)/x", [1, 0, -1 / 3, 0, 1 / 5]),
        (jax.nn.sigmoid, [1 / 2, 1 / 4, 0, -1 / 8, 0]),
        (lambda x: jnp.array([x, 1]) @ jnp.array([x, x**3]), [0, 0, 2, 6, 0]),
    ],
)
def test_at_zero(source, expected):
    np.testing.assert_allclose(series(source, 4).derivatives(), expected, atol=1e-11)


@given(st.floats(-2, 2), st.floats(-2, 2))
def test_mixed_derivatives(x, y):
    domain = {"x": (-2, 2), "y": (-2, 2)}
    model = oscjax.approximate("exp(2*x)*sin(y)", domain, method="taylor", order=6, centre={"y": y, "x": x})
    i, j = model.exponents.T
    np.testing.assert_allclose(model.derivatives(), 2.0**i * np.exp(2 * x) * np.sin(y + j * np.pi / 2), atol=1e-9)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("abs(x)", "corner"),
        ("where(x > 0, x, 0)", "corner"),
        ("sqrt(x^2)", "not finite at the centre"),
        ("sqrt(x^4)/x", "not finite at the centre"),
        ("1/x", "not finite at the centre"),
        (math.exp, "jax.numpy"),
    ],
)
def test_what_has_no_series_is_refused(source, message):
    with pytest.raises(ValueError, match=message):
        series(source, 3)
