"""A domain cut at its interfaces into layers, each with unknowns of its own, all laid over one interval.

Within a layer the equations are the stated ones, of the same type and order, and their solution is smooth. That suits a
PDE's solvers and a network far better than a flux does as an unknown. The continuity of the fluxes and of the lower
derivatives become conditions. Every second layer is reversed, as a folding rule is, so that each interface lies on one
face of the new domain. That domain is the first layer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oscjax.core.arrays import Scalar
from oscjax.equations.analysis.terms import Term
from oscjax.equations.standard_form.algebra import Formula, Point, Statement, highest_orders, raised, with_entry
from oscjax.equations.standard_form.fluxes import Integrated
from oscjax.equations.standard_form.interfaces import beside, jumps_along
from oscjax.equations.standard_form.reading import Sources, regular_part
from oscjax.numerics.folding import Layers
from oscjax.numerics.sampling import golden_fractions

MAX_LAYERS = 12  # The solvers' work grows faster than the square of the number of unknowns.


def in_layers(
    statement: Statement, sources: Sources, integrated: Integrated, axis: int
) -> tuple[Statement, Layers] | None:
    """The statement in layers, with all unknowns of one layer together. None if its jumps are not at fixed places.

    `integrated` is the same with fluxes along `axis`.
    """
    continuous = _continuous_quantities(statement, integrated, axis)
    interfaces = jumps_along(statement, continuous, axis)
    if interfaces is None:
        return None
    name, (low, high) = list(statement.domain.items())[axis]
    if len(interfaces) >= MAX_LAYERS:
        raise ValueError(
            f"The jumps and point loads cut {name} into {len(interfaces) + 1} layers. With several axes, or with "
            f'method="pinn", the limit is {MAX_LAYERS}.'
        )
    layers = Layers(axis, np.concatenate([[low], interfaces, [high]]))
    regular = [regular_part(statement, equation, sources) for equation in statement.equations]
    folding = _Folding(statement, layers)
    every = range(layers.number)

    conditions = []
    for condition in (*statement.conditions, *_periodic_fluxes(statement, continuous, axis)):
        is_running = any(term.point[axis] is None for term in condition.terms)
        conditions += [folding.within(condition, layer) for layer in (every if is_running else every[:1])]
    conditions += [folding.across(quantity, layer) for layer in every[:-1] for quantity in continuous]
    folded = statement.replace(
        domain={**statement.domain, name: (low, float(layers.edges[1]))},
        names=tuple(f"{own}[layer {layer + 1}]" for layer in every for own in statement.names),
        equations=tuple(folding.within(equation, layer) for layer in every for equation in regular),
        conditions=tuple(conditions),
    )
    return folded, layers


def _continuous_quantities(statement: Statement, integrated: Integrated, axis: int) -> list[Formula]:
    """The state of the equations with fluxes, in the terms of the stated unknowns."""
    with_fluxes, fluxes = integrated
    orders = highest_orders(with_fluxes.equations, len(with_fluxes.names), axis)
    axes = len(statement.axes)

    def expanded(term: Term) -> Formula:
        if term.unknown not in fluxes:
            return statement.symbol(term)
        formula = fluxes[term.unknown]
        formula = statement.substituted(formula, {own: expanded(own) for own in formula.terms if own.unknown in fluxes})
        for along, order in enumerate(term.orders):
            for _ in range(order):
                formula = statement.derivative(formula, along)
        return formula

    values = [Term(unknown, (0,) * axes, (None,) * axes) for unknown in range(len(orders))]
    return [
        expanded(raised(value, axis, by)) for value, order in zip(values, orders, strict=True) for by in range(order)
    ]


def _periodic_fluxes(statement: Statement, continuous: Sequence[Formula], axis: int) -> list[Formula]:
    """If all that a PDE's conditions say along `axis` is that its one unknown is periodic, the same for its fluxes."""
    ends = list(statement.domain.values())[axis]
    along = [own for own in statement.conditions if any(term.point[axis] is not None for term in own.terms)]
    if len(statement.axes) == 1 or len(statement.names) > 1 or len(along) != 1:
        return []
    condition = statement.sampled(along[0])
    joins_values = {(sum(term.orders), term.point[axis]) for term in condition.terms} == {(0, end) for end in ends}
    generic = golden_fractions(len(statement.axes))
    if not (joins_values and condition.is_linear) or any(condition(generic, [value] * 2) for value in (0.0, 1.0)):
        return []

    def periodicity(flux: Formula) -> Formula:
        no_terms = dict.fromkeys(flux.terms, 0.0)
        without_steps = statement.formula(lambda point: flux(point) - flux(point.where(no_terms)), flux.symbols)
        return statement.difference(*(statement.placed(without_steps, statement.on_face(axis, end)) for end in ends))

    return list(map(periodicity, continuous[1:]))


class _Folding(NamedTuple):
    """Turns the formulas of a statement into those for its layers."""

    statement: Statement
    layers: Layers

    def within(self, formula: Formula, layer: int) -> Formula:
        """`formula` with its running terms in one layer, and any others wherever their places lie."""
        axis, edges = self.layers
        moved = {term: self._term(term, layer) for term in formula.terms}
        inset = float(beside(edges, (edges[0], edges[-1])).max())  # So that no switch changes at the layer's ends.

        def folded(point: Point) -> Scalar:
            values = {term: factor * point.values[new] for term, (new, factor) in moved.items()}
            coordinate = self.layers.unfolded(layer, point.coordinates[axis], inset)
            return formula(point.moved(axis, coordinate).where(values))

        return self.statement.formula(folded, [new for new, _ in moved.values()])

    def across(self, quantity: Formula, layer: int) -> Formula:
        """The condition that a quantity is continuous from one layer to the next."""
        face = self.statement.on_face(self.layers.axis, float(self.layers.edges[1 - layer % 2]))
        sides = [self.statement.placed(self.within(quantity, own), face) for own in (layer, layer + 1)]
        return self.statement.difference(*sides)

    def _term(self, term: Term, layer: int) -> tuple[Term, float]:
        """The term that stands for a stated one, and the factor from its value to that of the stated one."""
        axis, edges = self.layers
        place = term.point[axis]
        if place is not None:
            own_layer, over_first = self.layers.folded(np.float64(place))
            layer = int(own_layer)
            place = float(np.clip(over_first, edges[0], edges[1]))
        unknown = layer * len(self.statement.names) + term.unknown
        new = Term(unknown, term.orders, tuple(with_entry(term.point, axis, place)))
        return new, float(self.layers.stretch(layer) ** -float(term.orders[axis]))
