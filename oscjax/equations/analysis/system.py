"""An ODE as a function of one point's derivatives, and the step from there to a first-order system.

U is the number of unknowns and M the highest order. A *state* is flat: each unknown's derivatives below its order,
lowest first. A *grid* is `[M + 1, U]`: row m holds each unknown's highest derivative integrated m times, so row 0 is
what the equations determine, rows 1 to M hold the state, and entries past an unknown's order are unused.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.forms import Relation
from oscjax.equations.analysis.programs import Program
from oscjax.core.records import Record
from oscjax.core.records import static

_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")


class System(Record):
    """Equations whose numbers are all dynamic. `places` says where in a grid each argument of `program` lies."""

    program: Program
    params: dict[str, Any]
    orders: tuple[int, ...] = static()
    places: tuple[tuple[int, int], ...] = static()

    def __call__(self, t: Any, grid: Any, run: Callable[..., Any] | None = None) -> list[Any]:
        """The residuals at one point."""
        return self.program([t], [grid[place] for place in self.places], self.params, run=run)

    @property
    def highest(self) -> frozenset[int]:
        """Which of the program's arguments are highest derivatives."""
        return frozenset(index for index, (row, _) in enumerate(self.places, start=1) if row == 0)

    @property
    def implicit(self) -> bool:
        """Whether the equations are nonlinear in their highest derivatives."""
        return not self.program.is_linear(self.highest)


def system_of(form: Form) -> System:
    """The equations of a problem with one axis."""
    orders = tuple(order for (order,) in form.orders)
    return System(
        program=form.equation.program, params=form.params, orders=orders, places=places_of(form.equation, orders)
    )


