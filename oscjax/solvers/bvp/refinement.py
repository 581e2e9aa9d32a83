"""Adapting the mesh to the solution, its layers, its switches and its pulses. Intervals are split, and never merged."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS
from oscjax.solvers.bvp.condensation import CondensedJacobian
from oscjax.solvers.bvp.evaluation import SplineEvaluation
from oscjax.solvers.bvp.global_error import has_free_mode
from oscjax.solvers.bvp.local_errors import probe_response, relative_response_errors, relative_to, solution_errors
from oscjax.solvers.bvp.local_modes import is_stiff, local_exponents, may_hold_layer, parts_for_oscillation
from oscjax.solvers.bvp.newton import CollocationRoot, solve_on_mesh
from oscjax.solvers.bvp.problem import BoundaryProblem
from oscjax.solvers.bvp.spline import SAMPLES, Edges, Spline, prolong
from oscjax.solvers.bvp.switches import missing_switch_edges
from oscjax.solvers.ode.features import pulse_risk

PerInterval: TypeAlias = Float[np.ndarray, " intervals"]
ErrorRatios: TypeAlias = Callable[[CondensedJacobian], PerInterval]  # Each interval's error over what it is allowed.

_MAX_ROUNDS = 200  # Halving reaches the narrowest interval in 133 rounds, and switches take some more.
_MIN_WIDTH_SHARE = 1e-40  # Of the domain.
_MIN_WIDTH_ROUNDOFFS = 64  # A narrower interval has too few floats for its samples.
_MAX_PARTS_FOR_ERROR = 4  # The estimate on an unresolved interval is too rough to justify more at once.
_MAX_PARTS = 1000  # For a fast oscillation. It bounds the memory that is spent before the limit on intervals is met.

_PROBE_TOLERANCE = 1e-8  # The probe's response must be this accurate to tell a free mode from a resolved one.
_MIN_PROBE_WIDTH_SHARE = 1 / 512  # Of the domain. Unlike the solution, that response may be singular at an end.


class AdaptedRoot(NamedTuple):
    """The solution on the last mesh, and whether that mesh needs no more edges."""

    root: CollocationRoot
    is_resolved: bool


def solve_adaptively(
    problem: BoundaryProblem, start: Spline, error_ratios: ErrorRatios, max_intervals: int
) -> AdaptedRoot | None:
    """Solves and refines in turn, until no error ratio is above 1. None if Newton's method fails on some mesh."""
    spline = start
    for _ in range(_MAX_ROUNDS):
        root = solve_on_mesh(problem, spline)
        if root is None:
            return None
        edges = _next_edges(root.jacobian, error_ratios)
        if len(edges) == len(spline.edges):
            edges = _edges_for_free_mode(root.jacobian)
        if len(edges) == len(spline.edges):
            return AdaptedRoot(root, is_resolved=True)
        unresolved = AdaptedRoot(root, is_resolved=False)
        if len(edges) - 1 > max_intervals:
            break
        spline = prolong(root.spline, spline.rule, edges)
    return unresolved


def solution_error_ratios(jacobian: CondensedJacobian, tolerance: float) -> PerInterval:
    """The solution's local errors over `tolerance`."""
    at = jacobian.at
    return relative_to(jacobian, at.spline.data, at.jets, solution_errors(jacobian, at)) / tolerance


def probed_error_ratios(jacobian: CondensedJacobian, tolerance: float) -> PerInterval:
    """The same, or those of the probe's response where they are larger: for a mesh on which a free mode would show."""
    ratios = solution_error_ratios(jacobian, tolerance)
    if jacobian.is_singular:
        return ratios
    probe_ratios = relative_response_errors(jacobian, probe_response(jacobian)) / _PROBE_TOLERANCE
    return np.fmax(ratios, np.where(_splitting_helps_probe(jacobian.at, probe_ratios), probe_ratios, 0))


