"""Problems with events or delays, each also as the first-order system that a peer takes, and their truth by SciPy."""

import bisect
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

import oscjax

_TRUTH = {"method": "DOP853", "rtol": 3e-14, "atol": 1e-16, "dense_output": True}
_KINK_ORDERS = 9  # DOP853 cannot feel a kink in a higher derivative.


class WithEvents(NamedTuple):
    """`slopes(t, x, xp)`; `level(x, xp)` rises through zero at an event, and `reset(x)` follows it."""

    problem: oscjax.Problem
    start: tuple[float, ...]
    slopes: Callable
    level: Callable
    reset: Callable
    columns: tuple[int, ...] = (0,)


class WithDelays(NamedTuple):
    """`slopes(t, x, delayed, xp)`, where `delayed[k]` is the state `lags[k]` ago. The history is constant."""

    problem: oscjax.Problem
    history: tuple[float, ...]
    lags: tuple[float, ...]
    slopes: Callable
    columns: tuple[int, ...] = (0,)


def _problem(equation, conditions, end, **parts):
    return oscjax.Problem(equation, conditions, {"t": (0, end)}, **parts)


EVENTS = {
    "ball with drag": WithEvents(
        _problem("y'' = -9.81 - 0.02*y'", "y(0) = 10; y'(0) = 0", 100, events="when y = 0: y' = -0.99*y'"),
        (10.0, 0.0),
        lambda t, x, xp: [x[1], -9.81 - 0.02 * x[1]],
        lambda x, xp: -x[0],
        lambda x: [x[0], -0.99 * x[1]],
    ),
    "integrate and fire": WithEvents(
        _problem("v' = -v + 1.5 + 0.3*sin(2*t)", "v(0) = 0", 200, events="when v = 1: v = 0"),
        (0.0,),
        lambda t, x, xp: [-x[0] + 1.5 + 0.3 * xp.sin(2 * t)],
        lambda x, xp: x[0] - 1,
        lambda x: [0 * x[0]],
    ),
    "Izhikevich": WithEvents(
        _problem(
            "v' = 0.04*v^2 + 5*v + 140 - u + 10; u' = 0.02*(0.2*v - u)",
            "v(0) = -65; u(0) = -13",
            1000,
            events="when v >= 30: v = -50, u += 2",
        ),
        (-65.0, -13.0),
        lambda t, x, xp: [0.04 * x[0] ** 2 + 5 * x[0] + 150 - x[1], 0.02 * (0.2 * x[0] - x[1])],
        lambda x, xp: x[0] - 30,
        lambda x: [0 * x[0] - 50, x[1] + 2],
        (0, 1),
    ),
    "impact oscillator": WithEvents(
        _problem("x'' + x = cos(2*t)", "x(0) = 1; x'(0) = 0", 300, events="when x < 0: x' = -0.8*x'"),
        (1.0, 0.0),
        lambda t, x, xp: [x[1], -x[0] + xp.cos(2 * t)],
        lambda x, xp: -x[0],
        lambda x: [x[0], -0.8 * x[1]],
    ),
    "thermostat": WithEvents(
        _problem(
            "T' = 0.5*(10 + 3*sin(t/4) - T) + 5*(1 + s); s' = 0",
            "T(0) = 20; s(0) = 1",
            200,
            events="when s*(T - 20) > 1: s = -s",
        ),
        (20.0, 1.0),
        lambda t, x, xp: [0.5 * (10 + 3 * xp.sin(t / 4) - x[0]) + 5 * (1 + x[1]), 0 * x[1]],
        lambda x, xp: x[1] * (x[0] - 20) - 1,
        lambda x: [x[0], -x[1]],
        (0, 1),
    ),
    "passive walker's wheel": WithEvents(
        _problem(
            "a'' = sin(a + 0.2)", "a(0) = -0.3; a'(0) = 1", 100, events="when a = 0.3: a = -0.3, a' = cos(0.6)*a'"
        ),
        (-0.3, 1.0),
        lambda t, x, xp: [x[1], xp.sin(x[0] + 0.2)],
        lambda x, xp: x[0] - 0.3,
        lambda x: [0 * x[0] - 0.3, np.cos(0.6) * x[1]],
    ),
}

