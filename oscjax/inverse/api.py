"""`identify`: an equation's constants from measurements of its solution."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.forms import as_problem
from oscjax.equations.problem import Problem
from oscjax.inverse import verdicts
from oscjax.inverse.model import Model, model_of
from oscjax.inverse.optimum import optima_of
from oscjax.inverse.recordings import MAX_VARIABLES, Measurements, measurements_of
from oscjax.inverse.reporting import result_of
from oscjax.inverse.result import Identified
from oscjax.inverse.search import STARTS, search


def identify(
    equation: Any,
    t: Any,
    data: Any,
    *,
    conditions: Any = None,
    axis: str | None = None,
    params: Mapping[str, Any] | None = None,
    guess: Mapping[str, float] | None = None,
    bounds: Mapping[str, Sequence[float | None]] | None = None,
    sigma: Any = None,
    noise: str = "absolute",
    starts: int = STARTS,
    seed: int = 0,
    throw: bool = True,
) -> Identified:
    """Estimates each name in an ODE that has no value, and the initial values, by least squares. It needs no guess.

    Args:
        equation: Text such as `"y'' + c*y' + k*y = 0"`, a Python function as `Problem` takes, or a `Problem`.
        t: The times, in any order and spacing; dates count in seconds. For several recordings, a list of arrays.
        data: `{name: values}` for each measured unknown or derivative, such as "y" or "y'", with NaN for a gap. For
            several recordings, a list of such dicts, or a list of arrays for each name.
        conditions: Initial values that are known, such as `"y'(0) = 0"`, at or before the first sample.
        axis: The name of the time in the equation. The default is "t", or a `Problem`'s own.
        params: `{name: value}` for the parameters that are known.
        guess: `{name: value}`, where to look first. It also chooses among constants that fit equally well.
        bounds: `{name: (low, high)}`, with None for an open end.
        sigma: Error bars, taken as absolute: a number, an array, or either for each name or recording. Without them,
            the residuals set the noise.
        noise: "relative" fits logarithms, for errors in proportion to the value. `sigma` is then a fraction.
        starts: The most starting points to try.
        seed: For the random ones among them.
        throw: Whether a fit that does not explain the data raises. If not, read the result's `converged`.

    Raises:
        ValueError: The job is badly stated, or no data could separate some of the constants.
        ConvergenceError: These data cannot separate some constants, or no solution that was found explains them.

    >>> t = np.linspace(0, 20, 200)
    >>> found = identify("y'' + c*y' + k*y = 0", t, {"y": np.exp(-0.1 * t) * np.cos(2 * t)})
    >>> print(round(found.params["c"], 6), round(found.params["k"], 6))
    0.2 4.01
    """
    if precision.tracing():
        raise ValueError("identify searches on the host, so it cannot run under jit, vmap or grad. Its result can.")
    for name, value, least in (("starts", starts, 1), ("seed", seed, 0)):
        if not isinstance(value, numbers.Integral) or value < least:
            raise ValueError(f"{name} must be a whole number from {least}, not {value!r}.")
    for name, given in (("params", params), ("guess", guess), ("bounds", bounds)):
        if given is not None and not isinstance(given, Mapping):
            raise ValueError(f"{name} must be a dict by the constants' names, not {given!r}.")
    with precision.float64(host=True), np.errstate(all="ignore"):
        problem = _problem(equation, conditions, axis, params)
        measured = measurements_of(t, data, sigma, noise, problem.unknowns[0] if len(problem.unknowns) == 1 else None)
        reach = 100 * max(abs(recording.t).max() for recording in measured.recordings)  # Conditions may lie outside.
        problem = problem.replace(domain={problem.axes[0]: (-reach, reach)})
        model = model_of(problem, measured.channels, guess or {}, bounds or {})
        _require_enough(model, measured)
        found = search(model, measured, seed, starts)
        hopeless = verdicts.misfit(found, found.path) is not None
        best, notes = verdicts.chosen(found, optima_of(found, measured, hopeless))
        result = result_of(found.model, measured, best)
        failure = verdicts.failure(found, best)
    result = result.replace(notes=(*result.notes, *notes), converged=np.bool_(not failure))
    if failure and throw:
        raise ConvergenceError(failure, result)
    return result


def _problem(equation: Any, conditions: Any, axis: str | None, params: Mapping[str, Any] | None) -> Problem:
    if not isinstance(equation, Problem):
        return Problem(equation, conditions, {axis or "t": (0, 1)}, params)
    if len(equation.axes) > 1:
        raise ValueError('identify takes ordinary differential equations. For a PDE, use solve with method="pinn".')
    if axis not in (None, *equation.axes):
        raise ValueError(f"The problem's axis is {equation.axes[0]}, not {axis}.")
    return as_problem(equation, conditions, None, params)


def _require_enough(model: Model, data: Measurements) -> None:
    variables = len(model.names) + len(data.recordings) * (len(model.entries) - len(model.given))
    if not variables:
        raise ValueError("Every parameter and initial value is given, so there is nothing to estimate. Use solve.")
    if variables > MAX_VARIABLES:
        raise ValueError(f"There are {variables:,} constants and initial values; the limit is {MAX_VARIABLES:,}.")
    if data.count <= variables:
        raise ValueError(
            f"{data.count} measured values are too few for {variables} constants and initial values, and their errors."
        )
