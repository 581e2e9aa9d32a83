"""Stiff and large initial-value problems: `python -m benchmarks.stiff [odeint [CASE ...] | sizes]`."""

import functools
import math
import sys

import numpy as np
from scipy.integrate import odeint

import oscjax
from benchmarks.stiff_cases import OTHERS, TUNED, brusselator
from benchmarks.timing import best, table, timed, timed_with_compilation

GOALS = (1e-5, 1e-8)
POINTS = 201
ATOL_SHARE = 1e-2  # odeint's absolute tolerance is this times rtol times each unknown's largest magnitude.


def by_odeint(case, t, scales, tol, band):
    values = odeint(
        case.slopes, case.start, t, rtol=tol, atol=ATOL_SHARE * tol * scales, ml=band, mu=band, mxstep=10**6
    )
    return values[:, case.columns]


def by_oscjax(case, t, tol):
    return oscjax.solve(case.problem, tol=tol)(t)


def quickest(run, error, goal, loosest):
    """Milliseconds for `run(tol)` at the loosest tolerance, in half decades, whose error is within `goal`."""
    for tol in loosest * goal * 10 ** np.arange(0, -8, -0.5):
        if tol > 3e-14 and error(run(tol)) <= goal:
            return 1e3 * best(functools.partial(run, tol), 0.05)
    return math.inf


def compared(case):
    """The first call's seconds, and then for each goal the milliseconds of oscjax and of odeint."""
    t = np.linspace(*case.problem.domain["t"], POINTS)
    first_call, values = timed(functools.partial(by_oscjax, case, t, 1e-3))
    scales = abs(values).max() if case.problem.has_arrays else abs(values).max(axis=0)
    truth = by_odeint(case, t, scales, 1e-13, case.band)

    def error(values):
        return (abs(values - truth) / scales).max()

    times = [first_call]
    for goal in GOALS:
        times.append(quickest(functools.partial(by_oscjax, case, t), error, goal, 100))
        times.append(quickest(functools.partial(by_odeint, case, t, scales, band=case.band), error, goal, 10))
    return times


def against_odeint(*names):
    rows = []
    for title, cases in (("tuned to", TUNED), ("not tuned to", OTHERS)):
        group = [(name, len(case.start), *compared(case)) for name, case in cases.items() if name in names or not names]
        if group:
            times = np.array([row[3:] for row in group])
            low, high = np.exp(np.log(times[:, 1::2] / times[:, ::2]).mean(axis=0))
            rows += [*group, (f"Geometric mean, {title}", "", "", 1, low, 1, high)]
    columns = [f"{solver}, {goal:g}" for goal in GOALS for solver in ("oscjax", "odeint")]
    table("Milliseconds at equal error", ("Case", "Unknowns", "First call (s)", *columns), rows)


def sizes():
    rows = []
    oscjax.solve(brusselator(20).problem)  # Loads the libraries.
    for points in (50, 500, 5000):
        run = functools.partial(oscjax.solve, brusselator(points).problem)
        _, compiling, solution = timed_with_compilation(run)
        rows.append((2 * points, int(solution.windows), compiling, timed(run)[0]))
    table("The Brusselator", ("Unknowns", "Windows", "Tracing and compiling (s)", "A repeated call (s)"), rows)


if __name__ == "__main__":
    parts = {"odeint": against_odeint, "sizes": sizes}
    for part in sys.argv[1:2] or parts:
        parts[part](*sys.argv[2:])
