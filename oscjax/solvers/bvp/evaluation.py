"""The collocation equations on a whole mesh: their residuals, rounding errors and local Jacobians at one spline.

The equations are the ODE at every node, the continuity of the state at every inner edge, and the conditions.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, TINY, Parameters, PyTree, Scalar
from oscjax.core.compiling import jit_for_host
from oscjax.equations.analysis.instrumented import Instrumented, evaluate_instrumented
from oscjax.equations.analysis.jacobians import linearize_terms
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.system import Jet, System, state_indices
from oscjax.solvers.bvp.problem import BoundaryProblem, TermIndices
from oscjax.solvers.bvp.spline import SAMPLES, DataColumns, Spline
from oscjax.solvers.ode.collocation import END, START
from oscjax.solvers.ode.residuals import CONVERGED_ROUNDOFFS, PERTURBATIONS, TYPICAL_ROUNDING, linearize_at

# Compiled code takes points in batches of one size. A larger one wastes work on a small mesh, and a smaller one takes
# more calls on a large mesh.
_BATCH_VALUES = 512  # Points times unknowns.
_MIN_BATCH_POINTS = 32

_EDGE_ROUNDING = 0.25  # The mean distance from a switch to the nearest float, relative to EPS times its place.


class BvpResiduals(NamedTuple):
    """A value for each collocation equation. A last axis of columns may follow."""

    nodes: Float[np.ndarray, "intervals nodes unknowns ..."]
    continuity: Float[np.ndarray, "intervals-1 state ..."]
    conditions: Float[np.ndarray, "state ..."]

    def as_column(self) -> "BvpResiduals":
        """The same with a last axis of length one."""
        return BvpResiduals(*(part[..., None] for part in self))

    def with_random_signs(self) -> "BvpResiduals":
        """For bounds on rounding errors: columns of typical errors. The seed is fixed, so a problem has one answer."""
        generator = np.random.RandomState(0)

        def columns(bounds: np.ndarray) -> np.ndarray:
            signs = generator.choice([-1, 1], (*bounds.shape, PERTURBATIONS))
            return TYPICAL_ROUNDING * bounds[..., None] * signs

        return BvpResiduals(*map(columns, self))


@dataclasses.dataclass(frozen=True)
class SplineEvaluation:
    """A problem's collocation equations at one spline.

    Attributes:
        problem: The problem.
        spline: The spline.
        terms: Where the conditions read `jets`.
        to_jets: The linear map from an unknown's data in each interval to its jets.
        jets: The spline's derivatives.
        jet_sizes: EPS times these bounds their rounding errors.
        equation: What the ODE gives at each sample. Its arrays begin with the axes `[intervals, samples]`.
        jacobians: The Jacobian of the ODE's residuals by the jet, at each sample.
        condition_jacobian: The Jacobian of the conditions by their terms.
        residuals: The residuals of the collocation equations.
        roundoff: A bound on the rounding error of each of those.
    """

    problem: BoundaryProblem
    spline: Spline
    terms: TermIndices
    to_jets: Float[np.ndarray, "intervals points rows entries"]
    jets: Float[np.ndarray, "intervals points rows unknowns"]
    jet_sizes: Float[np.ndarray, "intervals points rows unknowns"]
    equation: Instrumented
    jacobians: Float[np.ndarray, "intervals samples unknowns rows unknowns"]
    condition_jacobian: Float[np.ndarray, "state terms"]
    residuals: BvpResiduals
    roundoff: BvpResiduals

    @property
    def node_count(self) -> int:
        return self.spline.rule.count

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self.residuals)

    @property
    def is_at_roundoff(self) -> bool:
        """Whether the equations hold almost to rounding error."""
        pairs = zip(self.residuals, self.roundoff, strict=True)
        return all((abs(residuals) <= CONVERGED_ROUNDOFFS * roundoff).all() for residuals, roundoff in pairs)

    @property
    def is_switch_edge(self) -> Bool[np.ndarray, " intervals-1"]:
        """At which inner edges some switch changes its mode."""
        modes = self.equation.modes
        return (modes[:-1, self.node_count - 1] != modes[1:, 0]).any(axis=1)

    def jets_of(
        self, data: DataColumns, points: slice = slice(None)
    ) -> Float[np.ndarray, "intervals _ rows unknowns columns"]:
        """The jets of other splines on the same mesh, at some of each interval's points."""
        return _apply(self.to_jets[:, points], data)

    def magnitudes_of(
        self, data: Float[np.ndarray, "intervals entries unknowns ..."]
    ) -> Float[np.ndarray, "intervals unknowns"]:
        """For other splines on the same mesh: each unknown's largest magnitude in each interval, over all columns."""
        orders = self.problem.orders
        jets = self.jets_of(data.reshape(*data.shape[:3], -1))
        values = jets[:, :, orders, np.arange(len(orders))]
        return abs(values).max(axis=(1, 3))


