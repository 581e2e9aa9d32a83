"""Equations as people write them: each notation gives the plain problem, and text in doubt is refused."""

import contextlib
import random
import re

import numpy as np
import pytest

from oscjax import Problem, formula, residual
from oscjax.equations import text
from oscjax.equations.analysis.forms import form_of, parameters_of
from oscjax.equations.formulas import constant
from oscjax.equations.settling import settled


def problem_of(equation, axes="t", params="", conditions=""):
    values = {name: 2.0 + index for index, name in enumerate(params.split())}
    return Problem(equation, conditions, dict.fromkeys(axes.split(), (0, 1)), values)


EQUATIONS = [
    ("dN/dt = r N(1 - N/K)", "t", "r K", "N' = r*N*(1 - N/K)"),
    ("d^4w/dx^4 == -1", "x", "", "w'''' = -1"),
    ("d2u/dx2 + (d^2 u)/(dx^2) = (du/dx)^2 du(x)/dx", "x", "", "u'' + u'' = u'^2*u'"),
    ("∂V/∂t + s²S²/2*∂²V/∂S² = r V", "S t", "s r", "V_t + s^2*S^2/2*V_SS = r*V"),
    ("∂²u/∂x∂y + d2u/dydx + ∂_x u + ∂_{yy}u + u_{xx} = 0", "x y", "", "u_xy + u_xy + u_x + u_yy + u_xx = 0"),
    ("1/r d/dr(r du/dr) + d(r u)/dr = (d/dr)(u)", "r", "", "1/r*(r*u')' + (r*u)' = u'"),
    ("diff(y, t, 2) + diff(y(t), t, t) + diff(y) = diff(sin(t), t)", "t", "", "y'' + y'' + y' = (sin(t))'"),
    ("u_t = laplace(u) + k∇²u + Δu", "t x y", "k", "u_t = u_xx + u_yy + k*(u_xx + u_yy) + (u_xx + u_yy)"),
    ("∇⁴w = 1", "x y", "", "w_xxxx + w_xxyy + (w_xxyy + w_yyyy) = 1"),
    ("∇·((1 + x)∇u) = 0", "x y", "", "((1 + x)*u_x)_x + ((1 + x)*u_y)_y = 0"),
    ("(k*u_x)_x = 2πx", "x y", "k", "(k*u_x)_x = 2*π*x"),
    ("(m*v)' = -v", "t", "m", "(m*v)' = -v"),
    ("du/dtime = d²u/deta²", "eta time", "", "diff(u, time) = diff(u, eta, eta)"),
    ("x²y'' + xy' + (x^2 - 1)y = 0", "x", "", "x^2*y'' + x*y' + (x^2 - 1)*y = 0"),
    ("mx'' + cx' = 0", "t", "m c", "m*x'' + c*x' = 0"),
    ("my'' + ky = 0", "t", "m k", "m*y'' + ky = 0"),
    ("xy' = y", "x", "", "x*y' = y"),
    ("u_t + uu_x = νu_xx", "x t", "nu", "u_t + u*u_x = nu*u_xx"),
    ("y'' = μ(1 - y^2)y' - ω₀^2 y", "t", "mu omega_0", "y'' = mu*(1 - y^2)*y' - omega_0^2*y"),
    ("y' = k(y + 1)^2", "t", "k", "y' = k*(y + 1)^2"),
    ("θ̈ + 2θ̇|θ̇| + sin θ = cos 2t + sin²(t)", "t", "", "θ'' + 2*θ'*abs(θ') + sin(θ) = cos(2*t) + sin(t)^2"),
    ("y' = e^(-y) + e^t sin(t) + tcos(t) + √t", "t", "", "y' = exp(-y) + exp(t)*sin(t) + t*cos(t) + sqrt(t)"),
    ("c' = -rate; rate = k*c^2", "t", "k", "c' = -(k*c^2)"),
    ("a = 2 b; b = 1 + t; y' = a y", "t", "", "y' = 2*(1 + t)*y"),
    ("f(s) = s^3; k(x) = 1 + x; (k(x) y')' = f(1 - y) + k", "x", "", "((1 + x)*y')' = (1 - y)^3 + (1 + x)"),
]


@pytest.mark.parametrize(("written", "axes", "params", "plain"), EQUATIONS)
def test_equations_are_understood(written, axes, params, plain):
    assert str(problem_of(written, axes, params).equation) == plain == str(problem_of(plain, axes, params).equation)


