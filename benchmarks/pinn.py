"""python -m benchmarks.pinn [standard|others|regions|jinns|sweep|CASE ...] [--seeds=N]: `method="pinn"` with no recipe.

Each case runs in a new process with no compilation cache, so its first seed's time includes compilation.
"""

import json
import re
import sys
import tempfile
import tomllib
from pathlib import Path

import jax
import numpy as np

from benchmarks.timing import ROOT, fresh, table, timed_with_compilation

BOXES, REGIONS = (
    tomllib.loads((Path(__file__).parent / f"{kind}_cases.toml").read_text()) for kind in ("pinn", "region")
)
CASES = BOXES | REGIONS
SCATTERED = 200_000  # Points in the box of a region. Half crowd towards the origin, where the L has its corner.
GRIDS = {1: (4001,), 2: (801, 81), 3: (31, 31, 31)}  # Points along each axis at which the true error is taken.
JINNS = {"oscillator20": "osc20", "oscillator80": "osc80", "predator_prey": "lotka"}


def truth_in_region(case, problem, solution):
    """The same at random points of a region."""
    import oscjax

    random = np.random.default_rng(0)
    points = random.uniform(*np.transpose(list(problem.domain.values())), (SCATTERED, len(problem.axes)))
    points[::2] *= 10 ** random.uniform(-6, 0, (SCATTERED // 2, 1))
    points = list(points[solution.contains(*points.T)].T)
    with jax.enable_x64(True):
        values = np.asarray(oscjax.formula(";".join(case["exact"]), problem.axes, problem.params)(*points))
    return points, values.reshape(len(points[0]), -1)


def truth_of(case, problem):
    """Points, and the solution there with a last axis of unknowns. One axis is also sampled finely near its start."""
    import oscjax

    lines = [
        np.linspace(*ends, count) for ends, count in zip(problem.domain.values(), GRIDS[len(problem.axes)], strict=True)
    ]
    if len(lines) == 1:
        lines = [np.union1d(lines[0], lines[0][0] + np.ptp(lines[0]) * np.logspace(-7, -1, 200))]
    points = [x.ravel() for x in np.meshgrid(*lines)]
    if "exact" in case:
        with jax.enable_x64(True):
            values = np.asarray(oscjax.formula(";".join(case["exact"]), problem.axes, problem.params)(*points))
    else:
        values = oscjax.solve(problem, tol=1e-12 if len(lines) == 1 else case["tol"] / 100, throw=False)(*points)
    return points, values.reshape(len(points[0]), -1)


def one(name, seeds, tol):
    """Prints each seed's seconds, seconds of compilation, estimated and true errors, and L2 error, as JSON."""
    import oscjax

    case = CASES[name]
    problem = oscjax.Problem(
        case["equation"], case["conditions"], case["domain"], case.get("params"), region=case.get("region")
    )
    runs = [
        timed_with_compilation(lambda seed=seed: oscjax.solve(problem, method="pinn", tol=tol, seed=seed, throw=False))
        for seed in range(seeds)
    ]
    points, truth = truth_in_region(case, problem, runs[0][2]) if name in REGIONS else truth_of(case, problem)
    rows = []
    for seconds, compiling, solution in runs:
        errors = solution(*points).reshape(truth.shape) - truth
        true = (abs(errors).max(axis=0) / abs(truth).max(axis=0)).max()
        rows.append([seconds, compiling, float(solution.error), true, np.linalg.norm(errors) / np.linalg.norm(truth)])
    print(json.dumps({"rows": rows}))


def measure(name, seeds):
    return np.array(fresh("-m", "benchmarks.pinn", "--one", name, seeds, CASES[name]["tol"])[2]["rows"]).T


def cases(names, seeds):
    rows = []
    for name in names:
        tol, aim = CASES[name]["tol"], CASES[name].get("seconds", np.inf)
        seconds, compiling, estimated, true, _ = measure(name, seeds)
        whole = seconds - compiling + np.maximum(compiling, compiling[0])  # Later seeds find the programs compiled.
        met = (estimated <= tol) & (true <= tol) & (whole <= aim)
        times = [np.median(whole), whole.max(), compiling[0]]
        rows.append(
            [
                name,
                tol,
                CASES[name].get("seconds", ""),
                f"{met.sum()} of {seeds}",
                *times,
                true.max(),
                (true / estimated).max(),
            ]
        )
    header = [
        "Case",
        "tol",
        "Aim (s)",
        "Met",
        "Median (s)",
        "Most (s)",
        "Compiling (s)",
        "Largest error",
        "Error / estimate",
    ]
    table("Defaults, with compilation", header, rows)


def jinns():
    """jinns's recipe is read from `shared/peers/` beside the checkout."""
    rows = []
    for name, theirs in JINNS.items():
        seconds, compiling, _, _, l2 = measure(name, 1)[:, 0]
        line = fresh(ROOT.parent / "shared" / "peers" / "jinns_best.py", theirs)[2]
        their_seconds, their_l2 = map(float, re.search(r": ([\d.]+) s with.*L2 (\S+)", line).groups())
        rows.append([name, seconds, compiling, l2, their_seconds, their_l2, their_seconds / seconds])
    table(
        "Network against network",
        ["Case", "oscjax (s)", "Compiling", "L2 error", "jinns (s)", "L2 error", "Ratio"],
        rows,
    )


def sweep():
    flags = [
        "--case=oscillator",
        "--params=w=8",
        "--widths=16,16",
        "--optimizer=adam",
        "--steps=2000",
        "--batch_size=64",
    ]
    seconds = []
    for extra in ([], ["--sweep=seed=0..31"]):
        with tempfile.TemporaryDirectory() as folder:
            seconds.append(fresh(ROOT / "launch.py", "pinn", *flags, *extra, f"--workdir={folder}/run")[0])
    table("Whole processes", ["One run (s)", "32 runs (s)", "Ratio"], [[*seconds, seconds[1] / seconds[0]]])


def main(words):
    seeds = next((int(word.partition("=")[2]) for word in words if word.startswith("--seeds=")), 10)
    parts = [word for word in words if not word.startswith("--")] or ["standard", "others", "regions", "jinns", "sweep"]
    groups = {
        kind: [name for name in BOXES if ("seconds" in CASES[name]) == (kind == "standard")]
        for kind in ("standard", "others")
    } | {"regions": list(REGIONS)}
    if names := [name for part in parts for name in groups.get(part, [part]) if name in CASES]:
        cases(names, seeds)
    for part in (jinns, sweep):
        if part.__name__ in parts:
            part()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        one(sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
    else:
        main(sys.argv[1:])
