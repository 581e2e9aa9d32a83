"""A surrogate's errors against the reference solutions, and whether they are small enough."""

import jax

from oscjax.core.arrays import namespace
from oscjax.surrogates.family import Family
from oscjax.surrogates.reference import ReferenceSolver
from oscjax.surrogates.result import Surrogate
from oscjax.surrogates.survey import TIMES, TRANSIENT_MEMBERS, UNIFORM_MEMBERS, Survey, relative_errors
from oscjax.surrogates.worst_case import worst_case

MAX_ERROR = 0.02  # With no `tol`, a surrogate is not `converged` above this worst error, which shows in a plot.


def with_errors(
    surrogate: Surrogate, family: Family, solve: ReferenceSolver, survey: Survey, tol: float | None, key: jax.Array
) -> Surrogate:
    """`surrogate` with `error`, `worst_point`, `rms_error`, `profile` and `converged` filled in."""
    errors = relative_errors(surrogate, family.params_at(survey.fractions), survey.times, survey.values, survey.scales)
    xp = namespace(errors)
    mean_squares = xp.mean(errors[:UNIFORM_MEMBERS, :TIMES] ** 2, axis=0)  # For each time and unknown.
    profile = [
        survey.times[:UNIFORM_MEMBERS, :TIMES].mean(axis=0),
        xp.sqrt(mean_squares.max(axis=1)),
        errors[:-TRANSIENT_MEMBERS, :TIMES].max(axis=(0, 2)),
    ]
    worst = worst_case(surrogate, family, solve, survey, errors, key)
    return surrogate.replace(
        error=worst.errors[()],
        worst_point=xp.append(worst.times, family.params_at(worst.fractions[None])),
        rms_error=xp.sqrt(mean_squares.mean(axis=0).max()),
        converged=worst.errors <= (tol or MAX_ERROR),
        profile=xp.stack(profile),
    )
