"""Giving a cycle an edge wherever its equation switches, as at the stop of a piecewise-linear spring.

Between those edges the switches are held in their modes (see `equations.analysis.switches`), so that Newton's method
sees smooth equations, and moves the edges to the events. Afterwards the modes are checked against the solution.
"""

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS
from oscjax.dynamics.orbits.cycles import NO_EVENT, START, Cycle, Phases
from oscjax.dynamics.systems import DynamicalSystem
from oscjax.equations.analysis.instrumented import Instrumented
from oscjax.numerics.bisection import bisect
from oscjax.solvers import first_hidden_root

_NOISE_ROUNDOFFS = 1e3  # An event function within this many times its rounding error has no sign to trust.
_INSET = 1e-6  # Of an interval. Its outermost samples are this far inside, clear of the events at its edges.
_SAME_PHASE = 1e-10  # Events that are closer together are one, which the equation tests for twice.
_MIN_PART = 0.25  # An old edge is dropped if an event is within this share of a neighbouring interval.


def with_switch_edges(model: DynamicalSystem, cycle: Cycle) -> Cycle | None:
    """The cycle with an edge at each event, and the modes between them held. None if it has those already."""
    if not model.switch_count:
        return None
    model = model.at(cycle.parameter)
    phases = _sample_phases(model, cycle)
    values = _equation_at(model, cycle, phases)
    intervals, _ = cycle.locate(phases)
    held = cycle.modes[intervals]
    if not ((values.modes != held) & (_has_sign(values) | np.isnan(held))).any():
        return None

    event_phases, switches = _events(model, cycle, np.append(phases, phases[0] + 1))
    edges, events = _merged_edges(cycle, event_phases, switches)
    placed = cycle.on_mesh(edges)
    middles = (edges[:-1] + edges[1:]) / 2
    return placed.replace(modes=_equation_at(model, cycle, middles).modes, events=events)


def _equation_at(model: DynamicalSystem, cycle: Cycle, phases: Phases) -> Instrumented:
    return model.linearize(cycle.period * phases, cycle.jets_at(phases)).values


def _has_sign(values: Instrumented) -> Bool[np.ndarray, "... switches"]:
    return abs(values.event_values) >= _NOISE_ROUNDOFFS * EPS * values.event_roundoff


def _sample_phases(model: DynamicalSystem, cycle: Cycle) -> Float[np.ndarray, " places"]:
    """Rising phases in one period: the nodes and check points, and where an event function seems to graze zero."""
    fractions = np.unique(np.clip(cycle.rule.points[: START + 1], _INSET, 1 - _INSET))
    phases = cycle.phases[:-1, None] + cycle.shares[:, None] * fractions
    event_values = _equation_at(model, cycle, phases).event_values.swapaxes(0, 1)
    dips = first_hidden_root(fractions, event_values, np.ones(event_values.shape, bool))
    dip_phases = cycle.phases[:-1, None] + cycle.shares[:, None] * dips
    return np.union1d(phases, dip_phases[dips < 1])


def _events(model: DynamicalSystem, cycle: Cycle, phases: Phases) -> tuple[Phases, np.ndarray]:
    """The phase of each change of a mode between neighbouring `phases`, and its switch."""
    values = _equation_at(model, cycle, phases)
    has_sign = _has_sign(values)
    places, switches = np.nonzero((values.modes[1:] != values.modes[:-1]) & (has_sign[1:] | has_sign[:-1]))
    if not len(places):
        return np.zeros(0), switches

    def has_changed(middles: Phases) -> np.ndarray:
        modes = _equation_at(model, cycle, middles).modes
        return modes[np.arange(len(middles)), switches] != values.modes[places, switches]

    _, after = bisect(has_changed, phases[places], phases[places + 1])
    return after, switches


def _merged_edges(cycle: Cycle, event_phases: Phases, switches: np.ndarray) -> tuple[Phases, np.ndarray]:
    """A mesh with the events, the first edge, and the old edges that are clear of the events; and each edge's event."""
    from_first = (event_phases - cycle.offset + _SAME_PHASE) % 1 - _SAME_PHASE
    event_phases = cycle.offset + np.where(from_first < _SAME_PHASE, 0, from_first)
    old = cycle.phases[1:-1]
    distances = abs(old[:, None] - event_phases).min(axis=1, initial=1)
    is_clear = distances > _MIN_PART * np.minimum(cycle.shares[:-1], cycle.shares[1:])

    phases = np.concatenate([event_phases, [cycle.offset], old[is_clear]])
    events = np.append(switches, np.full(len(phases) - len(switches), NO_EVENT))
    order = np.argsort(phases, kind="stable")  # An event at the first edge stays ahead of it, and so replaces it.
    distinct = order[np.diff(phases[order], prepend=-np.inf) > _SAME_PHASE]
    return np.append(phases[distinct], cycle.offset + 1), events[distinct]
