"""The main job: learn the damped oscillator y'' + 2γy' + ω₀²y = 0 from samples, and from the equation alone.

    oscjax
    oscjax oscillator --t=0:5e-4 --omega0=4e4:7e4 --gamma=2e3:8e3 --amplitude=0:5

Writes from_samples.oscjax (inputs t, omega, gamma, phi, amplitude) and from_equation.oscjax (t, omega0, gamma, y0, v0).
With the default ranges, their MSE on fresh draws is below 1e-7 and 1e-8.
"""

import dataclasses
import functools
import math
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Range, setting

EPOCH = 100  # Steps on each fresh draw.
TEST_DRAWS = 100_000
MAX_RADIANS = 5000
_RADIANS_IN_A_WINDOW = 3.3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    t: Range = setting(Range(0, 50), "Times. All the ranges may be in any units that agree.")
    omega0: Range = setting(Range(0.1, 1), "Undamped angular frequencies.")
    gamma: Range = setting(Range(0.01, 0.1), "Decay rates, none above the lowest omega0.")
    phi: Range = setting(Range(0, 1), "Phases at t = 0, in radians.")
    amplitude: Range = setting(Range(0, 1), "Amplitudes at t = 0.")
    widths: tuple[int, ...] = setting((64, 64, 64, 64), "from_samples: the sine layers' sizes.")
    steps: int = setting(18_000, f"from_samples: training steps, a multiple of {EPOCH}.")
    batch_size: int = setting(512, "from_samples: fresh samples in each step.")
    optimizer: Literal["soap", "adam"] = setting("soap", "from_samples: the optimiser.")
    learning_rate: float = setting(5e-3, "from_samples: the optimiser's highest rate.", vmap=True)
    units: int = setting(128, "from_equation: the units in each window's network.")
    seed: int = setting(0, "For the weights and the draws.", vmap=True)

    def __post_init__(self) -> None:
        oscjax.oscillators.require_underdamped(self.omega0, self.gamma)
        if self.t[0] == self.t[1] or not any(self.amplitude):
            raise ValueError("There is nothing to learn unless --t has a length and --amplitude is not zero.")
        if self.radians > MAX_RADIANS:
            raise ValueError(
                f"omega0 * t reaches {self.radians:.3g} radians, and the limit is {MAX_RADIANS}. "
                "Check that --t and --omega0 have the same unit of time."
            )
        if not 1e-100 < self.peak < 1e100:
            raise ValueError("amplitude * exp(-gamma * t) must reach a size between 1e-100 and 1e100.")
        if self.steps < EPOCH or self.steps % EPOCH or not 1 <= self.batch_size <= 1 << 16:
            raise ValueError(f"--steps must be a positive multiple of {EPOCH}, and --batch_size from 1 to 65536.")
        if not 64 <= self.units <= 1024:
            raise ValueError("--units must be from 64 to 1024.")
        if isinstance(self.learning_rate, float) and self.learning_rate <= 0:
            raise ValueError("--learning_rate must be positive.")

    @property
    def ranges(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("t", "omega0", "gamma", "phi", "amplitude")}

    @property
    def span(self) -> tuple[float, float]:
        """The times, widened to reach the initial conditions."""
        return min(self.t[0], 0), max(self.t[1], 0)

    @property
    def radians(self) -> float:
        return self.omega0[1] * (self.span[1] - self.span[0])

    @property
    def peak(self) -> float:
        """A bound on |y|."""
        return max(map(abs, self.amplitude)) * math.exp(min(-np.outer(self.gamma, self.t).min(), 500))


class Learnt(NamedTuple):
    from_samples: Any
    from_equation: Any
    training: Any
    mse: dict[str, Any]


