"""Whether a solution crosses a switch on the unknowns at which an equation jumps.

Such a jump lies along a curve that the mesh does not follow, and may hold the solution on it. Collocation then
converges slowly and erratically, so that the difference of two degrees says little of the error. It is refused. A
switch across which the equation is continuous, as in where(u > 0, u, 0), is only a kink.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from oscjax.equations.analysis.features import Feature
from oscjax.equations.analysis.interval_search import Leaves, SearchRule, overshoot, search
from oscjax.equations.analysis.intervals import Interval
from oscjax.numerics.bisection import bisect
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.check_points import ResidualOnSlab
from oscjax.solvers.pde.grid import PerCell, PerUnknown
from oscjax.solvers.pde.slab import Slab

_MAX_CROSSINGS = 256  # That are examined for each switch, spread over all that are found.

# A jump is as large over the first share of a box as over the second. Even a cube root is far smaller there.
_NARROW_BRACKET = 1e-12  # Not zero: on the threshold itself, sign(u) has a value that nothing feels.
_WIDE_BRACKET = 1e-6


def _hides_mode(bounds: Interval, sampled: Interval, seen: Interval) -> Bool[np.ndarray, "... entries"]:
    return (overshoot(bounds, sampled) > 0) & (sampled.low == sampled.high)


_RULE = SearchRule(_hides_mode, max_boxes=256, max_depth=30)


def state_switches(watched: Sequence[Feature]) -> list[Feature]:
    """The modes of the switches on the unknowns at which a residual may jump."""
    return [feature for feature in watched if feature.may_jump and not feature.is_data]


def jump_crossed(
    watched: Sequence[Feature], slab: Slab, scales: PerUnknown, weights: PerCell, tol: float
) -> str | None:
    """In words, where `slab` crosses a jump that could change it by more than `tol`; or None."""
    problem = slab.grid.problem
    for mode in state_switches(watched):
        on_slab = ResidualOnSlab(mode.residual, slab, scales)
        arguments = on_slab.at_checks()
        found = search(mode, [arguments[index] for index in mode.reads], _RULE, steep=0.0, carried=arguments)
        if found is None or not len(found.leaves.entries):
            continue
        count = len(found.leaves.entries)
        leaves = found.leaves.where(np.linspace(0, count - 1, min(count, _MAX_CROSSINGS)).astype(int))
        jumps, crossings = _jumps_in(on_slab, mode, leaves)

        by_cell = np.zeros([own.mesh.element_count for own in on_slab.axes.values()])
        np.maximum.at(by_cell, on_slab.cells_of(leaves.roots), jumps)
        if (on_slab.in_space(by_cell) * weights).max() * on_slab.response(problem.lengths) > tol:
            return _crossing_text(problem, on_slab, mode, crossings[jumps.argmax()])
    return None


def _jumps_in(
    on_slab: ResidualOnSlab, mode: Feature, leaves: Leaves
) -> tuple[Float[np.ndarray, " leaves"], Float[np.ndarray, "leaves arguments"]]:
    """Where the mode changes between two vertices of each leaf: the residual's jump, or zero; and its arguments."""
    rows = np.arange(len(leaves.entries))
    arguments = leaves.vertices[..., len(mode.reads) :]
    starts = arguments[rows, leaves.values.argmin(axis=1)]
    ends = arguments[rows, leaves.values.argmax(axis=1)]
    start_modes = leaves.values.min(axis=1)

    def on_segments(fractions: Float[np.ndarray, " leaves"]) -> Float[np.ndarray, "arguments leaves"]:
        return (starts + fractions[:, None] * (ends - starts)).T

    def has_changed(fractions: Float[np.ndarray, " leaves"]) -> Bool[np.ndarray, " leaves"]:
        return mode(list(on_segments(fractions)[list(mode.reads)]))[rows, leaves.entries] != start_modes

    def change(before: Float[np.ndarray, " leaves"], after: Float[np.ndarray, " leaves"]) -> np.ndarray:
        return np.abs(on_slab.defects(list(on_segments(after))) - on_slab.defects(list(on_segments(before))))

    before, after = bisect(has_changed, np.zeros(len(rows)), np.ones(len(rows)))
    narrow = change(before - _NARROW_BRACKET, after + _NARROW_BRACKET)
    wide = change(before - _WIDE_BRACKET, after + _WIDE_BRACKET)
    return np.where(narrow > wide / 2, narrow, 0.0), on_segments(after).T


def _crossing_text(
    problem: BoxProblem, on_slab: ResidualOnSlab, mode: Feature, arguments: Float[np.ndarray, " arguments"]
) -> str:
    place = problem.point_text({axis: arguments[axis] for axis in on_slab.axes})
    subject = "the equation" if mode.residual in problem.equations else "a condition"
    return f"{subject} jumps at {switch_text(problem, mode)}, which the solution crosses near {place}"


def switch_text(problem: BoxProblem, mode: Feature) -> str:
    """Such as `a switch on u`."""
    return f"a switch on {' and '.join(problem.names[unknown] for unknown in sorted(mode.unknowns))}"
