"""Multi-layer perceptrons on a scalar and a vector function: a course exercise's recipe beside our default.

    oscjax mlp_regression
    oscjax mlp_regression --sweep="seed=0,1,2,3,4,5,6,7,8,9; activation=logistic,tanh,relu"

The recipe is four tanh layers of 10 on unscaled inputs, trained by 200 steps of L-BFGS. On x² + sin 5x it reaches a
mean error near 4e-2, and `oscjax.approximate` one near 1e-11.
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import setting

FUNCTIONS = {"scalar": ("x^2 + sin(5*x)", ["x"]), "vector": ("x0^3*sin(2*x1)^2; x2^2 + x0", ["x0", "x1", "x2"])}
MAX_SAMPLES = 10**6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    functions: tuple[Literal["scalar", "vector"], ...] = setting(("scalar", "vector"), "scalar, vector or both.")
    samples: int = setting(100, "Training points, drawn uniformly from 0 to pi.")
    tests: int = setting(20, "Test points, drawn between the training points' ends.")
    widths: tuple[int, ...] = setting((10, 10, 10, 10), "The recipe's hidden layers.")
    activation: Literal["logistic", "tanh", "relu"] = setting("tanh", "The recipe's activation.")
    steps: int = setting(200, "The recipe's steps of L-BFGS.")
    noise: float = setting(0.0, "The standard deviation of noise on the training values.", vmap=True)
    seed: int = setting(0, "For the points, the noise and the first weights.", vmap=True)

    def __post_init__(self) -> None:
        if not self.functions:
            raise ValueError("--functions needs at least one value.")
        if not (4 <= self.samples <= MAX_SAMPLES and 1 <= self.tests <= MAX_SAMPLES):
            raise ValueError(f"--samples must be at least 4 and --tests at least 1, and both up to {MAX_SAMPLES:,}.")
        if isinstance(self.noise, float) and self.noise < 0:
            raise ValueError("--noise cannot be negative.")


class Outcome(NamedTuple):
    """The training samples `x` and `y`; the test points, the true values there, and the recipe's. Rows come first."""

    x: Any
    y: Any
    tests: Any
    true: Any
    recipe: Any


def run(settings: Settings) -> dict[str, Outcome]:
    return {name: _learnt(settings, *FUNCTIONS[name]) for name in settings.functions}


def _learnt(settings: Settings, text: str, inputs: list[str]) -> Outcome:
    import jax

    def function(x: jax.Array) -> jax.Array:
        return oscjax.formula(text, inputs)(*x.T).reshape(len(x), -1)

    samples_key, tests_key, noise_key, weights_key = jax.random.split(jax.random.key(settings.seed), 4)
    x = jax.random.uniform(samples_key, (settings.samples, len(inputs)), maxval=np.pi)
    tests = jax.random.uniform(tests_key, (settings.tests, len(inputs)), minval=x.min(0)[None], maxval=x.max(0)[None])
    y = function(x)
    y += settings.noise * jax.random.normal(noise_key, y.shape)
    network = _recipe(settings, weights_key, x, y)
    return Outcome(x, y, tests, function(tests), network(tests))


def _recipe(settings: Settings, key: Any, x: Any, y: Any) -> Any:
    """The exercise's network, trained on the samples, as a function of its inputs."""
    import jax
    import optax

    network = oscjax.MLP(settings.widths, y.shape[1], settings.activation, "glorot")

    def loss(weights: Any, _: None) -> Any:
        return ((network.apply(weights, x) - y) ** 2).mean()

    done = oscjax.train(
        loss, jax.jit(network.init)(key, x), epochs=settings.steps, optimizer=optax.lbfgs(), name="L-BFGS"
    )
    return functools.partial(network.apply, done.params)


def report(settings: Settings, result: dict[str, Outcome]) -> oscjax.Report:
    lines = []
    figures = {}
    metrics: dict[str, float] = {}
    for name, outcome in result.items():
        x, y, tests, true, recipe = map(np.asarray, outcome)
        default = oscjax.approximate((x, y), seed=settings.seed)(tests)  # Here, so that `run` can be vmapped.
        predicted = {"recipe": recipe, "default": default}
        figures[name] = functools.partial(_draw, tests, true, predicted)
        for method, values in predicted.items():
            errors = np.abs(values - true)
            metrics |= {f"{name}_{method}_mean_error": errors.mean(), f"{name}_{method}_max_error": errors.max()}
            lines.append(f"{name} function, {method}: mean test error {errors.mean():.2g}, largest {errors.max():.2g}")
    return oscjax.Report(
        summary="\n".join(lines),
        metrics=metrics,
        figures=figures,
        objective=next(iter(metrics)),
    )


def _draw(x: np.ndarray, true: np.ndarray, predicted: dict[str, np.ndarray]) -> Any:
    """Values and errors at the test points: against x, or with several inputs against the true values."""
    page, axes = oscjax.figure(true.shape[1], 2)
    for output, (values, errors) in enumerate(axes.reshape(-1, 2)):
        has_one_input = x.shape[1] == 1
        along = x[:, 0] if has_one_input else true[:, output]
        label = "x" if has_one_input else f"true output {output}"
        values.plot(along, true[:, output], "o", color="0.8", markersize=9, label="true")
        for method, found in predicted.items():
            values.plot(along, found[:, output], ".", label=method)
            errors.semilogy(along, np.abs(found[:, output] - true[:, output]), ".")
        values.set(xlabel=label, ylabel="value")
        errors.set(xlabel=label, ylabel="error")
        values.legend(fontsize="small")
    return page
