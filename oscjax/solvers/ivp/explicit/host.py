"""The explicit path for a plain call. The compiled march returns after each batch of steps, which bounds its memory.

A short solve takes less time than Python does to call it. So all that varies from call to call travels in one array,
and so does all that comes back.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Parameters, Scalar
from oscjax.core.compiling import MAX_COMPILED_VARIANTS, TINY_OPERATIONS, supported
from oscjax.core.kernels import fused_max
from oscjax.equations.analysis.system import State, System
from oscjax.solvers.ivp.explicit import gauss, march
from oscjax.solvers.ivp.explicit.field import Field
from oscjax.solvers.ivp.explicit.tables import CHECKS, NODES, tables_of
from oscjax.solvers.ivp.statement import InitialValueProblem
from oscjax.solvers.ode.solution import OdeSolution, assemble_solution

MAX_NUMBERS = 1 << 26  # Half a gigabyte. The default limit on steps is this over the numbers that each one takes.

# A longer batch makes fewer calls, but its array is cleared even for a solve of one step.
_NUMBERS_PER_BATCH = 8192
_MIN_BATCH = 16

_MIN_STEPS_TO_FORECAST = 20_000
_FORECAST_MARGIN = 10  # A march is given up if at its mean pace it would exceed the limit by this factor.

_OPTIMIZATION = {"xla_backend_optimization_level": 1}

# A step's row holds its two ends, then each check point with the largest defect there, and then its series.
_FIRST_DEFECT = 2
_FIRST_TERM = _FIRST_DEFECT + 2 * CHECKS


class Marcher(NamedTuple):
    """A compiled march.

    Attributes:
        run: Takes one array, and then `arrays`. The first holds a `_Request`, the parameters `names`, and the state.
        arrays: The problem's other numbers.
        names: Its parameters that are single numbers.
        orders: The order of each unknown's highest derivative.
    """

    run: Callable[..., jax.Array]
    arrays: list[AnyArray]
    names: tuple[str, ...]
    orders: tuple[int, ...]


class _Request(NamedTuple):
    """What a compiled march is asked for; see `march.step_control`. It sets out afresh unless it `resumes`."""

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
    """A march to one end."""

    rows: Float[np.ndarray, "steps width"]
    error: float


def marcher_of(system: System, state_of: Callable[[Parameters], State]) -> Marcher:
    """The march for a problem, which is compiled on its first use."""
    names = tuple(name for name, value in system.params.items() if not np.ndim(value))
    tables = {name: value for name, value in system.params.items() if name not in names}
    arrays, structure = jax.tree.flatten((system.replace(params=tables), state_of))
    return Marcher(_jitted(structure, names), arrays, names, system.orders)


def solve_explicitly(
    marcher: Marcher,
    values: Sequence[float],
    start: float,
    domain: tuple[float, float],
    tol: float,
    limit: int | None,
    labels: dict[str, Any],
) -> OdeSolution | None:
    """The solution within `tol` in at most `limit` steps each way, or None if it is left to the implicit march.

    `values` are those of the marcher's `names`. It needs float64.
    """
    legs = []
    for end in domain:
        if end != start:
            leg = _leg_within(marcher, values, _Request(start, end, tol, 1.0, 0.0), limit)
            if leg is None:
                return None
            legs.append(leg)
    return _solution(len(marcher.orders), legs, tol, labels)


def _leg_within(marcher: Marcher, values: Sequence[float], request: _Request, limit: int | None) -> _Leg | None:
    for _ in range(march.MAX_MARCHES):
        leg = _leg(marcher, values, request, limit)
        if leg is None or leg.error <= request.tol:
            return leg
        request = request._replace(factor=march.next_factor(request.factor, request.tol, leg.error))
    return None


def _leg(marcher: Marcher, values: Sequence[float], request: _Request, limit: int | None) -> _Leg | None:
    """Marches batch by batch."""
    width, packed_size = _sizes(marcher.orders)
    max_steps = limit or MAX_NUMBERS // width
    first_packed = len(request) + len(values)
    given = np.zeros(first_packed + packed_size)
    given[:first_packed] = (*request, *values)
    batches = []
    count = 0
    while True:
        returned = np.asarray(marcher.run(given, *marcher.arrays))
        report = _Report(*returned[: len(_Report._fields)].tolist())
        first_row = len(report) + packed_size
        batches.append(returned[first_row : first_row + int(report.count) * width].reshape(-1, width))
        count += int(report.count)
        if count > max_steps:
            return None
        if report.t == request.end:
            return _Leg(np.concatenate(batches) if len(batches) > 1 else batches[0], report.error)

        covered = (report.t - request.start) / (request.end - request.start)
        is_hopeless = count > _MIN_STEPS_TO_FORECAST and count > _FORECAST_MARGIN * max_steps * covered
        if is_hopeless or not report.is_under_way:
            return None
        given = np.concatenate([request._replace(resumes=1.0), values, returned[len(report) : first_row]], dtype=float)


def _sizes(orders: tuple[int, ...]) -> tuple[int, int]:
    """How many numbers a step's row holds, and how many a `Marching`: five scalars, and the rest for each unknown."""
    order = max(orders)
    return _FIRST_TERM + (NODES + order) * len(orders), 5 + (2 * order + 3) * len(orders)


