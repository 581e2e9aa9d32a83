"""A start for a problem whose equation jumps where an unknown crosses a level.

Newton's method sees no slope in a jump, and may swing between its two sides for ever. So the places of the jumps are
made unknowns, as free boundaries (Ascher, Mattheij and Russell, chapter 11). Between them the switches are held in
their modes, which makes the equation smooth, and an outer Newton method moves each to the zero of its event function.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import EPS
from oscjax.equations.analysis.instrumented import switches_of
from oscjax.solvers.bvp.evaluation import evaluate, sample_equation
from oscjax.solvers.bvp.newton import solve_on_mesh
from oscjax.solvers.bvp.problem import BoundaryProblem
from oscjax.solvers.bvp.refinement import split_evenly
from oscjax.solvers.bvp.spline import Edges, Spline, data_fractions, prolong, spline_from_jets
from oscjax.solvers.bvp.switches import missing_switch_edges

_INTERVALS_PER_PHASE = 4  # Most smooth phases are then solved to rounding, so that later meshes move no boundary.
_MAX_SEQUENCES = 6  # Of phases. Each solution shows which to try next.
_MAX_BOUNDARIES = 16  # Each costs a solve in every outer iteration.
_MAX_ITERATIONS = 20
_MAX_SHRINKAGE = 0.7  # The share of its length that a phase may lose in one iteration.
_DIFFERENCE_SHARE = 1e-7  # Of the shortest phase: about the square root of rounding.
_SETTLED_ROUNDOFFS = 100  # A boundary that moves by fewer roundings of the domain has settled.


class _Phases(NamedTuple):
    """The stretches in which no switch changes its mode.

    Attributes:
        ends: Where they meet, with the ends of the domain.
        modes: The modes in each.
        free: The indices in `ends` of the free boundaries.
        switches: The switch whose event function is zero at each of those.
    """

    ends: Edges
    modes: Float[np.ndarray, "phases switches"]
    free: Int[np.ndarray, " boundaries"]
    switches: Int[np.ndarray, " boundaries"]

    @property
    def mesh(self) -> Edges:
        return split_evenly(self.ends, np.full(len(self.modes), _INTERVALS_PER_PHASE))

    def moved(self, shifts: Float[np.ndarray, " boundaries"]) -> "_Phases":
        ends = self.ends.copy()
        ends[self.free] += shifts
        return self._replace(ends=ends)


def with_free_boundaries(problem: BoundaryProblem, start: Spline) -> Spline | None:
    """A spline near the solution that has an edge at each jump, or None if no jump moves or none is found."""
    switches = switches_of(problem.system)
    if not (switches.is_jump & ~switches.time_only).any():
        return None
    spline = start
    for _ in range(_MAX_SEQUENCES):
        phases = _phases_of(problem, spline)
        if len(phases.free) > _MAX_BOUNDARIES:
            return None
        held_modes = np.repeat(phases.modes, _INTERVALS_PER_PHASE, axis=0)
        placed = _placed(dataclasses.replace(problem, held_modes=held_modes), phases, _resampled(spline, phases.mesh))
        if placed is None:
            return None
        spline = placed
        if (evaluate(problem, spline).equation.modes == held_modes[:, None]).all():
            return spline
    return None


def _phases_of(problem: BoundaryProblem, spline: Spline) -> _Phases:
    """The phases that a spline passes through. They also end at the places of conditions, which stay fixed."""
    edges = np.union1d(spline.edges, missing_switch_edges(evaluate(problem, spline)))
    modes = evaluate(problem, prolong(spline, spline.rule, edges)).equation.modes[:, spline.rule.count // 2]
    changes = np.pad(modes[1:] != modes[:-1], ((1, 1), (0, 0)))
    is_fixed = np.isin(edges, [*problem.domain, *problem.term_places])
    is_end = changes.any(axis=1) | is_fixed

    switches = switches_of(problem.system)
    may_move = (changes & ~is_fixed[:, None] & ~switches.time_only[None])[is_end]
    (free,) = np.nonzero(may_move.any(axis=1))
    return _Phases(edges[is_end], modes[is_end[:-1]], free, may_move[free].argmax(axis=1))


def _resampled(spline: Spline, edges: Edges) -> Spline:
    """About the same functions on any other mesh."""
    places = edges[:-1, None] + np.diff(edges)[:, None] * data_fractions(spline.rule)
    sources = np.searchsorted(spline.edges[:-1], places.ravel(), side="right") - 1
    fractions = (places.ravel() - spline.edges[sources]) / spline.widths[sources]
    jets = spline.jets_at(sources, fractions[:, None])
    return spline_from_jets(spline.rule, edges, jets.reshape(*places.shape, *jets.shape[2:]))


def _placed(held: BoundaryProblem, phases: _Phases, start: Spline) -> Spline | None:
    """The solution once the boundaries have settled, or as far as they got. The Jacobian is by finite differences."""
    solved = _solved(held, phases, start)
    for _ in range(_MAX_ITERATIONS if len(phases.free) else 0):
        if solved is None:
            return None
        spline, event_values = solved
        lengths = np.diff(phases.ends)
        difference = _DIFFERENCE_SHARE * lengths.min()
        beside = [_solved(held, phases.moved(shifts), spline) for shifts in difference * np.eye(len(phases.free))]
        columns = [(each[1] - event_values) / difference for each in beside if each is not None]
        if len(columns) < len(beside):
            break
        shifts = -np.linalg.lstsq(np.column_stack(columns), event_values)[0]

        shrinkage = (1 - np.diff(phases.moved(shifts).ends) / lengths).max()
        phases = phases.moved(shifts * _MAX_SHRINKAGE / max(shrinkage, _MAX_SHRINKAGE))
        solved = _solved(held, phases, spline)
        if abs(shifts).max() < _SETTLED_ROUNDOFFS * EPS * abs(phases.ends).max():
            break
    return None if solved is None else solved[0]


def _solved(
    held: BoundaryProblem, phases: _Phases, start: Spline
) -> tuple[Spline, Float[np.ndarray, " boundaries"]] | None:
    """The solution for boundaries that stay where they are, and the event value at each."""
    edges = phases.mesh
    root = solve_on_mesh(held, start._replace(edges=edges)) if len(edges) == len(start.edges) else None
    if root is None:
        return None
    firsts = np.arange(len(phases.modes)) * _INTERVALS_PER_PHASE
    places = edges[firsts, None]
    jets = root.spline.jets_at(firsts, np.zeros_like(places))
    equation, _ = sample_equation(held.system, places, np.zeros_like(places), jets, abs(jets), phases.modes[:, None])
    event_values = equation.event_values[phases.free, 0, phases.switches]
    return (root.spline, event_values) if np.isfinite(event_values).all() else None