@pytest.mark.parametrize(
    ("equation", "params", "unknowns", "parameters"),
    [
        ("y' = dx/dt", "dx dt", ("y",), ("dx", "dt")),
        ("y' = dy/dt", "dy", ("y",), ("dy", "dt")),
        ("y' = drag/density + d/depth", "", ("y",), ("drag", "density", "d", "depth")),
        ("y' = e*y + e^t + i", "", ("y",), ("e", "i")),
        ("y' = e^2*y", "", ("y",), ("e",)),
        ("y' = e^t", "e", ("y",), ("e",)),
        ("y' = kt + ΔT + max^2", "k", ("y",), ("kt", "ΔT", "max")),
        ("x' = vx; vx' = -x", "v", ("x", "vx"), ()),
        ("F = m*y''", "m", ("y",), ("F", "m")),
        ("u' = q'; q = u", "", ("u", "q"), ()),
        ("y' = μ + mu", "μ mu", ("y",), ("μ", "mu")),
        ("y' = diff*laplace", "", ("y",), ("diff", "laplace")),
    ],
)
def test_plain_text_keeps_its_meaning(equation, params, unknowns, parameters):
    problem = problem_of(equation, "t", params)
    assert (str(problem.equation), problem.unknowns, parameters_of(problem)) == (equation, unknowns, parameters)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("y' = -kty + Ae^(-t) + cos ωt + e", "y' = -k*t*y + A*exp(-t) + cos(omega*t) + exp(1)"),
        ("y' = mu + Ae + kz", "y' = mu + Ae + kz"),
    ],
)
def test_where_nothing_is_estimated_words_are_cut_into_known_names(written, plain):
    assert str(settled(problem_of(written, "t", "k A omega m u")).equation) == plain


def test_formulas_take_the_notation_too():
    assert formula("2ax^2 + e^x sin(πx/4)", ["x"], {"a": 3})(2.0) == pytest.approx(24 + np.exp(2))
    assert constant("2π") == 2 * np.pi


@pytest.mark.parametrize(
    ("equation", "axes", "written", "plain"),
    [
        ("y'' = y", "x", "y(x=0) = 0 and dy/dx(1) == 2", "y(0) = 0; y'(1) = 2"),
        ("y'' = y", "x", "diff(y, x)(0) = (dy/dx)(1); (x y')'(1) = 0", "y'(0) = y'(1); (x*y')'(1) = 0"),
        ("y'' = y", "x", "(x*y' - y)(1) = 0; (y(0) + 1)(2) = 0", "1*y'(1) - y(1) = 0; (y(0) + 1)*2 = 0"),
        ("u_t = u_xx", "x t", "u(t=0) = x; u_x(t, x=1) = 0", "u(x, 0) = x; u_x(1, t) = 0"),
        ("u_t = u_xx", "x t", "u(0,x) = x; ∂u(t,1)/∂x = u(0, 1)", "u(x, 0) = x; u_x(1, t) = u(1, 0)"),
        ("u_t = u_xx", "x t", "u(0,x) = 0; u(0,t) = 0", "u(x, 0) = 0; u(0, t) = 0"),
        ("∇²u = 1", "x y", "u(0,y) = u(x,0) = u(1,y) = 2", "u(0, y) = 2; u(x, 0) = 2; u(1, y) = 2"),
        ("∇²u = 1", "x y", "u(0,y) = u(1,y) = 2", "u(0, y) = u(1, y); u(1, y) = 2"),
        ("θ' = 1", "t", "theta(0) = 2π", "θ(0) = 2*π"),
    ],
)
def test_conditions_are_understood(equation, axes, written, plain):
    assert str(problem_of(equation, axes, "", written).conditions) == plain


def test_a_fixed_place_that_is_a_sum_is_read_and_shown_by_its_name():
    assert str(problem_of("y'' = y(x = 1 - k/4)", "x").equation) == "y'' = y(x=1 - k/4)"


def test_conditions_use_the_equations_terms():
    equation = problem_of("y'' = k; q = -k*(1 + x)*y'; k = 3", "x").equation
    conditions = text.relations("q(1) = k", ("y",), ("x",), (), True, (), equation)
    assert str(conditions) == "-3*(1 + 1)*y'(1) = 3"


