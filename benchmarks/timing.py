"""What the benchmarks share: clocks, new processes and Markdown tables."""

import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import jax

ROOT = Path(__file__).parent.parent
# A process starts with its parent's peak memory, so the one measured is the child of a small one.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)
"""


def timed(function):
    """Seconds for one call, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def timed_with_compilation(function):
    """Seconds for one call, those of them spent on tracing, lowering and compiling, and its result."""
    spans = []

    def listen(event, start, end, **details):
        if event.startswith("/jax/core/compile/"):
            spans[:] = [*(span for span in spans if span[0] < start), (start, end)]  # Inner spans end first.

    jax.monitoring.register_event_time_span_listener(listen)
    seconds, result = timed(function)
    jax.monitoring.unregister_event_time_span_listener(listen)
    return seconds, sum(end - start for start, end in spans), result


def best(function, seconds=0.3):
    """The least time of repeated calls, which go on for `seconds` and number at least two."""
    times = [timed(function)[0], timed(function)[0]]
    while sum(times) < seconds:
        times.append(timed(function)[0])
    return min(times)


def fresh(*args, env=None):
    """Runs Python on `args` in a new process with no compilation cache.

    Returns its wall seconds, its peak memory in GB, and its last line of output, read as JSON if it is an object.
    """
    settings = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONPATH": str(ROOT)} | (env or {})
    line = [sys.executable, "-S", "-c", _METER, sys.executable, *map(str, args)]
    output = subprocess.run(line, env=settings, stdout=subprocess.PIPE, text=True, check=True).stdout
    *_, last, measured = ["", *output.splitlines()]
    return *map(float, measured.split()), json.loads(last) if last.startswith("{") else last


def table(title, header, rows):
    """Prints a Markdown table under a title that names the machine. Floats get three digits."""
    device = jax.devices()[0].device_kind
    print(f"\n{title} ({device}, {os.cpu_count()} cores, Python {platform.python_version()}, JAX {jax.__version__})\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
