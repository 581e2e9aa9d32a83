"""Fit a noisy cosine by curve_fit, TPE, the HOBIT hybrid and oscjax.fit (Martínez-Barbosa and Celis-Gil's study).

    oscjax sine_fit

Fits y = a0 + a1 cos(ωx + φ) to the published setting, with its held-out MSE, and then to many draws of ω and φ.
curve_fit stops at a wrong ω, the searches come near, and oscjax.fit reaches the Cramér-Rao bound.
TPE and HOBIT need Optuna: pip install "oscjax[tpe]".
"""

import dataclasses
import functools
import importlib.util
import time
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Range, setting

X = np.linspace(-5, 5, 100)
PARAMETERS = ("a0", "a1", "omega", "phase")
TRUTH = (10.0, 5.0, 3.0, 2.0)
GUESS = (1.0, 1.0, 2.0, 1.0)  # The published start for curve_fit.
_OMEGA = PARAMETERS.index("omega")
_TRAINING_SAMPLES = 80  # The published split.
_MAX_RIGHT_ERROR = np.pi / np.ptp(X)  # The right frequency is within half a Fourier bin.
_SEARCHES = {"tpe", "hobit"}  # They need Optuna, and take seconds for each fit.
_FAILURE_IN_BOUNDS = 1e4  # Where the figure puts a fit that failed: beyond every error.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    methods: tuple[str, ...] | None = setting(
        None, "Of lm, trf, dogbox, tpe, hobit and oscjax. Default: all installed."
    )
    form: Literal["cosine", "sine"] = setting("cosine", "The function that is sampled and fitted.")
    omega_range: Range = setting(Range(0, 10), "Where the bounded methods look for ω. oscjax.fit is not told.")
    phase_range: Range | None = setting(None, "Where they look for φ. Default: -pi:pi, or 0:2*pi for a sine.")
    trials: int = setting(500, "The trials of TPE and HOBIT.")
    noise: float = setting(1.5, "The standard deviation of the noise.")
    draws: int = setting(300, "The draws with ω from 1 to 10 and any φ.")
    search_draws: int = setting(3, "How many of them TPE and HOBIT fit, at seconds for each.")
    seed: int = setting(0, "The seed of the noise, the split and the searches.")

    def __post_init__(self) -> None:
        unknown = set(self.methods or ()) - set(METHODS)
        if unknown:
            raise ValueError(f"There is no method {unknown.pop()!r}. The choices are {', '.join(METHODS)}.")
        if min(self.trials, self.draws, self.search_draws) < 1 or not 0 < self.noise < np.inf or self.seed < 0:
            raise ValueError("--trials, --draws, --search_draws and --noise must be positive, and --seed not negative.")
        if not all(-np.inf < low < high < np.inf for low, high in self.box):
            raise ValueError("--omega_range and --phase_range must be finite, and run from low to high.")

    @property
    def box(self) -> np.ndarray:
        """`[4, 2]`: the bounds of a0, a1, ω and φ."""
        phases = self.phase_range or ((0, 2 * np.pi) if self.form == "sine" else (-np.pi, np.pi))
        return np.array([(0, 20), (0, 10), self.omega_range, phases], float)

    def curve(self, x: Any, a0: Any, a1: Any, omega: Any, phase: Any) -> Any:
        wave = np.sin if self.form == "sine" else np.cos
        return a0 + a1 * wave(omega * x + phase)


def local(method: str, settings: Settings, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """SciPy's least squares from the published guess."""
    from scipy.optimize import curve_fit

    bounds = (-np.inf, np.inf) if method == "lm" else settings.box.T
    with warnings.catch_warnings(action="ignore"):
        try:
            return curve_fit(settings.curve, x, y, np.clip(GUESS, *bounds), bounds=bounds, method=method)[0]
        except RuntimeError:  # It ran out of steps.
            return np.full(4, np.nan)


def _search(settings: Settings, loss: Callable[..., float], box: np.ndarray) -> list[float]:
    """The best point in a box that the tree-structured Parzen estimator (Bergstra et al., 2011) finds."""
    import optuna

    def objective(trial: optuna.Trial) -> float:
        return loss(*(trial.suggest_float(str(axis), low, high) for axis, (low, high) in enumerate(box)))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=settings.seed))
    study.optimize(objective, settings.trials)
    return [study.best_params[str(axis)] for axis in range(len(box))]


def _mean_squared_error(settings: Settings, x: np.ndarray, y: np.ndarray, *parameters: float) -> float:
    return float(np.mean((settings.curve(x, *parameters) - y) ** 2))


