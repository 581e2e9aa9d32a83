"""Textbook eigenproblems with answers from closed forms, from root finding, from another method or from print."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import cos, cosh, inf, pi, sin, sqrt, tanh

N = np.arange(1.0, 7.0)
ENDS = "y(0) = 0; y(1) = 0"
UNIT = {"x": (0, 1)}
LINE = {"x": (-inf, inf)}
HALF_LINE = {"x": (0, inf)}
SQUARE = {"x": (0, 1), "y": (0, 1)}
EDGES = "u(0,y) = 0; u(1,y) = 0; u(x,0) = 0; u(x,1) = 0"
FACES = "u(0,y,z) = 0; u(1,y,z) = 0; u(x,0,z) = 0; u(x,1,z) = 0; u(x,y,0) = 0; u(x,y,1) = 0"
PLATE = "u_xxxx + 2*u_xxyy + u_yyyy = w^2*u"


class Case(NamedTuple):
    """`truth()` gives the first values, which are right to a relative `accuracy`."""

    equation: Any
    conditions: Any
    domain: Any
    truth: Callable[[], Any]
    params: Any = None
    options: Any = None
    accuracy: float = 1e-13

    def solve(self, **options):
        import oscjax

        all_options = {"count": len(self.truth())} | (self.options or {}) | options
        return oscjax.eigen(self.equation, self.conditions, self.domain, self.params, **all_options)

    def true_error(self, values):
        """The largest relative error, where zero is measured against the smallest other value."""
        truth = np.asarray(self.truth())
        sizes = np.where(truth == 0, np.abs(truth[truth != 0]).min(), np.abs(truth))
        return float(np.max(np.abs(values - truth) / sizes))


def roots(function, low, high, count=6):
    """The first simple roots of a real function."""
    from scipy.optimize import brentq

    x = np.linspace(low, high, 5001)
    brackets = np.flatnonzero(np.diff(np.sign(function(x))))[:count]
    return np.array([brentq(function, x[k], x[k + 1], xtol=1e-300, rtol=1e-15) for k in brackets])


def bessel_zeros(order, count=6):
    from scipy.special import jv

    return roots(functools.partial(jv, order), 1, 30, count)


def sinc_levels(potential, reach, points, count=6):
    """The levels of -y'' + V y on a uniform grid of sinc functions (Colbert and Miller, 1992)."""
    x, step = np.linspace(-reach, reach, points, retstep=True)
    apart = np.subtract.outer(np.arange(points), np.arange(points))
    kinetic = np.where(apart == 0, pi**2 / 3, 2 * (-1.0) ** apart / np.maximum(apart**2, 1)) / step**2
    return np.linalg.eigvalsh(kinetic + np.diag(potential(x)))[:count]


def sums_of_squares(*sides):
    """The eigenvalues of minus the Laplacian on a box that is held at its faces."""
    return np.sort(
        [
            sum((pi * k / side) ** 2 for k, side in zip(ks, sides, strict=True))
            for ks in itertools.product(N, repeat=len(sides))
        ]
    )


def finite_well():
    def outside(k):
        return sqrt(20 - k**2)

    even = roots(lambda k: k * sin(k) - outside(k) * cos(k), 0.01, 4.47)
    odd = roots(lambda k: k * cos(k) + outside(k) * sin(k), 0.01, 4.47)
    return np.sort(np.r_[even, odd]) ** 2


def two_metal_rod():
    def mismatch(w):
        steel, aluminium = w * sqrt(7800 / 2e11) / 2, w * sqrt(2700 / 7e10) / 2
        return sqrt(2e11 * 7800) * cos(steel) * cos(aluminium) - sqrt(7e10 * 2700) * sin(steel) * sin(aluminium)

    return roots(mismatch, 1, 2e5)


def delayed_diffusion():
    from scipy.special import lambertw

    values = np.array([lambertw(-2 * np.exp(k**2), branch) - k**2 for k in range(1, 8) for branch in range(5)])
    return values[np.argsort(abs(values))][:5]


def mathieu():
    from scipy.special import mathieu_a, mathieu_b

    return [mathieu_a(0, 5), mathieu_b(2, 5), mathieu_a(2, 5), mathieu_b(4, 5), mathieu_a(4, 5)]


HBAR, MASS, COULOMB = 1.054571817e-34, 9.1093837e-31, 2.307077e-28
ALL_BOUND = {"count": None}

CASES = {
    "string": Case("y'' + lambda*y = 0", "y(0) = 0; y(pi) = 0", {"x": (0, pi)}, lambda: N**2),
    "string, 100 values": Case("y'' + lambda*y = 0", ENDS, UNIT, lambda: (pi * np.arange(1, 101)) ** 2),
    "damped string": Case(
        "y'' = (s^2 + 0.4*s)*y", "y(0) = 0; y(pi) = 0", {"x": (0, pi)}, lambda: -0.2 + 1j * sqrt(N[:3] ** 2 - 0.04)
    ),
    "hanging chain": Case("x*y'' + y' + lambda*y = 0", "y(1) = 0", UNIT, lambda: bessel_zeros(0, 4) ** 2 / 4),
    "Bessel, order 1/3": Case("y'' + y'/x + (k^2 - 1/(9*x^2))*y = 0", "y(1) = 0", UNIT, lambda: bessel_zeros(1 / 3)),
    "associated Legendre": Case(
        "(1 - x^2)*y'' - 2*x*y' + (lambda - 1/(1 - x^2))*y = 0", None, {"x": (-1, 1)}, lambda: N * (N + 1)
    ),
    "Hermite": Case("y'' - 2*x*y' + lambda*y = 0", None, LINE, lambda: 2 * (N - 1)),
    "Mathieu": Case("y'' + (a - 10*cos(2*t))*y = 0", "y(0) = y(pi); y'(0) = y'(pi)", {"t": (0, pi)}, mathieu),
    "Bloch waves": Case(
        "y'' + lambda*y = 0",
        "y(1) = exp(i*k)*y(0); y'(1) = exp(i*k)*y'(0)",
        UNIT,
        lambda: np.sort((2 * pi * np.arange(-3, 3) + 1) ** 2),
        {"k": 1},
    ),
    "quartic well": Case(
        "-y'' + x^4*y = E*y",
        "y(-inf) = 0; y(inf) = 0",
        LINE,
        lambda: sinc_levels(lambda x: x**4, 5, 80, 4),
        accuracy=1e-12,
    ),
    "double well": Case(
        "-y'' + (x^2 - 9)^2*y = E*y", None, LINE, lambda: sinc_levels(lambda x: (x**2 - 9) ** 2, 7, 150), accuracy=1e-12
    ),
    "Morse": Case("-y'' + 100*(1 - exp(-x))^2*y = E*y", None, LINE, lambda: 20 * (N - 0.5) - (N - 0.5) ** 2),
    "finite well": Case("-y'' + where(abs(x) < 1, 0, 20)*y = E*y", None, LINE, finite_well, options=ALL_BOUND),
    "hydrogen in SI units": Case(
        "-h^2/(2*m)*y'' - q/x*y = E*y",
        "y(0) = 0; y(inf) = 0",
        HALF_LINE,
        lambda: -MASS * COULOMB**2 / (2 * HBAR**2 * N**2),
        {"h": HBAR, "m": MASS, "q": COULOMB},
    ),
    "cantilever in SI units": Case(
        "EI*y'''' = m*w^2*y",
        "y(0) = 0; y'(0) = 0; y''(0.3) = 0; y'''(0.3) = 0",
        {"x": (0, 0.3)},
        lambda: (roots(lambda b: 1 / cosh(b) + cos(b), 1, 12) / 0.3) ** 2 * sqrt(35 / 0.785),
        {"EI": 35, "m": 0.785},
    ),
    "beam with a tip mass": Case(
        "y'''' = w^2*y",
        "y(0) = 0; y'(0) = 0; y''(1) = 0; y'''(1) = -0.5*w^2*y(1)",
        UNIT,
        lambda: roots(lambda b: 1 / cosh(b) + cos(b) + 0.5 * b * (cos(b) * tanh(b) - sin(b)), 0.1, 30) ** 2,
    ),
    "free beam": Case(
        "y'''' = w^2*y",
        "y''(0) = 0; y'''(0) = 0; y''(1) = 0; y'''(1) = 0",
        UNIT,
        lambda: np.r_[0, 0, roots(lambda b: 1 / cosh(b) - cos(b), 1, 30, 4) ** 2],
    ),
    "beam, 80 values": Case(
        "y'''' = w^2*y", f"{ENDS}; y''(0) = 0; y''(1) = 0", UNIT, lambda: (pi * np.arange(1, 81)) ** 2
    ),
    "buckling": Case(
        "EI*y'''' + P*y'' = 0",
        "y(0) = 0; y'(0) = 0; y(1) = 0; y''(1) = 0",
        UNIT,
        lambda: 2e9 * roots(lambda k: sin(k) - k * cos(k), 1, 30) ** 2,
        {"EI": 2e9},
    ),
    "coupled strings": Case(
        "u'' + lambda*u = 3*(u - v); v'' + lambda*v = 3*(v - u)",
        "u(0) = 0; u(1) = 0; v(0) = 0; v(1) = 0",
        UNIT,
        lambda: np.add.outer((pi * N[:3]) ** 2, [0, 6]).ravel(),
    ),
    "rod of two metals": Case(
        "where(x < 0.5, 2e11, 7e10)*u' = q; q' = -w^2*where(x < 0.5, 7800, 2700)*u",
        "u(0) = 0; q(1) = 0",
        UNIT,
        two_metal_rod,
    ),
    "Orr-Sommerfeld": Case(  # Plane Poiseuille flow. The value is Orszag's (1971), to the eight decimals that he gives.
        "(y'''' - 2*y'' + y)/(i*R) = (1 - x^2 - c)*(y'' - y) + 2*y",
        "y(-1) = 0; y(1) = 0; y'(-1) = 0; y'(1) = 0",
        {"x": (-1, 1)},
        lambda: [0.23752649 + 0.00373967j],
        {"R": 1e4},
        accuracy=3e-8,
    ),
    "string with a sprung mass": Case(
        "y'' + lambda*y = 0",
        "y(0) = 0; y'(1) = lambda/(1 - lambda)*y(1)",
        UNIT,
        lambda: roots(lambda k: (k**2 - 1) * cos(k) + k * sin(k), 0.1, 30) ** 2,
    ),
    "diffusion with a delay": Case("y'' = (s + 2*exp(-s))*y", "y(0) = 0; y(pi) = 0", {"x": (0, pi)}, delayed_diffusion),
    "membrane": Case(
        "u_xx + u_yy + lambda*u = 0",
        "u(0,y) = 0; u(2,y) = 0; u(x,0) = 0; u(x,1) = 0",
        {"x": (0, 2), "y": (0, 1)},
        lambda: sums_of_squares(2, 1)[:7],
    ),
    "drum": Case(
        "u_rr + u_r/r + u_aa/r^2 + k^2*u = 0",
        "u(1,a) = 0; u(r,0) = u(r,2*pi)",
        {"r": (0, 1), "a": (0, 2 * pi)},
        lambda: np.sort(np.r_[bessel_zeros(0, 2), [*bessel_zeros(1, 1), *bessel_zeros(2, 1)] * 2]),
    ),
    "hinged plate": Case(
        PLATE,
        f"{EDGES}; u_xx(0,y) = 0; u_xx(1,y) = 0; u_yy(x,0) = 0; u_yy(x,1) = 0",
        SQUARE,
        lambda: sums_of_squares(1, 1)[:6],
    ),
    "clamped plate": Case(  # The value is Bjørstad and Tjøstheim's (1999).
        PLATE,
        f"{EDGES}; u_x(0,y) = 0; u_x(1,y) = 0; u_y(x,0) = 0; u_y(x,1) = 0",
        SQUARE,
        lambda: [sqrt(1294.9339795917)],
    ),
    "coupled quantum oscillators": Case(
        "-u_xx - u_yy + (x^2 + x*y + y^2)*u = E*u",
        None,
        {"x": (-inf, inf), "y": (-inf, inf)},
        lambda: np.sort(np.add.outer((2 * N - 1) * sqrt(1.5), (2 * N - 1) * sqrt(0.5)).ravel())[:6],
    ),
    "cube": Case(
        "u_xx + u_yy + u_zz + lambda*u = 0", FACES, SQUARE | {"z": (0, 1)}, lambda: sums_of_squares(1, 1, 1)[:7]
    ),
    "coupled pendulums": Case(
        "a'' + 0.1*a' + sin(a) = 1.5*(b - a); b'' + 0.1*b' + sin(b) = 1.5*(a - b)",
        None,
        None,
        lambda: -0.05 + 1j * sqrt(np.array([1, 4]) - 0.0025),
    ),
}
