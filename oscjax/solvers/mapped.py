"""A solution that was found on another domain: one cut off short of infinity, or folded into layers."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import heat_maps
from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.formatting import counted
from oscjax.core.records import static
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.infinity import OUTWARD
from oscjax.numerics.folding import Layers
from oscjax.solvers.ode.figure import Curve, solution_figure
from oscjax.solvers.pde.solution import PdeSolution, with_corners

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MappedSolution(Solution):
    """What `solve` returns for a PDE in layers or on an infinite domain, and for a network's restated problem.

    Towards infinity it keeps the values that it has at the cut. What belongs to the method, such as `time` or a
    network's `history`, is read from `inner`.

    Attributes:
        inner: The solution on the other domain. Its unknowns, or those of each layer, begin with `names`.
        layer_axis: The number of the axis that is cut into layers, or None.
        layer_edges: Their ends.
    """

    inner: Solution
    layer_axis: int | None = static(default=None)
    layer_edges: Float[AnyArray, " layers+1"] | None = None

    @classmethod
    def around(cls, inner: Solution, **changes: Any) -> "MappedSolution":
        """With the fields that every `Solution` has taken from `inner`, but for `changes`."""
        shared = {field.name: getattr(inner, field.name) for field in dataclasses.fields(Solution)}
        return cls(inner=inner, **shared | changes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":  # A copy or an unpickling asks for these before it has fields.
            raise AttributeError(name)
        return getattr(self.inner, name)

    @property
    def _layers(self) -> Layers | None:
        return (
            None if self.layer_axis is None or self.layer_edges is None else Layers(self.layer_axis, self.layer_edges)
        )

    def end_widths(self) -> Float[AnyArray, "inputs 2"]:
        """Zero, since beyond its own bounds `inner` stands for other places."""
        return np.zeros((len(self.inputs), 2))

    def evaluate(self, points: Float[AnyArray, "points inputs"]) -> Float[AnyArray, "points ..."]:
        layer, places = self._located(points)
        return self._picked(layer, self.inner.evaluate(places))

    def at(self, point: jax.Array) -> jax.Array:
        return self.evaluate(jnp.asarray(point)[None])[0]

    def _in_chunks(self, points: np.ndarray) -> np.ndarray:
        layer, places = self._located(points)
        return self._picked(layer, self.inner._in_chunks(places))

    def _located(self, points: Float[AnyArray, "points inputs"]) -> tuple[Any, Float[AnyArray, "points inputs"]]:
        """The layer of each point, and its place in the domain of `inner`."""
        xp = namespace(points)
        low, high = xp.where(xp.isinf(self.bounds), self.extent(), OUTWARD[None] * np.inf).T[:, None]
        points = xp.where(points < low, low, xp.where(points > high, high, points))
        if (layers := self._layers) is None:
            return xp.zeros(len(points), int), points
        layer, folded = layers.folded(points[:, layers.axis])
        return layer, xp.where(np.arange(len(self.inputs))[None] == layers.axis, folded[:, None], points)

    def _picked(self, layer: AnyArray, values: Float[AnyArray, "points ..."]) -> Float[AnyArray, "points ..."]:
        count = self._layers.number if self._layers else 1
        by_layer = values.reshape(len(values), count, len(self.inner.names) // count)
        own = by_layer[np.arange(len(values)), layer, : len(self.names)]
        return own if len(self.names) > 1 else own[:, 0]

    def extent(self) -> Float[AnyArray, "inputs 2"]:
        """The domain up to its cuts, which tables and figures show."""
        if (layers := self._layers) is None:
            return self.inner.bounds
        xp = namespace(self.inner.bounds, layers.edges)
        is_folded = np.arange(len(self.inputs))[:, None] == layers.axis
        return xp.where(is_folded, xp.stack([layers.edges[0], layers.edges[-1]])[None], self.inner.bounds)

    @property
    def corners(self) -> Float[np.ndarray, "corners axes 2"]:
        """As for a `PdeSolution`. A region of the folded domain lies in every layer."""
        regions = np.asarray(getattr(self.inner, "corners", np.zeros((0, len(self.inputs), 2))))
        if (layers := self._layers) is None:
            return regions
        copies = np.repeat(regions[:, None], layers.number, axis=1)
        for layer in range(layers.number):
            copies[:, layer, layers.axis] = np.sort(layers.unfolded(layer, regions[:, layers.axis]))
        return copies.reshape(-1, *regions.shape[1:])

    in_corner = PdeSolution.in_corner

    def described(self) -> str:
        layers = f", in each of {counted(self._layers.number, 'layer')}" if self._layers else ""
        ranges = zip(self.inputs, np.asarray(self.extent()), np.isinf(self.bounds).any(axis=1), strict=True)
        cuts = "".join(f", for {axis} from {low:.3g} to {high:.3g}" for axis, (low, high), is_cut in ranges if is_cut)
        return f"{self.inner.described()}{layers}{cuts}{' and constant beyond' if cuts else ''}"

    def summary(self) -> str:
        return with_corners(super().summary(), self.inputs, self.corners)

    def grid(self) -> tuple[np.ndarray, ...]:
        return Solution.grid(self.replace(bounds=self.extent()))

    def plot(self) -> "Figure":
        if isinstance(self.inner, MappedSolution) and not self._layers:  # Only the cuts differ, and they are shown.
            return self.inner.plot()
        if len(self.inputs) == 1:
            (t,) = self.grid()
            columns = self(t).reshape(len(t), -1).T
            curves = [Curve(name, column) for name, column in zip(self.names, columns, strict=True)]
            residuals = np.column_stack([t, self._residuals_at([t]).max(axis=1)])
            return solution_figure(Curve(self.inputs[0], t), curves, float(self.error), residuals, None)
        shown = self.replace(bounds=self.extent())
        time_axis = self.inputs.index(self.time) if self.time else None
        residuals = self._residuals_at(heat_maps.plane(shown.bounds, time_axis))
        return heat_maps.draw(shown, residuals, self.time, self.corners)

    def _residuals_at(self, coordinates: list[np.ndarray]) -> Float[np.ndarray, "*points equations"]:
        """The magnitudes of those nearest among the residuals that `inner` keeps for its own figure."""
        points = np.stack(np.broadcast_arrays(*coordinates), axis=-1)
        layer, places = self._located(points.reshape(-1, len(self.inputs)))
        kept = abs(np.asarray(self.residual))
        low, high = np.asarray(self.inner.bounds).T
        shown_axes = heat_maps.map_axes(len(self.inputs), self.inputs.index(self.time) if self.time else None)
        fractions = ((places - low) / (high - low))[:, shown_axes or [0]]
        counts = np.array(kept.shape[:-1])
        nearest = kept[*np.clip((fractions * counts).astype(int), 0, counts - 1).T]
        return self._picked(layer, nearest).reshape(*points.shape[:-1], -1)
