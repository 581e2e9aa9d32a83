"""Complex unknowns, parameters and conditions, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, linalg

import oscjax
from oscjax import Problem, d, solve
from oscjax.equations.analysis.complex_unknowns import with_real_unknowns
from oscjax.equations.analysis.programs import trace
from oscjax.equations.settling import settled

SPAN = {"t": (0, 5)}
TIMES = np.linspace(0, 5, 41)


def assert_honest(solution, truth, *points):
    error = abs(solution(*points) - truth).max() / abs(truth).max()
    assert solution.converged and error <= max(10 * solution.error, 1e-13)


FUNCTIONS = [
    *(jnp.exp, jnp.log, jnp.sqrt, jnp.sin, jnp.cos, jnp.tan, jnp.sinh, jnp.cosh, jnp.tanh, jnp.conj, jnp.abs),
    lambda z: (2 - 1j) / z + z / 3 - 1j * z**-3 + z**5,
    lambda z: z**1.5 + 2.0**z + z ** (1 + 2j),
    lambda z: abs(z) ** 2 * z + abs(z) ** 3 + jnp.square(abs(z)),
    lambda z: jnp.where(z.real > 0, z, 1j) + jnp.roll(z, 1) + z.at[0].add(2j) + z[::-1] * z.sum(),
    lambda z: np.array([[1, 1j], [2, 0]]) @ z + np.eye(2) @ z,
]
PARTS = st.lists(st.floats(0.1, 2) | st.floats(-2, -0.1), min_size=4, max_size=4)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_real_arithmetic_agrees_with_complex(function, x64):
    def parts(real, imag):
        value = function(jax.lax.complex(real, imag))
        return value.real, value.imag

    program = trace(parts, np.ones(2), np.ones(2), watched=True)
    assert all(result.dtype.kind != "c" for operation in program.code.operations for result in operation.types)
    both = jax.jit(lambda *args: (program(*args), parts(*args)))

    @given(PARTS)
    def agree(numbers):
        assert_allclose(*both(*np.reshape(numbers, (2, 2))), rtol=1e-12, atol=1e-12)

    agree()


@pytest.mark.parametrize(
    ("equation", "conditions", "params"),
    [
        ("y' = 2i*y", "y(0) = 1 - i", {}),
        ("y' = 2j*y", "y(0) = 1 - 1j", {}),
        ("i y' = -wy", "real(y(0)) = 1; imag(y(0)) = -1", {"w": 2}),
        ("y' = k*y", "y(0) = conj(c)", {"k": 2j, "c": 1 + 1j}),
        (lambda y, t, p: d(y, "t")(t) - 2j * y(t), lambda y, p: [y(0.0) - (1 - 1j)], {}),
    ],
)
def test_a_rotation_however_it_is_written(equation, conditions, params):
    assert_honest(solve(equation, conditions, SPAN, params), (1 - 1j) * np.exp(2j * TIMES), TIMES)


def test_a_name_with_a_meaning_keeps_it():
    assert solve("i' = -i", "i(0) = 1", SPAN)(1.0) == pytest.approx(np.exp(-1))
    assert solve("y' = -i*y", "y(0) = 1", SPAN, {"i": 1})(1.0) == pytest.approx(np.exp(-1))
    for name in ("j", "ki"):
        with pytest.raises(ValueError, match=f"{name} has no value"):
            solve(f"y' = -k*{name}*y", "y(0) = 1", SPAN, {"k": 1})


def test_an_unknown_that_stays_real_may_switch():
    cavity = Problem("x'' + x' + max(x, 0) = abs(a)^2; a' = (i*x - 0.5)*a + 1", "a(0) = 0; x(0) = -1; x'(0) = 0", SPAN)
    assert with_real_unknowns(settled(cavity)).unknowns == ("x", "a_real", "a_imag")

    def field(t, state):
        x, a, v = state
        return [v, (1j * x - 0.5) * a + 1, abs(a) ** 2 - v - max(x.real, 0)]

    truth = integrate.solve_ivp(field, (0, 5), [-1, 0j, 0], "DOP853", TIMES, rtol=1e-13, atol=1e-13).y
    solution = solve(cavity)
    assert_allclose(solution(TIMES), truth[:2].T, atol=1e-8)
    assert_allclose(solution.derivative().by_name(TIMES)["x'"], truth[2], atol=1e-7)
    assert list(solution.table()) == ["t", "x", "a_real", "a_imag", "a_abs"]
    assert abs(oscjax.residual(cavity, solution, TIMES).equation).max() < 1e-5


def test_a_state_vector_under_a_hamiltonian():
    real, imag = np.random.default_rng(0).normal(size=(2, 4, 4))
    hamiltonian = real + real.T + 1j * (imag - imag.T)
    solution = solve(
        lambda psi, t, p: 1j * d(psi, "t")(t) - p["H"] @ psi(t),
        lambda psi, p: [psi(0.0) - np.eye(4)[0]],
        SPAN,
        {"H": hamiltonian},
    )
    assert_honest(solution, np.array([linalg.expm(-1j * hamiltonian * t)[:, 0] for t in TIMES]), TIMES)


def test_a_boundary_problem_takes_a_complex_guess():
    """Of its two solutions, the guess picks exp(it) or its conjugate."""
    problem = Problem("y'' + abs(y)^2*y = 0*i", "y(0) = 1; real(y(2)) = cos(2); abs(y'(2))^2 = 1", {"t": (0, 2)})
    t = np.linspace(0, 2, 21)
    assert_honest(solve(problem, guess="0.9*exp(-it)"), np.exp(-1j * t), t)


def test_a_soliton(tmp_path):
    edges = "u(-8,t) = sech(8)*exp(it/2); u(8,t) = sech(8)*exp(it/2)"
    solution = solve("iu_t + u_xx/2 + |u|^2 u = 0", f"u(x,0) = sech(x); {edges}", {"x": (-8, 8), "t": (0, 1)}, tol=1e-6)
    oscjax.save(tmp_path / "soliton.oscjax", solution)
    x, t = np.meshgrid(np.linspace(-8, 8, 33), np.linspace(0, 1, 5))
    assert_honest(oscjax.load(tmp_path / "soliton.oscjax"), np.exp(0.5j * t) / np.cosh(x), x, t)


def test_a_derivative_by_a_complex_parameter(x64):
    def final(k):
        return solve("y' = k*y", "y(0) = 1", {"t": (0, 2)}, {"k": k})(2.0)

    k = jnp.asarray(-0.2 + 3j)
    assert_allclose(jax.jvp(final, (k,), (jnp.asarray(1j),))[1], 2j * np.exp(2 * k), rtol=1e-7)


def test_a_network_learns_a_rotation():
    solution = solve("y' = 2i*y", "y(0) = 1", SPAN, method="pinn", tol=1e-7, reference="exp(2i*t)")
    assert_honest(solution, np.exp(2j * TIMES), TIMES)
    assert solution.history["error"][-1] < 1e-7


@pytest.mark.parametrize(
    ("equation", "conditions", "message"),
    [
        ("y' = where(y > 0, i, 1)", "y(0) = 1", "A comparison takes real values"),
        ("y' = max(i*y, 0)", "y(0) = 1", "max takes real values"),
        ("y'' = i*y", "y(0) = 1", "need four conditions and have two.*u_real and u_imag"),
    ],
)
def test_what_cannot_be_complex_is_refused(equation, conditions, message):
    with pytest.raises(ValueError, match=message):
        solve(equation, conditions, SPAN)
