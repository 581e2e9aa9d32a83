"""python -m benchmarks.eigen_peers PEER: one peer of `eigen` at its best, as a line of JSON.

It imports neither oscjax nor JAX, so that it can run in the peer's own environment. Each peer is given what a user
would have to find out: the least resolution that meets the target, where to cut an infinite domain, and a bracket or a
shift for each value.
"""

import json
import logging
import sys
import time

import numpy as np
from numpy import pi

from benchmarks.eigen_cases import CASES

TARGET = 1e-8
SIZES = (8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 224, 256)
TOLERANCES = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12)
QUARTIC_REACH = 4.0  # The least whole number that meets the target.


def nearest(values, truth):
    """The peers' spurious values are not held against them."""
    values = values[np.isfinite(values)]
    return values[np.abs(values - np.asarray(truth)[:, None]).argmin(axis=1)]


def pyslise_solvers():
    import math

    import pyslise

    def levels(potential, low, high, count, half=False):
        def solve(tolerance):
            problem = (
                pyslise.PysliseHalf(potential, high, tolerance)
                if half
                else pyslise.Pyslise(potential, low, high, tolerance)
            )
            return np.array([value for _, value in problem.eigenvaluesByIndex(0, count, (0, 1))])

        return solve

    def mathieu(tolerance):
        problem = pyslise.PyslisePeriodic(lambda t: 10 * math.cos(2 * t), 0, pi, tolerance)
        return np.array([value for _, value, _ in problem.eigenvaluesByIndex(0, 5)])

    return TOLERANCES, {
        "string": levels(lambda x: 0.0, 0, pi, 6),
        "string, 100 values": levels(lambda x: 0.0, 0, 1, 100),
        "Mathieu": mathieu,
        "quartic well": levels(lambda x: x**4, -QUARTIC_REACH, QUARTIC_REACH, 4, half=True),
    }


def dedalus_solvers():
    import dedalus.public as d3

    logging.disable(logging.INFO)

    def on_interval(bounds, order, equation, conditions, dtype=np.float64):
        """`equation` is in y, its derivatives D(y), the eigenvalue s, and x."""

        def solve(size):
            coordinate = d3.Coordinate("x")
            distributor = d3.Distributor(coordinate, dtype=dtype)
            basis = d3.Chebyshev(coordinate, size=size, bounds=bounds)
            y, x = (distributor.Field(bases=basis) for _ in range(2))
            x["g"] = distributor.local_grid(basis)
            s, *taus = (distributor.Field() for _ in range(order + 1))
            tau = sum(d3.Lift(own, basis.derivative_basis(order), -1 - k) for k, own in enumerate(taus))
            names = {"y": y, "x": x, "s": s, "tau": tau, "D": lambda field: d3.Differentiate(field, coordinate)}
            problem = d3.EVP([y, *taus], eigenvalue=s, namespace=names | {"a": bounds[0], "b": bounds[1]})
            problem.add_equation(f"{equation} + tau = 0")
            for condition in conditions:
                problem.add_equation(f"{condition} = 0")
            solver = problem.build_solver(ncc_cutoff=1e-12)
            solver.solve_dense(solver.subproblems[0])
            return solver.eigenvalues

        return solve

    ends = ["y(x=a)", "y(x=b)"]
    slopes = ["D(y)(x=a)", "D(y)(x=b)"]
    beam = on_interval(
        (0, 0.3), 4, "35*D(D(D(D(y)))) - 0.785*s*y", [ends[0], slopes[0], "D(D(y))(x=b)", "D(D(D(y)))(x=b)"]
    )
    flow = "(D(D(D(D(y)))) - 2*D(D(y)) + y)/1e4j - (1 - x**2)*(D(D(y)) - y) + s*(D(D(y)) - y) - 2*y"
    return SIZES, {
        "string": on_interval((0, pi), 2, "D(D(y)) + s*y", ends),
        "string, 100 values": on_interval((0, 1), 2, "D(D(y)) + s*y", ends),
        "Mathieu": on_interval(
            (0, pi), 2, "D(D(y)) + s*y - 10*cos(2*x)*y", ["y(x=a) - y(x=b)", "D(y)(x=a) - D(y)(x=b)"]
        ),
        "quartic well": on_interval((-QUARTIC_REACH, QUARTIC_REACH), 2, "D(D(y)) + s*y - x**4*y", ends),
        "cantilever in SI units": lambda size: np.sqrt(beam(size) + 0j),
        "Orr-Sommerfeld": on_interval((-1, 1), 4, flow, ends + slopes, np.complex128),
    }


