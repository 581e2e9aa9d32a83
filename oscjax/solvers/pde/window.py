"""One window of time, by Radau IIA collocation, and the initial state from which the first one starts.

With s stages the solution in a window is a polynomial of degree s in time, and its last value is of order 2s - 1. The
method is L-stable. The unknowns are the changes since the window's start, which keeps their digits in a tiny window.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from oscjax.numerics import chebyshev
from oscjax.numerics.quadrature import radau_nodes
from oscjax.solvers.pde import accuracy
from oscjax.solvers.pde import mesh as series
from oscjax.solvers.pde.accuracy import Piece, Span
from oscjax.solvers.pde.direct import Inverse, Singular
from oscjax.solvers.pde.grid import Grid
from oscjax.solvers.pde.iteration import Inverses, settle


class State(NamedTuple):
    """`rates[:, j]` are the coefficients of time derivative j."""

    grid: Grid
    rates: np.ndarray

    def on(self, grid: Grid) -> "State":
        """The same state on another grid."""
        return State(grid, grid.taken_from(self.grid, self.rates))


class Step(NamedTuple):
    """A solved window: the changes at its stages, its series in time, and the state at its end."""

    changes: np.ndarray
    piece: Piece
    end: State


class Radau(NamedTuple):
    """For a window of length 1. Matrices act on rows of stages, from the right."""

    fractions: np.ndarray
    rate: np.ndarray  # From the changes to the derivative.
    shifts: np.ndarray  # One of each conjugate pair of its eigenvalues.
    to_modes: np.ndarray
    from_modes: np.ndarray
    series: np.ndarray  # From the changes to Chebyshev coefficients.
    free_series: np.ndarray  # The same for an unknown with no time derivative, and so no value at the start.


@functools.cache
def radau(stages: int) -> Radau:
    """The method with an even number of stages."""
    points = np.r_[-1, radau_nodes(stages)]
    fit = chebyshev.interpolation(points)[:, 1:]
    rate = 2 * chebyshev.vandermonde(points[1:], stages + 1, 1) @ fit
    shifts, vectors = np.linalg.eig(rate)
    upper, free = shifts.imag > 0, np.pad(chebyshev.interpolation(points[1:]), ((0, 1), (0, 0)))
    halves = np.linalg.inv(np.column_stack([vectors[:, upper].real, -vectors[:, upper].imag])).reshape(2, -1, stages)
    to_modes = (halves[0] + 1j * halves[1]).T
    return Radau((points[1:] + 1) / 2, rate.T, shifts[upper], to_modes, vectors[:, upper].T, fit.T, free.T)


def initial_state(grid: Grid) -> State:
    """Solves the initial conditions at each node by Newton's method, and interpolates."""
    stated, time = grid.stated, grid.stated.time
    assert time is not None
    orders, modes = stated.orders[:, time], grid.modes.max(axis=0).tolist()
    wanted = [(unknown, rate) for unknown, order in enumerate(orders) for rate in range(order)]
    points = [series.nodes(count) for count in modes]
    point = [np.squeeze(x, -1) for x in grid.coordinates(points, stated.origin[time, None])]
    fits = [series.repeated(series.fitted(x), np.ones(n)) for x, n in zip(points, grid.counts, strict=True)]

    def newton(values: np.ndarray) -> np.ndarray:
        misses, jacobian = np.zeros((*values.shape, 1)), np.zeros((*values.shape, len(wanted)))
        for row, residual in enumerate(stated.conditions[time]):
            columns = [wanted.index((term.unknown, term.orders[time])) for term in residual.terms]
            spatial = [[term.orders[axis] for axis in stated.space] for term in residual.terms]
            given = [values[..., column] for column in columns]
            for index in np.flatnonzero(np.any(spatial, axis=1)):
                derivative = list(map(series.sampled, grid.meshes, modes, points, spatial[index]))
                given[index] = series.across(derivative, series.across(fits, given[index]))
            misses[..., row, 0] = residual(point, given)
            for column, along, slope in zip(columns, spatial, residual.slopes(point, given), strict=True):
                jacobian[..., row, column] += 0 if any(along) else slope
        return np.linalg.solve(jacobian, misses)[..., 0]

    values = np.full((*(grid.counts * modes), len(wanted)), 1.0 - all(r.linear for r in stated.conditions[time]))
    problem = f"The conditions at {stated.face(time, stated.origin[time])}"
    for _ in range(50):
        try:
            move = newton(values)
        except np.linalg.LinAlgError:
            raise ValueError(f"{problem} do not fix the initial state.") from None
        if not np.isfinite(values := values - move).all():
            raise ValueError(f"{problem} are not finite all over that face.")
        if np.all(np.abs(move) <= 1e-13 * np.abs(values).max(axis=tuple(range(len(modes))))):
            break
    else:
        raise ValueError(f"{problem} could not be solved for the initial state. Give its values directly.")
    rates = np.zeros((grid.size, max(2, orders.max())))
    for column, (unknown, rate) in enumerate(wanted):
        shapes = zip(grid.modes[unknown], points, grid.counts, strict=True)
        kept = [series.repeated(series.fitted(x)[:own], np.ones(count)) for own, x, count in shapes]
        grid.parts(rates)[unknown][..., rate] = series.across(kept, values[..., column])
    return State(grid, rates)


