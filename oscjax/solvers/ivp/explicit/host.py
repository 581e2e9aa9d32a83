"""The explicit path for a plain call. The compiled march returns after each batch of steps, which bounds its memory.

A short solve takes less time than Python does to call it. So all that varies from call to call travels in one array,
and so does all that comes back.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from oscjax.core.arrays import Parameters, Scalar
from oscjax.core.compiling import jit_for_host
from oscjax.core.kernels import fused_max
from oscjax.equations.analysis.system import State, System
from oscjax.solvers.ivp.explicit import gauss, march, rounding
from oscjax.solvers.ivp.explicit.field import Field
from oscjax.solvers.ivp.explicit.tables import CHECKS, NODES, tables_of
from oscjax.solvers.ivp.statement import InitialValueProblem
from oscjax.solvers.ode.solution import OdeSolution, assemble_solution

MAX_NUMBERS = 1 << 26  # Half a gigabyte. The default limit on steps is this over the numbers that each one takes.

# A longer batch makes fewer calls, but its array is cleared even for a solve of one step.
_NUMBERS_PER_BATCH = 16_384
_MIN_BATCH = 16

_MIN_STEPS_TO_FORECAST = 20_000
_FORECAST_MARGIN = 10  # A march is given up if at its mean pace it would exceed the limit by this factor.


class _Request(NamedTuple):
    """The numbers that a compiled march is given. It sets out afresh unless it `resumes`."""

    start: Scalar
    end: Scalar
    tol: Scalar
    factor: Scalar
    resumes: Scalar


class _Report(NamedTuple):
    """The first numbers that it returns. Its packed state follows, and then its steps."""

    count: Scalar
    t: Scalar
    is_under_way: Scalar
    error: Scalar


class _Leg(NamedTuple):
    """A march to one end. Each row has a step's two ends, its largest defects, and its series."""

    rows: Float[np.ndarray, "steps width"]
    error: float


def solve_explicitly(
    system: System,
    state_of: Callable[[Parameters], State],
    start: float,
    domain: tuple[float, float],
    tol: float,
    limit: int | None,
    labels: dict[str, Any],
) -> OdeSolution | None:
    """The solution within `tol` in at most `limit` steps each way, or None if it is left to the implicit march."""
    legs = []
    for end in domain:
        if end != start:
            legs.append(_leg_within(system, state_of, _Request(start, end, tol, 1.0, 0.0), limit))
            if legs[-1] is None:
                return None
    return _solution(system, legs, tol, labels)


def _leg_within(
    system: System, state_of: Callable[[Parameters], State], request: _Request, limit: int | None
) -> _Leg | None:
    for _ in range(march.MAX_MARCHES):
        leg = _leg(system, state_of, request, limit)
        if leg is None or leg.error <= request.tol:
            return leg
        request = request._replace(factor=march.next_factor(request.factor, request.tol, leg.error))
    return None


def _leg(system: System, state_of: Callable[[Parameters], State], request: _Request, limit: int | None) -> _Leg | None:
    """Marches batch by batch."""
    width = _row_width(system)
    max_steps = limit or MAX_NUMBERS // width
    packed_size = _packed_size(system)
    packed = np.zeros(packed_size)
    batches = []
    count = 0
    while True:
        returned = _march(system, state_of, np.concatenate([request, packed]))
        report = _Report(*returned[: len(_Report._fields)].tolist())
        packed = returned[len(report) : len(report) + packed_size]
        batches.append(returned[len(report) + packed_size :].reshape(-1, width)[: int(report.count)])
        count += int(report.count)
        if count > max_steps:
            return None
        if report.t == request.end:
            return _Leg(np.concatenate(batches) if len(batches) > 1 else batches[0], report.error)

        covered = (report.t - request.start) / (request.end - request.start)
        is_hopeless = count > _MIN_STEPS_TO_FORECAST and count > _FORECAST_MARGIN * max_steps * covered
        if is_hopeless or not report.is_under_way:
            return None
        request = request._replace(resumes=1.0)


