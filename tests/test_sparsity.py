import jax
import jax.numpy as jnp
import numpy as np
import pytest

from oscjax import Problem, d
from oscjax.equations.analysis.forms import form_of
from oscjax.equations.analysis.system import highest_pattern, is_permutation, system_of

N = 12
RANDOM = np.random.RandomState(1)
MATRIX = RANDOM.normal(size=(N, N)) * (RANDOM.uniform(size=(N, N)) < 0.2)
TAILS, HEADS = RANDOM.randint(N, size=(2, 9))
FORCES = {
    "roll": lambda x: jnp.roll(x, 2) * jnp.sin(x),
    "pad": lambda x: jnp.diff(jnp.pad(x, 1), 2),
    "matrix": lambda x: (2 * MATRIX) @ x**2,
    "row": lambda x: x @ MATRIX,
    "graph": lambda x: jnp.zeros(N).at[HEADS].add(x[TAILS] * x[HEADS]),
    "grid": lambda x: (x.reshape(3, 4) * x.reshape(3, 4).sum(axis=0)[None, ::-1]).T.ravel(),
    "softplus": lambda x: jax.nn.softplus(jnp.concatenate([x[5:], jnp.ones(5)])),
}


def system(residual):
    with jax.enable_x64(True):
        return system_of(form_of(Problem(residual, "", {"t": (0, 1)}, unknowns={"x": N}), arrays=True))


@pytest.mark.parametrize("name", FORCES)
def test_the_pattern_is_that_of_the_jacobian(name):
    force = FORCES[name]
    found = system(lambda x, t, p: d(x, "t")(t) - force(x(t)))
    pattern = np.zeros((N, N), bool)
    pattern[tuple(found.coupling.entries)] = True
    jacobian = jax.jit(jax.jacfwd(force))(np.linspace(0.3, 1, N, dtype=np.float32))
    np.testing.assert_array_equal(pattern, (jacobian != 0) | np.eye(N, dtype=bool))
    assert is_permutation(highest_pattern(found))


def test_an_operation_without_a_rule_couples_everything():
    found = system(lambda x, t, p: jnp.cumsum(d(x, "t")(t)) + x(t))
    assert found.coupling.entries.shape == (2, N * N)
    assert not is_permutation(highest_pattern(found))
