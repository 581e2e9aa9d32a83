"""Newton's method for a boundary-value problem, on one mesh and on a mesh that adapts."""

from typing import NamedTuple

import numpy as np

from oscjax.core.arrays import TINY
from oscjax.equations.analysis.system import System
from oscjax.solvers.bvp import mesh
from oscjax.solvers.bvp.pieces import Linear, Pieces, Statement, evaluate

_ROUNDS = 200


class Found(NamedTuple):
    """Pieces that solve the equations on their mesh, and the linearisation from which the last step was taken."""

    pieces: Pieces
    linear: Linear


def node_count(system: System) -> int:
    """The nodes in each window of a solution. The mesh is found with a fifth fewer."""
    unknowns = len(system.orders)
    return 20 if unknowns <= 4 else 15 if unknowns <= 12 else 10


def all_linear(statement: Statement) -> bool:
    counts = (
        (statement.system.program, len(statement.system.jet_indices)),
        (statement.conditions, len(statement.points)),
    )
    return all(program.is_linear(frozenset(range(1, terms + 1))) for program, terms in counts)


def adapted(statement: Statement, pieces: Pieces, tol: float, most: int) -> tuple[Found | None, bool]:
    """Solves and refines in turn. Returns the last solution, and whether its mesh is complete."""
    found = None
    for _ in range(_ROUNDS):
        if not (found := newton(statement, pieces)):
            break
        edges = mesh.refined(statement, found.linear, tol)
        if len(edges) == len(pieces.edges) or len(edges) > most + 1:
            return found, len(edges) == len(pieces.edges)
        pieces = mesh.moved(found.pieces, edges)
    return found, False


def newton(statement: Statement, pieces: Pieces) -> Found | None:
    """Newton's method. A step is halved until the next, by the same linearisation, would be shorter."""
    is_linear, share, last = all_linear(statement), 1.0, np.inf
    at = evaluate(statement, pieces)
    for _ in range(60):
        try:
            if not at.finite:
                return None
            linear = Linear(statement, at)
        except np.linalg.LinAlgError:
            return None
        move = linear.step(at.misses)
        change, peaks = (window_sizes(statement, linear, data).max(axis=0) for data in (move, pieces.data + move))
        size = (change / (peaks + TINY)).max()
        if at.settled or (size < 1e-11 and not linear.singular) or (is_linear and size >= last / 2):
            return Found(pieces._replace(data=pieces.data + move), linear)
        units = np.maximum(peaks, change) + 1e-8 * peaks.max() + TINY
        share, last = min(1.0, 4 * share), size if pieces.data.any() else np.inf
        while True:
            trial = evaluate(statement, pieces._replace(data=pieces.data + share * move))
            if is_linear or trial.settled:
                break
            following = window_sizes(statement, linear, linear.step(trial.misses)).max(axis=0)
            if (following / units).max() < (1 - share / 4) * (change / units).max():
                break
            if (share := share / 2) < 1e-3:
                return None
        at, pieces = trial, trial.pieces
    return None


def window_sizes(statement: Statement, linear: Linear, data: np.ndarray) -> np.ndarray:
    """`[n, U]`: each unknown's largest magnitude in each window, over any columns that `data` has too."""
    orders = statement.system.orders
    grids = linear.on_grids(data.reshape(*data.shape[:3], -1))
    return abs(grids[:, :, orders, np.arange(len(orders))]).max(axis=(1, 3))
