"""python -m benchmarks.pde_jinns CASE SECONDS: jinns with its natural gradient, in float64, for a time after compiling.

The conditions are built into each trial solution, so the loss is the equation alone. The last line is JSON.
"""

import json
import os
import sys
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its threads would fight XLA's.

import equinox as eqx
import jax
import jax.numpy as jnp
import jinns
import numpy as np
import optax
from jax.experimental import io_callback
from jax.numpy import pi, sin
from jinns.validation import AbstractValidationModule


def along(f, axis):
    return lambda *z: jax.jvp(f, z, tuple(float(a == axis) * jnp.ones(()) for a in range(2)))[1]


def second(f, axis):
    return along(along(f, axis), axis)


CASES = {  # Box, widths, activation, first layer's scale, points along each axis, ridge, trial solution, residual.
    "lagaris8": (
        ((0, 1), (0, 1)), (16, 12), jnp.sin, 3, 22, 1e-12,
        lambda n, x, y: 2 * y * sin(pi * x) + x * (1 - x) * y * (n(x, y) - n(x, 1.0) - along(n, 1)(x, 1.0)),
        lambda u, x, y: second(u, 0)(x, y) + second(u, 1)(x, y) + u(x, y) * along(u, 1)(x, y)
        - sin(pi * x) * (2 - pi**2 * y**2 + 2 * y**3 * sin(pi * x)),
    ),
    "string": (
        ((0, 1), (0, 1)), (24, 16), jnp.sin, 12, 36, 1e-10,
        lambda n, x, t: sin(pi * x) + 0.5 * sin(5 * pi * x) + 4 * x * (1 - x) * jnp.tanh(8 * t) ** 2 * n(x, t),
        lambda u, x, t: (second(u, 1)(x, t) - 4 * second(u, 0)(x, t)) / 100,
    ),
    "burgers": (
        ((-1, 1), (0, 1)), (16, 16), jnp.tanh, 3, 40, 1e-7,
        lambda n, x, t: -sin(pi * x) + (1 - x**2) * t * n(x, t),
        lambda u, x, t: along(u, 1)(x, t) + u(x, t) * along(u, 0)(x, t) - 0.01 / pi * second(u, 0)(x, t),
    ),
}  # fmt: skip


def train(name, seconds):
    """The trained solution as a function of one point, the seconds before the first step ended, and the steps."""
    box, (first, hidden), activation, scale, count, ridge, trial, residual = CASES[name]
    (low, high), key, ticks, start = np.array(box, float).T, jax.random.PRNGKey(0), [], time.perf_counter()

    def solution(network, params):
        return lambda *z: trial(lambda *z: network(jnp.stack(z), params)[0], *z)

    class Equation(jinns.loss.PDEStatio):
        def equation(self, z, network, params):
            return residual(solution(network, params), *z)[None]

    def late():
        ticks.append(time.perf_counter())
        return np.bool_(ticks[-1] - ticks[0] > seconds)

    class Clock(AbstractValidationModule):
        call_every: int = eqx.field(kw_only=True, default=1)

        def __call__(self, params):
            return self, io_callback(late, jax.ShapeDtypeStruct((), bool)), jnp.zeros(()), False

    linear = eqx.nn.Linear
    network, weights = jinns.nn.PINN_MLP.create(
        key=key,
        eq_type="PDEStatio",
        input_transform=lambda z, params: 2 * (z - low) / (high - low) - 1,
        eqx_list=((linear, 2, first), (activation,), (linear, first, hidden), (activation,), (linear, hidden, 1)),
    )
    weights = eqx.tree_at(lambda net: net.layers[0].weight, weights, replace_fn=lambda matrix: scale * matrix)
    params = jinns.parameters.Params(nn_params=weights, eq_params={})
    data = jinns.data.CubicMeshPDEStatio(
        key=key, n=count**2, dim=2, min_pts=(*low,), max_pts=(*high,), method="uniform"
    )
    if name == "burgers":  # Denser at the front.
        data = eqx.tree_at(lambda data: data.omega, data, data.omega.at[::2, 0].power(3))
    search = optax.scale_by_backtracking_linesearch(30, decrease_factor=0.5, increase_factor=4.0)
    weight = jinns.loss.LossWeightsPDEStatio(dyn_loss=1.0)
    params = jinns.solve(
        n_iter=100_000,
        init_params=params,
        data=data,
        loss=jinns.loss.LossPDEStatio(u=network, dynamic_loss=Equation(), params=params, loss_weights=weight),
        optimizer=jinns.optimizers.vanilla_ngd(gram_reg=ridge, linesearch=search),
        validation=Clock(),
        verbose=False,
    )[0]
    return solution(network, jax.block_until_ready(params)), ticks[0] - start, len(ticks)


def main():
    from benchmarks.pde import errors

    jax.config.update("jax_enable_x64", True)
    function, compiling, steps = train(sys.argv[1], float(sys.argv[2]))
    largest, l2 = errors(sys.argv[1], jax.jit(jnp.vectorize(function)))
    print(json.dumps({"compiling": compiling, "steps": steps, "largest": largest, "l2": l2}))


if __name__ == "__main__":
    main()
