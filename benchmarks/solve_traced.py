"""`solve` under `jit` beside Diffrax and heyoka: python -m benchmarks.solve_traced [CASE ... | network]

Each solver gets the loosest tolerance, in half decades, at which the final value of the first unknown is within 1e-8
for every draw of the parameters, relative to the largest such value. heyoka at its tightest is the truth.
"""

import functools
import math
import sys

import diffrax
import heyoka
import jax
import jax.numpy as jnp
import numpy as np

import oscjax
from benchmarks.solve_systems import TUNED, UNTUNED
from benchmarks.timing import best, table, timed
from oscjax import solvers

GOAL = 1e-8
TOLERANCES = 10 ** np.arange(-3, -14.6, -0.5)
BATCH = 512
SINGLES = 8  # Draws that are solved one at a time.
LONGER = 30  # A long run has so many times the span.
SECONDS = 0.1


def ours(case, end, params, tol):
    """What `solve` does under a trace, but with `tol` traced too, so that the search compiles once."""
    problem = oscjax.Problem(case.equation, case.conditions, {"t": (0, end)}, params)
    return solvers.solve_ode(problem, tol=tol, guess=None, throw=True, windows=None)(end).ravel()[0]


def by_diffrax(solver, case, end, params, tol):
    term = diffrax.ODETerm(lambda t, y, _: jnp.stack(case.rates(jnp, t, y, params)))
    options = {"stepsize_controller": diffrax.PIDController(rtol=tol, atol=tol), "throw": False}
    return diffrax.diffeqsolve(term, solver, 0.0, end, None, jnp.array(case.state, float), **options).ys[0, 0]


@functools.cache
def _heyoka(name, tol, lanes):
    case = (TUNED | UNTUNED)[name]
    y = heyoka.make_vars(*(f"y{index}" for index in range(len(case.state))))
    params = {name: heyoka.par[index] for index, name in enumerate(case.params)}
    system = list(zip(y, case.rates(heyoka, heyoka.time, y, params), strict=True))
    if lanes == 1:
        return heyoka.taylor_adaptive(system, np.array(case.state, float), tol=tol, fast_math=True)
    return heyoka.taylor_adaptive_batch(system, np.ones((len(y), lanes)), tol=tol, fast_math=True)


