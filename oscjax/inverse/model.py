"""An equation with constants to find, as NumPy functions of many points at once.

The state x has n entries and obeys x' = f(t, x, θ), with p constants θ. A channel is an entry of x or of f.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.checks import nearest, require_choice
from oscjax.equations.analysis.forms import Form, form_of, parameters_of
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.system import System, system_of, vector_field
from oscjax.equations.problem import Problem
from oscjax.numerics.roots import newton_root

MAX_CONSTANTS, MAX_STATE = 100, 40
_CHUNK = 1024  # Points in one call of the only program that the search compiles.


class Slopes(NamedTuple):
    """f `[points, n]` and its derivatives by the state `[points, n, n]` and by the constants `[points, n, p]`."""

    f: np.ndarray
    by_state: np.ndarray
    by_constants: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model:
    """The equation, and what is known of its constants.

    Attributes:
        problem: The equation and any initial conditions, with 1 for each constant.
        names: The constants.
        guess: `[p]`, with NaN where there is none.
        low: `[p]`, and `high`, the bounds.
        inverted: `[p]`. Such a constant appears only as a divisor, and θ holds its reciprocal, which can pass zero.
        channels: For each measured quantity, its unknown and the order of its derivative.
        given: The entries of the state that conditions fix, at the time `origin`.
    """

    problem: Problem
    form: Form
    system: System
    names: tuple[str, ...]
    guess: np.ndarray
    low: np.ndarray
    high: np.ndarray
    inverted: np.ndarray
    channels: tuple[tuple[int, int], ...]
    given: tuple[int, ...]
    origin: float | None

    @functools.cached_property
    def entries(self) -> tuple[tuple[int, int], ...]:
        """For each entry of the state, its unknown and the order of its derivative."""
        return tuple((unknown, k) for unknown, order in enumerate(self.system.orders) for k in range(order))

    @property
    def labels(self) -> tuple[str, ...]:
        """The entries' names: y, y' and so on."""
        return tuple(self.problem.unknowns[unknown] + "'" * k for unknown, k in self.entries)

    @functools.cached_property
    def picks(self) -> np.ndarray:
        """Where each channel lies in x followed by f."""
        both = [*self.entries, *((unknown, k + 1) for unknown, k in self.entries)]
        return np.array([both.index(channel) for channel in self.channels])

    def listed(self, marked: np.ndarray, *more: str) -> str:
        """The `marked` constants and any `more` words, as in a sentence: "m, c and k"."""
        *most, last = [*itertools.compress(self.names, marked), *more]
        return " and ".join(filter(None, [", ".join(most), last]))

    def values(self, theta: np.ndarray) -> np.ndarray:
        """The constants as the equation has them. It is its own inverse."""
        with np.errstate(divide="ignore"):
            return np.where(self.inverted, 1 / theta, theta)

    def clipped(self, theta: np.ndarray) -> np.ndarray:
        """The nearest constants within the bounds."""
        return np.clip(theta, self.low, self.high)

    def pinned(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Which constants a bound holds still, given the cost's gradient."""
        pushed = ((theta == self.low) & (gradient > 0)) | ((theta == self.high) & (gradient < 0))
        return pushed | (theta < self.low) | (theta > self.high)

    def slopes(self, t: np.ndarray, x: np.ndarray, theta: np.ndarray) -> Slopes:
        """f and its derivatives. `theta` is `[p]`, or `[points, p]`."""
        count, n = x.shape
        rows, values = np.empty((count + -count % _CHUNK, 1 + n + len(self.names))), self.values(theta)
        rows[:count, 0], rows[:count, 1 : 1 + n], rows[:count, 1 + n :] = t, x, values
        rows[count:] = rows[0]
        parts = [_slopes(self.system, self.names, chunk) for chunk in rows.reshape(-1, _CHUNK, rows.shape[1])]
        table = np.concatenate([np.asarray(part) for part in parts])[:count]
        with np.errstate(all="ignore"):
            by_constants = table[..., 1 + n :] * np.where(self.inverted, -(values**2), 1)[..., None, :]
        return Slopes(table[..., 0], table[..., 1 : 1 + n], by_constants)

    def initial(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values of the `given` entries, and their derivatives by the constants."""
        if not self.given:
            return np.zeros(0), np.zeros((0, len(theta)))
        values = self.values(theta)
        slopes, state = _initial(self.form.conditions.program, self.form.params, values, self.names, len(self.given))
        return np.asarray(state), np.asarray(slopes) * np.where(self.inverted, -(values**2), 1)


def model_of(
    problem: Problem, channels: Sequence[str], guess: Mapping[str, float], bounds: Mapping[str, Sequence[Any]]
) -> Model:
    """Checks the arguments of `identify` against the equation."""
    used = parameters_of(problem)
    names = tuple(name for name in used if name not in problem.params)
    for name in problem.params:
        require_choice("parameter", name, used)
    for name in (*guess, *bounds):
        if name in problem.params:
            raise ValueError(f"{name} has a value in params, so it is not estimated and takes no guess or bounds.")
        require_choice("constant", name, names)
    problem = problem.replace(params={**precision.unshared(dict(problem.params)), **dict.fromkeys(names, 1.0)})
    form = form_of(problem)
    system = system_of(form)
    if 0 in system.orders:
        raise ValueError(
            f"identify needs a derivative of every unknown, {problem.unknowns[system.orders.index(0)]} too."
        )
    if len(names) > MAX_CONSTANTS or sum(system.orders) > MAX_STATE:
        raise ValueError(f"The limits are {MAX_CONSTANTS} constants and {MAX_STATE} initial values.")
    low, high = np.array([_range(name, bounds.get(name, (None, None))) for name in names]).reshape(-1, 2).T
    start = np.array([guess.get(name, np.nan) for name in names], float)
    for name, value, least, most in zip(names, start, low, high, strict=True):
        if name in guess and not (math.isfinite(value) and least <= value <= most):
            raise ValueError(f"The guess for {name} must be finite and within its bounds, but is {value:g}.")
    terms = form.conditions.terms
    if terms and (
        len({term.point for term in terms}) > 1
        or len(terms) != len(form.conditions.uses)
        or any(term.orders >= form.orders[term.unknown] for term in terms)
    ):
        raise ValueError("identify takes only conditions that fix some or all of the initial values, at one time.")
    return Model(
        problem=problem,
        form=form,
        system=system,
        names=names,
        guess=start,
        low=low,
        high=high,
        inverted=np.zeros(len(names), bool),
        channels=tuple(_channel(name, problem, system.orders) for name in channels),
        given=tuple(sum(system.orders[: term.unknown]) + term.orders[0] for term in terms),
        origin=terms[0].point[0] if terms else None,
    )


def _range(name: str, ends: Any) -> tuple[float, float]:
    if np.shape(ends) != (2,):
        raise ValueError(f"The bounds of {name} must be (low, high), with None for an open end, not {ends!r}.")
    low, high = -math.inf if ends[0] is None else float(ends[0]), math.inf if ends[1] is None else float(ends[1])
    if not low < high:
        raise ValueError(f"The bounds of {name} must run from low to high, not {low:g} to {high:g}.")
    return low, high


def _channel(name: str, problem: Problem, orders: tuple[int, ...]) -> tuple[int, int]:
    known = {
        spelling: (index, k)
        for index, unknown in enumerate(problem.unknowns)
        for k in range(orders[index] + 1)
        for spelling in (unknown + "'" * k, f"{unknown}_{problem.axes[0] * k}")
        if not spelling.endswith("_") or spelling == unknown
    }
    if name not in known:
        raise ValueError(
            f"The data have {name!r}, which is not an unknown of the equation or one of its derivatives. "
            + nearest(name, problem.unknowns)
        )
    return known[name]


@functools.partial(jax.jit, static_argnames="names")
def _slopes(system: System, names: tuple[str, ...], rows: jax.Array) -> jax.Array:
    n = sum(system.orders)

    def at(row: jax.Array) -> jax.Array:
        def f(rest: jax.Array) -> tuple[jax.Array, jax.Array]:
            params = system.params | dict(zip(names, rest[n:], strict=True))
            return (vector_field(system.replace(params=params), row[0], rest[:n]),) * 2

        slopes, value = jax.jacfwd(f, has_aux=True)(row[1:])
        return jnp.column_stack([value, slopes])

    return jax.vmap(at)(rows)


@functools.partial(jax.jit, static_argnames=("names", "count"))
def _initial(program: Program, params: dict[str, Any], values: jax.Array, names: tuple[str, ...], count: int) -> Any:
    def state(values: jax.Array) -> tuple[jax.Array, jax.Array]:
        now = params | dict(zip(names, values, strict=True))
        return (newton_root(lambda x: jnp.stack(program([0.0], list(x), now)), jnp.ones(count)),) * 2

    return jax.jacfwd(state, has_aux=True)(values)
