"""The global error, from a perturbation of the state that follows the linearised equation; see `ivp.perturbations`.

In each step it takes up three errors. That which Picard's iteration leaves has its true sign. A bound on the lasting
truncation error gets the sign that makes the perturbation grow, as in LINPACK's estimate of a condition number (Cline,
Moler, Stewart and Wilkinson, 1979). Rounding errors get random signs.

It needs few digits, so it is collocated at the check points, where the step has linearised the equation.
"""

from typing import NamedTuple

import jax.numpy as jnp

from oscjax.core.arrays import EPS, Flag, Scalar
from oscjax.core.kernels import fused_max, fused_sum
from oscjax.solvers.ivp.controller import SLACK
from oscjax.solvers.ivp.explicit import rounding
from oscjax.solvers.ivp.explicit.field import POINTS, Entries, Field, State
from oscjax.solvers.ivp.explicit.picard import Accuracy, Step, iterate
from oscjax.solvers.ivp.explicit.tables import tables_of

SAFETY = 4.0  # The errors are estimates, not bounds, so they are enlarged by this.

# Where a period depends on the amplitude, a relative error e in each of n steps makes a perturbation grow by a false
# factor of exp(n sqrt(e)). So e is held to the square of the step's fraction of the span, within these limits.
_MIN_TOL = 1e-12
_MAX_TOL = 1e-3


class Growth(NamedTuple):
    """What a step does to the perturbation.

    Attributes:
        end: The perturbation at its end, with its own errors taken up.
        largest: Each unknown's largest perturbation in the step.
        iterations: As for `picard.Iterated`. A step must follow even what the solution itself does not excite.
    """

    end: State
    largest: Entries
    iterations: Scalar


def grown(
    field: Field, step: Step, lasting: State, perturbation: State, fraction: Scalar, attempt: Scalar, is_wanted: Flag
) -> Growth:
    """Carries a `perturbation` through a step, which is this `fraction` of the span and has the number `attempt`.

    `lasting` bounds the truncation error at its end.
    """
    tables = tables_of(len(perturbation))
    h = step.size

    accuracy = Accuracy(jnp.clip(fraction**2, _MIN_TOL, _MAX_TOL), SLACK, 0.0)
    iterated = iterate(field, step.linearized, tables.among_checks, h, perturbation, accuracy, is_wanted)
    rows = field.rows_at(tables.among_checks, h, iterated.following, perturbation)

    unfinished = step.iterated.highest[:1] - step.iterated.following[:1]
    random = rounding.of_step(field, h, step.end_state, step.roundoff, attempt)
    end = []
    for index, (row, weights) in enumerate(zip(rows, rounding.weights_of(field), strict=True)):
        carried = row[:, :, -1]
        of_iteration = field.integrated(tables.to_end, index + 1, h, unfinished)[:, :, 0]
        bound = weights * (lasting[index][:1] + EPS / 2 * abs(step.end_state[index][:1]))
        taken_up = of_iteration + jnp.where(carried < 0, -bound, bound) + random[index]
        end.append((carried + taken_up) * field.is_in_state(index + 1))

    largest = jnp.maximum(fused_max(abs(field.of_unknowns(rows)), [POINTS]), abs(field.of_unknowns(end)))
    is_finite = jnp.isfinite(fused_sum(jnp.concatenate(end), [0, 1]))
    return Growth(end, largest, jnp.where(is_finite, iterated.iterations, jnp.inf))
