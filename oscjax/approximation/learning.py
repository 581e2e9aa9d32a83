"""Chooses the networks and the optimiser, as far as the options leave them open."""

import dataclasses
import itertools
from collections.abc import Sequence

import jax
import numpy as np

from oscjax.approximation import evidence, sines, warps
from oscjax.approximation.layers import Fit
from oscjax.approximation.network import Network, Scaling
from oscjax.approximation.samples import Samples, Task, standard
from oscjax.core.checks import require_choice, whole_number
from oscjax.networks.mlp import MLP

OPTIMIZERS = {"lm": "Levenberg-Marquardt", "lbfgs": "L-BFGS", "adam": "Adam", "soap": "SOAP", "momentum": "momentum"}
MOST_FEATURES, MOST_STEPS, MOST_STARTS = 30, 10**7, 10**4
MOST_ACTIVATIONS = 5 * 10**8  # Numbers that training holds at once.
_SEARCHED_ROWS, _FINAL_ROWS = 4096, 32768
_FEW_INPUTS, _FEW_OUTPUTS, _MOST_SEARCHED_COLUMNS = 64, 8, 1000
_FEW_WEIGHTS, _MOST_LM_WEIGHTS = 600, 5000
_LARGE_WIDTHS = (64, 64, 64)
_ROUNDS = 16
_NARROW = 3  # Units in each layer of a last candidate, which finds a single step or ridge in noise.
_LOSSES_KEPT = 1000
_ROUGH, _MORE_SAMPLES = 1e-3, 32768  # A function is sampled again if its error is above this share of its spread.


@dataclasses.dataclass(frozen=True)
class Options:
    """The settings of `method="mlp"`, which `approximate` describes. None leaves the choice to the method."""

    widths: Sequence[int] | None = None
    activation: str | None = None
    initialisation: str | None = None
    features: int | None = None
    optimizer: str | None = None
    steps: int | None = None
    learning_rate: float | None = None
    starts: int | None = None

    def __post_init__(self) -> None:
        for name, most in (("features", MOST_FEATURES), ("steps", MOST_STEPS), ("starts", MOST_STARTS)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, most))
        if self.widths is not None and np.ndim(self.widths) != 1:
            raise ValueError(f"widths must list the hidden layers' sizes, such as (32, 32), but is {self.widths}.")
        if self.optimizer is not None:
            require_choice("optimizer", self.optimizer, OPTIMIZERS)
        if self.learning_rate is not None and not 0 < self.learning_rate < np.inf:
            raise ValueError(f"learning_rate must be positive, but is {self.learning_rate}.")
        if self.learning_rate is not None and self.optimizer in ("lm", "lbfgs"):
            raise ValueError(f"The optimizer {self.optimizer} has no learning_rate.")


def learn(task: Task, options: Options, seed: int) -> Network:
    """The network that `options` describe, or without any, the best of several."""
    columns = max(len(task.inputs), len(task.names))
    if dataclasses.replace(options, starts=None) != Options() or columns > _MOST_SEARCHED_COLUMNS:
        return _as_told(task, options, seed)
    spread = standard(task.train.y)[1]

    def error(model: Network) -> float:
        return float(np.mean(model.mean_error / spread))

    def searched(task: Task, warp: np.ndarray | None) -> Network:
        return _searched(Scaling.of(task, warps=warp), options.starts or 1, seed)

    best, resampled = searched(task, None), task.resampled
    worst = best.checks[np.abs(best.checks[:, len(task.inputs) :] / spread).max(axis=1).argmax()]
    for warp in warps.for_function(task.domain, worst) if resampled else warps.for_samples(task.train.x):
        if error(best) > sines.EXACT:
            best = min(best, searched(resampled(len(task.train), warp) if resampled else task, warp), key=error)
    if resampled and error(best) > _ROUGH:
        task = resampled(_SEARCHED_ROWS if len(task.inputs) == 1 else _MORE_SAMPLES, best.warps)
        best = min(best, searched(task, best.warps), key=error) if len(task.inputs) == 1 else best
    if error(best) > sines.EXACT and (len(task.train) > _SEARCHED_ROWS or _is_wide(task)):
        wavy = all(network.activation == "sine" for network in best.networks)
        large = Options(optimizer="soap", activation="sine" if wavy else "silu")
        best = min(best, _as_told(task, large, seed, best.warps), key=error)
    return best


def _is_wide(task: Task) -> bool:
    return len(task.inputs) > _FEW_INPUTS or len(task.names) > _FEW_OUTPUTS


def _small_widths(rows: int) -> tuple[int, int]:
    return (10, 6) if rows <= 128 else (12, 10) if rows <= 1024 else (18, 12)


def _searched(scaling: Scaling, starts: int, seed: int) -> Network:
    """For each output, the best by evidence of a layer of fixed sines and of small sine and tanh networks."""
    rows, random = scaling(scaling.task.train[:_SEARCHED_ROWS]), np.random.default_rng(seed)
    networks = tuple(MLP(_small_widths(len(rows)), activation=name) for name in ("sine", "tanh"))
    if rows.y.shape[1] > _FEW_OUTPUTS:  # They share a layer, which is chosen for a random mixture of them.
        mixture = rows.y @ random.normal(size=(rows.y.shape[1], 1))
        shared = sines.search(Samples(rows.x, mixture / standard(mixture)[1]), random)
        return _finished(scaling, networks, [sines.refit(shared, rows)])
    starts *= 2 if rows.x.shape[1] > 1 and len(rows) <= 256 else 1  # Few samples leave more local minima.
    starts *= rows.x.shape[1] <= _FEW_INPUTS
    fits = []
    for y in rows.y.T:
        own = Samples(rows.x, y[:, None])
        best = sines.search(own, random)
        relevance = np.sqrt(best.layer.scales / best.layer.scales.mean())
        for choice, units in [(0, None), (1, None), (1, _NARROW)] * starts:
            if best.noise > sines.EXACT**2:
                first = evidence.start(networks, choice, own, random, relevance, units)
                best = min(best, evidence.anneal(networks, first, own, _ROUNDS, best.score), key=lambda fit: fit.score)
        fits.append(best)
    return _finished(scaling, networks, fits)


