import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oscjax
from oscjax import ConvergenceError, Problem, d, solve
from oscjax.equations.analysis.forms import as_problem, form_of

MASSES = 60
MODES = {1: 1.0, 25: 0.1}  # Their numbers and amplitudes.
PARAMS = {"k": 1e4, "c": 1e3}


def stretch(x):
    return jnp.diff(jnp.pad(x, 1), 2)


def shape_of(mode, masses=MASSES):
    return np.sin(mode * np.pi * np.arange(1, masses + 1) / (masses + 1))


def chain(masses=MASSES):
    start = sum(amplitude * shape_of(mode, masses) for mode, amplitude in MODES.items())
    return Problem(
        lambda x, t, p: d(x, "t", "t")(t) - stretch(p["k"] * x(t) + p["c"] * d(x, "t")(t)),
        lambda x, p: [x(0.0) - start, d(x, "t")(0.0)],
        {"t": (0, 3)},
        PARAMS,
    )


def exact(t, derivative=0):
    total = 0
    for mode, amplitude in MODES.items():
        stiffness = 4 * np.sin(mode * np.pi / 2 / (MASSES + 1)) ** 2
        a, b = np.roots([1, PARAMS["c"] * stiffness, PARAMS["k"] * stiffness]).astype(complex)
        motion = (b * a**derivative * np.exp(a * t) - a * b**derivative * np.exp(b * t)) / (b - a)
        total = total + amplitude * np.outer(motion.real, shape_of(mode))
    return total


@pytest.fixture(scope="module")
def solution():
    return solve(chain())


def test_a_stiff_chain_is_within_its_error(solution):
    t = np.geomspace(1e-6, 3, 300)
    assert abs(solution(t) - exact(t)).max() < solution.error < 1e-8
    np.testing.assert_allclose(solution.derivative().by_name(t)["x'"], exact(t, 1), atol=1e-5)
    assert abs(oscjax.residual(chain(), solution, np.array([1.0, 2.0])).equation).max() < 1e-3


def test_an_array_is_shown_and_saved(solution, tmp_path):
    assert f"Solution x[{MASSES}] for t" in repr(solution)
    assert list(solution.table())[:3] == ["t", "x[0]", "x[1]"]
    assert solution.plot().axes[0].images[0].get_array().shape[0] == MASSES
    oscjax.save(tmp_path / "chain.oscjax", solution)
    np.testing.assert_array_equal(oscjax.load(tmp_path / "chain.oscjax")(0.5), solution(0.5))


def test_the_program_does_not_grow_with_the_array():
    short, long = (form_of(as_problem(chain(n), None, None, None, arrays=True), arrays=True) for n in (30, 3000))
    assert len(short.equation.program.code.operations) == len(long.equation.program.code.operations)


def test_a_gradient_through_a_ring_that_must_be_reordered(x64):
    start = np.cos(2 * np.pi * np.arange(40) / 40)
    rate = 16 * np.sin(np.pi / 40) ** 4

    def curvature(u):
        return jnp.roll(u, 1) + jnp.roll(u, -1) - 2 * u

    ring = Problem(
        lambda u, t, p: d(u, "t")(t) + p["k"] * curvature(curvature(u(t))),
        lambda u, p: [u(0.0) - start],
        {"t": (0, 1)},
    )
    slope = jax.jit(jax.grad(lambda k: solve(ring, params={"k": k}, windows=32)(1.0)[0]))(1e3)
    assert slope == pytest.approx(-rate * np.exp(-1e3 * rate), rel=1e-7)


def test_a_stiff_instability_is_not_damped_away():
    def equation(u, t, p):
        departure = u(t) - jnp.cos(t)
        return d(u, "t")(t) + jnp.sin(t) - 1e4 * (t - 5) * departure - stretch(departure)

    with pytest.raises(ConvergenceError):
        solve(equation, lambda u, p: [u(0.0) - np.ones(30)], {"t": (0, 20)})


def test_boundary_values_take_the_entries_one_by_one():
    rates = np.array([[1.0, 2.0], [3.0, 4.0]])
    solution = solve(
        lambda u, x, p: d(u, "x", "x")(x) - rates**2 * u(x),
        lambda u, p: [u(0.0) - 1, u(1.0) - np.exp(rates)],
        {"x": (0, 1)},
    )
    assert solution.names[1] == "u[0,1]"
    np.testing.assert_allclose(solution.by_name(0.5)["u"], np.exp(rates / 2), rtol=1e-9)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: solve(chain(300), method="pinn"), "Only initial-value problems"),
        (lambda: solve(chain(30_000)), "the limit is 20,000"),
        (lambda: chain().replace(unknowns={"x": 0}), "The size of x"),
        (lambda: solve(lambda x, t, p: d(x, "t")(t) + x(t)[0], "x(0) = 1", {"t": (0, 1)}), "give its shape"),
        (lambda: solve(chain().replace(equation=lambda x, t, p: d(x, "t")(t)[1:], params={})), "there are 59 for x"),
    ],
)
def test_bad_arrays_are_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
