"""Where Newton's method sets out from, for a boundary-value problem."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from oscjax.core.arrays import TINY
from oscjax.equations.guess import Guess
from oscjax.solvers.bvp import mesh
from oscjax.solvers.bvp.newton import adapted, all_linear, node_count
from oscjax.solvers.bvp.pieces import Pieces, Statement, evaluate, located
from oscjax.solvers.ode.collocation import gauss_rule
from oscjax.solvers.ode.guess import jets_of


def starts(statement: Statement, domain: tuple[float, float], guess: Guess | None, most: int) -> Iterator[Pieces]:
    """Pieces from which to try Newton's method, the most natural first."""
    orders = statement.system.orders
    rule = gauss_rule(node_count(statement.system) * 4 // 5, max(orders))

    def through(guess: Guess, count: int) -> Pieces:
        edges = np.union1d(np.linspace(*domain, min(count, most) + 1), statement.points)
        return mesh.from_grids(rule, edges, jets_of(guess, orders, edges, mesh.anchors(rule)))

    def level(value: float, bend: float = 0.0) -> Guess:
        return lambda t: np.outer(
            value + bend * np.cos(2.5 * (t - domain[0]) / np.ptp(domain) - 1), np.ones(len(orders))
        )

    if guess:
        yield from (through(guess, count) for count in (8, 64))
        return
    if all_linear(statement):
        yield through(level(0), 4)
        return
    straight = _straight(statement, through(level(0), 4))
    yield straight
    yield from _continued(statement, straight, min(most, 500))
    for value, bend in ((1, 0), (1, 0.5), (-1, -0.5), (0, 1), (100, 0)):
        yield _straight(statement, through(level(value, bend), 16))


def _straight(statement: Statement, pieces: Pieces) -> Pieces:
    """The pieces plus the least polynomials, below the unknowns' orders, that bring them nearest to the conditions."""
    orders, (rule, edges, data) = statement.system.orders, pieces
    x, powers = 2 * (edges[:-1] - edges[0]) / np.ptp(edges) - 1, []
    for unknown, order in enumerate(orders):
        for power in range(order):
            powers.append(np.zeros(data.shape))
            for lower in range(power + 1):
                size = math.perm(power, lower) * (2 / np.ptp(edges)) ** lower
                powers[-1][:, rule.count + order - lower - 1, unknown] = size * x ** (power - lower)
    windows, ends = located(statement, edges)
    rows, columns = statement.places
    effects = np.einsum(
        "tc,ptc->tp",
        rule.to_jets(np.diff(edges))[windows, ends, rows],
        np.array(powers)[:, windows, :, columns].swapaxes(0, 1),
    )
    for _ in range(4):
        at = evaluate(statement, pieces)
        matrix = at.gradients @ effects
        sizes = abs(matrix).max(axis=1) + abs(at.gradients) @ abs(effects).max(axis=1) + TINY
        if not np.isfinite(matrix).all() or not np.isfinite(at.misses.conditions).all():
            break
        weights = np.linalg.lstsq(matrix / sizes[:, None], at.misses.conditions / sizes, rcond=1e-10)[0]
        pieces = pieces._replace(data=pieces.data - np.tensordot(weights, powers, 1))
    return pieces


def _continued(statement: Statement, straight: Pieces, most: int) -> Iterator[Pieces]:
    """Follows the solution from a large `boost`, where it is almost straight, down to the problem itself."""

    def at(boost: float, pieces: Pieces) -> Pieces | None:
        found, complete = adapted(dataclasses.replace(statement, boost=boost), pieces, 1e-5, most)
        return found.pieces if found and complete else None

    boost, pieces = next(((b, p) for b in 10.0 ** np.arange(1, 14, 2) if (p := at(b, straight))), (1.0, None))
    ratio = 3.0
    for _ in range(100):
        if pieces is None or ratio < 1.01:
            return
        if nearer := at(lower := max(boost / ratio, 1 + 1e-9), pieces):
            boost, pieces, ratio = lower, nearer, min(ratio**1.3, 10)
            if boost < 1 + 1e-8:
                yield pieces
                return
        else:
            ratio = ratio**0.4
