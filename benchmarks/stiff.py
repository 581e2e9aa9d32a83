"""Stiff and large initial-value problems: `python -m benchmarks.stiff [odeint [CASE ...] | sizes | hard [FOLDER]]`.

FOLDER holds hard.toml; by default it is `shared`, beside the checkout.
"""

import functools
import math
import sys
import tomllib
from pathlib import Path

import numpy as np
from scipy.integrate import odeint

import oscjax
from benchmarks.stiff_cases import OTHERS, TUNED, brusselator
from benchmarks.timing import ROOT, best, table, timed, timed_with_compilation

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


def solved_or_refused(case):
    """The solution of a case of hard.toml, or the message that refuses it."""
    problem = oscjax.Problem(*map(case.get, ("equation", "conditions", "domain", "params", "unknowns")))
    try:
        return oscjax.solve(problem, tol=case.get("tol"))
    except oscjax.ConvergenceError as refusal:
        return str(refusal)


def published_error(case, solution):
    """The largest distance from a case's values, relative to each unknown's largest magnitude."""
    if "exact" in case:
        (t,) = solution.grid()
        exact = oscjax.formula(case["exact"][0], case["domain"])(t)
        return abs(solution(t) - exact).max() / abs(exact).max()
    *places, values = np.transpose(case["values"])
    errors = [abs(solution(*places).reshape(len(values), -1)[:, 0] - values).max() / abs(values).max()]
    if "end" in case:
        peaks = abs(solution(solution.edges)).max(axis=0)
        errors.append((abs(solution(solution.edges[-1]) - case["end"]) / peaks).max())
    return max(errors)


def hard(folder=ROOT.parent / "shared"):
    rows = []
    for name, case in tomllib.loads((Path(folder) / "hard.toml").read_text()).items():
        seconds, outcome = timed(functools.partial(solved_or_refused, case))
        if isinstance(outcome, str):
            is_right = "says" in case and case["says"] in outcome
            rows.append((name, seconds, f"refused, naming the {case['says']}" if is_right else outcome, ""))
        else:
            rows.append((name, seconds, float(outcome.error), float(published_error(case, outcome))))
    table("Hard problems", ("Case", "First call (s)", "Estimate", "Error"), rows)


if __name__ == "__main__":
    parts = {"odeint": against_odeint, "sizes": sizes, "hard": hard}
    for part in sys.argv[1:2] or parts:
        parts[part](*sys.argv[2:])
