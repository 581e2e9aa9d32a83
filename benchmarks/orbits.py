"""`periodic` and `response`: their errors and their times in a new process, and against their peers.

python -m benchmarks.orbits [orbits] [curves] [orbit_errors] [curve_errors] [peers]
"""

import importlib.util
import sys

import numpy as np
import scipy.optimize

import oscjax
from benchmarks import orbits_peers as peers
from benchmarks import orbits_truth as truth
from benchmarks.orbits_cases import CURVES, ORBITS
from benchmarks.timing import best, fresh, table, timed

TARGET = 1e-10  # The error that a peer must reach. Ours is smaller.
TOLERANCES = (1e-9, 1e-10, 1e-11, 1e-12, 1e-13)
# For shooting: the field, a first state, and a transient of two or three periods.
CYCLES = {
    "Van der Pol, mu = 1": (peers.van_der_pol, [0.5, 0], 25),
    "Van der Pol, mu = 10": (peers.van_der_pol, [0.5, 0], 50),
    "Van der Pol, mu = 100": (peers.van_der_pol, [0.5, 0], 400),
    "Van der Pol, mu = 1000": (peers.van_der_pol, [0.5, 0], 4000),
    "Brusselator": (peers.brusselator, [1, 1], 25),
    "FitzHugh-Nagumo": (peers.fitzhugh, [0, 0], 120),
}
DUFFING_FOLDS = [1.555578615435701, 1.2616102182732156]  # By shooting with DOP853 at 1e-13.


def solved(case):
    verb = oscjax.response if isinstance(next(iter(case.params.values())), tuple) else oscjax.periodic
    return verb(case.equation, case.params, **case.options)


def in_new_process(verb, cases):
    rows = []
    for name, case in cases.items():
        script = f"import oscjax; oscjax.{verb}({case.equation!r}, {case.params!r}, **{case.options!r})"
        rows.append([name, fresh("-c", script)[0]])
    table(f"{verb} in a new process, with imports and compilation", ["Problem", "Seconds"], rows)


def orbit_errors():
    rows = []
    for name, case in ORBITS.items():
        orbit = solved(case)
        error, multiplier_error = truth.orbit_error(case, orbit)
        rows.append([name, float(orbit.error), error, float(orbit.multiplier_error), multiplier_error])
    table("Errors of orbits", ["Problem", "Estimate", "Against SciPy", "Multipliers: estimate", "Against SciPy"], rows)


def curve_errors():
    rows = []
    for name, case in CURVES.items():
        curve = solved(case)
        size = abs(curve.bounds).max()
        errors = [truth.bifurcation_error(case, curve, each) / size for each in curve.bifurcations]
        kinds = [each.kind for each in curve.bifurcations]
        found = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
        rows.append([name, found, float(curve.error), np.nanmax(errors), int(np.isnan(errors).sum())])
    table("Errors of bifurcations", ["Problem", "Found", "Estimate", "True", "Not checked"], rows)


def fastest(run, error_of, methods):
    """The time, error and name of the quickest method, each at the loosest tolerance that reaches the target."""
    results = []
    for method in methods:
        for tol in TOLERANCES:
            error = error_of(run(method, tol))
            if error <= TARGET:
                break
        results.append((error > TARGET, best(lambda method=method, tol=tol: run(method, tol), 0.1), error, method))
    return min(results)[1:]


def against_peers():
    rows = []

    def add(name, case, error_of, peer, seconds, error):
        ours = best(lambda: solved(case), 0.2)
        rows.append([name, 1e3 * ours, error_of(solved(case)), peer, 1e3 * seconds, error, seconds / ours])

    for name, (planar, start, duration) in CYCLES.items():
        case = ORBITS[name]
        (p,) = case.params.values()
        methods = ["LSODA"] if p >= 100 else ["LSODA", "dop853"]

        def run(method, tol, planar=planar, p=p, start=start, duration=duration):
            return peers.limit_cycle(method, tol, planar, p, start, duration)

        period = run(methods[-1], 1e-13)
        seconds, error, method = fastest(run, lambda found, period=period: abs(found / period - 1), methods)
        add(
            name,
            case,
            lambda orbit, period=period: abs(orbit.period / period - 1),
            f"shooting, {method}",
            seconds,
            error,
        )

    def fold_error(found, exact=DUFFING_FOLDS):
        values = [each.parameter for each in found.bifurcations] if isinstance(found, oscjax.ResponseCurve) else found
        return max(min((abs(value - fold) for value in values), default=np.inf) for fold in exact)

    name = "Hardening Duffing"
    planar = peers.duffing(0.1, 0.5, 0.3)
    seconds, error, method = fastest(lambda *how: peers.folds(*how, planar, 0.8, 2), fold_error, ["LSODA", "dop853"])
    add(name, CURVES[name], fold_error, f"shooting, {method}", seconds, error)
    if importlib.util.find_spec("pycont"):
        import pycont  # noqa: F401  Its import is not timed.

        seconds, found = timed(lambda: peers.pycont_driven_folds(1e-12, planar, 0.8, 2))
        add(name, CURVES[name], fold_error, "PyCont-Lite", seconds, fold_error(found))
        name = "Folds of equilibria"
        case = CURVES[name]
        start = scipy.optimize.fsolve(lambda x: -1 + x - x**3, [-1.3], xtol=1e-13)
        seconds, found = timed(lambda: peers.pycont_folds(lambda x, r: r + x - x**3, start, -1.0, 1.0, 0.01))
        add(
            name,
            case,
            lambda curve: fold_error(curve, case.exact),
            "PyCont-Lite",
            seconds,
            fold_error(found, case.exact),
        )
    table("Against the peers, once compiled", ["Problem", "ms", "Error", "Peer", "ms", "Error", "Peer / ours"], rows)


PARTS = {
    "orbits": lambda: in_new_process("periodic", ORBITS),
    "curves": lambda: in_new_process("response", CURVES),
    "orbit_errors": orbit_errors,
    "curve_errors": curve_errors,
    "peers": against_peers,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
