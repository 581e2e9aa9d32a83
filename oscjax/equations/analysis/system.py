"""An ODE as a function of one point's derivatives, and the step from there to a first-order system.

The *state* is flat: each unknown's derivatives below its order, lowest first.

A *jet* holds all the derivatives at one point, as `[rows, unknowns]` with one row more than the highest order. Row m is
each unknown's highest derivative integrated m times. So row 0 is what the equations determine, the other rows hold the
state, and entries past an unknown's order are unused.

An unknown that is an array counts here as its entries: they are neighbouring columns of a jet. Only the program keeps
them together, so that its length does not grow with their number.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import AnyArray, Parameters, Scalar, namespace
from oscjax.core.records import Record, static
from oscjax.equations.analysis.coupling import Coupling, Pattern, Variables, coupling_of, pattern_of
from oscjax.equations.analysis.forms import Form, Relation
from oscjax.equations.analysis.programs import Interpreter, Program
from oscjax.equations.analysis.structure import conditions_needed, may_have_singular_point, uses_whole_state
from oscjax.numerics.roots import newton_root, solve_linear

Jet: TypeAlias = Float[AnyArray, "rows unknowns"]
State: TypeAlias = Float[AnyArray, " state"]

# Conditions that almost repeat one another do not fix the state. Past this, fewer than nine digits would be right.
_MAX_CONDITION_NUMBER = 1e7


class System(Record):
    """An ODE's equations, with every number in them dynamic, so that new numbers compile nothing.

    Attributes:
        program: The residuals, as a function of the axis, the terms and the parameters.
        params: The parameters' values.
        orders: The order of each unknown's highest derivative.
        jet_indices: The row and column in a jet of each term, or of its first entry.
        array_coupling: If some unknowns are arrays, the `coupling` that the program's tables gave it.
    """

    program: Program
    params: dict[str, Any]
    orders: tuple[int, ...] = static()
    jet_indices: tuple[tuple[int, int], ...] = static()
    array_coupling: Coupling | None = static(default=None)

    def __call__(self, t: Scalar, jet: Jet, run: Interpreter | None = None) -> list[AnyArray]:
        """The residuals at one point: scalars, or flat arrays if it `has_arrays`. See `joined`."""
        return self.program(*self.arguments(t, jet), run=run)

    def arguments(self, t: Scalar, jet: Jet) -> tuple[list[Scalar], list[Scalar], dict[str, Any]]:
        """The program's arguments at one point."""
        return [t], self.terms_of(jet), self.params

    def terms_of(self, jet: Jet) -> list[AnyArray]:
        """The value of each term, in its unknown's shape."""
        return [
            jet[row, column : column + math.prod(shape)].reshape(shape) if shape else jet[row, column]
            for (row, column), shape in zip(self.jet_indices, self.term_shapes, strict=True)
        ]

    @property
    def term_shapes(self) -> list[tuple[int, ...]]:
        return [self.program.code.shapes[1 + term] for term in range(len(self.jet_indices))]

    @property
    def has_arrays(self) -> bool:
        """Whether any unknown is an array."""
        return any(self.term_shapes)

    @property
    def coupling(self) -> Coupling | None:
        """The columns that each equation reads, or None for all. A solver may count on it for its speed alone, since
        a matrix among the parameters may have been replaced."""
        if self.has_arrays:
            return self.array_coupling
        return Coupling.of(pattern_of(self.program.code, _variables(self, range(1, 1 + len(self.jet_indices)))))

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
    system = System(program=form.equation.program, params=form.params, orders=orders, jet_indices=indices)
    if not form.shapes:
        return system
    firsts = np.cumsum([0, *form.sizes]).tolist()
    system = system.replace(
        orders=tuple(np.repeat(orders, form.sizes).tolist()),
        jet_indices=tuple((row, firsts[unknown]) for row, unknown in indices),
    )
    every_term = _variables(system, range(1, 1 + len(indices)))
    return system.replace(array_coupling=coupling_of(system.program, every_term, system.params))


def joined(residuals: Sequence[AnyArray]) -> Float[jax.Array, " unknowns"]:
    """A relation's outputs as one vector."""
    return jnp.concatenate(residuals) if np.ndim(residuals[0]) else jnp.stack(residuals)


def pooled(system: System, magnitudes: Float[AnyArray, "... columns"]) -> Float[AnyArray, "... columns"]:
    """`magnitudes`, with the largest of each array unknown in all of its columns: that is the unknown's size."""
    if not system.has_arrays:
        return magnitudes
    xp = namespace(magnitudes)
    firsts = sorted({column for _, column in system.jet_indices})
    *unknowns, further_columns = xp.split(magnitudes, [*firsts[1:], len(system.orders)], axis=-1)
    largest = [xp.broadcast_to(part.max(axis=-1, keepdims=True), part.shape) for part in unknowns]
    return xp.concatenate([*largest, further_columns], axis=-1)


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
    if not uses_whole_state(form):
        return jnp.full(conditions_needed(form), jnp.nan)
    return state_from(form.conditions.program, dict(params), guess, state_layout(form))