def _march_batch(system: System, state_of: Callable[[Parameters], State], given: jax.Array) -> jax.Array:
    """From a `_Request` and a packed state to a `_Report`, the next packed state and the steps."""
    request = _Request(*jax.lax.split(given, [1] * len(_Request._fields) + [len(given) - len(_Request._fields)])[:-1])
    request = _Request(*(number.reshape(()) for number in request))
    field = Field(InitialValueProblem(system, request.start, state_of), on_cpu=True)
    capacity = max(_MIN_BATCH, _NUMBERS_PER_BATCH // _row_width(system))

    def keep(kept: tuple[jax.Array, jax.Array], attempt: march.Attempt) -> tuple[jax.Array, jax.Array]:
        count, rows = kept
        defects = fused_max(abs(attempt.trial.details.defects), [0, 1])
        row = jnp.concatenate([attempt.start[None], attempt.end[None], defects, attempt.trial.series[0].T.ravel()])
        # A rejected step is written too, and the next attempt overwrites it.
        return count + attempt.accepted, jax.lax.dynamic_update_index_in_dim(rows, row, count, 0)

    def nothing(_: object) -> tuple[np.uint32, jax.Array]:
        return np.uint32(0), jnp.zeros((capacity, _row_width(system)))

    keeper = march.Keeper(nothing, keep, has_room=lambda kept: kept[0] < capacity)
    state = field.first_state()

    def run() -> jax.Array:
        control = march.step_control(request.start, request.end, request.tol, request.factor)
        fresh, unpacked = ravel_pytree(
            march.starting(field, state, gauss.METHOD.first_companion(field, state), control)
        )
        marching = unpacked(jnp.where(request.resumes > 0, given[len(request) :], fresh))
        marching, (count, rows) = march.march(gauss.METHOD, field, marching, control, keeper, nothing(state))
        is_under_way = march.is_under_way(marching, control)
        report = _Report(count.astype(float), marching.t, is_under_way.astype(float), march.relative_error(marching))
        return ravel_pytree((report, marching, rows))[0]

    return march.compiled(field, run)


_march = jit_for_host(_march_batch, effort=2)


def _packed_size(system: System) -> int:
    """How many numbers a `Marching` holds: four scalars, the state with its companion, and three for each unknown."""
    return 4 + ((1 + rounding.SAMPLES) * max(system.orders) + 3) * len(system.orders)


def _row_width(system: System) -> int:
    return 2 + CHECKS + (NODES + max(system.orders)) * len(system.orders)


def _solution(system: System, legs: list[_Leg], tol: float, labels: dict[str, Any]) -> OdeSolution:
    rising = [_rising(system, leg.rows) for leg in legs]
    rows = np.concatenate(rising) if len(rising) > 1 else rising[0]
    edges = np.append(rows[:, 0], rows[-1, 1])
    residuals = np.empty((len(rows), CHECKS, 2))
    residuals[..., 0] = rows[:, :1] + (rows[:, 1:2] - rows[:, :1]) * tables_of(max(system.orders)).checks
    residuals[..., 1] = rows[:, 2 : 2 + CHECKS]
    coefficients = rows[:, 2 + CHECKS :].reshape(len(rows), -1, len(system.orders))
    return assemble_solution(labels, edges, coefficients, residuals, max(leg.error for leg in legs), tol)


def _rising(system: System, rows: Float[np.ndarray, "steps width"]) -> Float[np.ndarray, "steps width"]:
    """The rows of a march, as those of one to the right."""
    if rows[0, 0] < rows[0, 1]:
        return rows
    ends, defects, series = np.split(rows[::-1], [2, 2 + CHECKS], axis=1)
    reflection = (-1.0) ** (np.arange(series.shape[1]) // len(system.orders))  # T_k(-x) = (-1)^k T_k(x)
    return np.concatenate([ends[:, ::-1], defects[:, ::-1], series * reflection], axis=1)
