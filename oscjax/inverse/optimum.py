"""From the search's path to the least-squares optimum of the true solution, and its uncertainty."""

import contextlib
from typing import NamedTuple

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.inverse.objective import Objective
from oscjax.inverse.paths import Path
from oscjax.inverse.recordings import Measurements
from oscjax.inverse.search import Found
from oscjax.inverse.shooting import Shooting, Shot, Solver, Stretch, sampled
from oscjax.inverse.stretches import divided
from oscjax.optimize.covariance import Covariance

_ROUNDS = 6  # Of the augmented Lagrangian method that closes the jumps between stretches.
_DIVISIONS = 4
_STEPS = 60
_HOP = 0.12


class Optimum(NamedTuple):
    """The best `z`, with each stretch's shot, and the same as a `path`.

    `variance` is the noise's, `pinned` marks the constants at a bound, and `jump` is the largest gap that is left
    between two stretches, beside the state's size.
    """

    z: np.ndarray
    path: Path
    stretches: list[Stretch]
    shots: list[Shot]
    cost: float
    variance: float
    covariance: Covariance
    pinned: np.ndarray
    jump: float
    converged: bool


def optima_of(found: Found, data: Measurements, hopeless: bool) -> list[Optimum]:
    """The optima near the search's paths. A `hopeless` one gets only a few steps, for the figure."""
    first = _optimum_near(found, found.path, data, 5 if hopeless else _STEPS)
    optima, paths = [first], list(found.rivals)
    if found.path.stalled and not hopeless and first.path.cost > 1.3 * found.floor * first.path.grid.count:
        # Switches put kinks in the cost, with false minima beside them that the search could not weigh.
        hops = _HOP * np.eye(len(first.path.theta))[~found.dimensions.moments][:4]
        paths += [
            first.path._replace(theta=found.model.clipped(first.path.theta * (1 + hop))) for hop in (*hops, *-hops)
        ]
    for path in paths:
        with contextlib.suppress(ConvergenceError):
            optima.append(_optimum_near(found, path, data, _STEPS))
    return optima


def _optimum_near(found: Found, path: Path, data: Measurements, steps: int) -> Optimum:
    """Takes at most `steps` of Levenberg-Marquardt from `path`, in each round."""
    solver = Solver(found.model, 2000 + 10 * len(path.x))
    natural = np.where(found.dimensions.moments, found.scales, np.maximum(abs(path.theta), 1e-2 * found.scales))
    for left in reversed(range(_DIVISIONS)):  # A few steps between cuts give a truer path, which needs fewer.
        stretches, z, final = divided(solver, data, path, found.sizes)
        scales = np.concatenate([natural, *(stretch.sizes[stretch.free] for stretch in stretches)])
        problem = Objective(Shooting(solver, data, stretches, scales))
        if not np.isfinite(problem.residuals(z)).all():
            raise ConvergenceError("With the best constants found, the equation has no solution over the whole record.")
        if final or not left:
            break
        path = _along(problem, problem.descend(z, min(steps, 6)).params, path)
    converged, jump = True, 0.0
    for _ in range(_ROUNDS):
        end = problem.descend(z, steps)
        z, converged, jumps = end.params, bool(end.converged), problem.jumps(problem.shots(end.params))
        problem.targets += jumps
        if (jump := abs(jumps / problem.sizes).max(initial=0)) < 1e-7 or not converged:
            break
    p, shots = len(path.theta), problem.shots(z)
    z[:p] = found.model.clipped(z[:p])
    squares = np.sum([np.sum(shot.misfits**2, axis=0) for shot in shots], axis=0)
    variances = np.ones(len(squares)) if data.barred else _variances(squares, data, len(z) - problem.targets.size)
    pinned = (z[:p] == found.model.low) | (z[:p] == found.model.high)
    spread = problem.covariance(z, variances)
    variance = max(variances @ data.counts / data.count, problem.floor**2)
    return Optimum(
        z,
        _along(problem, z, path),
        stretches,
        shots,
        squares.sum(),
        variance,
        spread,
        pinned,
        jump,
        converged and jump < 1e-4,
    )


def _along(problem: Objective, z: np.ndarray, path: Path) -> Path:
    """The shots from `z`, on the grid of `path`."""
    grid, model = path.grid, problem.shooting.solver.model
    table = np.empty((len(grid.t), len(model.entries) + len(model.channels)))
    for stretch, shot in zip(problem.stretches, problem.shots(z), strict=True):
        nodes = (grid.recording == stretch.recording) & (stretch.start <= grid.t) & (grid.t <= stretch.end)
        table[nodes] = sampled(shot.solution, model.entries + model.channels, grid.t[nodes])
    x, curves = np.hsplit(table, [len(model.entries)])
    misfits = grid.weights * (curves - grid.values)
    return Path(grid, x, model.clipped(z[: len(path.theta)]), np.sum(misfits**2), misfits)


def _variances(squares: np.ndarray, data: Measurements, variables: int) -> np.ndarray:
    """Each channel's own, drawn towards the pooled one only where it has too few samples to tell."""
    freedom = data.counts * (1 - variables / data.count)
    return np.where(freedom >= 3, squares / freedom, squares.sum() / freedom.sum())
