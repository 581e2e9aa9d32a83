"""The published recipe and the main job, beside PyTorch. With the part `job`, the main job alone."""

import json
import sys
import tempfile

import jax
import numpy as np

from benchmarks.timing import ROOT, best, fresh, table, timed_with_compilation
from experiments import oscillator, universal_approximation

RECIPE = universal_approximation.Settings()
STEPS = RECIPE.epochs * (RECIPE.samples // RECIPE.batch_size)


def torch_step():
    """Seconds for a step of `nn_final` at its best: eager, fused Adam, batches cut beforehand, one thread or two."""
    import torch

    x, y = (torch.tensor(np.array(a)) for a in universal_approximation.draw(jax.random.key(0), 64_000))
    layers = [part for size in (5, 64, 64, 64) for part in (torch.nn.Linear(size, 64), torch.nn.ReLU())]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(64, 1))
    adam = torch.optim.Adam(network.parameters(), RECIPE.learning_rate, fused=True)
    batches = list(zip(x.split(64), y.split(64), strict=True))

    def steps():
        for inputs, targets in batches:
            adam.zero_grad()
            torch.nn.functional.mse_loss(network(inputs), targets).backward()
            adam.step()

    def with_threads(count):
        torch.set_num_threads(count)
        return best(steps, seconds=2) / len(batches)

    return min(map(with_threads, (1, 2)))


def recipe():
    """Returns the seconds that PyTorch needs for the published 30 epochs."""
    theirs = torch_step()
    seconds, compiling, done = timed_with_compilation(lambda: universal_approximation.trained(RECIPE, "nn_final"))
    ours, mse = (seconds - compiling) / STEPS, float(done.training.test_loss[-1])
    table(
        "The published recipe for nn_final",
        ["", "µs a step", "30 epochs, s", "of which compiling", "test MSE", "steps a second, over PyTorch's"],
        [
            ["PyTorch", theirs * 1e6, theirs * STEPS, "", "", 1],
            ["oscjax", ours * 1e6, seconds, compiling, mse, theirs / ours],
        ],
    )
    return theirs * STEPS


def one_network(name):
    """In a new process: trains one of the main job's networks."""
    settings = oscillator.Settings()
    seconds, spent, model = timed_with_compilation(lambda: getattr(oscillator, name)(settings))
    model = model[0] if name == "from_samples" else model
    print(json.dumps({"seconds": seconds, "compiling": spent, "mse": float(oscillator.mse(settings, model))}))


def job(budget=float("nan")):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in ("from_samples", "from_equation"):
            _, memory, found = fresh("-m", "benchmarks.oscillator", name)
            rows.append([name, found["mse"], found["seconds"], found["compiling"], memory, budget / found["seconds"]])
        seconds, memory, _ = fresh(ROOT / "launch.py", f"--workdir={folder}")
    rows.append(["the whole command", "", seconds, "", memory, ""])
    table("The main job", ["", "MSE", "seconds", "of which compiling", "GB", "PyTorch's 30 epochs over ours"], rows)


def main(part=None):
    if part in ("from_samples", "from_equation"):
        with jax.enable_x64(True):
            one_network(part)
    elif part == "job":
        job()
    else:
        job(recipe())


if __name__ == "__main__":
    main(*sys.argv[1:])
