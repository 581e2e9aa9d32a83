"""An ODE as a function of one point's derivatives, and the step from there to a first-order system.

The *state* is flat: each unknown's derivatives below its order, lowest first.

A *jet* holds all the derivatives at one point, as `[rows, unknowns]` with one row more than the highest order. Row m is
each unknown's highest derivative integrated m times. So row 0 is what the equations determine, the other rows hold the
state, and entries past an unknown's order are unused.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import AnyArray, Parameters, Scalar, namespace
from oscjax.core.records import Record, static
from oscjax.equations.analysis.forms import Form, Relation
from oscjax.equations.analysis.programs import Interpreter, Program
from oscjax.equations.analysis.structure import conditions_needed
from oscjax.numerics.roots import newton_root, solve_linear

Jet: TypeAlias = Float[AnyArray, "rows unknowns"]
State: TypeAlias = Float[AnyArray, " state"]
Pattern: TypeAlias = tuple[tuple[int, ...], ...]  # For each equation of a square system, the variables that it reads.

# Conditions that almost repeat one another do not fix the state. Past this, fewer than nine digits would be right.
_MAX_CONDITION_NUMBER = 1e7


class System(Record):
    """An ODE's equations, with every number in them dynamic, so that new numbers compile nothing.

    Attributes:
        program: The residuals, as a function of the axis, the terms and the parameters.
        params: The parameters' values.
        orders: The order of each unknown's highest derivative.
        jet_indices: The row and column in a jet of each term.
    """

    program: Program
    params: dict[str, Any]
    orders: tuple[int, ...] = static()
    jet_indices: tuple[tuple[int, int], ...] = static()

    def __call__(self, t: Scalar, jet: Jet, run: Interpreter | None = None) -> list[Scalar]:
        """The residuals at one point."""
        return self.program(*self.arguments(t, jet), run=run)

    def arguments(self, t: Scalar, jet: Jet) -> tuple[list[Scalar], list[Scalar], dict[str, Any]]:
        """The program's arguments at one point."""
        return [t], [jet[index] for index in self.jet_indices], self.params

    @property
    def highest(self) -> frozenset[int]:
        """Which of the program's arguments are highest derivatives. Argument 0 is the axis."""
        return frozenset(argument for argument, (row, _) in enumerate(self.jet_indices, start=1) if row == 0)

    @property
    def implicit(self) -> bool:
        """Whether the equations are nonlinear in their highest derivatives."""
        return not self.program.is_linear(self.highest)


def system_of(form: Form) -> System:
    """The equations of a problem with one axis."""
    orders = tuple(order for (order,) in form.orders)
    indices = jet_indices_of(form.equation, orders)
    return System(program=form.equation.program, params=form.params, orders=orders, jet_indices=indices)