@dataclasses.dataclass
class Stepper:
    """Solves windows with one number of stages. It keeps its inverse for as long as that serves."""

    stages: int
    inverses: Inverses
    goal: float
    influence: np.ndarray
    _inverse: Inverse | None = None
    _made_for: tuple[Any, float] = (None, 0.0)
    _steps: int = 0

    def step(self, state: State, span: Span, sizes: np.ndarray, guide: Piece | None = None) -> Step | None:
        """None if the iteration fails. It starts from `guide`, a rougher solution of this window, if there is one."""
        grid, method, length = state.grid, radau(self.stages), span[1] - span[0]
        stated, time = grid.stated, grid.stated.time
        assert time is not None
        dynamic = grid.each(stated.orders[:, time] > 0)
        times = stated.origin[time] + span[0] + length * method.fractions
        times[-1] -= np.sign(length) * min(4 * np.spacing(abs(times[-1])), abs(length) / 1e3)  # Short of a switch.

        def rates(changes: np.ndarray, count: int = stated.orders[:, time].max()) -> list[np.ndarray]:
            found = [state.rates[:, :1] + changes, changes @ (method.rate / length)]
            for order in range(1, count):
                found.append((found[-1] - state.rates[:, order, None]) @ (method.rate / length))
            return found

        def correction(changes: np.ndarray) -> np.ndarray:
            assert self._inverse is not None
            self.inverses.budget.spend(5e-4 + 1e-7 * changes.size)
            return (self._inverse(grid.rows(rates(changes), times) @ method.to_modes) @ method.from_modes).real

        def scales(changes: np.ndarray) -> np.ndarray:
            reached = accuracy.magnitudes(grid, state.rates[:, :1] + changes[:, -1:])
            return grid.each(accuracy.units(np.fmax(sizes, reached), self.influence))

        changes = state.rates[:, 1:2] * dynamic * (length * method.fractions)
        if guide is not None:
            values = guide.coefficients @ chebyshev.vandermonde(2 * method.fractions - 1, guide.coefficients.shape[1]).T
            changes = grid.taken_from(guide.grid, values) - state.rates[:, :1]
        goal = max(self.goal * np.clip(abs(length) / stated.lengths[time], 1e-4, 1e-2), 1e-14)
        for attempt in range(3):
            fresh = attempt or self._made_for[0] is not grid or abs(self._made_for[1] / length - 1) > 1e-9
            if fresh:
                self._inverse = None
                slopes = grid.slopes(rates(changes), times)
                self.influence = accuracy.influences(grid, slopes)
                try:
                    self._inverse = self.inverses.of(
                        grid, slopes, method.shifts / length, scales(changes)[grid.starts[:-1], 0]
                    )
                except Singular:
                    self._made_for = (None, 0.0)
                    return None
                self._made_for = (grid, length)
            found = settle(correction, changes, scales, goal, self.goal / 10, 60 if self.inverses.separable else 25)
            self._steps = found.steps if fresh else self._steps
            if found.miss <= self.goal / 10:
                break
            if fresh and stated.linear and self.inverses.separable and np.isfinite(found.miss):
                self.inverses.separable = False
            elif fresh and (attempt or not found.miss < 1e-2):
                return None
            changes = found.value if found.miss < 1e-2 else changes
        else:
            return None
        if found.steps > self._steps + 3:
            self._made_for = (None, 0.0)
        coefficients = np.where(dynamic, found.value @ method.series, found.value @ method.free_series)
        coefficients[:, 0] += state.rates[:, 0]
        ends = [rate[:, -1] for rate in rates(found.value, state.rates.shape[1] - 1)]
        if stated.orders[:, time].max() > 1:
            # A new mesh leaves the seams ajar. Their closing is no velocity, though a later mesh would see one.
            slope = method.free_series @ np.arange(self.stages + 1) ** 2 * 2 / length
            ends[1] += grid.unseen((found.value @ slope - ends[1])[:, None])[:, 0]
        return Step(found.value, Piece(grid, coefficients, span), State(grid, np.column_stack(ends)))
