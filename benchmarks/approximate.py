"""`approximate` and the table reader beside their peers.

python -m benchmarks.approximate [commands|published|noise|problems|taylor]...

`commands` goes first, since a new process's peak memory is never below that of the one that starts it.
"""

import functools
import itertools
import math
import sys
import tempfile
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

import oscjax
from benchmarks.timing import ROOT, best, fresh, table, timed


def scalar(x):
    return x[:, 0] ** 2 + np.sin(5 * x[:, 0])


def vector(x):
    return np.column_stack([x[:, 0] ** 3 * np.sin(2 * x[:, 1]) ** 2, x[:, 2] ** 2 + x[:, 0]])


def friedman(x):
    return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


PUBLISHED = {"x² + sin 5x": (scalar, 1), "vector function": (vector, 3)}
PROBLEMS = {  # The function on the unit cube, its inputs, the samples and the noise.
    "kink": (lambda x: abs(x[:, 0] - 0.3), 1, 200, 0),
    "step": (lambda x: 1.0 * (x[:, 0] > 0.4), 1, 200, 0.1),
    "48 cycles": (lambda x: np.sin(300 * x[:, 0]), 1, 500, 0.1),
    "cone": (lambda x: np.hypot(x[:, 0] - 0.5, x[:, 1] - 0.4), 2, 500, 0),
    "ridge": (lambda x: np.sin(2 * x.sum(axis=1)), 8, 500, 0.05),
    "Friedman 1": (friedman, 10, 200, 1),
    "plane": (lambda x: x @ np.linspace(-1, 1, 20), 20, 100, 0.3),
    "pure noise": (lambda x: 0 * x[:, 0], 3, 100, 1),
}


def ours(x, y, seed):
    return oscjax.approximate((x, y), seed=seed)


def recipe(x, y, seed, **options):
    """scikit-learn with the published settings."""
    from sklearn.neural_network import MLPRegressor

    return (
        MLPRegressor(hidden_layer_sizes=(10,) * 4, activation="tanh", solver="lbfgs", random_state=seed, **options)
        .fit(x, y)
        .predict
    )


def tuned(x, y, seed):
    """The same with standardised inputs, and ten times the steps."""
    mean, spread = x.mean(axis=0), x.std(axis=0)
    predict = recipe((x - mean) / spread, y, seed, max_iter=2000, tol=1e-10)
    return lambda x: predict((x - mean) / spread)


