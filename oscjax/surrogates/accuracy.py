"""A surrogate's errors against the reference solutions, and whether they are small enough."""

from oscjax.core.arrays import namespace
from oscjax.surrogates.family import Family
from oscjax.surrogates.result import Surrogate
from oscjax.surrogates.survey import TRANSIENT_MEMBERS, UNIFORM_MEMBERS, Survey, relative_errors

MAX_ERROR = 0.02  # With no `tol`, a surrogate with a larger RMS error is of no use, and is not `converged`.


def with_errors(surrogate: Surrogate, family: Family, survey: Survey, tol: float | None) -> Surrogate:
    """`surrogate` with `error`, `rms_error`, `profile` and `converged` filled in."""
    errors = relative_errors(surrogate, family.params_at(survey.fractions), survey.times, survey.values, survey.scales)
    xp = namespace(errors)
    mean_squares = xp.mean(errors[:UNIFORM_MEMBERS] ** 2, axis=0)  # For each time and unknown.
    rms_error = xp.sqrt(mean_squares.mean(axis=0).max())
    profile = [
        survey.times[:UNIFORM_MEMBERS].mean(axis=0),
        xp.sqrt(mean_squares.max(axis=1)),
        errors[:-TRANSIENT_MEMBERS].max(axis=(0, 2)),
    ]
    error = errors.max()
    converged = error <= tol if tol else rms_error <= MAX_ERROR
    return surrogate.replace(error=error, rms_error=rms_error, converged=converged, profile=xp.stack(profile))
