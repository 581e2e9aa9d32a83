"""The collocation equations of a boundary-value problem on a mesh, and their linearisation, in NumPy.

The windows of a mesh are solved all at once. Its equations are the residuals at each window's nodes, the jumps of the
state between windows, and the conditions. Only the equation itself is compiled. Each window's nodal values are
eliminated by a small dense solve, which leaves a sparse system for the states.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from oscjax.core.arrays import EPS, TINY
from oscjax.core.compiling import jit_for_host
from oscjax.equations.analysis.instrumented import Instrumented, evaluate_instrumented
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.system import System, state_indices
from oscjax.numerics import chebyshev
from oscjax.solvers.ode.collocation import Rule
from oscjax.solvers.ode.residuals import CONVERGED_ROUNDOFFS, linearize_at


@dataclasses.dataclass(frozen=True)
class Statement:
    """A boundary-value problem. Its conditions read the grids at `points`, in the rows and columns `places`.

    The equations see the highest derivatives multiplied by `boost`, which widens layers and tames nonlinear terms.
    """

    system: System
    conditions: Program
    points: np.ndarray
    places: tuple[np.ndarray, np.ndarray]
    boost: float = 1.0


class Pieces(NamedTuple):
    """Polynomials on a mesh: `edges` is `[n + 1]` and `data` is `[n, K + M, U]`."""

    rule: Rule
    edges: np.ndarray
    data: np.ndarray

    def grids(self, index: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """`[*fractions.shape, M + 1, U]`: the grids at `[m, points]` fractions of the `[m]` windows `index`."""
        scaled = self.rule.scales(np.diff(self.edges)[index])[..., None] * self.data[index, None]
        series = (self.rule.series @ scaled).transpose(2, 0, 1, 3)
        return chebyshev.series(series[:, :, None], 2 * fractions[..., None, None] - 1)


class Misses(NamedTuple):
    """Values for the equations: `[n, K, U]`, `[n - 1, states]` and `[states]`, each with any further axes."""

    nodes: np.ndarray
    jumps: np.ndarray
    conditions: np.ndarray


class Evaluation(NamedTuple):
    """The equations at some pieces.

    `reading` and `slopes` have axes `[n, 2K]`, for the nodes and the check points. `gradients` is `[states, terms]`.
    """

    pieces: Pieces
    lift: np.ndarray
    grids: np.ndarray
    reading: Instrumented
    slopes: np.ndarray
    gradients: np.ndarray
    misses: Misses
    noise: Misses

    @property
    def finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self.misses)

    @property
    def settled(self) -> bool:
        """Whether the equations hold almost to rounding error."""
        return all(
            (abs(miss) <= CONVERGED_ROUNDOFFS * noise).all()
            for miss, noise in zip(self.misses, self.noise, strict=True)
        )


@jit_for_host
def _sample(system: System, *points: Any) -> tuple[Instrumented, Any]:
    return jax.vmap(functools.partial(linearize_at, functools.partial(evaluate_instrumented, system)))(*points)


@functools.partial(jit_for_host, effort=0)
def _conditions(program: Program, params: dict[str, Any], values: Any) -> tuple[Any, Any]:
    return jax.jacfwd(lambda values: (jnp.stack(program([0.0], list(values), params)),) * 2, has_aux=True)(values)


def sampled(system: System, t: np.ndarray, slip: Any, grids: np.ndarray, sizes: np.ndarray) -> tuple[Instrumented, Any]:
    """`window.sample` at `[n, points]` places, in batches of one size, so that it compiles once."""
    size, count = max(32, 512 // len(system.orders)), t.size
    flat = [x.reshape(count, *x.shape[2:]) for x in (t, slip + 0 * t, grids, sizes)]
    batches = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    parts = [_sample(system, *(x[batch] for x in flat)) for batch in batches]
    return jax.tree.map(lambda *x: np.concatenate(x)[:count].reshape(t.shape + x[0].shape[1:]), *parts)


def located(statement: Statement, edges: Any) -> tuple[Any, Any]:
    """For each term of the conditions, a window and the index among the rule's points of the end that it is at."""
    before = (edges[None] < statement.points[:, None]).sum(axis=1)
    last = statement.points >= edges[-1]
    return before - last, last - 2