def by_heyoka(name, end, params, tol):
    """One problem, or a batch at twice heyoka's recommended vector length, which is its best here."""
    values = np.array([params[key] for key in (TUNED | UNTUNED)[name].params])
    state = np.array((TUNED | UNTUNED)[name].state, float)
    if values.ndim == 1:
        integrator = _heyoka(name, tol, 1)
        integrator.time, integrator.state[:], integrator.pars[:] = 0.0, state, values
        integrator.propagate_until(end)
        return integrator.state[0]
    lanes = 2 * heyoka.recommended_simd_size()
    integrator = _heyoka(name, tol, lanes)
    finals = []
    for block in np.split(values, values.shape[1] // lanes, axis=1):
        integrator.set_time(0.0)
        integrator.state[:], integrator.pars[:] = state[:, None], block
        integrator.propagate_until(end)
        finals.append(integrator.state[0].copy())
    return np.concatenate(finals)


def loosest(run, inputs, truth, first=1e-3):
    """The loosest tolerance from `first` on at which `run` meets the goal for all `inputs`, or None."""
    for tol in TOLERANCES[np.argmax(1.01 * first >= TOLERANCES) :]:
        values = np.ravel([run(each, tol) for each in inputs])
        if abs(values - truth).max() <= GOAL * abs(truth).max():
            return tol
    return None


def seconds(run, inputs, tol):
    if tol is None:
        return math.inf
    return best(lambda: [jax.block_until_ready(run(each, tol)) for each in inputs], SECONDS) / len(inputs)


def compared(name):
    """Seconds: ours, Diffrax's and heyoka's alone and in a batch; two for the gradient; two for a long run."""
    case = (TUNED | UNTUNED)[name]
    end = float(case.end)
    random = np.random.default_rng(0)
    batch = {key: value * random.uniform(0.9, 1.1, BATCH) for key, value in case.params.items()}
    singles = [{key: values[index] for key, values in batch.items()} for index in range(SINGLES)]
    truth = by_heyoka(name, end, batch, 1e-16)
    methods = [functools.partial(ours, case, end)]
    methods += [functools.partial(by_diffrax, solver, case, end) for solver in (diffrax.Dopri8(), diffrax.Tsit5())]
    firsts = (1e-3, 1e-7, 1e-8)  # No search by Diffrax has ended sooner.

    def of_heyoka(end, inputs, truth):
        run = functools.partial(by_heyoka, name, end)
        return seconds(run, inputs, loosest(run, inputs, truth, 1e-6))

    def of_jax(functions, inputs, truth):
        inputs = jax.device_put(inputs)
        runs = [jax.jit(function) for function in functions]
        tols = [loosest(run, inputs, truth, first) for run, first in zip(runs, firsts, strict=False)]
        return [seconds(run, inputs, jax.device_put(tol)) for run, tol in zip(runs, tols, strict=True)], tols

    alone, _ = of_jax(methods, singles, truth[:SINGLES])
    batched = [jax.vmap(method, (0, None)) for method in methods]
    together, tols = of_jax(batched, [batch], truth)
    gradients = []
    for index in (0, 1 + np.argmin(together[1:])):  # With the tolerances of the values.
        gradient = jax.jit(jax.grad(lambda params, tol, index=index: batched[index](params, tol).sum()))
        gradients.append(seconds(gradient, jax.device_put([batch]), tols[index]))

    far = LONGER * end
    far_truth = np.array([by_heyoka(name, far, each, 1e-16) for each in singles])
    (long,), _ = of_jax([functools.partial(ours, case, far)], singles, far_truth)
    return (
        *(alone[0], min(alone[1:]), of_heyoka(end, singles, truth[:SINGLES])),
        *(together[0], min(together[1:]), of_heyoka(end, [batch], truth)),
        *gradients,
        *(long, of_heyoka(far, singles, far_truth)),
    )


def network():
    """The gradient of a loss by the 4,417 weights of a network inside an oscillator, for one start and for 64."""
    random = np.random.default_rng(0)
    sizes = {"W0": (2, 64), "b0": (64,), "W1": (64, 64), "b1": (64,), "W2": (64,), "b2": ()}
    weights = {
        name: jnp.array(random.normal(size=shape) / np.sqrt(64 if name != "W0" else 2)) for name, shape in sizes.items()
    }
    times = np.linspace(1, 10, 10)

    def force(p, y, v):
        return jnp.tanh(jnp.tanh(jnp.stack([y, v]) @ p["W0"] + p["b0"]) @ p["W1"] + p["b1"]) @ p["W2"] + p["b2"] - y

    def equation(y, t, p):
        return oscjax.d(y, "t", "t")(t) - force(p, y(t), oscjax.d(y, "t")(t))

    def by_ours(p, a, tol):
        problem = oscjax.Problem(equation, "y(0) = a; y'(0) = 0", {"t": (0, 10)}, p | {"a": a})
        return solvers.solve_ode(problem, tol=tol, guess=None, throw=True, windows=None)(times)

    def by_peer(p, a, tol):
        term = diffrax.ODETerm(lambda t, y, p: jnp.stack([y[1], force(p, *y)]))
        options = {"stepsize_controller": diffrax.PIDController(tol, tol), "saveat": diffrax.SaveAt(ts=times)}
        return diffrax.diffeqsolve(term, diffrax.Dopri8(), 0.0, 10.0, None, jnp.stack([a, 0.0]), p, **options).ys[:, 0]

    def gradient(method, starts):
        def loss(p, tol):
            return jnp.sum(jax.vmap(method, (None, 0, None))(p, starts, tol) ** 2)

        return jax.jit(lambda p, tol: jax.flatten_util.ravel_pytree(jax.grad(loss)(p, tol))[0])

    rows = []
    for starts in (np.ones(1), np.linspace(0.5, 1.5, 64)):
        runs = [gradient(method, starts) for method in (by_ours, by_peer)]
        compiling = [timed(functools.partial(run, weights, TOLERANCES[0]))[0] for run in runs]
        truth = np.asarray(runs[1](weights, TOLERANCES[19]))
        times_taken = [1e3 * seconds(run, [weights], loosest(run, [weights], truth)) for run in runs]
        rows.append((len(starts), *times_taken, *compiling))
    table("A network", ("Starts", "oscjax (ms)", "Diffrax (ms)", "First call (s)", "Diffrax's (s)"), rows)


def main():
    jax.config.update("jax_enable_x64", True)
    names = [name for name in sys.argv[1:] or UNTUNED if name != "network"]
    if names:
        times = 1e3 * np.array([compared(name) for name in names])
        rows = [(name, *row) for name, row in zip(names, times.tolist(), strict=True)]
        rows.append(("geometric mean", *np.exp(np.log(times).mean(axis=0)).tolist()))
        header = (
            "Case",
            "One",
            "Diffrax",
            "heyoka",
            "512",
            "Diffrax",
            "heyoka",
            "Gradient",
            "Diffrax",
            "Long",
            "heyoka",
        )
        table("Milliseconds at equal error", header, rows)
    if "network" in sys.argv or not sys.argv[1:]:
        network()


if __name__ == "__main__":
    main()
