"""Problems with a time axis: windows one after another, each with a mesh fitted to the solution there.

Two solutions march side by side and never exchange their states. The lead, of lower degree, chooses the windows and
meshes; the other is the answer. Their difference therefore grows and decays as an error does.
"""

import bisect
import math

import numpy as np

from oscjax.solvers.pde import accuracy, refining, symbols
from oscjax.solvers.pde.accuracy import EXTRA_POINTS, Gap, Piece, Run
from oscjax.solvers.pde.budget import MAX_STORED, Budget, Stuck
from oscjax.solvers.pde.grid import Grid
from oscjax.solvers.pde.iteration import Inverses
from oscjax.solvers.pde.statement import Statement
from oscjax.solvers.pde.survey import Survey
from oscjax.solvers.pde.window import State, Step, Stepper, initial_state


def march(stated: Statement, seen: Survey, corners: np.ndarray, goal: float, budget: Budget) -> Run:
    """Marches from the initial time to each end of the time axis."""
    assert stated.time is not None
    stops, pieces, gaps = seen.meshes[stated.time].breaks, list[Piece](), list[Gap]()
    stuck, doubt = None, 1.0
    for side in filter(len, (stops[stops > 0], stops[stops < 0][::-1])):
        walk = _March(stated, corners, goal, budget)
        try:
            walk.run(seen, side, pieces, gaps)
        except Stuck as error:
            stuck = error
        doubt = float(np.clip(8 * np.mean(walk.ratios or 0), doubt, 3))
        if stuck:
            break
    return Run(pieces, gaps, walk.lead.influence, stuck, doubt)


def _nudged(state: State) -> State:
    """Off by a few roundings, with no symmetry, so that the two solutions part if the problem amplifies rounding."""
    grid, rates = state.grid, state.rates.copy()
    for part, modes in zip(grid.parts(rates[:, 0]), grid.modes, strict=True):
        middles = np.ix_(*(mesh.spread((0.0,)) / mesh.breaks[-1] for mesh in grid.meshes))
        means = part[tuple(slice(None, None, count) for count in modes)]
        means += 3e-16 * refining.by_cell(grid, part) * (1 + sum(middles))
    return State(grid, rates)


