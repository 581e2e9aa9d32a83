"""`surrogate`: one function for all the solutions of an initial-value problem."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from oscjax.core import precision
from oscjax.core.checks import relative_tolerance, whole_number
from oscjax.core.errors import ConvergenceError
from oscjax.core.keys import as_key
from oscjax.core.threads import one_blas_thread
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.structure import initial_point
from oscjax.equations.problem import Problem
from oscjax.surrogates import march
from oscjax.surrogates.accuracy import MAX_ERROR, with_errors
from oscjax.surrogates.family import Family, family_of
from oscjax.surrogates.members import outset_of
from oscjax.surrogates.reference import reference_solver
from oscjax.surrogates.result import Surrogate
from oscjax.surrogates.survey import survey_of

DEFAULT_AIM = 1e-3  # The worst error that the windows' lengths are chosen for, where no `tol` is given.
MIN_TOL = 1e-7  # The reference solutions have errors of up to 1e-8, and the networks fit by normal equations.
MIN_WIDTH = 64  # A network may have 24 inputs, each with a linear unit of its own.
MAX_WIDTH = 1024  # A generation's cost grows with the cube of the width.

_DEFAULT_WIDTHS = (128, 256)  # Tried in turn.
_WIDTHS_FOR_TOL = (128, 256, 512)
_GOOD_RMS_ERROR = 1e-4  # With no `tol`, a wider network is not worth its time below this.
_HOPELESS_RMS_ERROR = 0.1  # Above this it would not help, as in a chaotic family.
_SURVEY_STREAM = 1 << 30  # Folded into the key. Training folds in the windows' indices, which are lower.
_SEARCH_STREAM = _SURVEY_STREAM + 1


class _Job(NamedTuple):
    """A call's checked arguments. `problem` and `form` are those of the central member."""

    problem: Problem
    form: Form
    family: Family
    tol: float | None
    windows: int | None
    key: jax.Array


def surrogate(
    equation: Any,
    conditions: Any = None,
    domain: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    tol: float | None = None,
    width: int | None = None,
    windows: int | None = None,
    seed: Any = 0,
    throw: bool = True,
) -> Surrogate:
    """Learns an initial-value problem for whole ranges of its parameters and initial values, from the equation alone.

    Args:
        equation: As for `solve`: text, a function or a `Problem`.
        conditions: The initial values, which may use parameters.
        domain: `{axis: (low, high)}`.
        params: A value or a range `(low, high)` for each name. The ranged ones become inputs, in this order.
        tol: A bound on `error`, the worst relative error. By default the aim is 1e-3, and the bound 2%.
        width: The units in each window's network. By default 128, then more if that misses.
        windows: A number of even windows, in place of adaptive ones. With `width`, it lets `seed` be traced.
        seed: An integer or a key.
        throw: Whether to raise `ConvergenceError` where `error` is above that bound.

    Returns:
        A `Surrogate`, called with the time and the ranged parameters. It knows its own error against `solve`.
    """
    if tol is not None and relative_tolerance(tol) < MIN_TOL:
        raise ValueError(f"tol must be from {MIN_TOL:g} to 1, but is {tol}. For more accuracy, use solve.")
    if width is not None:
        width = whole_number("width", width, MIN_WIDTH, MAX_WIDTH)
    if windows is not None:
        windows = whole_number("windows", windows, 1, march.MAX_WINDOWS)
    if precision.tracing() and not (width and windows):
        raise ValueError("To trace surrogate, fix its shapes with width= and windows=.")
    precision.require_x64("surrogate")

    default_widths = _WIDTHS_FOR_TOL if tol else _DEFAULT_WIDTHS
    with precision.float64(), one_blas_thread():
        problem, form, family = family_of(equation, conditions, domain, params)
        job = _Job(problem, form, family, tol, windows, as_key(seed))
        result = _best_of_widths(job, (width,) if width else default_widths)
    if throw and not precision.tracing() and not result.converged:
        raise ConvergenceError(_failure(result, tol), result)
    return result


def _best_of_widths(job: _Job, widths: tuple[int, ...]) -> Surrogate:
    """Trains ever wider networks while that is worth a try, and checks all of them from the same survey."""
    first = _train(job, widths[0])
    solve = reference_solver(job.family, job.form, first)
    survey = survey_of(job.family, solve, first, jax.random.fold_in(job.key, _SURVEY_STREAM))
    search_key = jax.random.fold_in(job.key, _SEARCH_STREAM)

    def checked(candidate: Surrogate) -> Surrogate:
        return with_errors(candidate, job.family, solve, survey, job.tol, search_key)

    best = checked(first)
    for width in widths[1:]:
        if _is_worth_widening(best, job.tol):
            best = min(best, checked(_train(job, width)), key=lambda candidate: candidate.error)
    return best


def _is_worth_widening(result: Surrogate, tol: float | None) -> bool:
    if result.rms_error >= _HOPELESS_RMS_ERROR:
        return False
    return not result.converged or (tol is None and result.rms_error > _GOOD_RMS_ERROR)


def _train(job: _Job, width: int) -> Surrogate:
    """A surrogate with networks of `width` units. Its errors are still None."""
    problem, form, family, tol, even_windows, key = job
    (axis,) = problem.axes
    low, high = problem.domain[axis]
    start = initial_point(form)
    assert start is not None

    outset = outset_of(family, form, width, key)
    if not precision.tracing() and not np.isfinite(outset.members.states).all():
        raise ValueError("The conditions do not give a finite initial state for all values in the ranges.")

    def march_to(end: float) -> march.TrainedWindows:
        if even_windows is None:
            return march.adaptive_march(family, outset, start, end, tol or DEFAULT_AIM, key)
        count = round(even_windows * abs(end - start) / (high - low))
        return march.even_march(family, outset, start, end, max(count, 1), key)

    windows = march.concatenated([march_to(end) for end in (high, low) if end != start])
    bounds = np.vstack([(low, high), family.ranges])
    return Surrogate(
        inputs=(axis, *family.names),
        bounds=bounds,
        needs_x64=precision.beyond_float32(*bounds.T),
        names=problem.unknowns,
        orders=family.system.orders,
        used_params=family.used_params,
        initial_net=precision.on_host(outset.initial_net),
        starts=windows.starts,
        lengths=windows.lengths,
        layers=windows.layers,
        losses=windows.losses,
        error=None,
        worst_point=None,
        rms_error=None,
        converged=None,
        profile=None,
    )


def _failure(result: Surrogate, tol: float | None) -> str:
    """Why `result` is not converged, and what to change."""
    if not np.isfinite(result.error):
        return (
            f"The surrogate's error is unknown, as solve cannot follow the member with {result.worst_member()}. "
            "Narrow the ranges to leave it out, or shorten the domain."
        )
    bound = f"tol={tol:g}" if tol else f"the limit of {MAX_ERROR:.0%}"
    return (
        f"The surrogate's error reaches {result.error:.1e} in the member with {result.worst_member()}, above {bound}; "
        f"its RMS error is {result.rms_error:.1e}. Narrow the ranges, shorten the domain or raise the width. No "
        "surrogate can follow members whose neighbours diverge, as at a separatrix or in chaos."
    )
