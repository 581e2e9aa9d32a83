"""`eigen` against closed forms and other methods."""

import csv
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies
from numpy import inf, pi
from numpy.testing import assert_allclose

import oscjax
from benchmarks.eigen_cases import CASES, EDGES, ENDS, HALF_LINE, LINE, PLATE, SQUARE, UNIT, N, roots, sinc_levels
from oscjax import ConvergenceError, d, eigen

STRING = "y'' + lambda*y = 0"


@pytest.mark.parametrize("name", CASES)
def test_textbook_problems_are_right_to_their_estimate(name):
    case = CASES[name]
    modes = case.solve()
    assert modes.converged and modes.error <= 1e-8
    assert modes.values.dtype == np.asarray(case.truth()).dtype
    assert case.true_error(modes.values) <= max(min(10 * modes.error, 1e-8), case.accuracy)


@hypothesis.settings(max_examples=12)
@hypothesis.given(*[strategies.floats(-15, 15)] * 3, strategies.floats(-100, 100))
def test_units_and_the_origin_do_not_matter(log_length, log_stiffness, log_mass, offset):
    length, stiffness, mass = 10.0**log_length, 10.0**log_stiffness, 10.0**log_mass
    ends = {"a": offset * length, "b": (offset + 1) * length}
    conditions = "y(a) = 0; y''(a) = 0; y(b) = 0; y''(b) = 0"
    beam = eigen("EI*y'''' = m*w^2*y", conditions, {"x": tuple(ends.values())}, {"EI": stiffness, "m": mass, **ends})
    assert_allclose(beam.values, (pi * N / length) ** 2 * np.sqrt(stiffness / mass), rtol=1e-10)


@hypothesis.settings(max_examples=5)
@hypothesis.given(strategies.floats(1, 8), strategies.floats(-3, 3))
def test_no_level_of_a_tilted_double_well_is_skipped(place, tilt):
    levels = eigen("-y'' + ((x^2 - a^2)^2 + b*x)*y = E*y", None, LINE, {"a": place, "b": tilt}).values
    truth = sinc_levels(lambda x: (x**2 - place**2) ** 2 + tilt * x, place + 4, 260)
    assert_allclose(levels, truth, rtol=1e-9, atol=1e-9)


def test_close_levels_far_above_a_deep_one():
    """A Pöschl-Teller well in a box, with the solutions (iq - k tanh(kx)) exp(iqx)."""
    equation = "-y'' - 2*k^2*sech(k*x)^2*y = E*y"
    levels = eigen(equation, "y(-1) = 0; y(1) = 0", {"x": (-1, 1)}, {"k": 300}, count=5).values
    even = roots(lambda q: q * np.cos(q) - 300 * np.sin(q), 1, 7)
    odd = roots(lambda q: q * np.sin(q) + 300 * np.cos(q), 1, 7)
    assert_allclose(levels, np.r_[-(300**2), np.sort(np.r_[even, odd]) ** 2], rtol=1e-8)


def test_a_far_well_and_a_thin_surface_mode_are_not_skipped():
    wells = eigen("-y'' + min(x^2, 4*(x - 300)^2 - 1.5)*y = E*y", None, LINE, count=4)
    assert_allclose(wells.values, [0.5, 1, 3, 4.5], rtol=1e-9)
    surface = eigen(STRING, "y'(0) = -1000*y(0); y(1) = 0", UNIT, count=3)
    assert_allclose(
        surface.values, np.r_[-1e6, roots(lambda k: 1000 * np.sin(k) - k * np.cos(k), 1, 7) ** 2], rtol=1e-8
    )


@pytest.mark.parametrize(
    ("equation", "conditions", "options", "values"),
    [
        (STRING, ENDS, {"near": (100.6 * pi) ** 2}, (pi * np.arange(100, 103)) ** 2),
        (STRING, ENDS, {"near": 4 * pi**2}, (pi * N[:3]) ** 2),
        (STRING, "y(0) = y(1)", {}, np.array([0, 4, 4]) * pi**2),
        ("y'' + (lambda + 100)*y = 0", ENDS, {}, (pi * N[:3]) ** 2 - 100),
        ("y'' = lambda*y", ENDS, {}, -((pi * N[:3]) ** 2)),
        ("y'' = s^2*y", ENDS, {}, 1j * pi * N[:3]),
        ("y'' + w^2*y = 0", ENDS, {"near": -31}, pi * np.arange(9, 12)),
        ("u' = w*v; v' = -w*u", "u(0) = 0; v(1) = 0", {}, pi * (N[:3] - 0.5)),
        ("y'' = (s^2 + 2*pi*s)*y", ENDS, {}, pi * np.array([-1, -1, -1 + 3**0.5 * 1j])),
        ("y'' + i*y = 0", ENDS, {}, (pi * N[:3]) ** 2),
        ("y'' - 100*y' + lambda*y = 0", ENDS, {}, 2500 + (pi * N[:3]) ** 2),
        ("y'' + λy = 0", "y(0) = 0; y(0.5) = 0", {}, (2 * pi * N[:3]) ** 2),
    ],
)
def test_which_values_come_and_in_what_order(equation, conditions, options, values):
    modes = eigen(equation, conditions, UNIT, count=3, **options)
    assert modes.values.dtype == values.dtype
    assert_allclose(modes.values, values, rtol=1e-9)


