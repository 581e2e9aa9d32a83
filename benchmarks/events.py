"""Events beside Diffrax, and delays beside JiTCDDE: python -m benchmarks.events [events] [delays]

Each solver gets the loosest tolerance, in half decades, at which it meets the goal, relative to each unknown's largest
magnitude. Events are judged at the last time, and delays at 101 times. JiTCDDE needs a C compiler.
"""

import contextlib
import functools
import io
import math
import sys
import tempfile
import warnings

import diffrax
import jax
import jax.numpy as jnp
import jitcdde
import numpy as np
import optimistix
import symengine

import oscjax
from benchmarks.events_cases import DELAYS, EVENTS, truth
from benchmarks.timing import best, table, timed

GOALS = (1e-5, 1e-8)
TOLERANCES = 10 ** np.arange(-2, -13.6, -0.5)
SAMPLES = 101


def ours(case, times, tol):
    return np.reshape(oscjax.solve(case.problem, tol=tol, throw=False)(times), (len(times), -1))


def by_diffrax(case, solver, tol):
    """The last state, by one compiled loop that solves up to each event and resets the state there."""
    start, end = map(float, case.problem.domain["t"])
    term = diffrax.ODETerm(lambda t, x, _: jnp.stack(case.slopes(t, x, jnp)))
    event = diffrax.Event(lambda t, y, args, **_: case.level(y, jnp), optimistix.Newton(tol, tol), direction=True)
    options = {"stepsize_controller": diffrax.PIDController(tol, tol), "event": event, "throw": False}

    def to_next_event(carry):
        t, x, count = carry
        run = diffrax.diffeqsolve(term, solver, t, end, None, x, adjoint=diffrax.ForwardMode(), **options)
        reached = run.ys[0]
        return run.ts[0], jnp.where(run.event_mask, jnp.stack(case.reset(reached)), reached), count + 1

    first = (jnp.asarray(start), jnp.array(case.start), 0)
    _, x, _ = jax.lax.while_loop(lambda carry: (carry[0] < end) & (carry[2] < 2000), to_next_event, first)
    return x[None, np.array(case.columns)]


def compiled_jitcdde(case):
    entries = range(len(case.history))
    x = [jitcdde.y(entry) for entry in entries]
    delayed = [[jitcdde.y(entry, jitcdde.t - lag) for entry in entries] for lag in case.lags]
    integrator = jitcdde.jitcdde(case.slopes(jitcdde.t, x, delayed, symengine), delays=list(case.lags), verbose=False)
    # It compiles with setuptools, which would read our own pyproject.toml.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        integrator.compile_C(simplify=False)
    return integrator


def by_jitcdde(case, integrator, times, tol):
    integrator.purge_past()
    integrator.constant_past(case.history, time=0.0)
    integrator.set_integration_parameters(rtol=tol, atol=tol, first_step=1e-4, min_step=1e-14)
    integrator.adjust_diff(1e-8)
    return np.array([integrator.integrate(t) for t in times])[:, case.columns]


def milliseconds(run, exact, sizes):
    """For each goal, those of `run(tol)` at the loosest tolerance that meets it. Infinite where none does."""
    found = []
    remaining = list(TOLERANCES)
    for goal in GOALS:
        while remaining and not np.max(abs(run(remaining[0]) - exact) / sizes) <= goal:
            remaining.pop(0)
        found.append(1e3 * best(functools.partial(run, remaining[0])) if remaining else math.inf)
    return np.array(found)


def reference(case):
    """The times after the start, the unknowns there, and their largest magnitudes."""
    times = np.linspace(*case.problem.domain["t"], SAMPLES)[1:]
    exact = truth(case, times)
    return times, exact, abs(exact).max(axis=0)


def against_diffrax(case):
    times, exact, sizes = reference(case)
    own = functools.partial(ours, case, times[-1:])
    peers = [jax.jit(functools.partial(by_diffrax, case, solver)) for solver in (diffrax.Dopri8(), diffrax.Tsit5())]
    firsts = [timed(functools.partial(run, TOLERANCES[8]))[0] for run in (own, peers[0])]
    of_peer = np.min([milliseconds(run, exact[-1:], sizes) for run in peers], axis=0)
    return milliseconds(own, exact[-1:], sizes), of_peer, firsts


def against_jitcdde(case):
    times, exact, sizes = reference(case)
    own = functools.partial(ours, case, times)
    first, _ = timed(functools.partial(own, TOLERANCES[8]))
    compiling, integrator = timed(functools.partial(compiled_jitcdde, case))
    peer = functools.partial(by_jitcdde, case, integrator, times)
    return milliseconds(own, exact, sizes), milliseconds(peer, exact, sizes), (first, compiling)


def compare(cases, peer, measure):
    rows = []
    for name, case in cases.items():
        own, of_peer, firsts = measure(case)
        rows.append([name, *np.column_stack([own, of_peer]).ravel().tolist(), *firsts])
    numbers = np.array([row[1:] for row in rows])
    rows.append(["Geometric mean", *np.exp(np.log(numbers).mean(axis=0)).tolist()])
    pairs = [heading for goal in GOALS for heading in (f"At {goal:g}", peer)]
    table("Milliseconds at equal error", ["Case", *pairs, "First call (s)", peer], rows)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    parts = sys.argv[1:] or ["events", "delays"]
    if "events" in parts:
        compare(EVENTS, "Diffrax", against_diffrax)
    if "delays" in parts:
        compare(DELAYS, "JiTCDDE", against_jitcdde)
