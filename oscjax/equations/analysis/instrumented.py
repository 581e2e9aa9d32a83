"""Evaluating an ODE's residuals together with what a solver must know of their insides.

That is their rounding error (`roundoff`), the modes and event functions of their switches (`switches`), and the
arguments of the functions that can make a narrow pulse (`pulses`).
"""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import AnyArray, Scalar, finite_or_zero
from oscjax.equations.analysis import switches
from oscjax.equations.analysis.code import Operation, dependence, sources_of
from oscjax.equations.analysis.programs import Interpreter
from oscjax.equations.analysis.pulses import pulse_arguments
from oscjax.equations.analysis.roundoff import roundoff_bounds
from oscjax.equations.analysis.slopes import perform_with_finite_slope
from oscjax.equations.analysis.switches import Classification, Kind, Switches
from oscjax.equations.analysis.system import Jet, System, joined

__all__ = [
    "Instrumented",
    "Switches",
    "evaluate_instrumented",
    "holding",
    "lockable_modes",
    "switches_of",
    "switching_parameters",
]


class Instrumented(NamedTuple):
    """The equations at one point.

    Attributes:
        residual: Their residuals.
        roundoff: A bound on the residuals' rounding errors, in units of EPS.
        pulse_arguments: Pure numbers that a solver's points must follow closely, or a pulse may lie between them.
        modes: The mode that each switch would take if it were not held.
        event_values: Each switch's event function, for the mode in which it is held.
        event_roundoff: A bound on the event functions' rounding errors, in units of EPS.
    """

    residual: Float[AnyArray, " unknowns"]
    roundoff: Float[AnyArray, " unknowns"]
    pulse_arguments: Float[AnyArray, " pulses"]
    modes: Float[AnyArray, " switches"]
    event_values: Float[AnyArray, " switches"]
    event_roundoff: Float[AnyArray, " switches"]


def switches_of(system: System) -> Switches:
    """What kind each of the system's switches is."""
    return _classified(system).summary


def lockable_modes(system: System) -> Bool[np.ndarray, " switches"]:
    """The modes that can be held past their event. The others always take their own branch."""
    found = _classified(system)
    return np.array([slots in found.locked for slots, own in found.switches.items() for _ in range(own.size)], bool)


def switching_parameters(system: System) -> frozenset[str]:
    """The parameters that say where a switch lies, such as a in max(y - a, 0)."""
    names = dict(enumerate(sorted(system.params), start=1 + len(system.jet_indices)))
    sources = dependence(system.program.code, names)
    found = _classified(system).switches.values()
    return frozenset(names[slot] for switch in found for slot in sources_of(switch.operation, sources))


def holding(system: System, modes: Float[AnyArray, " switches"] | None) -> Interpreter:
    """What runs the system's program with its switches on the branches `modes`, and with finite slopes."""
    return functools.partial(_perform_held, _classified(system), modes)


def evaluate_instrumented(
    system: System, t: Scalar, jet: Jet, sizes: Jet | None = None, modes: Float[AnyArray, " switches"] | None = None
) -> Instrumented:
    """Evaluates the equations at one point.

    Args:
        system: The equations.
        t: The point.
        jet: The unknowns' derivatives there.
        sizes: The jet's rounding errors, in units of EPS. Without them, all roundoff is given as zero.
        modes: The branches on which to hold the switches. Without them, each takes its own.
    """
    code = system.program.code
    found = _classified(system)
    values = system.program.slot_values(*system.arguments(t, jet), run=holding(system, modes))
    bounds = {} if sizes is None else _roundoff(system, found, values, sizes, modes)

    live_modes = []
    event_values = []
    event_roundoff = []
    for switch in found.switches.values():
        operands = [values[slot] for slot in switch.operation.reads]
        operand_bounds = [bounds.get(slot, 0.0) for slot in switch.operation.reads]
        live = switches.live_modes(switch, operands)
        used = live if modes is None else switches.held_modes(switch, modes)
        event_value = switches.event_value(switch, operands, used)
        roundoff = switches.event_roundoff(switch, operands, operand_bounds)
        if system.has_arrays:  # An array is only as accurate as its largest entry, so no switch in its tail is clear.
            roundoff = jnp.max(roundoff)
        live_modes += live
        event_values += [jnp.broadcast_to(event_value, mode.shape) for mode in live]
        event_roundoff += [jnp.broadcast_to(roundoff, mode.shape) for mode in live]

    return Instrumented(
        residual=joined([values[slot] for slot in code.outputs]),
        roundoff=finite_or_zero(joined([bounds.get(slot, np.zeros(code.shapes[slot])) for slot in code.outputs])),
        pulse_arguments=_joined(pulse_arguments(code, len(system.jet_indices), values)),
        modes=_joined(live_modes),
        event_values=_joined(event_values),
        event_roundoff=_joined(event_roundoff),
    )


def _classified(system: System) -> Classification:
    return switches.classify(system.program.code, len(system.jet_indices))


def _perform_held(
    found: Classification, modes: Float[AnyArray, " switches"] | None, operation: Operation, operands: list[AnyArray]
) -> Any:
    """Performs one operation, on its branch in `modes` if it is a switch that can be held."""
    if operation.writes not in found.locked:
        return perform_with_finite_slope(operation, operands, found.varying)
    switch = found.switches[operation.writes]
    if modes is not None:
        return switches.result_on_branch(switch, operands, switches.held_modes(switch, modes))
    if switch.kind is Kind.KINK:
        return perform_with_finite_slope(operation, operands, found.varying)
    return switches.result_on_branch(switch, operands, switches.live_modes(switch, operands))


def _roundoff(
    system: System,
    found: Classification,
    values: Mapping[int, AnyArray],
    sizes: Jet,
    modes: Float[AnyArray, " switches"] | None,
) -> dict[int, AnyArray]:
    of_terms = dict(enumerate(system.terms_of(sizes), start=1))
    kink_modes = {
        writes: switches.held_modes(switch, modes)[0]
        for writes, switch in found.switches.items()
        if modes is not None and switch.kind is Kind.KINK and writes in found.locked
    }
    return roundoff_bounds(system.program.code, values, of_terms, found.varying, kink_modes)


def _joined(parts: Iterable[AnyArray]) -> jax.Array:
    flat = [jnp.ravel(part) for part in parts]
    return jnp.concatenate(flat) if flat else jnp.zeros(0)