def _finished(scaling: Scaling, networks: tuple[MLP, ...], fits: list[Fit]) -> Network:
    """The result of `fits`, measured on the test samples and carried on to those that it has not seen."""
    task = scaling.task

    def carried_on(fits: list[Fit], samples: Samples) -> list[Fit]:
        rows, most = scaling(samples), max(_FINAL_ROWS // fits[0].network.outputs, _SEARCHED_ROWS)
        parts = [Samples(rows.x, y) for y in np.split(rows.y, len(fits), axis=1)]
        return [
            sines.refit(fit, part) if fit.layer else evidence.refit(networks, fit, part[:most])
            for fit, part in zip(fits, parts, strict=True)
        ]

    def result(fits: list[Fit]) -> Network:
        annealed = not all(fit.layer for fit in fits)
        return scaling.result([fit[:2] for fit in fits], OPTIMIZERS["lm"] if annealed else "linear least squares")

    if len(task.train) > _SEARCHED_ROWS:
        return result(carried_on(fits, task.train)).checked(task)
    if task.held_out:
        return result(carried_on(fits, task.everything())).checked(task, earlier=result(fits))
    return result(fits).checked(task)


def _as_told(task: Task, options: Options, seed: int, warp: np.ndarray | None = None) -> Network:
    """One network for all outputs, with whatever `options` leave open chosen by its size."""
    network, optimizer = _planned(task, options)
    features = options.features or 1
    scaling = Scaling.of(task, features, warp, standardise=optimizer != "lm" or features > 1)
    return (_annealed if optimizer == "lm" else _descended)(
        scaling, network, dataclasses.replace(options, optimizer=optimizer), seed
    )


def _planned(task: Task, options: Options) -> tuple[MLP, str]:
    """The network and the optimiser. Refuses a pair that would not fit in memory."""
    rows, outputs, starts = len(task.train), len(task.names), options.starts or 1
    large = options.optimizer not in (None, "lm") or options.learning_rate is not None or _is_wide(task)
    widths = options.widths
    if widths is None:
        widths = _LARGE_WIDTHS if large and options.optimizer != "lm" else _small_widths(rows)
    activation = options.activation or ("silu" if large and options.widths is None else "tanh")
    network = MLP(widths, outputs, activation, options.initialisation or ("he" if activation == "relu" else "lecun"))
    sizes = ((options.features or 1) * len(task.inputs), *network.widths, outputs)
    count = sum((before + 1) * after for before, after in itertools.pairwise(sizes))
    optimizer = options.optimizer or ("soap" if large or count > _FEW_WEIGHTS else "lm")
    if optimizer == "lm":
        held = min(rows * outputs, max(_FINAL_ROWS, _SEARCHED_ROWS * outputs)) * count * 3
    else:
        held = starts * (10 * count + 3 * sum(sizes) * (min(rows, 4096) if optimizer in ("adam", "soap") else rows))
    if held > MOST_ACTIVATIONS or (optimizer == "lm" and count > _MOST_LM_WEIGHTS):
        raise ValueError(
            f"{count:,} weights on {rows:,} samples are too many for {OPTIMIZERS[optimizer]}. "
            "Use optimizer='soap' or 'adam', narrower widths, or fewer starts."
        )
    return network, optimizer


def _annealed(scaling: Scaling, network: MLP, options: Options, seed: int) -> Network:
    """Trains by Levenberg-Marquardt under priors that the evidence sets."""
    rows, random = scaling(scaling.task.train[:_SEARCHED_ROWS]), np.random.default_rng(seed)
    rounds = -(-options.steps // evidence.STEPS_IN_A_ROUND) if options.steps else _ROUNDS
    fits = []
    for key in jax.random.split(jax.random.key(seed), options.starts or 1):
        if options.initialisation or not network.widths:
            first = evidence.start_at(network, jax.device_get(network.init(key, rows.x[0])))
        else:
            first = evidence.start((network,), 0, rows, random)
        fits.append(evidence.anneal((network,), first, rows, rounds))
    return _finished(scaling, (network,), [min(fits, key=lambda fit: fit.score)])


def _descended(scaling: Scaling, network: MLP, options: Options, seed: int) -> Network:
    """Trains by an Optax optimiser. Unless `steps` is given, samples that are set aside decide when to stop."""
    from oscjax.approximation import descent  # It imports Optax, which the default rarely needs.

    rows, watch, optimizer = scaling(scaling.task.train), None, str(options.optimizer)
    if options.steps is None and (kept := min(len(rows) // 10, descent.WATCHED)) >= 3:
        rows, watch = rows[:-kept], rows[-kept:]
    plan = descent.Descent(optimizer, options.steps, options.learning_rate, options.starts or 1)
    weights, losses = descent.descend(network, rows, plan, seed, watch)
    losses = losses[:, np.linspace(0, losses.shape[1] - 1, min(losses.shape[1], _LOSSES_KEPT)).astype(int)]
    model = scaling.result([(network, weights)], OPTIMIZERS[optimizer])
    with np.errstate(over="ignore"):
        return model.replace(losses=losses * np.mean(scaling.outputs[1] ** 2)).checked(scaling.task)