DELAYS = {
    "Mackey-Glass": WithDelays(
        _problem("y' = 0.2*y(t - 17)/(1 + y(t - 17)^10) - 0.1*y", "", 600, history="y = 1.2"),
        (1.2,),
        (17.0,),
        lambda t, x, z, xp: [0.2 * z[0][0] / (1 + z[0][0] ** 10) - 0.1 * x[0]],
    ),
    "Ikeda": WithDelays(
        _problem("y' = -y + 4*sin(y(t - 2))", "", 40, history="y = 0.1"),
        (0.1,),
        (2.0,),
        lambda t, x, z, xp: [-x[0] + 4 * xp.sin(z[0][0])],
    ),
    "delayed logistic": WithDelays(
        _problem("y' = 2.5*y*(1 - y(t - 1))", "", 100, history="y = 0.5"),
        (0.5,),
        (1.0,),
        lambda t, x, z, xp: [2.5 * x[0] * (1 - z[0][0])],
    ),
    "two delays": WithDelays(
        _problem(
            "S' = -S*I(t - 1) + I(t - 10); I' = S*I(t - 1) - I; R' = I - I(t - 10)",
            "",
            100,
            history="S = 5; I = 0.1; R = 1",
        ),
        (5.0, 0.1, 1.0),
        (1.0, 10.0),
        lambda t, x, z, xp: [-x[0] * z[0][1] + z[1][1], x[0] * z[0][1] - x[1], x[1] - z[1][1]],
        (0, 1, 2),
    ),
    "chatter in turning": WithDelays(
        _problem("x'' + 0.1*x' + x + x^3 = 0.4*(x(t - 4.5) - x) + 0.2*x'(t - sqrt(2))", "", 200, history="x = 0.1"),
        (0.1, 0.0),
        (4.5, 2**0.5),
        lambda t, x, z, xp: [x[1], -0.1 * x[1] - x[0] - x[0] ** 3 + 0.4 * (z[0][0] - x[0]) + 0.2 * z[1][1]],
    ),
    "short delay": WithDelays(
        _problem("x' = v; v' = (1 - x(t - 0.05)^2)*v - x", "", 30, history="x = 2; v = 0"),
        (2.0, 0.0),
        (0.05,),
        lambda t, x, z, xp: [x[1], (1 - z[0][0] ** 2) * x[1] - x[0]],
        (0, 1),
    ),
}


class _Pieces:
    """SciPy's dense outputs, one after another."""

    def __init__(self, before):
        self.starts, self.pieces = [-np.inf], [lambda t: np.array(before)]

    def append(self, run):
        self.starts.append(run.t[0])
        self.pieces.append(run.sol)

    def __call__(self, t):
        return self.pieces[bisect.bisect_right(self.starts, t) - 1](t)


def truth(case, times):
    """The unknowns at `times`, from SciPy's DOP853 at its tightest, started again at each event or breakpoint."""
    solution = _through_events(case) if isinstance(case, WithEvents) else _by_steps(case)
    return np.array([solution(t) for t in times])[:, case.columns]


def _through_events(case):
    def level(t, x):
        return case.level(x, np)

    level.terminal, level.direction = True, 1
    t, end = case.problem.domain["t"]
    pieces, x = _Pieces(case.start), case.start
    while t < end:
        run = solve_ivp(lambda t, x: case.slopes(t, x, np), (t, end), x, events=level, max_step=0.2, **_TRUTH)
        pieces.append(run)
        t, x = run.t[-1], case.reset(run.y[:, -1])
    return pieces


def _by_steps(case):
    _, end = case.problem.domain["t"]
    counts = itertools.product(range(_KINK_ORDERS + 1), repeat=len(case.lags))
    kinks = [np.dot(count, case.lags) for count in counts if sum(count) <= _KINK_ORDERS]
    edges = np.unique(np.round([*kinks, *np.arange(0, end, min(case.lags)), end], 14).clip(0, end))
    pieces, x = _Pieces(case.history), case.history

    def slopes(t, x):
        return case.slopes(t, x, [pieces(t - lag) for lag in case.lags], np)

    for span in itertools.pairwise(edges):
        run = solve_ivp(slopes, span, x, **_TRUTH)
        pieces.append(run)
        x = run.y[:, -1]
    return pieces
