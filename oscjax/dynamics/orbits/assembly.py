"""A solved cycle as a `PeriodicOrbit`."""

import numpy as np
from jaxtyping import Complex

from oscjax.core import precision
from oscjax.core.arrays import EPS
from oscjax.dynamics.orbits.collocation import Evaluation
from oscjax.dynamics.orbits.cycles import Cycle, rules_for
from oscjax.dynamics.orbits.orbit import PeriodicOrbit
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.spectra import NEUTRAL_GROWTH, log_multipliers
from oscjax.solvers import OdeSolution

Logs = Complex[np.ndarray, " modes"]

_MIN_PIECE = 1e-13  # Of the period. A shorter piece of an interval has too few floats to be a window.
_LOG_LIMIT = 700.0  # Beyond this, a multiplier is zero or infinite in float64.
_MAX_FAMILY_MARGIN = 1e-4  # Faster growth is real, however uncertain the multipliers are.
_LEAST_MULTIPLIER_ERROR = 1e3 * EPS


def periodic_orbit(
    problem: CycleProblem, cycle: Cycle, error: float, *, is_anchored: bool = False, notes: tuple[str, ...] = ()
) -> PeriodicOrbit:
    """The result for a cycle with the fine rule. An anchored one starts at its first edge."""
    maximum, peak_phases = cycle.peaks()
    minimum, _ = cycle.peaks(-1)
    origin = 0.0
    if not problem.is_driven:
        origin = cycle.offset if is_anchored else peak_phases[np.argmax(maximum > minimum)]
    solution = _solution(problem, _starting_at(cycle, origin), error)

    logs = log_multipliers(Evaluation(problem, cycle))
    coarse_logs = log_multipliers(Evaluation(problem, cycle.with_rule(rules_for(cycle.orders)[0])))
    multiplier_error = _largest_difference(logs, coarse_logs) + _LEAST_MULTIPLIER_ERROR + error
    # A family's second multiplier is 1, so its error must not make the orbit unstable.
    margin = NEUTRAL_GROWTH + (min(multiplier_error, _MAX_FAMILY_MARGIN) if is_anchored else 0)
    model = problem.model.at(cycle.parameter)
    return PeriodicOrbit(
        inputs=solution.inputs,
        needs_x64=solution.needs_x64,
        names=solution.names,
        error=solution.error,
        converged=solution.converged,
        period=np.float64(cycle.period),
        multipliers=_multipliers(logs if problem.is_driven else np.append(0, logs)),
        multiplier_error=np.float64(multiplier_error),
        stable=np.bool_((logs.real <= margin).all()),
        minimum=minimum,
        maximum=maximum,
        params=model.params,
        solution=solution,
        notes=notes,
    )


def _starting_at(cycle: Cycle, phase: float) -> Cycle:
    """The same cycle with its first edge at this phase."""
    interval, fraction = cycle.locate(np.array(phase))
    count = len(cycle.shares)
    parents = (interval + np.arange(count + 1)) % count
    starts = np.append(fraction, np.zeros(count))
    ends = np.append(np.ones(count), fraction)
    kept = (ends - starts) * cycle.shares[parents] > _MIN_PIECE
    return cycle.pieces(parents[kept], starts[kept], ends[kept])


def _solution(problem: CycleProblem, cycle: Cycle, error: float) -> OdeSolution:
    # The edges are summed in extended precision, so that each is rounded only once.
    elapsed = np.append(0, cycle.shares.astype(np.longdouble).cumsum())
    stated = problem.model.problem
    return OdeSolution(
        inputs=stated.axes,
        bounds=np.array([[0.0, cycle.period]]),
        needs_x64=precision.beyond_float32(0, np.append(cycle.magnitudes, cycle.period)),
        names=stated.unknowns,
        error=np.float64(error),
        converged=np.bool_(error <= problem.tol),
        orders=cycle.orders,
        edges=(cycle.period * (elapsed / elapsed[-1])).astype(float),
        coefficients=cycle.values_of(cycle.series),
    )


def _multipliers(logs: Logs) -> Logs:
    """By falling modulus. Real ones have no imaginary part, even if they overflow."""
    logs = logs[np.argsort(-logs.real, kind="stable")]
    is_real = logs.imag % np.pi == 0
    return np.where(is_real, np.exp(logs.real) * np.cos(logs.imag) + 0.0, np.exp(logs))


def _largest_difference(logs: Logs, other_logs: Logs) -> float:
    """The largest relative distance from a multiplier that float64 can hold to the nearest of the others."""
    held = logs[abs(logs.real) < _LOG_LIMIT]
    distances = np.nan_to_num(abs(np.expm1(other_logs - held[:, None])), nan=np.inf)
    return float(distances.min(axis=1, initial=np.inf).max(initial=0))
