"""python -m benchmarks.eigen [cases] [peers] [--dedalus=PYTHON]: `eigen` on textbook problems, and against its peers.

Dedalus needs MPI and FFTW, and so is usually in an environment of its own, whose interpreter `--dedalus` names.
"""

import json
import os
import subprocess
import sys

from benchmarks.eigen_cases import CASES
from benchmarks.eigen_peers import PEERS
from benchmarks.timing import ROOT, best, fresh, table

_ONE_CALL = """
import json, sys, oscjax
modes = oscjax.eigen(*json.loads(sys.argv[1]), **json.loads(sys.argv[2]))
print(json.dumps({"real": modes.values.real.tolist(), "imag": modes.values.imag.tolist(), "error": modes.error}))
"""


def call_of(case):
    """The arguments and options, with the truth worked out beforehand."""
    options = {"count": len(case.truth())} | (case.options or {})
    return (case.equation, case.conditions, case.domain, case.params), options


def cases(names):
    rows = []
    for name in names or CASES:
        case = CASES[name]
        seconds, _, found = fresh("-c", _ONE_CALL, *map(json.dumps, call_of(case)))
        values = list(map(complex, found["real"], found["imag"]))
        rows.append([name, len(values), seconds, f"{found['error']:.0e}", f"{case.true_error(values):.0e}"])
    table("Each in a new process", ["case", "values", "seconds", "error", "true error"], rows)


def peer_seconds(peer, python):
    line = [python, "-m", "benchmarks.eigen_peers", peer]
    done = subprocess.run(line, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    if done.returncode:
        print(f"{peer} did not run: {done.stderr.splitlines()[-1]}")
        return {}
    return json.loads(done.stdout.splitlines()[-1])


def peers(dedalus):
    import oscjax

    measured = {peer: peer_seconds(peer, dedalus if peer == "Dedalus" else sys.executable) for peer in PEERS}
    rows = []
    for name in [name for name in CASES if any(name in own for own in measured.values())]:
        arguments, options = call_of(CASES[name])
        ours = best(lambda: oscjax.eigen(*arguments, **options).values)  # noqa: B023
        rows.append([name, 1e3 * ours, *(1e3 * own[name] if own.get(name) else "" for own in measured.values())])
    table("Milliseconds to an error of 1e-8", ["case", "eigen", *PEERS], rows)


if __name__ == "__main__":
    flags = dict(word.split("=", 1) for word in sys.argv[1:] if word.startswith("--"))
    words = [word for word in sys.argv[1:] if not word.startswith("--")] or ["cases", "peers"]
    if "cases" in words:
        cases([word for word in words if word in CASES])
    if "peers" in words:
        peers(flags.get("--dedalus", sys.executable))
