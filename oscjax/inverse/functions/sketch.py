"""The global search for an equation with unknown functions, each of which is sketched as a polynomial.

That has so few coefficients that the search for constants serves as it is. It finds the other constants, any unmeasured
unknowns, and each function's range and size. It also shows what the equation leaves open.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from oscjax.inverse.budget import Budget
from oscjax.inverse.constants import scales_of_entries
from oscjax.inverse.functions.ansatz import Ansatz, Arguments
from oscjax.inverse.functions.calls import FunctionSlot, visits_along
from oscjax.inverse.functions.networks import PolynomialNetwork
from oscjax.inverse.measured_data import MeasuredData
from oscjax.inverse.ode_model import OdeModel
from oscjax.inverse.search import MultistartResult, multistart
from oscjax.inverse.state_estimate import StateEstimate, estimate_state, root_mean_squares
from oscjax.inverse.symmetry import inseparable, undetermined_constants

Modelling: TypeAlias = Callable[[Mapping[str, Ansatz]], OdeModel]  # The model whose θ holds their weights too.

_DEGREES = {1: 3, 2: 3, 3: 2, 4: 2}  # By the number of arguments. More get an affine function.
# Radians, or about a cycle. A polynomial is not the true function, so over longer spans it would lose the data's phase.
SKETCH_PENALTY = 5.0
_MAX_STARTS = 12  # Starts cannot agree at the noise, which no polynomial reaches. A hidden unknown gets all.


class Sketch(NamedTuple):
    """The `search`, the `polynomials` with its coefficients, and the `estimate` of the state that it began with."""

    search: MultistartResult
    polynomials: dict[str, Ansatz]
    estimate: StateEstimate


def unscaled_polynomials(slots: Mapping[str, FunctionSlot]) -> dict[str, Ansatz]:
    """For a first model, before anything is known of the arguments."""
    return {name: _polynomial(slot, np.zeros((1, slot.inputs)), False) for name, slot in slots.items()}


def sketched(
    model: OdeModel,
    modelled: Modelling,
    slots: Mapping[str, FunctionSlot],
    data: MeasuredData,
    seed: int,
    max_starts: int,
    budget: Budget,
) -> Sketch:
    """From the `model` with `unscaled_polynomials`."""
    estimate = estimate_state(model, data)
    grid = estimate.grid
    visits = visits_along(model, model.guess, grid.recording, grid.t, np.hstack([estimate.x, estimate.rates]))

    anchored: set[str] = set()
    while True:
        polynomials = {name: _polynomial(slot, visits[name].x, name in anchored) for name, slot in slots.items()}
        model = modelled(polynomials)
        name = _open_level(model, estimate, {name: slots[name] for name in slots if name not in anchored})
        if name is None:
            break
        anchored.add(name)

    starts = max_starts if estimate.hidden.any() else min(max_starts, _MAX_STARTS)
    search = multistart(model, data, seed, starts, budget, max_penalty=SKETCH_PENALTY)
    weights = search.model.params_of(search.best.theta)
    return Sketch(search, {name: own.with_weights(weights[name]) for name, own in polynomials.items()}, estimate)


def _polynomial(slot: FunctionSlot, x: Arguments, is_anchored: bool) -> Ansatz:
    network = PolynomialNetwork(slot.outputs, lowest=int(is_anchored), highest=_DEGREES.get(slot.inputs, 1))
    return Ansatz.over(network, x, np.ones(slot.outputs), is_anchored)


def _open_level(model: OdeModel, estimate: StateEstimate, slots: Mapping[str, FunctionSlot]) -> str | None:
    """The last of these functions to which a constant can be added, as in f(y) + g(y') or in a Hamiltonian.

    If there is none, anything else that the equation leaves open is refused.
    """
    scales = scales_of_entries(model.layout, model.form, model.guess, root_mean_squares(estimate.x), estimate.omega)
    tied, without_effect = undetermined_constants(model, estimate.grid.t, scales)
    is_open = model.layout.split(tied | without_effect)
    for name in reversed(list(slots)):
        if is_open[name][: slots[name].outputs].all():
            return name
    if tied.any():
        raise ValueError(inseparable(model, tied))
    return None
