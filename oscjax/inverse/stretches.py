"""Where to cut the recordings, so that the true solution from each cut stays near the search's path.

Most need no cut. A chaotic one is cut wherever a small change has grown by a fixed factor, and a very long one where
the path's own errors have added up.
"""

import itertools
from typing import NamedTuple

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.inverse.paths import Path
from oscjax.inverse.recordings import MAX_VARIABLES, Measurements, Recording
from oscjax.inverse.shooting import Solver, Stretch, sampled

_DEPARTURE = 0.15  # How far the solution may stray from the path, beside its size.
_NUDGE, _GROWTH = 1e-6, 30.0


class Division(NamedTuple):
    """The stretches, the `z` that follows the path, and whether the cuts are there to stay."""

    stretches: list[Stretch]
    z: np.ndarray
    final: bool


def divided(solver: Solver, data: Measurements, path: Path, sizes: np.ndarray) -> Division:
    """For a `path` whose entries vary by about `sizes`."""
    grid, p, stretches, z, final = path.grid, len(path.theta), [], list(path.theta), True
    for index, recording in enumerate(data.recordings):
        cuts, chaotic = _cuts(solver, path, sizes * grid.envelope, *np.flatnonzero(grid.recording == index)[[0, -1]])
        final &= chaotic or len(cuts) == 2
        rows = [*np.searchsorted(recording.t, grid.t[cuts[:-1]]), None]
        for k, (first, last) in enumerate(itertools.pairwise(cuts)):
            free = ~np.isin(np.arange(len(sizes)), () if k else solver.model.given)
            samples = Recording(*(array[rows[k] : rows[k + 1]] for array in recording))
            columns, own = np.append(np.arange(p), len(z) + np.arange(free.sum())), sizes * grid.envelope[first]
            stretches.append(Stretch(index, grid.t[first], grid.t[last], samples, free, columns, own))
            z += list(path.x[first, free])
    return Division(stretches, np.array(z), final)


def _cuts(solver: Solver, path: Path, sizes: np.ndarray, first: int, last: int) -> tuple[list[int], bool]:
    """Nodes from `first` to `last`, and whether the motion is chaotic."""
    cuts, (gaps, growth) = [first], _followed(solver, path, sizes, first, last)
    # Orbits of different periods part too, but only in proportion to the time.
    chaotic = np.median(growth[-20:]) > _GROWTH + 3 * len(growth)
    while True:
        near = (gaps < _DEPARTURE) & ((growth < _GROWTH) | ~chaotic)
        reach = len(near) - 1 if near.all() else max(int(near.argmin()) - 1, 2)
        cuts.append(min(cuts[-1] + reach, last))
        if cuts[-1] == last:
            return cuts, bool(chaotic)
        if len(cuts) * sizes.shape[1] > MAX_VARIABLES:
            raise ConvergenceError("The solutions part too quickly to be followed this far. Use a shorter record.")
        gaps, growth = _followed(solver, path, sizes, cuts[-1], min(cuts[-1] + 4 * reach, last))


def _followed(solver: Solver, path: Path, sizes: np.ndarray, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """At each node, how far the solution from node `first` is from the path, and how much a small change has grown."""
    t, x, sizes = (array[first : last + 1] for array in (path.grid.t, path.x, sizes))
    nudge = _NUDGE * sizes[0] * np.cos(np.arange(x.shape[1]) + 0.5)
    solution, nudged = (solver(path.theta, state, t[0], t[-1]) for state in (x[0], x[0] + nudge))
    if (end := solution.bounds[0, 1]) < t[:3].max():
        raise ConvergenceError(
            f"With the best constants found, the solution cannot be continued past {solution.inputs[0]} = {end:.6g}: "
            "it becomes infinite there, or leaves the values for which the equation is defined. End the record before "
            "that, or give bounds."
        )
    ours, others = (sampled(curve, solver.model.entries, t) for curve in (solution, nudged))
    slack = sizes + 2 * abs(np.gradient(x, axis=0))  # In a sudden turn, a slight delay opens a gap that closes again.
    return (abs(ours - x) / slack).max(axis=1), (abs(others - ours) / slack).max(axis=1) / _NUDGE
