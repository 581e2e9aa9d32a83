"""The contest of small networks by their evidence, and the last fit of the winners to all samples."""

from typing import TypeAlias

import numpy as np

from oscjax.approximation import evidence
from oscjax.approximation.network import Network
from oscjax.approximation.samples import Samples, moments_of
from oscjax.approximation.scaling import Scaling
from oscjax.approximation.sine_layer import SineFit, fit_output_layer
from oscjax.approximation.sine_search import best_sine_fit, is_exact
from oscjax.approximation.task import Task
from oscjax.networks.mlp import MLP

Candidate: TypeAlias = SineFit | evidence.BayesianFit

# A step of Levenberg-Marquardt costs the samples times the square of the weights. These limits keep it to milliseconds.
MAX_SEARCHED_SAMPLES = 4096
MAX_FINAL_VALUES = 32768  # Samples times outputs, in the last fit.
MAX_INPUTS = 64  # With more, only the layer of sines competes.
MAX_OUTPUTS = 8  # With more, they share one layer of sines.

_WIDTHS = ((128, (10, 6)), (1024, (12, 10)), (np.inf, (18, 12)))  # Up to so many samples, these hidden layers.
_NARROW_UNITS = 3  # In each layer of a last candidate, which finds a single step or ridge in noise.
_FEW_SAMPLES = 256  # With several inputs, so few leave more local minima, and get twice the starts.


def small_widths(samples: int) -> tuple[int, int]:
    """The hidden layers of a small network for so many samples."""
    return next(widths for max_samples, widths in _WIDTHS if samples <= max_samples)


def is_wide(task: Task) -> bool:
    """Whether there are too many inputs or outputs for small networks."""
    return len(task.inputs) > MAX_INPUTS or len(task.names) > MAX_OUTPUTS


def best_small_networks(scaling: Scaling, starts: int, seed: int) -> Network:
    """For each output, the best of a layer of fixed sines and of small sine and tanh networks."""
    samples = scaling.scaled(scaling.task.train[:MAX_SEARCHED_SAMPLES])
    random = np.random.default_rng(seed)
    if samples.outputs > MAX_OUTPUTS:
        return finished(scaling, (), [_shared_sine_layer(samples, random)])

    if samples.inputs > MAX_INPUTS:
        starts = 0
    elif samples.inputs > 1 and len(samples) <= _FEW_SAMPLES:
        starts *= 2
    widths = small_widths(len(samples))
    networks = (MLP(widths, activation="sine"), MLP(widths, activation="tanh"))
    winners = [_contest(networks, Samples(samples.x, y[:, None]), starts, random) for y in samples.y.T]
    return finished(scaling, networks, winners)


def finished(scaling: Scaling, compiled_together: tuple[MLP, ...], fits: list[Candidate]) -> Network:
    """The result of `fits`, measured on the test samples and carried on to the samples that they have not seen."""
    task = scaling.task

    def carried_on(samples: Samples) -> Network:
        scaled = scaling.scaled(samples)
        targets = np.split(scaled.y, len(fits), axis=1)
        refits = [_refit(compiled_together, fit, Samples(scaled.x, y)) for fit, y in zip(fits, targets, strict=True)]
        return _result(scaling, refits)

    if len(task.train) > MAX_SEARCHED_SAMPLES:
        return carried_on(task.train).checked(task)
    if task.held_out:
        return carried_on(task.train_and_test()).checked(task, earlier=_result(scaling, fits))
    return _result(scaling, fits).checked(task)


def final_samples(outputs: int) -> int:
    """The most samples that Levenberg-Marquardt is given, for a network with so many outputs."""
    return max(MAX_FINAL_VALUES // outputs, MAX_SEARCHED_SAMPLES)


def _contest(networks: tuple[MLP, MLP], samples: Samples, starts: int, random: np.random.Generator) -> Candidate:
    """The fit with the best evidence for one output. The layer of sines tells the others which inputs matter."""
    sines = best_sine_fit(samples, random)
    relevance = np.sqrt(sines.layer.scales / sines.layer.scales.mean())
    sine_network, tanh_network = networks
    entrants = [(sine_network, None), (tanh_network, None), (tanh_network, _NARROW_UNITS)]
    best: Candidate = sines
    for network, active_units in starts * entrants:
        if is_exact(best.noise_variance):
            break
        start = evidence.random_start(networks, network, samples, random, relevance, active_units)
        fit = evidence.maximise_evidence(networks, start, samples, evidence.DEFAULT_ROUNDS, best.score)
        if fit.score < best.score:
            best = fit
    return best


def _shared_sine_layer(samples: Samples, random: np.random.Generator) -> SineFit:
    """One layer for all outputs, which is chosen for a random mixture of them."""
    mixture = samples.y @ random.normal(size=(samples.outputs, 1))
    chosen = best_sine_fit(Samples(samples.x, mixture / moments_of(mixture).spread), random)
    return fit_output_layer(chosen.layer, samples, chosen.noise_variance)


def _refit(compiled_together: tuple[MLP, ...], fit: Candidate, samples: Samples) -> Candidate:
    if isinstance(fit, SineFit):
        return fit_output_layer(fit.layer, samples, fit.noise_variance)
    return evidence.refit(compiled_together, fit, samples[: final_samples(samples.outputs)])


def _result(scaling: Scaling, fits: list[Candidate]) -> Network:
    all_linear = all(isinstance(fit, SineFit) for fit in fits)
    optimizer = "linear least squares" if all_linear else "Levenberg-Marquardt"
    return scaling.result([fit.network for fit in fits], [fit.weights for fit in fits], optimizer)