def state_layout(form: Form) -> Int[np.ndarray, " state"] | None:
    """For each entry of the state, its place among the conditions' terms when those are flattened and joined.

    The state has the derivatives of each entry together, and a term has the entries of one derivative. Without arrays
    the two orders agree, and this is None.
    """
    if not form.shapes:
        return None
    counts = [order * size for (order,), size in zip(form.orders, form.sizes, strict=True)]
    by_unknown = np.split(np.arange(sum(counts), dtype=np.int32), np.cumsum(counts)[:-1])
    return np.concatenate([part.reshape(-1, size).T.ravel() for part, size in zip(by_unknown, form.sizes, strict=True)])


def state_from(
    conditions: Program, params: dict[str, Any], guess: State | None, layout: Int[AnyArray, " state"] | None = None
) -> Float[jax.Array, " state"]:
    """The same for the program of conditions that use the whole state. `layout` is their `state_layout`."""
    code = conditions.code
    size = sum(math.prod(code.shapes[slot]) for slot in code.outputs)
    firsts = [0]
    while firsts[-1] < size:  # The terms are the arguments after the axis, and have as many entries as the state.
        firsts.append(firsts[-1] + math.prod(code.shapes[len(firsts)]))
    terms = Variables(tuple(range(1, len(firsts))), tuple(firsts[:-1]), size)

    def residuals(values: jax.Array) -> jax.Array:
        if layout is None:
            return jnp.stack(conditions([0.0], list(values), params))
        parts = zip(terms.slots, jnp.split(values, terms.firsts[1:]), strict=True)
        return joined(conditions([0.0], [part.reshape(code.shapes[slot]) for slot, part in parts], params))

    if conditions.is_linear(frozenset(terms.slots)):
        values = _well_conditioned_root(residuals, pattern_of(code, terms))
    else:
        start = jnp.ones(size) if guess is None else jnp.asarray(guess)
        values = newton_root(residuals, start if layout is None else start.at[layout].set(start))
    return values if layout is None else values[layout]


def _well_conditioned_root(function: Callable[[jax.Array], jax.Array], pattern: Pattern) -> jax.Array:
    """`affine_root`, or NaN if the function almost has several."""
    root = affine_root(function, pattern)
    if is_permutation(pattern):
        return root
    matrix = jax.lax.stop_gradient(jax.jacfwd(function)(root))
    condition_number = jnp.sum(abs(jnp.linalg.inv(matrix).T * matrix))  # This one is blind to the units of both sides.
    return jnp.where(condition_number < _MAX_CONDITION_NUMBER, root, jnp.nan)


def highest_derivatives(
    system: System,
    t: Scalar,
    state: State,
    guess: Float[AnyArray, " unknowns"] | None = None,
    run: Interpreter | None = None,
) -> Float[jax.Array, " unknowns"]:
    """What the equations give at one point. Implicit ones are solved from `guess`, and give NaN on failure."""
    state = jnp.asarray(state)

    def residuals(highest: jax.Array) -> jax.Array:
        return joined(system(jnp.asarray(t, state.dtype), as_jet(system.orders, state, highest), run))

    if not system.implicit:
        return affine_root(residuals, highest_pattern(system), state.dtype)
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
    return pattern_of(system.program.code, _variables(system, sorted(system.highest)))


def _variables(system: System, slots: Iterable[int]) -> Variables:
    """The columns of a jet, as the variables of the terms in these argument slots."""
    slots = tuple(slots)
    return Variables(slots, tuple(system.jet_indices[slot - 1][1] for slot in slots), len(system.orders))


def is_permutation(pattern: Pattern) -> bool:
    """Whether each equation reads one variable, and no two the same. Such a system is solved by division."""
    return sorted(pattern) == [(index,) for index in range(len(pattern))]


def is_normal_form(system: System) -> bool:
    """Whether each equation gives one unknown's highest derivative by a division, at every point of the axis."""
    is_explicit = min(system.orders) > 0 and not system.implicit and is_permutation(highest_pattern(system))
    return is_explicit and not may_have_singular_point(system.program.code, system.highest)


def affine_root(function: Callable[[jax.Array], jax.Array], pattern: Pattern, dtype: Any = float) -> jax.Array:
    """The root of a function that is linear but for a constant."""
    zero = jnp.zeros(len(pattern), dtype)
    if not is_permutation(pattern):
        return solve_linear(function, -function(zero))
    constants, coefficients = jax.jvp(function, (zero,), (zero + 1,))
    roots = -constants / coefficients
    if list(pattern) == sorted(pattern):
        return roots
    return roots[np.argsort(np.ravel(pattern))]
