"""No pulse is stepped over, however it is written, and what the solvers cannot see into is refused."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest
from scipy import integrate, special

import oscjax
from oscjax import Problem, d, solve
from oscjax.equations.analysis.forms import form_of
from oscjax.equations.analysis.screening import require_understood

UNIT = {"x": (0, 1)}
SQUARE = {"x": (0, 1), "t": (0, 1)}
KNOTS = np.linspace(0, 1, 21)
OFFSETS = np.array([-40.0, 0.0, 40.0])


@jax.custom_vjp
def gaussian(x):
    return jnp.exp(-x * x)


gaussian.defvjp(lambda x: (gaussian(x), x), lambda x, g: (-2 * x * gaussian(x) * g,))


@jax.custom_jvp
def box(x):
    return jnp.where((x > -1) & (x < 1), 1.0, 0.0)


box.defjvp(lambda primals, tangents: (box(*primals), 0 * tangents[0]))

# Each is a function of x = (t - centre)/width, with its integral over x.
SMOOTH_PULSES = [
    (lambda x: 2.0 ** (-(x**2)), np.sqrt(np.pi / np.log(2))),
    (lambda x: (1 + x**2) ** -20.5, special.beta(0.5, 20)),
    (lambda x: 1 / (x**8 + 2 * x**4 + 1) ** 2, special.beta(0.25, 3.75) / 2),
    (jax.checkpoint(jax.jit(lambda x: 1 / jnp.cosh(x))), np.pi),
    (gaussian, np.sqrt(np.pi)),
    (lambda x: jnp.sum(jnp.exp(-((x - OFFSETS) ** 2))), 3 * np.sqrt(np.pi)),
    (
        lambda x: jax.lax.scan(lambda total, c: (total + (1 + (x - c) ** 2) ** -6, None), 0.0, OFFSETS)[0],
        189 * np.pi / 256,
    ),
]
SWITCHED_PULSES = [
    (jax.checkpoint(lambda x: jnp.where((x > 0) & (x < 1), 2.0, 0.0)), 2),
    (lambda x: jax.lax.fori_loop(0, 2, lambda i, total: total + box(x - 5 * i), 0.0), 4),
    (lambda x: jnp.max(jnp.array([0, jnp.min(jnp.array([1 + x, 1 - x]))])), 1),
    (lambda x: jnp.copysign(1.0, x) - jnp.copysign(1.0, x - 1), 2),
    (lambda x: jax.lax.clamp(0.0, x, 1.0) - jnp.clip(x - 3, 0, 1), 3),
    (lambda x: jnp.interp(x**2, np.array([-1e14, 0, 1, 1e14]), np.array([1.0, 1, 0, 0])), 4 / 3),
]


def train_of(pulses):
    """A rate with one pulse of each kind, each of area 1, and seeded draws of their centres and widths."""

    def rate(t, p):
        parts = [pulse((t - p["centres"][i]) / p["width"]) / area for i, (pulse, area) in enumerate(pulses)]
        return sum(parts) / p["width"]

    rng = np.random.default_rng(0)
    slots = 100 / len(pulses) * (np.arange(len(pulses)) + rng.uniform(0.2, 0.8, (8, len(pulses))))
    return rate, [{"centres": centres, "width": 10 ** rng.uniform(-3.5, -1.5)} for centres in slots]


@pytest.mark.parametrize("pulses", [SMOOTH_PULSES, SWITCHED_PULSES], ids=["smooth", "switched"])
def test_an_initial_value_problem_sees_every_pulse(pulses):
    rate, draws = train_of(pulses)
    for params in draws:
        solution = solve(lambda y, t, p: d(y, "t")(t) - rate(t, p), "y(0) = 1", {"t": (0, 100)}, params)
        ends = np.linspace(0, 100, len(pulses) + 1)
        np.testing.assert_allclose(solution(ends), 1 + np.arange(len(ends)), rtol=1e-7)


def test_a_boundary_value_problem_sees_every_pulse():
    pulses = [*SMOOTH_PULSES[:3], SWITCHED_PULSES[1]]
    rate, draws = train_of(pulses)
    for params in draws[:2]:
        solution = solve(
            lambda y, t, p: d(y, "t", "t")(t) - rate(t, p), "y'(0) = 1; y(100) = 0", {"t": (0, 100)}, params
        )
        np.testing.assert_allclose(solution.derivative()(np.linspace(0, 100, 5)), [1, 2, 3, 4, 5], rtol=1e-7)


def test_high_powers_and_pulses_of_the_state_are_seen():
    equations = "x' = 1; y' = 10^(-((x - 61.3)/0.01)^2); z' = cos((t - 12.7)/70)^n"
    solution = solve(equations, "x(0) = 0; y(0) = 1; z(0) = 1", {"t": (0, 100)}, {"n": 1e7})
    areas = [0.01 * np.sqrt(np.pi / np.log(10)), 70 * np.sqrt(2 * np.pi / 1e7)]
    np.testing.assert_allclose(solution(100.0)[1:] - 1, areas, rtol=1e-6)


def test_special_functions_linear_solves_and_networks_are_solved():
    network = nn.Sequential([nn.Dense(3), nn.tanh, nn.Dense(1)])
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.ones(1))
    weights = jax.tree.map(lambda leaf: np.full(leaf.shape, 0.5), shapes)

    def equation(y, x, p):
        inverse = jnp.linalg.solve(jnp.array([[2 + x, 1], [1, 2]]), jnp.array([1.0, 0.0]))[0]
        return d(y, "x")(x) - inverse - jax.scipy.special.gammaln(1 + x) - network.apply(weights, x[None])[0]

    def rate(x):
        return 2 / (3 + 2 * x) + special.gammaln(1 + x) + 1.5 * np.tanh(0.5 * x + 0.5) + 0.5

    assert solve(equation, "y(0) = 0", UNIT)(1.0) == pytest.approx(integrate.quad(rate, 0, 1)[0], rel=1e-8)


def test_loops_inside_special_functions_are_understood(x64):
    require_understood(
        form_of(Problem(lambda y, x, p: d(y, "x")(x) - jax.scipy.special.bessel_jn(x, v=0)[0], "", UNIT))
    )


@pytest.mark.parametrize(
    ("rate", "name"),
    [
        (lambda x: jax.lax.while_loop(lambda s: s < 3, lambda s: s + 1, x), "while"),
        (lambda x: jax.lax.fori_loop(0, 5000, lambda i, s: jnp.cos(s), x), "scan"),
        (lambda x: jnp.sort(x * OFFSETS)[1], "sort"),
        (lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), x.dtype), x), "pure_callback"),
    ],
)
def test_an_operation_that_is_not_understood_is_refused_by_name(rate, name, x64):
    problem = Problem(lambda y, x, p: d(y, "x")(x) - rate(x), "y(0) = 0", UNIT)
    with pytest.raises(ValueError, match=f"operation '{name}'"):
        solve(problem)
    assert form_of(problem).orders == ((1,),)  # A network can still be trained on it.


def test_any_operation_may_act_on_constants(x64):
    problem = Problem(lambda y, x, p: d(y, "x")(x) - x * jnp.sort(p["k"])[1], "", UNIT, {"k": OFFSETS})
    require_understood(form_of(problem))


def flux_form(conductivity, params=None):
    def equation(y, x, p):
        return d(lambda x: conductivity(x, y(x), p) * d(y, "x")(x), "x")(x)

    return Problem(equation, "y(0) = 0; y(1) = 1", UNIT, params)


@pytest.mark.parametrize(
    ("conductivity", "place"),
    [
        (lambda x, y, p: jnp.where(x < 0.5, 1.0, 0.1), "at x = 0.5"),
        (lambda x, y, p: 1 + ((x - 0.37) ** 2 < 1e-10), "at x = 0.3"),
        (lambda x, y, p: 1 + jnp.floor(3 * x), "at x = 0.[36]"),
        (lambda x, y, p: jnp.asarray(1 + KNOTS)[jnp.searchsorted(KNOTS, x)], "at x"),
        (lambda x, y, p: d(lambda x: abs(x - 0.25) + 2 * x, "x")(x), "at x = 0.25"),
        (lambda x, y, p: jnp.where(y > 273, 2.0, 1.0), "where an unknown crosses"),
    ],
)
def test_the_derivative_of_a_jump_is_found(conductivity, place, x64):
    with pytest.raises(ValueError, match=f"function that jumps {place}.*unknown of its own"):
        form_of(flux_form(conductivity))


def test_the_derivative_of_a_jump_is_found_under_jit_and_for_equal_first_guesses(x64):
    def layers(x, y, p):
        return jnp.where(x < p["a"], p["k"], p["m"])

    with pytest.raises(ValueError, match="jumps at x = 0.30"):
        form_of(flux_form(layers, {"a": 0.3, "k": 1.0, "m": 1.0}))
    with pytest.raises(ValueError, match="jumps at a place that traced values decide"):
        jax.jit(lambda a: form_of(flux_form(layers, {"a": a, "k": 1.0, "m": 2.0})).params)(0.3)


@pytest.mark.parametrize(
    "conductivity",
    [
        lambda x, y, p: jnp.where(x < 0.5, 1.0, 2 * x),
        lambda x, y, p: jnp.where(x > 0.5, x**2 - x + 0.25, 0.0) + jnp.where(x > 0, 0.0, 5.0) + (x > 7),
        lambda x, y, p: jnp.interp(x, KNOTS, 2 + np.cos(9 * KNOTS)),
        lambda x, y, p: 1 + jnp.sign(y) * jnp.sqrt(abs(y)) + jnp.maximum(x, y),
    ],
)
def test_a_continuous_function_that_switches_may_be_differentiated(conductivity, x64):
    assert form_of(flux_form(conductivity)).orders == ((2,),)


def test_a_switch_that_jax_itself_differentiates_is_refused(x64):
    def problem(derivative, conductivity):
        return Problem(lambda y, x, p: derivative(lambda x: conductivity(x) * d(y, "x")(x))(x), "", UNIT)

    ramp = jax.jit(lambda x: jnp.where(x < 0.5, 1.0, 2 * x))
    assert form_of(problem(jax.grad, jnp.exp)).orders == form_of(problem(lambda f: d(f, "x"), ramp)).orders == ((2,),)
    for derivative in (jax.grad, jax.jacfwd):
        with pytest.raises(ValueError, match="with jax.grad or jax.jvp.*oscjax.d"):
            form_of(problem(derivative, ramp))


def test_a_gradient_passes_through_a_flux_form_with_a_kink(x64):
    def residual(k):
        form = form_of(flux_form(lambda x, y, p: jnp.where(x < 0.5, 1.0, 1 + p["k"] * (x - 0.5)), {"k": k}))
        return form.equation.program([0.75], [0.0, 3.0, 8.0], form.params)[0]

    assert jax.grad(residual)(2.0) == pytest.approx(3 + 0.25 * 8)


def test_only_a_jump_along_the_differentiated_axis_counts(x64):
    def heat(conductivity):
        def equation(u, x, t, p):
            stored = d(lambda x, t: (1 + t) * u(x, t), "t")(x, t)
            return stored - d(lambda x, t: conductivity(x, t) * d(u, "x")(x, t), "x")(x, t)

        return Problem(equation, "", SQUARE)

    assert form_of(heat(lambda x, t: jnp.where(t < 0.5, 1.0, 2.0))).orders == ((2, 1),)
    with pytest.raises(ValueError, match="jumps at x = 0.[67].*, t = 0.[12]"):
        form_of(heat(lambda x, t: jnp.where((x - 0.7) ** 2 + (t - 0.2) ** 2 < 1e-6, 1.0, 2.0)))


def test_two_materials_are_solved_as_the_message_advises():
    rod = solve("q' = 0; where(x < 0.5, 1, 0.1)*y' = q", "y(0) = 0; y(1) = 1", UNIT)
    assert rod(0.5)[1] == pytest.approx(1 / 11, rel=1e-10)


def test_identify_refuses_a_complex_equation_for_real_data():
    with pytest.raises(ValueError, match="complex.*real and the imaginary part"):
        oscjax.identify(lambda y, t, p: d(y, "t")(t) - 1j * p["w"] * y(t), KNOTS, np.cos(KNOTS))