def test_python_works_like_text_with_complex_values_and_infinite_ends():
    def equation(y, x, p):
        return -d(y, "x", "x")(x) + (1j * p["k"] * x**2 - p["E"]) * y(x)

    truth = (2 * N - 1) * np.sqrt(1j * (1 - 0.5j))
    in_python = eigen(equation, lambda y, p: [y(-inf), y(inf)], LINE, {"k": 1 - 0.5j})
    assert_allclose(in_python.values, truth, rtol=1e-9)
    assert_allclose(eigen("-y'' + i*k*x^2*y = E*y", None, LINE, {"k": 1 - 0.5j}).values, truth, rtol=1e-9)


def test_a_problem_can_name_a_parameter_that_has_a_value():
    problem = oscjax.Problem("T*y'' + k*y = 0", ENDS, UNIT, {"T": 1, "k": 5})
    assert_allclose(eigen(problem, params={"T": 2}, eigenvalue="k").values, 2 * (pi * N) ** 2, rtol=1e-10)


def test_shapes_have_a_peak_of_one_and_work_under_transforms():
    string = CASES["string"].solve()
    x = np.linspace(0, pi, 41)
    assert_allclose(string(x), np.sin(np.outer(x, N)), atol=1e-7)
    assert_allclose(jax.jit(jax.jacfwd(string))(0.0), N, rtol=1e-4)
    with pytest.raises(ValueError, match="outside"):
        string(4.0)

    ground = eigen("-y''/2 - y/r = E*y", "y(0) = 0", {"r": (0, inf)}, count=1)
    r = np.array([0, 0.5, 1, 7, 1e9])
    assert_allclose(ground(r=r)[:, 0], r * np.exp(1 - r), atol=1e-7)
    assert CASES["coupled strings"].solve()(x / pi).shape == (41, 2, 6)


def test_a_repeated_value_has_the_familiar_shapes():
    membrane = CASES["membrane"].solve()
    x, y = np.meshgrid(np.linspace(0, 2, 9), np.linspace(0, 1, 7))
    products = [np.sin(2 * pi * x) * np.sin(pi * y), np.sin(pi * x) * np.sin(2 * pi * y)]
    for product in products:
        assert np.abs(membrane(x, y)[..., 4:6] - product[..., None]).max(axis=(0, 1)).min() < 1e-6


def test_a_short_spectrum_is_given_whole_unless_more_is_asked_for():
    conditions = "y'(0) = -lambda*y(0); y'(1) = lambda*y(1)"
    assert_allclose(eigen("y'' = y", conditions, UNIT).values, [np.tanh(0.5), 1 / np.tanh(0.5)], rtol=1e-10)
    with pytest.raises(ConvergenceError, match="Only 3 of the 4 .* continuous") as caught:
        CASES["finite well"].solve(count=4)
    assert_allclose(caught.value.result.values, CASES["finite well"].truth(), rtol=1e-10)
    with pytest.raises(ConvergenceError, match="continuous"):
        eigen(STRING, "y(0) = 0", HALF_LINE)


def test_a_spectrum_without_a_lowest_value_needs_near():
    assert_allclose(
        eigen("lambda*y'' + y = 0", ENDS, UNIT, count=2, near=1).values, 1 / (pi * N[1::-1]) ** 2, rtol=1e-9
    )


def test_a_tolerance_out_of_reach_is_a_miss():
    with pytest.raises(ConvergenceError, match="rounding"):
        eigen(STRING, ENDS, UNIT, tol=1e-17)
    assert not eigen(STRING, ENDS, UNIT, tol=1e-17, throw=False).converged


def test_exponents_about_an_equilibrium():
    pendulums = CASES["coupled pendulums"].solve()
    assert_allclose(pendulums.shapes / pendulums.shapes[0], [[1, 1], [1, -1]], atol=1e-12)
    assert_allclose(pendulums(2.0), pendulums.shapes * np.exp(2 * pendulums.values), rtol=1e-12)
    assert_allclose(eigen("y'' + c*y' + sin(y) = 0", params={"c": 2}).values, [-1, -1], rtol=1e-12)
    inverted = eigen("y'' + c*y' + sin(y) = 0", params={"c": 1.5}, guess=3)
    assert_allclose(inverted.equilibrium, [pi])
    assert_allclose(inverted.values, [-2, 0.5], rtol=1e-12)
    assert_allclose(eigen("a'' = b - a; b'' = a - b").values, [0, 2**0.5 * 1j], rtol=1e-12)


@pytest.mark.parametrize(
    "equation",
    ["y'' + y + 0.1*sign(y') = 0", "y'' + y + 0.5*abs(y - 0.3) = 0.3", "y' = -sqrt(y)"],
    ids=["jump", "kink", "infinite slope"],
)
def test_an_equilibrium_without_a_linearisation_has_no_exponents(equation):
    with pytest.raises(ConvergenceError, match="a jump, a kink or an infinite slope"):
        eigen(equation)


