"""The two kinds of network that are tried where no recipe is given: how each is built, started and trained."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import PyTree
from oscjax.networks.embeddings import PeriodicInputs
from oscjax.networks.mlp import MLP
from oscjax.numerics.sampling import low_discrepancy

_SINE_UNITS = 96  # For one or two axes. The cost of a step grows as the cube of this.
_SINE_WEIGHTS_BEYOND = 800  # With more axes each unit has more weights, so it is their number that is fixed.
# Candidates for the sines' highest frequency, in radians over half an axis. With one or two axes each has its own.
_SINE_REACHES = {1: (5, 15, 35, 70, 130), 2: (4, 11, 28)}
_SINE_REACHES_BEYOND = (2, 5, 10)  # For three axes. With more they shrink, since each axis adds to a wave's frequency.
_DEEP_WIDTHS = (16, 16, 16, 16)  # For a given number of weights, depth sharpens a shock more than width does.
_DEEP_BIAS = 0.3  # Without biases a tanh network is odd about the middle of the box.
_DEEP_OUTPUT = 0.1  # A factor on its last layer, so that it starts near the unknowns' typical values.


@dataclasses.dataclass(frozen=True)
class Plan:
    """How one kind of network is trained. A *round* is some draws of points, and then an estimate of the error.

    Attributes:
        network: From the number of outputs, and for each axis its period or None, to the Flax module.
        starts: From that module's shapes and a generator to the candidates for its first "params".
        damping: Gauss-Newton's first.
        window_counts: The numbers of windows to try, in a problem that evolves.
        opening_draws: The draws over which a window's time opens, so that the network follows the solution from its
            start. Trained on all times at once, it may settle on another solution of the equation.
        patience: The training stops when so many rounds have not lowered the error by the factor `progress`.
    """

    name: str
    network: Callable[[int, Sequence[float | None]], Any]
    starts: Callable[[PyTree, np.random.Generator], list[PyTree]]
    damping: float
    window_counts: tuple[int, ...]
    opening_draws: int
    draws_per_round: int
    max_rounds: int
    patience: int
    progress: float


@functools.lru_cache(maxsize=16)
def shapes_of(network: Any, axes: int) -> PyTree:
    """The shapes of a network's "params"."""
    return jax.eval_shape(lambda: network.init(jax.random.key(0), jnp.zeros(axes)))["params"]


def sine_pairs(frequencies: np.ndarray, outputs: int, random: np.random.Generator) -> PyTree:
    """The "params" of one layer of sines: two units a quarter turn apart for each row of `frequencies`.

    The output layer is zero, so the first step of Gauss-Newton is a linear fit.
    """
    phases = random.uniform(0, 2 * np.pi, (len(frequencies), 1)) + np.array([0, np.pi / 2])
    hidden = {"kernel": np.repeat(frequencies, 2, axis=0).T, "bias": phases.ravel()}
    return {"Dense_0": hidden, "Dense_1": {"kernel": np.zeros((phases.size, outputs)), "bias": np.zeros(outputs)}}


def _sine_network(outputs: int, periods: Sequence[float | None]) -> MLP:
    axes = len(periods)
    weights_per_pair = 2 * (axes + 2)  # Each unit has a frequency along each axis, a phase and an amplitude.
    units = _SINE_UNITS if axes in _SINE_REACHES else 2 * (_SINE_WEIGHTS_BEYOND // weights_per_pair)
    return MLP((units,), outputs, "sine")


def _sine_starts(shapes: PyTree, random: np.random.Generator) -> list[PyTree]:
    """Frequencies that fill boxes of several sizes. Half of each box will do, since k and -k give the same pair."""
    axes, units = shapes["Dense_0"]["kernel"].shape
    if axes in _SINE_REACHES:
        reaches = list(itertools.product(_SINE_REACHES[axes], repeat=axes))
    else:
        reaches = [(reach * 3 / axes,) * axes for reach in _SINE_REACHES_BEYOND]
    unit = (low_discrepancy(units // 2, axes) + random.uniform(size=axes)) % 1
    directions = np.hstack([unit[:, :1], 2 * unit[:, 1:] - 1])
    (outputs,) = shapes["Dense_1"]["bias"].shape
    return [sine_pairs(directions * reach, outputs, random) for reach in reaches]


def _deep_network(outputs: int, periods: Sequence[float | None]) -> Any:
    network = MLP(_DEEP_WIDTHS, outputs, "tanh")
    return PeriodicInputs(network, periods) if any(periods) else network


def _deep_starts(shapes: PyTree, random: np.random.Generator) -> list[PyTree]:
    """LeCun's normal weights with small biases, drawn on the host, which compiles nothing."""

    def layer(path: Any, shape: dict[str, Any]) -> dict[str, np.ndarray]:
        inputs, width = shape["kernel"].shape
        factor = _DEEP_OUTPUT if path[-1].key == f"Dense_{len(_DEEP_WIDTHS)}" else 1.0
        kernel = random.normal(size=(inputs, width)) / math.sqrt(inputs)
        return {"kernel": factor * kernel, "bias": factor * random.uniform(-_DEEP_BIAS, _DEEP_BIAS, width)}

    return [jax.tree.map_with_path(layer, shapes, is_leaf=lambda node: "kernel" in node)]


# Sines reach a smooth solution within a round or two, or never, so they get little patience.
SINES = Plan(
    name="sines",
    network=_sine_network,
    starts=_sine_starts,
    damping=1e-12,
    window_counts=(1, 4, 16),
    opening_draws=0,
    draws_per_round=3,
    max_rounds=14,
    patience=2,
    progress=3.0,
)
DEEP = Plan(
    name="tanh",
    network=_deep_network,
    starts=_deep_starts,
    damping=1e-4,
    window_counts=(1, 4),
    opening_draws=20,
    draws_per_round=10,
    max_rounds=40,
    patience=12,
    progress=1.5,
)
PLANS = (SINES, DEEP)
