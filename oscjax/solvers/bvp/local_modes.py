"""What the equation's local modes say about a mesh: where layers can lie, and how fast solutions oscillate.

With its coefficients frozen at a point, the linearised ODE has the modes exp(λx). An *exponent* here is λ times the
width of the interval: its real part counts e-foldings across the interval, and its imaginary part radians.
"""

from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Complex, Float

from oscjax.equations.analysis.jacobians import state_matrices
from oscjax.solvers.bvp.evaluation import SplineEvaluation

Exponents: TypeAlias = Complex[np.ndarray, "intervals probes modes"]

_STIFF_EXPONENT_PER_NODE = 4  # Above this, the polynomial has no likeness to the mode.
_MAX_RATE_VARIATION = 2  # Where the fastest rate changes by more within an interval, a turning point may be near.
_MAX_LOG_WIDTH_RATIO = 3  # Neighbours that differ by more, a factor of 20, border a feature that was already found.
_MAX_VISIBLE_DECAY = 30  # A mode with more e-foldings is lost in rounding before the interval ends.
# A polynomial needs about one node for each two radians before it begins to converge, and more for full accuracy.
_MAX_RADIANS_PER_NODE = 0.7
_RADIANS_PER_NODE_AFTER_SPLIT = 0.5


def local_exponents(at: SplineEvaluation) -> Exponents | None:
    """The exponents at four nodes spread over each interval. None if some equation has no highest derivative."""
    nodes = at.node_count
    jacobians = at.jacobians[:, [0, nodes // 3, 2 * nodes // 3, nodes - 1]]
    intervals, probes = jacobians.shape[:2]
    try:
        matrices = state_matrices(at.problem.system, jacobians.reshape(intervals * probes, *jacobians.shape[2:]))
        rates = np.linalg.eigvals(matrices)
    except np.linalg.LinAlgError:
        return None
    return rates.reshape(intervals, probes, -1) * at.spline.widths[:, None, None]


def parts_for_oscillation(exponents: Exponents, node_count: int) -> Float[np.ndarray, " intervals"]:
    """Into how many parts each interval must be split to resolve its oscillating modes, excited or not."""
    visible = abs(exponents.real) < _MAX_VISIBLE_DECAY
    radians = np.where(visible, abs(exponents.imag), 0).max(axis=2).min(axis=1)
    parts = np.ceil(radians / (_RADIANS_PER_NODE_AFTER_SPLIT * node_count))
    return np.where(radians > _MAX_RADIANS_PER_NODE * node_count, parts, 1)


def is_stiff(exponents: Exponents, node_count: int) -> Bool[np.ndarray, " intervals"]:
    """Which intervals are too wide to resolve their fastest mode. Gauss collocation carries it on undamped."""
    return abs(exponents).max(axis=(1, 2)) > _STIFF_EXPONENT_PER_NODE * node_count


def may_hold_layer(at: SplineEvaluation, exponents: Exponents) -> Bool[np.ndarray, " intervals"]:
    """Which intervals are stiff, and contain a turning point or touch an edge at which a layer can sit."""
    fastest = abs(exponents).max(axis=2)
    traces = exponents.real.sum(axis=2)  # The sign of the trace says on which side a layer forms.
    largest = fastest.max(axis=1)
    rate_varies = fastest.min(axis=1) < largest / _MAX_RATE_VARIATION
    trace_varies = np.ptp(traces, axis=1) > largest
    can_anchor = _can_anchor_layer(at, fastest, traces)
    return is_stiff(exponents, at.node_count) & (rate_varies | trace_varies | can_anchor[:-1] | can_anchor[1:])


def _can_anchor_layer(
    at: SplineEvaluation, fastest: Float[np.ndarray, "intervals probes"], traces: Float[np.ndarray, "intervals probes"]
) -> Bool[np.ndarray, " edges"]:
    """The ends of the domain, the places of conditions, and the inner edges at which something changes abruptly."""
    widths = at.spline.widths
    width_jumps = abs(np.log(widths[1:] / widths[:-1])) > _MAX_LOG_WIDTH_RATIO

    trace_before = traces[:-1, -1]
    trace_after = traces[1:, 0]
    slower = np.minimum(fastest[:-1, -1], fastest[1:, 0])
    faster = np.maximum(fastest[:-1, -1], fastest[1:, 0])
    keeps_sign = trace_before * trace_after >= 0
    # Unequal widths alone scale the exponents, so a trace that keeps its sign may change by more than the faster one.
    allowed_change = np.where(keeps_sign, slower + 2 * faster, slower)
    trace_jumps = abs(trace_after - trace_before) > allowed_change

    inner = at.is_switch_edge | width_jumps | trace_jumps
    return np.pad(inner, 1, constant_values=True) | np.isin(at.spline.edges, at.problem.term_places)
