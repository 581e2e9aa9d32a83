"""An ODE with unknown constants, as NumPy functions of many points at once.

The state x obeys x' = f(t, x, θ). θ holds the constants, or the reciprocals of those that appear only as divisors.
A channel is a measured quantity: an entry of x or of f.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core import precision
from oscjax.core.checks import nearest, open_range, require_choice
from oscjax.core.compiling import bounded_jit
from oscjax.equations.analysis import structure
from oscjax.equations.analysis.forms import Form, form_of, parameters_of
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.screening import require_understood
from oscjax.equations.analysis.system import System, system_of, vector_field
from oscjax.equations.problem import Problem
from oscjax.numerics.derivatives import value_and_jacobian
from oscjax.numerics.roots import newton_root

Theta: TypeAlias = Float[np.ndarray, "*batch constants"]
ConstantMask: TypeAlias = Bool[np.ndarray, " constants"]
Times: TypeAlias = Float[np.ndarray, " points"]
States: TypeAlias = Float[np.ndarray, "points state"]
StateSizes: TypeAlias = Float[np.ndarray, " state"]

# The Jacobians are dense in the constants and in the state, so the work grows with the squares of these two.
MAX_CONSTANTS = 100
MAX_STATE = 40
_CHUNK = 1024  # Points in one call of f. A single size means that the search compiles a single program.


class Quantity(NamedTuple):
    """A derivative of an unknown, by the unknown's index and the derivative's order."""

    unknown: int
    order: int


class LinearisedField(NamedTuple):
    """f at many points, and its Jacobians."""

    rates: States
    by_state: Float[np.ndarray, "points state state"]
    by_theta: Float[np.ndarray, "points state constants"]


class GivenState(NamedTuple):
    """The initial values that conditions fix, and their Jacobian."""

    values: Float[np.ndarray, " given"]
    by_theta: Float[np.ndarray, "given constants"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class OdeModel:
    """The equation, and what is known of its constants.

    Attributes:
        problem: The equation and any initial conditions, with 1 for each constant. `form` and `system` analyse it.
        names: The constants.
        guess: The user's, with NaN where there is none.
        low: The lower bounds, and `high` the upper ones.
        inverted: The constants whose reciprocal θ holds. It can pass zero, where the constant passes infinity.
        channels: What was measured.
        given: The entries of the state that conditions fix, at the time `origin`.
    """

    problem: Problem
    form: Form
    system: System
    names: tuple[str, ...]
    guess: Float[np.ndarray, " constants"]
    low: Float[np.ndarray, " constants"]
    high: Float[np.ndarray, " constants"]
    inverted: ConstantMask
    channels: tuple[Quantity, ...]
    given: tuple[int, ...]
    origin: float | None

    @functools.cached_property
    def entries(self) -> tuple[Quantity, ...]:
        """What each entry of the state is."""
        return state_entries(self.system.orders)

    @functools.cached_property
    def is_top_entry(self) -> Bool[np.ndarray, " state"]:
        """The entries whose rate the equations give. The rate of any other is just the next entry."""
        return np.array([order + 1 == self.system.orders[unknown] for unknown, order in self.entries])

    @functools.cached_property
    def channel_columns(self) -> Int[np.ndarray, " channels"]:
        """Where each channel lies in x followed by f."""
        rates = [Quantity(unknown, order + 1) for unknown, order in self.entries]
        columns = [*self.entries, *rates]
        return np.array([columns.index(channel) for channel in self.channels])

    def label(self, quantity: Quantity) -> str:
        """Its name: y, y' and so on."""
        return self.problem.unknowns[quantity.unknown] + "'" * quantity.order

    def listed(self, marked: ConstantMask, *more: str) -> str:
        """The `marked` constants and any `more` words, as in a sentence: "m, c and k"."""
        *most, last = [*itertools.compress(self.names, marked), *more]
        return f"{', '.join(most)} and {last}" if most else last

    def variable_count(self, recordings: int) -> int:
        """How many constants and initial values there are to estimate."""
        return len(self.names) + recordings * (len(self.entries) - len(self.given))

    def constants_of(self, theta: Theta) -> Theta:
        """The constants as the equation has them."""
        with np.errstate(divide="ignore"):
            return np.where(self.inverted, 1 / theta, theta)

    def theta_of(self, constants: Theta) -> Theta:
        """The inverse of `constants_of`, which is the same map."""
        return self.constants_of(constants)

    def constants_by_theta(self, theta: Theta) -> Theta:
        """The diagonal of the Jacobian of `constants_of`."""
        return np.where(self.inverted, -(self.constants_of(theta) ** 2), 1)

    def clipped(self, theta: Theta) -> Theta:
        """The nearest constants within the bounds. Those that have bounds are never inverted."""
        return np.clip(theta, self.low, self.high)

    def active_bounds(self, theta: Theta, gradient: Theta) -> ConstantMask:
        """The active set: constants that are past a bound, or at one that the cost's descent would cross."""
        pushed_down = (theta == self.low) & (gradient > 0)
        pushed_up = (theta == self.high) & (gradient < 0)
        return pushed_down | pushed_up | (theta < self.low) | (theta > self.high)

    def linearize(self, t: Times, x: States, theta: Theta) -> LinearisedField:
        """`theta` is one for all points, or has a row for each."""
        count, size = x.shape
        padded_count = math.ceil(count / _CHUNK) * _CHUNK
        arguments = np.empty((padded_count, 1 + size + len(self.names)))
        arguments[:count, 0] = t
        arguments[:count, 1 : 1 + size] = x
        arguments[:count, 1 + size :] = self.constants_of(theta)
        arguments[count:] = arguments[0]
        chunks = arguments.reshape(-1, _CHUNK, arguments.shape[1])
        parts = [_field_and_jacobian(self.system, self.names, chunk) for chunk in chunks]
        table = np.concatenate([np.asarray(part) for part in parts])[:count]
        with np.errstate(all="ignore"):
            by_theta = table[..., 1 + size :] * self.constants_by_theta(theta)[..., None, :]
        return LinearisedField(table[..., 0], table[..., 1 : 1 + size], by_theta)

    def given_state(self, theta: Theta) -> GivenState:
        """The entries of the initial state that the conditions fix."""
        if not self.given:
            return GivenState(np.zeros(0), np.zeros((0, len(theta))))
        values, jacobian = _conditions_root(
            self.form.conditions.program, self.form.params, self.constants_of(theta), self.names, len(self.given)
        )
        return GivenState(np.asarray(values), np.asarray(jacobian) * self.constants_by_theta(theta))


