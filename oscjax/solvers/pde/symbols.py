"""What the equations do to plane waves, with coefficients frozen at the start: how fast they can grow, and which side
of the domain their conditions belong on."""

from collections.abc import Sequence

import numpy as np

from oscjax.equations.analysis.structure import fixed_coordinates
from oscjax.solvers.pde import mesh as series
from oscjax.solvers.pde.grid import Grid, Slopes
from oscjax.solvers.pde.statement import Statement

_WAVENUMBERS = np.pi * np.r_[1e-3, 2.0 ** np.arange(21)]  # Times the length of an axis.
_FINE = 11  # The wavenumber by which an ill-posed problem must have shown itself.


def growth_rate(grid: Grid, slopes: Slopes, direction: float) -> float:
    """The fastest growth of a small disturbance. Raises `ValueError` if ever shorter waves grow ever faster."""
    stated, time = grid.stated, grid.stated.time
    assert time is not None
    picks = [np.linspace(0, n * grid.points - 1, 33 if len(grid.counts) == 1 else 6).astype(int) for n in grid.counts]
    headings = np.array([[1]] if len(picks) == 1 else [[1, 0], [0, 1], [1, 1], [1, -1]]) / stated.lengths[stated.space]
    symbols = np.zeros((len(_WAVENUMBERS), len(headings), 1, len(stated.axes)), complex)
    symbols[..., stated.space] = 1j * _WAVENUMBERS[:, None, None, None] * headings[:, None]
    if (roots := _roots(stated, _frozen(grid, slopes, picks), time, symbols)) is None:
        return 0.0
    rates = ((direction * roots.real).max(axis=-1) - 1e-7 * np.abs(roots).max(axis=-1)).max(axis=1)
    if np.mean((rates[_FINE] * stated.lengths[time] > 50) & (rates[-1] > 4 * rates[_FINE])) > 0.1:
        name = stated.axes[time]
        raise ValueError(
            f"The problem is ill-posed: from {stated.face(time, stated.origin[time])}, as {name} "
            f"{'rises' if direction > 0 else 'falls'}, ever finer ripples grow ever faster, as when heat flows "
            f"backwards. Check the signs in the equation, or put the conditions along {name} where they belong: at "
            "the other end for diffusion, and one at each end for a steady problem."
        )
    return max(float(rates[: _FINE + 1].max()), 0.0)


def stiffness(grid: Grid, slopes: Slopes) -> list[tuple[int, int, float]]:
    """`(axis of space, m, k)` for each term that makes an unknown oscillate, as in u_tt = k times derivative m of u."""
    stated, found = grid.stated, []
    for equation, own in zip(stated.equations, slopes, strict=False):
        sizes = {(t.unknown, t.orders): np.abs(x).max() for t, x in zip(equation.terms, own, strict=True)}
        for (unknown, orders), size in sizes.items():
            mass = sizes.get((unknown, tuple(2 * (a == stated.time) for a in range(len(orders)))))
            for index, axis in enumerate(stated.space):
                if mass and size and sum(orders) == orders[axis] == stated.orders[unknown, axis] > 0:
                    found.append((index, orders[axis], size / mass))
    return found


def require_sides(grid: Grid, slopes: Slopes, direction: float, growth: float) -> None:
    """Raises `ValueError` if a face has fewer conditions than there are waves that enter through it."""
    stated, time = grid.stated, grid.stated.time
    assert time is not None
    symbols = np.zeros((1, len(stated.axes)), complex)
    symbols[0, time] = direction * (1e4 / stated.lengths[time] + 100 * growth)
    for index, axis in enumerate(stated.space):
        places = [fixed_coordinates(residual.terms, axis) for residual in stated.conditions[axis]]
        if (
            axis in stated.carried
            or not places
            or any(len(place) > 1 or place - set(stated.bounds[axis]) for place in places)
        ):
            continue
        entering = []
        for end, inward in ((0, 1), (-1, -1)):
            picks = [np.array([end]) if a == index else np.arange(n * grid.points) for a, n in enumerate(grid.counts)]
            roots = _roots(stated, _frozen(grid, slopes, picks), axis, symbols)
            slow = roots is None or np.any(np.abs(roots) * stated.lengths[axis] < 1)  # Such a root is no wave.
            entering.append(-1 if roots is None or slow else (inward * roots.real < 0).sum(axis=-1).min())
        for end, other, needed in zip(stated.bounds[axis], stated.bounds[axis, ::-1], entering, strict=True):
            if sum(entering) == len(places) and (given := places.count({end})) < needed:
                raise ValueError(
                    f"The face {stated.face(axis, end)} needs {needed} condition{'s' * int(needed > 1)}, for what "
                    f"enters through it, and has {given}. Move {needed - given} there from {stated.face(axis, other)}."
                )


