"""An axis cut into layers and folded, as a folding rule is, so that every layer lies over the first."""

from typing import Any, NamedTuple

from jaxtyping import Float

from oscjax.core.arrays import AnyArray, namespace


class Layers(NamedTuple):
    """The rising `edges` of the layers along the axis with the number `axis`."""

    axis: int
    edges: Float[AnyArray, " layers+1"]

    @property
    def number(self) -> int:
        return len(self.edges) - 1

    def folded(self, coordinates: AnyArray) -> tuple[Any, AnyArray]:
        """The layer of each coordinate, and where it lies over the first. An interface belongs to the layer after."""
        xp = namespace(coordinates)
        edges = xp.asarray(self.edges)
        layer = xp.clip(xp.searchsorted(edges, coordinates, side="right"), 1, self.number) - 1
        start = edges[layer + layer % 2]
        stop = edges[layer + 1 - layer % 2]
        return layer, edges[0] + (edges[1] - edges[0]) * (coordinates - start) / (stop - start)

    def unfolded(self, layer: int, coordinates: AnyArray, inset: float = 0.0) -> AnyArray:
        """The place in one layer that lies over these in the first, with its ends moved inward by `inset`."""
        ends = (self.edges[layer] + inset, self.edges[layer + 1] - inset)
        start, stop = ends[::-1] if layer % 2 else ends
        return start + (coordinates - self.edges[0]) * ((stop - start) / (self.edges[1] - self.edges[0]))

    def stretch(self, layer: int) -> float:
        """The derivative of `unfolded`."""
        return (-1) ** layer * (self.edges[layer + 1] - self.edges[layer]) / (self.edges[1] - self.edges[0])
