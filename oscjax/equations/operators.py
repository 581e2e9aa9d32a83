"""Derivatives of trees whose names have their meanings: of a bracket, the Laplacian, and the divergence of a flux."""

import dataclasses
from collections.abc import Sequence

from oscjax.equations.trees import Node, bare_names, chain, fail, is_running, substituted, walk
from oscjax.equations.vocabulary import Vocabulary, spelt_out

MAX_ORDER = 12  # Of a derivative. The work of differentiating a function this often may double with each order.
MAX_BRACKET_ORDER = 4  # Of all the brackets around a term. Each order doubles the work of every evaluation.

JUMPS = ("where", "sign", "floor", "ceil", "mod", "heaviside", "atan2")
KINKS = ("abs", "min", "max")
_NOT_CARTESIAN = ("r", "rho", "theta", "phi", "tau")


@dataclasses.dataclass(frozen=True)
class Operators:
    """The differential operators on the axes of `vocabulary`. Mistakes are marked in `text`."""

    text: str
    vocabulary: Vocabulary

    def running_point(self, at: int) -> tuple[Node, ...]:
        return tuple(Node("name", axis, at=at) for axis in self.vocabulary.axes)

    def derivative(self, operand: Node, along: Sequence[str], at: int) -> Node:
        """The derivative of `operand` at the running point. That of u(0, t) is taken at (0, t), as people mean it."""
        axes = self.vocabulary.axes
        if not along:
            return operand
        if self._is_sum_of_unknowns(operand):
            if operand.kind == "chain":
                return operand._replace(args=tuple([self.derivative(term, along, at) for term in operand.args]))
            if len(operand.along) + len(along) > MAX_ORDER:
                fail(self.text, at, f"The limit for the order of a derivative is {MAX_ORDER}.")
            return operand._replace(along=tuple(sorted((*operand.along, *along), key=self.vocabulary.directions.index)))
        if not set(along) <= set(axes):
            fail(self.text, at, "Only an unknown has a normal derivative. Write the product out, as in k*u_n.")
        if operand.kind == "derivative" and is_running(operand.point, axes):
            along = (*operand.along, *along)
            operand = operand.args[0]
        node = Node("derivative", "diff", (operand, *self.running_point(at)), at=at, along=tuple(along))
        if _bracket_order(node) > MAX_BRACKET_ORDER:
            fail(self.text, at, f"The limit for the order of a bracket's derivative is {MAX_BRACKET_ORDER}.")
        return node

    def moved(self, node: Node, point: Sequence[Node]) -> Node:
        """`node` at `point` in place of the running one."""
        return substituted(node, dict(zip(self.vocabulary.axes, point, strict=True)))

    def laplacian(self, operand: Node, at: int) -> Node:
        """The sum of the second derivatives along all axes but time."""
        terms = [self.derivative(operand, (axis, axis), at) for axis in self._cartesian_axes(at)]
        return chain("+" * (len(terms) - 1), terms)

    def divergence(self, flux: Node, at: int) -> Node:
        """That of a multiple of a gradient, or of a sum of them."""
        terms = [self.derivative(self._component(flux, axis), (axis,), at) for axis in self._cartesian_axes(at)]
        return chain("+" * (len(terms) - 1), terms)

    def _component(self, flux: Node, axis: str) -> Node:
        if _is_gradient(flux):
            return self.derivative(flux.args[0], (axis,), flux.at)
        signs = flux.value if isinstance(flux.value, tuple) else ("",)
        if signs[0] in ("+", "-"):
            return flux._replace(args=tuple([self._component(term, axis) for term in flux.args]))
        vectors = [index for index, factor in enumerate(flux.args) if any(map(_is_gradient, walk(factor)))]
        if signs[0] not in ("*", "/") or len(vectors) != 1 or ("*", *signs)[vectors[0]] == "/":
            fail(self.text, flux.at, "A divergence takes a multiple of a gradient, as in div(k*grad(u)).")
        (index,) = vectors
        return flux._replace(
            args=(*flux.args[:index], self._component(flux.args[index], axis), *flux.args[index + 1 :])
        )

    def _cartesian_axes(self, at: int) -> tuple[str, ...]:
        axes = self.vocabulary.space_axes
        if not axes:
            fail(self.text, at, "This operator leaves out time, and the problem has no other axis.")
        for axis in axes:
            if spelt_out(axis).lower() in _NOT_CARTESIAN:
                advice = "Write its terms out, as in u_rr + u_r/r."
                fail(self.text, at, f"This operator is for Cartesian axes of space, which {axis} may not be. {advice}")
        return axes

    def _is_sum_of_unknowns(self, node: Node) -> bool:
        """Each coordinate must be its own axis or a fixed place, or else the chain rule would be needed."""
        axes = self.vocabulary.axes
        if node.kind == "unknown":
            places = zip(node.point, axes, strict=True)
            return all(is_running([place], [axis]) or set(axes).isdisjoint(bare_names(place)) for place, axis in places)
        is_sum = isinstance(node.value, tuple) and node.value[0] in ("+", "-")
        return is_sum and all(map(self._is_sum_of_unknowns, node.args))


def _is_gradient(node: Node) -> bool:
    return node.kind == "name" and node.value == "grad" and len(node.args) == 1


def _bracket_order(node: Node) -> int:
    own = len(node.along) if node.kind == "derivative" else 0
    return own + max(map(_bracket_order, node.args), default=0)
