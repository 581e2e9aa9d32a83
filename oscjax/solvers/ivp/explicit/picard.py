"""One step of Gauss collocation, solved by Picard's iteration (Clenshaw and Norton, 1963).

Each iteration integrates the highest derivatives to give the state at all nodes, and evaluates the equation there.
So this is an explicit Runge-Kutta method whose stages come sixteen at a time (van der Houwen and Sommeijer, 1990).
Each iteration gains an order, or as many as the equation has if it reads no derivative but the highest.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, TINY, Flag, Scalar, finite_or_zero
from oscjax.core.kernels import fused_max
from oscjax.solvers.ivp.explicit.error_norm import largest_risk, pulse_risk
from oscjax.solvers.ivp.explicit.field import POINTS, Entries, Field, State, Values, any_member
from oscjax.solvers.ivp.explicit.tables import tables_of

# With a rate r in the equation, iteration k changes the solution by (r h)^k / k!. So many follow r h up to about 6.
# Much further, the iterates would grow so large on the way that their rounding errors never died down.
MAX_ITERATIONS = 40
_SETTLING_ITERATIONS = 8  # If after so many the changes are as large as ever, r h is larger still.
_UNSETTLED_CHANGE = 0.7  # Of the solution's size.


class Iterated(NamedTuple):
    """The end of Picard's iteration.

    Attributes:
        highest: The last iterate but one, whose error is therefore known.
        following: The last iterate.
        iterations: How many it took to converge, or infinity if it did not.
    """

    highest: Values
    following: Values
    iterations: Float[jax.Array, "*members"]


class Accuracy(NamedTuple):
    """When to stop iterating: at a change of the highest derivatives below `tol` times their scale, plus `noise`.

    An unknown's scale counts as no smaller than `slack` times the largest in its direction.
    """

    tol: Scalar
    slack: Entries | Scalar
    noise: Entries | Scalar


class Step(NamedTuple):
    """A trial step from `start` to `end`.

    Attributes:
        iterated: Its highest derivatives at the nodes.
        end_state: The solution at `end`.
        magnitudes: The largest magnitude in the step of each row of the jet.
        defects: At the check points, the highest derivatives that the equation gives less those of the polynomials.
        roundoff: A bound on the rounding error of the equation, without its sensitivities.
        linearized: From a change of the state at the check points to that of the highest derivatives.
        pulse_risk: The step size over the largest at which no pulse can pass unseen.
    """

    start: Scalar
    end: Scalar
    iterated: Iterated
    end_state: State
    magnitudes: list[Entries]
    defects: Values
    roundoff: Entries
    linearized: Callable[[list[Values]], Values]
    pulse_risk: Scalar

    @property
    def size(self) -> Scalar:
        """The step size h, which is negative in a march to the left."""
        return self.end - self.start


def picard_step(field: Field, start: Scalar, end: Scalar, state: State, accuracy: Accuracy, is_wanted: Flag) -> Step:
    """A trial step from `state`. The iteration does not wait for members for which it `is_wanted` not."""
    tables = tables_of(len(state))
    h = end - start
    nodes = start + h * field.shaped(tables.nodes)
    forcing = field.forcing(nodes)
    iterated = iterate(
        field, lambda rows: field.highest(nodes, forcing, rows), tables.to_nodes, h, state, accuracy, is_wanted
    )

    highest = field.integrated(tables.to_checks, 0, h, iterated.highest)
    rows = field.rows_at(tables.to_checks, h, iterated.highest, state)
    magnitudes = [fused_max(abs(row), [POINTS]) for row in (highest, *rows)]
    checks = start + h * field.shaped(tables.checks)
    check_forcing = field.forcing(checks)

    alone = field.alone()
    own_forcing = field.own_forcing(check_forcing)
    own_rows = [row[:1] for row in rows]
    given, linearized = jax.linearize(lambda rows: alone.highest(checks, own_forcing, rows), own_rows)
    if field.levels:
        given = field.highest(checks, check_forcing, rows)
    roundoff = alone.roundoff(checks, own_forcing, [highest[:1], *own_rows], [row[:1] for row in magnitudes])

    at_end = field.rows_at(tables.to_end, h, iterated.highest, state)
    return Step(
        start=start,
        end=end,
        iterated=iterated,
        end_state=[row[:, :, 0] * field.is_in_state(index) for index, row in enumerate(at_end, start=1)],
        magnitudes=magnitudes,
        defects=given - highest,
        roundoff=EPS * fused_max(finite_or_zero(roundoff), [POINTS]),
        linearized=linearized,
        pulse_risk=_pulse_risk(alone, start, h, iterated.highest[:1], [row[:1] for row in state]),
    )


def iterate(
    field: Field,
    equation: Callable[[list[Values]], Values],
    table: Float[np.ndarray, "rows points data"],
    h: Scalar,
    state: State,
    accuracy: Accuracy,
    is_wanted: Flag,
) -> Iterated:
    """Picard's iteration for the highest derivatives at the points of a collocation `table`, from zero.

    The iterates settle from the start of the step onwards, so only the last point is watched.
    """
    continued = [field.continued(table, row, h, state) for row in range(1, len(state) + 1)]
    state_scales = abs(state[0] / h)

    def advance(carry: tuple[Scalar, Iterated, Flag]) -> tuple[Scalar, Iterated, Flag]:
        count, last, is_open = carry
        highest = last.following
        rows = [part + field.integrated(table, row, h, highest) for row, part in enumerate(continued, start=1)]
        following = equation(rows)

        change = abs(following[:, :, -1] - highest[:, :, -1])
        scales = field.with_slack(state_scales + abs(following[:, :, -1]), accuracy.slack)
        excess = fused_max(change / (accuracy.tol * scales + accuracy.noise + TINY), [0, 1])
        # The first iterate may vanish at the last point by chance.
        has_converged = is_open & (excess <= 1) & (count > 1)
        is_diverging = (count >= _SETTLING_ITERATIONS) & (excess * accuracy.tol > _UNSETTLED_CHANGE)
        iterations = jnp.where(has_converged, count, last.iterations)
        is_open &= ~has_converged & ~is_diverging & (count < MAX_ITERATIONS)
        return count + 1, Iterated(highest, following, iterations), is_open

    zeros = jnp.zeros(continued[0].shape)
    first = (np.float64(1), Iterated(zeros, zeros, jnp.full(jnp.shape(h), np.inf)), is_wanted)
    _, iterated, _ = jax.lax.while_loop(lambda carry: any_member(carry[2]), advance, first)
    return iterated


def series(field: Field, step: Step, state: State) -> Float[jax.Array, "directions unknowns terms *members"]:
    """The Chebyshev coefficients of the unknowns in a step from `state`."""
    return field.of_unknowns(field.rows_at(tables_of(len(state)).to_series, step.size, step.iterated.highest, state))


def _pulse_risk(field: Field, start: Scalar, h: Scalar, highest: Values, state: State) -> Scalar:
    tables = tables_of(len(state))
    jet = [field.integrated(tables.to_samples, 0, h, highest), *field.rows_at(tables.to_samples, h, highest, state)]
    arguments = field.pulse_arguments(start + h * field.shaped(tables.samples), jet)
    return largest_risk([pulse_risk(argument, jnp.ndim(h)) for argument in arguments])
