"""The variance of a fitted solution along its record, by the delta method.

It is kept as a piecewise polynomial, so that a confidence band needs neither the equation nor its inputs.
"""

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import finite_or_zero
from oscjax.inverse.flow import joined
from oscjax.inverse.ode_model import Times
from oscjax.inverse.optimum import ShootingOptimum
from oscjax.numerics import chebyshev
from oscjax.solvers import OdeSolution

# A variance oscillates twice as fast as the solution. So many terms follow it to 1e-4 over so many steps of the grid.
_TERMS = 10
_STEPS_PER_WINDOW = 4


def solution_variances(best: ShootingOptimum, solutions: tuple[OdeSolution, ...]) -> tuple[OdeSolution, ...]:
    """For each of the `solutions`, the variance of each unknown, in the form of another solution."""
    shooter = best.problem.shooter
    grid = best.trajectory.grid
    columns = shooter.model.unknown_columns
    points = chebyshev.roots(_TERMS)
    parts: list[list[OdeSolution]] = [[] for _ in solutions]
    for index, (segment, shot) in enumerate(zip(best.problem.segments, best.iterate.shots, strict=True)):
        edges = _window_edges(grid.t[grid.recording == segment.recording], segment.start, segment.end)
        t = edges[:-1, None] + np.diff(edges)[:, None] * (points + 1) / 2
        derivatives, _ = shooter.integrator.sampled(shot.stretch, t.ravel(), columns).derivatives()
        slopes = np.tensordot(finite_or_zero(derivatives), shot.jacobian().numbers, 1)
        variances = np.sum(np.tensordot(slopes, _covariance(best, index), 1) * slopes, axis=-1)
        coefficients = chebyshev.interpolation(points) @ variances.reshape(*t.shape, -1)
        like = solutions[segment.recording]
        parts[segment.recording].append(like.replace(edges=edges, coefficients=coefficients, residuals=None))
    return tuple(map(joined, parts))


def _window_edges(nodes: Times, start: float, end: float) -> Times:
    inner = nodes[(start <= nodes) & (nodes < end)]
    return np.append(inner[::_STEPS_PER_WINDOW], end)


def _covariance(best: ShootingOptimum, index: int) -> Float[np.ndarray, "own own"]:
    """That of one segment's variables.

    The noise's model says nothing of a later segment's. It gets the classical one, widened as the first segment's was.
    """
    segments = best.problem.segments
    own = np.ix_(segments[index].columns, segments[index].columns)
    if index not in best.problem.joins:
        return best.errors.matrix[own]
    first = segments[0].columns
    widening = best.errors.matrix.diagonal()[first] / best.errors.white_matrix.diagonal()[first]
    return np.fmax.reduce(widening, initial=1.0) * best.errors.white_matrix[own]
