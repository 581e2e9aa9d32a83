"""The Duffing family: training, and scattered queries beside `solve`, Diffrax and plain RK4 at the same accuracy.

With the argument `solve`, it times only that beside the default surrogate.
"""

import bisect
import functools
import sys

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import oscjax
from benchmarks.timing import best, table, timed

RANGES = {"t": (0, 20), "c": (0.1, 0.5), "b": (0, 1), "y0": (-1, 1)}
QUERIES = 20_000
BATCHES = (250, 2000, QUERIES)


def rates(state, c, b):
    y, v = state
    return v, -c * v - y - b * y**3


def tsit5(steps, t, c, b, y0):
    """Even steps, or with `steps` below 1, adaptive ones to that tolerance."""
    control = diffrax.PIDController(rtol=steps, atol=steps) if steps < 1 else diffrax.ConstantStepSize()
    term = diffrax.ODETerm(lambda _, state, args: tuple(t * rate for rate in rates(state, c, b)))
    first, state = 0.1 if steps < 1 else 1 / steps, (y0, 0 * y0)
    options = {"stepsize_controller": control, "adjoint": diffrax.ForwardMode(), "throw": False}
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, first, state, **options).ys[0][0]


def rk4(steps, t, c, b, y0):
    h = t / steps

    def step(_, state):
        slopes = [rates(state, c, b)]
        for fraction in (0.5, 0.5, 1):
            slopes.append(rates([x + fraction * h * k for x, k in zip(state, slopes[-1], strict=True)], c, b))
        return tuple(x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4) for x, k1, k2, k3, k4 in zip(state, *slopes, strict=True))

    return jax.lax.fori_loop(0, steps, step, (y0, 0 * y0))[0]


def solved(tol, t, c, b, y0):
    """`solve`, which needs float64, with each query's time scaled to 1."""
    params = {"T": t, "c": c, "b": b, "y0": y0}
    equation = "y'' + T*c*y' + T^2*(y + b*y^3) = 0"
    return oscjax.solve(equation, "y(0) = y0; y'(0) = 0", {"t": (0, 1)}, params, tol=tol)(1.0)


def by_solve(tol, points, truth):
    """Its error and its time."""
    with jax.enable_x64(True):
        query = functools.partial(batched(jax.vmap(functools.partial(solved, tol)), QUERIES), np.asarray(points, float))
        return rms(query(), truth), best(query)


def batched(function, size):
    """`function` of columns, compiled to take `size` rows at a time."""
    return jax.jit(lambda points: jax.lax.map(lambda part: function(*part.T), points.reshape(-1, size, 4)).ravel())


def rms(values, truth):
    return float(np.sqrt(np.mean((np.asarray(values, float) - truth) ** 2)))


def fastest(method, efforts, points, truth, error):
    """The least of the rising `efforts` that reaches `error` in float32, its error, and its best batch size's time."""

    def compiled(effort, size):
        return functools.partial(batched(jax.vmap(functools.partial(method, effort)), size), points)

    effort = efforts[bisect.bisect(efforts, False, key=lambda effort: rms(compiled(effort, 2000)(), truth) <= error)]
    return effort, rms(compiled(effort, 2000)(), truth), min(best(compiled(effort, size)) for size in BATCHES)


def main():
    points = np.random.default_rng(0).uniform(*np.array(list(RANGES.values())).T, (QUERIES, 4)).astype(np.float32)
    with jax.enable_x64(True):
        truth = np.asarray(batched(jax.vmap(functools.partial(tsit5, 1e-11)), 2000)(points.astype(float)))
    points, rows, (axis, *names) = jnp.asarray(points), [], RANGES
    problem = "y'' + c*y' + y + b*y^3 = 0", "y(0) = y0; y'(0) = 0", {axis: RANGES[axis]}, {n: RANGES[n] for n in names}
    by_tol = {tol: by_solve(tol, points, truth) for tol in (1e-3, 1e-8)}
    for name, options in {"defaults": {}, "width=64, windows=8": {"width": 64, "windows": 8}}.items():
        training, family = timed(functools.partial(oscjax.surrogate, *problem, **options))
        query = batched(family, QUERIES)
        error, ours = rms(query(points), truth), best(functools.partial(query, points))
        about = f"{name}; trained in {training:.1f} s; reports {float(family.rms_error):.2g}"
        rows.append(["surrogate, under `jit`", about, error, ours * 1e3, 1.0])
        plain = functools.partial(family, *np.asarray(points).T)
        rows.append(["surrogate, a plain call", "float64", rms(plain(), truth), best(plain) * 1e3, best(plain) / ours])
        for tol, (reached, seconds) in by_tol.items():
            rows.append(["`solve` under `vmap`", f"float64, tol={tol:g}", reached, seconds * 1e3, seconds / ours])
        if "solve" in sys.argv:
            break
        peers = [
            ("Diffrax Tsit5", tsit5, range(16, 64), "{} even steps"),
            ("Diffrax Tsit5", tsit5, error * np.geomspace(8, 1 / 8, 15), "adaptive, tolerance {:.1g}"),
            ("plain RK4", rk4, range(30, 150), "{} even steps"),
        ]
        for peer, method, efforts, label in peers:
            effort, reached, seconds = fastest(method, efforts, points, truth, error)
            rows.append([peer, label.format(effort), reached, seconds * 1e3, seconds / ours])
    table(f"{QUERIES:,} scattered queries", ["method", "setting", "RMS error", "ms", "time over the surrogate's"], rows)


if __name__ == "__main__":
    main()