def state_entries(orders: Sequence[int]) -> tuple[Quantity, ...]:
    """The state of equations of these `orders`: each unknown's derivatives below its order, lowest first."""
    return tuple(Quantity(unknown, lower) for unknown, order in enumerate(orders) for lower in range(order))


def model_of(
    problem: Problem, channels: Sequence[str], guess: Mapping[str, float], bounds: Mapping[str, Sequence[float | None]]
) -> OdeModel:
    """Checks the arguments of `identify` against the equation."""
    names = _constant_names(problem, [*guess, *bounds])
    problem = problem.replace(params={**precision.unshared(dict(problem.params)), **dict.fromkeys(names, 1.0)})
    form = form_of(problem)
    require_understood(form)
    system = system_of(form)
    if 0 in system.orders:
        algebraic = problem.unknowns[system.orders.index(0)]
        raise ValueError(f"identify needs a derivative of every unknown, {algebraic} too.")
    if len(names) > MAX_CONSTANTS or sum(system.orders) > MAX_STATE:
        raise ValueError(f"The limits are {MAX_CONSTANTS} constants and {MAX_STATE} initial values.")

    ranges = {name: open_range(f"The bounds of {name}", bounds.get(name, (None, None))) for name in names}
    for name, value in guess.items():
        _require_within(name, value, *ranges[name])
    low, high = np.reshape(list(ranges.values()), (-1, 2)).T

    terms = form.conditions.terms
    origin = structure.initial_point(form)
    if terms and (origin is None or len(terms) != len(form.conditions.uses)):
        raise ValueError("identify takes only conditions that fix some or all of the initial values, at one time.")
    entries = state_entries(system.orders)
    return OdeModel(
        problem=problem,
        form=form,
        system=system,
        names=names,
        guess=np.array([guess.get(name, np.nan) for name in names], float),
        low=low,
        high=high,
        inverted=np.zeros(len(names), bool),
        channels=tuple(_quantity_named(name, problem, system.orders) for name in channels),
        given=tuple(entries.index(Quantity(term.unknown, term.orders[0])) for term in terms),
        origin=origin,
    )


def _constant_names(problem: Problem, mentioned: Sequence[str]) -> tuple[str, ...]:
    """The parameters without a value. Refuses a value for any other name, and any other name that is `mentioned`."""
    used = parameters_of(problem)
    names = tuple(name for name in used if name not in problem.params)
    for name in problem.params:
        require_choice("parameter", name, used)
    for name in mentioned:
        if name in problem.params:
            raise ValueError(f"{name} has a value in params, so it is not estimated and takes no guess or bounds.")
        require_choice("constant", name, names)
    return names


def _require_within(name: str, guess: float, low: float, high: float) -> None:
    value = float(guess)
    if not (math.isfinite(value) and low <= value <= high):
        raise ValueError(f"The guess for {name} must be finite and within its bounds, but is {value:g}.")


def _quantity_named(name: str, problem: Problem, orders: tuple[int, ...]) -> Quantity:
    """From a name such as y, y'' or y_tt."""
    (axis,) = problem.axes
    for index, unknown in enumerate(problem.unknowns):
        for order in range(orders[index] + 1):
            if name == unknown + "'" * order or (order > 0 and name == f"{unknown}_{axis * order}"):
                return Quantity(index, order)
    raise ValueError(
        f"The data have {name!r}, which is not an unknown of the equation or one of its derivatives. "
        + nearest(name, problem.unknowns)
    )


@functools.partial(bounded_jit, static_argnames="names")
def _field_and_jacobian(
    system: System, names: tuple[str, ...], arguments: Float[jax.Array, "points columns"]
) -> Float[jax.Array, "points state columns"]:
    """For rows of t, x and the constants: f, followed by its derivatives by x and by the constants."""
    size = sum(system.orders)

    def at(row: jax.Array) -> jax.Array:
        def field(variables: jax.Array) -> jax.Array:
            params = system.params | dict(zip(names, variables[size:], strict=True))
            return vector_field(system.replace(params=params), row[0], variables[:size])

        return jnp.column_stack(value_and_jacobian(field, row[1:]))

    return jax.vmap(at)(arguments)


@functools.partial(bounded_jit, static_argnames=("names", "count"))
def _conditions_root(
    conditions: Program,
    params: dict[str, Any],
    constants: Float[jax.Array, " constants"],
    names: tuple[str, ...],
    count: int,
) -> tuple[Float[jax.Array, " given"], Float[jax.Array, "given constants"]]:
    """The `count` values that meet the conditions, and their Jacobian by the constants."""

    def root(constants: jax.Array) -> jax.Array:
        values = params | dict(zip(names, constants, strict=True))
        return newton_root(lambda terms: jnp.stack(conditions([0.0], list(terms), values)), jnp.ones(count))

    return value_and_jacobian(root, constants)
