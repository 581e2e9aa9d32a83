"""The march from the host. It returns after each batch of steps, which bounds its memory."""

import dataclasses
import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.interpolate import PPoly

from oscjax.core.accuracy import error_scales
from oscjax.core.compiling import jit_for_host
from oscjax.equations.analysis.instrumented import lockable_modes
from oscjax.equations.analysis.system import System
from oscjax.numerics import chebyshev
from oscjax.solvers.driven.field import Modes
from oscjax.solvers.driven.march import Course, Marching, march_batch
from oscjax.solvers.driven.pieces import within_piece
from oscjax.solvers.driven.step import DEGREE
from oscjax.solvers.ode.solution import OdeSolution, assemble_solution

# A longer batch makes fewer calls, but its array is cleared even for a march of one step.
_NUMBERS_PER_BATCH = 1 << 16
_MIN_BATCH = 16
_FIRST_STEP = 1e-3  # Of the span. The controller soon finds a better one.
_LOOSER = 10.0  # The factor on the tolerance of a second march, whose difference from the first stands for its error.
_MAX_ERROR = 1e-6  # A solution with no larger error has converged.

# A march is given up once it has made so many attempts, if at its mean pace it would exceed its limit by this factor.
_MIN_ATTEMPTS_TO_FORECAST = 5000
_FORECAST_MARGIN = 100

_march_batch = jit_for_host(march_batch, static=(0,), effort=2)


class Stop(enum.Enum):
    """Why a march ended. One that needs too many steps is stiff, or slides along two switches at once."""

    ARRIVED = enum.auto()
    DEAD_END = enum.auto()
    TOO_MANY_STEPS = enum.auto()


class DrivenRequest(NamedTuple):
    """One initial-value problem.

    Attributes:
        constants: The values of the march's constants.
        state: That at the time `start`, which lies before `end`.
        inputs: Their values, along a last axis. Their pieces cover those times.
        sizes: The typical size of each entry of the state.
        tol: For one step.
        max_steps: Counting those that are rejected, but not the one that each piece needs.
    """

    constants: Mapping[str, Any]
    state: Float[np.ndarray, " state"]
    start: float
    end: float
    inputs: PPoly
    sizes: Float[np.ndarray, " state"]
    tol: float
    max_steps: float


class DrivenSamples(NamedTuple):
    """A solution at some times and at its end, with NaN past the time that it `reached`.

    Along the last axis, each value is followed by its derivatives by the constants and then by the first state.
    """

    values: Float[np.ndarray, "times columns 1+directions"]
    last: Float[np.ndarray, "state 1+directions"]
    reached: float
    stop: Stop


class _Steps(NamedTuple):
    """One batch, without its steps of no length. `last` is the bundle after it; `stop` is None if more will follow."""

    edges: Float[np.ndarray, " steps+1"]
    polynomials: Float[np.ndarray, "steps 1+degree state 1+directions"]
    last: Float[np.ndarray, "state 1+directions"]
    stop: Stop | None


