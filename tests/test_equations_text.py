"""The text parser: against Python's own arithmetic, on random text, and at its limits."""

import contextlib
import math

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from oscjax import Problem, formula
from oscjax.equations import operators, syntax, trees
from oscjax.equations.analysis.forms import parameters_of
from oscjax.equations.formulas import FUNCTIONS, constant

UNIT = {"t": (0, 1)}
WORDS = [*"+-*/^()=;,'<>&| \n_.0129ytk²é$", "**", "sin", "where", "min", "pi", "1e308", "y'", "y(0)", "y_t", "and"]


def _joined(parts):
    return st.one_of(
        st.tuples(parts, st.sampled_from(["+", " - ", "*", "/", "**"]), parts).map("".join),
        parts.map("-{}".format),
        parts.map("({})".format),
        parts.map("cos({})".format),
    )


@hypothesis.settings(max_examples=300)
@hypothesis.given(st.recursive(st.sampled_from(["2.", "3.0", ".5", "1.5e-1"]), _joined, max_leaves=8))
def test_arithmetic_binds_as_in_python(source):
    try:
        expected = eval(source, {"cos": math.cos})
        found = constant(source), constant(source.replace("**", "^"))
    except (ArithmeticError, TypeError, ValueError):
        hypothesis.reject()
    assert found == pytest.approx((expected, expected), rel=1e-9, abs=1e-12)


@hypothesis.settings(max_examples=600)
@hypothesis.given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text(max_size=20))
def test_any_text_is_read_or_refused_with_a_value_error(source):
    for equation, conditions in ((source, ""), (f"y' = {source}", ""), ("y' = y", f"y(0) = {source}")):
        with contextlib.suppress(ValueError):
            assert all(name in source for name in parameters_of(Problem(equation, conditions, UNIT, {"k": 2})))


def test_each_function_is_the_same_on_numbers_and_on_arrays(x64):
    known = {"ln": math.log, "sec": lambda x: 1 / math.cos(x), "csc": lambda x: 1 / math.sin(x), "abs": abs}
    known |= {
        "cot": lambda x: 1 / math.tan(x),
        "sech": lambda x: 1 / math.cosh(x),
        "sign": np.sign,
        "heaviside": np.sign,
        "conj": np.conj,
        "real": np.real,
        "imag": np.imag,
    }
    for name in (name for name, (count, _) in FUNCTIONS.items() if count == 1):
        x = 1.4 if name.endswith("cosh") else 0.4
        expected = (known.get(name) or getattr(math, name.replace("arc", "a")))(x)
        assert constant(f"{name}({x})") == pytest.approx(expected, rel=1e-14)
        assert formula(f"{name}(x)", ["x"])(x) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("min(x, 1) + max(x, 3) + mod(-x, 3) + atan2(0, x)", 5),
        ("where(1 < x <= 2, 7, 8)", 7),
        ("where(x > 3 or (x > 1 and x < 1.5), 7, 8)", 8),
        ("(-x)^3", -8),
        ("x² − 2·x³", -12),
        ("2^-x^2", 1 / 16),
    ],
)
def test_formulas(source, value):
    assert formula(source, ["x"])(2.0) == pytest.approx(value)


@pytest.mark.parametrize(
    ("source", "message", "column"),
    [
        ("y' = y 2", r"write y\*2", 7),
        ("y' = (y + 1", r"Expected '\)'", 11),
        ("y' = y +* 1", "Expected a number", 8),
        ("y' = y $ 1", "no meaning", 7),
        ("y' = sinn(y)", "Did you mean sin", 5),
        ("y' = k(y + 1)", r"write k\*\(", 5),
        ("y' = min(y)", "takes 2 arguments", 5),
        ("y' = y > 1", "first argument of where", 7),
        ("y' = where(y, 1, 0)", "Expected a comparison", 11),
        ("y' = 2'", "A prime goes", 6),
        ("y' = y + 1/0", "works out to inf", 9),
        ("y' = 1e999", "too large", 5),
        ("y' = __import__(os)", "not a function", 5),
    ],
)
def test_a_mistake_is_marked_at_its_place(source, message, column):
    with pytest.raises(ValueError, match=message) as caught:
        Problem(source, "", UNIT)
    assert str(caught.value).splitlines()[-2:] == [f"  {source}", f"  {' ' * column}^"]


def test_statements_part_at_semicolons_commas_and_new_lines():
    for separator in (";", ",", "\n", " ;\n"):
        assert Problem(f"x' = y{separator}y″ = -x", "", UNIT).unknowns == ("x", "y")


@pytest.mark.parametrize(
    ("source", "same"),
    [
        ("x' = y\n-x = y'", "x' = y; -x = y'"),
        ("x' = y\n-max(x,\n1) = y'", "x' = y; -max(x, 1) = y'"),
        ("x' = y\n - x, y' = 1\n + x\ny = 2", "x' = y - x; y' = 1 + x; y = 2"),
        ("x'\n + y = 1", "x' + y = 1"),
    ],
)
def test_a_line_that_begins_with_a_sign_is_a_statement_if_it_has_its_own_equals(source, same):
    def outline(source):
        return [[[node.value for node in trees.walk(side)] for side in sides] for sides in syntax.parse(source)]

    assert outline(source) == outline(same)


def test_text_is_read_up_to_its_limits_and_refused_past_them():
    terms = syntax.MAX_LENGTH // 2
    assert constant("+".join(["1"] * terms)) == terms
    with pytest.raises(ValueError, match="the limit is 50,000"):
        constant("+".join(["1"] * (terms + 1)))
    depth = syntax.MAX_DEPTH - 1
    assert parameters_of(Problem("y' = " + "cos(1 + k*" * depth + "y" + ")" * depth, "", UNIT)) == ("k",)
    for opening in ("(", "-", "2^", "sin("):
        with pytest.raises(ValueError, match="limit of 60 levels"):
            constant(opening * 5000 + "1")
    assert Problem("y" + "'" * operators.MAX_ORDER + " = y", "", UNIT).unknowns == ("y",)
    with pytest.raises(ValueError, match="order of a derivative is 12"):
        Problem("y" + "'" * (operators.MAX_ORDER + 1) + " = y", "", UNIT)
