"""One case of benchmarks.solve by DeepXDE, with the scalings that jinns is given and exact initial values."""

import json
import sys
import time

import numpy as np


def main():
    import deepxde
    import torch

    deepxde.config.set_default_float("float64")
    deepxde.config.set_random_seed(0)
    torch.set_num_threads(1)  # Two are slower for a network this small.
    name, start = sys.argv[1], time.perf_counter()
    prey = name == "predator_prey"  # Its unknowns are log(population / equilibrium); an oscillator's are y and y'/w.
    w = 1.0 if prey else float(name[-2:])
    end, first, frequency = (10.0, np.log([100 / 53, 15 / 50]), 6) if prey else (1.0, np.array([1.0, 0]), 0.4 * w)

    def residuals(t, u):
        a, b = u[:, :1], u[:, 1:]
        rates = (2 - 2 * b.exp(), 1.06 * (a.exp() - 1)) if prey else (w * b, -4 * b - w * a)
        return [(deepxde.grad.jacobian(u, t, i=i) - rate) / w for i, rate in enumerate(rates)]

    data = deepxde.data.PDE(deepxde.geometry.TimeDomain(0, end), residuals, [], 300, train_distribution="uniform")
    net = deepxde.nn.FNN([1, 24, 16, 2], "tanh" if prey else "sin", "Glorot uniform")
    net.apply_feature_transform(lambda t: 2 * frequency * (2 * t / end - 1))
    torch.nn.init.uniform_(net.linears[0].bias, -3, 3)
    net.apply_output_transform(lambda t, u: torch.as_tensor(first) + torch.tanh(w * t) * u)
    model = deepxde.Model(data, net)
    model.compile("adam", lr=3e-3)
    model.train(iterations=3000, display_every=3000)
    deepxde.optimizers.set_LBFGS_options(ftol=0, gtol=0, maxiter=5000)
    model.compile("L-BFGS")
    model.train()
    u = model.predict(np.linspace(0, end, 201)[:, None])
    values = np.exp(u) * [53, 50] if prey else u[:, :1]
    print(json.dumps({"seconds": time.perf_counter() - start, "values": values.tolist()}))


if __name__ == "__main__":
    main()
