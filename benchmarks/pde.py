"""python -m benchmarks.pde [cases] [references] [harder] [waves] [refusals] [peers]: `solve` on PDEs.

The cases are those of equations.toml, in the folder `shared` beside the checkout. Each runs in a new process.
"""

import functools
import json
import re
import sys
import tomllib

import jax
import numpy as np
from scipy import special

import oscjax
from benchmarks import pde_references as references
from benchmarks.pde_waves import BEAMS, ENDS, LONG, OUT_OF_REACH, SIDES, STRINGS, UNIT, case
from benchmarks.timing import ROOT, best, fresh, table, timed


def hot_bar(x, t):
    """From 1, with both ends held at 0, by images."""
    with np.errstate(all="ignore"):
        pairs = [(-1) ** k * special.erfc((k + y) / np.sqrt(4 * t)) for k in range(14) for y in (x, 1 - x)]
    return 1 - np.nan_to_num(sum(pairs))


def lid(x, y):
    """The harmonic function that is 1 at y = 1 and 0 on the other sides, by images."""
    images = ((k, side) for k in range(1, 16, 2) for side in (1, -1))
    return sum(side * 2 / np.pi * np.arctan2(np.sin(np.pi * x), np.sinh(np.pi * (k - side * y))) for k, side in images)


HARDER = {
    "hot bar": case("u_t = u_xx", f"u(x,0) = 1; {ENDS}", hot_bar, x=UNIT, t=UNIT),
    "hot lid": case("u_xx + u_yy = 0", "u(0,y) = 0; u(1,y) = 0; u(x,0) = 0; u(x,1) = 1", lid, x=UNIT, y=UNIT),
    "hot plate": case(
        "u_t = u_xx + u_yy", f"u(x,y,0) = 1; {SIDES}", lambda x, y, t: hot_bar(x, t) * hot_bar(y, t),
        x=UNIT, y=UNIT, t=(0, 0.1),
    ),
    "membrane": case(
        "u_tt = u_xx + u_yy", f"u(x,y,0) = sin(2*pi*x)*sin(3*pi*y); u_t(x,y,0) = 0; {SIDES}",
        "sin(2*pi*x)*sin(3*pi*y)*cos(sqrt(13)*pi*t)", x=UNIT, y=UNIT, t=(0, 2),
    ),
    "KdV soliton": case(
        "u_t + 6*u*u_x + u_xxx = 0", "u(x,0) = 2/cosh(x)^2; u(-20,t) = u(20,t)", "2/cosh(x - 4*t)^2",
        x=(-20, 20), t=UNIT,
    ),
}  # fmt: skip
WAVES = STRINGS | BEAMS | LONG


@functools.cache
def shared_cases():
    found = tomllib.loads((ROOT.parent / "shared" / "equations.toml").read_text())
    defaults = {name: {"tol": 1e-11 if name.startswith("lagaris") else 1e-8} for name in found}
    return {name: defaults[name] | own for name, own in found.items() if len(own["domain"]) > 1}


def case_named(name):
    return (HARDER | WAVES | OUT_OF_REACH).get(name) or shared_cases()[name]


def errors(name, function):
    """The largest error over the largest magnitude, and the relative L2 error, on an even grid less any corners."""
    own = case_named(name)
    if "exact" in own:
        count, (exact,) = {2: 301, 3: 61}[len(own["domain"])], own["exact"]
        points = np.meshgrid(*(np.linspace(*ends, count) for ends in own["domain"].values()), sparse=True)
        with jax.enable_x64(True):
            truth = (exact if callable(exact) else oscjax.formula(exact, own["domain"], own.get("params")))(*points)
            truth = np.asarray(truth)
    else:
        points, truth = np.meshgrid(references.X, references.T), getattr(references, name)()
    truth = np.broadcast_to(truth, np.broadcast_shapes(*map(np.shape, points)))
    kept = ~function.in_corner(*points) if hasattr(function, "in_corner") else ...
    miss, truth = (np.asarray(function(*points)) - truth)[kept], truth[kept]
    return float(abs(miss).max() / abs(truth).max()), float(np.linalg.norm(miss) / np.linalg.norm(truth))


def one(name):
    """Times the first solve of a process, with its imports and its first value; and if it is quick, later ones."""
    own = case_named(name)
    arguments = (own["equation"], own["conditions"], own["domain"], own.get("params"))
    solving, solution = timed(lambda: oscjax.solve(*arguments, tol=own["tol"]))
    evaluating, _ = timed(lambda: solution(*solution.bounds[:, 0]))
    again = best(lambda: oscjax.solve(*arguments, tol=own["tol"]), 0) if solving < 0.5 else "-"
    largest, l2 = errors(name, solution)
    found = {"seconds": solving + evaluating, "again": again, "tol": own["tol"], "estimate": float(solution.error)}
    print(json.dumps(found | {"largest": largest, "l2": l2}))


@functools.cache
def ours(name):
    _, memory, found = fresh("-m", "benchmarks.pde", "one", name)
    return found | {"memory": memory}


def _listed(title, names):
    rows = [
        [name, *map(ours(name).get, ("tol", "seconds", "again", "memory", "estimate", "largest", "l2"))]
        for name in names
    ]
    table(title, ["case", "tol", "seconds", "again", "GB", "sol.error", "largest error", "L2 error"], rows)


def refusals():
    """The seconds to a refusal at the default tolerance, and to a solution at the one that it names."""
    rows = []
    for name, own in OUT_OF_REACH.items():
        solve = functools.partial(oscjax.solve, own["equation"], own["conditions"], own["domain"])
        refusing, message = timed(functools.partial(_refusal, solve))
        tol = float(re.search(r"Raise tol to (\S+),", message)[1])
        solving, solution = timed(functools.partial(solve, tol=tol))
        rows.append([name, refusing, tol, solving, float(solution.error), errors(name, solution)[0]])
    table("Refusals", ["case", "seconds to refuse", "tol named", "seconds", "sol.error", "largest error"], rows)


def _refusal(solve):
    try:
        solve()
    except oscjax.ConvergenceError as error:
        return str(error)
    raise AssertionError("It was solved.")


def convergence():
    rows = []
    for function, levels in (
        (references.burgers, [(128,), (256,), (512,), (1024,)]),
        (references.allen_cahn, [(2048, 5), (4096, 10), (8192, 20), (16384, 40)]),
    ):
        *rough, finest = (function(*level) for level in levels)
        for level, values in zip(levels, rough, strict=False):
            miss = values - finest
            l2 = np.linalg.norm(miss) / np.linalg.norm(finest)
            rows.append([function.__name__, level, levels[-1], abs(miss).max(), l2])
    table("References", ["case", "resolution", "against", "largest change", "L2 change"], rows)


def peers():
    rows = []
    for name in ("lagaris8", "string", "burgers"):
        own = ours(name)
        allowed = min(10 * own["seconds"], 300)
        _, _, peer = fresh("-m", "benchmarks.pde_jinns", name, allowed)
        rows.append([name, own["seconds"], own["l2"], allowed, peer["compiling"], peer["steps"], peer["l2"]])
    header = ["case", "our seconds", "our L2 error", "jinns training", "jinns compiling", "steps", "jinns L2 error"]
    table("Beside jinns", header, rows)


def main():
    if sys.argv[1:2] == ["one"]:
        return one(sys.argv[2])
    parts = {
        "cases": lambda: _listed("The shared cases", shared_cases()),
        "references": convergence,
        "harder": lambda: _listed("Harder cases", HARDER),
        "waves": lambda: _listed("Waves with kinks", WAVES),
        "refusals": refusals,
        "peers": peers,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