@pytest.mark.parametrize(
    ("equation", "axes", "message"),
    [
        ("y' = 1/2x", "x", "Write (1/2)*x or 1/(2*x)."),
        ("y' = y/k (1 + x)", "x", "Write (y/k)*(1 + x) or y/(k*(1 + x))."),
        ("y' = e^2x", "x", "Write e^(2)*x or e^(2*x)."),
        ("y' = e^-k x", "x", "Write e^(-k)*x or e^(-k*x)."),
        ("y' = sin x/2", "x", "Write sin(x)... or sin(x...)."),
        ("d/dx y^2 = 1", "x", "Write (d/dx y)... or d/dx(y...)."),
        ("d/dx (1 - x^2) dy/dx = y", "x", "two ways"),
        ("dy/dx^2 = 1", "x", "d^2y/dx^2 for a second derivative, and (dy/dx)^2"),
        ("x' = y y' = -x", "t", "*y for a product, or ; y"),
        ("y' = sin^-1(x)", "x", "1/sin(...) or the inverse function"),
        ("y' = tan⁻¹(x)", "x", "1/tan(...) or the inverse function"),
        ("N' = N(k - 1.5)", "t", "*(...) for a product, or (t=...)"),
        ("y' = k(1)", "t", "k*(...) for a product, or k alone"),
        ("y' = k(t)", "t", "k*(...) for a product, or k alone"),
        ("y' = q(t - 1); q = t^2", "t", "two ways"),
        ("y'' + dy/dx = 0", "t", "along x, but the problem's axes are t"),
        ("y'' + cy' + y = 0", "t", "write c*y"),
        ("(a*b)' = 1", "t", "Any of a, b could be an unknown"),
        ("laplace(u) = 0", "r θ", "Cartesian"),
        ("∇u = 0", "x y", "only stand in a divergence"),
        ("div(u) = 0", "x y", "multiple of a gradient"),
        ("y' = a; a = b; b = a + 1", "t", "by way of itself"),
        ("y' = k; k = 2", "t", "k has a value in params"),
        ("y' = delta(t - 1)", "t", "has a delta function"),
        ("y' = -y(t - 1)", "t", "Delays"),
        ("dy/dt(t - 1) = y", "t", "Delays"),
        ("y'' = -1; when y = 0: y' = 1", "t", "Events"),
        ("(where(x < 0.5, 1, 0.1)*y')' = 0", "x", "jumps at x = 0.5"),
        ("c = 1 + heaviside(x - k/4); d/dx(c dy/dx) = 0", "x", "jumps at x = 0.5"),
        ("y'' = delta'(x - 0.5)", "x", "For a point moment"),
        ("(abs(x - k/4)/(x - k/4)*y')' = 0", "x", "jumps at x = 0.5"),
        ("div((2 + sign(y - 0.5))*grad(u)) = 0", "x y", "jumps at y = 0.5"),
        ("y''[t] + Sin[y[t]] == 0", "t", "Mathematica. In oscjax, write: y'' + sin(y) = 0"),
        ("D[u[x,t],t] == k D[u[x,t],{x,2}]", "x t", "Mathematica. In oscjax, write: u_t = k*u_xx"),
        ("Dt(u(t,x)) ~ Dxx(u(t,x))", "t x", "Julia. In oscjax, write: u_t = u_xx"),
        ("[D(D(x)) ~ -k*x]", "t", "Julia. In oscjax, write: x'' = -k*x"),
        ("du[1] = u[2]; du[2] = -u[1]", "t", "Julia. In oscjax, write: u1' = u2; u2' = -u1"),
    ],
)
def test_refusals_say_what_to_write(equation, axes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        form_of(problem_of(equation, axes, "k"))


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ("u(0,x) = u(0,t) = u(0,0)", "order of these coordinates is in doubt"),
        ("u(x=0, 1) = 0", "Name each coordinate once"),
        ("(x*u(0,t))_x = 0", "Give the point after"),
        ("∂u/∂x|x=0 = 0", "without a bar"),
        ("u(0,t) is finite", "goes without saying"),
        ("u(0,t) = 1 u(1,t) = 0", "two ways"),
    ],
)
def test_conditions_in_doubt_are_refused(conditions, message):
    with pytest.raises(ValueError, match=message):
        problem_of("u_t = u_xx", "x t", "", conditions)


def test_a_bracket_is_differentiated():
    problem = problem_of("(x^2*u_x)_x + (u^2)_xt = 0", "x t", "", "(x*u)_x(1, t) = 0")
    x, t = 0.3, 0.7
    misses = residual(problem, lambda x, t: x**3 * t, x, t)
    assert misses.equation == pytest.approx(12 * x**3 * t + 12 * x**5 * t)
    assert misses.conditions == pytest.approx([4 * t])


def test_terms_that_double_one_another_meet_a_limit():
    doubling = "; ".join(f"a{n} = a{n + 1}*a{n + 1}" for n in range(40))
    chained = "; ".join(f"a{n} = 1 + a{n + 1}" for n in range(2000))
    for equation in (f"u_t = a0; {doubling}", f"u_t = a0; {chained}", "u_t = " + "∇²" * 50 + "u"):
        with pytest.raises(ValueError, match="limit"):
            problem_of(equation, "t x y z")


