"""`solve` on ODEs: python -m benchmarks.solve [cold|horizon|draws|classical|jinns|deepxde] [FOLDER]

FOLDER holds equations.toml and peers/jinns_best.py; by default it is `shared`, beside the checkout.
"""

import functools
import json
import math
import re
import sys
import tomllib
import warnings
from pathlib import Path

import jax
import numpy as np
from scipy.integrate import odeint, solve_ivp

import oscjax
from benchmarks import solve_draws
from benchmarks.solve_cases import systems
from benchmarks.timing import ROOT, best, fresh, table, timed

NEURAL = {"oscillator20": "osc20", "oscillator80": "osc80", "predator_prey": "lotka"}
CHILD = """
import json, sys, time, oscjax
case, solve = json.loads(sys.argv[1]), oscjax.solve
def run():
    start = time.perf_counter()
    solution = solve(case["equation"], case["conditions"], case["domain"], case.get("params"), tol=case.get("tol"))
    return time.perf_counter() - start, int(solution.windows)
first, windows = run()
print(json.dumps({"first": first, "again": run()[0] if sys.argv[2:] else 0, "windows": windows}))
"""


def cases(folder):
    everything = tomllib.loads((folder / "equations.toml").read_text())
    return {name: case for name, case in everything.items() if len(case["domain"]) == 1 and "refuse" not in case}


def solved(case, tol=None):
    arguments = (case["equation"], case["conditions"], case["domain"], case.get("params"))
    return oscjax.solve(*arguments, tol=tol or case.get("tol"))


def span(case):
    return next(iter(case["domain"].values()))


def truth(name, case, t):
    """`[t, unknowns]` from the closed form or mpmath; otherwise the first unknown, from SciPy at its tightest."""
    if "exact" in case:
        return np.reshape(oscjax.formula(";".join(case["exact"]), case["domain"])(t), (len(t), -1))
    if name == "predator_prey":
        return _predator_prey(tuple(t))
    state, rates = systems()[name]
    return (
        solve_ivp(rates, span(case), state, "Radau" if "stiff" in name else "DOP853", t, rtol=3e-14, atol=1e-15).y[:1].T
    )


@functools.cache
def _predator_prey(t):
    import mpmath

    with mpmath.workdps(20):
        path = mpmath.odefun(systems()["predator_prey"][1], 0, [100, 15])
        return np.array([path(x) for x in t], float)


def error(values, reference):
    values = np.reshape(values, (len(reference), -1))[:, : reference.shape[1]]
    return float(np.max(abs(values - reference).max(axis=0) / abs(reference).max(axis=0)))


def cold(folder):
    rows = []
    for name, case in cases(folder).items():
        wall, _, child = fresh("-c", CHILD, json.dumps(case))
        rows.append((name, child["windows"], wall, child["first"]))
    rows.append(("median", "", *np.median([row[2:] for row in rows], axis=0)))
    table("In a new process", ("Case", "Windows", "Process (s)", "First solve (s)"), rows)


def horizon(folder):
    rows = []
    for periods in (10**3, 10**4, 10**5, 10**6):
        case = cases(folder)["thousand_periods"] | {"domain": {"t": [0, 2 * math.pi * periods]}}
        _, memory, child = fresh("-c", CHILD, json.dumps(case), "again")
        rows.append((f"{periods:,}", f"{child['windows']:,}", child["again"], memory))
    table("y'' + y = 0", ("Periods", "Windows", "Compiled (s)", "Peak memory (GB)"), rows)


def draws(folder):
    rows = []
    for name, case in cases(folder).items():
        t, solution = np.linspace(*span(case), 201), solved(case)
        rows.append((name, float(solution.error), error(solution(t), truth(name, case, t))))
    table("The cases", ("Case", "Estimate", "True error"), rows)
    rows = []
    for family in solve_draws.FAMILIES:
        estimates, errors = np.transpose([solve_draws.trial(family, seed) for seed in range(1000, 1100)])
        rows.append((family.__name__, errors.max(), (errors / np.maximum(estimates, 1e-14)).max()))
    table("100 draws of each", ("Family", "Largest error", "Largest error / estimate"), rows)


