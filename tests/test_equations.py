"""Problem, d and residual, and the algebraic form that solvers work on."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oscjax
from oscjax import Problem, d, residual
from oscjax.equations.analysis.forms import as_problem, form_of, parameters_of, require_parameters_used

UNIT = {"t": (0, 1)}
SQUARE = {"x": (0, 1), "t": (0, 2)}


def test_d_takes_mixed_derivatives_by_name():
    def u(x, t):
        return jnp.sin(x) * jnp.exp(2 * t)

    assert d(u, "x", "t", "x")(0.3, 0.5) == pytest.approx(-2 * math.sin(0.3) * math.e, rel=1e-14)
    assert d(d(u, "t"), "x")(t=0.5, x=0.3) == pytest.approx(2 * math.cos(0.3) * math.e, rel=1e-14)


def test_d_acts_on_arrays_and_vector_outputs_and_under_jit():
    t = np.linspace(0, 1, 3)
    np.testing.assert_allclose(d(lambda s: jnp.stack([s**2, s**3], -1), "t")(t), np.stack([2 * t, 3 * t**2], -1))
    assert jax.jit(d(jnp.sin, "t", "t"))(1.0) == pytest.approx(-math.sin(1), rel=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: d(1.0, "t"), "not a value"),
        (lambda: d(lambda x, t: x, "z"), "no axis 'z'"),
        (lambda: d(lambda x, t: x, "x")(1.0), "takes x, t"),
    ],
)
def test_d_refuses(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_text_and_python_give_the_same_residuals():
    text = Problem("y'' + k*y = cos(t)", "y(0) = 1; y'(1) + 2*y(1) = 0", UNIT, {"k": 4})
    python = Problem(
        lambda y, t, p: d(y, "t", "t")(t) + p["k"] * y(t) - jnp.cos(t),
        lambda y, p: [y(0.0) - 1, d(y, "t")(1.0) + 2 * y(1.0)],
        UNIT,
        {"k": 4},
    )
    t = np.array([[0.1, 0.7]])
    for problem in (text, python):
        found = residual(problem, lambda t: t**3, t)
        np.testing.assert_allclose(found.equation, 6 * t + 4 * t**3 - np.cos(t), rtol=1e-14)
        np.testing.assert_allclose(found.conditions, [-1, 5])
    assert residual(text, lambda t: t**3, 1.0, params={"k": 0}).equation == pytest.approx(6 - math.cos(1))


def test_residuals_of_a_system_and_on_faces():
    system = Problem(["v' = -x", "x' = v"], "x(0) = 0; v(0) = 1", UNIT)
    assert system.unknowns == ("v", "x")
    found = residual(system, lambda t: jnp.array([jnp.cos(t), jnp.sin(t)]), [0.2, 0.4, 0.6])
    assert found.equation.shape == (3, 2) and abs(found.equation).max() < 1e-15
    heat = Problem("u_t = u_xx", "u(x,0) = x; u_x(1,t) = t", SQUARE)
    found = residual(heat, lambda x, t: x**2 + 3 * t, 0.5, 1.5)
    np.testing.assert_allclose([found.equation, *found.conditions], [1, -0.25, 0.5])


def test_residual_differentiates_with_respect_to_a_function():
    decay = Problem("y' = -y", "y(0) = 1", UNIT)
    assert jax.grad(lambda a: residual(decay, lambda t: a * t, 0.5).equation)(1.0) == pytest.approx(1.5)


def test_a_problem_is_immutable_and_replaces_its_parts():
    problem = Problem("y' = -k*y", "y(0) = 1", UNIT, {"k": 1})
    with pytest.raises(TypeError):
        problem.params["k"] = 2
    assert problem.replace(domain={"t": (0, 3)}).domain["t"] == (0, 3)
    assert as_problem(problem, None, None, {"k": 5}).params["k"] == 5 and problem.params["k"] == 1
    with pytest.raises(ValueError, match="no parameter 'kk'. Did you mean k"):
        as_problem(problem, None, None, {"kk": 5})


def damped(y, t, p):
    return d(y, "t")(t) + p.get("damping", 1.0) * y(t)


@pytest.mark.parametrize("equation", ["y' = -damping*y", damped])
@pytest.mark.parametrize(
    "verb",
    [
        oscjax.solve,
        lambda problem: oscjax.solve(problem, guess="t"),
        lambda problem: oscjax.solve(problem, method="pinn", trial="1 + t*N"),
        lambda problem: oscjax.solve(problem, method="pinn", trial=lambda net, t, p: 1 + t * net(t)),
        lambda problem: oscjax.surrogate(problem, params={"damping": (1, 2)}),
        lambda problem: oscjax.identify(problem, np.linspace(0, 1, 20), np.linspace(1, 0.5, 20)),
        lambda problem: residual(problem, jnp.exp, 0.5),
        oscjax.baselines.integrate,
    ],
)
def test_every_verb_refuses_a_misspelt_parameter(equation, verb):
    with pytest.raises(ValueError, match="no parameter 'dampng'. Did you mean damping"):
        verb(Problem(equation, "y(0) = 1", UNIT, {"damping": 2, "dampng": 3}))


def test_residual_refuses_a_misspelt_replacement():
    with pytest.raises(ValueError, match="no parameter 'kk'. Did you mean k"):
        residual(Problem("y' = -k*y", "y(0) = 1", UNIT, {"k": 1}), jnp.exp, 0.5, params={"kk": 2})


def test_a_guess_or_a_trial_solution_alone_may_use_a_parameter():
    problem = Problem("y'' + exp(y) = 0", "y(0) = 0; y(1) = 0", UNIT, {"a": 16})
    require_parameters_used(problem, guess={"y": "a*t*(1 - t)"})
    require_parameters_used(problem, trial="a*t*(1 - t)*N")
    require_parameters_used(problem, trial=lambda net, t, p: p["a"] * t * (1 - t) * net(t))
    with pytest.raises(ValueError, match="no parameter 'a'. It uses none"):
        require_parameters_used(problem, guess="t")


def test_subscripts_are_derivatives_only_on_unknowns():
    problem = Problem("y_tt + omega_0^2*y = F_t + lambda*e", "", UNIT, {"omega_0": 1, "F_t": 2, "lambda": 3, "e": 4})
    assert problem.unknowns == ("y",)
    assert parameters_of(problem) == ("omega_0", "F_t", "lambda", "e")
    assert residual(problem, lambda t: t**2, 1.0).equation == pytest.approx(3 - 14)


def test_the_form_follows_new_parameters_and_moving_conditions(x64):
    for value in (0.25, 0.5):
        assert form_of(Problem("y' = -k*y", "y(0) = 1", UNIT, {"k": value})).params == {"k": value}
        assert form_of(Problem("y' = -y", "y(s) = 1", UNIT, {"s": value})).conditions.terms[0].point == (value,)


def test_the_form_expands_the_derivative_of_a_product(x64):
    form = form_of(Problem(lambda y, t, p: d(lambda t: t * y(t) * d(y, "t")(t), "t")(t), "", UNIT))
    assert form.orders == ((2,),)
    assert form.equation.program([0.5], [2.0, 3.0, 5.0], {})[0] == pytest.approx(2 * 3 + 0.5 * 9 + 0.5 * 2 * 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("y' = y", "y(0) = 1", None), "domain must give a range"),
        (("y' = y", "y(0) = 1", {"t": (1, 0)}), "from low to high"),
        (("y' = y", "y(0) = 1", {"t": (0, math.nan)}), "must be finite"),
        (("y' = y", "y(0) = 1", {"t": 3}), "two plain numbers"),
        (("y' = k*y", "y(0) = 1", UNIT, {"k": math.nan}), "parameter k is nan"),
        (("y' = k*y", "y(0) = 1", UNIT, {"k": "2"}), "finite numbers"),
        (("y' = k*y", "y(0) = 1", UNIT, {"k": "two"}), "finite numbers"),
        (("y' = y", "y(0) = 1", UNIT, {"t": 1}), "only one of"),
        (("y' = y", "y(0) = 1", UNIT, {"y": 1}), "cannot also be an unknown"),
        (("", "", UNIT), "no derivative"),
        ((3, "", UNIT), "text or functions"),
        (("y' = y", "y(0)", UNIT), "needs an '='"),
        (("y' = y", "y = 1", UNIT), "one coordinate"),
        (("y' = y", "y(0) = t", UNIT), "cannot depend on t"),
        (("y' = y", "z'(0) = 1", UNIT), "z is not an unknown"),
        (("u' = u_xx", "", SQUARE), "a prime is ambiguous"),
        (("y' = e*t", "y(0) = 1", UNIT), r"write exp\(1\)"),
        (("y' = y", "y(2) = 1", UNIT), "outside the domain"),
        (("y' = y(t - 1)", "y(0) = 1", UNIT), "Delays"),
        (("y' = y; y' = 1", "y(0) = 1", UNIT), "one equation for each unknown"),
        (("y' = y", "1 = 2", UNIT), "does not involve any unknown"),
        ((lambda y, t, p: None, "", UNIT), "returned None"),
        ((lambda y, t, p: d(y, "t")(t) - math.sin(t), "", UNIT), "jax.numpy"),
        ((lambda y, t, p: d(y, "t")(t) - p["k"], "", UNIT), "k has no value"),
        ((";".join(f"y{i}' = 1" for i in range(201)), "", UNIT), "limit is 200"),
    ],
)
def test_a_badly_stated_problem_names_its_fault(arguments, message):
    with pytest.raises(ValueError, match=message):
        form_of(oscjax.Problem(*arguments))
