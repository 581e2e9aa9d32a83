"""Stiff problems, each as `solve` takes it and as the first-order system that SciPy takes.

The first seven, with which the solver was tuned, are from Hairer and Wanner II, sections IV.1 and IV.10, and from the
Bari test set.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from oscjax import Problem, d


class Case(NamedTuple):
    """`slopes(y, t)` is the derivative of the unknowns, which start at `start`. `band` is the Jacobian's half-width."""

    problem: Problem
    slopes: Callable
    start: np.ndarray
    band: int | None = None
    columns: np.ndarray | slice = slice(None)  # Where SciPy's vector has each column of a solution.


def from_text(slopes, start, end, **params):
    """A case from the derivatives of y1, y2, ... SciPy gets them as arithmetic on Python floats, its quickest form."""
    names = [f"y{number}" for number in range(1, len(slopes) + 1)]
    equations = [f"{name}' = {slope}" for name, slope in zip(names, slopes, strict=True)]
    conditions = [f"{name}(0) = {value!r}" for name, value in zip(names, start, strict=True)]
    source = f"def slopes(y, t):\n {', '.join(names)} = y.tolist()\n return [{', '.join(slopes).replace('^', '**')}]"
    scope = dict(params)
    exec(source, scope)
    return Case(Problem(equations, conditions, {"t": (0, end)}, params), scope["slopes"], np.array(start, float))


HIRES = (
    "-1.71*y1 + 0.43*y2 + 8.32*y3 + 0.0007",
    "1.71*y1 - 8.75*y2",
    "-10.03*y3 + 0.43*y4 + 0.035*y5",
    "8.32*y2 + 1.71*y3 - 1.12*y4",
    "-1.745*y5 + 0.43*y6 + 0.43*y7",
    "-280*y6*y8 + 0.69*y4 + 1.71*y5 - 0.43*y6 + 0.69*y7",
    "280*y6*y8 - 1.81*y7",
    "-280*y6*y8 + 1.81*y7",
)
POLLUTION = (
    "-k1*y1 + k2*y2*y4 + k3*y5*y2 + k9*y11*y2 - k10*y11*y1 + k11*y13 + k12*y10*y2 - k14*y1*y6"
    " + k22*y19 - k23*y1*y4 - k24*y19*y1 + k25*y20",
    "k1*y1 - k2*y2*y4 - k3*y5*y2 - k9*y11*y2 - k12*y10*y2 + k21*y19",
    "k1*y1 - k15*y3 + k17*y4 + k19*y16 + k22*y19",
    "-k2*y2*y4 + k15*y3 - k16*y4 - k17*y4 - k23*y1*y4",
    "-k3*y5*y2 + 2*k4*y7 + k6*y7*y6 + k7*y9 + k13*y14 + k20*y17*y6",
    "k3*y5*y2 - k6*y7*y6 - k8*y9*y6 - k14*y1*y6 + 2*k18*y16 - k20*y17*y6",
    "-k4*y7 - k5*y7 - k6*y7*y6 + k13*y14",
    "k4*y7 + k5*y7 + k6*y7*y6 + k7*y9",
    "-k7*y9 - k8*y9*y6",
    "k7*y9 + k9*y11*y2 - k12*y10*y2",
    "k8*y9*y6 - k9*y11*y2 - k10*y11*y1 + k11*y13",
    "k9*y11*y2",
    "k10*y11*y1 - k11*y13",
    "k12*y10*y2 - k13*y14",
    "k14*y1*y6",
    "k16*y4 - k18*y16 - k19*y16",
    "-k20*y17*y6",
    "k20*y17*y6",
    "-k21*y19 - k22*y19 + k23*y1*y4 - k24*y19*y1 + k25*y20",
    "k24*y19*y1 - k25*y20",
)
POLLUTION_RATES = (
    *(0.35, 26.6, 12300, 0.00086, 0.00082, 15000, 0.00013, 24000, 16500, 9000, 0.022, 12000, 1.88),
    *(16300, 4800000.0, 0.00035, 0.0175, 100000000.0, 444000000000.0, 1240, 2.1, 5.78, 0.0474, 1780, 3.12),
)


def pollution():
    start = [0, 0.2, 0, 0.04, 0, 0, 0.1, 0.3, 0.01, 0, 0, 0, 0, 0, 0, 0, 0.007, 0, 0, 0]
    rates = {f"k{number}": float(rate) for number, rate in enumerate(POLLUTION_RATES, start=1)}
    return from_text(POLLUTION, start, 60, **rates)