def evaluate(problem: BoundaryProblem, spline: Spline) -> SplineEvaluation:
    """The collocation equations of `problem` at `spline`."""
    rule = spline.rule
    to_jets = rule.to_jets(spline.widths)
    jets = _apply(to_jets, spline.data)
    jet_sizes = _apply(abs(to_jets), abs(spline.data)) + TINY

    row_factors = np.ones((jets.shape[2], 1))
    row_factors[0] = problem.homotopy
    starts = spline.edges[:-1, None]
    offsets = spline.widths[:, None] * rule.points[SAMPLES]
    places = starts + offsets
    shortfalls = (starts - places) + offsets  # What the sum lost to rounding, as in `ode.residuals.node_times`.
    held = None if problem.held_modes is None else np.repeat(problem.held_modes[:, None], places.shape[1], axis=1)
    equation, jacobians = sample_equation(
        problem.system, places, shortfalls, jets[:, SAMPLES] * row_factors, jet_sizes[:, SAMPLES] * row_factors, held
    )

    terms = problem.term_indices(spline.edges)
    conditions, condition_jacobian = _linearize_conditions(problem.conditions, problem.system.params, jets[terms])
    term_sizes = jet_sizes.max(axis=1)[terms.intervals, terms.rows, terms.unknowns]
    continuity, continuity_roundoff = _continuity(problem.orders, spline, jets, jet_sizes)
    return SplineEvaluation(
        problem=problem,
        spline=spline,
        terms=terms,
        to_jets=to_jets,
        jets=jets,
        jet_sizes=jet_sizes,
        equation=equation,
        jacobians=jacobians * row_factors,
        condition_jacobian=condition_jacobian,
        residuals=BvpResiduals(equation.residual[:, : rule.count], continuity, conditions),
        roundoff=BvpResiduals(
            nodes=EPS * equation.roundoff[:, : rule.count],
            continuity=continuity_roundoff,
            conditions=EPS * abs(condition_jacobian) @ term_sizes,
        ),
    )


def _apply(
    to_jets: Float[np.ndarray, "intervals points rows entries"], data: Float[np.ndarray, "intervals entries ..."]
) -> Float[np.ndarray, "intervals points rows ..."]:
    """Contracts the entries, as one matrix product for each interval."""
    intervals, points, rows, entries = to_jets.shape
    product = to_jets.reshape(intervals, points * rows, entries) @ data.reshape(intervals, entries, -1)
    return product.reshape(intervals, points, rows, *data.shape[2:])


def _continuity(
    orders: tuple[int, ...],
    spline: Spline,
    jets: Float[np.ndarray, "intervals points rows unknowns"],
    jet_sizes: Float[np.ndarray, "intervals points rows unknowns"],
) -> tuple[Float[np.ndarray, "intervals-1 state"], Float[np.ndarray, "intervals-1 state"]]:
    """The jumps of the state at the inner edges, and their rounding error.

    An edge at a switch is itself rounded, which moves the state by that distance times the jump in its derivative.
    """
    rows, unknowns = state_indices(orders)
    jumps = jets[:-1, END] - jets[1:, START]
    sizes = jet_sizes[:-1, END] + jet_sizes[1:, START]
    from_placement = _EDGE_ROUNDING * abs(spline.edges[1:-1, None] * jumps[:, rows - 1, unknowns])
    return jumps[:, rows, unknowns], EPS * (sizes[:, rows, unknowns] + from_placement)


def sample_equation(
    system: System,
    places: Float[np.ndarray, "intervals samples"],
    shortfalls: Float[np.ndarray, "intervals samples"],
    jets: Float[np.ndarray, "intervals samples rows unknowns"],
    jet_sizes: Float[np.ndarray, "intervals samples rows unknowns"],
    modes: Float[np.ndarray, "intervals samples switches"] | None = None,
) -> tuple[Instrumented, Float[np.ndarray, "intervals samples unknowns rows unknowns"]]:
    """The ODE and its Jacobian by the jet at many places, which rounding has left `shortfalls` before their aims.

    The switches are held in `modes`, if those are given.
    """
    held = () if modes is None else (modes,)
    linearize = functools.partial(_linearize_equation, system)
    return in_batches(linearize, system, places, shortfalls, jets, jet_sizes, *held)


def in_batches(
    compiled: Callable[..., PyTree],
    system: System,
    places: Float[np.ndarray, "intervals samples"],
    *arguments: Float[np.ndarray, "intervals samples ..."],
) -> PyTree:
    """Maps a compiled function of a batch of points over a mesh. One size of batch means one compilation."""
    batch_size = max(_MIN_BATCH_POINTS, _BATCH_VALUES // len(system.orders))
    count = places.size
    flat_arguments = [argument.reshape(count, *argument.shape[2:]) for argument in (places, *arguments)]
    padded_count = math.ceil(count / batch_size) * batch_size
    batches = np.minimum(np.arange(padded_count), count - 1).reshape(-1, batch_size)  # The last point is repeated.
    results = [compiled(*(argument[batch] for argument in flat_arguments)) for batch in batches]

    def joined(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts)[:count].reshape(places.shape + parts[0].shape[1:])

    return jax.tree.map(joined, *results)


@jit_for_host
def _linearize_equation(system: System, *batch: jax.Array) -> tuple[Instrumented, jax.Array]:
    def at_point(t: Scalar, shortfall: Scalar, jet: Jet, sizes: Jet, modes: jax.Array | None = None) -> PyTree:
        return linearize_at(functools.partial(evaluate_instrumented, system, modes=modes), t, shortfall, jet, sizes)

    return jax.vmap(at_point)(*batch)


@functools.partial(jit_for_host, effort=0)
def _linearize_conditions(
    conditions: Program, params: Parameters, terms: Float[jax.Array, " terms"]
) -> tuple[Float[jax.Array, " state"], Float[jax.Array, "state terms"]]:
    return linearize_terms(conditions, params, [0.0], terms)  # An ODE's conditions do not read the running coordinate.