def places_of(relation: Relation, orders: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """The row and column in a grid of each term."""
    return tuple((orders[term.unknown] - term.orders[0], term.unknown) for term in relation.terms)


@functools.cache
def state_places(orders: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of a grid that make up the state."""
    pairs = [(order - lower, unknown) for unknown, order in enumerate(orders) for lower in range(order)]
    rows, columns = np.array(pairs, np.int32).reshape(-1, 2).T
    return rows, columns


def controlled(orders: tuple[int, ...]) -> np.ndarray:
    """The entries of a grid whose errors are kept small: the state, and any unknown without a derivative."""
    mask = np.zeros((max(orders) + 1, len(orders)), bool)
    mask[state_places(orders)] = True
    mask[0] = np.array(orders) == 0
    return mask


def as_grid(orders: tuple[int, ...], state: Any, highest: Any) -> Any:
    """The grid with this state and these highest derivatives, `[U]`."""
    sources = np.zeros((max(orders) + 1, len(orders)), int)
    sources[0] = 1 + np.arange(len(orders))
    sources[state_places(orders)] = 1 + len(orders) + np.arange(sum(orders))
    xp = np if isinstance(state, np.ndarray) and isinstance(highest, np.ndarray) else jnp
    return xp.concatenate([xp.zeros(1, state.dtype), highest, state])[sources]


def require_conditions(form: Form, names: tuple[str, ...]) -> None:
    """Raises `ValueError` unless the conditions are as many as the equations' orders ask for."""
    needed, given = sum(order for (order,) in form.orders), len(form.conditions.uses)
    if not needed:
        raise ValueError("The equation has no derivative of any unknown.")
    if needed != given:
        words = [_NUMBERS[count] if count < len(_NUMBERS) else count for count in (needed, given)]
        subject, verb = ("equation needs", "has") if len(names) == 1 else ("equations need", "have")
        raise ValueError(
            f"The {subject} {words[0]} condition{'s' * (needed > 1)} and {verb} {words[1] if given else 'none'}. "
            "Give one for each order of each unknown's highest derivative."
        )
    for term in form.conditions.terms:
        if term.orders > form.orders[term.unknown]:
            raise ValueError(
                f"A condition uses derivative {term.orders[0]} of {names[term.unknown]}, "
                f"but the equation goes only up to derivative {form.orders[term.unknown][0]}."
            )


def start_of(form: Form) -> float | None:
    """Where the conditions give the state, if this is an initial-value problem."""
    terms = form.conditions.terms
    if len({term.point for term in terms}) != 1 or any(term.orders >= form.orders[term.unknown] for term in terms):
        return None
    return terms[0].point[0]


def has_linear_conditions(form: Form) -> bool:
    """Whether the conditions are plainly linear in the unknowns."""
    return form.conditions.program.is_linear(frozenset(range(1, len(form.conditions.terms) + 1)))


def initial_state(form: Form, params: Mapping[str, Any], guess: Any = None) -> jax.Array:
    """The state that the conditions of an initial-value problem give. It is not finite if they give none.

    Nonlinear conditions are solved from the state `guess`.
    """
    size = sum(order for (order,) in form.orders)
    if len(form.conditions.terms) != size:
        return jnp.full(size, jnp.nan)
    return state_from(form.conditions.program, dict(params), guess)


def state_from(conditions: Program, params: dict[str, Any], guess: Any) -> jax.Array:
    """The same for the program of conditions that use the whole state."""
    size = len(conditions.code.outputs)

    def misses(state: jax.Array) -> jax.Array:
        return jnp.stack(conditions([0.0], list(state), params))

    if not conditions.is_linear(frozenset(range(1, size + 1))):
        return root(misses, jnp.ones(size) if guess is None else jnp.asarray(guess))
    uses = tuple(tuple(i - 1 for i in read if i) for read in conditions.dependencies(size + 1))
    state = _linear_root(misses, uses)
    if one_each(uses):
        return state
    matrix = jax.lax.stop_gradient(jax.jacfwd(misses)(state))  # Conditions that almost agree do not fix the state.
    return jnp.where(jnp.sum(abs(jnp.linalg.inv(matrix).T * matrix)) < 1e7, state, jnp.nan)


def highest_derivatives(system: System, t: Any, state: Any, guess: Any = None) -> jax.Array:
    """`[U]`: what the equations give at one point. Implicit ones are solved from `guess`, and give NaN on failure."""
    state = jnp.asarray(state)

    def misses(highest: jax.Array) -> jax.Array:
        return jnp.stack(system(jnp.asarray(t, state.dtype), as_grid(system.orders, state, highest)))

    if system.implicit:
        return root(misses, jnp.ones(len(system.orders), state.dtype) if guess is None else jnp.asarray(guess))
    return _linear_root(misses, highest_in_each(system), state.dtype)


def rates(system: System, t: Any, state: Any, guess: Any = None) -> jax.Array:
    """The state's derivative at one point, with `guess` as for `highest_derivatives`.

    >>> from oscjax.equations.analysis.forms import as_problem
    >>> from oscjax.equations.analysis.forms import form_of
    >>> system = system_of(form_of(as_problem("2*y'' + 8*y = t", "y(0) = 1; y'(0) = 0", {"t": (0, 1)}, None)))
    >>> rates(system, 2.0, jnp.array([1.0, 5.0])).tolist()
    [5.0, -3.0]
    """
    rows, columns = state_places(system.orders)
    return as_grid(system.orders, state, highest_derivatives(system, t, state, guess))[rows - 1, columns]


def highest_in_each(system: System) -> tuple[tuple[int, ...], ...]:
    """For each equation, the unknowns whose highest derivative it uses."""
    reads, highest = system.program.dependencies(1 + len(system.places)), system.highest
    return tuple(tuple(system.places[index - 1][1] for index in sorted(read & highest)) for read in reads)


def one_each(uses: tuple[tuple[int, ...], ...]) -> bool:
    """Whether each relation reads one value, and no two the same."""
    return sorted(uses) == [(index,) for index in range(len(uses))]


def root(function: Callable[[jax.Array], jax.Array], start: jax.Array) -> jax.Array:
    """A root of a small system by Newton's method, or NaN. It differentiates by the implicit function theorem."""
    close = float(jnp.finfo(start.dtype).eps) ** 0.75

    def newton(function: Callable[[jax.Array], jax.Array], start: jax.Array) -> jax.Array:
        def step(search: tuple[Any, ...]) -> tuple[Any, ...]:
            x, _, steps = search
            misses = function(x)
            move = jnp.where(jnp.all(misses == 0), 0, jnp.linalg.solve(jax.jacfwd(function)(x), misses))
            return x - move, jnp.max(abs(move)) > close * jnp.max(abs(x)), steps + 1

        x, moving, _ = jax.lax.while_loop(lambda s: s[1] & (s[2] < 200), step, (start, jnp.bool(True), 0))
        return jnp.where(moving, jnp.nan, x)

    return jax.lax.custom_root(function, start, newton, solve_linear)


def solve_linear(linear: Callable[[jax.Array], jax.Array], right: jax.Array) -> jax.Array:
    """The vector that a linear function takes to `right`."""
    matrix = jax.jacfwd(linear)(jnp.zeros(right.shape, right.dtype))
    sizes = jax.lax.stop_gradient(abs(matrix).max(axis=1))
    return jnp.linalg.solve(matrix / sizes[:, None], right / sizes)


def _linear_root(
    function: Callable[..., jax.Array], uses: tuple[tuple[int, ...], ...], dtype: Any = float
) -> jax.Array:
    zero = jnp.zeros(len(uses), dtype)
    if one_each(uses):
        value, slope = jax.jvp(function, (zero,), (zero + 1,))
        order = np.argsort([index for (index,) in uses])
        return (-value / slope)[order] if (np.diff(order) < 0).any() else -value / slope
    return solve_linear(function, -function(zero))
