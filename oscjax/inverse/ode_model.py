"""An ODE with unknown constants, as NumPy functions of many points at once.

The state x obeys x' = f(t, x, u, θ), where u are any measured inputs. θ holds the constants, or the reciprocals of
those that appear only as divisors.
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
from oscjax.core.checks import nearest, require_choice
from oscjax.core.compiling import bounded_jit
from oscjax.equations.analysis import structure
from oscjax.equations.analysis.forms import Form, form_of, parameters_of
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.screening import require_understood
from oscjax.equations.analysis.system import System, system_of, vector_field
from oscjax.equations.problem import Problem
from oscjax.inverse.constants import ConstantLayout, bounds_of, checked_guess
from oscjax.inverse.drives import InputValues, MeasuredDrives
from oscjax.inverse.inputs import InputSignals
from oscjax.inverse.statement import input_labels
from oscjax.numerics.derivatives import is_wide, value_and_jacobian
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


class Prior(NamedTuple):
    """A Gaussian prior about zero on the weights in θ, as more residuals: `stiffness` times θ.

    Attributes:
        stiffness: `noise` over each weight's standard deviation, and 0 for a constant. It is empty without weights.
        noise: The standard deviation of the data's residuals.
        effective_count: How many weights the data determine, rather than the prior.
    """

    stiffness: Float[np.ndarray, " _"] = np.zeros(0)
    noise: float = 0.0
    effective_count: float = 0.0

    def residuals(self, theta: Theta) -> Float[np.ndarray, " _"]:
        return self.stiffness * theta[: len(self.stiffness)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class OdeModel:
    """The equation, and what is known of its constants.

    Attributes:
        problem: The equation and any initial conditions, with 1 for each constant. `form` and `system` analyse it.
        layout: The constants.
        drives: The inputs. `problem` has a typical size for each.
        guess: The user's, with NaN where there is none.
        low: The lower bounds, and `high` the upper ones.
        inverted: The constants whose reciprocal θ holds. It can pass zero, where the constant passes infinity.
        channels: What was measured.
        given: The entries of the state that conditions fix, at the time `origin`.
        functions: The names in `layout` that hold the weights of an unknown function, and `prior` what restrains them.
    """

    problem: Problem
    form: Form
    system: System
    layout: ConstantLayout
    drives: MeasuredDrives
    guess: Float[np.ndarray, " constants"]
    low: Float[np.ndarray, " constants"]
    high: Float[np.ndarray, " constants"]
    inverted: ConstantMask
    channels: tuple[Quantity, ...]
    given: tuple[int, ...]
    origin: float | None
    functions: tuple[str, ...] = ()
    prior: Prior = Prior()

    @functools.cached_property
    def is_weight(self) -> ConstantMask:
        """The entries of θ that belong to the `functions`."""
        return np.array([name in self.functions for name in self.layout.names], bool)[self.layout.owners]

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each entry of θ."""
        return self.layout.labels

    @functools.cached_property
    def entries(self) -> tuple[Quantity, ...]:
        """What each entry of the state is."""
        return state_entries(self.system.orders)

    @functools.cached_property
    def is_top_entry(self) -> Bool[np.ndarray, " state"]:
        """The entries whose rate the equations give. The rate of any other is just the next entry."""
        return np.array([order + 1 == self.system.orders[unknown] for unknown, order in self.entries])

    @functools.cached_property
    def columns(self) -> tuple[Quantity, ...]:
        """What each entry is of x followed by f."""
        return (*self.entries, *(Quantity(unknown, order + 1) for unknown, order in self.entries))

    @functools.cached_property
    def channel_columns(self) -> Int[np.ndarray, " channels"]:
        """Where each channel lies among the `columns`."""
        return np.array([self.columns.index(channel) for channel in self.channels])

    @functools.cached_property
    def measures_rates(self) -> bool:
        """Whether any channel is an entry of f."""
        return bool((self.channel_columns >= len(self.entries)).any())

    @functools.cached_property
    def unknown_columns(self) -> Int[np.ndarray, " unknowns"]:
        """Where the unknowns themselves lie."""
        return np.flatnonzero([entry.order == 0 for entry in self.entries])

    def label(self, quantity: Quantity) -> str:
        """Its name: y, y' and so on."""
        return self.problem.unknowns[quantity.unknown] + "'" * quantity.order

    def listed(self, marked: ConstantMask, *more: str) -> str:
        """The `marked` constants or functions and any `more` words, as in a sentence: "m, c and k"."""
        names = np.where(self.is_weight, np.array(self.layout.names, str)[self.layout.owners], self.names).tolist()
        *most, last = dict.fromkeys([*itertools.compress(names, marked), *more])
        return f"{', '.join(most)} and {last}" if most else last

    def variable_count(self, recordings: int) -> int:
        """How many constants, effective weights and initial values there are to estimate."""
        of_theta = int(np.count_nonzero(~self.is_weight)) + round(self.prior.effective_count)
        return of_theta + recordings * (len(self.entries) - len(self.given))

    def constants_of(self, theta: Theta) -> Theta:
        """The constants as the equation has them."""
        with np.errstate(divide="ignore"):
            return np.where(self.inverted, 1 / theta, theta)

    def params_of(self, theta: Theta) -> dict[str, Any]:
        """The constants by name, each in its shape."""
        return self.layout.split(self.constants_of(theta))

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

    def linearize(self, t: Times, x: States, theta: Theta, u: InputValues | None = None) -> LinearisedField:
        """`theta` is one for all points, or has a row for each. Without `u`, the inputs take generic values."""
        count, size = x.shape
        first_input = 1 + size + len(self.names)
        arguments = np.empty((math.ceil(count / _CHUNK) * _CHUNK, first_input + len(self.drives.labels)))
        arguments[:count, 0] = t
        arguments[:count, 1 : 1 + size] = x
        arguments[:count, 1 + size : first_input] = self.constants_of(theta)
        if self.drives.labels:
            arguments[:count, first_input:] = self.drives.generic(count) if u is None else u
        arguments[count:] = arguments[0]
        chunks = arguments.reshape(-1, _CHUNK, arguments.shape[1])
        parts = [_field_and_jacobian(self.layout, self.drives.labels, self.system, chunk) for chunk in chunks]
        table = np.concatenate([np.asarray(part) for part in parts])[:count]
        by_theta = table[..., 1 + size :]
        if self.inverted.any():
            with np.errstate(all="ignore"):
                by_theta = by_theta * self.constants_by_theta(theta)[..., None, :]
        return LinearisedField(table[..., 0], table[..., 1 : 1 + size], by_theta)

    def given_state(self, theta: Theta) -> GivenState:
        """The entries of the initial state that the conditions fix."""
        if not self.given:
            return GivenState(np.zeros(0), np.zeros((0, len(theta))))
        values, jacobian = _conditions_root(
            self.layout, len(self.given), self.form.conditions.program, self.form.params, self.constants_of(theta)
        )
        return GivenState(np.asarray(values), np.asarray(jacobian) * self.constants_by_theta(theta))


