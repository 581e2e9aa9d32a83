"""One network for all outputs, as the user's options prescribe. What they leave open is chosen by the task's size."""

import itertools
import math

import jax
import numpy as np

from oscjax.approximation import descent, evidence
from oscjax.approximation.network import Network
from oscjax.approximation.options import NetworkOptions
from oscjax.approximation.scaling import Scaling
from oscjax.approximation.small_networks import MAX_SEARCHED_SAMPLES, final_samples, finished, is_wide, small_widths
from oscjax.approximation.task import Task
from oscjax.approximation.warps import Warps
from oscjax.core.checks import require_choice
from oscjax.networks.mlp import MLP
from oscjax.optimize.optimizers import METHODS, Method

_SMALL_NETWORK_OPTIMIZER = "lm"
_LARGE_NETWORK_OPTIMIZER = "soap"
_MAX_SMALL_WEIGHTS = 600  # The cost of a Levenberg-Marquardt step grows with their square.
_MAX_EVIDENCE_WEIGHTS = 5000  # The evidence needs the eigenvalues of a matrix with a row and a column for each.
_LARGE_WIDTHS = (64, 64, 64)
_KEPT_LOSSES = 1000  # Of each start, for a figure.

# Memory, counted in numbers that training holds at once.
_MAX_HELD_NUMBERS = 5 * 10**8  # 4 GB in float64.
_COPIES_OF_ARRAYS = 3  # Of a Jacobian, a dense matrix or the activations: the array, and the work on it.
_COPIES_OF_WEIGHTS = 10  # The gradient, the optimiser's state and the update.


def prescribed_network(task: Task, options: NetworkOptions, seed: int, warps: Warps | None) -> Network:
    """Chooses the network and the optimiser, and trains it."""
    network = _network_for(task, options)
    optimizer = options.optimizer or _default_optimizer(task, options, network)
    method = METHODS[optimizer]
    if options.learning_rate is not None and method.learning_rate is None:
        raise ValueError(f"The optimizer {optimizer} has no learning_rate.")
    _require_memory(task, options, network, method)

    highest_power = options.features or 1
    # The starts of Levenberg-Marquardt expect features in [-1, 1]. But high powers are small, so they are standardised.
    standardise = not method.needs_residuals or highest_power > 1
    scaling = Scaling.of(task, highest_power, warps, standardise)
    if method.needs_residuals:
        return _by_evidence(scaling, network, options, method, seed)
    return _by_descent(scaling, network, options, optimizer, seed)


def _suits_large_network(task: Task, options: NetworkOptions) -> bool:
    """Whether the optimiser that is named, or implied by a learning rate or a wide task, is one for large networks."""
    if options.optimizer is None:
        return options.learning_rate is not None or is_wide(task)
    require_choice("optimizer", options.optimizer, METHODS)
    return _max_weights(METHODS[options.optimizer]) is None


def _max_weights(method: Method) -> int | None:
    """The limit for a training whose memory grows with the square of the weights, and None for any other."""
    return _MAX_EVIDENCE_WEIGHTS if method.needs_residuals else method.max_weights


def _network_for(task: Task, options: NetworkOptions) -> MLP:
    is_large = _suits_large_network(task, options)
    if options.widths is not None:
        widths = options.widths
        activation = options.activation or "tanh"
    elif is_large:
        widths = _LARGE_WIDTHS
        activation = options.activation or "silu"
    else:
        widths = small_widths(len(task.train))
        activation = options.activation or "tanh"
    initialisation = options.initialisation or ("he" if activation == "relu" else "lecun")
    return MLP(widths, len(task.names), activation, initialisation)


def _default_optimizer(task: Task, options: NetworkOptions, network: MLP) -> str:
    weights = _weight_count(_layer_sizes(task, options, network))
    if _suits_large_network(task, options) or weights > _MAX_SMALL_WEIGHTS:
        return _LARGE_NETWORK_OPTIMIZER
    return _SMALL_NETWORK_OPTIMIZER


def _layer_sizes(task: Task, options: NetworkOptions, network: MLP) -> tuple[int, ...]:
    return ((options.features or 1) * len(task.inputs), *network.widths, network.outputs)


def _weight_count(layer_sizes: tuple[int, ...]) -> int:
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in itertools.pairwise(layer_sizes))


def _require_memory(task: Task, options: NetworkOptions, network: MLP, method: Method) -> None:
    """Refuses a training that would not fit in memory."""
    sizes = _layer_sizes(task, options, network)
    weights = _weight_count(sizes)
    max_weights = _max_weights(method)
    samples = len(task.train)
    if method.needs_residuals:  # Its starts run in turn.
        residuals = min(samples, final_samples(network.outputs)) * network.outputs
        held = _COPIES_OF_ARRAYS * residuals * weights
    else:
        samples_at_once = min(samples, descent.MAX_VALIDATION_SAMPLES) if method.suits_minibatches else samples
        dense_matrix = 0 if max_weights is None else weights**2
        each_start = _COPIES_OF_WEIGHTS * weights + _COPIES_OF_ARRAYS * (sum(sizes) * samples_at_once + dense_matrix)
        held = (options.starts or 1) * each_start
    if held > _MAX_HELD_NUMBERS or (max_weights is not None and weights > max_weights):
        raise ValueError(
            f"{weights:,} weights on {samples:,} samples are too many for {method.title}. "
            "Use optimizer='soap' or 'adam', narrower widths, or fewer starts."
        )


def _by_evidence(scaling: Scaling, network: MLP, options: NetworkOptions, method: Method, seed: int) -> Network:
    """Trains by Levenberg-Marquardt, under priors that the evidence sets."""
    samples = scaling.scaled(scaling.task.train[:MAX_SEARCHED_SAMPLES])
    random = np.random.default_rng(seed)
    rounds = math.ceil((options.steps or method.steps) / evidence.STEPS_PER_ROUND)
    fits = []
    for key in jax.random.split(jax.random.key(seed), options.starts or 1):
        if options.initialisation or not network.widths:
            start = evidence.start_at(network, jax.device_get(network.init(key, samples.x[0])))
        else:
            start = evidence.random_start((network,), network, samples, random)
        fits.append(evidence.maximise_evidence((network,), start, samples, rounds))
    return finished(scaling, (network,), [min(fits, key=lambda fit: fit.score)])


def _by_descent(scaling: Scaling, network: MLP, options: NetworkOptions, optimizer: str, seed: int) -> Network:
    """Trains by an Optax optimiser."""
    plan = descent.Plan(optimizer, options.steps, options.learning_rate, options.starts or 1)
    weights, losses = descent.descend(network, scaling.scaled(scaling.task.train), plan, seed)
    epochs = losses.shape[1]
    kept_epochs = np.linspace(0, epochs - 1, min(epochs, _KEPT_LOSSES)).astype(int)
    with np.errstate(over="ignore"):  # The square of a huge output is infinite, and only the figure reads it.
        losses = losses[:, kept_epochs] * np.mean(scaling.output_moments.spread**2)
    model = scaling.result([network], [weights], METHODS[optimizer].title)
    return model.replace(losses=losses).checked(scaling.task)
