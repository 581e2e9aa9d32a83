"""`identify` beside SciPy and DeepXDE: `python -m benchmarks.identify [PART] [count]`.

The parts are real, driven, random, coverage, scipy, deepxde and sizes.

`random`, `scipy`, `deepxde` and `sizes` use random records of four oscillators, with 5% noise on the position alone. A
fit has reached the optimum if its sum of squares is within a tenth of the noise's variance of SciPy's, started from the
truth.
"""

import contextlib
import functools
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import least_squares
from scipy.signal import butter, lfilter

import oscjax
from benchmarks.identify_driven import driven
from benchmarks.timing import ROOT, fresh, table, timed

# The equation, and its acceleration for the peers, with `sin` from the library in use.
FAMILIES = {
    "damped": ("y'' + c*y' + k*y = 0", lambda y, v, p, sin: -p[0] * v - p[1] * y),
    "Duffing": ("y'' + c*y' + k*y + b*y^3 = 0", lambda y, v, p, sin: -p[0] * v - p[1] * y - p[2] * y**3),
    "Van der Pol": ("y'' - mu*(1 - y^2)*y' + k*y = 0", lambda y, v, p, sin: p[0] * (1 - y**2) * v - p[1] * y),
    "pendulum": ("y'' + c*y' + k*sin(y) = 0", lambda y, v, p, sin: -p[0] * v - p[1] * sin(y)),
}
NOISE = 0.05  # Of the signal's standard deviation.
WARM_UP_SEED = 10**6  # A record that no part times. Fitting it compiles the equation.


class Case(NamedTuple):
    """`truth` holds the constants, then the initial position and velocity."""

    family: str
    t: np.ndarray
    y: np.ndarray
    truth: np.ndarray

    def rates(self, t, x, p):
        return x[1], FAMILIES[self.family][1](x[0], x[1], p, np.sin)

    def curve(self, z):
        options = {"rtol": 1e-11, "atol": 1e-13 * abs(self.truth[-2]), "mxstep": 20000, "tfirst": True}
        return odeint(self.rates, z[-2:], self.t, (z[:-2],), **options)[:, 0]

    def cost(self, z):
        return np.sum((self.curve(z) - self.y) ** 2)

    def optimum(self):
        """The least sum of squares near the truth."""
        options = {"diff_step": 1e-7, "ftol": 1e-6, "x_scale": "jac"}
        return 2 * least_squares(lambda x: self.curve(x * self.truth) - self.y, self.truth**0, **options).cost

    def reached(self, z):
        return bool(self.cost(z) <= self.optimum() * (1 + 0.1 / len(self.t)))


def record(family, seed, easy=False, cycles=None, samples=None):
    """3 to 60 cycles at 0.01 to 10,000 radians a second, 8 to 40 samples in each; half are at random times.

    An `easy` record has 2 to 5 cycles, and constants near 1.
    """
    rng = np.random.default_rng([seed, list(FAMILIES).index(family)])

    def between(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high)))

    omega = between(0.7, 1.5) if easy else between(0.01, 1e4)
    cycles = cycles or (between(2, 5) if easy else between(3, 60))
    size = between(0.5, 2) if easy else between(1e-3, 1e3)
    span = 2 * np.pi * cycles / omega
    c = between(0.5, 6) / span
    constants, position = {
        "damped": ([c, omega**2], size),
        "Duffing": ([c, omega**2, between(0.2, 3) * (omega / size) ** 2], size),
        "Van der Pol": ([between(0.2, 4) * omega, omega**2], rng.uniform(0.3, 2.5)),
        "pendulum": ([c, omega**2], rng.uniform(0.5, 2.6)),
    }[family]
    count = samples or max(int(cycles * between(8, 40)), 60)
    is_even = rng.random() < 0.5
    t = span * (np.linspace(0, 1, count) if is_even else np.sort(np.append(0, rng.random(count - 1))))
    truth = np.array([*constants, position, rng.uniform(-0.15, 0.15) * omega * position])
    clean = Case(family, t, t, truth).curve(truth)
    return Case(family, t, clean + NOISE * clean.std() * rng.normal(size=count), truth)


def ours(case):
    """The estimates and their standard errors."""
    found = oscjax.identify(FAMILIES[case.family][0], case.t, case.y)
    values = [*(found.params[name] for name in found.names), *found.initial.values()]
    return np.array(values), np.array([*found.stderr.values(), *found.initial_stderr.values()])