class _March:
    """One direction of time. `state` is the lead's, at offset `now`; `sizes` are the largest magnitudes so far."""

    state: State

    def __init__(self, stated: Statement, corners: np.ndarray, goal: float, budget: Budget) -> None:
        self.stated, self.corners, self.goal, self.budget = stated, corners, goal, budget
        self.stages = 2 * int(np.clip(round((1 - math.log10(goal)) / 2), 3, 5))
        influence, inverses = np.ones((len(stated.names),) * 2), Inverses(budget)
        self.lead, self.answer = (Stepper(self.stages + extra, inverses, goal, influence) for extra in (0, 2))
        self.slack = max(100 * goal, 1e-6)
        self.now, self.sizes = 0.0, np.zeros(len(stated.names))
        self.ratios: list[float] = []
        self.history: list[tuple[float, float, float]] = []

    def run(self, seen: Survey, stops: np.ndarray, pieces: list[Piece], gaps: list[Gap]) -> None:
        """Appends to `pieces` and `gaps` until the last stop."""
        length = self.start(seen, stops[-1])
        answer, stored, largest = None, sum(piece.coefficients.size for piece in pieces), self.sizes
        for stop in stops:
            self.scout(min(abs(stop - self.now), self.horizon) * np.sign(stop))
            while self.now != stop:
                step, length = self.advance(stop, length)
                span, grid = step.piece.span, step.piece.grid
                if answer is None or answer.grid.meshes != grid.meshes:
                    fine = Grid(self.stated, grid.meshes, grid.points + EXTRA_POINTS)
                    answer = initial_state(fine) if answer is None else answer.on(fine)
                if (better := self.answer.step(answer, span, self.sizes, step.piece)) is None:
                    raise Stuck("the solution is too sensitive to follow", final=True)
                pieces.append(better.piece._replace(grid=Grid(self.stated, grid.meshes, answer.grid.points)))
                gaps.append(accuracy.gap(better.piece, step.piece, self.corners))
                answer, self.now, self.state = better.end, span[1], self.remeshed(step)
                largest = np.maximum(largest, gaps[-1].size)
                self.sizes = np.maximum(self.sizes, largest)
                self.ratios.append(self.ratio(better, step))
                if np.any(gaps[-1].outside > 0.3 * self.scales(self.sizes)):
                    raise Stuck("errors have grown as large as the solution", final=True)
                if (stored := stored + better.piece.coefficients.size) > MAX_STORED:
                    raise Stuck("the solution would need too much memory")
                rates, now = (
                    np.hsplit(answer.rates, answer.rates.shape[1]),
                    self.stated.origin[self.stated.time] + self.now,
                )
                if wrong := symbols.wrong_face(answer.grid, rates, now, np.sign(stop), self.slack):
                    raise Stuck(f"by then {wrong}", final=True)
                self.require_progress(abs(span[1] - span[0]), stops[-1])

    def start(self, seen: Survey, end: float) -> float:
        """Resolves the initial state and checks that the problem is well posed. Returns a first window's length."""
        stated, direction = self.stated, np.sign(end)
        grid = Grid(stated, [seen.first[axis] for axis in stated.space], accuracy.points_for(self.goal))
        cuts = [np.zeros(count) for count in grid.counts]
        while True:
            grid = refining.refined(grid, cuts, self.stages + 2)
            self.state, weights = initial_state(grid), refining.importance(grid, self.corners)
            columns = np.hsplit(self.state.rates, self.state.rates.shape[1])
            sizes = [accuracy.magnitudes(grid, column) for column in columns]
            scales = [
                accuracy.units(x + sizes[0] / abs(end) ** j * (j > 0), self.lead.influence) for j, x in enumerate(sizes)
            ]
            each = [refining.tails(grid, *pair, weights) for pair in zip(columns, scales, strict=True)]
            cuts = refining.cuts_for(grid, [np.max(tails, axis=0) for tails in zip(*each, strict=True)], self.goal)
            if not any(map(np.any, cuts)):
                break
        rates, times = [*columns, 0 * columns[0]], stated.origin[stated.time, None] + 1e-9 * end
        if not any(np.isfinite(grid.rows(rates[:-1] + [rates[-1] + x] * 6, times)).all() for x in (0, 1)):
            raise ValueError("The equation or a condition is not finite over part of the domain from the start.")
        self.state, slopes = _nudged(self.state), grid.slopes(rates, times)
        growth = symbols.growth_rate(grid, slopes, direction)
        symbols.require_sides(grid, slopes, direction, growth)
        if wrong := symbols.wrong_face(grid, rates, times[0], direction, self.slack):
            raise ValueError(f"The conditions are on the wrong faces: {wrong}.")
        self.stiffness = symbols.stiffness(grid, slopes)
        self.sizes, self.horizon = sizes[0], 2 / growth if growth else np.inf
        return min(abs(end) / 4, self.horizon)

    def scout(self, length: float) -> None:
        """Learns from one long window how large the sources will make each unknown, so that one which starts from
        zero is not resolved relative to its first tiny values."""
        for _ in range(8):
            if step := self.lead.step(self.state, (self.now, self.now + length), self.sizes):
                reached = accuracy.magnitudes(self.state.grid, self.state.rates[:, :1] + step.changes)
                self.sizes = np.where(reached > 10 * self.sizes, reached / 10, self.sizes)
                return
            length /= 4

    def scales(self, sizes: np.ndarray) -> np.ndarray:
        return accuracy.units(sizes, self.lead.influence)

    def advance(self, stop: float, length: float) -> tuple[Step, float]:
        """The next window that is resolved in time and in space, and a length to try after it."""
        failures = 0
        while True:
            remaining = stop - self.now
            count = math.ceil(abs(remaining) / length * (1 - 1e-9))
            span = (self.now, stop if count == 1 else self.now + remaining / count)
            if length < max(1e-14 * abs(self.now), 1e-30 * abs(stop)):
                raise Stuck("it blows up or becomes singular there", final=True)
            taken, step = abs(span[1] - span[0]), self.lead.step(self.state, span, self.sizes)
            excess, tails = self.judged(step) if step else (np.inf, [])
            factor = 0.85 * max(excess, 1e-30) ** (-1 / (self.stages - 1))
            blurred = failures > 1 and max(map(np.max, tails), default=0) > max(excess / 3, 1) * self.goal
            if step is None or (excess > 1 and not blurred):  # Where space is as bad, a shorter window is no help.
                length, failures = taken * min(max(factor, 0.25), 0.7 * 0.3 ** min(failures, 3)), failures + 1
            elif any(map(np.any, cuts := refining.cuts_for(self.state.grid, tails, self.goal))):
                grid = refining.refined(self.state.grid, cuts, self.stages + 2)
                self.state = self.state.on(grid) if self.now else _nudged(initial_state(grid))
            else:
                steady = 0.9 < factor < 1.25 or (failures and factor > 1)
                return step, taken if steady else max(taken * min(factor, 4), length * (count == 1 and factor > 1))

    def judged(self, step: Step) -> tuple[float, list[np.ndarray]]:
        """The last coefficients in time as a multiple of the goal, and those along each axis of space."""
        grid, coefficients, span = step.piece
        weights, worst = refining.importance(grid, self.corners, span), 0.0
        scales = self.scales(np.maximum(self.sizes, accuracy.magnitudes(grid, step.end.rates[:, :1])))
        for unknown, part in enumerate(grid.parts(coefficients)):
            last = self.stages - (self.stated.orders[unknown, self.stated.time] == 0)
            values = accuracy.at_gauss(grid, unknown, part[..., last - 1 : last + 1] * [0.3, 1])
            worst = max(worst, (refining.by_cell(grid, values) * weights).max() / scales[unknown])
        tails = refining.tails(grid, self.state.rates[:, :1] + step.changes, scales, weights)
        if self.stiffness:  # A ripple in the velocity becomes one in the value, larger the slower it oscillates.
            velocity = step.end.rates[:, 1:2] * grid.each(self.stated.orders[:, self.stated.time] > 1)
            ripples = refining.tails(grid, velocity, scales, weights)
            for axis, order, factor in self.stiffness:
                lasts = (grid.meshes[axis].widths / (2 * grid.points)) ** (order / 2) / np.sqrt(factor)
                tails[axis] = np.maximum(
                    tails[axis], ripples[axis] * lasts.clip(0, self.stated.lengths[self.stated.time])
                )
        return worst / self.goal, tails

    def ratio(self, better: Step, step: Step) -> float:
        """The answer's last coefficients over the lead's: small for a smooth solution, and near 1 at a kink."""
        scales, weights = self.scales(self.sizes), self.weights_after(step)
        answer, lead = (refining.tails(own.end.grid, own.end.rates[:, :1], scales, weights) for own in (better, step))
        return max(map(np.max, answer)) / max(*map(np.max, lead), self.goal / 4)

    def weights_after(self, step: Step) -> np.ndarray:
        return refining.importance(step.piece.grid, self.corners, (step.piece.span[1],) * 2)

    def remeshed(self, step: Step) -> State:
        """The state at the end of `step`, on a mesh no finer than it needs."""
        grid, weights = step.piece.grid, self.weights_after(step)
        values = self.state.rates[:, :1] + step.changes[:, [self.stages // 2, -1]]
        coarse = refining.coarsened(grid, values, self.scales(self.sizes), weights, self.goal / 2, self.goal / 100)
        return step.end if coarse is grid else step.end.on(coarse)

    def require_progress(self, length: float, end: float) -> None:
        """Gives up early if the end is out of reach, with windows that grow as in the later half of the work."""
        self.history.append((self.budget.spent, self.now, length))
        spent, left = self.budget.spent - self.history[0][0], self.budget.limit - self.budget.spent
        if spent < self.budget.limit / 40 or len(self.history) < 30:
            return
        middle = min(bisect.bisect(self.history, (self.budget.spent - spent / 2,)), len(self.history) - 15)
        before, then, shorter = self.history[middle]
        growth, distance = max(length / shorter, 1.001), abs((end - self.now) / (self.now - then))
        if (self.budget.spent - before) * math.log1p(distance * (1 - 1 / growth)) / math.log(growth) > 2 * left:
            raise Stuck("the windows are too short to reach the end within the limit on work")
