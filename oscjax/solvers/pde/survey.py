"""Looks over a problem's data before solving, so that no switch or narrow bump falls between collocation points."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oscjax.equations.analysis.code import Operation
from oscjax.equations.analysis.pointwise import Residual, run
from oscjax.numerics import chebyshev
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.pde import mesh as series
from oscjax.solvers.pde.mesh import Mesh
from oscjax.solvers.pde.statement import Statement

PROBES = 8193
_NODES = series.nodes(8)
_BUMPS = {"exp", "tanh", "erf", "logistic", "atan", "sin", "cos", "div", "rsqrt", "select_n", "max", "min", "gather"}
_SIGNALS: dict[str, Callable[..., Any]] = {  # For each operation that switches, a number that changes where it does.
    **dict.fromkeys(("lt", "le", "gt", "ge", "max", "min"), np.greater),
    **dict.fromkeys(("abs", "sign"), lambda x: x > 0),
    **dict.fromkeys(("floor", "ceil"), np.floor),
    "round": np.round,
    "rem": lambda a, b: np.floor(a / b),
}


class Survey(NamedTuple):
    """For each axis: where the data switch; a mesh that sees them; and one that sees the initial data too."""

    switches: list[np.ndarray]
    meshes: list[Mesh]
    first: list[Mesh]


class _Watch(NamedTuple):
    """Some values inside a residual, which depend on the coordinates `axes` alone."""

    values: Callable[[Sequence[Any]], list[Any]]
    axes: frozenset[int]
    name: str


def survey(stated: Statement) -> Survey:
    """Meshes are in offsets from the origin; switches are coordinates."""
    initial = () if stated.time is None else stated.conditions[stated.time]
    lasting = [*stated.equations, *(r for axis in stated.space for r in stated.conditions[axis])]
    found = [_switches(stated, [*lasting, *initial], axis) for axis in range(len(stated.axes))]
    switches, hints = map(list, zip(*found, strict=True))
    bumps = [list(_watches(residuals, _is_bump, False)) for residuals in (lasting, initial)]
    meshes, first = [], []
    for axis, (ends, origin) in enumerate(zip(stated.bounds, stated.origin, strict=True)):
        mesh = _seeing(stated, series.mesh_through(np.r_[ends, origin, switches[axis]] - origin), axis, bumps[0], hints)
        meshes.append(series.mesh_through(mesh.breaks))
        first.append(_seeing(stated, meshes[-1], axis, bumps[1], hints))
    return Survey(switches, meshes, first)


def _is_bump(operation: Operation) -> bool:
    return operation.primitive.name in _BUMPS or operation.options.get("y", 0) < 0


def _is_switch(operation: Operation) -> bool:
    """Squares count too: they switch nothing, but a bump is centred where one vanishes."""
    return operation.primitive.name in (*_SIGNALS, "square", "integer_pow")


def _watches(residuals: Sequence[Residual], wanted: Callable[[Operation], bool], operands: bool) -> Iterator[_Watch]:
    for residual in residuals:
        for operation in filter(wanted, residual.program.code.operations):
            program = residual.program.sliced(operation.reads if operands else operation.writes)
            reads = frozenset[int]().union(*program.dependencies(residual.axes + len(residual.terms)))
            if reads and max(reads) < residual.axes:

                def values(point: Sequence[Any], program: Any = program, count: int = len(residual.terms)) -> list[Any]:
                    return run(program, *point, *[0.0] * count)

                if not any(map(np.ndim, values([0.0] * residual.axes))):
                    yield _Watch(values, reads, operation.primitive.name)


def _switches(stated: Statement, residuals: Sequence[Residual], axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the data switch along `axis`, and all the places that deserve a closer look."""
    (low, high), length = stated.bounds[axis], stated.lengths[axis]
    probes, switches, hints = np.linspace(low, high, PROBES), [np.zeros(0)], [np.zeros(0)]
    for watch in _watches(residuals, _is_switch, True):  # Inner operations come first, and guide the outer ones.
        if watch.axes != {axis}:
            continue

        def signal(x: np.ndarray, watch: _Watch = watch) -> np.ndarray:
            operands = watch.values([x if a == axis else 0.0 for a in range(len(stated.axes))])
            return np.nan_to_num(_SIGNALS.get(watch.name, _SIGNALS["sign"])(*operands))

        at = np.flatnonzero(np.diff(signal(probes)))
        if not len(at):
            continue
        before, after = probes[at], probes[at + 1]
        level = signal(before)
        for _ in range(64):
            middle = (before + after) / 2
            same = signal(middle) == level
            before, after = np.where(same, middle, before), np.where(same, after, middle)
        probes = np.unique(np.r_[probes, before, after])
        hints.append(before)
        switches += [before] * (watch.name in _SIGNALS)
    slack = 1e-13 * length + 16 * np.spacing(np.abs(stated.bounds[axis]).max())
    places = np.unique(np.concatenate(switches))
    apart = np.diff(places, prepend=low) > slack
    return places[apart & (places < high - slack) & (abs(places - stated.origin[axis]) > slack)], np.concatenate(hints)


def _seeing(stated: Statement, mesh: Mesh, axis: int, bumps: Sequence[_Watch], hints: Sequence[np.ndarray]) -> Mesh:
    """Halves each element whose interpolant of some bump is far worse than its own last coefficients admit."""
    origin, length = stated.origin[axis], stated.lengths[axis]
    probes = np.r_[np.linspace(stated.bounds[axis, 0], stated.bounds[axis, 1], PROBES), hints[axis]]
    fractions = np.r_[0, golden_fractions(5), 1]
    others = [
        np.r_[low + (high - low) * fractions, np.unique(near)[:: len(near) // 8 + 1]]
        for (low, high), near in zip(stated.bounds, hints, strict=True)
    ]

    def values(bump: _Watch, x: np.ndarray) -> np.ndarray:
        lines = [x if a == axis else line[: None if a in bump.axes else 1] for a, line in enumerate(others)]
        return np.moveaxis(np.asarray(bump.values(np.ix_(*lines))[0], float), axis, 0).reshape(len(x), -1)

    for bump in (bump for bump in bumps if axis in bump.axes):
        if not np.isfinite(truth := values(bump, probes)).all():
            continue
        for _ in itertools.repeat(None, 30):
            samples = values(bump, origin + mesh.spread(_NODES)).reshape(len(mesh.widths), len(_NODES), -1)
            coefficients = series.fitted(_NODES) @ samples
            element = np.clip(np.searchsorted(mesh.breaks, probes - origin) - 1, 0, len(mesh.widths) - 1)
            inside = 2 * (probes - origin - mesh.breaks[element]) / mesh.widths[element] - 1
            matrix = series.rows_in(element, chebyshev.vandermonde(inside, len(_NODES)), len(mesh.widths))
            misses = np.abs(matrix @ coefficients.reshape(-1, truth.shape[1]) - truth).max(axis=1)
            admitted = 30 * np.abs(coefficients[:, -2:]).max(axis=(1, 2)) + 1e-10 * np.abs(truth).max()
            hidden = (misses > admitted[element]) & ((abs(inside) < 1 - 1e-9) | (bump.name in ("exp", "div")))
            marked = (np.bincount(element, hidden, len(mesh.widths)) > 0) & (mesh.widths > 1e-9 * length)
            if not marked.any() or len(mesh.widths) > PROBES // 8:
                break
            mesh = mesh.split(marked / 2)
    return mesh
