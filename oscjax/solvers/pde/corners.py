"""Places where the conditions disagree, so that the solution is singular and the tolerance is not claimed nearby.

A corner is a row of coordinates, with NaN along an axis that it spans. Its region reaches `REACH` of the domain.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oscjax.equations.analysis.pointwise import Residual
from oscjax.equations.analysis.structure import fixed_coordinates
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.pde.statement import Statement

REACH = 1 / 128
_SAMPLES = golden_fractions(33)

Jet = tuple[int, tuple[int, ...], tuple[float, ...]]  # An unknown, the orders of a derivative, and a point.


def corners_of(stated: Statement, switches: Sequence[np.ndarray], tol: float) -> np.ndarray:
    """`[corners, axes]`: where two faces' conditions cannot both hold, or the data on one face jump.

    Slopes that disagree count only with two or more axes of space; with one, the mesh can afford to resolve them.
    An unknown with no time derivative, such as a flux, may jump at the start on any face or switch, so all are listed.
    """
    count, found = len(stated.axes), set[tuple[tuple[int, float], ...]]()
    slopes, least = len(stated.space) > 1, max(tol / 10, 1e-12) * _sizes(stated)
    for pair in itertools.combinations(range(count), 2):
        for fraction in _SAMPLES[: 7 if count > 2 else 1]:
            point = stated.bounds[:, 0] + fraction * stated.lengths
            found |= {tuple((a, place[a]) for a in pair) for place in _clashes(stated, pair, point, slopes, least)}
    for face, axis in itertools.permutations(range(count), 2):
        for residual in stated.conditions[face]:
            for switch in _jumps(stated, residual, axis, switches[axis], slopes):
                found |= {tuple(sorted([(face, x), (axis, switch)])) for x in fixed_coordinates(residual.terms, face)}
    if stated.time is not None and not stated.orders[:, stated.time].all():
        for axis in stated.space:
            places = [*stated.places(axis), *switches[axis]]
            found |= {tuple(sorted([(axis, x), (stated.time, stated.origin[stated.time])])) for x in places}
    return np.array([[dict(c).get(a, np.nan) for a in range(count)] for c in sorted(found)]).reshape(-1, count)


def regions(stated: Statement, corners: np.ndarray) -> np.ndarray:
    """`[corners, axes, 2]`: the box round each corner."""
    low, high = stated.bounds.T
    return np.stack([np.fmax(corners - REACH * (high - low), low), np.fmin(corners + REACH * (high - low), high)], -1)


def _nudge(stated: Statement, axis: int) -> float:
    return float(8 * np.spacing(np.abs(stated.bounds[axis]).max()))


def _norm(stated: Statement, residual: Residual, slopes: Sequence[Any]) -> Any:
    """The factor between a condition's residual and the unknown's own units."""
    return sum(abs(x) / np.prod(stated.lengths**t.orders) for x, t in zip(slopes, residual.terms, strict=True))


def _sizes(stated: Statement) -> np.ndarray:
    """The magnitude that the conditions alone give each unknown."""
    sizes = np.zeros(len(stated.names))
    point = [low + (high - low) * np.roll(_SAMPLES, 5 * a) for a, (low, high) in enumerate(stated.bounds)]
    for residual in itertools.chain(*stated.conditions):
        zeros = [0.0] * len(residual.terms)
        ratio = np.abs(residual(point, zeros) / _norm(stated, residual, residual.slopes(point, zeros)))
        np.maximum.at(sizes, [term.unknown for term in residual.terms], np.nan_to_num(ratio, posinf=0).max())
    return sizes


def _clashes(
    stated: Statement, pair: tuple[int, ...], base: np.ndarray, slopes: bool, least: np.ndarray
) -> Iterator[tuple[float, ...]]:
    """Fits derivatives at the points where two axes' faces meet to their conditions, and yields those left unmet."""
    meetings = []
    for face, axis in (pair, pair[::-1]):
        for residual, place in itertools.product(stated.conditions[face], stated.places(axis)):
            point = np.where(np.arange(len(base)) == axis, place, base)
            jets = [
                (t.unknown, t.orders, tuple(x if at is None else at for x, at in zip(point, t.point, strict=True)))
                for t in residual.terms
            ]
            point[axis] += _nudge(stated, axis) * (1 if place < stated.bounds[axis, 1] else -1)
            meetings.append((residual, axis, point, jets))
    values: dict[Jet, float] = {}
    rows: list[tuple[float, dict[Jet, float], float]] = []
    for _ in range(2 if all(meeting[0].linear for meeting in meetings) else 12):
        rows = []
        for residual, axis, point, jets in meetings:
            given = [values.get(jet, 0.0) for jet in jets]
            own = residual.slopes(point, given)
            rows.append((residual(point, given), dict(zip(jets, own, strict=True)), 1.0))
            if slopes:
                higher = [(u, tuple(k + (a == axis) for a, k in enumerate(orders)), at) for u, orders, at in jets]
                change = residual.drifts(point, given)[axis] + np.dot(own, [values.get(jet, 0.0) for jet in higher])
                rows.append((change, dict(zip(higher, own, strict=True)), 1e3))
        if not (columns := list({jet: None for _, row, _ in rows for jet in row})):
            return
        units = np.array([1 / np.prod(stated.lengths**orders) for _, orders, _ in columns])
        matrix = np.array([[row.get(jet, 0.0) for jet in columns] for _, row, _ in rows]) * units
        norms = np.abs(matrix).sum(axis=1) + 1e-300
        misses = np.array([miss for miss, _, _ in rows]) / norms
        step = np.linalg.lstsq(matrix / norms[:, None], np.where(np.isfinite(misses), misses, 0))[0] * units
        values = {jet: values.get(jet, 0.0) - move for jet, move in zip(columns, step, strict=True)}
    rounding = 1e-14 * max(abs(values[jet]) / unit for jet, unit in zip(columns, units, strict=True))
    for miss, (_, row, slack) in zip(misses, rows, strict=True):
        yield from (at for unknown, _, at in row if not abs(miss) <= slack * (least[unknown] + rounding))


def _jumps(stated: Statement, residual: Residual, axis: int, switches: np.ndarray, slopes: bool) -> list[float]:
    """Those of `switches` at which a condition's data, or its coefficients, are not continuous."""
    point: list[Any] = [low + (high - low) * _SAMPLES for low, high in stated.bounds]
    jumped, nudge, (low, high) = np.zeros(len(switches), bool), _nudge(stated, axis), stated.bounds[axis]
    point[axis] = np.r_[switches - nudge, switches + nudge, np.linspace(low, high, 33)][:, None]
    for values in (np.zeros(len(residual.terms)), 1 + _SAMPLES[: len(residual.terms)]) if len(switches) else ():
        for data in [residual(point, values), *([residual.drifts(point, values)[axis]] if slopes else [])]:
            data = np.nan_to_num(np.broadcast_to(data, (len(point[axis]), len(_SAMPLES))), posinf=0, neginf=0)
            before, after = data[: 2 * len(switches)].reshape(2, len(switches), -1)
            jumped |= (
                np.abs(after - before).max(axis=1) > (1e-12 + 1e4 * nudge / stated.lengths[axis]) * abs(data).max()
            )
    return switches[jumped].tolist()
