import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oscjax
from oscjax import d
from oscjax.equations.analysis import deltas
from oscjax.equations.analysis.forms import form_of


def in_python(y, x, p):
    return d(y, "x", "x")(x) + y(x) - (3 + y(x)) * oscjax.delta(p["a"] - 2 * x)


@pytest.mark.parametrize("equation", ["y'' + y = (3 + y)*delta(a - 2*x)", "y'' + y = (3 + y)δ(a - 2x)", in_python])
def test_a_delta_has_a_place_and_a_weight(equation):
    problem = oscjax.Problem(equation, "y(0) = 0; y(1) = 0", {"x": (0, 1)}, {"a": 0.5})
    with jax.enable_x64(True):
        form = form_of(problem, deltas=True)
        program = form.equation.program
        point = ([0.25], [jnp.array(2.0), jnp.array(7.0)], form.params)
        assert np.allclose(deltas.places(program, *point), [(0, 0.25, -2)])
        assert np.allclose(deltas.weights(program, *point), -5)
        assert np.allclose(deltas.without_deltas(program)(*point), 9)
    assert deltas.is_linear_in_deltas(program.code)
    with pytest.raises(ValueError, match="delta function"):
        form_of(problem)
    with pytest.raises(ValueError, match="delta function"):
        oscjax.residual(problem, jnp.sin, [0.1])
