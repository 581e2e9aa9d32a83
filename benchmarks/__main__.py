"""`python -m benchmarks` runs every benchmark, each in a process of its own."""

import subprocess
import sys

NAMES = (
    "verbs",
    "oscillator",
    "solve",
    "solve_traced",
    "stiff",
    "events",
    "pde",
    "eigen",
    "orbits",
    "pinn",
    "pinn_steps",
    "fit",
    "modes",
    "sensors",
    "resonance",
    "approximate",
    "identify",
    "discover",
    "surrogate",
    "sweeps",
)

failed = [name for name in NAMES if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode]
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
