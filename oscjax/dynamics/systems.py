"""An ODE in time without a domain or conditions, and its linearisation at many points at once.

States and jets are those of `equations.analysis.system`. Everything here is called inside `precision.float64`.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, AnyArray, Parameters, Scalar, finite_or_zero
from oscjax.core.compiling import jit_for_host
from oscjax.core.results import Result
from oscjax.equations.analysis.complex_unknowns import with_real_unknowns
from oscjax.equations.analysis.forms import as_problem, form_of
from oscjax.equations.analysis.instrumented import Instrumented, evaluate_instrumented, switches_of
from oscjax.equations.analysis.jacobians import state_matrices
from oscjax.equations.analysis.screening import require_understood
from oscjax.equations.analysis.system import Jet, System, state_indices, system_of
from oscjax.equations.guess import function_of_parts
from oscjax.equations.problem import Problem, Statements
from oscjax.equations.settling import settled
from oscjax.solvers import in_batches

_TIME_DOMAIN = {"t": (0.0, 1.0)}  # A `Problem` must have a range, which nothing here reads.
_NUDGE = 1e-100  # Moves a zero off a singular point, by a distance whose square does not underflow.


class Slopes(NamedTuple):
    """The derivatives of some functions of one point."""

    by_jet: Float[AnyArray, "*points functions rows unknowns"]
    by_time: Float[AnyArray, "*points functions"]
    by_parameter: Float[AnyArray, "*points functions"]


class Linearization(NamedTuple):
    """The equations at some points, with the slopes of their `residuals` and of their switches' `events`."""

    values: Instrumented
    residuals: Slopes
    events: Slopes


@dataclasses.dataclass(frozen=True)
class DynamicalSystem:
    """Equations of motion.

    Attributes:
        problem: As it was stated, but with two unknowns for each complex one. It has the parameters' first values.
        system: The equations, with their present values.
        varied: The name of the parameter by which they are differentiated, if there is one.
    """

    problem: Problem
    system: System
    varied: str | None = None

    @property
    def orders(self) -> tuple[int, ...]:
        """The order of each unknown's highest derivative."""
        return self.system.orders

    @property
    def is_driven(self) -> bool:
        """Whether the equations read the time. If not, they are autonomous."""
        return any(self.system.program.dependencies(1))

    @property
    def is_linear(self) -> bool:
        """Whether the equations are plainly linear in the unknowns."""
        return self.system.program.is_linear(frozenset(range(1, 1 + len(self.system.jet_indices))))

    @property
    def params(self) -> dict[str, Any]:
        """The present values of all parameters that were given."""
        return {**self.problem.params, **self.system.params}

    @functools.cached_property
    def switch_count(self) -> int:
        return len(switches_of(self.system).time_only)

    @property
    def state_names(self) -> tuple[str, ...]:
        """A name such as y or y' for each entry of the state."""
        pairs = zip(self.problem.unknowns, self.orders, strict=True)
        return tuple(name + "'" * derivative for name, order in pairs for derivative in range(order))

    def values_in(self, state: Float[np.ndarray, " state"]) -> Float[np.ndarray, " unknowns"]:
        """The unknowns' own entries of a state. One without a derivative has none, and gets zero."""
        orders = np.array(self.orders)
        return np.where(orders > 0, state[np.minimum(orders.cumsum() - orders, len(state) - 1)], 0)

    def at(self, value: float) -> "DynamicalSystem":
        """The same with this value of the `varied` parameter."""
        if self.varied is None:
            return self
        return dataclasses.replace(self, system=_with_parameter(self.system, self.varied, float(value)))

    def linearize(
        self,
        times: Float[np.ndarray, "*points"] | float,
        jets: Float[np.ndarray, "*points rows unknowns"],
        modes: Float[np.ndarray, "*points switches"] | float = np.nan,
    ) -> Linearization:
        """The equations with their switches held in `modes`. One whose mode is NaN takes its own.

        Automatic differentiation gives NaN for zero times infinity, as in x*sqrt(x^2 + y^2) at the origin. There the
        slopes are those at a point right beside it. Any that are still not finite count as zero.
        """
        at = self._linearized(times, jets, modes)
        by_jet = at.residuals.by_jet
        if np.isfinite(by_jet).all():
            return at
        is_indeterminate = np.isnan(by_jet) & np.isfinite(at.values.residual)[..., None, None]
        if is_indeterminate.any():
            beside = self._linearized(times, jets * (1 + EPS) + _NUDGE, at.values.modes)
            by_jet = np.where(is_indeterminate, beside.residuals.by_jet, by_jet)
        return at._replace(residuals=at.residuals._replace(by_jet=finite_or_zero(by_jet)))

    def _linearized(self, times: np.ndarray | float, jets: np.ndarray, modes: np.ndarray | float) -> Linearization:
        shape = jets.shape[:-2]
        all_times = np.broadcast_to(np.asarray(times, float), shape)
        all_modes = np.broadcast_to(modes, (*shape, self.switch_count))
        compiled = functools.partial(_linearize_batch, self.varied, self.system)
        rows = (array.reshape(1, all_times.size, *array.shape[len(shape) :]) for array in (all_times, jets, all_modes))
        packed = in_batches(compiled, self.system, *rows)
        return packed.unpacked(shape)

    def state_matrices(
        self, by_jet: Float[AnyArray, "*points unknowns rows unknowns"]
    ) -> Float[AnyArray, "*points state state"]:
        """The Jacobian of the vector field by the state, from that of the residuals by the jet."""
        rows, unknowns = state_indices(self.orders)
        entries = (rows - 1) * len(self.orders) + unknowns
        matrices = state_matrices(self.system, by_jet.reshape(-1, *by_jet.shape[-3:]))
        return matrices[:, entries[:, None], entries].reshape(*by_jet.shape[:-3], len(entries), len(entries))