def _splitting_helps_probe(at: SplineEvaluation, probe_ratios: PerInterval) -> Bool[np.ndarray, " intervals"]:
    """The wide intervals. But a layer that is left unresolved in a narrow one spoils the stiff ones at any width."""
    is_wide = at.spline.widths > _MIN_PROBE_WIDTH_SHARE * np.ptp(at.spline.edges)
    is_left_unresolved = ~is_wide & (probe_ratios > 1)
    exponents = local_exponents(at) if is_left_unresolved.any() else None
    if exponents is not None and (is_left_unresolved & may_hold_layer(at, exponents)).any():
        return is_wide & ~is_stiff(exponents, at.node_count)
    return is_wide


def _next_edges(jacobian: CondensedJacobian, error_ratios: ErrorRatios) -> Edges:
    """The next mesh. It is the same if every interval is accurate enough, or can be no narrower."""
    at = jacobian.at
    edges = at.spline.edges
    switch_edges = missing_switch_edges(at)
    if len(switch_edges):  # Errors mean nothing until every switch has its edge.
        return np.union1d(edges, switch_edges)

    is_divisible = _is_divisible(edges)
    parts = np.where(is_divisible, _parts_for_error(error_ratios(jacobian), at.node_count), 1)
    exponents = local_exponents(at)
    if exponents is not None:
        # A layer that is not resolved spoils every stiff interval, so while one is suspected, it alone is split.
        is_suspect = may_hold_layer(at, exponents) & (parts > 1)
        if is_suspect.any():
            parts = np.where(is_suspect, parts, 1)
        parts = np.maximum(parts, parts_for_oscillation(exponents, at.node_count))
    parts = np.maximum(parts, _parts_for_pulses(at))
    return split_evenly(edges, np.where(is_divisible, parts, 1))


def _edges_for_free_mode(jacobian: CondensedJacobian) -> Edges:
    """The mesh, refined wherever a layer can sit if some mode seems to be free.

    On an interval that is far too wide for it, a fast mode changes the unknowns by almost nothing. The conditions then
    cannot feel it, and the solution is lost in rounding before any error can show that it needs a layer.
    """
    at = jacobian.at
    edges = at.spline.edges
    exponents = local_exponents(at)
    if exponents is None:
        return edges
    is_suspect = may_hold_layer(at, exponents) & _is_divisible(edges)
    if not is_suspect.any() or not has_free_mode(jacobian):
        return edges
    return split_evenly(edges, np.where(is_suspect, _MAX_PARTS_FOR_ERROR, 1))


def _is_divisible(edges: Edges) -> Bool[np.ndarray, " intervals"]:
    return np.diff(edges) > np.maximum(_MIN_WIDTH_SHARE * np.ptp(edges), _MIN_WIDTH_ROUNDOFFS * EPS * abs(edges[1:]))


def _parts_for_error(ratios: PerInterval, node_count: int) -> PerInterval:
    """The local error falls about as the width to the power of the number of nodes."""
    needed = np.ceil(ratios ** (1 / node_count))
    return np.where(ratios > 1, np.clip(needed, 2, _MAX_PARTS_FOR_ERROR), 1)


def _parts_for_pulses(at: SplineEvaluation) -> PerInterval:
    """Two where a pulse could lie unseen between neighbouring samples."""
    rising = np.argsort(at.spline.rule.points[SAMPLES])
    risks = pulse_risk(at.equation.pulse_arguments[:, rising].swapaxes(0, 1))
    return np.where((risks > 1).any(axis=1), 2, 1)


def split_evenly(edges: Edges, parts: PerInterval) -> Edges:
    """The mesh with each interval cut into that many equal parts.

    >>> split_evenly(np.array([0.0, 1.0, 4.0]), np.array([1, 3])).tolist()
    [0.0, 1.0, 2.0, 3.0, 4.0]
    """
    counts = np.minimum(parts, _MAX_PARTS).astype(int)
    parents = np.repeat(np.arange(len(counts)), counts)
    first_children = np.cumsum(counts) - counts
    ranks = np.arange(len(parents)) - first_children[parents]
    new_widths = np.diff(edges) / counts
    return np.union1d(edges[parents] + ranks * new_widths[parents], edges)