def from_samples(settings: Settings) -> tuple[Any, Any]:
    """A sine network trained on draws of the closed form, and its record of training."""
    import jax
    import jax.numpy as jnp
    import optax

    (t, omega0, gamma, phi, amplitude), latest = settings.ranges.values(), max(map(abs, settings.t))
    omega = np.sqrt(np.square(omega0) - np.square([max(map(abs, gamma)), np.clip(0, *gamma)]))
    ranges = {"t": t, "omega": omega, "gamma": gamma, "phi": phi, "amplitude": amplitude}
    # An input that turns the motion through more radians is stretched further, which lets the sines start out faster.
    radians = np.ptp(list(ranges.values()), axis=1) * [omega0[1], latest, latest, 1, 0]
    weights_key, draws_key, test_key = jax.random.split(oscjax.as_key(settings.seed), 3)
    network = oscjax.MLP(settings.widths, activation="sine", initialisation="phases")
    model = oscjax.Model.of(
        network, ranges, reach=np.maximum(0.45 * np.sqrt(radians), 0.5), scale=settings.peak / 5, seed=weights_key
    )

    def draw(key: jax.Array, count: int = EPOCH * settings.batch_size) -> tuple[jax.Array, jax.Array]:
        drawn = oscjax.oscillators.sample(key, count, **settings.ranges)
        points = jnp.stack([getattr(drawn, name) for name in model.inputs], axis=1)
        return model.scaled(points).astype("float32"), (drawn.y / model.scale)[:, None].astype("float32")

    def loss(weights: Any, batch: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jnp.mean((model.network.apply(weights, batch[0]) - batch[1]) ** 2)

    def rate(step: jax.Array) -> jax.Array:
        return settings.learning_rate * jnp.minimum((step + 1) / EPOCH, 1) * (1 - step / settings.steps) ** 1.5

    training = oscjax.train(
        loss,
        model.weights,
        draw,
        epochs=settings.steps // EPOCH,
        optimizer=(oscjax.soap if settings.optimizer == "soap" else optax.adam)(rate, b2=0.98),
        batch_size=settings.batch_size,
        test=jax.jit(draw, static_argnums=1)(test_key, 2048),
        seed=draws_key,
        name="from_samples",
    )
    return model.replace(weights=training.params), training


def from_equation(settings: Settings) -> Any:
    """A surrogate, trained on the equation's residual, for the y0 and v0 that the amplitudes and phases imply."""
    omega0, gamma, phi, amplitude = np.meshgrid(
        np.linspace(settings.omega0[0], settings.omega0[1], 5),
        np.linspace(settings.gamma[0], settings.gamma[1], 65),
        np.linspace(settings.phi[0], min(settings.phi[1], settings.phi[0] + 2 * np.pi), 257),
        settings.amplitude,
    )
    y0 = amplitude * np.cos(phi)
    v0 = -gamma * y0 - np.sqrt(np.maximum(omega0**2 - gamma**2, 0)) * amplitude * np.sin(phi)
    y0, v0 = (np.array([x.min(), x.max()]) + 0.005 * np.ptp(x) * np.array([-1, 1]) for x in (y0, v0))
    return oscjax.surrogate(
        "y'' + 2*gamma*y' + omega0^2*y = 0",
        "y(0) = y0; y'(0) = v0",
        {"t": settings.span},
        {"omega0": settings.omega0, "gamma": settings.gamma, "y0": y0, "v0": v0},
        width=settings.units,
        windows=max(math.ceil(settings.radians / _RADIANS_IN_A_WINDOW), 2),
        seed=settings.seed,
    )


def mse(settings: Settings, model: Any) -> Any:
    """The mean squared error against the closed form, on draws that no training has seen."""
    import jax

    key = jax.random.fold_in(oscjax.as_key(settings.seed), 1 << 20)
    drawn = jax.jit(functools.partial(oscjax.oscillators.sample, count=TEST_DRAWS, **settings.ranges))(key)
    return ((_predicted(model, drawn) - drawn.y) ** 2).mean()


def _predicted(model: Any, drawn: Any) -> Any:
    return model(*(getattr(drawn, name) for name in model.inputs))


def run(settings: Settings) -> Learnt:
    (network, training), family = from_samples(settings), from_equation(settings)
    errors = {"from_samples": mse(settings, network), "from_equation": mse(settings, family)}
    return Learnt(network, family, training, errors)


def report(settings: Settings, result: Learnt) -> oscjax.Report:
    models = {"from_samples": result.from_samples, "from_equation": result.from_equation}
    lines, metrics = [], dict[str, float]()
    for name, model in models.items():
        error = float(result.mse[name])
        relative = math.sqrt(error) / settings.peak
        metrics |= {f"{name}_mse": error, f"{name}_relative_rms": relative}
        lines.append(f"{name}: MSE {error:.1e} on fresh draws, an RMS error of {relative:.1e} of the largest amplitude")
        lines += [f"  {line.strip()}" for line in model.summary().splitlines()[:2]]
    losses = {
        "step": EPOCH * np.arange(1, settings.steps // EPOCH + 1),
        "train_mse": np.asarray(result.training.train_loss) * result.from_samples.scale**2,
        "test_mse": np.asarray(result.training.test_loss) * result.from_samples.scale**2,
    }
    return oscjax.Report(
        summary="\n".join(lines),
        metrics=metrics,
        tables={"losses": losses},
        figures={
            "oscillators": functools.partial(_draw_motion, settings, models),
            "losses": functools.partial(_draw_losses, losses, np.asarray(result.from_equation.losses)),
        },
        models=models,
        objective="from_samples_mse",
    )


def _draw_motion(settings: Settings, models: dict[str, Any]) -> Any:
    page, panels = oscjax.figure(2, 3, size=(4.2, 2.6), sharex=True, sharey="row")
    t = np.linspace(settings.t[0], settings.t[1], max(500, round(5 * settings.radians)))
    drawn = oscjax.oscillators.sample(oscjax.as_key(3), 3, **settings.ranges)
    for index, (above, below) in enumerate(zip(panels[:3], panels[3:], strict=True)):
        one = SimpleNamespace(**{name: float(column[index]) for name, column in drawn._asdict().items()} | {"t": t})
        exact = np.asarray(oscjax.oscillators.underdamped(t, one.omega, one.gamma, one.phi, one.amplitude))
        above.plot(t, exact, color="0.82", linewidth=5, label="closed form")
        for (name, model), style in zip(models.items(), ("-", "--"), strict=True):
            above.plot(t, values := _predicted(model, one), style, linewidth=1.2, label=name)
            below.semilogy(t, np.maximum(abs(values - exact), 1e-9 * settings.peak), linewidth=0.8)
        above.set_title(f"ω₀={one.omega0:.3g}  γ={one.gamma:.2g}  φ={one.phi:.2g}  A={one.amplitude:.2g}", size=10)
        below.set_xlabel("t")
    panels[0].set_ylabel("y")
    panels[3].set_ylabel("absolute error")
    page.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return page


def _draw_losses(losses: dict[str, np.ndarray], windows: np.ndarray) -> Any:
    page, (left, right) = oscjax.figure(1, 2)
    for name in ("train", "test"):
        left.semilogy(losses["step"], losses[f"{name}_mse"], linewidth=1, label=name)
    left.set(title="from_samples", xlabel="step", ylabel="MSE")
    left.legend(frameon=False)
    right.semilogy(np.where(windows > 0, windows, np.nan).T, ".-", color="C1", linewidth=0.7, alpha=0.6)
    right.set(title="from_equation, a line for each window", xlabel="Gauss-Newton round", ylabel="weighted residual²")
    return page