def second_difference(xp, values, outside):
    padded = xp.concatenate([xp.full(1, outside), values, xp.full(1, outside)])
    return padded[2:] - 2 * values + padded[:-2]


def from_arrays(slopes, start, end, band):
    """A case from `slopes(xp, *unknowns)`, for NumPy or JAX. SciPy gets the unknowns interleaved, to keep the band."""
    count = len(start)
    shape = start[0].shape

    def equation(*args):
        *unknowns, t, _ = args
        rates = slopes(jnp, *(unknown(t) for unknown in unknowns))
        return [d(unknown, "t")(t) - rate for unknown, rate in zip(unknowns, rates, strict=True)]

    def conditions(*args):
        return [unknown(0.0) - values for unknown, values in zip(args, start, strict=False)]

    def interleaved(y, t):
        rates = np.empty_like(y)
        for first, rate in enumerate(slopes(np, *(y[first::count].reshape(shape) for first in range(count)))):
            rates[first::count] = rate.ravel()
        return rates

    problem = Problem(equation, conditions, {"t": (0, end)}, unknowns=dict.fromkeys("uv"[:count], shape))
    columns = np.arange(count * start[0].size).reshape(-1, count).T.ravel()
    return Case(problem, interleaved, np.stack(start, axis=-1).ravel(), band, columns)


def brusselator(points):
    diffusion = (points + 1) ** 2 / 50

    def slopes(xp, u, v):
        reaction = u * u * v
        return (
            1 + reaction - 4 * u + diffusion * second_difference(xp, u, 1.0),
            3 * u - reaction + diffusion * second_difference(xp, v, 3.0),
        )

    x = np.arange(1, points + 1) / (points + 1)
    return from_arrays(slopes, (1 + np.sin(2 * np.pi * x), np.full(points, 3.0)), 10, band=2)


def fisher(points):
    def slopes(xp, u):
        return (1e-2 * (points + 1) ** 2 * second_difference(xp, u, 0.0) + u * (1 - u),)

    x = np.arange(1, points + 1) / (points + 1)
    return from_arrays(slopes, (0.1 * np.sin(np.pi * x) ** 8,), 20, band=1)


def damped_chain(masses):
    def slopes(xp, x, v):
        return v, second_difference(xp, 1e4 * x + 1e3 * v, 0.0) - x**3

    place = np.arange(1, masses + 1) / (masses + 1)
    return from_arrays(slopes, (4 * place * (1 - place), np.zeros(masses)), 20, band=3)


def allen_cahn(side):
    def slopes(xp, u):
        padded = xp.pad(u, 1)
        neighbours = padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]
        return (0.02 * (side + 1) ** 2 * (neighbours - 4 * u) + u - u**3,)

    x = np.arange(1, side + 1) / (side + 1)
    return from_arrays(slopes, (np.outer(np.sin(2 * np.pi * x) + 0.3 * np.sin(np.pi * x), x - x * x),), 100, band=side)


TUNED = {
    "Robertson": from_text(["-0.04*y1 + 1e4*y2*y3", "0.04*y1 - 1e4*y2*y3 - 3e7*y2^2", "3e7*y2^2"], [1, 0, 0], 1e5),
    "Van der Pol": from_text(["y2", "1000*(1 - y1^2)*y2 - y1"], [2, 0], 2000),
    "Oregonator": from_text(
        ["77.27*(y2 + y1*(1 - 8.375e-6*y1 - y2))", "(y3 - (1 + y1)*y2)/77.27", "0.161*(y1 - y3)"], [1, 2, 3], 360
    ),
    "HIRES": from_text(HIRES, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122),
    "Pollution": pollution(),
    "Brusselator": brusselator(40),
    "Brusselator, fine": brusselator(500),
}
OTHERS = {
    "Kaps": from_text(["-(1e6 + 2)*y1 + 1e6*y2^2", "y1 - y2 - y2^2"], [0, 1], 10),
    "FitzHugh-Nagumo": from_text(["1e4*(y1 - y1^3/3 - y2)", "y1 + 0.7"], [2, 0], 10),
    "Enzyme": from_text(
        ["-1e5*y1*y2 + 1e3*y3", "-1e5*y1*y2 + 1010*y3", "1e5*y1*y2 - 1010*y3", "10*y3"], [1, 1e-3, 0, 0], 200
    ),
    "Fisher": fisher(200),
    "Damped chain": damped_chain(100),
    "Allen-Cahn": allen_cahn(24),
}
