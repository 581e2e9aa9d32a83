"""One small network from many initialisations at once, some of which stall (J. Chen, "Function Approximation").

    oscjax local_minima
    oscjax local_minima --starts=16 --sweep="learning_rate=0.003,0.01,0.03"

Every start learns cos x by full-batch momentum, in one vmapped run. The final losses spread over orders of magnitude.
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import setting

REACH = 10.0  # The samples lie on [-REACH, REACH].
STALLED = 10  # A start has stalled if its loss ends at more than this many times the best.
MAX_FEATURES = 30
MAX_NUMBERS = 2 * 10**8  # Held at once, which keeps the run to a few gigabytes.
MAX_CURVES_DRAWN = 200
POINTS_ON_A_CURVE = 300


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    starts: int = setting(32, "How many initialisations.")
    widths: tuple[int, ...] = setting((16, 8, 4), "The hidden layers' sizes.")
    activation: Literal["relu", "tanh", "logistic", "silu", "sine"] = setting("relu", "The activation.")
    features: int = setting(10, "The standardised powers of x that the network sees.")
    samples: int = setting(128, "Even points on [-10, 10].")
    steps: int = setting(5000, "Steps of full-batch gradient descent with momentum.")
    learning_rate: float = setting(0.02, "Its first rate, which falls by 0.5% every 500 steps.", vmap=True)
    seed: int = setting(0, "For the first weights.", vmap=True)

    def __post_init__(self) -> None:
        if self.starts < 1 or self.samples < 3 or not 1 <= self.features <= MAX_FEATURES:
            raise ValueError(f"--starts must be at least 1, --samples at least 3, and --features 1 to {MAX_FEATURES}.")
        if isinstance(self.learning_rate, float) and self.learning_rate <= 0:
            raise ValueError("--learning_rate must be positive.")
        units = sum(self.widths) + self.features
        if self.starts * (self.steps + units * (self.samples + units)) > MAX_NUMBERS:
            raise ValueError(f"This would hold over {MAX_NUMBERS:,} numbers. Lower --starts, --samples or --steps.")


class Starts(NamedTuple):
    losses: Any  # [starts, steps]
    fits: Any  # [starts, samples]


def run(settings: Settings) -> Starts:
    import jax

    x = np.linspace(-REACH, REACH, settings.samples)
    powers = x[:, None] ** np.arange(1, settings.features + 1)
    features = np.float32((powers - powers.mean(axis=0)) / powers.std(axis=0))
    y = np.cos(x, dtype=np.float32)
    network = oscjax.MLP(settings.widths, activation=settings.activation, initialisation="he")
    optimizer = oscjax.momentum(settings.learning_rate)

    def fit(weights: Any) -> Any:
        return network.apply(weights, features)[:, 0]  # type: ignore[call-overload]

    def loss(weights: Any, _: None) -> Any:
        return ((fit(weights) - y) ** 2).mean()

    def from_start(key: jax.Array) -> Starts:
        weights = network.init(key, features)
        done = oscjax.train(loss, weights, epochs=settings.steps, optimizer=optimizer)
        return Starts(done.train_loss, fit(done.params))

    return jax.jit(jax.vmap(from_start))(jax.random.split(jax.random.key(settings.seed), settings.starts))


def report(settings: Settings, result: Starts) -> oscjax.Report:
    final = np.asarray(result.losses, float)[:, -1]
    finite = final[np.isfinite(final)]
    if not len(finite):
        return oscjax.Report(metrics={"diverged": len(final)}, failure="Every start diverged. Lower --learning_rate.")
    best, median, worst = np.quantile(finite, [0, 0.5, 1])
    stalled = int((finite > STALLED * best).sum())
    diverged = len(final) - len(finite)
    return oscjax.Report(
        summary=f"Final MSE of {len(final)} starts: best {best:.2g}, median {median:.2g}, worst {worst:.2g}. "
        f"{stalled} stalled at over {STALLED} times the best, and {diverged} diverged.",
        metrics={"best_mse": best, "median_mse": median, "worst_mse": worst, "stalled": stalled, "diverged": diverged},
        tables={"starts": {"start": np.arange(len(final)), "final_mse": final}},
        figures={"local_minima": functools.partial(_draw, result, final)},
        history=functools.partial(_history, np.asarray(result.losses)[np.isfinite(final)]),
        objective="best_mse",
    )


def _steps_shown(count: int) -> np.ndarray:
    """Step numbers from 1 to `count`, evenly spaced on a logarithmic axis."""
    return np.unique(np.geomspace(1, count, POINTS_ON_A_CURVE).round().astype(int))


def _history(losses: np.ndarray) -> dict[str, np.ndarray]:
    """The lowest and the median loss of the starts that stayed finite."""
    steps = _steps_shown(losses.shape[1])
    shown = losses[:, steps - 1]
    return {"step": steps, "best_mse": shown.min(axis=0), "median_mse": np.median(shown, axis=0)}


def _draw(result: Starts, final: np.ndarray) -> Any:
    page, (curves, spread, fits) = oscjax.figure(1, 3, size=(4.4, 3.4))
    losses = np.asarray(result.losses)
    x = np.linspace(-REACH, REACH, result.fits.shape[1])
    steps = _steps_shown(losses.shape[1])
    finite = np.flatnonzero(np.isfinite(final))
    curves.loglog(steps, losses[finite[:MAX_CURVES_DRAWN]][:, steps - 1].T, color="0.8", linewidth=0.6)
    fits.plot(x, np.cos(x), color="0.8", linewidth=4, label="cos x")
    extremes = {"best": finite[final[finite].argmin()], "worst": finite[final[finite].argmax()]}
    for name, start in extremes.items():
        curves.loglog(steps, losses[start, steps - 1])
        fits.plot(x, np.asarray(result.fits)[start], label=f"{name}, MSE {final[start]:.1e}")
    spread.hist(np.log10(final[finite]), bins=16, color="0.5")
    curves.set(xlabel="step", ylabel="training MSE")
    spread.set(xlabel="log₁₀ of the final MSE", ylabel="starts")
    fits.set(xlabel="x", ylabel="y", ylim=(-1.9, 1.3))
    fits.legend(fontsize="small", loc="lower center", ncols=3, columnspacing=0.8, handlelength=1, frameon=False)
    return page
