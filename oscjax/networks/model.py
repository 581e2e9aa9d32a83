"""Any Flax module with its weights, as a result."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray, PyTree
from oscjax.core.checks import finite_ranges
from oscjax.core.figures import figure, plain
from oscjax.core.keys import as_key
from oscjax.core.records import static
from oscjax.core.results import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARGIN = 0.01  # Of each input's range: how far outside it a model still answers.
_PLOTTED_POINTS = 1001
_PLOTTED_DRAWS = 4  # More curves than this hide one another.


class Model(Result):
    """scale · network((inputs - centre) / unit): a network that can be called by name, saved and used by `predict`.

    Attributes:
        names: The outputs' names. With several, they are the last axis of what a call returns.
        network: A Flax module from `[n, inputs]` to `[n, outputs]`. One of your own is passed to `load` as `network=`.
        weights: Its variables.
        centre: `[inputs]`, subtracted from the inputs.
        unit: `[inputs]`, by which they are then divided.
        scale: What the network's output is multiplied by.

    >>> from oscjax import MLP
    >>> model = Model.of(MLP((8,)), {"t": (0, 50), "gamma": (0, 0.1)})
    >>> model(t=[1.0, 2.0, 3.0], gamma=0.05).shape
    (3,)
    """

    names: tuple[str, ...] = static()
    network: Any = static()
    weights: PyTree
    centre: Float[AnyArray, " inputs"]
    unit: Float[AnyArray, " inputs"]
    scale: Float[AnyArray, "..."]

    @classmethod
    def of(
        cls,
        network: Any,
        ranges: Mapping[str, Sequence[float]],
        *,
        names: Sequence[str] = ("y",),
        reach: Any = 1.0,
        scale: Any = 1.0,
        seed: Any = 0,
    ) -> "Model":
        """An untrained model, with float32 weights, that maps each input's range `(low, high)` to ±`reach`."""
        low, high = np.array(list(finite_ranges("ranges", ranges, may_be_point=True).values())).T
        margin = MARGIN * (high - low)
        return cls(
            inputs=tuple(ranges),
            bounds=np.column_stack([low - margin, high + margin]),
            needs_x64=precision.beyond_float32(low, high),
            names=tuple(names),
            network=network,
            weights=jax.jit(network.init)(as_key(seed), np.zeros((1, len(low)), np.float32)),
            centre=(low + high) / 2,
            unit=np.where(high > low, (high - low) / 2 / reach, np.inf),
            scale=np.asarray(scale, float),
        )

    def scaled(self, points: jax.Array) -> jax.Array:
        """What the network sees for `[n, inputs]` points."""
        return (points - jnp.asarray(self.centre, points.dtype)[None]) / jnp.asarray(self.unit, points.dtype)[None]

    def evaluate(self, points: jax.Array) -> jax.Array:
        outputs = self.network.apply(self.weights, self.scaled(points)).reshape(len(points), len(self.names))
        values = outputs * jnp.asarray(self.scale, points.dtype).reshape(1, -1)
        return values[:, 0] if len(self.names) == 1 else values

    def output_names(self) -> tuple[str, ...]:
        return self.names

    def summary(self) -> str:
        count = sum(np.size(leaf) for leaf in jax.tree.leaves(self.weights))
        ranges = (f"{name} {low:.4g}:{high:.4g}" for name, (low, high) in zip(self.inputs, self.bounds, strict=True))
        return (
            f"{type(self.network).__name__} of {count:,} weights for {', '.join(self.names)} over {', '.join(ranges)}"
        )

    def plot(self) -> "Figure":
        """Each output along the first input, for a few random values of the others."""
        page, panels = figure(len(self.names), size=(8, 3.2), sharex=True)
        (low, high), *others = np.asarray(self.bounds)
        x = np.linspace(low, high, _PLOTTED_POINTS)
        random = np.random.default_rng(0)
        for _ in range(_PLOTTED_DRAWS if others else 1):
            draw = [random.uniform(*ends) for ends in others]
            label = plain(", ".join(f"{name}={value:.3g}" for name, value in zip(self.inputs[1:], draw, strict=True)))
            for panel, name, values in zip(panels, self.names, self(x, *draw).reshape(len(x), -1).T, strict=True):
                panel.plot(x, values, linewidth=1, label=label)
                panel.set(xlabel=plain(self.inputs[0]), ylabel=plain(name))
        if others:
            panels[0].legend(frameon=False, fontsize="small")
        return page