def state_entries(orders: Sequence[int]) -> tuple[Quantity, ...]:
    """The state of equations of these `orders`: each unknown's derivatives below its order, lowest first."""
    return tuple(Quantity(unknown, lower) for unknown, order in enumerate(orders) for lower in range(order))


def model_of(
    problem: Problem,
    channels: Sequence[str],
    guess: Mapping[str, Any],
    bounds: Mapping[str, Sequence[float | None]],
    signals: Sequence[InputSignals],
    weight_counts: Mapping[str, int] | None = None,
) -> OdeModel:
    """Checks the arguments of `identify` against the equation.

    `signals` are each recording's inputs. Each unknown function reads so many weights under its own name.
    """
    weight_counts = weight_counts or {}
    for name in {*guess, *bounds} & weight_counts.keys():
        raise ValueError(f"{name} is a function, so it takes no guess or bounds.")
    guess = checked_guess(guess) | {name: np.full(count, np.nan) for name, count in weight_counts.items()}
    layout, labels = _parameters(problem, guess, bounds, tuple(signals[0].curves))
    drives = MeasuredDrives.of(labels, signals)
    stand_ins = layout.split(np.ones(len(layout.labels))) | dict(zip(labels, drives.sizes, strict=True))
    problem = problem.replace(params=precision.unshared(dict(problem.params)) | stand_ins)
    form = form_of(problem)
    require_understood(form)
    system = system_of(form)
    if 0 in system.orders:
        algebraic = problem.unknowns[system.orders.index(0)]
        raise ValueError(f"identify needs a derivative of every unknown, {algebraic} too.")
    if len(layout.labels) - sum(weight_counts.values()) > MAX_CONSTANTS or sum(system.orders) > MAX_STATE:
        raise ValueError(f"The limits are {MAX_CONSTANTS} constants and {MAX_STATE} initial values.")

    low, high = bounds_of(layout, bounds, layout.joined(guess))

    terms = form.conditions.terms
    origin = structure.initial_point(form)
    if terms and (origin is None or len(terms) != len(form.conditions.uses)):
        raise ValueError("identify takes only conditions that fix some or all of the initial values, at one time.")
    entries = state_entries(system.orders)
    return OdeModel(
        problem=problem,
        form=form,
        system=system,
        layout=layout,
        drives=drives,
        guess=layout.joined(guess),
        low=low,
        high=high,
        inverted=np.zeros(len(low), bool),
        channels=tuple(_quantity_named(name, problem, system.orders) for name in channels),
        given=tuple(entries.index(Quantity(term.unknown, term.orders[0])) for term in terms),
        origin=origin,
        functions=tuple(weight_counts),
    )


