"""Where an equation's switches change their modes along a spline. A polynomial cannot span such a place."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import EPS
from oscjax.equations.analysis.instrumented import Instrumented, switches_of
from oscjax.solvers.bvp.evaluation import SplineEvaluation, sample_equation
from oscjax.solvers.ode.features import first_hidden_root
from oscjax.solvers.ode.residuals import NOISE_ROUNDOFFS

_MIN_DIP_FRACTION = 1e-6  # Of the interval. A dip that is nearer to an edge is at that edge.
_SECTIONS = 32  # Into which a bracket is cut at once.
_MAX_MULTISECTIONS = 13  # As many as 65 halvings, which is more than a float has bits.

# A switch is at an edge if it is within two floats of it, plus a share of the domain. The place of one that depends on
# the unknowns carries their error, and so moves a little whenever the mesh changes.
_EDGE_ROUNDOFFS = 2
_FIXED_SWITCH_TOLERANCE = 1e-18
_MOVING_SWITCH_TOLERANCE = 1e-13


class _Brackets(NamedTuple):
    """Pairs of places in one of the `intervals`, between which one of the `switches` leaves the mode it had."""

    intervals: Int[np.ndarray, " brackets"]
    switches: Int[np.ndarray, " brackets"]
    modes: Float[np.ndarray, " brackets"]
    before: Float[np.ndarray, " brackets"]
    after: Float[np.ndarray, " brackets"]


def missing_switch_edges(at: SplineEvaluation) -> Float[np.ndarray, " places"]:
    """The places, not yet edges, where a mode changes or an event function may touch zero between two samples."""
    if not at.equation.modes.shape[-1]:
        return np.zeros(0)
    spline = at.spline
    fractions = np.sort(spline.rule.points)
    places = spline.edges[:-1, None] + spline.widths[:, None] * fractions
    places[:, -1] = spline.edges[1:]  # The sum may have rounded to another float.
    equation = _equation_at(at, np.arange(len(places)), places)
    crossings = _inner_crossings(at, _mode_changes(equation, places))
    return np.append(crossings, _hidden_dips(at, equation, fractions))


def _equation_at(
    at: SplineEvaluation, intervals: Int[np.ndarray, " chosen"], places: Float[np.ndarray, "chosen places"]
) -> Instrumented:
    """The equation along the spline, at some places in each of some intervals."""
    spline = at.spline
    fractions = (places - spline.edges[intervals, None]) / spline.widths[intervals, None]
    jets = spline.jets_at(intervals, fractions)
    jet_sizes = np.broadcast_to(abs(at.jets[intervals]).max(axis=1, keepdims=True), jets.shape)
    equation, _ = sample_equation(at.problem.system, places, np.zeros_like(places), jets, jet_sizes)
    return equation


def _mode_changes(equation: Instrumented, places: Float[np.ndarray, "intervals points"]) -> _Brackets:
    """The neighbouring places between which a mode changes by more than rounding can explain."""
    modes = equation.modes
    has_sign = abs(equation.event_values) >= NOISE_ROUNDOFFS * EPS * equation.event_roundoff
    changes = (modes[:, 1:] != modes[:, :-1]) & (has_sign[:, 1:] | has_sign[:, :-1])
    intervals, points, switches = np.nonzero(changes)
    return _Brackets(
        intervals=intervals,
        switches=switches,
        modes=modes[intervals, points, switches],
        before=places[intervals, points],
        after=places[intervals, points + 1],
    )


def _inner_crossings(at: SplineEvaluation, brackets: _Brackets) -> Float[np.ndarray, " places"]:
    """The first float with the new mode in each bracket, unless an edge is there already."""
    if not len(brackets.intervals):
        return np.zeros(0)
    inner = _clear_of_edges(at, brackets)
    changed_before, changed_after = _has_changed(at, inner, np.column_stack([inner.before, inner.after])).T
    has_crossing = (inner.before < inner.after) & changed_after & ~changed_before
    return _multisect(at, _Brackets(*(field[has_crossing] for field in inner)))


def _multisect(at: SplineEvaluation, brackets: _Brackets) -> Float[np.ndarray, " brackets"]:
    """Narrows the brackets to neighbouring floats, and returns their upper ends.

    A call of the compiled equation costs the same for one point as for a batch, so `numerics.bisection` would take five
    times as long. That would double the time of a small problem with a switch.
    """
    each = np.arange(len(brackets.intervals))
    before = brackets.before
    after = brackets.after
    for _ in range(_MAX_MULTISECTIONS):
        if np.all(np.nextafter(before, np.inf) >= after):
            break
        places = np.linspace(before, after, _SECTIONS + 1, axis=1)
        first_changed = np.maximum(_has_changed(at, brackets, places).argmax(axis=1), 1)
        before = places[each, first_changed - 1]
        after = places[each, first_changed]
    return after


def _clear_of_edges(at: SplineEvaluation, brackets: _Brackets) -> _Brackets:
    """The brackets without their parts that count as being at an edge."""
    edges = at.spline.edges
    is_fixed = switches_of(at.problem.system).time_only[brackets.switches]
    shares = np.where(is_fixed, _FIXED_SWITCH_TOLERANCE, _MOVING_SWITCH_TOLERANCE)

    def margin(edge: np.ndarray) -> np.ndarray:
        return _EDGE_ROUNDOFFS * EPS * abs(edge) + shares * np.ptp(edges)

    starts = edges[brackets.intervals]
    ends = edges[brackets.intervals + 1]
    before = np.maximum(brackets.before, starts + margin(starts))
    after = np.minimum(brackets.after, ends - margin(ends))
    return brackets._replace(before=before, after=after)


def _has_changed(
    at: SplineEvaluation, brackets: _Brackets, places: Float[np.ndarray, "brackets places"]
) -> Bool[np.ndarray, "brackets places"]:
    """Whether each bracket's switch has left its mode at some places in its interval."""
    modes = _equation_at(at, brackets.intervals, places).modes
    return modes[np.arange(len(places)), :, brackets.switches] != brackets.modes[:, None]


def _hidden_dips(
    at: SplineEvaluation, equation: Instrumented, fractions: Float[np.ndarray, " points"]
) -> Float[np.ndarray, " places"]:
    """In each interval, the first place where an event function seems to turn round near zero. An edge there tells."""
    in_own_mode = equation.modes == equation.modes[:, 1:2]  # The point at the start may belong to the interval before.
    dips = first_hidden_root(fractions, equation.event_values.swapaxes(0, 1), in_own_mode.swapaxes(0, 1))
    first_dips = dips.min(axis=1)
    is_inside = (first_dips > _MIN_DIP_FRACTION) & (first_dips < 1 - _MIN_DIP_FRACTION)
    places = at.spline.edges[:-1] + first_dips * at.spline.widths
    return places[is_inside]
