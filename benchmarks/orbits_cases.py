"""Textbook problems for `periodic` and `response`, each with its vector field written out again for SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special


class Case(NamedTuple):
    """`field(t, x, p)` takes complex states too, and p is the first parameter. `exact` lists known bifurcations."""

    equation: str
    params: dict
    options: dict
    field: Callable | None = None
    exact: tuple = ()


def second_order(acceleration):
    return lambda t, x, p: [x[1], acceleration(t, x[0], x[1], p)]


def ramp(y):
    return y if y.real > 0 else 0 * y


VAN_DER_POL = "y'' = mu*(1 - y^2)*y' - y"
LORENZ = "x' = 10*(y - x); y' = x*(r - z) - y; z' = x*y - 8/3*z"
ROSSLER = "x' = -y - z; y' = x + 0.2*y; z' = 0.2 + z*(x - c)"
BRUSSELATOR = "x' = 1 + x^2*y - (b + 1)*x; y' = b*x - x^2*y"
FITZHUGH = "v' = v - v^3/3 - w + I; w' = 0.08*(v + 0.7 - 0.8*w)"
HARD = "y'' = (m + y^2 - 0.3*y^4)*y' - y"
DRIVEN = {"period": "2*pi/w"}
van_der_pol = second_order(lambda t, y, v, mu: mu * (1 - y * y) * v - y)
hard = second_order(lambda t, y, v, m: (m + y**2 - 0.3 * y**4) * v - y)


def lorenz(t, x, r):
    return [10 * (x[1] - x[0]), x[0] * (r - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]


def rossler(t, x, c):
    return [-x[1] - x[2], x[0] + 0.2 * x[1], 0.2 + x[2] * (x[0] - c)]


def brusselator(t, x, b):
    return [1 + x[0] ** 2 * x[1] - (b + 1) * x[0], b * x[0] - x[0] ** 2 * x[1]]


def fitzhugh(t, x, current):
    return [x[0] - x[0] ** 3 / 3 - x[1] + current, 0.08 * (x[0] + 0.7 - 0.8 * x[1])]


def duffing(damping, cubic, force):
    equation = f"y'' + {damping}*y' + y + {cubic}*y^3 = {force}*cos(w*t)"
    return equation, second_order(lambda t, y, v, w: force * np.cos(w * t) - damping * v - y - cubic * y**3)


def driven(pair, w, **options):
    return Case(pair[0], {"w": w}, DRIVEN | options, pair[1])


ORBITS = {
    **{f"Van der Pol, mu = {mu}": Case(VAN_DER_POL, {"mu": mu}, {}, van_der_pol) for mu in (1, 10, 100, 1000)},
    "Brusselator": Case(BRUSSELATOR, {"b": 3}, {}, brusselator),
    "Driven linear": driven(duffing(0.02, 0, 1), 0.9),
    "FitzHugh-Nagumo": Case(FITZHUGH, {"I": 0.5}, {}, fitzhugh),
    "Rössler, period 4": Case(ROSSLER, {"c": 4}, {}, rossler),
    "Lorenz, unstable in chaos": Case(LORENZ, {"r": 28}, {}, lorenz),
    "Unstable cycle, by guess": Case(HARD, {"m": -0.2}, {"guess": 1}, hard),
    "Pendulum, by guess": Case(
        "y'' + k*sin(y) = 0", {"k": 1}, {"guess": 3}, second_order(lambda t, y, v, k: -np.sin(y))
    ),
    "Lotka-Volterra, by guess": Case(
        "x' = x*(a - y); y' = y*(x - 3)",
        {"a": 1.5},
        {"guess": {"x": 10, "y": 5}},
        lambda t, x, a: [x[0] * (a - x[1]), x[1] * (x[0] - 3)],
    ),
    "Nanometres and microseconds": Case(
        "m*y'' = 1e-6*(1 - (y/1e-9)^2)*y' - y",
        {"m": 1e-12},
        {},
        second_order(lambda t, y, v, m: (1e-6 * (1 - (y / 1e-9) ** 2) * v - y) / m),
    ),
}

_FITZHUGH_HOPF = tuple(v**3 / 3 - v + (v + 0.7) / 0.8 for v in np.sqrt(1 - 0.064) * np.array([-1, 1]))
CURVES = {
    "Hardening Duffing": driven(duffing(0.1, 0.5, 0.3), (0.8, 2)),
    "Mathieu's tongue": Case(
        "y'' + (a - cos(2*t))*y = 0",
        {"a": (0.1, 3)},
        {"period": "pi"},
        exact=(scipy.special.mathieu_b(1, 0.5), scipy.special.mathieu_a(1, 0.5)),
    ),
    "Brusselator's onset": Case(BRUSSELATOR, {"b": (1, 3)}, {}, exact=(2,)),
    "Softening Duffing": driven(duffing(0.1, -0.2, 0.15), (0.5, 1.5)),
    "Superharmonic, broken symmetry": driven(duffing(0.05, 1, 1), (0.25, 1), follow="all"),
    "Pendulum's doublings": Case(
        "y'' + 0.5*y' + sin(y) = F*cos(2*t/3)",
        {"F": (0, 1.08)},
        {"period": "3*pi", "follow": "all"},
        second_order(lambda t, y, v, force: force * np.cos(2 * t / 3) - v / 2 - np.sin(y)),
    ),
    "Rössler's cascade": Case(ROSSLER, {"c": (2, 4.2)}, {"follow": "all"}, rossler),
    "Entrainment, torus": driven(
        (
            "y'' - 0.2*(1 - y^2)*y' + y = 0.4*cos(w*t)",
            second_order(lambda t, y, v, w: 0.2 * (1 - y * y) * v - y + 0.4 * np.cos(w * t)),
        ),
        (0.6, 1.5),
    ),
    "Subcritical Hopf": Case(HARD, {"m": (-1, 0.5)}, {}, hard, exact=(0,)),
    "FitzHugh-Nagumo, canards": Case(FITZHUGH, {"I": (0, 2)}, {}, exact=_FITZHUGH_HOPF),
    "Lorenz: pitchfork, Hopf": Case(LORENZ, {"r": (0.5, 30)}, {}, exact=(1, 470 / 19)),
    "Folds of equilibria": Case("x' = r + x - x^3", {"r": (-1, 1)}, {}, exact=(2 / 27**0.5, -2 / 27**0.5)),
    "Spring with a stop": driven(
        (
            "y'' + 0.1*y' + y + 3*max(y - 1, 0) = 0.3*cos(w*t)",
            second_order(lambda t, y, v, w: 0.3 * np.cos(w * t) - 0.1 * v - y - 3 * ramp(y - 1)),
        ),
        (0.6, 1.8),
    ),
    "Resonator in SI units": driven(
        (
            "1e-12*y'' + 1e-8*y' + y + 1e16*y^3 = 2e-11*cos(w*t)",
            second_order(lambda t, y, v, w: 1e12 * (2e-11 * np.cos(w * t) - 1e-8 * v - y - 1e16 * y**3)),
        ),
        (0.9e6, 1.1e6),
    ),
}
