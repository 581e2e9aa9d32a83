"""python -m benchmarks.pinn_steps [LIBRARY CASE]: the time of one Adam step of the same recipe in three libraries.

Each trains a tanh network of four hidden layers of 32 on the same number of fixed points, in float32, with the
conditions built into the trial solution, so that the loss is the equation alone. A step's time is the difference
between a long and a short training, so that compilation and start-up cancel.
"""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import fresh, table

WIDTHS, POINTS, RATE = (32, 32, 32, 32), 1024, 1e-3
SHORT, LONG = 100, 600
CASES = {  # The equation, the conditions and the trial solution, on x from -1 to 1 and t from 0 to 1.
    "burgers": (
        "u_t + u*u_x = 0.01/pi*u_xx",
        "u(x,0) = -sin(pi*x); u(-1,t) = 0; u(1,t) = 0",
        "-sin(pi*x) + t*(1 - x^2)*N",
    ),
    "fourth_order": (
        "u_t + u*u_x + u_xx/100 + u_xxxx/10000 = 0",
        "u(x,0) = -sin(pi*x); u(-1,t) = 0; u(1,t) = 0; u_x(-1,t) = pi; u_x(1,t) = pi",
        "-sin(pi*x) + t*(1 - x^2)^2*N",
    ),
}


def trial(case, x, t, network):
    return -jnp.sin(jnp.pi * x) + t * (1 - x**2) ** (1 if case == "burgers" else 2) * network


def residual(case, u, x, t):
    """By nested forward mode, which is the fastest way that the peers have."""

    def along_x(function):
        return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]

    value, rate = jax.jvp(lambda t: u(x, t), (t,), (jnp.ones_like(t),))
    first = along_x(lambda x: u(x, t))
    second = along_x(first)
    if case == "burgers":
        return rate + value * first(x) - 0.01 / jnp.pi * second(x)
    return rate + value * first(x) + second(x) / 100 + along_x(along_x(second))(x) / 10000


def ours(case):
    import oscjax

    equation, conditions, formula = CASES[case]
    problem = oscjax.Problem(equation, conditions, {"x": (-1, 1), "t": (0, 1)})
    loss = oscjax.pinn.loss(problem, oscjax.MLP(WIDTHS), trial=formula, points=POINTS)
    weights = loss.init(0)
    return lambda steps: oscjax.train(
        loss, weights, epochs=steps, optimizer=oscjax.optimizer_named("adam", steps, RATE)
    )


def with_jinns(case):
    import equinox as eqx
    import jinns
    import optax

    class Equation(jinns.loss.PDEStatio):
        def equation(self, z, network, params):
            return residual(case, lambda x, t: trial(case, x, t, network(jnp.stack([x, t]), params)[0]), *z)[None]

    key = jax.random.PRNGKey(0)
    hidden = [
        part for sizes in zip((2, *WIDTHS), WIDTHS, strict=False) for part in ((eqx.nn.Linear, *sizes), (jnp.tanh,))
    ]
    network, weights = jinns.nn.PINN_MLP.create(
        key=key, eq_type="PDEStatio", eqx_list=(*hidden, (eqx.nn.Linear, WIDTHS[-1], 1))
    )
    params = jinns.parameters.Params(nn_params=weights, eq_params={})
    data = jinns.data.CubicMeshPDEStatio(
        key=key, n=POINTS, dim=2, min_pts=(-1.0, 0.0), max_pts=(1.0, 1.0), method="uniform"
    )
    weight = jinns.loss.LossWeightsPDEStatio(dyn_loss=1.0)
    loss = jinns.loss.LossPDEStatio(u=network, dynamic_loss=Equation(), params=params, loss_weights=weight)
    adam = optax.adam(RATE)
    return lambda steps: jinns.solve(
        n_iter=steps, init_params=params, data=data, loss=loss, optimizer=adam, verbose=False
    )[0]


def with_deepxde(case):
    import deepxde

    def equation(z, outputs):
        function = outputs[1]
        return jax.vmap(lambda z: residual(case, lambda x, t: function(jnp.stack([x, t]))[0], *z))(z)[:, None]

    def transform(z, outputs):
        return trial(case, z[..., :1], z[..., 1:], outputs)

    data = deepxde.data.PDE(deepxde.geometry.Rectangle([-1, 0], [1, 1]), equation, [], POINTS)
    network = deepxde.nn.FNN([2, *WIDTHS, 1], "tanh", "Glorot normal")
    network.apply_output_transform(transform)
    model = deepxde.Model(data, network)
    model.compile("adam", lr=RATE, verbose=0)

    def train(steps):
        model.train(iterations=steps, display_every=10**9, verbose=0)
        return model.net.params

    return train


LIBRARIES = {"oscjax": ours, "jinns": with_jinns, "DeepXDE": with_deepxde}


def one(library, case):
    """Prints the microseconds of a step, and the seconds of a first short training."""
    train = LIBRARIES[library](case)

    def seconds(steps):
        start = time.perf_counter()
        jax.block_until_ready(train(steps))
        return time.perf_counter() - start

    first = seconds(SHORT)
    seconds(LONG)
    step = min(seconds(LONG) - seconds(SHORT) for _ in range(2)) / (LONG - SHORT)
    print(json.dumps({"step": 1e6 * step, "first": first}))


def main():
    rows = []
    for case in CASES:
        found = {
            name: fresh("-m", "benchmarks.pinn_steps", name, case, env={"DDE_BACKEND": "jax"})[2] for name in LIBRARIES
        }
        fastest_peer = min(found[name]["step"] for name in ("jinns", "DeepXDE"))
        cells = [f"{each['step']:.0f} ({each['first']:.1f})" for each in found.values()]
        rows.append([case, *cells, np.float64(fastest_peer / found["oscjax"]["step"])])
    table("Microseconds for a step (seconds for the first 100, with compilation)", ["Case", *LIBRARIES, "Ratio"], rows)


if __name__ == "__main__":
    one(*sys.argv[1:]) if sys.argv[1:] else main()