def by_scipy(case, start, seconds=5.0):
    """`least_squares` over `solve_ivp`, stopped after `seconds`.

    Of six settings with LSODA, DOP853 and RK45, this is the fastest that nearly always reaches the optimum.
    """
    deadline = time.perf_counter() + seconds
    tried = [(np.inf, start)]

    def rates(t, x, p):
        if time.perf_counter() > deadline:
            raise TimeoutError
        return case.rates(t, x, p)

    def residuals(z):
        options = {"t_eval": case.t, "args": (z[:-2],), "rtol": 1e-7, "atol": 1e-9 * case.y.std()}
        y = solve_ivp(rates, case.t[[0, -1]], z[-2:], "DOP853", **options).y
        reached_end = np.shape(y) == (2, len(case.t))
        differences = y[0] - case.y if reached_end else np.full(len(case.t), np.inf)
        tried.append((differences @ differences, z))
        return differences

    with np.errstate(all="ignore"), contextlib.suppress(TimeoutError, ValueError):
        least_squares(residuals, start, x_scale="jac", diff_step=1e-7, ftol=1e-6)
    _, best = min(tried, key=lambda entry: entry[0])
    return best


def by_deepxde(case):
    """Its inverse mode as in its Lorenz example: Adam, then L-BFGS, from constants of 1."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde
    import torch

    dde.config.set_random_seed(0)
    constants = [dde.Variable(1.0) for _ in case.truth[:-2]]

    def equation(t, y):
        return dde.grad.hessian(y, t) - FAMILIES[case.family][1](y, dde.grad.jacobian(y, t), constants, torch.sin)

    t = case.t[:, None]
    span = case.t[-1]
    data = dde.data.PDE(dde.geometry.TimeDomain(0, span), equation, dde.icbc.PointSetBC(t, case.y[:, None]), 200, 2)
    network = dde.nn.FNN([1, 32, 32, 32, 1], "sin", "Glorot uniform")
    network.apply_feature_transform(lambda t: t - span / 2)
    model = dde.Model(data, network)
    model.compile("adam", lr=3e-3, external_trainable_variables=constants, verbose=0)
    model.train(iterations=3000, display_every=10**6, verbose=0)
    dde.optimizers.set_LBFGS_options(maxiter=1000)
    model.compile("L-BFGS", external_trainable_variables=constants, verbose=0)
    model.train(verbose=0)
    return np.array([constant.item() for constant in constants])


def random(count=25):
    rows = []
    for family in FAMILIES:
        ours(record(family, WARM_UP_SEED))
        reached, covered, times = [], [], []
        for case in (record(family, seed) for seed in range(count)):
            try:
                seconds, (values, errors) = timed(lambda case=case: ours(case))
            except oscjax.ConvergenceError:
                reached.append(False)
                continue
            reached.append(case.reached(values))
            covered += list(abs(values - case.truth)[:-2] < 1.96 * errors[:-2])
            times.append(seconds)
        rows.append([family, f"{sum(reached)} of {count}", f"{np.mean(covered):.1%}", np.median(times), max(times)])
    table("identify, no guess", ["Equation", "Reached", "95% intervals cover", "Median s", "Slowest s"], rows)


def filtered_noise(rng, count, numerator=(1,), denominator=(1,)):
    """White noise through a filter, once the filter has forgotten its start."""
    settling = 200
    return lfilter(numerator, denominator, rng.normal(size=settling + count))[settling:]


def coverage(count=100):
    t = np.linspace(0, 20, 300)
    signals = {
        "y'' + c*y' + k*y = 0": (np.exp(-0.1 * t) * np.cos(3 * t), {"c": 0.2, "k": 9.01}),
        "y' = -k*(y - a)": (0.05 + np.exp(-0.25 * t), {"k": 0.25, "a": 0.05}),
    }
    noises = {
        "AR(1), 0.9": lambda rng, y: 0.01 * filtered_noise(rng, len(y), denominator=[1, -0.9]),
        "Moving average of 5": lambda rng, y: 0.01 * filtered_noise(rng, len(y), numerator=np.ones(5)),
        "Low-pass, fourth order": lambda rng, y: 0.01 * filtered_noise(rng, len(y), *butter(4, 0.35)),
        "5% of the signal": lambda rng, y: 0.05 * y * rng.normal(size=len(y)),
    }
    rows = []
    for name, noise in noises.items():
        row = [name]
        for equation, (clean, truth) in signals.items():
            covered = []
            for seed in range(count):
                found = oscjax.identify(equation, t, clean + noise(np.random.default_rng(seed), clean))
                covered += [abs(found.params[key] - value) < 1.96 * found.stderr[key] for key, value in truth.items()]
            row.append(f"{np.mean(covered):.1%}")
        rows.append(row)
    table("95% intervals cover", ["Noise", "Ring-down", "Relaxation"], rows)


def scipy(count=2):
    methods = {
        "identify, no guess": lambda case: ours(case)[0],
        "SciPy from ones": lambda case: by_scipy(case, case.truth**0),
        "SciPy from the true values": lambda case: by_scipy(case, case.truth),
    }
    rows = []
    for family in FAMILIES:
        ours(record(family, WARM_UP_SEED))
    for easy in (False, True):
        cases = [record(family, seed, easy) for family in FAMILIES for seed in range(count)]
        for name, method in methods.items():
            times = []
            reached = 0
            for case in cases:
                seconds, values = timed(functools.partial(method, case))
                times.append(seconds)
                reached += case.reached(values)
            rows.append(["easy" if easy else "all scales", name, f"{reached} of {len(cases)}", np.median(times)])
    table("Beside SciPy", ["Records", "Method", "Reached", "Median s"], rows)


def deepxde(count=1):
    rows = []
    for case in (record(family, seed, easy=True) for family in FAMILIES for seed in range(count)):
        ours(case)
        row = [case.family]
        for method in (lambda case: ours(case)[0][:-2], by_deepxde):
            seconds, values = timed(functools.partial(method, case))
            row += [f"{abs(values / case.truth[:-2] - 1).max():.1%}", seconds]
        rows.append(row)
    table("Worst constant's error", ["Easy record", "identify", "s", "DeepXDE", "s"], rows)


def sizes():
    rows = []
    ours(record("Duffing", WARM_UP_SEED))
    for cycles, samples in ((10, 200), (100, 2000), (1000, 20_000), (10, 10**6)):
        case = record("Duffing", 0, cycles=cycles, samples=samples)
        seconds, (values, errors) = timed(lambda case=case: ours(case))
        rows.append([cycles, f"{samples:,}", seconds, abs((values - case.truth) / errors).max()])
    table("Duffing records", ["Cycles", "Samples", "s", "Worst miss, in standard errors"], rows)


def real():
    folder = ROOT.parent / "shared" / "data"
    rows = []
    lynx = [f"--data={folder / 'hudson-bay-lynx-hare.csv'}", "--equation=h' = a*h - b*h*l; l' = d*h*l - c*l"]
    pendulum = [f"--data={folder / 'real_pend_h_1.txt'}", "--equation=y'' + c*y' + k*sin(y) = 0"]
    jobs = {
        "pendulum": [*pendulum, "--time=2", "--signal=3"],
        "lynx and hare": [*lynx, "--signal=h=hare; l=lynx"],
        "lynx and hare, relative": [*lynx, "--signal=h=hare; l=lynx", "--noise=relative"],
        "Silverbox": [
            f"--data={folder / 'silverbox_train.csv'}",
            "--equation=y'' + c*y' + k*y + k3*y^3 = b*u",
            f"--validate={folder / 'silverbox_test.csv'}",
        ],
        "cascaded tanks": [
            f"--data={folder / 'tanks.csv'}",
            "--equation=x' = k4*u - k1*sqrt(abs(x)); y' = k1*sqrt(abs(x)) - k3*sqrt(abs(y))",
            *("--signal=y=yEst", "--input=u=uEst", "--rate=0.25"),
        ],
        "large swing": [
            f"--data={folder / 'large_swing.csv'}",
            "--equation=y'' + k*sin(y) + c*y' + q*y'*abs(y') + f*sign(y') = 0",
        ],
    }
    for name, flags in jobs.items():
        with tempfile.TemporaryDirectory() as run:
            seconds = fresh(ROOT / "launch.py", "identify", *flags, f"--workdir={run}")[0]
            metrics = json.loads(Path(run, "metrics.json").read_text())["metrics"]
        errors = metrics.get("validation_rms", metrics["rms"])
        rows.append([name, listed(metrics["params"], ".5g"), listed(errors, ".3g"), seconds])
    table("The command, in a new process with no cache", ["Data", "Constants", "RMS error", "s"], rows)


def listed(values, form):
    return ", ".join(f"{name} = {value:{form}}" for name, value in sorted(values.items()))


def main():
    parts = {part.__name__: part for part in (real, driven, random, coverage, scipy, deepxde, sizes)}
    for name in sys.argv[1:2] or parts:
        parts[name](*map(int, sys.argv[2:]))


if __name__ == "__main__":
    main()
