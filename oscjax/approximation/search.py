"""The default of `method="mlp"`: small networks first, then warped inputs, more samples and a large network.

Each later stage is tried only while the error leaves room for it, and the test error decides whether it is kept.
"""

import numpy as np

from oscjax.approximation.network import Network
from oscjax.approximation.options import NetworkOptions
from oscjax.approximation.samples import moments_of
from oscjax.approximation.scaling import Scaling
from oscjax.approximation.sine_search import EXACT_ERROR
from oscjax.approximation.small_networks import MAX_SEARCHED_SAMPLES, best_small_networks, is_wide
from oscjax.approximation.task import Task
from oscjax.approximation.warps import Warps, evening_warps, warps_for_function

_MAX_SEARCHED_COLUMNS = 1000  # Of inputs or of outputs. With more, even the layer of sines is too slow to tune.
_ROUGH_ERROR = 1e-3  # Of the output's spread. A function with a larger error is sampled again, more densely.
_DENSE_SAMPLES = 32768  # For the large network, where such a function has several inputs.


def learn_network(task: Task, options: NetworkOptions, seed: int) -> Network:
    """The network that `options` prescribe, or else the best of several."""
    if options.prescribes_network or max(len(task.inputs), len(task.names)) > _MAX_SEARCHED_COLUMNS:
        return _prescribed(task, options, seed, None)
    spreads = moments_of(task.train.y).spread
    resampled = task.resampled

    def error(model: Network) -> float:
        return float(np.mean(model.mean_error / spreads))

    def small(task: Task, warps: Warps | None) -> Network:
        return best_small_networks(Scaling.of(task, warps=warps), options.starts or 1, seed)

    best = small(task, None)
    for warps in _warps_to_try(task, best):
        if error(best) > EXACT_ERROR:
            warped_task = resampled(len(task.train), warps) if resampled else task
            best = min(best, small(warped_task, warps), key=error)

    if resampled and error(best) > _ROUGH_ERROR:
        if len(task.inputs) == 1:
            task = resampled(MAX_SEARCHED_SAMPLES, best.warps)
            best = min(best, small(task, best.warps), key=error)
        else:
            task = resampled(_DENSE_SAMPLES, best.warps)

    if error(best) > EXACT_ERROR and (len(task.train) > MAX_SEARCHED_SAMPLES or is_wide(task)):
        sines_won = all(network.activation == "sine" for network in best.networks)
        large = NetworkOptions(optimizer="soap", activation="sine" if sines_won else "silu")
        best = min(best, _prescribed(task, large, seed, best.warps), key=error)
    return best


def _warps_to_try(task: Task, unwarped: Network) -> list[Warps]:
    """Given samples are warped to spread them out. A function that we sample is warped where its error was worst."""
    if not task.resampled:
        warps = evening_warps(task.train.x)
        return [] if warps is None else [warps]
    points, errors = np.split(unwarped.checks, [len(task.inputs)], axis=1)
    worst = np.abs(errors / moments_of(task.train.y).spread).max(axis=1).argmax()
    return warps_for_function(task.domain, points[worst])


def _prescribed(task: Task, options: NetworkOptions, seed: int, warps: Warps | None) -> Network:
    from oscjax.approximation.prescribed import prescribed_network  # It imports Optax, which the default rarely needs.

    return prescribed_network(task, options, seed, warps)