@dataclasses.dataclass(frozen=True)
class DrivenMarch:
    """Solves one equation, `within_piece`, with its sensitivities by the parameters `constants`. It needs float64."""

    system: System
    constants: tuple[str, ...]

    @classmethod
    def of(cls, system: System, constants: Sequence[str], inputs: Sequence[str], terms: int) -> "DrivenMarch":
        """For a `system` whose parameters `inputs` vary, as polynomials of so many `terms`."""
        return cls(within_piece(system, inputs, terms), tuple(constants))

    def sampled(
        self, request: DrivenRequest, t: Float[np.ndarray, " times"], columns: Int[np.ndarray, " columns"]
    ) -> DrivenSamples:
        """At the rising times `t`, these `columns` of the state followed by its rate."""
        values = np.full((len(t), len(columns), self._width(request)), np.nan)
        done = 0
        for steps in self._batches(request):
            # At an edge the later step counts, as it does for an input that jumps there.
            following = np.searchsorted(t, steps.edges[-1], side="left" if steps.stop is None else "right")
            if len(steps.polynomials):
                values[done:following] = _values_at(steps, t[done:following], columns)
                done = following
        assert steps.stop is not None
        last = steps.last if steps.stop is Stop.ARRIVED else np.full_like(steps.last, np.nan)
        return DrivenSamples(values, last, float(steps.edges[-1]), steps.stop)

    def solution(self, request: DrivenRequest, labels: dict[str, Any]) -> OdeSolution:
        """The solution of a `request` that is known to arrive. `labels` holds its `inputs`, `names` and `orders`."""
        edges = [np.array([request.start])]
        parts = []
        for steps in self._batches(request):
            edges.append(steps.edges[1:])
            parts.append(_chebyshev_series(steps, self.system.orders))
        ends = np.concatenate(edges)
        coefficients = np.concatenate(parts)

        values = coefficients.sum(axis=1)
        unknowns = np.cumsum([0, *self.system.orders[:-1]])
        looser = self.sampled(request._replace(tol=_LOOSER * request.tol), ends[1:], unknowns).values[..., 0]
        magnitudes = abs(values).max(axis=0)
        errors = abs(looser - values).max(axis=0) / error_scales(magnitudes)
        error = max(float(np.nan_to_num(errors, nan=np.inf).max()), request.tol)
        solution = assemble_solution(labels, ends, coefficients, np.zeros((1, 1, 2)), error, _MAX_ERROR)
        return solution.replace(residuals=None)

    def _width(self, request: DrivenRequest) -> int:
        """The number of columns in a bundle."""
        return 1 + sum(np.size(self.system.params[name]) for name in self.constants) + len(request.state)

    def _batches(self, request: DrivenRequest) -> Iterator[_Steps]:
        system = self.system.replace(params=self.system.params | dict(request.constants))
        edges, polynomials = _pieces(request)
        span = request.end - request.start
        marching = self._starting(request, request.start - edges[0])
        capacity = max(_MIN_BATCH, _NUMBERS_PER_BATCH // ((1 + DEGREE) * marching.bundle.size))
        reached = request.start
        passed = 0
        attempts = 0
        stop = None
        while stop is None:
            ahead = passed + np.arange(capacity + 1)
            course = Course(
                edges=edges.take(ahead, mode="clip"),
                polynomials=polynomials[np.minimum(ahead[:-1], len(polynomials) - 1)],
                end=np.float64(request.end),
                span=np.float64(span),
                tol=np.float64(request.tol),
                sizes=request.sizes,
            )
            marching, batch = _march_batch(self.constants, system, course, marching._replace(piece=np.uint32(0)))
            passed += int(marching.piece)
            attempts += int(batch.attempts) - int(marching.piece)

            ends = np.append(reached, batch.ends[: batch.count])
            reached = ends[-1]
            if marching.step_size == 0:
                stop = Stop.ARRIVED if reached == request.end else Stop.DEAD_END
            elif _is_endless(attempts, (reached - request.start) / span, request.max_steps):
                stop = Stop.TOO_MANY_STEPS
            has_length = np.diff(ends) > 0
            rows = slice(batch.count) if has_length.all() else np.flatnonzero(has_length)
            yield _Steps(np.append(ends[0], ends[1:][rows]), batch.polynomials[rows], marching.bundle, stop)

    def _starting(self, request: DrivenRequest, t: float) -> Marching:
        size = len(request.state)
        width = self._width(request)
        bundle = np.eye(size, width, width - size)
        bundle[:, 0] = request.state
        unset = np.full(len(lockable_modes(self.system)), np.nan)
        return Marching(
            piece=np.uint32(0),
            t=np.float64(t),
            step_size=np.float64(_FIRST_STEP * (request.end - request.start)),
            bundle=bundle,
            modes=Modes(unset, unset, np.int32(0)),
            peaks=(abs(bundle) / request.sizes[:, None]).max(axis=0),
            forced=np.int32(0),
        )


def _pieces(request: DrivenRequest) -> tuple[Float[np.ndarray, " pieces+1"], Float[np.ndarray, "pieces terms inputs"]]:
    """The inputs' pieces, from the one in which the request starts."""
    polynomials = np.moveaxis(request.inputs.c, 1, 0)
    if not polynomials.size:
        return np.array([request.start, request.end]), polynomials
    first = np.searchsorted(request.inputs.x, request.start, side="right") - 1
    return request.inputs.x[first:], polynomials[first:]


def _is_endless(attempts: int, covered: float, max_steps: float) -> bool:
    is_hopeless = attempts > _MIN_ATTEMPTS_TO_FORECAST and attempts > _FORECAST_MARGIN * max_steps * covered
    return attempts > max_steps or is_hopeless


def _values_at(
    steps: _Steps, t: Float[np.ndarray, " times"], columns: Int[np.ndarray, " columns"]
) -> Float[np.ndarray, "times columns 1+directions"]:
    size = steps.polynomials.shape[2]
    rows = np.clip(np.searchsorted(steps.edges, t, side="right") - 1, 0, len(steps.polynomials) - 1)
    lengths = np.diff(steps.edges)[rows]
    powers = np.vander((t - steps.edges[rows]) / lengths, 1 + DEGREE, increasing=True)
    values = []
    for column in columns:
        polynomials = steps.polynomials[rows, :, column % size]
        if column < size:
            values.append(powers[:, None] @ polynomials)
        else:
            slopes = powers[:, :-1] * np.arange(1, 1 + DEGREE) / lengths[:, None]
            values.append(slopes[:, None] @ polynomials[:, 1:])
    return np.concatenate(values, axis=1)


def _chebyshev_series(steps: _Steps, orders: tuple[int, ...]) -> Float[np.ndarray, "steps terms unknowns"]:
    """Each unknown, by integrating its highest entry of the state, so that its derivatives hold in a short step too."""
    states = steps.polynomials[..., 0]
    lengths = np.diff(steps.edges)[:, None]
    terms = DEGREE + max(orders)
    by_power = np.zeros((len(states), terms, len(orders)))
    for unknown, (first, order) in enumerate(zip(np.cumsum([0, *orders]), orders, strict=False)):
        polynomial = states[:, :, first + order - 1]
        for entry in reversed(range(first, first + order - 1)):
            integral = lengths * polynomial / np.arange(1, polynomial.shape[1] + 1)
            polynomial = np.column_stack([states[:, 0, entry], integral])
        by_power[:, : polynomial.shape[1], unknown] = polynomial
    points = chebyshev.roots(terms)
    conversion = chebyshev.interpolation(points) @ np.vander((points + 1) / 2, terms, increasing=True)
    return np.triu(conversion) @ by_power  # The rest of that matrix is rounding error.
