"""Driven systems for `benchmarks.identify`: records with 2% noise, and SciPy's fit of each from the true values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import odeint
from scipy.optimize import least_squares

import oscjax
from benchmarks.timing import table, timed, timed_with_compilation

NOISE = 0.02  # Of the signal's standard deviation.
TONES = 30


class DrivenCase(NamedTuple):
    """The first entry of the state is measured. `rates(t, x, *constants)` knows the exact input, for the peer."""

    equation: str
    truth: dict[str, float]
    state: list[float]
    rates: Callable
    t: np.ndarray
    inputs: dict[str, np.ndarray]
    options: dict
    measured: str = "y"

    def curve(self, numbers, rtol):
        """From the constants, followed by the initial state. A stepped input is not stepped over."""
        constants, state = np.split(numbers, [len(self.truth)])
        longest_step = self.t[1] if "hold" in self.options else 0
        options = {"rtol": rtol, "atol": 1e-3 * rtol, "hmax": longest_step, "mxstep": 50_000, "tfirst": True}
        return odeint(self.rates, state, self.t, tuple(constants), **options)[:, 0]


def multisine(seed, highest):
    """`signal(t, order)`: a sum of tones up to the angular frequency `highest`, or its derivative."""
    rng = np.random.default_rng(seed)
    omegas = highest * rng.uniform(0.05, 1, TONES)
    phases = rng.uniform(0, 2 * np.pi, TONES)

    def signal(t, order=0):
        return np.cos(np.multiply.outer(t, omegas) + phases + order * np.pi / 2) @ omegas**order / np.sqrt(TONES)

    return signal


def shaken_base():
    base = multisine(1, 200)
    t = np.arange(3000) / 500

    def rates(t, x, c, k, b):
        stretch = x[0] - base(t)
        return x[1], -c * (x[1] - base(t, 1)) - k * stretch - b * stretch**3

    equation = "y'' + c*(y' - u') + k*(y - u) + b*(y - u)^3 = 0"
    return DrivenCase(equation, {"c": 8, "k": 6400, "b": 300}, [0.1, 1], rates, t, {"u": base(t)}, {})


def motor():
    t = np.arange(2000) * 2e-3
    volts = np.repeat(np.random.default_rng(2).choice([0, 12.0], 100), 20)

    def rates(time, x, resistance, constant, drag):
        voltage = volts[min(int(time / t[1]), len(t) - 1)]
        return (constant * x[1] - drag * x[0]) / 1e-3, (voltage - resistance * x[1] - constant * x[0]) / 1e-2

    equation = "J*w' = K*i - b*w; L*i' = v - R*i - K*w"
    # The speed alone cannot tell R/L from b/J, so a bound says which is the slower.
    options = {"params": {"J": 1e-3, "L": 1e-2}, "hold": "step", "bounds": {"b": (0, 0.01)}}
    return DrivenCase(equation, {"R": 1, "K": 0.05, "b": 8e-4}, [10, 1], rates, t, {"v": volts}, options, "w")


def dry_friction():
    force = multisine(3, 6)
    t = np.arange(1500) * 0.04

    def rates(t, x, c, k, f, b):
        return x[1], b * force(t) - c * x[1] - k * x[0] - f * np.tanh(x[1] / 1e-5)

    equation = "y'' + c*y' + k*y + f*sign(y') = b*u"
    return DrivenCase(equation, {"c": 0.2, "k": 9, "f": 0.3, "b": 2}, [0.1, 1], rates, t, {"u": force(t)}, {})


def parametric_pendulum(samples=1500):
    shaking = multisine(3, 6)
    t = np.arange(samples) * 60 / samples

    def rates(t, x, c, k, a, b):
        u = shaking(t)
        return x[1], b * u**2 - c * x[1] - (k + a * u) * np.sin(x[0])

    equation = "y'' + c*y' + (k + a*u)*sin(y) = b*u^2"
    return DrivenCase(equation, {"c": 0.3, "k": 9, "a": 2, "b": 1.5}, [1, 0.1], rates, t, {"u": shaking(t)}, {})


def oversampled_pendulum():
    return parametric_pendulum(samples=150_000)


def _row(case):
    truth = np.array([*case.truth.values(), *case.state], float)
    clean = case.curve(truth, 1e-10)
    y = clean + NOISE * clean.std() * np.random.default_rng(0).normal(size=len(clean))

    def ours():
        return oscjax.identify(case.equation, case.t, {case.measured: y}, inputs=case.inputs, **case.options)

    def by_scipy():
        return least_squares(lambda z: case.curve(z * truth, 1e-7) - y, truth**0, diff_step=1e-4, ftol=1e-6)

    _, compiling, _ = timed_with_compilation(ours)
    seconds, found = timed(ours)
    peer_seconds, peer = timed(by_scipy)
    miss = max(abs(found.params[name] - value) / found.stderr[name] for name, value in case.truth.items())
    return [miss, compiling, seconds, peer_seconds, float(np.sum(found.residuals**2) / (2 * peer.cost))]


def driven():
    cases = (shaken_base, motor, dry_friction, parametric_pendulum, oversampled_pendulum)
    header = ["System", "Worst miss, in standard errors", "Compiling s", "s", "SciPy s", "Our cost over SciPy's"]
    table("Driven systems", header, [[case.__name__.replace("_", " "), *_row(case())] for case in cases])