def shooting_solvers():
    from scipy.integrate import solve_ivp
    from scipy.optimize import brentq

    def shooter(name, slope, length, start, mismatch):
        """Brent's method on DOP853, from a bracket within 1% of each value."""
        truth = CASES[name].truth()

        def solve(tolerance):
            def miss(value):
                path = solve_ivp(slope, (0, length), start, "DOP853", args=(value,), rtol=tolerance, atol=tolerance)
                return mismatch(path.y[:, -1])

            return np.array([brentq(miss, 0.99 * value, 1.01 * value, rtol=TARGET / 10) for value in truth])

        return solve

    def beam(x, y, w):  # Two solutions at once, with x in units of the length.
        return [y[2], y[3], y[4], y[5], y[6], y[7], *(0.785 * 0.3**4 / 35 * w**2 * y[:2])]

    def well(x, y, level):
        return [y[1], ((x - QUARTIC_REACH) ** 4 - level) * y[0]]

    return TOLERANCES, {
        "string": shooter("string", lambda x, y, value: [y[1], -value * y[0]], pi, [0, 1], lambda y: y[0]),
        "quartic well": shooter("quartic well", well, QUARTIC_REACH, [0, 1], lambda y: y[0] * y[1]),
        "cantilever in SI units": shooter(
            "cantilever in SI units", beam, 1, [0, 0, 0, 0, 1, 0, 0, 1], lambda y: y[4] * y[7] - y[5] * y[6]
        ),
    }


def matrix_solvers():
    """Chebyshev differentiation matrices written out for each problem (Trefethen, Spectral Methods in MATLAB)."""

    def second_derivative(size, length):
        x = np.cos(pi * np.arange(size + 1) / size)
        weights = np.r_[2, np.ones(size - 1), 2] * (-1.0) ** np.arange(size + 1)
        matrix = np.outer(weights, 1 / weights) / (x[:, None] - x + np.eye(size + 1))
        matrix = (matrix - np.diag(matrix.sum(axis=1))) * 2 / length
        return (matrix @ matrix)[1:-1, 1:-1], x[1:-1] * length / 2

    def well(size):
        matrix, x = second_derivative(size, 2 * QUARTIC_REACH)
        return np.linalg.eigvals(np.diag(x**4) - matrix)

    def membrane(size):
        along_x, along_y = (second_derivative(size, length)[0] for length in (2, 1))
        return np.linalg.eigvals(-np.kron(along_x, np.eye(size - 1)) - np.kron(np.eye(size - 1), along_y))

    return SIZES, {
        "string": lambda size: np.linalg.eigvals(-second_derivative(size, pi)[0]),
        "string, 100 values": lambda size: np.linalg.eigvals(-second_derivative(size, 1)[0]),
        "quartic well": well,
        "membrane": membrane,
    }


PEERS = {
    "pyslise": pyslise_solvers,
    "Dedalus": dedalus_solvers,
    "SciPy shooting": shooting_solvers,
    "own matrices": matrix_solvers,
}


def least_seconds(function, seconds=0.2):
    times = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def at_its_best(name, solve, settings):
    """The seconds at the first setting that meets the target, or None."""
    case = CASES[name]
    for setting in settings:
        if case.true_error(nearest(solve(setting), case.truth())) <= max(TARGET, case.accuracy):
            return least_seconds(lambda: solve(setting))  # noqa: B023
    return None


if __name__ == "__main__":
    settings, solvers = PEERS[sys.argv[1]]()
    with np.errstate(all="ignore"):
        print(json.dumps({name: at_its_best(name, solve, settings) for name, solve in solvers.items()}))