@functools.lru_cache(maxsize=MAX_COMPILED_VARIANTS)
def _jitted(structure: Any, names: tuple[str, ...]) -> Callable[..., jax.Array]:
    """As in `compiling.bounded_jit`, each structure has a function of its own, so that old ones can be forgotten."""

    def explicit_march(given: jax.Array, *arrays: jax.Array) -> jax.Array:
        system, state_of = jax.tree.unflatten(structure, arrays)
        first_value = len(_Request._fields)
        numbers = [jax.lax.index_in_dim(given, index, keepdims=False) for index in range(first_value + len(names))]
        request = _Request(*numbers[:first_value])
        system = system.replace(params=system.params | dict(zip(names, numbers[first_value:], strict=True)))
        field = Field(InitialValueProblem(system, request.start, state_of), on_cpu=True)
        return _march_batch(field, request, given[len(numbers) :])

    return jax.jit(explicit_march, compiler_options=supported(TINY_OPERATIONS | _OPTIMIZATION))


def _march_batch(field: Field, request: _Request, packed: jax.Array) -> jax.Array:
    """A `_Report`, the next packed state and the steps, in one array."""
    width, _ = _sizes(field.orders)
    capacity = max(_MIN_BATCH, _NUMBERS_PER_BATCH // width)
    checks = tables_of(max(field.orders)).checks

    def nothing(_: object) -> tuple[np.uint32, jax.Array]:
        return np.uint32(0), jnp.zeros((capacity, width))

    def keep(kept: tuple[jax.Array, jax.Array], attempt: march.Attempt) -> tuple[jax.Array, jax.Array]:
        count, rows = kept
        places = attempt.start + (attempt.end - attempt.start) * checks
        defects = jnp.stack([places, fused_max(abs(attempt.trial.details.defects), [0, 1])], axis=1)
        row, _ = ravel_pytree((attempt.start, attempt.end, defects, attempt.trial.series[0].T))
        # A rejected step is written too, and the next attempt overwrites it.
        return count + attempt.accepted, jax.lax.dynamic_update_index_in_dim(rows, row, count, 0)

    keeper = march.Keeper(nothing, keep, has_room=lambda kept: kept[0] < capacity)
    state = field.first_state()

    def run() -> jax.Array:
        control = march.step_control(request.start, request.end, request.tol, request.factor)
        fresh, unpacked = ravel_pytree(
            march.starting(field, state, gauss.METHOD.first_companion(field, state), control)
        )
        marching = unpacked(jnp.where(request.resumes > 0, packed, fresh))
        marching, (count, rows) = march.march(gauss.METHOD, field, marching, control, keeper, nothing(state))
        is_under_way = march.is_under_way(marching, control)
        report = _Report(count.astype(float), marching.t, is_under_way.astype(float), march.relative_error(marching))
        return ravel_pytree((report, marching, rows))[0]

    return march.compiled(field, run)


def _solution(unknowns: int, legs: list[_Leg], tol: float, labels: dict[str, Any]) -> OdeSolution:
    rising = [_rising(unknowns, leg.rows) for leg in legs]
    rows = np.concatenate(rising) if len(rising) > 1 else rising[0]
    edges = np.concatenate([rows[:1, 0], rows[:, 1]])
    residuals = rows[:, _FIRST_DEFECT:_FIRST_TERM].reshape(len(rows), CHECKS, 2)
    coefficients = rows[:, _FIRST_TERM:].reshape(len(rows), -1, unknowns)
    return assemble_solution(labels, edges, coefficients, residuals, max(leg.error for leg in legs), tol)


def _rising(unknowns: int, rows: Float[np.ndarray, "steps width"]) -> Float[np.ndarray, "steps width"]:
    """The rows of a march, as those of one to the right."""
    if rows[0, 0] < rows[0, 1]:
        return rows
    ends, defects, series = np.split(rows[::-1], [_FIRST_DEFECT, _FIRST_TERM], axis=1)
    defects = defects.reshape(len(rows), CHECKS, 2)[:, ::-1].reshape(len(rows), -1)
    reflection = (-1.0) ** (np.arange(series.shape[1]) // unknowns)  # T_k(-x) = (-1)^k T_k(x)
    return np.concatenate([ends[:, ::-1], defects, series * reflection], axis=1)
