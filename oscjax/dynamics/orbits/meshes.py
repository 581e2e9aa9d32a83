"""Adapting a cycle's mesh. Since an orbit changes its shape along a branch, intervals are merged as well as split.

An interval's *load* is its width over the width that it may have. A new mesh gives every interval the same load (de
Boor's equidistribution, 1973).
"""

import itertools

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, TINY
from oscjax.dynamics.orbits.collocation import Evaluation
from oscjax.dynamics.orbits.cycles import MIN_INTERVALS, NO_EVENT, Cycle
from oscjax.equations.analysis.system import error_controlled
from oscjax.solvers import pulse_risk

Loads = Float[np.ndarray, " intervals"]

_AIMED_LOAD = 0.75  # It leaves room for the orbit to change before the mesh must.
_MIN_LOAD = 0.35  # An estimate says little about an interval that is more than twice as wide.
_MAX_LOAD = 3.0  # Nor does that on an unresolved interval justify more than four parts at once.
_WASTEFUL_SHARE = 0.7  # A mesh is replaced if one with this share of its intervals would do.
MIN_SHARE = 1e-13  # Of the period. The phases could not tell the points of a narrower interval apart.

_NOISE_ROUNDOFFS = 20.0  # Terms below this many roundings of the values are noise.
_COEFFICIENT_TOLERANCE = 1e-6  # At the edges, the error of a linear equation is about the square of this.
_EXPONENT_PER_NODE = 0.6  # Up to here, the polynomials follow a mode that grows or turns.
_MAX_VISIBLE_DECAY = 30.0  # A mode with more e-foldings is lost in rounding before its interval ends.


def loads_of(cycle: Cycle, at: Evaluation, tolerance: float, pulse_share: float) -> Loads:
    """What the solution asks of the mesh, and what its linearisation does. `at` is at `cycle`, or close to it.

    The search for unseen pulses splits no interval below `pulse_share`.
    """
    nodes = cycle.rule.count
    ratios = np.maximum(_solution_errors(cycle) / tolerance, _coefficient_errors(at) / _COEFFICIENT_TOLERANCE)
    for_errors = np.minimum(ratios ** (1 / nodes), _MAX_LOAD)
    for_modes = active_exponents(at) / (_EXPONENT_PER_NODE * nodes)
    for_pulses = pulse_risk(at.equation.values.pulse_arguments[:, :nodes].swapaxes(0, 1)).max(axis=1, initial=0)
    for_pulses = np.minimum(for_pulses, cycle.shares / pulse_share)
    loads = np.max([for_errors, for_modes, np.minimum(for_pulses, _MAX_LOAD), MIN_INTERVALS * cycle.shares], axis=0)
    return np.where(cycle.shares > MIN_SHARE, np.maximum(loads, _MIN_LOAD), _MIN_LOAD)


def active_exponents(at: Evaluation) -> Float[np.ndarray, " intervals"]:
    """The most e-foldings by which a mode grows in each interval, or radians by which a visible one turns."""
    exponents = at.exponents
    radians = np.where(exponents.real > -_MAX_VISIBLE_DECAY, abs(exponents.imag), 0)
    return np.maximum(radians, exponents.real).max(axis=(1, 2))


def is_wasteful(cycle: Cycle, loads: Loads) -> bool:
    """Whether a much coarser mesh would do."""
    fixed_edges = np.count_nonzero(cycle.events != NO_EVENT) + 1
    return loads.sum() / _AIMED_LOAD + fixed_edges < _WASTEFUL_SHARE * len(loads)


def equidistributed(cycle: Cycle, loads: Loads) -> Cycle:
    """The cycle on a mesh with equal loads. The first edge and those at events stay."""
    total_loads = np.append(0, loads.cumsum())
    kept = np.union1d(np.flatnonzero(cycle.events != NO_EVENT), [0, len(loads)])
    levels = []
    events = []
    for first, last in itertools.pairwise(kept):
        count = int(np.ceil((total_loads[last] - total_loads[first]) / _AIMED_LOAD))
        levels.append(np.linspace(total_loads[first], total_loads[last], count, endpoint=False))
        events += [cycle.events[first], *[NO_EVENT] * (count - 1)]
    phases = np.interp(np.concatenate([*levels, total_loads[-1:]]), total_loads, cycle.phases)
    parents, _ = cycle.locate((phases[:-1] + phases[1:]) / 2)
    return cycle.on_mesh(phases).replace(modes=cycle.modes[parents], events=np.array(events))


def refined(cycle: Cycle, loads: Loads) -> Cycle:
    """The cycle with its overloaded intervals split. Unlike equidistribution, this cannot go round in circles."""
    return cycle.split(np.where(loads > 1, np.ceil(loads / _AIMED_LOAD), 1).astype(int))


def _tails(cycle: Cycle, at_nodes: Float[np.ndarray, "intervals nodes ..."]) -> Float[np.ndarray, "intervals ..."]:
    """The size of the last two Chebyshev terms of the polynomials through some values. One may vanish by symmetry."""
    nodes = cycle.rule.count
    last_terms = cycle.rule.series[0, nodes - 2 : nodes, :nodes] @ at_nodes.reshape(len(at_nodes), nodes, -1)
    return abs(last_terms).sum(axis=1).reshape(len(at_nodes), *at_nodes.shape[2:])


def _solution_errors(cycle: Cycle) -> Float[np.ndarray, " intervals"]:
    """The last terms of the state's series, relative to its swings. Each integration divides a term by its degree."""
    nodes = cycle.rule.count
    per_integration = cycle.widths / (4 * nodes)
    integrations = np.arange(len(cycle.sizes))
    errors = _tails(cycle, cycle.data[:, :nodes])[:, None] * (per_integration[:, None] ** integrations)[..., None]
    significant = np.maximum(errors - _NOISE_ROUNDOFFS * EPS * abs(cycle.jets).max(axis=(0, 1)), 0)
    return (significant / cycle.sizes)[:, error_controlled(cycle.orders)].max(axis=1)


def _coefficient_errors(at: Evaluation) -> Float[np.ndarray, " intervals"]:
    """The last terms of the linearised equations' coefficients, by their effect. A solution of zero hides them."""
    cycle = at.cycle
    terms = at.equation.residuals.by_jet[:, : cycle.rule.count] * cycle.sizes
    equation_sizes = abs(terms).max(axis=(0, 1)).sum(axis=(1, 2)) + TINY
    return cycle.shares * (_tails(cycle, terms).sum(axis=(2, 3)) / equation_sizes).max(axis=1)