def quickest(run, reference, goal):
    """The time of `run(tol)` at the loosest tolerance, in half decades, whose error is within `goal`; or infinity."""
    for tol in np.maximum(goal * 10 ** np.arange(3, -6.1, -0.5), 3e-14):
        if (missed := error(run(tol), reference) / goal) <= 1:
            return best(functools.partial(run, tol), 0.05)
        if tol == 3e-14 or not np.isfinite(missed):
            break
    return math.inf


def by_odeint(name, t, tol):
    """The first unknown at `t`, from SciPy's LSODA."""
    state, rates = systems()[name]
    floor = abs(state[0]) if 0 < abs(state[0]) < 1e-3 else 1.0
    options = {"tfirst": True, "rtol": tol, "atol": tol * floor, "mxstep": 10**7}
    left, right = (np.append(0, side) for side in (t[t < 0][::-1], t[t >= 0]))
    values = odeint(rates, state, right, **options)[1:, 0]
    return np.append(odeint(rates, state, left, **options)[:0:-1, 0], values) if len(left) > 1 else values


def classical(folder):
    rows = []
    for name, case in cases(folder).items():
        if name in systems():
            t, goal = np.linspace(*span(case), 201), case.get("tol", 1e-8)
            reference = truth(name, case, t)[:, :1]
            first, _ = timed(functools.partial(solved, case))
            ours = quickest(lambda tol, case=case, t=t: solved(case, tol)(t), reference, goal)
            default = best(lambda case=case, t=t: solved(case)(t), 0.05)
            peer = quickest(functools.partial(by_odeint, name, t), reference, goal)
            rows.append(
                (name, 1e3 * ours, 1e3 * default, 1e3 * best(functools.partial(solved, case), 0.05), 1e3 * peer, first)
            )
    times = np.array([row[1:] for row in rows])
    rows.append(("geometric mean; median", *np.exp(np.log(times[:, :-1]).mean(axis=0)), np.median(times[:, -1])))
    header = ("Case", "oscjax", "Default tol", "Without the values", "odeint", "First call (s)")
    table("Milliseconds at equal error", header, rows)


def jinns(folder):
    rows = []
    for name, short in NEURAL.items():
        case = cases(folder)[name] | {"tol": 1e-11}
        wall, _, child = fresh("-c", CHILD, json.dumps(case))
        t = np.linspace(*span(case), 201)
        ours = (child["first"], wall, error(solved(case)(t), truth(name, case, t)))
        wall, _, line = fresh(folder / "peers" / "jinns_best.py", short)
        seconds, missed = map(float, re.search(r"([\d.]+) s with.*L2 (\S+)", line).groups())
        rows.append((name, *ours, seconds, wall, missed))
    header = ("oscjax (s)", "process (s)", "largest error", "jinns (s)", "process (s)", "L2 error")
    table("With compilation, tol=1e-11", ("Case", *header), rows)


def deepxde(folder):
    rows = []
    for name in NEURAL:
        case = cases(folder)[name]
        t = np.linspace(*span(case), 201)
        child = fresh("-m", "benchmarks.solve_deepxde", name, env={"DDE_BACKEND": "pytorch"})[2]
        rows.append((name, child["seconds"], error(child["values"], truth(name, case, t))))
    table("DeepXDE", ("Case", "Seconds", "Largest error"), rows)


def main():
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[2]) if sys.argv[2:] else ROOT.parent / "shared"
    for part in (cold, horizon, draws, classical, jinns, deepxde):
        if sys.argv[1:2] in ([], [part.__name__]):
            part(folder)


if __name__ == "__main__":
    main()