def wrong_face(grid: Grid, rates: Sequence[np.ndarray], time: float, direction: float, slack: float) -> str | None:
    """What is wrong, if a flow enters through a face with no condition, or leaves all over a face with one.

    A speed below `slack` of the greatest in the box counts as none.
    """
    stated, equation = grid.stated, grid.stated.equations[0]
    point = grid.coordinates([series.legendre_points(grid.points)] * len(grid.meshes), np.array([time]))

    def speeds(axis: int, place: float | None) -> np.ndarray:
        there = tuple(place if a == axis else None for a in range(len(point)))
        reads = [grid.read(term._replace(point=there)) for term in equation.terms]
        values = [series.across(read.matrices, grid.parts(rates[read.rate])[0]) for read in reads]
        slopes = equation.slopes([x if at is None else at for x, at in zip(point, there, strict=True)], values)
        first = {t.orders.index(1): x for t, x in zip(equation.terms, slopes, strict=True) if sum(t.orders) == 1}
        return np.nan_to_num(first[axis] / first.get(stated.time or 0, np.inf), posinf=0, neginf=0)

    wrong = []
    for axis in stated.carried:
        still = slack * (np.abs(speeds(axis, None)).max() + stated.lengths[axis] / stated.lengths[stated.time])
        for place, inward in zip(stated.bounds[axis].tolist(), (direction, -direction), strict=True):
            entering, face = np.max(inward * speeds(axis, place)), stated.face(axis, place)
            if place not in stated.places(axis) and entering > still:
                example = stated.spelled(0, axis, 0, place)
                wrong.append(f"the flow enters through {face}, which needs a condition, such as {example} = 0")
            elif place in stated.places(axis) and entering < -still:
                wrong.append(f"the flow leaves through {face}, which therefore takes no condition")
    return "; and ".join(wrong) or None


def _frozen(grid: Grid, slopes: Slopes, picks: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """The equations' slopes at some Gauss points, flat."""
    shape = tuple(grid.points * grid.counts)
    return [
        [np.broadcast_to(x[..., 0], shape)[np.ix_(*picks)].ravel() for x in own] for own in slopes[: len(grid.shapes)]
    ]


def _roots(stated: Statement, frozen: list[list[np.ndarray]], axis: int, symbols: np.ndarray) -> np.ndarray | None:
    """`[..., points, roots]`: each r for which exp(r x) along `axis` solves the equations, where the other axes'
    derivatives are `symbols[..., :, axes]`. None if the highest derivatives along `axis` are not determined."""
    orders = stated.orders[:, axis]
    starts, count = np.cumsum([0, *orders]), len(orders)
    states = starts[-1]
    batch = np.broadcast_shapes(symbols.shape[:-1], frozen[0][0].shape)
    if np.prod(batch) * (states + count) ** 2 > 2e7:
        return None
    matrix = np.zeros((*batch, count, states + count), complex)
    for row, (equation, slopes) in enumerate(zip(stated.equations, frozen, strict=True)):
        for (unknown, powers, _), slope in zip(equation.terms, slopes, strict=True):
            column = starts[unknown] + powers[axis] if powers[axis] < orders[unknown] else states + unknown
            matrix[..., row, column] += slope * np.prod(np.delete(symbols**powers, axis, -1), axis=-1)
    try:
        highest = -np.linalg.solve(matrix[..., states:], matrix[..., :states])
        companion = np.broadcast_to(np.eye(states, k=1, dtype=complex), (*batch, states, states)).copy()
        companion[..., starts[1:][orders > 0] - 1, :] = highest[..., orders > 0, :]
        return np.linalg.eigvals(companion)
    except np.linalg.LinAlgError:
        return None