def jet_indices_of(relation: Relation, orders: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """The row and column in a jet of each term."""
    return tuple((orders[term.unknown] - term.orders[0], term.unknown) for term in relation.terms)


@functools.cache
def state_indices(orders: tuple[int, ...]) -> tuple[Int[np.ndarray, " state"], Int[np.ndarray, " state"]]:
    """The rows and the columns of a jet that make up the state."""
    pairs = [(order - lower, unknown) for unknown, order in enumerate(orders) for lower in range(order)]
    rows, columns = np.array(pairs, np.int32).reshape(-1, 2).T
    return rows, columns


def error_controlled(orders: tuple[int, ...]) -> Bool[np.ndarray, "rows unknowns"]:
    """The entries of a jet whose errors are kept small: the state, and any unknown without a derivative."""
    mask = np.zeros((max(orders) + 1, len(orders)), bool)
    mask[state_indices(orders)] = True
    mask[0] = np.array(orders) == 0
    return mask


def as_jet(orders: tuple[int, ...], state: State, highest: Float[AnyArray, " unknowns"]) -> Jet:
    """The jet with this state and these highest derivatives."""
    xp = namespace(state, highest)
    entries = xp.concatenate([xp.zeros(1, state.dtype), highest, state])  # The zero fills the unused entries.
    sources = np.zeros((max(orders) + 1, len(orders)), int)
    sources[0] = 1 + np.arange(len(orders))
    sources[state_indices(orders)] = 1 + len(orders) + np.arange(sum(orders))
    return entries[sources]


def initial_state(form: Form, params: Parameters, guess: State | None = None) -> Float[jax.Array, " state"]:
    """The state that the conditions of an initial-value problem give. It is not finite if they give none.

    Nonlinear conditions are solved from the state `guess`.
    """
    if len(form.conditions.terms) != conditions_needed(form):
        return jnp.full(conditions_needed(form), jnp.nan)
    return state_from(form.conditions.program, dict(params), guess)


def state_from(conditions: Program, params: dict[str, Any], guess: State | None) -> Float[jax.Array, " state"]:
    """The same for the program of conditions that use the whole state."""
    size = len(conditions.code.outputs)

    def residuals(state: jax.Array) -> jax.Array:
        return jnp.stack(conditions([0.0], list(state), params))

    if not conditions.is_linear(frozenset(range(1, size + 1))):
        return newton_root(residuals, jnp.ones(size) if guess is None else jnp.asarray(guess))
    pattern = tuple(tuple(argument - 1 for argument in read if argument) for read in conditions.dependencies(size + 1))
    state = _affine_root(residuals, pattern)
    if is_permutation(pattern):
        return state
    matrix = jax.lax.stop_gradient(jax.jacfwd(residuals)(state))
    condition_number = jnp.sum(abs(jnp.linalg.inv(matrix).T * matrix))  # This one is blind to the units of both sides.
    return jnp.where(condition_number < _MAX_CONDITION_NUMBER, state, jnp.nan)


def highest_derivatives(
    system: System, t: Scalar, state: State, guess: Float[AnyArray, " unknowns"] | None = None
) -> Float[jax.Array, " unknowns"]:
    """What the equations give at one point. Implicit ones are solved from `guess`, and give NaN on failure."""
    state = jnp.asarray(state)

    def residuals(highest: jax.Array) -> jax.Array:
        return jnp.stack(system(jnp.asarray(t, state.dtype), as_jet(system.orders, state, highest)))

    if not system.implicit:
        return _affine_root(residuals, highest_pattern(system), state.dtype)
    start = jnp.ones(len(system.orders), state.dtype) if guess is None else jnp.asarray(guess)
    return newton_root(residuals, start)


def vector_field(
    system: System, t: Scalar, state: State, guess: Float[AnyArray, " unknowns"] | None = None
) -> Float[jax.Array, " state"]:
    """The state's derivative at one point, with `guess` as for `highest_derivatives`.

    >>> from oscjax.equations.analysis.forms import as_problem, form_of
    >>> system = system_of(form_of(as_problem("2*y'' + 8*y = t", "y(0) = 1; y'(0) = 0", {"t": (0, 1)}, None)))
    >>> vector_field(system, 2.0, jnp.array([1.0, 5.0])).tolist()
    [5.0, -3.0]
    """
    rows, columns = state_indices(system.orders)
    jet = as_jet(system.orders, state, highest_derivatives(system, t, state, guess))
    return jnp.asarray(jet[rows - 1, columns])


def highest_pattern(system: System) -> Pattern:
    """For each equation, the unknowns whose highest derivative it uses."""
    reads = system.program.dependencies(1 + len(system.jet_indices))
    highest = system.highest
    return tuple(tuple(system.jet_indices[argument - 1][1] for argument in sorted(read & highest)) for read in reads)


def is_permutation(pattern: Pattern) -> bool:
    """Whether each equation reads one variable, and no two the same. Such a system is solved by division."""
    return sorted(pattern) == [(index,) for index in range(len(pattern))]


def _affine_root(function: Callable[[jax.Array], jax.Array], pattern: Pattern, dtype: Any = float) -> jax.Array:
    """The root of a function that is linear but for a constant."""
    zero = jnp.zeros(len(pattern), dtype)
    if not is_permutation(pattern):
        return solve_linear(function, -function(zero))
    constants, coefficients = jax.jvp(function, (zero,), (zero + 1,))
    roots = -constants / coefficients
    if list(pattern) == sorted(pattern):
        return roots
    return roots[np.argsort(np.ravel(pattern))]
