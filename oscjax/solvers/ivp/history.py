"""The accepted steps of a march, and the piecewise polynomial that they make.

Inside the compiled loop each step is packed into one row of one array, since every further array would add to the time
of a step and of a call.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import AnyArray, namespace
from oscjax.equations.analysis.system import System
from oscjax.solvers.ivp.radau import data_shape, rule_for
from oscjax.solvers.ivp.sliding import modes_shape

# The values of a step's `event` that are not the index of a switch.
NO_EVENT = -1.0
EULER_STEP = -2.0  # A shortest step that Newton's method could not solve.


class History(NamedTuple):
    """Steps along a first axis, or one step without that axis.

    Attributes:
        data: The collocation polynomials; see `ode.collocation`.
        errors: The estimate of each unknown's largest error in the step.
        magnitudes: Each unknown's largest magnitude in the step.
        defects: The largest residual at each check point.
        modes: Those in which the switches were held.
        event: The switch whose crossing ends the step, or `NO_EVENT`, or `EULER_STEP`.
    """

    start: Float[AnyArray, "*steps"]
    end: Float[AnyArray, "*steps"]
    data: Float[AnyArray, "*steps data columns"]
    errors: Float[AnyArray, "*steps unknowns"]
    magnitudes: Float[AnyArray, "*steps unknowns"]
    defects: Float[AnyArray, "*steps nodes"]
    modes: Float[AnyArray, "*steps sides switches"]
    event: Float[AnyArray, "*steps"]


class Piecewise(NamedTuple):
    """Chebyshev series between rising edges, and the step that each came from."""

    edges: Float[AnyArray, " steps+1"]
    coefficients: Float[AnyArray, "steps terms unknowns"]
    source: Int[AnyArray, " steps"]


def row_width(system: System) -> int:
    """How many numbers one step takes."""
    return sum(map(math.prod, _shapes(system)))


def packed(step: History) -> Float[jax.Array, " width"]:
    """One step as a row."""
    return jnp.concatenate([jnp.ravel(field) for field in step])


def unpacked(system: System, rows: Float[AnyArray, "steps width"]) -> History:
    """The steps in these rows."""
    fields = []
    first = 0
    for shape in _shapes(system):
        last = first + math.prod(shape)
        fields.append(rows[:, first:last].reshape(len(rows), *shape))
        first = last
    return History(*fields)


def piecewise(
    system: System,
    starts: Float[AnyArray, " steps"],
    ends: Float[AnyArray, " steps"],
    data: Float[AnyArray, "steps data columns"],
) -> Piecewise:
    """The polynomials of a march's steps, as `sorted_steps`."""
    return sorted_steps(starts, ends, rule_for(system).coefficients(system.orders, ends - starts, data))


def sorted_steps(
    starts: Float[AnyArray, " steps"],
    ends: Float[AnyArray, " steps"],
    coefficients: Float[AnyArray, "steps terms unknowns"],
) -> Piecewise:
    """Sorts steps that run in either direction along the axis. Those of zero length come last."""
    xp = namespace(coefficients)
    sizes = ends - starts
    is_leftward = sizes < 0
    is_empty = sizes == 0

    reflection = (-1.0) ** np.arange(coefficients.shape[1])  # T_k(-x) = (-1)^k T_k(x)
    coefficients = coefficients * xp.where(is_leftward[:, None], reflection[None], 1)[..., None]

    highs = xp.where(is_leftward, starts, ends)
    last_edge = highs[xp.argmax(xp.where(is_empty, -xp.inf, highs))]
    lows = xp.where(is_empty, last_edge, xp.where(is_leftward, ends, starts))
    source = xp.argsort(lows)
    return Piecewise(xp.append(lows[source], last_edge), coefficients[source], source)


def _shapes(system: System) -> History:
    """The shape of each field of one step."""
    unknowns = len(system.orders)
    return History(
        start=(),
        end=(),
        data=data_shape(system),
        errors=(unknowns,),
        magnitudes=(unknowns,),
        defects=(rule_for(system).count,),
        modes=modes_shape(system),
        event=(),
    )