def _parameters(
    problem: Problem, guess: Mapping[str, np.ndarray], bounds: Mapping[str, Any], inputs: Sequence[str]
) -> tuple[ConstantLayout, tuple[str, ...]]:
    """The constants, which are the parameters without a value, and those that are `inputs` or their derivatives.

    Refuses a value or a guess for any other name.
    """
    for name in (*guess, *bounds):
        if name in inputs:
            raise ValueError(f"{name} is an input, so it is not estimated and takes no guess or bounds.")
        if name in problem.params:
            raise ValueError(f"{name} has a value in params, so it is not estimated and takes no guess or bounds.")
    arrays = {name: np.ones(value.shape) for name, value in guess.items() if value.ndim}
    shaped = problem.replace(params={**problem.params, **arrays}) if arrays else problem
    try:
        used = parameters_of(shaped)
    except ValueError as error:
        if not isinstance(error.__cause__, IndexError):
            raise
        raise ValueError(f"{error} If a constant is, give it a guess of its shape, which may be all NaN.") from error
    labels = input_labels(shaped, inputs)
    names = tuple(name for name in used if name not in problem.params and name not in labels)
    for name in problem.params:
        require_choice("parameter", name, used)
    for name in guess:
        require_choice("constant", name, names)
    return ConstantLayout(names, tuple(np.shape(guess.get(name, 0)) for name in names)), labels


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


@functools.partial(bounded_jit, static_argnums=(0, 1))
def _field_and_jacobian(
    layout: ConstantLayout, inputs: tuple[str, ...], system: System, arguments: Float[jax.Array, "points arguments"]
) -> Float[jax.Array, "points state columns"]:
    """For rows of t, x, the constants and the inputs: f, followed by its derivatives by x and by the constants."""
    size = sum(system.orders)
    first_input = arguments.shape[1] - len(inputs)
    reverse = is_wide(size, len(layout.labels))

    def at(row: jax.Array) -> jax.Array:
        def field(variables: jax.Array) -> jax.Array:
            params = system.params | layout.split(variables[size:]) | dict(zip(inputs, row[first_input:], strict=True))
            return vector_field(system.replace(params=params), row[0], variables[:size])

        return jnp.column_stack(value_and_jacobian(field, row[1:first_input], reverse=reverse))

    return jax.vmap(at)(arguments)


@functools.partial(bounded_jit, static_argnums=(0, 1))
def _conditions_root(
    layout: ConstantLayout,
    count: int,
    conditions: Program,
    params: dict[str, Any],
    constants: Float[jax.Array, " constants"],
) -> tuple[Float[jax.Array, " given"], Float[jax.Array, "given constants"]]:
    """The `count` values that meet the conditions, and their Jacobian by the constants."""

    def root(constants: jax.Array) -> jax.Array:
        values = params | layout.split(constants)
        return newton_root(lambda terms: jnp.stack(conditions([0.0], list(terms), values)), jnp.ones(count))

    return value_and_jacobian(root, constants)
