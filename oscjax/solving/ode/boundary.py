"""Boundary-value problems: Newton's method on a mesh that adapts, and a verdict on what it found.

The error is the difference between two solutions of different degree, plus the response to rounding errors.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oscjax.equations.forms import Form
from oscjax.equations.problem import Problem
from oscjax.errors import ConvergenceError
from oscjax.solving.ode import mesh
from oscjax.solving.ode.collocation import gauss
from oscjax.solving.ode.guess import Guess, grids_of
from oscjax.solving.ode.pieces import Evaluation, Linear, Misses, Pieces, Statement, evaluate, located
from oscjax.solving.ode.reading import EPS, TINY
from oscjax.solving.ode.solution import OdeSolution, assembled, relative_errors
from oscjax.solving.ode.system import System, places_of
from oscjax.solving.ode.window import PROBES

MOST_ENTRIES = 1 << 23  # The default limit on windows is this over the entries of each one's matrix.
_FREE = 1e-4  # A problem whose response changes by this fraction under rounding errors has a free mode.
_ROUNDS = 200


class Found(NamedTuple):
    """Pieces that solve the equations on their mesh, and the linearisation from which the last step was taken."""

    pieces: Pieces
    linear: Linear


class Judged(NamedTuple):
    """The pieces to return, with their evaluation, their error, and why they are no answer, if so."""

    at: Evaluation
    error: float
    trouble: str | None


def statement_of(form: Form, system: System) -> Statement:
    """The problem, for the functions of this module."""
    rows, columns = np.array(places_of(form.conditions, system.orders)).T
    points = np.array([term.point[0] for term in form.conditions.terms])
    return Statement(system, form.conditions.program, points, (rows, columns))


def node_count(system: System) -> int:
    """The nodes in each window of a solution. The mesh is found with a fifth fewer."""
    unknowns = len(system.orders)
    return 20 if unknowns <= 4 else 15 if unknowns <= 12 else 10


def solve_boundary(
    problem: Problem, form: Form, system: System, tol: float, guess: Guess | None, limit: int | None
) -> tuple[OdeSolution, str | None]:
    """The solution, and why it misses `tol`, if it does."""
    at, error, trouble = solved(statement_of(form, system), problem.domain[problem.axes[0]], tol, guess, limit)
    (rule, edges, data), h = at.pieces, np.diff(at.pieces.edges)
    places = edges[:-1, None] + h[:, None] * rule.points[rule.count : -2]
    residuals = np.stack([places, abs(at.reading.residual[:, rule.count :]).max(axis=2)], axis=-1)
    labels = {"inputs": problem.axes, "names": problem.unknowns, "orders": system.orders}
    return assembled(labels, edges, rule.coefficients(system.orders, h, data), residuals, error, tol), trouble


def solved(
    statement: Statement, domain: tuple[float, float], tol: float, guess: Guess | None, limit: int | None
) -> Judged:
    """Raises `ConvergenceError` if there is nothing to return."""
    system = statement.system
    most = limit or max(MOST_ENTRIES // (node_count(system) * len(system.orders)) ** 2, 16)
    best = None
    for pieces in _starts(statement, domain, guess, most):
        for share in (0.1, 1e-4, 1e-7):
            found, complete = _adapted(statement, pieces, max(min(tol, 1e-8) * share, 1e-15), most)
            if not found or not (judged := _judged(statement, found, tol, complete, most)):
                break
            best, pieces = judged if not best or judged.error <= best.error else best, found.pieces
            if not judged.trouble or not complete or judged.error == np.inf:
                break
        if best and (not best.trouble or _is_linear(statement)):
            break
    if best:
        return best
    if _is_linear(statement):
        raise ConvergenceError(
            "No solution was found: somewhere in the domain the equation is not finite, or does not determine its highest "
            "derivative."
        )
    raise ConvergenceError(
        "No solution was found. Either the conditions cannot be met, or Newton's method needs a guess that is nearer to "
        "the solution."
    )


def _is_linear(statement: Statement) -> bool:
    counts = ((statement.system.program, len(statement.system.places)), (statement.conditions, len(statement.points)))
    return all(program.is_linear(frozenset(range(1, terms + 1))) for program, terms in counts)


def _starts(statement: Statement, domain: tuple[float, float], guess: Guess | None, most: int) -> Iterator[Pieces]:
    """Pieces from which to try Newton's method, the most natural first."""
    orders = statement.system.orders
    rule = gauss(node_count(statement.system) * 4 // 5, max(orders))

    def through(guess: Guess, count: int) -> Pieces:
        edges = np.union1d(np.linspace(*domain, min(count, most) + 1), statement.points)
        return mesh.from_grids(rule, edges, grids_of(guess, orders, edges, mesh.anchors(rule)))

    def level(value: float, bend: float = 0.0) -> Guess:
        return lambda t: np.outer(
            value + bend * np.cos(2.5 * (t - domain[0]) / np.ptp(domain) - 1), np.ones(len(orders))
        )

    if guess:
        yield from (through(guess, count) for count in (8, 64))
        return
    if _is_linear(statement):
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
        rule.lift(np.diff(edges))[windows, ends, rows],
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
        found, complete = _adapted(dataclasses.replace(statement, boost=boost), pieces, 1e-5, most)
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


def _adapted(statement: Statement, pieces: Pieces, tol: float, most: int) -> tuple[Found | None, bool]:
    """Solves and refines in turn. Returns the last solution, and whether its mesh is complete."""
    found = None
    for _ in range(_ROUNDS):
        if not (found := _newton(statement, pieces)):
            break
        edges = mesh.refined(statement, found.linear, tol)
        if len(edges) == len(pieces.edges) or len(edges) > most + 1:
            return found, len(edges) == len(pieces.edges)
        pieces = mesh.moved(found.pieces, edges)
    return found, False


def _newton(statement: Statement, pieces: Pieces) -> Found | None:
    """Newton's method. A step is halved until the next, by the same linearisation, would be shorter."""
    is_linear, share, last = _is_linear(statement), 1.0, np.inf
    at = evaluate(statement, pieces)
    for _ in range(60):
        try:
            if not at.finite:
                return None
            linear = Linear(statement, at)
        except np.linalg.LinAlgError:
            return None
        move = linear.step(at.misses)
        change, peaks = (_sizes(statement, linear, data).max(axis=0) for data in (move, pieces.data + move))
        size = (change / (peaks + TINY)).max()
        if at.settled or (size < 1e-11 and not linear.singular) or (is_linear and size >= last / 2):
            return Found(pieces._replace(data=pieces.data + move), linear)
        units = np.maximum(peaks, change) + 1e-8 * peaks.max() + TINY
        share, last = min(1.0, 4 * share), size if pieces.data.any() else np.inf
        while True:
            trial = evaluate(statement, pieces._replace(data=pieces.data + share * move))
            if is_linear or trial.settled:
                break
            following = _sizes(statement, linear, linear.step(trial.misses)).max(axis=0)
            if (following / units).max() < (1 - share / 4) * (change / units).max():
                break
            if (share := share / 2) < 1e-3:
                return None
        at, pieces = trial, trial.pieces
    return None


def _sizes(statement: Statement, linear: Linear, data: np.ndarray) -> np.ndarray:
    """`[n, U]`: each unknown's largest magnitude in each window, over any columns that `data` has too."""
    orders = statement.system.orders
    grids = linear.on_grids(data.reshape(*data.shape[:3], -1))
    return abs(grids[:, :, orders, np.arange(len(orders))]).max(axis=(1, 3))


def _shaken(noise: Misses) -> Misses:
    """Columns of rounding errors with random signs."""
    random = np.random.RandomState(0)
    return Misses(*(part[..., None] * random.choice([-0.5, 0.5], (*part.shape, PROBES)) for part in noise))


def _judged(statement: Statement, found: Found, tol: float, complete: bool, most: int) -> Judged | None:
    """Solves again with more nodes, and estimates that solution's error."""
    system, edges = statement.system, found.pieces.edges
    coarse = mesh.moved(found.pieces, edges, node_count(system))
    if not (fine := _newton(statement, coarse)):
        return None
    at, linear = evaluate(statement, fine.pieces), fine.linear
    if complete and (trouble := _freedom(statement, fine)):
        return Judged(at, np.inf, trouble)
    shaken = _shaken(at.noise)
    highest = at.slopes[:, : linear.count, :, 0] @ fine.pieces.data[:, : linear.count, :, None]
    shaken.nodes[..., :1] = EPS * highest  # A coefficient's rounding has one sign throughout.
    errors = 1.5 * _sizes(statement, linear, linear.solve(shaken))
    errors += _sizes(statement, linear, np.stack([fine.pieces.data - coarse.data, linear.step(at.misses)], axis=-1))
    errors += 2 * mesh.solution_errors(linear, at)[:, system.orders, np.arange(len(system.orders))]
    error = float(relative_errors(errors, _sizes(statement, linear, fine.pieces.data), complete).max())
    if not complete:
        cause = f"more than the limit of {most:,} windows. Raise it with windows, or shorten the domain"
        if len(edges) < most / 4:
            cause = "a mesh that does not settle, since it is singular or sticks at a switch"
        return Judged(at, max(error, 2 * tol), f"The solution needs {cause}.")
    if error <= tol:
        return Judged(at, error, None)
    return Judged(
        at,
        error,
        f"The error is about {error:.1e}, above the tolerance {tol:g}: the solution is singular, or so sensitive that "
        "rounding errors grow to that size, as near a resonance. Raise tol; throw=False returns it as it is.",
    )


def _freedom(statement: Statement, found: Found) -> str | None:
    """Why there is no single solution, if the linearised problem is singular as far as float64 can tell."""
    linear = found.linear
    if not linear.singular:
        response = mesh.response(linear)[0]
        shaken = linear.solve(_shaken(linear.rounding(response)))
        if _sizes(statement, linear, shaken).max() <= _FREE * _sizes(statement, linear, response).max():
            return None
    at_zero = evaluate(statement, found.pieces._replace(data=0 * found.pieces.data))
    if _is_linear(statement) and not linear.can_cancel(at_zero.misses):
        return (
            "The conditions cannot be met: the equation has a free mode that they do not feel, as at a resonance, and no "
            "solution satisfies them all. Change a condition or the domain."
        )
    return (
        "The conditions do not fix one solution: a free mode of the equation can be added to it without changing them, "
        "as far as float64 can tell. Replace a condition with one that fixes that mode."
    )