def tpe(settings: Settings, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """TPE over all four parameters."""
    return np.array(_search(settings, functools.partial(_mean_squared_error, settings, x, y), settings.box))


def hobit(settings: Settings, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """TPE over ω and φ, with a0 the mean and a1 half the range; then linear regression for a0 and a1."""
    loss = functools.partial(_mean_squared_error, settings, x, y, y.mean(), np.ptp(y) / 2)
    omega, phase = _search(settings, loss, settings.box[_OMEGA:])
    a0, a1 = np.polynomial.polynomial.polyfit(settings.curve(x, 0, 1, omega, phase), y, 1)
    return np.array([a0, a1, omega, phase])


def ours(settings: Settings, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`oscjax.fit` of the same four parameters, for one signal or a batch."""
    ring = oscjax.fit(x, y, modes=1, damped=False, trend=0, throw=False)
    phase = (ring.sine_phase % (2 * np.pi) if settings.form == "sine" else ring.phase)[..., 0]
    return np.stack([ring.offset, ring.amplitude[..., 0], ring.omega[..., 0], phase], axis=-1)


METHODS: dict[str, Callable[..., np.ndarray]] = {
    **{name: functools.partial(local, name) for name in ("lm", "trf", "dogbox")},
    "tpe": tpe,
    "hobit": hobit,
    "oscjax": ours,
}


class Draws(NamedTuple):
    """For each draw: ω, the Cramér-Rao bound on its standard error, and the samples at `X`."""

    omega: np.ndarray
    bound: np.ndarray
    y: np.ndarray


def drawn(settings: Settings, random: np.random.Generator) -> Draws:
    """Signals with ω from 1 to 10 and any φ."""
    a0, a1, _, _ = TRUTH
    omega, phase = random.uniform((1, -np.pi), (10, np.pi), (settings.draws, 2)).T[..., None]
    wave = settings.curve(X, 0, 1, omega, phase)
    by_phase = settings.curve(X, 0, a1, omega, phase + np.pi / 2)
    jacobian = np.stack([np.ones_like(wave), wave, X * by_phase, by_phase], axis=-1)
    bound = settings.noise * np.sqrt(np.linalg.inv(jacobian.mT @ jacobian)[:, _OMEGA, _OMEGA])
    return Draws(omega[:, 0], bound, a0 + a1 * wave + settings.noise * random.normal(size=wave.shape))


class Study(NamedTuple):
    """The published setting's samples and its held-out ones. For each method: its row of the table, and its errors."""

    y: np.ndarray
    held_out: np.ndarray
    rows: dict[str, dict[str, float]]
    errors: dict[str, np.ndarray]  # Of ω in each draw, in units of its bound.


def run(settings: Settings) -> Study:
    has_optuna = importlib.util.find_spec("optuna") is not None
    installed = [name for name in METHODS if has_optuna or name not in _SEARCHES]
    if set(settings.methods or ()) - set(installed):
        raise ValueError('tpe and hobit need Optuna: pip install "oscjax[tpe]", or leave them out of --methods.')
    random = np.random.default_rng(settings.seed)
    y = settings.curve(X, *TRUTH) + settings.noise * random.normal(size=len(X))
    training, held_out = np.split(random.permutation(len(X)), [_TRAINING_SAMPLES])
    draws = drawn(settings, random)

    rows = {}
    errors = {}
    for name in settings.methods or installed:
        found, seconds = _timed_fit(name, settings, X[training], y[training])
        omega = _omega_of_draws(name, settings, draws)
        omega_errors = omega - draws.omega[: len(omega)]
        is_right = abs(omega_errors) < _MAX_RIGHT_ERROR
        errors[name] = omega_errors / draws.bound[: len(omega)]
        rows[name] = dict(zip(PARAMETERS, found.tolist(), strict=True)) | {
            "test_mse": _mean_squared_error(settings, X[held_out], y[held_out], *found),
            "seconds": seconds,
            "draws": len(omega),
            "right": is_right.mean(),
            "rms_over_bound": np.sqrt(np.mean(errors[name][is_right] ** 2)) if is_right.any() else np.nan,
        }
    return Study(y, held_out, rows, errors)


def _timed_fit(name: str, settings: Settings, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """A method's parameters, and its seconds."""
    if name not in _SEARCHES:
        METHODS[name](settings, x, y)  # Imports and compilation are not timed.
    start = time.perf_counter()
    found = METHODS[name](settings, x, y)
    return found, time.perf_counter() - start


def _omega_of_draws(name: str, settings: Settings, draws: Draws) -> np.ndarray:
    """A method's ω for each draw. The searches fit only the first few."""
    if name == "oscjax":
        found = ours(settings, X, draws.y)
    else:
        signals = draws.y[: settings.search_draws] if name in _SEARCHES else draws.y
        found = np.array([METHODS[name](settings, X, y) for y in signals])
    return abs(found[:, _OMEGA])


def report(settings: Settings, result: Study) -> oscjax.Report:
    columns = list(next(iter(result.rows.values())))
    lines = [f"{'method':<7}" + "".join(f" {column:>8}" for column in columns)]
    for name, row in result.rows.items():
        lines.append(f"{name:<7}" + "".join(f" {value:>{max(len(column), 8)}.4g}" for column, value in row.items()))
    lines.append(
        "The truth is {:g}, {:g}, {:g}, {:g}. The last column is over the draws that are right.".format(*TRUTH)
    )
    if not settings.methods and "hobit" not in result.rows:
        lines.append('tpe and hobit were left out: they need pip install "oscjax[tpe]".')
    table = {"method": list(result.rows)} | {key: [row[key] for row in result.rows.values()] for key in columns}
    return oscjax.Report(
        summary="\n".join(lines),
        metrics=result.rows,
        tables={"methods": table},
        figures={"sine_fit": functools.partial(_figure, settings, result)},
    )


def _figure(settings: Settings, result: Study) -> Any:
    page, (curves, errors) = oscjax.figure(1, 2, size=(6, 3.8))
    dense = np.linspace(X[0], X[-1], 500)
    curves.plot(np.delete(X, result.held_out), np.delete(result.y, result.held_out), ".", color="0.4", label="training")
    curves.plot(X[result.held_out], result.y[result.held_out], "x", color="k", label="held out")
    for name, row in result.rows.items():
        curves.plot(dense, settings.curve(dense, *(row[key] for key in PARAMETERS)), lw=1.2, label=name)
        sizes = np.sort(np.nan_to_num(abs(result.errors[name]), nan=_FAILURE_IN_BOUNDS))
        errors.step(np.r_[sizes[0], sizes], np.linspace(0, 1, len(sizes) + 1), where="post")
    curves.set(xlabel="x", ylabel="y", title="The published setting")
    errors.set(xscale="log", xlim=(0.01, None), xlabel="error of ω / Cramér-Rao bound", ylabel="share of draws below")
    errors.set_title("Many draws")
    page.legend(loc="outside lower center", ncols=8, frameon=False)
    return page