def evaluate(statement: Statement, pieces: Pieces) -> Evaluation:
    """The equations' values, rounding errors and slopes."""
    (rule, edges, data), system = pieces, statement.system
    h, count = np.diff(edges), rule.count
    lift = rule.to_jets(h)
    flat, shape = lift.reshape(len(h), -1, lift.shape[-1]), (*lift.shape[:3], -1)
    grids, sizes = (flat @ data).reshape(shape), (abs(flat) @ abs(data)).reshape(shape) + TINY
    offsets = h[:, None] * rule.points[:-2]
    t = edges[:-1, None] + offsets
    boost = np.append(statement.boost, np.ones(lift.shape[2] - 1))[:, None]
    reading, slopes = sampled(system, t, (edges[:-1, None] - t) + offsets, grids[:, :-2] * boost, sizes[:, :-2] * boost)
    terms, (rows, columns) = (*located(statement, edges), *statement.places), state_indices(system.orders)
    gradients, conditions = _conditions(statement.conditions, system.params, grids[terms])
    misses = Misses(reading.residual[:, :count], (grids[:-1, -1] - grids[1:, -2])[:, rows, columns], conditions)
    around = sizes.max(axis=1)
    placing = abs(edges[1:-1, None] * (grids[:-1, -1] - grids[1:, -2])[:, rows - 1, columns]) / 4  # Of a switch.
    noise = Misses(
        EPS * reading.roundoff[:, :count],
        EPS * ((sizes[:-1, -1] + sizes[1:, -2])[:, rows, columns] + placing),
        EPS * abs(gradients) @ around[terms[0], *statement.places],
    )
    return Evaluation(pieces, lift, grids, reading, slopes * boost, gradients, misses, noise)