def process(x, y, seed):
    """scikit-learn's Gaussian process, with a Matérn kernel, a scale for each input, and noise."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel() * kernels.Matern(np.ptp(x, axis=0) / 2, nu=2.5) + kernels.WhiteKernel(
        0.1, (1e-10, 10)
    )
    return GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y).predict


def compared(learners, function, inputs, samples, noise, draws, high=np.pi, clock=time.perf_counter):
    """For each learner, the medians of the mean error against the true function and of the seconds once compiled."""
    found = np.zeros((draws, len(learners), 2))
    for (place, learner), seed in itertools.product(enumerate(learners), [0, *range(draws)]):
        random = np.random.default_rng(seed)
        x = random.uniform(0, high, (samples, inputs))
        tests = random.uniform(x.min(axis=0), x.max(axis=0), (1000, inputs))
        y = function(x) + noise * random.normal(size=function(x).shape)
        with threadpool_limits(None if learner is ours else 1):  # At these sizes the peers are fastest on one thread.
            start = clock()
            model = learner(x, y, seed)
            seconds = clock() - start
        found[seed, place] = np.abs(model(tests) - function(tests)).mean(), seconds
    return np.median(found, axis=0)


def published():
    learners = {
        "oscjax": ours,
        "scikit-learn, published": recipe,
        "scikit-learn, tuned": tuned,
        "Gaussian process": process,
    }
    rows = [
        [name, label, *found]
        for name, problem in PUBLISHED.items()
        for label, found in zip(learners, compared(learners.values(), *problem, 100, 0, 10), strict=True)
    ]
    table("100 exact samples, median of 10 draws", ["function", "method", "mean error", "seconds"], rows)


def noise():
    rows = [
        [name, sigma, *compared((ours, recipe, process), *problem, 100, sigma, 30 if problem[1] == 1 else 5)[:, 0]]
        for name, problem in PUBLISHED.items()
        for sigma in (0.01, 0.1, 0.5, 1.0, 2.0)
    ]
    header = ["function", "noise", "oscjax", "scikit-learn, published", "Gaussian process"]
    table("Mean error against the true function, 100 noisy samples", header, rows)


def problems():
    rows = []
    for name, problem in PROBLEMS.items():
        found = compared((ours, recipe, process), *problem, draws=3, high=1, clock=time.process_time)
        rows.append([name, *problem[1:], *(f"{error:.2g} ({seconds:.2g} s)" for error, seconds in found)])
    header = ["problem", "inputs", "samples", "noise", "oscjax", "scikit-learn, published", "Gaussian process"]
    table("Mean error against the true function and CPU time, median of 3 draws", header, rows)


def taylor(order=30):
    import mpmath
    from jax.experimental.jet import jet

    def function(xp, x):
        return xp.sqrt(xp.exp(x / 10) * xp.cos(x) + 4)

    def by_oscjax():
        series = oscjax.approximate(functools.partial(function, jnp), {"x": (-1, 1)}, method="taylor", order=order)
        return series.coefficients[:, 0]

    @jax.jit
    def by_jet(centre=0.0):
        value, rest = jet(functools.partial(function, jnp), (centre,), ([1.0] + [0.0] * (order - 1),))
        return jnp.stack([value, *rest]) / np.array([float(math.factorial(n)) for n in range(order + 1)])

    def by_mpmath():
        return np.array(mpmath.taylor(functools.partial(function, mpmath), 0, order), float)

    with mpmath.workdps(50):
        truth = by_mpmath()
    rows = []
    with jax.enable_x64(True):
        for name, method in {"oscjax": by_oscjax, "jet under jit": lambda: by_jet(0.0), "mpmath": by_mpmath}.items():
            first, found = timed(method)
            rows.append([name, first, best(method), float(np.abs(found / truth - 1).max())])
    table(f"Taylor series of order {order}", ["method", "first call, s", "again, s", "largest relative error"], rows)


def commands():
    import pandas as pd

    random = np.random.default_rng(0)
    x = random.random((10**6, 5))
    columns = np.column_stack([x, friedman(x) + 0.1 * random.normal(size=len(x))])
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        for path, count in (("small.csv", 200), ("large.csv", len(x))):
            np.savetxt(folder / path, columns[:count], "%.8g", ",", header="a,b,c,d,e,y", comments="")
        jobs = {
            "a formula": ["approximate", "--function=x^2 + sin(5*x)", "--domain=x=0:pi"],
            "200 rows": ["approximate", f"--data={folder / 'small.csv'}", "--target=y"],
            "a million rows": ["approximate", f"--data={folder / 'large.csv'}", "--target=y"],
            "predict": ["predict", f"--data={folder / 'large.csv'}", f"--model={folder / '2' / 'result.oscjax'}"],
            "the symmetric arm": ["robot_arm", "--variants=symmetric"],
        }
        for index, (label, flags) in enumerate(jobs.items()):
            rows.append([label, *fresh(ROOT / "launch.py", *flags, f"--workdir={folder / str(index)}")[:2]])
        table("Whole commands, with nothing cached", ["job", "seconds", "GB"], rows)
        tests = random.random((10_000, 5))
        error = np.abs(oscjax.load(folder / "2" / "result.oscjax")(tests) - friedman(tests)).mean()
        print(f"\nMean error from a million rows against the true function: {error:.2g}")
        readers = {
            "oscjax": lambda: oscjax.read_table(folder / "large.csv").others(),
            "pandas.read_csv": lambda: pd.read_csv(folder / "large.csv"),
        }
        table(
            "Reading a million rows of six numbers", ["reader", "seconds"], [[k, best(f)] for k, f in readers.items()]
        )


def main():
    warnings.filterwarnings("ignore", module="sklearn")
    parts = {part.__name__: part for part in (commands, published, noise, problems, taylor)}
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
