"""Sweeps of a small training run, beside a loop over the compiled run and a process for each run.

`python -m benchmarks.sweeps 1024` sweeps that many runs in place of 128.
"""

import json
import os
import sys
import tempfile

import jax

import oscjax
from benchmarks import small_run
from benchmarks.timing import ROOT, best, fresh, table, timed, timed_with_compilation


def launched(*flags):
    with tempfile.TemporaryDirectory() as folder:
        return fresh(ROOT / "launch.py", small_run.__file__, *flags, f"--workdir={folder}")[:2]


def in_python(method, runs):
    """In a new process: the seconds for all runs, and the part of them spent before the first one starts."""

    def run(seed):
        return small_run.run(small_run.Settings(seed=seed))

    if method == "sweep":
        jax.config.update("jax_num_cpu_devices", os.cpu_count())
        jax.devices()
        seconds, compiling, _ = timed_with_compilation(lambda: oscjax.sweep(run, {"seed": range(runs)}))
    else:
        jax.devices()
        compiled = jax.jit(run)
        compiling = timed(lambda: compiled.lower(0).compile())[0]
        seconds = compiling + best(lambda: [compiled(seed) for seed in range(min(runs, 128))]) * max(runs / 128, 1)
    print(json.dumps({"seconds": seconds, "compiling": compiling}))


def main(runs="128", method=None):
    runs = int(runs)
    if method:
        return in_python(method, runs)
    loop, sweep = (fresh("-m", "benchmarks.sweeps", runs, method)[2] for method in ("loop", "sweep"))
    alone = min(launched(f"--seed={seed}")[0] for seed in range(3)) * runs
    command, memory = launched(f"--sweep=seed=1..{runs}")
    many, most = launched("--sweep=seed=1..10000", "--steps=100")
    looped, swept = (found["seconds"] - found["compiling"] for found in (loop, sweep))
    table(
        f"{runs} runs of 2,000 steps",
        ["", "seconds", "of which compiling", "GB", "speed"],
        [
            ["a loop over the compiled run", loop["seconds"], loop["compiling"], "", 1],
            ["`oscjax.sweep`", sweep["seconds"], sweep["compiling"], "", f"{looped / swept:.2f}, compilation apart"],
            ["a process for each run, from the best of three", alone, "", "", 1],
            ["`--sweep`, the whole command", command, "", memory, alone / command],
            ["`--sweep` of 10,000 runs of 100 steps", many, "", most, ""],
        ],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
