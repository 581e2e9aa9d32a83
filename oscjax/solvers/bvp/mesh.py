"""Adapting the mesh of a boundary-value problem to its solution, its layers, its switches and its pulses."""

import numpy as np

from oscjax.core.arrays import EPS, TINY
from oscjax.equations.analysis.instrumented import switches_of
from oscjax.equations.analysis.jacobians import state_matrices
from oscjax.equations.analysis.system import error_controlled
from oscjax.solvers.bvp.pieces import Evaluation, Linear, Misses, Pieces, Statement, sampled
from oscjax.solvers.ode.collocation import Rule, gauss_rule
from oscjax.solvers.ode.features import first_hidden_root, pulse_risk

_STEEP = 1e3  # Growth within one window.
_FINEST_FOR_RESPONSE = 1 / 512  # Of the domain. Unlike the solution, the test response may be singular at an end.


def from_grids(rule: Rule, edges: np.ndarray, grids: np.ndarray) -> Pieces:
    """The pieces with `[n, K + 1, M + 1, U]` grids at `anchors(rule)`."""
    return Pieces(rule, edges, np.concatenate([grids[:, :-1, 0], grids[:, -1, 1:]], axis=1))


def anchors(rule: Rule) -> np.ndarray:
    """The fractions of a window at which its data are taken: the nodes, then the start."""
    return np.append(rule.points[: rule.count], 0)


def moved(pieces: Pieces, edges: np.ndarray, count: int | None = None) -> Pieces:
    """The same functions on a finer mesh, or with `count` nodes."""
    rule, h = gauss_rule(count or pieces.rule.count, len(pieces.rule.series) - 1), np.diff(edges)
    parents = np.searchsorted(pieces.edges, edges[:-1], side="right") - 1
    offsets = (edges[:-1] - pieces.edges[parents])[:, None] + h[:, None] * anchors(rule)
    return from_grids(rule, edges, pieces.grids(parents, offsets / np.diff(pieces.edges)[parents, None]))


