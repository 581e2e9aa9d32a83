"""Every verb through Python and the launcher, first and repeated, on a small job and one ten times its size."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import oscjax
from benchmarks.timing import ROOT, fresh, table, timed

STATED = {
    "solve, ODE": ("y'' + 0.05*y' + 3*y + 0.4*y^3 = cos(1.3*t)", "y(0) = 0.4; y'(0) = 0"),
    "solve, PDE": ("u_tt + 0.1*u_t = 2*u_xx - sin(u)", "u(x,0) = sin(pi*x)^3; u_t(x,0) = 0; u(0,t) = 0; u(1,t) = 0"),
    "surrogate": ("y'' + c*y' + k*tanh(y) = 0", "y(0) = 1.5; y'(0) = 0"),
}
RANGES = {"c": (0.05, 0.3), "k": (1, 2)}
RINGING = "y'' + c*y' + k*y = 0"
SIZES = {
    "solve, ODE": "t up to 40",
    "solve, PDE": "t up to 1",
    "surrogate": "t up to 10",
    "fit": "2,000 uneven rows",
    "identify": "2,000 uneven rows",
    "approximate": "2,000 rows",
}


def job(name, scale, folder):
    """The same job as a Python call and as a command line."""
    verb = name.partition(",")[0]
    if name in STATED:
        end = int(SIZES[name].split()[-1]) * scale
        domain = {"x": (0, 1), "t": (0, end)} if "PDE" in name else {"t": (0, end)}
        arguments = dict(zip(("equation", "conditions"), STATED[name], strict=True), domain=domain)
        arguments |= {"params": RANGES} if verb == "surrogate" else {}
        texts = {
            flag: value if isinstance(value, str) else "; ".join(f"{n}={a}:{b}" for n, (a, b) in value.items())
            for flag, value in arguments.items()
        }
        return lambda: getattr(oscjax, verb)(**arguments), [verb, *(f"--{flag}={x}" for flag, x in texts.items())]
    random = np.random.default_rng(scale)
    t = np.sort(random.uniform(0, 30, 2000 * scale))
    y = 3 * np.exp(-0.07 * t) * np.cos(1.9 * t + 0.3) + random.normal(0, 0.1, t.shape)
    np.savetxt(path := Path(folder, "data.csv"), np.c_[t, y], delimiter=",", header="t,y", comments="")
    arguments, flags = {
        "fit": ((t, y), []),
        "identify": ((RINGING, t, {"y": y}), [f"--equation={RINGING}"]),
        "approximate": (((t, y),), ["--target=y"]),
    }[name]
    return lambda: getattr(oscjax, verb)(*arguments), [verb, f"--data={path}", *flags]


def row(name, scale):
    with tempfile.TemporaryDirectory() as folder:
        python = fresh("-m", "benchmarks.verbs", name, scale)[2]
        line = [ROOT / "launch.py", *job(name, scale, folder)[1]]
        cache = {"JAX_ENABLE_COMPILATION_CACHE": "true", "XDG_CACHE_HOME": folder}
        first, again = (fresh(*line, f"--workdir={folder}/{run}", env=cache) for run in ("first", "again"))
    return [name, SIZES[name] if scale == 1 else "ten times that", *python.values(), first[0], again[0], first[1]]


def main(name=None, scale=None):
    if scale:
        with tempfile.TemporaryDirectory() as folder:
            call = job(name, int(scale), folder)[0]
        return print(json.dumps({run: timed(call)[0] for run in ("first", "again")}))
    rows = [row(each, scale) for each in ([name] if name else SIZES) for scale in (1, 10)]
    rows.append(["`--help`", "", "", "", *(fresh(ROOT / "launch.py", "fit", "--help")[0] for _ in range(2)), ""])
    table("Seconds", ["verb", "size", "Python, first", "again", "launcher, first", "again", "GB"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
