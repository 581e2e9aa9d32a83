"""An ODE with events, delays or impulses, as a first-order system that is reset now and then.

The values at one time are one vector of *columns*: the state as in `system`, then each unknown's highest derivative,
and then the delayed values. The *triggers* are the event functions, followed by the arguments of the delta functions.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import AnyArray, Flag, Scalar
from oscjax.core.records import static
from oscjax.equations.analysis import deltas
from oscjax.equations.analysis.instrumented import Instrumented, evaluate_instrumented
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.system import System, affine_root, highest_pattern, joined

Columns: TypeAlias = Float[AnyArray, " columns"]

IN_HISTORY = (
    " in history"  # A parameter that no text can name: for each lag, whether it still reaches before the start.
)


class Entries(NamedTuple):
    """The columns of one term: those from `first` on, `stride` apart, in this `shape`."""

    first: int
    stride: int
    shape: tuple[int, ...]

    @property
    def columns(self) -> Int[np.ndarray, " entries"]:
        return self.first + self.stride * np.arange(math.prod(self.shape))

    def of(self, columns: Columns) -> jax.Array:
        last = int(self.columns[-1])
        return jax.lax.slice_in_dim(jnp.asarray(columns), self.first, last + 1, self.stride).reshape(self.shape)


class Delay(NamedTuple):
    """A term that has the values which the columns `source` had a time ago, namely lag number `lag`."""

    source: Entries
    lag: int


class Trigger(NamedTuple):
    """What is known of a trigger before the solve. One for an inequality is positive where that holds.

    Attributes:
        event: The number of the user's event, or None for an impulse.
        relation: "=", ">" or ">=".
        action: "reset", "stop" or "record".
        group: Triggers with the same number read the same values, and so may be one condition written twice.
    """

    event: int | None
    relation: str
    action: str
    group: int


class Reset(NamedTuple):
    """The `program` of one event gives whether its test holds, and then new values for each of `targets`."""

    program: Program
    targets: tuple[Entries, ...]


jax.tree_util.register_pytree_node(Reset, lambda reset: ((reset.program,), reset.targets), lambda a, b: Reset(*b, a))


class HybridSystem(System):
    """Its `program` gives the residuals without any delta function, and then the triggers. It is called with columns.

    Attributes:
        lags: From the parameters to the delays.
        resets: One for each trigger that is an event.
        impulses: The residuals with their delta functions, if they have any.
        terms: The columns of each of the programs' terms.
        delays: The terms that are delayed, in the order of their columns.
        triggers: What each trigger does.
        equations: How many of the program's outputs are residuals.
    """

    lags: Program
    resets: tuple[Reset, ...]
    impulses: Program | None
    terms: tuple[Entries, ...] = static()
    delays: tuple[Delay, ...] = static()
    triggers: tuple[Trigger, ...] = static()
    equations: int = static()

    def terms_of(self, jet: Columns) -> list[AnyArray]:
        return [term.of(jet) for term in self.terms]

    @property
    def state_size(self) -> int:
        return sum(self.orders)

    @property
    def own_size(self) -> int:
        """The number of columns before the delayed ones."""
        return self.state_size + len(self.orders)

    @property
    def lag_count(self) -> int:
        return len(self.lags.code.outputs)

    @property
    def value_columns(self) -> Int[np.ndarray, " unknowns"]:
        """Those of the unknowns themselves."""
        orders = np.array(self.orders)
        return np.where(orders > 0, np.cumsum(orders) - orders, self.state_size + np.arange(len(orders)))

    @property
    def slope_columns(self) -> Int[np.ndarray, " state"]:
        """Those of the state's derivative."""
        orders = np.array(self.orders)
        columns = np.arange(1, self.state_size + 1)
        columns[np.cumsum(orders)[orders > 0] - 1] = self.state_size + np.flatnonzero(orders)
        return columns

    @property
    def source_columns(self) -> Int[np.ndarray, " delayed"]:
        """For each delayed column, the one that it follows."""
        return np.array([column for delay in self.delays for column in delay.source.columns], int)

    @property
    def lag_of_each(self) -> Int[np.ndarray, " delayed"]:
        """For each delayed column, the number of its lag."""
        return np.array([delay.lag for delay in self.delays for _ in delay.source.columns], int)

    @property
    def residuals(self) -> "HybridSystem":
        """The system without its triggers."""
        return self.replace(program=self.program.sliced(self.program.code.outputs[: self.equations]))

    def lag_values(self) -> Float[jax.Array, " lags"]:
        return jnp.array(self.lags(self.own_params()), float).reshape(self.lag_count)

    def own_params(self) -> dict[str, Any]:
        return {name: value for name, value in self.params.items() if name != IN_HISTORY}

    def reaching_history(self, flags: Bool[AnyArray, " lags"]) -> "HybridSystem":
        """The system in which these lags read the history, and not the delayed columns."""
        return self.replace(params={**self.params, IN_HISTORY: flags})

    def watched(self, t: Scalar, columns: Columns, modes: AnyArray, sizes: Columns | None = None) -> Instrumented:
        """`evaluate_instrumented`, in which the triggers follow the residuals."""
        return evaluate_instrumented(self, t, columns, sizes, modes)

    def completed(self, t: Scalar, state: AnyArray, delayed: AnyArray, modes: AnyArray) -> jax.Array:
        """All the columns at one time, with the switches held in `modes`."""

        def residuals(highest: jax.Array) -> jax.Array:
            return self.watched(t, jnp.concatenate([state, highest, delayed]), modes).residual[: len(self.orders)]

        return jnp.concatenate([state, affine_root(residuals, highest_pattern(self.residuals)), delayed])

    def highest_from(self, t: Scalar, columns: Columns, modes: AnyArray, change: AnyArray) -> jax.Array:
        """The change of the highest derivatives that makes up for this `change` of the residuals."""

        def residuals(shift: jax.Array) -> jax.Array:
            moved = jnp.pad(shift, (self.state_size, len(columns) - self.own_size))
            evaluated = jax.jvp(lambda columns: self.watched(t, columns, modes).residual, (columns,), (moved,))[1]
            return evaluated[: len(self.orders)] + change

        return affine_root(residuals, highest_pattern(self.residuals))

    def tests(self, t: Scalar, columns: Columns) -> Bool[jax.Array, " triggers"]:
        """Whether each trigger's further test holds."""
        of_events = [reset.program(*self.arguments(t, columns))[0] > 0 for reset in self.resets]
        return jnp.array(of_events + [True] * (len(self.triggers) - len(of_events)), bool)

    def reset_state(self, t: Scalar, columns: Columns, modes: AnyArray, fires: Sequence[Flag] | jax.Array) -> jax.Array:
        """The state after the triggers that fire: first the impulses, and then each event in turn."""
        columns = jnp.asarray(columns)
        if self.impulses is not None:
            jumps = self.highest_from(t, columns, modes, self._impulse(t, columns, fires[len(self.resets) :]))
            columns += _placed(jumps, self.slope_columns - self.state_size, len(columns))
        for reset, flag in zip(self.resets, fires, strict=False):
            _, *values = reset.program(*self.arguments(t, columns))
            for target, value in zip(reset.targets, values, strict=True):
                sources = np.full(len(columns), -1)
                sources[target.columns] = np.arange(len(target.columns))
                entries = jnp.broadcast_to(value, target.shape).ravel()
                columns = jnp.where(flag & (sources >= 0), _placed(entries, sources, len(columns)), columns)
        return columns[: self.state_size]

    def _impulse(self, t: Scalar, columns: Columns, fires: Sequence[Flag] | jax.Array) -> jax.Array:
        """The integral of the residuals across those deltas which fire, without that of the highest derivatives."""
        program = self.impulses
        assert program is not None
        _, terms, params = self.arguments(t, columns)
        t = jnp.asarray(t)
        _, slopes = jax.jvp(lambda t: deltas.arguments(program, [t], terms, params), (t,), (jnp.ones_like(t),))
        flags = jnp.split(jnp.asarray(fires), np.cumsum([slope.size for slope in slopes])[:-1])
        strengths = [
            jnp.where(flag.reshape(slope.shape), 1 / abs(slope), 0) for flag, slope in zip(flags, slopes, strict=True)
        ]
        residuals = functools.partial(_with_strengths, program, t, terms, params)
        return jax.jvp(residuals, (jax.tree.map(jnp.zeros_like, strengths),), (strengths,))[1]


def _with_strengths(program: Program, t: Scalar, terms: Any, params: Any, strengths: Any) -> jax.Array:
    return joined(deltas.with_strengths(program, strengths, [t], terms, params))


def _placed(values: jax.Array, sources: Int[np.ndarray, " _"], size: int) -> jax.Array:
    """A vector of this `size` with `values[sources[i]]` at each place i for which that is not negative, else zero."""
    sources = np.pad(sources, (0, size - len(sources)), constant_values=-1)
    return jnp.where(sources >= 0, values[np.maximum(sources, 0)], 0)
