"""Problems without a time axis: damped Newton's method on the whole box, refining the mesh until it suffices."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oscjax.equations.guess import Guess
from oscjax.solvers.pde import accuracy, refining
from oscjax.solvers.pde import mesh as series
from oscjax.solvers.pde.accuracy import EXTRA_POINTS, Piece, Run
from oscjax.solvers.pde.budget import Budget, Stuck
from oscjax.solvers.pde.direct import Inverse, Singular
from oscjax.solvers.pde.grid import Grid, Slopes
from oscjax.solvers.pde.iteration import Inverses, Settled, settle
from oscjax.solvers.pde.statement import Statement
from oscjax.solvers.pde.survey import Survey

_ROUNDING = 1e-13
_SINGULAR = 1e9  # A response this many times its cause may be the reciprocal of a rounding error.


def solve_steady(
    stated: Statement, seen: Survey, corners: np.ndarray, goal: float, budget: Budget, guess: Guess | None
) -> Run:
    """Refines until the last coefficients are below `goal`, then solves once more at a higher degree."""
    newton = _Newton(Inverses(budget), goal, np.ones((len(stated.names),) * 2))
    try:
        grid = Grid(stated, seen.meshes, accuracy.points_for(goal))
        grid = refining.refined(grid, [0.0] * len(grid.meshes))
        if stated.linear:
            newton.require_unique(grid, np.zeros((grid.size, 1)))
        grid, coefficients = _first(newton, grid, guess)
        for level in itertools.count():
            scales, weights = newton.scales(grid, coefficients), refining.importance(grid, corners)
            tails = refining.tails(grid, coefficients, scales, weights)
            if max(map(np.max, tails)) <= goal:
                break
            slack = goal * 0.9 ** (level + 1)  # Falling, so that no element is joined and cut for ever.
            last, grid = grid, refining.coarsened(grid, coefficients, scales, weights, slack, slack)
            if grid is not last:
                tails = refining.tails(
                    grid, grid.taken_from(last, coefficients), scales, refining.importance(grid, corners)
                )
            grid = refining.refined(grid, refining.cuts_for(grid, tails, goal))
            coefficients = newton.solved(grid, grid.taken_from(last, coefficients))
        if not stated.linear:
            newton.require_unique(grid, coefficients)
        fine = Grid(stated, grid.meshes, grid.points + EXTRA_POINTS)
        piece = Piece(fine, newton.solved(fine, fine.taken_from(grid, coefficients)))
    except Stuck as stuck:
        return Run([], [], newton.influence, stuck)
    gap = accuracy.gap(piece, Piece(grid, coefficients), corners)
    return Run([piece], [gap._replace(outside=gap.outside + newton.miss * scales)], newton.influence)


class _Diverged(Stuck):
    def __init__(self) -> None:
        super().__init__(
            "Newton's method finds no solution. There may be none; if there is, pass a rough one as guess=", final=True
        )


def _first(newton: "_Newton", grid: Grid, guess: Guess | None) -> tuple[Grid, np.ndarray]:
    """A solution on `grid`, or on a finer one if that is too coarse to have any."""
    for _ in range(5 - len(grid.meshes)):
        for start in [guess] if guess else _constants(grid.stated):
            try:
                return grid, newton.solved(grid, _interpolated(grid, start))
            except _Diverged:
                continue
        grid = refining.refined(grid, [0.5] * len(grid.meshes))
    raise _Diverged


def _constants(stated: Statement) -> list[Guess]:
    """Flat starts: the mean of the values given on the faces, and another, in case the equation degenerates there."""
    point = list(np.ix_(*(np.linspace(low, high, 11)[1:-1] for low, high in stated.bounds)))
    given: list[list[float]] = [[] for _ in stated.names]
    for residual in itertools.chain(*stated.conditions):
        if len(residual.terms) == 1 and not any(residual.terms[0].orders):
            values = -residual(point, [0.0]) / residual.slopes(point, [0.0])[0]
            given[residual.terms[0].unknown].append(np.nan_to_num(values, posinf=0, neginf=0).mean())
    means = np.array([np.mean(values or [0.0]) for values in given])
    return [lambda *point, level=level: level for level in (means, np.where(means == 0, 1, 2 * means))]


def _interpolated(grid: Grid, function: Guess) -> np.ndarray:
    parts = []
    for unknown, modes in enumerate(grid.modes.tolist()):
        points = [series.nodes(count) for count in modes]
        values = function(*(x[..., 0] for x in grid.coordinates(points)))[..., unknown, None]
        matrices = [series.repeated(series.fitted(x), np.ones(n)) for x, n in zip(points, grid.counts, strict=True)]
        parts.append(series.across(matrices, np.broadcast_to(values, (*grid.shapes[unknown], 1))))
    return grid.joined(parts)


class _Newton:
    """Remembers which inverse works, and what the last solve found: the unknowns' influence, and its own miss."""

    def __init__(self, inverses: Inverses, goal: float, influence: np.ndarray) -> None:
        self.inverses, self.goal, self.influence, self.miss = inverses, goal, influence, 0.0

    def scales(self, grid: Grid, coefficients: np.ndarray) -> np.ndarray:
        return accuracy.units(accuracy.magnitudes(grid, coefficients), self.influence)

    def rows(self, grid: Grid, coefficients: np.ndarray, slopes: Slopes | None = None) -> np.ndarray:
        self.inverses.budget.spend(1e-3 + 2e-7 * grid.size)
        return grid.rows([coefficients], slopes=slopes)

    def solved(self, grid: Grid, x: np.ndarray) -> np.ndarray:
        """Steps are damped until they shrink the next correction, which unlike the residual has the unknowns' units."""
        last = np.inf
        for _ in range(60):
            rows, slopes = self.rows(grid, x), grid.slopes([x])
            if not np.isfinite(rows).all():
                if grid.stated.linear:
                    raise Stuck("the equation or a condition is not finite somewhere in the domain", final=True)
                raise _Diverged
            accuracy_needed = _ROUNDING if grid.stated.linear else max(_ROUNDING, min(1e-4, 1e-3 * last**2))
            try:
                inverse, (target, self.miss, _) = self.linear(grid, slopes, x, rows, accuracy_needed)
            except Singular:
                raise _Diverged from None
            if grid.stated.linear and np.isfinite(self.miss):
                return target
            scales = grid.each(self.scales(grid, target))
            size = np.abs((target - x) / scales).max()
            if size <= max(_ROUNDING, 10 * self.miss * (self.miss < self.goal)) or last / 2 < size < self.goal / 10:
                self.miss = max(self.miss, size)
                return target
            last, merit = size, np.linalg.norm(inverse(rows) / scales)
            for damping in 0.5 ** np.arange(12):
                trial = x + damping * (target - x)
                if size < 1e-6 or np.linalg.norm(inverse(self.rows(grid, trial)) / scales) <= (1 - damping / 4) * merit:
                    break
            else:
                break
            x = trial
        raise _Diverged

    def linear(
        self, grid: Grid, slopes: Slopes, x: np.ndarray, rows: np.ndarray, goal: float
    ) -> tuple[Inverse, Settled]:
        """Where the linearisation about `x` vanishes."""
        self.influence = accuracy.influences(grid, slopes)
        enough = max(10 * goal, self.goal / 10)
        while True:
            inverse = self.inverses.of(grid, slopes, np.zeros(1), self.scales(grid, x))
            found = settle(
                lambda y, inverse=inverse: inverse(rows + self.rows(grid, y - x, slopes)),  # type: ignore[misc]
                x,
                lambda y: grid.each(self.scales(grid, y)),
                goal,
                enough,
                200 if self.inverses.separable else 10,
            )
            if found.miss <= enough or not self.inverses.separable:
                return inverse, found
            self.inverses.separable = False

    def require_unique(self, grid: Grid, x: np.ndarray) -> None:
        """Raises `Stuck` if the response to a smooth source is huge, and different at two degrees."""
        slopes = grid.slopes([x])
        self.influence = accuracy.influences(grid, slopes)
        scales, rows = self.scales(grid, x), self.rows(grid, x)
        for _ in range(4):
            fine = Grid(grid.stated, grid.meshes, grid.points + EXTRA_POINTS)
            try:
                response = self.response(grid, x, scales)
                gain = (accuracy.magnitudes(grid, response) / scales).max()
                if gain < (100 if rows.any() else 0):
                    return
                again = self.response(fine, fine.taken_from(grid, x), scales)
            except Singular:
                raise Stuck(f"the conditions do not fix one solution. {_ADVICE}", final=True) from None
            apart = accuracy.magnitudes(fine, again - fine.taken_from(grid, response))
            if np.all(apart <= 0.01 * accuracy.magnitudes(fine, again)):
                return
            if not gain < _SINGULAR:
                raise Stuck(self.why_singular(grid, x, gain), final=True)
            if grid.size > 5000:
                return
            coarse, grid = grid, refining.refined(grid, [0.5] * len(grid.meshes))
            x = grid.taken_from(coarse, x)

    def response(self, grid: Grid, x: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """To a source as large as the equations' own terms. It has no symmetry, so it excites every mode."""
        stated, slopes, rows = grid.stated, grid.slopes([x]), np.zeros((grid.size, 1))
        point = grid.coordinates([series.legendre_points(grid.points)] * len(grid.meshes))
        phase = sum((1.3 + a) * (y - stated.origin[a]) / stated.lengths[a] for a, y in enumerate(point))
        for unknown, part in enumerate(grid.parts(rows)):
            part[grid.blocks[unknown].where] = self.influence[unknown] @ scales / (1 + unknown + phase)
        first = self.inverses.of(grid, slopes, np.zeros(1), scales)(rows)
        if not np.all(accuracy.magnitudes(grid, first) < _SINGULAR * scales):
            return first
        return self.linear(grid, slopes, 0 * x, -rows, 1e-4)[1].value

    def why_singular(self, grid: Grid, x: np.ndarray, gain: float) -> str:
        """If the data excite the free mode about as much as any source does, there is no solution at all."""
        rows, slopes = self.rows(grid, x), grid.slopes([x])
        parts = grid.parts(rows)
        weights: Sequence[Any] = accuracy.influences(grid, slopes).sum(axis=1)
        data = max(np.abs(parts[b.owner][b.where]).max() / w for b, w in zip(grid.blocks, weights, strict=True) if w)
        moved = np.abs(self.inverses.of(grid, slopes, np.zeros(1), self.scales(grid, x))(rows)).max()
        what = "cannot be met" if grid.stated.linear and moved > 1e-4 * gain * data else "do not fix one solution"
        return f"the conditions {what}. {_ADVICE}"


_ADVICE = (
    "Without its sources the problem has a solution other than zero, as at a resonance or with only derivatives given "
    "on the faces. Give the value itself on some face, or move off the resonance"
)