def time_problem(equation: Statements | Problem, params: Parameters | None) -> Problem:
    """The problem that equations in t state. A `Problem` keeps the name of its axis, and loses its conditions."""
    if not isinstance(equation, Problem):
        return settled(Problem(equation, None, _TIME_DOMAIN, params))
    if len(equation.axes) > 1:
        raise ValueError(f"This needs an ordinary differential equation, not one in {', '.join(equation.axes)}.")
    return settled(as_problem(equation, None, None, params).replace(conditions=None))


def dynamical_system(problem: Problem, varied: str | None = None) -> DynamicalSystem:
    """Analyses a `time_problem`. Raises `ValueError` if it is badly stated."""
    problem = with_real_unknowns(problem)
    form = form_of(problem)
    require_understood(form)
    system = system_of(form)
    if not any(system.orders):
        raise ValueError("The equation has no derivative of any unknown.")
    return DynamicalSystem(problem, system, varied)


def guess_for(model: DynamicalSystem, stated: Problem, guess: Any) -> Any:
    """A user's guess for the `stated` unknowns as one for the model's, which are their parts if they are complex."""
    names_parts = isinstance(guess, Mapping) and not guess.keys() <= set(stated.unknowns)
    if guess is None or stated.unknowns == model.problem.unknowns or names_parts or isinstance(guess, Result):
        return guess
    return function_of_parts(guess, stated, model.problem)


def _with_parameter(system: System, name: str, value: Scalar) -> System:
    return system.replace(params={**system.params, name: value})


def _linearize_point(varied: str | None, system: System, t: Scalar, jet: Jet, held: jax.Array) -> Linearization:
    modes = jnp.where(jnp.isnan(held), evaluate_instrumented(system, t, jet).modes, held)

    def outputs(system: System, t: Scalar, jet: Jet) -> tuple[jax.Array, jax.Array]:
        evaluated = evaluate_instrumented(system, t, jet, modes=modes)
        return evaluated.residual, evaluated.event_values

    by_time, by_jet = zip(*jax.jacfwd(outputs, (1, 2))(system, t, jet), strict=True)
    by_parameter: Any = jax.tree.map(jnp.zeros_like, by_time)
    if varied in system.params:  # In a pass of its own, since y^n has no derivative by n where y is negative.
        moved = jax.jacfwd(lambda value: outputs(_with_parameter(system, varied, value), t, jet))
        by_parameter = moved(system.params[varied])

    residuals, events = jax.tree.map(finite_or_zero, list(map(Slopes, by_jet, by_time, by_parameter)))
    residuals = residuals._replace(by_jet=by_jet[0])  # `DynamicalSystem.linearize` deals with what is not finite.
    return Linearization(evaluate_instrumented(system, t, jet, abs(jet), modes), residuals, events)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Packed:
    """A `Linearization` as one array. Each array that XLA hands back costs more than a small equation does."""

    columns: Float[AnyArray, "*points entries"]
    structure: Any = dataclasses.field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(metadata={"static": True})

    def unpacked(self, points: tuple[int, ...]) -> Linearization:
        ends = list(itertools.accumulate(map(math.prod, self.shapes), initial=0))
        spans = zip(itertools.pairwise(ends), self.shapes, strict=True)
        leaves = [self.columns[..., first:last].reshape(points + shape) for (first, last), shape in spans]
        return jax.tree.unflatten(self.structure, leaves)


@functools.partial(jit_for_host, static=(0,))
def _linearize_batch(varied: str | None, system: System, *batch: jax.Array) -> _Packed:
    leaves, structure = jax.tree.flatten(jax.vmap(functools.partial(_linearize_point, varied, system))(*batch))
    columns = jnp.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves])
    return _Packed(columns, structure, tuple(leaf.shape[1:] for leaf in leaves))