SUPERSCRIPT = {1: "", 2: "²", 3: "³"}
DERIVATIVES = {
    "subscript": lambda f, x, n: f"{f}_{x * n}",
    "leibniz": lambda f, x, n: f"d^{n}{f}/d{x}^{n}" if n > 1 else f"d{f}/d{x}",
    "short": lambda f, x, n: f"d{n}{f}/d{x}{n}" if n > 1 else f"d{f}/d{x}",
    "partial": lambda f, x, n: f"∂{SUPERSCRIPT[n]}{f}/∂{x}{SUPERSCRIPT[n]}",
    "operator": lambda f, x, n: f"(∂{SUPERSCRIPT[n]}/∂{x}{SUPERSCRIPT[n]}({f}))",
    "diff": lambda f, x, n: f"diff({f}, {x}, {n})",
}


def random_sum(shape, style, depth):
    """A sum whose `shape` one generator draws, and whose notation the other does. Without `style`, it is plain."""

    def either(plain, *others):
        return style.choice([plain, *others]) if style else plain

    def derivative(operand, order):
        return DERIVATIVES[either(*DERIVATIVES)](operand, shape.choice("xt"), order)

    def factor():
        kind = shape.randrange(7 if depth else 4)
        if kind == 0:
            return either(*shape.choice([("omega", "ω"), ("k", "k"), ("x", "x"), ("x^2", "x²", "x**2")]))
        if kind == 1:
            return either("u", "u(x, t)", "u(t,x)")
        if kind in (2, 3):
            return derivative("u", shape.randint(1, 3))
        inner = random_sum(shape, style, depth - 1)
        if kind == 4:
            return either("exp({})", "e^({})", "e^{{{}}}").format(inner)
        return f"sin({inner})" if kind == 5 else derivative(f"(x*({inner}))", 1)

    def term():
        factors = [factor() for _ in range(shape.randint(1, 3))]
        written = str(shape.randint(2, 9)) + either("*", " ", "·") + factors[0]
        for later in factors[1:]:
            written += (either("*", " × ") if later.startswith("(") else either("*", " ")) + later
        return written

    return term() + "".join(shape.choice([" + ", either(" - ", " − ")]) + term() for _ in range(shape.randint(0, 2)))


def test_random_equations_are_the_same_problem_in_every_notation():
    for seed in range(100):
        plain, styled = (random_sum(random.Random(seed), style, 2) for style in (None, random.Random(-seed - 1)))
        expected = problem_of(f"u_t = {plain}", "x t", "k omega")
        for written in (f"∂u/∂t == {styled}", f"rate = {styled}\ndu/dt = rate", str(expected.equation)):
            found = problem_of(written, "x t", "k omega")
            assert str(found.equation) == str(expected.equation), written
            assert (found.unknowns, parameters_of(found)) == (expected.unknowns, parameters_of(expected))


PIECES = [
    *"+-*/^()()()=;,'<|[]{}~ \n_.012uuxtkedπ²⁻∂∇Δ√ωẋ",
    *("d/dx", "du/dt", "d^2", "/dx", "_x", "u_x", "diff(", "laplace(", "div(", "grad(", "sin", "where(", "D(", "x="),
    *("; a = ", "; f(s) = ", "a", "f(", "s", "(0,t)", "(t,x)", "(0)", "and", "__import__('os')"),
]


def random_texts(count, seed=0):
    generator = random.Random(seed)
    return ["".join(generator.choices(PIECES, k=generator.randint(1, 9))) for _ in range(count)]


def read_in_every_role(source):
    """What is read must print as text that is read the same."""
    for axes in ("x", "x t"):
        for equation, conditions in ((source, ""), (f"u_x = {source}", ""), ("u_x = u", f"u{source} = 0")):
            problem = None
            with contextlib.suppress(ValueError):
                problem = settled(problem_of(equation, axes, "k", conditions))
            if problem and len(problem.equation.sides) == len(problem.unknowns):
                again = problem.replace(equation=str(problem.equation), conditions=str(problem.conditions))
                assert (str(again.equation), str(again.conditions)) == (str(problem.equation), str(problem.conditions))
    with contextlib.suppress(ValueError):
        formula(source, ["x"])


def test_any_mixture_of_notations_is_read_or_refused():
    for source in random_texts(1500):
        read_in_every_role(source)