class Linear:
    """The equations linearised at an evaluation. Raises `np.linalg.LinAlgError` if a window's own are singular.

    If the whole system is exactly `singular`, `solve` gives the least-squares solution of least size.
    """

    def __init__(self, statement: Statement, at: Evaluation) -> None:
        orders, count = statement.system.orders, at.pieces.rule.count
        self.at, self.count, self.state = at, count, state_indices(orders)
        self.terms = (*located(statement, at.pieces.edges), *statement.places)
        (rows, columns), (windows, size, unknowns) = self.state, at.pieces.data.shape
        self.jacobian = (at.lift[:, :count, None].swapaxes(3, 4) @ at.slopes[:, :count]).reshape(
            windows, count * unknowns, size, unknowns
        )
        own = self.jacobian[:, :, :count].reshape(windows, count * unknowns, -1)
        sizes = abs(own).max(axis=2, keepdims=True)
        self.inverse = np.linalg.inv(own / sizes) / sizes.swapaxes(1, 2)
        if not np.isfinite(self.inverse).all():
            raise np.linalg.LinAlgError
        self.responses = self.local(self.jacobian[:, :, count + rows - 1, columns])  # To each entry of the state.
        self.responses[:, count + rows - 1, columns, np.arange(len(rows))] = 1

        h, peaks = np.diff(at.pieces.edges), abs(at.grids[:, :, orders, np.arange(unknowns)]).max(axis=(0, 1))
        lengths = np.maximum(h, np.append(0, h[:-1]))[:, None]
        units = np.maximum(peaks / (peaks.max() + TINY), 1e-30)[columns] if peaks.all() else 1.0
        self.units = (units * lengths ** (rows - np.array(orders)[columns])).ravel()
        matrix = self._matrix()
        self.weights = 1 / np.maximum(abs(matrix).max(axis=1).toarray().ravel(), TINY)
        self.matrix = (scipy.sparse.diags_array(self.weights) @ matrix).tocsc()
        try:
            self.factored, self.singular = scipy.sparse.linalg.splu(self.matrix).solve, False
        except RuntimeError:
            self.factored, self.singular = self._least_squares(), True

    def local(self, nodes: np.ndarray) -> np.ndarray:
        """`[n, K + M, U, columns]`: the change in each window that cancels misses at its nodes, from a fixed state."""
        windows, size, unknowns = self.at.pieces.data.shape
        moves = np.zeros((windows, size, unknowns, nodes.shape[-1]))
        moves[:, : self.count] = -(self.inverse @ nodes.reshape(windows, self.count * unknowns, -1)).reshape(
            moves[:, : self.count].shape
        )
        return moves

    def on_grids(self, moves: np.ndarray, points: Any = slice(None)) -> np.ndarray:
        """`[n, points, M + 1, U, columns]`: the grids of `[n, K + M, U, columns]` data."""
        lift = self.at.lift[:, points]
        flat = lift.reshape(len(lift), -1, lift.shape[-1]) @ moves.reshape(*moves.shape[:2], -1)
        return flat.reshape(*lift.shape[:3], *moves.shape[2:])

    def solve(self, misses: Misses) -> np.ndarray:
        """`[n, K + M, U, columns]`: the change that cancels `misses`, which have a last axis of columns."""
        moves, right = self._condensed(misses)
        states = (self.factored(right) * self.units[:, None]).reshape(len(moves), 1, -1, right.shape[1])
        return moves + self.responses @ states

    def step(self, misses: Misses) -> np.ndarray:
        """The same for misses without columns."""
        return self.solve(Misses(*(part[..., None] for part in misses)))[..., 0]

    def can_cancel(self, misses: Misses) -> bool:
        """Whether a system that is singular, or nearly so, still has a solution."""
        right = self._condensed(Misses(*(part[..., None] for part in misses)))[1]
        return bool(abs(self.matrix @ self._least_squares()(right) - right).max() <= 1e-7 * abs(right).max())

    def rounding(self, moves: np.ndarray) -> Misses:
        """The rounding error in the linear equations at `[n, K + M, U]` data."""
        ends = abs(self.at.lift[:, -2:]) @ abs(moves[:, None])
        nodes = abs(self.jacobian).reshape(*self.inverse.shape[:2], -1) @ abs(moves).reshape(len(moves), -1, 1)
        return Misses(
            EPS * nodes.reshape(len(moves), self.count, -1),
            EPS * ends[:-1, -1][:, *self.state],
            EPS * abs(self.at.gradients) @ ends[self.terms],
        )

    def _condensed(self, misses: Misses) -> tuple[np.ndarray, np.ndarray]:
        moves = self.local(misses.nodes)
        ends = self.on_grids(moves, slice(-2, None))
        jumps = misses.jumps + ends[:-1, -1][:, *self.state]
        right = np.vstack(
            [jumps.reshape(-1, moves.shape[-1]), misses.conditions + self.at.gradients @ ends[self.terms]]
        )
        return moves, -right * self.weights[:, None]

    def _matrix(self) -> Any:
        ends = self.on_grids(self.responses, slice(-2, None))
        windows, states = len(ends), ends.shape[-1]
        index = np.arange(windows * states).reshape(windows, states)
        condition, term = np.nonzero(self.at.gradients)
        blocks: list[tuple[Any, ...]] = [  # Each is its rows, its columns and its values.
            (index[:-1, :, None], index[:-1, None], ends[:-1, -1][:, *self.state]),
            (index[:-1], index[1:], -1.0),
            (
                index[-1, condition, None],
                index[self.terms[0][term]],
                self.at.gradients[condition, term, None] * ends[self.terms][term],
            ),
        ]
        rows, columns, values = (
            np.concatenate([x.ravel() for x in parts])
            for parts in zip(*(np.broadcast_arrays(*b) for b in blocks), strict=True)
        )
        if not np.isfinite(values).all():
            raise np.linalg.LinAlgError
        return scipy.sparse.csr_array((values * self.units[columns], (rows, columns)), (index.size,) * 2)

    def _least_squares(self) -> Callable[[np.ndarray], np.ndarray]:
        """Tikhonov's regularised solution, from an augmented system that does not square the condition number."""
        size = self.matrix.shape[0]
        small = 1e-10 * scipy.sparse.eye_array(size)
        whole = scipy.sparse.block_array([[small, self.matrix], [self.matrix.T, -small]], format="csc")
        solve = scipy.sparse.linalg.splu(whole).solve
        return lambda right: solve(np.vstack([right, 0 * right]))[size:]
