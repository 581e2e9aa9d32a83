"""Smooth problems for the timings beside Diffrax and heyoka. Only the first three were used to tune `solve`."""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    """A problem as text and as a first-order system, whose first entry is compared.

    `rates(m, t, y, p)` takes its functions from the module m. A batch varies each of `params` by up to a tenth.
    """

    equation: str
    conditions: str
    state: tuple[float, ...]
    rates: Callable
    params: dict[str, float]
    end: float


def _kepler(m, t, y, p):
    pull = p["k"] / (y[0] * y[0] + y[2] * y[2]) ** 1.5
    return y[1], -pull * y[0], y[3], -pull * y[2]


TUNED = {
    "pendulum": Case(
        "y'' + g*sin(y) = 0",
        "y(0) = 2.5; y'(0) = 0",
        (2.5, 0),
        lambda m, t, y, p: (y[1], -p["g"] * m.sin(y[0])),
        {"g": 1.0},
        60,
    ),
    "duffing": Case(
        "y'' + c*y' + y + b*y^3 = f*cos(1.2*t)",
        "y(0) = 1; y'(0) = 0",
        (1, 0),
        lambda m, t, y, p: (y[1], p["f"] * m.cos(1.2 * t) - p["c"] * y[1] - y[0] - p["b"] * y[0] ** 3),
        {"c": 0.1, "b": 0.5, "f": 0.3},
        40,
    ),
    "lorenz": Case(
        "x' = s*(y - x); y' = x*(r - z) - y; z' = x*y - b*z",
        "x(0) = -8; y(0) = 7; z(0) = 27",
        (-8, 7, 27),
        lambda m, t, y, p: (p["s"] * (y[1] - y[0]), y[0] * (p["r"] - y[2]) - y[1], y[0] * y[1] - p["b"] * y[2]),
        {"s": 10.0, "r": 28.0, "b": 8 / 3},
        5,
    ),
}

UNTUNED = {
    "kepler": Case(
        "x'' = -k*x/(x^2 + y^2)^1.5; y'' = -k*y/(x^2 + y^2)^1.5",
        "x(0) = 1; x'(0) = 0; y(0) = 0; y'(0) = 0.8",
        (1, 0, 0, 0.8),
        _kepler,
        {"k": 1.0},
        30,
    ),
    "mathieu": Case(
        "y'' + (a - 2*q*cos(2*t))*y = 0",
        "y(0) = 1; y'(0) = 0",
        (1, 0),
        lambda m, t, y, p: (y[1], (2 * p["q"] * m.cos(2 * t) - p["a"]) * y[0]),
        {"a": 6.0, "q": 1.0},
        50,
    ),
    "rayleigh": Case(
        "y'' + y = e*(y' - y'^3/3)",
        "y(0) = 0.5; y'(0) = 0",
        (0.5, 0),
        lambda m, t, y, p: (y[1], p["e"] * (y[1] - y[1] * y[1] * y[1] / 3) - y[0]),
        {"e": 1.5},
        40,
    ),
    "henon_heiles": Case(
        "x'' = -x - 2*a*x*y; y'' = -y - a*(x^2 - y^2)",
        "x(0) = 0.1; x'(0) = 0.3; y(0) = -0.1; y'(0) = 0.2",
        (0.1, 0.3, -0.1, 0.2),
        lambda m, t, y, p: (y[1], -y[0] - 2 * p["a"] * y[0] * y[2], y[3], -y[2] - p["a"] * (y[0] ** 2 - y[2] ** 2)),
        {"a": 1.0},
        100,
    ),
    "rigid_body": Case(
        "x' = a*y*z; y' = -x*z; z' = -b*x*y",
        "x(0) = 0; y(0) = 1; z(0) = 1",
        (0, 1, 1),
        lambda m, t, y, p: (p["a"] * y[1] * y[2], -y[0] * y[2], -p["b"] * y[0] * y[1]),
        {"a": 1.0, "b": 0.51},
        60,
    ),
    "brusselator": Case(
        "u' = a + u^2*v - (b + 1)*u; v' = b*u - u^2*v",
        "u(0) = 1.5; v(0) = 3",
        (1.5, 3),
        lambda m, t, y, p: (p["a"] + y[0] ** 2 * y[1] - (p["b"] + 1) * y[0], p["b"] * y[0] - y[0] ** 2 * y[1]),
        {"a": 1.0, "b": 3.0},
        20,
    ),
}