def errors_made(linear: Linear, defect: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """`[n, M + 1, U]`: the largest response of each window's grid to the part of its `defect` above `noise`.

    From a fixed start, a mode that grows fast would swell the response, though the window's far end holds it down. In
    such a window the start is left free, and the least response counts.
    """
    real = defect - np.clip(defect, -4 * noise, 4 * noise)
    grids = linear.on_grids(linear.local(real[..., None]))
    rows, columns = linear.state
    ends = linear.on_grids(linear.responses, slice(-1, None))[:, 0]
    if (steep := abs(ends[:, rows, columns, np.arange(len(rows))]).max(axis=1) > _STEEP).any():
        modes = linear.on_grids(linear.responses)[steep]
        weights = 1 / (abs(modes).max(axis=(1, 4), keepdims=True) + TINY)
        flat, misses = (
            (x * weights)[:, :, rows, columns].reshape(len(modes), -1, x.shape[-1]) for x in (modes, grids[steep])
        )
        sizes = abs(flat).max(axis=1, keepdims=True) + TINY
        grids[steep] -= modes @ (np.linalg.pinv(flat / sizes) @ misses / sizes.swapaxes(1, 2))[:, None, None]
    return abs(grids[..., 0]).max(axis=1)


def solution_errors(linear: Linear, at: Evaluation) -> np.ndarray:
    """`errors_made` for the solution itself."""
    rule, (residual, noise) = at.pieces.rule, at.reading[:2]
    count = rule.count
    defect = residual[:, count:] - rule.values[count:-2, 0, :count] @ residual[:, :count]
    return errors_made(linear, np.nan_to_num(defect, nan=1e100), EPS * noise[:, count:])


def response(linear: Linear) -> tuple[np.ndarray, np.ndarray]:
    """The data of the linearised problem's response to a smooth force, and that force at `[n, 2K]` points.

    A solution that is simple, such as zero, fits any mesh. The response does not, and it brings out a free mode.
    """
    at = linear.at
    edges, unknowns = at.pieces.edges, at.grids.shape[-1]
    places = ((edges[:-1] - edges[0])[:, None] + np.diff(edges)[:, None] * at.pieces.rule.points[:-2]) / np.ptp(edges)
    force = (at.slopes[:, :, :, 0] @ np.exp(1.3 * places[..., None] - np.sqrt(np.arange(unknowns)) % 1)[..., None])[
        ..., 0
    ]
    return linear.step(Misses(force[:, : linear.count], 0 * at.misses.jumps, 0 * at.misses.conditions)), force


def refined(statement: Statement, linear: Linear, tol: float) -> np.ndarray:
    """The edges of the next mesh: the same ones, if each window's error is within `tol` or it can be no shorter."""
    at, counted = linear.at, error_controlled(statement.system.orders)
    (rule, edges, _), h = at.pieces, np.diff(at.pieces.edges)
    count, span = rule.count, np.ptp(edges)
    if len(places := _switch_places(statement, at)):
        return np.union1d(edges, places)

    def excess(errors: np.ndarray, grids: np.ndarray) -> np.ndarray:
        return (errors / (abs(grids).max(axis=(0, 1)) + TINY))[:, counted].max(axis=1)

    over = excess(solution_errors(linear, at), at.grids) / tol
    if statement.boost == 1 and not linear.singular:
        data, force = response(linear)
        grids = linear.on_grids(data[..., None])[..., 0]
        terms = at.slopes[:, count:] * grids[:, count:-2, None]
        errors = errors_made(linear, terms.sum(axis=(3, 4)) + force[:, count:], 1e3 * EPS * abs(terms).sum(axis=(3, 4)))
        over = np.fmax(over, np.where(h > _FINEST_FOR_RESPONSE * span, excess(errors, grids) / 1e-8, 0))
    parts = np.where(over > 1, np.clip(np.ceil(over ** (1 / count)), 2, 4), 1)
    divisible = h > np.maximum(1e-40 * span, 64 * EPS * abs(edges[1:]))
    parts = _by_modes(statement, at, np.where(divisible, parts, 1), divisible)
    in_order = np.argsort(rule.points[:-2])
    parts[
        divisible & (pulse_risk(at.reading.pulse_arguments[:, in_order].swapaxes(0, 1)) > 1).any(axis=1) & (parts < 2)
    ] = 2
    splits = np.minimum(parts, 1000).astype(int)
    within = np.arange(splits.sum()) - np.repeat(np.cumsum(splits) - splits, splits)
    return np.union1d(np.repeat(edges[:-1], splits) + within * np.repeat(h / splits, splits), edges)


def _by_modes(statement: Statement, at: Evaluation, parts: np.ndarray, divisible: np.ndarray) -> np.ndarray:
    """Corrects how many `parts` each window becomes, by the equation's local modes.

    An oscillation is resolved whether or not the solution shows it. A layer that is not resolved spoils every stiff
    window, so while one that could hold a layer wants splitting, it alone is split.
    """
    edges, count = at.pieces.edges, at.pieces.rule.count
    slopes = at.slopes[:, [0, count // 3, -count // 3 + count, count - 1]]
    try:
        matrices = state_matrices(statement.system, slopes.reshape(-1, *slopes.shape[2:]))
        modes = np.linalg.eigvals(matrices).reshape(*slopes.shape[:2], -1) * np.diff(edges)[:, None, None]
    except np.linalg.LinAlgError:  # Some equations do not involve a highest derivative.
        return parts
    fastest = abs(modes).max(axis=2)
    drift = modes.real.sum(axis=2)
    turning = (fastest.min(axis=1) < fastest.max(axis=1) / 2) | (np.ptp(drift, axis=1) > fastest.max(axis=1))
    walls = np.isin(edges, np.append(statement.points, edges[[0, -1]]))
    abrupt = np.diff(edges)[1:] / np.diff(edges)[:-1]
    walls[1:-1] |= (at.reading.modes[1:, 0] != at.reading.modes[:-1, count - 1]).any(axis=1) | (abs(np.log(abrupt)) > 3)
    walls[1:-1] |= abs(drift[1:, 0] - drift[:-1, -1]) > 2 * np.maximum(fastest[1:, 0], fastest[:-1, -1]) * (
        drift[1:, 0] * drift[:-1, -1] >= 0
    ) + np.minimum(fastest[1:, 0], fastest[:-1, -1])
    suspect = (fastest.max(axis=1) > 4 * count) & (turning | walls[1:] | walls[:-1]) & (parts > 1)
    if suspect.any():
        parts = np.where(suspect, parts, 1)
    turns = np.where(abs(modes.real) < 30, abs(modes.imag), 0).max(axis=2).min(axis=1)
    return np.where(divisible & (turns > 0.7 * count), np.maximum(parts, np.ceil(turns / (0.5 * count))), parts)


def _switch_places(statement: Statement, at: Evaluation) -> np.ndarray:
    """Where modes change, or gaps may touch zero unseen, that is not yet an edge."""
    pieces, reading = at.pieces, at.reading
    if not reading.modes.shape[-1]:
        return np.zeros(0)
    system, edges, h = statement.system, pieces.edges, np.diff(pieces.edges)
    timed, fractions = switches_of(system).time_only, np.sort(pieces.rule.points)
    sizes = abs(at.grids).max(axis=1, keepdims=True)

    def look(index: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        """The points from `low` to `high`, their modes, and which are clear of rounding error."""
        t = np.where(fractions == 1, high[:, None], low[:, None] + (high - low)[:, None] * fractions)
        grids = pieces.grids(index, (t - edges[index, None]) / h[index, None])
        seen = sampled(system, t, 0.0, grids, sizes[index] + 0 * grids)[0]
        return t, seen.modes, abs(seen.event_values) >= 4 * EPS * seen.event_roundoff, seen.event_values

    t, modes, clear, gaps = look(np.arange(len(h)), edges[:-1], edges[1:])
    dips = first_hidden_root(fractions, gaps.swapaxes(0, 1), (modes == modes[:, 1:2]).swapaxes(0, 1)).min(axis=1)
    hidden = (edges[:-1] + dips * h)[(dips < 1 - 1e-6) & (dips > 1e-6)]
    index, before, switch = np.nonzero((modes[:, 1:] != modes[:, :-1]) & (clear[:, 1:] | clear[:, :-1]))
    low, high, mode, each = t[index, before], t[index, before + 1], modes[index, before, switch], np.arange(len(index))
    for _ in range(14 if len(index) else 0):
        t, modes, *_ = look(index, low, high)
        changed = modes[each, :, switch] != mode[:, None]
        first = np.where(changed.any(axis=1), np.maximum(changed.argmax(axis=1), 1), len(fractions) - 1)
        low, high = t[each, first - 1], t[each, first]
    close = 2 * EPS * abs(high) + np.where(timed[switch], 1e-18, 1e-13) * np.ptp(edges)
    return np.append(high[np.minimum(high - edges[index], edges[index + 1] - high) > close], hidden)