@pytest.mark.parametrize("term", ["y'*abs(y')", "y^1.5", "max(y - 1e-20, 0)"])
def test_a_term_that_vanishes_to_first_order_leaves_the_exponents(term):
    assert_allclose(eigen(f"y'' + 4*y + {term} = 0").values, [2j], rtol=1e-12)


def test_the_slow_exponents_of_a_stiff_chain_stay_apart():
    assert_allclose(eigen("a' = -a; b' = 1e6*a - 2*b; c' = b - 1e9*c").values, [-1e9, -2, -1], rtol=1e-12)


FREE_CORNER = (
    "u(0,y) = 0; u_x(0,y) = 0; u_xx(1,y) = 0; u_xxx(1,y) + 2*u_xyy(1,y) = 0; "
    "u(x,0) = 0; u_y(x,0) = 0; u_yy(x,1) = 0; u_yyy(x,1) + 2*u_xxy(x,1) = 0"
)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((STRING, "y(0) = 0", UNIT), {}, "needs 2 conditions and has 1"),
        ((STRING, "y(0) = 0; y(1) = 1", UNIT), {}, "Condition 2 has a part without any unknown"),
        ((STRING, "y(0) = 0; y'(0) = 0", UNIT), {}, "both ends"),
        ((STRING, "y(1) = 0; y(0) + y(1) = y(0)", UNIT), {}, "every value of lambda"),
        ((STRING, "y(0) = 0; y(inf) = 0", UNIT), {}, "the domain is finite"),
        ((STRING, ENDS, UNIT, {"lambda": 1}), {}, "none is the eigenvalue"),
        ((STRING, ENDS, UNIT, {"lamda": 1}), {}, "Did you mean lambda"),
        ((STRING, ENDS), {}, "needs a domain"),
        ((STRING, ENDS, UNIT), {"count": 0}, "count"),
        ((STRING, ENDS, UNIT), {"near": inf}, "near"),
        ((STRING, ENDS, UNIT), {"guess": 1}, "guess"),
        (("k*y'' + lambda*y = 0", ENDS, UNIT), {}, "k, lambda have no value"),
        (("y'' + lambda*sin(y) = 0", ENDS, UNIT), {}, "not linear"),
        (("y'' + abs(lambda)*y = 0", ENDS, UNIT), {}, "analytic"),
        ((PLATE, FREE_CORNER, SQUARE), {}, "free edges"),
        (("u_xx + lambda*u = 0", EDGES, SQUARE), {}, "no derivative along y"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        eigen(*arguments, **options)


def test_solve_points_to_eigen_and_refuses_what_only_eigen_takes():
    with pytest.raises(ValueError, match="lambda has no value.*use eigen"):
        oscjax.solve(STRING, ENDS, UNIT)
    with pytest.raises(ValueError, match="lambda has no value") as caught:
        oscjax.solve(STRING, "y(0) = 1; y'(0) = 0", UNIT)
    assert "eigen" not in str(caught.value)


def test_results_are_saved_and_a_saved_file_opens(tmp_path):
    results = {name: CASES[name].solve() for name in ("damped string", "coupled pendulums")}
    oscjax.save(tmp_path / "modes.oscjax", results)
    for name, loaded in oscjax.load(tmp_path / "modes.oscjax").items():
        assert_allclose(loaded(1.0), results[name](1.0), rtol=0)
        assert loaded.summary() == results[name].summary()

    string = oscjax.load(Path(__file__).parent / "saved" / "version_3" / "Eigenmodes.oscjax")
    assert_allclose(string.values, N**2, rtol=1e-10)
    assert_allclose(string(1.0), np.sin(N), atol=1e-7)


@pytest.mark.parametrize("name", ["membrane", "coupled pendulums"])
def test_each_mode_has_a_panel(name):
    modes = CASES[name].solve(count=2)
    titles = [panel.get_title() for panel in modes.plot().axes]
    assert "{1}" in titles[0] and "{2}" in titles[1]


def test_the_command_writes_values_shapes_and_a_figure(launch):
    flags = [
        "--equation=-y'' + k*x^2*y = E*y",
        "--conditions=y(0) = 0",
        "--domain=x=0:inf",
        "--params=k=3+4i",
        "--count=2",
    ]
    run = launch("eigen", *flags)
    assert run.status == 0, run.err
    rows = list(csv.DictReader((run.workdir / "values.csv").open()))
    assert_allclose([complex(float(row["real"]), float(row["imag"])) for row in rows], [6 + 3j, 14 + 7j], rtol=1e-9)
    assert (run.workdir / "shapes.csv").read_text().startswith("x,y_1_real,y_1_imag,y_2_real,y_2_imag\n")
    assert (run.workdir / "shapes.png").stat().st_size > 10_000


def test_the_command_takes_a_guess_by_name(launch):
    run = launch("eigen", "--equation=x' = x*(4 - y); y' = y*(x - 1)", "--guess=x=1.2; y=3.5")
    assert run.status == 0, run.err
    assert run.metrics["imag"] == pytest.approx({"1": 2})
